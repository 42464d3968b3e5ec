"""Finds which variables a run of tokens declares, and so which of its names are free."""

from collections.abc import Iterator
from typing import NamedTuple

from cudamagic.cell.tokens import (
    CLOSERS,
    Tokens,
    angle_closer,
    closer,
    comma_separated,
    outer_level,
    text_at,
    vocabulary,
)

BASIC_TYPES = vocabulary(
    "auto bool char double float int long short signed unsigned void size_t ptrdiff_t"
    " int8_t int16_t int32_t int64_t uint8_t uint16_t uint32_t uint64_t"
)
SPACES = vocabulary("__global__ __device__ __host__ __constant__ __managed__ __shared__")
QUALIFIERS = SPACES | vocabulary(
    "const constexpr volatile static extern inline register struct class union enum typename"
    " __restrict__ __restrict __forceinline__ __noinline__ __grid_constant__"
)
_OTHER_KEYWORDS = vocabulary(
    "alignas alignof asm break case catch const_cast continue decltype default delete do dynamic_cast else false for"
    " friend goto if namespace new noexcept nullptr operator private protected public reinterpret_cast return sizeof"
    " static_assert static_cast switch template this throw true try typedef using virtual while and or not xor"
)
KEYWORDS = BASIC_TYPES | QUALIFIERS | _OTHER_KEYWORDS
_ASSIGNMENTS = vocabulary("= += -= *= /= %= &= |= ^= <<= >>= ++ --")


class Declaration(NamedTuple):
    """One declared variable. Its numbers are indices into the tokens."""

    name: str
    at: int
    type: range  # what precedes the first name of the list, without its stars
    initialiser: range  # with its `=` or brackets; empty if there is none
    scope_end: int = 0


def declarators(tokens: Tokens, start: int, *, parameter: bool = False, sure: bool = False) -> list[Declaration]:
    """The variables that a declaration at `start` introduces; none if something else stands there.

    `a * b` counts as one only if we are `sure` that a type comes first, or if `=` or `;` follows.
    """
    type_end = _type_end(tokens, start)
    if type_end is None:
        return []
    sure = sure or any(token.text in KEYWORDS for token in tokens[start:type_end])
    end = next((i for i in outer_level(tokens, type_end) if tokens[i].text in (";", ")", "}")), len(tokens))
    found: list[Declaration] = []
    for part in comma_separated(tokens, type_end, end)[: 1 if parameter else None]:
        index = next((i for i in part if tokens[i].text not in ("*", "&", "&&", *QUALIFIERS)), None)
        if index is not None and (bracketed := _in_brackets(tokens, index, range(start, type_end), sure=sure)):
            found += bracketed
            continue
        if index is None or not _is_identifier(tokens, index):
            break
        follower = text_at(tokens, index + 1)
        follower = "," if parameter and sure and follower == ">" else follower  # the last of a template's
        is_plain = sure or found or index == type_end
        if follower not in (("=", ";", "", "(", "{", "[", ",", ")", ":") if is_plain else ("=", ";")):
            break
        first = next((i for i in outer_level(tokens, index + 1, part.stop) if tokens[i].text != "["), part.stop)
        found.append(Declaration(tokens[index].text, index, range(start, type_end), range(first, part.stop)))
    return found


def _in_brackets(tokens: Tokens, opener: int, type_: range, *, sure: bool) -> list[Declaration]:
    """The names of `auto [a, b]`, and that of `float (*rows)[8]` or `float (*function)(float)`."""
    if tokens[opener].text not in ("[", "(") or not sure:
        return []
    end = closer(tokens, opener)
    is_binding = tokens[opener].text == "[" and any(tokens[index].text == "auto" for index in type_)
    is_pointer = text_at(tokens, opener + 1) in ("*", "&") and text_at(tokens, end + 1) in ("[", "(")
    inside = range(opener + 1, end) if is_binding or (is_pointer and tokens[opener].text == "(") else ()
    return [Declaration(tokens[at].text, at, type_, range(end, end)) for at in inside if _is_identifier(tokens, at)]


def _type_end(tokens: Tokens, start: int) -> int | None:
    index, named = start, False
    while index < len(tokens):
        text = tokens[index].text
        if text in ("__align__", "alignas", "decltype") and text_at(tokens, index + 1) == "(":
            index = closer(tokens, index + 1)
            named = named or text == "decltype"
        elif text == "::":
            named = False
        elif text in BASIC_TYPES or (not named and _is_identifier(tokens, index)):
            named = True
            if text_at(tokens, index + 1) == "<":
                index = angle_closer(tokens, index + 1) or len(tokens)
        elif text not in QUALIFIERS:
            return index if named else None
        index += 1
    return None


