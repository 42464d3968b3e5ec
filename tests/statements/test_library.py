"""The C and C++ libraries in statements. What they print is held to what the host's C++ compiler makes of them."""

import shutil
import subprocess
import time

import numpy as np
import pytest

import cudamagic

KERNEL = "__global__ void add(float* x, int n) { int i = threadIdx.x; if (i < n) x[i] += 1; }\n"
HEADERS = (
    "algorithm array chrono cstdio cstdlib cstring functional iomanip iostream memory numeric random sstream string"
    " vector sys/time.h"
)
SHOW = 'template <class V> void show(const V& v) { for (auto each : v) printf("%g ", double(each)); puts(""); }\n'

# Definitions, and statements.
AS_IN_A_PROGRAM = {
    "rand": (
        "float draw() { return rand() / (float)RAND_MAX; }",
        """printf("%d %g\\n", rand(), 0.0); printf("%.9g\\n", draw());
        for (unsigned seed : {0u, 42u, 2147483647u, 2147483648u, 4294967295u}) {
            std::srand(seed); unsigned all = 0;
            for (int i = 0; i < 1000; i++) all = all * 31u + std::rand();
            printf("%u\\n", all);
        }""",
    ),
    "drand48 and remove": (
        SHOW,
        """srand48(-5); printf("%.17g ", drand48()); printf("%.17g ", drand48());
        std::vector<int> v{3, 1, 3, 4, 6}; v.erase(std::remove(v.begin(), v.end(), v[0] + 0), v.end()); show(v);
        v.erase(std::remove_if(v.begin(), v.end(), [](int each) { return each % 2; }), v.end()); show(v);
        std::array<int, 2> two{1, 2}; show(two);""",
    ),
    "the C library": (
        "",
        """char* text = (char*)calloc(4, 4); printf("%d ", text[15]); strcpy(text, " -123x");
        printf("%d %ld %d ", atoi(text), std::atol("+5000000000"), (int)strlen(text));
        memmove(text + 1, text, 4); puts(text); memmove(text, text + 2, 4); puts(text);
        printf("%d %d %d", strcmp(text, "-12") > 0, strncmp(text, "-12", 3), memcmp(text, "-2", 2) < 0);""",
    ),
    "text": (
        """std::string label(const std::string& name, int n) { return name + '_' + std::to_string(n) + "!"; }
        int by_value(const void* a, const void* b) { return *(const int*)a - *(const int*)b; }""",
        """char text[32]; size_t big = 5000000000; short small = -3;
        int length = snprintf(text, 8, "%s %d %.2f", "ab", 12, 1.5f); printf("%s %d\\n", text, length);
        sprintf(text, "%c%zu%d|%5.1e", 'x', big, small, 2.5); puts(strcat(text, "+")); puts(strncpy(text, "abc", 2));
        std::string s = label("run", -4), none; s += s; s.push_back('?'); s[0] = 'R';
        std::cout << s << s.size() << none.empty() << s.substr(4, 2) << s.find("-4") << (s.find('z') == s.npos)
            << (s < "a") << (s == "Run") << std::string(70, '-')
            << std::to_string(0.5f) << std::to_string(big) << "\\n";
        std::cout << std::setfill('0') << std::setw(5) << 42 << 7 << std::left << std::setfill('.') << std::setw(6)
            << "ab" << std::setw(4) << std::string("c") << std::setfill(' ') << std::setw(3) << 1 << std::endl;
        std::ostringstream out; out << std::fixed << std::setprecision(80) << 0.1 << ' ' << std::hex << 255 << s;
        std::vector<std::string> names = {"b", out.str(), "a"}; std::sort(names.begin(), names.end());
        for (const auto& each : names) printf("%s\\n", each.c_str());
        int some[40]; for (int i = 0; i < 40; i++) some[i] = i * 17 % 23;
        qsort(some, 40, sizeof(int), by_value); for (int each : some) printf("%d ", each);""",
    ),
    "random": (
        SHOW
        + """template <class Engine> void draw(Engine engine) {
            std::uniform_real_distribution<float> real(-1, 1); std::uniform_real_distribution<> wide(0, 9);
            std::uniform_int_distribution<> die(-2, 6), any; std::uniform_int_distribution<long> large(0, 1L << 40);
            std::normal_distribution<float> normal(1, 2); std::bernoulli_distribution coin(0.3);
            for (int i = 0; i < 200; i++) {
                printf("%.9g ", real(engine)); printf("%.17g ", wide(engine)); printf("%d ", die(engine));
                printf("%d ", any(engine)); printf("%ld ", large(engine)); printf("%.3f ", normal(engine));
                printf("%d\\n", coin(engine));
            }
            for (int n : {0, 7, 8}) {
                std::vector<int> v(n); std::iota(v.begin(), v.end(), 0);
                std::shuffle(v.begin(), v.end(), engine), show(v);
            }
        }
        unsigned next() { static std::mt19937 kept(3); return kept(); }""",
        """std::mt19937 engine(42); draw(engine); draw(std::default_random_engine()); next(); printf("%u", next());
        std::random_device source; std::mt19937 one(source()), other(source()); printf(" %d", one() != other());""",
    ),
    "owners": (
        """struct Loud { int n; Loud(int n) : n(n) {} ~Loud() { printf("~%d ", n); } };
        struct Release { void operator()(void* p) const { puts("freed"); free(p); } };
        int repeat(std::function<int(int)> step, int n) { return n ? step(repeat(step, n - 1)) : 1; }""",
        """auto a = std::make_unique<Loud>(1); auto b = std::move(a); b.reset(new Loud(2)); printf("%d %d ", !a, b->n);
        auto zeros = std::make_unique<float[]>(4); std::unique_ptr<int[]> raw(new int[2]); raw[1] = 5;
        { std::unique_ptr<void, Release> block(malloc(8)); }
        int factor = 3; std::function<int(int)> times = [&](int x) { return x * factor; };
        printf("%g %d %d ", zeros[3], raw.get()[1], repeat(times, 4));""",
    ),
    "vector": (
        SHOW
        + """struct Point { float x, y; Point(float x, float y) : x(x), y(y) {} };
        struct Table { std::vector<int> rows; };
        void twice(std::vector<float>& v) { for (auto& each : v) each *= 2; }
        std::vector<int> squares(int n) { std::vector<int> v; while (n--) v.push_back(n * n); return v; }""",
        """std::vector<float> a(3), b(2, 1.5f), c{3, 4}, d(c.begin(), c.end()), e = {1, 2, 3};
        show(a), show(b), show(c), show(d), show(std::vector<int>(2, 7)), show(squares(20));
        a = e; twice(a); show(a), show(e); b = std::move(a); show(b); a.swap(c); std::swap(a, e); show(a);
        a.resize(5, 9); a.resize(6); a.pop_back(); for (int i = 0; i < 9; i++) a.push_back(a[0]); show(a);
        a.assign(2, 8); a.insert(a.begin() + 1, {1, 2}); a.insert(a.end(), b.begin(), b.end()); show(a);
        a.erase(a.begin()); a.insert(a.begin(), a.back()); a.insert(a.end(), 2, 5); show(a);
        printf("%d %d %d %d %g %g\\n", d == e, d != a, b < d, (int)a.size(), a.front(), a.at(1) + *a.data());
        std::vector<std::vector<int>> grid(2, std::vector<int>(3, 1)), copy = grid;
        grid[1][2] = 5; grid.push_back({7}); grid.emplace_back(2, 3); grid.erase(grid.begin());
        for (const auto& row : grid) show(row);
        show(copy[1]);
        std::vector<Point> points; points.emplace_back(1, 2); points.push_back({3, 4});
        std::vector<bool> seen(3); seen[1] = true; Table table; table.rows = {1}; Table other = table; a.clear();
        printf("%g %d %d %d", points[1].y, (int)seen[1], other.rows[0], a.empty());""",
    ),
    "algorithms": (
        "using namespace std;\n" + SHOW,
        """vector<int> v(12), w(12), out; int plain[] = {3, 1, 2};
        iota(v.begin(), v.end(), -3); reverse(v.begin(), v.end()); show(v);
        generate(w.begin(), w.end(), rand); for_each(w.begin(), w.end(), [](int& each) { each %= 7; }); show(w);
        auto [low, high] = minmax_element(w.begin(), w.end());
        show(vector<long>{max_element(w.begin(), w.end()) - w.begin(), low - w.begin(), high - w.begin(),
            count(w.begin(), w.end(), 2), distance(w.begin(), find(w.begin(), w.end(), 5)),
            accumulate(v.begin(), v.end(), 0), accumulate(plain, plain + 3, 1, multiplies<int>()),
            reduce(w.begin(), w.end()), inner_product(v.begin(), v.end(), w.begin(), 0),
            equal(v.begin(), v.end(), w.begin()), all_of(v.begin(), v.end(), [](int each) { return each < 9; })});
        stable_sort(v.begin(), v.end(), [](int a, int b) { return a % 3 < b % 3; }); show(v);
        sort(begin(plain), end(plain), greater<>()); sort(w.begin(), w.end()); show(plain), show(w);
        show(vector<long>{is_sorted(w.begin(), w.end()), is_sorted(v.begin(), v.end()), (long)size(plain),
            lower_bound(w.begin(), w.end(), 2) - w.begin(), upper_bound(w.begin(), w.end(), 2) - w.begin()});
        transform(v.begin(), v.end(), w.begin(), v.begin(), plus<int>()); show(v);
        copy_if(v.begin(), v.end(), back_inserter(out), [](int each) { return each % 2; }); show(out);
        partial_sum(v.begin(), v.end(), v.begin()); show(v); exclusive_scan(v.begin(), v.end(), v.begin(), 1); show(v);
        w.erase(unique(w.begin(), w.end()), w.end()); fill(v.begin(), v.end(), 4); fill_n(v.begin(), 2, max(1, 2));
        show(w), show(v);""",
    ),
    "manipulators": (
        "struct P { int x; };\nstd::ostream& operator<<(std::ostream& out, P p) { return out << '<' << p.x << '>'; }",
        """using namespace std;
        cout << 1.0 / 3 << ' ' << 1e9f << setw(6) << -12 << 7 << setw(4) << "ab" << P{3} << (unsigned char)65 << endl;
        cout << fixed << setprecision(2) << setw(8) << 3.14159 << ' ' << 2.f << scientific << ' ' << 1234.5 << flush;
        cout << left << setw(5) << 1 << right << setw(3) << 'c' << hex << -1 << ' ' << 255ul << dec << -5ll << true;
        cout.precision(9); cout << defaultfloat << 1.0 / 3 << boolalpha << false << endl;""",
    ),
    "durations": (
        "using namespace std::chrono;\ntypedef std::chrono::high_resolution_clock Clock;",
        """Clock::time_point start = Clock::now(); auto end = start + microseconds(2500);
        duration<double> took = end - start; duration<float, std::milli> ms = end - start; nanoseconds sum{0};
        sum += milliseconds(2); sum += end - start;
        printf("%g %g %ld %ld %g %d %d %g %ld", took.count(), ms.count(), duration_cast<milliseconds>(took).count(),
            (sum / 2).count(), (ms + seconds(1)).count(), end > start, took < milliseconds(2),
            duration<double, std::micro>(2 * sum).count(), minutes(1) / seconds(20));""",
    ),
}


