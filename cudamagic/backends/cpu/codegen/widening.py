"""Rewrites one thread's IR as IR for a whole warp, in which each value is a vector of 32 lanes.

Only arithmetic, shuffles and the thread's elements of the block's tables can be rewritten. No other thread can see
any of that, so it makes no difference that the lanes take each step together.
"""

import contextlib
import itertools
import re
from collections.abc import Iterable

from cudamagic.backends.cpu.codegen.writer import UNLIKELY, Writer
from cudamagic.backends.cpu.emitter import Unsupported
from cudamagic.devices.architectures import WARP_SIZE

GIVE_UP = "one_by_one"
"""The label to go to where the lanes part, or one of them faults."""

ANY_LANE = "; any lane"
"""Ends a `getelementptr` whose index is that of a lane, which tells that the table fits in one vector."""

ANY_LANE_OF_ZEROS = "; any lane of zeros"
"""The same, for a table that seldom holds anything else. Where it does, the lanes go one by one."""

PROCESSOR_FEATURE = "avx2"
_PART = 8  # words in one of its registers

_TYPE = r"(i\d+|float|double)"
_ARITHMETIC = r"(?:add|sub|mul|[su]div|[su]rem|and|or|xor|shl|lshr|ashr|fadd|fsub|fmul|icmp \w+|fcmp \w+)"
_CAST = r"(?:bitcast|trunc|zext|sext|fpext|fptrunc)"
_LANEWISE = r"(?:minnum|maxnum|smin|smax|umin|umax|fabs|fma)"


def _wide(llvm_type: str) -> str:
    return f"<{WARP_SIZE} x {llvm_type}>"


def _counting(start: int, lanes: int, llvm_type: str = "i32") -> str:
    return f"<{lanes} x {llvm_type}> <{', '.join(f'{llvm_type} {start + lane}' for lane in range(lanes))}>"