def _is_identifier(tokens: Tokens, index: int) -> bool:
    return tokens[index].kind == "name" and tokens[index].text not in KEYWORDS


def statement_end(tokens: Tokens, start: int) -> int:
    """The index after the statement at `start`, with all the statements that it controls."""
    index, unfinished = start, []
    while True:
        while (text := text_at(tokens, index)) in ("if", "for", "while", "switch", "do", "try", "catch"):
            unfinished.append(text)
            index += 1 + (text_at(tokens, index + 1) == "constexpr")
            index = index if text in ("do", "try") else closer(tokens, index) + 1
        index = closer(tokens, index) + 1 if text == "{" else _after_semicolon(tokens, index)
        while unfinished:
            keyword, follower = unfinished.pop(), text_at(tokens, index)
            if (keyword, follower) == ("do", "while"):
                index = _after_semicolon(tokens, index)
            elif (keyword, follower) == ("if", "else"):
                index += 1
                break
        else:
            return min(index, len(tokens))


def _after_semicolon(tokens: Tokens, start: int) -> int:
    return next((index + 1 for index in outer_level(tokens, start) if tokens[index].text == ";"), len(tokens))


class Names:
    """The names in some statements, or in a function whose body starts at `body`."""

    def __init__(self, tokens: Tokens, body: int = 0) -> None:
        self.tokens = tokens
        self._declared: dict[str, list[Declaration]] = {}
        for declaration in _declarations(tokens, body):
            self._declared.setdefault(declaration.name, []).append(declaration)
        self.uses = [
            index
            for index in range(len(tokens))
            if _is_identifier(tokens, index)
            and text_at(tokens, index - 1) not in (".", "->", "::")
            and text_at(tokens, index + 1) != "::"
        ]
        self.free = [index for index in self.uses if self.declaration(index) is None]
        self.assigned = {tokens[index].text for index in self.uses if self._is_assigned(index)}

    @property
    def declared(self) -> set[str]:
        return set(self._declared)

    def declaration(self, use: int) -> Declaration | None:
        """What the name at index `use` refers to."""
        candidates = reversed(self._declared.get(self.tokens[use].text, ()))
        return next((each for each in candidates if each.at <= use < each.scope_end), None)

    def _is_assigned(self, use: int) -> bool:
        tokens, declaration = self.tokens, self.declaration(use)
        if declaration and declaration.at == use:
            return False
        follower = text_at(tokens, use + (3 if text_at(tokens, use + 1) == "." else 1))
        is_swapped = "swap" in (text_at(tokens, use - 2), text_at(tokens, use - 4))
        return follower in _ASSIGNMENTS or text_at(tokens, use - 1) in ("++", "--") or is_swapped


def _next_body_end(tokens: Tokens, start: int) -> int:
    return closer(tokens, next((i for i in range(start, len(tokens)) if tokens[i].text == "{"), start))


def _may_start_declaration(word: str, before: str, inside: str) -> bool:
    """`inside` is the innermost bracket that is open. A `:` may end a label, or be part of `a ? b : c * d`."""
    is_after_label = before == ":" and word in BASIC_TYPES | QUALIFIERS
    return before in ("", ";", "{", "}", "(") or (before, inside) == (",", "(") or is_after_label


def _declarations(tokens: Tokens, body: int) -> Iterator[Declaration]:
    opened: list[int] = []
    for index, token in enumerate(tokens):
        before, inside = text_at(tokens, index - 1), text_at(tokens, opened[-1]) if opened else "{"
        in_head = index < body and before in ("(", ",", "<")
        if token.kind == "name" and (in_head or _may_start_declaration(token.text, before, inside)):
            controlled = inside == "(" and text_at(tokens, opened[-1] - 1) in ("for", "if", "while", "switch")
            found = declarators(tokens, index, parameter=in_head or (inside == "(" and not controlled), sure=in_head)
            end = len(tokens)
            if found and opened and not in_head:
                end = closer(tokens, opened[-1])
                if controlled:
                    end = statement_end(tokens, opened[-1] - 1)
                elif inside == "(" and text_at(tokens, end + 1) in ("{", "const", "mutable", "->"):
                    end = _next_body_end(tokens, end)
            yield from (each._replace(scope_end=end) for each in found)
        if token.kind == "name" and inside == "[" and before in ("[", ",") and text_at(tokens, index + 1) == "=":
            yield Declaration(token.text, index, range(0), range(0), _next_body_end(tokens, index))  # a lambda's
        if token.text in ("(", "[", "{"):
            opened.append(index)
        elif token.text in CLOSERS and opened:
            opened.pop()
