"""Typed LLVM values with Python's operators, so that an instruction's handler reads like its definition.

A value may be a vector with an element for each of several lanes, so one handler serves a thread and a warp.
"""

import functools
import re
import struct
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import ParamSpec, Protocol, TypeVar, cast

from cudamagic.backends.cpu.emitter import LLVM_TYPES, Emitter, Unsupported
from cudamagic.ptx.syntax import Instruction, Operand

P = ParamSpec("P")
T = TypeVar("T")

INTEGERS = ("s16", "u16", "s32", "u32", "s64", "u64")
WORDS = ("s32", "u32")
LONG_WORDS = ("s32", "u32", "s64", "u64")
UNTYPED = ("b16", "b32", "b64")

RELATIONS = {name: name for name in ("eq", "ne", "lt", "le", "gt", "ge")}
ATTRIBUTES = 'nounwind "frame-pointer"="all"'
"""Of a function with vectors. Without a frame pointer, LLVM spills them unaligned, which is several times slower."""
_FLOAT_BITS = {"float": 32, "double": 64}
_FLOAT_TYPES = {32: "float", 64: "double"}


class Writer(Protocol):
    """The part of an `Emitter` that computing needs."""

    def value(self, expression: str) -> str: ...
    def do(self, statement: str) -> None: ...
    def call(self, result_type: str, function: str, *arguments: str) -> str: ...
    def define(self, function: str, text: str) -> None: ...


