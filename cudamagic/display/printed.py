"""Shows what kernels and programs print, without flooding the notebook."""

import sys

from cudamagic.display.wording import visible

_HEAD_OF_REPORT = 8_000  # characters
_TAIL = 2_000


def _gap(characters: int) -> str:
    return f"[... {characters:,} characters are not shown; -o NAME keeps the text in NAME.printed ...]\n"


def _from_line_start(tail: str) -> str:
    return tail.partition("\n")[2] or tail


def abridge(text: str) -> str:
    if len(text) <= _HEAD_OF_REPORT + _TAIL:
        return text
    head, tail = text[:_HEAD_OF_REPORT], _from_line_start(text[-_TAIL:])
    head = head.rpartition("\n")[0] or head
    return f"{head}\n{_gap(len(text) - len(head) - 1 - len(tail))}{tail}"


class Printer:
    """Writes text as it comes, up to `limit` characters; past that it keeps the end, for `finish` to write."""

    def __init__(self, limit: int | None = None) -> None:
        self._room = limit
        self._held = 0
        self._tail = ""
        self.written = 0
        self.is_mid_line = False

    def write(self, text: str) -> None:
        text = shown = visible(text)
        if self._room is not None:
            if len(text) > self._room:
                whole_lines = text.rfind("\n", 0, self._room) + 1
                shown = text[: whole_lines if self._room - whole_lines < _TAIL else self._room]
                self._held += len(text) - len(shown)
                self._tail = (self._tail + text[len(shown) :][-_TAIL:])[-_TAIL:]
            self._room = max(self._room - len(text), 0)
        self._emit(shown)

    def finish(self) -> None:
        """Shows what is held back, and ends an unfinished line so that what follows starts its own."""
        if self._held > _TAIL:
            self._tail = _from_line_start(self._tail)
            self._emit("\n" * self.is_mid_line + _gap(self._held - len(self._tail)))
        self._emit(self._tail)
        self._emit("\n" * self.is_mid_line)
        self._held, self._tail = 0, ""

    def _emit(self, text: str) -> None:
        if text:
            sys.stdout.write(text)
            self.written += len(text)
            self.is_mid_line = not text.endswith("\n")
