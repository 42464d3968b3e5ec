"""The parts of a result, in the order shown.

To add one, write a module with the two functions of `Section` and a template, and list it in `SECTIONS`.
If it has pictures, list the function that draws them in `ILLUSTRATED`.
"""

from collections.abc import Callable
from typing import Protocol

from cudamagic.display.pictures import Picture
from cudamagic.display.sections import (
    arrays,
    comparison,
    details,
    footprints,
    launch_map,
    launches,
    listings,
    measurements,
    problems,
    profile,
    roofline,
    traces,
    tuning,
    why,
)
from cudamagic.model.report import Report


class Section(Protocol):
    """Both functions return nothing for a report that has nothing for the section."""

    def lines(self, report: Report) -> list[str]: ...

    def markup(self, report: Report) -> str: ...


SECTIONS: tuple[Section, ...] = (
    problems,
    tuning,
    comparison,
    launches,
    measurements,
    why,
    traces,
    roofline,
    profile,
    arrays,
    launch_map,
    footprints,
    listings,
    details,
)
ILLUSTRATED: dict[Section, Callable[[Report], list[Picture]]] = {
    comparison: comparison.figures,
    why: why.figures,
    roofline: roofline.figures,
    footprints: footprints.figures,
    arrays: arrays.figures,
    launch_map: launch_map.figures,
    details: details.figures,
}
