"""Compares the totals of `--profile` with Nsight Compute's, and the ranking of five matmuls with and without a GPU.

Needs CuPy, `ncu` and a GPU that nothing else is using. Fails if a total is over 5% off, or if the rankings differ.
"""

import argparse
import re
import sys
import time
from pathlib import Path

import numpy as np
from profile_against_ncu import TOLERANCE, Counts, run_ncu

import cudamagic
from cudamagic.compiler.builder import build
from cudamagic.devices.models import model
from cudamagic.model.options import Options
from cudamagic.model.source import Source

FOLDER = Path(__file__).parents[1] / "tests" / "profile"
MATMULS, ARITHMETIC = ((FOLDER / name).read_text() for name in ("matmuls.cu", "arithmetic.cu"))
RIVALS = re.findall(r"^__global__ void (\w+)", MATMULS, re.MULTILINE)
KERNELS = RIVALS + re.findall(r"^ELEMENTWISE\((\w+)", ARITHMETIC, re.MULTILINE)
# The assembler unrolls these by other factors, or not at all, and so joins their loads in other ways.
TILES = {
    f"tile_{down}x{across}": (side, down, across)
    for side, down, across in [(32, 2, 2), (64, 8, 2), (64, 2, 8), (64, 16, 1), (128, 8, 8)]
}
SOURCE = MATMULS + ARITHMETIC
SOURCE += "".join(
    f"__global__ void {name}(const float* a, const float* b, float* c, int n) "
    f"{{ in_registers<{side}, {down}, {across}>(a, b, c, n); }}\n"
    for name, (side, down, across) in TILES.items()
)
KERNELS += TILES
SIDE, TIMED_SIDE = 128, 2048
OPERATIONS = {"add": 1, "mul": 1, "fma": 2}
METRICS = {  # each total is the sum of these, times their weights
    "global_bytes": {f"l1tex__t_sectors_pipe_lsu_mem_global_op_{op}.sum": 32 for op in ("ld", "st")},
    "shared_bytes": {f"l1tex__data_pipe_lsu_wavefronts_mem_shared_op_{op}.sum": 128 for op in ("ld", "st")},
    "flops": {
        f"smsp__sass_thread_inst_executed_op_{t}{op}_pred_on.sum": n for t in "fd" for op, n in OPERATIONS.items()
    },
}


def arrays(side: int) -> dict[str, np.ndarray]:
    return {name: 1 + np.random.default_rng(seed).random((side, side), "f4") for seed, name in enumerate("abc")}


def launch_with_cupy() -> None:
    import cupy

    source = SOURCE.replace("__global__", 'extern "C" __global__')
    device = model(f"sm_{cupy.cuda.Device().compute_capability}")
    assert device
    module, given = cupy.cuda.Module(), arrays(SIDE).values()
    module.load(build(Source(source), device, Options()).cubin)  # CuPy's own build would flush subnormals
    for name in KERNELS:
        module.get_function(name)((SIDE * SIDE // 256,), (256,), (*map(cupy.asarray, given), np.int32(SIDE)))
    cupy.cuda.runtime.deviceSynchronize()


def counted_by_us() -> Counts:
    launches = "".join(f"{name}<<<{SIDE * SIDE // 256}, 256>>>(a, b, c, {SIDE});\n" for name in KERNELS)
    report = cudamagic.run(SOURCE + launches, arrays(SIDE), device="cpu", profile=True)
    report.raise_for_errors()
    return {each.kernel: {total: getattr(each.totals, total) for total in METRICS} for each in report.profiles}


def ranking(device: str, side: int) -> list[object]:
    names = {**arrays(side), "n": side}
    launch = {"grid": side * side // 256, "block": 256, "expect": {"c": names["a"] @ names["b"]}}
    began = time.monotonic()
    report = cudamagic.run(MATMULS, names, device=device, tune={"kernel": RIVALS}, show=[], **launch)
    print(report, f"The comparison took {time.monotonic() - began:.1f} s.", sep="\n")
    return [each.values["kernel"] for each in report.tuning if each.ok]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-ranking", action="store_true", help="compare the totals only, which needs no timing")
    parser.add_argument("--launch", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.launch:
        launch_with_cupy()
        return
    theirs, ours = run_ncu(__file__, KERNELS, METRICS), counted_by_us()
    print(f"{'ours / ncu':18}", *(f"{total:>22}" for total in METRICS))
    differing = []
    for name in KERNELS:
        pairs = [(ours[name][total], theirs[name][total]) for total in METRICS]
        print(f"{name:18}", *(f"{f'{a} / {b}':>22}" for a, b in pairs))
        differing += [name] * any(abs(a - b) > TOLERANCE * b for a, b in pairs)
    print(f"More than {TOLERANCE:.0%} apart: {', '.join(differing) or 'none'}")
    if arguments.no_ranking:
        sys.exit(bool(differing))
    by_traffic, by_time = ranking("cpu", SIDE), ranking("gpu", TIMED_SIDE)
    sys.exit(bool(differing) or by_traffic != by_time or len(by_time) < len(RIVALS))


if __name__ == "__main__":
    main()
