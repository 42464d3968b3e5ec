"""Tensor-core instructions. https://docs.nvidia.com/cuda/parallel-thread-execution/#warp-level-matrix-instructions

Each lane moves and computes just the elements that it holds. A GPU moves a matrix in one step for the whole warp,
so here the lanes wait for each other before and after.
"""

import itertools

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
from cudamagic.ptx.syntax import Instruction, Operand
from cudamagic.ptx.uses import items

_SHAPES = "m8n8k4 m8n8k16 m8n8k32 m8n8k128 m8n32k16 m32n8k16 m16n16k8 m16n16k16"
_SHAPES += " m16n8k4 m16n8k8 m16n8k16 m16n8k32 m16n8k64 m16n8k128 m16n8k256"
_COMMON = f"sync aligned row col {_SHAPES} {' '.join(ELEMENT_BITS)}"
_TF32_MASK = -(1 << 32 - FORMATS["tf32"].width)
_ROW_BYTES = 16  # that `ldmatrix` reads in one access


def _lane(emitter: Emitter) -> Value:
    return Value(emitter, "i32", emitter.lane())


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


def _registers(emitter: Emitter, operand: Operand, held: Fragment) -> list[Value]:
    return [read(emitter, each, held.register_type) for each in items(operand)[: held.registers]]


def _fill(emitter: Emitter, operand: Operand, held: Fragment, pieces: list[Value]) -> None:
    count = len(pieces) // held.registers
    registers = [join(pieces[start : start + count]) for start in range(0, len(pieces), count)]
    for target, value in zip(items(operand), itertools.cycle(registers)):
        emitter.write(target, held.register_type, value.text)


def _load(emitter: Emitter, pointers: list[Value], width: int) -> list[Value]:
    return [Value(emitter, f"i{width}", emitter.load(each.text, f"i{width}")) for each in pointers]


def _store(emitter: Emitter, pointers: list[Value], pieces: list[Value]) -> None:
    for pointer, piece in zip(pointers, pieces, strict=True):
        emitter.store(pointer.text, piece.type, piece.text)


@engine_instruction("wmma", modifiers=f"{_COMMON} load store a b c d global shared shared::cta")
def move_fragment(emitter: RoutineWriter, operation: Instruction) -> None:
    loads = "load" in operation.modifiers
    matrix = next((each for each in operation.modifiers if each in ("a", "b")), "c")
    held = fragment(operation, matrix, *elements(operation))
    emitter.exchange([])
    address, registers = operation.operands[1::-1] if loads else operation.operands[:2]
    contiguous = held.lines_are_rows == ("row" in operation.modifiers)
    base = Value(emitter, "i64", emitter.address(address, operation.space))
    stride = base.like(held.extent[contiguous])
    if len(operation.operands) > 2:
        stride = read(emitter, operation.operands[2], "u32").resize(64)
    if matrix != "c" and held.element == "f16":
        _check_rows(emitter, base, stride * 2)
    width = held.register_bits if contiguous else held.bits  # whole registers, or else single elements
    pointers = [base + (index * held.bits >> 3) for index in _indexes(emitter, held, stride, contiguous, width)]
    if loads:
        _fill(emitter, registers, held, _load(emitter, pointers, width))
    else:
        pieces = [piece for each in _registers(emitter, registers, held) for piece in each.split(width)]
        _store(emitter, pointers, pieces)
    emitter.exchange([])


def _check_rows(emitter: RoutineWriter, base: Value, pitch: Value) -> None:
    """A GPU reads halves in pairs, or from shared memory as `ldmatrix` does. The manual asks for more alignment."""
    for row in (base, base + pitch):
        with emitter.when(is_shared(base).text):
            emitter.check_pointer(row.text, None, _ROW_BYTES, READS)
        emitter.check_pointer(row.text, None, 4, READS)


