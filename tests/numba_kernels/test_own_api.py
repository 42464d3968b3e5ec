"""After `%cuda_enable numba`, code that was written for Numba runs unedited, and is checked."""

import subprocess
import sys
import textwrap
import types

import numpy as np
import pytest

import cudamagic
from cudamagic.arguments.views import view_of

BUMP = """
    @cuda.jit
    def bump(x):
        i = cuda.grid(1)
        if i < x.size:
            x[i] += 1
"""


@pytest.fixture
def plain(notebook, device, capsys):
    """Runs a cell with the switch on, and returns all that it showed. It must fail with the code `fails`, if given."""

    def run(text, fails=None):
        capsys.readouterr()
        result = notebook.run_cell(textwrap.dedent(text), store_history=True)
        shown = "".join(capsys.readouterr())
        if fails is None:
            assert result.success, shown
        else:
            assert fails in [each.code for each in getattr(result.error_in_exec, "diagnostics", ())], shown
        return shown

    run(f"%cuda_enable numba --device {device}\nimport math\nfrom numba import cuda, float32, guvectorize, vectorize")
    yield run
    cudamagic.enable("numba", "off")


def test_device_arrays_streams_and_events(plain, names):
    assert plain(BUMP + "    d = cuda.to_device(np.zeros(100, 'f4'))\n    bump[4, 32](d)") == ""
    shown = plain("""
        start, end, stream = cuda.event(), cuda.event(), cuda.stream()
        host, kept = cuda.pinned_array(100, np.float32), np.zeros(100, "f4")
        start.record(stream)
        bump.forall(d.size, stream=stream)(d)
        bump.forall(0)(d)
        bump[1, 32, stream](d[90:])
        bump[4, 32](cuda.In(kept))
        end.record(stream)
        end.synchronize()
        with stream.auto_synchronize():
            d.copy_to_host(host, stream=stream)
        twin = cuda.device_array_like(d)
        twin.copy_to_device(d)
        cuda.synchronize()
        %timeit -q -n2 -r1 bump[4, 32](twin)
        %cuda_launch --quiet bump<<<4, 32>>>(twin)
        card = cuda.get_current_device()
        facts = cuda.is_available(), card.WARP_SIZE, card.MAX_THREADS_PER_BLOCK, len(cuda.gpus) > 0, twin[0], kept[0]
    """)
    assert shown == ""
    assert names["host"].tolist() == [2] * 90 + [3] * 10
    assert names["facts"] == (True, 32, 1024, True, 5, 0)
    assert (
        0 < names["start"].elapsed_time(names["end"]) == names["cuda"].event_elapsed_time(names["start"], names["end"])
    )
    plain("%%cuda_launch\n__global__ void negate(float* x) { x[threadIdx.x] *= -1; }\nnegate<<<1, 100>>>(twin);")
    assert names["twin"][99] == -6
    with pytest.raises(TypeError, match="incompatible dtype"):
        names["d"].copy_to_host(np.zeros(100))
    with pytest.raises(ValueError, match="contiguous"):
        names["cuda"].to_device(np.zeros(8)[::2])


def test_mistakes_fail_the_cell_at_their_line(plain, names):
    plain(BUMP + "    d = cuda.to_device(np.zeros(100, 'f4'))")
    shown = plain("pass\nbump[1, (64, 64)](d)", fails="block-too-large")
    assert "2 | bump[1, (64, 64)](d)" in shown
    assert "Traceback" not in shown
    assert "math.ceil" in plain("bump[np.ceil(100 / 32), 32](d)", fails="numba-launch")
    assert "come fourth" in plain("bump[4, 32, 128](d)", fails="numba-launch")
    assert plain("for _ in range(3): bump[1, 32](d)").count("warning[grid-too-small]") == 1
    shown = plain("bump[4, 32](cuda.device_array_like(d))")
    assert "warning[unset-memory]" in shown
    assert "cuda.to_device" in shown
    racy = "@cuda.jit\ndef count(x):\n    x[0] += 1\ncount[2, 64](d)"
    shown = plain(racy, fails="race")
    assert "x[0] += 1" in shown
    assert "%cuda_enable numba --allow race" in shown
    assert names["d"].copy_to_host()[1:].tolist() == [3] * 31 + [0] * 68


