"""What a launch can ask of a real card."""

import numpy as np
import pytest

import cudamagic

pytestmark = pytest.mark.gpu

GROUPS = "#include <cooperative_groups.h>\nnamespace cg = cooperative_groups;\n"


@pytest.fixture(params=[None, True], ids=["plain", "sanitize"])
def run(request):
    def run(source, values, **flags):
        report = cudamagic.run(source, values, device="gpu", timeout=30, sanitize=request.param, **flags)
        assert report.ok, report
        return report

    return run


@pytest.mark.parametrize(("attribute", "cluster"), [("", 4), ("__cluster_dims__(4, 1, 1)", None)])
def test_blocks_of_a_cluster_read_each_others_shared_memory(run, attribute, cluster):
    if cudamagic.run("__global__ void k() {}", device="gpu").device.capability < (9, 0):
        pytest.skip("this card has no clusters")
    x = np.zeros(8, "i4")
    source = f"""{GROUPS}__global__ void {attribute} k(int* x) {{
        __shared__ int mine;
        auto cluster = cg::this_cluster();
        mine = blockIdx.x;
        cluster.sync();
        x[blockIdx.x] = *cluster.map_shared_rank(&mine, (cluster.block_rank() + 1) % 4);
        cluster.sync();
    }}"""
    run(source, {"x": x}, grid=8, block=1, cluster=cluster)
    assert x.tolist() == [1, 2, 3, 0, 5, 6, 7, 4]


def test_cooperative_launch(run):
    x, y = np.zeros((2, 16), "i4")
    source = f"""{GROUPS}__global__ void k(int* x, int* y) {{
        if (!threadIdx.x) x[blockIdx.x] = blockIdx.x;
        cg::this_grid().sync();
        if (!threadIdx.x) y[blockIdx.x] = x[15 - blockIdx.x];
    }}"""
    run(source, {"x": x, "y": y}, grid=16, block=32, cooperative=True)
    assert y.tolist() == list(range(15, -1, -1))


def test_shared_memory_over_48_kib(run):
    x = np.zeros(1, "i4")
    source = "__global__ void k(int* x) { extern __shared__ volatile int s[]; s[15359] = 9; *x = s[15359]; }"
    run(source, {"x": x}, grid=1, block=1, shared=60 << 10)
    assert x[0] == 9


def test_a_launch_that_must_wait_for_an_idle_card_is_still_timed(run):
    """Local memory of a new size makes the driver wait for all queued work, the stopwatch's gate included."""
    x = np.array([7], "i4")
    source = "__global__ void k(int* x) { volatile int big[1000]; big[*x] = 2; *x = big[*x]; }"
    assert run(source, {"x": x}, grid=1, block=1).launches[0].seconds > 0
    assert x[0] == 2


def test_variables_start_afresh(run):
    x = np.zeros(1, "i4")
    source = "__device__ int a = 4; __managed__ int b = 1; __global__ void k(int* x) { *x = ++a + ++b; }"
    for _ in range(2):
        run(source, {"x": x}, grid=1, block=1)
        assert x[0] == 7


def test_the_heap_starts_afresh(run):
    x = np.zeros(1, "i4")
    source = """__global__ void k(int* x) {
        volatile int* p = (int*)malloc(3 << 20);
        if (p) { p[5] = 1; *x += p[5]; }
    }"""
    for _ in range(3):
        run(source, {"x": x}, grid=1, block=1)
    assert x[0] == 3


def test_more_arrays_than_slots_are_kept_for(run):
    values = {f"a{i}": np.full(3, i, "i4") for i in range(70)}
    parameters, sums = ", ".join(f"int* {name}" for name in values), " + ".join(f"{name}[1]" for name in values)
    run(f"__global__ void k({parameters}) {{ a0[2] = {sums}; }}", values, grid=1, block=1)
    assert values["a0"][2] == sum(range(70))


IDIOMS = {
    "carved dynamic shared memory": """extern __shared__ char raw[]; double* a = (double*)raw; int* b = (int*)(a + 32);
        a[i] = 1; b[i] = i; __syncthreads(); x[i] = b[31 - i] + 2 * i - 31 * a[0];""",
    "a pointer past the end": "int* end = x + 32; end[i - 32] = i;",
    "either of two shared arrays": """__shared__ int a[16], b[32]; int* p = i < 16 ? a : b; p[i] = i; x[i] = p[i];""",
    "shared memory in a function": "__shared__ int a[32]; put(a + i, i); x[i] = a[i];",
    "a local array in a function": "int a[3]; put(&a[i % 3], i); x[i] = a[i % 3];",
    "a string literal": """x[i] = i + "abc"[i % 4] - (i % 4 < 3 ? 'a' + i % 4 : 0);""",
    "memcpy and memset": "int a[5]; memset(a, 0, sizeof a); a[4] = i; memcpy(x + i, a + 4, 4);",
    "copies of odd structs": "__shared__ Odd s[32]; Odd o{{}, (char)i}; s[i] = o; Odd t = s[i]; x[i] = t.last;",
    "new and delete": "int* p = new int[2]; p[1] = i; x[i] = p[1]; delete[] p;",
    "a static table": "static int table[32]; table[i] = i; x[i] = table[i];",
    "a guarded load in assembly": """int v = i;
        asm("{ .reg .pred p; setp.gt.s32 p, %0, 99; @p ld.global.s32 %0, [%1]; }"
        : "+r"(v) : "l"(x + 1000)); x[i] = v;""",
    "a 32-bit shared address": """__shared__ int a[32]; unsigned at = __cvta_generic_to_shared(a + i);
        asm volatile("st.shared.s32 [%0], %1;" :: "r"(at), "r"(i) : "memory"); x[i] = a[i];""",
    "atomics on shared memory": """__shared__ unsigned long long a[32]; a[i] = 0; atomicAdd(a + i, i); x[i] = a[i];""",
}


@pytest.mark.parametrize("idiom", IDIOMS)
def test_sanitize_accepts(idiom):
    x = np.zeros(32, "i4")
    source = f"""struct Odd {{ char first[10], last; }};
    __device__ __noinline__ void put(int* p, int v) {{ *p = v; }}
    __global__ void k(int* x) {{ int i = threadIdx.x; {IDIOMS[idiom]} }}"""
    report = cudamagic.run(source, {"x": x}, grid=1, block=32, shared=384, device="gpu", sanitize=True)
    assert report.ok, report
    assert x.tolist() == list(range(32))


def test_library_code_raises_no_false_alarm(run):
    x, total = np.arange(1024, dtype="f4"), np.zeros(1, "f8")
    source = """__constant__ float weights[2] = {1, 1};
    __device__ int depth(int n) { return n ? depth(n - 1) + 1 : 0; }
    __global__ void k(const float* x, double* total) {
        float local[4];
        for (int i = 0; i < 4; ++i) local[i] = __ldg(x + threadIdx.x) * weights[i % 2];
        atomicAdd(total, local[threadIdx.x % 4] + depth(2) + (sin(x[threadIdx.x] * 1e9) > 2));
    }"""
    run(source, {"x": x, "total": total}, grid=1, block=1024)
    assert total[0] == x.sum() + 2048


def test_instructions_of_one_architecture(run):
    if cudamagic.run("", device="gpu").device.capability != (9, 0):
        pytest.skip("wgmma is Hopper's")
    x = np.zeros(128, "i4")
    source = '__global__ void k(int* x) { asm volatile("wgmma.fence.sync.aligned;"); x[threadIdx.x] = 1; }'
    run(source, {"x": x}, grid=1, block=128, compiler_options=["-arch=sm_90a"])
    assert x.all()
