"""From addresses in the program's machine code to lines of the user's text."""

import ctypes
import functools
import os
import re
import subprocess
import threading
from collections.abc import Iterable

from cudamagic.cell.runtime_calls import CallText
from cudamagic.diagnostics import CELL_FILE, Span
from cudamagic.frontends.program.program import Program

_MOST_FRAMES = 256
_END_OF_ANSWER = "0xffffffffffffffff"
_AS_AN_ORPHAN = 'exec 3<&0; "$@" <&3 &'
"""A program that waits for all of its children would wait for ever for one of ours."""

_libc = ctypes.CDLL(None)


class _Symbol(ctypes.Structure):
    """`Dl_info`."""

    _fields_ = (
        ("file", ctypes.c_char_p),
        ("base", ctypes.c_void_p),
        ("name", ctypes.c_char_p),
        ("address", ctypes.c_void_p),
    )


class Places:
    """Asks addr2line, which comes with the compiler and, unlike a line table alone, sees through inlining."""

    def __init__(self, program: Program, path: str) -> None:
        self.index = program.index
        self._path = os.fsencode(path)
        self._files = {os.path.abspath(source.name): source.name for source in program.sources if source.name}
        self._lock = threading.Lock()
        self._addr2line = subprocess.Popen(
            ["sh", "-c", _AS_AN_ORPHAN, "sh", "addr2line", "--addresses", "--inlines", "--exe", path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            encoding="utf-8",
            errors="surrogateescape",
            bufsize=1,
        )
        self._addr2line.wait()
        self._line = functools.cache(self._look_up)

    def here(self, caller: int) -> Span | None:
        """The user's line that led to the runtime call which this thread is making, and which returns to `caller`."""
        if span := self._line(caller):
            return span
        frames = (ctypes.c_size_t * _MOST_FRAMES)()
        return self.innermost(frames[: _libc.backtrace(frames, _MOST_FRAMES)])

    def call(self, name: str, caller: int) -> CallText:
        return self.index.call(name, self.here(caller))

    def innermost(self, return_addresses: Iterable[int]) -> Span | None:
        return next(filter(None, map(self._line, return_addresses)), None)

    def _look_up(self, return_address: int) -> Span | None:
        symbol = _Symbol()
        if not _libc.dladdr(ctypes.c_void_p(return_address), ctypes.byref(symbol)) or symbol.file != self._path:
            return None
        return next(filter(None, map(self._users_line, self._ask(return_address - 1 - symbol.base))), None)

    def _ask(self, offset: int) -> list[str]:
        """An answer has no mark at its end, so a second question follows, whose echo is one."""
        questions, answers = self._addr2line.stdin, self._addr2line.stdout
        assert questions and answers
        with self._lock:
            questions.write(f"{offset:#x}\n{_END_OF_ANSWER}\n")
            lines = []
            while (line := answers.readline().rstrip()) not in (_END_OF_ANSWER, ""):
                lines.append(line)
            return lines

    def _users_line(self, answer: str) -> Span | None:
        place = re.fullmatch(r"(.*):([1-9]\d*)(?: \(discriminator \d+\))?", answer)
        if place and (name := self._files.get(os.path.normpath(place[1]))):
            return Span(int(place[2]), file=name)
        return Span(int(place[2])) if place and os.path.basename(place[1]) == CELL_FILE else None
