"""Tensor-core instructions for a whole warp. They give the same bits as `instructions/matrix.py`."""

import functools
from collections.abc import Callable

from cudamagic.backends.cpu.emitter import Unsupported
from cudamagic.backends.cpu.instructions import matrix
from cudamagic.backends.cpu.instructions.fragments import LANES_IN_LINE, LINES_IN_TILE, Fragment
from cudamagic.backends.cpu.instructions.values import Value, join, outlined
from cudamagic.backends.cpu.warps.accesses import AccessWriter
from cudamagic.backends.cpu.warps.collectives import WHOLE_WARP, meet
from cudamagic.backends.cpu.warps.shapes import VARYING
from cudamagic.backends.cpu.warps.vectors import Lanes, concatenated, constants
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
    if "mma" in step.modifiers:
        _multiply(e, step)
        return
    _meet_all(e)
    with e.focus(WARP_SIZE) as written:
        matrix.move_pieces(e, step, lambda base, pitch: _check_rows(e, base | pitch))
    for register, value in written.items():
        e.assign(register, "b32", Lanes(VARYING, [value]))
    meet(e, WHOLE_WARP)


def _check_rows(e: AccessWriter, addresses: Value) -> None:
    """Rows of halves that are not aligned as `ldmatrix` needs are left to the single threads to judge."""
    e.give_up_if_any((addresses & matrix.ROW_BYTES - 1) > 0)


def _load_by_rows(e: AccessWriter, step: Instruction) -> None:
    """Lane 8i + r gives the address of row r of matrix i."""
    if step.types != ("b16",) or "m8n8" not in step.modifiers:
        raise Unsupported
    _meet_all(e)
    rows, transposed = e.pointers(step.operands[1], step.space).vector(), "trans" in step.modifiers
    width = 16 if transposed else 32
    for index, register in enumerate(items(step.operands[0])):
        first, pieces = LINES_IN_TILE * index, []
        _check_rows(e, rows.pick(first + line for line, _ in _SEATS))
        for half in range(32 // width):
            places = [(seat * 2 + half, line) if transposed else (line, seat * 2) for line, seat in _SEATS]
            pointers = rows.pick(first + row for row, _ in places) + constants(e, 64, (2 * at for _, at in places))
            pieces.append(Value(e, f"i{width}", e.load(pointers.text, f"i{width}"), lanes=WARP_SIZE))
        e.assign(register, "b32", Lanes(VARYING, [join(pieces)]))
    meet(e, WHOLE_WARP)


HANDLERS: dict[str, Callable[[AccessWriter, Instruction], None]] = {
    "mma": _multiply,
    "wmma": _fragment_instruction,
    "ldmatrix": _load_by_rows,
}
