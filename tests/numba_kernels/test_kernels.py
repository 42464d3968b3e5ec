"""Correct kernels give NumPy's answers, and no warning."""

import numpy as np
import pytest

SAXPY = """
    @cuda.jit
    def saxpy(a, x, y):
        i = cuda.grid(1)
        if i < x.size:
            y[i] += a * x[i]
    x, y = np.arange(1000, dtype="f4"), np.zeros(1000, "f4")
"""


def assert_quiet(report):
    assert [str(found) for found in report.diagnostics if found.severity != "note"] == []
    assert report.launches[0].ran


def test_every_way_to_write_a_launch(cell, names):
    cell(SAXPY)
    launches = [
        "saxpy<<<(x.size + 255) // 256, 256>>>(2.0, x, y)",
        "saxpy << <(4, 1), dim3(256), 0, 0>> >(2.0, *(x, y));",
        "saxpy[math.ceil(len(x) / 256), 256](2.0, x, y)",
        "saxpy --size x.size --args (2.0, x, y)",
        "--sanitize saxpy<<<4, 256>>>(2.0, x, y)",
    ]
    for launch in launches:
        assert_quiet(cell(f"%cuda_launch {launch}"))
    np.testing.assert_array_equal(names["y"], 2 * len(launches) * names["x"])


@pytest.mark.parametrize("flags", ["", "--sanitize"])
def test_tiled_matmul_with_a_device_function_and_a_transposed_view(cell, names, flags):
    report = cell(f"""
        TILE = 8
        @cuda.jit(device=True)
        def element(m, row, column):
            return m[row, column] if row < m.shape[0] and column < m.shape[1] else 0
        @cuda.jit
        def matmul(a, b, c):
            left = cuda.shared.array((TILE, TILE), float32)
            right = cuda.shared.array(shape=(TILE, TILE), dtype=float32)
            column, row = cuda.grid(2)
            tx, ty = cuda.threadIdx.x, cuda.threadIdx.y
            total = 0.0
            for start in range(0, a.shape[1], TILE):
                left[ty, tx] = element(a, row, start + tx)
                right[ty, tx] = element(b, start + ty, column)
                cuda.syncthreads()
                for k in range(TILE):
                    total += left[ty, k] * right[k, tx]
                cuda.syncthreads()
            if row < c.shape[0] and column < c.shape[1]:
                c[row, column] = total
        a = np.random.default_rng(0).random((20, 13), "f4")
        c = np.zeros((20, 20), "f4")
        %cuda_launch {flags} matmul<<<(3, 3), (TILE, TILE)>>>(a, a.T, c)
    """)
    assert_quiet(report)
    assert report.kernels[0].static_shared == 512
    np.testing.assert_allclose(names["c"], names["a"] @ names["a"].T, rtol=1e-5)


def test_atomics_shuffles_dynamic_shared_memory_and_print(cell, names):
    report = cell("""
        @cuda.jit
        def survey(x, counts, largest, total):
            own = cuda.shared.array(0, int32)
            t = cuda.threadIdx.x
            if t < 4:
                own[t] = 0
            cuda.syncthreads()
            value = x[cuda.grid(1)]
            cuda.atomic.add(own, value % 4, 1)
            cuda.atomic.max(largest, (0, -1), math.sqrt(value))
            for step in (16, 8, 4, 2, 1):
                value += cuda.shfl_down_sync(0xFFFFFFFF, value, step)
            if cuda.laneid == 0:
                cuda.atomic.add(total, 0, value)
            cuda.syncthreads()
            if t < 4:
                cuda.atomic.add(counts, t, own[t])
            if cuda.grid(1) == 70:
                print("thread", t, 0.5)
        x, counts, largest, total = np.arange(128), np.zeros(4, "i4"), np.zeros((1, 2)), np.zeros(1)
        %cuda_launch --sanitize survey<<<2, 64, 16>>>(x, counts, largest, total)
    """)
    assert_quiet(report)
    assert (names["counts"].tolist(), names["total"][0]) == ([32] * 4, 8128)
    assert names["largest"].tolist() == [[0, np.sqrt(127)]]
    assert report.printed == "thread 6 0.500000\n"


def test_scalars_tuples_records_and_slices(cell, names):
    report = cell("""
        @cuda.jit
        def gather(flag, small, z, pair, single, points, grid, out):
            out[0], out[1], out[2] = flag, min(small, 0), max(z.imag, 1, 0)
            out[3], out[4] = pair[0] + pair[1][-1], single
            out[5] = points[1].mass + grid[1, -1] + grid[0, 3:].size + grid[1][0]
        points = np.array([(1, 0.5), (2, 0.25)], np.dtype([("id", "i2"), ("mass", "f8")], align=True))
        grid, out = np.broadcast_to(np.arange(3), (2, 3)), np.zeros(6)
        small, single = np.int8(-3), np.float32(0.5)
        %cuda_launch --sanitize gather<<<1, 1>>>(True, small, 2j, (2**40, np.ones(2)), single, points, grid, out)
    """)
    assert_quiet(report)
    assert names["out"].tolist() == [1, -3, 2, 2**40 + 1, 0.5, 2.25]


