"""Answers the editor's Tab and Shift+Tab in our magics, and leaves the rest to IPython.

IPython's own hooks would not do: they see one line or one word, and Python's names are added to what they offer.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

from cudamagic.magics.cells import is_ours
from cudamagic.magics.cursor import Cursor, locate
from cudamagic.magics.method_patching import wrapped
from cudamagic.magics.notebook import Notebook


class Editor:
    def __init__(self, notebook: Notebook) -> None:
        self._notebook = notebook
        self._attached = ExitStack()

    def attach(self) -> None:
        shell = self._notebook.shell
        self._attached.enter_context(wrapped(shell.Completer, "completions", self._completions))
        if hasattr(kernel := getattr(shell, "kernel", None), "do_inspect"):
            self._attached.enter_context(wrapped(kernel, "do_inspect", self._inspect))

    def detach(self) -> None:
        self._attached.close()

    def _cursor(self, cell: str, offset: int) -> Cursor | None:
        if not (cursor := locate(cell, offset)):
            return None
        self._notebook.pause_warming()  # what answers is imported now
        kind = "cell" if cursor.magic.startswith("%%") else "line"
        return cursor if is_ours(self._notebook.shell, kind, cursor.magic.lstrip("%")) else None

    def _completions(self, python: Callable[..., Iterator[Any]], text: str, offset: int) -> Iterator[Any]:
        if not (cursor := self._cursor(text, offset)):
            return python(text, offset)
        from cudamagic.magics.completion import complete

        return complete(self._notebook, cursor, offset, python)

    def _inspect(self, python: Callable[..., Any], code: str, cursor_pos: int, *more: Any, **named: Any) -> Any:
        if cursor := self._cursor(code, cursor_pos):
            from cudamagic.magics.glossary import look_up

            if entry := look_up(cursor):
                return {"status": "ok", "found": True, "data": {"text/plain": str(entry)}, "metadata": {}}
        return python(code, cursor_pos, *more, **named)
