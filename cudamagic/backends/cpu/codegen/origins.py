"""Passes the labels of `runtime/origins.py` along with the values, for `--why`.

Only values are followed. An index or a condition chooses among values, but is no part of the one that it chooses.
"""

import functools
from collections.abc import Callable, Iterator, Sequence

from cudamagic.backends.cpu.codegen.accesses import Access, RoutineWriter
from cudamagic.backends.cpu.codegen.layout import Layout
from cudamagic.backends.cpu.codegen.tainting import EXCHANGES, all_results, label_register, read_operands, suspects
from cudamagic.backends.cpu.runtime import origins
from cudamagic.backends.cpu.runtime.records import READS, WRITES
from cudamagic.devices.architectures import WARP_SIZE
from cudamagic.ptx.analysis.inlining import Routine
from cudamagic.ptx.syntax import Instruction, Integer, Memory, Operand, Register
from cudamagic.ptx.uses import items, registers

_COPY_PIECE = 4  # bytes
_BULK_COPY = 16


class OriginWriter(RoutineWriter):
    def __init__(self, layout: Layout, routine: Routine, inlines_checks: bool) -> None:
        super().__init__(layout, routine, inlines_checks)
        self._suspects = suspects(routine.instructions)
        self._line_sites: dict[object, int] = {}
        self._received: list[str] = []  # the labels of what this instruction has had from memory or from other lanes
        self._offered = ""  # the labels of the latest exchange, an `i32*`
        self._results: list[Register] = []

    def start(self, step: Instruction) -> None:
        super().start(step)
        self._received, self._offered, self._results = [], "", all_results(step)

    # Labels, as i64 values.

    def _labels(self, *operands: Operand) -> list[str]:
        values = registers(*(each for each in operands if not isinstance(each, Memory)))
        found = (each for each in values if each in self._suspects and each not in self.invariants)
        return [self.read(label_register(each), "b64") for each in found]

    def _site(self) -> int:
        """A line has one for its arithmetic, and one for each warp function."""
        step = self.instruction
        place = step.location and (step.location.inlined_at or step.location)
        key = place and place[:2], step.opcode in EXCHANGES and step.opcode
        if key not in self._line_sites:
            self._line_sites[key] = self.site("arithmetic")[0]
        return self._line_sites[key]

    def _call(self, function: Callable[..., int | None], *arguments: str | int) -> str:
        return self.runtime(function, "%block", "%thread", self._site(), *arguments)

    def _moved(self, labels: Sequence[str]) -> str:
        return functools.reduce(functools.partial(self._call, origins.combine), labels or ["0"])

    def _computed(self, labels: Sequence[str]) -> str:
        return self._moved([*labels, "0"] if len(labels) == 1 else labels)

    def write(self, operand: Operand, type_: str, value: str) -> None:
        if operand in self._results and operand in self._suspects and not self._hoisting:
            assert isinstance(operand, Register)
            super().write(label_register(operand), "b64", self._label_of_result(operand))
        super().write(operand, type_, value)

    def _label_of_result(self, result: Register) -> str:
        step = self.instruction
        operands = read_operands(step)
        if step.opcode in ("ld", "ldu", "atom") and len(self._received) == len(elements := items(step.operands[0])):
            return self._received[elements.index(result)]
        if step.opcode == "shfl":
            return self._computed(self._received)
        if self._offered:
            self._received.append(
                self._call(origins.combine_lanes, self.value(f"ptrtoint i32* {self._offered} to i64"))
            )
            self._offered = ""
        if step.opcode == "selp":  # of two constants, as in `x > 0`, the result is computed from the condition
            one, other, condition = (self._moved(self._labels(each)) for each in operands)
            chosen = self.value(f"select i1 {self.read(operands[2], 'pred')}, i64 {one}, i64 {other}")
            return self._computed([condition if one == other == "0" else chosen])
        labels = [*self._labels(*operands), *self._received]
        return self._moved(labels) if step.opcode == "mov" else self._computed(labels)

    # Lanes.

    def exchange(self, words: Sequence[str], mask: str = "-1") -> str:
        """Each lane offers a label too, in front of its words."""
        step, self._received = self.instruction, []
        if not words or step.opcode not in EXCHANGES:
            return super().exchange(words, mask)
        label = self._moved(self._labels(*step.operands[1 : 3 if step.opcode in ("mma", "wmma") else 2]))
        self._offered = super().exchange([self.convert((label, "i64"), "i32"), *words], mask)
        return self.hoister.value(f"getelementptr i32, i32* {self._offered}, i64 {WARP_SIZE}")

    def take_from_lane(self, lane: str) -> None:
        place = self.value(f"getelementptr i32, i32* {self._offered}, i64 {lane}")
        self._received.append(self.convert((self.value(f"load i32, i32* {place}"), "i32"), "i64"))

    # Memory.

    def observe(self, done: Access, changed: str = "true") -> None:
        super().observe(done, changed)
        step = self.instruction
        if step.opcode == "cp":
            self._copy(done)
        elif step.opcode == "st":
            values = items(step.operands[1])
            for value, piece in zip(values, self._pieces(done, len(values)), strict=True):
                self.runtime(origins.stored, *piece, self._moved(self._labels(value)))
        else:
            for piece in self._pieces(done, len(items(step.operands[0])) if step.opcode in ("ld", "ldu") else 1):
                old = [self.runtime(origins.loaded, *piece)] if done.how & READS else []
                self._received += old
                if done.how & WRITES:
                    kept = [] if "exch" in step.modifiers else old
                    self.runtime(origins.stored, *piece, self._moved([*kept, *self._labels(*read_operands(step))]))

    def _pieces(self, done: Access, count: int) -> Iterator[tuple[str | int, ...]]:
        """The arguments of `origins.loaded` for each of so many equal parts of an access."""
        offset, size = (done.offset or "0") if done.origin else self.get("found_offset"), done.nbytes // count
        for at in range(0, done.nbytes, size):
            places = (self.value(f"add i64 {each}, {at}") for each in (offset, done.host))
            yield "%block", "%thread", done.site or self._site(), self.allocation(done), *places, size

    def _copy(self, done: Access) -> None:
        """Between the read and the write of an asynchronous copy, its labels lie at the lowest addresses."""
        size = self.instruction.operands[2] if len(self.instruction.operands) > 2 else None
        whole = size.value if isinstance(size, Integer) and "bulk" not in self.instruction.modifiers else _BULK_COPY
        for piece in self._pieces(done, max(done.nbytes // _COPY_PIECE, 1)):
            place, nbytes = self.value(f"and i64 {piece[-2]}, {whole - 1}"), piece[-1]
            label = "0" if done.how & WRITES else self.runtime(origins.loaded, *piece)
            if done.how & WRITES:
                self.runtime(origins.stored, *piece, self._call(origins.label_of, place, nbytes))
            self.runtime(origins.set_labels, "%block", place, nbytes, label)

    def copy_between_frames(self, destination: str, source: str, nbytes: int) -> None:
        super().copy_between_frames(destination, source, nbytes)
        self.runtime(origins.copy_labels, "%block", destination, source, nbytes)
