"""Passes a switch on, through the environment, to the commands that shell lines and `subprocess` start."""

import json
import os
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cudamagic.children import TemporaryFolder
from cudamagic.compiler.nvcc import STAND_IN_MARK, find_nvcc

PROFILERS = ("nvprof", "nsys", "ncu", "compute-sanitizer", "cuda-memcheck")
_PACKAGE = Path(__file__).parents[1]


def script(*arguments: str) -> str:
    """A shell script that runs the `cudamagic` command of this very installation. `arguments` are shell words."""
    root = repr(str(_PACKAGE.parent))
    code = f"import sys; {root} in sys.path or sys.path.insert(0, {root}); import cudamagic.__main__"
    return f'#!/bin/sh\nexec {shlex.join([sys.executable, "-P", "-c", code])} {" ".join(arguments)} "$@"\n'


def inherited_flags(name: str) -> dict[str, Any] | None:
    """The keywords with which a parent process has that switch on; None if it has not."""
    text = os.environ.get(_variable(name))
    return json.loads(text) if text else None


def _variable(name: str) -> str:
    return f"CUDAMAGIC_{name.upper()}_FLAGS"


class Export:
    """Keeps a folder at the front of a search path, and a switch's flags in a variable, until it is closed."""

    def __init__(self, name: str, search_path: str, folder: Path) -> None:
        self._name, self._search_path, self._folder = name, search_path, str(folder)

    def refresh(self, flags: Mapping[str, Any]) -> None:
        os.environ[_variable(self._name)] = json.dumps(flags)
        os.environ[self._search_path] = os.pathsep.join([self._folder, *self._others()])

    def close(self) -> None:
        os.environ.pop(_variable(self._name), None)
        if others := self._others():
            os.environ[self._search_path] = os.pathsep.join(others)
        else:
            os.environ.pop(self._search_path, None)

    def _others(self) -> list[str]:
        listed = os.environ.get(self._search_path)
        return [each for each in listed.split(os.pathsep) if each != self._folder] if listed else []


def numba_export() -> Export:
    return Export("numba", "PYTHONPATH", _PACKAGE / "api" / "startup")


class NvccExport(Export):
    """Puts stand-ins for nvcc and the profilers on the PATH."""

    def __init__(self) -> None:
        real = Path(find_nvcc().command)
        self._home = TemporaryFolder()
        folder = Path(self._home.name, "bin")
        folder.mkdir()
        (folder / STAND_IN_MARK).touch()
        for tool in ("nvcc", *PROFILERS):
            (folder / tool).write_text(script("--as", tool), encoding="utf-8")
            (folder / tool).chmod(0o755)
        # Makefiles, CuPy and PyTorch look for the toolkit's headers and libraries beside nvcc's folder.
        for part in real.parents[1].iterdir():
            if part.name != "bin":
                folder.with_name(part.name).symlink_to(part)
        super().__init__("nvcc", "PATH", folder)

    def close(self) -> None:
        super().close()
        self._home.cleanup()
