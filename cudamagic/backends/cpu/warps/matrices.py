"""Tensor-core instructions for a whole warp. They give the same bits as `instructions/matrix.py`."""

from collections.abc import Callable

from cudamagic.backends.cpu.emitter import Unsupported
from cudamagic.backends.cpu.instructions import matrix
from cudamagic.backends.cpu.instructions.fragments import LANES_IN_LINE, LINES_IN_TILE, Fragment
from cudamagic.backends.cpu.instructions.values import Value, join, outlined
from cudamagic.backends.cpu.warps.accesses import AccessWriter
from cudamagic.backends.cpu.warps.collectives import WHOLE_WARP, meet
from cudamagic.backends.cpu.warps.shapes import SHORTEST_RUN, VARYING, Shape
from cudamagic.backends.cpu.warps.vectors import Lanes, concatenated, constants, load
from cudamagic.devices.architectures import WARP_SIZE
from cudamagic.ptx.syntax import Instruction
from cudamagic.ptx.uses import items

_SEATS = [divmod(lane, LANES_IN_LINE) for lane in range(WARP_SIZE)]  # each lane's line in a tile, and its place there


def _meet_all(e: AccessWriter) -> None:
    e.go_on_if(e.active.equals(-1))
    meet(e, WHOLE_WARP)


def _rows(whole: Value) -> list[Value]:
    return [whole.pick(range(start, start + WARP_SIZE)) for start in range(0, whole.lanes, WARP_SIZE)]


def _lines(registers: Value, held: Fragment) -> list[Value]:
    """For each step along k, a vector with that element of every line."""
    words = concatenated(matrix.offered_words(_rows(registers), held))
    tiles = (divmod(line, LINES_IN_TILE) for line in range(held.extent[0]))
    starts = [matrix.word_of(held, top * LINES_IN_TILE, 0) * WARP_SIZE + line * LANES_IN_LINE for top, line in tiles]
    return matrix.line_of(lambda word, lane: words.pick(each + word * WARP_SIZE + lane for each in starts), held)


@outlined
def _product(of_a: Value, of_b: Value, of_c: Value, product: matrix.Product) -> Value:
    """Each operand, and the result, is the registers of a fragment one after another. It is computed row by row."""
    c, left, right = product.c, _lines(of_a, product.a), _lines(of_b, product.b)
    seats = [(line + own_line, place + seat * c.run) for line, place in c.places for own_line, seat in _SEATS]
    numbers = [line * c.n + place if c.lines_are_rows else place * c.n + line for line, place in seats]
    starts = concatenated(matrix.accumulators(_rows(of_c), c)).pick(_inverse(numbers))
    rows = [
        product.element(starts.pick(range(row * c.n, (row + 1) * c.n)), [x.pick([row] * c.n) for x in left], right)
        for row in range(c.m)
    ]
    return concatenated(matrix.packed(_rows(concatenated(rows).pick(numbers)), product.d))


def _inverse(permutation: list[int]) -> list[int]:
    return sorted(range(len(permutation)), key=permutation.__getitem__)


def _multiply(e: AccessWriter, step: Instruction) -> None:
    product = matrix.Product.of(step)
    _meet_all(e)
    with e.focus(WARP_SIZE):
        pairs = zip(step.operands[1:], (product.a, product.b, product.c), strict=False)
        a, b, c = (concatenated(matrix.registers_of(e, operand, held)) for operand, held in pairs)
    for target, value in zip(items(step.operands[0]), _rows(_product(a, b, c, product)), strict=True):
        e.assign(target, product.d.register_type, Lanes(VARYING, [value]))


