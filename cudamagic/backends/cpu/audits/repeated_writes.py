"""Counts the writes to each element of an array, after a launch in which two threads stored the same value in one.

That is no race. `checks/coverage/collisions.py` finds it beforehand, but only where the index is in no loop.
"""

import numpy as np

from cudamagic.backends.cpu.audits.audited_launch import SECONDS, Subject
from cudamagic.backends.cpu.codegen.layout import Site
from cudamagic.backends.cpu.codegen.program import Program
from cudamagic.backends.cpu.faults.fault_reader import target_of
from cudamagic.backends.cpu.faults.lost_work import elements_never_written, tally
from cudamagic.backends.cpu.instrumentation.events import EVENT, Events
from cudamagic.backends.cpu.instrumentation.recorders import AccessRecorder
from cudamagic.diagnostics import Diagnostic
from cudamagic.ptx.analysis.definitions import DefUse
from cudamagic.ptx.uses import registers

_SLOWDOWN = 10
_MOST_ELEMENTS = 1 << 22
_REMEDY = (
    "check the strides in the index: it is blockIdx.x * blockDim.x + threadIdx.x, with blockDim and not gridDim, "
    "and row * width + column, with the number of columns"
)


def audit(subject: Subject, seconds: float) -> list[Diagnostic]:
    """Threads may repeat a store to mark an element, so the stores must be just enough to fill the array."""
    prepared, configuration = subject.prepared, subject.prepared.configuration
    site = subject.layout.sites[prepared.launch.repeating_site]
    number = subject.allocation_of(site)
    target = target_of(subject.build, prepared, number, site) if number else None
    length, threads = target.nbytes // site.nbytes if target else 0, configuration.grid.size * configuration.block.size
    if not (target and threads // 2 < length <= _MOST_ELEMENTS) or _has_loaded_address(prepared.program, site):
        return []
    batches: list[Events] = [np.empty(0, EVENT)]
    recorder = AccessRecorder(lambda events: batches.append(events[events["allocation"] == number]), stores=True)
    with prepared.rollback.undone():
        execution = subject.replay(recorder, None, SECONDS + _SLOWDOWN * seconds)
    stores = np.concatenate(batches)
    is_enough = len(stores) == length or (len(stores) % threads == 0 and 0 < len(stores) - length < threads)
    if execution.stopped or not is_enough or (recorder.nbytes[stores["site"]] != site.nbytes).any():
        return []
    first, second = (stores["value"][stores["thread"] == thread][:1] for thread in (0, 1))
    counted = tally(stores["value"] // site.nbytes, length)
    if not counted.unwritten or np.array_equal(first, second):  # as when a whole warp stores its sum
        return []
    counted = counted.scaled(max(site.nbytes // (target.element or site.nbytes), 1))
    return elements_never_written(configuration.kernel.name, target.title, counted, _REMEDY, site.span)


def _has_loaded_address(program: Program, store: Site) -> bool:
    flow = DefUse(program.routines[store.routine].instructions)
    reached = list(registers(store.source.operands[0]))
    for step in (step for register in reached for step in flow.definitions[register]):
        if step.opcode in ("ld", "ldu", "atom", "shfl"):
            return True
        reached += [each for each in registers(*step.operands[1:]) if each not in reached]
    return False
