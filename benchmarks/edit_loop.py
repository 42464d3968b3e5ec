"""From an edited or unchanged cell to its shown result, beside a bare NVRTC compile, CuPy's RawKernel and nvcc.

    python benchmarks/edit_loop.py [cpu|gpu]

A cell runs in a real IPython shell and is rendered as text and HTML. The contestants take turns, each with a source
that no cache has seen.
"""

import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from cuda.bindings import nvrtc
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from traitlets.config import Config

N, ROUNDS, NVCC_ROUNDS = 4096, 25, 2
KERNEL = """extern "C" __global__ void saxpy(float a, const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = a * x[i] + %d;
}
"""
STATEMENT = "saxpy<<<(n + 255) / 256, 256>>>(2.0f, x, y, n);\n"
MAIN = f"""int main() {{
    int n = {N}; float *x, *y; cudaMalloc(&x, 4 * n); cudaMalloc(&y, 4 * n);
    {STATEMENT} return cudaDeviceSynchronize();
}}"""
edits = itertools.count(time.time_ns() % 10**6)


def contestants(device: str, folder: Path) -> dict:
    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    shell.run_line_magic("load_ext", "cudamagic")
    x, y = np.arange(N, dtype="f4"), np.zeros(N, "f4")
    shell.push({"a": 2.0, "x": x, "y": y, "n": N})

    def cell(edit: int, flags: str, launch: str) -> None:
        y[:] = 0
        with capture_output() as shown:
            shell.run_cell(f"%%cuda_launch --device {device} {flags}\n{KERNEL % edit}{launch}").raise_error()
        assert y[0] == edit and "text/html" in shown.outputs[0].data

    def bare_nvrtc() -> None:
        _, program = nvrtc.nvrtcCreateProgram((KERNEL % next(edits)).encode(), b"cell.cu", 0, [], [])
        assert not nvrtc.nvrtcCompileProgram(program, 1, [b"-arch=sm_90"])[0]
        nvrtc.nvrtcDestroyProgram(program)

    def raw_kernel() -> None:
        import cupy

        edit, on_gpu = next(edits), cupy.asarray(y)
        cupy.RawKernel(KERNEL % edit, "saxpy")((N // 256,), (256,), (np.float32(2), cupy.asarray(x), on_gpu, N))
        assert on_gpu.get()[0] == edit

    def nvcc() -> None:
        (folder / "saxpy.cu").write_text(KERNEL % next(edits) + MAIN)
        subprocess.run(["nvcc", "-arch=native", "saxpy.cu", "-o", "saxpy"], cwd=folder, check=True)
        subprocess.run([folder / "saxpy"], check=True)

    peers = {"CuPy RawKernel": raw_kernel, "nvcc and a run": nvcc} if device == "gpu" else {}
    return {
        "bare NVRTC": bare_nvrtc,
        **peers,
        "edited, by statement": lambda: cell(next(edits), "", STATEMENT),
        "edited, by flags": lambda: cell(next(edits), "--size n", ""),
        "edited, by statement, --no-sanitize": lambda: cell(next(edits), "--no-sanitize", STATEMENT),
        "edited, by flags, --no-sanitize": lambda: cell(next(edits), "--no-sanitize --size n", ""),
        "unchanged, by statement": lambda: cell(1, "", STATEMENT),
        "unchanged, by flags": lambda: cell(1, "--size n", ""),
    }


def main(device: str = "cpu") -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(CUDAMAGIC_CACHE_DIR=folder, CUPY_CACHE_DIR=folder)
        runs = contestants(device, Path(folder))
        seconds: dict[str, list[float]] = {name: [] for name in runs}
        for turn in range(ROUNDS + 1):
            for name, run in runs.items():
                if "nvcc" not in name or turn <= NVCC_ROUNDS:
                    started = time.perf_counter()
                    run()
                    seconds[name].append(time.perf_counter() - started)
    medians = {name: statistics.median(each[1:]) for name, each in seconds.items()}
    peers = [name for name in medians if ", by " not in name]
    print(f"{device}: median ms, then the ratio to {', '.join(peers)}")
    for name, median in medians.items():
        print(f"{name:<36} {median * 1e3:8.1f}", *(f"{median / medians[peer]:8.3f}" for peer in peers))


if __name__ == "__main__":
    main(*sys.argv[1:])
