"""Compares `--profile` with Nsight Compute on the kernels of tests/profile/patterns.cu.

Needs CuPy, `ncu` and a GPU that nothing else is using. Fails unless the three transposes agree within 5%.
"""

import argparse
import csv
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np

import cudamagic

PATTERNS = Path(__file__).parents[1] / "tests" / "profile" / "patterns.cu"
KERNELS = re.findall(r"^PATTERN\((\w+)\)", PATTERNS.read_text(), re.MULTILINE)
SIDE = 256
GRID, BLOCK = (SIDE // 32, SIDE // 32), (32, 8)
TOLERANCE = 0.05
METRICS = {  # each of our counts is the sum of these
    "global_requests": [f"l1tex__t_requests_pipe_lsu_mem_global_op_{op}.sum" for op in ("ld", "st")],
    "sectors": [f"l1tex__t_sectors_pipe_lsu_mem_global_op_{op}.sum" for op in ("ld", "st")],
    "shared_requests": ["smsp__sass_inst_executed_op_shared.sum"],
    "bank_conflicts": ["l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum"],
}

Counts = dict[str, dict[str, int]]


def launch_with_cupy() -> None:
    import cupy

    module = cupy.RawModule(code=PATTERNS.read_text())
    arrays = [cupy.asarray(np.zeros(SIDE * SIDE, "f4")) for _ in range(2)]
    for name in KERNELS:
        module.get_function(name)(GRID, BLOCK, (*arrays, np.int32(SIDE)))
    cupy.cuda.runtime.deviceSynchronize()


def run_ncu(script: str, kernels: list[str], counts: dict[str, dict[str, int]]) -> Counts:
    """Profiles `script --launch`. Each of `counts` is a sum of metrics, each times its weight."""
    metrics = ",".join(metric for parts in counts.values() for metric in parts)
    command = ["ncu", "--csv", "--page", "raw", "--print-units", "base", "--clock-control", "none"]
    command += ["--metrics", metrics, sys.executable, script, "--launch"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    rows = csv.DictReader(line for line in done.stdout.splitlines() if line.startswith('"'))
    return {
        row["Kernel Name"]: {
            count: sum(weight * round(float(row[metric].replace(",", ""))) for metric, weight in parts.items())
            for count, parts in counts.items()
        }
        for row in rows
        if row["Kernel Name"] in kernels
    }


def counted_by_us() -> Counts:
    launches = "".join(f"{name}<<<dim3{GRID}, dim3{BLOCK}>>>(a, b, {SIDE});\n" for name in KERNELS)
    arrays = {name: np.zeros(SIDE * SIDE, "f4") for name in "ab"}
    report = cudamagic.run(PATTERNS.read_text() + launches, arrays, device="gpu", profile=True)
    report.raise_for_errors()
    return {
        profile.kernel: {
            count: sum(getattr(line, count) for line in profile.lines) * profile.blocks // profile.blocks_counted
            for count in METRICS
        }
        for profile in report.profiles
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--record", type=Path, metavar="FILE", help="save Nsight Compute's counts, for the tests")
    parser.add_argument("--launch", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.launch:
        launch_with_cupy()
        return
    theirs = run_ncu(__file__, KERNELS, {count: dict.fromkeys(parts, 1) for count, parts in METRICS.items()})
    if arguments.record:
        arguments.record.write_text(json.dumps(theirs, indent=1) + "\n")
    ours = counted_by_us()
    print(f"{'ours / ncu':26}", *(f"{count:>18}" for count in METRICS))
    differing = []
    for name in KERNELS:
        pairs = [(ours[name][count], theirs[name][count]) for count in METRICS]
        print(f"{name:26}", *(f"{f'{a} / {b}':>18}" for a, b in pairs))
        if any(abs(a - b) > TOLERANCE * b for a, b in pairs):
            differing.append(name)
    print(f"More than {TOLERANCE:.0%} apart: {', '.join(differing) or 'none'}")
    sys.exit(any(name.endswith("transpose") for name in differing))


if __name__ == "__main__":
    main()
