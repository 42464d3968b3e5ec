"""Titled tables under a heading, for what is not a Report: devices, and the list of rules."""

from collections.abc import Sequence
from typing import NamedTuple

from cudamagic.display import wording
from cudamagic.display.templating import fill


class Panel(NamedTuple):
    title: str
    rows: Sequence[Sequence[str]]


class Sheet(NamedTuple):
    heading: str
    panels: list[Panel]
    remarks: Sequence[str] = ()

    def text(self) -> str:
        lines = [self.heading]
        for panel in self.panels:
            lines += ["", panel.title, *wording.indented(wording.columns(panel.rows, "<"))]
        return wording.visible("\n".join([*lines, "", *self.remarks]).rstrip())

    def html(self) -> str:
        return wording.visible(str(fill("sheet.html", sheet=self)))
