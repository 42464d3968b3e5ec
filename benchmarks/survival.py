"""Mistreats a real Jupyter kernel, and prints how fast Stop answers and what the kernel and its workers hold.

It fails if an array is torn, a traceback shows, the next cell fails, or something leaks or outlives the notebook.
"""

import argparse
import collections
import contextlib
import os
import random
import subprocess
import sys
import tempfile
import time
from typing import Any, NamedTuple

import psutil
from jupyter_client.manager import start_new_kernel

STRIDE = 65536
SPIN = "for (;;) *(volatile int*)x = 0;"
LAUNCH = "k<<<1, 1>>>(x, y, n);"
MILLION = "for (int i = 0; i < 1000000; i++)"
PROGRAM = """int main() {
    int n = 1000, *x, *y;
    cudaMalloc(&x, 4 * n);
    cudaMalloc(&y, 4 * n);
    k<<<1, 1>>>(x, y, n);
    return cudaDeviceSynchronize();
}"""


class Rough(NamedTuple):
    ending: str = ""  # of the kernel
    flags: str = ""
    header: str = ""
    launch: str = LAUNCH
    blow: str = ""  # "stop" or "kill", at a random moment within `seconds`
    seconds: float = 0
    may_succeed: bool = True


KINDS = {
    "good": Rough(),
    "fault": Rough("x[n + 50000000] = 1;", may_succeed=False),
    "timeout": Rough(SPIN, "--timeout 0.2", may_succeed=False),
    "stop at once": Rough(blow="stop", seconds=0.05),
    "stop while copying": Rough(blow="stop", seconds=0.3),
    "stop while running": Rough(SPIN, blow="stop", seconds=1, may_succeed=False),
    "stop while tuning": Rough("x[1] = A;", "--tune A=range(1000)", blow="stop", seconds=1, may_succeed=False),
    "kill": Rough(blow="kill", seconds=0.3),
    "assert": Rough("assert(n == 0);", may_succeed=False),
    "stop while compiling": Rough(
        "#pragma unroll\nfor (int i = 0; i < 3000; i++) y[1] ^= x[y[i] & 7];", blow="stop", seconds=1
    ),
    "stop while including": Rough(header="#include <cooperative_groups.h>", blow="stop", seconds=0.5),
    "stop while planning": Rough(launch=f"for (;;) {LAUNCH}", blow="stop", seconds=1, may_succeed=False),
    "stop while printing": Rough('for (;;) printf("%d\\n", n);', blow="stop", seconds=1, may_succeed=False),
    "stop while checking": Rough(flags="--sanitize --profile --bench", blow="stop", seconds=1),
    "stop a program": Rough(SPIN, launch=PROGRAM, blow="stop", seconds=3, may_succeed=False),
    "kill while tuning": Rough("x[1] = A;", "--tune A=range(4)", blow="kill", seconds=0.5),
    "kill a program": Rough(launch=PROGRAM, blow="kill", seconds=2),
}
# These take seconds each, and leave the arrays alone, since n is never positive.
LONG_KINDS = {
    "stop a million launches": Rough(launch=f"{MILLION} k<<<1, 1>>>(x, y, 0);", blow="stop", seconds=6),
    "stop a million arguments": Rough(launch=f"{MILLION} k<<<1, 1>>>(x, y, -i);", blow="stop", seconds=8),
    "stop a million offsets": Rough(launch=f"{MILLION} k<<<1, 1>>>(x + i, y, 0);", blow="stop", seconds=16),
    "stop a million grids": Rough(launch=f"{MILLION} k<<<1 + i, 1>>>(x, y, -i);", blow="stop", seconds=18),
}


class Notebook:
    def __init__(self, device: str, temporary: str) -> None:
        self.manager, self.client = start_new_kernel(stderr=subprocess.DEVNULL, env=os.environ | {"TMPDIR": temporary})
        self.process = psutil.Process(self.manager.provisioner.pid)
        self.device, self.temporary, self.edits = device, temporary, time.time_ns() % 10**9
        self.run("%load_ext cudamagic\nimport numpy as np")

    def run(self, code: str) -> None:
        self.start(code)
        reply = self.finish()
        assert reply["status"] == "ok", "\n".join([code, *reply.get("traceback", ())])

    def start(self, code: str) -> None:
        self.request = self.client.execute(code, stop_on_error=False)
        while self._message()["msg_type"] != "execute_input":  # an interrupt before the cell is ignored
            pass

    def finish(self) -> dict[str, Any]:
        """The reply; an empty one if an interrupt hit ipykernel's own code, which then sends none."""
        while (content := self._message()["content"]).get("execution_state") != "idle":
            shown = "\n".join(content.get("traceback", [content.get("text", "")]))
            assert not ("Traceback" in shown and "cudamagic/" in shown), shown
        last, reply = self.client.kernel_info(), {"status": "lost"}
        while (message := self.client.get_shell_msg(timeout=60))["parent_header"]["msg_id"] != last:
            reply = message["content"]
        return reply

    def edited(self, rough: Rough) -> str:
        self.edits += 1
        body = f"for (int i = 0; i < n; i += {STRIDE}) x[i]++, y[i] += 1 + (n == -{self.edits});\n{rough.ending}"
        return (
            f"%%cuda_launch --device {self.device} {rough.flags}\n{rough.header}\n"
            f"__global__ void k(int* x, int* y, int n) {{ {body} }}\n{rough.launch}"
        )

    def holdings(self) -> collections.Counter[str]:
        processes = [self.process, *self.process.children(recursive=True)]
        held = collections.Counter({"processes": len(processes), "temporary files": len(os.listdir(self.temporary))})
        for each in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                shared = [part for part in each.memory_maps() if part.path.startswith(("/dev/shm", "/memfd"))]
                held.update({"descriptors": each.num_fds(), "threads": each.num_threads()})
                held.update({"MiB": each.memory_info().rss >> 20, "MiB shared": sum(p.size for p in shared) >> 20})
        if self.device == "gpu":
            query = ["nvidia-smi", "--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits"]
            used = dict(line.split(", ") for line in subprocess.check_output(query, text=True).splitlines())
            held["MiB on the GPU"] = sum(int(used.get(str(each.pid), 0)) for each in processes)
        return held

    def _message(self) -> dict[str, Any]:
        while (message := self.client.get_iopub_msg(timeout=60))["parent_header"].get("msg_id") != self.request:
            pass
        return message


