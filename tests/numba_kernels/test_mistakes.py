import functools
import os
import subprocess
import sys

import pytest

from cudamagic.frontends.numba import building, failures

FILL = """
    @cuda.jit
    def fill(data):
        i = cuda.grid(1)
        if i < data.size:
            data[i] = 1
    x = np.zeros(100, "f4")
"""


def only(report):
    (found,) = [each for each in report.diagnostics if each.severity != "note"]
    return found


def quoted(report, found):
    (line,) = {line for each in report.sources if each.name == found.file and (line := each.line(found.line))}
    return line.strip()


def test_launches_are_checked_and_mended_in_python(cell, names):
    cell(FILL + "    def plain(data): pass")
    for launch, code, words in [
        ("fill<<<(8, 8), (33, 33)>>>(x)", "block-too-large", "fill<<<(33, 33), (8, 8)>>>"),
        ("fill[(8, 8), (33, 33)](x)", "block-too-large", "fill[(33, 33), (8, 8)]"),
        ("fill<<<x.size / 32, 32>>>(x)", "size-not-whole", "(x.size + 31) // 32"),
        ("fill<<<1 // 0, 32>>>(x)", "bad-expression", "the grid size 1 // 0 raised"),
        ("fill<<<4, 32>>>(x, 1)", "wrong-argument-count", "fill(data)"),
        ("fill<<<4, 32>>>(xx)", "unknown-name", "did you mean x?"),
        ("fill<<<4, 32>>>([1, 2])", "numba-launch", "np.array([1, 2])"),
        ("fill<<<4, 32>>>(x, 2.0f)", "numba-launch", "are Python"),
        ("plain<<<4, 32>>>(x)", "numba-launch", "put @cuda.jit above it"),
        ("fill(x)", "numba-launch", "fill<<<grid, block>>>"),
        ("fill<<<4, 32>>>(x); fill<<<4, 32>>>(x)", "numba-launch", "nothing can follow"),
        ("fill<<<4, 32>>>(np.broadcast_to(x, 100))", "numba-error", "read-only"),
        ("fill<<<4, 32>>>(np.array(['a']))", "numba-error", "setitem"),
    ]:
        found = only(cell(f"%cuda_launch {launch}"))
        assert (found.code, words in str(found)) == (code, True), str(found)
    assert not names["x"].any()
    assert "4 elements" in only(cell("%cuda_launch fill<<<x.size // 32, 32>>>(x)")).message


def test_a_fault_is_at_its_python_line_in_the_cell_that_defined_it(cell, names):
    cell("@cuda.jit(device=True)\ndef put(to, i):\n    to[i] = 1\nx = np.zeros(100, 'f4')")
    defining = f"In[{len(names['In']) - 1}]"
    report = cell("@cuda.jit\ndef k(data): put(data, cuda.grid(1))\n%cuda_launch --sanitize k<<<1, 128>>>(x)")
    found = only(report)
    assert (found.code, found.file, found.line, quoted(report, found)) == ("out-of-bounds", defining, 3, "to[i] = 1")
    assert "data[1" in found.message
    assert not names["x"].any()


