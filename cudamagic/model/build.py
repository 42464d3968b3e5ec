"""What compiling a cell produces."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from cudamagic.diagnostics import Diagnostic, Span
from cudamagic.model.ctype import CType
from cudamagic.model.source import Source

_NO_TEXT = Source("")


@dataclass(frozen=True)
class Parameter:
    name: str  # empty if the source gives none
    type: CType
    offset: int  # in the kernel's parameter bytes


@dataclass(frozen=True)
class Variable:
    """A `__device__`, `__managed__`, `__constant__` or `__shared__` variable."""

    name: str
    symbol: str  # in the PTX
    space: Literal["global", "const", "shared"]
    type: CType
    dynamic: bool = False  # `extern __shared__`
    span: Span | None = None


@dataclass(frozen=True)
class Kernel:
    """A `__global__` function, or one instance of a template, and what it needs of a device."""

    name: str  # as a user would write it: "blur", "maths::scale<float>"
    symbol: str = ""  # in the PTX and the cubin
    parameters: tuple[Parameter, ...] = ()
    parameter_bytes: int = 0
    registers: int | None = None  # None if the compiler cannot target the device
    static_shared: int = 0
    local_bytes: int = 0
    spill_bytes: int = 0
    launch_bound: int | None = None
    cluster: tuple[int, int, int] | None = None  # `__cluster_dims__`
    shared_variables: tuple[Variable, ...] = ()  # those that it or its callees use
    span: Span | None = None
    definition: Source = field(default=_NO_TEXT, compare=False)  # its C++, without comments, from the line of `span`


CONSTANT_ROW = "[]"


class Subscripted(NamedTuple):
    """A line that indexes an array inside a larger variable."""

    file: str | None  # as in `Span`
    line: int
    name: str  # of a member; or CONSTANT_ROW, as in `tile[0][i]`


@dataclass(frozen=True)
class Build:
    key: str  # equal keys mean equal builds
    cubin: bytes  # optimised; empty if the compiler cannot target the device
    ptx: str  # optimised, with line information
    debug_ptx: str  # `-G`: what the CPU engine runs
    kernels: tuple[Kernel, ...]
    variables: tuple[Variable, ...] = ()
    diagnostics: tuple[Diagnostic, ...] = ()  # warnings and notes
    named: Mapping[str, str] = field(default_factory=dict)  # a name that was asked for, such as "scale<float>": symbol
    assembler_options: tuple[str, ...] = ()  # the user's, with which `ptx` became `cubin`
    waiving_sources: tuple[Source, ...] = ()  # the user's headers that have `// cudamagic: allow`
    stand_in_cubin: bytes = b""  # where `cubin` is empty, that of the nearest architecture; it is read, but never run
    subscripted: frozenset[Subscripted] = frozenset()


def unqualified(kernel: str) -> str:
    """A kernel's name without its namespaces and template arguments: `tiled` for `maths::tiled<16>`."""
    return kernel.partition("<")[0].rpartition("::")[2].strip()
