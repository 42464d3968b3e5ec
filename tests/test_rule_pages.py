"""Runs the examples on every rule's page, as a reader who copies them into a notebook would."""

import re
from collections import Counter
from pathlib import Path

import pytest
from compilers import HAS_NVCC, NO_NVCC

from cudamagic import explain
from cudamagic.diagnostics import CudaMagicError

PAGES = explain.rules()
MAGIC = re.compile(r"^\s*%%?cuda_launch\b", re.MULTILINE)


def examples():
    for code, page in PAGES.items():
        if page.wrong:
            needs_gpu = "--device gpu" in page.wrong + page.right
            yield pytest.param(page, id=code, marks=[pytest.mark.gpu] * needs_gpu)


def run_example(notebook, page, example):
    """The Report of the example's last cell."""
    notebook.reset(new_session=False)
    notebook.run_cell(f"import numpy as np\n{page.setup}").raise_error()
    report = None
    for cell in filter(str.strip, re.split(r"^(?=%%?cuda_launch\b)", example, flags=re.MULTILINE)):
        assert report is None or report.ok, f"only the last cell may fail:\n{report}"
        result = notebook.run_cell(MAGIC.sub(r"\g<0> -o report_", cell))
        report = notebook.user_ns.pop("report_", None)
        if report is None:
            result.raise_error()
        elif missing := [found.message for found in report.diagnostics if found.code == "numba-unavailable"]:
            pytest.skip(missing[0])
    return report


@pytest.mark.parametrize("page", list(examples()))
def test_wrong_gives_the_code_and_right_does_not(notebook, page):
    if re.search(r"\bmain\s*\(", page.wrong + page.right) and not HAS_NVCC:
        pytest.skip(NO_NVCC)
    wrong = run_example(notebook, page, page.wrong)
    assert page.code in [found.code for found in wrong.diagnostics], wrong
    assert page.severity != "error" or not wrong.ok, wrong

    right = run_example(notebook, page, page.right)
    assert right.ok, right
    assert not [found for found in right.diagnostics if found.code == page.code or found.severity == "warning"], right


def test_pages_are_complete():
    assert [code for code, page in PAGES.items() if not page.summary or bool(page.wrong) != bool(page.right)] == []
    assert [code for code in PAGES if not re.fullmatch(r"[a-z][a-z0-9]*(-[a-z0-9]+)*", code)] == []


def test_no_code_is_defined_twice():
    sources = (path.read_text(encoding="utf-8") for path in explain.PACKAGE.rglob("*.py"))
    codes = Counter(code for text in sources for code in re.findall(r"^\s*@rule\(\s*([^,)]+)", text, re.MULTILINE))
    assert [code for code, times in codes.items() if times > 1] == []
    assert len(codes) == len(PAGES)


def test_further_sources_name_a_page_of_their_own_severity():
    sources = (path.read_text(encoding="utf-8") for path in explain.PACKAGE.rglob("*.py"))
    found = {each for text in sources for each in re.findall(r'^@also\("(.*?)"(?:, "(.*)")?\)', text, re.MULTILINE)}
    assert {PAGES[code].severity == (severity or "error") for code, severity in found} == {True}


def test_manual_is_current():
    written = (Path(__file__).parents[1] / "docs" / "rules.md").read_text(encoding="utf-8")
    is_current = written == explain.manual()
    assert is_current, "run: python -m cudamagic.explain > docs/rules.md"


@pytest.mark.parametrize("typed", ["block-too-large", "error[block-too-large]:", "Block too large", "block_too_large"])
def test_a_code_is_found_as_people_type_it(typed):
    text = str(explain.page(typed))
    assert text.startswith("error[block-too-large]\n")
    assert text.index("Wrong:\n    %%cuda_launch") < text.index("Right:\n    %%cuda_launch")


@pytest.mark.parametrize(("typed", "meant"), [("blok-too-large", "block-too-large"), ("swapped", "swapped-launch")])
def test_an_unknown_code_gets_the_nearest(typed, meant):
    with pytest.raises(CudaMagicError, match=f"did you mean {meant}"):
        explain.page(typed)
