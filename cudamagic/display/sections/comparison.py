"""`--sweep`: one table and one chart, of the rivals by the problems."""

from typing import NamedTuple

from cudamagic import phrases
from cudamagic.display import charts, wording
from cudamagic.display.charts import Series
from cudamagic.display.figures_of_merit import TRAFFIC_KEY, Figure, Merits, cost
from cudamagic.display.pictures import Picture
from cudamagic.display.sections import tuning
from cudamagic.display.templating import fill
from cudamagic.model.measurements import Trial, by_problem, spelt_value, spelt_values
from cudamagic.model.report import Report

_MOST_RIVALS, _MOST_PROBLEMS, _MOST_REASONS = 12, 8, 6
_BEST = "*"


class Table(NamedTuple):
    title: str
    groups: list[list[list[str]]]  # of rows: the headings, and then those of each rival
    reasons: list[str]  # why some failed
    remark: str


def _is_shown(report: Report) -> bool:
    return bool(report.tuning and report.tuning[0].swept)


def _name(trial: Trial) -> str:
    """A configuration's label in a table or a chart: its tuned values."""
    tuned = {name: value for name, value in trial.values.items() if name not in trial.swept}
    only = next(iter(tuned.values())) if len(tuned) == 1 else None
    return spelt_value(only) if isinstance(only, str) or callable(only) else spelt_values(tuned)


def _rivals(problems: list[list[Trial]]) -> dict[str, dict[int, Trial]]:
    """Each one's trials by the problem's number, in their order for the last problem."""
    found: dict[str, dict[int, Trial]] = {}
    for number, rivals in reversed(list(enumerate(problems))):
        for each in rivals:
            found.setdefault(_name(each), {})[number] = each
    return found


def _spread(length: int, most: int) -> list[int]:
    """Up to `most` indices, evenly spaced from the first to the last."""
    return sorted({round(number * (length - 1) / (most - 1)) for number in range(most)})


def _peer(report: Report) -> str:
    return f"--vs {wording.shorten(report.bench.peer, 30)}" if report.bench else "--vs"


def _table(report: Report) -> Table:
    problems, merits = by_problem(report.tuning), Merits(report.tuning)
    rivals, shown = _rivals(problems), _spread(len(problems), _MOST_PROBLEMS)
    figures = merits.figures or [Figure("occupancy", lambda each: tuning.resources(each)[-1])]

    def cell(trial: Trial | None, figure: Figure, best: Trial) -> str:
        if trial is None or trial.error:
            return trial.error.code if trial and trial.error and figure is figures[0] else ""
        return f"{_BEST} " * (trial is best and figure is figures[0] and len(rivals) > 1) + figure.of(trial)

    groups = [[["", "", *(wording.shorten(spelt_values(problems[at][0].problem), 30) for at in shown)]]]
    for name, trials in list(rivals.items())[:_MOST_RIVALS]:
        rows = [["", each.heading, *(cell(trials.get(at), each, problems[at][0]) for at in shown)] for each in figures]
        rows[0][0] = wording.shorten(name, 40)
        groups.append([row for row in rows if row[0] or any(row[2:])])
    firsts = [problems[at][0] for at in shown]
    if any(each.peer_timing for each in firsts):
        times = [phrases.duration(each.peer_timing.median) if each.peer_timing else "" for each in firsts]
        rates = [merits.work(each).spelt_rate(each.peer_timing) for each in firsts]
        groups.append([[_peer(report), "time", *times], ["", "throughput", *rates]])

    good, failed = [each for each in report.tuning if each.ok], [each for each in report.tuning if each.error]
    reasons = [f"With {spelt_values(each.values)}: {each.error.message}" for each in failed if each.error]
    remarks = [f"{_BEST} marks the best for each problem.", TRAFFIC_KEY * (merits.is_counted and not merits.is_timed)]
    remarks *= len(rivals) > 1
    if len(rivals) > _MOST_RIVALS or len(problems) > len(shown) or len(reasons) > _MOST_REASONS:
        remarks.append("Not all of it fits here; -o NAME keeps every row, in NAME.tuning.")
    title = f"Sweep: {len(good):,} of {phrases.count(len(report.tuning), 'configuration')} {tuning.claim(good)}"
    title += ", as --expect verified" * any(each.largest_error is not None for each in good)
    return Table(title, groups, [wording.shorten(each, 240) for each in reasons[:_MOST_REASONS]], " ".join(remarks))


def _columns(table: Table) -> list[str]:
    return wording.columns([row for group in table.groups for row in group], "<<>")


def lines(report: Report) -> list[str]:
    if not _is_shown(report):
        return []
    table = _table(report)
    return ["", table.title, *_columns(table), *table.reasons, *filter(None, [table.remark.strip()]), ""]


def markup(report: Report) -> str:
    return fill("comparison.html", table=_table(report), best=_BEST) if _is_shown(report) else ""


def figures(report: Report) -> list[Picture]:
    problems, merits = by_problem(report.tuning), Merits(report.tuning)

    def height(trial: Trial) -> float | None:
        return merits.work(trial).rate(trial.timing) if merits.is_timed else cost(trial)

    series = [
        Series(name, points)
        for name, trials in list(_rivals(problems).items())[: charts.MOST_SERIES]
        if (points := [(at, y) for at, each in sorted(trials.items()) if (y := height(each))])
    ]
    if not series:
        return []
    firsts = [rivals[0] for rivals in problems]
    if peer := [(at, y) for at, each in enumerate(firsts) if (y := merits.work(each).rate(each.peer_timing))]:
        series.append(Series(_peer(report), peer, is_guide=True))
    ticks = {
        float(at): wording.shorten(", ".join(map(spelt_value, firsts[at].problem.values())), 10)
        for at in _spread(len(firsts), _MOST_PROBLEMS)
    }
    title, unit = "Traffic, by which they are ranked: lower is better", "B"
    if merits.is_timed:
        title, unit = "Throughput: higher is better", f"{merits.work(firsts[0]).unit}/s"
    return [
        charts.chart(title, series, ticks, lambda y: wording.scaled(y, unit), f"Across: {', '.join(firsts[0].swept)}")
    ]
