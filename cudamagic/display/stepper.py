"""The stepper: a widget with a slider through a trace. `templates/stepper.js` draws it, and never calls Python."""

import math
from collections import defaultdict
from importlib import resources
from typing import Any

import anywidget
import traitlets

from cudamagic.display import steps
from cudamagic.display.excerpts import printable, source_line
from cudamagic.display.sections.traces import MOST_TRACES
from cudamagic.model.report import Report
from cudamagic.model.traces import STEPPED, SharedArray, Trace

MOST_STEPS = 10_000
_MOST_CELLS = 4096  # of one shared array
_LONGEST_GAP = 12  # lines that the thread never ran, between two that it did
_FILES = resources.files("cudamagic.display") / "templates"


class Stepper(anywidget.AnyWidget):
    _esm = (_FILES / "stepper.js").read_text("utf-8")
    _css = (_FILES / "stepper.css").read_text("utf-8")
    traces: Any = traitlets.List().tag(sync=True)

    def __init__(self, report: Report) -> None:
        shown = [each for each in report.traces if each.steps][:MOST_TRACES]
        super().__init__(traces=[_described(report, each) for each in shown])

    def __repr__(self) -> str:
        """What a front end without widgets shows."""
        return "(A stepper through the trace goes here. It needs a live notebook with anywidget.)"


def _described(report: Report, trace: Trace) -> dict[str, Any]:
    kept = trace.steps[:MOST_STEPS]
    listing = _listing({(step.file, step.line) for step in kept})
    rows = {place: number for number, place in enumerate(listing)}
    shapes = {each.name: each.shape for each in trace.shared}
    notes = [trace.note, f"The slider ends after {MOST_STEPS:,} steps." * (len(kept) < len(trace.steps))]
    return {
        "title": steps.title(report, trace),
        "note": " ".join(filter(None, notes)),
        "lane": trace.lane,
        "lanes": trace.warp_size,
        "detailed": STEPPED,
        "source": [
            [steps.place(file, line, kept[0].file), printable(source_line(report, file, line) or "")[:200]]
            for file, line in listing
        ],
        "steps": [
            {
                "row": rows[step.file, step.line],
                "depth": step.depth,
                "function": step.function,
                "facts": ", ".join(steps.facts(step)),
                "active": sum(1 << lane for lane in step.lanes),
                "values": _values(trace, number),
                "reads": [
                    [each.array, _cell(each.index, shapes[each.array])] for each in step.reads if each.array in shapes
                ],
            }
            for number, step in enumerate(kept)
        ],
        "shared": [_shared(each) for each in trace.shared],
    }


def _listing(visited: set[tuple[str | None, int]]) -> list[tuple[str | None, int]]:
    """The lines to show: those that the thread ran, and short stretches between them."""
    by_file = defaultdict(list)
    for file, line in sorted(visited, key=lambda place: (place[0] or "", place[1])):
        by_file[file].append(line)
    return [
        (file, shown)
        for file, lines in by_file.items()
        for line, following in zip(lines, [*lines[1:], lines[-1] + 1], strict=True)
        for shown in range(line, following if following - line <= _LONGEST_GAP else line + 1)
    ]


def _values(trace: Trace, number: int) -> list[tuple[str, dict[str, str]]]:
    """Each variable that the warp assigned since the step before, with its new values by lane."""
    by_name = {name: dict(values) for name, values in trace.lane_values.get(number, {}).items()}
    for name, own in trace.steps[number].values.items():
        by_name.setdefault(name, {})[trace.lane] = own
    return [
        (name, {str(lane): steps.value(each) for lane, each in values.items()})
        for name, values in by_name.items()
        if not (name[0].isdigit() or all(steps.is_plain(name, each) for each in values.values()))  # see `ptx.marks`
    ]


def _cell(index: tuple[int, ...], shape: tuple[int, ...]) -> int:
    """The flat index. Further indices are into a struct's fields."""
    flat = 0
    for at, length in zip(index, shape, strict=False):
        flat = flat * length + at
    return flat


def _shared(array: SharedArray) -> dict[str, Any]:
    size = min(math.prod(array.shape), _MOST_CELLS)
    stores = ((step, _cell(at, array.shape), name, steps.value(value)) for step, name, at, value in array.stores)
    return {
        "name": array.name + "".join(f"[{length}]" for length in array.shape),
        "array": array.name,
        "size": size,
        "columns": array.shape[-1] if len(array.shape) > 1 else min(size, 16 if size <= 128 else 32),
        "stores": [each for each in stores if 0 <= each[1] < size],
    }
