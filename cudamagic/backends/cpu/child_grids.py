"""Runs the grids that a grid launches: after it has ended, depth first, and its tail launches last.

That is one of the orders that CUDA allows, since a parent can neither wait for a child nor count on it to start.
"""

import ctypes
import itertools
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from cudamagic.backends.cpu.device_runtime import Caller, DeviceRuntime, Queued, Transfer
from cudamagic.backends.cpu.execution import Execution
from cudamagic.backends.cpu.faults.naming import line_of
from cudamagic.backends.cpu.global_memory import Memory
from cudamagic.backends.cpu.grid_races import GridRaces
from cudamagic.devices.device import Device
from cudamagic.diagnostics import Diagnostic, Finding, Span, also, errors, labelled
from cudamagic.model.build import Build
from cudamagic.model.launch import Configuration, Dim3, Launch
from cudamagic.model.waivers import Waivers, is_fatal
from cudamagic.ptx.analysis.device_calls import device_call_name
from cudamagic.ptx.syntax import Module

CheckChild = Callable[[Build, Device, Launch, bool], list[Diagnostic]]
"""Applies the launch rules. It is told whether the launch is the first of its kernel from its line."""
RunGrid = Callable[[Launch, DeviceRuntime, float | None], Execution]
"""Runs one grid alone, for at most so many seconds."""


class ChildGrids:
    def __init__(
        self, build: Build, device: Device, module: Module, waivers: Waivers, *, sanitize: bool, keep_going: bool
    ) -> None:
        self._waivers, self._sanitize = waivers, sanitize
        self.are_possible = any(map(device_call_name, module.functions.values()))
        self.shared_limits: dict[str, int] = {}  # what cudaFuncSetAttribute has allowed, by the kernel's symbol
        self._build, self._device, self._module, self._keep_going = build, device, module, keep_going
        self._checked: set[object] = set()  # kernels and lines

    def runtime(
        self, parent: Configuration, memory: Memory, module: Module, check: CheckChild | None = None
    ) -> DeviceRuntime:
        def checked(launch: Launch) -> list[Diagnostic]:
            symbol = launch.configuration.kernel.symbol
            place = symbol, launch.configuration.site.span
            is_first = place not in self._checked
            if check is None:
                return []
            self._checked.add(place)
            configuration = replace(launch.configuration, shared_limit=self.shared_limits.get(symbol))
            return check(self._build, self._device, launch._replace(configuration=configuration), is_first)

        return DeviceRuntime(parent, self._build.kernels, module, memory, checked)

    def run(
        self, root: Launch, memory: Memory, run_grid: RunGrid, check: CheckChild | None, budget: float | None
    ) -> Execution:
        """Runs `root` and all that comes of it. With no `check`, it counts as stopped where a child would start."""
        runtime = self.runtime(root.configuration, memory, self._module, check)
        whole = run_grid(root, runtime, budget)
        began = time.perf_counter() - whole.seconds  # a kernel's translation does not count against the budget
        translated = {root.configuration.kernel.symbol}
        pending = runtime.finish()[::-1]
        if not (pending or runtime.found):
            return whole
        found: dict[object, Diagnostic] = {}
        races = GridRaces(self._build, memory)

        def note(diagnostics: Iterator[Diagnostic]) -> None:
            for each in diagnostics:
                found.setdefault((each.code, each.span), each)

        def note_races(parent: Launch, runtime: DeviceRuntime) -> None:
            if self._sanitize and not errors(found.values()):
                note(itertools.islice(itertools.filterfalse(self._waivers.cover, races.among(parent, runtime)), 1))

        note(_from_calls(runtime, root.configuration))
        note(iter(whole.diagnostics))
        note_races(root, runtime)
        while pending and not whole.stopped and not self._must_end(list(found.values())):
            queued = pending.pop()
            left = None if budget is None else budget - (time.perf_counter() - began)
            if check is None or (left is not None and left <= 0):
                whole = replace(whole, stopped=True)
            elif isinstance(queued.work, Transfer):
                note(
                    with_parent(each, queued.parent, queued.caller, "that call was made")
                    for each in _transfer(queued, memory)
                )
            else:
                runtime = self.runtime(queued.work.configuration, memory, self._module, check)
                started = time.perf_counter()
                child = run_grid(queued.work, runtime, left)
                if queued.work.configuration.kernel.symbol not in translated:
                    translated.add(queued.work.configuration.kernel.symbol)
                    began += time.perf_counter() - started - child.seconds
                pending += runtime.finish()[::-1]
                note(_from_calls(runtime, queued.work.configuration))
                deed = f"{queued.work.configuration.kernel.name} was launched"
                note(with_parent(each, queued.parent, queued.caller, deed) for each in child.diagnostics)
                note_races(queued.work, runtime)
                whole = _with_child(whole, child)
        return replace(whole, diagnostics=tuple(found.values()), children_left=whole.stopped)

    def _must_end(self, found: list[Diagnostic]) -> bool:
        return is_fatal(found) if self._keep_going else bool(errors(found))


