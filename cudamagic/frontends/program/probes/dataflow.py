"""Finds the expressions of host code that a value may be computed from.

The analysis goes by names and ignores the order of statements, so it finds too much rather than too little. It only
chooses where probes go: an overflow is reported when the running program's values show that it reached a size.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from cudamagic.cell.names import KEYWORDS
from cudamagic.cell.tokens import vocabulary
from cudamagic.frontends.program.probes.host_code import HostCode

HASH_NAME = re.compile(r"seed|hash|salt|nonce|crc|rng|(?<![a-z])rand", re.IGNORECASE)

_NOT_TYPES = vocabulary("return else case goto new delete throw do sizeof operator struct class enum namespace using")
_AFTER_A_DECLARATOR = vocabulary("= ; , ( { [ ) :")
_NOT_FUNCTIONS = vocabulary("__attribute__ alignas decltype noexcept __declspec")
_NOT_EVALUATED = vocabulary("sizeof alignof __alignof__ decltype noexcept typeid")
_RUNTIME_CALL = re.compile(r"(__)?cuda[A-Z]")
_AXES = vocabulary("x y z")
_STIRRED = r"(?<!\S)(?:{0} (?:\*|<<) .*\+|\* {0} .*\+|\+ {0} \*)"  # seed = seed * a + c


@dataclass(eq=False)
class _Function:
    name: str
    opener: int  # of its parameters
    body: int
    locals: set[str] = field(default_factory=set)


_Variable = tuple[_Function | None, str]  # None for a global, or for a field of any class


class Dataflow:
    def __init__(self, code: HostCode) -> None:
        self.factors: dict[range, int] = {}  # the right side of each `name *= ...`, and the index of that name
        self.narrowed: set[range] = set()  # the initialisers of 32-bit integers
        self._code = code
        self._owners: list[_Function | None] = [None] * len(code.tokens)
        self._values: dict[_Variable, list[range]] = defaultdict(list)
        self._results: dict[str, list[range]] = {}  # of each function and named lambda
        self._calls: dict[str, list[list[range]]] = defaultdict(list)
        self._updates: dict[_Variable, set[str]] = defaultdict(set)
        self._hashes: set[_Variable] = set()

        functions = list(self._functions())
        for function in functions:
            end = code.after(function.body)
            self._owners[function.opener : end] = [function] * (end - function.opener)
        declared = set(self._declarations())
        for index in declared:
            if owner := self._owners[index]:
                owner.locals.add(code.at(index))
        heads = {function.opener for function in functions}
        for index, token in enumerate(code.tokens):
            if token.kind == "name" and token.text not in KEYWORDS and index + 1 not in heads:
                self._read_use(index, is_declared=index in declared)
        for function in (*functions, *self._lambdas(declared)):
            self._read_function(function)
        self._hot = self._called_by_plain_loops(functions)

    def is_hot(self, index: int) -> bool:
        """Whether it is in a function that a loop of plain host code calls, which a probe could make much slower."""
        owner = self._owners[index]
        return owner is not None and owner.name in self._hot

    def is_in_function(self, index: int) -> bool:
        return self._owners[index] is not None

    def inputs(self, part: range) -> Iterator[range]:
        """What an expression without a binary operator takes its value from: its variables' values, and so on."""
        code, skipped = self._code, -1
        for index in code.outer(part):
            text = code.at(index)
            if index == skipped or code.at(index + 1) == "::":
                continue
            if text in _NOT_EVALUATED:
                skipped = index + 1
            elif text in ("(", "{"):
                if all(code.at(each) != ";" for each in code.outer(code.inside(index))):  # else it is a lambda's body
                    yield from code.items(index)
            elif text in self._results and code.arguments_of(index) is not None:
                skipped = code.after(index + 1) if code.at(index + 1) == "<" else index + 1
                yield from () if HASH_NAME.search(text) else self._results[text]
            elif code.tokens[index].kind == "name" and (variable := self._variable(index)) not in self._hashes:
                yield from self._values.get(variable, ())

    def _variable(self, index: int) -> _Variable:
        """`grid.x` counts as `grid`, and the elements of an array as one variable."""
        code = self._code
        if code.at(index) in _AXES and code.at(index - 1) == "." and code.tokens[index - 2].kind == "name":
            index -= 2
        name, owner = code.at(index), self._owners[index]
        is_local = owner and name in owner.locals and code.at(index - 1) not in (".", "->", "::")
        return owner if is_local else None, name + "[]" * (code.at(index + 1) == "[")

    def _functions(self) -> Iterator[_Function]:
        """Those outside any other function, the methods of classes included."""
        code, index, opener = self._code, 0, 0
        while index < len(code.tokens):
            text, before = code.at(index), code.at(index - 1)
            is_initialiser = opener and index > code.after(opener) and code.at(index - 2) in (":", ",")  # `: n{1}`
            if text == "{" and opener and not (is_initialiser and code.tokens[index - 1].kind == "name"):
                yield _Function(self._name_before(opener), opener, index)
                opener = 0
            elif text in (";", "{", "}"):
                index, opener = index + 1, opener if text == "{" else 0
                index = code.after(index - 1) if opener else index
                continue
            elif text == "(" and not opener and before not in _NOT_FUNCTIONS:
                opener = index
            index = code.after(index)

    def _called_by_plain_loops(self, functions: Sequence[_Function]) -> set[str]:
        """The names that are reached from loops which make no call of the runtime."""
        code = self._code
        used: dict[str, set[str]] = defaultdict(set)
        for function in functions:
            used[function.name].update(self._callees(code.inside(function.body)))
        hot: set[str] = set()
        for index, token in enumerate(code.tokens):
            if token.text in ("for", "while", "do"):
                body = index + 1 if token.text == "do" else code.after(index + 1)
                reached = new = self._callees(range(index, code.after(body)))
                while new := set().union(*(used.get(name, ()) for name in new)) - reached:
                    reached = reached | new
                if not any(map(_RUNTIME_CALL.match, reached)):
                    hot |= reached
        return hot

    def _callees(self, part: range) -> set[str]:
        """The names in it that are called, or that are the types of variables, whose constructors are."""
        code = self._code
        names = (index for index in part[:-1] if code.tokens[index].kind == "name")
        pairs = ((code.at(index), code.tokens[index + 1]) for index in names)
        return {name for name, follower in pairs if follower.text in ("(", "<") or follower.kind == "name"}

    def _name_before(self, index: int) -> str:
        """Without its template arguments."""
        code = self._code
        return code.at((code.partner.get(index - 1, index) if code.at(index - 1) == ">" else index) - 1)

    def _lambdas(self, declared: set[int]) -> Iterator[_Function]:
        """Those that a variable is declared with."""
        code = self._code
        for index in sorted(declared):
            opener = code.after(index + 2)
            if (code.at(index + 1), code.at(index + 2), code.at(opener)) == ("=", "[", "("):
                bodies = (each for each in code.outer(code.expression_from(opener)) if code.at(each) == "{")
                yield _Function(code.at(index), opener, next(bodies, opener))

    def _declarations(self) -> Iterator[int]:
        """The indices of the names that are being declared."""
        code, is_declaring = self._code, [False]  # for each bracket that is open
        for index, token in enumerate(code.tokens):
            if index in code.partner:
                is_declaring = [*is_declaring, False] if code.partner[index] > index else is_declaring[:-1]
            elif token.text == ";":
                is_declaring[-1] = False
            elif token.kind == "name" and token.text not in KEYWORDS and code.at(index + 1) in _AFTER_A_DECLARATOR:
                before = index - 1
                while code.at(before) in ("*", "&", "&&") and not code.tokens[before + 1].spaced:
                    before -= 1
                text = code.at(before)
                is_type = text not in _NOT_TYPES if code.tokens[before].kind == "name" else text == ">"
                if (is_type and (text != ">" or before in code.partner)) or (text == "," and is_declaring[-1]):
                    is_declaring[-1] = True
                    yield index

    def _read_use(self, index: int, *, is_declared: bool) -> None:
        code, variable, owner = self._code, self._variable(index), self._owners[index]
        follower = index + 1
        while code.at(follower) == ("[" if is_declared else ")"):  # nvcc prints `(grid.x) = 1`
            follower = code.after(follower)
        mark = code.at(follower)
        if is_declared and mark in ("(", "{"):
            self._values[variable] += code.items(follower)
            self._calls[self._name_before(index)].append(code.items(follower))  # of a constructor
        elif owner and index < owner.body and code.at(index - 1) in (":", ",") and code.at(index + 1) in ("(", "{"):
            self._values[None, code.at(index)] += code.items(index + 1)  # a constructor initialises a field
        elif mark in ("=", "*=", "+=", "^=") and not (is_declared and self._is_constexpr(index)):
            self._read_assignment(index, mark, code.expression_from(follower + 1), is_declared=is_declared)
        if (arguments := code.arguments_of(index)) and not is_declared:
            self._calls[code.at(index)].append(arguments)

    def _read_assignment(self, index: int, mark: str, value: range, *, is_declared: bool) -> None:
        """A sum that is built up by `+=` is not followed: it is the work of a program's innermost loops."""
        code, variable = self._code, self._variable(index)
        words = " ".join(word for word in code.words(value) if word not in ("(", ")"))
        self._updates[variable].add(mark)
        is_stirred = re.search(_STIRRED.format(re.escape(code.at(index))), f"{words} ")
        if "^" in f"{mark} {words}" or is_stirred or self._updates[variable] >= {"*=", "+="}:
            self._hashes.add(variable)
        if mark == "*=" and code.at(index - 1) not in (".", "->", "::", "*") and code.at(index + 1) == mark:
            self.factors[value] = index
        if mark == "=" or value in self.factors:
            self._values[variable].append(value)
        if is_declared and code.at(index - 1) in ("int", "unsigned") and code.at(index + 1) == "=":
            self.narrowed.add(value)

    def _is_constexpr(self, index: int) -> bool:
        """Such a variable cannot overflow and compile, and a probe that met a large value would not compile in it."""
        code = self._code
        while index > 0 and code.at(index) not in (";", "{", "}", "constexpr"):
            index = min(index - 1, code.partner.get(index, index))
        return code.at(index) == "constexpr"

    def _read_function(self, function: _Function) -> None:
        code = self._code
        returns = (index for index in code.inside(function.body) if code.at(index) == "return")
        self._results.setdefault(function.name, []).extend(code.expression_from(index + 1) for index in returns)
        for position, parameter in enumerate(code.items(function.opener)):
            outer = list(code.outer(parameter))
            name = next((index - 1 for index in outer if code.at(index) == "="), outer[-1])
            given = (call[position] for call in self._calls.get(function.name, ()) if position < len(call))
            self._values[self._variable(name)] += given
