"""`--tune`: the ranked table, whose bars are its chart."""

from collections import Counter
from typing import NamedTuple

from cudamagic import phrases
from cudamagic.display import wording
from cudamagic.display.templating import fill
from cudamagic.model.interruptions import INTERRUPTED
from cudamagic.model.measurements import Trial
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
    fastest = good[0].seconds if good else None
    devices = list(dict.fromkeys(each.device for each in trials if each.device))
    verified = any(each.largest_error is not None for each in good)
    elsewhere = devices != [str(report.device)]

    def row(rank: str, trial: Trial) -> Row:
        cells = [rank, *(wording.shorten(_spelt(value), 24) for value in trial.values.values())]
        cells += _times(trial) if fastest else []
        cells += ["" if trial.largest_error is None else f"{trial.largest_error:.2g}"] if verified else []
        cells += _resources(trial)
        cells += [trial.device] if elsewhere else []
        if trial.error:
            return Row(cells, reason=wording.shorten(f"{trial.error.code}: {trial.error.message}", 200))
        if fastest:
            return Row(cells, fastest / trial.seconds if trial.seconds else 0)
        return Row(cells, trial.occupancy.fraction if trial.occupancy else 0)

    rows = [row(str(rank), trial) for rank, trial in enumerate(good[:_MOST_GOOD], 1)]
    rows += [row("x", trial) for trial in failed[:_MOST_FAILED]]
    headings = ["", *trials[0].values, *(["time", "spread"] if fastest else [])]
    headings += [*["largest error"] * verified, "registers", "shared", "occupancy"]
    claim = _claim(good)
    stopped = " was stopped; so far" * any(found.code == INTERRUPTED for found in report.diagnostics)
    title = f"Tuning{stopped or ':'} {len(good):,} of {phrases.count(len(trials), 'configuration')} {claim}"
    if good:
        values = ", ".join(f"{name}={_spelt(value)}" for name, value in good[0].values.items())
        title += f"; {'the fastest' if fastest else 'first by occupancy'} is {wording.shorten(values, 200)}"
    bar = "speed" if fastest else ""
    return Table(title, headings + ["device"] * elsewhere, bar, rows, _left_out(good, failed))


def _claim(good: list[Trial]) -> str:
    """No more than was found out about the rows that have no error."""
    is_one = len(good) == 1
    if not all(each.ran for each in good):
        return f"pass{'es' * is_one} the launch checks, but did not run"
    return f"work{'s' * is_one}" + (
        " (no result was checked: add --expect)" if good and good[0].largest_error is None else ""
    )


def _spelt(value: object) -> str:
    return value.__name__ if isinstance(value, type) else str(value)


def _times(trial: Trial) -> list[str]:
    if not (timing := trial.timing):
        return ["", ""]
    return [phrases.duration(timing.median), f"{(timing.high - timing.low) / timing.median:.1%}"]


def _resources(trial: Trial) -> list[str]:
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
    if not report.tuning:
        return []
    table = _table(report)
    rows = [[*row.cells, row.reason or "#" * round(row.bar * _BAR_CHARACTERS)] for row in table.rows]
    grid = wording.columns([[*table.headings, table.bar], *rows], ">" * len(table.headings) + "<")
    return ["", table.title, *grid, *filter(None, [table.remark]), ""]


def markup(report: Report) -> str:
    if not report.tuning:
        return ""
    table = _table(report)
    columns = zip(table.headings, *(row.cells for row in table.rows), strict=True)
    return fill("tuning.html", table=table, widths=[max(map(len, column)) for column in columns])
