"""What one notebook holds on a shared server: after a cell, after a CUB cell, and after a rest.

    python benchmarks/idle_notebook.py [cpu|gpu] [SECONDS OF REST]

Memory is the proportional set size, which counts a page that processes share once. The temporary files have no names,
so they are found among the open files. The edits at the end show what the rest costs someone who comes back.
"""

import os
import sys
import tempfile
import time
import uuid
from pathlib import Path

import numpy as np
import psutil
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from traitlets.config import Config

PLAIN = "__global__ void total(int* x) { x[threadIdx.x] = EDIT; }"
CUB = """#include <cub/block/block_reduce.cuh>
__global__ void total(int* x) {
    using Reduce = cub::BlockReduce<int, 128>;
    __shared__ Reduce::TempStorage storage;
    int sum = Reduce(storage).Sum(x[threadIdx.x]);
    if (threadIdx.x == 0) x[0] = sum + EDIT;
}"""


def held(moment: str, folder: str) -> None:
    notebook = psutil.Process()
    children = notebook.children(recursive=True)
    memory = [each.memory_full_info().pss / 1e6 for each in (notebook, *children)]
    opened = (path for each in children for path in Path(f"/proc/{each.pid}/fd").iterdir())
    temporary = sum(path.stat().st_blocks * 512 for path in opened if os.readlink(path).startswith(folder))
    print(
        f"{moment:<20} {len(memory)} processes, {sum(memory):4.0f} MB ({' + '.join(f'{each:.0f}' for each in memory)}),"
        f" {temporary / 1e6:.0f} MB of temporary files"
    )


def main(device: str = "cpu", rest: str = "310") -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(CUDAMAGIC_CACHE_DIR=folder, TMPDIR=folder)
        shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
        shell.run_line_magic("load_ext", "cudamagic")
        shell.push({"x": np.zeros(128, "i4")})

        def edit(cell: str) -> float:
            started = time.perf_counter()
            with capture_output():
                text = cell.replace("EDIT", str(uuid.uuid4().int % 2**20))
                shell.run_cell(f"%%cuda_launch --device {device} --grid 1 --block 128\n{text}").raise_error()
            return time.perf_counter() - started

        for name, cell in (("a plain cell", PLAIN), ("a CUB cell", CUB)):
            edit(cell)
            held(f"after {name}", folder)
        before = edit(PLAIN), edit(CUB)
        time.sleep(float(rest))
        held(f"after {rest} s of rest", folder)
        for name, cell, working in zip(("plain", "CUB"), (PLAIN, CUB), before, strict=True):
            print(f"a {name} edit: {working:.2f} s at work; after the rest {edit(cell):.2f} s, then {edit(cell):.2f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