def run(source, device="cpu", **names):
    return cudamagic.run(source, {"x": np.ones(4, "f4"), **names}, device=device, timeout=60)


def loud(report):
    return [each for each in report.diagnostics if each.severity != "note"]


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
@pytest.mark.parametrize("name", AS_IN_A_PROGRAM)
def test_statements_print_what_a_program_does(name, tmp_path):
    definitions, statements = AS_IN_A_PROGRAM[name]
    top = "".join(f"#include <{each}>\n" for each in HEADERS.split()) + definitions
    (tmp_path / "main.cpp").write_text(f"{top}\nint main() {{ {statements} }}")
    subprocess.run(["g++", "-std=c++17", "main.cpp"], cwd=tmp_path, check=True)
    wanted = subprocess.run([tmp_path / "a.out"], capture_output=True, text=True, check=True).stdout
    report = run(f"{top}\n{statements}")
    assert (loud(report), report.printed) == ([], wanted), report


def test_a_vector_is_the_host_side_of_copies_beside_an_array_of_the_notebook(device):
    statements = """std::vector<float> h(x.size + 2, 5); float* d; cudaMalloc(&d, h.size() * sizeof(float));
    cudaMemcpy(h.data(), x, x.nbytes, cudaMemcpyDeviceToHost);
    cudaMemcpy(d, &h[0], h.size() * sizeof(float), cudaMemcpyHostToDevice); add<<<1, h.size()>>>(d, h.size());
    cudaMemcpy(h.data(), d, h.size() * sizeof(float), cudaMemcpyDeviceToHost);
    std::cout << h.size() << x.size() << h[0] << h.back();"""
    report = run(KERNEL + statements, device, h=np.zeros(99), vector=np.zeros(3))
    assert (loud(report), report.printed) == ([], "6426"), report


