"""Syntax errors that the compiler describes badly.

These hints are looked for only after a compile error, so they cannot flag valid code.
"""

import contextlib
import re
from collections.abc import Iterator, Sequence

from cudamagic.cell import Cell
from cudamagic.cell.launches import LaunchSyntax
from cudamagic.cell.names import KEYWORDS, declarators
from cudamagic.cell.tokens import CLOSERS, OPENERS, Token, text_at
from cudamagic.compiler.compile_errors import compiler_error
from cudamagic.compiler.text import code_only
from cudamagic.diagnostics import CudaMagicError, Diagnostic, Finding, Span, refuse, rule
from cudamagic.frontends.statements.script import Script
from cudamagic.frontends.statements.statement_rules import LAUNCH_FORM, malformed_launch

# What follows the slashes must look like the rest of a statement, not like prose.
_FLOOR_DIVISION = re.compile(r"[\w)\]] *(//) *(?:\(|[\w.\[\]]+ *(?:[-+*/,;)>]|$))")
_PYTHON = {
    r"\b(True|False)\b": "write true or false",
    r"\b(None)\b": "write nullptr",
    r"[\w)\]] *(\*\*) *[\w(]": "write pow(a, b), or 1 << b for a power of two",
    r"\b(for \w+ in)\b": "write for (int i = 0; i < count; i++) { ... }",
    r"\b(print) *\(": 'write printf("%d\\n", value); or print arrays in a cell of Python afterwards',
    r"\w(\[[^\[\]?]*(?<!:):(?!:)[^\[\]]*\])": "make the slice in Python and give it a name, or add an offset: x + 10",
    r"\w(\[ {3,}\])": "name the field after a dot: settings.threads",  # a string has been blanked
    r"(#)(?! *(?:define|undef|include|if|el|endif|pragma|error|line))": "start a comment with //",
}
_CLOSER_OF = {"(": ")", "[": "]", "{": "}"}
_CONSEQUENCE = {"//": "; in C++ it starts a comment"}


@contextlib.contextmanager
def explained(script: Script) -> Iterator[None]:
    """If compiling fails inside this, a better account takes the compiler's place, if there is one."""
    try:
        yield
    except CudaMagicError as error:
        refuse(_explanation(script, error.diagnostics))
        raise


def _explanation(script: Script, failures: Sequence[Diagnostic]) -> list[Diagnostic]:
    if any(each.code == "typographic-character" for each in failures):
        return []
    cell = script.scope.cell
    blamed = failures[0].line if failures[0].file == cell.source.name else None
    is_at_the_end = failures[0].code == "compiler-error" and failures[0].span is None
    unclosed = unclosed_bracket(cell) if script.scope.statements or is_at_the_end or _swallows_a_launch(cell) else []
    broken = _broken_launches(script)[:1] or unclosed or _keywords_as_arguments(script)
    suspects = [blamed, blamed and blamed - 1, *(each.line for each in broken)]
    lines = [line for line in suspects if line and script.is_statement_line(line)]
    return python_in_statements(cell, lines)[:1] or broken


@rule("python-in-statements")
def python_in_statements(cell: Cell, lines: Sequence[int]) -> Iterator[Finding]:
    """Statements see the notebook's variables, but they are C++. Above all, `//` starts a comment there.

    Setup:
        x, n = np.zeros(1000, np.int32), 1000
    Wrong:
        %%cuda_launch
        __global__ void fill(int* x, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) x[i] = 1; }
        fill<<<(n + 255) // 256, 256>>>(x, n);
    Right:
        %%cuda_launch
        __global__ void fill(int* x, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) x[i] = 1; }
        fill<<<(n + 255) / 256, 256>>>(x, n);
    """
    for number in lines:
        line = cell.source.line(number) or ""
        code = code_only(line)
        found = [(re.search(pattern, code), advice) for pattern, advice in _PYTHON.items()]
        if "//" in line and not code.rstrip().endswith((";", "{")):
            found.insert(0, (_FLOOR_DIVISION.search(line), "write /, which rounds down between integers"))
        for match, advice in found:
            if match:
                span = Span(number, match.start(1) + 1, len(match[1]), cell.source.name)
                message = (
                    f"`{line[slice(*match.span(1))]}` is Python, but statements are C++{_CONSEQUENCE.get(match[1], '')}"
                )
                yield Finding(message, advice, span)


