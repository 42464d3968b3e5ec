"""Fills in the records that a translated kernel reads: the launch's shape, and where each allocation lies."""

import ctypes
import functools
import struct
from collections.abc import Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from cudamagic.backends.cpu.block_memory import Needs, Workspace
from cudamagic.backends.cpu.codegen.executable import Executable
from cudamagic.backends.cpu.codegen.layout import ALIGNMENT, Origin, pointer_prefix, shared_address
from cudamagic.backends.cpu.codegen.program import Program
from cudamagic.backends.cpu.global_memory import Memory, Place
from cudamagic.backends.cpu.rollback import Rollback
from cudamagic.backends.cpu.runtime import clocks, races, records
from cudamagic.backends.cpu.runtime.records import GLOBAL, LOCAL, NUMBER_SHIFT, SHARED, Allocation, Launch
from cudamagic.devices.device import Device
from cudamagic.model.launch import Configuration, Dim3
from cudamagic.ptx.analysis.promotion import PARAMETER
from cudamagic.rounding import round_up

GRID_WORKSPACE = "%grid_workspace"
MOST_SHADOW_BYTES = 2 << 30
_MOST_SPARSE_SHADOW_BYTES = 8 << 40  # of addresses, of which a sample of blocks touches few
_THREADS_AT_A_TIME = 4096
_MOST_STAMPS = clocks.STAMPS // 2
_FEWEST_STAMPS = 4  # that a block has

Code = TypeVar("Code", bound=Executable, covariant=True)


def find_pointers(memory: Memory, parameters: bytes) -> dict[int, Place]:
    """The words of the parameters that point into an allocation, by their offset."""
    words = struct.unpack_from(f"{len(parameters) // 8}Q", parameters)
    return {8 * index: place for index, word in enumerate(words) if word and (place := memory.find(word, slack=1))}


