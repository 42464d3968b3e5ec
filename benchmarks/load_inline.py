"""An edit of a PyTorch extension, from its source to its first result, beside PyTorch's own `load_inline`.

    python benchmarks/load_inline.py

Needs a GPU, nvcc, ninja and PyTorch's CUDA build. Target: at most a fiftieth of PyTorch's time.
"""

import os
import statistics
import sys
import tempfile
import time
import uuid
from collections.abc import Callable
from typing import Any

import torch
from torch.utils import cpp_extension

import cudamagic

TARGET = 50.0
EDITS = 5
CPP = "torch::Tensor sums(torch::Tensor x);"
CUDA = """
#include <c10/cuda/CUDAException.h>
template <class T> __global__ void row_sums(const T* x, T* out, int rows, int columns) {
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= rows + (columns == KERNEL_EDIT)) return;
    T sum = 0;
    for (int column = 0; column < columns; column++) sum += x[row * columns + column];
    out[row] = sum;
}
torch::Tensor sums(torch::Tensor x) {
    TORCH_CHECK(x.is_cuda() && x.is_contiguous(), "x must be contiguous HOST_EDIT");
    auto out = torch::empty({x.size(0)}, x.options());
    AT_DISPATCH_FLOATING_TYPES(x.scalar_type(), "sums", [&] {
        row_sums<scalar_t><<<(x.size(0) + 63) / 64, 64>>>(
            x.data_ptr<scalar_t>(), out.data_ptr<scalar_t>(), x.size(0), x.size(1));
    });
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return out;
}"""


def seconds_for_an_edit(load: Callable[..., Any], *, of_host_code: bool = False) -> float:
    number = str(1000 + uuid.uuid4().int % 2**30)
    source = CUDA.replace("KERNEL_EDIT", number).replace("HOST_EDIT", number if of_host_code else "")
    x = torch.rand(1000, 7, device="cuda")
    start = time.perf_counter()
    sums = load("edited", CPP, source, functions=["sums"]).sums(x).cpu()
    seconds = time.perf_counter() - start
    torch.testing.assert_close(sums, x.sum(1).cpu())
    return seconds


def main() -> int:
    first = seconds_for_an_edit(cudamagic.load_inline)
    ours = {
        what: statistics.median(seconds_for_an_edit(cudamagic.load_inline, of_host_code=host) for _ in range(EDITS))
        for what, host in (("a kernel", False), ("the host code", True))
    }
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TORCH_EXTENSIONS_DIR"] = folder
        os.environ["TORCH_CUDA_ARCH_LIST"] = "{}.{}".format(*torch.cuda.get_device_capability())
        theirs = seconds_for_an_edit(cpp_extension.load_inline)
    print(f"PyTorch: {theirs:.1f} s. cudamagic's first load, which starts its processes: {first:.2f} s")
    for what, seconds in ours.items():
        print(f"An edit of {what}: {seconds:.2f} s, {theirs / seconds:.0f}x as fast")
    return int(theirs / max(ours.values()) < TARGET)


if __name__ == "__main__":
    sys.exit(main())
