"""Tensor-core instructions for a whole warp. They give the same bits as `instructions/matrix.py`."""

import functools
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


@outlined
def _product(of_a: Value, of_b: Value, of_c: Value, product: matrix.Product) -> Value:
    """Each operand, and the result, is the registers of a fragment one after another."""
    words = {held: matrix.offered_words(_rows(whole), held) for held, whole in ((product.a, of_a), (product.b, of_b))}

    @functools.cache
    def line(held: Fragment, number: int, offsets: tuple[int, ...]) -> list[Value]:
        """For each lane, the elements of line `number + offsets[lane]`, which is in the tile of line `number`."""
        within = number % LINES_IN_TILE
        first = matrix.word_of(held, number - within, 0)
        starts = [(offset + within) * LANES_IN_LINE for offset in offsets]
        return matrix.line_of(lambda word, lane: words[held][first + word].pick(each + lane for each in starts), held)

    c, results = product.c, []
    for (number, place), start in zip(c.places, matrix.accumulators(_rows(of_c), c), strict=True):
        along = number, tuple(own_line for own_line, _ in _SEATS)
        across = place, tuple(seat * c.run for _, seat in _SEATS)
        row, column = (along, across) if c.lines_are_rows else (across, along)
        results.append(product.element(start, line(product.a, *row), line(product.b, *column)))
    return concatenated(matrix.packed(results, product.d))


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
    pieces, numbers = (
        concatenated([part for each in registers for part in each.split(tile.width)]),
        _piece_numbers(tile),
    )
    in_order, count = sorted(range(pieces.lanes), key=numbers.__getitem__), pieces.lanes // len(groups)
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
