"""How a new cell's time and memory grow when one of its sizes is ten times the usual one.

    python benchmarks/scaling.py [cpu|gpu] [SIZE'S NAME ...]

Times are the processors' own, summed over the processes. NVIDIA's compilers and LLVM are counted apart from our code.
The target is that our time and our memory grow at most 12x.
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
from cpu_workloads import verdict
from llvm_clock import llvm_seconds

import cudamagic
from cudamagic.compiler.nvrtc import run_nvrtc
from cudamagic.model.stop import Stop
from cudamagic.runtime.process import pool
from cudamagic.runtime.process.messages import Request
from cudamagic.runtime.process.watch import Watch

MOST_GROWTH = 12
LEAST_MEGABYTES = 10  # less may have been free within the processes already
ADD = """__global__ void add(unsigned* x, unsigned k, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) x[i] += k;
}
"""


def branchy_kernel(lines: int) -> str:
    body = "".join(
        f"if ((v >> {k % 13} & 7) == {k % 7}) v = v * {2 * k + 3} + x[i]; else x[i] ^= v + {k};\n" for k in range(lines)
    )
    return f"__global__ void k(unsigned* x) {{ unsigned i = threadIdx.x, v = i;\n{body}x[i] += v; }}\n"


def kernels(count: int) -> str:
    return "".join(ADD.replace("add", f"add{k}").replace("+= k", f"+= k * {k + 2}") for k in range(count)) + "".join(
        f"add{k}<<<1, 32>>>(x, 1, 32);\n" for k in range(count)
    )


def allocations(count: int) -> str:
    return f"""{ADD}std::vector<unsigned*> all({count});
    for (auto& each : all) {{ cudaMalloc(&each, 128); cudaMemset(each, 0, 128); add<<<1, 32>>>(each, 1, 32); }}
    for (auto each : all) {{ cudaMemcpy(x, each, 128, cudaMemcpyDeviceToHost); cudaFree(each); }}"""


def streams(count: int) -> str:
    return f"""{ADD}cudaStream_t sides[2]; cudaEvent_t done;
    cudaStreamCreate(sides); cudaStreamCreate(sides + 1); cudaEventCreate(&done);
    for (int i = 0; i < {count}; i++) {{
        add<<<1, 32, 0, sides[i % 2]>>>(x, i, 32);
        cudaEventRecord(done, sides[i % 2]); cudaStreamWaitEvent(sides[1 - i % 2], done);
    }}"""


def graph(nodes: int) -> str:
    return f"""{ADD}cudaGraph_t graph; cudaGraphExec_t ready; cudaGraphNode_t last, next;
    cudaGraphCreate(&graph, 0);
    for (int i = 0, n = 32; i < {nodes}; i++, last = next) {{
        void* arguments[] = {{&x, &i, &n}};
        cudaKernelNodeParams adding = {{(void*)add, dim3(1), dim3(32), 0, arguments}};
        cudaGraphAddKernelNode(&next, graph, i ? &last : nullptr, i > 0, &adding);
    }}
    cudaGraphInstantiate(&ready, graph); cudaGraphLaunch(ready, 0);"""


class Size(NamedTuple):
    usual: int
    cell: Callable[[int], str]
    elements: Callable[[int], int] = lambda size: 32  # of the array x


SIZES = {
    "lines": Size(200, lambda lines: f"{branchy_kernel(lines)}k<<<1, 32>>>(x);"),
    "statements": Size(30, lambda count: ADD + "".join(f"add<<<1, 32>>>(x, {k}, 32);\n" for k in range(count))),
    "kernels": Size(10, kernels),
    "launches": Size(5000, lambda count: f"{ADD}for (int i = 0; i < {count}; i++) add<<<1, 32>>>(x, i, 32);"),
    "waits": Size(500, streams),
    "allocations": Size(500, allocations),
    "nodes": Size(500, graph),
    "elements": Size(1 << 22, lambda _: f"{ADD}add<<<x.size / 256, 256>>>(x, 1, x.size);", lambda count: count),
}


class Cost(NamedTuple):
    compilers: float  # seconds, as the next two
    llvm: float
    ours: float
    megabytes: float


def llvm_total(worker: pool.Worker) -> float:
    with Stop() as stop:
        return llvm_seconds() + worker.use(lambda process: process.call(Request(llvm_seconds), Watch(stop)), stop)


def status_megabytes(processes: list[psutil.Process], field: str) -> float:
    texts = (Path(f"/proc/{each.pid}/status").read_text() for each in processes)
    return sum(int(text.partition(f"{field}:")[2].split()[0]) for text in texts) / 1000


def spent(worker: pool.Worker, ours: list[psutil.Process]) -> Cost:
    """So far. A compiler process that has been replaced counts among the notebook's ended children."""
    llvm, own = llvm_total(worker), sum(sum(each.cpu_times()[:2]) for each in ours)
    total = sum(sum(each.cpu_times()[:4]) for each in [psutil.Process(), *psutil.Process().children()])
    return Cost(total - own, llvm, own - llvm, status_megabytes(ours, "VmHWM"))


def cost_of(name: str, size: int, device: str) -> Cost:
    """For a new process, in which no earlier cell has filled a cache or grown the heap."""
    worker, source = pool.GPU if device == "gpu" else pool.CPU, SIZES[name].cell(size)
    namespace = {"x": np.ones(SIZES[name].elements(size), "u4")}
    cudamagic.run(f"{ADD}add<<<1, 32>>>(x, 1, 32);", {"x": np.zeros(32, "u4")}, device=device).raise_for_errors()
    workers = [each for each in psutil.Process().children() if "cudamagic.runtime.process" in each.cmdline()]
    ours = [psutil.Process(), *workers]
    for each in ours:
        Path(f"/proc/{each.pid}/clear_refs").write_text("5")  # forgets the peak of memory
    before = spent(worker, ours)
    report = cudamagic.run(source, namespace, device=device)
    str(report)
    report.raise_for_errors()
    return Cost(*np.subtract(spent(worker, ours), before))


def assembler_share(source: str) -> float:
    """NVRTC runs ptxas itself, if it is given a real architecture."""
    times = []
    for architecture in ("compute_75", "sm_75"):
        began = time.process_time()
        assert run_nvrtc(source, {}, [f"-arch={architecture}", "-lineinfo"]).ok
        times.append(time.process_time() - began)
    return times[1] - times[0]


def main(device: str = "cpu", *names: str) -> int:
    met = []
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, max_tasks_per_child=1) as processes:
        os.environ.update(CUDAMAGIC_CACHE_DIR=folder, CUDA_CACHE_DISABLE="1")
        for name in names or SIZES:
            usual, costs = SIZES[name].usual, []
            for size in (usual, 10 * usual):
                costs.append(cost := processes.submit(cost_of, name, size, device).result())
                ptxas = f" (ptxas {assembler_share(branchy_kernel(size)):.2f} s)" if name == "lines" else ""
                print(
                    f"{size:,} {name}: NVRTC {cost.compilers:.2f} s{ptxas}, LLVM {cost.llvm:.2f} s, "
                    f"ours {cost.ours:.2f} s and {cost.megabytes:.0f} MB"
                )
            small, large = costs
            met.append(verdict("our time", large.ours / small.ours, MOST_GROWTH))
            met.append(verdict("our memory", large.megabytes / max(small.megabytes, LEAST_MEGABYTES), MOST_GROWTH))
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
