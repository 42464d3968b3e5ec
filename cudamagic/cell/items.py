"""Cuts a cell's tokens into the items at its outermost level, and says what each is."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from cudamagic.cell.names import BASIC_TYPES, KEYWORDS, QUALIFIERS, SPACES, Names, declarators, statement_end
from cudamagic.cell.tokens import Token, Tokens, angle_closer, closer, comma_separated, outer_level, text_at, vocabulary

# A "variable" is one of the host's, which may belong to the file or to the statements.
Kind = Literal["function", "prototype", "variable", "statement", "other"]

_RECORDS = ("struct", "class", "union", "enum")
_BEFORE_A_BODY = (")", "}", "const", "noexcept")
_ATTRIBUTES = vocabulary(
    "__launch_bounds__ __cluster_dims__ __maxnreg__ __block_size__ __attribute__ __align__ alignas decltype"
)


@dataclass(frozen=True, eq=False)
class Item:
    kind: Kind
    tokens: tuple[Token, ...]
    names: tuple[str, ...] = ()  # those that it declares
    scope: tuple[str, ...] = ()  # the namespaces around it
    parameters: int = 0  # for a function or prototype, the index of its `(`
    body: int = 0  # for a function, the index of its `{`

    @functools.cached_property
    def extent(self) -> tuple[int, int]:
        return self.tokens[0].extent[0], self.tokens[-1].extent[1]

    @functools.cached_property
    def spaces(self) -> frozenset[str]:
        """Its `__global__`, `__device__` and so on."""
        return _spaces(self.tokens, self.body or None)

    @functools.cached_property
    def words(self) -> frozenset[str]:
        return frozenset(token.text for token in self.tokens)

    @functools.cached_property
    def free_uses(self) -> list[Token]:
        return [self.tokens[index] for index in Names(self.tokens, self.body).free]

    @property
    def is_kernel(self) -> bool:
        return self.kind == "function" and "__global__" in self.spaces and bool(self.names)

    @property
    def is_host_function(self) -> bool:
        return self.kind in ("function", "prototype") and self.spaces <= {"__host__"}

    @property
    def launches_from_device(self) -> bool:
        return "<<<" in self.words and not self.spaces <= {"__host__"}

    @property
    def is_member(self) -> bool:
        """Whether it is a function whose name follows a `::`, so that its free names may be members of a class."""
        return text_at(self.tokens, self.parameters - 2) == "::"

    @property
    def is_template(self) -> bool:
        return self.tokens[0].text == "template"

    @property
    def qualified_name(self) -> str:
        return "::".join((*self.scope, *self.names[:1]))


def items(tokens: Tokens) -> Iterator[Item]:
    """The braces of a namespace or an `extern "C"` are items of their own, beside what they hold."""
    index = 0
    opened: list[tuple[str, ...]] = []
    while index < len(tokens):
        scope = tuple(name for names in opened for name in names)
        if brace := _scope_brace(tokens, index):
            item = Item("other", tuple(tokens[index : brace + 1]))
            opened.append(tuple(t.text for t in item.tokens if t.kind == "name" and t.text not in KEYWORDS))
        elif tokens[index].text in ("}", ";"):
            item = Item("other", (tokens[index],))
            opened = opened[:-1] if tokens[index].text == "}" else opened
        elif tokens[index].text in ("{", "if", "for", "while", "do", "switch", "try", "catch"):
            item = Item("statement", tuple(tokens[index : statement_end(tokens, index)]))
        else:
            item = _declaration_or_statement(tokens, index, scope)
        if opened and item.kind in ("variable", "statement"):
            item = Item("other", item.tokens, item.names, scope)
        yield item
        index += len(item.tokens)


def _spaces(tokens: Tokens, end: int | None = None) -> frozenset[str]:
    """Those of a lambda in an initialiser, as in `auto f = [] __device__ ...`, are not the variable's."""
    marks = [tokens[index].text for index in outer_level(tokens, 0, end)]
    captures = (index for index, pair in enumerate(itertools.pairwise(marks)) if pair == ("=", "["))
    return SPACES.intersection(marks[: next(captures, None)])


def _scope_brace(tokens: Tokens, start: int) -> int | None:
    if tokens[start].text == "extern":
        return start + 2 if text_at(tokens, start + 2) == "{" else None
    if text_at(tokens, start + (tokens[start].text == "inline")) != "namespace":
        return None
    end = next((i for i in range(start, len(tokens)) if tokens[i].text in ("{", ";", "=")), start)
    return end if tokens[end].text == "{" else None


def _declaration_or_statement(everything: Tokens, start: int, scope: tuple[str, ...]) -> Item:
    end, parameters, body = _shape(everything, start)
    tokens = tuple(everything[start:end])
    parameters, body = parameters and parameters - start, body and body - start
    if body:
        return Item("function", tokens, _function_name(tokens, parameters), scope, parameters, body)
    head = template_end(tokens, 0)
    first = text_at(tokens, head)
    if first in ("typedef", "using", "namespace", "static_assert") or _defines_record(tokens, head):
        return Item("other", tokens, tuple(_type_names(tokens, head)), scope)
    names = tuple(each.name for each in declarators(tokens, head, sure=bool(head)))
    is_marked = bool(head) or first == "extern" or bool(_spaces(tokens))
    is_pointer = text_at(tokens, parameters + 1) in ("*", "&")  # void (*kernel)(int)
    if parameters and not is_pointer and (is_marked or len(names) == 1) and _holds_parameters(tokens, parameters):
        return Item("prototype", tokens, _function_name(tokens, parameters), scope, parameters)
    return Item("other" if is_marked else "variable" if names else "statement", tokens, names, scope)


