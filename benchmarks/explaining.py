"""What `--trace` and `--why` add to a checked run on the CPU engine, in time and in the worker's peak memory.

Fails if one takes over 3 times as long as the run without it, or over 500 MB more. Each has run once, on small arrays.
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


def measure(source: str, kernel: str, side: int, **flags: object) -> tuple[float, float]:
    for n in (64, side):
        a, b, c = np.ones((3, n, n), "f4")
        names = {"a": a.copy(), "b": b.copy(), "c": c.copy(), "n": n}
        asked = {"why": ("c", (n // 2, n // 3))} if "why" in flags else flags
        began = time.perf_counter()
        report = cudamagic.run(source, names, kernel=kernel, grid=n * n // 256, block=256, device="cpu", **asked)
        report.raise_for_errors()
        str(report)
        seconds, megabytes = time.perf_counter() - began, peak_megabytes()
    assert not (report.why and report.why.note), report.why
    return seconds, megabytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=1024, help="of the matrices; there is a thread for each element")
    side = parser.parse_args().side
    is_over = False
    for source, kernel in ((SAXPY, "saxpy"), (MATMULS, "tiled")):
        seconds, megabytes = measure(source, kernel, side)
        print(f"{kernel}, {side * side:,} threads: {seconds:.3g} s and {megabytes:.0f} MB with checks")
        for flag, value in (("trace", (9, 37)), ("why", True)):
            took, used = measure(source, kernel, side, **{flag: value})
            print(f"  --{flag}: {took / seconds:.2f}x the time, {used - megabytes:+.0f} MB")
            is_over |= took > MOST_RATIO * seconds or used - megabytes > MOST_MEGABYTES
    sys.exit(is_over)


if __name__ == "__main__":
    main()
