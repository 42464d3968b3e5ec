"""Finds how each of a kernel's instructions touches memory, and so which tests of the race filter it needs."""

from collections.abc import Iterator
from typing import NamedTuple

from cudamagic.backends.cpu.codegen.accesses import is_lenient
from cudamagic.backends.cpu.codegen.layout import Origin
from cudamagic.backends.cpu.emitter import Unsupported
from cudamagic.backends.cpu.instructions.async_copies import copy_operands
from cudamagic.backends.cpu.instructions.matrix import ROW_BYTES, Tile
from cudamagic.backends.cpu.instructions.movement import counts_on_step
from cudamagic.backends.cpu.runtime.records import GLOBAL, IN_STEP, LENIENT, LOCAL, READS, SHARED, STRONG, WRITES
from cudamagic.backends.cpu.warps.run_filter import Tests
from cudamagic.backends.cpu.warps.shapes import SHORTEST_RUN
from cudamagic.backends.cpu.warps.writer import WarpWriter
from cudamagic.ptx.analysis.control_flow import BasicBlock
from cudamagic.ptx.syntax import Instruction, Memory, Operand, Vector
from cudamagic.ptx.uses import is_strong, registers

_WAYS = {"ld": READS, "ldu": READS, "st": WRITES} | dict.fromkeys(("atom", "red"), READS | WRITES | STRONG)


class Use(NamedTuple):
    """How an instruction touches memory."""

    origin: Origin | None
    how: int


def is_copy(step: Instruction) -> bool:
    return step.opcode == "cp" and "global" in step.modifiers and "bulk" not in step.modifiers


def _accesses(step: Instruction) -> Iterator[tuple[Operand, str | None, int, int]]:
    """The place, space, bytes for each lane and way of each access that an instruction makes."""
    place = next((each for each in step.operands if isinstance(each, Memory)), None)
    if is_copy(step):
        destination, source, nbytes, _ = copy_operands(step)
        yield from ((source, "global", nbytes, READS), (destination, "shared", nbytes, WRITES))
    elif place and step.opcode == "wmma":
        tile = Tile.of(step)
        yield place, step.space, tile.row_bytes // SHORTEST_RUN, READS if tile.is_loaded else WRITES
    elif place and step.opcode == "ldmatrix":
        yield place, step.space, ROW_BYTES, READS
    elif place and step.opcode in _WAYS:
        yield place, step.space, step.nbytes, _WAYS[step.opcode]


class Survey:
    """Also tells the layout, since the filter's granules must be known before any access is written."""

    def __init__(self, writer: WarpWriter) -> None:
        self._e, self._layout, self._schedule = writer, writer.layout, writer.schedule
        self._uses: dict[tuple[int, bool], Use] = {}  # by the instruction's `id`, and whether it writes
        self._uses_in = {each: set(self._survey(each)) for each in self._schedule.order}
        self._all_uses = set(self._uses.values())
        copies = (step for block in self._uses_in for step in block.instructions if is_copy(step))
        self.copied_into = {self.use(step, writes=True).origin for step in copies if self._layout.variant.sanitize}
        """The destinations of asynchronous copies, if the filter follows them."""
        may_borrow = any(not use.origin for use in self._all_uses)
        if None in self.copied_into or (may_borrow and any(map(self._lends_local, writer.flow.instructions))):
            raise Unsupported
        if self.copied_into:
            self._layout.uses.add("counts")
        for block, uses in self._uses_in.items():
            if any(step.opcode == "cp" for step in block.instructions):  # a wait counts as the write
                uses.update(Use(origin, WRITES) for origin in self.copied_into)

    def _survey(self, block: BasicBlock) -> Iterator[Use]:
        e = self._e
        for step in block.instructions:
            for place, space, nbytes, how in _accesses(step):
                is_atomic = (is_strong(step) and "volatile" not in step.modifiers) or id(step) in e.flow.validated
                origin = e.origin_of(step, place, space)
                how |= STRONG * (how == READS and is_atomic)
                how |= LENIENT * (is_lenient(step, self._layout.module) and not how & WRITES)
                how |= IN_STEP * counts_on_step(e, step, origin)
                self._layout.note_access(origin, nbytes, how)
                self._uses[id(step), bool(how & WRITES)] = Use(origin, how)
                yield Use(origin, how)

    def _lends_local(self, step: Instruction) -> bool:
        """Whether it puts a local variable's address in shared or global memory, or shuffles it, in halves."""
        origin = self._e.flow.origin
        place = next((origin(each) for each in step.operands if isinstance(each, Memory)), None)
        is_split = step.opcode == "shfl" or (step.opcode == "mov" and isinstance(step.operands[0], Vector))
        if not (is_split or (step.opcode in ("st", "atom") and place and place.space != LOCAL)):
            return False
        return any(each and each.space == LOCAL for each in map(origin, registers(*step.operands[1:])))

    def use(self, step: Instruction, *, writes: bool) -> Use:
        return self._uses[id(step), writes]

    def inputs(self) -> set[Origin] | None:
        """The arrays that the kernel reads. None if what it writes may depend on more, such as the order of threads."""
        has_textures = any(step.opcode in ("tex", "tld4") for step in self._e.flow.instructions)
        if has_textures or any(not origin or how & STRONG for origin, how in self._all_uses):
            return None
        return {origin for origin, how in self._all_uses if origin and origin.space == GLOBAL and how & READS}

    def is_watched(self, origin: Origin) -> bool:
        """Whether the code takes it that an allocation has cells in the filter."""
        may_change = origin.space == SHARED or origin.written or "unknown write" in self._layout.uses
        return self._layout.variant.sanitize and origin.space != LOCAL and may_change

    def tests(self, use: Use, block: BasicBlock) -> Tests:
        """Accesses cannot race unless one of them writes and, in shared memory, no barrier need come between them."""
        origin, how = use
        assert origin
        if not self.is_watched(origin):
            return Tests()
        nearby = self._all_uses
        if origin.space == SHARED:
            nearby = set().union(*(self._uses_in[each] for each in self._schedule.phase_mates(block)))
        rivals = [each.how for each in nearby if each.origin in (origin, None) and not each.how & how & STRONG]
        is_set = origin.space == SHARED and how & (READS | LENIENT) == READS and not origin.name.startswith("%")
        if how & (WRITES | STRONG):
            return Tests(is_set, origin in self.copied_into, bool(rivals), any(each & READS for each in rivals))
        may_race = any(each & (WRITES | STRONG) for each in rivals)
        return Tests(is_set, origin in self.copied_into, may_race, may_race)