def rough_cells(notebook: Notebook, kinds: dict[str, Rough], count: int, seed: int) -> None:
    """Seed 0 begins with each kind in turn."""
    chance, slowest = random.Random(seed), collections.defaultdict(float)
    notebook.run("n = 1 << 23; x, y = np.zeros((2, n), 'i4')")
    notebook.run(notebook.edited(KINDS["good"]))
    for number in range(count):
        kind = list(kinds)[number] if number < len(kinds) and not seed else chance.choice(list(kinds))
        rough = kinds[kind]
        notebook.run("x[:] = y[:] = 0")
        notebook.start(notebook.edited(rough))
        time.sleep(delay := chance.uniform(0.005, rough.seconds) if rough.blow else 0)
        began = time.monotonic()
        if rough.blow == "stop":
            notebook.manager.interrupt_kernel()
        for worker in notebook.process.children() if rough.blow == "kill" else ():
            with contextlib.suppress(psutil.NoSuchProcess):
                worker.kill()
        reply = notebook.finish()
        succeeded = reply["status"] == "ok"
        took = time.monotonic() - began
        slowest[kind] = max(slowest[kind], took)
        assert succeeded == rough.may_succeed or (rough.blow and not succeeded), (kind, reply)
        time.sleep(0.05)  # an interrupt may still be on its way
        updates = rough.may_succeed and rough.launch == LAUNCH
        allowed = [{0}] if not updates else [{1}] if succeeded else [{0}, {1}] if rough.blow == "stop" else [{0}]
        notebook.run(f"assert {{*x[::{STRIDE}], *y[::{STRIDE}]}} in {allowed}, {kind!r}")
        if number % 7 == 6:
            notebook.run("%reload_ext cudamagic")
        notebook.run(notebook.edited(KINDS["good"]))
        times = f"at {delay:.2f} s: ended after {took:.2f} s, the next cell after {time.monotonic() - began:.1f} s"
        print(f"{number + 1}. {kind}, {times}", file=sys.stderr)
    print(f"{count} rough cells survived; {_listed(notebook.holdings())}")
    print("\n".join(f"{kind}: within {slowest[kind]:.2f} s" for kind in slowest if kind.startswith("stop")), flush=True)


def edited_cells(notebook: Notebook, count: int) -> None:
    notebook.run("n = 1000; x, y = np.zeros((2, n), 'i4')")
    history = []
    for number in range(1, count + 1):
        notebook.run(notebook.edited(KINDS["good"]))
        if number % max(count // 5, 1) == 0:
            history.append(notebook.holdings())
            print(f"after {number} edited cells: {_listed(history[-1])}", flush=True)
    for name in ("processes", "descriptors", "temporary files") if history else ():
        assert history[-1][name] <= history[0][name], f"{name} leak"


def _listed(held: collections.Counter[str]) -> str:
    return ", ".join(f"{count} {name}" for name, count in held.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device")
    parser.add_argument("--rough", type=int, default=200, help="cells that fail, are stopped or lose their worker")
    parser.add_argument("--edited", type=int, default=1000, help="cells that succeed, each with a new kernel")
    parser.add_argument("--million", action="store_true", help="the rough cells are of a million launches, stopped")
    parser.add_argument("--seed", type=int, default=0)
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        notebook = Notebook(asked.device, temporary)
        try:
            rough_cells(notebook, LONG_KINDS if asked.million else KINDS, asked.rough, asked.seed)
            edited_cells(notebook, asked.edited)
        finally:
            workers = notebook.process.children(recursive=True)
            notebook.process.kill()
            notebook.client.stop_channels()
            notebook.manager.cleanup_resources()
        alive = [each for each in psutil.wait_procs(workers, timeout=3)[1] if each.status() != psutil.STATUS_ZOMBIE]
        assert not alive, f"outlived the killed notebook: {[each.cmdline() for each in alive]}"
        assert not os.listdir(temporary), f"left behind: {os.listdir(temporary)}"


if __name__ == "__main__":
    main()
