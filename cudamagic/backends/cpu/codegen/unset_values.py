"""Labels a thread's variables when it starts, and what it reads of poisoned memory. See `runtime/unset.py`."""

from cudamagic.backends.cpu.codegen.accesses import Access
from cudamagic.backends.cpu.codegen.hooks import Hooks
from cudamagic.backends.cpu.codegen.layout import Layout, Origin
from cudamagic.backends.cpu.codegen.padding import byte_roles
from cudamagic.backends.cpu.codegen.tainting import TaintingWriter, suspects
from cudamagic.backends.cpu.codegen.unset_variables import InFrame, born_again, stack_parts, unset_registers
from cudamagic.backends.cpu.codegen.variables import Part
from cudamagic.backends.cpu.codegen.writer import UNLIKELY
from cudamagic.backends.cpu.emitter import Unsupported
from cudamagic.backends.cpu.runtime import taint, unset
from cudamagic.backends.cpu.runtime.records import GLOBAL, READS
from cudamagic.model.ctype import Pointer, Scalar, element_of
from cudamagic.model.poison import WORD_BYTES
from cudamagic.ptx.analysis.inlining import Routine
from cudamagic.ptx.syntax import Instruction, Register
from cudamagic.ptx.uses import results

_ACCUMULATING = frozenset({"add", "sub", "mul", "fma", "min", "max", "mma", "wmma"})


class UnsetWriter(TaintingWriter):
    def __init__(self, layout: Layout, routine: Routine, inlines_checks: bool) -> None:
        super().__init__(layout, routine, inlines_checks)
        self._write_label = unset.spread_or_write_label
        self.poisoned = "0"  # the result of `unset.poisoned_bytes` for the latest access
        in_registers, in_frame = unset_registers(layout.module, routine), list(stack_parts(layout.module, routine))
        self._suspects = suspects(routine.instructions, in_registers)
        rounds = born_again(layout.module, routine, in_registers, in_frame)
        self._born_again = {id(branch): (registers, parts) for branch, registers, parts in rounds}
        self._label_variables(in_registers, in_frame)

    def start(self, step: Instruction) -> None:
        super().start(step)
        self._label_variables(*self._born_again.get(id(step), ({}, [])))

    def _label_variables(self, in_registers: dict[Register, Part], in_frame: list[InFrame]) -> None:
        for register, variable in in_registers.items():
            label = self.runtime(unset.label_variable, *self._declare(variable))
            self._set_label(register, self.convert((label, "i64"), "i32"))
        for symbol, offsets, variable, _ in in_frame:
            host = self.value(f"add i64 %frame, {self.frame[symbol].offset + offsets.start}")
            self.runtime(unset.label_stack_variable, *self._declare(variable), host, len(offsets))

    def _declare(self, variable: Part) -> tuple[str | int, ...]:
        """The arguments of `unset.label_variable`. A struct may be copied whole before all its fields are set."""
        number, site = self.site("variable")
        site.span, site.variable = variable.span(self.layout.module), variable
        is_plain = isinstance(element_of(variable.type), Scalar | Pointer)
        return "%block", "%thread", number, 0 if is_plain else taint.MAY_BE_PADDING

    def hoist(self, instruction: Instruction) -> None:
        """A register that is set once, to a constant, is still unset on the paths that pass that by."""
        if not self._suspects.isdisjoint(results(instruction)):
            raise Unsupported
        super().hoist(instruction)

    def _label_of_result(self, result: Register) -> str:
        label = super()._label_of_result(result)
        if self.instruction.opcode in _ACCUMULATING and label != "0":
            flag = self.hoister.field_pointer(self.launch_field("recording"), unset.Watch, "has_computed")
            before = self.value(f"load i64, i64* {flag}")
            wide = self.convert((label, "i32"), "i64")
            self.do(f"store i64 {self.value(f'or i64 {before}, {wide}')}, i64* {flag}")
        return label

    def _byte_roles(self, origin: Origin | None) -> tuple[int, ...]:
        """So a label that `MAY_BE_PADDING` is reported only once it has been computed with."""
        return (taint.FIELD_OR_PADDING,)

    def check_pointer(self, pointer: str, origin: Origin | None, nbytes: int, how: int) -> Access:
        """Memory is looked at before the access, since an atomic changes it."""
        checked = super().check_pointer(pointer, origin, nbytes, how)
        self.poisoned = "0"
        if how & READS and (origin is None or origin.space == GLOBAL):
            roles = byte_roles(self.layout, origin)
            place = self.allocation(checked), checked.host, nbytes
            self.poisoned = self.runtime(unset.poisoned_bytes, "%block", *place, len(roles), _padded_words(roles))
        return checked


def _padded_words(roles: tuple[int, ...]) -> int:
    """A bit for each of an element's first words that has some padding. 0 if elements do not start at words."""
    words = range(0 if len(roles) % WORD_BYTES else min(len(roles) // WORD_BYTES, unset.MOST_PADDED_WORDS))
    return sum(1 << word for word in words if taint.PADDING in roles[word * WORD_BYTES :][:WORD_BYTES])


class PoisonedReads(Hooks):
    _writer: UnsetWriter

    def access(self, done: Access, changed: str) -> None:
        e = self._writer
        if done.site and e.poisoned != "0":
            with e.when(e.value(f"icmp ne i64 {e.poisoned}, 0"), UNLIKELY):
                e.runtime(
                    unset.label_poisoned, "%block", "%thread", done.site, e.allocation(done), done.host, e.poisoned
                )