class Widener:
    """For a function whose `%first` is the warp's first thread."""

    def __init__(self, writer: Writer, slots: list[str], for_block: list[str]) -> None:
        """`slots` defines the registers' stack slots, and `for_block` the values that all lanes share."""
        self.slots = [re.sub(r"(?<=alloca )\w+", lambda found: _wide(found[0]), line) for line in slots]
        self._writer = writer
        self._numbers = itertools.count()
        self._shared = {line.split()[0] for line in for_block}
        self._slots = {line.split()[0] for line in slots}
        self._vectors = {"%thread"}
        self._rows: dict[str, str] = {}  # a thread's element: the pointer to the warp's
        self._picks: dict[
            str, tuple[str, str, str]
        ] = {}  # what a shuffle reads: the table, each lane's choice, the remark
        self._lines = list(for_block)
        self._has_stored = False  # in a table, after which it is too late to give up
        self._shared.add(warp := self._value(f"and i64 %first, {-WARP_SIZE}"))
        self._lines.append(f"%thread = or {_counting(0, WARP_SIZE, 'i64')}, {self._vector('i64', warp)}")

    def entry(self, for_thread: list[str]) -> list[str]:
        """A value that cannot be rewritten is left out, and so code that uses it cannot be rewritten either."""
        for line in for_thread:
            with contextlib.suppress(Unsupported):
                self._rewrite(line, may_store=False)
        return self._lines

    def chunk(self, lines: Iterable[str], *, may_store: bool) -> list[str]:
        """Raises `Unsupported` unless every line can be rewritten."""
        self._lines, self._has_stored = [], False
        remaining = iter(lines)
        for line in remaining:
            if rare := re.fullmatch(rf"br i1 (\S+), label %b\d+, label %(b\d+), {UNLIKELY}", line):
                self._branch(rare[1], f"i32 0, label %{rare[2]}")
                line = next(each for each in remaining if each == f"{rare[2]}:")  # lanes run rare code one by one
            self._rewrite(line, may_store=may_store)
        return self._lines

    def _value(self, expression: str) -> str:
        name = f"%w{next(self._numbers)}"
        self._lines.append(f"{name} = {expression}")
        return name

    def _vector(self, llvm_type: str, operand: str) -> str:
        if operand in self._vectors:
            return operand
        if operand.startswith("%") and operand not in self._shared:
            raise Unsupported
        wide = _wide(llvm_type)
        first = self._value(f"insertelement {wide} zeroinitializer, {llvm_type} {operand}, i32 0")
        return self._value(f"shufflevector {wide} {first}, {wide} zeroinitializer, {_wide('i32')} zeroinitializer")

    def _arguments(self, text: str) -> list[str]:
        found = [re.fullmatch(rf"{_TYPE} (\S+)", each) for each in text.split(", ")]
        if not all(found):
            raise Unsupported
        return [f"{_wide(each[1])} {self._vector(each[1], each[2])}" for each in found if each]

    def _place(self, llvm_type: str, pointer: str) -> str:
        if pointer in self._slots:
            return f"{_wide(llvm_type)}* {pointer}"
        if pointer in self._rows:
            return f"{_wide(llvm_type)}* {self._rows[pointer]}, align 1"
        raise Unsupported

    def _rewrite(self, line: str, *, may_store: bool) -> None:
        if found := re.fullmatch(rf"(\S+) = getelementptr {_TYPE}, \2\* (\S+), i64 (\S+)(?: (;.*))?", line):
            self._element(*found.groups())
        elif found := re.fullmatch(r"(\S+) = (.*)", line):
            self._lines.append(f"{found[1]} = {self._expression(found[2])}")
            self._vectors.add(found[1])
        elif (found := re.fullmatch(rf"store {_TYPE} (\S+), \1\* (\S+)", line)) and (
            may_store or found[3] in self._slots
        ):
            kind, value, pointer = found.groups()
            self._lines.append(f"store {_wide(kind)} {self._vector(kind, value)}, {self._place(kind, pointer)}")
            self._has_stored |= pointer not in self._slots
        elif found := re.fullmatch(r"br i1 (\S+), label (%c\d+), label (%c\d+)", line):
            self._branch(found[1], f"i32 -1, label {found[2]} i32 0, label {found[3]}")
        elif found := re.fullmatch(r"br i1 (\S+), label (%b\d+), label %fault, .*", line):
            self._branch(found[1], f"i32 -1, label {found[2]}")
        elif re.fullmatch(r"br label %(c\d+|leave)|(b|c|from)\d+:", line):
            self._lines.append(line)
        else:
            raise Unsupported

    def _branch(self, condition: str, cases: str) -> None:
        """`cases` are on the bits of the lanes where `condition` holds."""
        if self._has_stored:
            raise Unsupported
        lanes = self._value(f"bitcast {_wide('i1')} {self._vector('i1', condition)} to i32")
        self._lines.append(f"switch i32 {lanes}, label %{GIVE_UP} [{cases}]")

    def _element(self, name: str, llvm_type: str, table: str, index: str, remark: str | None) -> None:
        if table in self._shared and index == "%thread":
            first = self._value(f"getelementptr {llvm_type}, {llvm_type}* {table}, i64 %first")
            self._rows[name] = self._value(f"bitcast {llvm_type}* {first} to {_wide(llvm_type)}*")
        elif table in self._shared and remark:
            self._picks[name] = table, self._vector("i64", index), remark
        else:
            raise Unsupported

    def _pick(self, table: str, choices: str, remark: str) -> str:
        """Permutes registers, as a gather from the table would have to wait for the stores that have just filled it."""
        words, part = _wide("i32"), f"<{_PART} x i32>"
        row = self._value(f"load {words}, {words}* {self._value(f'bitcast i32* {table} to {words}*')}, align 4")
        if remark == ANY_LANE_OF_ZEROS:
            self._vectors.add(is_zero := self._value(f"icmp eq {words} {row}, zeroinitializer"))
            label = f"zeros{next(self._numbers)}"
            self._branch(is_zero, f"i32 -1, label %{label}")
            self._lines.append(f"{label}:")
            return f"bitcast {words} zeroinitializer to {words}"
        choices = self._value(f"trunc {_wide('i64')} {choices} to {words}")
        starts = range(0, WARP_SIZE, _PART)
        offers, wanted = (
            [
                self._value(f"shufflevector {words} {whole}, {words} undef, {_counting(start, _PART)}")
                for start in starts
            ]
            for whole in (row, choices)
        )
        picked = "zeroinitializer"
        for start, offer in zip(starts, offers, strict=True):
            found = [self._call(part, "llvm.x86.avx2.permd", [f"{part} {offer}", f"{part} {each}"]) for each in wanted]
            is_here = self._value(f"icmp sge {words} {choices}, {self._vector('i32', str(start))}")
            joined = self._join([self._value(each) for each in found])
            picked = self._value(f"select {_wide('i1')} {is_here}, {words} {joined}, {words} {picked}")
        return f"bitcast {words} {picked} to {words}"

    def _join(self, parts: list[str], lanes: int = _PART) -> str:
        if len(parts) == 1:
            return parts[0]
        kind = f"<{lanes} x i32>"
        pairs = zip(parts[::2], parts[1::2], strict=True)
        longer = [self._value(f"shufflevector {kind} {a}, {kind} {b}, {_counting(0, 2 * lanes)}") for a, b in pairs]
        return self._join(longer, 2 * lanes)

    def _expression(self, text: str) -> str:
        if found := re.fullmatch(rf"({_ARITHMETIC}) {_TYPE} (\S+), (\S+)", text):
            operation, kind, left, right = found.groups()
            return f"{operation} {_wide(kind)} {self._vector(kind, left)}, {self._vector(kind, right)}"
        if found := re.fullmatch(rf"({_CAST}) {_TYPE} (\S+) to {_TYPE}", text):
            operation, kind, value, result = found.groups()
            return f"{operation} {_wide(kind)} {self._vector(kind, value)} to {_wide(result)}"
        if found := re.fullmatch(r"select (.*)", text):
            return f"select {', '.join(self._arguments(found[1]))}"
        if found := re.fullmatch(rf"call {_TYPE} @(llvm\.{_LANEWISE})\.(\w+)\((.*)\)", text):
            return self._call(_wide(found[1]), f"{found[2]}.v{WARP_SIZE}{found[3]}", self._arguments(found[4]))
        if (found := re.fullmatch(r"load i32, i32\* (\S+)", text)) and found[1] in self._picks:
            return self._pick(*self._picks[found[1]])
        if found := re.fullmatch(rf"load {_TYPE}, \1\* (\S+)", text):
            return f"load {_wide(found[1])}, {self._place(found[1], found[2])}"
        raise Unsupported

    def _call(self, result_type: str, function: str, arguments: list[str]) -> str:
        types = ", ".join(argument.rpartition(" ")[0] for argument in arguments)
        self._writer.define(function, f"declare {result_type} @{function}({types})")
        return f"call {result_type} @{function}({', '.join(arguments)})"
