"""Chooses an NVRTC among those that are installed, and finds the headers and tools that belong to it.

It is loaded by its path, so it does not matter which NVRTC another library, such as PyTorch, has loaded.
"""

import ctypes
import functools
import itertools
import os
import re
import shlex
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import TypeVar

from cudamagic import children
from cudamagic.compiler.drivers import card_architectures, driver_version, runnable_on
from cudamagic.diagnostics import CudaMagicError, Finding, rule

_OLDEST = (12, 8)
_NEWEST_MAJOR = 13
_CHOSEN = "_CUDAMAGIC_NVRTC"  # the environment variable that tells a child process which NVRTC its parent uses
_LIBRARY = re.compile(r"libnvrtc\.so\.(1[23])|nvrtc64_(1[23])0_0\.dll")
_HEADER_SETS = {  # a file that each set of headers must hold
    "runtime": "cuda_fp16.h",
    "crt": "crt/host_defines.h",
    "cccl": "cub/cub.cuh",
    "curand": "curand_kernel.h",
}


@dataclass(frozen=True)
class Toolkit:
    version: tuple[int, int]  # NVRTC's
    library: Path
    architectures: tuple[int, ...]  # 75 for compute capability 7.5, ascending
    headers: tuple[tuple[str, Path | None], ...]  # each set, and its folder if it was found
    identity: str  # changes when the compiler or its headers are replaced

    @property
    def include_dirs(self) -> list[Path]:
        return list(dict.fromkeys(folder for _, folder in self.headers if folder))

    @property
    def missing_headers(self) -> list[str]:
        return [name for name, folder in self.headers if folder is None]

    def __str__(self) -> str:
        return "NVRTC {}.{}".format(*self.version)

    def find_file(self, *paths: str) -> Path | None:
        """A file of the same major version of CUDA. `paths` are the places where it may be, such as "bin/ptxas"."""
        files = (home / path for home in _homes(self.library, self.version[0]) for path in paths)
        return next(filter(os.path.isfile, files), None)

    @staticmethod
    def how_to_install(major: int) -> str:
        return install_command(major)

    @staticmethod
    def how_to_upgrade() -> str:
        """NVIDIA's packages are named, since `--upgrade cudamagic` would look for cudamagic in a package index."""
        toolkit = f"cuda-toolkit[nvrtc,cudart,cccl,nvcc,curand]=={_NEWEST_MAJOR}.*"
        return f"{pip_install('--upgrade', f'cuda-bindings=={_NEWEST_MAJOR}.*', toolkit)}, then restart the kernel"


T = TypeVar("T", bound=Toolkit)


@rule("compiler-unavailable")
def unavailable(message: str, help: str) -> Iterator[Finding]:
    """Cells are compiled by NVRTC, NVIDIA's run-time compiler, which is missing or does not suit this GPU.

    NVIDIA builds NVRTC for Linux and Windows only. Its major version must not be above the driver's, and CUDA 13
    has dropped cards below compute capability 7.5. Once cudamagic is installed, `pip install "cudamagic[cu12]"` or
    `"cudamagic[cu13]"` adds that version. Of those that are installed, one that suits the driver and the card is used,
    and `cudamagic doctor` shows which.
    """
    yield Finding(message, help)


def pip_install(*arguments: str) -> str:
    """Advice to install into this very environment, which the `pip` on the PATH may not belong to."""
    words = (word if word.startswith("-") else f'"{word}"' for word in arguments)
    return f"run `{shlex.quote(sys.executable)} -m pip install {' '.join(words)}`"


def install_command(major: int) -> str:
    return f"{pip_install(f'cudamagic[cu{major}]')}, then restart the notebook's kernel"


def in_wheels(pattern: str) -> list[Path]:
    """What matches `pattern` in the folders that NVIDIA's wheels install into."""
    folders = (Path(folder, "nvidia") for folder in sys.path if os.path.isabs(folder))
    return [path for folder in folders for path in sorted(folder.glob(pattern), reverse=True)]


