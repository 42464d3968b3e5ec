"""Joins neighbouring accesses to shared memory, as the assembler does.

PTX declares a shared array with the alignment of its elements, so it reads `tile[y][k]` to `tile[y][k + 3]` one by one.
The assembler places the array, sees that the four words are aligned, and makes one `LDS.128` of them.
"""

import collections
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from cudamagic.ptx.analysis.control_flow import basic_blocks
from cudamagic.ptx.syntax import Function, Instruction, Integer, Memory, Operand, Register, Symbol
from cudamagic.ptx.uses import is_strong, results

_WIDEST = 16  # bytes
_ORDERING = frozenset({"bar", "barrier", "membar", "fence", "call", "atom", "red", "cp", "mbarrier"})


class _Residue(NamedTuple):
    """A number is `remainder` more than a multiple of `modulus`, which divides `_WIDEST`."""

    modulus: int = 1
    remainder: int = 0


def joined_widths(function: Function) -> dict[int, int]:
    """New sizes for accesses, by `Instruction.start`. The lowest part of a vector has all bytes, and the rest none."""
    residues = _residues(function.instructions)
    widths: dict[int, int] = {}
    for block in basic_blocks(function.body.statements):
        for base, run in _runs(block.instructions):
            known = _residue(base, residues) or _Residue()
            for width in (_WIDEST, _WIDEST // 2):
                vectors = collections.defaultdict(list)
                for offset, each in sorted(run.items()):
                    if known.modulus >= width > each.nbytes >= 4 and each.start not in widths:
                        vectors[(known.remainder + offset) // width].append(each)
                for parts in (parts for parts in vectors.values() if sum(each.nbytes for each in parts) == width):
                    widths |= {each.start: 0 for each in parts} | {parts[0].start: width}
    return widths


def _runs(instructions: Sequence[Instruction]) -> Iterator[tuple[Operand, dict[int, Instruction]]]:
    """Loads, or stores, from one base that may be made together, by their offsets."""
    runs: dict[Operand, dict[int, Instruction]] = collections.defaultdict(dict)
    opcode = ""
    for each in instructions:
        is_access = each.opcode in ("ld", "st") and each.space == "shared"
        if each.opcode in _ORDERING or (is_access and each.opcode != opcode):
            yield from runs.items()
            runs.clear()
        if is_access and not (each.guard or is_strong(each)):
            opcode, place = each.opcode, each.operands[each.opcode == "ld"]
            if isinstance(place, Memory) and place.base:
                runs[place.base].setdefault(place.offset, each)
        yield from ((register, runs.pop(register)) for register in results(each) if register in runs)
    yield from runs.items()


def _residues(instructions: Sequence[Instruction]) -> dict[Register, _Residue]:
    found: dict[Register, _Residue] = {}
    before = None
    while found != before:
        before = dict(found)
        for each in instructions:
            for register in results(each):
                if new := _computed(each, [_residue(operand, found) for operand in each.operands[1:]]):
                    old = found.get(register, new)
                    found[register] = _reduced(math.gcd(old.modulus, new.modulus, old[1] - new[1]), new.remainder)
    return found


def _residue(operand: Operand, known: Mapping[Register, _Residue]) -> _Residue | None:
    """None for a register that has no value yet."""
    if isinstance(operand, Register):
        return known.get(operand)
    if isinstance(operand, Integer):
        return _reduced(_WIDEST, operand.value)
    is_variable = isinstance(operand, Symbol) and not operand.name.startswith("%")
    return _reduced(_WIDEST, operand.offset) if isinstance(operand, Symbol) and is_variable else _Residue()


def _computed(instruction: Instruction, operands: Sequence[_Residue | None]) -> _Residue | None:
    if "hi" in instruction.modifiers or any(kind[0] not in "bsu" for kind in instruction.types):
        return _Residue()
    if None in operands:
        return None
    match instruction.opcode, list(filter(None, operands)):
        case "mov" | "cvt", [only]:
            return only
        case "add", [one, other]:
            return _sum(one, other)
        case "sub", [one, other]:
            return _sum(one, _Residue(other.modulus, -other.remainder))
        case "mul", [one, other]:
            return _product(one, other)
        case "mad", [one, other, term]:
            return _sum(_product(one, other), term)
        case "shl", [one, _] if isinstance(shift := instruction.operands[2], Integer):
            return _product(one, _reduced(_WIDEST, 1 << min(shift.value, 4)))
        case "and", [one, other]:
            zeros = max(math.gcd(*one), math.gcd(*other))
            return _reduced(max(zeros, min(one.modulus, other.modulus)), one.remainder & other.remainder)
        case "or", [one, other]:
            return _reduced(min(one.modulus, other.modulus), one.remainder | other.remainder)
    return _Residue()


def _sum(one: _Residue, other: _Residue) -> _Residue:
    return _reduced(min(one.modulus, other.modulus), one.remainder + other.remainder)


def _product(one: _Residue, other: _Residue) -> _Residue:
    modulus = math.gcd(one.modulus * other.modulus, one.modulus * other.remainder, other.modulus * one.remainder)
    return _reduced(modulus, one.remainder * other.remainder)


def _reduced(modulus: int, value: int) -> _Residue:
    modulus = math.gcd(modulus, _WIDEST)
    return _Residue(modulus, value % modulus)
