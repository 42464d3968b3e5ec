"""`--profile`: adds up, for each source line and for the kernel, what its warps' requests and branches cost."""

import collections
from collections.abc import Mapping

import numpy as np

from cudamagic.backends.cpu.instrumentation import costs
from cudamagic.backends.cpu.instrumentation.events import Column, distinct, groups
from cudamagic.backends.cpu.instrumentation.lockstep import warp_steps
from cudamagic.backends.cpu.instrumentation.recorders import Replay
from cudamagic.backends.cpu.instrumentation.sampling import Sample
from cudamagic.backends.cpu.instrumentation.shared_widths import Assembled, assembled_accesses
from cudamagic.backends.cpu.runtime.records import FIRST_GLOBAL, NUMBER_SHIFT, WHOLE_STACK
from cudamagic.devices.architectures import WARP_SIZE
from cudamagic.diagnostics import Span, errors
from cudamagic.model.build import Build
from cudamagic.model.launch import Configuration
from cudamagic.model.observations import LineCounts, Profile, Totals

_Counts = dict[Span, dict[str, int]]
_FEW_BLOCKS = 32
"""If time runs out before so many have finished, the half-counted one would spoil the totals, so they run again."""


def profile(replay: Replay, build: Build, configuration: Configuration, *, with_branches: bool) -> Profile | None:
    """Memory and arithmetic are counted in the optimised build, and branches in the `-G` build, which has them all."""
    optimised = Sample(configuration, optimised=True)
    ran = replay(optimised, optimised.blocks)
    if ran.stopped and 0 < ran.blocks_run < _FEW_BLOCKS and not optimised.prepared.blocks_are_linked:
        finished, optimised = optimised.blocks[: ran.blocks_run], Sample(configuration, optimised=True)
        ran = replay(optimised, finished[: len(finished) * 2 // 3 + 1])
    written, ran_as_written = optimised, ran
    if with_branches or errors(ran.diagnostics):
        written = Sample(configuration, optimised.stride)
        ran_as_written = replay(written, written.blocks)
    if errors(ran_as_written.diagnostics):
        return None
    if errors(ran.diagnostics):  # it follows a function pointer of the other build, say
        optimised, ran = written, ran_as_written
    optimised.stride = written.stride
    counts: _Counts = collections.defaultdict(dict)
    memory = branches = _Tally(optimised, counts)
    cubin = build.cubin or build.stand_in_cubin
    assembled = assembled_accesses(build.ptx, cubin, configuration.kernel.symbol) if optimised.optimised else {}
    global_bytes, shared_bytes = memory.count_memory(assembled)
    if with_branches:
        branches = _Tally(written, counts)
        branches.count_branches()
    blocks = configuration.grid.size
    scale = blocks / max(ran.blocks_run, 1)
    flops = collections.Counter[str]()
    for site, passes in zip(optimised.layout.sites, optimised.counts.tolist(), strict=True):
        flops.update({precision: round(amount * passes * scale) for precision, amount in site.flops.items() if passes})
    totals = Totals(round(global_bytes * scale), round(shared_bytes * scale), dict(flops.most_common()))
    lines = (LineCounts(span.line, span.file, **each) for span, each in counts.items())
    return Profile(
        configuration.kernel.name,
        tuple(sorted(lines, key=lambda each: (each.file or "", each.line))),
        max(memory.blocks, branches.blocks) or blocks,
        blocks,
        optimised.cut_short or written.cut_short,
        totals if ran.blocks_run else None,
        optimised.optimised,
        configuration.block.size,
    )


class _Tally:
    """Adds a sample's figures to `counts`."""

    def __init__(self, sample: Sample, counts: _Counts) -> None:
        self._sample, self._counts, self._events = sample, counts, sample.events()
        sites, site = sample.layout.sites, self._events["site"]
        self.blocks = len(np.unique(self._events["block"]))
        self._steps = warp_steps(self._events, sites)
        self._spans = [None, *dict.fromkeys(each.span for each in sites if each.span)]
        indexes = {span: index for index, span in enumerate(self._spans)}
        lines = np.array([indexes[each.span] for each in sites])
        self._lines = np.where(lines[site], lines[site], lines[self._events["caller"]])
        self._in_library = np.array([each.in_library for each in sites])[site]
        # An event stands for so many passes of its site, since only some blocks and some passes of loops are kept.
        self._weights = (sample.counts / np.maximum(np.bincount(site, minlength=len(sites)), 1))[site]

    def count_memory(self, assembled: Mapping[int, Assembled]) -> tuple[float, float]:
        """Returns the bytes of global and of shared traffic in all the blocks that ran."""
        events, layout, arrays = self._events, self._sample.layout, self._sample.prepared.memory.arrays
        site, allocation = events["site"], events["allocation"]
        # An array can start anywhere in its region, which starts on a sector.
        numbers, which = np.unique(allocation, return_inverse=True)
        reached = [arrays.get(number) for number in numbers.tolist()]
        offsets = np.array([array.offset if array else 0 for array in reached], np.int64)
        address = (allocation << NUMBER_SHIFT - 1) + offsets[which] + events["value"]
        nbytes = self._sample.nbytes[site]
        reads = ~self._sample.writes[site]

        # Constant memory has a cache of its own, and the constants of a library's tables are not the user's traffic.
        variables = [layout.variables.get(array.name) if array else None for array in reached]
        space = np.array([variable.space if variable else "" for variable in variables], str)[which]
        is_constant = (space == "const") | ((space != "") & self._in_library & reads)
        rows = (nbytes > 0) & (allocation >= FIRST_GLOBAL) & ~is_constant
        request, first = self._requests(rows, "global_requests")
        sectors = costs.sectors(request, address[rows])
        self._add("sectors", first, sectors)
        self._add("ideal_sectors", first, costs.ideal_sectors(request, address[rows], nbytes[rows]))
        global_bytes = costs.SECTOR_BYTES * self._weights[first] @ sectors

        rows = (nbytes > 0) & (allocation < WHOLE_STACK)
        nbytes[rows] = self._widths(rows, assembled)
        rows &= nbytes > 0
        request, first = self._requests(rows, "shared_requests")
        lane = events["thread"][rows] % WARP_SIZE
        passes, fewest = costs.bank_passes(request, address[rows] & -nbytes[rows], nbytes[rows], lane, reads[rows])
        self._add("bank_conflicts", first, passes - fewest)
        return float(global_bytes), float(costs.BANKS * costs.BANK_BYTES * self._weights[first] @ passes)

    def _widths(self, rows: Column, assembled: Mapping[int, Assembled]) -> Column:
        """The bytes that the machine code moves for each of these accesses to shared memory."""
        site = self._events["site"][rows]
        request, first = groups(site, self._steps[rows])
        widths, site = self._sample.nbytes[site[first]], site[first]
        for number, start, count in zip(*np.unique(site, return_index=True, return_counts=True), strict=True):
            if made := assembled.get(self._sample.layout.sites[number].source.start):
                widths[start : start + count] = made.widths_at(np.arange(count))
        return np.take(widths, request)

    def count_branches(self) -> None:
        is_branch = np.array([each.kind == "branch" for each in self._sample.layout.sites])
        rows = is_branch[self._events["site"]] & ~self._in_library
        request, first = self._requests(rows, "branches")
        self._add("divergent_branches", first, distinct(request, self._events["value"][rows]) > 1)

    def _requests(self, rows: Column, name: str) -> tuple[Column, Column]:
        """Counts the requests that these events make up. Returns each event's request, and each request's first."""
        request, first = groups(self._steps[rows])
        first = np.flatnonzero(rows)[first]
        self._add(name, first, np.ones(len(first)))
        return request, first

    def _add(self, name: str, events: Column, amounts: Column) -> None:
        for span, amount in zip(self._spans, np.bincount(self._lines[events], amounts), strict=False):
            if span and amount:
                self._counts[span][name] = int(amount)