@pytest.mark.parametrize(
    ("line", "flags", "code", "words"),
    [
        ("m[0, t] = 1", "", "out-of-bounds", "outside axis 1 of m:"),
        ("m[0, np.uint32(t)] = 1", "", "out-of-bounds", "outside axis 1 of m:"),
        ("m[0][t] = 1", "", "out-of-bounds", "outside axis 0 of a view of m: thread (4, 0, 0)"),
        ("m[1][-1 - t] = 1", "", "out-of-bounds", "outside axis 0 of a view of m: thread (4, 0, 0)"),
        ("m[t, 0] = m[:4, 1][np.uint64(t)]", "", "out-of-bounds", "outside axis 0 of a view of m:"),
        ("m.T[t, 0] = 1", "", "out-of-bounds", "outside axis 0 of a view of m:"),
        ("top = m[:4]; top[t, 0] = 1", "", "out-of-bounds", "outside axis 0 of top:"),
        ("row = m[0]; cuda.atomic.add(row, t, 1)", "", "out-of-bounds", "outside axis 0 of row:"),
        ("for row in m[:2]: m[4, 0] = row[t]", "", "out-of-bounds", "outside axis 0 of row:"),
        ("s = cuda.shared.array((2, 4), float32); s[0][t] = 1", "", "out-of-bounds", "axis 0 of a view of s:"),
        ("own = cuda.local.array(2, float32); own[2] = 1", "", "out-of-bounds", "outside axis 0 of own:"),
        ("m[t + 1, 1] = 1", "", "out-of-bounds", "m[5, 1], but m (here image) has shape (5, 4)"),
        ("assert t < 4", "", "assertion-failed", "assert t < 4 failed on line 4"),
        ("m[0, 0] = float32(t) // 1 + math.floor('a')", "", "numba-error", "floor"),
        ("m[t / 2, 0] = 1", "", "numba-error", "divide with //"),
        ("m[t, 0] = helper(t)", "", "numba-error", "put @cuda.jit(device=True) above helper"),
        ("m[t, 0] = np.zeros(3)[0]", "", "numba-error", "cannot allocate"),
        ("for i in range(0, 2, t): m[t, i] = 1", "", "assertion-failed", "raised an exception"),
        ("m[t, 0] = absent", "", "numba-error", "absent"),
        ("s = cuda.shared.array(20000, float32); s[t] = 1; m[t, 0] = s[t]", "", "static-shared-too-large", "(s)"),
    ],
)
def test_a_mistake_is_named_at_its_line(cell, line, flags, code, words):
    cell("image = np.zeros((5, 4), 'f4')\ndef helper(t): return t")
    report = cell(
        f"@cuda.jit\ndef k(m):\n    t = cuda.threadIdx.x\n    {line}\n%cuda_launch {flags} k<<<1, 5>>>(image)"
    )
    found = only(report)
    assert (found.code, quoted(report, found)) == (code, line)
    assert words in str(found)


def test_a_view_keeps_its_bounds_wherever_it_goes(cell):
    cell("""
        @cuda.jit(device=True)
        def put(to, i): to[i] = 1
        @cuda.jit
        def either(x, n):
            put(x[:n] if n else x, cuda.grid(1))
        @cuda.jit
        def field(points):
            points[0].at[cuda.grid(1)] = 1
        x, points = np.zeros(8, "f4"), np.zeros(2, [("at", "f4", 3)])
    """)
    assert cell("%cuda_launch either<<<1, 8>>>(x, 0)").ok and cell("%cuda_launch field<<<1, 3>>>(points)").ok
    assert "outside axis 0 of to: thread (7, 0, 0)" in only(cell("%cuda_launch either<<<1, 8>>>(x, 7)")).message
    assert "x[8]" in only(cell("%cuda_launch either<<<1, 9>>>(x, 0)")).message
    assert "outside axis 0 of a view of points" in only(cell("%cuda_launch field<<<1, 4>>>(points)")).message


def test_indices_within_views_are_quiet(cell, names):
    report = cell("""
        @cuda.jit
        def k(m, out):
            t = cuda.threadIdx.x
            row = m[t]  # there is none for the last threads, which do not use it
            pool = cuda.shared.array(0, float32)
            first, second = pool[:4], pool[4:].view(np.int32)
            if t >= 4:
                return
            first[t], second[t] = 1, 2
            out[t, 0] = row[-4] + m[4][np.uint8(t)] + m[::-1][4][t] + m[::2, t][2] + m.T[t, 4]
            out[t, 1] = row[4:].size + m[5:][0:][:, t].size + m[1:3][-1, t] + first[t] + second[t]
            out[t][2:][:] = 3
            for value in row[1:]:
                out[t][-1] += value
        m, out = np.ones((5, 4), "f4"), np.zeros((4, 4), "f4")
        %cuda_launch k<<<1, 8, 32>>>(m, out)
    """)
    assert not [each for each in report.diagnostics if each.severity != "note"], str(report)
    assert (names["out"] == [5, 4, 3, 6]).all()


def test_exceptions_under_debug_and_in_a_modules_function_are_not_lost(cell):
    cell("""
        import types
        library = types.ModuleType("library")
        @cuda.jit(device=True)
        def positive(n): assert n > 0
        library.positive = positive
        @cuda.jit(debug=True, opt=False)
        def share(x, n):
            x[0] = 10 // (n - 1)
            library.positive(n)
        x = np.zeros(1)
    """)
    for n, line in [(1, "x[0] = 10 // (n - 1)"), (0, "def positive(n): assert n > 0")]:
        report = cell(f"%cuda_launch share<<<1, 1>>>(x, {n})")
        assert (only(report).code, quoted(report, only(report))) == ("assertion-failed", line)
    assert cell("%cuda_launch share<<<1, 1>>>(x, 3)").ok


