"""Mistreats a real Jupyter kernel, and prints how fast Stop answers and what the kernel and its workers hold.

It fails if an array is torn, a traceback shows, the next cell fails, or something leaks or outlives the notebook.
"""

import argparse
import collections
import contextlib
import math
import os
import random
import re
import subprocess
import sys
import tempfile
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import psutil
from jupyter_client.manager import start_new_kernel
from rough_cells import KINDS, LONG_KINDS, MAGIC, STRIDE, Rough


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

    def finish(self, *, is_python: bool = False) -> dict[str, Any]:
        """The reply; an empty one if an interrupt hit ipykernel's own code, which then sends none.

        Where Python code calls cudamagic, a failure or Stop is an ordinary exception, with its traceback.
        """
        while (content := self._message()["content"]).get("execution_state") != "idle":
            shown = "\n".join(content.get("traceback", [content.get("text", "")]))
            is_expected = is_python and content.get("ename") in (
                "ExtensionError",
                "CudaMagicError",
                "KeyboardInterrupt",
            )
            assert is_expected or not ("Traceback" in shown and "cudamagic/" in shown), shown
        last, reply = self.client.kernel_info(), {"status": "lost"}
        while (message := self.client.get_shell_msg(timeout=60))["parent_header"]["msg_id"] != last:
            reply = message["content"]
        return reply

    def edited(self, rough: Rough) -> str:
        self.edits += 1
        return rough.cell(self.device, self.edits)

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


def rough_cell(notebook: Notebook, kind: str, rough: Rough, delay: float) -> float:
    """Returns how long the cell went on after the blow."""
    notebook.run("both[:] = 0")
    notebook.start(notebook.edited(rough))
    time.sleep(delay)
    began = time.monotonic()
    if rough.blow == "stop":
        notebook.manager.interrupt_kernel()
    for worker in notebook.process.children() if rough.blow == "kill" else ():
        with contextlib.suppress(psutil.NoSuchProcess):
            worker.kill()
    reply = notebook.finish(is_python=rough.form != MAGIC)
    succeeded, took = reply["status"] == "ok", time.monotonic() - began
    assert succeeded == rough.may_succeed or (rough.blow and not succeeded), (kind, reply)
    time.sleep(0.05)  # an interrupt may still be on its way
    updates = rough.may_succeed and rough.updates
    allowed = [{0}] if not updates else [{1}] if succeeded else [{0}, {1}] if rough.blow == "stop" else [{0}]
    notebook.run(f"assert {{*both[:, ::{STRIDE}].flat}} in {allowed}, {kind!r}")
    return took


def rough_cells(notebook: Notebook, kinds: dict[str, Rough], count: int, seed: int, deadline: float) -> None:
    """Seed 0 begins with each kind in turn."""
    chance, slowest, survived = random.Random(seed), collections.defaultdict(float), 0
    notebook.run("n = 1 << 23; x, y = both = np.zeros((2, n), 'i4')")
    notebook.run(notebook.edited(KINDS["good"]))
    for number in range(count):
        if time.monotonic() > deadline:
            break
        kind = list(kinds)[number] if number < len(kinds) and not seed else chance.choice(list(kinds))
        rough = kinds[kind]
        notebook.start(rough.setup)
        if (reply := notebook.finish())["status"] != "ok":
            print(f"{kind}: left out, for {reply['ename']}: {reply['evalue']}", flush=True)
            continue
        delay = chance.uniform(0.005, rough.seconds) if rough.blow else 0
        took = rough_cell(notebook, kind, rough, delay)
        began, slowest[kind], survived = time.monotonic(), max(slowest[kind], took), survived + 1
        if number % 7 == 6:
            notebook.run("%reload_ext cudamagic")
        notebook.run(notebook.edited(KINDS["good"]))
        times = f"at {delay:.2f} s: ended after {took:.2f} s, the next cell {time.monotonic() - began:.1f} s later"
        print(f"{number + 1}. {kind}, {times}", file=sys.stderr)
    print(f"{survived} rough cells survived; {_listed(notebook.holdings())}")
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


def survive(asked: argparse.Namespace, shard: int) -> None:
    """One notebook, with its share of the kinds and of the cells."""
    deadline, share = time.monotonic() + asked.seconds, slice(shard, None, asked.shards)
    kinds = [each for each in (LONG_KINDS if asked.million else KINDS).items() if re.search(asked.only, each[0])]
    with tempfile.TemporaryDirectory() as temporary:
        notebook = Notebook(asked.device, temporary)
        try:
            rough_cells(notebook, dict(kinds[share] or kinds), len(range(asked.rough)[share]), asked.seed, deadline)
            edited_cells(notebook, len(range(asked.edited)[share]))
        finally:
            workers = notebook.process.children(recursive=True)
            notebook.process.kill()
            notebook.client.stop_channels()
            notebook.manager.cleanup_resources()
        alive = [each for each in psutil.wait_procs(workers, timeout=3)[1] if each.status() != psutil.STATUS_ZOMBIE]
        assert not alive, f"outlived the killed notebook: {[each.cmdline() for each in alive]}"
        assert not os.listdir(temporary), f"left behind: {os.listdir(temporary)}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device")
    parser.add_argument("--rough", type=int, default=200, help="cells that fail, are stopped or lose their worker")
    parser.add_argument("--edited", type=int, default=1000, help="cells that succeed, each with a new kernel")
    parser.add_argument("--million", action="store_true", help="the rough cells are of a million launches, stopped")
    parser.add_argument("--only", default="", help="a pattern for the names of the rough cells' kinds")
    parser.add_argument("--shards", type=int, default=1, help="notebooks that share the cells, side by side")
    parser.add_argument("--seconds", type=float, default=math.inf, help="after which no more rough cells are started")
    parser.add_argument("--seed", type=int, default=0)
    asked = parser.parse_args()
    with ProcessPoolExecutor(asked.shards) as pool:
        shards = [pool.submit(survive, asked, shard) for shard in range(asked.shards)]
    failures = [error for each in shards if (error := each.exception())]
    for error in failures:
        traceback.print_exception(error)
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
