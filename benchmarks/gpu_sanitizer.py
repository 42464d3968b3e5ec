"""What checks cost on a GPU, beside `--no-sanitize` and compute-sanitizer's memcheck. Needs CuPy and the toolkit.

python benchmarks/gpu_sanitizer.py
"""

import itertools
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cupy
import numpy as np

import cudamagic

SIZES = {"LENGTH": 1 << 26, "SIDE": 2048, "ROUNDS": 3}
LAUNCHES = {
    "saxpy": "saxpy<<<LENGTH / 256, 256>>>(a, b, LENGTH);",
    "matmul": "matmul<<<dim3(SIDE / TILE, SIDE / TILE), dim3(TILE, TILE)>>>(a, b, c, SIDE);",
}
KERNELS = Path(__file__).with_name("cpu_kernels.cu").read_text()
TURNS = 5
OF_COMPUTE_SANITIZER, MOST_ADDED_MILLISECONDS = 0.1, 100


def under_compute_sanitizer() -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        program, defines = f"{folder}/program", [f"-D{name}={value}" for name, value in SIZES.items()]
        subprocess.run(["nvcc", "-arch=native", *defines, Path(__file__).with_suffix(".cu"), "-o", program], check=True)
        printed = subprocess.check_output(["compute-sanitizer", program], text=True)
    return [float(each) for each in re.findall(r"seconds (\S+)", printed)]


def run(kernel: str, arrays: dict, edit: int, sanitize: bool | None) -> tuple[float, float]:
    """The seconds of the best launch, and of the whole cell."""
    source = re.search(rf"(?ms)^[^\n]*__global__ void {kernel}\(.*?^}}", KERNELS)[0]
    cell = f"#define TILE 16\n{source}\nfor (int i = 0; i < ROUNDS; i++) {LAUNCHES[kernel]}"
    cell = cell.replace(kernel, f"{kernel}_{edit:x}")
    began = time.perf_counter()
    report = cudamagic.run(cell, arrays, device="gpu", defines=SIZES, sanitize=sanitize)
    report.raise_for_errors()
    return min(launch.seconds for launch in report.launches), time.perf_counter() - began


def main() -> int:
    missed, edits = False, itertools.count(time.time_ns())
    for kernel, theirs in zip(LAUNCHES, under_compute_sanitizer(), strict=True):
        length = SIZES["LENGTH"] if kernel == "saxpy" else SIZES["SIDE"] ** 2
        for library in (cupy, np):
            arrays = {name: library.ones(length, "f4") for name in "abc"}
            turns = []
            for _, edit in zip(range(TURNS + 1), edits, strict=False):
                bare, new = run(kernel, arrays, edit + 10**6, False), run(kernel, arrays, edit, None)
                run(kernel, arrays, edit, None)  # which assembles the build that tests only writes
                turns.append((bare, new, run(kernel, arrays, edit, None)))
            bare, new, repeated = np.median(turns[1:], axis=0) * 1e3
            print(
                f"{kernel} on {library.__name__} arrays, ms. The kernel: bare {bare[0]:.3f}; writes tested "
                f"{repeated[0]:.3f}; reads too {new[0]:.3f}; compute-sanitizer {theirs * 1e3:.1f}. "
                f"An edited cell: bare {bare[1]:.0f}; checked {new[1]:.0f}"
            )
            missed |= new[0] > OF_COMPUTE_SANITIZER * theirs * 1e3
            missed |= kernel == "saxpy" and new[1] - bare[1] > MOST_ADDED_MILLISECONDS
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
