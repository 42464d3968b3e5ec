"""The client of the hooks that records accesses and branches, for `--profile` and `--map`."""

from cudamagic.backends.cpu.codegen.accesses import Access, RoutineWriter
from cudamagic.backends.cpu.codegen.hooks import Hooks
from cudamagic.backends.cpu.codegen.layout import SiteKind
from cudamagic.backends.cpu.codegen.writer import UNLIKELY
from cudamagic.backends.cpu.runtime import tracing
from cudamagic.backends.cpu.runtime.records import WRITES


class ProfileEvents(Hooks):
    def __init__(self, writer: RoutineWriter) -> None:
        self._writer = writer

    def access(self, done: Access, changed: str) -> None:
        e, writes = self._writer, done.how & WRITES
        if done.site:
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

    def _is_traced(self) -> str:
        return self._writer.hoister.value(f"icmp ne i64 {self._writer.block_field('traced')}, 0")
