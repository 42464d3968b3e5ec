"""Statements as ordinary host code: they allocate, ask the device, time themselves and act on results."""

import _thread
import threading

import numpy as np
import pytest

import cudamagic

KERNELS = """\
__global__ void add(float* x, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) x[i] += 1; }
__global__ void halve(float* x) { *x /= 2; }
#define UP cudaMemcpyHostToDevice
#define DOWN cudaMemcpyDeviceToHost
"""
FIRST_LINE = KERNELS.count("\n") + 1
READ = "float h; cudaMemcpy(&h, x, 4, DOWN);"
UNTIL_SMALL = "float h = 1; while (h > LIMIT) { halve<<<1, 1>>>(x); cudaMemcpy(&h, x, 4, DOWN); }"


@pytest.fixture
def x():
    return np.ones(100, "f4")


@pytest.fixture
def run(device, x):
    def run(statements, names=(), **flags):
        return cudamagic.run(KERNELS + statements, {"x": x, **dict(names)}, device=device, **{"timeout": 60, **flags})

    return run


def loud(report):
    return [each for each in report.diagnostics if each.severity != "note"]


CAPTURE = "cudaStream_t s; cudaStreamCreate(&s); cudaStreamBeginCapture(s, cudaStreamCaptureModeGlobal);"
INSTANTIATE = "cudaGraph_t g; cudaGraphExec_t e; cudaStreamEndCapture(s, &g); cudaGraphInstantiate(&e, g, 0);"
SCRATCH_GRAPH = (
    f"float* d; {CAPTURE} cudaMallocAsync(&d, 4, s); cudaMemcpyAsync(d, x, 4, UP, s); halve<<<1, 1, 0, s>>>(d);"
    f"cudaMemcpyAsync(x, d, 4, DOWN, s); cudaFreeAsync(d, s); {INSTANTIATE}"
)

