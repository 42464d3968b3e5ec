"""What `--trace` and `--why` add to a checked run on the CPU engine, in time and in the worker's peak memory.

Fails if one takes over 3 times as long as the run without it, or over 500 MB more. Each first run is left out.
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
import psutil

import cudamagic

MATMULS = (Path(__file__).parents[1] / "tests" / "profile" / "matmuls.cu").read_text()
SAXPY = """__global__ void saxpy(const float* a, float* c, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n * n) c[i] += 2 * a[i];
}"""
MOST_RATIO, MOST_MEGABYTES = 3, 500


def peak_megabytes() -> float:
    """Of the largest process that this one has started. The peaks are reset, so the next call gives a new one."""
    peaks = []
    for child in psutil.Process().children(recursive=True):
        status = Path(f"/proc/{child.pid}/status").read_text()
        if "VmHWM:" in status and "cudamagic.runtime.process" in " ".join(child.cmdline()):
            peaks.append(int(status.partition("VmHWM:")[2].split()[0]) / 1000)
            Path(f"/proc/{child.pid}/clear_refs").write_text("5")
    return max(peaks)


def processor_seconds() -> float:
    children = psutil.Process().children(recursive=True)
    return time.process_time() + sum(sum(each.cpu_times()[:2]) for each in children)


def measure(source: str, kernel: str, sides: list[int], **flags: object) -> tuple[float, float, float]:
    """Seconds on the clock and of the processors, for all runs but the first, and the peak of memory."""
    seconds = np.zeros(2)
    for number, n in enumerate(sides):
        names = {**{name: np.ones((n, n), "f4") for name in "abc"}, "n": n}
        asked = {"why": ("c", (n // 2, n // 3))} if "why" in flags else flags
        began = np.array([time.perf_counter(), processor_seconds()])
        report = cudamagic.run(source, names, kernel=kernel, grid=n * n // 256, block=256, device="cpu", **asked)
        report.raise_for_errors()
        str(report)
        seconds += ([time.perf_counter(), processor_seconds()] - began) * bool(number)
        megabytes = peak_megabytes()
    assert not (report.why and report.why.note), report.why
    return seconds[0], seconds[1], megabytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=1024, help="of the matrices; there is a thread for each element")
    side = parser.parse_args().side
    is_over = False
    for source, kernel, runs in ((SAXPY, "saxpy", 20), (MATMULS, "tiled", 2)):
        sides = [side] * (1 + runs)
        clock, processors, megabytes = measure(source, kernel, sides)
        print(
            f"{kernel}, {side**2:,} threads: {clock / runs:.3g} s, {processors / runs:.3g} s of CPU, {megabytes:.0f} MB"
        )
        for flag, value in (("trace", (9, 37)), ("why", True)):
            took, worked, used = measure(source, kernel, sides, **{flag: value})
            print(f"  --{flag}: {took / clock:.2f}x, {worked / processors:.2f}x of CPU, {used - megabytes:+.0f} MB")
            is_over |= took > MOST_RATIO * clock or used - megabytes > MOST_MEGABYTES
    sys.exit(is_over)


if __name__ == "__main__":
    main()
