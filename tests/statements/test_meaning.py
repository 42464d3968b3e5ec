"""Statements mean what they mean in C++."""

import dataclasses
import enum

import numpy as np
import pytest

CHECK_ONLY = {"check_only": True}
SPELLINGS = {
    "dim3": """
        dim3 a = 256, b = {4, 1, 1}, c{4}, d; d.x = 4; constexpr dim3 e(256u); dim3 blockDim(256);
        add<<<b, a>>>(x, n); add<<<c, {256, 1}>>>(x, n); add<<<d, e>>>(x, n);
        add<<<dim3((n + blockDim.x - 1) / blockDim.x), blockDim, 0, 0>>>(x, n);""",
    "mathematics": """
        add<<<ceil(n / 256.0), 1 << 8>>>(x, n); add<<<(int)std::ceil(n / float(256)), 512 >> 1>>>(x, n);
        add<<<std::min(n, 4), max(1, 256)>>>(x, n); add<<<int(sqrt(n / 60)), pow(2, 8)>>>(x, n);""",
    "templates": """
        template <int N> constexpr int twice = 2 * N;
        template <class T> struct Box {};
        template <class T> int four() { return 4; }
        add<<<4, twice<128>>>>(x, n); add<<<twice<2>, twice<twice<64>>>>>(x, n);
        add<<<four<Box<Box<int>>>(), 256>>>(x, n); add<<<four<Box<Box<Box<int>>>>(), 256>>>(x, n);""",
    "declarations": """
        static const int threads = n / 4 + 6; auto [grid, unused] = make_int2(4, n < 5 ? 1 : n * n);
        struct Shape { dim3 grid, block; }; void set(dim3& size, int x) { size.x = x; }
        Shape shape; set(shape.grid, std::make_pair(4, 0).first);
        set(shape.block, 256); add<<<shape.grid, shape.block>>>(x, n);
        for (unsigned bit = 1u << 29; bit; bit <<= 1) add<<<grid, threads>>>(x, n);""",
    "what only looks alike": """
        using namespace std; template <class T> void swap(T& a, T& b) { T held = a; a = b; b = held; }
        struct Shape { dim3 grid; }; template <class T> struct Box {}; template <class T> int one() { return 1; }
        dim3 sizes[] = {256, 4}; const dim3* size = sizes; int pair = 0, two = 2; swap(pair, two);
        const int rounds = 2; again: static int left = rounds;
        add<<<size[1], size[0]>>>(x, n), two = one<Box<Box<int>>>();
        add<<<4, 256>>>(x, n);
        if (--left) goto again;""",
    "leftovers of a program": """
        void show(dim3 size) { std::cout << std::setw(3) << size.x; }
        for (int i = 0; i < 4; i++) add<<<4, 256>>>(x, n);""",
    "pointers to kernels": """
        void (*chosen)(float*, int) = add; struct Row { char tag; void (*kernel)(float*, int); };
        const Row table[] = {{'a', add}, {'b', add}};
        void go(float* p, int m, int i) { chosen<<<4, 256>>>(p, m); table[i].kernel<<<4, 256>>>(p, m); }
        for (int i = 0; i < 2; i++) go(x, n, i);""",
    "macros": """
        #define LAUNCH(kernel, count, ...) kernel<<<CEIL_DIV(count, T), T>>>(__VA_ARGS__)
        #define CEIL_DIV(a, b) (((a) + (b) - 1) / (b))
        #define T 256
        LAUNCH(add, n, x, n);
        #ifndef BIG
        #pragma unroll
        for (int i = 0; i < 3; i++) add << <4, T >> >(x, n);
        #else
        add<<<1, 1024>>>(x, n);
        #endif""",
    "helpers": """
        __host__ __device__ int cdiv(int a, int b) { return (a + b - 1) / b; }
        void choose(int count, int& blocks) { blocks = cdiv(count, 256); }
        extern "C" void solve(float* p, int m) { dim3 block(256), grid(cdiv(m, block.x)); add<<<grid, block>>>(p, m); }
        struct Runner { float* p; void run(int m) const { add<<<4, 256>>>(p, m); } };
        int blocks; choose(n, blocks); add<<<blocks, 256>>>(x, n);
        solve(x, n); Runner{x}.run(n);
        auto go = [&](float* p) -> int { add<<<4, 256>>>(p, n); return 1; }; go(x);""",
    "control": """
        int sizes[] = {256, 256}; for (int threads : sizes) add<<<4, threads>>>(x, n);
        switch (n) { case 1000: add<<<4, 256>>>(x, n); break; default: add<<<1, 1>>>(x, 1); }
        do add <<< 4,  // 四块
                   256 >>> (x, n); while (0);
        if (n) { return 0; }
        add<<<1, 1>>>(x, 1)""",
    "checks": """
        #include <stdexcept>
        #define CHECK(call) do { cudaError_t e = call; if (e != cudaSuccess) { \\
            fprintf(stderr, "%s at %s:%d", cudaGetErrorString(e), __FILE__, __LINE__); exit(1); } } while (0)
        inline void must(cudaError_t e) { if (e) throw std::runtime_error(cudaGetErrorName(e)); }
        for (int i = 0; i < 4; i++) { add<<<4, 256>>>(x, n); CHECK(cudaGetLastError()); }
        must(cudaDeviceSynchronize());""",
}


