"""Reads the log that the statements' thread writes. The layouts are those of statements.cuh and runtime.cuh."""

import enum
import functools
import itertools
import math
import mmap
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cudamagic.model.launch import Dim3
from cudamagic.rounding import round_up

ALIGNMENT = 16  # of each record
PRINT_MARK = "\x1e cudamagic: print \x1f"
STDERR_MARK = "\x1e cudamagic: stderr \x1f"  # before and after what is printed to standard error
STATE = struct.Struct("<6Q2iqQ")
EXTREMES = struct.Struct("<qQ3d")
DIM3 = struct.Struct("<3I4x3d")
_MOST_COMPARED = 1 << 16  # bytes
MOST_REMEMBERED_CALLS = 4096
_FEWEST_ALIKE = 32
_RECORD = struct.Struct("<IIQ")
CALL_BYTES = _RECORD.size + 12 * 8
_LAUNCH = struct.Struct("<4xIQQdQ8x" + f"{DIM3.size}s" * 2)


class Kind(enum.IntEnum):
    LAUNCH = 1
    CALL = 2
    PRINT = 3
    VARIABLE = 4


_LAUNCH_KIND = int(Kind.LAUNCH)


class Ending(enum.IntEnum):
    RETURN = 0
    EXIT = 1
    THROW = 2
    TOO_MANY_STEPS = 3
    TOO_MANY_BYTES = 4
    TOO_MANY_PRINTS = 5
    UNKNOWN_SIZE = 6
    NO_SUCH_ITEM = 7
    OUTSIDE_VECTOR = 8
    VECTOR_TOO_LARGE = 9
    OUT_OF_TIME = 10


@dataclass(eq=False, slots=True)
class Launched:
    """Launches that repeat share one of these, so it compares by identity."""

    site: int  # 0 if it is in a header; negative for that of a call, such as cudaLaunchKernel
    kernel: int
    grid: Dim3
    block: Dim3
    shared: int
    stream: int
    cooperative: bool = False
    cluster: Dim3 | None = None


class Noted(NamedTuple):
    """Any other record. For a VARIABLE of the notebook, the site is its index."""

    kind: Kind
    site: int
    address: int = 0  # of a VARIABLE
    name: str = ""  # of a CALL


Entry = tuple[Launched | Noted, bytes]
"""With a launch's parameters, or a call's arguments."""


