"""`--profile`: adds up, for each source line, what its warps' requests and branches cost."""

from collections.abc import Collection, Mapping

import numpy as np

from cudamagic.backends.cpu.codegen.layout import Layout
from cudamagic.backends.cpu.instrumentation import costs
from cudamagic.backends.cpu.instrumentation.events import Column, Events, distinct, groups
from cudamagic.backends.cpu.instrumentation.lockstep import warp_steps
from cudamagic.backends.cpu.instrumentation.vectors import Width, bytes_by_site
from cudamagic.backends.cpu.runtime.records import FIRST_GLOBAL, NUMBER_SHIFT, WHOLE_STACK, WRITES
from cudamagic.devices.architectures import WARP_SIZE
from cudamagic.model.job import Array
from cudamagic.model.observations import LineCounts


def count_by_line(
    events: Events, layout: Layout, arrays: Mapping[int, Array], widths: Collection[Width]
) -> tuple[LineCounts, ...]:
    """`events` are sorted by thread."""
    tally = _Tally(events, layout)
    site, allocation = events["site"], events["allocation"]
    # An array can start anywhere in its region, which starts on a sector.
    numbers, which = np.unique(allocation, return_inverse=True)
    reached = [arrays.get(number) for number in numbers.tolist()]
    offsets = np.array([array.offset if array else 0 for array in reached])
    address = (allocation << NUMBER_SHIFT - 1) + offsets[which] + events["value"]
    nbytes = bytes_by_site(events, address, layout.sites, widths)[site]
    reads = np.array([not each.how & WRITES for each in layout.sites])[site]
    in_library = np.array([each.in_library for each in layout.sites])[site]

    # Constant memory has a cache of its own, and the optimiser folds the constants that a library's debug code reads.
    variables = [layout.variables.get(array.name) if array else None for array in reached]
    space = np.array([variable.space if variable else "" for variable in variables])[which]
    is_constant = (space == "const") | ((space != "") & in_library & reads)
    rows = (nbytes > 0) & (allocation >= FIRST_GLOBAL) & ~is_constant
    request, lines = tally.requests(rows, "global_requests")
    tally.add("sectors", lines, costs.sectors(request, address[rows]))
    tally.add("ideal_sectors", lines, costs.ideal_sectors(request, address[rows], nbytes[rows]))

    rows = (nbytes > 0) & (allocation < WHOLE_STACK)
    request, lines = tally.requests(rows, "shared_requests")
    lane = events["thread"][rows] % WARP_SIZE
    tally.add("bank_conflicts", lines, costs.bank_conflicts(request, address[rows], nbytes[rows], lane, reads[rows]))

    rows = np.array([each.kind == "branch" for each in layout.sites])[site] & ~in_library
    request, lines = tally.requests(rows, "branches")
    tally.add("divergent_branches", lines, distinct(request, events["value"][rows]) > 1)
    return tally.lines()


class _Tally:
    def __init__(self, events: Events, layout: Layout) -> None:
        sites, site = layout.sites, events["site"]
        # Lanes inside a call finish it before those that skipped it go on.
        self._steps = warp_steps(events, site - len(sites) * np.array([each.routine for each in sites])[site])
        self._spans = [None, *dict.fromkeys(each.span for each in sites if each.span)]
        indexes = {span: index for index, span in enumerate(self._spans)}
        lines = np.array([indexes[each.span] for each in sites])
        self._lines = np.where(lines[site], lines[site], lines[events["caller"]])
        self._counts: dict[str, Column] = {}

    def requests(self, rows: Column, name: str) -> tuple[Column, Column]:
        """Counts the requests that these events make up. Returns each event's request, and each request's line."""
        request, first = groups(self._steps[rows])
        lines = self._lines[rows][first]
        self.add(name, lines, np.ones(len(lines)))
        return request, lines

    def add(self, name: str, lines: Column, amounts: Column) -> None:
        self._counts[name] = np.bincount(lines, amounts, len(self._spans))

    def lines(self) -> tuple[LineCounts, ...]:
        found = []
        for index, span in enumerate(self._spans):
            counts = {name: int(column[index]) for name, column in self._counts.items()}
            if span and any(counts.values()):
                found.append(LineCounts(span.line, span.file, **counts))
        return tuple(sorted(found, key=lambda each: (each.file or "", each.line)))
