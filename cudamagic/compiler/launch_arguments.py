"""Gives the compiler's errors about a launch's arguments the codes that these mistakes have in a launch by flags."""

import re
from collections.abc import Iterable, Iterator, Sequence

from cudamagic import phrases
from cudamagic.cell.launches import LaunchSyntax
from cudamagic.cell.sites import Quoter
from cudamagic.compiler.log import Message
from cudamagic.diagnostics import Diagnostic, Finding, Span, also

_WRONG_COUNT = re.compile(r"too (few|many) arguments in function call")
_WRONG_TYPE = re.compile(r'argument of type "(.*)" is incompatible with parameter of type "(.*)"')


def without_shifted_arguments(messages: Sequence[Message]) -> list[Message]:
    """Where an argument is missing, those after it have the wrong types too. Only the cause is kept."""
    lines = {(each.span.file, each.span.line) for each in messages if each.span and _WRONG_COUNT.fullmatch(each.text)}
    shifted = [each for each in messages if each.span and (each.span.file, each.span.line) in lines]
    return [each for each in messages if not (each in shifted and _WRONG_TYPE.fullmatch(each.text))]


def recoded(error: Diagnostic, launches: Iterable[tuple[Quoter, LaunchSyntax]]) -> Diagnostic:
    """`error` itself, unless it is about an argument of one of the `launches`, and not of a call inside one."""
    count, types = _WRONG_COUNT.fullmatch(error.message), _WRONG_TYPE.fullmatch(error.message)
    for quoter, launch in launches if error.span and (count or types) else ():
        for part in (*launch.arguments, range(launch.end - 1, launch.end)):  # too few are reported at the `)`
            span = quoter.span(part)
            if (span.file, span.line, span.column) != (error.file, error.line, error.column):
                continue
            if count:
                return _wrong_count(launch, count[1], span)[0]
            assert types
            given, wanted = (each.replace(" *", "*") for each in types.groups())
            text = quoter.text(part, quoter.tokens[part.start - 1])
            problem = f"{text} is {given}, but its parameter of {launch.name} is {wanted}"
            elements = {each.removeprefix("const ") for each in (given, wanted) if each.endswith("*")}
            differ = len(elements) == 2 and "void*" not in elements
            return (_wrong_element_type if differ else _wrong_argument)(problem, span)[0]
    return error


@also("wrong-argument-count")
def _wrong_count(launch: LaunchSyntax, few_or_many: str, span: Span) -> Iterator[Finding]:
    given = phrases.count(len(launch.arguments), "argument")
    message = f"the launch gives {given}, which is too {few_or_many} for {launch.name}"
    yield Finding(message, f"give one for each parameter of {launch.name}, in order", span)


@also("wrong-element-type")
def _wrong_element_type(problem: str, span: Span) -> Iterator[Finding]:
    yield Finding(problem, "give the two the same type: a cast would only read the bytes as other numbers", span)


@also("wrong-argument")
def _wrong_argument(problem: str, span: Span) -> Iterator[Finding]:
    yield Finding(problem, "compare the launch's arguments with the kernel's parameters, in order", span)
