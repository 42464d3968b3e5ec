"""`--why`: follows some bytes of global memory back through one launch.

One replay finds the blocks that write those bytes. Another runs only these blocks, with a label beside every value.
"""

import collections
import ctypes
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cudamagic.backends.cpu.codegen.layout import Site
from cudamagic.backends.cpu.codegen.tainting import EXCHANGES
from cudamagic.backends.cpu.faults.naming import warp_function
from cudamagic.backends.cpu.instrumentation.elements import Elements
from cudamagic.backends.cpu.instrumentation.events import Column, Events
from cudamagic.backends.cpu.instrumentation.recorders import AccessRecorder, Recorder, Replay
from cudamagic.backends.cpu.preparation import Preparation
from cudamagic.backends.cpu.runtime import origins
from cudamagic.backends.cpu.runtime.native import entry_point
from cudamagic.backends.cpu.runtime.records import STRONG
from cudamagic.diagnostics import Span, errors
from cudamagic.model.build import Build
from cudamagic.model.traces import EXAMPLES, Stage

Masks = Mapping[int, Column]
"""A bool for each byte, by the allocation's number."""

_ROW = np.dtype([*((name, "i8") for name in ("node", "thread", "allocation", "offset", "nbytes")), ("data", "V8")])
_FIRST_BATCH = 4096  # blocks


class Followed(NamedTuple):
    block: int  # these three are of the last store to one of the bytes
    thread: int
    span: Span | None
    stages: list[Stage]
    is_whole: bool
    left: bytes  # what the replay left in the wanted bytes that it wrote


class CannotFollowError(Exception):
    """Its text says why, in words that can follow "since"."""


class ReplayFailedError(CannotFollowError):
    pass


