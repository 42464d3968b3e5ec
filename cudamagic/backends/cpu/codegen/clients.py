"""Chooses the writer of a routine, and the clients of its hooks."""

from cudamagic.backends.cpu.codegen.accesses import RoutineWriter
from cudamagic.backends.cpu.codegen.hooks import Hooks
from cudamagic.backends.cpu.codegen.layout import Layout
from cudamagic.backends.cpu.codegen.profile_events import ProfileEvents
from cudamagic.backends.cpu.codegen.race_checks import RaceChecks, UndoLog
from cudamagic.backends.cpu.codegen.tainting import TaintingWriter
from cudamagic.ptx.analysis.inlining import Routine


def writer_for(layout: Layout, routine: Routine, *, optimised: bool) -> RoutineWriter:
    variant = layout.variant
    writer = (TaintingWriter if variant.tracks_taint else RoutineWriter)(layout, routine, inlines_checks=optimised)
    clients: dict[type[Hooks], bool] = {
        UndoLog: variant.sanitize or bool(variant.trace),
        RaceChecks: variant.sanitize,
        ProfileEvents: variant.trace == "accesses",
    }
    writer.clients = [client(writer) for client, is_wanted in clients.items() if is_wanted]
    return writer