def test_an_edit_of_a_global_or_a_device_function_is_never_stale(cell, names):
    cell("""
        factor, x = 2, np.zeros(1)
        @cuda.jit(device=True)
        def value(): return factor
        @cuda.jit
        def store(x): x[0] = value()
    """)
    for edit, expected in [("", 2), ("factor = 3", 3), ("value = cuda.jit(device=True)(lambda: -factor)", -3)]:
        assert_quiet(cell(f"{edit}\n%cuda_launch store<<<1, 1>>>(x)"))
        assert names["x"][0] == expected
    assert not names["store"].overloads
    assert not names["value"].overloads


@pytest.mark.parametrize(
    ("read", "edit"),
    [
        ("app.settings.units.SCALE", "units.SCALE = 3"),
        ("app.settings.units.TABLE[0]", "units.TABLE[0] = 3"),
        ("app.settings.units.on_device()", "units.SCALE = 3"),
        ("app.settings.units.on_host()", "units.SCALE = 3"),
        ("of(units)", "units.SCALE = 3"),
        ("enclosed()", "change(3)"),
        ("pair.a", "pair = collections.namedtuple('Pair', 'b a')(2, 3)"),
    ],
)
def test_whatever_numba_compiles_in_is_read_again(cell, names, read, edit):
    cell(f"""
        import collections, numba, types
        app, settings, units = map(types.ModuleType, ["app", "settings", "units"])
        app.settings, settings.units, units.app = settings, units, app
        units.SCALE, units.TABLE = 2, np.array([2])
        units.on_device = cuda.jit(device=True)(eval("lambda: SCALE", vars(units)))
        units.on_host = numba.njit(eval("lambda: SCALE", vars(units)))
        of = cuda.jit(device=True)(lambda module: module.SCALE)
        pair, x = collections.namedtuple("Pair", "a b")(2, 3), np.zeros(1)
        def make(value):
            def change(to):
                nonlocal value
                value = to
            return cuda.jit(device=True)(lambda: value), change
        enclosed, change = make(2)
        @cuda.jit
        def store(x): x[0] = {read}
    """)
    for line, expected in [("", 2), (edit, 3)]:
        assert_quiet(cell(f"{line}\n%cuda_launch store<<<1, 1>>>(x)"))
        assert names["x"][0] == expected


def test_of_two_kernels_with_one_name_the_later_is_launched(cell, names, notebook):
    in_python = "@cuda.jit\ndef mark(x): x[0] = 1\nx = np.zeros(1)"
    for definition, expected in [(in_python, 1), ("%%cuda_launch\n__global__ void mark(double* x) { *x = 2; }", 2)] * 2:
        notebook.run_cell(definition, store_history=True).raise_error()
        for flags in ("", "--tune B=[1]"):
            assert_quiet(cell(f"B = 1; x[0] = 0\n%cuda_launch {flags} mark<<<1, B>>>(x)"))
            assert names["x"][0] == expected


def test_a_name_in_the_launch_can_be_tuned(cell):
    report = cell(SAXPY + "    %cuda_launch --tune B=[128,2048] saxpy<<<2048 // B, B>>>(2.0, x, y)")
    assert (report.ok, len(report.tuning), report.launches[0].block.x) == (True, 2, 128)


def test_ptx_stands_beside_the_python(cell):
    cell(SAXPY)
    report = cell("%cuda_launch --ptx --expect y=2*x saxpy<<<4, 256>>>(2.0, x, y)")
    assert_quiet(report)
    assert {line for line, text in report.listings[0].runs if "st.global" in text} == {5}
    assert "y[i] += a * x[i]" in str(report)


@pytest.mark.gpu
def test_numbas_own_device_arrays_and_signatures(notebook, names):
    notebook.run_cell("from numba import cuda\nx = cuda.to_device(np.ones((4, 8), 'f4'))").raise_error()
    notebook.run_cell("@cuda.jit('void(float32[:, :], int32)')\ndef add(x, n): x[cuda.grid(2)] += n").raise_error()
    notebook.run_cell("%cuda_launch --device gpu add<<<1, (4, 8)>>>(x, 2)").raise_error()
    notebook.run_cell("add[1, (4, 8)](x, 1)").raise_error()
    assert (names["x"].copy_to_host() == 4).all()
    notebook.run_cell("%cuda_launch -o report --device gpu add<<<1, (4, 8)>>>(np.ones((4, 8)), 2)")
    assert "the kernel's signature" in names["report"].diagnostics[0].message
