"""A warp's loads, stores and atomics. A run of lanes with regular addresses takes one test of each kind."""

import ctypes
import itertools
from collections.abc import Iterator, Sequence

from cudamagic.backends.cpu.codegen.layout import Layout, Origin, Site
from cudamagic.backends.cpu.codegen.writer import LIKELY, SINK, UNLIKELY
from cudamagic.backends.cpu.emitter import LLVM_TYPES, Unsupported
from cudamagic.backends.cpu.instructions import atomics
from cudamagic.backends.cpu.instructions.values import Value, join, select
from cudamagic.backends.cpu.runtime import lane_accesses, undo_log
from cudamagic.backends.cpu.runtime.lane_accesses import CANNOT_RACE, LONGEST_STRIDE, ROW_BYTES, SITE_SHIFT
from cudamagic.backends.cpu.runtime.race_filter import CELL_BYTES
from cudamagic.backends.cpu.runtime.records import (
    GLOBAL,
    LOCAL,
    READS,
    SHARED,
    STRONG,
    WHOLE_STACK,
    WRITES,
    Scope,
)
from cudamagic.backends.cpu.warps.inactive_lanes import Absences
from cudamagic.backends.cpu.warps.run_filter import Tests, run_is_ready, run_passes
from cudamagic.backends.cpu.warps.shapes import VARYING
from cudamagic.backends.cpu.warps.survey import Survey, Use
from cudamagic.backends.cpu.warps.vectors import Lanes, concatenated, load, load_strided, store, store_masked, to_flags
from cudamagic.backends.cpu.warps.writer import WarpWriter, all_of, as_type
from cudamagic.devices.architectures import WARP_SIZE
from cudamagic.model.launch import Dim3
from cudamagic.ptx.analysis.alignment import Alignment
from cudamagic.ptx.analysis.inlining import WIDENED, Routine
from cudamagic.ptx.syntax import BITS, Instruction, Memory, Operand
from cudamagic.ptx.uses import items, registers

_AHEAD_BYTES = 512
_CACHE_LINE = 64
_MOST_GRANULES = 4  # of one lane, that are filtered as vectors


def _is_same_local(use: Use, pointers: Lanes) -> bool:
    return use.origin is not None and use.origin.space == LOCAL and pointers.shape.is_uniform


def _identity(step: Instruction, origin: Origin | None) -> object:
    """What an access has in common in all translations of its kernel."""
    return step.start, origin and (origin.name, origin.offset)