def _indexes(emitter: Emitter, held: Fragment, stride: Value, contiguous: bool, width: int) -> list[Value]:
    """The element in memory at which each of the lane's pieces of `width` bits starts."""
    line_step, place_step = (stride, 1) if contiguous else (1, stride)
    own_line, seat = (each.resize(64) for each in _seat(emitter))
    return [
        (own_line + line) * line_step + (seat * held.run + place) * place_step
        for line, place in held.places[:: width // held.bits]
    ]


def _is_integer(held: Fragment) -> bool:
    return held.element not in FORMATS


def _words(emitter: Emitter, operand: Operand, held: Fragment) -> list[Value]:
    """What a lane offers: integers still packed, narrow floats widened to floats, doubles in two words."""
    registers = _registers(emitter, operand, held)
    if held.element in FORMATS and held.bits < 32:
        return [number.resize(32).bits() for each in registers for number in unpack(each, held.element)]
    if held.element == "tf32":
        return [each & _TF32_MASK for each in registers]
    return [word for each in registers for word in each.split(32)]


def _word_of(held: Fragment, line: int, place: int) -> int:
    """Where in `_words` an element of lane 0 is."""
    index = held.places.index((line, place))
    return index // held.run if _is_integer(held) else index * held.register_bits // 32


def _line(start: Value, held: Fragment) -> list[Value]:
    """The elements of the line whose first word is at `start`, in 64 bits. Single bits stay in their words."""
    found = []
    places = [place for line, place in held.places if line == 0][:: held.run if _is_integer(held) else 1]
    for place, lane in itertools.product(places, range(LANES_IN_LINE)):
        word = _offered(start, _word_of(held, 0, place), lane, held.register_bits // 32)
        if held.element == "b1":
            found.append(word.resize(64))
        elif _is_integer(held):
            found += [each.resize(64) for each in word.with_sign(held.element[0] == "s").split(held.bits)]
        else:
            found.append(word.as_float().resize(64))
    return found


@outlined
def _dot(total: Value, row: Value, column: Value, a: Fragment, b: Fragment, logic: str) -> Value:
    for x, y in zip(_line(row, a), _line(column, b), strict=True):
        if a.element == "f64":
            total = x.intrinsic("fma", y, total)
        else:
            total += x.apply(logic, y).intrinsic("ctpop") if a.element == "b1" else x * y
    return total


def _line_start(table: Value, held: Fragment, line: int, offset: Value) -> Value:
    """Where line `line + offset` starts. The offset keeps it within the tile of `line`."""
    within = line % LINES_IN_TILE
    return _advance(table, (offset + within) * LANES_IN_LINE + _word_of(held, line - within, 0) * WARP_SIZE)


@instruction("mma wmma", modifiers=f"{_COMMON} mma satfinite xor and popc rn")
def multiply(emitter: Emitter, operation: Instruction) -> None:
    """Sums in double precision and rounds once. A tensor core keeps fewer bits, so the last ones can differ."""
    types = elements(operation)
    if len(types) == 2:  # wmma leaves f16 operands unsaid
        types[1:1] = ["f16", "f16"]
    d, a, b, c = (fragment(operation, matrix, element) for matrix, element in zip("cabc", types, strict=True))
    of_a = _words(emitter, operation.operands[1], a)
    table_a = _exchange(emitter, of_a + _words(emitter, operation.operands[2], b))
    table_b = _advance(table_a, len(of_a) * WARP_SIZE)
    own_line, seat = _seat(emitter)
    logic = "xor" if "xor" in operation.modifiers else "and"
    results = []
    for (line, place), start in zip(c.places, _accumulators(emitter, operation.operands[3], c), strict=True):
        along, across = (line, own_line), (place, seat * c.run)
        row, column = (along, across) if c.lines_are_rows else (across, along)
        total = _dot(start, _line_start(table_a, a, *row), _line_start(table_b, b, *column), a, b, logic)
        if "satfinite" in operation.modifiers:
            total = total.saturate(32, signed=True)
        results.append(encode(total, FORMATS["f16"]) if d.element == "f16" else total.resize(d.bits))
    _fill(emitter, operation.operands[0], d, results)


def _accumulators(emitter: Emitter, operand: Operand, held: Fragment) -> list[Value]:
    registers = _registers(emitter, operand, held)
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
        emitter.check_pointer(own_row.text, None, _ROW_BYTES, READS if loads else WRITES)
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


@instruction("movmatrix", types=["b16"], modifiers="sync aligned m8n8 trans")
def transpose(emitter: Emitter, operation: Instruction) -> None:
    table = _exchange(emitter, [read(emitter, operation.operands[1], "b32")])
    line, seat = _seat(emitter)
    words = [_offered(table, 0, (seat * 2 + step) * LANES_IN_LINE + (line >> 1)) for step in range(2)]
    emitter.write(operation.operands[0], "b32", join([(word >> (line & 1) * 16).resize(16) for word in words]).text)
