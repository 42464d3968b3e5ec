"""`--ptx` and `--sass`: instructions beside the lines that they come from."""

from typing import NamedTuple

from cudamagic.display import wording
from cudamagic.display.excerpts import printable, source_line
from cudamagic.display.templating import fill
from cudamagic.model.report import Listing, Report

_MARKUP_BUDGET = 40_000  # characters, for all listings together
_ROW_MARKUP = 600  # about what a row costs beside its instructions
_MOST_LISTINGS = 8


class Run(NamedTuple):
    number: str
    code: str
    instructions: str


def _title(listing: Listing) -> str:
    return f"{listing.language.upper()} of {wording.shorten(listing.kernel, 120)}"


def _run(report: Report, listing: Listing, number: int | None, instructions: str) -> Run:
    code = source_line(report, listing.file, number) if number else None
    shown = wording.shorten(printable(code or "").strip(), 160)
    return Run(str(number or ""), shown, instructions.strip("\n").expandtabs(4))


def lines(report: Report) -> list[str]:
    found = []
    for listing in report.listings:
        found += ["", _title(listing)]
        for run in (_run(report, listing, *each) for each in listing.runs):
            found.append(f"{run.number:>3} | {run.code}".rstrip())
            found += [f"    |     {instruction}" for instruction in run.instructions.split("\n")]
    return found


def _within(report: Report, listing: Listing, budget: int) -> tuple[list[Run], int]:
    """The runs that fit, and how many lines of instructions do not."""
    runs, left_out = [], 0
    for number, instructions in listing.runs:
        kept = instructions if len(instructions) <= budget else instructions[: max(budget, 0)].rpartition("\n")[0]
        if kept:
            runs.append(_run(report, listing, number, kept))
        left_out += len(instructions.splitlines()) - len(kept.splitlines())
        budget -= len(instructions) + _ROW_MARKUP
    return runs, left_out


def markup(report: Report) -> str:
    shown = report.listings[:_MOST_LISTINGS]
    if not shown:
        return ""
    listings = [(_title(listing), *_within(report, listing, _MARKUP_BUDGET // len(shown))) for listing in shown]
    return fill("listings.html", listings=listings, more=len(report.listings) - len(shown))
