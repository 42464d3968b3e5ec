"""The names that a cell defines for other cells, and the names that it needs from them."""

import functools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from cudamagic.cell.items import Item, template_end
from cudamagic.cell.names import KEYWORDS, QUALIFIERS, Names
from cudamagic.cell.probe import CONDITIONALS, parse_directive
from cudamagic.cell.splitter import Cell
from cudamagic.cell.tokens import Token, Tokens, call_arguments, closer, text_at

SYMBOL_ARGUMENT = {"cudaMemcpyToSymbol": 0, "cudaMemcpyFromSymbol": 1, "cudaGetSymbolAddress": 1}


class Symbol(NamedTuple):
    """A definition, by the name whose use calls for it."""

    name: str
    scope: tuple[str, ...] = ()  # the namespaces that a user must name too
    attached: str = ""  # for an operator, a member or a specialisation, which comes with the type or template `name`


class Use(NamedTuple):
    token: Token
    is_value: bool  # whether a variable could stand there


@functools.lru_cache(maxsize=4096)
def symbols_of(item: Item) -> frozenset[Symbol]:
    """Empty for what has no name, such as `using namespace std;`."""
    tokens, head = item.tokens, template_end(item.tokens, 0)
    texts = [token.text for token in tokens]
    if item.kind in ("function", "prototype"):
        start = texts.index("operator") if "operator" in texts[: item.parameters] else item.parameters - 1
        if text_at(tokens, start - 1) == "::":
            owner = _names(tokens[head : texts.index("<", head) if texts[start - 2] == ">" else start])[-1:]
            return frozenset(Symbol(name, attached="".join(texts[start - 1 : item.parameters])) for name in owner)
        if texts[start] == "operator":
            signature = range(item.parameters, closer(tokens, item.parameters))
            types = [use.token.text for use in _uses(tokens[: signature.stop + 1], len(tokens), signature)]
            attached = " ".join(
                [*texts[start : item.parameters], *(texts[at] for at in signature if _is_type(texts, at, types))]
            )
            return frozenset(Symbol(name, attached=attached) for name in types)
        if head == 3:  # `template <>`
            return frozenset(Symbol(name, attached=" ".join(texts[: item.parameters])) for name in item.names)
    elif head and text_at(tokens, head + 2) == "<" and "{" in texts:
        return frozenset({Symbol(texts[head + 1], attached=" ".join(texts[: texts.index("{")]))})
    return frozenset(Symbol(name, item.scope) for name in item.names)


def _is_type(texts: list[str], at: int, types: list[str]) -> bool:
    return texts[at] in types or (texts[at] in KEYWORDS and texts[at] != "const")


def _names(tokens: Tokens) -> list[str]:
    return [token.text for token in tokens if token.kind == "name" and token.text not in KEYWORDS]


def only_declares(item: Item) -> bool:
    """Whether it is a prototype, an `extern` variable or a `struct P;`, which leave the definition to another item."""
    first = item.tokens[0].text
    is_extern = first == "extern" and item.kind != "function" and item.words.isdisjoint({"=", "__shared__"})
    return item.kind == "prototype" or is_extern or (len(item.tokens) == 3 and first in ("struct", "class"))


@functools.lru_cache(maxsize=256)
def defined_by(cell: Cell) -> frozenset[Symbol]:
    """What the cell and its headers define, macros aside."""
    items = (item for item in cell.definitions + cell.included if not only_declares(item))
    return frozenset(symbol for item in items for symbol in symbols_of(item))


@functools.lru_cache(maxsize=256)
def items_by_name(cell: Cell) -> dict[str, list[Item]]:
    """For each name, the cell's definitions and declarations that a use of it calls for."""
    found: dict[str, list[Item]] = {}
    for item in cell.definitions + cell.included:
        for symbol in symbols_of(item):
            found.setdefault(symbol.name, []).append(item)
    return found


@functools.lru_cache(maxsize=256)
def words_of(cell: Cell) -> frozenset[str]:
    return frozenset[str]().union(*(item.words for item in (*cell.definitions, *cell.statements, *cell.included)))


@functools.lru_cache(maxsize=256)
def macros_set_by(cell: Cell) -> frozenset[str]:
    """The names in each `#define` and `#undef` of the cell and its headers, in any branch."""
    parsed = map(parse_directive, _directives(cell))
    return frozenset(operands[0].text for name, operands in parsed if operands and name in ("define", "undef"))


@functools.lru_cache(maxsize=4096)
def uses_in(item: Item) -> tuple[Use, ...]:
    """The names that a definition takes from outside itself."""
    return tuple(_uses(item.tokens, item.body or template_end(item.tokens, 0), range(len(item.tokens))))


