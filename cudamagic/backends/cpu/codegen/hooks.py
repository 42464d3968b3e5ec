"""The points at which the sanitizer, the profile and the trace add their code to a kernel's."""

from typing import TYPE_CHECKING

from cudamagic.ptx.syntax import Instruction, Register

if TYPE_CHECKING:
    from cudamagic.backends.cpu.codegen.accesses import Access, RoutineWriter


class Hooks:
    """A client overrides the hooks that it needs. They are called during translation, and emit code at that point."""

    def __init__(self, writer: "RoutineWriter") -> None:
        self._writer = writer

    def line(self, step: Instruction) -> None:
        """Comes before each instruction, and before its guard."""

    def assignment(self, register: Register) -> None:
        """Comes after a register has been given a value."""

    def before_access(self, checked: "Access") -> None:
        """Comes between the bounds check and the access, if the access's origin is known."""

    def access(self, done: "Access", changed: str) -> None:
        """Comes after an access. For a write, the i1 `changed` says whether it had effect."""

    def barrier(self, kind: int) -> None:
        """Comes before a thread waits for others. `kind` is one of those in `records.py`."""

    def fence(self) -> None:
        """Comes after a memory fence."""

    def branch(self, taken: str) -> None:
        """Comes before a conditional branch, which the thread takes if the i1 holds."""

    def join(self) -> None:
        """Comes where the lanes of a warp meet again: at the end of a loop's body, and before a call."""
