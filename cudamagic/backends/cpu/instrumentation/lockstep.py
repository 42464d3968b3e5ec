"""Replays threads, which the engine runs one by one, as warps.

At each step the lanes that are furthest behind in the code go on together. So a warp splits where its lanes branch
apart, and joins again where their paths meet, as it does on a GPU.
"""

from collections.abc import Sequence

import numpy as np

from cudamagic.backends.cpu.codegen.layout import Site
from cudamagic.backends.cpu.instrumentation.events import Column, Events, starts
from cudamagic.backends.cpu.runtime.native import Table, entry_point, native
from cudamagic.devices.architectures import WARP_SIZE

_FINISHED = 1 << 62


@native
def replay_warps(
    places: Table[int], cursors: Table[int], ends: Table[int], warps: Table[int], count: int, steps: Table[int]
) -> int:
    step = 0
    for warp in range(count):
        while True:
            behind = _FINISHED
            for lane in range(warps[warp], warps[warp + 1]):
                if cursors[lane] < ends[lane] and places[cursors[lane]] < behind:
                    behind = places[cursors[lane]]
            if behind == _FINISHED:
                break
            for lane in range(warps[warp], warps[warp + 1]):
                if cursors[lane] < ends[lane] and places[cursors[lane]] == behind:
                    steps[cursors[lane]] = step
                    cursors[lane] += 1
            step += 1
    return step


def warp_steps(events: Events, sites: Sequence[Site]) -> Column:
    """Numbers the events, which are sorted by thread, so that those that a warp does at once share a number."""
    # Lanes inside a call finish it before those that skipped it go on.
    places = events["site"] - len(sites) * np.array([each.routine for each in sites], np.int64)[events["site"]]
    cursors = np.flatnonzero(starts(events["block"], events["thread"]))
    ends = np.append(cursors[1:], len(events))
    lanes = events[cursors]
    warps = np.append(np.flatnonzero(starts(lanes["block"], lanes["thread"] // WARP_SIZE)), len(lanes))
    steps = np.empty(len(events), np.int64)
    tables = (each.ctypes.data for each in (places, cursors, ends, warps))
    entry_point(replay_warps)(*tables, len(warps) - 1, steps.ctypes.data)
    return steps