@pytest.mark.parametrize("statements", SPELLINGS.values(), ids=SPELLINGS)
def test_ways_to_write_four_launches(cells, statements):
    assert cells.shapes(f"ADD\n{statements}") == [(4, 256)] * 4
    assert (cells.names["x"] == 4).all()


def test_pointers_are_swapped_offset_and_kept_in_arrays(cells):
    cells.clean("""ADD
        for (int i = 0; i < 3; i++) { add<<<4, 256>>>(x, n); std::swap(x, y); }
        float* halves[] = {&x[500], y + 500};
        for (float* half : halves) add<<<2, 250>>>(half, 500);""")
    assert cells.names["x"].tolist() == [2] * 500 + [3] * 500
    assert cells.names["y"].tolist() == [1] * 500 + [2] * 500


def test_templates_overloads_defaults_and_callables(cells):
    wide = np.zeros(1)
    cells.clean(
        """template <int N, class T> __global__ void put(T* x, T plus = 0) { *x = N + plus; }
        template <class F> __global__ void apply(float* x, F f) { *x = f(*x); }
        struct Add { float a; __host__ __device__ float operator()(float v) const { return v + a; } };
        __global__ void mark(float* x) { x[1] = 4; }
        __global__ void mark(double* x) { *x += 8; }
        const int half = tile / 2;
        put<half><<<1, 1>>>(x, 0.5f); put<tile * 2><<<1, 1>>>(wide);
        apply<<<1, 1>>>(x, [=] __device__ (float v) { return v * n + threadIdx.x; });
        apply<<<1, 1>>>(x, Add{2});
        mark<<<1, 1>>>(x); mark<<<1, 1>>>(wide);""",
        tile=16,
        wide=wide,
    )
    assert (cells.names["x"][:2].tolist(), wide[0]) == ([8502, 4], 40)


def test_objects_with_constructors_of_their_own_are_passed_by_value(cells):
    cells.clean("""#include <cuda_fp16.h>
        struct View { float* data; __host__ __device__ ~View() {} };
        __global__ void put(char at, half2 pair, View view) { view.data[at] = __high2float(pair); }
        put<<<1, 1>>>(3, __floats2half2_rn(1, 2), View{x});""")
    assert cells.names["x"][:4].tolist() == [0, 0, 0, 2]


def test_a_large_struct_is_copied_whole(cells):
    cells.clean("""struct Table { float w[300]; };
        template <class T> __global__ void last(T table, float* x) { *x = table.w[299]; }
        Table table; for (int i = 0; i < 300; i++) table.w[i] = i;
        last<<<1, 1>>>(table, x);""")
    assert cells.names["x"][0] == 299


