"""Expands macros as the C++ standard's [cpp.replace] says, since one can hide a kernel, a launch or a name."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from cudamagic.cell.tokens import Token, Tokens, closer, lex, spell, text_at

# Past these, what remains of one use of a macro is left as it stands, for the compiler to expand or refuse.
_MAX_TOKENS = 30_000
_MAX_NESTING = 64


class Macro(NamedTuple):
    name: str
    parameters: tuple[str, ...] | None  # None if it takes no brackets
    variadic: bool
    body: tuple[Token, ...]
    text: str  # what follows `#define`, with its spacing made uniform
    start: int | None = None  # where the cell defines it; None if something else does


def parse_macro(tokens: Tokens, start: int | None = None) -> Macro:
    """The macro that `tokens`, which follow a `#define`, describe."""
    if text_at(tokens, 1) != "(" or tokens[1].spaced:
        return Macro(tokens[0].text, None, False, tuple(tokens[1:]), spell(tokens), start)
    end = closer(tokens, 1)
    parameters = [token.text for token in tokens[2:end] if token.kind == "name"]
    variadic = text_at(tokens, end - 1) == "..."
    if variadic and tokens[end - 2].kind != "name":
        parameters.append("__VA_ARGS__")
    return Macro(tokens[0].text, tuple(parameters), variadic, tuple(tokens[end + 1 :]), spell(tokens), start)


class Expander:
    def __init__(self, macros: Mapping[str, Macro], line_at: Callable[[int], int]) -> None:
        """`line_at` gives the value of `__LINE__` at an offset of the text."""
        # Names that were pasted or quoted where a macro would have been expanded first. The compiler may have one.
        self.spelt_names: set[str] = set()
        self._macros, self._line_at = macros, line_at
        self._allowance = _MAX_TOKENS

    def expand(self, tokens: Tokens, nesting: int = 0) -> list[Token]:
        done, pending = [], list(reversed(tokens))
        while pending:
            token = pending.pop()
            macro = self._macros.get(token.text)
            if macro and not (nesting or token.use):
                self._allowance = _MAX_TOKENS
            may_expand = token.text not in token.hidden and self._allowance > 0 and nesting < _MAX_NESTING
            if nesting and token.text == "__LINE__":  # in an argument, which may be pasted or quoted next
                done.append(token._replace(text=str(self._line_at(token.extent[0])), kind="number"))
            elif macro is None or not may_expand or (call := _take_call(pending, macro)) is None:
                done.append(token)
            else:
                pending += reversed(self._replace(token, macro, call, nesting))
        return done

    def _replace(self, name: Token, macro: Macro, call: Tokens, nesting: int) -> list[Token]:
        last = call[-1] if call else name
        use = (min(name.extent[0], last.extent[0]), max(name.extent[1], last.extent[1]))
        start, end, hidden = name.start, max(name.end, last.end), (name.hidden & last.hidden) | {macro.name}
        body = [Token(token.text, token.kind, start, end, token.spaced) for token in macro.body]
        result = self._substitute(body, _arguments(macro, call), macro, nesting)
        self._allowance -= len(result) + 1
        return [
            Token(t.text, t.kind, t.start, t.end, t.spaced if index else name.spaced, use, t.hidden | hidden)
            for index, t in enumerate(result)
        ]

    def _substitute(self, body: Tokens, arguments: dict[str, list[Token]], macro: Macro, nesting: int) -> list[Token]:
        rest = macro.parameters[-1] if macro.variadic and macro.parameters else None
        result: list[Token] = []
        index, left_is_empty = 0, True
        while index < len(body):
            token, pasted = body[index], text_at(body, index - 1) == "##"
            if token.text == "##":
                index += 1
                continue
            if token.text == "#" and text_at(body, index + 1) in arguments:
                index += 1
                self._note_spelt(arguments[body[index].text])
                part = [token._replace(text=_quoted(arguments[body[index].text]), kind="literal")]
            elif token.text == "__VA_OPT__" and rest and text_at(body, index + 1) == "(":
                first, index = index + 2, closer(body, index + 1)
                part = self._substitute(body[first:index], arguments, macro, nesting) if arguments[rest] else []
            elif token.text in arguments:
                part = arguments[token.text]
                if not pasted and text_at(body, index + 1) != "##":
                    part = self.expand(part, nesting + 1)
                elif token.text != rest:
                    self._note_spelt(part)
                part = [part[0]._replace(spaced=token.spaced), *part[1:]] if part else []
            else:
                part = [token]
            if pasted and token.text == rest and result and result[-1].text == ",":  # GNU's `, ## __VA_ARGS__`
                result = result + part if part else result[:-1]
            elif pasted and part and result and not left_is_empty:
                result[-1:] = [*_pasted(result[-1], part[0]), *part[1:]]
            else:
                result += part
            left_is_empty = not part and (left_is_empty or not pasted)
            index += 1
        return result

    def _note_spelt(self, argument: Tokens) -> None:
        self.spelt_names.update(token.text for token in argument if token.hidden and token.text.isupper())


def _take_call(pending: list[Token], macro: Macro) -> list[Token] | None:
    """Removes a use's brackets and arguments from the end of `pending`. None if the macro needs them and has none."""
    if macro.parameters is None:
        return []
    if not pending or pending[-1].text != "(":
        return None
    depth = 0
    for index in reversed(range(len(pending))):
        depth += (pending[index].text == "(") - (pending[index].text == ")")
        if depth == 0:
            call = pending[index:][::-1]
            del pending[index:]
            return call
    return None


def _arguments(macro: Macro, call: Tokens) -> dict[str, list[Token]]:
    names = macro.parameters or ()
    given: list[list[Token]] = [[]]
    depth = 0
    for token in call[1:-1]:
        depth += (token.text == "(") - (token.text == ")")
        if token.text == "," and depth == 0 and len(given) < len(names):
            given.append([])
        else:
            given[-1].append(token)
    return {name: given[index] if index < len(given) else [] for index, name in enumerate(names)}


def _quoted(tokens: Tokens) -> str:
    return '"' + spell(tokens).replace("\\", "\\\\").replace('"', '\\"') + '"'


def _pasted(left: Token, right: Token) -> list[Token]:
    return [left._replace(text=token.text, kind=token.kind) for token in lex(left.text + right.text)]