CORRECT = {
    "a graph that allocates and frees": (
        f'{SCRATCH_GRAPH} cudaGraphLaunch(e, s); cudaGraphLaunch(e, s); {READ} printf("%g", h);',
        "0.25",
    ),
    "managed memory through a table that a kernel filled": (
        "__global__ void keep(float** t, float* p) { *t = p; } __global__ void use(float** t) { **t += 7; }"
        "float *m, **t; cudaMallocManaged(&m, 4); cudaMalloc(&t, 8); keep<<<1, 1>>>(t, m); cudaDeviceSynchronize();"
        '*m = 1; use<<<1, 1>>>(t); cudaDeviceSynchronize(); printf("%g", *m);',
        "8",
    ),
    "managed memory through a workspace of bytes": (
        "__global__ void keep(void* w, float* p) { *(float**)w = p; }"
        "__global__ void use(void* w) { **(float**)w = 7; }"
        "void* w; float* m; cudaMalloc(&w, 8); cudaMallocManaged(&m, 4); keep<<<1, 1>>>(w, m); cudaDeviceSynchronize();"
        'use<<<1, 1>>>(w); cudaDeviceSynchronize(); printf("%g", *m);',
        "7",
    ),
    "a long list in managed memory": (
        "struct Node { Node* next; }; Node* head = nullptr;"
        '__global__ void walk(const Node* p) { int n = 0; for (; p; p = p->next) n++; printf("%d", n); }'
        "for (int i = 0; i < 2000; i++) { Node* p; cudaMallocManaged(&p, sizeof *p); p->next = head; head = p; }"
        "walk<<<1, 1>>>(head);",
        "2000",
    ),
    "managed memory through a variable that a kernel set": (
        "__device__ float* kept; __global__ void keep(float* p) { kept = p; } __global__ void use() { *kept += 7; }"
        "float* m; cudaMallocManaged(&m, 4); keep<<<1, 1>>>(m); cudaDeviceSynchronize();"
        '*m = 1; use<<<1, 1>>>(); cudaDeviceSynchronize(); printf("%g", *m);',
        "8",
    ),
    "managed nodes that a kernel links through a struct": (
        "struct Node { int v; Node* next; }; struct Pool { int n; Node* nodes; };"
        "__global__ void join(Pool p) { p.nodes[0].next = p.nodes + 1; p.nodes[1].v = 2; }"
        "Pool p; cudaMallocManaged(&p.nodes, 2 * sizeof(Node)); join<<<1, 1>>>(p); cudaDeviceSynchronize();"
        'printf("%d", p.nodes[0].next->v);',
        "2",
    ),
    "a loop that ends on a result": (
        'float h = 1; int n = 0; for (; h > 0.1f; n++) { halve<<<1, 1>>>(x); cudaMemcpy(&h, x, 4, DOWN); printf("."); }'
        'printf("%d", n);',
        "....4",
    ),
    "copies in and out of the statements' own array": (
        "float h[100], *d; for (int i = 0; i < 100; i++) h[i] = i; cudaMalloc((void**)&d, sizeof h);"
        "cudaMemcpy(d, h, sizeof h, UP); add<<<1, 128>>>(d, 100); cudaMemcpy(h + 1, d + 98, 8, DOWN); cudaFree(d);"
        'printf("%g %g %g", h[0], h[1], h[2]);',
        "0 99 100",
    ),
    "a read among a launch's arguments": (
        "auto count = [&] { float h; cudaMemcpy(&h, x, 4, DOWN); return 99 + int(h); };"
        f'add<<<1, 128>>>(x, count()); {READ} printf("%g", h);',
        "2",
    ),
    "pitched memory": (
        "float h[3][5] = {{1}, {2}, {3}}, *d; size_t pitch; cudaMallocPitch(&d, &pitch, 20, 3);"
        "cudaMemcpy2D(d, pitch, h, 20, 20, 3, UP); halve<<<1, 1>>>(d + 2 * pitch / 4);"
        'cudaMemcpy2D(h, 20, d, pitch, 20, 3, DOWN); printf("%g %g", h[1][0], h[2][0]);',
        "2 1.5",
    ),
    "managed memory": (
        "float* m; cudaMallocManaged(&m, 400); for (int i = 0; i < 100; i++) m[i] = i;"
        "for (int i = 0; i < 3; i++) { add<<<1, 128>>>(m, 100); add<<<1, 128>>>(m, 100);"
        "cudaDeviceSynchronize(); m[7] *= 2; }"
        'printf("%g %g", m[7], m[99]); cudaFree(m);',
        "84 105",
    ),
    "managed memory that the host fills while a kernel has another": (
        "float *a, *b; cudaMallocManaged(&a, 4); cudaMallocManaged(&b, 4); *a = 8; halve<<<1, 1>>>(a); *b = 6;"
        'halve<<<1, 1>>>(b); cudaDeviceSynchronize(); printf("%g %g", *a, *b);',
        "4 3",
    ),
    "a managed struct that points to managed memory": (
        "struct List { float* items; int n; };\n__global__ void push(List* list) { list->items[list->n++] = 5; }\n"
        "List* list; cudaMallocManaged(&list, sizeof *list); cudaMallocManaged(&list->items, 8); list->n = 1;"
        'push<<<1, 1>>>(list); cudaDeviceSynchronize(); printf("%d %g", list->n, list->items[1]);'
        "cudaFree(list->items);",
        "2 5",
    ),
    "a table of pointers, there and back": (
        "__global__ void turn(float** rows) { float* first = rows[0]; rows[0] = rows[1];"
        "rows[1] = first; *first = 7; }\n"
        "float *rows[2] = {0, x}, **table; cudaMalloc(&rows[0], 4); cudaMalloc(&table, 16);"
        "cudaMemcpy(table, rows, 16, UP);"
        "turn<<<1, 1>>>(table); cudaMemcpy(rows, table, 16, DOWN); float h; cudaMemcpy(&h, rows[1], 4, DOWN);"
        'printf("%d %g", rows[0] == x, h); cudaFree(rows[1]);',
        "1 7",
    ),
    "pinned memory and streams": (
        "float *p, *d; cudaMallocHost(&p, 8); cudaMalloc(&d, 8); p[0] = 2, p[1] = 4; cudaStream_t streams[2];"
        "for (int i = 0; i < 2; i++) { cudaStreamCreateWithFlags(streams + i, cudaStreamNonBlocking);"
        "cudaMemcpyAsync(d + i, p + i, 4, UP, streams[i]); halve<<<1, 1, 0, streams[i]>>>(d + i);"
        "cudaMemcpyAsync(p + i, d + i, 4, DOWN, streams[i]); }"
        "for (auto each : streams) cudaStreamSynchronize(each), cudaStreamDestroy(each);"
        'printf("%g %g", p[0], p[1]); cudaFreeHost(p);',
        "1 2",
    ),
    "events": (
        "cudaEvent_t start, stop; cudaEventCreate(&start); cudaEventCreate(&stop); cudaEventRecord(start);"
        "add<<<1, 128>>>(x, 100); cudaEventRecord(stop); cudaEventSynchronize(stop);"
        'float ms; cudaEventElapsedTime(&ms, start, stop); printf("%d", ms > 0);',
        "1",
    ),
    "a device variable, read back": (
        "__device__ int total = 5;\n__global__ void count() { atomicAdd(&total, 1); }\n"
        'count<<<2, 32>>>(); int h; cudaMemcpyFromSymbol(&h, total, 4); printf("%d", h);',
        "69",
    ),
    "queries": (
        "cudaDeviceProp p; int sms, grid, block, resident; cudaFuncAttributes a; size_t left, total;"
        "cudaGetDeviceProperties(&p, 0); cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, 0);"
        "cudaFuncGetAttributes(&a, add); cudaOccupancyMaxPotentialBlockSize(&grid, &block, add);"
        "cudaMemGetInfo(&left, &total);"
        "cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, add, block, 0);"
        'printf("%d %d %d %d %d", p.warpSize, sms == p.multiProcessorCount && p.name[0], a.maxThreadsPerBlock,'
        "grid == sms * resident && block * resident == p.maxThreadsPerMultiProcessor, left && left <= total);",
        "32 1 1024 1 1",
    ),
    "launches by calls": (
        "cudaLaunchConfig_t config = {}; config.gridDim = dim3(2); config.blockDim = 64;"
        "cudaLaunchKernelEx(&config, add, x, 100u); int n = 100; void* arguments[] = {&x, &n};"
        f'cudaLaunchKernel((void*)add, 1, 128, arguments); {READ} printf("%g", h);',
        "3",
    ),
    "a cooperative launch": (
        "#include <cooperative_groups.h>\n__global__ void relay(float* x) { if (blockIdx.x) x[1] = 9;"
        "cooperative_groups::this_grid().sync(); if (!blockIdx.x) x[0] = x[1]; }\n"
        f'void* arguments[] = {{&x}}; cudaLaunchCooperativeKernel(relay, 2, 1, arguments); {READ} printf("%g", h);',
        "9",
    ),
    "a captured graph": (
        "cudaStream_t s; cudaGraph_t graph; cudaGraphExec_t ready; cudaStreamCreate(&s);"
        "cudaStreamBeginCapture(s, cudaStreamCaptureModeGlobal); add<<<1, 128, 0, s>>>(x, 100);"
        "cudaStreamEndCapture(s, &graph);"
        f"cudaGraphInstantiate(&ready, graph); for (int i = 0; i < 3;"
        f'i++) cudaGraphLaunch(ready, s); {READ} printf("%g", h);',
        "4",
    ),
    "chunks that cover an array only together": (
        f"for (int at = 0; at < 100; at += 32) {{ add<<<1, 32>>>(x + at, 100 - at); {READ} }}",
        "",
    ),
    "a result that is verified with arithmetic that wraps": (
        "__global__ void mix(unsigned* d) { *d = 3000000000u * 7; }\n"
        "unsigned *d, h, seed = 3000000000u; cudaMalloc(&d, 4); mix<<<1, 1>>>(d); cudaMemcpy(&h, d, 4, DOWN);\n"
        'if (h != seed * 7) { puts("wrong"); return 1; } add<<<1, 128>>>(x, 100); cudaFree(d); printf("right");',
        "right",
    ),
    "the calls with which programs start and end": (
        "cudaDeviceReset(); cudaSetDeviceFlags(cudaDeviceScheduleBlockingSync); int version;"
        "cudaDriverGetVersion(&version); cudaProfilerStart(); add<<<1, 128>>>(x, 100); cudaProfilerStop();"
        f'{READ} cudaDeviceReset(); printf("%g", h);',
        "2",
    ),
    "a hash that wraps, beside a read": (
        f"unsigned seed = 1; for (int i = 0; i < 9; i++) {{ seed = seed * 1664525u + 7;"
        f'{READ} }} printf("%d", seed != 1);',
        "1",
    ),
}