@dataclass(slots=True, eq=False)
class Value:
    """Each operation appends its IR. A Python number beside a value takes the value's type."""

    writer: Writer
    type: str
    text: str
    signed: bool = False  # decides how it is compared, divided, shifted right and widened
    lanes: int = 1

    def __str__(self) -> str:
        return f"{self.llvm_type} {self.text}"

    @property
    def llvm_type(self) -> str:
        return vector_type(self.type, self.lanes)

    @property
    def suffix(self) -> str:
        """Its type, as the name of an overloaded intrinsic has it."""
        return f"{f'v{self.lanes}' if self.lanes > 1 else ''}{'f' if self.is_float else 'i'}{self.width}"

    def __bool__(self) -> bool:
        raise TypeError("the value is known only when the kernel runs: use `select`")

    @property
    def is_float(self) -> bool:
        return self.type in _FLOAT_BITS

    @property
    def width(self) -> int:
        return _FLOAT_BITS.get(self.type) or int(self.type[1:])

    def like(self, other: "Value | float") -> "Value":
        if isinstance(other, Value):
            return other
        if self.is_float:
            exact = struct.unpack("f", struct.pack("f", other))[0] if self.width == 32 else other
            text = "0x" + struct.pack(">d", exact).hex()
        else:
            text = str(int(other) % (1 << self.width))
        return Value(self.writer, self.type, text, self.signed).repeated(self.lanes)

    def repeated(self, lanes: int) -> "Value":
        """A single value in each of so many lanes."""
        if lanes == 1:
            return self
        wide = vector_type(self.type, lanes)
        first = self.writer.value(f"insertelement {wide} undef, {self}, i32 0")
        text = self.writer.value(f"shufflevector {wide} {first}, {wide} undef, <{lanes} x i32> zeroinitializer")
        return Value(self.writer, self.type, text, self.signed, lanes)

    def pick(self, elements: Iterable[int], second: "Value | None" = None) -> "Value":
        """Those elements, which go on into a `second` vector of the same type."""
        chosen = list(elements)
        if self.lanes == 1 and second is None:
            return self.repeated(len(chosen))
        if second is None and chosen == list(range(self.lanes)):
            return self
        if len(chosen) == 1:
            return replace(self.new(f"extractelement {self}, i32 {chosen[0]}"), lanes=1)
        mask = f"<{len(chosen)} x i32> <{', '.join(f'i32 {each}' for each in chosen)}>"
        other = f"{self.llvm_type} undef" if second is None else second
        return replace(self.new(f"shufflevector {self}, {other}, {mask}"), lanes=len(chosen))

    def new(self, expression: str, type_: str | None = None) -> "Value":
        return Value(self.writer, type_ or self.type, self.writer.value(expression), self.signed, self.lanes)

    def cast(self, verb: str, type_: str) -> "Value":
        return self.new(f"{verb} {self} to {vector_type(type_, self.lanes)}", type_)

    def call(self, function: str, *others: "Value | float") -> "Value":
        """Calls a function that takes this value first, and returns its type."""
        arguments = (str(self.like(each)) for each in (self, *others))
        return replace(self, text=self.writer.call(self.llvm_type, function, *arguments))

    def apply(self, operation: str, other: "Value | float") -> "Value":
        return self.new(f"{operation} {self}, {self.like(other).text}")

    def intrinsic(self, name: str, *others: "Value | float") -> "Value":
        """Calls an intrinsic that is overloaded on this value's type, and returns that type."""
        return self.call(f"llvm.{name}.{self.suffix}", *others)

    def __add__(self, other: "Value | float") -> "Value":
        return self.apply("fadd" if self.is_float else "add", other)

    def __sub__(self, other: "Value | float") -> "Value":
        return self.apply("fsub" if self.is_float else "sub", other)

    def __rsub__(self, other: float) -> "Value":
        return self.like(other) - self

    def __mul__(self, other: "Value | float") -> "Value":
        return self.apply("fmul" if self.is_float else "mul", other)

    def __truediv__(self, other: "Value | float") -> "Value":
        return self.apply("fdiv", other)

    def __rtruediv__(self, other: float) -> "Value":
        return self.like(other) / self

    def __neg__(self) -> "Value":
        return self.new(f"fneg {self}") if self.is_float else 0 - self

    def __abs__(self) -> "Value":
        return self.intrinsic("fabs") if self.is_float else select(self < 0, -self, self)

    def __and__(self, other: "Value | int") -> "Value":
        return self.apply("and", other)

    def __or__(self, other: "Value | int") -> "Value":
        return self.apply("or", other)

    def __xor__(self, other: "Value | int") -> "Value":
        return self.apply("xor", other)

    def __invert__(self) -> "Value":
        return self ^ -1

    def __lshift__(self, count: "Value | int") -> "Value":
        """The count must be below the width, as for `>>`."""
        return self.apply("shl", count)

    def __rshift__(self, count: "Value | int") -> "Value":
        return self.apply("ashr" if self.signed else "lshr", count)

    def compare(self, condition: str, other: "Value | float") -> "Value":
        """`condition` is LLVM's."""
        expression = f"{'fcmp' if self.is_float else 'icmp'} {condition} {self}, {self.like(other).text}"
        return Value(self.writer, "i1", self.writer.value(expression), lanes=self.lanes)

    def order(self, relation: str, other: "Value | float") -> "Value":
        """`relation` is eq, ne, lt, le, gt or ge. None of them holds for NaN."""
        if self.is_float:
            return self.compare("o" + relation, other)
        return self.compare(relation if relation in ("eq", "ne") else self._sign + relation, other)

    def equals(self, other: "Value | float") -> "Value":
        return self.order("eq", other)

    def __lt__(self, other: "Value | float") -> "Value":
        return self.order("lt", other)

    def __gt__(self, other: "Value | float") -> "Value":
        return self.order("gt", other)

    def __ge__(self, other: "Value | float") -> "Value":
        return self.order("ge", other)

    def is_nan(self) -> "Value":
        return self.compare("uno", 0)

    @property
    def _sign(self) -> str:
        return "s" if self.signed else "u"

    def min(self, other: "Value | int") -> "Value":
        return self.intrinsic(self._sign + "min", other)

    def max(self, other: "Value | int") -> "Value":
        return self.intrinsic(self._sign + "max", other)

    def with_sign(self, signed: bool = True) -> "Value":
        return Value(self.writer, self.type, self.text, signed, self.lanes)

    def resize(self, width: int) -> "Value":
        """Extends or truncates. A float is rounded to nearest."""
        if width == self.width:
            return self
        if self.is_float:
            target, verb = _FLOAT_TYPES[width], "fpext" if width > self.width else "fptrunc"
        else:
            target, verb = f"i{width}", "trunc" if width < self.width else "sext" if self.signed else "zext"
        return self.cast(verb, target)

    def saturate(self, width: int, signed: bool) -> "Value":
        """The nearest integer of that width and signedness."""
        value = self
        if self.signed and (width < self.width or not signed):
            value = value.max(-(1 << (width - 1)) if signed else 0)
        if width - signed < self.width - self.signed:
            value = value.min((1 << (width - signed)) - 1)
        return value.resize(width).with_sign(signed)

    def bits(self) -> "Value":
        """The pattern, as an unsigned integer."""
        pattern = self.cast("bitcast", f"i{self.width}") if self.is_float else self
        return pattern.with_sign(False)

    def as_float(self) -> "Value":
        """The float with this pattern."""
        return self.cast("bitcast", _FLOAT_TYPES[self.width])

    def to_float(self, width: int) -> "Value":
        """The float nearest to this integer."""
        return self.cast(f"{self._sign}itofp", _FLOAT_TYPES[width])

    def to_integer(self, width: int, signed: bool) -> "Value":
        """Rounds toward zero and saturates; NaN gives 0. LLVM's saturating intrinsics take a vector apart."""
        lowest, end = -(1 << width - 1) * signed, 1 << width - signed
        fits = (self >= lowest) & (self < end)
        whole = select(fits, self, 0).cast("fptosi" if signed else "fptoui", f"i{width}").with_sign(signed)
        return select(self >= end, end - 1, select(self < lowest, lowest, whole))

    def split(self, width: int) -> "list[Value]":
        """The fields of a packed value, lowest first."""
        return [(self >> start if start else self).resize(width) for start in range(0, self.width, width)]


