"""The cost of a small launch in a loop, alone and with a read, beside CuPy's. Needs a GPU, CuPy and PyTorch.

python benchmarks/launches.py
"""

import statistics
import time
from collections.abc import Callable

import cupy
import numpy as np
import torch

import cudamagic

LAUNCHES, READS, CELLS, ROUNDS, N = 10_000, 2000, 50, 5, 1024
KERNEL = """extern "C" __global__ void saxpy(float a, const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}
"""
LOOP = f"for (int step = 0; step < {LAUNCHES}; step++) saxpy<<<4, 256>>>(%s, x, y, n);"
READING = f"""for (int step = 0; step < {READS}; step++) {{
    float first;
    saxpy<<<4, 256>>>(2, x, y, n);
    cudaMemcpy(&first, y, sizeof first, cudaMemcpyDeviceToHost);
}}"""


def main() -> None:
    x, y = cupy.ones(N, "f4"), cupy.zeros(N, "f4")
    raw, module = cupy.RawKernel(KERNEL, "saxpy"), cudamagic.compile(KERNEL, device="gpu", isolate=False)

    def with_cupy() -> None:
        a, n = np.float32(2), np.int32(N)
        for _ in range(LAUNCHES):
            raw((4,), (256,), (a, x, y, n))

    def in_process(x: object, y: object) -> None:
        for _ in range(LAUNCHES):
            module.saxpy[4, 256](2.0, x, y, N)

    def in_statements(statements: str) -> None:
        cudamagic.run(KERNEL + statements, {"x": x, "y": y, "n": N}, device="gpu")

    def reading_with_cupy() -> None:
        a, n = np.float32(2), np.int32(N)
        for _ in range(READS):
            raw((4,), (256,), (a, x, y, n))
            y[:1].get()

    def through_the_worker(launch: Callable[[], object]) -> None:
        for _ in range(CELLS):
            launch()

    isolated = cudamagic.compile(KERNEL, device="gpu")
    compare(
        LAUNCHES,
        y,
        {
            "CuPy RawKernel": with_cupy,
            "a loop in statements": lambda: in_statements(LOOP % "2.0f"),
            "with a changing argument": lambda: in_statements(LOOP % "step % 2 ? 1.0f : 3.0f"),
            "isolate=False, CuPy": lambda: in_process(x, y),
            "isolate=False, PyTorch": lambda: in_process(torch.as_tensor(x), torch.as_tensor(y)),
        },
    )
    compare(
        READS, y, {"CuPy, with a read": reading_with_cupy, "statements, with a read": lambda: in_statements(READING)}
    )
    compare(
        CELLS,
        y,
        {
            "an unchanged cell": lambda: through_the_worker(lambda: in_statements("saxpy<<<4, 256>>>(2, x, y, n);")),
            "a module's kernel": lambda: through_the_worker(lambda: isolated.saxpy[4, 256](2.0, x, y, N)),
        },
    )


def compare(launches: int, y: cupy.ndarray, runs: dict[str, Callable[[], None]]) -> None:
    """Prints the time of a launch in each of `runs`, and its ratio to that in the first."""
    seconds: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(ROUNDS + 1):
        for name, run in runs.items():
            y.fill(0)
            started = time.perf_counter()
            run()
            cupy.cuda.Device().synchronize()
            seconds[name].append(time.perf_counter() - started)
            assert y[0] == 2 * launches
    medians = [statistics.median(each[1:]) / launches for each in seconds.values()]
    for name, median in zip(runs, medians, strict=True):
        print(f"{name:<24} {median * 1e6:8.2f} us  {median / medians[0]:5.2f}x")


if __name__ == "__main__":
    main()
