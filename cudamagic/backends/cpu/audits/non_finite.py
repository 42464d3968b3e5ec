"""Explains an infinity or a NaN after the launch that made it, if the processor's flags say that there was one."""

import ctypes
import functools
import math
import time
from typing import Any

import numpy as np

from cudamagic.backends.cpu.audits.audited_launch import PATIENT_SECONDS, SECONDS, Subject
from cudamagic.backends.cpu.codegen.float_operations import float_operations
from cudamagic.backends.cpu.codegen.program import Program
from cudamagic.backends.cpu.execution import Execution
from cudamagic.backends.cpu.faults.non_finite_rules import NOT_FINITE
from cudamagic.backends.cpu.instrumentation.recorders import Recorder
from cudamagic.backends.cpu.preparation import Preparation
from cudamagic.diagnostics import Diagnostic
from cudamagic.ptx.syntax import Float

_SLOWDOWN = 30  # of a replay with labels
_FOLLOWING_BLOCKS = 64
_MAGNITUDE = 0x7FFFFFFF
_SPECIAL = (0x7F800000, 0x7FC00000, 0x7FFFFFFF, 0x7FF00000, 0x7FF80000)
"""Infinity and the usual NaNs: the bits of a float, and the upper half of a double's."""


class _Follower(Recorder):
    kind, tracks_taint = "not finite", True


def suspect_block(subject: Subject) -> int | None:
    """The first block that raised a flag. In a new launch, else one that may have stored such a value quietly."""
    prepared = subject.prepared
    if position := prepared.launch.flagged_block:
        return position - 1 if prepared.sample is None else int(prepared.sample[position - 1])
    return _storing_block(prepared) if subject.is_new and _library_has_special_constants(prepared.program) else None


def _storing_block(prepared: Preparation) -> int | None:
    """About which block has stored the first infinity or NaN among the launch's results; None if they have none."""
    for start, end in prepared.rollback.written():
        words = np.asarray((ctypes.c_uint32 * ((end - start) // 4)).from_address(start))
        if math.isfinite(words.view(np.float32).min(initial=0)) and math.isfinite(
            words.view(np.float32).max(initial=0)
        ):
            continue
        if len(found := np.flatnonzero(_are_special(words))):
            place = start + 4 * int(found[0])
            arrays = (prepared.memory.table[number] for number in prepared.written)
            share = next((place - each.host) / each.size for each in arrays if 0 <= place - each.host < each.size)
            return max(math.floor(share * prepared.configuration.grid.size) - 1, 0)
    return None


def audit(subject: Subject, block: int, seconds: float) -> list[Diagnostic]:
    """The launch took `seconds`. The blocks after the suspect get a little time too, as its flag may be harmless."""
    following = range(block + 1, min(block + _FOLLOWING_BLOCKS, subject.prepared.configuration.grid.size))
    replays = ([block], min(SECONDS + _SLOWDOWN * seconds, PATIENT_SECONDS)), ([*following, *subject.sample], SECONDS)
    with subject.prepared.rollback.undone():
        for blocks, budget in replays:
            if found := _births(subject.replay(_Follower(), list(dict.fromkeys(blocks)), budget)):
                return found
    return []


def audit_results(subject: Subject, seconds: float) -> list[Diagnostic]:
    """For a launch whose first flag was harmless, or is taken to be. Only a value among its results is searched for."""
    began = time.thread_time()
    block = _storing_block(subject.prepared)
    found = [] if block is None else audit(subject, block, seconds)
    subject.allowance.seconds -= time.thread_time() - began + (block is not None) * SECONDS
    if block is None or found or not subject.can_be_searched:
        return found
    with subject.prepared.rollback.undone():
        return _births(subject.search(_Follower()))


def audit_beforehand(subject: Subject) -> list[Diagnostic]:
    """For a launch that cannot be undone, so that its flags would come too late."""
    module, routines = subject.layout.module, subject.prepared.program.routines
    has_floats = any(float_operations(module, each) for each in routines)
    return _births(subject.replay(_Follower(), subject.sample, SECONDS)) if has_floats else []


def _births(execution: Execution) -> list[Diagnostic]:
    return [each for each in execution.diagnostics if each.code == NOT_FINITE]


@functools.lru_cache(maxsize=64)
def _library_has_special_constants(program: Program) -> bool:
    """`logf(0)` takes its infinity from a constant, which raises no flag."""
    steps = (step for routine in program.routines for step in routine.instructions if step.in_library)
    constants = (each for step in steps for each in step.operands if isinstance(each, Float))
    return any(each.bits >> each.width - 32 & _MAGNITUDE in _SPECIAL for each in constants)


def _are_special(words: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    magnitudes = words & _MAGNITUDE
    found: np.ndarray[Any, Any] = magnitudes >= min(_SPECIAL)
    found[found] = np.isin(magnitudes[found], _SPECIAL)
    return found
