"""Device `printf`. https://docs.nvidia.com/cuda/cuda-c-programming-guide/#formatted-output

As for a GPU, the host's C library does the formatting. Sizes such as `z`, which a GPU lacks and the `printf-format`
warning names, work here as they do in C.
"""

import ctypes
import functools
import re
import struct
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

Reader = Callable[[int, int], bytes]
"""Gives up to so many bytes at a pointer: fewer if its allocation ends, none if it is not valid."""

_ANY_BYTE = "surrogateescape"  # so that bytes that are not UTF-8 reach standard output as they were printed
_MOST_ARGUMENTS = 32
_LONGEST_TEXT = 1 << 20
_WIDEST = 4096
_LONGEST_NUMBER = 320  # a double's digits before the point, with a sign and an exponent
_CONVERSION = re.compile(r"%([-+ #0]*)(\d+|\*)?(?:\.(\d*|\*))?(hh|h|ll|l|z|j|t|L)?([%cdiouxXpeEfFgGaAs])", re.ASCII)
_INTEGER_CODES = {"hh": "b3x", "h": "h2x", None: "i"}


class _Conversion(NamedTuple):
    flags: str
    width: str
    precision: str | None
    letter: str

    def apply(self, values: Iterator[Any], read: Reader) -> bytes:
        """Takes its arguments from `values`."""
        flags, width, precision, letter = self
        columns = next(values) if width == "*" else int(width or 0)
        digits = next(values) if precision == "*" else -1 if precision is None else int(precision or 0)
        columns, digits, value = max(-_WIDEST, min(columns, _WIDEST)), min(digits, _WIDEST), next(values)
        room = abs(columns) + max(digits, 0) + _LONGEST_NUMBER
        if letter == "s":
            value = _read_bytes(value, read) if value else b"(null)"
            room += len(value)
        elif letter != "c":
            value = ctypes.c_double(value) if isinstance(value, float) else ctypes.c_longlong(value)
        text = ctypes.create_string_buffer(room)
        conversion = f"%{flags}*.*{'ll' * (letter in 'diouxX')}{letter}".encode()
        length = ctypes.pythonapi.PyOS_snprintf(text, ctypes.c_size_t(room), conversion, columns, digits, value)
        return text.raw[:length]


class Format:
    """A format string, and how its arguments lie in the buffer that the compiler fills."""

    def __init__(self, text: str) -> None:
        self._pieces: list[bytes | _Conversion] = []
        codes: list[str] = []
        position = 0
        for match in _CONVERSION.finditer(text):
            if len(codes) >= _MOST_ARGUMENTS:
                break
            flags, width, precision, length, letter = match.groups()
            self._pieces.append((text[position : match.start()] + "%" * (letter == "%")).encode(errors=_ANY_BYTE))
            position = match.end()
            if letter != "%":
                codes += ["i"] * [width, precision].count("*") + [_code(length, letter)]
                self._pieces.append(_Conversion(flags, width or "", precision, letter))
        self._pieces.append(text[position:].encode(errors=_ANY_BYTE))
        self.count = len(codes)
        self._arguments = struct.Struct("".join(codes))

    def fill(self, pointer: int, read: Reader) -> str:
        size = self._arguments.size
        values = iter(self._arguments.unpack(read(pointer, size).ljust(size, b"\0")))
        parts = [piece if isinstance(piece, bytes) else piece.apply(values, read) for piece in self._pieces]
        return b"".join(parts).decode(errors=_ANY_BYTE)


@functools.lru_cache(maxsize=256)
def _parse_format(text: bytes) -> Format:
    return Format(text.decode(errors=_ANY_BYTE))


def read_format(pointer: int, read: Reader) -> Format:
    return _parse_format(_read_bytes(pointer, read))


def read_text(pointer: int, read: Reader) -> str:
    return _read_bytes(pointer, read).decode(errors="replace")


def _read_bytes(pointer: int, read: Reader) -> bytes:
    data = read(pointer, 256)
    if b"\0" not in data:
        data = read(pointer, _LONGEST_TEXT)
    return data.partition(b"\0")[0]


def _code(length: str | None, letter: str) -> str:
    """The `struct` code of an argument."""
    if letter in "eEfFgGaA":
        return "d"
    if letter in "ps":
        return "Q"
    code = "i" if letter == "c" else _INTEGER_CODES.get(length, "q")
    return code if letter in "cdi" else code[0].upper() + code[1:]
