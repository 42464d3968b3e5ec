"""Whole programs: a first build beside plain nvcc, and an unchanged program's start beside nvcc4jupyter.

    pip install nvcc4jupyter
    python benchmarks/programs.py [cpu|gpu] [ROUNDS]

The contestants take turns. The program prints the clock as `main` begins, so its start is seen from inside.
"""

import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from traitlets.config import Config

PROGRAM = r"""#include <stdio.h>
#include <time.h>
__global__ void fill(float* x, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) x[i] = EDIT;
}
int main() {
    timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    printf("began %f\n", now.tv_sec + now.tv_nsec / 1e9);
    float *x, last = 0;
    cudaMalloc(&x, 4096 * sizeof(float));
    fill<<<16, 256>>>(x, 4096);
    cudaMemcpy(&last, x + 4095, sizeof last, cudaMemcpyDeviceToHost);
    printf("%g\n", last);
}
"""


def run_cell(shell: InteractiveShell, cell: str) -> tuple[float, float]:
    """The seconds until `main` began, and until the cell ended."""
    began = time.monotonic()
    with capture_output() as output:
        shell.run_cell(cell).raise_error()
    return float(re.search(r"began ([\d.]+)", output.stdout)[1]) - began, time.monotonic() - began


def build(shell: InteractiveShell, source: str, device: str) -> float:
    began = time.monotonic()
    with capture_output():
        shell.run_cell(f"%%cuda_launch --device {device} --check-only -o report\n{source}").raise_error()
    return time.monotonic() - began


def main(device: str, rounds: int, folder: Path) -> None:
    os.environ["CUDAMAGIC_CACHE_DIR"] = str(folder / "cache")
    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    with capture_output():
        for extension in ("nvcc4jupyter", "cudamagic"):
            shell.run_line_magic("load_ext", extension)
    (folder / "program.cu").write_text(PROGRAM.replace("EDIT", "0"))
    subprocess.run(["nvcc", "program.cu", "-o", "program"], cwd=folder, check=True)  # so that its files are in memory
    very_first = build(shell, PROGRAM.replace("EDIT", "0"), device)
    report = shell.user_ns["report"]
    run_cell(shell, f"%%cuda_launch --device {device}\n{PROGRAM.replace('EDIT', '0')}")
    architecture = "-arch=sm_{}{}".format(*report.device.capability)

    seconds = defaultdict(list)
    for edit in range(1, rounds + 1):
        source = PROGRAM.replace("EDIT", str(edit))
        (folder / "program.cu").write_text(source)
        began = time.monotonic()
        subprocess.run(["nvcc", architecture, "program.cu", "-o", "program"], cwd=folder, check=True)
        seconds["nvcc"].append(time.monotonic() - began)
        seconds["build"].append(build(shell, source, device))
        for name, magic in (("ours", f"%%cuda_launch --device {device}"), ("theirs", "%%cuda")):
            start, whole = run_cell(shell, f"{magic}\n{source}")
            seconds[f"{name} start"].append(start)
            seconds[f"{name} whole"].append(whole)

    median = {name: statistics.median(values) for name, values in seconds.items()}
    print(f"{report.device}; {os.cpu_count()} cores; medians of {rounds}")
    for title, ours in (("first build", median["build"]), ("  with the once-only set-up", very_first)):
        print(f"{title:32}{ours:7.3f} s   nvcc         {median['nvcc']:6.3f} s   {ours / median['nvcc']:.2f}x its time")
    for title, key in (("unchanged, until main", "start"), ("unchanged, the whole cell", "whole")):
        ours, theirs = median[f"ours {key}"], median[f"theirs {key}"]
        print(f"{title:32}{ours:7.3f} s   nvcc4jupyter {theirs:6.3f} s   {theirs / ours:.1f}x sooner")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1] if sys.argv[1:] else "cpu", int(sys.argv[2]) if sys.argv[2:] else 5, Path(scratch))
