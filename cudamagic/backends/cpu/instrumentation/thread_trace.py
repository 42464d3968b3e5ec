"""`--trace`: turns the journal of a warp into the steps of one of its threads."""

import collections
import ctypes
import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from cudamagic.backends.cpu.codegen.layout import Site
from cudamagic.backends.cpu.codegen.variables import variables_of
from cudamagic.backends.cpu.instrumentation.elements import Elements, Number
from cudamagic.backends.cpu.instrumentation.lockstep import warp_steps
from cudamagic.backends.cpu.instrumentation.recorders import NO_OTHER_BLOCK, Recorder, Replay
from cudamagic.backends.cpu.preparation import Preparation
from cudamagic.backends.cpu.runtime.journal import DATA_BYTES, Journal
from cudamagic.backends.cpu.runtime.records import FIRST_GLOBAL, WHOLE_STACK, WRITES
from cudamagic.compiler.symbols import path_of
from cudamagic.devices.architectures import WARP_SIZE
from cudamagic.diagnostics import errors
from cudamagic.model.build import Build
from cudamagic.model.ctype import element_of, shape_of
from cudamagic.model.launch import Configuration
from cudamagic.model.traces import STEPPED, Access, SharedArray, Store, Trace, TraceStep
from cudamagic.ptx import marks
from cudamagic.ptx.syntax import BITS

_PASSES = (2048, 128, 8)
"""Of each instruction, in each lane. If the rows do not fit, the next is tried."""
_ROWS_A_LANE = 1 << 15
_OTHER_STORES = 1 << 15
_LANE_ROWS_A_STEP = 1 << 10
_FIELDS = ("site", "block", "thread", "allocation", "offset", "barrier")
_ROW = np.dtype([*((name, "i8") for name in _FIELDS), ("data", f"V{DATA_BYTES}")])


