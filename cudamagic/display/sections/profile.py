"""`--profile`: each line's memory traffic and divergence, beside its code."""

from typing import NamedTuple

from cudamagic import phrases
from cudamagic.display import wording
from cudamagic.display.excerpts import printable, source_line
from cudamagic.display.templating import fill
from cudamagic.model.observations import LineCounts, Profile
from cudamagic.model.report import Report

_HEADINGS = (("sectors/request", "conflicts", "divergent"), ("(ideal)", "/request", "branches"))
_WIDTHS = (15, 10, 10)
_MOST_ROWS = 80  # for all kernels together
_LONGEST_GAP = 3  # lines without counts that are kept between two with counts
_NOTHING = "It made no access to global or shared memory, and took no branch."
_WASTEFUL = 1.5  # times the ideal


class Figure(NamedTuple):
    text: str = ""
    poor: bool = False
    counts: str = ""  # what the figure was worked out from


class Row(NamedTuple):
    place: str
    code: str
    figures: tuple[Figure, ...] = (Figure(),) * len(_WIDTHS)


class Table(NamedTuple):
    title: str
    rows: list[Row]


def _figures(line: LineCounts) -> tuple[Figure, ...]:
    sectors = conflicts = divergence = Figure()
    if requests := line.global_requests:
        sectors = Figure(
            f"{line.sectors / requests:.1f} ({line.ideal_sectors / requests:.1f})",
            line.sectors >= _WASTEFUL * line.ideal_sectors > 0,
            f"{line.sectors:,} sectors of 32 bytes in {phrases.count(requests, 'request')}",
        )
    if requests := line.shared_requests:
        conflicts = Figure(
            f"{line.bank_conflicts / requests:.1f}",
            line.bank_conflicts >= (_WASTEFUL - 1) * requests,
            f"{line.bank_conflicts:,} extra passes in {phrases.count(requests, 'request')}",
        )
    if line.branches:
        share = line.divergent_branches / line.branches
        text = "<1%" if 0 < share < 0.01 else f"{share:.0%}"
        divergence = Figure(text, share >= 0.25, f"{line.divergent_branches:,} of {line.branches:,}")
    return sectors, conflicts, divergence


def _row(report: Report, file: str | None, number: int) -> Row:
    code = wording.shorten(printable(source_line(report, file, number) or "").rstrip(), 100)
    return Row(str(number), code)


def _table(report: Report, profile: Profile, most_rows: int) -> Table:
    counted = sorted(profile.lines, key=lambda line: (line.file or "", line.line))
    if len(counted) > most_rows:
        busiest = sorted(counted, key=lambda line: line.sectors + line.bank_conflicts + line.divergent_branches)
        kept = set(busiest[-most_rows:])
        counted = [line for line in counted if line in kept]
    rows: list[Row] = []
    for previous, line in zip([None, *counted], counted, strict=False):
        if line.file != (previous.file if previous else None):
            rows.append(Row("", f"// {line.file}"))
        elif previous:
            gap = range(previous.line + 1, line.line)
            is_short = len(gap) <= (_LONGEST_GAP if len(counted) * 2 < most_rows else 0)
            rows += [_row(report, line.file, number) for number in gap] if is_short else [Row("", "...")]
        rows.append(_row(report, line.file, line.line)._replace(figures=_figures(line)))
    blocks = f"all {phrases.count(profile.blocks, 'block')}" if profile.blocks > 1 else "its one block"
    if profile.blocks_counted < profile.blocks:
        blocks = f"a sample of {profile.blocks_counted:,} of its {profile.blocks:,} blocks"
    if profile.cut_short:
        blocks = f"{blocks}, with long loops cut short"
    busiest_only = f"; the {most_rows} busiest lines" if len(profile.lines) > most_rows else ""
    return Table(f"Profile of {profile.kernel}: counts, not times, from {blocks}{busiest_only}", rows)


def _tables(report: Report) -> tuple[list[Table], str]:
    profiles = report.profiles[:4]
    more = len(report.profiles) - len(profiles)
    left_out = f"... and {more:,} more; -o NAME keeps them all, in NAME.profiles." if more else ""
    return [_table(report, profile, _MOST_ROWS // len(profiles)) for profile in profiles], left_out


def lines(report: Report) -> list[str]:
    tables, left_out = _tables(report)
    found = []
    for table in tables:
        rows = [
            [*(f"{'! ' if figure.poor else ''}{figure.text}" for figure in row.figures), f"{row.place:>4} | {row.code}"]
            for row in table.rows
        ]
        headings = [[*row, ""] for row in _HEADINGS]
        found += ["", table.title, *(wording.columns(headings + rows, ">>><") if rows else [_NOTHING])]
    return [*found, left_out] if left_out else found


def markup(report: Report) -> str:
    tables, left_out = _tables(report)
    if not tables:
        return ""
    headings = ["".join(map(str.rjust, row, _WIDTHS)) for row in _HEADINGS]
    return fill("profile.html", tables=tables, headings=headings, widths=_WIDTHS, nothing=_NOTHING, left_out=left_out)
