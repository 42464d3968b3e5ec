"""The client of the hooks that records a warp's assignments, accesses, branches and calls, for `--trace`."""

from collections.abc import Callable

from cudamagic.backends.cpu.codegen.accesses import Access, RoutineWriter
from cudamagic.backends.cpu.codegen.hooks import Hooks
from cudamagic.backends.cpu.codegen.layout import Site, SiteKind
from cudamagic.backends.cpu.codegen.variables import variables_of
from cudamagic.backends.cpu.codegen.writer import UNLIKELY
from cudamagic.backends.cpu.emitter import Unsupported
from cudamagic.backends.cpu.runtime import journal
from cudamagic.backends.cpu.runtime.records import ALIGNED_BARRIER, BARRIER, CLUSTER, WRITES
from cudamagic.ptx.syntax import Instruction, Negated, Register


class UnhoistedWriter(RoutineWriter):
    """Leaves every instruction in its place, where the hooks see it."""

    def hoist(self, instruction: Instruction) -> None:
        raise Unsupported


class StepEvents(Hooks):
    def __init__(self, writer: RoutineWriter) -> None:
        super().__init__(writer)
        self._variables = variables_of(writer.layout.module)
        self._latest: Instruction | None = None  # of the user's
        self._sets_a_condition = False  # whether the code since the latest branch has begun an `a && b` or an `a || b`

    def line(self, step: Instruction) -> None:
        if step.opcode == "mov" and step.types == ("pred",):
            self._sets_a_condition = self._writer.flow.only_definition(step.operands[0]) is None
        if step.in_library:
            return
        caller, self._latest = self._latest, step
        if caller and self._variables.function_of(caller) is not self._variables.function_of(step):
            e = self._writer
            e.instruction = caller  # the last before an inlined function starts, or before it returns
            self._note("call")
            e.instruction = step

    def assignment(self, register: Register) -> None:
        e = self._writer
        if self._variables.assigned(e.instruction, register):
            self._note("assignment", e.read(register, "b64")).register = register

    def access(self, done: Access, changed: str) -> None:
        e, origin, number = self._writer, done.origin, done.site
        if origin is None:
            offset = e.get("found_offset")
        else:
            offset = done.offset or e.value(f"sub i64 {done.host}, {e.value(f'add i64 %frame, {origin.offset}')}")
        if not number:
            if not (origin and "+" in origin.name):  # it is no part of a depot
                return
            number, site = e.site("access")
            site.nbytes, site.how, site.origin = done.nbytes, done.how, origin
        self._call(journal.note_access, number, e.allocation(done), offset, done.host, done.nbytes, done.how & WRITES)

    def barrier(self, kind: int) -> None:
        if kind in (ALIGNED_BARRIER, BARRIER, CLUSTER):
            self._note("barrier")

    def branch(self, taken: str) -> None:
        """The compiler negates a condition in order to jump over the code that it guards."""
        e = self._writer
        is_whole = not (self._sets_a_condition or e.instruction.in_library)
        self._sets_a_condition = False
        site = self._note("branch" if is_whole else "step", e.convert((taken, "i1"), "i64"))
        definition = e.flow.only_definition(e.instruction.guard)
        site.negated = isinstance(e.instruction.guard, Negated) or bool(definition and definition.opcode == "not")

    def join(self) -> None:
        self._note("call" if self._writer.instruction.opcode == "call" else "step")

    def _note(self, kind: SiteKind, value: str = "0") -> Site:
        number, site = self._writer.site(kind)
        self._call(journal.note_value, number, value)
        return site

    def _call(self, function: Callable[..., None], *arguments: str | int) -> None:
        e = self._writer
        with e.when(e.hoister.value(f"icmp ne i64 {e.block_field('traced')}, 0"), UNLIKELY):
            e.runtime(function, "%block", "%thread", *arguments)