def toolkit_folders() -> list[Path]:
    """Where a whole CUDA toolkit may be, apart from the wheels."""
    homes = (os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda", sys.prefix)
    return [Path(home).absolute() for home in homes if home]


def most_suitable(candidates: Iterable[T]) -> T:
    """The first that suits the driver and every card and has all its headers, or else the first that comes closest.

    PyTorch's wheels bring an NVRTC without all the headers.
    """
    driver, tried = driver_version()[0], []
    cards = card_architectures() if driver else ()
    for candidate in candidates:
        unserved = sum(not runnable_on(card, candidate.architectures) for card in cards)
        shortcomings = (0 < driver < candidate.version[0], unserved, len(candidate.missing_headers))
        if not any(shortcomings):
            return candidate
        tried.append((shortcomings, candidate))
    return min(tried, key=lambda each: each[0])[1]


@functools.cache
def find_toolkit() -> Toolkit:
    """The NVRTC of this process and of all that it starts. Raises `CudaMagicError`, saying how to get one."""
    libraries = [Path(os.environ[_CHOSEN])] if _CHOSEN in os.environ else _installed()
    problems: list[str] = []
    usable = _usable(libraries, problems)
    if not (first := next(usable, None)):
        if sys.platform == "darwin":
            message = "cells cannot be compiled on macOS, for which NVIDIA makes no compiler"
            help = "use a Linux container or Colab; cudamagic.check_launch and cudamagic.occupancy work here"
        else:
            message = f"NVRTC, the CUDA compiler, {problems[0] if problems else 'is not installed'}"
            help = install_command(12 if driver_version()[0] == 12 else _bindings_major())
        raise CudaMagicError(unavailable(message, help))
    has_rivals = first.missing_headers or len(set(map(_major, libraries))) > 1  # NVML can take a second to start
    chosen = most_suitable(itertools.chain([first], usable)) if has_rivals else first
    children.INHERITED[_CHOSEN] = str(chosen.library)
    return chosen


def _installed() -> list[Path]:
    """Every NVRTC, the preferred first: the major version that was asked for when installing, then wheels."""
    homes = [*in_wheels("cu1[23]"), *in_wheels("cuda_nvrtc"), *toolkit_folders()]
    folders = (home / folder for home in homes for folder in ("lib", "lib64", "bin", "bin/x86_64", "bin/x64"))
    files = (file for folder in folders if os.access(folder, os.R_OK) for file in folder.glob("*nvrtc*"))
    wanted = _bindings_major()
    return sorted(filter(_major, files), key=lambda library: _major(library) != wanted)


def _major(library: Path) -> int:
    """0 if the file is not an NVRTC that is supported."""
    name = _LIBRARY.fullmatch(library.name)
    return int(name[1] or name[2]) if name else 0


def _bindings_major() -> int:
    """Wheels of both major versions can be installed together, but one cuda-bindings, which our extras pin."""
    found = (int(each.version.partition(".")[0]) for each in metadata.distributions(name="cuda-bindings"))
    return next(found, _NEWEST_MAJOR)


def _usable(libraries: Iterable[Path], problems: list[str]) -> Iterator[Toolkit]:
    """Loads one library at a time, and adds to `problems` what is wrong with those that it leaves out."""
    for library in libraries:
        try:
            toolkit = _describe(library)
        except OSError as error:
            problems.append(f"could not be loaded: {error}")
            continue
        if toolkit.version >= _OLDEST:
            yield toolkit
        else:
            problems.append(
                "is too old: {} is version {}.{}, not {}.{} or later".format(library, *toolkit.version, *_OLDEST)
            )


def _describe(library: Path) -> Toolkit:
    nvrtc = ctypes.CDLL(str(library))
    major, minor, count = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    nvrtc.nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    nvrtc.nvrtcGetNumSupportedArchs(ctypes.byref(count))
    architectures = (ctypes.c_int * count.value)()
    nvrtc.nvrtcGetSupportedArchs(architectures)

    homes = _homes(library, major.value)
    headers = tuple((name, _header_folder(name, homes)) for name in _HEADER_SETS)
    files = [library, *(folder / _HEADER_SETS[name] for name, folder in headers if folder)]
    identity = repr([(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files])
    return Toolkit((major.value, minor.value), library, tuple(sorted(architectures)), headers, identity)


def _homes(library: Path, major: int) -> list[Path]:
    """The folders that hold the `include` and `bin` of this NVRTC. CUDA 12 has a folder for each wheel."""
    wheels = in_wheels(f"cu{major}") if major > 12 else [*in_wheels("cuda_*"), *in_wheels("curand")]
    return [library.parents[1], library.resolve().parents[1], *wheels]


def _header_folder(name: str, homes: list[Path]) -> Path | None:
    if name == "cccl":  # unlike the other sets, CUDA 13's also suits CUDA 12
        homes = [*homes, *in_wheels(f"cu{_NEWEST_MAJOR}")]
    folders = (home / folder for home in homes for folder in ("include", "include/cccl"))
    return next((folder for folder in folders if os.path.isfile(folder / _HEADER_SETS[name])), None)
