"""Finds arithmetic in the statements that overflowed, and reports it only if a launch depends on it.

PTX does not say whether arithmetic is signed, and hashes wrap on purpose. So the statements are run again with the
wrapped result changed by 2^30: if a size or a count changes with it, the overflow matters. A hash may choose a size,
as in `1 + seed % 8`, which shows in that the size then changes only slightly.
"""

import operator
import re
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from cudamagic.cell.sites import Quoter
from cudamagic.cell.tokens import integer, text_at, vocabulary
from cudamagic.diagnostics import Diagnostic, Finding, Span, also, refuse
from cudamagic.frontends.statements import log
from cudamagic.frontends.statements.extraction import Program
from cudamagic.frontends.statements.host_thread import HostThread, Replay
from cudamagic.frontends.statements.instrumentation import Watched
from cudamagic.frontends.statements.pointers import target_of
from cudamagic.frontends.statements.script import Script
from cudamagic.model.build import Kernel
from cudamagic.model.ctype import Pointer, Scalar
from cudamagic.model.job import Step
from cudamagic.model.launch import Dim3, Launch
from cudamagic.model.overflow import integer_overflow

_MAX_TRIALS = 16
_SLIGHT_BLOCKS, _SLIGHT_BYTES = 1 << 16, 1 << 26  # 2^30 more elements would change a grid or a count by more
_COUNT_WORD = dict.fromkeys(("cudaMalloc", "cudaMallocManaged", "cudaMallocHost", "cudaHostAlloc"), 1)
_COUNT_WORD |= dict.fromkeys(("cudaMemset", "cudaMemcpy", "cudaMemcpyToSymbol", "cudaMemcpyFromSymbol"), 2)
_WORK = ("cudaLaunch", "cudaGraphLaunch", "cudaMemcpy", "cudaMemset", *_COUNT_WORD)
_APPLY: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "<<": lambda a, b: a << min(b % 2**32, 64),
    "cut": lambda a, _: a,
}
# `for (unsigned bit = 1; bit; bit <<= 1)` ends by shifting its bit out.
_LAST_DOUBLINGS = {("<<", -(2**31), 1), ("*", -(2**31), 2)}
_MEANT_TO_WRAP = re.compile(r"\b\d+[uU]\b|\b0[xX]|\^")
_STIRS = re.compile(r"\b(\w+) *(?:[*+]=|=[^;=]*\b\1\b)")  # seed = seed * a + c
# The arguments of a launch are checked one by one.
_MEANT_TO_CUT = re.compile(r"<<<|_cast|\b(int|unsigned|uint\w*)\s*[()]|\b0[xX]")
_SEEDS = re.compile(r"\bsrand\b|\btime_since_epoch\b")  # any bits will do
# With nothing on its right that could make a large unsigned number small again.
_UPDATE = re.compile(r"(?<![\w.>])(\w+) *(?:[-+*]=|= *\1 *[-+*])[^;/%&>?]*(?:;|$)")
_WORDS_OF_INT = vocabulary("int int32_t signed static volatile std :: ,")
_OPERAND = r"[\w.]+(?:\[\d\])?"


class _Effect(NamedTuple):
    """Something that a wrapped result decides."""

    what: str
    is_negative: bool
    is_argument: bool = False
    is_slight: bool = False  # whether the result was reduced to a small range on its way


def constants_overflow(script: Script, span: Span) -> list[Diagnostic]:
    """For the compiler's warning about arithmetic on constants, at `span`."""
    for passage in script.passages:
        tokens, place = passage.tokens, passage.cell.position
        for index in range(1, len(tokens) - 1):
            if tokens[index].text in _APPLY and place(tokens[index].start)[0] == span.line:
                a, b = (passage.quoter.constant(each) for each in (index - 1, index + 1))
                mark, part = tokens[index].text, range(index - 1, index + 2)
                if a is not None and b is not None and not -(2**31) <= (exact := _APPLY[mark](a, b)) < 2**31:
                    written = passage.quoter.text(part, tokens[part.start - 1])
                    return integer_overflow(
                        f"{written} is {exact}, but an int holds at most {2**31 - 1}",
                        passage.quoter.span(part),
                        f"compute in 64 bits: (long long){written}",
                    )
    return integer_overflow(f"this arithmetic on constants overflows int, which holds at most {2**31 - 1}", span)


def constant_is_cut(script: Script, span: Span) -> list[Diagnostic] | None:
    """For the compiler's warning, at `span`, if it is about a variable whose value has more than 32 bits."""
    statements = script.statements
    quoters = [
        Quoter(script.scope.cell, item.tokens) for item in script.scope.cell.definitions if item.kind == "variable"
    ]
    for quoter in [statements.quoter, *quoters]:
        for declaration in dict.fromkeys(filter(None, map(quoter.names.declaration, quoter.names.uses))):
            given = declaration.initialiser[1:]
            if text_at(quoter.tokens, given.start - 1) != "=" or not given:
                continue
            place, value = quoter.span(given), quoter.value(given)
            if place.line == span.line and place.column == span.column and value and not -(2**31) <= value < 2**32:
                message = f"{declaration.name} is given {value}, which is cut to 32 bits and becomes {value % 2**32}"
                return integer_overflow(message, place, f"declare {declaration.name} as long long")
    return None


