"""The CPU engine against PoCL, which runs the same kernels as OpenCL with no checks. One core; the least of 3 launches.

Needs `pyopencl`, and PoCL 7 where OpenCL finds it. Kernels' names may be given, to time only those.
"""

import os
import statistics
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl
from cpu_workloads import verdict

import cudamagic

SOURCE = Path(__file__).with_name("cpu_portable.cu").read_text()
LAUNCHES = 3
TARGETS = {"bounds checks": (0.6, 1.5), "all checks": (1.5, 4)}  # the geometric mean, and the worst kernel


class Problem(NamedTuple):
    n: int
    elements: int  # of each array
    grid: tuple[int, ...]
    block: tuple[int, ...]


def line(n: int, threads: int | None = None, block: int = 256) -> Problem:
    return Problem(n, n, ((threads or n) // block,), (block,))


def square(n: int, tile: tuple[int, int] = (16, 16), block: tuple[int, int] | None = None) -> Problem:
    return Problem(n, n * n, (n // tile[0], n // tile[1]), block or tile)


PROBLEMS = {
    "saxpy": line(1 << 23),
    "stencil": square(2048, (32, 8)),
    "naive_matmul": square(480),
    "tiled_matmul": square(480),
    "register_matmul": square(512, (64, 64), (16, 16)),
    "tensor_matmul": square(512, (64, 32), (128, 2)),
    "tree_reduction": line(1 << 21),
    "scan": line(1 << 20),
    "bitonic_sort": line(1 << 18),
    "gaussians": line(1 << 19),
    "n_body": line(4096, block=128),
    "mandelbrot": square(768),
    "histogram": line(1 << 23, threads=1 << 19),
}


def on_pocl(program: Any, queue: Any, name: str, inputs: Any) -> tuple[float, Any]:
    problem, result = PROBLEMS[name], np.zeros_like(inputs[0])
    buffers = [cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=each) for each in (*inputs, result)]
    threads, kernel = tuple(np.multiply(problem.grid, problem.block).tolist()), cl.Kernel(program, name)
    events = [kernel(queue, threads, problem.block, *buffers, np.int32(problem.n)) for _ in range(LAUNCHES)]
    cl.enqueue_copy(queue, result, buffers[-1])
    return min(each.profile.end - each.profile.start for each in events) / 1e9, result


def on_engine(name: str, inputs: Any, expected: Any, *, sanitize: bool) -> float:
    problem, times = PROBLEMS[name], []
    for _ in range(LAUNCHES):
        names = {"a": inputs[0], "b": inputs[1], "c": np.zeros_like(expected), "n": problem.n}
        shape = {"grid": problem.grid, "block": problem.block}
        report = cudamagic.run(SOURCE, names, kernel=name, device="cpu", sanitize=sanitize, **shape)
        report.raise_for_errors()
        assert np.isclose(names["c"], expected, 1e-3, 1e-3).mean() > 0.995, f"{name} differs"  # a fractal's edge may
        times.append(report.launches[0].seconds)
    return min(times)


def main() -> int:
    if len(cores := os.sched_getaffinity(0)) > 1:  # both sides count their cores when they are imported
        os.sched_setaffinity(0, {min(cores)})
        os.execv(sys.executable, [sys.executable, *sys.argv])
    os.environ.update(POCL_MAX_PTHREAD_COUNT="1", POCL_CPU_MAX_CU_COUNT="1")
    queue = cl.CommandQueue(cl.create_some_context(False), properties=cl.command_queue_properties.PROFILING_ENABLE)
    program, ratios = cl.Program(queue.context, SOURCE).build(), []
    print(f"{queue.device.platform.version[:20]}; its time, and ours against it with", " and with ".join(TARGETS))
    for name in sys.argv[1:] or PROBLEMS:
        inputs = np.random.default_rng(0).random((2, PROBLEMS[name].elements), np.float32)
        if name == "tensor_matmul":
            inputs = np.tile(inputs.astype(np.float16), 2).view(np.float32)
        seconds, expected = on_pocl(program, queue, name, inputs)
        ratios.append([on_engine(name, inputs, expected, sanitize=each) / seconds for each in (False, True)])
        print(f"  {name:16}{seconds * 1e3:7.1f} ms {ratios[-1][0]:6.2f}x {ratios[-1][1]:6.2f}x", flush=True)
    met = []
    for (label, (mean, worst)), column in zip(TARGETS.items(), zip(*ratios, strict=True), strict=True):
        met.append(verdict(f"geometric mean, {label}", statistics.geometric_mean(column), mean))
        met.append(verdict(f"worst kernel, {label}", max(column), worst))
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