MISTAKES = {
    "past the end": ("v.reserve(9); v[3] = 1;", "statements-failed", "element 3 of a std::vector that has 3 elements"),
    "before the start": ("int i = -1; v.at(i)++;", "statements-failed", "element -1 of"),
    "an empty one": ("v.clear(); v.pop_back();", "statements-failed", "has 0 elements"),
    "a negative size": ("v.resize(-4);", "statements-failed", "negative"),
    "a kernel's argument": ("add<<<1, 3>>>(v.data(), 3);", "host-pointer-to-kernel", "v.data()"),
    "a long copy": ("cudaMemcpy(v.data(), x, 16, cudaMemcpyDeviceToHost);", "copy-out-of-bounds", "12"),
    "a name without its std": ("sort(v.begin(), v.end());", "compiler-error", "write std::sort"),
    "a string in a kernel": ("__global__ void k() { std::string s; }\nstd::string t;", "unsupported-call", "device"),
    "past a string's end": ('std::string s = "ab"; s[5] = 1;', "statements-failed", "element 5"),
    "what the library lacks": ("std::make_heap(v.begin(), v.end());", "compiler-error", "a whole program"),
    "rand in a kernel": ("__global__ void k(float* x) { *x = rand(); }\nsrand(1);", "unsupported-call", "curand"),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_is_named_on_its_line(name):
    statements, code, words = MISTAKES[name]
    (error,) = loud(run(f"{KERNEL}std::vector<float> v(3);\n{statements}\nv.clear();"))
    assert (error.code, error.line, words in f"{error.message} {error.help}") == (code, 3, True), error


SECONDS = {
    "clock": "return double(clock()) / CLOCKS_PER_SEC;",
    "gettimeofday": "struct timeval t; gettimeofday(&t, NULL); return t.tv_sec + t.tv_usec * 1e-6;",
    "clock_gettime": "timespec t; clock_gettime(CLOCK_MONOTONIC, &t); return t.tv_sec + t.tv_nsec * 1e-9;",
    "chrono": "return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();",
}


@pytest.mark.parametrize("name", SECONDS)
def test_a_clock_covers_the_launches_between_its_readings(device, name):
    source = f"""{KERNEL}double now() {{ {SECONDS[name]} }}
    cudaEvent_t a, b; cudaEventCreate(&a); cudaEventCreate(&b);
    double start = now(); cudaEventRecord(a);
    for (int i = 0; i < 50; i++) add<<<1, 4>>>(x, 4);
    cudaEventRecord(b); cudaDeviceSynchronize(); double took = now() - start;
    float ms; cudaEventElapsedTime(&ms, a, b); printf("%f %f", ms / 1000, took);"""
    before = time.monotonic()
    report = run(source, device)
    by_events, by_clock = map(float, report.printed.split())
    assert not loud(report) and 0 < by_events <= by_clock + 1e-5 < time.monotonic() - before


def test_the_time_of_day_needs_no_result_so_the_whole_cell_is_checked_first():
    before = int(time.time())
    assert before <= int(run('printf("%ld", time(NULL));', time=time).printed) <= time.time()
    report = run(f"{KERNEL}add<<<1, 4>>>(x, 4); srand(time(0)); add<<<1, 4096>>>(x, rand());")
    assert [each.code for each in loud(report)] == ["block-too-large"] and not report.launches[0].ran


def test_a_kernel_keeps_the_devices_clock_in_a_function_that_statements_call_too():
    source = """long ticks() { return clock(); }
    __global__ void read(long long* t) { t[0] = ticks(); t[1] = ticks(); }
    read<<<1, 1>>>(t);"""
    alone, shared = np.zeros(2, "i8"), np.zeros(2, "i8")
    assert run(source, t=alone).ok and run(source + "clock_t start = ticks();", t=shared).ok
    assert alone[1] - alone[0] == shared[1] - shared[0] > 0


def test_the_clocks_go_with_nvidias_own_library():
    report = run('#include <cuda/std/chrono>\ntimespec t; clock_gettime(0, &t); printf("%d", t.tv_sec <= time(0));')
    assert (loud(report), report.printed) == ([], "1")


def test_statements_with_data_of_their_own_may_take_long(monkeypatch):
    for module in ("recording", "ending_rules"):
        monkeypatch.setattr(f"cudamagic.frontends.statements.{module}.MAX_SECONDS", 0.05)
    loop = "for (volatile long i = 0; i < COUNT; i++) {}"
    assert [each.code for each in loud(run(loop, COUNT=2**60))] == ["statements-too-long"]
    report = cudamagic.run(f"std::vector<int> v(9); {loop}", {"COUNT": 2**60}, device="cpu", timeout=0.5)
    assert [each.code for each in loud(report)] == ["timeout"] and "0.5" in loud(report)[0].message


def test_text_that_overflows_its_buffer_is_refused():
    (error,) = loud(run('char text[4]; sprintf(text, "%d", 1234);'))
    assert (error.code, "writes 5 bytes to a buffer that has room for 4" in error.message) == (
        "statements-failed",
        True,
    )


def test_owners_hold_device_memory_and_launches(device):
    statements = """float* raw; cudaMalloc(&raw, 16); auto release = [](float* p) { cudaFree(p); };
    std::unique_ptr<float, decltype(release)> d(raw, release); auto h = std::make_unique<float[]>(4);
    std::function<void()> step = [&] { add<<<1, 32>>>(d.get(), 4); };
    cudaMemcpy(d.get(), x, 16, cudaMemcpyHostToDevice); step(); step();
    cudaMemcpy(h.get(), d.get(), 16, cudaMemcpyDeviceToHost); std::cout << "got " + std::to_string(int(h[3]));"""
    report = run(KERNEL + statements, device)
    assert (loud(report), report.printed) == ([], "got 3"), report


def test_a_cell_may_have_its_own_names():
    source = """int rand() { return 4; }
    struct vector { int size; };
    __global__ void sort(float* x) { *x = 1; }
    vector v{2}; float time = 1, clock = 2; sort<<<1, 1>>>(x);
    printf("%d %g", rand() + v.size, time + clock + count);"""
    assert run(source, count=1).printed == "6 4"
