"""`--tune`: the ranked table, whose bars are its chart. With `--sweep`, `comparison` takes its place."""

import math
from collections import Counter
from typing import NamedTuple

from cudamagic import phrases
from cudamagic.display import wording
from cudamagic.display.figures_of_merit import TRAFFIC_KEY, Merits, cost
from cudamagic.display.templating import fill
from cudamagic.model.interruptions import was_interrupted
from cudamagic.model.measurements import Trial, spelt_value, spelt_values
from cudamagic.model.report import Report

_MOST_GOOD, _MOST_FAILED = 24, 12
_BAR_CHARACTERS = 16


class Row(NamedTuple):
    cells: list[str]
    bar: float = 0  # from 0 to 1
    reason: str = ""  # why it failed


class Table(NamedTuple):
    title: str
    headings: list[str]
    bar: str  # what the bars show
    rows: list[Row]
    remark: str


def _table(report: Report) -> Table:
    trials = report.tuning
    good, failed = [each for each in trials if each.ok], [each for each in trials if not each.ok]
    merits, least = Merits(trials), cost(good[0]) if good else None
    devices = list(dict.fromkeys(each.device for each in trials if each.device))
    verified = any(each.largest_error is not None for each in good)
    elsewhere = devices != [str(report.device)]

    def row(rank: str, trial: Trial) -> Row:
        cells = [rank, *(wording.shorten(spelt_value(value), 24) for value in trial.values.values())]
        cells += [*(figure.of(trial) for figure in merits.figures), *[_spread(trial)] * merits.is_timed]
        cells += ["" if trial.largest_error is None else f"{trial.largest_error:.2g}"] if verified else []
        cells += resources(trial)
        cells += [trial.device] if elsewhere else []
        if trial.error:
            return Row(cells, reason=wording.shorten(f"{trial.error.code}: {trial.error.message}", 200))
        if least:
            return Row(cells, min(least / (cost(trial) or math.inf), 1))
        return Row(cells, trial.occupancy.fraction if trial.occupancy else 0)

    rows = [row(str(rank), trial) for rank, trial in enumerate(good[:_MOST_GOOD], 1)]
    rows += [row("x", trial) for trial in failed[:_MOST_FAILED]]
    headings = ["", *trials[0].values, *(figure.heading for figure in merits.figures), *["spread"] * merits.is_timed]
    headings += [*["largest error"] * verified, "registers", "shared", "occupancy"]
    stopped = " was stopped; so far" * was_interrupted(report.diagnostics)
    title = f"Tuning{stopped or ':'} {len(good):,} of {phrases.count(len(trials), 'configuration')} {claim(good)}"
    if good:
        first = "the fastest" if good[0].seconds else "first by traffic" if good[0].totals else "first by occupancy"
        title += f"; {first} is {wording.shorten(spelt_values(good[0].values), 200)}"
    bar = "speed" if merits.is_timed else "economy" if least else ""
    remark = f"{TRAFFIC_KEY * (bar == 'economy')} {_left_out(good, failed)}".strip()
    return Table(title, headings + ["device"] * elsewhere, bar, rows, remark)


def claim(good: list[Trial]) -> str:
    """No more than was found out about the rows that have no error."""
    is_one = len(good) == 1
    if not all(each.ran for each in good):
        return f"pass{'es' * is_one} the launch checks, but did not run"
    return f"work{'s' * is_one}" + (
        " (no result was checked: add --expect)" if good and good[0].largest_error is None else ""
    )


def _spread(trial: Trial) -> str:
    return f"{(timing.high - timing.low) / timing.median:.1%}" if (timing := trial.timing) else ""


def resources(trial: Trial) -> list[str]:
    return [
        "" if trial.registers is None else str(trial.registers),
        "" if trial.shared is None else phrases.size(trial.shared) if trial.shared else "0",
        f"{trial.occupancy.fraction:.0%}" if trial.occupancy else "",
    ]


def _left_out(good: list[Trial], failed: list[Trial]) -> str:
    codes = Counter(each.error.code for each in failed[_MOST_FAILED:] if each.error)
    parts = [f"{len(good) - _MOST_GOOD:,} more without an error"] if len(good) > _MOST_GOOD else []
    parts += [f"{count:,} more with {code}" for code, count in codes.most_common()]
    return f"Not shown: {phrases.listed(parts)}. -o NAME keeps every row, in NAME.tuning." if parts else ""


def lines(report: Report) -> list[str]:
    if not report.tuning or report.tuning[0].swept:
        return []
    table = _table(report)
    rows = [[*row.cells, row.reason or "#" * round(row.bar * _BAR_CHARACTERS)] for row in table.rows]
    grid = wording.columns([[*table.headings, table.bar], *rows], ">" * len(table.headings) + "<")
    return ["", table.title, *grid, *filter(None, [table.remark]), ""]


def markup(report: Report) -> str:
    if not report.tuning or report.tuning[0].swept:
        return ""
    return fill("tuning.html", table=_table(report))
