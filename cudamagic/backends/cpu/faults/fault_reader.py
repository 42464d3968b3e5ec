"""Turns what the runtime recorded of a fault into a diagnostic."""

import collections
import ctypes
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from cudamagic.backends.cpu.block_memory import BlockMemory
from cudamagic.backends.cpu.codegen.depots import stack_variables
from cudamagic.backends.cpu.codegen.layout import Origin, Site
from cudamagic.backends.cpu.faults import (
    atomic_scopes,
    non_finite_rules,
    race_causes,
    race_rules,
    sync_rules,
    texture_rules,
    traps,
    unset_rules,
)
from cudamagic.backends.cpu.faults.bounds import BadAccess, diagnose_access, foreign_local, null_parameters
from cudamagic.backends.cpu.faults.naming import Target, Thread, and_others, line_of, warp_function
from cudamagic.backends.cpu.global_memory import Place
from cudamagic.backends.cpu.preparation import Preparation
from cudamagic.backends.cpu.printing import read_text
from cudamagic.backends.cpu.runtime import clocks, inactive_lanes, races, records, taint
from cudamagic.backends.cpu.runtime.records import GLOBAL, NUMBER_SHIFT, Block
from cudamagic.backends.cpu.services import reader
from cudamagic.backends.cpu.textures import use_of
from cudamagic.devices.architectures import WARP_SIZE
from cudamagic.diagnostics import Diagnostic, Span, labelled
from cudamagic.model.build import Build
from cudamagic.model.ctype import FixedArray
from cudamagic.model.launch import Dim3
from cudamagic.ptx import Module
from cudamagic.ptx.analysis.device_calls import DEVICE_CALL
from cudamagic.ptx.analysis.footprint import footprint

_NEARBY_BYTES = 4096
_WAITS = {
    records.MEMORY: sync_rules.SPINNING,
    records.EXCHANGE: "for the other lanes of the warp, in {}",
    records.CLUSTER: "for the rest of the cluster",
}
_USES = {
    taint.RESULT: "what was read is stored here",
    taint.BRANCH: "what was read decides a branch here",
    taint.ADDRESS: "what was read decides an address here",
    taint.OUTPUT: "what was read is printed here",
    taint.CONTROL: "what was read goes to a barrier or a warp's mask here",
}
_DEEDS = {
    taint.RESULT: "stores a value that comes from it",
    taint.BRANCH: "branches on it",
    taint.ADDRESS: "takes an address from it",
    taint.OUTPUT: "prints it",
    taint.CONTROL: "gives it to a barrier or a warp's mask",
}
_ABSENCES = {
    inactive_lanes.RETURNED: "has returned without calling it",
    inactive_lanes.LEFT_OUT: "its mask leaves out",
    inactive_lanes.PAST_THE_BLOCK: "lies past the end of the block",
}


class Fault(NamedTuple):
    diagnostics: tuple[Diagnostic, ...]
    address: int | None = None


def read_fault(
    build: Build, prepared: Preparation, memories: Sequence[BlockMemory], deadlocked: Sequence[BlockMemory]
) -> Fault:
    """What went wrong first in the earliest block. Call this before the preparation is finished with.

    A launch that keeps going after a finding also reports the fault, if any, that ended it.
    """
    findings = [(memory.finding, memory.block) for memory in memories if memory.finding.kind]
    faults = [(memory.fault, memory.block) for memory in memories if memory.fault.kind]
    groups = (findings, faults) if prepared.launch.keeps_going else (findings + faults,)
    earliest = (min(group, key=lambda each: each[0].block) for group in groups if group)
    found = [_Reader(build, prepared, block, record).fault() for record, block in earliest]
    if deadlocked and not groups[-1]:
        block = min((memory.block for memory in deadlocked), key=lambda block: block.index)
        unstarted = max(prepared.launch.blocks - prepared.launch.next_block, 0)
        record = records.Fault(block=block.index, calling_site=block.calling_site)
        found.append(Fault(tuple(_Reader(build, prepared, block, record).deadlock(block.index, unstarted))))
    diagnostics = (each for fault in found for each in fault.diagnostics)
    helped = tuple(race_causes.with_block_primitive(each, prepared.configuration) for each in diagnostics)
    return Fault(helped, found[-1].address if found else None)