def template_end(tokens: Tokens, start: int) -> int:
    """The index after the `template <...>` at `start`, if one is there."""
    if (text_at(tokens, start), text_at(tokens, start + 1)) == ("template", "<"):
        return (angle_closer(tokens, start + 1) or start) + 1
    return start


def _shape(tokens: Tokens, start: int) -> tuple[int, int, int]:
    """Where the item ends, and where its parameters and body start; 0 for what it lacks."""
    parameters, is_expression, has_arrow = 0, tokens[start].text == "typedef", False
    arguments_end = 0  # of a template, whose brackets are no function's: `std::function<void()> f`
    for index in outer_level(tokens, template_end(tokens, start)):
        text, before = tokens[index].text, text_at(tokens, index - 1)
        if index < arguments_end:
            continue
        if text == "<" and before != "operator" and not (parameters or is_expression):
            arguments_end = angle_closer(tokens, index) or 0
        if text == ";":
            return index + 1, parameters, 0
        if text in ("=", "<<<") and before != "operator":
            is_expression = True
        elif text == "(" and not (parameters or is_expression or before in _ATTRIBUTES):
            parameters = index
        elif text == "{" and parameters and not is_expression and (has_arrow or before in _BEFORE_A_BODY):
            return closer(tokens, index) + 1, parameters, index
        has_arrow = has_arrow or text == "->"
    return len(tokens), parameters, 0


def _function_name(tokens: Tokens, parameters: int) -> tuple[str, ...]:
    index = parameters - 1
    if tokens[index].text in (">", ">>"):  # a specialisation
        index = (
            next((i for i in range(index, 0, -1) if tokens[i].text == "<" and angle_closer(tokens, i) == index), 1) - 1
        )
    is_named = tokens[index].kind == "name" and tokens[index].text not in KEYWORDS
    return (tokens[index].text,) if is_named else ()


def _holds_parameters(tokens: Tokens, opener: int) -> bool:
    """Tells `int f(int n);` from `dim3 block(TILE, TILE);`."""
    parts = comma_separated(tokens, opener + 1, closer(tokens, opener), types=True)
    if not parts or any(token.text in ("void", "__global__") for token in tokens[:opener][-2:]):
        return True
    first, last = text_at(tokens, parts[0].start), text_at(tokens, parts[0].stop - 1)
    is_type = first in BASIC_TYPES | QUALIFIERS | {"dim3"} and text_at(tokens, parts[0].start + 1) not in ("(", "{")
    return is_type or last in ("*", "&") or any(declarators(tokens, part.start, parameter=True) for part in parts)


def _defines_record(tokens: Tokens, head: int) -> bool:
    marks = [tokens[index].text for index in outer_level(tokens, head)]
    marks = marks[: marks.index("=")] if "=" in marks else marks
    return bool(marks) and marks[0] in _RECORDS and ("{" in marks or len(marks) <= 3)


def _type_names(tokens: Tokens, head: int) -> Iterator[str]:
    """The names of types, aliases and enumerators that a definition brings into the enclosing scope."""
    if text_at(tokens, head + 1) == "namespace" or tokens[head].text == "static_assert":
        return
    outer = list(outer_level(tokens, head))
    for index in outer:
        token, follower = tokens[index], text_at(tokens, index + 1)
        if token.text == "=":
            return
        is_base = text_at(tokens, index - 1) in (":", "public", "private", "protected")
        if (
            token.kind == "name"
            and token.text not in KEYWORDS
            and not is_base
            and follower in ("{", ":", ";", "=", "[")
        ):
            yield token.text
        elif token.text == "(" and follower == "*":
            yield text_at(tokens, index + 2)
        elif token.text == "{" and "enum" in (marks := [tokens[i].text for i in outer]) and "class" not in marks:
            yield from (
                text_at(tokens, part.start)
                for part in comma_separated(tokens, index + 1, closer(tokens, index))
                if part
            )


class DeclaredParameter(NamedTuple):
    name: str
    tokens: Tokens  # without its default
    optional: bool


def declared_parameters(function: Item) -> list[DeclaredParameter]:
    tokens = function.tokens
    parameters = []
    for part in comma_separated(tokens, function.parameters + 1, closer(tokens, function.parameters), types=True):
        end = _default_start(tokens, part)
        name = "".join(each.name for each in declarators(tokens, part.start, parameter=True, sure=True))
        parameters.append(DeclaredParameter(name, tokens[part.start : end], end < part.stop))
    return [each for each in parameters if [token.text for token in each.tokens] != ["void"]]


def template_parameters(function: Item) -> list[DeclaredParameter]:
    tokens = function.tokens
    parts = comma_separated(tokens, 2, template_end(tokens, 0) - 1, types=True)
    ends = ((part, _default_start(tokens, part)) for part in parts)
    return [
        DeclaredParameter(text_at(tokens, end - 1), tokens[part.start : end], end < part.stop) for part, end in ends
    ]


def _default_start(tokens: Tokens, parameter: range) -> int:
    return next((index for index in parameter if tokens[index].text == "="), parameter.stop)