class AccessWriter(WarpWriter):
    def __init__(self, layout: Layout, routine: Routine, block: Dim3, sites: Sequence[Site]) -> None:
        """`sites` are those of the code for single threads."""
        super().__init__(layout, routine, block)
        self._store_sites = {
            _identity(site.source, site.origin): number
            for number, site in enumerate(sites)
            if site.how & (READS | WRITES | STRONG) == WRITES
        }
        layout.signals = self.flow.signals
        self.survey = Survey(self)
        self.undefined = Absences(self)

    def granule_shift(self, origin: Origin) -> int:
        return self.layout.granule_shift(origin.narrowest, origin.align)

    def _tests(self, use: Use) -> Tests:
        return self.survey.tests(use, self.basic_block)

    def _use(self, *, writes: bool) -> Use:
        step = self.instruction
        use = self.survey.use(step, writes=writes)
        is_unnumbered = use.origin and use.origin.space == LOCAL and use.origin.number == WHOLE_STACK
        # Whether a narrow scope or the read-only cache does harm is for the single threads to judge.
        is_narrow = not {"cta", "nc"}.isdisjoint(step.modifiers) and self.layout.variant.sanitize
        may_matter = not use.origin or (use.origin.space == GLOBAL and self.survey.is_watched(use.origin))
        if WIDENED in step.modifiers or is_unnumbered or (is_narrow and may_matter):
            raise Unsupported
        return use

    # Loads and stores.

    def load_instruction(self, step: Instruction) -> None:
        (type_,), targets = step.types, items(step.operands[0])
        pointers = self.pointers(step.operands[1], step.space)
        for target, value in zip(targets, self.load_values(pointers, LLVM_TYPES[type_], len(targets)), strict=True):
            self.assign(target, type_, value)
        if "acquire" in step.modifiers:
            self.do("fence acquire")

    def store_instruction(self, step: Instruction) -> None:
        if "release" in step.modifiers:
            self.fence()
        values = [self.vector(each, *step.types) for each in items(step.operands[1])]
        self.store_values(self.pointers(step.operands[0], step.space), values)

    def load_values(self, pointers: Lanes, type_: str, count: int) -> list[Lanes]:
        """Each lane loads so many neighbouring values."""
        use, size = self._use(writes=False), Value(self, type_, "").width // 8
        nbytes = size * count
        if _is_same_local(use, pointers):
            words, shift = self._local_words(use, pointers, nbytes)
            loaded = [load(each, "i32", WARP_SIZE) >> shift for each in words]
            parts = [part for each in loaded for part in each.split(min(32, 8 * size))]
            each = max(size // 4, 1)
            return [Lanes(VARYING, [as_type(join(parts[at * each :][:each]), type_)]) for at in range(count)]
        if not (0 <= pointers.shape.stride <= LONGEST_STRIDE and pointers.shape.stride % nbytes == 0):
            pointers = pointers.reshaped(VARYING)
        run, stride = pointers.shape[:2]
        is_own = self.shapes.result(self.instruction) == VARYING  # each lane may find a value of its own
        if is_own and not stride:
            pointers, run = pointers.reshaped(VARYING), 1
        places = self.places(pointers, nbytes)
        if run > 1 and not stride:
            return [Lanes(pointers.shape, [load(place + at * size, type_) for place in places]) for at in range(count)]
        if stride > nbytes:
            runs = [[load_strided(place + at * size, type_, run, stride) for place in places] for at in range(count)]
            return [Lanes(VARYING, [concatenated(each)]) for each in runs]
        whole = concatenated([load(place, type_, WARP_SIZE // len(places) * count) for place in places])
        return [Lanes(VARYING, [whole.pick(range(at, whole.lanes, count))]) for at in range(count)]

    def places(self, pointers: Lanes, nbytes: int) -> list[Value]:
        """Where each run's values can be loaded: in memory itself, or where they have been gathered."""
        use, data = self._use(writes=False), self.long(self.block_field("lane_data"))
        gathered = [
            data + first * (pointers.shape.stride or nbytes) for first in pointers.shape.firsts[: len(pointers.parts)]
        ]
        if not self._has_runs(use, pointers, nbytes):
            self._by_lanes(use, pointers, nbytes)
            return gathered
        slow, done = self.name("b"), self.name("b")
        hosts = self._test_runs(use, pointers, nbytes, slow)
        quick = self.label
        self.do(f"br label %{done}")
        self.enter(slow)
        self._by_lanes(use, pointers, nbytes)
        after = self.label
        self.do(f"br label %{done}")
        self.enter(done)
        pairs = zip(hosts, gathered, strict=True)
        return [host.new(f"phi i64 [{host.text}, %{quick}], [{other.text}, %{after}]") for host, other in pairs]

    def store_values(self, pointers: Lanes, values: Sequence[Value]) -> None:
        use, count = self._use(writes=True), len(values)
        if _is_same_local(use, pointers):
            self._store_local(use, pointers, values, values[0].width // 8 * count)
            return
        in_order = (at * WARP_SIZE + lane for lane in range(WARP_SIZE) for at in range(count))
        self.store_in_order(pointers, concatenated(values).pick(in_order))

    def store_in_order(self, pointers: Lanes, data: Value) -> None:
        """`data` has all that the first lane stores, then all of the second's, and so on."""
        use, nbytes = self._use(writes=True), data.width // 8 * data.lanes // WARP_SIZE
        if pointers.shape.stride != nbytes:
            pointers = pointers.reshaped(VARYING)
        slow, done = self.name("b"), self.name("b")
        if self._has_runs(use, pointers, nbytes):
            self._store_runs(use, pointers, data, nbytes, slow)
            self.do(f"br label %{done}")
            self.enter(slow)
        store(self.long(self.block_field("lane_data")), data)
        self._by_lanes(use, pointers, nbytes)
        self.do(f"br label %{done}")
        self.enter(done)

    def _store_runs(self, use: Use, pointers: Lanes, data: Value, nbytes: int, slow: str) -> None:
        """Inactive lanes may store what is there already only in shared memory, which no other core writes."""
        assert use.origin
        run, count = pointers.shape.run, data.lanes // WARP_SIZE
        if use.origin.space == GLOBAL and data.width < 32:  # few hosts can mask such narrow elements
            self.go_on_if(self.active.equals(-1), slow)
        hosts = self._test_runs(use, pointers, nbytes, slow)
        for first, host in zip(pointers.shape.firsts, hosts, strict=True):
            part = data.pick(range(first * count, (first + run) * count))
            active = self.active_in(first, run)
            takes_part = to_flags(active).pick(at // count for at in range(part.lanes))
            if use.origin.space == SHARED:
                store(host, select(takes_part, part, load(host, part.type, part.lanes)))
                continue
            with self.when(active.equals(-1).text, LIKELY):
                store(host, part)
            if data.width >= 32:
                with self.when((~active.equals(-1)).text):
                    store_masked(host, part, takes_part)

    def _has_runs(self, use: Use, pointers: Lanes, nbytes: int) -> bool:
        if not use.origin or use.origin.space == LOCAL or use.how & STRONG or pointers.shape == VARYING:
            return False
        tests = self._tests(use)
        is_filtered = nbytes >> self.granule_shift(use.origin) <= _MOST_GRANULES
        return not any(tests) or (is_filtered and (not tests.writers or pointers.shape.stride <= nbytes))

    def _test_runs(self, use: Use, pointers: Lanes, nbytes: int, slow: str) -> list[Value]:
        """Goes to `slow` unless every lane, active or not, is in bounds. Returns each run's host address."""
        origin, (run, stride, _) = use.origin, pointers.shape
        assert origin
        extent = (run - 1) * stride + nbytes
        size = origin.size or self.field(origin, "run_size" if origin.space == GLOBAL else "size")
        limit = self.hoister.value(f"sub i64 {size}, {extent - 1}")
        limit = self.hoister.value(f"select i1 {self.hoister.value(f'icmp sgt i64 {limit}, 0')}, i64 {limit}, i64 0")
        parts = [each.with_sign(False) for each in pointers.parts]
        offsets = [each - self.long(self.start_of(origin)) for each in parts]
        self.go_on_if(
            all_of(
                [*(each < self.long(limit) for each in offsets), *((each & nbytes - 1).equals(0) for each in parts)]
            ),
            slow,
        )
        hosts = [self.long(self.host_of(origin)) + each for each in offsets]
        if origin.space == GLOBAL and stride == nbytes:
            self._prefetch(hosts, extent)
        if use.how & WRITES and origin.space == GLOBAL:
            for host in hosts:
                self._save_pages(origin, host, host + (extent - 1))
        if any(tests := self._tests(use)):
            for first, position in zip(
                pointers.shape.firsts, offsets if origin.space == SHARED else hosts, strict=True
            ):
                self._filter(use, tests, position, first, pointers, nbytes, slow)
        return hosts

    def _prefetch(self, hosts: Sequence[Value], extent: int) -> None:
        """Outside loops, later blocks most often go on along the same rows: too many for the processor to follow."""
        if any(self.basic_block in loop.body for loop in self.schedule.loops.values()):
            return
        for host, offset in itertools.product(hosts, range(0, extent, _CACHE_LINE)):
            pointer = self.value(f"inttoptr {host + (_AHEAD_BYTES + offset)} to i8*")
            self.call("void", "llvm.prefetch.p0i8", f"i8* {pointer}", "i32 0", "i32 3", "i32 1")

    def _save_pages(self, origin: Origin, *hosts: Value) -> None:
        stamps, first_stamp = self.long(self.field(origin, "page_stamps")), self.long(self.launch_field("first_stamp"))
        is_saved = all_of(load(stamps + (each >> undo_log.PAGE_SHIFT) * 8, "i64") >= first_stamp for each in hosts)
        with self.when((~is_saved).text, UNLIKELY):
            for host in hosts:
                self.runtime(undo_log.save_page, "%block", self.record_of(origin), host.text)

    def _filter(
        self, use: Use, tests: Tests, position: Value, first: int, pointers: Lanes, nbytes: int, slow: str
    ) -> None:
        origin, (run, stride, _) = use.origin, pointers.shape
        assert origin
        shift, active = self.granule_shift(origin), self.active_in(first, run)
        scope = self.long(self.block_field("scopes")) + origin.space * ctypes.sizeof(Scope)
        cells = self.cells_of(origin, position)
        if tests.is_set or tests.is_finished:
            self.go_on_if(run_is_ready(scope, cells, active, stride >> shift, nbytes >> shift, tests), slow)
        if tests.writers:
            way = "write" if use.how & WRITES else "read" if stride else "broadcast"
            if way == "broadcast":  # one reader alone may go on to write
                self.go_on_if(~active.intrinsic("ctpop").equals(1), slow)
            self.go_on_if(run_passes(scope, cells, active, self.word(first), nbytes >> shift, tests, way), slow)

    def cells_of(self, origin: Origin, position: Value) -> Value:
        """The address of the filter's cell for an offset in shared memory, or for a host address in global memory."""
        if origin.space == SHARED:
            start = self.long(self.field(origin, "host") if origin.size is None else origin.offset)
            first = self.long(self.block_field("shadow")) + start * CELL_BYTES
        else:
            first = self.long(self.field(origin, "shadow"))
        return first.repeated(position.lanes) + (position >> self.granule_shift(origin)) * CELL_BYTES

    def _by_lanes(self, use: Use, pointers: Lanes, nbytes: int) -> None:
        table = self.long(self.block_field("lane_pointers"))
        for first, part in zip(pointers.shape.firsts, pointers.parts, strict=False):
            store(table + 8 * first, part)
        tests = self._tests(use) if use.origin else None
        how = use.how | (CANNOT_RACE if tests and not (tests.writers or tests.is_finished) else 0)
        how |= self._store_sites.get(_identity(self.instruction, use.origin), 0) << SITE_SHIFT
        if not use.origin or use.origin.space == LOCAL:
            if self.local_alignment(nbytes, how).skew % nbytes:
                raise Unsupported
            self.set("frame", "%frame")
        record, (run, stride, _) = self.record_of(use.origin) if use.origin else 0, pointers.shape
        arguments = self.active.resize(64).text, run, stride, nbytes, how
        self.go_on_if(self.long(self.runtime(lane_accesses.access_lanes, "%block", record, *arguments)) > 0)

    # Local variables.

    def _local_words(self, use: Use, pointers: Lanes, nbytes: int) -> tuple[list[Value], Value]:
        """The address of each row of words that an access touches, and how many bits into the word it starts."""
        origin, pointer = use.origin, pointers.parts[0].with_sign(False)
        assert origin and origin.size is not None
        offset = pointer - self.long(self.start_of(origin))
        place = next(each for each in self.instruction.operands if isinstance(each, Memory))
        alignment, skew = (
            Alignment(1) if self.unchecked_variable(place, nbytes, use.how) else self.local_alignment(nbytes, use.how)
        )
        is_aligned = ((pointer + skew) & alignment - 1 | pointer & min(nbytes, 4) - 1).equals(0)
        self.go_on_if((offset < max(origin.size - nbytes + 1, 0)) & is_aligned)
        first = self.long("%frame") + ((offset + origin.offset) >> 2) * ROW_BYTES
        shift = ((pointer & 3) * 8).resize(32) if nbytes < 4 else self.word(0)
        return [first + index * ROW_BYTES for index in range(max(nbytes // 4, 1))], shift.repeated(WARP_SIZE)

    def _store_local(self, use: Use, pointers: Lanes, values: Sequence[Value], nbytes: int) -> None:
        rows, shift = self._local_words(use, pointers, nbytes)
        parts = [part for each in values for part in each.bits().split(min(32, each.width))]
        each = len(parts) // len(rows)
        for index, row in enumerate(rows):
            word, old = join(parts[index * each :][:each]).resize(32), load(row, "i32", WARP_SIZE)
            if nbytes < 4:
                word = old & ~(word.like((1 << 8 * nbytes) - 1) << shift) | word << shift
            store(row, select(to_flags(self.active), word, old) if self.schedule.bystanders(self.basic_block) else word)

    # Atomics.

    def atomic_instruction(self, step: Instruction) -> None:
        """The lanes take turns, lowest first."""
        result, place, value, *_ = step.operands if step.opcode == "atom" else (SINK, *step.operands)
        use, bits = self._use(writes=True), BITS[step.types[0]]
        if len(items(value)) > 1 or not isinstance(place, Memory):
            raise Unsupported
        if {"release", "acq_rel"} & set(step.modifiers):
            self.fence()
        self._by_lanes(use, self.pointers(place, step.space), step.nbytes)
        data, rows = self.long(self.block_field("lane_data")), dict[Operand, tuple[Value, str]]()
        for index, register in enumerate(dict.fromkeys(registers(*step.operands[step.opcode == "atom" :])), start=1):
            if register != place.base or not use.origin or register in registers(*step.operands[-2:]):
                vector = self.vector(register, f"b{BITS[register.type]}")
                store(row := data + index * 16 * WARP_SIZE, vector)
                rows[register] = row, vector.type
        is_private = step.space == "shared" or (use.origin is not None and use.origin.space != GLOBAL)
        for lane in self._each_active_lane():
            with self.focus(1) as known:
                for operand, (row, type_) in rows.items():
                    known[operand] = load(row + lane * (int(type_[1:]) // 8), type_)
                host = load(self.long(self.block_field("lane_hosts")) + lane * 8, "i64").text
                old, _ = atomics.update_at(
                    self, host, bits, lambda held: atomics.changed(self, step, place, value, held), is_private
                )
            store(data + lane * (bits // 8), Value(self, f"i{bits}", old))
        self.assign(result, f"b{bits}", Lanes(VARYING, [load(data, f"i{bits}", WARP_SIZE)]))

    def _each_active_lane(self) -> Iterator[Value]:
        """Emits a loop, whose body is what the caller writes for the one i64 lane that it yields."""
        left, again, done = self.name("%left"), self.name("b"), self.name("b")
        self.set_variable(left, self.active)
        self.do(f"br label %{again}")
        self.enter(again)
        lanes = self.get_variable(left, "i32")
        yield lanes.intrinsic("cttz", Value(self, "i1", "true")).resize(64)
        self.set_variable(left, rest := lanes & lanes - 1)
        self.do(f"br {rest.equals(0)}, label %{done}, label %{again}")
        self.enter(done)
