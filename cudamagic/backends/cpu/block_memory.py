"""The memory that launches work in. It outlives them, since fresh pages cost more than a small kernel does."""

import contextlib
import ctypes
import mmap
from collections.abc import Iterator
from typing import NamedTuple

from cudamagic.backends.cpu.codegen.executable import Executable
from cudamagic.backends.cpu.global_memory import Pages
from cudamagic.backends.cpu.runtime import clocks, pending_copies, race_filter, races, taint, undo_log
from cudamagic.backends.cpu.runtime.records import BARRIERS, MAX_THREADS, MOST_ACCESS_BYTES, Block, Copy, Fault, Tally
from cudamagic.devices.architectures import WARP_SIZE
from cudamagic.rounding import round_up

_CACHE_LINE = 64
_KEPT_MEMORIES = 256
_KEPT_BYTES = 512 << 20
_FIRST_TAG = 2
_HUGE_PAGE = 2 << 20
_MAP_NORESERVE = 0x4000  # Linux's; Python names it only from 3.13 on


class Needs(NamedTuple):
    """What one block needs, in bytes, under the name of the field of `Block` that points to it."""

    sites: int
    arrivals: int
    finding: int
    fault: int
    tallies: int
    rounds: int
    copies: int
    operands: int
    exchanged: int
    offered: int
    warp_stamps: int
    shadow: int
    shared: int  # the labels are for all that lies between this and them
    stacks: int
    labels: int
    held_back: int
    read_labels: int
    lane_stamps: int
    rows: int = 0  # only warps need this and the rest
    scopes: int = 0
    lane_pointers: int = 0
    lane_hosts: int = 0
    lane_data: int = 0

    @classmethod
    def of(cls, program: Executable, threads: int, shared: int, stacks: int) -> "Needs":
        layout, lanes = program.layout, round_up(threads, WARP_SIZE)
        sanitize, exchanged_words = layout.variant.sanitize, max(site.words for site in layout.sites)
        tallies = threads + 1 if "counts" in layout.uses else 0
        tainting = layout.variant.tracks_taint
        return cls(
            sites=4 * lanes,
            arrivals=8 * BARRIERS,
            finding=ctypes.sizeof(Fault),
            fault=ctypes.sizeof(Fault),
            tallies=ctypes.sizeof(Tally) * tallies,
            rounds=4 * MAX_THREADS * layout.counted_loops,
            copies=ctypes.sizeof(Copy) * pending_copies.QUEUE_LENGTH * tallies * sanitize,
            operands=4 * lanes,
            exchanged=4 * WARP_SIZE * exchanged_words,
            offered=4 * MAX_THREADS * exchanged_words,
            warp_stamps=8 * MAX_THREADS // WARP_SIZE,
            shared=shared,
            shadow=races.CELL_BYTES * shared * sanitize,
            stacks=stacks,
            labels=4 * (shared + stacks + 2 * _CACHE_LINE) * tainting,
            held_back=ctypes.sizeof(Fault) * (len(layout.sites) + taint.FRESH_LABELS + 1) * tainting,
            read_labels=4 * MOST_ACCESS_BYTES * tainting,
            lane_stamps=8 * WARP_SIZE * lanes * sanitize,
        )


class BlockMemory:
    """Where one block runs, and then the next."""

    def __init__(self, needs: Needs) -> None:
        self.needs = needs
        self.cluster: object = None  # keeps `block.cluster` alive
        sizes = [round_up(size, _CACHE_LINE) for size in (ctypes.sizeof(Block), *needs)]
        self._pages = Pages(sum(sizes))
        self.address = self._pages.address
        self.block = Block.from_address(self.address)
        for index, name in enumerate(needs._fields, start=1):
            setattr(self.block, name, self.address + sum(sizes[:index]))
        self.finding, self.fault = (Fault.from_address(getattr(self.block, name)) for name in ("finding", "fault"))
        self._fresh = ctypes.string_at(self.address, sum(sizes[:5]))  # the record, and up to `fault`

    def reset(self, launch: int) -> None:
        ctypes.memmove(self.address, self._fresh, len(self._fresh))
        self.block.launch = launch  # type: ignore[assignment]


