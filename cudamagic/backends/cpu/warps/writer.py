"""Writes the IR of a warp's instructions: its registers, and the arithmetic that each lane does by itself."""

import contextlib
import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from cudamagic.backends.cpu.codegen.accesses import RoutineWriter
from cudamagic.backends.cpu.codegen.layout import Layout, Origin, pointer_prefix
from cudamagic.backends.cpu.codegen.special import CLOCKS, LANE_MASKS
from cudamagic.backends.cpu.codegen.writer import LIKELY, SINK
from cudamagic.backends.cpu.emitter import LLVM_TYPES, Unsupported
from cudamagic.backends.cpu.instructions.values import Value, read, select, vector_type
from cudamagic.backends.cpu.runtime import records
from cudamagic.backends.cpu.warps.schedule import Schedule
from cudamagic.backends.cpu.warps.shapes import UNIFORM, VARYING, Shape, Shapes, may_bend
from cudamagic.backends.cpu.warps.vectors import Lanes, constants, to_bits, to_flags
from cudamagic.devices.architectures import WARP_SIZE
from cudamagic.model.launch import Dim3
from cudamagic.ptx.analysis.inlining import Routine
from cudamagic.ptx.syntax import BITS, Instruction, Integer, Memory, Negated, Operand, Register, Symbol
from cudamagic.ptx.uses import results

T = TypeVar("T")

GIVE_UP = "give_up"
"""The label of the code that ends the launch, so that it is undone and run one thread at a time."""


def all_of(conditions: Iterable[Value]) -> Value:
    return functools.reduce(operator.and_, conditions)


def as_type(value: Value, llvm_type: str, signed: bool = False) -> Value:
    """The same bits in another type, cut or extended if it is not as wide."""
    if value.type == llvm_type:
        return value
    resized = value.bits().with_sign(signed).resize(Value(value.writer, llvm_type, "").width)
    return resized if llvm_type[0] == "i" else resized.as_float()