def vector_type(element: str, lanes: int) -> str:
    return f"<{lanes} x {element}>" if lanes > 1 else element


def select(condition: Value, chosen: Value | float, otherwise: Value | float) -> Value:
    model = chosen if isinstance(chosen, Value) else otherwise
    assert isinstance(model, Value), "one of the two must have a type"
    return model.new(f"select {condition}, {model.like(chosen)}, {model.like(otherwise)}")


def join(fields: list[Value]) -> Value:
    """The inverse of `Value.split`."""
    width = fields[0].width
    packed = fields[0].bits().resize(width * len(fields))
    for index, field in enumerate(fields[1:], 1):
        packed |= field.bits().resize(packed.width) << index * width
    return packed


def read(emitter: Emitter, operand: Operand, type_: str) -> Value:
    return Value(emitter, LLVM_TYPES[type_], emitter.read(operand, type_), type_[0] == "s", emitter.lanes)


def sources(emitter: Emitter, operation: Instruction, *types: str) -> list[Value]:
    """The operands after the destination, one for each of `types`."""
    if len(operation.operands) != len(types) + 1:
        raise Unsupported
    return [read(emitter, operand, type_) for operand, type_ in zip(operation.operands[1:], types, strict=True)]


def put(emitter: Emitter, operation: Instruction, value: Value, type_: str | None = None) -> None:
    """Sets the destination, whose type is the instruction's first unless given."""
    emitter.write(operation.operands[0], type_ or operation.types[0], value.text)


def chosen(operation: Instruction, table: Mapping[str, T]) -> T | None:
    """The table's entry for the first of the instruction's modifiers that has one."""
    return next((table[modifier] for modifier in operation.modifiers if modifier in table), None)


class _Subroutine:
    """A writer that collects the body of a function."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.definitions: dict[str, str] = {}

    def value(self, expression: str) -> str:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"  {name} = {expression}")
        return name

    def do(self, statement: str) -> None:
        self.lines.append(f"  {statement}")

    def call(self, result_type: str, function: str, *arguments: str) -> str:
        types = ", ".join(argument.rpartition(" ")[0] for argument in arguments)
        self.definitions.setdefault(function, f"declare {result_type} @{function}({types})")
        return self.value(f"call {result_type} @{function}({', '.join(arguments)})")

    def define(self, function: str, text: str) -> None:
        self.definitions[function] = text


def outlined(compute: Callable[P, Value]) -> Callable[P, Value]:
    """Makes a long computation a function of the module, so that each use costs the JIT one call.

    Its leading `Value` arguments become parameters. Each choice of the others gets a function of its own.
    """

    @functools.cache
    def trace(kinds: tuple[tuple[str, bool, int], ...], *settings: object) -> tuple[str, Value, dict[str, str]]:
        body = _Subroutine()
        parameters = [Value(body, kind[0], f"%x{index}", *kind[1:]) for index, kind in enumerate(kinds)]
        result = cast(Callable[..., Value], compute)(*parameters, *settings)
        name = ".".join(re.findall(r"\w+", " ".join(map(str, (compute.__name__, kinds, *settings)))))
        header = f"define internal {result.llvm_type} @{name}({', '.join(map(str, parameters))}) {ATTRIBUTES} {{"
        body.define(name, "\n".join([header, *body.lines, f"  ret {result}", "}"]))
        return name, result, body.definitions

    @functools.wraps(compute)
    def call(*arguments: P.args, **named: P.kwargs) -> Value:
        values = [each for each in arguments if isinstance(each, Value)]
        kinds = tuple((each.type, each.signed, each.lanes) for each in values)
        assert not named, "settings are passed by position"
        name, result, definitions = trace(kinds, *arguments[len(values) :])
        writer = values[0].writer
        for function, text in definitions.items():
            writer.define(function, text)
        return replace(result, writer=writer, text=writer.call(result.llvm_type, name, *map(str, values)))

    return call
