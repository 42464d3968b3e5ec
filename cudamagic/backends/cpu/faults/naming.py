"""How threads, lines and elements of memory are named."""

import math
from dataclasses import dataclass
from pathlib import PurePath
from typing import Literal, Self

from cudamagic import phrases
from cudamagic.diagnostics import Span
from cudamagic.model.build import Parameter, Variable
from cudamagic.model.ctype import CType, Opaque, Pointer, element_of, shape_of
from cudamagic.model.job import Array
from cudamagic.model.launch import Configuration, Dim3

Space = Literal["global", "const", "shared", "dynamic", "local", "heap"]
_SHUFFLES = {"up": "_up", "down": "_down", "bfly": "_xor"}


@dataclass(frozen=True)
class Thread:
    index: Dim3  # threadIdx
    block: Dim3  # blockIdx

    @classmethod
    def numbered(cls, configuration: Configuration, thread: int, block: int) -> Self:
        """From linear indices, in which x varies fastest."""
        return cls(configuration.block.unravel(thread), configuration.grid.unravel(block))

    @property
    def alone(self) -> str:
        return f"thread {tuple(self.index)}"

    def __str__(self) -> str:
        return f"{self.alone} of block {tuple(self.block)}"


def and_others(others: int | None) -> str:
    """`others` is None if they were not counted."""
    return f", and {phrases.count(others, 'more thread')}" if others else ""


def line_of(span: Span | None) -> str:
    if span is None:
        return "the kernel"
    return f"line {span.line} of {PurePath(span.file).name}" if span.file else f"line {span.line}"


def warp_function(instruction: str) -> str:
    """CUDA's name for what an instruction such as `shfl.sync.down.b32` does."""
    opcode, *modifiers = instruction.split(".")
    mode = next((each for each in modifiers if each != "sync"), "")
    names = {
        "shfl": f"__shfl{_SHUFFLES.get(mode, '')}_sync",
        "vote": f"__{mode}_sync",
        "match": f"__match_{mode}_sync",
        "redux": f"__reduce_{mode}_sync",
        "bar": "__syncwarp",
    }
    return names.get(opcode, "a warp function")


@dataclass(frozen=True)
class Target:
    """An allocation, as the kernel's code names it."""

    name: str  # empty if it has none
    nbytes: int
    element: int  # the bytes of one; 0 if only the access tells
    space: Space = "global"
    rows: tuple[int, ...] = ()  # the sizes of all its axes but the first, if the code indexes it by several
    passed_as: str = ""  # the notebook's name for it, if that is another
    writable: bool = True
    is_scalar: bool = False
    type_name: str = ""  # of an element
    type: CType | None = None  # of an element, if it is known

    @classmethod
    def of_array(cls, array: Array, parameter: Parameter | None = None) -> Self:
        """`parameter` is the one that points to the array's start, if the access went through it."""
        pointee = parameter.type.target if parameter and isinstance(parameter.type, Pointer) else None
        name = parameter.name if parameter and parameter.name and pointee else array.name
        element = pointee.size if pointee else 0 if array.dtype == "uint8" else array.dtype.itemsize
        passed_as = array.name if array.name != name else ""
        type_name = pointee.name if pointee else ""
        return cls(name, array.nbytes, element, "global", (), passed_as, array.writable, False, type_name, pointee)

    @classmethod
    def of_variable(cls, variable: Variable, nbytes: int) -> Self:
        return cls.of_type(variable.name, variable.type, nbytes, "dynamic" if variable.dynamic else variable.space)

    @classmethod
    def of_type(cls, name: str, ctype: CType, nbytes: int, space: Space) -> Self:
        counts, element = shape_of(ctype), element_of(ctype)
        if isinstance(element, Opaque) and not counts:
            return cls(name, nbytes, 0, space, writable=space != "const")
        return cls(
            name, nbytes, element.size, space, counts[1:], "", space != "const", not counts, element.name, element
        )

    @property
    def title(self) -> str:
        unnamed = {"local": "local array", "heap": "allocation from malloc", "shared": "shared array"}
        return self.name or f"the {unnamed.get(self.space, 'array')}"

    def at(self, offset: int, nbytes: int) -> str:
        """The element that an access of `nbytes` starts in."""
        index = offset // (self.element or nbytes)
        if not self.name:
            return f"element {index:,} of {self.title.replace('the ', 'an ' if self.title[4] == 'a' else 'a ', 1)}"
        if self.is_scalar and not index:
            return self.name
        indices = [index]
        for size in reversed(self.rows if index >= 0 else ()):
            indices[:1] = divmod(indices[0], size)
        return self.name + "".join(f"[{each}]" for each in indices)

    def length(self, nbytes: int) -> str:
        count = self.nbytes // (self.element or nbytes)
        if self.rows:
            return " x ".join(map(str, (count // math.prod(self.rows), *self.rows))) + " elements"
        return phrases.count(count, "element")
