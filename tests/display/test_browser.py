"""A real JupyterLab and kernel in Chromium. The tests share one notebook, which is run once."""

import base64
import io
import re

import numpy as np
import pytest
from display import gallery, lab
from display.reports import plotted
from PIL import Image

from cudamagic.flags.table import FLAGS, by_name

expect = pytest.importorskip("playwright.sync_api", reason="the browser tests need playwright").expect
expect.set_options(timeout=60_000)
pytestmark = pytest.mark.skipif(not lab.CHROMIUM, reason="the browser tests need Chromium")

CONTRASTS = """card => [...card.querySelectorAll('b, span, td')].filter(each => each.innerText.trim())
    .map(each => [each.innerText, getComputedStyle(each).color.match(/[\\d.]+/g).slice(0, 3).map(Number)])"""
OVERFLOWING = """card => [card, ...card.querySelectorAll('pre, div')]
    .filter(each => each.scrollWidth > each.clientWidth + 1).map(each => each.innerText)"""
WIDE, NARROW = {"width": 1200, "height": 900}, {"width": 480, "height": 900}


@pytest.fixture(scope="module")
def browser():
    with lab.chromium() as started:
        yield started


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    pytest.importorskip("jupyterlab", reason="this test needs JupyterLab")
    with lab.jupyterlab(tmp_path_factory.mktemp("lab")) as started:
        yield started


@pytest.fixture(scope="module")
def tab(server, browser):
    cells = [gallery.SETUP, gallery.REFUSED, gallery.FIXED, *gallery.OTHERS]
    opened = server.open(browser.new_page(viewport=WIDE), gallery.notebook(cells), "Light")
    opened.run_all()
    opened.saved = opened.save()
    return opened


@pytest.fixture
def page(browser):
    with browser.new_page(viewport=WIDE) as opened:
        yield opened


def luminance(colour):
    return (np.asarray(colour) / 255) ** 2.2 @ (0.2126, 0.7152, 0.0722) + 0.05


def check_outputs(page, notebook):
    assert page.locator(".cudamagic").count() == 12
    assert "ripple<<<blockSize, gridSize>>>(depth, side);" in page.locator(".cudamagic").first.inner_text()
    assert "<script>alert('$x$')</script>" in page.locator(".jp-OutputArea-output", has_text="alert").inner_text()
    widths = page.locator(".jp-OutputArea-output img").evaluate_all("images => images.map(each => each.naturalWidth)")
    kinds = [kind for cell in notebook.cells for output in cell.outputs for kind in output.get("data", ())]
    assert len(widths) == sum(kind.startswith("image/") for kind in kinds) >= 14 and all(widths)


def check_styles(page, *, is_dark):
    cards = page.locator(".cudamagic")
    word = cards.first.locator("pre b", has_text=re.compile("^gridSize$"))
    expect(word).to_have_css("border-bottom-style", "solid")
    assert lab.box_of(cards.first, "dim3(33, 33, 1)")["x"] == pytest.approx(word.bounding_box()["x"], abs=1)

    background = np.asarray(Image.open(io.BytesIO(cards.nth(1).screenshot())).convert("RGB"))[20, -20]
    assert (background.max() < 64) == is_dark
    for card in cards.all():
        assert card.evaluate("card => card.scrollWidth <= card.clientWidth + 1")
        for text, colour in card.evaluate(CONTRASTS):
            darker, lighter = sorted([luminance(colour), luminance(background)])
            assert lighter / darker > 3.5, text


def test_cards_as_they_are_run(tab):
    check_outputs(tab.page, tab.saved)
    check_styles(tab.page, is_dark=False)


def test_cards_in_an_untrusted_notebook_with_the_dark_theme(server, tab, page):
    server.open(page, tab.saved, "Dark")
    assert not page.locator(".jp-StatusItem-trust").get_attribute("title").startswith("Notebook trusted")
    expect(page.locator(".cudamagic")).to_have_count(12)
    check_outputs(page, tab.saved)
    check_styles(page, is_dark=True)
    expect(page.locator(".cm-cudaMark-error").first).to_have_text("gridSize")


def test_a_sanitised_export_keeps_pictures_and_carets_and_shows_no_markup(server, tab, page):
    server.export(page, "Light")
    check_outputs(page, tab.saved)
    assert not re.findall(r"</[a-z]+>|<(?:img|br)\b", "".join(page.locator(".cudamagic").all_inner_texts()))
    refused = page.locator(".cudamagic").first
    word, carets = refused.locator("pre b", has_text=re.compile("^gridSize$")), lab.box_of(refused, "^^^^^^^^")
    assert (carets["x"], carets["width"]) == pytest.approx([word.bounding_box()[key] for key in ("x", "width")], abs=1)


