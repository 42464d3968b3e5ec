"""The manual names only what exists, and all of the flags. Its guides run, and show what they say."""

import re
from pathlib import Path

import pytest
from IPython.utils.capture import capture_output

from cudamagic import explain
from cudamagic.devices.models import CARDS
from cudamagic.flags.table import FLAGS, by_name
from cudamagic.magics.launch import CudaMagics

DOCS = Path(__file__).parents[1] / "docs"
PAGES = {path.name: path.read_text(encoding="utf-8") for path in (DOCS.parent / "README.md", *DOCS.glob("*.md"))}
NO_CODES = {*CARDS, "lint-imports", "numba-cuda", "raises-exception"}


def anchors(page):
    headings = re.findall(r"^#+ (.*)", PAGES[page], re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", sorted(PAGES))
def test_codes_and_sections_exist(page):
    slugs = set(re.findall(r"`([a-z]+(?:-[a-z]+)+)`", PAGES[page]))
    assert slugs - explain.rules().keys() - NO_CODES == set()
    links = re.findall(r"\]\((?:docs/)?([\w-]+\.md)?#([^)]+)\)", PAGES[page])
    assert [(other, section) for other, section in links if section not in anchors(other or page)] == []


def test_linked_files_exist():
    for path in (*DOCS.parent.glob("*.md"), *DOCS.glob("*.md"), *DOCS.parent.glob("examples/*.md")):
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", path.read_text(encoding="utf-8"), flags=re.DOTALL)
        targets = re.findall(r'(?:\]\(|src=")(?!https?:)([^)#"]+)', prose)
        assert [target for target in targets if not (path.parent / target).exists()] == [], path


def test_the_readme_lists_every_page():
    assert [page for page in PAGES if page != "README.md" and f"(docs/{page})" not in PAGES["README.md"]] == []


@pytest.mark.parametrize("page", sorted(page for page in PAGES if page.startswith(("first-steps", "how-to-"))))
def test_a_guide_shows_what_it_says(page, notebook, monkeypatch, tmp_path):
    """A `text` block has lines of the output of the cell above it, in order. In them, `...` stands for anything."""
    monkeypatch.chdir(tmp_path)
    magics = notebook.magics_manager.registry["CudaMagics"]
    monkeypatch.setattr(magics, "device", "cpu")
    monkeypatch.setattr(magics.notebook, "_runner", None)  # a guide sees no other test's kernels, and leaves none
    cells = re.findall(
        r"^```(?:python|cuda)\n(.*?)^```\n(?:```text\n(.*?)^```)?", PAGES[page], re.MULTILINE | re.DOTALL
    )
    assert cells
    for source, quoted in cells:
        with capture_output() as shown:
            result = notebook.run_cell(source)
        text = "\n".join([shown.stdout, *(output.data["text/plain"] for output in shown.outputs)])
        assert result.success == ("error[" not in quoted or "--raises" in source) and "warning[" not in text, text
        rest = " ".join(text.split())
        for piece in filter(str.strip, re.split(r"\.\.\.|\n", quoted)):
            _, found, rest = rest.partition(" ".join(piece.split()))
            assert found, f"{piece}\nis not in\n{text}"


def test_every_flag_and_setting_is_listed():
    text = PAGES["cells-and-flags.md"]
    table = text.partition("\n## Flags\n")[2].partition("\n#")[0]
    assert re.findall(r"\| `(-[\w-]+)[^|]* \|", table) == list(by_name(FLAGS))
    settings = re.findall(r"`(\w+)`", text.partition("The settings are ")[2].partition(".")[0])
    assert set(settings) == set(CudaMagics.class_own_traits(config=True))
