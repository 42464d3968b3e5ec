"""While a cell works: passes on what it prints and, after a second, says what it is doing."""

import contextvars
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, Protocol, Self, TextIO

from cudamagic.display import wording
from cudamagic.display.printed import Printer
from cudamagic.display.templating import fill

PATIENCE_SECONDS = 1.0
_REFRESH_SECONDS = 0.5


class Progress(NamedTuple):
    activity: str
    done: int
    total: int  # 0 or 1 if the work has no parts to count
    seconds: float

    def text(self) -> str:
        counted = f": {self.done:,} of {self.total:,}" if self.total > 1 else ""
        return wording.visible(f"{wording.shorten(self.activity, 60)}{counted}, {self.seconds:.0f} s")

    def html(self) -> str:
        return str(fill("progress.html", progress=self))


class Indicator(Protocol):
    def show(self, progress: Progress, is_mid_line: bool) -> None:
        """`is_mid_line` says that the printed text ends in an unfinished line, such as a prompt, to be left whole."""

    def make_way(self) -> None:
        """Other output follows."""


class TerminalLine:
    """A line that rewrites itself."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._width = 0

    @classmethod
    def on(cls, stream: TextIO) -> Self | None:
        """A log has no use for one."""
        return cls(stream) if stream.isatty() else None

    def show(self, progress: Progress, is_mid_line: bool) -> None:
        if not is_mid_line:
            self._write(progress.text())

    def make_way(self) -> None:
        if self._width:
            self._write("")

    def _write(self, text: str) -> None:
        print(f"\r{text:{self._width}}\r", end="", file=self._stream, flush=True)
        self._width = len(text)


class Watcher:
    """A `Listener`. Its own thread keeps the indicator going, since a compiler does not report as it works."""

    def __init__(self, printer: Printer, indicator: Indicator | None) -> None:
        self._printer = printer
        self._indicator = indicator
        self._latest = ("Compiling", 0, 0)
        self._ended = threading.Event()
        self._writing = threading.Lock()

    def __enter__(self) -> Self:
        if self._indicator:
            # Jupyter finds the cell that output belongs to in the context.
            arguments = (self._indicate, self._indicator, time.monotonic())
            threading.Thread(target=contextvars.copy_context().run, args=arguments, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._writing:
            self._ended.set()
            if isinstance(self._indicator, TerminalLine):
                self._indicator.make_way()

    @contextmanager
    def paused(self) -> Iterator[bool]:
        """Keeps the indicator still while the user types a line. Gives whether a prompt has been printed."""
        with self._writing:
            if self._indicator:
                self._indicator.make_way()
            sys.stdout.flush()
            yield self._printer.is_mid_line
            self._printer.is_mid_line = False

    def printed(self, text: str) -> None:
        with self._writing:
            if self._indicator:
                self._indicator.make_way()
            self._printer.write(text)

    def progress(self, activity: str, done: int = 0, total: int = 0) -> None:
        self._latest = (activity, done, total)

    def _indicate(self, indicator: Indicator, began: float) -> None:
        wait = PATIENCE_SECONDS
        while not self._ended.wait(wait):
            with self._writing:
                if not self._ended.is_set():
                    indicator.show(Progress(*self._latest, time.monotonic() - began), self._printer.is_mid_line)
            wait = _REFRESH_SECONDS
