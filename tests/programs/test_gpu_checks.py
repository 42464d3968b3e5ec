"""The scenes of checks.cu: what a program gets on a GPU with no flags."""

import re
from pathlib import Path

import pytest

import cudamagic

pytestmark = pytest.mark.gpu

KERNELS = (Path(__file__).parents[1] / "gpu/kernels.cu").read_text()
EVERY_KERNEL = ", ".join(re.findall(r"(?m)^KERNEL\((\w+)\)", KERNELS))
SOURCE = f"{KERNELS}\n#define EVERY_KERNEL {EVERY_KERNEL}\n{Path(__file__).with_name('checks.cu').read_text()}"


def play(scene, source=SOURCE, **flags):
    return cudamagic.run(source, device="gpu", args=[scene], timeout=60, **flags)


def loud(report):
    return [found for found in report.diagnostics if found.severity != "note"]


@pytest.mark.parametrize("options", [[], ["-rdc=true"], ["--use_fast_math"]], ids=str)
def test_checks_leave_correct_kernels_their_bits(options):
    bare, checked = (play("bits", sanitize=each, compiler_options=options) for each in (False, None))
    assert not loud(checked), checked
    assert checked.printed == bare.printed and bare.printed.endswith("cudaSuccess\n")
    assert "every write and every read of" in checked.checked[0]


@pytest.mark.parametrize(
    ("scene", "label"),
    [
        ("new-data", "put"),
        ("long-loop", "put-at"),
        ("loaded-pointer", "through"),
        ("graph", "put"),
        ("read", "peek"),
        ("timed-read", "peek"),
    ],
)
def test_a_bad_access_is_named_at_its_line(scene, label):
    (error,) = loud(play(scene))
    assert error.code == "out-of-bounds" and "1,024 elements" in error.message, error
    assert SOURCE.splitlines()[error.line - 1].endswith(f"// @{label}")


def test_a_program_with_a_race_runs_to_its_end_and_fails():
    report = play("race")
    assert [each.code for each in loud(report)] == ["race"]
    assert not report.ok and report.printed == "cudaSuccess\n"
    assert play("race", allow=["race"]).ok


def test_the_time_between_events_leaves_out_the_checks():
    report = play("events")
    milliseconds, first, last, _ = report.printed.split()
    assert (first, last) == ("7", "1")
    took, unit = re.search(r"That took ([\d.]+) (m?s)", report.checked[0]).groups()
    assert 0 < float(milliseconds) < float(took) * {"ms": 1, "s": 1000}[unit] / 2


def test_what_a_program_sets_for_a_kernel_holds_for_its_checked_copies():
    assert play("opt-in").printed == "31 cudaSuccess\n"


def test_a_librarys_kernels_raise_no_alarm():
    source = """#include <cstdio>
    #include <thrust/device_vector.h>
    #include <thrust/scan.h>
    #include <thrust/sequence.h>
    #include <thrust/sort.h>
    int main() {
        thrust::device_vector<int> numbers(100001);
        thrust::sequence(numbers.rbegin(), numbers.rend());
        thrust::sort(numbers.begin(), numbers.end());
        thrust::inclusive_scan(numbers.begin(), numbers.begin() + 1001, numbers.begin());
        printf("%d %d", int(numbers[1000]), thrust::reduce(numbers.end() - 2, numbers.end()));
    }"""
    report = play("", source)
    assert not loud(report) and report.printed == "500500 199999", report