def test_names_that_mean_something_else_elsewhere(planned):
    text = """__global__ void k(float angle, int cout) { printf("%d", cout); }
        int T = 8; k<<<half, T>>>(θ, cout); printf("%d", (int)sizeof(dim3));
        #define T 3"""
    assert planned.shapes(text, CHECK_ONLY, half=4, θ=0.5, cout=3, dim3=1) == [(4, 8)]


def test_values_of_the_notebook(cells):
    @dataclasses.dataclass
    class View:
        data: np.ndarray
        rows: int

    image, out = np.full((3, 5), 7, "f4"), np.zeros(13, np.int64)
    cells.clean(
        """struct View { const float* data; int rows; };
        __global__ void put(long* out, int at, long value) { out[at] = value; }
        __global__ void out(long* out, View view, const int* absent) { *out = *view.data * view.rows + !absent; }
        out<<<1, 1>>>(out, view, nothing);
        long values[] = {len(image), image.size, image.shape[-1], (long)image.nbytes, shape[-1], len(shape), view.rows,
                         sizeof(n), sizeof(large), sizeof(y1), large};
        for (int i = 0; i < 11; i++) put<<<1, 1>>>(out, i + 1, values[i]);
        put<<<1, 1>>>(out, 12, single);""",
        image=image,
        out=out,
        view=View(image, 3),
        nothing=None,
        shape=(2, 9),
        large=2**40,
        y1=0.5,
        single=np.array(6),
    )
    assert out.tolist() == [22, 3, 15, 5, 60, 9, 2, 3, 4, 8, 8, 2**40, 6]


def test_tuples_keep_fractions_and_signs_and_enumerations_are_numbers(cells):
    cells.clean(
        """__global__ void put(float* x, int at, float value) { x[at] = value; }
        for (int i = 0; i < 3; i++) put<<<1, 1>>>(x, 1 + offsets[i], weights[i]);
        put<<<1, 1>>>(x, three, weights.z * offsets.x);
        float* own = (float*)malloc(20 << 20); own[1 << 22] = 9; put<<<1, 1>>>(x, 4, own[1 << 22]);""",
        offsets=(-1, 0, 1),
        weights=(0.25, 0.5, 1.25),
        three=enum.IntEnum("Place", "A B C").C,
    )
    assert cells.names["x"][:5].tolist() == [0.25, 0.5, 1.25, -1.25, 9]


def test_sets_copies_and_prints_keep_their_order(cells):
    x = cells.names["x"]
    x[:] = 5
    report = cells.clean(
        """__constant__ float taps[2];
        __device__ float scratch[1];
        __global__ void use(float* x, float* scratch) { *scratch = taps[0] + taps[1]; printf("kernel %g\\n", *x); }
        float first = 1.5f, *held;
        cudaMemcpyToSymbol(taps, &first, sizeof first);
        cudaMemcpyToSymbol(taps, x, 4, 4);
        cudaGetSymbolAddress((void**)&held, scratch);
        cudaMemset(x, 0, 8);
        printf("n = %d", n); std::cout << ", " << first << std::endl;
        use<<<1, 1>>>(x, (puts("argument"), held));
        cudaMemcpy(x + 1, held, 4, cudaMemcpyDeviceToDevice);
        printf("done\\n");"""
    )
    assert x[:3].tolist() == [0, 6.5, 5]
    assert report.printed == "n = 1000, 1.5\nargument\nkernel 0\ndone\n"


def test_a_launch_in_a_header(cells, tmp_path):
    (tmp_path / "go.cuh").write_text(
        "__global__ void one(float* x) { x[blockIdx.x * 3 + threadIdx.x] = 1; }\n"
        "void go(float* x) { one<<<2, 3>>>(x); }"
    )
    assert cells.shapes('#include "go.cuh"\ngo(x); one<<<3, 3>>>(y);', {"include_dirs": tmp_path}) == [(2, 3), (3, 3)]
    assert (cells.names["x"].sum(), cells.names["y"].sum()) == (6, 9)


