import io
import queue
from types import SimpleNamespace

import numpy as np
import pytest
from display.reports import Page, launch, ran

from cudamagic.diagnostics import Diagnostic, Span
from cudamagic.display import progress
from cudamagic.display.highlight import highlight
from cudamagic.display.printed import Printer
from cudamagic.display.text import View, render
from cudamagic.model.build import Kernel
from cudamagic.model.measurements import Trial
from cudamagic.model.observations import NOBODY, SEVERAL, LineCounts, Owners, Profile
from cudamagic.model.report import ArrayReport, Listing, Report
from cudamagic.model.source import Source


def failed(text, span, *related):
    found = Diagnostic("wrong", "error", "it is wrong", "mend it", span, related)
    return Report(
        False, (found,), sources=(Source(text),), arrays=(ArrayReport("x", np.dtype("f4"), (1,), "unchanged"),)
    )


def test_a_good_run_is_summed_up():
    report = ran({"y": [1.5, 2]}, checked=("Bounds were checked.",))
    assert str(report) == (
        "k<<<4, 256>>>  2 ms of CPU-engine time\n"
        "  1,024 threads; occupancy 100%, limited by threads; 16 registers; no shared memory\n"
        "y changed: float64 (2,), from 1.5 to 2\n"
        "  [1.5, 2]\n"
        "Bounds were checked.\n"
        "Ran (CPU engine, modelling Tesla T4)."
    )
    assert "by block size: 32: 50% · 64: 100% · 128: 100% · 256: 100%" in " ".join(Page(report).text.split())
    assert "<b>256: 100%</b>" in report._repr_html_()


def test_an_error_quotes_its_lines():
    report = failed("int n = 0;\nk<<<n, 1>>>(x);", Span(2, 5, label="zero"), Span(1, 9, label="set here"))
    assert str(report) == (
        "error[wrong]: it is wrong\n"
        "  1 | int n = 0;\n"
        "    |         - set here\n"
        "  2 | k<<<n, 1>>>(x);\n"
        "    |     ^ zero\n"
        "help: mend it\n"
        "Nothing was run; x is unchanged.\n"
        "Failed."
    )
    assert "k<<<n, 1>>>(x);" in Page(report).text


@pytest.mark.parametrize(("before", "columns"), [("\t", 4), ("/*\u4f60\u597d*/", 8), ("/*e\u0301*/", 5), ("\x1b", 4)])
def test_carets_stay_under_their_word(before, columns):
    assert f"    | {' ' * columns}^^^^\n" in str(failed(f"{before}word;\r\n", Span(1, len(before) + 1)))


def test_a_header_is_quoted_from_its_file(tmp_path):
    (tmp_path / "a.h").write_text("one\ntwo\n", encoding="utf-8-sig", newline="\r\n")
    assert "  1 | one\n    | ^^^\n" in str(failed("", Span(1, 1, file=str(tmp_path / "a.h"))))
    assert "--> gone.h:3" in str(failed("", Span(3, file="gone.h")))


def test_users_text_stays_text():
    text = '<script>"&amp;</div>\x1b[2J\u202e'
    report = ran(
        {text: np.arange(99)},
        diagnostics=(Diagnostic(text, "warning", text, text, Span(1, 1, 3, text, text)),),
        launches=(launch(kernel=text),),
        kernels=(Kernel(text),),
        printed=text,
        checked=(text,),
        mapped=True,
        owners=(Owners(0, text, np.zeros(999, int)),),
        profiles=(Profile(text, (LineCounts(1, text, 1, 1, 1),), 1, 1),),
        listings=(Listing(text, "ptx", ((1, text),)),),
        sources=(Source(text), Source(text, text)),
    )
    page = Page(report)
    assert "script" not in page.tags
    for shown in (str(report), page.text):
        assert shown.count("<script>") == shown.count('<script>"&amp;</div>\\x1b[2J\\u202e') > 12


def test_output_is_bounded_however_much_there_is():
    noise = np.random.default_rng(0)
    line = "f<a<1>>(2) && " * 500
    spans = tuple(Span(number, 9, 900) for number in range(1, 99))
    report = ran(
        {name: noise.random((300, 300, 3), "f4") for name in "abcdefgh"},
        diagnostics=(Diagnostic("many", "warning", line, line, spans[0], spans),) * 999,
        launches=tuple(launch((size, 99), (32, 32)) for size in range(99, 9999)),
        printed="<>" * 500_000,
        mapped=True,
        owners=tuple(Owners(0, name, noise.integers(-2, 99, (300, 300))) for name in "abcd"),
        profiles=(Profile("k", tuple(LineCounts(number, None, 1, 9, 1) for number in range(999)), 1, 1),) * 9,
        listings=(Listing("k", "ptx", ((1, "add.s32 %r1, %r2, %r3;\n" * 9),) * 999),) * 9,
        sources=(Source(f"{line}\n" * 999),),
    )
    html = report._repr_html_()
    assert len(html.encode()) < 100_000
    assert "There is more than fits here" in html


def test_noisy_pictures_share_a_budget():
    report = ran({name: np.random.default_rng(0).random((600, 600), "f4") for name in "abcdefgh"})
    assert len(report._repr_html_()) < 60_000
    assert Page(report).has_picture("f")
    assert "Not shown: g and h" in Page(report).text