def follow(replay: Replay, build: Build, wanted: Masks, likely: Sequence[int]) -> Followed | None:
    """Clears the `wanted` bytes that the launch writes, and sets those that they came from. None if it writes none.

    If one of the `likely` blocks writes them all with plain stores, the rest are not searched.
    """
    search = _Search(wanted)
    _run(replay, search, likely)
    if not any(wanted[number].any() for number in search.prepared.written if number in wanted):
        return None
    if not (search.prepared.blocks_are_linked or search.is_settled()):
        _run(replay, search := _Search(wanted), None)
    if not search.last:
        return None
    roots = {number: np.flatnonzero(mask & wanted[number]) for number, mask in search.written.items()}
    for number, offsets in roots.items():
        wanted[number][offsets] = False
    stages: dict[object, Stage] = {}
    blocks, size, is_whole = sorted(search.blocks), _FIRST_BATCH, True
    while blocks:
        size = len(blocks) if search.prepared.blocks_are_linked else min(size, len(blocks))
        graph = _graph(replay, blocks[:size], search.threads, roots)
        if graph is None and size > 1 and not search.prepared.blocks_are_linked:
            size = max(size // 4, 1)
            continue
        is_whole &= graph is not None and not graph.marks[origins.UNKNOWN]
        if graph:
            graph.set_inputs(wanted)
            for key, stage in graph.stages(build):
                known = stages.get(key)
                stages[key] = (
                    replace(known, count=known.count + stage.count, threads=known.threads + stage.threads)
                    if known
                    else stage
                )
        del blocks[:size]
    return Followed(*search.last, list(stages.values()), is_whole, search.left)


def _run(replay: Replay, recorder: Recorder, blocks: Sequence[int] | None) -> None:
    execution = replay(recorder, blocks)
    if isinstance(recorder, _Graph) and recorder.graph.is_full:
        return
    if found := errors(execution.diagnostics):
        raise ReplayFailedError(f"its replay on the CPU engine failed: {found[0].message}")
    if execution.stopped:
        raise CannotFollowError("that would take too long")


class _Search(AccessRecorder):
    """For the threads that write wanted bytes."""

    def __init__(self, wanted: Masks) -> None:
        super().__init__(self._add, stores=True)
        self._wanted = {number: mask for number, mask in wanted.items() if mask.any()}
        self._is_plain = True
        self.written = {number: np.zeros_like(mask) for number, mask in self._wanted.items()}
        self.blocks: set[int] = set()
        self.threads: set[int] = set()
        self.last: tuple[int, int, Span | None] | None = None
        self.left = b""

    def finish(self) -> None:
        for number, mask in self._wanted.items():
            memory = (ctypes.c_uint8 * len(mask)).from_address(self.prepared.memory.table[number].host)
            self.left += np.asarray(memory)[mask & self.written[number]].tobytes()

    def is_settled(self) -> bool:
        return self._is_plain and not any((mask & ~self.written[at]).any() for at, mask in self._wanted.items())

    def _add(self, stores: Events) -> None:
        hits = np.zeros(len(stores), bool)
        for number, mask in self._wanted.items():
            own = np.flatnonzero(stores["allocation"] == number)
            for rows, offsets in _bytes(stores["value"][own], self.nbytes[stores["site"][own]], len(mask)):
                hits[own[rows]] |= mask[offsets]
                self.written[number][offsets] = True
        if len(found := stores[hits]):
            sites, last = self.layout.sites, found[-1]
            self.blocks.update(np.unique(found["block"]).tolist())
            self.threads.update(np.unique(found["thread"]).tolist())
            self._is_plain &= not any(sites[each].how & STRONG for each in np.unique(found["site"]))
            self.last = int(last["block"]), int(last["thread"]), sites[last["site"]].span or sites[last["caller"]].span


def _bytes(offsets: Column, nbytes: Column, size: int) -> Iterator[tuple[Column, Column]]:
    """For each first, second and further byte of accesses: which of them have it, and where it is."""
    for byte in range(nbytes.max(initial=0)):
        rows = np.flatnonzero((byte < nbytes) & (offsets + byte >= 0) & (offsets + byte < size))
        yield rows, offsets[rows] + byte


def _graph(replay: Replay, blocks: Sequence[int], writers: set[int], roots: Mapping[int, Column]) -> "_Graph | None":
    """None if it does not fit. Most often other threads only fetch what one writer computes with, which needs less."""
    best = None
    for followed in [*writers, origins.EVERY_THREAD] if len(writers) == 1 else [origins.EVERY_THREAD]:
        _run(replay, graph := _Graph(followed), blocks)
        if graph.graph.is_full:
            return best if len(blocks) == 1 else None
        graph.mark(roots)
        if not (best := graph).marks[origins.UNKNOWN]:
            break
    return best


class _Graph(Recorder):
    kind = "origins"

    def __init__(self, followed: int) -> None:
        self._nodes = np.zeros((origins.MOST_NODES, origins.NODE_WORDS), np.uint32)
        self._rows = np.zeros(origins.MOST_ROWS, _ROW)
        self._pages = np.zeros(origins.PAGES, np.int64), np.zeros(origins.PAGES * origins.PAGE_BYTES, np.uint32)
        self.graph = origins.Graph(nodes=self._nodes.ctypes.data, node_count=origins.UNKNOWN + 1, followed=followed)
        page_numbers, labels = (each.ctypes.data for each in self._pages)
        self.graph.update(rows=self._rows.ctypes.data, page_numbers=page_numbers, labels=labels)

    def start(self, prepared: Preparation) -> None:
        super().start(prepared)
        shares = self.layout.shared or prepared.program.threads_wait or prepared.blocks_are_linked
        self.graph.is_alone = not shares and self.graph.followed != origins.EVERY_THREAD
        prepared.launch.recording = ctypes.addressof(self.graph)

    def mark(self, roots: Mapping[int, Column]) -> None:
        """Keeps only the nodes that these bytes came from."""
        graph, self.marks = ctypes.addressof(self.graph), np.zeros(self.graph.node_count, np.uint32)
        for number, offsets in roots.items():
            host = self.prepared.memory.table[number].host
            entry_point(origins.mark_bytes)(graph, host, offsets.ctypes.data, len(offsets), self.marks.ctypes.data)
        entry_point(origins.mark_parents)(graph, self.marks.ctypes.data)
        marked = np.flatnonzero(self.marks[origins.UNKNOWN + 1 :]) + origins.UNKNOWN + 1
        self._rows = self._rows[: self.graph.row_count]
        self._rows = self._rows[self.marks[self._rows["node"]] > 0]
        self._sites, self._row_sites = self._nodes[marked, 2], self._nodes[self._rows["node"], 2]
        del self._nodes, self._pages

    def set_inputs(self, wanted: Masks) -> None:
        for number, mask in wanted.items():
            reads = self._rows[(self._rows["allocation"] == number) & (self._rows["nbytes"] > 0)]
            for _, offsets in _bytes(reads["offset"], reads["nbytes"], len(mask)):
                mask[offsets] = True

    def stages(self, build: Build) -> Iterator[tuple[object, Stage]]:
        """The latest first, each with a key that other batches share."""
        kernel, elements = self.prepared.configuration.kernel.name, Elements(self.prepared, build)
        numbers, latest = np.unique(self._sites[::-1], return_index=True)
        found: dict[tuple[Span, str, int], list[tuple[Site, Events]]] = collections.defaultdict(list)
        for number in numbers[np.argsort(latest)].tolist():
            site, rows = self.layout.sites[number], self._rows[self._row_sites == number]
            if not site.span:
                continue
            if site.kind == "arithmetic":
                action = warp_function(site.instruction) if site.source.opcode in EXCHANGES else "computed"
                found[site.span, action, 0] += []
            for allocation in np.unique(rows["allocation"]).tolist():
                action = (
                    "updated" if site.source.opcode in ("atom", "red") else "wrote" if rows["nbytes"][0] < 0 else "read"
                )
                own = rows[(rows["allocation"] == allocation) & ((rows["nbytes"] < 0) | (action == "read"))]
                found[site.span, action, allocation].append((site, own))
        for key, parts in found.items():
            span, action, _ = key
            examples = [
                each
                for site, rows in parts
                for _, _, number, offset, nbytes, data in rows[:EXAMPLES].tolist()
                for each in elements.accessed(site, number, offset, data[: abs(nbytes)])
            ]
            threads = np.concatenate([np.empty(0, np.int64), *(rows["thread"] for _, rows in parts)])
            if examples or not parts:
                count, distinct = len(threads), len(np.unique(threads))
                yield key, Stage(kernel, span.line, span.file, action, count, distinct, tuple(examples[:EXAMPLES]))
