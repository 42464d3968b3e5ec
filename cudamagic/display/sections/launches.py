"""The launches, summarised; or, for a cell that launches nothing, its kernels."""

from typing import NamedTuple

from cudamagic import phrases
from cudamagic.display import summary
from cudamagic.display.templating import fill
from cudamagic.model.report import Report

_MOST_KERNELS = 24


class Row(NamedTuple):
    code: str
    remark: str
    facts: list[str]


def _rows(report: Report) -> tuple[list[Row], str]:
    """The rows, and a word on those left out."""
    if summary.has_errors(report) and not summary.ran(report):
        return [], ""  # the error has the launch's numbers
    if report.launches:
        groups, more = summary.groups(report)
        rows = [Row(group.call, group.timing, group.facts) for group in groups]
        return rows, f"... and {more:,} more, of {len(report.launches):,} launches in all" if more else ""
    rows = [Row(summary.signature(kernel), "", summary.resources(kernel)) for kernel in report.kernels[:_MOST_KERNELS]]
    if not (rows or report.host_code_ran or report.printed or report.checked or report.arrays):
        return [], "No kernel was compiled: the cell has only helpers, or templates, which are compiled when launched."
    more = len(report.kernels) - len(rows)
    return rows, f"... and {phrases.count(more, 'more kernel')}" if more else ""


def lines(report: Report) -> list[str]:
    rows, left_out = _rows(report)
    found = [line for row in rows for line in (f"{row.code}  {row.remark}".rstrip(), "  " + "; ".join(row.facts))]
    return [*found, left_out] if left_out else found


def markup(report: Report) -> str:
    rows, left_out = _rows(report)
    return fill("launches.html", rows=rows, left_out=left_out) if rows or left_out else ""
