"""The files that a build read, so that a change to any of them makes it stale."""

import os
import re
import time
from pathlib import Path

from cudamagic.cell.large_headers import Stamp

Stamps = dict[str, Stamp]

_WORD = re.compile(r"(?:\\[ #]|\S)+")


def changed_since(known: Stamps, nanoseconds: int) -> bool:
    """Whether a file was changed after that time of day. The compiler may have read it before or after."""
    return any(each and nanoseconds <= each[2] <= time.time_ns() for each in known.values())


def headers_read(rule: Path) -> list[str]:
    """From the makefile rule that `-MD` wrote."""
    words = _WORD.findall(os.fsdecode(rule.read_bytes()))
    return [re.sub(r"\\([ #])", r"\1", word).replace("$$", "$") for word in words if word not in (":", "\\")]


def libraries_read(log: str) -> list[str]:
    """From what the linker's `--trace` printed."""
    return [line for line in log.splitlines() if os.path.isfile(line)]
