"""Reads the log that the planning thread wrote. The layouts are those of statements.cuh and runtime.cuh."""

import enum
import functools
import math
import mmap
import struct
from dataclasses import dataclass
from typing import Any, NamedTuple

from cudamagic.model.launch import Dim3
from cudamagic.rounding import round_up

ALIGNMENT = 16  # of each record
PRINT_MARK = "\x1e cudamagic: print \x1f"
STDERR_MARK = "\x1e cudamagic: stderr \x1f"  # before and after what is printed to standard error
STATE = struct.Struct("<6Q2i")
EXTREMES = struct.Struct("<qQ3d")
_MOST_COMPARED = 1 << 16  # bytes
_RECORD = struct.Struct("<IIQ")
_CALL = struct.Struct("<16x4Q")
_DIM3 = struct.Struct("<3I4x3d")
_LAUNCH = struct.Struct("<4xIQQd" + f"{_DIM3.size}s" * 2)


class Kind(enum.IntEnum):
    LAUNCH = 1
    FILL = 2
    COPY = 3
    WRITE = 4
    PRINT = 5
    ATTRIBUTE = 6
    VARIABLE = 7  # the address of a variable of the notebook, whose index is in place of the site


class Ending(enum.IntEnum):
    RETURN = 0
    EXIT = 1
    THROW = 2
    TOO_MANY_STEPS = 3
    TOO_MANY_BYTES = 4
    TOO_MANY_PRINTS = 5
    UNKNOWN_SIZE = 6
    NO_SUCH_ITEM = 7
    OUT_OF_TIME = 8


@dataclass(eq=False, slots=True)
class Launched:
    """Launches that repeat share one of these, so it compares by identity."""

    site: int  # 0 if it is in a header
    kernel: int
    grid: Dim3
    block: Dim3
    shared: int


class Called(NamedTuple):
    kind: Kind
    site: int
    destination: int = 0
    source: int = 0  # for ATTRIBUTE, which one
    size: int = 0
    value: int = 0


Entry = tuple[Launched | Called, bytes]
"""With a launch's parameters or the data of a Write."""


def read(log: mmap.mmap, position: int, end: int) -> list[Entry]:
    """The loop runs once for each launch, up to a million times, so it does little for one like an earlier one."""
    entries: list[Entry] = []
    known: dict[bytes, tuple[Launched, int, int, int]] = {}
    header_size = _LAUNCH.size
    latest: Entry | None = None
    while position < end:
        body = position + header_size
        header = log[position:body]
        found = known.get(header)
        if found is None and header[0] != Kind.LAUNCH:
            latest, position = _call(log, position)
            entries.append(latest)
            continue
        launched, parameter_bytes, size, overtaken = found or known.setdefault(header, _launch(header))
        entry = launched, log[body : body + parameter_bytes]
        if overtaken:  # what its arguments did comes first
            entries += read(log, position + size, position + size + overtaken)
        elif latest == entry:
            count = _repeats(log, position, size, end)
            entries += [entries[-1]] * count
            position += size * count
            continue
        position += size + overtaken
        entries.append(latest := entry)
    return entries


def _repeats(log: mmap.mmap, start: int, size: int, end: int) -> int:
    """How many equal records there certainly are from `start` on: a power of two."""
    length = size
    while length < _MOST_COMPARED and start + 2 * length <= end:
        if log[start : start + length] != log[start + length : start + 2 * length]:
            break
        length *= 2
    return length // size


def _call(log: mmap.mmap, position: int) -> tuple[Entry, int]:
    kind, site, _ = _RECORD.unpack_from(log, position)
    if kind == Kind.PRINT:
        return (Called(Kind.PRINT, 0), b""), position + _RECORD.size
    call = Called(Kind(kind), site, *_CALL.unpack_from(log, position))
    position += _CALL.size
    data = log[position : position + call.size] if kind == Kind.WRITE else b""
    return (call, data), position + round_up(len(data), ALIGNMENT)


def _launch(header: bytes) -> tuple[Launched, int, int, int]:
    site, end, kernel, shared, grid, block = _LAUNCH.unpack(header)
    parameter_bytes = kernel % 2**32
    size = round_up(_LAUNCH.size + parameter_bytes, ALIGNMENT)
    launched = Launched(site, kernel, _dim3(grid), _dim3(block), _whole(shared))
    return launched, parameter_bytes, size, max(end - size, 0)


@functools.lru_cache(maxsize=1024)
def _dim3(data: bytes) -> Dim3:
    fields = _DIM3.unpack(data)
    held, given = fields[:3], fields[3:]
    return Dim3(*(held if held == given else map(_uncut, held, given)))


def _uncut(held: int, given: float) -> Any:
    """What an axis was `given`, unless what it `held` at the launch shows that it has been assigned since."""
    if not math.isfinite(given):
        return given
    if abs(given) >= 2**53:  # a double has lost the low bits of a large integer, but the cut value has them
        lost = (held - int(given) + 2**31) % 2**32 - 2**31
        return int(given) + (lost if abs(lost) <= math.ulp(given) else 0)
    wrapped, clamped = int(given) % 2**32, min(max(int(given), 0), 2**32 - 1)
    return _whole(given) if held in (wrapped, clamped) else held


def _whole(real: float) -> Any:
    return int(real) if real.is_integer() else real
