"""`--why`: who wrote an element last, the lines that its value came through, and the inputs that it came from."""

import functools
from typing import NamedTuple

from cudamagic import phrases
from cudamagic.display import element_sets, pictures, steps, wording
from cudamagic.display.templating import fill
from cudamagic.model.report import Report
from cudamagic.model.traces import Stage, Why

_MOST_STAGES = 24
_MOST_INPUTS = 6
_EXAMPLES = 4
_PICTURE_BUDGET = 18_000
_ARROWS = {"read": "->", "wrote": "<-", "updated": "<-"}


class Row(NamedTuple):
    place: str
    code: str
    facts: list[str]
    heading: str = ""  # above it, where another launch begins


def _headline(why: Why) -> str:
    return f"Why {why.array}{list(why.index) if why.index else ''} is {steps.value(why.value)}"


def _writer(report: Report, why: Why) -> str:
    if (other := why.other_value) is None:
        return _last_writer(report, why)
    return (
        f"A replay gives {steps.value(other)}, so the result depends on the order of threads, on the clock or on "
        f"rounding; what follows is true of that replay. {_last_writer(report, why)}"
    )


def _last_writer(report: Report, why: Why) -> str:
    if why.kernel and why.block and why.thread:
        name = steps.thread_name(report, why.kernel, why.block, why.thread)
        where = f"line {why.line} of {why.kernel}" if why.line else why.kernel
        launch = f", in launch {(why.launch or 0) + 1:,} of {len(report.launches):,}" * (len(report.launches) > 1)
        if why.stages and not why.stages[0].kernel:
            return f"It is a copy of what {name} wrote at {where}{launch}."
        return f"It was last written by {name}, at {where}{launch}."
    if why.stages:
        return f"No thread wrote it: a call of the runtime {why.stages[0].action} it."
    return "" if why.note else "No thread wrote it: it holds what it held before the cell."


def _facts(stage: Stage) -> list[str]:
    if stage.action not in _ARROWS:
        return [stage.action if stage.action in ("computed", "copied", "set") else f"passed on by {stage.action}"]
    total = max(stage.count, len(stage.examples))
    # Many threads may read one element, which is then named once.
    first, *rest = dict.fromkeys(steps.accesses(stage.examples[:_EXAMPLES], _ARROWS[stage.action], total))
    action = "updated atomically" if stage.action == "updated" else stage.action
    return [f"{stage.threads:,} threads {action} {first}" if stage.threads > 1 else f"{action} {first}", *rest]


def _rows(report: Report, why: Why) -> list[Row]:
    """One for each thing that a line did. That it computed goes without saying where it also made an access."""
    accessing = {(each.launch, each.file, each.line) for each in why.stages if each.action != "computed"}
    kept = [e for e in why.stages if e.action != "computed" or (e.launch, e.file, e.line) not in accessing]
    half, more = _MOST_STAGES // 2, len(kept) - _MOST_STAGES
    shown: list[Stage | None] = [*kept[:half], None, *kept[-half:]] if more > 1 else [*kept]
    rows = []
    for before, stage in zip([None, *shown], shown, strict=False):
        if stage is None:
            rows.append(Row("", "...", [f"{more:,} more; -o NAME keeps them all, in NAME.why.stages"]))
            continue
        heading = ""
        if stage.launch is not None and len(report.launches) > 1 and not (before and before.launch == stage.launch):
            heading = f"In launch {stage.launch + 1:,}, of {stage.kernel}"
        if before and (before.launch, before.file, before.line) == (stage.launch, stage.file, stage.line):
            rows.append(Row("", "", _facts(stage)))
        else:
            place = steps.place(stage.file, stage.line, why.file)
            rows.append(Row(place, steps.code(report, stage.file, stage.line), _facts(stage), heading))
    return rows


def _remark(report: Report, why: Why) -> str:
    remarks = [why.note]
    if others := list(why.inputs)[_MOST_INPUTS:]:
        remarks.append(f"It also came from {phrases.listed(others)}.")
    if why.stages and not why.inputs and not why.note:
        remarks.append("No element of an array flowed into it, only constants, indices and scalar arguments.")
    return " ".join(filter(None, [*remarks, steps.replay_remark(report)]))


def lines(report: Report) -> list[str]:
    if not (why := report.why):
        return []
    found = ["", f"{_headline(why)}. {_writer(report, why)}".rstrip()]
    rows = _rows(report, why)
    digits = max((len(row.place) for row in rows), default=0) + 2
    for row in rows:
        found += filter(None, [row.heading, row.code and f"{row.place:>{digits}} | {row.code}"])
        found.append(f"{'':{digits}} |     {', '.join(row.facts)}")
    for name, indices in list(why.inputs.items())[:_MOST_INPUTS]:
        found.append(f"From {element_sets.spelt(name, indices.mask)}")
        found += [f"  {row}" for row in element_sets.as_text(indices.mask, ".#")]
    return [*found, *filter(None, [_remark(report, why)])]


def markup(report: Report) -> str:
    if not (why := report.why):
        return ""
    return fill(
        "why.html",
        headline=_headline(why),
        writer=_writer(report, why),
        rows=_rows(report, why),
        inputs=[element_sets.spelt(name, each.mask) for name, each in list(why.inputs.items())[:_MOST_INPUTS]],
        remark=_remark(report, why),
    )


def figures(report: Report) -> list[pictures.Picture]:
    inputs = list(report.why.inputs.items())[:_MOST_INPUTS] if report.why else []
    drawings = [
        functools.partial(
            element_sets.draw, f"From {wording.shorten(name, 60)}", each.mask, [pictures.RED], each.sample
        )
        for name, each in inputs
        if each.mask.size > 1
    ]
    return [pictures.fitted(draw, _PICTURE_BUDGET // len(drawings)) for draw in drawings]