def test_signatures_convert_and_choose(plain, names):
    plain("""
        @cuda.jit("int32(int32)", device=True)
        def half(n):
            return n / 2
        @cuda.jit(["void(int32[:], int32)", "void(float32[:], float32)"])
        def store(x, n):
            x[0], x[1] = half(5), n
        x = np.zeros(2, "f4")
        store[1, 1](x, 0.5)
    """)
    assert names["x"].tolist() == [2, 0.5]
    assert "signature" in plain("store[1, 1](np.zeros(2), 1)", fails="numba-launch")


def test_a_kernel_tells_of_its_compiled_forms(plain, names):
    shown = plain("""
        import enum
        Side = enum.IntEnum("Side", "left right")
        @cuda.jit
        def mark(row, side, days):
            tile = cuda.shared.array(8, float32)
            tile[cuda.threadIdx.x] = side == Side.right
            cuda.syncthreads()
            row.value, row.days = tile[row.index], days
        rows = np.zeros(2, np.dtype([("index", "i4"), ("value", "f4"), ("days", "m8[D]")], align=True))
        arguments = rows[1], Side.right, np.timedelta64(3, "D")
        mark[1, 1](*arguments)
        mark.inspect_types()
        @cuda.jit("void(float32[:])")
        def clear(x):
            x[0] = 0
    """)
    assert [(row["value"], row["days"].item().days) for row in names["rows"]] == [(0, 0), (1, 3)]
    assert "array(float32, 1d, C)" in shown
    mark = names["mark"]
    assert "bar.sync" in mark.inspect_asm(mark.signatures[0])
    assert list(mark.get_shared_mem_per_block().values()) == [32]
    assert 0 < names["clear"].get_regs_per_thread() < 32
    assert names["clear"].specialize(np.zeros(3, "f4")).get_shared_mem_per_block() == 0


def test_ufuncs_reductions_and_random_states(plain, names):
    shown = plain("""
        from numba.cuda.random import create_xoroshiro128p_states, xoroshiro128p_uniform_float32
        @vectorize(["float32(float32, float32)"], target="cuda")
        def add(a, b):
            return a + b
        @guvectorize(["(float32[:], float32, float32[:])"], "(n),()->()", target="cuda")
        def scaled_sum(row, scale, out):
            out[0] = 0
            for value in row:
                out[0] += scale * value
        @cuda.reduce
        def total(a, b):
            return a + b
        @cuda.jit
        def draw(states, out):
            out[cuda.grid(1)] = xoroshiro128p_uniform_float32(states, cuda.grid(1))
        x, drawn = np.arange(300, dtype="f4"), np.zeros(32, "f4")
        d = cuda.to_device(x)
        sums = add(x.reshape(3, 100), x[:100]), add(d, cuda.to_device(x[1:2])).copy_to_host()
        rows = scaled_sum(d.reshape(3, 100), np.float32(2)).copy_to_host()
        totals = total(d), total(x, init=1), add.reduce(x[:5])
        states = create_xoroshiro128p_states(32, seed=1)
        draw[1, 32](states, drawn)
        again = create_xoroshiro128p_states(32, seed=1).copy_to_host()
        expected = [xoroshiro128p_uniform_float32(again, i) for i in range(32)]
    """)
    x = names["x"]
    assert shown == ""
    np.testing.assert_array_equal(names["sums"][0], x.reshape(3, 100) + x[:100])
    np.testing.assert_array_equal(names["sums"][1], x + 1)
    np.testing.assert_array_equal(names["rows"], 2 * x.reshape(3, 100).sum(1))
    assert names["totals"] == (44850, 44851, 10)
    assert names["drawn"].tolist() == names["expected"]
    assert (names["states"].copy_to_host() == names["again"]).all()