class WarpWriter(RoutineWriter):
    """Runs a handler once on vectors of all lanes, or once on the scalar bases of each run of lanes.

    `%thread` is the warp's first thread. What the registers of inactive lanes come to hold is never used.
    """

    def __init__(self, layout: Layout, routine: Routine, block: Dim3) -> None:
        super().__init__(layout, routine, inlines_checks=True)
        self.block_size = block
        self.schedule = Schedule(routine.statements)
        self.shapes = Shapes(self.schedule, self.flow, block)
        self.basic_block = self.schedule.order[0]
        self.present = self.word(records.ALL_LANES)  # a bit for each lane that lies within the block
        self.active = self.present  # for each that runs the basic block
        self.elsewhere = self.word(0)  # and for each other lane that has not returned
        self.held: dict[Register, Lanes] = {}  # what the basic block has read or set so far
        self.blended: set[Register] = set()  # those that it sets while waiting lanes still need their old values
        self.variables: dict[str, str] = {}  # the type of each stack slot, which starts at 0 for each warp
        self._first = 0
        self._further: Value | None = None
        self._results: dict[Operand, Value] = {}

    def word(self, value: str | int) -> Value:
        return Value(self, "i32", str(value))

    def long(self, value: str | int) -> Value:
        return Value(self, "i64", str(value))

    def active_in(self, first: int, run: int) -> Value:
        """A bit for each lane of a run."""
        return (self.active >> first).resize(run)

    @contextlib.contextmanager
    def only(self, lanes: Value | int) -> Iterator[None]:
        """Leaves the other lanes out of the accesses that are written meanwhile."""
        before = self.active
        self.active = before & lanes
        yield
        self.active = before

    def go_on_if(self, condition: Value, otherwise: str = GIVE_UP) -> None:
        passed = self.name("b")
        self.do(f"br {condition}, label %{passed}, label %{otherwise}, {LIKELY}")
        self.enter(passed)

    def owned(self, pointer: int) -> str:
        """All lanes have the same pointer to a local variable, so `Survey` refuses code that hands one to another."""
        return str(pointer)

    def give_up_if_any(self, flags: Value) -> None:
        """Only active lanes count."""
        self.go_on_if((to_bits(flags) & self.active).equals(0))

    # Stack slots, which LLVM turns into its own registers.

    def get_variable(self, name: str, type_: str, lanes: int = 1) -> Value:
        whole = self.variables[name] = vector_type(type_, lanes)
        return Value(self, type_, self.value(f"load {whole}, {whole}* {name}"), lanes=lanes)

    def set_variable(self, name: str, value: Value) -> None:
        self.variables[name] = value.llvm_type
        self.do(f"store {value}, {value.llvm_type}* {name}")

    def slots_of(self, register: Register) -> list[tuple[str, str, int]]:
        """The name, element type and length of each. A predicate that varies is kept as a word of bits."""
        shape, name, type_ = self.shapes.of(register), self.slot(register), LLVM_TYPES[register.type]
        if shape == VARYING:
            return [(name, "i32", 1) if type_ == "i1" else (name, type_, WARP_SIZE)]
        return [(f"{name}.{first}", type_, 1) for first in shape.firsts]

    def spill(self, register: Register, *, blends: bool) -> None:
        """Keeps a register for later basic blocks. With `blends`, inactive lanes keep their old values."""
        for slot, part in zip(self.slots_of(register), self.held[register].parts, strict=True):
            is_bits = part.type == "i1" and part.lanes > 1
            value = to_bits(part) if is_bits else as_type(part, slot[1])
            if blends:
                old = self.get_variable(*slot)
                value = old ^ (old ^ value) & self.active if is_bits else select(to_flags(self.active), value, old)
            self.set_variable(slot[0], value)

    # Registers.

    def lanes_of(self, register: Register) -> Lanes:
        if register not in self.held:
            shape, parts = self.shapes.of(register), [self.get_variable(*each) for each in self.slots_of(register)]
            is_bits = shape == VARYING and register.type == "pred"
            self.held[register] = Lanes(shape, [to_flags(parts[0])] if is_bits else parts)
        return self.held[register]

    def assign(self, operand: Operand, type_: str, value: Lanes) -> None:
        if operand == SINK:
            return
        if not isinstance(operand, Register):
            raise Unsupported
        value = Lanes(value.shape, [self._fitted(operand, type_, part) for part in value.parts])
        is_known = operand in self.flow.definitions  # unlike the carry flag
        self.held[operand] = value.reshaped(self.shapes.of(operand)) if is_known else value

    def _fitted(self, register: Register, type_: str, value: Value) -> Value:
        width = BITS[register.type]
        return value if width == value.width else as_type(value, f"i{width}", signed=type_[0] == "s")

    def read(self, operand: Operand, type_: str) -> str:
        if isinstance(operand, Negated):
            return (~read(self, operand.predicate, "pred")).text
        if operand in self._results:
            value = self._results[operand]
        elif (constant := self.shapes.constant(operand)) is not None:
            value = self._scalar(Integer(constant), type_)
        elif isinstance(operand, Register):
            lanes = self.lanes_of(operand)
            value = lanes.vector() if self.lanes > 1 else lanes.at(self._first, self._further)
        elif isinstance(operand, Symbol) and operand.name.startswith(("%tid", "%lane")):
            value = self._per_thread(operand.name)
        else:
            value = self._scalar(operand, type_)
        return as_type(value, LLVM_TYPES[type_]).text

    def _scalar(self, operand: Operand, type_: str) -> Value:
        if isinstance(operand, Symbol) and operand.name in CLOCKS:
            raise Unsupported
        return Value(self, LLVM_TYPES[type_], super().read(operand, type_)).repeated(self.lanes)

    def _per_thread(self, name: str) -> Value:
        lane, block = self.lane_numbers(), self.block_size
        if name == "%laneid":
            return lane
        if name in LANE_MASKS:
            bit, less, flip = LANE_MASKS[name]
            return ((lane.like(bit) << lane) - less) ^ flip
        axis = "xyz".index(name[-1])
        index = (self.long("%thread").resize(32).repeated(self.lanes) + lane).apply("udiv", math.prod(block[:axis]))
        return index.apply("urem", block[axis]) if math.prod(block[axis + 1 :]) > 1 else index

    def lane_numbers(self) -> Value:
        if self.lanes > 1:
            return constants(self, 32, range(WARP_SIZE))
        return self.word(self._first) if self._further is None else self._further + self._first

    def lane(self) -> str:
        return self.lane_numbers().text

    def write(self, operand: Operand, type_: str, value: str) -> None:
        if isinstance(operand, Register):
            self._results[operand] = self._fitted(
                operand, type_, Value(self, LLVM_TYPES[type_], value, lanes=self.lanes)
            )
        elif operand != SINK:
            raise Unsupported

    # Running handlers.

    @contextlib.contextmanager
    def focus(self, lanes: int, first: int = 0, further: Value | None = None) -> Iterator[dict[Operand, Value]]:
        """Handlers compute on all lanes, or on the one `further` on from `first`. Yields what they write."""
        before = self.lanes, self._first, self._further, self._results
        self.lanes, self._first, self._further, self._results = lanes, first, further, {}
        try:
            yield self._results
        finally:
            self.lanes, self._first, self._further, self._results = before

    def by_parts(self, shape: Shape, compute: Callable[[], T]) -> list[T]:
        found = []
        for lanes, first in [(WARP_SIZE, 0)] if shape == VARYING else [(1, first) for first in shape.firsts]:
            with self.focus(lanes, first):
                found.append(compute())
        return found

    def vector(self, operand: Operand, type_: str) -> Value:
        with self.focus(WARP_SIZE):
            return read(self, operand, type_)

    def compute(self, step: Instruction, handler: Callable[[Instruction], None] | None = None) -> None:
        """Emits an instruction that `handler`, or else the opcode table, computes with `read` and `write`."""
        shape = self.shapes.result(step)
        known = (self.shapes.constant(each) for each in step.operands[1:])
        sources = (
            each if value is None else Integer(value) for each, value in zip(step.operands[1:], known, strict=True)
        )
        folded = step._replace(operands=(*step.operands[:1], *sources))

        def run() -> dict[Operand, Value]:
            (handler or self.execute)(folded)
            return self._results

        if shape != VARYING and may_bend(step) and any(self.shapes.of(each).stride for each in step.operands[1:]):
            parts = [self._if_straight(folded, shape, first) for first in shape.firsts]
            self.assign(step.operands[0], "b64", Lanes(shape, parts))
            return
        written = self.by_parts(shape, run)
        for register in written[0]:
            self.assign(register, "b64", Lanes(shape, [each[register] for each in written]))

    def _if_straight(self, step: Instruction, shape: Shape, first: int) -> Value:
        """A run's base, provided that the results at its two ends lie on one line.

        An unsigned index often wraps in lanes that an `if` has left out, so then the ends are the active ones.
        """
        ends, is_idle = [self.word(0), self.word(shape.run - 1)], self.active_in(first, shape.run).equals(0)
        if step.types[-1][0] != "s":
            active, is_defined = self.active_in(first, shape.run).resize(32), Value(self, "i1", "false")
            ends = [active.intrinsic("cttz", is_defined), 31 - active.intrinsic("ctlz", is_defined)]
        bases = []
        for end in ends:
            with self.focus(1, first, end) as written:
                self.execute(step)
            result = written[results(step)[0]]
            bases.append(result - end.resize(result.width) * shape.stride)
        is_straight = bases[0].equals(bases[1])
        self.go_on_if(
            is_straight | is_idle if step.types[-1][0] != "s" or step.opcode in ("div", "rem") else is_straight
        )
        return bases[0]

    def check_divisor(self, is_zero: str) -> None:
        flags = Value(self, "i1", is_zero, lanes=self.lanes)
        if self.lanes > 1:
            self.give_up_if_any(flags)
        else:
            self.go_on_if(~flags | self.active_in(self._first, self.shapes.result(self.instruction).run).equals(0))

    # Addresses.

    def generic(self, address: str, space: str | None, origin: Origin | None) -> str:
        value = Value(self, "i64", address, lanes=self.lanes)
        if space != "shared":
            return address
        if origin and origin.space == records.SHARED:
            return (value + pointer_prefix(origin)).text
        number = (value >> records.SHARED_NUMBER_SHIFT) & 0xFF
        return (value | number << records.NUMBER_SHIFT | records.ORIGIN).text

    def address(self, operand: Operand, space: str | None) -> str:
        if not isinstance(operand, Memory) or not operand.base:
            raise Unsupported
        origin, address = self.flow.origin(operand), read(self, operand.base, "b64") + operand.offset
        if isinstance(operand.base, Symbol) and origin and origin.space == records.SHARED:
            space = "shared"
        return self.generic((address & 0xFFFFFFFF if space == "shared" else address).text, space, origin)

    def pointers(self, operand: Operand, space: str | None) -> Lanes:
        shape = self.shapes.of(operand)
        return Lanes(
            shape, self.by_parts(shape, lambda: Value(self, "i64", self.address(operand, space), lanes=self.lanes))
        )

    def uniform(self, operand: Operand, type_: str) -> Value:
        return self.by_parts(UNIFORM, lambda: read(self, operand, type_))[0]
