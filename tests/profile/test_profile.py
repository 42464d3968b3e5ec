import json
from pathlib import Path

import numpy as np
import pytest
from compilers import needs_nvcc

import cudamagic

FOLDER = Path(__file__).parent
NCU = json.loads((FOLDER / "counted_by_ncu.json").read_text())  # benchmarks/profile_against_ncu.py --record


def profile_of(body, grid=1, block=32, *, before="", device="cpu", **arrays):
    """The first line of `body` is line 1."""
    arrays = {"x": np.zeros(4096, "f4"), "y": np.zeros(4096, "f4")} | arrays
    source = f"{before} __global__ void k(float* x, float* y) {{ int t = threadIdx.x; {body}\n}}"
    report = cudamagic.run(source, arrays, grid=grid, block=block, device=device, profile=True)
    report.raise_for_errors()
    (profile,) = report.profiles
    return profile


def by_line(profile, *names):
    counts = {line.line: tuple(getattr(line, name) for name in names) for line in profile.lines}
    return {line: each for line, each in counts.items() if any(each)}


def traffic(profile):
    return by_line(profile, "global_requests", "sectors", "ideal_sectors")


@pytest.fixture(scope="module")
def patterns():
    launches = "".join(f"{name}<<<dim3(8, 8), dim3(32, 8)>>>(a, b, 256);\n" for name in NCU)
    arrays = {name: np.zeros(256 * 256, "f4") for name in "ab"}
    source = (FOLDER / "patterns.cu").read_text() + launches
    report = cudamagic.run(source, arrays, device="cpu", profile=True, sanitize=False)
    report.raise_for_errors()
    return {profile.kernel: profile for profile in report.profiles}


@pytest.mark.parametrize("kernel", NCU)
def test_counts_are_nsight_computes(patterns, kernel):
    profile = patterns[kernel]
    totals = {name: sum(getattr(line, name) for line in profile.lines) for name in NCU[kernel]}
    assert {name: total * profile.blocks / profile.blocks_counted for name, total in totals.items()} == NCU[kernel]
    assert profile.totals.global_bytes == 32 * NCU[kernel]["sectors"]


def test_sectors_against_the_ideal_by_line(device):
    body = "float a = x[t];\n float b = x[t * 8];\n float c = x[0];\n y[t + 1] = a + b + c;"
    profile = profile_of(body, device=device)
    assert traffic(profile) == {1: (1, 4, 4), 2: (1, 32, 4), 3: (1, 1, 1), 4: (1, 5, 4)}
    assert (profile.kernel, profile.blocks_counted, profile.blocks, profile.cut_short) == ("k", 1, 1, False)


def test_fields_of_a_vector_are_one_access_and_neighbouring_scalars_are_not():
    fields = "const float4& v = ((float4*)x)[t]; float s = v.x;\n s += v.y;\n s += v.z + v.w;\n"
    scalars = "y[2 * t] = s;\n y[2 * t + 1] = s;"
    assert traffic(profile_of(fields + scalars)) == {1: (1, 16, 16), 4: (1, 8, 4), 5: (1, 8, 4)}


def test_a_partial_warp_is_a_request():
    assert traffic(profile_of("y[t] = 1;", block=40)) == {1: (2, 5, 5)}


def test_a_view_into_another_argument_keeps_its_place_in_the_sector():
    whole = np.zeros(64, "f4")
    assert traffic(profile_of("float a = y[t];\n x[t] = 0 * a;", x=whole, y=whole[33:][:31], block=16))[1] == (1, 3, 2)


def test_divergence_is_within_a_warp():
    body = "if (t % 2) y[t] = 1;\n if (t < 32) y[t] = 2;\n if (t < 40) y[t] = 3;"
    assert by_line(profile_of(body, block=64), "branches", "divergent_branches") == {1: (2, 2), 2: (2, 0), 3: (2, 1)}


