"""What the assembler made of each access to shared memory, as the cubin shows.

PTX declares a shared array with the alignment of its elements, so it reads `tile[y][k]` to `tile[y][k + 3]` one by one.
The assembler places the array, unrolls loops further, and makes one `LDS.128` of four words that are aligned.
"""

import bisect
import functools
import re
import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cudamagic.backends.cpu.instrumentation.events import Column
from cudamagic.compiler.cubin import machine_code
from cudamagic.ptx import parse
from cudamagic.ptx.analysis.calls import reached
from cudamagic.ptx.analysis.control_flow import basic_blocks
from cudamagic.ptx.syntax import Instruction

_ACCESS_OR_ARITHMETIC = re.compile(r"(?<![\w.$%])(?:ld|st|fma|add|mul)\.[\w.:]+\s")
_COMMENT = re.compile(r"//[^\n]*")
_FLOATS = (("f32",), ("f64",))
_BYTES = (1, 1, 2, 2, 4, 8, 16, 16)  # by an instruction's size field


class _Encoding(NamedTuple):
    """How to know `LDS` and `STS` among the machine instructions."""

    nbytes: int  # of each instruction
    mask: int  # of the opcode
    opcodes: tuple[int, ...]
    size_bit: int  # the lowest of three

    def widths(self, code: Sequence[int]) -> list[int]:
        return [_BYTES[each >> self.size_bit & 7] for each in code if each & self.mask in self.opcodes]


_BEFORE_VOLTA = _Encoding(8, 0xFFF8 << 48, (0xEF48 << 48, 0xEF58 << 48), 48)
_SINCE_VOLTA = _Encoding(16, 0xFFF, (0x984, 0x388, 0x988), 73)


class Assembled(NamedTuple):
    """In so many `rounds` of an access of the PTX, the machine code makes one access of each of these `widths`."""

    rounds: int
    widths: Sequence[int]

    def widths_at(self, passes: Column) -> Column:
        """The bytes that each of these passes moves: none, if another access has taken them along."""
        count = len(self.widths)
        made = passes * count % self.rounds < count
        return np.where(made, np.take(self.widths or [0], passes * count // self.rounds, mode="wrap"), 0)


def assembled_accesses(ptx: str, cubin: bytes, kernel: str) -> dict[int, Assembled]:
    """By `Instruction.start`. An access that the cubin says nothing of is left out."""
    module = parse(ptx)
    encoding = _SINCE_VOLTA if int(re.sub(r"\D", "", module.target)) >= 70 else _BEFORE_VOLTA
    places, code = _code_by_place(ptx, cubin, encoding.nbytes)

    def code_of(step: Instruction) -> Sequence[int]:
        index = bisect.bisect_left(places, step.start)
        return code[index] if index < len(places) and places[index] < step.end else ()

    found: dict[int, Assembled] = {}
    for function in (each for each in reached(module, module.functions[kernel]) if each.defined):
        if any(map(code_of, function.instructions)):
            for block in basic_blocks(function.body.statements):
                found |= _in_block({each: code_of(each) for each in block.instructions}, encoding)
    return found


def _in_block(code: Mapping[Instruction, Sequence[int]], encoding: _Encoding) -> dict[int, Assembled]:
    """A block's copies are counted by its floating-point arithmetic or, if it has none, by the bytes that it moves."""
    widths = {each: encoding.widths(code[each]) for each in code if each.opcode in ("ld", "st")}
    widths = {each: made for each, made in widths.items() if made or each.space == "shared"}
    if not widths:
        return {}
    arithmetic = (code[each] for each in code if each.opcode not in ("ld", "st") and each.types[-1:] in _FLOATS)
    if counts := [len(each) for each in arithmetic if each]:
        copies = statistics.median_low(counts)
    else:
        copies = round(sum(map(sum, widths.values())) / sum(each.nbytes for each in widths))
    copies = max(copies, 1, *map(len, widths.values()))
    return {each.start: Assembled(copies, made) for each, made in widths.items()}


@functools.lru_cache(maxsize=4)
def _code_by_place(ptx: str, cubin: bytes, instruction_bytes: int) -> tuple[list[int], list[Sequence[int]]]:
    """The places in `ptx` of its accesses and its arithmetic, and the machine code for each.

    The cubin's own copy of the text has other line numbers, so the two are paired by their order.
    """
    kept, by_line = machine_code(cubin, instruction_bytes)
    uncommented = _COMMENT.sub(lambda comment: " " * len(comment[0]), ptx)
    places = [each.start() for each in _ACCESS_OR_ARITHMETIC.finditer(uncommented)]
    lines = enumerate(_COMMENT.sub("", kept).split("\n"), 1)
    code: list[Sequence[int]] = [
        by_line.get(number, ()) for number, line in lines for _ in _ACCESS_OR_ARITHMETIC.finditer(line)
    ]
    return (places, code) if len(places) == len(code) else ([], [])