@pytest.mark.parametrize("device", ["cpu"])
def test_a_race_is_told_in_python(cell):
    found = only(
        cell("""
        @cuda.jit
        def reverse(x):
            tile = cuda.shared.array((4, 8), float32)
            t = cuda.threadIdx.x
            tile[t // 8, t % 8] = x[t]
            x[t] = tile[3 - t // 8, t % 8]
        %cuda_launch reverse<<<1, 32>>>(np.ones(32, "f4"))
        """)
    )
    assert (found.code, "tile[2, 0]" in found.message, "cuda.syncthreads()" in found.help) == ("race", True, True)


@pytest.mark.parametrize("device", ["cpu"])
def test_an_installation_that_compiles_nothing_is_not_blamed_on_the_kernel(cell, monkeypatch):
    def broken(*given, **named):
        raise AttributeError("module 'numpy' has no attribute 'row_stack'")

    for module in (building, failures):
        monkeypatch.setattr(module, "lower", broken)
    found = only(cell(FILL + "    %cuda_launch fill<<<4, 32>>>(x)"))
    assert (found.code, "row_stack" in found.message, "older NumPy" in found.help) == ("numba-unavailable", True, True)


def test_the_simulator_is_named():
    script = (
        "import cudamagic; from numba import cuda; k = cuda.jit(lambda: None);"
        "print(cudamagic.run('k<<<1, 1>>>()', globals(), device='cpu'))"
    )
    environment = os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True, timeout=60)
    assert "unset NUMBA_ENABLE_CUDASIM" in done.stdout, done.stderr


def test_a_crash_of_nvvm_costs_only_the_cell(cell, names, monkeypatch):
    cell("@cuda.jit\ndef one(x):\n    x[0] = 1\nx = np.zeros(1, 'i4')")
    with monkeypatch.context() as patch:
        patch.setattr(building, "partial", lambda *_, **__: functools.partial(os._exit, 3))
        assert "the compiler ended with status 3" in str(cell("%cuda_launch one<<<1, 1>>>(x)"))
    assert cell("%cuda_launch one<<<1, 1>>>(x)").ok and names["x"][0] == 1


@pytest.mark.parametrize(
    ("comment", "flag", "ok"), [("", "", False), ("", "--allow race", True), ("# cudamagic: allow race", "", True)]
)
def test_a_race_can_be_waived(cell, comment, flag, ok):
    report = cell(f"""
        @cuda.jit
        def claim(x):
            x[0] = cuda.threadIdx.x + 1  {comment}
        x = np.zeros(1, "i4")
        %cuda_launch {flag} claim<<<1, 64>>>(x)
    """)
    assert [found.code for found in report.diagnostics if found.severity != "note"] == ["race"] * (not ok)


@pytest.mark.parametrize(("stored", "codes"), [(8, []), (9, ["unwritten-shared"])])
def test_an_unset_value_counts_only_if_it_is_stored(cell, stored, codes):
    report = cell(f"""
        @cuda.jit
        def double(x, stored):
            tile, t = cuda.shared.array(32, float32), cuda.threadIdx.x
            if t < 8:
                tile[t] = x[t]
            cuda.syncthreads()
            v = 2 * tile[t]
            if t < stored:
                x[t] = v
        x = np.ones(32, "f4")
        %cuda_launch double<<<1, 32>>>(x, {stored})
    """)
    assert [found.code for found in report.diagnostics if found.severity != "note"] == codes


def test_a_math_function_is_judged_as_one_operation(cell, names):
    report = cell("""
        @cuda.jit
        def squash(x, p):
            i = cuda.grid(1)
            p[i] = 1 / (1 + math.exp(x[i]))
            if x[i] < 1:
                p[i] = math.log(x[i])
        x, p = np.full(32, 1000.0), np.ones(32)
        %cuda_launch squash<<<1, 32>>>(x, p)
    """)
    assert not [each for each in report.diagnostics if each.severity != "note"] and not names["p"].any()
    found = only(cell("%cuda_launch squash<<<1, 32>>>(0 * x, p)"))
    assert "log(0) gives infinity" in found.message and "math.log(max(x, 1e-30))" in found.help