@functools.lru_cache(maxsize=256)
def uses_in_statements(cell: Cell) -> tuple[Use, ...]:
    tokens = [token for item in cell.statements for token in item.tokens]
    return tuple(_uses(tokens, 0, range(len(tokens))))


def _uses(tokens: Tokens, body: int, within: range) -> Iterator[Use]:
    names, types = Names(tokens, body), _type_parameters(tokens)
    for index in within:
        token, before, after = tokens[index], text_at(tokens, index - 1), text_at(tokens, index + 1)
        is_foreign = before in (".", "->") or after == "<<<" or (before, text_at(tokens, index - 2)) == ("::", "std")
        if token.kind != "name" or token.text in KEYWORDS or token.text in types or is_foreign:
            continue
        if before == "::" or names.declaration(index) is None:
            yield Use(token, after not in ("(", "<", "::"))


def _type_parameters(tokens: Tokens) -> set[str]:
    heads = (range(at, template_end(tokens, at)) for at, token in enumerate(tokens) if token.text == "template")
    return {tokens[at].text for head in heads for at in head if text_at(tokens, at - 1) in ("typename", "class")}


@functools.lru_cache(maxsize=256)
def possible_macros(cell: Cell) -> dict[str, Token | None]:
    """The names that another cell's macro could give a meaning, each with its first use in the cell's own text.

    A name that the cell declares anywhere is left out, since a macro would break that declaration.
    """
    own = set(cell.macros)
    found: dict[str, Token | None] = {}
    for item in (*cell.definitions, *cell.statements, *cell.included):
        tokens = item.tokens
        own |= Names(tokens, item.body or template_end(tokens, 0)).declared | _type_parameters(tokens)
        own.update(() if _is_macro_call(item) else item.names)
        for index, token in enumerate(tokens):
            if token.kind == "name" and text_at(tokens, index - 1) not in (".", "->"):
                found.setdefault(token.text, None if item in cell.headers else token)
    for directive in _directives(cell):
        name, operands = parse_directive(directive)
        if name in (*CONDITIONALS, "pragma", "include"):
            found = dict.fromkeys(_through_macros(operands[:1] if name == "include" else operands, cell)) | found
    own |= {name for name in macros_set_by(cell) if _is_undefined(name, cell)}
    return {name: token for name, token in found.items() if name not in own}


def _is_macro_call(item: Item) -> bool:
    """Until it is expanded, `KERNEL(scale) { ... }` reads as a function KERNEL, but one that has no return type."""
    if not item.parameters:
        return False
    tokens = item.tokens
    has_type = any(token.text not in QUALIFIERS for token in tokens[template_end(tokens, 0) : item.parameters - 1])
    return not has_type or text_at(tokens, closer(tokens, item.parameters) + 1) not in ("{", ";", "noexcept", "->")


def _is_undefined(name: str, cell: Cell) -> bool:
    parsed = map(parse_directive, _directives(cell))
    return any(kind == "undef" and text_at(operands, 0) == name for kind, operands in parsed)


def _through_macros(tokens: Iterable[Token], cell: Cell) -> set[str]:
    """The names among the tokens, and those in the bodies of the cell's macros that they lead to."""
    found: set[str] = set()
    pending = list(tokens)
    while pending:
        token = pending.pop()
        if token.kind == "name" and token.text not in found:
            found.add(token.text)
            if macro := cell.macros.get(token.text):
                pending += [each for each in macro.body if each.text not in (macro.parameters or ())]
    return found


def macros_behind(name: str, cell: Cell) -> set[str]:
    """The cell's macro `name`, and those of its macros that expanding it would expand."""
    return _through_macros([Token(name, "name", 0, 0)], cell) & cell.macros.keys()


def _directives(cell: Cell) -> list[Token]:
    return [*cell.directives, *(each for header in cell.inclusions for each in header.directives)]


@functools.lru_cache(maxsize=32)
def device_symbols(cell: Cell) -> tuple[str, ...]:
    """The names that stand for a device variable in a runtime call, but for those that the cell itself defines."""
    items, names = cell.definitions + cell.statements, []
    for tokens in (item.tokens for item in items):
        for at, token in enumerate(tokens):
            if (place := SYMBOL_ARGUMENT.get(token.text.removesuffix("Async"))) is not None:
                names += [
                    tokens[index].text for each in call_arguments(tokens, at)[place : place + 1] for index in each
                ]
    return tuple(name for name in names if not any(name in item.names for item in items))