class Records(Generic[Code]):
    """Good for any number of launches of one configuration, while the same allocations are passed."""

    def __init__(
        self,
        program: Code,
        configuration: Configuration,
        device: Device,
        memory: Memory,
        pointers: dict[int, Place],
        sample: Sequence[int] | None,
    ) -> None:
        """`sample` has the numbers of the blocks to run, if not all are."""
        self.program, self.configuration, self.memory, self.pointers = program, configuration, memory, pointers
        self.device = device
        layout, grid, block = program.layout, configuration.grid, configuration.block
        cluster = configuration.cluster or Dim3(*configuration.kernel.cluster or (1,))
        self._dynamic_start = round_up(layout.static_shared, ALIGNMENT)
        self._parameters = np.zeros(layout.parameter_bytes + 2 * ALIGNMENT, np.uint8)
        self._thread_indices = _thread_indices(block)
        self._origins = (Allocation * len(layout.globals))()
        self.faults_by_site = (ctypes.c_int64 * len(layout.sites))()
        self.sample = None if sample is None else _whole_clusters(sample, cluster.size)
        blocks = grid.size if self.sample is None else len(self.sample)
        self.launch = Launch(
            blocks=blocks,
            end_block=blocks,
            sample=0 if self.sample is None else self.sample.ctypes.data,
            threads=block.size,
            blocks_at_a_time=1 if program.waits_on_memory or "cluster" in layout.uses else _batch(blocks, block.size),
            cluster_size=cluster.size,
            dynamic_shared=configuration.shared,
            shared_bytes=self._dynamic_start + configuration.shared,
            multiprocessors=device.multiprocessors,
            parameters=round_up(self._parameters.ctypes.data, ALIGNMENT),
            allocations=ctypes.addressof(memory.table),
            origins=ctypes.addressof(self._origins),
            waits=ctypes.addressof(program.waits),
            site_flags=ctypes.addressof(program.site_flags),
            faults_by_site=ctypes.addressof(self.faults_by_site),
            stack_bytes=program.stack_bytes,
            stack_stride=program.stack_bytes if program.threads_wait else 0,
            keeps_count="counts" in layout.uses,
            sanitize=layout.variant.sanitize,
            tracks_taint=layout.variant.tracks_taint,
            site_count=len(layout.sites),
            in_step=layout.in_step,
            warp_by_warp=program.warp_by_warp,
        )
        for name, sizes in (("grid", grid), ("block", block), ("cluster", cluster)):
            self.launch.update(**{f"{name}_{axis}": size for axis, size in zip("xyz", sizes, strict=True)})
        for axis, indices in zip("xyz", self._thread_indices, strict=True):
            setattr(self.launch, f"thread_{axis}", indices.ctypes.data)
        if configuration.cooperative:
            self.launch.grid_workspace = memory.scratch(GRID_WORKSPACE, 8)
        # A call's arguments are stored before the callee sees that the stack is full, hence the spare one.
        stacks = 2 * program.stack_bytes + self.launch.stack_stride * (block.size - 1)
        self.needs = Needs.of(program, block.size, self.launch.shared_bytes, stacks)
        self._numbers = [self._number(origin) for origin in layout.globals]
        self._private = self._private_allocations()
        self.written = self._written_allocations()
        self.unwatched: list[str] = []  # the arrays that are too large to be checked for races
        self._cells = 0
        self._first_cells: dict[int, int] = {}  # by number: the index that a granule at address 0 would have
        groups = _overlapping([memory.table[number] for number in self.written])
        self._share_out_cells(groups if layout.variant.sanitize else [])
        self.rollback = Rollback(groups)
        self.can_be_undone = not self._changes_the_heap()
        self.launch.may_rerun = self.can_be_undone
        self._fresh = bytes(self.launch)

    def start(self, parameters: bytes, workspace: Workspace, *, may_be_undone: bool = False) -> None:
        """A launch that is checked or recorded can always be undone."""
        launch, memory, layout = self.launch, self.memory, self.program.layout
        ctypes.memmove(ctypes.addressof(launch), self._fresh, len(self._fresh))
        ctypes.memset(self.faults_by_site, 0, ctypes.sizeof(self.faults_by_site))
        ctypes.memmove(launch.parameters, parameters, min(len(parameters), layout.parameter_bytes))
        launch.first_clock = memory.clock
        launch.textures, launch.texture_mask = memory.textures.address, memory.textures.mask
        if memory.aliases:
            launch.update(aliases=memory.alias_table(), alias_count=len(memory.aliases))
        if launch.grid_workspace:
            ctypes.memset(memory.locate(launch.grid_workspace), 0, 8)
        for allocation in self._private:
            memory.table[allocation.number] = allocation
        if launch.sanitize or layout.variant.trace or may_be_undone:
            self._watch(workspace)
        if launch.sanitize and not self.can_be_undone:
            memory.watch_heap()
        for index, (origin, number) in enumerate(zip(layout.globals, self._numbers, strict=True)):
            self._origins[index] = memory.table[number]
            if not origin.name:  # a plain address is measured from the alias
                pointer = int.from_bytes(parameters[origin.offset : origin.offset + 8], "little")
                self._origins[index].start = pointer - self.pointers[origin.offset].offset

    def finish(self) -> None:
        self.memory.unwatch_heap()
        for allocation in self._private:
            self.memory.table[allocation.number].update(size=0, writable_size=0)
        for number in self.written:
            self.memory.table[number].update(shadow=0, page_stamps=0)

    @property
    def blocks_are_linked(self) -> bool:
        """Whether what one block does may depend on the others, so that it cannot run without them."""
        layout = self.program.layout
        return layout.signals or layout.fences or self.configuration.cooperative or self.launch.cluster_size > 1

    @property
    def resident_blocks(self) -> int:
        """How many blocks may wait at once."""
        device, configuration = self.device, self.configuration
        if configuration.cooperative:
            return configuration.grid.size
        return device.multiprocessors * max(
            1, min(device.blocks_per_sm, device.threads_per_sm // configuration.block.size)
        )

    def reachable(self) -> list[Allocation]:
        """The arrays and variables in global memory that the kernel may read or write."""
        arrays, has_unknown = self.memory.arrays, self.program.layout.uses & {"unknown read", "unknown write"}
        return [self.memory.table[number] for number in (arrays if has_unknown else arrays.keys() & self._numbers)]

    def allocation_of(self, origin: Origin) -> Allocation:
        return self._origins[origin.number] if origin.space == GLOBAL else self.memory.table[origin.number]

    def _number(self, origin: Origin) -> int:
        if origin.name == PARAMETER:
            return records.PARAMETERS
        if origin.name:
            return self.memory.symbol(origin.name, self.program.layout.variables) >> NUMBER_SHIFT
        return self.pointers[origin.offset].number

    def _changes_the_heap(self) -> bool:
        layout, heap = self.program.layout, self.memory.heap
        named = (number for each, number in zip(layout.globals, self._numbers, strict=True) if each.written)
        return "heap" in layout.uses or bool(heap and ("unknown write" in layout.uses or not heap.isdisjoint(named)))

    def _private_allocations(self) -> list[Allocation]:
        """Shared and local memory, and the parameters."""
        layout, host = self.program.layout, self.launch.parameters
        start = records.PARAMETERS << NUMBER_SHIFT | host
        found = [Allocation(start, layout.parameter_bytes, 0, host, GLOBAL, records.PARAMETERS)]
        for origin in layout.shared:
            is_dynamic = origin.size is None
            size = self.configuration.shared if is_dynamic else origin.size
            start = pointer_prefix(origin) + shared_address(origin)
            offset = self._dynamic_start if is_dynamic else origin.offset
            shift = layout.granule_shift(origin.narrowest, origin.align)
            sees_all = not origin.name.startswith("%") and "cluster" not in layout.uses
            found.append(
                Allocation(start, size, size, offset, SHARED, origin.number, self.launch.sanitize, shift, sees_all)
            )
        whole_stack = Origin(LOCAL, "", records.WHOLE_STACK, 0, self.program.stack_bytes)
        for origin in (whole_stack, *layout.locals):
            start = pointer_prefix(origin) + origin.offset
            found.append(Allocation(start, origin.size, origin.size, origin.offset, LOCAL, origin.number))
        return found

    def _written_allocations(self) -> dict[int, int]:
        """The granule's shift for each allocation that the kernel may write, or that overlaps one."""
        layout, table, arrays = self.program.layout, self.memory.table, self.memory.arrays
        narrowest = dict.fromkeys(arrays if layout.uses & {"unknown read", "unknown write"} else (), ALIGNMENT)
        written = set(arrays) if "unknown write" in layout.uses else set()
        for origin, number in zip(layout.globals, self._numbers, strict=True):
            if origin.accessed and number in arrays:
                narrowest[number] = min(narrowest.get(number, ALIGNMENT), origin.narrowest)
                written.update([number] if origin.written else [])
        shifts: dict[int, int] = {}
        for group in _overlapping([table[number] for number in narrowest if number not in self.memory.heap]):
            numbers = [allocation.number for allocation in group]
            if any(number in written and table[number].writable_size for number in numbers):
                shift = min(layout.granule_shift(narrowest[each], arrays[each].dtype.itemsize) for each in numbers)
                shifts |= dict.fromkeys(numbers, shift)
        return shifts

    def _watch(self, workspace: Workspace) -> None:
        """Gives the launch its stamps, and cells to the memory that it may write."""
        launch, table = self.launch, self.memory.table
        counted = min(launch.blocks or 1, _MOST_STAMPS // _FEWEST_STAMPS)
        per_block = min(1 << 24, max((1 << 30) // counted, min(1 << 14, _MOST_STAMPS // counted)))
        launch.update(first_stamp=workspace.stamps(per_block * counted), stamps_per_block=per_block * clocks.STAMP)
        if "fence" in self.program.layout.uses:
            launch.published = workspace.published()  # type: ignore[assignment]
        base, cell_bytes = self._cells_for(workspace)
        for number, start in self._first_cells.items():
            table[number].update(shadow=base + start * cell_bytes, granule_shift=self.written[number])
        self.rollback.start(workspace, launch.first_stamp, sparse=self.sample is not None)

    def _cells_for(self, workspace: Workspace) -> tuple[int, int]:
        """The address of the cells for global memory, and the size of one."""
        return workspace.shadow(self._cells * races.CELL_BYTES, sparse=self.sample is not None), races.CELL_BYTES

    def _share_out_cells(self, groups: list[list[Allocation]]) -> None:
        """Overlapping arrays have the same cells. The smallest arrays are served first."""
        extents = []
        for group in groups:
            shift = self.written[group[0].number]
            first, last = group[0].host >> shift, max(each.host + each.size for each in group) >> shift
            extents.append((last - first + 1, [each.number for each in group], first))
        most = MOST_SHADOW_BYTES if self.sample is None else _MOST_SPARSE_SHADOW_BYTES
        for count, numbers, first in sorted(extents):
            if (self._cells + count) * races.CELL_BYTES > most:
                self.unwatched += [self.memory.arrays[number].name for number in numbers]
            else:
                self._first_cells |= dict.fromkeys(numbers, self._cells - first)
                self._cells += count


class Preparation(Records[Program]):
    """For code that runs one thread at a time."""

    @property
    def estimate(self) -> float:
        return self.program.estimate(self.launch.blocks * self.launch.threads)


def _overlapping(allocations: list[Allocation]) -> list[list[Allocation]]:
    groups: list[list[Allocation]] = []
    end = 0
    for allocation in sorted(allocations, key=lambda each: each.host):
        if allocation.host >= end:
            groups.append([])
        groups[-1].append(allocation)
        end = max(end, allocation.host + allocation.size)
    return groups


def _whole_clusters(blocks: Sequence[int], size: int) -> np.ndarray[Any, Any]:
    clusters = dict.fromkeys(number // size for number in blocks)
    return np.array([cluster * size + rank for cluster in clusters for rank in range(size)], np.int64)


def _batch(blocks: int, threads: int) -> int:
    """Blocks that a core takes at once: enough to make the taking cheap, few enough to share the work evenly."""
    return max(1, min(_THREADS_AT_A_TIME // threads, blocks // 256))


@functools.lru_cache(maxsize=64)
def _thread_indices(block: Dim3) -> tuple[np.ndarray[Any, Any], ...]:
    z, y, x = np.indices(block[::-1], np.uint32).reshape(3, -1)
    return x, y, z
