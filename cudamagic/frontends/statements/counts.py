"""Tells from how a call's count is written whether it is in bytes, as `cudaMemset` and `cudaMemcpy` need it to be."""

from collections.abc import Iterator, Mapping, Sequence

from cudamagic.cell.byte_counts import SCALING, Count, literal_factors
from cudamagic.cell.tokens import Token, closer, outer_level, text_at, vocabulary
from cudamagic.frontends.statements.script import Passage, Script

_OF_BYTES = vocabulary("sizeof offsetof nbytes itemsize")
_OF_ELEMENTS = vocabulary("size shape numel len")


def count_of(script: Script, passage: Passage, part: range, item_sizes: Mapping[str, int]) -> Count:
    """`part` is the call's argument. `item_sizes` has the bytes in an element of each array of the notebook."""
    runs = list(_origins(script, passage, part))
    words = {token.text for run in runs for token in run}
    in_notebook = words.intersection(script.free_names)
    arrays = [item_sizes[name] for name in in_notebook if name in item_sizes]
    return Count(
        passage.quoter.text(part, passage.tokens[part.start - 1]),
        passage.quoter.span(part),
        bool(words & _OF_BYTES) or any("byte" in name.lower() for name in in_notebook - item_sizes.keys()),
        literal_factors(runs),
        bool(words & _OF_ELEMENTS) and words.isdisjoint(SCALING) and min(arrays, default=1) > 1,
    )


def _origins(script: Script, passage: Passage, part: range) -> Iterator[Sequence[Token]]:
    """The expression, and every one that its variables may have their values from."""
    pending, seen = [(passage, part)], set[tuple[Passage, str]]()
    while pending:
        passage, part = pending.pop()
        yield passage.tokens[part.start : part.stop]
        for index in (each for each in passage.names.uses if each in part):
            name, declaration = passage.tokens[index].text, passage.names.declaration(index)
            if (passage, name) in seen:
                continue
            seen.add((passage, name))
            pending += ((passage, each) for each in _assignments(passage, name))
            if declaration is None:
                yield from (
                    item.tokens for item in script.scope.definitions if name in item.names and not item.is_kernel
                )
            elif declaration.initialiser:
                pending.append((passage, declaration.initialiser))
            elif name not in passage.names.assigned:  # a parameter
                pending += ((each, call) for each in script.passages for call in _calls_of_helpers(script, each))


def _assignments(passage: Passage, name: str) -> Iterator[range]:
    tokens = passage.tokens
    for index in passage.names.uses:
        if tokens[index].text == name and text_at(tokens, index + 1) in ("=", "+=", "*=", "<<="):
            ends = (each for each in outer_level(tokens, index) if tokens[each].text in (";", ",", ")"))
            yield range(index + 1, next(ends, len(tokens)))


def _calls_of_helpers(script: Script, passage: Passage) -> Iterator[range]:
    """The arguments of each call of a function or a lambda of the cell's own."""
    tokens = passage.tokens
    for index in passage.names.uses:
        is_own = tokens[index].text in script.scope.names or passage.names.declaration(index)
        if is_own and text_at(tokens, index + 1) == "(" and index > (passage.item.body if passage.item else -1):
            yield range(index + 2, closer(tokens, index + 1))
