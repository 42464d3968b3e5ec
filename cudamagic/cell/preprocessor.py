"""Follows a cell's directives, to give the tokens that the compiler will see."""

import contextlib
import os
from collections import deque
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from cudamagic.cell import conditions
from cudamagic.cell.large_headers import Stamp, is_library, stamp
from cudamagic.cell.macros import Expander, Macro, parse_macro
from cudamagic.cell.pasted import clean
from cudamagic.cell.probe import CONDITIONALS, Mark, Trace, parse_directive
from cudamagic.cell.tokens import Token, Tokens, lex, text_at

# For a reading without the compiler, which tells a whole program from a cell and finds a program's launches.
_ASSUMED = {
    "__CUDACC__": "1",
    "__CUDACC_RTC__": "1",
    "__CUDACC_VER_MAJOR__": "13",
    "CUDART_VERSION": "13000",
    "__CUDA_ARCH__": "900",
    "__cplusplus": "201703",
}

_Branch = Literal["active", "waiting", "over"]  # "waiting" for a branch whose condition holds


class Header(NamedTuple):
    """One inclusion of a header of the user's."""

    path: Path
    text: str  # cleaned
    tokens: list[Token]
    directives: list[Token]


class Preprocessor:
    """Reads the user's own headers too, for their macros and names, but no system header.

    With a `trace`, it takes the branches and enters the headers that the compiler did. Without one it evaluates the
    conditions itself, knowing only the user's own macros: that is too rough for anything that is run.
    """

    def __init__(self, macros: Iterable[Macro], include_dirs: Sequence[str], trace: Trace | None = None) -> None:
        self.macros = {macro.name: macro for macro in macros}
        self.headers: list[Header] = []
        self.libraries: list[str] = []  # the `#include` directives that name no header of the user's
        self.has_large_headers = False  # whether one of those is a library in the user's folders
        self.spelt_names: set[str] = set()  # as in `Expander`
        self.stamps: dict[Path, Stamp] = {}  # of every path that was tried
        self._include_dirs = [Path(each) for each in include_dirs]
        self._marks = None if trace is None else deque(trace)

    def run(self, text: str, path: Path | None = None, *, first_line: int = 1) -> tuple[list[Token], list[Token]]:
        """The tokens of the cell, or of the header at `path`, and its directives, whether skipped or not."""
        expander = Expander(self.macros, lambda offset: first_line + text.count("\n", 0, offset))
        result: list[Token] = []
        directives: list[Token] = []
        stretch: list[Token] = []
        branches: list[_Branch] = []  # one for each open `#if`
        active = True
        for token in lex(text, directives=True):
            if token.kind != "directive":
                if active:
                    stretch.append(token)
                continue
            result += expander.expand(stretch)
            stretch = []
            directives.append(token)
            mark = Mark(str(path or ""), len(directives))
            directive, operands = parse_directive(token)
            if directive in CONDITIONALS:
                is_traced = self._marks is not None
                active = self._reached(mark) if is_traced else self._branch(directive, operands, branches, expander)
            elif active and directive == "include":
                if not self._include(operands, path.parent if path else Path()):
                    self.libraries.append(token.text)
                self._reached(mark)
            elif active and operands and directive == "define":
                self.macros[operands[0].text] = parse_macro(operands, None if path else token.start)
            elif active and operands and directive == "undef":
                self.macros.pop(operands[0].text, None)
        result += expander.expand(stretch)
        self.spelt_names |= expander.spelt_names
        return result, directives

    def _reached(self, mark: Mark) -> bool:
        """Whether the compiler passed this mark next."""
        return bool(self._marks and self._marks[0] == mark and self._marks.popleft())

    def _branch(self, directive: str, operands: Tokens, branches: list[_Branch], expander: Expander) -> bool:
        """Whether the text after a conditional directive is active."""
        if directive.startswith("if"):
            branches.append("waiting" if branches[-1:] in ([], ["active"]) else "over")
        if directive == "endif" or not branches:
            del branches[-1:]
        elif branches[-1] != "waiting":
            branches[-1] = "over"
        elif directive == "else" or self._holds(directive, operands, expander):
            branches[-1] = "active"
        return branches[-1:] in ([], ["active"])

    def _holds(self, directive: str, operands: Tokens, expander: Expander) -> bool:
        if directive.endswith("def"):
            return self._is_defined(text_at(operands, 0)) != directive.endswith("ndef")
        resolved, index = [], 0
        while index < len(operands):
            token = operands[index]
            if token.text == "defined":
                bracketed = text_at(operands, index + 1) == "("
                token = token._replace(text=str(int(self._is_defined(text_at(operands, index + 1 + bracketed)))))
                index += 3 if bracketed else 1
            resolved.append(token)
            index += 1
        assumed = [each._replace(text=_ASSUMED.get(each.text, each.text)) for each in expander.expand(resolved)]
        return conditions.evaluate(assumed) != 0

    def _is_defined(self, name: str) -> bool:
        return name in self.macros or name in _ASSUMED

    def _include(self, operands: Tokens, folder: Path) -> bool:
        """Whether it names a header of the user's. Without a trace, each header is read once."""
        name = "".join(token.text for token in operands)
        folders = [folder, *self._include_dirs] if name.startswith('"') else self._include_dirs
        found, is_new = None, False
        for root in folders:
            path = Path(os.path.normpath(root / name[1:-1]))
            is_new = path not in self.stamps
            if self.stamps.setdefault(path, stamp(path)) and os.path.isfile(path):
                found = None if is_library(path, root) else path
                self.has_large_headers |= found is None
                break
        if self._marks and self._marks[0].directive == 0:
            found = Path(self._marks.popleft().file)
            self._enter(found)
        elif self._marks is None and found and is_new:
            self._enter(found)
        return found is not None

    def _enter(self, path: Path) -> None:
        self.stamps.setdefault(path, stamp(path))
        with contextlib.suppress(OSError, ValueError, RecursionError):  # the compiler says why it cannot be read
            text = clean(path.read_text(encoding="utf-8-sig", errors="replace"))
            self.headers.append(Header(path, text, *self.run(text, path)))
