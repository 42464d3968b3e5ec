"""A 256 MiB NumPy array to the GPU and back, beside `cupy.asarray` and `.get()`; and the host memory that it costs.

python benchmarks/transfers.py
"""

import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import cupy
import numpy as np

import cudamagic
from cudamagic.runtime.process import pool

N, ROUNDS, TARGET = 1 << 26, 7, 2.0
KERNEL = "__global__ void bump(float* x) { x[blockIdx.x * blockDim.x + threadIdx.x] += 1; }"


def seconds(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def bump(x: object, n: int = N) -> None:
    cudamagic.run(KERNEL, {"x": x}, grid=n // 256, block=256, device="gpu").raise_for_errors()


def rest() -> None:
    time.sleep(pool.IDLE_SECONDS + 0.3)


def worker_memory() -> str:
    process = pool.GPU.process
    assert process
    status = dict(line.split(":", 1) for line in Path(f"/proc/{process.pid}/status").read_text().splitlines())
    private, shared = int(status["RssAnon"].split()[0]) >> 10, os.fstat(process.arena.descriptor).st_size >> 20
    return f"{private} MiB of its own and {shared} MiB shared with the notebook"


def main() -> int:
    x = np.zeros(N, "f4")
    x.fill(0)  # so that its pages exist
    bump(np.zeros(256, "f4"), 256)
    bump(cupy.zeros(N, "f4"))
    print(f"after a CuPy array of {x.nbytes >> 20} MiB the worker holds {worker_memory()}")
    first = seconds(lambda: bump(x))
    print(f"after a NumPy array of that size, {worker_memory()}")
    rounds = [(seconds(lambda: bump(x)), seconds(lambda: cupy.asarray(x).get())) for _ in range(ROUNDS)]
    assert (x == ROUNDS + 1).all()
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    print(f"CuPy {theirs * 1e3:.0f} ms")
    print(f"a whole cell {ours * 1e3:.0f} ms: {theirs / ours:.1f}x as fast (at least {TARGET:g}x)")
    print(f"the first such cell {first * 1e3:.0f} ms: {theirs / first:.1f}x")
    pool.IDLE_SECONDS = 0.1  # a rest, after which the worker gives the memory back, is the same whatever its length
    bump(x)
    rest()
    print(f"at rest, {worker_memory()}")
    rested = statistics.median((seconds(lambda: bump(x)), rest())[0] for _ in range(3))
    print(f"such a cell after a rest {rested * 1e3:.0f} ms: {theirs / rested:.1f}x")
    return theirs / ours < TARGET


if __name__ == "__main__":
    sys.exit(main())
