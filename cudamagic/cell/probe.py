"""A probe is a text's directives alone, with marks between them. The compiler reports each mark that it passes."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from cudamagic.cell.tokens import Token, lex, text_at, vocabulary

CONDITIONALS = vocabulary("if ifdef ifndef elif elifdef elifndef else endif")
_MARK = re.compile(r'#pragma message: "cudamagic mark (\d+) (\d+)"')
_VALUE = re.compile(r'#pragma message: "cudamagic macro (\w+ [^"\\\n]*)"')
_END = "cudamagic end"


class Mark(NamedTuple):
    file: str  # the absolute path of a header, or "" for the cell
    directive: int  # the one that it follows, counted from 1; 0 for the start of a header


Trace = tuple[Mark, ...]
"""The marks that the compiler passed, in order. One that follows an `#if` shows that its branch was taken."""


class Answer(NamedTuple):
    trace: Trace
    macros: tuple[str, ...]  # of the names that were asked about, each as it would follow a `#define`


def parse_directive(directive: Token) -> tuple[str, list[Token]]:
    """Its name, such as "define", and its operands."""
    words = list(lex(directive.text))
    return text_at(words, 1), words[2:]


def marked(text: str, file: int) -> str:
    """The probe of a text. `file` is 0 for the cell, and numbers its headers from 1."""
    lines = [_message(f"cudamagic mark {file} 0")] if file else []
    directives = (token for token in lex(text, directives=True) if token.kind == "directive")
    for number, token in enumerate(directives, 1):
        directive, operands = parse_directive(token)
        if directive != "pragma" or text_at(operands, 0) == "once":
            lines.append(f"{token.text}\n\n")  # the blank line ends one that has a backslash
        if directive in CONDITIONALS or directive == "include":
            lines.append(_message(f"cudamagic mark {file} {number}"))
    return "".join(lines)


def ending(names: Iterable[str]) -> str:
    """What follows the cell's probe: it reports the values of those of `names` that are macros."""
    quoting = "#define __cudamagic_spell(...) #__VA_ARGS__\n#define __cudamagic_quote(x) __cudamagic_spell(x)\n"
    asking = '#ifdef {0}\n#pragma message("cudamagic macro {0} " __cudamagic_quote({0}))\n#endif\n'
    return quoting + "".join(map(asking.format, sorted(names))) + _message(_END)


def read_answer(log: str, headers: Sequence[str]) -> Answer | None:
    """None if the compiler gave up before the end, as it does at an `#error` or a missing header."""
    if f'#pragma message: "{_END}"' not in log:
        return None
    files = ("", *headers)
    trace = tuple(Mark(files[int(file)], int(directive)) for file, directive in _MARK.findall(log))
    return Answer(trace, tuple(_VALUE.findall(log)))


def _message(text: str) -> str:
    return f'#pragma message("{text}")\n'