def trace(replay: Replay, build: Build, configuration: Configuration, block: int, thread: int) -> Trace | None:
    """`block` and `thread` are linear indices. None if the CPU engine cannot run the kernel."""
    lanes = min(configuration.block.size - thread // WARP_SIZE * WARP_SIZE, WARP_SIZE)
    for passes in _PASSES:
        recorder = _JournalRecorder(block, thread // WARP_SIZE, lanes, passes)
        execution = replay(recorder, [block])
        if recorder.journal.own_room >= 0:
            break
    if not recorder.journal.rows:
        return None
    notes = []
    if recorder.passes.reshape(-1, WARP_SIZE)[:, thread % WARP_SIZE].max() > passes or recorder.journal.own_room < 0:
        notes.append(f"Only the first {passes:,} passes through each line were recorded.")
    if errors(execution.diagnostics) or execution.stopped:
        notes.append(f"The launch {'ran out of time' if execution.stopped else 'failed'}, so the trace may end early.")
    reader = _Reader(recorder, build, thread)
    return Trace(
        configuration.kernel.name,
        configuration.grid.unravel(block),
        configuration.block.unravel(thread),
        thread % WARP_SIZE,
        lanes,
        tuple(reader.steps),
        " ".join(notes),
        dict(reader.lane_values),
        tuple(reader.shared_arrays()),
    )


def _plain(value: Any) -> Any:
    """NumPy's scalars are slow to send to the notebook, and the stepper has tens of thousands."""
    return value.item() if isinstance(value, np.generic) else value


def _assigns(site: Site, allocation: int) -> bool:
    """Whether it sets a variable, in a register or on the stack."""
    return site.kind == "assignment" or bool(WHOLE_STACK <= allocation < FIRST_GLOBAL and site.how & WRITES)


class _JournalRecorder(Recorder):
    kind = "steps"

    def __init__(self, block: int, warp: int, lanes: int, passes: int) -> None:
        self._block = block
        self.journal = Journal(warp=warp, own_room=_ROWS_A_LANE * lanes, other_room=_OTHER_STORES, most_passes=passes)
        self.rows = np.zeros(self.journal.own_room + _OTHER_STORES, _ROW)

    def start(self, prepared: Preparation) -> None:
        super().start(prepared)
        self.passes = np.zeros(len(self.layout.sites) * WARP_SIZE, np.uint32)
        self.journal.update(rows=self.rows.ctypes.data, passes=self.passes.ctypes.data)
        recording = ctypes.addressof(self.journal)
        prepared.launch.update(recording=recording, trace_first=self._block, trace_every=NO_OTHER_BLOCK)


class _Reader:
    """A moment numbers the rows that the lanes of the warp made together."""

    def __init__(self, recorder: _JournalRecorder, build: Build, thread: int) -> None:
        self.steps: list[TraceStep] = []
        self.lane_values: dict[int, dict[str, dict[int, Any]]] = collections.defaultdict(dict)
        self._prepared, self._sites = recorder.prepared, recorder.layout.sites
        self._elements, self._variables = Elements(recorder.prepared, build), variables_of(recorder.layout.module)
        self._is_marked = marks.NAMED_REGISTER in recorder.layout.module.text  # then marks tell calls and branches
        self._callers = [] if self._is_marked else [recorder.layout.kernel.name]
        self._layout_of = functools.cache(self._find_layout)
        self._functions = [self._variables.function_of(site.source) if site.span else None for site in self._sites]
        self._noted = 0  # rows of the warp, in the order of their moments, that are in `lane_values`
        self._ends: list[tuple[int, int]] = []  # of each step: its last moment, and the barrier before that

        rows = recorder.rows[: recorder.journal.length]
        is_own = rows["thread"] // WARP_SIZE == thread // WARP_SIZE
        self._others, own = rows[~is_own], np.flatnonzero(is_own)
        self._warp = rows[own[np.argsort(rows["thread"][own], kind="stable")]]
        self._moments = warp_steps(self._warp, self._sites)
        self._by_moment = np.argsort(self._moments, kind="stable")
        self._firsts = np.append(0, np.cumsum(np.bincount(self._moments)))
        masks = np.bincount(self._moments, 1 << self._warp["thread"] % WARP_SIZE).astype(np.int64)
        lanes = {mask: tuple(each for each in range(WARP_SIZE) if mask >> each & 1) for mask in set(masks.tolist())}
        mine = self._warp["thread"] == thread
        for row, moment in zip(self._warp[mine].tolist(), self._moments[mine].tolist(), strict=True):
            self._add(row, moment, lanes[int(masks[moment])])
        self._drop_if_empty(0)

    def _add(self, row: tuple[Any, ...], moment: int, lanes: tuple[int, ...]) -> None:
        number, _, _, allocation, _, barrier, data = row
        site, found = self._sites[number], self._numbers(row)
        is_assignment = _assigns(site, allocation)
        is_variable = WHOLE_STACK <= allocation < FIRST_GLOBAL and not (is_assignment or (found and found[0].index))
        if site.kind == "step" or (site.kind == "access" and not found) or is_variable or not (site.span or self.steps):
            return
        if self._is_marked and (site.kind in ("branch", "call") or self._follows_call(found)):
            return
        step = self._step_for(site, lanes, found if is_assignment else [])
        self._ends[-1] = moment, barrier
        if len(self.steps) <= STEPPED:
            self._note_lanes(moment, number)
        if found and found[0].element == marks.CONDITION:
            step.condition = found[0].value
        elif is_assignment:
            step.values |= {each.element: each.value for each in found}
        elif site.kind == "access":
            (step.writes if site.how & WRITES else step.reads).extend(found)
        elif site.kind == "branch":
            step.condition = bool(data[0]) != site.negated
        elif site.kind == "barrier":
            step.barrier = True

    def _follows_call(self, found: list[Access]) -> bool:
        """Whether it is the mark of a call or of a return, which then takes effect."""
        name = found[0].element if found else ""
        if name.startswith(marks.CALL):
            self._callers.append(name.removeprefix(marks.CALL))
        elif name == marks.RETURN and len(self._callers) > 1:
            self._callers.pop()
        return name.startswith((marks.CALL, marks.RETURN))

    def _step_for(self, site: Site, lanes: tuple[int, ...], assigned: list[Access]) -> TraceStep:
        """The latest step if it goes on, or else a new one."""
        last = self.steps[-1] if self.steps else None
        if not (site.in_library or self._is_marked):
            function = self._variables.function_of(site.source).name
            if function not in self._callers:
                self._callers.append(function)
            del self._callers[self._callers.index(function) + 1 :]
        place = site.span or last
        assert place
        new = TraceStep(place.line, place.file, "", max(len(self._callers) - 1, 0), lanes)
        if (
            last
            and (last.line, last.file, last.depth, last.lanes) == (new.line, new.file, new.depth, lanes)
            and last.condition is None
            and not last.barrier
            and not any(each.element in last.values for each in assigned)
        ):
            return last
        self._drop_if_empty(new.depth)
        new.function = "::".join(path_of(self._callers[-1])) if new.depth else self._prepared.configuration.kernel.name
        self.steps.append(new)
        self._ends.append((0, 0))
        return new

    def _drop_if_empty(self, next_depth: int) -> None:
        """A step in which nothing was seen is kept only if it makes a call."""
        for last in self.steps[-1:]:
            shows = last.values or last.reads or last.writes or last.barrier or last.condition is not None
            if not shows and last.depth >= next_depth:
                del self.steps[-1], self._ends[-1]

    def _numbers(self, row: tuple[Any, ...]) -> list[Access]:
        return [each.read(row[-1]) for each in self._layout_of(row[0], row[3], row[4])]

    def _find_layout(self, number: int, allocation: int, offset: int) -> list[Number]:
        site = self._sites[number]
        if register := site.register:
            nbytes = min(max(BITS[register.type] // 8, 1), 8)
            parts = self._variables.assigned(site.source, register)
            ptx_type = site.source.types[0] if site.source.opcode == "mov" else register.type
            return [each for part in parts for each in self._elements.in_part(part, nbytes, ptx_type)]
        nbytes = min(site.nbytes, DATA_BYTES)
        return self._elements.in_access(site, allocation, offset, nbytes) if nbytes else []

    def _note_lanes(self, moment: int, site: int) -> None:
        """What the warp has assigned in this function up to `moment`, also in branches that the thread did not take."""
        values, function = self.lane_values[len(self.steps) - 1], self._functions[site]
        start, self._noted = self._noted, max(self._noted, self._firsts[moment + 1])
        for row in self._warp[self._by_moment[start : self._noted][-_LANE_ROWS_A_STEP:]].tolist():
            number, _, thread, allocation, offset, _, data = row
            if self._functions[number] is function and _assigns(self._sites[number], allocation):
                for each in self._layout_of(number, allocation, offset):
                    values.setdefault(each.element, {})[thread % WARP_SIZE] = _plain(each.decode(data[each.part]))

    def shared_arrays(self) -> Iterator[SharedArray]:
        """The warp's own stores are there from their step on, and those of other warps from the next barrier on."""
        moments, barriers = np.array(self._ends[:STEPPED], np.int64).reshape(-1, 2).T
        at_barrier = np.array([each.barrier for each in self.steps[:STEPPED]], bool)
        rows = np.concatenate([self._others, self._warp[self._by_moment]])
        steps = np.concatenate(
            [
                np.searchsorted(barriers + at_barrier, self._others["barrier"], "right"),
                np.searchsorted(moments, self._moments[self._by_moment]),
            ]
        )
        is_seen = np.array([bool(site.how & WRITES) for site in self._sites])[rows["site"]] & (steps < len(moments))
        for origin in self._prepared.program.layout.shared:
            part = self._elements.start_of(origin.number, None)
            chosen = np.flatnonzero(is_seen & (rows["allocation"] == origin.number))[:_OTHER_STORES]
            chosen = chosen[np.argsort(steps[chosen], kind="stable")]
            if part and len(chosen):
                shape, ctype = list(shape_of(part.type)), element_of(part.type)
                if origin.size is None and shape:
                    shape[0] = self._prepared.configuration.shared // max(ctype.size * math.prod(shape[1:]), 1)
                pairs = zip(steps[chosen].tolist(), rows[chosen].tolist(), strict=True)
                stores = (
                    Store(step, each.element, each.place, _plain(each.decode(row[-1][each.part])))
                    for step, row in pairs
                    for each in self._layout_of(row[0], row[3], row[4])
                )
                yield SharedArray(part.name, tuple(shape), tuple(stores))