def test_one_row_and_one_column_of_a_large_matrix_are_seen(tab):
    source = tab.page.locator(".jp-Cell", has_text="void shapes").locator("img").last.get_attribute("src")
    pixels = plotted(Image.open(io.BytesIO(base64.b64decode(source.partition(",")[2]))))
    is_bright = pixels[..., 1] > 200
    assert is_bright.all(axis=0).any() and is_bright.all(axis=1).any() and is_bright.mean() < 0.02


def test_quotes_the_profile_and_the_sweep_need_no_scrolling_in_a_narrow_window(tab):
    tab.page.set_viewport_size(NARROW)
    try:
        for title in ("block of 33 x 33", "Profile of", "threads race", "Tuning:"):
            card = tab.page.locator(".cudamagic", has_text=title).first
            tab.page.wait_for_function("card => card.clientWidth < 480", arg=card.element_handle())
            assert [text for text in card.evaluate(OVERFLOWING) if ".entry" not in text] == []
    finally:
        tab.page.set_viewport_size(WIDE)


def test_a_loop_that_clears_its_output_animates(tab, tmp_path):
    """The loop waits at its ninth frame until that has been seen."""
    tab.start(f"""import os, time, IPython.display
for frame in range(9):
    IPython.display.clear_output(wait=True)
    small[9] = 1000 + frame
    %cuda_launch few<<<3, 4>>>(small)
while not os.path.exists("{tmp_path}/seen"): time.sleep(0.02)""")
    try:
        expect(tab.cell.locator(".cudamagic")).to_contain_text(["-8, 1008]"])
        assert tab.cell.locator(".cudamagic").count() == 1
    finally:
        (tmp_path / "seen").touch()
    tab.wait(tab.cell)


def colour_of(tab, text):
    return tab.editor.get_by_text(text, exact=True).evaluate("each => getComputedStyle(each).color")


def test_a_cuda_cell_is_coloured_indented_and_commented_as_cuda(tab):
    keyboard = tab.page.keyboard
    tab.write("# a remark\nif x: 'text'")
    comment, keyword, string = (colour_of(tab, text) for text in ("# a remark", "if", "'text'"))
    tab.write("%%cuda_launch\n#include <cstdio>\n// each thread's pixel\n__global__ void k() {")
    assert (colour_of(tab, "// each thread's pixel"), colour_of(tab, "__global__")) == (comment, keyword)
    assert colour_of(tab, "#include <cstdio>") not in (comment, string)
    keyboard.type("\nint i;")
    keyboard.press("Control+/")
    keyboard.type("\n}")
    assert tab.text.endswith("{\n    // int i;\n}")
    tab.write("x = 1")
    keyboard.press("Control+/")
    assert tab.text == "# x = 1"


def test_a_diagnostic_is_underlined_and_its_button_mends_the_cell(tab):
    tab.run(gallery.FIXED.replace("<gridSize, blockSize>", "<blockSize, gridSize>"))
    mark = tab.editor.locator(".cm-cudaMark-error")
    expect(mark).to_have_text("gridSize")
    assert "1089 threads" in mark.get_attribute("title")
    tab.page.keyboard.press("Enter")  # into the editor, whose cursor is at the end
    tab.page.keyboard.type("\n// an edit elsewhere")
    tab.editor.get_by_role("button", name="Apply: ripple<<<gridSize, blockSize>>>").click()
    assert tab.text == gallery.FIXED + "\n// an edit elsewhere"
    assert mark.count() == 0
    tab.run()
    expect(tab.cell.locator(".cudamagic")).to_contain_text("Ran")


def test_tab_offers_what_fits_and_shift_tab_explains(tab):
    keyboard, offers = (
        tab.page.keyboard,
        tab.page.locator(".jp-Completer:visible .jp-Completer-item .jp-Completer-match"),
    )
    for typed, expected in (
        ("%%cuda_launch --c", sorted(flag for flag in by_name(FLAGS) if flag.startswith("--c"))),
        ("%%cuda_launch\nw", ["warpSize", "wave", "while"]),
    ):
        tab.write(typed)
        keyboard.press("Tab")
        expect(offers).to_have_count(len(expected))
        assert sorted(offers.all_inner_texts()) == expected
        keyboard.press("Escape")
    for typed, explained in (
        ("%%cuda_launch --grid", "Blocks in the grid"),
        ("%%cuda_launch\n__syncthreads", "A barrier"),
    ):
        tab.write(typed)
        keyboard.press("Shift+Tab")
        expect(tab.page.locator(".jp-Tooltip")).to_contain_text(explained)
        keyboard.press("Escape")
