"""A device's limits, whether they came from its driver or from the table of models."""

from dataclasses import dataclass, field

_PAGEABLE_MEMORY_ACCESS = 88  # cudaDeviceAttr


@dataclass(frozen=True)
class Device:
    """A real GPU, or a model of one whose kernels run on the CPU engine. Memory is in bytes."""

    name: str  # "NVIDIA H100"
    capability: tuple[int, int]
    ordinal: int | None  # the driver's number for a real GPU; None for a model
    multiprocessors: int
    memory: int | None
    peak_bandwidth: float | None  # bytes a second

    max_threads_per_block: int
    max_block: tuple[int, int, int]
    max_grid: tuple[int, int, int]
    max_parameter_bytes: int
    registers_per_block: int
    registers_per_thread: int
    shared_per_block: int
    shared_per_block_opt_in: int  # equal to shared_per_block where there is no opt-in

    threads_per_sm: int
    blocks_per_sm: int
    registers_per_sm: int
    shared_per_sm: int
    reserved_shared_per_block: int

    suffix: str = ""  # the "a" or "f" of a name such as sm_90a, which the compiler is to be given
    attributes: tuple[int, ...] = field(default=(), compare=False, repr=False)  # a real GPU's, by `cudaDeviceAttr`
    clock: float | None = None  # of a modelled card at its fastest, in hertz
    l2_bytes: int | None = None  # of a modelled card

    @property
    def reaches_pageable_memory(self) -> bool:
        """Whether kernels can use any pointer of the host, as with HMM or on Grace Hopper. No model can."""
        return any(self.attributes[_PAGEABLE_MEMORY_ACCESS : _PAGEABLE_MEMORY_ACCESS + 1])

    @property
    def is_gpu(self) -> bool:
        return self.ordinal is not None

    def __str__(self) -> str:
        return self.name if self.is_gpu else f"CPU engine, modelling {self.name}"


@dataclass(frozen=True)
class Occupancy:
    """How many blocks of a launch one multiprocessor holds at once."""

    blocks_per_sm: int
    fraction: float  # of the multiprocessor's warps
    limited_by: str  # "threads", "blocks", "registers" or "shared memory"
