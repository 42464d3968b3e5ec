"""The CPU engine with all its checks against bounds checks alone: time on one core and on all, and memory."""

import concurrent.futures
import multiprocessing
import sys
from pathlib import Path

import cpu_workloads as workloads
from cpu_workloads import on_engine, verdict

from cudamagic.children import CORES

TIMES_BOUNDS_ALONE = 4
TIMES_THE_ARRAYS = 2.5
SIZES = (1 << 22, 1 << 24)


def resident_bytes() -> int:
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return 1024 * int(status["VmRSS"].split()[0])


def memory_for_checks(n: int) -> float:
    """As a multiple of the arrays. The checks keep their memory for the next launch, so it can be read afterwards."""
    on_engine(workloads.saxpy(1 << 18), sanitize=True)()
    workload = workloads.saxpy(n)
    workload.best_seconds(on_engine(workload, sanitize=False), repeats=1)
    before = resident_bytes()
    workload.best_seconds(on_engine(workload, sanitize=True, cores=CORES), repeats=1)
    return (resident_bytes() - before) / sum(each.nbytes for each in workload.arrays)


def main() -> int:
    met = []
    for workload in workloads.full_size():
        print(f"{workload.kernel} {workload.n:,}")
        for cores in sorted({1, min(CORES, 2)}):
            bounds, everything = (
                workload.best_seconds(on_engine(workload, sanitize=sanitize, cores=cores)) for sanitize in (False, True)
            )
            label = f"{cores} of {CORES} cores, {everything * 1e3:.1f} ms against {bounds * 1e3:.1f} ms"
            met.append(verdict(label, everything / bounds, TIMES_BOUNDS_ALONE))
    print("memory for the checks, against that of the arrays")
    for n in SIZES:
        with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            met.append(verdict(f"saxpy {n:,}", fresh.submit(memory_for_checks, n).result(), TIMES_THE_ARRAYS))
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