def _fragment_instruction(e: AccessWriter, step: Instruction) -> None:
    """Each row of the tile is one run of lanes. Which lanes they are is no matter, as all meet before and after."""
    if "mma" in step.modifiers:
        _multiply(e, step)
        return
    tile = matrix.Tile.of(step)
    _meet_all(e)
    base = _common(e, e.pointers(tile.address, step.space))
    stride = _common(e, Lanes(VARYING, [e.vector(tile.stride, "u32")]))
    pitch = stride.resize(64) * tile.held.bits >> 3
    e.go_on_if(((base | pitch) & matrix.ROW_BYTES - 1).equals(0))
    if not tile.is_loaded:
        e.go_on_if(pitch >= tile.row_bytes)
    shape = Shape(SHORTEST_RUN, tile.row_bytes // SHORTEST_RUN)
    at_once = len(shape.firsts)
    groups = [
        Lanes(shape, [base + pitch * (first + row) for row in range(at_once)]) for first in range(0, tile.rows, at_once)
    ]
    (_load_tile if tile.is_loaded else _store_tile)(e, tile, groups)
    meet(e, WHOLE_WARP)


def _common(e: AccessWriter, values: Lanes) -> Value:
    """What all lanes must agree on."""
    if values.shape.is_uniform:
        return values.parts[0]
    first = values.vector().pick([0])
    e.give_up_if_any(~values.vector().equals(first.repeated(WARP_SIZE)))
    return first


def _piece_numbers(tile: matrix.Tile) -> list[int]:
    """Where each lane's first piece lies among the pieces of the tile's rows, then each one's second, and so on."""
    length = tile.held.extent[tile.lines_are_rows]
    by_lane = [tile.indexes(line, seat, length) for line, seat in _SEATS]
    return [index * tile.held.bits // tile.width for piece in zip(*by_lane, strict=True) for index in piece]


def _load_tile(e: AccessWriter, tile: matrix.Tile, groups: list[Lanes]) -> None:
    type_, count = f"i{tile.width}", tile.row_bytes * 8 // tile.width
    rows = [load(place, type_, count) for each in groups for place in e.places(each, each.shape.stride)]
    with e.focus(WARP_SIZE) as written:
        matrix.fill(e, tile.registers, tile.held, _rows(concatenated(rows).pick(_piece_numbers(tile))))
    for register, value in written.items():
        e.assign(register, "b32", Lanes(VARYING, [value]))


def _store_tile(e: AccessWriter, tile: matrix.Tile, groups: list[Lanes]) -> None:
    with e.focus(WARP_SIZE):
        registers = matrix.registers_of(e, tile.registers, tile.held)
    pieces = concatenated([part for each in registers for part in each.split(tile.width)])
    in_order, count = _inverse(_piece_numbers(tile)), pieces.lanes // len(groups)
    for index, each in enumerate(groups):
        data = pieces.pick(in_order[index * count :][:count])
        if count < WARP_SIZE:  # each lane stores half a register
            data = Value(e, "i16", e.value(f"bitcast {data} to <{WARP_SIZE} x i16>"), lanes=WARP_SIZE)
        e.store_in_order(each, data)


def _load_by_rows(e: AccessWriter, step: Instruction) -> None:
    """Lane 8i + r gives the address of row r of matrix i, and here loads that row."""
    if step.types != ("b16",) or "m8n8" not in step.modifiers:
        raise Unsupported
    _meet_all(e)
    targets = items(step.operands[0])
    with e.only((1 << LINES_IN_TILE * len(targets)) - 1):
        loaded = e.load_values(e.pointers(step.operands[1], step.space), "i32", LANES_IN_LINE)
    words = concatenated([each.vector() for each in loaded])
    for index, register in enumerate(targets):
        first = LINES_IN_TILE * index
        if "trans" in step.modifiers:
            shifts = constants(e, 32, (line % 2 * 16 for line, _ in _SEATS))
            pairs = ([line // 2 * WARP_SIZE + first + seat * 2 + half for line, seat in _SEATS] for half in range(2))
            value = join([(words.pick(each) >> shifts).resize(16) for each in pairs])
        else:
            value = words.pick(seat * WARP_SIZE + first + line for line, seat in _SEATS)
        e.assign(register, "b32", Lanes(VARYING, [value]))
    meet(e, WHOLE_WARP)


HANDLERS: dict[str, Callable[[AccessWriter, Instruction], None]] = {
    "mma": _multiply,
    "wmma": _fragment_instruction,
    "ldmatrix": _load_by_rows,
}