def test_macros_of_the_magic_line_may_have_any_name(planned):
    defines = {"T": "float", "size": 4, "value": 32, "Word": 1}
    text = "__global__ void k(T* x) {}\nk<<<size, std::min(value, 64), Word>>>(x); cudaMemset(x, 0, size);"
    assert planned.shapes(text, {"defines": defines, **CHECK_ONLY}) == [(4, 32)]


def test_arithmetic_that_wraps_or_is_cut_on_purpose_is_no_mistake(planned):
    text = """__global__ void k(int pick, int low) {}
        unsigned seed = 12345;
        seed = seed * 1664525 + 1013904223;
        seed = seed * 1664525 + 1013904223;
        int low = (int)large;
        dim3 grid(large); if (large > 65535) grid.x = 65535;
        k<<<grid, 32>>>(seed % 100, low);"""
    assert planned.shapes(text, CHECK_ONLY, large=2**40 + 5) == [(65535, 32)]


def test_a_hash_may_choose_sizes_and_launches(planned):
    text = """__global__ void k() {}
        unsigned seed = 3000000000;
        seed = seed * 5 + 1;
        char* spare; cudaMalloc(&spare, 8 + seed % 1000); cudaFree(spare);
        for (int i = 0; i <= seed % 7; i++) if (i < 1 || seed % 3 == 0) k<<<1 + seed % 11, 32>>>();"""
    assert planned.shapes(text, CHECK_ONLY) == [(1 + 15000000001 % 2**32 % 11, 32)]


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text.replace(" ", "\t"),
        lambda text: text.replace(", ", ",\u00a0").replace("<<<", "<\u200b<<"),
        lambda text: text.replace("add<", "/* 启动 é <<< */ add<"),
    ],
    ids=["CRLF", "BOM and tabs", "pasted spaces", "comments"],
)
def test_text_as_people_save_it(planned, saved):
    text = "ADD\n#define T \\\n 256\nadd<<<4, T\n>>>(x, count);"
    assert planned.shapes(saved(text), CHECK_ONLY, count=1000) == [(4, 256)]
    assert planned.complaint(saved(text.replace("count", "cuont")), CHECK_ONLY).line == 5


@pytest.mark.parametrize("text", ["", " \n", "// k<<<1, 1>>>();"])
def test_an_empty_cell_does_nothing(planned, text):
    assert planned.shapes(text) == []


def test_repeated_launches_keep_their_place_among_other_steps(cells):
    loop = """ADD
        for (int i = 0; i < 9; i++) {
            add<<<4, 256>>>(i < 6 ? x : y, i == 4 ? 1 : n);
            if (i == 1) cudaMemset(x, 0, 4 * n);
        }"""
    assert len(cells.clean(loop).launches) == 9
    assert (cells.names["x"][0], cells.names["x"][1], cells.names["y"][0]) == (4, 3, 3)


def test_statements_and_kernels_agree_on_numbers_that_the_compilers_macros_choose(planned):
    text = """#if __CUDA_ARCH__ >= 800
        #define TILE 32
        #else
        #define TILE 16
        #endif
        #ifndef M_PI
        #define M_PI 3
        #endif
        __global__ void k(float* x, float pi) { x[threadIdx.x] = TILE * pi; }
        k<<<1, TILE>>>(x, M_PI);"""
    later = "#ifndef TILE\n#define TILE 1\n#endif\nk<<<1, TILE>>>(y, 1);"
    assert planned.shapes(text, {"device": "cpu:t4"}) == planned.shapes(later, {"device": "cpu:t4"}) == [(1, 16)]
    assert planned.names["x"].sum() == pytest.approx(16 * 16 * np.pi)


def test_such_a_number_can_be_pasted_and_defined_again(planned):
    text = """#define PASTE(a, b) a##b
        #define NAMED(size) PASTE(k, size)
        __global__ void k32() {}
        #if __cplusplus >= 201103L
        #define TILE 32
        NAMED(TILE)<<<1, TILE>>>();
        #undef TILE
        #define TILE (2 * 32)
        k32<<<1, TILE>>>();
        #endif"""
    assert planned.shapes(text, CHECK_ONLY) == [(1, 32), (1, 64)]


