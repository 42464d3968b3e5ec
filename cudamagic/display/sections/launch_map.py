"""`--map`: the launch drawn as its blocks, a block's threads, and the writers of each output."""

from collections.abc import Iterator

from cudamagic import phrases
from cudamagic.display import diagrams, element_writers, summary
from cudamagic.display.diagrams import Diagram
from cudamagic.display.pictures import Picture
from cudamagic.display.templating import fill
from cudamagic.model.observations import Owners
from cudamagic.model.report import LaunchReport, Report

_MOST_ARRAYS = 3
_PICTURE_BUDGET = 18_000


def _drawn(report: Report) -> tuple[LaunchReport, list[Owners], str] | None:
    """The first launch whose writers are known, those writers, and a word on what is left out."""
    if not report.mapped or not report.launches:
        return None
    index = report.owners[0].launch if report.owners else 0
    launch = report.launches[index]
    if not all(isinstance(size, int) and size > 0 for size in (*launch.grid, *launch.block)):
        return None
    owners = [each for each in report.owners if each.launch == index and each.blocks.size]
    remarks = []
    if len(report.launches) > 1:
        remarks.append(f"This is launch {index + 1:,} of {len(report.launches):,}, of {launch.kernel}.")
    if others := [each.array for each in owners[_MOST_ARRAYS:]]:
        remarks.append(f"It also wrote {phrases.listed(others)}.")
    if launch.ran and not owners and not summary.has_errors(report):
        remarks.append("No write to an array was traced.")
    return launch, owners[:_MOST_ARRAYS], " ".join(remarks)


def _layout(launch: LaunchReport) -> Iterator[Diagram]:
    grid, block = launch.grid, launch.block
    is_tiny = grid.x <= 8 and block.x <= 16 and grid.size * block.size <= diagrams.EVERY_THREAD
    if is_tiny and diagrams.rank_of(grid, block) == 1:
        yield diagrams.every_thread(grid, block)
    else:
        yield diagrams.blocks(grid, block)
        yield diagrams.threads(grid, block)


def lines(report: Report) -> list[str]:
    if not (drawn := _drawn(report)):
        return []
    launch, owners, remark = drawn
    every = [*_layout(launch), *(element_writers.diagram(each, launch.grid) for each in owners)]
    found = [line for diagram in every for line in diagrams.as_text(diagram)]
    return [*found, remark] if remark else found


def markup(report: Report) -> str:
    if not (drawn := _drawn(report)):
        return ""
    launch, owners, remark = drawn
    every = [*_layout(launch), *(element_writers.diagram(each, launch.grid) for each in owners)]
    return fill("map.html", diagrams=every, remark=remark, tints=diagrams.TINTS)


def figures(report: Report) -> list[Picture]:
    if not (drawn := _drawn(report)):
        return []
    launch, owners, _ = drawn
    return list(
        filter(None, (element_writers.picture(each, launch.grid, _PICTURE_BUDGET // len(owners)) for each in owners))
    )