def test_a_stopped_sweep_says_so_and_not_that_nothing_ran():
    trials = tuple(Trial({"N": size}, ran=True) for size in (1, 2))
    text = str(Report(False, (Diagnostic("interrupted", "error", "stopped"),), tuning=trials))
    assert "Tuning was stopped; so far 2 of 2 configurations work" in text
    assert "Nothing was run" not in text


def test_repeated_launches_are_one_row():
    assert "k<<<4, 256>>>  5,000 launches, 10.00 s of CPU-engine time in all" in str(ran(launches=(launch(),) * 5000))


def test_launches_that_were_not_timed_are_not_summed():
    launches = (launch(),) * 3 + (launch()._replace(seconds=None),) * 7
    assert "10 launches, 2 ms each of CPU-engine time (3 timed)" in str(ran(launches=launches))


def test_quiet_keeps_warnings_and_drops_the_rest():
    found = tuple(Diagnostic("a-code", severity, f"a {severity}") for severity in ("note", "warning"))
    shown = render(ran({"y": [1]}, diagnostics=found), View(quiet=True))
    assert shown == "warning[a-code]: a warning\nRan (CPU engine, modelling Tesla T4)."


def test_printing_keeps_its_start_and_its_end(capsys):
    printer = Printer(100)
    for number in range(10_000):
        printer.write(f"{number}\n")
    printer.finish()
    head, gap, tail = capsys.readouterr().out.replace("...]\n", "[...").split("[...")
    whole = "".join(f"{number}\n" for number in range(10_000))
    assert whole.startswith(head)
    assert whole.endswith("\n" + tail)
    assert gap.split()[0] == f"{len(whole) - len(head) - len(tail):,}"


def test_a_small_map_names_every_thread_and_writer():
    owners = Owners(0, "y", np.array([0, 0, 1, SEVERAL, 2, NOBODY]))
    text = " ".join(str(ran(launches=(launch((3,), (4,)),), mapped=True, owners=(owners,))).split())
    assert "block 2 | thread 0 | thread 1 | thread 2 | thread 3 | i=8 | i=9 | i=10 | i=11" in text
    assert "| block 0 | block 0 | block 1 | several | block 2 | none" in text
    assert "4 of 6 elements were written by one block; 1 by several; 1 by none, within y[5:6]." in text


def test_a_map_of_a_million_blocks_is_short_and_shows_one_missed_element():
    blocks = np.arange(1_000_000)
    blocks[500_000] = NOBODY
    report = ran(launches=(launch((1_000_000,), (256,)),), mapped=True, owners=(Owners(0, "y", blocks),))
    assert len(str(report).splitlines()) < 30
    assert "255999744-255999999" in str(report)
    stripes = (Page(report).pixels("Who wrote y") == 255).all(axis=2).any(axis=0)
    assert np.flatnonzero(stripes).tolist() == [len(stripes) // 2]


def test_a_map_tells_where_a_short_grid_stopped():
    blocks = np.full((40, 40), NOBODY)
    blocks[:32, :16] = 0
    report = ran(launches=(launch((1,), (16, 32)),), mapped=True, owners=(Owners(0, "y", blocks),))
    assert "1,088 by none, and nothing outside y[0:32, 0:16]." in str(report)


def test_a_profile_stands_beside_its_code_and_marks_waste_with_a_sign():
    counts = (LineCounts(1, None, 10, 40, 40), LineCounts(2, None, 10, 320, 40))
    report = ran(profiles=(Profile("k", counts, 4, 400),), sources=(Source("good();\nbad();"),))
    text = " ".join(str(report).split())
    assert "4.0 (4.0) 1 | good(); ! 32.0 (4.0) 2 | bad();" in text
    assert "a sample of 4 of its 400 blocks" in text
    assert "\u25b2 32.0 (4.0)" in Page(report).text


def test_a_long_listing_is_cut_in_html_and_whole_in_text():
    listing = Listing("k", "sass", ((1, "NOP;\n" * 20_000 + "EXIT;"),))
    report = ran(listings=(listing,), sources=(Source("x++;"),))
    assert "  1 | x++;\n    |     NOP;" in str(report)
    assert "EXIT" in str(report)
    assert f"and {20_001 - Page(report).text.count('NOP;'):,} more lines" in Page(report).text


def test_indentation_never_stands_alone_between_tags():
    line = "    const   int n = 2000;"
    pieces = [text for text, _ in highlight(line)]
    assert "".join(pieces) == line and not any(text.isspace() for text in pieces)


def test_progress_goes_on_below_an_unfinished_line_but_never_splits_it(monkeypatch):
    monkeypatch.setattr(progress, "PATIENCE_SECONDS", 0.01)
    shown = queue.Queue()
    indicator = SimpleNamespace(show=lambda *given: shown.put(given), make_way=lambda: None)
    watcher = progress.Watcher(Printer(), indicator)
    watcher.printed("working...")
    watcher.progress("Running the program")
    with watcher:
        latest, is_mid_line = shown.get(timeout=60)
    assert (latest.activity, is_mid_line) == ("Running the program", True)
    terminal = io.StringIO()
    progress.TerminalLine(terminal).show(latest, is_mid_line)
    assert terminal.getvalue() == ""
