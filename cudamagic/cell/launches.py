"""Finds the launches in a run of tokens."""

from collections.abc import Iterator
from typing import NamedTuple

from cudamagic.cell.tokens import CLOSERS, Tokens, angle_closer, closer, comma_separated, outer_level, text_at


class LaunchSyntax(NamedTuple):
    """`kernel<<<configuration>>>(arguments)`, as indices into the tokens."""

    name: str  # the kernel's, without namespaces or template arguments
    kernel: range
    template_arguments: list[range]
    configuration: list[range]
    chevrons: range  # the tokens that make up `>>>`
    arguments: list[range]
    end: int


def launches(tokens: Tokens) -> Iterator[LaunchSyntax]:
    """Those that are malformed are left out."""
    return (launch for launch in any_launches(tokens) if 2 <= len(launch.configuration) <= 4)


def any_launches(tokens: Tokens) -> Iterator[LaunchSyntax]:
    """However many values stand between their chevrons."""
    for opener, token in enumerate(tokens):
        if token.kind != "chevrons" or not opener or not (chevrons := _closing_chevrons(tokens, opener)):
            continue
        name, template_arguments = opener - 1, []
        if tokens[name].text in (">", ">>") and (angle := _template_opener(tokens, name)):
            name, template_arguments = angle - 1, comma_separated(tokens, angle + 1, opener, types=True)
        first = name
        while first >= 2 and tokens[first - 1].text == "::" and tokens[first - 2].kind == "name":
            first -= 2
        end = closer(tokens, chevrons.stop)
        configuration = comma_separated(tokens, opener + 1, chevrons.start)
        arguments = comma_separated(tokens, chevrons.stop + 1, end)
        if end < len(tokens) and all(configuration) and all(arguments):
            kernel = range(first, opener)
            yield LaunchSyntax(
                tokens[name].text, kernel, template_arguments, configuration, chevrons, arguments, end + 1
            )


def _closing_chevrons(tokens: Tokens, opener: int) -> range | None:
    """A `>>>` before a `(`. After three `<`, it may close templates instead, as in `<<<size<A<B<int>>>(), 32>>>`."""
    found = None
    for index in outer_level(tokens, opener + 1):
        if tokens[index].text in (";", "<<<", *CLOSERS):
            break
        for count in (2, 3) if tokens[index].text == "(" else ():
            if "".join(text_at(tokens, each) for each in range(index - count, index)) == ">>>":
                found = range(index - count, index)
        if found and sum(token.text == "<" for token in tokens[opener : found.start]) < 3:
            break
    return found


def _template_opener(tokens: Tokens, close: int) -> int | None:
    """The outermost `<` that the `>` or `>>` at `close` ends."""
    found = None
    for index in range(close - 1, 0, -1):
        if tokens[index].text in (";", "<<<"):
            break
        if tokens[index].text == "<" and tokens[index - 1].kind == "name" and angle_closer(tokens, index) == close:
            found = index
    return found