def test_a_sum_that_overflows_an_int_is_refused_though_it_ends_up_positive(planned):
    text = """ADD\nTYPE total = 0;
    for (int i = 0; i < rounds; i++) total += 1000000000;
    add<<<total / 99999999, 256>>>(x, n);"""
    error = planned.complaint(text.replace("TYPE", "int"), rounds=5)
    assert (error.code, error.line) == ("integer-overflow", 3), error
    assert planned.shapes(text.replace("TYPE", "int"), rounds=2) == [(20, 256)]
    assert planned.shapes(text.replace("TYPE", "unsigned"), rounds=3) == [(30, 256)]


@pytest.mark.parametrize("name", ["warpSize", "y0", "norm", "max"])
def test_a_constant_may_have_a_name_of_cudas(cells, name):
    text = "__global__ void k(float* x, int v) { x[threadIdx.x] = warpSize + v; }\nconst int N = 8; k<<<1, N>>>(x, N);"
    assert cells.shapes(text.replace("N", name)) == [(1, 8)] and (cells.names["x"][:8] == 40).all()


def test_a_device_lambda_may_have_a_name(cells):
    cells.clean("""template <class F> __global__ void each(F f) { f(threadIdx.x); }
    auto fill = [=] __device__ (int i) { x[i] = n; };
    each<<<1, 32>>>(fill);""")
    assert cells.names["x"].sum() == 32_000


def test_a_member_called_main_makes_no_program(cells):
    text = """ADD
    struct App { int main(float* data); };
    int App::main(float* data) { add<<<1, 32>>>(data, 32); return 0; }
    App().main(x);"""
    assert cells.shapes(text) == [(1, 32)]


def test_parts_of_a_workspace_have_the_types_of_their_pointers(cells):
    text = """float* space; cudaMalloc(&space, 64 * sizeof(float));
    TYPE* part = (TYPE*)(space + 32);
    cudaMemcpy(part, given, given.nbytes, cudaMemcpyDefault); cudaMemcpy(back, part, back.nbytes, cudaMemcpyDefault);"""
    cells.clean(text.replace("TYPE", "int"), given=np.arange(32, dtype="i4"), back=np.zeros(32, "i4"))
    assert (cells.names["back"] == np.arange(32)).all()
    assert cells.complaint(text.replace("(TYPE*)", "").replace("TYPE", "float")).code == "copy-changes-type"


def test_errors_have_their_names_and_a_device_its_old_fields(cells):
    report = cells.clean("""cudaDeviceProp p; cudaGetDeviceProperties(&p, 0); int rate;
    cudaDeviceGetAttribute(&rate, cudaDevAttrMemoryClockRate, 0);
    printf("%s, %s, ", cudaGetErrorName(cudaErrorInvalidValue), cudaGetErrorString(cudaErrorMemoryAllocation));
    printf("%d", rate > 0 && p.memoryClockRate == rate);""")
    assert report.printed == "cudaErrorInvalidValue, out of memory, 1"


def test_a_later_cell_specialises_a_template_in_a_namespace(cells):
    cells.clean("namespace m { template <class T> struct traits { static constexpr int k = 1; }; }")
    cells.clean("namespace m { template <> struct traits<float> { static constexpr int k = 3; }; }")
    cells.clean("__global__ void k(float* x) { *x = m::traits<float>::k + m::traits<int>::k; }\nk<<<1, 1>>>(x);")
    assert cells.names["x"][0] == 4


def test_a_copy_alone_can_be_held_to_a_reference(cells):
    copy = "cudaMemcpy(y, x, x.nbytes, cudaMemcpyDeviceToDevice);"
    cells.clean(copy, {"expect": {"y": np.ones(1000)}}, x=np.ones(1000, "f4"))
    assert [each.code for each in cells.run(copy, {"expect": {"y": np.zeros(1000)}}).diagnostics] == ["wrong-result"]