def test_the_grid_can_synchronise(plain, names):
    plain("""
        @cuda.jit
        def reverse(x, y):
            i = cuda.grid(1)
            x[i] = i
            cuda.cg.this_grid().sync()
            y[i] = x[x.size - 1 - i]
        x, y = np.zeros(96), np.zeros(96)
        reverse[3, 32](x, y)
    """)
    assert names["y"].tolist() == list(range(95, -1, -1))


def test_stop_loses_no_array_in_silence(plain, notebook, device):
    plain("""
        import os, signal, threading
        @cuda.jit
        def spin(x, rounds):
            for _ in range(rounds):
                cuda.atomic.add(x, 0, 1)
        d = cuda.to_device(np.zeros(1))
        spin[1, 1](d, 1)
    """)
    stopped = notebook.run_cell(
        "threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start(); spin[1, 1](d, 2**40)"
    )
    assert isinstance(stopped.error_in_exec, KeyboardInterrupt)
    shown = plain("print(d.copy_to_host())")
    assert shown == "[1.]\n" or (device == "gpu" and "warning[partly-written]" in shown)


def test_a_script_in_a_shell_line_has_the_switch_too(plain, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(f"import numpy\nfrom numba import cuda\n{textwrap.dedent(BUMP)}bump[1, 2000](numpy.ones(1))")
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert "error[block-too-large]" in done.stderr


def test_a_broadcast_array_of_numbas_keeps_its_strides():
    interface = {"shape": (300,), "strides": None, "data": (4096, False), "typestr": "<f4", "version": 3}
    array = types.SimpleNamespace(__cuda_ndarray__=True, __cuda_array_interface__=interface, strides=(0,))
    assert view_of(array).data.strides == (0,)


def test_off_restores_numba():
    from numba import cuda

    owners = cuda, type(cuda.jit(lambda: None))
    before = [dict(vars(owner)) for owner in owners], list(sys.meta_path)
    cudamagic.enable("numba", device="cpu:t4")
    cudamagic.enable("numba", device="cpu:t4")
    assert cuda.get_current_device().compute_capability == (7, 5)
    kept = cuda.to_device(np.ones(2))
    cudamagic.enable("numba off")
    assert ([dict(vars(owner)) for owner in owners], sys.meta_path) == before
    assert kept.copy_to_host().tolist() == [1, 1]


@pytest.mark.parametrize(
    ("line", "said"), [("numab", "did you mean numba"), ("numba --grid 3", "--grid"), ("numba --allow rase", "race")]
)
def test_a_wrong_line_turns_nothing_on(notebook, capsys, line, said):
    assert said in str(notebook.run_cell(f"%cuda_enable {line}").error_in_exec)
    notebook.run_cell("%cuda_enable")
    assert "numba is off" in capsys.readouterr().out


def test_a_numba_that_does_not_fit_is_named(monkeypatch):
    from numba.cuda import vectorizers

    from cudamagic.frontends.numba import internals

    internals.require_fit.cache_clear()
    monkeypatch.delattr(vectorizers, "CUDAUFuncMechanism")
    with pytest.raises(cudamagic.CudaMagicError, match=r"does not fit.*CUDAUFuncMechanism.*numba \d"):
        cudamagic.enable("numba")


def test_numba_cuda_mlir_is_refused_by_name(plain, notebook, monkeypatch):
    assert "from numba import cuda" in str(notebook.run_cell("from numba_cuda_mlir import cuda").error_in_exec)
    kind = type("MLIRDispatcher", (), {"__getitem__": print, "forall": print})
    monkeypatch.setitem(sys.modules, "numba_cuda_mlir.descriptor", types.SimpleNamespace(MLIRDispatcher=kind))
    notebook.user_ns["kernel"] = kind()
    for launch in ("%cuda_enable numba\nkernel[1, 1]()", "%cuda_launch kernel<<<1, 1>>>()"):
        assert "numba-cuda-mlir" in plain(launch, fails="numba-unavailable")


def test_with_no_gpu_numbas_error_names_the_switch(notebook, capsys):
    if not notebook.run_cell("from numba import cuda\ncuda.to_device(np.ones(2))").error_in_exec:
        pytest.skip("Numba has a GPU")
    assert capsys.readouterr().err.count("%cuda_enable numba first") == 1