def thread_of(prepared: Preparation, thread: int, index: int) -> Thread:
    """`index` counts the blocks that are to run, which are numbered cluster by cluster."""
    launch, grid, sample = prepared.launch, prepared.configuration.grid, prepared.sample
    index = index if sample is None else int(sample[index])
    cluster = Dim3(launch.cluster_x, launch.cluster_y, launch.cluster_z)
    clusters = Dim3(*(blocks // size for blocks, size in zip(grid, cluster, strict=True)))
    outer, inner = clusters.unravel(index // cluster.size), cluster.unravel(index % cluster.size)
    block = Dim3(*(first * size + rest for first, size, rest in zip(outer, cluster, inner, strict=True)))
    return Thread(prepared.configuration.block.unravel(thread), block)


def target_of(build: Build, prepared: Preparation, number: int, site: Site) -> Target | None:
    """An allocation in global or shared memory, as the access at `site` names it."""
    memory = prepared.memory
    allocation, kernel = memory.table[number], prepared.configuration.kernel
    variables = {each.symbol: each for each in (*build.variables, *kernel.shared_variables)}
    if number in memory.heap:
        return Target("", allocation.size, 0, "heap")
    if number in memory.arrays:
        array = memory.arrays[number]
        if array.name in memory.variables and array.name in variables:
            return Target.of_variable(variables[array.name], array.nbytes)
        starts = [at for at, place in prepared.pointers.items() if place == (number, 0)]
        used = [site.origin.offset] if site.origin and not site.origin.name else starts
        parameter = next((each for each in kernel.parameters if each.offset in set(starts) & set(used)), None)
        return Target.of_array(array, parameter)
    if origin := next((each for each in prepared.program.layout.shared if each.number == number), None):
        if origin.name in variables:
            return Target.of_variable(variables[origin.name], allocation.size)
        return Target("", allocation.size, 0, "dynamic" if origin.size is None else "shared")
    return None


def _with_waiver(found: Diagnostic) -> Diagnostic:
    return replace(found, help=f"{found.help}\nif it does no harm here, add --allow {found.code}")


class _Reader:
    def __init__(self, build: Build, prepared: Preparation, block: Block, fault: records.Fault) -> None:
        self._build, self._prepared, self._block, self._fault = build, prepared, block, fault
        self._layout = prepared.program.layout
        self._configuration = prepared.configuration
        self._memory = prepared.memory
        self._site = self._layout.sites[fault.site]
        self._culprit = self._thread(fault.thread, fault.block)

    def fault(self) -> Fault:
        if self._fault.kind == records.STUCK:
            return Fault(tuple(self.deadlock(self._fault.block, 0)))
        if self._fault.kind == records.AT_SITE:
            freed = self._fault.value % 2**64 if self._site.kind == "free" else None
            return self._access() if self._site.kind == "access" else Fault(tuple(self._ending()), freed)
        return Fault(tuple(_with_waiver(self._with_use(found)) for found in self._finding()))

    def _with_use(self, found: Diagnostic) -> Diagnostic:
        """Points at where the value of a bad read came to matter, unless that line is shown anyway."""
        span = self._layout.sites[self._fault.use_site].span if self._fault.use else None
        if not span or (span.file, span.line) in {(at.file, at.line) for at in (found.span, *found.related) if at}:
            return found
        return replace(found, related=(*found.related, *labelled(span, _USES[self._fault.use])))

    def _finding(self) -> list[Diagnostic]:
        fault, span, culprit = self._fault, self._span(self._site), self._culprit
        function = warp_function(self._site.instruction)
        match fault.kind:
            case records.RACE:
                return self._race()
            case records.UNWRITTEN:
                return race_rules.unwritten_shared(span, self._watched()[1], culprit)
            case records.UNSET_VALUE:
                return self._unset_value()
            case records.UNSET_MEMORY:
                updates = self._site.updates or bool(self._site.how & records.WRITES)
                offset = fault.value % (1 << races.OFFSET_BITS)
                return unset_rules.unset_memory(span, *self._watched(), offset, culprit, updates=updates)
            case records.NOT_FINITE:
                return self._not_finite()
            case records.UNDEFINED:
                return self._undefined()
            case records.DIVERGENT_BARRIER:
                elsewhere = self._span(self._layout.sites[fault.other])
                return sync_rules.divergent_barrier(span, culprit, elsewhere, self._thread(fault.value, fault.block))
            case records.SKIPPED_BARRIER:
                return sync_rules.skipped_barrier(span, culprit, self._thread(fault.value, fault.block))
            case records.NOT_IN_MASK:
                deed = f"lane {fault.thread % WARP_SIZE} calls {function}"
                return sync_rules.bad_warp_mask(span, fault.value, deed, culprit)
            case records.SOURCE_NOT_IN_MASK:
                mask, lane = divmod(fault.value % 2**64, 1 << 32)
                return sync_rules.bad_warp_mask(span, mask, f"lane {lane} is read by {function}", culprit)
            case records.BAD_WIDTH:
                return sync_rules.bad_width(span, function, fault.value, culprit)
        return traps.division_by_zero(span, str(culprit))

    def deadlock(self, index: int, unstarted: int) -> list[Diagnostic]:
        sites = (ctypes.c_uint32 * self._prepared.launch.threads).from_address(self._block.sites)  # type: ignore[arg-type]
        threads = collections.defaultdict(list)
        for thread, number in enumerate(sites):
            if number != records.EXITED:
                threads[number].append(thread)
        groups = []
        for number, held in threads.items():
            site = self._layout.sites[number]
            at = _WAITS.get(site.wait, "at __syncthreads()" if site.operand == 0 else "at a barrier")
            at = at.format(warp_function(site.instruction))
            if site.wait == records.MEMORY and site.in_library and "grid" in self._layout.uses:
                at = "for the rest of the grid, in its sync()"
            groups.append(sync_rules.Waiters(self._span(site), self._thread(held[0], index), len(held), at))
        return sync_rules.deadlock(sorted(groups, key=lambda each: each.at.startswith("at")), unstarted)

    def _span(self, site: Site) -> Span | None:
        """In a library function that was not inlined, the user's line is that of the latest call."""
        return site.span or self._layout.sites[self._fault.calling_site].span or self._configuration.kernel.span

    def _thread(self, thread: int, index: int) -> Thread:
        return thread_of(self._prepared, thread, index)

    def _others(self) -> int | None:
        launch = self._prepared.launch
        if launch.end_block < launch.blocks or launch.stop or launch.sample:
            return None
        return self._prepared.faults_by_site[self._fault.site] - 1

    def _ending(self) -> list[Diagnostic]:
        site, span, value = self._site, self._span(self._site), self._fault.value % 2**64
        culprits = f"{self._culprit}{and_others(self._others())}"
        match site.kind:
            case "assert":
                return traps.assertion_failed(span, read_text(value, reader(self._block, 0)), culprits)
            case "trap":
                return self._trap(span, culprits)
            case "texture":
                entry = self._memory.textures.entries.get(value)
                return texture_rules.bad_texture(span, value, entry, use_of(site.source), culprits)
            case "texture bounds":
                return texture_rules.beyond_memory(span, self._memory.textures.entries[value].texture, culprits)
            case "surface bounds":
                return texture_rules.outside_surface(span, self._memory.textures.entries[value].texture, culprits)
            case "surface alignment":
                return texture_rules.misaligned_on_surface(span, self._fault.value, site.source.nbytes, culprits)
            case "stack":
                return traps.stack_overflow(span, culprits)
            case "call":
                problem = f"calls {f'address {value:#x}' if value else 'a null pointer'}, not a function of that type"
                return traps.bad_call(span, problem, "take the function's address in device code", culprits)
            case "free":
                problem = "frees memory that was freed already, or that did not come from malloc"
                return traps.bad_call(span, problem, "free each pointer from malloc once, in one thread", culprits)
        if site.source.opcode == DEVICE_CALL:
            return traps.unsupported(f"cuda{site.source.modifiers[0]} inside a kernel", span)
        return traps.unsupported(f"the PTX instruction {site.instruction}", span)

    def _trap(self, span: Span | None, culprits: str) -> list[Diagnostic]:
        if "grid" in self._layout.uses and not self._configuration.cooperative:
            problem = "synchronises the grid, but the launch is not cooperative"
            return traps.bad_call(span, problem, "launch it with --cooperative", culprits)
        return traps.assertion_failed(span, "", culprits)

    def _access(self) -> Fault:
        site, value = self._site, self._fault.value
        pointer = (self._prepared.allocation_of(site.origin).start + value if site.origin else value) % 2**64
        place = self._place(site.origin, value)
        target, start = self._accessed(place.number, site) if place else (None, 0)
        number = pointer >> NUMBER_SHIFT
        freed = records.FIRST_GLOBAL <= number < records.NUMBERS and bool(self._memory.table[number].start)
        parameters = ctypes.string_at(self._prepared.launch.parameters, self._layout.parameter_bytes)
        access = BadAccess(
            self._configuration,
            self._span(site),
            self._culprit,
            self._others(),
            writes=bool(site.how & records.WRITES) or site.updates,
            nbytes=site.nbytes,
            target=target,
            offset=start + place.offset if place and target else pointer,
            freed=freed and number not in self._memory.arrays,
            nulls=null_parameters(self._configuration.kernel, parameters),
            parameters=parameters,
        )
        if target and target.space == "local" and not site.origin:
            distance, offset = divmod(access.offset, 1 << records.OWNER_SHIFT)
            owner = self._fault.thread + distance
            if distance and offset < target.nbytes and 0 <= owner < self._configuration.block.size:
                return Fault(tuple(foreign_local(access, target, self._thread(owner, self._fault.block))), pointer)
        return Fault(tuple(diagnose_access(access)), pointer)

    def _place(self, origin: Origin | None, value: int) -> Place | None:
        """`value` is an offset into the origin, if there is one, and else a pointer."""
        if origin:
            return Place(
                self._prepared.allocation_of(origin).number if origin.space == GLOBAL else origin.number, value
            )
        number = value % 2**64 >> NUMBER_SHIFT
        if records.WHOLE_STACK <= number < records.PARAMETERS:
            value -= self._fault.thread << records.OWNER_SHIFT
        if 0 < number < records.FUNCTIONS:
            return Place(number, (value & ~records.RANK_BITS) - self._memory.table[number].start)
        return self._memory.find(value % 2**64, _NEARBY_BYTES)

    def _accessed(self, number: int, site: Site) -> tuple[Target | None, int]:
        """The variable of an allocation, and how far into it the allocation starts."""
        if not records.WHOLE_STACK <= number <= records.PARAMETERS:
            return self._target(number, site), 0
        local = site.origin or next((each for each in self._layout.locals if each.number == number), None)
        if local and local.size is not None:
            return local_variable(self._layout.module, local.name, local.size)
        size = self._memory.table[number].size
        return Target("", size, 0, "local") if size else None, 0

    def _target(self, number: int, site: Site) -> Target | None:
        return target_of(self._build, self._prepared, number, site)

    def _watched(self) -> tuple[Target, str]:
        """The memory of a race or of an unwritten read, and the element's name."""
        number, offset = divmod(self._fault.value % 2**64, 1 << races.OFFSET_BITS)
        target = self._target(number, self._site)
        assert target
        return target, target.at(offset, self._site.nbytes)

    def _unset_value(self) -> list[Diagnostic]:
        site, use = self._site, self._span(self._layout.sites[self._fault.use_site])
        deed = f"{line_of(use)} {_DEEDS[self._fault.use]}, in {self._culprit}"
        assert site.variable
        has_barrier = any(each.wait == records.ALIGNED_BARRIER for each in self._layout.sites)
        return unset_rules.unset_value(site.variable, site.span, deed, has_barrier=has_barrier)

    def _not_finite(self) -> list[Diagnostic]:
        fault, site, use = self._fault, self._site, self._layout.sites[self._fault.use_site]
        operands, flags = (fault.value, fault.other), fault.other_is_later
        variable = site.variable.name if site.variable else ""
        birth = non_finite_rules.Birth(self._span(site), self._culprit, site.instruction, operands, flags, variable)
        target = use.origin and self._target(self._prepared.allocation_of(use.origin).number, use)
        array = f"{target.title}{f' (here {target.passed_as})' * bool(target.passed_as)}" if target else ""
        return non_finite_rules.not_finite(birth, self._span(use), array, is_printed=fault.use == taint.OUTPUT)

    def _undefined(self) -> list[Diagnostic]:
        word = self._fault.value
        shuffle = self._layout.sites[word >> inactive_lanes.SITE_SHIFT]
        lane, reason = (word >> inactive_lanes.LANE_SHIFT) % WARP_SIZE, (word >> inactive_lanes.REASON_SHIFT) % 4
        source = f"lane {lane}, which {_ABSENCES[reason]}"
        function = warp_function(shuffle.instruction)
        return sync_rules.undefined_value(self._span(self._site), self._culprit, self._span(shuffle), function, source)

    def _race(self) -> list[Diagnostic]:
        launch, mark = self._prepared.launch, self._fault.other
        number = (mark >> clocks.SITE_SHIFT) % clocks.MARKED_SITES
        site, between = self._layout.sites[number], self._layout.sites[slice(*sorted((number, self._fault.site)))]
        index, within = divmod(mark - launch.first_stamp, launch.stamps_per_block)
        if within >= launch.stamps_per_block - clocks.STAMP:
            return race_rules.unfinished_copy(
                self._watched()[1], self._span(site), self._touch(self._site, self._culprit)
            )
        has_barrier = any(each.wait in (records.ALIGNED_BARRIER, records.BARRIER) for each in between)
        setting = race_rules.Setting(self._layout.signals, has_barrier, site.place == self._site.place != 0)
        other = self._touch(site, self._thread((mark >> clocks.THREAD_SHIFT) % records.MAX_THREADS, index))
        own = self._touch(self._site, self._culprit)
        earlier, later = (own, other) if self._fault.other_is_later else (other, own)
        if narrow := atomic_scopes.too_narrow(self._layout, (site, self._site), earlier, later):
            return atomic_scopes.out_of_scope(self._watched()[1], earlier, later, narrow)
        found = race_rules.race(*self._watched(), earlier, later, setting)
        cause = self._cause_of_race(own, other) if own.span == other.span and not (own.atomic or other.atomic) else ""
        return [replace(each, help=cause) for each in found] if cause else found

    def _cause_of_race(self, own: race_rules.Touch, other: race_rules.Touch) -> str:
        """For two threads on one line: what the accesses of all threads there show, if anything."""
        prepared, configuration, target = self._prepared, self._configuration, self._watched()[0]
        number = self._fault.value % 2**64 >> races.OFFSET_BITS
        variables = (*self._build.variables, *configuration.kernel.shared_variables)
        arrays = [number, *(each.symbol for each in variables if each.name == target.name)]
        parameters = ctypes.string_at(prepared.launch.parameters, self._layout.parameter_bytes)
        touched = footprint(self._build.ptx, configuration, parameters, prepared.pointers)
        accesses = race_causes.accesses_at(touched, own.span, arrays)
        cause = race_causes.wrong_index(accesses, target, configuration, updates=own.updates or other.updates)
        both_write = own.verb == other.verb
        return cause or (
            "" if both_write or target.space == "global" else race_causes.one_warp(accesses, configuration)
        )

    def _touch(self, site: Site, thread: Thread) -> race_rules.Touch:
        atomic = site.instruction.startswith(("atom", "red"))
        return race_rules.Touch(self._span(site), thread, bool(site.how & records.WRITES), atomic, site.updates)


def local_variable(module: Module, part: str, nbytes: int) -> tuple[Target, int]:
    """The variable, and how far into it `part` starts: "function+offset", as `inlining.py` names those of a frame.

    A part with no bytes lies outside the frame, and is counted from the nearest array.
    """
    function, _, offset = part.partition("+")
    variables = stack_variables(module, function)
    if nbytes:
        variables = [each for each in variables if str(each.start) == offset]
    else:
        variables = [each for each in variables if isinstance(each.type, FixedArray)] or variables
    if not variables:
        return Target("", nbytes, 0, "local"), 0
    name, type_, start, *_ = min(variables, key=lambda each: abs(int(offset) - each.start))
    return Target.of_type(name, type_, type_.size or nbytes, "local"), int(offset) - start
