"""Keeps shell lines in step with `%cuda_enable`. Nothing is imported here unless a switch has been used."""

import re
import sys
from typing import Any

_NVCC_BY_PATH = re.compile(r"(?<![^\s!;&|(])/[\w./-]*/bin/(nvcc|nvprof|ncu|nsys|compute-sanitizer|cuda-memcheck)(?=\s)")


def _switches() -> Any:
    return sys.modules.get("cudamagic.api.switches")


def refresh(*_: object) -> None:
    """After a change of the defaults, and before each cell, since notebooks put CUDA's own folder first on the PATH."""
    if switches := _switches():
        switches.refresh()


def without_toolkit_paths(lines: list[str]) -> list[str]:
    """An input transformer, by which `!/usr/local/cuda/bin/nvcc` finds our stand-in too."""
    if not ((switches := _switches()) and "nvcc" in switches.enabled()):
        return lines
    return [_NVCC_BY_PATH.sub(r"\1", line) if line.lstrip().startswith("!") else line for line in lines]


def turn_off() -> None:
    if switches := _switches():
        switches.turn_off()
