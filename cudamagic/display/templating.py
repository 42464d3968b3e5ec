"""Fills the templates. They style inline, in colours that suit both themes, as untrusted notebooks keep no more."""

import functools
from typing import TYPE_CHECKING

from markupsafe import Markup

from cudamagic.display.highlight import highlight

if TYPE_CHECKING:
    import jinja2


@functools.cache
def _environment() -> "jinja2.Environment":
    import jinja2  # a terminal never needs it

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("cudamagic.display"),
        autoescape=True,
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.globals.update(highlight=highlight)
    environment.globals.update(style=environment.get_template("style.html").module)
    return environment


def preload() -> None:
    """Compile the templates that nearly every result needs, and the highlighter's patterns."""
    for name in ("card.html", "launches.html", "arrays.html", "details.html"):
        _environment().get_template(name)
    highlight("")


def fill(template: str, **values: object) -> Markup:
    return Markup(_environment().get_template(template).render(values))