class SparsePages(Pages):
    """Pages of which so few are touched that their total may exceed the machine's memory."""

    def __init__(self, nbytes: int) -> None:
        self.nbytes = nbytes
        self.mapping = mmap.mmap(-1, max(nbytes, 1), flags=mmap.MAP_PRIVATE | _MAP_NORESERVE)
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self.mapping))
        with contextlib.suppress(OSError):  # the system was built without huge pages
            self.mapping.madvise(mmap.MADV_NOHUGEPAGE)


class Workspace:
    """Blocks' memories, and the sanitizer's cells for global memory. Stamps only grow, so old marks do no harm."""

    def __init__(self) -> None:
        self._memories: list[BlockMemory] = []
        self._shadow = Pages(0)
        self._saved = Pages(0)
        self._page_stamps = Pages(0)
        self._published: Pages | None = None
        self._next_stamp = 1
        self._tagged, self._next_tag = Pages(0), _FIRST_TAG

    def block_memory(self, needs: Needs) -> BlockMemory:
        index = next(
            (index for index in reversed(range(len(self._memories))) if self._memories[index].needs == needs), None
        )
        return BlockMemory(needs) if index is None else self._memories.pop(index)

    def keep(self, memories: list[BlockMemory]) -> None:
        """Those with labels are not kept, so that every run of a launch with labels finds the same in them."""
        self._memories = [*self._memories, *(memory for memory in memories if not memory.needs.labels)][
            -_KEPT_MEMORIES:
        ]

    def stamps(self, count: int) -> int:
        """The first of `count` new stamps. Ask for them before memories and cells."""
        if self._next_stamp + count >= clocks.STAMPS:
            self._memories, self._shadow, self._published, self._next_stamp = [], Pages(0), None, 1
            self._page_stamps = Pages(0)
        self._next_stamp += count
        return (self._next_stamp - count) * clocks.STAMP

    def shadow(self, nbytes: int, *, sparse: bool) -> int:
        self._shadow = _at_least(self._shadow, nbytes, sparse=sparse)
        return self._shadow.address

    def tags(self, count: int, nbytes: int) -> tuple[int, int]:
        """The first of `count` new tags for the race filter, and the address of cells that hold only older ones."""
        if self._next_tag + count >= race_filter.TAGS:
            self._tagged, self._next_tag = Pages(0), _FIRST_TAG
        self._tagged = _at_least(self._tagged, nbytes, sparse=False)
        self._next_tag += count
        return self._next_tag - count, self._tagged.address

    def published(self) -> int:
        self._published = self._published or Pages(8 * clocks.PUBLISHED_SLOTS)
        return self._published.address

    def undo_log(self, pages: int, *, sparse: bool) -> tuple[int, int]:
        """The addresses of a stamp for each of so many pages, and of room for their copies."""
        self._page_stamps = _at_least(self._page_stamps, 8 * pages, sparse=True)
        self._saved = _at_least(self._saved, pages * undo_log.PAGE_BYTES, sparse=sparse)
        return self._page_stamps.address, self._saved.address

    def trim(self) -> None:
        if self._shadow.nbytes + self._saved.nbytes + self._tagged.nbytes > _KEPT_BYTES:
            self._shadow, self._saved, self._tagged = Pages(0), Pages(0), Pages(0)


def _at_least(pages: Pages, nbytes: int, *, sparse: bool) -> Pages:
    if pages.nbytes >= nbytes:
        return pages
    if sparse:
        return SparsePages(nbytes)
    pages = Pages(round_up(nbytes, _HUGE_PAGE))
    if nbytes > _HUGE_PAGE and hasattr(mmap, "MADV_HUGEPAGE"):
        with contextlib.suppress(OSError):  # the system was built without them
            pages.mapping.madvise(mmap.MADV_HUGEPAGE)
    return pages


_idle: list[Workspace] = []


@contextlib.contextmanager
def borrowed_workspace() -> Iterator[Workspace]:
    try:
        workspace = _idle.pop()
    except IndexError:
        workspace = Workspace()
    yield workspace
    workspace.trim()
    _idle.append(workspace)
