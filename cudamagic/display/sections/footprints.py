"""`--map` with `--trace`: the elements that the chosen thread read, and those that its warp and its block did."""

import functools
from typing import NamedTuple

from cudamagic.display import element_sets, pictures, steps, wording
from cudamagic.display.array_summaries import Values
from cudamagic.display.templating import fill
from cudamagic.model.observations import BY_BLOCK, BY_THREAD, BY_WARP
from cudamagic.model.report import Report

_MOST_ARRAYS = 6  # for all traces together
_PICTURE_BUDGET = 15_000
_READERS = (("the thread", BY_THREAD), ("its warp", BY_WARP), ("its block", BY_BLOCK))
_CHARACTERS, _COLOURS = ".bw#", (pictures.BLUE, pictures.AMBER, pictures.RED)  # by level
_TEXT_KEY = "# was read by the thread, w only by others of its warp, b only by others of its block."
_PICTURE_KEY = (
    "In the pictures, red was read by the thread, amber by the rest of its warp, blue by the rest of its block."
)


class Footprint(NamedTuple):
    title: str
    array: str
    levels: Values

    @property
    def readers(self) -> list[str]:
        masks = {who: self.levels >= level for who, level in _READERS}
        return [
            f"{who}: {element_sets.spelt(self.array, mask) if mask.any() else 'none'}" for who, mask in masks.items()
        ]


def _footprints(report: Report) -> list[Footprint]:
    found = [
        Footprint(
            f"Reads of {name} around {steps.thread_name(report, each.kernel, each.block, each.thread)}", name, levels
        )
        for each in report.traces
        for name, levels in each.footprints.items()
    ]
    return found[:_MOST_ARRAYS]


def _left_out(report: Report) -> str:
    more = sum(len(each.footprints) for each in report.traces) - _MOST_ARRAYS
    return f" {more:,} more did not fit; trace fewer threads." if more > 0 else ""


def lines(report: Report) -> list[str]:
    found, key = [], ""
    for each in _footprints(report):
        grid = element_sets.as_text(each.levels, _CHARACTERS)
        found += ["", each.title, *wording.indented([*each.readers, *grid])]
        key = _TEXT_KEY if grid else key
    return [*found, *filter(None, [key + _left_out(report)])]


def markup(report: Report) -> str:
    footprints = _footprints(report)
    return fill("footprints.html", footprints=footprints, key=_PICTURE_KEY + _left_out(report)) if footprints else ""


def figures(report: Report) -> list[pictures.Picture]:
    drawn = [each for each in _footprints(report) if each.levels.size > 1]
    drawings = (functools.partial(element_sets.draw, each.title[:80], each.levels, _COLOURS, None) for each in drawn)
    return [pictures.fitted(draw, _PICTURE_BUDGET // len(drawn)) for draw in drawings]
