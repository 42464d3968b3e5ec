"""Races between a grid and its children, and among those children.

The engine runs them one after another, so it is their footprints that are compared, as for the host's streams.
https://docs.nvidia.com/cuda/cuda-c-programming-guide/#coherence-and-consistency
"""

import itertools
import re
from collections import Counter
from collections.abc import Iterator

import numpy as np

from cudamagic.backends.cpu.device_runtime import Caller, DeviceRuntime, Queued
from cudamagic.backends.cpu.global_memory import Memory
from cudamagic.backends.cpu.preparation import find_pointers
from cudamagic.diagnostics import Diagnostic, Finding, also, labelled, on_line
from cudamagic.model.build import Build
from cudamagic.model.launch import Launch
from cudamagic.ptx import parse
from cudamagic.ptx.analysis.calls import reached
from cudamagic.ptx.analysis.footprint import Access, Footprint, footprint

_TIMES_COMPARED = 16  # for each line that launches, so that a large or deep tree of grids does not pay for every one
_ORDERS_BLOCKS = re.compile(r"\b(membar|fence|atom|red|barrier\.cluster)\.|\.(volatile|acquire|release)\b")
_ORDERS_THREADS = re.compile(r"\b(bar|barrier|mbarrier|shfl|vote|match|redux)\.")


class GridRaces:
    """Those of one launch by the host."""

    def __init__(self, build: Build, memory: Memory) -> None:
        self._build, self._memory = build, memory
        self._times: Counter[object] = Counter()

    def among(self, parent: Launch, runtime: DeviceRuntime) -> Iterator[Diagnostic]:
        """`runtime` has answered the calls of `parent`. Children that events may order are not compared."""
        children: list[tuple[Queued, Launch, Footprint]] = []
        own: Footprint | None = None
        launched: Counter[tuple[int, int]] = Counter()  # by block and thread
        for each in runtime.queue:
            if not isinstance(child := each.work, Launch):
                continue
            launched[each.caller[:2]] += 1
            self._times[each.caller.span] += 1
            if self._times[each.caller.span] <= _TIMES_COMPARED:
                own = own or self._footprint(parent)
                children.append((each, child, self._footprint(child)))
                meanwhile = Footprint(tuple(self._unordered(parent, own, each.caller, launched[each.caller[:2]])))
                if conflict := self._conflict(parent, meanwhile, child, children[-1][2]):
                    yield from _race_with_parent(parent, child, *conflict)
        for (one, first, used), (other, second, other_used) in itertools.combinations(
            [] if runtime.has_waited else children, 2
        ):
            if one.stream != other.stream and (conflict := self._conflict(second, other_used, first, used)):
                yield from _race_of_siblings(first, second, one.caller.block != other.caller.block, *conflict)

    def _footprint(self, launch: Launch) -> Footprint:
        pointers = find_pointers(self._memory, launch.parameters)
        return footprint(self._build.ptx, launch.configuration, launch.parameters, pointers)

    def _unordered(self, parent: Launch, own: Footprint, caller: Caller, number: int) -> Iterator[Access]:
        """The parent's accesses that need not come before the launch which is the `number`th of its `caller`."""
        module, size = parse(self._build.ptx), parent.configuration.block.size
        functions = reached(module, module.functions[parent.configuration.kernel.symbol]) if own.accesses else ()
        code = "".join(module.text[each.start : each.end] for each in functions)
        orders_blocks, orders_threads = _ORDERS_BLOCKS.search(code), _ORDERS_THREADS.search(code)
        for access in own.accesses:
            is_caller = access.threads == caller.block * size + caller.thread
            chosen = is_caller & (access.launches >= number)
            if not orders_blocks:
                chosen |= access.threads // size != caller.block
                chosen |= ~is_caller & ((not orders_threads) | np.isinf(access.launches))
            yield access._replace(threads=access.threads[chosen], offsets=access.offsets[chosen])

    def _conflict(self, one: Launch, used: Footprint, other: Launch, other_used: Footprint) -> tuple[str, str] | None:
        """What each does to the first element that they race for. Grids of one kernel may store the same values."""
        is_one_kernel = one.configuration.kernel == other.configuration.kernel
        arrays = (each.array for each in used.accesses)
        ways = [(False, True), (True, False), *[(True, True)] * (not is_one_kernel)]
        for array in filter(self._name, dict.fromkeys(arrays)):
            for (writes, other_writes), (strong, other_strong) in itertools.product(
                ways, ((False, None), (True, False))
            ):
                theirs = other_used.bytes_of(array, writes=other_writes, strong=other_strong)
                if (at := used.bytes_of(array, writes=writes, strong=strong).first_in_common(theirs)) is not None:
                    verbs = "reads", "writes"
                    return f"{verbs[writes]} {self._name(array, at)}", verbs[other_writes]
        return None

    def _name(self, array: object, offset: int = 0) -> str:
        """Of an element in global memory. Empty for shared memory, of which each grid has its own."""
        if isinstance(array, int) and (held := self._memory.arrays.get(array)):
            is_typed = held.name.isidentifier() and held.dtype.itemsize > 1 and len(held.shape) == 1
            return f"{held.name}[{offset // held.dtype.itemsize}]" if is_typed else held.name or "memory from malloc"
        return next(
            (each.name for each in self._build.variables if each.symbol == array and each.space != "shared"), ""
        )


@also("race")
def _race_with_parent(parent: Launch, child: Launch, deed: str, childs_verb: str) -> Iterator[Finding]:
    name, childs_name = parent.configuration.kernel.name, child.configuration.kernel.name
    yield Finding(
        f"{name} {deed}, while its child {childs_name}, which {childs_verb} it, may be running or not have started",
        f"a kernel cannot wait for its children: move what must follow {childs_name} to a kernel of its own, launched "
        "with <<<grid, block, 0, cudaStreamTailLaunch>>>; what must come first needs __syncthreads() before the "
        "launch, and must be done by the block that launches",
        child.configuration.site.span,
    )


@also("race")
def _race_of_siblings(first: Launch, second: Launch, by_two_blocks: bool, deed: str, verb: str) -> Iterator[Finding]:
    earlier, span = first.configuration, second.configuration.site.span
    yield Finding(
        f"the child grid {second.configuration.kernel.name} {deed}, while {earlier.kernel.name}"
        f"{on_line(earlier.site.span)}, which {verb} it, may be running: "
        + ("different blocks launched them" if by_two_blocks else "they are in different streams"),
        "launch both from one thread into one stream, or give each its own part of the array",
        span,
        labelled(earlier.site.span if earlier.site.span != span else None, "this returns before its work is done"),
    )
