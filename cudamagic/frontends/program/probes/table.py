"""What each probe is about. The running program names a probe by its position in the program's list of them."""

from typing import NamedTuple

from cudamagic.arguments.argument_rules import Passing
from cudamagic.cell.byte_counts import Count
from cudamagic.diagnostics import Span
from cudamagic.model.ctype import Scalar
from cudamagic.model.launch import Written

MOST_PROBES = 4096  # as in native/probes.cpp


class Operation(NamedTuple):
    """Arithmetic that a size is computed from."""

    operator: str  # "=" for a value that initialises an int
    written: Written


class Size(NamedTuple):
    """A use of a value that must not come from an overflow."""

    what: str  # such as "the grid of saxpy"
    span: Span | None


class Argument(NamedTuple):
    """A number that is given to a kernel."""

    passing: Passing
    type: Scalar  # the parameter's


class Transfer(NamedTuple):
    """A copy, or a set."""

    call: str
    span: Span | None
    ends: tuple[str, ...]  # how the destination, and the source if there is one, are written
    size: Count
    is_cast: bool  # one of the pointers is cast, here or elsewhere, so its declared type may mean little
    sized_pointer: str  # the end whose `sizeof` is the whole count, if there is one


Probe = Operation | Size | Argument | Transfer
