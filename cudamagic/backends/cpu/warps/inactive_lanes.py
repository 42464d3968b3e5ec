"""Follows what shuffles take from absent lanes, and gives up if it is stored.

It marks at least the lanes that `codegen/undefined.py` would, so the single threads see every launch that they would
report. A register's marks are an i64: a bit for each lane, and above those the same for values that may be added.
"""

from cudamagic.backends.cpu.instructions.values import Value
from cudamagic.backends.cpu.runtime.records import ALL_LANES, SHARED
from cudamagic.backends.cpu.warps.vectors import to_bits
from cudamagic.backends.cpu.warps.writer import WarpWriter
from cudamagic.devices.architectures import WARP_SIZE
from cudamagic.ptx.syntax import Instruction, Memory, Operand, Register
from cudamagic.ptx.uses import registers, results


def _joined(low: Value, high: Value) -> Value:
    return low.resize(64) | high.resize(64) << WARP_SIZE


class Absences:
    def __init__(self, writer: WarpWriter) -> None:
        self._e, flow = writer, writer.flow
        self._suspects: set[Register] = set()
        pending = [each for each in flow.instructions if each.opcode == "shfl" and writer.layout.variant.sanitize]
        while pending:
            for register in set(results(pending.pop())) - self._suspects:
                self._suspects.add(register)
                pending += flow.readers[register]

    def follow(self, step: Instruction) -> None:
        """Comes before the instruction's own code. A shuffle calls `take` instead."""
        e, targets = self._e, self._suspects.intersection(results(step))
        if step.opcode in ("st", "atom", "red") or (step.opcode == "wmma" and "store" in step.modifiers):
            place = next(each for each in step.operands if isinstance(each, Memory))
            origin = e.flow.origin(place)
            lanes = e.active & 1 if origin and origin.space == SHARED else e.active
            self._require_none(set(registers(*step.operands[step.opcode == "atom" :])), lanes)
        if step.opcode == "shfl" or not targets:
            return
        if step.opcode == "selp":
            first, second, condition = map(self._of, step.operands[1:])
            chosen = to_bits(e.vector(step.operands[3], "pred"))
            marks = second ^ (first ^ second) & _joined(chosen, chosen) | condition
        else:
            marks = self._of(*step.operands[1:])
        for register in sorted(targets):
            self._set(register, marks & ALL_LANES if step.opcode == "add" else marks)

    def take(self, shuffle: Instruction, source: Value, is_absent: Value, is_named: Value) -> None:
        """The vectors say which lane each lane reads. See `absence` in `runtime/inactive_lanes.py` for the rule."""
        e, offered, absent = self._e, self._of(shuffle.operands[1]), to_bits(is_absent)
        e.set_variable("%absences.taken", e.long(0))

        def moved(lanes: Value) -> Value:
            return to_bits(((lanes.resize(32).repeated(WARP_SIZE) >> source) & 1) > 0)

        with e.when((((absent & e.active) > 0) | (offered > 0)).text):
            if "idx" in shuffle.modifiers:
                e.give_up_if_any(~is_named)
            may_be_added = ~moved(e.present)
            if self._is_computed(shuffle.operands[-1]):
                may_be_added |= ~to_bits(is_named)
            own = _joined(absent & ~may_be_added, absent & may_be_added)
            passed_on = _joined(moved(offered) & ~absent, moved(offered >> WARP_SIZE) & ~absent)
            e.set_variable("%absences.taken", own | passed_on)
        for index, register in enumerate(results(shuffle)):
            self._set(register, e.long(0) if index else e.get_variable("%absences.taken", "i64"))

    def pass_barrier(self, live: set[Register]) -> None:
        """Marks are not kept while other warps run."""
        self._require_none(live, self._e.active)

    def _is_computed(self, mask: Operand) -> bool:
        seen = set()
        while (step := self._e.flow.only_definition(mask)) and step.opcode == "mov" and mask not in seen:
            seen.add(mask)
            mask = step.operands[1]
        return step is not None and step.opcode in ("vote", "activemask")

    def _require_none(self, among: set[Register], lanes: Value) -> None:
        if suspects := sorted(among & self._suspects):
            self._e.go_on_if((self._of(*suspects) & _joined(lanes, lanes)).equals(0))

    def _of(self, *operands: Operand) -> Value:
        marks = self._e.long(0)
        for register in sorted(self._suspects.intersection(registers(*operands))):
            marks |= self._e.get_variable(f"{self._e.slot(register)}.absent", "i64")
        return marks

    def _set(self, register: Register, marks: Value) -> None:
        """Inactive lanes keep their marks only where they keep their values."""
        e = self._e
        active = _joined(e.active, e.active)
        kept = self._of(register) & ~active if register in e.blended else 0
        e.set_variable(f"{e.slot(register)}.absent", marks & active | kept)