def test_lanes_meet_again_after_a_loop_of_uneven_length():
    profile = profile_of("for (int j = 0; j < t % 4; ++j)\n x[j * 32 + t] = 1;\n y[t] = 2;")
    assert by_line(profile, "global_requests") == {2: (3,), 3: (1,)}
    assert by_line(profile, "branches", "divergent_branches") == {1: (4, 3)}


def test_lanes_meet_again_around_a_recursive_function():
    before = "__device__ float sum(float* p, int n) { return n ? *p + sum(p + 32, n - 1) : 0; }"
    profile = profile_of("\n if (t % 2) y[t] = 1;\n float s = sum(x + t, 3);\n y[t] = s;", before=before)
    assert traffic(profile) == {1: (3, 12, 12), 2: (1, 4, 2), 4: (1, 4, 4)}


def test_library_code_counts_for_the_calling_line_and_its_branches_do_not():
    profile = profile_of("float s = sinf(1e9f * t) + tgammaf(t - 9.5f);\n atomicAdd(&y[t * 2], s);")
    assert traffic(profile) == {2: (1, 8, 4)}
    assert by_line(profile, "branches") == {}


def test_constant_and_local_memory_are_not_global_traffic():
    body = "float own[4] = {1, 2, 3, 4}; float a = table[t % 8] + own[t % 4];\n y[t] = a;"
    assert traffic(profile_of(body, before="__constant__ float table[8];")) == {2: (1, 4, 4)}


def test_a_large_launch_is_sampled_across_the_grid():
    body = "for (int j = 0; j < 8; ++j)\n t += x[t * (8 - blockIdx.x % 2 * 7)];\n if (t < 0) *y = 1;"
    profile = profile_of(body, grid=4096, block=64)
    assert 100 < profile.blocks_counted < profile.blocks == 4096
    requests, sectors, _ = traffic(profile)[2]
    assert requests == 16 * profile.blocks_counted
    assert sectors / requests == pytest.approx((4 + 32) / 2, rel=0.02)


def test_a_long_block_is_cut_short():
    profile = profile_of("float s = 0; for (int j = 0; j < 20000; ++j)\n s += x[t * 2 + j % 8 * 64];\n y[t] = s;")
    requests, sectors, ideal = traffic(profile)[2]
    assert profile.cut_short
    assert (sectors, ideal) == (8 * requests, 4 * requests)
    assert traffic(profile)[3] == (1, 4, 4)


def test_a_loop_of_launches_is_counted_once_for_each_shape():
    source = "__global__ void k(float* x) { x[threadIdx.x] += 1; }\n"
    source += "for (int i = 0; i < 6; ++i) k<<<1, 32 + i / 3 * 32>>>(x);"
    x = np.zeros(64, "f4")
    report = cudamagic.run(source, {"x": x}, device="cpu", profile=True)
    assert [traffic(each) for each in report.profiles] == [{1: (2, 8, 8)}, {1: (4, 16, 16)}]
    assert (x[0], x[-1]) == (6, 3)


def test_a_launch_that_faults_has_no_profile():
    source, values = "__global__ void k(float* x) { x[threadIdx.x] = 1; }", {"x": np.zeros(8, "f4")}
    report = cudamagic.run(source, values, grid=1, block=32, device="cpu", profile=True)
    assert (report.ok, report.profiles) == (False, ())


def test_a_kernel_that_touches_nothing_has_no_lines():
    assert profile_of("").lines == ()


@needs_nvcc
def test_a_whole_program_is_profiled(device):
    program = """__global__ void fill(float* x) {
        x[threadIdx.x * 8] = 1;
    }
    int main() { float* x; cudaMalloc(&x, 1024); fill<<<1, 32>>>(x); return cudaDeviceSynchronize(); }"""
    report = cudamagic.run(program, device=device, profile=True)
    report.raise_for_errors()
    assert [(each.kernel, traffic(each)) for each in report.profiles] == [("fill", {2: (1, 32, 4)})]
