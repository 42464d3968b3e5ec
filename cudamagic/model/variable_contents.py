"""The contents of `__device__` and `__constant__` variables, as they pass from one job to the next."""

from typing import NamedTuple

from cudamagic.model.build import Variable
from cudamagic.model.launch import Address, Relocation

EXPIRED_POINTER = 0xDEAD_0000
"""Replaces a pointer whose target ended with its job. No memory is there, so any use of it faults."""


class Contents(NamedTuple):
    """A variable's bytes. Each job has its own addresses, so the pointers among them are listed apart."""

    data: bytes
    relocations: tuple[Relocation, ...] = ()  # the pointers into arrays and variables
    # The pointers that only the loader can make, as to functions: each one's offset, and where an initializer has it.
    from_initializers: tuple[tuple[int, Address], ...] = ()
    expired: tuple[int, ...] = ()  # the offsets of the other pointers


class Kept(NamedTuple):
    """A variable that outlives its job."""

    variable: Variable
    contents: Contents | None  # what it starts the job with; None for what its declaration gives it
    may_change: bool
    has_initializer: bool
    has_initial_pointers: bool
