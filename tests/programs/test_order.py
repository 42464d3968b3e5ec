"""The waits, copies and sizes of order.cu, on both engines: all of them in place, and then all left out."""

import re
from pathlib import Path

import cudamagic

PROGRAM = Path(__file__).with_name("order.cu").read_text(encoding="utf-8")
MARK = re.compile(r"  // ([a-z]+(?:-[a-z]+)+)( on the CPU)?$")


def findings(device, *arguments):
    report = cudamagic.run(PROGRAM, device=device, args=list(arguments), timeout=60)
    return report, {(each.line, each.code) for each in report.diagnostics if each.severity != "note"}


def test_ordered_work_raises_no_alarm(device):
    report, found = findings(device)
    assert not found, report
    assert report.printed == "cudaErrorStreamCaptureIsolation\ncudaErrorStreamCaptureInvalidated\n1\n"


def test_each_missing_wait_is_found_at_its_line(device):
    marks = ((number, MARK.search(line)) for number, line in enumerate(PROGRAM.split("\n"), 1))
    expected = {(number, mark[1]) for number, mark in marks if mark and (device == "cpu" or not mark[2])}
    report, found = findings(device, "unmended")
    assert found == expected, report