def _with_child(whole: Execution, child: Execution) -> Execution:
    return replace(
        whole,
        seconds=whole.seconds + child.seconds,
        address=child.address,
        stopped=child.stopped,
        unfilled={*whole.unfilled, *child.unfilled},
        may_print=whole.may_print or child.may_print,
        has_printed=whole.has_printed or child.has_printed,
        children=whole.children + 1,
        profile=whole.profile and replace(whole.profile, totals=None, has_children=True),
    )


def _from_calls(runtime: DeviceRuntime, parent: Configuration) -> Iterator[Diagnostic]:
    return (with_parent(each, parent, caller, "that call was made") for each, caller in runtime.found)


def with_parent(found: Diagnostic, parent: Configuration, caller: Caller, deed: str) -> Diagnostic:
    """The diagnostic, with the thread of the parent that it goes back to."""
    thread, block = _index(parent.block, caller.thread), _index(parent.grid, caller.block)
    is_elsewhere = caller.span and found.line != caller.span.line
    related = labelled(caller.span, f"launched here by {parent.kernel.name}") if is_elsewhere else ()
    message = f"{found.message}; {deed} by thread {thread} of block {block} of the kernel {parent.kernel.name}"
    return replace(found, message=message, related=(*found.related, *related))


def _index(sizes: Dim3, linear: int) -> str:
    axes = sizes.unravel(linear)[: len(sizes.axes)]
    return str(axes if len(axes) > 1 else linear)


@also("out-of-bounds")
def _transfer_overruns(deed: str, nbytes: int, span: Span | None) -> Iterator[Finding]:
    yield Finding(
        f"{line_of(span)} {deed} {nbytes:,} bytes that do not lie within one array in global memory",
        "check the count, which is in bytes; a kernel cannot give the runtime its local or shared memory",
        span,
    )


def _transfer(queued: Queued, memory: Memory) -> list[Diagnostic]:
    """Makes the copy or the set, or returns why it cannot be made."""
    assert isinstance(queued.work, Transfer)
    destination, source, width, height = queued.work
    rows: list[range] = []  # the host addresses of each end's
    for end, deed in ((destination, "writes"), (source, "reads")) if width and height else ():
        if isinstance(end, tuple):
            pointer, pitch = end
            reach = pitch * (height - 1) + width
            try:
                start = memory.locate(pointer, reach)
            except LookupError:
                return _transfer_overruns(deed, reach, queued.caller.span)
            rows.append(range(start, start + max(pitch, 1) * height, max(pitch, 1))[: height if pitch else 1])
    for to, *origin in zip(*rows, strict=False):
        if isinstance(source, int):
            ctypes.memset(to, source, width)
        else:
            ctypes.memmove(to, origin[0], width)
    return []
