"""Chooses the writer of a routine, and the clients of its hooks."""

from cudamagic.backends.cpu.codegen.accesses import RoutineWriter
from cudamagic.backends.cpu.codegen.hooks import Hooks
from cudamagic.backends.cpu.codegen.in_step import InStep
from cudamagic.backends.cpu.codegen.layout import Layout
from cudamagic.backends.cpu.codegen.non_finite import NonFiniteWriter
from cudamagic.backends.cpu.codegen.origins import OriginWriter
from cudamagic.backends.cpu.codegen.profile_events import ProfileEvents
from cudamagic.backends.cpu.codegen.race_checks import RaceChecks, UndoLog
from cudamagic.backends.cpu.codegen.row_checks import RowChecks
from cudamagic.backends.cpu.codegen.step_events import StepEvents, UnhoistedWriter
from cudamagic.backends.cpu.codegen.tainting import TaintingWriter
from cudamagic.backends.cpu.codegen.unset_values import PoisonedReads, UnsetWriter
from cudamagic.ptx.analysis.inlining import Routine

_WRITERS: dict[str, type[RoutineWriter]] = {
    "steps": UnhoistedWriter,
    "origins": OriginWriter,
    "unset": UnsetWriter,
    "not finite": NonFiniteWriter,
    "rows": UnhoistedWriter,
}


def writer_for(layout: Layout, routine: Routine, *, optimised: bool) -> RoutineWriter:
    variant = layout.variant
    writer_class = _WRITERS.get(variant.trace, TaintingWriter if variant.tracks_taint else RoutineWriter)
    writer = writer_class(layout, routine, inlines_checks=optimised)
    clients: dict[type[Hooks], bool] = {
        InStep: True,
        UndoLog: True,
        RaceChecks: variant.sanitize,
        ProfileEvents: variant.trace == "accesses",
        StepEvents: variant.trace == "steps",
        PoisonedReads: variant.trace == "unset",
        RowChecks: variant.trace == "rows",
    }
    writer.clients = [client(writer) for client, is_wanted in clients.items() if is_wanted]
    return writer
