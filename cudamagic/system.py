"""What the operating system grants this process: cores, memory, and files that live in memory."""

import ctypes
import functools
import math
import mmap
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_MFD_CLOEXEC, _MAP_FIXED, _MAP_NORESERVE = 1, 0x10, 0x4000  # Linux's, on x86-64 and Arm alike
_MEMORY_FILES = (  # the limit, the usage, and the parts of the usage that are file cache: in cgroup v2, then in v1
    ("memory.max", "memory.current", ("active_file", "inactive_file")),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")),
)


@functools.cache
def libc() -> ctypes.CDLL:
    """The C library. Windows has none to load this way, so no module that the notebook imports calls this at import."""
    library, size, number = ctypes.CDLL(None, use_errno=True), ctypes.c_size_t, ctypes.c_int
    library.mmap.argtypes, library.mmap.restype = (size, size, number, number, number, ctypes.c_long), ctypes.c_ssize_t
    library.mprotect.argtypes, library.munmap.argtypes = (size, size, number), (size, size)
    return library


def map_memory(address: int, nbytes: int, protection: int) -> int | None:
    """Private pages that take no memory until they are used, at `address` unless that is 0. None if it is refused."""
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE | (_MAP_FIXED if address else 0)
    found: int = libc().mmap(address, nbytes, protection, flags, -1, 0)
    return None if found == -1 else found


def memory_file() -> int:
    """The descriptor of a new, empty memfd. The C library is called, since conda-forge's Python lacks the function."""
    descriptor: int = libc().memfd_create(b"cudamagic", _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


def mappings_between(start: int, end: int) -> list[str]:
    """The permissions, such as "rw-p", of each of this process's mappings that has an address in that range."""
    found = re.findall(r"^(\w+)-(\w+) (\S+)", _text(Path("/proc/self/maps")), re.MULTILINE)
    return [permissions for low, high, permissions in found if int(low, 16) < end and start < int(high, 16)]


def usable_cores(root: Path = Path("/")) -> int:
    """How many threads can be busy at once, by this process's affinity and by the CPU quotas of its control groups."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for group in _control_groups("cpu", root):
        words = _words(group / "cpu.max") or _words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us")
        if len(words) == 2 and words[0].isdigit():  # no quota is "max" in cgroup v2, and "-1" in v1
            cores = min(cores, math.ceil(int(words[0]) / int(words[1])))
    return cores


def available_memory(root: Path = Path("/")) -> int:
    """How many more bytes this process may take, by the machine's count and by the limits of its control groups."""
    available = _fields(root / "proc/meminfo")["MemAvailable:"] * 1024
    for group in _control_groups("memory", root):
        for limit, usage, cache in _MEMORY_FILES:
            words = _words(group / limit) + _words(group / usage)
            if len(words) == 2 and words[0].isdigit():
                counts = _fields(group / "memory.stat")
                available = min(available, int(words[0]) - int(words[1]) + sum(counts.get(name, 0) for name in cache))
    return max(available, 0)


def _control_groups(controller: str, root: Path) -> Iterator[Path]:
    """The folders of this process's control group and of each group above it, since all of their limits apply."""
    paths: dict[str, str] = {}
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        paths |= dict.fromkeys(controllers.split(","), path)
    for name in ("", controller):  # cgroup v2 has one tree, which has no name
        mount = root / "sys/fs/cgroup" / name
        parts = [part for part in paths.get(name, "").split("/") if part not in ("", "..")]
        while parts and not os.path.isdir(mount.joinpath(*parts)):
            del parts[0]  # a container may see only its own branch of the tree, under the host's name for it
        yield from (mount.joinpath(*parts[:depth]) for depth in range(len(parts) + 1))


def _text(path: Path) -> str:
    """Empty if the file is missing or unreadable."""
    with suppress(OSError):
        return path.read_text(errors="replace")
    return ""


def _words(path: Path) -> list[str]:
    return _text(path).split()


def _fields(path: Path) -> dict[str, int]:
    return {words[0]: int(words[1]) for words in map(str.split, _text(path).splitlines())}