@also("division-by-zero")
def division_by_zero(span: Span | None, zeros: list[str]) -> Iterator[Finding]:
    yield Finding("the statements divide by zero" + "".join(f": {name} is 0" for name in zeros[:1]), "", span)


class Arithmetic(NamedTuple):
    thread: HostThread
    program: Program
    script: Script
    namespace: Mapping[str, object]
    known: Mapping[str, object]
    kernels: Mapping[int, Kernel]  # by their pointers

    def divisions(self) -> list[Diagnostic]:
        for _, watched, (is_by_zero, _) in self._went_wrong():
            if watched.operator == "/" and is_by_zero:
                span = self.program.place(watched.line)
                words = re.findall(_OPERAND, self._code_at(span))
                return division_by_zero(span, [word for word in words if self.known.get(word) == 0])
        return []

    def checked(self, steps: Sequence[Step]) -> Sequence[Step]:
        """Refuses an overflow that matters. A size that was only cut to 32 bits is restored, for the checks."""
        wrapped = self._went_wrong()
        if wrapped:
            self.thread.catch_up()
        for number, watched, (a, b) in wrapped[:_MAX_TRIALS]:
            if watched.operator == "/":
                self._refuse_negative_dividend(number, b, self.program.place(watched.line))
                continue
            if (watched.operator, a, b) in _LAST_DOUBLINGS:
                continue
            span, apply = self.program.place(watched.line), _APPLY[watched.operator]
            is_cut = watched.operator == "cut"
            # If it fits an unsigned, it was wrong only if it went on to be read as negative.
            fits_unsigned = 0 <= (a if is_cut else apply(a % 2**32, b % 2**32)) < 2**32
            fits_unsigned &= not self._updates_an_int(watched.operator, span)
            code = self._code_at(span)
            if _SEEDS.search(code):
                continue
            is_hash = not is_cut and self._looks_like_a_hash(code)
            may_be_meant = is_hash or (is_cut and _MEANT_TO_CUT.search(code))
            for effect in self._effects(self.thread.replayed(number)):
                if (effect.is_argument and may_be_meant) or (effect.is_slight and is_hash):
                    continue
                if effect.is_negative or not fits_unsigned:
                    if is_cut and not effect.is_argument and (restored := _uncut(steps, a)):
                        return restored
                    refuse(self._report(watched.operator, a, b, span, effect))
        return steps

    def _went_wrong(self) -> list[tuple[int, Watched, tuple[int, int]]]:
        """The number of each watched instruction that did, the instruction, and its operands."""
        table = self.thread.operands
        if not table.strip(b"\0"):
            return []
        rows = enumerate(zip(self.thread.code.program.watched, struct.iter_unpack("<qq", table), strict=True), 1)
        return [(number, watched, operands) for number, (watched, operands) in rows if any(operands)]

    def _refuse_negative_dividend(self, number: int, dividend: int, span: Span | None) -> None:
        for effect in self._effects(self.thread.replayed(number)):
            if not effect.is_argument:
                code = self._code_at(span)
                values = {name: self.known[name] for name in re.findall(_OPERAND, code) if name in self.known}
                where = ", ".join(f"{name} = {value}" for name, value in values.items() if isinstance(value, int))
                message = (
                    f"in `{code.strip()}`{where and f', where {where}'}, the negative number {dividend} is divided as "
                    f"an unsigned, so it overflows to {dividend % 2**32}; {effect.what} is computed from it"
                )
                remedy = "if the input can be empty, skip the launch; else look for a subtraction the wrong way round"
                refuse(integer_overflow(message, span, remedy))

    def _updates_an_int(self, mark: str, span: Span | None) -> bool:
        """Whether that operator is on the line only in statements such as `total += n`, whose variable is signed."""
        code = self._code_at(span)
        rest = _UPDATE.sub(lambda found: "" if span and self._is_int(found[1], span) else found[0], code)
        return rest != code and (mark == "cut" or (mark in code and mark not in re.sub(r"\+\+|--|<<<", "", rest)))

    def _is_int(self, name: str, span: Span) -> bool:
        for passage in self.script.passages:
            for index in (index for index, token in enumerate(passage.tokens) if token.text == name):
                at = passage.quoter.span(range(index, index + 1))
                if (at.file, at.line) == (span.file, span.line) and (declaration := passage.names.declaration(index)):
                    before = (*declaration.type, declaration.at - 1)  # the last may be a star
                    return {passage.tokens[each].text for each in before} <= _WORDS_OF_INT
        return name not in self.script.scope.names and type(self.namespace.get(name)) is int

    def _looks_like_a_hash(self, code: str) -> bool:
        stirred = _STIRS.search(code)
        declaration = rf"\b(unsigned|unsigned int|uint|uint32_t) +{stirred[1]}\b" if stirred else None
        is_unsigned = declaration and any(re.search(declaration, p.cell.source.text) for p in self.script.scope.parts)
        return bool(is_unsigned or _MEANT_TO_WRAP.search(code))

    def _report(self, mark: str, a: int, b: int, span: Span | None, effect: _Effect) -> list[Diagnostic]:
        exact = _APPLY[mark](a, b)
        outcome = f"overflows int and becomes {(exact + 2**31) % 2**32 - 2**31}; {effect.what} is computed from it"
        code = self._code_at(span)
        if mark == "cut":
            name = next((name for name in re.findall(_OPERAND, code) if self.known.get(name) == a), "")
            subject = f"{name}, which is {a}," if name else str(a)
            return integer_overflow(f"{subject} {outcome}", span, "keep it in a long long")
        numbers = f"{a} {mark} {b}"
        candidates = [
            found
            for found in re.finditer(rf"(?<![\w.])(?=(({_OPERAND}) *{re.escape(mark)} *({_OPERAND})))", code)
            if self._may_be(found[2], a) and self._may_be(found[3], b)
        ]
        if len(candidates) != 1 or span is None:
            return integer_overflow(f"{numbers} = {exact} in `{code.strip()}` {outcome}", span)
        written = candidates[0][1]
        span = replace(span, column=candidates[0].start() + 1, length=len(written))
        remedy = f"compute in 64 bits: (long long){written}"
        return integer_overflow(f"{written} is {numbers} = {exact}, which {outcome}", span, remedy)

    def _may_be(self, operand: str, value: int) -> bool:
        return self.known.get(operand, integer(operand)) in (value, None)

    def _code_at(self, span: Span | None) -> str:
        sources = (part.cell.source for part in self.script.scope.parts)
        line = next((source.line(span.line) for source in sources if span and source.name == span.file), None)
        return (line or "").partition("//")[0]

    def _effects(self, replay: Replay) -> Iterator[_Effect]:
        """Statements that verify a result print and fail when their own value is disturbed, which is no effect."""
        entries, disturbed = _work(self.thread.entries), _work(replay.entries)
        for (entry, data), (other, other_data) in dict.fromkeys(zip(entries, disturbed, strict=False)):
            if entry.site != other.site:
                yield _Effect("the order of the launches", is_negative=False, is_slight=True)
            elif isinstance(entry, log.Launched) and isinstance(other, log.Launched):
                yield from self._effects_on_launch(entry, other, data, other_data)
            elif isinstance(entry, log.Noted) and (at := _COUNT_WORD.get(entry.name.removesuffix("Async"))):
                count, changed = (struct.unpack_from("<q", each, 8 * at)[0] for each in (data, other_data))
                if count != changed:
                    yield _Effect("a number of bytes", count < 0, is_slight=abs(count - changed) < _SLIGHT_BYTES)
        if len(entries) < len(disturbed) or (len(entries) > len(disturbed) and not replay.has_failed):
            yield _Effect("the number of launches", is_negative=False, is_slight=True)

    def _effects_on_launch(
        self, launch: log.Launched, other: log.Launched, data: bytes, other_data: bytes
    ) -> Iterator[_Effect]:
        if (kernel := self.kernels.get(launch.kernel)) is None:
            return
        sizes = {"grid": (launch.grid, other.grid), "block": (launch.block, other.block)}
        for role, (size, changed) in (sizes | {"shared memory": ((launch.shared,), (other.shared,))}).items():
            if size != changed:
                is_negative = any(not 0 < axis < 2**48 for axis in size)
                is_slight = max(map(abs, map(operator.sub, size, changed))) < _SLIGHT_BLOCKS
                yield _Effect(f"the {role} of {kernel.name}", is_negative, is_slight=is_slight)
        for parameter in kernel.parameters:
            place, type_ = slice(parameter.offset, parameter.offset + parameter.type.size), parameter.type
            is_count = isinstance(type_, Scalar) and (type_.kind == "int" or "size_t" in type_.name)
            if data[place] != other_data[place] and (is_count or isinstance(type_, Pointer)):
                value = int.from_bytes(data[place], "little", signed=is_count)
                if found := (0, value) if is_count else target_of(value):  # a heap's addresses differ in each run
                    yield _Effect(f"the argument {parameter.name} of {kernel.name}", found[1] < 0, is_argument=True)


def _work(entries: list[log.Entry]) -> list[log.Entry]:
    """The launches, allocations, copies and sets."""
    return [each for each in entries if isinstance(each[0], log.Launched) or each[0].name.startswith(_WORK)]


def _uncut(steps: Sequence[Step], value: int) -> list[Step] | None:
    def restored(size: Dim3) -> Dim3:
        return Dim3(*(value if (axis - value) % 2**32 == 0 else axis for axis in size))

    changed = {
        each: replace(each, grid=restored(each.grid), block=restored(each.block))
        for each in {step.configuration for step in steps if type(step) is Launch}
        if (restored(each.grid), restored(each.block)) != (each.grid, each.block)
    }
    if not changed or value % 2**32 == 1:  # an axis that is not used is 1 too
        return None
    return [
        step._replace(configuration=changed.get(step[0], step[0])) if type(step) is Launch else step for step in steps
    ]
