"""Passes what a program or a kernel prints on to the command's own standard output and standard error."""

import os
import sys
from typing import TextIO

from cudamagic.cli import leave
from cudamagic.display.printed import Printer
from cudamagic.display.progress import TerminalLine, Watcher
from cudamagic.model.job import MAX_PRINTED_CHARACTERS, Streams


class Relay(Watcher):
    """A `Listener` that takes printed bytes as they are, and keeps the progress line out of their way."""

    def __init__(self, *, keeps_output: bool = False) -> None:
        super().__init__(Printer(), TerminalLine.on(sys.stderr))
        # Where both streams lead to one terminal or file, a single stream keeps their order.
        # What is kept must not depend on that, so then they stay apart.
        self._together = os.path.sameopenfile(1, 2)
        self.streams = Streams(self._output, None if self._together and not keeps_output else self._error)
        self._kept, self._room = bytearray(), MAX_PRINTED_CHARACTERS * keeps_output

    @property
    def output(self) -> str:
        """The start of standard output, if it is kept."""
        return self._kept.decode(errors="replace")

    @property
    def is_mid_line(self) -> bool:
        """Whether the last line on standard error is unfinished."""
        return self._printer.is_mid_line

    def _output(self, data: bytes) -> None:
        self._kept += data[: self._room - len(self._kept)]
        self._write(sys.stdout, data, beside_report=self._together)

    def _error(self, data: bytes) -> None:
        self._write(sys.stderr, data, beside_report=True)

    def _write(self, stream: TextIO, data: bytes, *, beside_report: bool) -> None:
        with self._writing:
            try:
                if beside_report:
                    self._printer.is_mid_line = not data.endswith(b"\n")
                    if self._indicator:
                        self._indicator.make_way()
                unwritten = memoryview(data)
                while unwritten:  # with PYTHONUNBUFFERED, a signal can end a write early
                    unwritten = unwritten[stream.buffer.write(unwritten) :]
                stream.buffer.flush()
            except OSError as error:
                leave(error)
