"""Tensor-core instructions. https://docs.nvidia.com/cuda/parallel-thread-execution/#warp-level-matrix-instructions

Each lane moves and computes just the elements that it holds. A GPU moves a matrix in one step for the whole warp,
so here the lanes wait for each other before and after.
"""

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from cudamagic.backends.cpu.codegen.accesses import RoutineWriter, engine_instruction
from cudamagic.backends.cpu.emitter import Emitter, instruction
from cudamagic.backends.cpu.instructions.addresses import is_shared
from cudamagic.backends.cpu.instructions.formats import FORMATS, encode, unpack
from cudamagic.backends.cpu.instructions.fragments import (
    ELEMENT_BITS,
    LANES_IN_LINE,
    LINES_IN_TILE,
    Fragment,
    elements,
    fragment,
)
from cudamagic.backends.cpu.instructions.values import Value, join, outlined, read
from cudamagic.backends.cpu.runtime.records import READS, WRITES
from cudamagic.devices.architectures import WARP_SIZE
from cudamagic.ptx.syntax import Instruction, Integer, Operand
from cudamagic.ptx.uses import items

_SHAPES = "m8n8k4 m8n8k16 m8n8k32 m8n8k128 m8n32k16 m32n8k16 m16n16k8 m16n16k16"
_SHAPES += " m16n8k4 m16n8k8 m16n8k16 m16n8k32 m16n8k64 m16n8k128 m16n8k256"
_COMMON = f"sync aligned row col {_SHAPES} {' '.join(ELEMENT_BITS)}"
_TF32_MASK = -(1 << 32 - FORMATS["tf32"].width)
ROW_BYTES = 16  # that `ldmatrix` reads in one access

Number = TypeVar("Number", int, Value)


def _lane(emitter: Emitter) -> Value:
    return Value(emitter, "i32", emitter.lane(), lanes=emitter.lanes)


def _seat(emitter: Emitter) -> tuple[Value, Value]:
    """The lane's line in a tile, and its place among that line's lanes."""
    lane = _lane(emitter)
    return lane >> 2, lane & LANES_IN_LINE - 1


def _exchange(emitter: Emitter, words: list[Value]) -> Value:
    return Value(emitter, "i32*", emitter.exchange([word.text for word in words]))


def _advance(table: Value, index: Value | int) -> Value:
    return table.new(f"getelementptr i32, {table}, i32 {index.text if isinstance(index, Value) else index}")


def _offered(table: Value, word: int, lane: Value | int, count: int = 1) -> Value:
    """`count` words of one lane, joined."""
    own = _advance(table, lane)
    return join([own.new(f"load i32, {_advance(own, (word + n) * WARP_SIZE)}", "i32") for n in range(count)])


def registers_of(emitter: Emitter, operand: Operand, held: Fragment) -> list[Value]:
    return [read(emitter, each, held.register_type) for each in items(operand)[: held.registers]]


def packed(pieces: list[Value], held: Fragment) -> list[Value]:
    """The registers that hold these pieces of a fragment."""
    count = len(pieces) // held.registers
    return [join(pieces[start : start + count]) for start in range(0, len(pieces), count)]


def fill(emitter: Emitter, operand: Operand, held: Fragment, pieces: list[Value]) -> None:
    for target, value in zip(items(operand), itertools.cycle(packed(pieces, held))):
        emitter.write(target, held.register_type, value.text)


def _load(emitter: Emitter, pointers: list[Value], width: int) -> list[Value]:
    return [Value(emitter, f"i{width}", emitter.load(each.text, f"i{width}")) for each in pointers]


def _store(emitter: Emitter, pointers: list[Value], pieces: list[Value]) -> None:
    for pointer, piece in zip(pointers, pieces, strict=True):
        emitter.store(pointer.text, piece.type, piece.text)


