"""Queues the many launches of a loop with no Python code between them, and as a CUDA graph where it can.

The driver takes about 4 us for a launch, and about 1 us to give a graph's node new arguments and run it.
"""

import itertools
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from cudamagic.backends.gpu.driver import check, check_status, cuda, library_function
from cudamagic.backends.gpu.engine import GpuEngine
from cudamagic.model.launch import Configuration
from cudamagic.rounding import round_up

GRAPH_NODES = 240
"""The rounds of most loops divide it, so each stretch of so many launches has the same kernels in the same order."""
_NODE = struct.Struct("Q7I36x")  # a CUDA_KERNEL_NODE_PARAMS_v2, up to its shared memory
_FUNCTION_WORD, _TABLE_WORD = 0, 5  # of that

Words = np.ndarray[Any, np.dtype[np.uint64]]


class Pattern(NamedTuple):
    """What the launches from one place in a loop share. Their parameter bytes are read as one little-endian number."""

    configuration: Configuration
    kept: int  # the bits that each launch has of its own
    filled: int  # the others, which are its pointers
    trailer: bytes  # the last parameter of a checked kernel


class BulkLauncher:
    """A graph is made when two stretches in a row have the same kernels, and it serves those that follow."""

    def __init__(self, engine: GpuEngine, *, uses_graphs: bool) -> None:
        self._engine, self._uses_graphs = engine, uses_graphs
        self._functions = b""  # of the latest stretch
        self._graph: _Graph | None = None

    def launch(
        self,
        patterns: Sequence[Pattern],
        numbers: list[int],
        parameters: Sequence[bytes],
        starting: Callable[[int], None],
    ) -> None:
        """One launch for each of `parameters`, with the pattern whose number is at the same place in `numbers`.

        `starting` is told how many are about to be queued, before each stretch of them. It may raise.
        """
        chosen = np.array(numbers)
        _data, tables = _argument_tables(patterns, chosen, parameters)
        prepared = [self._engine.prepare(each.configuration).arguments for each in patterns]
        configs, functions = ([each[at] for each in prepared] for at in (0, 1))
        rows = (
            _NODE.pack(function, *map(int, (*each.grid, *each.block)), each.shared)
            for (each, *_), function in zip(patterns, functions, strict=True)
        )
        nodes = np.frombuffer(b"".join(rows), np.uint64).reshape(len(patterns), -1)[chosen]
        nodes[:, _TABLE_WORD] = tables.ctypes.data + tables.strides[0] * np.arange(len(tables))
        uses_graphs = self._uses_graphs and all(_suits_a_node(each.configuration) for each in patterns)
        for start in range(0, len(numbers), GRAPH_NODES):
            part = slice(start, start + GRAPH_NODES)
            if uses_graphs and len(nodes[part]) == GRAPH_NODES and (graph := self._graph_of(nodes[part])):
                # A checked kernel tells the first launch that fails by its %gridid, which a node has in each replay.
                self._engine.synchronize()
                starting(GRAPH_NODES)
                graph.launch(self._engine.stream)
            else:
                starting(len(numbers[part]))
                columns = (map(each.__getitem__, numbers[part]) for each in (configs, functions))
                _call_for_each("cuLaunchKernelEx", *columns, _addresses(tables[part]), itertools.repeat(None))

    def close(self) -> None:
        if self._graph:
            self._graph.close()
        self._graph = None

    def _graph_of(self, nodes: Words) -> "_Graph | None":
        before, self._functions = self._functions, nodes[:, _FUNCTION_WORD].tobytes()
        if self._functions != before:
            self.close()
        elif self._graph:
            self._graph.update(nodes)
        else:
            self._graph = _Graph(nodes)
        return self._graph


class _Graph:
    """Kernels that run one after another. Each row of `nodes` is a `_NODE`."""

    def __init__(self, nodes: Words) -> None:
        self._graph, self._nodes = check(cuda.cuGraphCreate(0)), np.zeros(len(nodes), np.uint64)
        graph, counts = itertools.repeat(int(self._graph)), itertools.chain([0], itertools.repeat(1))
        earlier = itertools.chain([None], _addresses(self._nodes))
        _call_for_each("cuGraphAddKernelNode_v2", _addresses(self._nodes), graph, earlier, counts, _addresses(nodes))
        self._executable = check(cuda.cuGraphInstantiate(self._graph, 0))

    def update(self, nodes: Words) -> None:
        """A replay that is under way keeps the arguments that it had."""
        executable = itertools.repeat(int(self._executable))
        _call_for_each("cuGraphExecKernelNodeSetParams_v2", executable, iter(self._nodes.tolist()), _addresses(nodes))

    def launch(self, stream: int) -> None:
        check(cuda.cuGraphLaunch(self._executable, stream))

    def close(self) -> None:
        """The driver lets a replay that is under way finish."""
        cuda.cuGraphExecDestroy(self._executable)
        cuda.cuGraphDestroy(self._graph)


def _suits_a_node(configuration: Configuration) -> bool:
    return not (configuration.cooperative or configuration.cluster or configuration.kernel.cluster)


def _argument_tables(
    patterns: Sequence[Pattern], chosen: np.ndarray[Any, Any], parameters: Sequence[bytes]
) -> tuple[Words, np.ndarray[Any, Any]]:
    """For each launch, a row with the bytes of its arguments, and a row with the address of each argument there."""
    kernels = [each.configuration.kernel for each in patterns]
    trailer_at = round_up(max(kernel.parameter_bytes for kernel in kernels) + 1, 8)
    width = trailer_at + max(len(each.trailer) for each in patterns)
    offsets = np.full((len(patterns), max(len(kernel.parameters) for kernel in kernels) + 1), trailer_at)
    for row, kernel in zip(offsets, kernels, strict=True):
        row[: len(kernel.parameters)] = [parameter.offset for parameter in kernel.parameters]

    def words(rows: Sequence[bytes]) -> Words:
        return np.array(rows, f"S{width}").view(np.uint64).reshape(len(rows), -1)

    kept = words([each.kept.to_bytes(trailer_at, "little", signed=True) for each in patterns])
    filled = words([each.filled.to_bytes(trailer_at, "little") + each.trailer for each in patterns])
    data = words(parameters) & kept[chosen] | filled[chosen]
    return data, offsets[chosen] + (data.ctypes.data + width * np.arange(len(data)))[:, None]


def _addresses(rows: np.ndarray[Any, Any]) -> Iterator[int]:
    return itertools.islice(itertools.count(rows.ctypes.data, rows.strides[0]), len(rows))


def _call_for_each(name: str, *columns: Iterator[int | None]) -> None:
    """Calls a function of the driver with the next item of each column, until one is empty or a call fails."""
    check_status(next(filter(None, map(library_function(name, len(columns)), *columns)), 0))
