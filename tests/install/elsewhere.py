"""Uses cudamagic in a Python that has only what the platform named by the argument has. Prints the results as JSON."""

import ctypes
import importlib
import json
import mmap
import os
import select
import signal
import socket
import sys

from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

# These choose their own code by the real platform, so they are imported before it is disguised.
PORTABLE = "asyncio jinja2 llvmlite.binding ml_dtypes multiprocessing.connection PIL.Image platformdirs"
LINUX_ONLY = {
    os: "memfd_create sched_getaffinity posix_fallocate eventfd pidfd_open pipe2",
    mmap: "MADV_HUGEPAGE MAP_POPULATE",
    select: "epoll",
}
POSIX_ONLY = {
    os: "fork register_at_fork killpg setsid pread pwrite sysconf uname O_CLOEXEC O_NONBLOCK",
    mmap: "MAP_ANONYMOUS MAP_PRIVATE MAP_SHARED PROT_READ PROT_WRITE",
    select: "poll POLLIN",
    signal: "SIGKILL SIGBUS SIGCHLD SIGPIPE SIGALRM pthread_sigmask",
    socket: "AF_UNIX send_fds recv_fds",
}
CELLS = {
    "flags": "%%cuda_launch --grid 1 --block 1\n__global__ void k() {}",
    "statements": "%%cuda_launch\n__global__ void k() {}\nk<<<1, 1>>>();",
    "program": "%%cuda_launch\nint main() {}",
    "check only": "%%cuda_launch --check-only --grid 1 --block 1\n__global__ void k() {}",
    "devices": "%cuda_device --list",
    "explain": "%cuda_explain block-too-large",
}


def disguise(platform):
    for name in PORTABLE.split():
        importlib.import_module(name)
    is_windows = platform == "win32"
    for table in (LINUX_ONLY, POSIX_ONLY if is_windows else {}):
        for module, names in table.items():
            for name in names.split():
                vars(module).pop(name, None)
    absent = ["fcntl", "resource", "pty", "termios", "pwd"] if is_windows else ["cuda", "cuda.bindings"]
    sys.modules |= dict.fromkeys(absent)
    sys.platform = platform

    def load(name, *arguments, load=ctypes.CDLL, **keywords):
        """Linux's NVRTC stands in for that of Windows."""
        if "nvrtc" in str(name) if is_windows else name is None:
            return load(name, *arguments, **keywords)
        raise OSError(f"{name} cannot be loaded")

    ctypes.CDLL = load


def outcome(shell, cell):
    error = shell.run_cell(cell).error_in_exec
    return [found.code for found in error.diagnostics] if error else []


shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
disguise(sys.argv[1])
cudamagic = importlib.import_module("cudamagic")
for name in cudamagic.__all__:
    getattr(cudamagic, name)
results = {"check_launch": [found.code for found in cudamagic.check_launch(1, (64, 64))]}
results["occupancy"] = cudamagic.occupancy(256, device="t4").blocks_per_sm
shell.run_cell("%load_ext cudamagic").raise_error()
results |= {name: outcome(shell, cell) for name, cell in CELLS.items()}
print("\n" + json.dumps(results))
