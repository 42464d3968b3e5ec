"""Fills in the records that a kernel's code for warps reads."""

import collections
import ctypes
import weakref

from cudamagic.backends.cpu.block_memory import Needs, Workspace
from cudamagic.backends.cpu.emitter import Unsupported
from cudamagic.backends.cpu.preparation import Preparation, Records
from cudamagic.backends.cpu.runtime import lane_accesses, race_filter, warp_copies
from cudamagic.backends.cpu.runtime.records import Scope
from cudamagic.backends.cpu.warps.program import WarpProgram
from cudamagic.devices.architectures import WARP_SIZE
from cudamagic.rounding import round_up

_TAGS_TO_SPARE = 1 << 26  # for barriers to order accesses to global memory


class WarpPreparation(Records[WarpProgram]):
    """It shares its undo log with the preparation for single threads. Raises `Unsupported` if it cannot be undone."""

    def __init__(self, program: WarpProgram, single: Preparation) -> None:
        super().__init__(program, single.configuration, single.device, single.memory, single.pointers, None)
        launch, self._single = self.launch, weakref.proxy(single)  # which keeps this one alive
        span, spans = race_filter.FIRST_THREAD + 2 * launch.threads, launch.blocks
        spans_per_block = max(_TAGS_TO_SPARE // (span * spans), 1) if program.barriers else 1
        self._tags = span * (spans * spans_per_block + 1)
        if self._tags >= race_filter.TAGS // 2 or single.unwatched or not self.written.keys() <= single.written.keys():
            raise Unsupported
        self.rollback, self._spans_per_block = single.rollback, spans_per_block
        lanes = round_up(launch.threads, WARP_SIZE)
        self.needs = Needs.of(program, launch.threads, launch.shared_bytes, 0)._replace(
            stacks=program.stack_bytes * (lanes if program.barriers else WARP_SIZE),
            shadow=2 * race_filter.CELL_BYTES * launch.shared_bytes * launch.sanitize,
            copies=warp_copies.QUEUE_BYTES * lanes // WARP_SIZE * ("counts" in program.layout.uses),
            rows=program.row_bytes * lanes // WARP_SIZE,
            scopes=2 * ctypes.sizeof(Scope),
            lane_pointers=8 * WARP_SIZE,
            lane_hosts=8 * WARP_SIZE,
            lane_data=lane_accesses.DATA_BYTES,
        )
        accessed = [number for each, number in zip(program.layout.globals, self._numbers, strict=True) if each.accessed]
        # Arrays that overlap have the same first cell.
        names = collections.Counter(self._first_cells.get(number) for number in accessed)
        self._has_runs = [
            not launch.sanitize
            or (
                program.granule_shifts.get(origin) == self.written.get(number)
                and (number not in self._first_cells or names[self._first_cells[number]] == 1)
            )
            for origin, number in zip(program.layout.globals, self._numbers, strict=True)
        ]
        """For each origin, whether it has the cells that the code expects, and shares them with no other."""
        self._is_idempotent = program.inputs is not None and self.written.keys().isdisjoint(
            self._numbers[each.number] for each in program.inputs
        )

    def start(self, parameters: bytes, workspace: Workspace, *, may_be_undone: bool = True) -> None:
        super().start(parameters, workspace, may_be_undone=True)
        if self._is_idempotent and not self.launch.sanitize:
            # Single threads would write the same values again, so nothing need be undone: every page counts as saved.
            self.launch.first_stamp = 0
        for origin, record, has_runs in zip(self.program.layout.globals, self._origins, self._has_runs, strict=True):
            record.run_size = has_runs * (record.writable_size if origin.written else record.size)

    def _cells_for(self, workspace: Workspace) -> tuple[int, int]:
        """Half a page is added, so that a granule's two words fall in different sets of the cache."""
        nbytes = round_up(self._cells * race_filter.CELL_BYTES, 4096) + 2048
        first_tag, cells = workspace.tags(self._tags * self.launch.sanitize, 2 * nbytes)
        self.launch.update(first_tag=first_tag, spans_per_block=self._spans_per_block, reader_cells=nbytes)
        return cells, race_filter.CELL_BYTES

    def finish(self) -> None:
        super().finish()
        self._single.finish()
        self._single.launch.update(
            flagged_block=self.launch.flagged_block, repeating_site=self.launch.repeating_site, rerun_blocks=0
        )
