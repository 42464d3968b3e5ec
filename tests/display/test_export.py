"""What an export to HTML, or a viewer that drops styles, leaves of our markup."""

import re
from pathlib import Path

import pytest

from cudamagic import display

TEMPLATES = Path(display.__file__).with_name("templates")
STANDALONE = {"pictures.html", "progress.html"}  # neither is saved in a notebook


@pytest.mark.parametrize("path", sorted(TEMPLATES.glob("*.html")), ids=lambda path: path.name)
def test_a_template_has_only_tags_that_an_export_keeps(path):
    clean_html = pytest.importorskip("nbconvert.filters").clean_html
    escaped = [
        tag for tag in re.findall(r"<(\w+)", path.read_text(encoding="utf-8")) if "&lt;" in clean_html(f"<{tag}>")
    ]
    assert bool(escaped) == (path.name in STANDALONE), escaped
