"""C++ as plain text: searching its code, and naming where it came from."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from cudamagic.cell.tokens import COMMENT, LITERAL, NUMBER
from cudamagic.diagnostics import CELL_FILE, Span
from cudamagic.model.build import Kernel
from cudamagic.model.source import Source

# A number is matched so that its digit separators do not open a character literal.
_NOT_CODE = re.compile(f"{COMMENT}|{LITERAL}|(?P<number>{NUMBER})", re.DOTALL)


def code_only(text: str) -> str:
    """`text` with spaces in place of comments and of string and character literals. Positions are kept."""
    return _NOT_CODE.sub(lambda match: match["number"] or re.sub(r"[^\n]", " ", match[0]), text)


def find_in_code(pattern: re.Pattern[str], sources: Sequence[Source]) -> Iterator[tuple[Span, str]]:
    """The place and text of each match within a line of code, or of its last group if it has groups."""
    for source in sources:
        for number, line in enumerate(code_only(source.text).split("\n"), start=source.first_line):
            for match in pattern.finditer(line):
                found = match[pattern.groups]
                yield Span(number, match.start(pattern.groups) + 1, len(found), source.name), found


def with_definitions(kernels: Sequence[Kernel], sources: Sequence[Source]) -> tuple[Kernel, ...]:
    """Gives its text to each kernel that is defined in one of `sources`."""
    texts = {source.name: (source.first_line, code_only(source.text).split("\n")) for source in sources}

    def with_definition(kernel: Kernel) -> Kernel:
        if not kernel.span or kernel.span.file not in texts:
            return kernel
        first, lines = texts[kernel.span.file]
        rest = "\n".join(lines[max(kernel.span.line - first, 0) :])
        name = re.search(rf"\b{re.escape(kernel.name.partition('<')[0].rpartition('::')[2])}\b", rest)
        rest, depth = rest[name.start() :] if name and "\n" not in rest[: name.start()] else "", 0
        for brace in re.finditer("[{}]", rest):
            if not (depth := depth + (1 if brace[0] == "{" else -1)):
                return replace(kernel, definition=Source(rest[: brace.end()], kernel.span.file, kernel.span.line))
        return kernel

    return tuple(map(with_definition, kernels))


def line_directive(line: int, file: str | None) -> str:
    """On a line of its own. `file` is as in `Span`."""
    return f'\n#line {line} "{escaped(file or CELL_FILE)}"\n'


def escaped(text: str) -> str:
    """As between the quotes of a string literal."""
    return re.sub(r'(["\\])', r"\\\1", text)
