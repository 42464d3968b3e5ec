"""Finds nvcc and the tools that it needs, and runs it."""

import contextlib
import functools
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from cudamagic.compiler.drivers import driver_version
from cudamagic.compiler.toolkit import Toolkit, in_wheels, most_suitable, pip_install, toolkit_folders
from cudamagic.diagnostics import CudaMagicError, Finding, rule

STAND_IN_MARK = ".cudamagic"
"""A file in the folder that `%cuda_enable nvcc` puts on the PATH."""
_HOST_TOOLS = ("g++", "nm", "addr2line")


@rule("nvcc-unavailable")
def missing(message: str, help: str) -> Iterator[Finding]:
    """A whole program, a cell with `main`, is built by nvcc and g++ on Linux. No other kind of cell needs them.

    nvcc is looked for on the PATH, under `CUDA_HOME` and `/usr/local/cuda`, and in NVIDIA's wheel, which
    `pip install "cudamagic[nvcc]"` brings. The first that suits the driver and the card is used.
    g++ comes from the system's packages.
    """
    yield Finding(message, help)


@dataclass(frozen=True)
class Nvcc(Toolkit):
    """Its `library` is the CUDA runtime."""

    command: str
    folders: tuple[Path, ...]  # of its own headers and libraries

    def __str__(self) -> str:
        return "nvcc {}.{}".format(*self.version)

    @staticmethod
    def how_to_install(major: int) -> str:
        if major == 12:  # its wheel has the assembler, but no nvcc
            return "install NVIDIA's CUDA Toolkit 12, and put its bin folder on the PATH"
        return f"{pip_install('cudamagic[nvcc]')}, or put the bin folder of a CUDA toolkit on the PATH"

    @staticmethod
    def how_to_upgrade() -> str:
        return pip_install("--upgrade", "nvidia-cuda-nvcc", "nvidia-nvvm", "nvidia-cuda-crt", "nvidia-cuda-runtime")

    def find_library(self, name: str) -> Path | None:
        return _find_library(name, [*self.folders, *self.wheel_folders("lib")])

    def wheel_folders(self, name: str) -> list[Path]:
        """Where NVIDIA's wheels keep what a toolkit may lack, such as cuRAND's headers or cuBLAS."""
        major = self.version[0]
        found = in_wheels(f"cu{major}/{name}" if major > 12 else f"[cn][uv][a-z]*/{name}")
        return [folder for folder in found if folder.resolve() not in self.folders]

    def owns(self, header: Path) -> bool:
        return any(header.resolve().is_relative_to(folder) for folder in self.folders)


def real_search_path() -> str:
    """The PATH, without our own stand-ins."""
    return os.pathsep.join(each for each in os.get_exec_path() if not os.path.exists(os.path.join(each, STAND_IN_MARK)))


def find_nvcc() -> Nvcc:
    """Raises `CudaMagicError` saying what to install."""
    if sys.platform != "linux":
        help = "use WSL, a Linux container or Colab; or drop main, and launch the kernels from the cell"
        raise CudaMagicError(missing("whole programs can be built only on Linux", help))
    places: list[str | Path] = [
        real_search_path(),
        *(home / "bin" for home in toolkit_folders()),
        *in_wheels("cu[0-9]*/bin"),
    ]
    commands = [command for place in places if (command := shutil.which("nvcc", path=place))]
    absent = [tool for tool in _HOST_TOOLS if not shutil.which(tool)]
    problems = [] if commands else missing("a whole program needs nvcc, which is not installed", _install_advice())
    if absent:
        help = "run `sudo apt install g++` on Debian or Ubuntu, or `sudo dnf install gcc-c++` on Fedora"
        problems += missing(f"a whole program needs {absent[0]}, which is not installed", help)
    if problems:
        raise CudaMagicError(problems)
    return most_suitable(_working(commands))


def _install_advice() -> str:
    return Nvcc.how_to_install(driver_version()[0])


def _working(commands: Sequence[str]) -> Iterator[Nvcc]:
    """The first command is the user's choice, so its failure is raised. The others are left out if they fail."""
    yield _describe(commands[0])
    for command in commands[1:]:
        with contextlib.suppress(CudaMagicError):
            yield _describe(command)


@functools.cache
def _describe(command: str) -> Nvcc:
    # A dry run prints nvcc's settings, which a wrapper script or a link on the PATH would hide.
    steps = _output(command, "--dryrun", "-c", "-x", "cu", os.devnull)
    version = re.search(r"__CUDACC_VER_MAJOR__=(\d+) -D__CUDACC_VER_MINOR__=(\d+)", steps)
    if not version:
        raise CudaMagicError(missing(f"{command} does not work: {steps.strip()[-300:]}", _install_advice()))
    settings = " ".join(re.findall(r"^#\$ (?:INCLUDES|LIBRARIES)=(.*)", steps, re.MULTILINE))
    named = [Path(word[2:]) for word in shlex.split(settings) if word.startswith(("-I", "-L"))]
    # The wheel keeps its libraries in `lib`, though its nvcc names `lib64`; Debian keeps them with the system's.
    system = Path(_output("g++", "-print-file-name=libcudart.so").strip()).parent
    candidates = [*named, *(folder.with_name("lib") for folder in named), *([system] if system.is_absolute() else [])]
    folders = tuple(dict.fromkeys(folder.resolve() for folder in candidates if folder.is_dir()))
    runtime = _find_library("cudart", folders)
    if runtime is None:
        raise CudaMagicError(missing(f"{command} has no CUDA runtime, libcudart.so, beside it", _install_advice()))
    codes = sorted(map(int, re.findall(r"^sm_(\d+)$", _output(command, "--list-gpu-code"), re.MULTILINE)))
    identity = repr((command, _output(command, "--version"), _output("g++", "--version"), str(runtime)))
    return Nvcc((int(version[1]), int(version[2])), runtime, tuple(codes), (), identity, command, folders)


def _find_library(name: str, folders: Sequence[Path]) -> Path | None:
    """Wheels have `libcublas.so.13` and no `libcublas.so`, so `-l` would not find it. Stubs come last."""
    ordered = sorted(folders, key=lambda folder: folder.name == "stubs")
    return next((path for folder in ordered for path in sorted(folder.glob(f"lib{name}.so*"))), None)


def _output(*command: str) -> str:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    return done.stdout + done.stderr


def symbols(*arguments: str | Path) -> list[str]:
    """The names that `nm` lists, without their versions."""
    lines = _output("nm", "--portability", *map(str, arguments)).splitlines()
    return [re.split("[ @]", line)[0] for line in lines if " " in line and not line.endswith(":")]


class Compilation:
    """One run of nvcc in the background. Leaving its `with` block ends it, and all that it started."""

    def __init__(self, nvcc: Nvcc, arguments: Sequence[str | Path], output: Path, folders: Sequence[str]) -> None:
        """`folders` are searched for headers."""
        self.output = output
        self._log = output.with_name(output.name + ".log")
        searched = os.pathsep.join(filter(None, [*folders, os.environ.get("CPATH")]))
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [nvcc.command, *arguments, "-o", output],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=os.environ | {"TMPDIR": str(output.parent), "LC_ALL": "C", "CPATH": searched},
                process_group=0,
            )

    def __enter__(self) -> "Compilation":
        return self

    def __exit__(self, *_: object) -> None:
        if self._process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()

    def wait(self) -> tuple[bool, str]:
        """Whether it succeeded, and its log."""
        return self._process.wait() == 0, self._log.read_text(errors="replace")
