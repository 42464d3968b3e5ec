"""Queues many launches with no Python code between them, which would otherwise cost as much as the driver does."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cudamagic.backends.gpu.driver import check_status, launch_function
from cudamagic.backends.gpu.engine import GpuEngine
from cudamagic.model.launch import Configuration
from cudamagic.rounding import round_up


class Pattern(NamedTuple):
    """What the launches from one place in a loop share. Their parameter bytes are read as one little-endian number."""

    configuration: Configuration
    kept: int  # the bits that each launch has of its own
    filled: int  # the others, which are its pointers
    trailer: bytes  # the last parameter of a checked kernel


def launch_all(engine: GpuEngine, patterns: Sequence[Pattern], numbers: list[int], parameters: Sequence[bytes]) -> None:
    """One launch for each of `parameters`, with the pattern that has the number at the same place in `numbers`."""
    kernels = [each.configuration.kernel for each in patterns]
    trailer_at = round_up(max(kernel.parameter_bytes for kernel in kernels) + 1, 8)
    width = trailer_at + max(len(each.trailer) for each in patterns)
    offsets = np.full((len(patterns), max(len(kernel.parameters) for kernel in kernels) + 1), trailer_at)
    for row, kernel in zip(offsets, kernels, strict=True):
        row[: len(kernel.parameters)] = [parameter.offset for parameter in kernel.parameters]

    def words(rows: Sequence[bytes]) -> np.ndarray[tuple[int, ...], np.dtype[np.uint64]]:
        return np.array(rows, f"S{width}").view(np.uint64).reshape(len(rows), -1)

    chosen = np.array(numbers)
    kept = words([each.kept.to_bytes(trailer_at, "little", signed=True) for each in patterns])
    filled = words([each.filled.to_bytes(trailer_at, "little") + each.trailer for each in patterns])
    data = words(parameters) & kept[chosen] | filled[chosen]
    tables = offsets[chosen] + (data.ctypes.data + width * np.arange(len(data)))[:, None]
    prepared = [engine.prepare(each.configuration) for each in patterns]
    configs, functions = ([each.arguments[at] for each in prepared] for at in (0, 1))
    statuses = map(
        launch_function(),
        map(configs.__getitem__, numbers),
        map(functions.__getitem__, numbers),
        itertools.count(tables.ctypes.data, tables.strides[0]),
        itertools.repeat(None),
    )
    check_status(next(filter(None, statuses), 0))
