"""How a warp's registers hold a matrix.

The manual gives these layouts for `mma`. For `wmma` it leaves them open, and they are those of an H100.
A matrix is cut into tiles of 8 lines. Four neighbouring lanes share a line, each with a run of its elements.
"""

import functools
import re
from dataclasses import dataclass

from cudamagic.backends.cpu.emitter import Unsupported
from cudamagic.ptx.syntax import Instruction

ELEMENT_BITS = {"b1": 1, "s4": 4, "u4": 4, "s8": 8, "u8": 8, "e4m3": 8, "e5m2": 8, "f16": 16, "bf16": 16}
ELEMENT_BITS |= {"tf32": 32, "f32": 32, "s32": 32, "f64": 64}
LINES_IN_TILE = 8
LANES_IN_LINE = 4

_SHAPE = re.compile(r"m(8|16|32)n(8|16|32)k(4|8|16|32|64|128|256)")


@dataclass(frozen=True)
class Fragment:
    """Matrix "a" (m x k), "b" (k x n) or "c" (m x n) of a product."""

    matrix: str
    element: str
    m: int
    n: int
    k: int

    def __str__(self) -> str:
        return f"{self.matrix}.{self.element}.m{self.m}n{self.n}k{self.k}"

    @property
    def bits(self) -> int:
        return ELEMENT_BITS[self.element]

    @property
    def register_bits(self) -> int:
        return max(32, self.bits)

    @property
    def register_type(self) -> str:
        return f"b{self.register_bits}"

    @property
    def run(self) -> int:
        return 2 if self.matrix == "c" else self.register_bits // self.bits

    @property
    def lines_are_rows(self) -> bool:
        return self.matrix == "a" or (self.matrix == "c" and self.n != 32)

    @property
    def extent(self) -> tuple[int, int]:
        """The number of lines, and their length."""
        rows, columns = {"a": (self.m, self.k), "b": (self.k, self.n), "c": (self.m, self.n)}[self.matrix]
        return (rows, columns) if self.lines_are_rows else (columns, rows)

    @functools.cached_property
    def places(self) -> list[tuple[int, int]]:
        """The line, and the place along it, of each element that lane 0 holds."""
        lines, length = self.extent
        band = min(lines, LINES_IN_TILE if self.matrix == "b" and self.n == 16 else 2 * LINES_IN_TILE)
        return [
            (line, start + step)
            for top in range(0, lines, band)
            for start in range(0, length, LANES_IN_LINE * self.run)
            for line in range(top, top + band, LINES_IN_TILE)
            for step in range(self.run)
        ]

    @property
    def registers(self) -> int:
        """`wmma` repeats the registers of a half operand until there are 8; these are the distinct ones."""
        return len(self.places) * self.bits // self.register_bits


def elements(operation: Instruction) -> list[str]:
    return [modifier for modifier in operation.modifiers if modifier in ELEMENT_BITS]


def fragment(operation: Instruction, matrix: str, element: str) -> Fragment:
    shape = next(filter(None, map(_SHAPE.fullmatch, operation.modifiers)), None)
    if not shape:
        raise Unsupported
    found = Fragment(matrix, element, *map(int, shape.groups()))
    if found.extent[1] < LANES_IN_LINE * found.run:  # Volta's m8n8k4, which is four products side by side
        raise Unsupported
    return found
