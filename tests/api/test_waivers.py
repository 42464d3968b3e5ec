"""`--allow CODE` and `// cudamagic: allow CODE`, through each front door."""

import numpy as np
import pytest

import cudamagic

KERNEL = """__global__ void k(int* x, int zero) {
    [[maybe_unused]] __shared__ int s[64];
    int t = threadIdx.x;
    %s
    x[64 + t] = 1;
}
"""
LAUNCH = "k<<<1, 64>>>(x, 0);"
FINDINGS = {
    "two writes": ("race", "*x = t + 1;"),
    "a late write": ("race", "s[t] = t; __syncthreads(); s[t] = s[min(t + 1, 63)]; x[t] = s[t];"),
    "unset": ("unwritten-shared", "x[t] = s[t];"),
    "barriers": ("divergent-barrier", "if (t < 32) __syncthreads(); else __syncthreads();"),
    "a mask": ("bad-warp-mask", "x[t] = __shfl_sync(0xffff, t, 0);"),
    "a division": ("division-by-zero", "x[t] = t / zero;"),
}


def run(source, device="cpu", **flags):
    x = np.zeros(128, np.int32)
    report = cudamagic.run(source, {"x": x}, device=device, **flags)
    return [each.code for each in report.diagnostics if each.severity == "error" or each.code == "bad-waiver"], x


@pytest.mark.parametrize(("code", "line"), FINDINGS.values(), ids=FINDINGS)
def test_a_finding_is_waived_by_the_flag_or_by_a_comment(code, line):
    assert run(KERNEL % line + LAUNCH)[0] == [code]
    for text, flags in ((line, {"allow": code}), (f"{line}  // cudamagic: allow {code}", {})):
        codes, x = run(KERNEL % text + LAUNCH, **flags)
        assert not codes and x[64:].all()


@pytest.mark.parametrize("name", ["two writes", "unset"])
def test_a_waiver_holds_on_both_engines_and_for_its_own_run(device, name):
    code, line = FINDINGS[name]
    codes, x = run(KERNEL % line + LAUNCH, device, allow=code)
    assert not codes and x[64:].all()
    assert run(KERNEL % line + LAUNCH, device)[0] == [code]


def test_a_comment_waives_only_its_own_line_and_code():
    waived = "*x = t + 1;  // cudamagic: allow race\n"
    assert run(KERNEL % (waived + "x[1] = t + 1;") + LAUNCH)[0] == ["race"]
    assert run(KERNEL % "x[t] = s[t];  // cudamagic: allow race" + LAUNCH)[0] == ["unwritten-shared"]


@pytest.mark.parametrize("line", range(2))
def test_a_comment_may_stand_at_the_read_or_at_the_use(line):
    lines = ["int v = s[t];", "x[t] = v;"]
    lines[line] += "  // cudamagic: allow unwritten-shared"
    assert not run(KERNEL % "\n".join(lines) + LAUNCH)[0]


def test_a_waived_use_hides_no_other():
    lines = "int v = s[t];\nx[t] = v;  // cudamagic: allow unwritten-shared\nif (v) x[t] = 2;"
    assert run(KERNEL % lines + LAUNCH)[0] == ["unwritten-shared"]


def test_a_bad_access_cannot_be_waived(device):
    assert run(KERNEL % "x[128] = t;" + LAUNCH, device, allow="race")[0] == ["out-of-bounds"]
    assert run(KERNEL % "x[128] = t;" + LAUNCH, device, allow="out-of-bounds")[0] == ["flag-does-not-apply"]
    commented = KERNEL % "x[128] = t;  // cudamagic: allow out-of-bounds"
    assert run(commented + LAUNCH, device)[0] == ["out-of-bounds", "bad-waiver"]


@pytest.mark.parametrize("flags", [{}, {"grid": 1, "block": 64, "args": "x, 0"}], ids=["statements", "flags"])
def test_a_comment_in_a_header_counts(tmp_path, flags):
    for comment, codes in (("// cudamagic: allow race", []), ("", ["race"])):
        (tmp_path / "claim.h").write_text(f"__device__ void claim(int* x) {{ *x = threadIdx.x + 1; }} {comment}\n")
        source = '#include "claim.h"\n' + KERNEL % "claim(x);" + LAUNCH * (not flags)
        x = np.zeros(128, np.int32)
        given = flags | {"args": (x, 0)} if flags else {}
        report = cudamagic.run(source, {"x": x}, device="cpu", include_dirs=str(tmp_path), **given)
        assert [each.code for each in report.diagnostics if each.severity != "note"] == codes


def test_a_compiled_module_takes_both(device):
    x = np.zeros(128, np.int32)
    with pytest.raises(cudamagic.CudaMagicError, match="race"):
        cudamagic.compile(KERNEL % "*x = t + 1;", device=device).k[1, 64](x, 0)
    assert cudamagic.compile(KERNEL % "*x = t + 1;", device=device, allow="race").k[1, 64](x, 0).ok
    assert cudamagic.compile(KERNEL % "*x = t + 1;  // cudamagic: allow race", device=device).k[1, 64](x, 0).ok


def test_a_comment_lasts_into_later_cells(notebook):
    notebook.run_cell("x = np.zeros(128, np.int32)")
    for comment, ok in (("// cudamagic: allow race", True), ("", False)):
        notebook.run_cell("%%cuda_launch --device cpu\n" + KERNEL % f"*x = t + 1; {comment}", store_history=True)
        for launch in (LAUNCH, "k --grid 1 --block 64 --args (x, 0)"):
            assert notebook.run_cell(f"%cuda_launch --device cpu {launch}", store_history=True).success == ok
    assert notebook.run_cell(f"%cuda_launch --device cpu --allow race {LAUNCH}").success


def test_a_sweep_takes_both():
    source = KERNEL % "*x = t + 1; %s" + "k<<<1, B>>>(x, 0);"
    for comment, flags, ok in (("", {}, False), ("", {"allow": "race"}, True), ("// cudamagic: allow race", {}, True)):
        names = {"x": np.zeros(128, np.int32)}
        report = cudamagic.run(source % comment, names, device="cpu", tune={"B": [32, 64]}, **flags)
        assert [row.ok for row in report.tuning] == [ok, ok]
