"""`--trace`: the lines that a thread ran, in order, each beside what it did there."""

from typing import NamedTuple

from cudamagic import phrases
from cudamagic.display import steps, wording
from cudamagic.display.folding import Fold, fold
from cudamagic.display.templating import fill
from cudamagic.model.report import Report
from cudamagic.model.traces import Trace

MOST_TRACES = 4
_MOST_ROWS = 90  # for all traces together
_KEY = "-> is a read, <- a write and = an assignment. Lanes are named where only a part of the warp took the step."
_NO_STEPS = "It assigned no variable, made no access and took no branch."
_CODE_COLUMN = 60  # characters; what a longer line did goes below it


class Row(NamedTuple):
    place: str
    depth: int
    code: str
    facts: list[str]
    lanes: str = ""
    is_fold: bool = False


class Table(NamedTuple):
    title: str
    rows: list[Row]
    remark: str


def _row(report: Report, trace: Trace, at: int | Fold) -> Row:
    if isinstance(at, Fold):
        depth = min(trace.steps[each].depth for each in at.steps)
        left_out = phrases.count(len(at.steps), "step")
        words = (
            f"{at.passes:,} more pass{'es' * (at.passes > 1)} ({left_out})" if at.passes else f"{left_out} not shown"
        )
        return Row("", depth, f"... {words}", [], is_fold=True)
    step = trace.steps[at]
    is_entered = at > 0 and step.depth > trace.steps[at - 1].depth
    facts = [f"in {step.function}"] * is_entered + steps.facts(step)
    place = steps.place(step.file, step.line, trace.steps[0].file)
    return Row(place, step.depth, steps.code(report, step.file, step.line), facts, steps.lanes(step, trace))


def _table(report: Report, trace: Trace, room: int) -> Table:
    rows = [_row(report, trace, at) for at in fold(trace.steps, room)]
    remarks = [trace.note, _NO_STEPS * (not rows)]
    launches = [each for each in report.launches if each.kernel == trace.kernel]
    if len(launches) > len({(each.grid, each.block) for each in launches}):
        remarks.append("Of the kernel's launches with one grid and block, the first is traced.")
    return Table(steps.title(report, trace), rows, " ".join(filter(None, remarks)))


def _tables(report: Report) -> tuple[list[Table], str]:
    traces = report.traces[:MOST_TRACES]
    tables = [_table(report, trace, _MOST_ROWS // len(traces)) for trace in traces]
    more = len(report.traces) - len(traces)
    remarks = [_KEY, steps.replay_remark(report), f"{phrases.count(more, 'more trace')} did not fit." * bool(more)]
    if more or any(row.is_fold for table in tables for row in table.rows):
        remarks.append("-o NAME keeps every step, in NAME.traces.")
    return tables, " ".join(filter(None, remarks))


def lines(report: Report) -> list[str]:
    if not report.traces:
        return []
    tables, remark = _tables(report)
    found = []
    for table in tables:
        digits = max((len(row.place) for row in table.rows), default=0)
        codes = [f"{row.place:>{digits + 2}} | {'  ' * min(row.depth, 10)}{row.code}" for row in table.rows]
        width = max((len(code) for code in codes if len(code) <= _CODE_COLUMN), default=digits + 6)
        found += ["", table.title]
        for code, row in zip(codes, table.rows, strict=True):
            did = ", ".join(row.facts) + f"  [{row.lanes}]" * bool(row.lanes)
            if len(code) > width and did:
                found.append(code)
                code = f"{'':{digits + 2}} |"
            found.append(f"{code:{width}}  {wording.shorten(did, 400)}".rstrip())
        found += filter(None, [table.remark])
    return [*found, remark]


def markup(report: Report) -> str:
    if not report.traces:
        return ""
    tables, remark = _tables(report)
    return fill("traces.html", tables=tables, remark=remark)
