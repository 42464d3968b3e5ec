"""The CPU engine, with bounds checks, against gcc -O2 and Numba's simulator; a second core; and the JIT's time."""

import ctypes
import functools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cpu_simulated
import cpu_workloads as workloads
import numpy as np
from cpu_workloads import Workload, on_engine, verdict

from cudamagic.backends.cpu.machine import warm_up
from cudamagic.model.launch import Dim3
from cudamagic.runtime.process import garbage

TIMES_GCC = {"saxpy": 3, "matmul": 12, "reduce": 12}
TIMES_THE_SIMULATOR = 5000
SECOND_CORE = 1.7
SMALL_JIT_MS = 30
LARGE_JIT_MS = 2000
LARGE_INSTRUCTIONS = 10_000


def against_peers(folder: str) -> list[bool]:
    library = f"{folder}/peers.so"
    subprocess.run(
        ["gcc", "-O2", "-shared", "-fPIC", Path(__file__).with_name("cpu_peers.c"), "-o", library], check=True
    )
    met = []
    small_size = [workloads.saxpy(2048), workloads.matmul(32), workloads.reduce(512)]
    for full, small in zip(workloads.full_size(), small_size, strict=True):
        pointers = [ctypes.c_void_p(each.ctypes.data) for each in full.arrays]
        in_c = full.best_seconds(functools.partial(ctypes.CDLL(library)[full.kernel], *pointers, full.n))
        ours = full.best_seconds(on_engine(full, sanitize=False))
        simulated = getattr(cpu_simulated, small.kernel)[tuple(small.grid), tuple(small.block)]
        in_python = small.best_seconds(functools.partial(simulated, *small.arrays, small.n), repeats=1)
        print(f"{full.kernel} {full.n:,}: {ours * 1e3:.1f} ms on one core; gcc {in_c * 1e3:.1f} ms")
        met.append(verdict("time against gcc -O2", ours / in_c, TIMES_GCC[full.kernel]))
        faster = full.work / ours / (small.work / in_python)
        met.append(verdict("work a second against the simulator", faster, TIMES_THE_SIMULATOR, at_least=True))
    larger = workloads.matmul(1024)  # as a second core joins in only after a millisecond
    on_one, on_two = (larger.best_seconds(on_engine(larger, sanitize=False, cores=cores)) for cores in (1, 2))
    met.append(verdict("matmul 1,024, speed-up from a second core", on_one / on_two, SECOND_CORE, at_least=True))
    return met


def first_launch_ms(source: str, workload: Workload) -> float:
    """From PTX text that has not been seen to the end of a tiny launch. NVRTC's time is left out."""
    launch = on_engine(workload, sanitize=True, source=source)
    began = time.perf_counter()
    with garbage.postponed():  # as in a worker
        launch()
    return 1e3 * (time.perf_counter() - began)


def jit_times() -> list[bool]:
    small = workloads.saxpy(256)
    edits = [first_launch_ms(workloads.KERNELS.replace("2.0f", f"{3 + edit}.0f"), small) for edit in range(5)]
    # Under -G each of these lines is 14 instructions: three accesses and two divisions among them.
    lines = "".join(f"y[(i + {k}) % n] += x[(i * {k + 2}) % n];\n" for k in range(LARGE_INSTRUCTIONS // 14))
    source = f'extern "C" __global__ void saxpy(const float* x, float* y, int n) {{ int i = threadIdx.x;\n{lines}}}'
    large = small._replace(block=Dim3(1), arrays=tuple(np.zeros((2, small.n), np.float32)))
    print("translation and JIT, with all checks")
    return [
        verdict("saxpy", statistics.median(edits), SMALL_JIT_MS, unit=" ms"),
        verdict(f"{LARGE_INSTRUCTIONS:,} instructions", first_launch_ms(source, large), LARGE_JIT_MS, unit=" ms"),
    ]


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["CUDAMAGIC_CACHE_DIR"] = folder
        warm_up()
        return int(not all([*against_peers(folder), *jit_times()]))


if __name__ == "__main__":
    sys.exit(main())
