"""The alignment that a GPU asks of accesses to local variables, read from the optimised PTX.

The `-G` build keeps every array on the stack, packed by its element's alignment. The optimised build keeps most in
registers, where a cast to `float4` needs no alignment at all, and moves the others to where their vectors fit.
"""

import functools
import math
from collections import defaultdict
from typing import NamedTuple

from cudamagic.ptx.analysis.definitions import spread
from cudamagic.ptx.parser import parse
from cudamagic.ptx.syntax import Function, Integer, Memory, Operand, Register
from cudamagic.ptx.uses import DEPOT


class Alignment(NamedTuple):
    """An offset into a variable is allowed if, with `skew` added, it is a multiple of `nbytes`."""

    nbytes: int
    skew: int = 0  # where the optimised build put the variable in its frame


class LocalAccesses:
    """Those that a kernel's optimised code makes, by the user's line. A generic access may be one, so it counts."""

    def __init__(self, optimised_ptx: str, kernel: str) -> None:
        self._text, self._kernel = optimised_ptx, kernel

    def alignment(self, file: str, line: int, writes: bool, nbytes: int) -> Alignment:
        """For an access of `nbytes` that the `-G` build makes to a local variable on that line."""
        accesses = self._by_line.get((file, line, writes), ()) if nbytes > 1 else ()
        widest = min(nbytes, max((each.nbytes for each in accesses), default=1))
        first, *others = [each.skew for each in accesses if each.nbytes >= widest] or [0]
        common = math.gcd(widest, *(skew - first for skew in others))
        return Alignment(common, first % common)

    @functools.cached_property
    def _by_line(self) -> dict[tuple[str, int, bool], list[Alignment]]:
        found: dict[tuple[str, int, bool], list[Alignment]] = defaultdict(list)
        if DEPOT not in self._text:
            return found
        module = parse(self._text)
        for function in (each for each in module.functions.values() if each.name == self._kernel or not each.is_kernel):
            starts = _variable_starts(function)
            for each in function.instructions:
                place = module.users_place(each)
                if place and each.opcode in ("ld", "st") and each.space in ("local", None):
                    address = each.operands[each.opcode == "ld"]
                    skews = starts.get(address.base) if isinstance(address, Memory) else None
                    key = module.files[place.file], place.line, each.opcode == "st"
                    found[key] += (Alignment(each.nbytes, skew) for skew in skews or [0])
        return found


def _variable_starts(function: Function) -> dict[Operand | None, set[int]]:
    """For each register, the offsets in the frame of the variables that it may point into."""
    starts: dict[Operand | None, set[int]] = defaultdict(set)
    steps = []
    for each in function.instructions:
        match each.opcode, each.operands:
            case "add", (result, Register("%SP" | "%SPL"), Integer(offset)):
                starts[result].add(offset)
            case "add" | "mad" | "or" | "mov" | "selp" | "cvta", _:
                steps.append(each)
    spread(starts, steps)
    return starts
