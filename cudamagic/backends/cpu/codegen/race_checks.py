"""The sanitizer's clients of the hooks, which fill the undo log and show accesses to the race detector."""

from collections.abc import Callable

from cudamagic.backends.cpu.codegen.accesses import Access
from cudamagic.backends.cpu.codegen.hooks import Hooks
from cudamagic.backends.cpu.codegen.layout import Origin
from cudamagic.backends.cpu.codegen.writer import LIKELY, UNLIKELY
from cudamagic.backends.cpu.runtime import clocks, races, records, undo_log
from cudamagic.backends.cpu.runtime.records import GLOBAL, SHARED, STRONG, UNCHANGED, WRITES


class UndoLog(Hooks):
    def before_access(self, checked: Access) -> None:
        """A page is copied before it is first written, so that the launch can be undone."""
        e, origin, host = self._writer, checked.origin, checked.host
        if not (checked.how & WRITES and origin and origin.space == GLOBAL):
            return
        stamps = e.field(origin, "page_stamps")
        with e.when(e.hoister.value(f"icmp ne i64 {stamps}, 0"), LIKELY):
            page = e.value(f"lshr i64 {host}, {undo_log.PAGE_SHIFT}")
            place = e.value(f"getelementptr i64, i64* {e.hoister.pointer(stamps, 0, 'i64')}, i64 {page}")
            stamp = e.value(f"load i64, i64* {place}")
            with e.when(e.value(f"icmp ult i64 {stamp}, {e.launch_field('first_stamp')}"), UNLIKELY):
                e.runtime_rarely(undo_log.save_page, "%block", e.allocation(checked), host)


class RaceChecks(Hooks):
    def fence(self) -> None:
        self._writer.layout.uses.add("fence")
        self._writer.site("fence")
        self._writer.runtime(clocks.fence, "%block", "%thread", int("cta" in self._writer.instruction.modifiers))

    def access(self, done: Access, changed: str) -> None:
        if not done.site:
            return
        e = self._writer
        variant, allocation = e.layout.variant, e.allocation(done)
        is_shared = done.origin is not None and done.origin.space == SHARED
        if e.layout.is_a_librarys and e.layout.sites[done.site].in_library and not is_shared:
            # An algorithm that works in place, such as thrust::unique, orders its blocks without a fence.
            done = done._replace(how=done.how | STRONG)
        may_race = e.layout.waives(records.RACE, e.instruction)
        if may_race:
            done = done._replace(how=done.how | records.MAY_RACE)
        if may_race and done.origin and not is_shared:
            return
        if done.origin is None:
            self._watch(done, allocation, changed)
            return
        is_watched = e.hoister.value(f"icmp ne i64 {e.field(done.origin, 'shadow')}, 0")
        with e.when("true" if is_shared else is_watched):
            # The quick path leaves its mark in the cell, where that of a waived line would hide another line's.
            could_hide = may_race and not variant.waivers.allow("race", None)
            is_plain = e.inlines_checks and not (done.how & STRONG or could_hide or e.layout.in_step)
            is_unsettled = self._needs_watching(done, done.origin, changed) if is_plain else "true"
            if is_plain and variant.tracks_taint and not done.how & WRITES:
                expects_writes = e.hoister.value(f"icmp ne i64 {e.launch_field('late_known')}, 0")
                is_unsettled = e.value(f"or i1 {is_unsettled}, {expects_writes}")
            with e.when(is_unsettled, UNLIKELY):
                self._watch(done, allocation, changed)

    def _watch(self, done: Access, allocation: str, changed: str) -> None:
        """The call goes through a function that saves the registers, so the quick path need not."""
        e = self._writer
        site = done.site if done.site < clocks.MARKED_SITES else 0
        what = site << races.WHAT_SITE_SHIFT | done.nbytes << races.WHAT_BYTES_SHIFT | done.how
        how = e.value(f"select i1 {changed}, i64 {what}, i64 {what | UNCHANGED}") if changed != "true" else what
        arguments = ("%block", "%thread", allocation, done.host, how)
        if e.inlines_checks:
            e.runtime_rarely(races.watch, *arguments)
        else:
            e.runtime(races.watch, *arguments)

    def _needs_watching(self, done: Access, origin: Origin, changed: str) -> str:
        """Settles the commonest cases in line. The i1 holds for the rest."""
        e = self._writer
        hoist = e.hoister.value
        shift = done.nbytes.bit_length() - 1
        is_granule = hoist(f"icmp eq i64 {e.field(origin, 'granule_shift')}, {shift}")
        stamp = e.get("stamp") if e.layout.fences else e.block_field("stamp")
        who = (e.value if e.layout.fences else hoist)(
            f"or i64 {stamp}, {hoist(f'shl i64 %thread, {clocks.THREAD_SHIFT}')}"
        )
        mark = e.value(f"or i64 {who}, {done.site << clocks.SITE_SHIFT}")
        changes = [e.convert((changed, "i1"), "i64")] if done.how & WRITES else []
        barrier = e.block_field("barrier_stamp")
        quickly: Callable[..., int]

        def cell(cells: str, position: str) -> str:
            granule = e.value(f"lshr i64 {position}, {shift}")
            return e.value(f"add i64 {cells}, {e.value(f'mul i64 {granule}, {races.CELL_BYTES}')}")

        if origin.space == SHARED:
            first_cell = hoist(f"mul i64 {e.field(origin, 'host')}, {races.CELL_BYTES}")
            found = cell(hoist(f"add i64 {e.block_field('shadow')}, {first_cell}"), done.offset)
            first_stamp = e.block_field("first_stamp")
            barrier = hoist(f"select i1 {is_granule}, i64 {barrier}, i64 {0 if changes else first_stamp}")
            quickly = races.write_shared_quickly if done.how & WRITES else races.read_shared_quickly
            settled = e.runtime(quickly, "%block", found, mark, barrier, *changes or [stamp, first_stamp], inline=True)
            return e.value(f"icmp eq i64 {settled}, 0")
        before = e.label
        with e.when(is_granule, LIKELY):
            found = cell(e.field(origin, "shadow"), done.host)
            quickly = races.write_global_quickly if done.how & WRITES else races.read_global_quickly
            first_stamp = e.launch_field("first_stamp")
            settled = e.runtime(quickly, "%block", found, mark, first_stamp, *changes or [stamp], inline=True)
            inside = e.label
        return e.value(f"icmp eq i64 {e.value(f'phi i64 [0, %{before}], [{settled}, %{inside}]')}, 0")
