"""A Report as a card of HTML, and the pictures that follow it."""

from typing import NamedTuple

from markupsafe import escape

from cudamagic.display import summary
from cudamagic.display.pictures import Picture
from cudamagic.display.printed import abridge
from cudamagic.display.sections import ILLUSTRATED
from cudamagic.display.templating import fill
from cudamagic.display.text import MORE, WHOLE, View
from cudamagic.display.wording import visible
from cudamagic.model.report import Report

ROOM = 80_000  # characters


class Card(NamedTuple):
    html: str
    pictures: list[Picture]


def card(report: Report, view: View = WHOLE, room: int = ROOM) -> Card:
    """Each section limits itself. `room`, in characters, holds when several are large at once."""
    printed = escape(abridge(report.printed) if view.printed else "")
    room -= len(printed)
    shown = view.of(report)
    parts: list[str] = []
    pictures: list[Picture] = []
    is_cut = False
    for section in view.sections:
        part = section.markup(shown)
        drawn = ILLUSTRATED[section](shown) if part and section in ILLUSTRATED else []
        size = len(part) + sum(len(picture.base64) for picture in drawn)
        if size > max(room, 0) and parts:
            is_cut = True
        elif part:
            parts.append(part)
            pictures += drawn
            room -= size
    severities = {diagnostic.severity for diagnostic in report.diagnostics}
    markup = fill(
        "card.html",
        status=summary.status(report),
        mood="error" if not report.ok else "warning" if "warning" in severities else "good",
        where=view.where(report),
        printed=printed,
        parts=parts,
        more=MORE if is_cut else "",
    )
    return Card(visible(str(markup)), pictures)


def render(report: Report) -> str:
    """The card and its pictures in one piece, for a page of its own."""
    html, pictures = card(report)
    return html + visible(str(fill("pictures.html", pictures=pictures)))