class Reader:
    """Reads on from where it left off. `text_at` gives the C string at an address of the thread's."""

    def __init__(self, log: mmap.mmap, start: int, text_at: Callable[[int], str]) -> None:
        self._log, self._position, self._text_at = log, start, functools.cache(text_at)
        self._known: dict[bytes, tuple[Launched, int, int, int]] = {}
        self._calls: dict[bytes, Entry] = {}  # by their records
        self._unfinished: list[int] = []  # launches whose arguments are still being evaluated, the innermost last

    def read(self, end: int) -> list[Entry]:
        """A launch comes after whatever its arguments did."""
        entries: list[Entry] = []
        while self._unfinished and (length := _RECORD.unpack_from(self._log, start := self._unfinished[-1])[2]):
            self._unfinished.pop()
            entries += self._between(self._position, start + length)
            self._position = start + length
            launched, parameter_bytes, *_ = _launch(self._log[start : start + _LAUNCH.size])
            entries.append((launched, self._log[start + _LAUNCH.size : start + _LAUNCH.size + parameter_bytes]))
        entries += self._between(self._position, end)
        self._position = end
        return entries

    def unread(self, end: int) -> bytes:
        """The records that `read` would take. Empty if they are many, or are inside the arguments of a launch."""
        return b"" if self._unfinished or end - self._position > _MOST_COMPARED else self._log[self._position : end]

    def skip(self, nbytes: int) -> None:
        self._position += nbytes

    def _between(self, position: int, end: int) -> list[Entry]:
        """The loop runs once for each launch, up to a million times, so it does little for one like an earlier one."""
        entries: list[Entry] = []
        log, known, header_size = self._log, self._known, _LAUNCH.size
        latest: Entry | None = None
        next_try = 0
        while position < end:
            if log[position] != _LAUNCH_KIND:
                if latest := self._calls.get(log[position : position + CALL_BYTES]):
                    position += CALL_BYTES
                else:
                    latest, position = self._noted(position)
                entries.append(latest)
                continue
            body = position + header_size
            header = log[position:body]
            launched, parameter_bytes, size, length = known.get(header) or known.setdefault(header, _launch(header))
            entry = launched, log[body : body + parameter_bytes]
            if not length:
                self._unfinished.append(position)
                position += size
                continue
            if length > size:
                entries += self._between(position + size, position + length)
            elif latest == entry:
                count = _repeats(log, position, size, end)
                entries += [latest] * count
                position += size * count
                continue
            elif latest and latest[0] is launched and position >= next_try and end - position > _FEWEST_ALIKE * size:
                alike = _alike(log[position : min(end, position + _MOST_COMPARED)], size, parameter_bytes)
                entries += zip(itertools.repeat(launched), alike)
                latest, position = entries[-1], position + size * len(alike)
                next_try = position + _MOST_COMPARED * (len(alike) < _FEWEST_ALIKE)
                continue
            position += length
            entries.append(latest := entry)
        return entries

    def _noted(self, position: int) -> tuple[Entry, int]:
        kind, site, address = _RECORD.unpack_from(self._log, position)
        body = position + _RECORD.size
        if kind != Kind.CALL:
            return (Noted(Kind(kind), site, address), b""), body
        end = position + CALL_BYTES
        entry = Noted(Kind.CALL, site, 0, self._text_at(address)), self._log[body:end]
        if len(self._calls) < MOST_REMEMBERED_CALLS:
            self._calls[self._log[position:end]] = entry
        return entry, end


def parameter_places(entries: Sequence[Entry], nbytes: int) -> list[tuple[Launched, slice]] | None:
    """Each launch, and where its parameters are in the `nbytes` of records that `entries` were read from.

    None unless those are just launches in the default stream, and then a call.
    """
    places, position = [], 0
    for launched, parameters in entries[:-1]:
        if not isinstance(launched, Launched) or launched.stream:
            return None
        places.append((launched, slice(position + _LAUNCH.size, position + _LAUNCH.size + len(parameters))))
        position += round_up(_LAUNCH.size + len(parameters), ALIGNMENT)
    return places if position + CALL_BYTES == nbytes else None


def _repeats(log: mmap.mmap, start: int, size: int, end: int) -> int:
    """How many equal records there certainly are from `start` on: a power of two."""
    length = size
    while length < _MOST_COMPARED and start + 2 * length <= end:
        if log[start : start + length] != log[start + length : start + 2 * length]:
            break
        length *= 2
    return length // size


def _alike(records: bytes, size: int, parameter_bytes: int) -> list[bytes]:
    """The parameters of the launches at the start of `records` that differ in nothing else."""
    count = len(records) // size
    headers = np.frombuffer(records, np.uint64, count * size // 8).reshape(count, -1)[:, : _LAUNCH.size // 8]
    count = int(np.append((headers != headers[0]).any(axis=1), True).argmax())
    layout = f"{_LAUNCH.size}x{parameter_bytes}s{size - _LAUNCH.size - parameter_bytes}x"
    return [data for (data,) in struct.iter_unpack(layout, records[: count * size])]


def _launch(header: bytes) -> tuple[Launched, int, int, int]:
    """Also the bytes of its parameters, of its record, and of that with all that its arguments logged."""
    site, length, kernel, shared, stream, grid, block = _LAUNCH.unpack(header)
    parameter_bytes = kernel % 2**32
    launched = Launched(site, kernel, dim3(grid), dim3(block), _whole(shared), stream)
    return launched, parameter_bytes, round_up(_LAUNCH.size + parameter_bytes, ALIGNMENT), length


@functools.lru_cache(maxsize=1024)
def dim3(data: bytes) -> Dim3:
    fields = DIM3.unpack(data)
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