def _broken_launches(script: Script) -> list[Diagnostic]:
    found = []
    for passage in script.passages:
        tokens, whole = passage.tokens, {launch.kernel.stop: launch for launch in passage.launches}
        for index, token in enumerate(tokens):
            follower = text_at(tokens, index + 1)
            if (token.text, follower, text_at(tokens, index + 2)) == ("&", "lt", ";"):
                problem = "&lt; and &gt; are a web page's way of writing < and >"
            elif token.kind != "chevrons":
                continue
            elif follower == "<":
                problem = "this launch opens with four angle brackets, not three"
            elif index not in whole:
                problem = _what_is_missing(text_at(tokens, index - 1), tokens[index + 1 :])
            elif not (problem := _slip_in(tokens, whole[index])):
                continue
            found += malformed_launch(problem, LAUNCH_FORM, passage.quoter.span(range(index, index + 1)))
    return found


def _keywords_as_arguments(script: Script) -> list[Diagnostic]:
    """Python lets an array be called `new`."""
    statements = script.statements
    for part in (part for launch in statements.launches for part in launch.arguments if len(part) == 1):
        if (name := statements.tokens[part.start].text) in KEYWORDS - {"true", "false", "nullptr"}:
            problem = f"{name} is a keyword of C++, so statements cannot use a variable of that name"
            advice = f"give it another name in Python, as in {name}_ = {name}"
            return compiler_error(Finding(problem, advice, statements.quoter.span(part)))
    return []


def _slip_in(tokens: Sequence[Token], launch: LaunchSyntax) -> str:
    texts = [tokens[index].text for part in launch.configuration for index in part]
    if texts[-1] == ">" and "<" not in texts:
        return "this launch closes with four angle brackets, not three"
    plain = (part for part in launch.arguments if text_at(tokens, part.start + 1) != "<")  # `a < b, c > d` is no type
    if any(declarators(tokens, part.start, parameter=True) for part in plain):
        return "the arguments of a launch are written without their types"
    before = next((token.text for token in reversed(tokens[: launch.kernel.start]) if token.text != "("), "")
    if before == "=" and text_at(tokens, launch.end) != ",":
        return "a launch has no value to assign or check; cudaGetLastError() gives its status afterwards"
    return ""


def _what_is_missing(kernel: str, rest: Sequence[Token]) -> str:
    text = "".join(token.text for token in rest).partition(";")[0]
    configuration, closed, arguments = text.partition(">>>")
    if not closed:
        return "this <<< is not closed by >>>"
    if configuration.count("(") != configuration.count(")") or arguments.count("(") != arguments.count(")"):
        return "the round brackets of this launch do not pair up"
    if not arguments.startswith("("):
        whose = f" of {kernel}" * kernel.isidentifier()
        return f"the arguments{whose} must follow >>> in round brackets, even if there are none"
    return "this launch has an empty place where a value should be"


def _swallows_a_launch(cell: Cell) -> bool:
    return any("<<<" in item.words for item in cell.definitions[-1:])


@rule("unclosed-bracket")
def unclosed_bracket(cell: Cell) -> Iterator[Finding]:
    """A bracket is never closed, so all that follows it, launches included, counts as being inside it.

    Setup:
        x = np.zeros(32, np.int32)
    Wrong:
        %%cuda_launch
        __global__ void fill(int* x) {
            if (threadIdx.x < 32) { x[threadIdx.x] = 1;
        }
        fill<<<1, 32>>>(x);
    Right:
        %%cuda_launch
        __global__ void fill(int* x) {
            if (threadIdx.x < 32) { x[threadIdx.x] = 1; }
        }
        fill<<<1, 32>>>(x);
    """
    for item in cell.definitions[-1:] + cell.statements[-1:]:
        if (opener := _first_unclosed(item.tokens)) is not None:
            where = f" in {item.qualified_name}" if item.kind == "function" else ""
            advice = f"add the missing {_CLOSER_OF[opener.text]}"
            advice += "; it may belong to an if or a loop inside this one" * (opener.text == "{")
            yield Finding(f"this {opener.text}{where} is never closed", advice, cell.span(opener.start, opener.end))
            return


def _first_unclosed(tokens: Sequence[Token]) -> Token | None:
    """One that meets the wrong kind of closing bracket, or else the outermost that meets none."""
    opened: list[Token] = []
    for token in tokens:
        if token.text in OPENERS:
            opened.append(token)
        elif token.text in CLOSERS and opened:
            if token.text != _CLOSER_OF[opened[-1].text]:
                return opened[-1] if opened[-1].text != "{" else None
            opened.pop()
    return opened[0] if opened else None
