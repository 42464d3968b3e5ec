"""The client of the hooks that records accesses and branches, for `--profile` and `--map`."""

import math
import re

from cudamagic.backends.cpu.codegen.accesses import Access
from cudamagic.backends.cpu.codegen.chunks import Chunk
from cudamagic.backends.cpu.codegen.hooks import Hooks
from cudamagic.backends.cpu.codegen.layout import Site, SiteKind
from cudamagic.backends.cpu.codegen.writer import UNLIKELY
from cudamagic.backends.cpu.runtime import tracing
from cudamagic.backends.cpu.runtime.records import WRITES
from cudamagic.devices.architectures import WARP_SIZE
from cudamagic.ptx.syntax import Instruction, Register

_OPERATIONS = {"add": 1, "sub": 1, "mul": 1, "fma": 2, "mad": 2, "div": 1, "sin": 1, "cos": 1}
"""As Nsight Compute counts them: the special function unit's work is none, but the multiplication beside it is one."""
_EXPANSIONS = {"f32": {"div": 10, "rcp": 5, "sqrt": 6}, "f64": {"div": 17, "rcp": 10, "sqrt": 13}}
"""The operations with which the assembler refines an approximation, where the result must be correctly rounded."""
_PRECISIONS = {"f32": "float", "f64": "double", "f16": "half", "bf16": "half"}


class ProfileEvents(Hooks):
    """`Launch.recording` is a table in which it counts the passes through each site, traced or not."""

    _latest: Instruction | None = None  # whose operations have been counted
    _counter: tuple[Chunk, Site] | None = None

    def assignment(self, register: Register) -> None:
        e = self._writer
        if e.instruction is self._latest or not (operations := _operations(e.instruction)):
            return
        self._latest = e.instruction
        if not self._counter or self._counter[0] is not e.chunk:
            number, site = e.site("arithmetic")
            self._count(number)
            self._counter = e.chunk, site
        precision, amount = operations
        flops = self._counter[1].flops
        flops[precision] = flops.get(precision, 0) + amount

    def access(self, done: Access, changed: str) -> None:
        e, writes = self._writer, done.how & WRITES
        if done.site:
            self._count(done.site)
            with e.when("true" if writes else self._is_traced(), UNLIKELY):
                e.runtime(tracing.trace_access, "%block", "%thread", done.site, e.allocation(done), done.host, writes)

    def branch(self, taken: str) -> None:
        self._record("branch", taken)

    def join(self) -> None:
        self._record("step", "false")

    def _record(self, kind: SiteKind, taken: str) -> None:
        e = self._writer
        number, _ = e.site(kind)
        with e.when(self._is_traced()):
            e.runtime(tracing.append_row, "%block", "%thread", number, 0, e.convert((taken, "i1"), "i64"))

    def _count(self, site: int) -> None:
        e = self._writer
        counter = e.hoister.pointer(e.launch_field("recording"), 8 * site, "i64")
        passes = e.value(f"load i64, i64* {counter}")
        e.do(f"store i64 {e.value(f'add i64 {passes}, 1')}, i64* {counter}")

    def _is_traced(self) -> str:
        return self._writer.hoister.value(f"icmp ne i64 {self._writer.block_field('traced')}, 0")


def _operations(step: Instruction) -> tuple[str, int] | None:
    """The precision and the number of the floating-point operations that one thread makes in an instruction."""
    if "mma" in (step.opcode, *step.modifiers) and "s32" not in step.modifiers:
        shape = re.search(r"\.m(\d+)n(\d+)k(\d+)", step.name)
        return ("tensor", 2 * math.prod(map(int, shape.groups())) // WARP_SIZE) if shape else None
    element, is_pair, _ = (step.types or ("",))[0].partition("x2")
    if step.opcode in _EXPANSIONS.get(element, ()) and not {"approx", "full"} & {*step.modifiers}:
        return _PRECISIONS[element], _EXPANSIONS[element][step.opcode]
    if step.opcode in _OPERATIONS and element in _PRECISIONS:
        return _PRECISIONS[element], _OPERATIONS[step.opcode] * (2 if is_pair else 1)
    return None