class Tile(NamedTuple):
    """The matrix in memory that a `wmma.load` or a `wmma.store` moves. Its rows are the parts that lie together."""

    held: Fragment
    is_loaded: bool
    lines_are_rows: bool
    address: Operand
    registers: Operand
    stride: Operand  # from one row to the next, in elements

    @classmethod
    def of(cls, operation: Instruction) -> "Tile":
        is_loaded = "load" in operation.modifiers
        matrix = next((each for each in operation.modifiers if each in ("a", "b")), "c")
        held = fragment(operation, matrix, *elements(operation))
        address, registers = operation.operands[1::-1] if is_loaded else operation.operands[:2]
        lines_are_rows = held.lines_are_rows == ("row" in operation.modifiers)
        stride, *_ = *operation.operands[2:], Integer(held.extent[lines_are_rows])
        return cls(held, is_loaded, lines_are_rows, address, registers, stride)

    @property
    def rows(self) -> int:
        return self.held.extent[not self.lines_are_rows]

    @property
    def row_bytes(self) -> int:
        return self.held.extent[self.lines_are_rows] * self.held.bits // 8

    @property
    def width(self) -> int:
        """The bits of a piece that lies together: a whole register, or else one element."""
        return self.held.register_bits if self.lines_are_rows else self.held.bits

    def indexes(self, own_line: Number, seat: Number, stride: Number) -> list[Number]:
        """The element in memory at which each of a lane's pieces starts."""
        held, found = self.held, []
        for line, place in held.places[:: self.width // held.bits]:
            along, across = own_line + line, seat * held.run + place
            found.append(along * stride + across if self.lines_are_rows else across * stride + along)
        return found


@engine_instruction("wmma", modifiers=f"{_COMMON} load store a b c d global shared shared::cta")
def move_fragment(emitter: RoutineWriter, operation: Instruction) -> None:
    tile = Tile.of(operation)
    held = tile.held
    emitter.exchange([])
    base = Value(emitter, "i64", emitter.address(tile.address, operation.space))
    stride = read(emitter, tile.stride, "u32").resize(64)
    if held.matrix != "c" and held.element == "f16":
        _check_rows(emitter, base, stride * 2)
    own_line, seat = (each.resize(64) for each in _seat(emitter))
    pointers = [base + (index * held.bits >> 3) for index in tile.indexes(own_line, seat, stride)]
    if tile.is_loaded:
        fill(emitter, tile.registers, held, _load(emitter, pointers, tile.width))
    else:
        registers = registers_of(emitter, tile.registers, held)
        _store(emitter, pointers, [piece for each in registers for piece in each.split(tile.width)])
    emitter.exchange([])


def _check_rows(emitter: RoutineWriter, base: Value, pitch: Value) -> None:
    """A GPU reads halves in pairs, or from shared memory as `ldmatrix` does. The manual asks for more alignment."""
    for row in (base, base + pitch):
        with emitter.when(is_shared(base).text):
            emitter.check_pointer(row.text, None, ROW_BYTES, READS)
        emitter.check_pointer(row.text, None, 4, READS)


def _is_integer(held: Fragment) -> bool:
    return held.element not in FORMATS


def offered_words(registers: list[Value], held: Fragment) -> list[Value]:
    """What a lane offers: integers still packed, narrow floats widened to floats, doubles in two words."""
    if held.element in FORMATS and held.bits < 32:
        return [number.resize(32).bits() for each in registers for number in unpack(each, held.element)]
    if held.element == "tf32":
        return [each & _TF32_MASK for each in registers]
    return [word for each in registers for word in each.split(32)]


def word_of(held: Fragment, line: int, place: int) -> int:
    """Where in `offered_words` an element of lane 0 is."""
    index = held.places.index((line, place))
    return index // held.run if _is_integer(held) else index * held.register_bits // 32


def line_of(offered: Callable[[int, int], Value], held: Fragment) -> list[Value]:
    """The elements of a line, in 64 bits. Single bits stay in their words.

    `offered(word, lane)` gives a word of one of the line's lanes, both counted from the line's first.
    """
    found = []
    places = [place for line, place in held.places if line == 0][:: held.run if _is_integer(held) else 1]
    for place, lane in itertools.product(places, range(LANES_IN_LINE)):
        word = join([offered(word_of(held, 0, place) + index, lane) for index in range(held.register_bits // 32)])
        if held.element == "b1":
            found.append(word.resize(64))
        elif _is_integer(held):
            found += [each.resize(64) for each in word.with_sign(held.element[0] == "s").split(held.bits)]
        else:
            found.append(word.as_float().resize(64))
    return found


class Product(NamedTuple):
    """d = a * b + c. It sums in double precision and rounds once; a tensor core keeps fewer bits."""

    d: Fragment
    a: Fragment
    b: Fragment
    c: Fragment
    logic: str  # which multiplies single bits
    saturates: bool

    @classmethod
    def of(cls, operation: Instruction) -> "Product":
        types = elements(operation)
        if len(types) == 2:  # wmma leaves f16 operands unsaid
            types[1:1] = ["f16", "f16"]
        d, a, b, c = (fragment(operation, matrix, element) for matrix, element in zip("cabc", types, strict=True))
        return cls(d, a, b, c, "xor" if "xor" in operation.modifiers else "and", "satfinite" in operation.modifiers)

    def __str__(self) -> str:
        return " ".join(map(str, self))

    def element(self, total: Value, row: list[Value], column: list[Value]) -> Value:
        for x, y in zip(row, column, strict=True):
            if total.is_float:  # the product of narrower floats is exact
                total = x.intrinsic("fma", y, total)
            else:
                total += x.apply(self.logic, y).intrinsic("ctpop") if self.a.element == "b1" else x * y
        total = total.saturate(32, signed=True) if self.saturates else total
        return encode(total, FORMATS["f16"]) if self.d.element == "f16" else total.resize(self.d.bits)


@outlined
def _element(total: Value, row: Value, column: Value, product: Product) -> Value:
    lines = (
        line_of(functools.partial(_offered, start), held) for start, held in ((row, product.a), (column, product.b))
    )
    return product.element(total, *lines)


def _line_start(table: Value, held: Fragment, line: int, offset: Value) -> Value:
    """Where line `line + offset` starts. The offset keeps it within the tile of `line`."""
    within = line % LINES_IN_TILE
    return _advance(table, (offset + within) * LANES_IN_LINE + word_of(held, line - within, 0) * WARP_SIZE)


@instruction("mma wmma", modifiers=f"{_COMMON} mma satfinite xor and popc rn", lanewise=False)
def multiply(emitter: Emitter, operation: Instruction) -> None:
    product = Product.of(operation)
    d, a, b, c = product[:4]
    of_a = offered_words(registers_of(emitter, operation.operands[1], a), a)
    table_a = _exchange(emitter, of_a + offered_words(registers_of(emitter, operation.operands[2], b), b))
    table_b = _advance(table_a, len(of_a) * WARP_SIZE)
    own_line, seat = _seat(emitter)
    results, starts = [], accumulators(registers_of(emitter, operation.operands[3], c), c)
    for (line, place), start in zip(c.places, starts, strict=True):
        along, across = (line, own_line), (place, seat * c.run)
        row, column = (along, across) if c.lines_are_rows else (across, along)
        results.append(_element(start, _line_start(table_a, a, *row), _line_start(table_b, b, *column), product))
    fill(emitter, operation.operands[0], d, results)


def accumulators(registers: list[Value], held: Fragment) -> list[Value]:
    if held.element == "f16":
        return [number for each in registers for number in unpack(each, "f16")]
    return [(each.with_sign() if _is_integer(held) else each.as_float()).resize(64) for each in registers]


@engine_instruction("ldmatrix stmatrix", types=["b16"], modifiers="sync aligned m8n8 x1 x2 x4 trans shared shared::cta")
def move_by_rows(emitter: RoutineWriter, operation: Instruction) -> None:
    """Lane 8i + r gives the address of row r of matrix i."""
    loads = operation.opcode == "ldmatrix"
    registers, address = operation.operands if loads else reversed(operation.operands)
    own_row = Value(emitter, "i64", emitter.address(address, operation.space))
    with emitter.when((_lane(emitter) < LINES_IN_TILE * len(items(registers))).text):
        emitter.check_pointer(own_row.text, None, ROW_BYTES, READS if loads else WRITES)
    table = _exchange(emitter, own_row.split(32))
    line, seat = _seat(emitter)
    transposed = "trans" in operation.modifiers
    places = [(seat * 2, line), (seat * 2 + 1, line)] if transposed else [(line, seat * 2)]
    width = 32 // len(places)
    for matrix, register in enumerate(items(registers)):
        pointers = [
            _offered(table, 0, row + LINES_IN_TILE * matrix, 2) + (column * 2).resize(64) for row, column in places
        ]
        if loads:
            emitter.write(register, "b32", join(_load(emitter, pointers, width)).text)
        else:
            _store(emitter, pointers, read(emitter, register, "b32").split(width))
    emitter.exchange([])


@instruction("movmatrix", types=["b16"], modifiers="sync aligned m8n8 trans", lanewise=False)
def transpose(emitter: Emitter, operation: Instruction) -> None:
    table = _exchange(emitter, [read(emitter, operation.operands[1], "b32")])
    line, seat = _seat(emitter)
    words = [_offered(table, 0, (seat * 2 + step) * LANES_IN_LINE + (line >> 1)) for step in range(2)]
    emitter.write(operation.operands[0], "b32", join([(word >> (line & 1) * 16).resize(16) for word in words]).text)
