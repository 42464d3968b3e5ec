"""A Report as a cell's outputs: its card, and then each of its pictures."""

import importlib.util
from dataclasses import asdict
from typing import Any, NamedTuple

from IPython.display import display, publish_display_data

from cudamagic.display import editor_marks, html, text
from cudamagic.model.report import Report

_TEXT_BESIDE_HTML = 10_000  # characters


class Output(NamedTuple):
    data: dict[str, str]  # by media type
    metadata: dict[str, Any] | None = None


def outputs_of(report: Report, view: text.View, room: int, cell: str = "") -> list[Output]:
    """Together they take about `room` characters at most. `cell` is the text in the editor, for it to mark."""
    plain = text.render(report, view, _TEXT_BESIDE_HTML)
    card = html.card(report, view, room - len(plain))
    pictures = [
        Output({kind: data, "text/plain": f"<picture: {title}>"}, {kind: {"alt": title}})
        for title, kind, data in card.pictures
    ]
    marks = [asdict(mark) for mark in editor_marks.marks(view.of(report).diagnostics, cell)]
    return [
        Output({"text/plain": plain, "text/html": card.html}, {"cudamagic": {"marks": marks}} if marks else None),
        *pictures,
    ]


def display_stepper(report: Report) -> None:
    """If the Report has a trace, and anywidget is installed."""
    if any(each.steps for each in report.traces) and importlib.util.find_spec("anywidget"):
        from cudamagic.display.stepper import Stepper

        display(Stepper(report))


def display_report(report: Report) -> None:
    for output in outputs_of(report, text.WHOLE, html.ROOM):
        publish_display_data(*output)
