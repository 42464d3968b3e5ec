"""Assembles a kernel into one function that runs a block: each warp in turn up to a barrier, and round again.

The function is `f(block, ...)`, as `runtime/blocks.py` calls it. A warp that waits at a barrier keeps its registers,
and the lanes that have not returned, in its part of `block.rows`.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence

from cudamagic.backends.cpu.codegen.writer import METADATA
from cudamagic.backends.cpu.emitter import Unsupported, handler_for, is_lanewise
from cudamagic.backends.cpu.instructions.values import ATTRIBUTES, Value
from cudamagic.backends.cpu.runtime import race_filter, records, warp_copies
from cudamagic.backends.cpu.runtime.records import Launch
from cudamagic.backends.cpu.warps import async_copies, collectives, matrices, textures
from cudamagic.backends.cpu.warps.accesses import AccessWriter
from cudamagic.backends.cpu.warps.schedule import ends_in_barrier, written_in
from cudamagic.backends.cpu.warps.shapes import UNIFORM
from cudamagic.backends.cpu.warps.vectors import Lanes, load, store, to_bits
from cudamagic.backends.cpu.warps.writer import GIVE_UP
from cudamagic.devices.architectures import WARP_SIZE
from cudamagic.ptx.analysis.control_flow import BasicBlock, Loop
from cudamagic.ptx.syntax import Instruction, Register
from cudamagic.ptx.uses import results
from cudamagic.rounding import round_up

ENTRY = "run_block"

_HANDLERS: dict[str, Callable[[AccessWriter, Instruction], None]] = {
    **dict.fromkeys(("ld", "ldu"), AccessWriter.load_instruction),
    "st": AccessWriter.store_instruction,
    **dict.fromkeys(("atom", "red"), AccessWriter.atomic_instruction),
    **dict.fromkeys(("membar", "fence"), lambda e, step: e.fence()),
    **dict.fromkeys(("tex", "tld4"), textures.fetch),
    "cp": async_copies.copy_instruction,
    **collectives.HANDLERS,
    **matrices.HANDLERS,
}
_SELDOM_REACHED = frozenset({"vprintf", "__assertfail", "trap", "brkpt", "call"})
_MOST_SPINS = 1 << 20  # rounds, in one block, of loops that may be waiting for a thread that cannot run meanwhile
_MOST_ROUNDS_APART = 1 << 24  # of one warp, while lanes wait that as single threads would go on, perhaps to a fault
_VECTOR_BYTES = 64


class Assembler:
    """Raises `Unsupported` for a kernel that warps cannot run."""

    def __init__(self, writer: AccessWriter, frame_bytes: int, *, may_skip_barriers: bool) -> None:
        """With `may_skip_barriers`, a barrier that opens after some threads have returned is suspect."""
        self._e, self._schedule = writer, writer.schedule
        self._frame_bytes, self._may_skip_barriers = frame_bytes, may_skip_barriers
        self._labels = {block: f"code{index}" for index, block in enumerate(self._schedule.order)}
        self._saved: dict[str, int] = {}  # where each slot lies among a warp's rows
        self.row_bytes = _VECTOR_BYTES  # of one warp; the first word has its lanes
        kept = (self._schedule.live[each.successors[0]] for each in self._schedule.barriers)
        for name, type_, lanes in sorted(self._slots(set().union(*kept)), key=lambda slot: -slot[2]):
            self._saved[name] = self.row_bytes
            self.row_bytes += round_up(Value(writer, type_, "").width * lanes, 64) // 8
        self.row_bytes = round_up(self.row_bytes, _VECTOR_BYTES)

    def _slots(self, registers: set[Register]) -> list[tuple[str, str, int]]:
        needed = (each for each in sorted(registers) if self._e.shapes.constant(each) is None)
        return [slot for each in needed for slot in self._e.slots_of(each)]

    def module(self) -> str:
        e = self._e
        with self._part() as start:
            self._start_warp()
        with self._part() as rest:
            for block in self._schedule.order:
                self._basic_block(block)
            self._next_warp()
        with self._part() as setup:
            self._filter(race_filter.start_block)
        stacks = e.block_field("stacks")
        for_block, for_warp = e.hoister.lines("\n".join([stacks, *setup, *start, *rest]))
        zeroed = {name: f"store {kind} zeroinitializer, {kind}* {name}" for name, kind in e.variables.items()}
        lines = [
            f"define i64 @{ENTRY}(i64 %block, i64 %unused0, i64 %unused1, i64 %unused2) {ATTRIBUTES} {{",
            *(f"{name} = alloca {kind}" for name, kind in e.variables.items()),
            *zeroed.values(),
            *for_block,
            *setup,
            "br label %each_warp\neach_warp:",
            "%warp.now = load i64, i64* %block.warp",
            f"%warp.number = and i64 %warp.now, {records.MAX_THREADS // WARP_SIZE - 1}",
            f"%thread = mul i64 %warp.number, {WARP_SIZE}",
            f"%frame.offset = mul i64 %thread, {self._frame_bytes if self._schedule.barriers else 0}",
            f"%frame = add i64 {stacks}, %frame.offset",
            *for_warp,
            *(line for name, line in zeroed.items() if not name.startswith("%block.")),
            *start,
            *rest,
            "}",
        ]
        return "\n".join([*lines, *e.layout.definitions.values(), METADATA])

    @contextlib.contextmanager
    def _part(self) -> Iterator[list[str]]:
        self._e.begin(self._e.new_chunk())
        yield self._e.chunk.lines

    def _filter(self, function: Callable[..., None], *arguments: str) -> None:
        if self._e.layout.variant.sanitize:
            self._e.runtime(function, "%block", *arguments, inline=True)

    # The loop over warps. Variables whose names start with "%block." last from one warp to the next.

    def _start_warp(self) -> None:
        e, barriers = self._e, self._schedule.barriers
        self._rows = e.long(e.block_field("rows")) + e.long("%warp.number") * self.row_bytes
        missing = (e.long("%thread") + (WARP_SIZE - e.block_size.size)).with_sign().max(0).resize(32)
        e.present = e.word(-1) >> missing if e.block_size.size % WARP_SIZE else e.word(-1)
        self._filter(race_filter.start_warp, "%thread")
        cases = " ".join(f"i32 {number}, label %resume{number}" for number in range(1, len(barriers) + 1))
        e.do(f"switch {e.get_variable('%block.phase', 'i32')}, label %start [{cases}]")
        e.enter("start")
        if barriers:
            store(self._rows, e.word(0))
        self._send(BasicBlock(), {self._schedule.order[0]: e.present})
        for number, block in enumerate(barriers, start=1):
            e.enter(f"resume{number}")
            lanes = load(self._rows, "i32")
            e.go_on_if(lanes > 0, "next_warp")
            store(self._rows, e.word(0))
            for name, type_, count in self._slots(self._schedule.live[block.successors[0]]):
                e.set_variable(name, load(self._rows + self._saved[name], type_, count))
            self._take_outcome(block.instructions[-1])
            self._send(block, {block.successors[0]: lanes})

    def _take_outcome(self, barrier: Instruction) -> None:
        """Of a barrier that counts votes. For `and`, those against were counted."""
        e = self._e
        for result in results(barrier):
            count = e.get_variable("%block.outcome", "i32")
            outcome = (
                count.equals(0) if "and" in barrier.modifiers else count > 0 if "or" in barrier.modifiers else count
            )
            e.assign(result, barrier.types[0], Lanes(UNIFORM, [outcome]))
            e.spill(result, blends=False)

    def _arrive(self, block: BasicBlock) -> None:
        """All warps that have not returned must reach the same barrier, each with all its lanes at once."""
        e, step = self._e, block.instructions[-1]
        handler_for(step)
        has_votes = "red" in step.modifiers
        name, *count = step.operands[1:-1] if has_votes else step.operands
        if count or "arrive" in step.modifiers or e.shapes.constant(name) is None:
            raise Unsupported
        if has_votes:
            votes = to_bits(e.vector(step.operands[-1], "pred"))
            counted = (~votes if "and" in step.modifiers else votes) & e.active
            e.set_variable("%block.votes", e.get_variable("%block.votes", "i32") + counted.intrinsic("ctpop"))
        number, others = self._schedule.barriers.index(block) + 1, e.get_variable("%block.barrier", "i32")
        e.go_on_if(e.elsewhere.equals(0) & (others.equals(0) | others.equals(number)))
        e.set_variable("%block.barrier", e.word(number))
        if self._may_skip_barriers:
            e.set_variable("%block.threads", e.get_variable("%block.threads", "i32") + e.active.intrinsic("ctpop"))
        e.undefined.pass_barrier(self._schedule.live[block.successors[0]])
        store(self._rows, e.active)
        changed = written_in(self._schedule.phase_mates(block))
        for slot in self._slots(self._schedule.live[block.successors[0]] & changed):
            store(self._rows + self._saved[slot[0]], e.get_variable(*slot))
        e.do("br label %next_warp")

    def _next_warp(self) -> None:
        e = self._e
        e.enter("next_warp")
        e.set_variable("%block.warp", warp := e.get_variable("%block.warp", "i64") + 1)
        e.do(f"br {warp * WARP_SIZE < e.block_size.size}, label %each_warp, label %all_warps")
        e.enter("all_warps")
        if e.layout.variant.sanitize:
            e.go_on_if(e.long(e.runtime(race_filter.has_tags_left, "%block", inline=True)) > 0)
        barrier = e.get_variable("%block.barrier", "i32")
        e.go_on_if(barrier > 0, "done")
        if self._may_skip_barriers:
            e.go_on_if(e.get_variable("%block.threads", "i32").equals(e.block_size.size))
        e.set_variable("%block.phase", barrier)
        e.set_variable("%block.outcome", e.get_variable("%block.votes", "i32"))
        e.set_variable("%block.warp", e.long(0))
        for name in ("barrier", "threads", "votes"):
            e.set_variable(f"%block.{name}", e.word(0))
        self._filter(race_filter.pass_barrier)
        e.do("br label %each_warp")
        e.enter(GIVE_UP)
        for field in ("gave_up", "stop"):
            e.do(f"store volatile i64 1, i64* {e.hoister.field_pointer(e.block_field('launch'), Launch, field)}")
        e.do("br label %done")
        e.enter("done")
        if e.survey.copied_into:
            e.runtime(warp_copies.finish_all_copies, "%block")
        e.do("ret i64 0")

    # Basic blocks.

    def _lanes_at(self, block: BasicBlock) -> Value:
        return self._e.get_variable(f"%lanes.{self._labels[block]}", "i32")

    def _set_lanes_at(self, block: BasicBlock, lanes: Value) -> None:
        self._e.set_variable(f"%lanes.{self._labels[block]}", lanes)

    def _send(self, block: BasicBlock, targets: dict[BasicBlock, Value]) -> None:
        """Lets these lanes wait at those blocks, and goes to the earliest at which any wait."""
        e, schedule = self._e, self._schedule
        is_start = block not in self._labels
        for target, lanes in targets.items():
            is_occupied = not is_start and target in schedule.left_waiting(block)
            self._set_lanes_at(target, self._lanes_at(target) | lanes if is_occupied else lanes)
        candidates = list(targets) if is_start else schedule.candidates(block, list(targets))
        for each in candidates[:-1] if targets else candidates:
            otherwise = e.name("b")
            e.do(f"br {self._lanes_at(each) > 0}, label %{self._labels[each]}, label %{otherwise}")
            e.enter(otherwise)
        e.do(f"br label %{self._labels[candidates[-1]] if targets else 'next_warp'}")

    def _basic_block(self, block: BasicBlock) -> None:
        e, schedule = self._e, self._schedule
        e.enter(self._labels[block])
        e.basic_block, e.held, e.blended = block, {}, schedule.blended(block)
        e.active = self._lanes_at(block) if schedule.waiting[block] else e.present
        self._set_lanes_at(block, e.word(0))
        e.elsewhere = e.word(0)
        for each in schedule.bystanders(block):
            e.elsewhere |= self._lanes_at(each)
        steps = block.instructions[: -1 if ends_in_barrier(block) else None]
        for step in steps:
            if step.opcode in _SELDOM_REACHED:
                e.do(f"br label %{GIVE_UP}")
                return
            self._instruction(step)
        needed = set().union(*(schedule.live[each] for each in block.successors))
        for register in sorted({each for step in steps for each in results(step)} & (needed | e.blended)):
            if e.shapes.constant(register) is None:
                e.spill(register, blends=register in e.blended)
        if block in schedule.loops:
            self._end_round(schedule.loops[block])
        if ends_in_barrier(block):
            self._arrive(block)
        elif block.branch:
            self._branch(block, block.branch, block.successors)
        else:
            self._send(block, dict.fromkeys(block.successors, e.active))

    def _instruction(self, step: Instruction) -> None:
        self._e.instruction = step
        handler_for(step)  # which refuses modifiers that the engine does not know
        self._e.undefined.follow(step)
        if is_lanewise(step):
            self._e.compute(step)
        elif step.opcode in _HANDLERS:
            _HANDLERS[step.opcode](self._e, step)
        else:
            raise Unsupported(step.name)

    def _branch(self, block: BasicBlock, branch: Instruction, successors: Sequence[BasicBlock]) -> None:
        e = self._e
        if not branch.guard or branch.opcode == "brx":
            raise Unsupported(branch.name)
        taken, passed = successors
        if block in self._schedule.divergent:
            lanes = to_bits(e.vector(branch.guard, "pred")) & e.active
            self._send(block, {taken: e.active} if taken is passed else {taken: lanes, passed: lanes ^ e.active})
            return
        edges = e.name("b"), e.name("b")
        e.do(f"br {e.uniform(branch.guard, 'pred')}, label %{edges[0]}, label %{edges[1]}")
        for edge, target in zip(edges, successors, strict=True):
            e.enter(edge)
            self._send(block, {target: e.active})

    def _end_round(self, loop: Loop) -> None:
        e = self._e
        stop = e.hoister.field_pointer(e.block_field("launch"), Launch, "stop")
        e.go_on_if(e.long(e.value(f"load volatile i64, i64* {stop}")).equals(0), "done")
        if self._schedule.bystanders(e.basic_block):
            rounds = e.get_variable("%rounds.apart", "i32") + (e.elsewhere > 0).resize(32)
            e.set_variable("%rounds.apart", rounds)
            e.go_on_if(rounds < _MOST_ROUNDS_APART)
        polls = any(id(step) in e.flow.polls for block in loop.body for step in block.instructions)
        if polls or self._schedule.live[loop.header].isdisjoint(written_in(loop.body)):
            e.set_variable("%block.spins", spins := e.get_variable("%block.spins", "i32") + 1)
            e.go_on_if(spins < _MOST_SPINS)
