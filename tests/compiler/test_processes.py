"""Whatever happens to the compiler, the notebook lives and the next cell compiles."""

import functools
import os
import signal
import sys
import threading
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

import cudamagic
from cudamagic.compiler import precompiled, processes

HEAVY = "#include <cuda/std/version>"
ENDLESS = "".join(f"#define A{n + 1} A{n} + A{n}\n" for n in range(24)) + "constexpr int A0 = 1, all = A24;"


def fresh(value="1", top=""):
    return f"{top}\n__global__ void k(int* x) {{ *x = {value}; }} // {uuid.uuid4()}"


def children():
    return [first.process for first, *_ in processes._COMPILERS.values()]


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (holds := condition()) and time.monotonic() < deadline:
        time.sleep(0.005)
    return holds


@contextmanager
def once(condition, action):
    def wait():
        eventually(condition)
        action()

    thread = threading.Thread(target=wait)
    thread.start()
    yield
    thread.join()


def both_are_busy():
    return all(first.lock.locked() for first, *_ in processes._COMPILERS.values())


def test_deep_nesting_overflows_no_stack(compiled):
    assert "77001" in compiled(fresh("(" * 3000 + "77001" + ")" * 3000)).ptx


def test_a_compiler_that_dies_costs_only_the_cell(compiled, refused):
    compiled(fresh())
    with once(both_are_busy, lambda: [each.kill() for each in children()]):
        assert "the compiler was ended by signal 9" in refused(ENDLESS).message
    assert compiled(fresh()).cubin


def test_stop_ends_the_compile_and_leaves_no_files(compiled, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    for first, *_ in processes._COMPILERS.values():
        first.close()
    processes.warm_up()
    stopped, stop = children(), lambda: os.kill(os.getpid(), signal.SIGINT)
    with pytest.raises(KeyboardInterrupt), once(lambda: any(tmp_path.glob("cudamagic-*")), stop):
        compiled(fresh(top=f"#include <cooperative_groups.h>\n{ENDLESS}"))
    assert compiled(fresh()).cubin
    for each in stopped:
        each.wait(30)
    assert eventually(lambda: not list(tmp_path.iterdir()))


def temporary_bytes(process):
    opened = Path(f"/proc/{process.pid}/fd").iterdir()
    return sum(each.stat().st_size for each in opened if "headers.pch" in os.readlink(each))


def test_idle_compilers_end_and_the_next_cell_starts_them_again(compiled, monkeypatch):
    compiled(fresh(top=HEAVY))
    working = children()
    assert all(map(temporary_bytes, working))
    compiled(fresh(top=HEAVY))
    assert children() == working
    monkeypatch.setattr(processes, "IDLE_SECONDS", 0.01)
    compiled(fresh())
    assert eventually(lambda: all(each.returncode is not None for each in working))
    assert "77002" in compiled(fresh("77002", HEAVY)).ptx


def test_compilers_that_were_never_used_end_too(monkeypatch):
    monkeypatch.setattr(processes, "IDLE_SECONDS", 0.01)
    processes.keep_alive()  # in place of the five minutes that an earlier test asked for
    processes.warm_up()
    assert eventually(lambda: not any(children()))


def test_a_compile_is_not_cut_short_by_the_rest_before_it(compiled):
    compiled(fresh())
    first, compiles = processes._COMPILERS[False][0], processes.Compiles()
    first.kept_until = 0.0
    first.retire_after(0.5)
    assert compiles.call(functools.partial(time.sleep, 1), debug=False, first_only=True) is None
    assert compiles.call(os.getpid, debug=False, first_only=True) == first.process.pid


def test_running_an_unchanged_cell_keeps_the_compilers(compiled):
    compiled(text := fresh())
    first = processes._COMPILERS[False][0]
    working, first.kept_until = first.process, 0.0
    compiled(text)
    with first.lock:
        first.retire_after(0)
        timer = first.retirement
    timer.join()
    assert first.process is working and working.poll() is None


def test_a_precompiled_header_that_is_no_longer_used_is_dropped(compiled):
    compiled(fresh(top=HEAVY))
    compiled(fresh())
    assert temporary_bytes(children()[0])
    processes.Compiles().call(functools.partial(precompiled.drop_idle_headers, 0), debug=False, first_only=True)
    assert not temporary_bytes(children()[0])
    assert "77003" in compiled(fresh("77003", HEAVY)).ptx


@pytest.mark.parametrize("victim", ["notebook", "compilers"])
def test_a_kill_while_headers_are_precompiled_leaves_nothing(tmp_path, victim):
    code = "import sys, cudamagic; cudamagic.run(sys.argv[1], device='cpu')"
    command = [sys.executable, "-c", code, fresh(top=f"{HEAVY}\n{ENDLESS}")]
    with psutil.Popen(command, env=os.environ | {"TMPDIR": str(tmp_path)}) as notebook:
        try:
            assert eventually(lambda: sum(each.name() == "sh" for each in notebook.children(recursive=True)) == 2)
            descendants = notebook.children(recursive=True)
            assert list(tmp_path.iterdir())
            for each in notebook.children() if victim == "compilers" else ():
                each.kill()
        finally:
            notebook.kill()
    assert eventually(lambda: not list(tmp_path.iterdir()) and not any(map(is_alive, descendants)))


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def test_stop_ends_the_compiles_of_a_sweep(compiled):
    stop = lambda: os.kill(os.getpid(), signal.SIGINT)  # noqa: E731
    with pytest.raises(KeyboardInterrupt), once(both_are_busy, stop):
        cudamagic.run(fresh("V", ENDLESS), device="cpu", tune={"V": [1, 2]})
    for thread in threading.enumerate():
        if thread.name.startswith("cudamagic-tune"):
            thread.join(30)
            assert not thread.is_alive()
    assert compiled(fresh()).cubin


def test_a_forked_child_leaves_the_compilers_to_its_parent(compiled):
    compiled(fresh())
    ours = children()
    if not (child := os.fork()):
        os._exit(int(any(children())))
    assert os.waitpid(child, 0)[1] == 0
    assert compiled(fresh()).cubin and children() == ours