@pytest.mark.parametrize("name", CORRECT)
def test_correct_host_code_prints_what_a_program_would(run, name):
    statements, printed = CORRECT[name]
    report = run(statements)
    assert (loud(report), report.printed) == ([], printed), report


def test_an_array_of_the_notebook_is_the_host_side_of_a_copy(run, x):
    function = """void add_on_gpu(float* host, int n) {
        float* d; cudaMalloc(&d, n * sizeof(float)); cudaMemcpy(d, host, n * sizeof(float), UP);
        add<<<1, THREADS>>>(d, n);
        cudaMemcpy(host, d, n * sizeof(float), DOWN); cudaFree(d);
    }
    add<<<1, 128>>>(x, 100); add_on_gpu(x, x.size);"""
    refused = run(function, defines={"THREADS": 2048})
    assert [each.code for each in loud(refused)] == ["block-too-large"]
    assert not any(each.ran for each in refused.launches)
    report = run(function, defines={"THREADS": 128})
    assert not loud(report) and (x == 3).all()
    assert [each.name for each in report.arrays] == ["x"]


MISTAKES = {
    "a launch": ("halve<<<1, int(h * 4096)>>>(x);", "block-too-large", "2048"),
    "an overrun of an allocation": (
        "float* partial; cudaMalloc(&partial, 40); add<<<1, 11>>>(partial, 11);",
        "out-of-bounds",
        "(here partial) has 10 elements",
    ),
    "a copy that is too long": ("float* d; cudaMalloc(&d, 100); cudaMemcpy(d, x, 400, UP);", "copy-out-of-bounds", "d"),
    "a read that is too long": ("float few[2]; cudaMemcpy(few, x, 40, DOWN);", "copy-out-of-bounds", "few"),
    "the wrong direction": (
        "float* d; cudaMalloc(&d, 4); cudaMemcpy(&h, d, 4, UP);",
        "wrong-copy-direction",
        "DeviceToHost",
    ),
    "another type": (
        "double* d; cudaMalloc((void**)&d, 800); cudaMemcpy(d, x, 400, UP);",
        "copy-changes-type",
        "float32",
    ),
    "a launch after a free": ("float* d; cudaMalloc(&d, 4); cudaFree(d); halve<<<1, 1>>>(d);", "use-after-free", "d"),
    "a graph's set after a free": (
        f"float* d; cudaMalloc(&d, 4); {CAPTURE} cudaMemsetAsync(d, 0, 4, s); {INSTANTIATE}"
        "cudaFree(d); cudaGraphLaunch(e, s);",
        "use-after-free",
        "cudaMemsetAsync uses d",
    ),
    "a graph's copy after a free": (
        f"float* p; cudaMallocHost(&p, 4); {CAPTURE} cudaMemcpyAsync(p, x, 4, DOWN, s); {INSTANTIATE}"
        "cudaFreeHost(p); cudaGraphLaunch(e, s);",
        "use-after-free",
        "cudaMemcpyAsync uses p",
    ),
    "a graph's own memory outside it": (f"{SCRATCH_GRAPH} halve<<<1, 1>>>(d);", "use-after-free", "cudaFreeAsync"),
    "a second free": (
        "float* d; cudaMalloc(&d, 4); cudaFree(d); cudaFree(d);",
        "runtime-error-ignored",
        "already freed",
    ),
    "freeing the notebook's": ("cudaFree(x);", "runtime-error-ignored", "x is an array of the notebook"),
    "device memory on the host": ("float* d; cudaMalloc(&d, 40); d[3] = h;", "device-pointer-on-host", "d"),
    "no wait": ("float* m; cudaMallocManaged(&m, 4); halve<<<1, 1>>>(m); h = *m;", "missing-synchronize", "halve"),
    "past managed memory": ("float* m; cudaMallocManaged(&m, 40); m[10] = h;", "statements-failed", "m[10]"),
    "a destroyed stream": (
        "cudaStream_t s; cudaStreamCreate(&s); cudaStreamDestroy(s); halve<<<1, 1, 0, s>>>(x);",
        "runtime-error-ignored",
        "destroyed",
    ),
    "too much memory": ("float* d; cudaMalloc(&d, 1ull << 40);", "runtime-error-ignored", "1,099,511,627,776"),
    "an overflow": ("int side = h * 140000; float* d; cudaMalloc(&d, side * side);", "integer-overflow", "70000"),
    "work after a reset": ("cudaDeviceReset(); halve<<<1, 1>>>(x);", "unsupported-call", "before or after"),
    "a function with no body": ("int reference(int); h = reference(1);", "statements-failed", "call reference, which"),
    "a failed check": ('if (h != 1) { printf("not one"); return 1; }', "statements-failed", "status 1"),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_after_a_read_leaves_the_arrays_alone(run, x, name):
    statements, code, words = MISTAKES[name]
    report = run(f"halve<<<1, 1>>>(x); {READ}\n{statements}")
    (error,) = (each for each in report.diagnostics if each.severity == "error")
    assert (error.code, words in f"{error.message} {error.help}") == (code, True), report
    assert error.line == (1 if code == "out-of-bounds" else FIRST_LINE + 1)
    assert report.launches[0].ran and (x == 1).all()


@pytest.mark.parametrize("ending", ["return 1;", "assert(h == 2);"])
def test_statements_that_fail_after_a_read_keep_what_they_printed(run, ending):
    report = run(f'{READ} printf("got "); cudaMemset(x, 0, 4); printf("%g", h); {ending}')
    assert (report.ok, report.printed) == (False, "got 1")


def test_a_grid_that_leaves_out_part_of_an_allocation_is_warned_of(run):
    for ending in ("", READ):
        report = run(f"{ending} float* d; cudaMalloc(&d, 4000); add<<<1000 / 256, 256>>>(d, 1000);")
        assert [each.code for each in loud(report)] == ["grid-too-small"]


def test_an_array_in_a_launch_calls_untyped_arguments_is_checked(run):
    report = run("void* arguments[] = {&y}; cudaLaunchKernel((void*)halve, 1, 1, arguments);", {"y": np.ones(1)})
    assert [each.code for each in loud(report)] == ["wrong-element-type"]


def test_a_missing_wait_can_be_waived(run):
    statements = 'float* m; cudaMallocManaged(&m, 4); *m = 3; halve<<<1, 1>>>(m); printf("%g", *m);'
    assert run(statements, allow=["missing-synchronize"]).printed == "1.5"


@pytest.mark.parametrize("order", ["{read} {launch}", "{launch} {read}"])
def test_a_view_that_only_gives_its_size_does_not_clash_with_its_array(run, x, order):
    names = {"evens": x[::2], "y": np.ones(1, "f4")}
    read = READ.replace("x", "y")
    assert not loud(run(order.format(read=read, launch="add<<<1, 128>>>(evens, x.size / 2);"), names))
    assert not loud(run(order.format(read=read, launch="add<<<1, 128>>>(x, evens.size * 2);"), names))
    clash = run(order.format(read=read, launch="add<<<1, 128>>>(x, 100); add<<<1, 64>>>(evens, 50);"), names)
    assert [each.code for each in loud(clash)] == ["overlapping-views"]
    assert x.tolist() == [3, 2] * 50


def test_a_loop_that_waits_for_a_view_of_what_it_writes_is_refused(run, x):
    loop = f"{READ.replace('x', 'y')} while (h > 0.5f) {{ halve<<<1, 1>>>(x); cudaMemcpy(&h, evens, 4, DOWN); }}"
    report = run(loop, {"evens": x[::2], "y": np.ones(1, "f4")})
    assert [each.code for each in loud(report)] == ["overlapping-views"]


def test_a_pointer_variable_does_not_tie_managed_memory_to_every_launch(run):
    report = run(
        "__device__ float* kept; __global__ void keep(float* p) { kept = p; } keep<<<1, 1>>>(x);"
        "float* m; cudaMallocManaged(&m, 4); *m = 4; halve<<<1, 1>>>(m); cudaDeviceSynchronize();"
        'halve<<<1, 1>>>(x); printf("%g", *m);'
    )
    assert (loud(report), report.printed) == ([], "2")


def test_a_read_only_array_is_not_written_after_a_read(run):
    frozen = np.ones(1, "f4")
    frozen.flags.writeable = False
    assert [each.code for each in loud(run(f"{READ} halve<<<1, 1>>>(y);", {"y": frozen}))] == ["read-only-array"]


@pytest.mark.gpu
def test_allocations_do_not_outlive_a_failed_cell(x):
    """The card's free memory would say little, since other tests share it."""
    show = '__global__ void show(float* d) { printf("%p", d); }\n'
    statements = f"{KERNELS}{show}float* d; cudaMalloc(&d, 8 << 20); show<<<1, 1>>>(d); {READ} return 1;"
    reports = [cudamagic.run(statements, {"x": x}, device="gpu") for _ in range(4)]
    assert not any(each.ok for each in reports)
    assert reports[-1].printed == reports[-2].printed != ""


def test_check_only_says_how_far_it_came(run):
    report = run(f"halve<<<1, 1>>>(x);\n{READ}\nhalve<<<1, 5000>>>(x);", check_only=True)
    assert report.ok and [(each.code, each.line) for each in report.diagnostics if "part" in each.code] == [
        ("checked-in-part", FIRST_LINE + 1)
    ]


@pytest.mark.parametrize("flags", [{}, {"tune": {"ROUNDS": [1, 2]}}], ids=["run", "tuned"])
def test_an_array_that_is_named_but_never_used_does_not_spoil_a_verdict(run, x, flags):
    names = {"y": np.ones(100, "f4"), "ROUNDS": 1}
    statements = f"{READ} for (int i = 0; i < ROUNDS; i++) cudaMemset(x, 0, y.nbytes); if (h < 0) halve<<<1, 1>>>(y);"
    for _ in range(2):  # the second run is repeated from what x held before the first
        assert not loud(run(statements, names, expect={"x": 0}, **flags))
    assert not loud(run(statements, names, expect={"y": 1}, allow=["stale-result"], **flags))
    assert "y differs" in loud(run(statements, names, expect={"y": 2}, **flags))[0].message


def test_a_name_that_is_used_after_a_read_is_not_tuned_in_vain(run):
    report = run(f"halve<<<1, 1>>>(x); {READ} add<<<1, B>>>(x, 100);", tune={"B": [128, 256]}, check_only=True)
    assert not loud(report)


def test_a_slow_configuration_that_reads_results_is_no_hang_on_the_cpu_engine(x, monkeypatch):
    monkeypatch.setattr("cudamagic.measure.trial.HANG_SECONDS", 0.001)
    loop = f"{READ} for (auto start = clock(); clock() - start < CLOCKS_PER_SEC / 4;) add<<<1, B>>>(x, 100);"
    report = cudamagic.run(KERNELS + loop, {"x": x}, device="cpu", tune={"B": [128, 256]})
    assert [row.ok for row in report.tuning] == [True, True], report


def test_an_endless_host_loop_is_a_row_of_a_sweep(x, monkeypatch):
    monkeypatch.setattr("cudamagic.measure.trial.STALL_SECONDS", 3)
    loop = f"{READ} for (unsigned i = 0; h > B; i++) h = i | 1; halve<<<1, 1>>>(x);"
    report = cudamagic.run(KERNELS + loop, {"x": x}, device="cpu", tune={"B": [0, 1]})
    assert [row.error and row.error.code for row in report.tuning] == [None, "timeout"], report


def test_a_function_of_a_header_makes_calls_and_launches(run, tmp_path):
    header = """#pragma once
    __global__ void fill(float* p) { p[threadIdx.x] = 1; }
    template <class T> T* make() { T* p; cudaMalloc(&p, sizeof(T)); return p; }
    inline void start(float* p, int threads) { fill<<<1, threads>>>(p); }"""
    (tmp_path / "make.cuh").write_text(header)
    (error,) = loud(run('#include "make.cuh"\nstart(make<float>(), 2048);', include_dirs=[str(tmp_path)]))
    assert (error.code, error.file, error.line) == ("block-too-large", str(tmp_path / "make.cuh"), 4)


def test_such_statements_can_be_verified_timed_and_tuned(run, x, device):
    wanted = np.array([0.25] + [1] * 99, "f4")
    report = run(UNTIL_SMALL, tune={"LIMIT": [0.1, 0.3]}, expect={"x": wanted})
    assert {row.values["LIMIT"]: row.ok for row in report.tuning} == {0.1: False, 0.3: True}, report
    assert (x == wanted).all()
    scratch = "float* d; cudaMalloc(&d, 400); cudaMemcpy(d, x, 400, UP); add<<<1, 128>>>(d, 100);"
    report = run(f"{scratch} {READ} cudaMemcpy(x, d, 400, DOWN);", bench=True, expect={"x": wanted + 1})
    assert not loud(report) and (device == "cpu" or report.bench.timing.median > 0), report


@pytest.mark.parametrize(
    "loop",
    [
        f"for (;;) {{ halve<<<1, 1>>>(x); {READ} }}",
        f"halve<<<1, 1>>>(x); {READ} for (unsigned i = 0; h; i++) h = i | 1;",
    ],
)
def test_an_endless_host_loop_answers_a_timeout_and_stop(run, x, loop):
    (error,) = loud(run(loop, timeout=1))
    assert error.code == "timeout"
    stop = threading.Timer(1, _thread.interrupt_main)
    stop.start()
    with pytest.raises(KeyboardInterrupt):
        run(loop)
    assert (x == 1).all() and run("halve<<<1, 1>>>(x);").ok
