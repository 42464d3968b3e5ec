"""Follows a cell's directives, to give the tokens that the compiler will see."""

import contextlib
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from cudamagic.cell import conditions
from cudamagic.cell.macros import Expander, Macro, parse_macro
from cudamagic.cell.pasted import clean
from cudamagic.cell.tokens import Token, Tokens, lex, text_at

_MAX_INCLUDE_DEPTH = 32
# Guesses, which count in conditions only: elsewhere the compiler supplies its own values.
_PREDEFINED = {
    "__CUDACC__": "1",
    "__CUDACC_RTC__": "1",
    "__CUDACC_VER_MAJOR__": "13",
    "CUDART_VERSION": "13000",
    "__CUDA_ARCH__": "900",
    "__cplusplus": "201703",
    "INT_MAX": str(2**31 - 1),
    "UINT_MAX": str(2**32 - 1),
}
_OF_THE_COMPILER = re.compile(
    r"__CUDA_\w+|__CUDACC_(VER|DEBUG)\w+|CUDA(RT)?_VERSION|__cplusplus|__(linux|GNUC|LP64|x86_64)__|INFINITY|NAN"
    r"|M_(E|PI|PI_[24]|[12]_\w*PI|LN\d+|LOG\d+E|SQRT\w+)|(U?INT|FLT|DBL|U?L?LONG|SIZE|RAND)\d*_(MAX|MIN|EPSILON)"
)

Stamp = tuple[int, ...] | None


def stamp(path: Path | str) -> Stamp:
    """Changes whenever the file does, or the path comes to mean another."""
    with contextlib.suppress(OSError, ValueError):
        status = os.stat(path)
        return status.st_ino, status.st_mtime_ns, status.st_ctime_ns, status.st_size
    return None


@dataclass
class _Branch:
    state: Literal["active", "waiting", "over"]  # "waiting" for a branch whose condition holds
    is_guess: bool = False


class Preprocessor:
    """Reads the user's own headers too, for their macros and names, but no system header.

    So a condition on one of the compiler's macros, such as `__CUDA_ARCH__`, is a guess. A number that is defined under
    one is marked, to be left for the compiler to expand, or the statements could get another `TILE` than the kernels.
    """

    def __init__(self, macros: Iterable[Macro], include_dirs: Sequence[str]) -> None:
        self.macros = {macro.name: macro for macro in macros}
        self.headers: list[list[Token]] = []
        self.stamps: dict[Path, Stamp] = {}  # of every path that was tried
        self.directives: list[Token] = []  # the cell's own, whether they were skipped or not
        self._include_dirs = [Path(each) for each in include_dirs]
        self._expander = Expander(self.macros)

    def run(self, text: str, folder: Path = Path(), depth: int = 0) -> list[Token]:
        result: list[Token] = []
        stretch: list[Token] = []
        branches: list[_Branch] = []  # one for each open `#if`
        active = True
        for token in lex(text, directives=True):
            if token.kind != "directive":
                if active:
                    stretch.append(token)
                continue
            result += self._expander.expand(stretch)
            stretch = []
            if depth == 0:
                self.directives.append(token)
            words = list(lex(token.text))
            directive, operands = text_at(words, 1), words[2:]
            self._branch(directive, operands, branches, active)
            active = not branches or branches[-1].state == "active"
            if not (active and operands):
                continue
            if directive == "define":
                self._define(parse_macro(operands, None if depth else token.start), branches)
            elif directive == "undef":
                self.macros.pop(operands[0].text, None)
            elif directive == "include" and depth < _MAX_INCLUDE_DEPTH:
                self._include(operands, folder, depth)
        return result + self._expander.expand(stretch)

    def _define(self, macro: Macro, branches: list[_Branch]) -> None:
        is_number = macro.parameters is None and any(token.kind == "number" for token in macro.body)
        is_number = is_number and all(token.kind in ("number", "mark") for token in macro.body)
        self.macros[macro.name] = macro._replace(is_guess=is_number and any(branch.is_guess for branch in branches))

    def _branch(self, directive: str, operands: Tokens, branches: list[_Branch], active: bool) -> None:
        if directive in ("if", "ifdef", "ifndef"):
            branches.append(_Branch("waiting" if active else "over"))
        elif not branches or directive not in ("elif", "elifdef", "elifndef", "else", "endif"):
            return
        branch = branches[-1]
        if directive == "endif":
            branches.pop()
        elif branch.state != "waiting":
            branch.state = "over"
        else:
            branch.is_guess |= self._is_guess(operands)
            branch.state = "active" if directive == "else" or self._holds(directive, operands) else "waiting"

    def _is_guess(self, operands: Tokens) -> bool:
        names = (name for token in self._expander.expand(operands) for name in (token.text, *token.hidden))
        return any(
            self.macros[name].is_guess if name in self.macros else _OF_THE_COMPILER.fullmatch(name) for name in names
        )

    def _holds(self, directive: str, operands: Tokens) -> bool:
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
        expanded = self._expander.expand(resolved)
        guessed = [each._replace(text=_PREDEFINED.get(each.text, each.text)) for each in expanded]
        return conditions.evaluate(guessed) != 0

    def _is_defined(self, name: str) -> bool:
        return name in self.macros or name in _PREDEFINED

    def _include(self, operands: Tokens, folder: Path, depth: int) -> None:
        name = "".join(token.text for token in operands)
        for directory in [folder, *self._include_dirs] if name.startswith('"') else self._include_dirs:
            path = Path(os.path.normpath(directory / name[1:-1]))
            if self.stamps.get(path):
                return
            self.stamps[path] = stamp(path)
            with contextlib.suppress(OSError, ValueError):  # the compiler says why it cannot be read
                if path.is_file():
                    text = path.read_text(encoding="utf-8-sig", errors="replace")
                    self.headers.append(self.run(clean(text), path.parent, depth + 1))
                    return
