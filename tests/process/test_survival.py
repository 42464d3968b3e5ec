"""Whatever happens to a job or its worker, the arrays are whole and the next job runs."""

import os
import random
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import cudamagic
from cudamagic.api import execute
from cudamagic.model.options import Options
from cudamagic.model.source import Source
from cudamagic.runtime.process import arena, pool

BUMP = "__global__ void bump(int* x, int n) { for (int i = threadIdx.x; i < n; i += 32768) x[i] += 1; }"
SPIN = "__global__ void spin(volatile int* x) { for (;;) x[0] = 7; }"


def bump(x, device, source=BUMP):
    return cudamagic.run(source, {"x": x, "n": x.size}, grid=1, block=1, device=device, quiet=True, sanitize=False)


def worker_of(device):
    return (pool.GPU if device == "gpu" else pool.CPU).process


def codes(report):
    return [each.code for each in report.diagnostics if each.severity == "error"]


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


@contextmanager
def once_running(process, action):
    process.arena.launches_started[0] = 0
    thread = threading.Thread(target=lambda: (wait_until(lambda: process.arena.launches_started[0]), action()))
    thread.start()
    yield
    thread.join()


@pytest.mark.parametrize("ending", ["timeout", "interrupted", "worker-failed"])
def test_a_kernel_that_is_cut_short_changes_nothing(device, ending):
    x = np.zeros(1, "i4")
    assert bump(x, device).ok
    process = worker_of(device)
    actions = {
        "timeout": lambda: None,
        "interrupted": lambda: os.kill(os.getpid(), signal.SIGINT),
        "worker-failed": lambda: os.kill(process.pid, signal.SIGKILL),
    }
    options = Options(grid=1, block=1, device=device, timeout=0.2 if ending == "timeout" else 20)
    with once_running(process, actions[ending]):
        report = execute(Source(SPIN), {"x": x}, options)
    assert codes(report) == [ending]
    assert x[0] == 1
    assert bump(x, device).ok
    assert has_ended(process.pid)
    assert x[0] == 2


def test_a_worker_killed_between_cells_goes_unnoticed(device):
    x = np.zeros(1, "i4")
    bump(x, device)
    os.kill(worker_of(device).pid, signal.SIGKILL)
    assert bump(x, device).ok
    assert x[0] == 2


def test_stop_at_any_moment_leaves_an_array_whole(device):
    x = np.zeros(8 << 20, "i4")
    bump(x, device)
    began = time.monotonic()
    bump(x, device)
    duration, moments = time.monotonic() - began, random.Random(0)
    for _ in range(5):
        bump(x, device)
        stop = threading.Timer(moments.uniform(0, duration), os.kill, (os.getpid(), signal.SIGINT))
        with pytest.raises(KeyboardInterrupt):
            stop.start()
            bump(x, device)
            time.sleep(30)
        stop.join()
        assert len(set(x[::32768].tolist())) == 1


def test_a_forked_child_has_its_own_worker():
    x = np.zeros(1, "i4")
    bump(x, "cpu")
    ours = worker_of("cpu")
    if not (child := os.fork()):
        os._exit(0 if worker_of("cpu") is None else 1)
    assert os.waitpid(child, 0)[1] == 0
    assert bump(x, "cpu").ok
    assert worker_of("cpu") is ours


def test_the_worker_ends_with_a_killed_notebook(device):
    script = f"""
import os, threading, time, numpy as np, cudamagic
from cudamagic.runtime.process import pool
def tell():
    while not ((process := pool.{device.upper()}.process) and process.arena.launches_started[0]):
        time.sleep(0.01)
    print(process.pid, flush=True)
threading.Thread(target=tell, daemon=True).start()
print(cudamagic.run({SPIN!r}, {{"x": np.zeros(1, "i4")}}, grid=1, block=1, device={device!r}, timeout=20))
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as notebook:
        pid = int(notebook.stdout.readline())
        notebook.kill()
    wait_until(lambda: has_ended(pid), 10)


def test_many_cells_leak_nothing(device):
    def held():
        pids = (os.getpid(), worker_of(device).pid)
        return pids, [len(os.listdir(f"/proc/{pid}/fd")) for pid in pids]

    x = np.zeros(1000, "i4")
    bump(x, device)
    before = held()
    for count in range(1, 100):
        assert bump(x[:count], device).ok
    assert held() == before


def test_replacing_a_worker_leaks_nothing():
    def held():
        return len(os.listdir("/proc/self/fd")), Path("/proc/self/maps").read_text().count("memfd:cudamagic")

    worker = pool.Worker(pool.CPU._warm_up)
    before = held()
    for _ in range(3):
        worker.start()
        worker.close()
    assert held() == before


def test_an_idle_worker_gives_back_a_large_arena(device, monkeypatch):
    monkeypatch.setattr(pool, "IDLE_SECONDS", 0.05)
    x = np.zeros(8 << 20, "i4")
    bump(x, device)
    wait_until(lambda: os.fstat(worker_of(device).arena.descriptor).st_size == arena.RESTING_BYTES)
    assert bump(x, device).ok
    assert x[-32768] == 2


def test_running_out_of_host_memory_is_an_error(device, monkeypatch):
    monkeypatch.setattr(arena, "available_memory", lambda: 100 << 20)
    report = bump(np.zeros(1 << 29, "i4"), device)
    assert codes(report) == ["out-of-memory"]
    assert "100 MiB" in report.diagnostics[-1].message
    assert bump(np.zeros(1, "i4"), device).ok


def test_a_containers_limit_counts_but_its_file_cache_does_not(tmp_path):
    files = {
        "proc/meminfo": "MemTotal: 9000 kB\nMemAvailable: 8000 kB\n",
        "sys/fs/cgroup/memory.max": "1000\n",
        "sys/fs/cgroup/memory.current": "900\n",
        "sys/fs/cgroup/memory.stat": "anon 600\nactive_file 100\ninactive_file 200\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert arena.available_memory(tmp_path) == 400
    (tmp_path / "sys/fs/cgroup/memory.max").write_text("max\n")
    assert arena.available_memory(tmp_path) == 8000 * 1024


def test_the_users_files_do_not_shadow_the_workers_modules(tmp_path, monkeypatch):
    (tmp_path / "numpy.py").write_text("raise SystemExit('shadowed')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    pool.CPU.close()
    assert bump(np.zeros(1, "i4"), "cpu").ok


def test_a_deleted_working_folder(tmp_path, monkeypatch):
    x = np.zeros(1, "i4")
    monkeypatch.chdir(tmp_path)
    tmp_path.rmdir()
    pool.CPU.close()
    assert bump(x, "cpu").ok


def test_a_worker_that_cannot_start_is_an_error(monkeypatch):
    pool.CPU.close()
    monkeypatch.setattr(sys, "executable", "/nowhere/python")
    assert codes(bump(np.zeros(1, "i4"), "cpu")) == ["worker-failed"]
