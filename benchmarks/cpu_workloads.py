"""The launches that the CPU engine's benchmarks time, each with a check of its result."""

import struct
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cudamagic.backends.cpu.machine import Machine
from cudamagic.compiler.builder import build
from cudamagic.devices.models import model
from cudamagic.model.job import Array
from cudamagic.model.launch import Configuration, Dim3
from cudamagic.model.options import Options
from cudamagic.model.source import Source

KERNELS = Path(__file__).with_name("cpu_kernels.cu").read_text()
REPEATS = 5

Floats = np.ndarray[Any, np.dtype[np.float32]]


class Workload(NamedTuple):
    kernel: str
    n: int
    work: int  # elements, or multiplications
    grid: Dim3
    block: Dim3
    arrays: tuple[Floats, ...]  # the last is the result
    expected: Floats

    def best_seconds(self, run: Callable[[], object], repeats: int = REPEATS) -> float:
        times = []
        for _ in range(repeats):
            self.arrays[-1][:] = 0
            began = time.perf_counter()
            run()
            times.append(time.perf_counter() - began)
            assert np.array_equal(self.arrays[-1], self.expected), f"{self.kernel} gave a wrong result"
        return min(times)


def _small_integers(*shape: int) -> Floats:
    """Their sums are exact in any order."""
    return np.random.default_rng(0).integers(0, 3, shape, np.int8).astype(np.float32)


def saxpy(n: int) -> Workload:
    x = _small_integers(n)
    return Workload("saxpy", n, n, Dim3(n // 256), Dim3(256), (x, np.zeros_like(x)), 2 * x)


def matmul(n: int) -> Workload:
    a, b = _small_integers(2, n, n)
    product = np.einsum("ij,jk->ik", a, b)  # BLAS would leave threads spinning on the other cores
    return Workload("matmul", n, n**3, Dim3(n // 16, n // 16), Dim3(16, 16), (a, b, np.zeros_like(a)), product)


def reduce(n: int) -> Workload:
    x = _small_integers(n)
    return Workload("reduce", n, n, Dim3(n // 256), Dim3(256), (x, np.zeros(1, np.float32)), x.sum(keepdims=True))


def full_size() -> list[Workload]:
    return [saxpy(1 << 24), matmul(512), reduce(1 << 22)]


def on_engine(workload: Workload, *, sanitize: bool, cores: int = 1, source: str = KERNELS) -> Callable[[], None]:
    device = model("h100")
    assert device
    built = build(Source(source), device, Options())
    machine = Machine(built, device, sanitize=sanitize, cores=cores)
    arrays = [(each.ctypes.data, Array("", each.dtype, each.shape, each.nbytes)) for each in workload.arrays]
    parameters = struct.pack(f"{len(arrays)}Qi", *(machine.attach(*each) for each in arrays), workload.n)
    kernel = next(each for each in built.kernels if each.name == workload.kernel)
    configuration = Configuration(kernel, workload.grid, workload.block)

    def launch() -> None:
        diagnostics = machine.launch(configuration, parameters).diagnostics
        assert not diagnostics, (workload.kernel, diagnostics)

    return launch


def verdict(label: str, value: float, target: float, *, at_least: bool = False, unit: str = "x") -> bool:
    met = value >= target if at_least else value <= target
    bound = f"{'at least' if at_least else 'at most'} {target:,g}{unit}"
    print(f"  {label}: {value:,.{2 if value < 100 else 0}f}{unit} ({bound}){'' if met else '  MISSED'}")
    return met
