"""Inserts probes into host code: on sizes, on the arithmetic that they come from, on arguments and on copies."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cudamagic.arguments import numbers
from cudamagic.arguments.argument_rules import Passing
from cudamagic.cell.byte_counts import Count, literal_factors
from cudamagic.cell.tokens import integer, vocabulary
from cudamagic.frontends.program.probes.dataflow import HASH_NAME, Dataflow
from cudamagic.frontends.program.probes.host_code import HostCode
from cudamagic.frontends.program.probes.table import MOST_PROBES, Argument, Operation, Probe, Size, Transfer
from cudamagic.model.build import Kernel, unqualified
from cudamagic.model.ctype import Scalar
from cudamagic.model.source import Source

_HEADER = Path(__file__).parents[1] / "include" / "cudamagic_probes.h"
_CHEVRONS = "__cudaPushCallConfiguration"
_BYTES, _AXES, _ARGUMENT = range(3)  # `Use` in native/probes.cpp
_LAUNCH_SIZES = {"grid": _AXES, "block": _AXES, "shared memory": _BYTES}
_LAUNCH_FIELDS = {"gridDim": "grid", "blockDim": "block", "dynamicSmemBytes": "shared memory"}  # cudaLaunchConfig_t
_LAUNCH_CALLS = vocabulary("cudaLaunchKernel cudaLaunchCooperativeKernel")
# The positions of each call's sizes. An `Async` at the end of its name makes no difference.
_SIZES = {
    "malloc": (0,),
    "calloc": (0, 1),
    "cudaMalloc": (1,),
    "cudaMallocManaged": (1,),
    "cudaMallocHost": (1,),
    "cudaHostAlloc": (1,),
    "cudaHostRegister": (1,),
    "cudaMemPrefetch": (1,),
    "cudaMallocPitch": (2, 3),
    "cudaMemset": (2,),
    "cudaMemset2D": (3, 4),
    "cudaMemcpy": (2,),
    "cudaMemcpy2D": (4, 5),
    "cudaMemcpyToSymbol": (2,),
    "cudaMemcpyFromSymbol": (2,),
}
# What the first arguments of a copy or a set are.
_ENDS = {
    "cudaMemset": ("pointer",),
    "cudaMemcpy": ("pointer", "pointer"),
    "cudaMemcpyToSymbol": ("symbol", "pointer"),
    "cudaMemcpyFromSymbol": ("pointer", "symbol"),
}
# Each has a struct in cudamagic_probes.h. Any other operator bounds its result, as `%` does for a hash.
_ARITHMETIC = {"*": "Times", "+": "Plus", "-": "Minus", "/": "Over", "<<": "ShiftLeft", ">>": "ShiftRight"}
_OURS = " ::cudamagic_probes::"
_LEAST_HASH_MULTIPLIER = 1_000_000
_TO_VOID = re.compile(r"\((const )?void \*\)")
_MAY_HAVE_EFFECTS = re.compile(r"\+\+|--|=|\bnew\b|[\w\]]\(|(?<!\*)[>)] ?\(")  # `(char *)(p)` is a cast, and no call


class _Edit(NamedTuple):
    """Where several meet, closing parentheses come first, and then what opens the longest part."""

    offset: int
    order: tuple[int, ...]
    text: str
    removed: int = 0  # characters


def insert_probes(text: str, sources: Sequence[Source], kernels: Sequence[Kernel], probes: list[Probe]) -> str:
    """`text` is the output of `nvcc --cuda`. What each new probe is about is appended to `probes`."""
    edits = _Inserter(HostCode(text, sources), kernels, probes).edits()
    if edits:
        start = text.rindex("\n", 0, text.index('"<built-in>"'))  # after the markers that name the file and its folder
        edits.append(_Edit(start, (), f'\n# 1 "{_HEADER.name}" 3\n{_HEADER.read_text(encoding="utf-8")}'))
    pieces, done = [], 0
    for edit in sorted(edits):
        pieces += [text[done : edit.offset], edit.text]
        done = edit.offset + edit.removed
    return "".join([*pieces, text[done:]])


class _Inserter:
    def __init__(self, code: HostCode, kernels: Sequence[Kernel], probes: list[Probe]) -> None:
        self._code, self._flow = code, Dataflow(code)
        self._kernels = kernels
        self._probes = probes
        self._edits: list[_Edit] = []
        self._operations: dict[tuple[str, range], int] = {}
        self._pending: list[tuple[str, int, tuple[range, ...]]] = []
        self._cast_names = {
            code.at(code.bare(range(index + 2, code.after(index + 2))).start)
            for index in range(len(code.tokens))
            if code.at(index) == "*" and code.at(index + 1) in (")", ">") and code.at(index - 1) not in ("void", "*")
        }

    def edits(self) -> list[_Edit]:
        code = self._code
        for index, token in enumerate(code.tokens):
            if token.kind == "name" and self._flow.is_in_function(index):
                if role := _LAUNCH_FIELDS.get(token.text):
                    if code.words(range(index + 1, index + 3)) == [")", "="]:
                        self._size(code.expression_from(index + 3), f"the {role} of a launch", _LAUNCH_SIZES[role])
                elif arguments := code.arguments_of(index):
                    self._call(index, arguments)
        while self._pending:
            self._wrap_operation(*self._pending.pop())
        return self._edits if len(self._probes) <= MOST_PROBES else []

    def _call(self, index: int, arguments: list[range]) -> None:
        name = self._code.at(index)
        if name == _CHEVRONS:
            self._launch(index, arguments)
        elif name in _LAUNCH_CALLS and len(arguments) > 3:
            self._launch_sizes("a launch", [*arguments[1:3], *arguments[4:5]])
        family = name.removesuffix("Async")
        for position in _SIZES.get(family, ()):
            if position < len(arguments):
                self._size(arguments[position], f"the size given to {name}", _BYTES)
        if family in _ENDS and len(arguments) > 2:
            self._transfer(index, _ENDS[family], arguments)

    def _launch(self, index: int, configuration: list[range]) -> None:
        code = self._code
        outer = list(code.outer(code.expression_from(code.after(index + 1) + 1)))
        callee = next((each for each in reversed(outer) if code.tokens[each].kind == "name"), index)
        name = code.at(callee) if callee != index else "a launch"
        self._launch_sizes(name, configuration)
        kernels = [each for each in self._kernels if unqualified(each.name) == name]
        arguments = code.arguments_of(callee) or []
        if any(code.at(each.stop - 1) == "..." for each in arguments):
            return
        for position, argument in enumerate(arguments):
            parameters = {(p.name, p.type) for each in kernels for p in each.parameters[position : position + 1]}
            if len(parameters) == 1:  # whichever overload or instance of a template is meant
                ((parameter, type_),) = parameters
                if isinstance(type_, Scalar) and type_.kind != "bool" and self._is_plain(argument):
                    self._argument(argument, name, parameter or str(position + 1), type_)

    def _launch_sizes(self, kernel: str, parts: Sequence[range]) -> None:
        for (role, use), part in zip(_LAUNCH_SIZES.items(), parts, strict=False):
            self._size(part, f"the {role} of {kernel}", use)

    def _size(self, part: range, what: str, use: int) -> None:
        if self._code.at(part.start) == "{":
            for item in self._code.items(part.start):
                self._size(item, what, use)
        elif self._is_plain(part) and (feeders := self._feeders(part)):
            number = self._add(Size(what, self._code.quote(part).span))
            self._wrap(part, f"size<{_listed(number, *feeders)}>({use}, ")

    def _argument(self, part: range, kernel: str, parameter: str, type_: Scalar) -> None:
        """A conversion that keeps every bit, as from -1 to an unsigned, is an idiom of C, and so is a cut seed."""
        code = self._code
        is_floating, bare = numbers.is_floating(type_), code.bare(part)
        if not is_floating and HASH_NAME.search(f"{parameter} {code.spelled(part)}"):
            return
        if type_.kind == "int" or "size_t" in type_.name:
            self._size(part, f"the argument {parameter} of {kernel}", _ARGUMENT)
        low, high = numbers.limits(type_)
        if not is_floating:
            low, high = -(2 ** (8 * type_.size - 1)), high if type_.size > 2 else 2 ** (8 * type_.size) - 1
        if len(bare) == 1 and (literal := integer(code.at(bare.start))) is not None and literal <= high:
            return
        written = code.quote(part)
        number = self._add(Argument(Passing(written.text, parameter, kernel, written.span), type_))
        # A computed fraction, such as `n * 0.5`, is often meant to be rounded down.
        limits = (float(low), float(high), 0 if is_floating else type_.size, int(not is_floating and len(bare) == 1))
        self._wrap(part, f"argument({number}, {{{_listed(*limits)}}}, ")

    def _transfer(self, index: int, kinds: Sequence[str], arguments: list[range]) -> None:
        code, count = self._code, arguments[2]
        given = [code.bare(each) for each in arguments[: len(kinds)]]
        ends = [self._without_cast_to_void(each) for each in given]
        if any("{" in code.words(each) for each in ends) or not self._is_plain(count):
            return
        names = tuple(code.quote(each).text for each in ends)
        is_cast = ends != given or any(
            word in self._cast_names or word == "reinterpret_cast" for each in ends for word in code.words(each)
        )
        counted = "".join(code.words(count)).replace("(", "").replace(")", "")
        sized = next((name for name in names if name.isidentifier() and counted == f"sizeof{name}"), "")
        call = code.quote(range(index, code.after(index + 1))).span
        transfer = Transfer(code.at(index), call, names, self._count(count), is_cast, sized)
        described = [_end(kind, code.spelled(end)) for kind, end in zip(kinds, ends, strict=True)]
        doubts_count = bool(sized) or not transfer.size.names_bytes
        leading = _listed(self._add(transfer), int(doubts_count), *described, *["{}"] * (2 - len(ends)))
        self._wrap(count, f"transfer({leading}, ")

    def _without_cast_to_void(self, part: range) -> range:
        code = self._code
        cast = range(part.start, code.after(part.start))
        return code.bare(range(cast.stop, part.stop)) if _TO_VOID.fullmatch(code.spelled(cast)) else part

    def _count(self, part: range) -> Count:
        """A count that comes from a division may well be a share of some number of bytes."""
        code, seen, pending = self._code, {part}, [part]
        while pending:
            new = set(self._flow.inputs(pending.pop())) - seen
            seen |= new
            pending += new
        runs = [[code.tokens[index] for index in each if code.at(index) not in ("(", ")")] for each in seen]
        words = {token.text for run in runs for token in run}
        names_bytes = not words.isdisjoint(("sizeof", "/", ">>")) or any("byte" in word.lower() for word in words)
        written = code.quote(part)
        return Count(written.text, written.span or code.line(part.start), names_bytes, literal_factors(runs), False)

    def _feeders(self, value: range) -> list[int]:
        """The probes on the last operations that a value may come through. Those that are new are pending."""
        code, flow = self._code, self._flow
        found, pending, seen = set(), [(value, True)], set()
        while pending:
            whole, is_operand = pending.pop()
            part = code.bare(whole)
            if not part or (whole, is_operand) in seen or "..." in map(code.at, code.outer(part)):
                continue
            seen.add((whole, is_operand))
            operators = code.operators(part)
            marks = [code.at(each) for each in operators]
            if whole in flow.factors and not is_operand:
                name = range(flow.factors[whole], flow.factors[whole] + 1)
                found.add(self._operation("*=", range(name.start, whole.stop), name, whole))
            elif whole in flow.narrowed and not is_operand and self._may_be_large(part):
                found.add(self._operation("=", part, whole))
            elif marks == ["?", ":"]:
                pending += [(range(operators[0] + 1, operators[1]), True), (range(operators[1] + 1, part.stop), True)]
            elif len(marks) == 1 and marks[0] in _ARITHMETIC:
                operands = range(part.start, operators[0]), range(operators[0] + 1, part.stop)
                found.add(self._operation(marks[0], part, *operands))
            elif not marks:
                pending += ((each, False) for each in flow.inputs(part))
        return sorted(number for number in found if number is not None)

    def _may_be_large(self, part: range) -> bool:
        literal = integer(self._code.at(part.start)) if len(part) == 1 else None
        return self._is_plain(part) and (literal is None or literal >= 2**31)

    def _operation(self, operator: str, whole: range, *operands: range) -> int | None:
        """None where it would slow a loop, and for the multiplication of a hash or a random number generator."""
        code = self._code
        literals = [integer(code.at(each.start)) or 0 for each in map(code.bare, operands) if len(each) == 1]
        is_hash = "*" in operator and any(each % 2 and each >= _LEAST_HASH_MULTIPLIER for each in literals)
        if is_hash or self._flow.is_hot(whole.start):
            return None
        if (operator, whole) not in self._operations:
            self._operations[operator, whole] = number = self._add(Operation(operator, code.quote(whole)))
            self._pending.append((operator, number, operands))
        return self._operations[operator, whole]

    def _wrap_operation(self, operator: str, number: int, operands: tuple[range, ...]) -> None:
        numbered = _listed(number, *(each for operand in operands for each in (*self._feeders(operand), -1)))
        if operator == "*=":
            self._wrap(operands[1], f"factor<{numbered}>({self._code.spelled(operands[0])}, ")
        elif operator == "=":
            self._wrap(operands[0], f"initialiser<{numbered}>(")
        else:
            self._wrap(range(operands[0].start, operands[1].stop), f"left<{numbered}>(", innermost=True)
            call = f").with({_OURS}{_ARITHMETIC[operator]}(),"
            self._edits.append(_Edit(self._code.tokens[operands[0].stop].start, (), call, len(operator)))

    def _is_plain(self, part: range) -> bool:
        """Whether it can be the argument of a function template."""
        return bool(part) and self._code.at(part.start) != "{" and self._code.at(part.stop - 1) != "..."

    def _add(self, probe: Probe) -> int:
        self._probes.append(probe)
        return len(self._probes) - 1

    def _wrap(self, part: range, call: str, *, innermost: bool = False) -> None:
        """Make it the last argument of `call`. Of two calls round one part, the later is the outer."""
        start, end = self._code.tokens[part.start].start, self._code.tokens[part.stop - 1].end
        rank = 1 if innermost else -len(self._edits)
        self._edits += [_Edit(start, (1, -end, rank), _OURS + call), _Edit(end, (0,), ")")]


def _end(kind: str, text: str) -> str:
    """An `End` of cudamagic_probes.h. A pointer is evaluated a second time only if that can have no effect."""
    if kind == "symbol":
        return f"{{nullptr, decltype({_OURS}symbol({text}))::value, sizeof({text})}}"
    element = f"decltype({_OURS}pointee({text}))::value"
    if _MAY_HAVE_EFFECTS.search(text):
        return f"{{nullptr, {element}, 0}}"
    return f"{{{_OURS}address({text}), {element}, decltype({_OURS}is_array({text}))::value * sizeof({text})}}"


def _listed(*values: object) -> str:
    return ", ".join(map(str, values))
