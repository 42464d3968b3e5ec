"""Fuses the products and sums of the `-G` build where the optimised build does, so that floats get a GPU's bits.

The compiler makes an `fma` of most. The assembler then fuses a `mul` and an `add` or `sub` that name no rounding mode,
if they are in one basic block and the product has no other kind of use. Statements are matched by line and column.
"""

import functools
from collections.abc import Container, Iterator
from typing import NamedTuple

from cudamagic.ptx.analysis.calls import reached
from cudamagic.ptx.analysis.control_flow import basic_blocks, live_registers
from cudamagic.ptx.analysis.definitions import DefUse
from cudamagic.ptx.analysis.inlining import Routine
from cudamagic.ptx.parser import parse
from cudamagic.ptx.syntax import Function, Instruction, Label, Module, Operand, Register

_LONGEST_CHAIN = 8  # of moves

_Place = tuple[str, int, int]  # a file, a line and a column


class _Product(NamedTuple):
    step: Instruction
    is_negated: bool


def _is_unrounded(step: Instruction, *opcodes: str) -> bool:
    return step.opcode in opcodes and set(step.modifiers) - {"ftz"} in ({"f32"}, {"f64"}) and not step.guard


def _place(module: Module, step: Instruction) -> _Place | None:
    at = step.location
    return (module.files.get(at.file, ""), at.line, at.column) if at and at.line else None


def _product_in(flow: DefUse, operand: Operand, maybe_unset: Container[Operand] = ()) -> _Product | None:
    """The multiplication whose latest result an operand holds.

    A register that is not set on every way to its use may hold an older one, from an earlier round of a loop.
    """
    is_negated = False
    for _ in range(_LONGEST_CHAIN):
        step = flow.only_definition(operand)
        if step is None or step.guard or step.operands[0] != operand or operand in maybe_unset:
            return None
        if _is_unrounded(step, "mul"):
            return _Product(step, is_negated)
        if step.opcode != "mov" and not _is_unrounded(step, "neg"):
            return None
        operand, is_negated = step.operands[1], is_negated != (step.opcode == "neg")
    return None


@functools.lru_cache(maxsize=8)
def _fused_places(optimised: str, kernel: str) -> frozenset[_Place | None]:
    module, found = parse(optimised), set()
    for function in reached(module, module.functions[kernel]) if kernel in module.functions else ():
        flow = DefUse(function.instructions)
        for block in basic_blocks(function.body.statements):
            own = set(map(id, block.instructions))
            for step in block.instructions:
                products = (_product_in(flow, each) for each in step.operands[1:] if _is_unrounded(step, "add", "sub"))
                uses = (flow.users(each.step) for each in products if each and id(each.step) in own)
                if step.opcode == "fma" or any(
                    all(_is_unrounded(user, "add", "sub", "neg") for user in each) for each in uses
                ):
                    found.add(_place(module, step))
    return frozenset(found - {None})


def fuse(module: Module, kernel: Function, routine: Routine, *, whole_calls: bool = False) -> None:
    """A product's factors are copied where it is made, since they may have changed by the time of the sum.

    With `whole_calls`, the product that ends a function such as `expf` stays in it.
    """
    sums = [step for step in routine.instructions if _is_unrounded(step, "add", "sub") and not step.in_library]
    if not (sums and module.optimised and any(_is_unrounded(step, "mul") for step in routine.instructions)):
        return
    sums = [each for each in sums if _place(module, each) in _fused_places(module.optimised, kernel.name)]
    if not sums:
        return
    flow, changes = DefUse(routine.instructions), dict[int, list[Instruction | Label]]()
    blocks = basic_blocks(routine.statements)
    maybe_unset = live_registers(blocks)[blocks[0]]
    for total in sums:
        products = [(side, each) for side in (1, 2) if (each := _product_in(flow, total.operands[side], maybe_unset))]
        if products := [(side, each) for side, each in products if not (whole_calls and each.step.in_library)]:
            side, product = min(products, key=lambda each: len(flow.readers[total.operands[each[0]]]))  # type: ignore[index]
            changes[id(product.step)] = [*_copies(product.step), product.step]
            changes[id(total)] = list(_fused(total, side, product))
    routine.statements = [new for each in routine.statements for new in changes.get(id(each), [each])]


def _beside(step: Instruction, name: str) -> Register:
    """A new register that belongs to an instruction."""
    result = step.operands[0]
    assert isinstance(result, Register)
    return Register(f"{result.name}.{name}{step.start}", step.types[0], result.scope)


def _copies(product: Instruction) -> Iterator[Instruction]:
    for name, factor in zip("ab", product.operands[1:], strict=True):
        yield product._replace(opcode="mov", modifiers=product.types, operands=(_beside(product, name), factor))


def _fused(total: Instruction, side: int, product: _Product) -> Iterator[Instruction]:
    subtracts = total.opcode == "sub"
    terms: list[Operand] = [_beside(product.step, "a"), _beside(product.step, "b"), total.operands[3 - side]]
    for index, is_negated in ((0, product.is_negated != (subtracts and side == 2)), (2, subtracts and side == 1)):
        if is_negated:
            yield total._replace(
                opcode="neg", modifiers=total.types, operands=(_beside(total, f"n{index}."), terms[index])
            )
            terms[index] = _beside(total, f"n{index}.")
    yield total._replace(opcode="fma", modifiers=("rn", *total.modifiers), operands=(total.operands[0], *terms))
