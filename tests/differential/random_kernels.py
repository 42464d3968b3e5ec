"""Seeded random kernels whose lanes part and meet again, with results that no order of threads can change.

CUDA defines every bit of those results, except the floats of a kernel that `contracts`: there the compiler may fuse a
product with a sum. With `careless`, a kernel may race, overrun or skip a barrier.
"""

import math
import random
from typing import NamedTuple

import numpy as np

ELEMENTS = 4096  # of each input
GRID = 3
BLOCKS = [(32,), (64,), (128,), (80,), (45,), (16, 4), (8, 8), (16, 3), (24, 4), (5, 7), (32, 2, 2), (8, 2, 4)]
PRELUDE = """struct Item { signed char low; int whole; short high; };
__constant__ int primes[8] = {2, 3, 5, 7, 11, 13, 17, 19};
template <class T> __device__ void exchange(T& one, T& other) { T kept = one; one = other; other = kept; }
__device__ Item packed(int one, int other) { return {(signed char)one, one ^ other, (short)other}; }
__device__ __noinline__ int unpacked(Item item) { return item.low ^ item.whole >> 1 ^ item.high; }
__device__ int bit_sum(unsigned bits) { return bits ? bit_sum(bits / 2) * 3 + bits % 2 : 0; }
__device__ int halved(int value) { return value / 2; }
__device__ int flipped(int value) { return ~value; }
"""
_INDICES = ["t", "t", "g", "threadIdx.x", "threadIdx.y", "t / 16", "t % 16", "t >> 3", "(t & 7)", "t * 2", "blockIdx.x"]
_N = 7
_REALS = ["f0", "f1", "f2"]
_ARRAYS = "const int* in, const float* x, int* out, float* y, int* sums, int n"
_LOCALS = (
    "int t, int g, int all, int a, int& b, int c, int u, int& v, long long& wide, float& f0, float& f1, float& f2, "
    "double& d, int* own, signed char (&bytes)[8], int* tile, float* spare"
)
_ARGUMENTS = "in, x, out, y, sums, n, t, g, all, a, b, c, u, v, wide, f0, f1, f2, d, own, bytes, tile, spare"


class Kernel(NamedTuple):
    name: str
    definitions: str  # they follow `PRELUDE`
    block: tuple[int, ...]
    contracts: bool
    suits_warps: bool  # false if it does something that the CPU engine leaves to single threads

    @property
    def source(self):
        return PRELUDE + self.definitions

    @property
    def shared_bytes(self):
        return 4 * math.prod(self.block)

    def arguments(self):
        """Fresh values for the parameters, by name. No library's random numbers are used, since those may change."""
        noise = np.arange(1, ELEMENTS + 1, dtype=np.uint64) ** 3 * 2654435761 >> 13
        outputs = 4 * GRID * math.prod(self.block)
        return {
            "in": (noise % 1100).astype(np.int32) - 100,
            "x": (noise % 999983 / 999983).astype(np.float32),
            "out": np.zeros(outputs, np.int32),
            "y": np.zeros(outputs, np.float32),
            "sums": np.zeros(32, np.int32),
            "n": _N,
        }


class _Writer:
    """Each method returns a piece of code. Between statements, no float is larger than 1."""

    def __init__(self, seed, careless, contracts):
        self.random = random.Random(seed)
        self.pick, self.careless, self.contracts = self.random.choice, careless, contracts
        self.name, self.block = f"k{seed}", self.pick(BLOCKS)
        self.threads = math.prod(self.block)
        self.counters, self.functions = [], []
        self.mistakes, self.suits_warps = 0, True

    def chance(self, share):
        return self.random.random() < share

    def mistake(self):
        wrong = self.careless and not self.mistakes and self.chance(0.25)
        self.mistakes += wrong
        return wrong

    def index(self):
        """Small, not negative, and most often regular."""
        terms = [self.pick(_INDICES + self.counters) for _ in range(self.pick([1, 1, 2]))]
        return " + ".join(f"({each})" for each in terms) + f" + {self.random.randrange(9)}"

    def variable(self):
        return self.pick([*"abcuv", *self.counters])

    def number(self, depth=2):
        """An `int`."""
        if not depth:
            constant = self.random.randrange(-3, 40)
            spelt = str(constant) if constant >= 0 else f"(n - {_N - constant})"  # a negative literal gets a warning
            return self.pick([*"abcuv", spelt, "n", f"(int)({self.index()})", *self.counters])
        x, y, narrow = self.number(depth - 1), self.number(depth - 1), self.pick(["short", "unsigned char", "bool"])
        real = f"({x} & 1023)" if self.contracts else self.pick(_REALS)
        return self.pick(
            [
                f"(int)((unsigned){x} {self.pick('+-*')} (unsigned){y})",
                f"({x} {self.pick('&|^')} {y})",
                f"(({x}) {self.pick('/%')} {self.pick(['8', '16', '3', '48', f'(({y} & 15) + 1)'])})",
                f"(int)((unsigned){x} {self.pick('/%')} {self.pick(['8u', '7u', f'({y} | 1u)'])})",
                f"({x} >> {self.pick(['1', '3', '4', f'({y} & 7)'])})",
                f"(int)((unsigned){x} {self.pick(['<<', '>>'])} {self.pick(['5', '31', f'({y} & 31)'])})",
                f"({self.condition(depth - 1)} ? {x} : {y})",
                f"(int){self.pick(['min', 'max', '__mulhi', '__mul24', '__umulhi', '__hadd'])}({x}, {y})",
                f"(int){self.pick(['__popc', '__clz', '__ffs', '__brev'])}({x})",
                f"(int){self.pick(['__byte_perm', '__funnelshift_l', '__sad'])}({x}, {y}, 0x{self.pick([5140, 723])})",
                f"(int)({narrow}){x}",
                f"(int)(((long long){x} * 3 + (unsigned){y}) >> 2)",
                f"(int)(wide {self.pick(['>> 29', '% 1000', '/ 7', f'>> ({x} & 63)'])})",
                f"{self.pick(['(int)', '__float2int_rn', '__float2int_rd', '__float_as_int'])}({real} * 370.1f)",
                f"in[{self.index()}]",
                f"in[{x} & {ELEMENTS - 1}]",
                f"(int)((const {self.pick(['short', 'signed char'])}*)in)[{self.index()}]",
                f"((const int4*)in)[({self.index()}) % 1000].{self.pick('xyzw')}",
                f"{self.pick(['__ldg', '*'])}(in + {self.index()})",
                f"primes[{x} & 7]",
                f"own[{self.pick([str(self.random.randrange(4)), f'{x} & 3'])}]",
                f"(int)bytes[{self.pick(['1', '6', f'{x} & 7'])}]",
                f"(threadIdx.x >= 3 ? in[threadIdx.x - 3] : {y})",
                f"({x} & 1 ? in : in + 64)[{self.index()}]",
                f"unpacked(packed({x}, {y}))",
                self.number(0),
            ]
        )

    def condition(self, depth=1):
        bound = f"{self.index()} < {self.random.randrange(1, 70)}"
        return self.pick(
            [
                f"{self.number(depth)} {self.pick(['<', '>=', '=='])} {self.variable()} / 2",
                f"(({self.number(depth)} ^ {self.variable()}) & 1)",
                bound,
                f"({bound} {self.pick(['&&', '||'])} {self.number(depth)} > {self.variable()} % 9)",
                f"blockIdx.x == {self.random.randrange(GRID)}",
            ]
        )

    def product(self, x, y, exactly="__fmul_rn"):
        return f"{x} * {y}" if self.contracts else f"{exactly}({x}, {y})"

    def arithmetic(self, count):
        """Products, sums, loads, stores and branches in any order, which decide what the compiler fuses."""
        bounds, lines = dict.fromkeys(_REALS, 1.0), []
        for _ in range(count):
            p, q, r, to = (self.pick(_REALS) for _ in range(4))
            product, most = self.product(p, q), bounds[p] * bounds[q]
            element, number = f"y[g * 4 + {self.random.randrange(2)}]", self.number(0)
            forms = [
                (f"{to} = {product};", most),
                (f"{to} = {product} - {r};", most + bounds[r]),
                (f"{to} = {p} + {q};", bounds[p] + bounds[q]),
                (f"{to} = 0.7f - {self.product(p, '0.3f')};", 0.7 + bounds[p]),
                (f"{to} = {self.product(p, f'x[{self.index()}]')};", bounds[p]),
                (f"{element} {self.pick(['=', '+='])} {p};", bounds[to]),
                (f"spare[t] = {p}; {to} = ((volatile float*)spare)[t] + {q};", bounds[p] + bounds[q]),
                (f"if ({p} > 0.4f) {element} = {q};", bounds[to]),
                self.pick(
                    [
                        (f"{to} = fmaf({p}, {q}, -{r});", most + bounds[r]),
                        (f"{to} = {p} / (fabsf({q}) + 1);", bounds[p]),
                        (f"{to} = sqrtf(fabsf({p}));", bounds[p] + 1),
                        (f"{to} = {self.pick(['fminf', 'fmaxf', 'copysignf'])}({p}, {q} + 0.1f);", most + 1),
                        (f"{to} = {self.pick(['floorf', 'rintf', 'roundf'])}({p} * 64) / 64;", bounds[p] + 1),
                        (f"{to} = {self.pick(['__fadd_rd', '__fadd_ru', '__fmul_rz'])}({p}, 0.3f);", bounds[p] + 1),
                        (f"{to} = (float){number} / 3e9f;", 1),
                        (f"d = {self.product('d', '0.3', '__dmul_rn')} + __saturatef({p}) / 3.0; {to} = d;", 1),
                    ]
                ),
            ]
            line, bounds[to] = self.pick([each for each in forms if each[1] < 1e4])
            lines.append(line)
        return " ".join(lines + [f"{name} -= truncf({name});" for name in _REALS if bounds[name] > 1])

    def atomic(self):
        """Each element of `sums` only gets operations that commute."""
        place, value = self.number(0), self.number(1)
        return self.pick(
            [
                f"atomic{self.pick(['Add', 'Add', 'Sub'])}(&sums[{place} & 15], {value});",
                f"{{ int *at = sums + ({place} & 15), old = *at, seen; "
                f"do {{ seen = old; old = atomicCAS(at, seen, (unsigned)seen + {value}); }} while (old != seen); }}",
                f"atomicMax(&sums[16 + ({place} & 3)], {value});",
                f"atomicXor(&sums[20 + ({place} & 3)], {value});",
                f"atomicAdd((unsigned long long*)sums + 12, wide ^ {value});",
                f"atomicAdd((float*)sums + 26, (float)({value} & 7));",
                "atomicAdd(&sums[27], atomicInc((unsigned*)sums + 28, 99));",
            ]
        )

    def rarity(self):
        self.suits_warps = False
        return self.pick([f"a ^= bit_sum({self.number(1)} & 63);", f"b = ({self.condition()} ? halved : flipped)(b);"])

    def statements(self, depth, count=None):
        return " ".join(self.statement(depth) for _ in range(count or self.random.randint(1, 2)))

    def statement(self, depth):
        """Something that a thread does alone."""
        if depth and self.chance(0.5):
            return self.pick([self.branch, self.branch, self.loop, self.loop, self.switch, self.call])(depth - 1)
        kind = self.random.randrange(9)
        if kind < 2:
            return self.rarity() if self.chance(0.04) else f"{self.pick('abcuv')} ^= {self.number()};"
        if kind == 2:
            target = self.pick(["own[2]", f"own[{self.number(0)} & 3]", "bytes[1]", f"bytes[{self.number(0)} & 7]"])
            return f"{target} = {self.number(1)} ^ {self.variable()};"
        if kind == 3:
            place = self.pick(["g / 2", "g + 9999"]) if self.mistake() else self.pick(["g", "all + g"])
            return f"out[{place}] {self.pick(['=', '^='])} {self.number(1)};"
        if kind == 4:
            return self.atomic()
        if kind == 5:
            leave = self.pick(["break", "continue"]) if self.counters else "c = ~c"
            return f"if ({self.condition()}) {leave};"
        if kind == 6:
            swap = f"exchange({self.pick(['a, b', 'c, own[v & 3]', 'f0, f2', 'bytes[1], bytes[u & 7]'])});"
            widened = f"wide = (unsigned long long)wide * 0x9e3779b97f4a7c15 + {self.number(1)};"
            return self.pick([swap, widened, f"{self.pick('abcuv')} = {self.number(1)};"])
        return self.arithmetic(self.random.randint(1, 3))

    def branch(self, depth):
        otherwise = f" else {{ {self.statements(depth)} }}" if self.chance(0.5) else ""
        return f"if ({self.condition()}) {{ {self.statements(depth)} }}{otherwise}"

    def switch(self, depth):
        cases = (f"case {each}: {{ {self.statement(depth)} }} {self.pick(['break;', ''])}" for each in (0, 2))
        return f"switch (({self.number(0)} ^ t) & 3) {{ {' '.join(cases)} default: v ^= 21; }}"

    def loop(self, depth):
        end, i = self.pick(["3", "n % 4", f"({self.number(0)} & 3)", "t % 5"]), f"i{len(self.counters)}"
        self.counters.append(i)
        body = self.statements(depth)
        self.counters.pop()
        return self.pick(
            [
                f"for (int {i} = 0; {i} < {end}; {i}++) {{ {body} }}",
                f"for (int {i} = t; {i} < 150; {i} += {self.threads}) {{ {body} }}",
                f"{{ int {i} = {end}; while ({i}-- > 0) {{ {body} }} }}",
                f"{{ int {i} = 0; do {{ {body} }} while (++{i} < {end}); }}",
            ]
        )

    def call(self, depth, write=None):
        """A lambda, or a function that takes some of the kernel's variables by value and some by reference."""
        outer, self.counters = self.counters, []
        body = write(depth) if write else f"if ({self.condition()}) return {self.number(0)}; {self.statements(depth)}"
        self.counters = outer
        if self.chance(0.3):
            return f"{{ int made = [&]() -> int {{ {body} return b; }}(); u ^= made; }}"
        name, inlining = f"{self.name}_{len(self.functions)}", self.pick(["", "__noinline__ ", "__forceinline__ "])
        self.functions.append(
            f"__device__ {inlining}int {name}({_ARRAYS}, {_LOCALS}) {{\n    {body}\n    return a ^ c ^ u;\n}}\n"
        )
        return f"{self.pick('acu')} = {name}({_ARGUMENTS});"

    def in_block(self):
        """Something that all the threads of a block do at once."""
        threads, to, value = self.threads, self.pick("abc"), self.number(1)
        before, after = ("" if self.mistake() else "__syncthreads();" for _ in range(2))
        if self.mistake():
            after = "if (t < 20) __syncthreads(); else { a = ~a; __syncthreads(); }"
        place = self.pick(["t", f"{threads - 1} - t"])
        other = self.pick([f"({self.index()}) % {threads}", "t / 16", "0", "t", "t ? t - 1 : 0"])
        other = f"t + {threads}" if self.mistake() else other
        store, load = f"tile[{place}] = {value}; {before}", f"{to} ^= tile[{other}]; {after}"
        return self.pick(
            [
                f"{store} {load}",
                f"{store} {load}",
                f"out[2 * all + g] = a; {before} b ^= out[2 * all + g - t + ({other}) % {threads}]; {after}",
                f"spare[t] = f0; {before} f1 = spare[({other}) % {threads}]; {after}",
                f"{store} atomic{self.pick(['Add', 'Min', 'Or'])}(&tile[u & 15], v); __syncthreads(); {load}",
                f"{store} for (int s = 64; s; s /= 2) "
                f"{{ if (t < s && t + s < {threads}) tile[t] ^= tile[t + s]; __syncthreads(); }} {load}",
                f"{store} for (int s = 1; s < {threads}; s *= 2) {{ unsigned left = t >= s ? tile[t - s] : 0; "
                f"__syncthreads(); tile[t] += left; __syncthreads(); }} {load}",
                f"{to} ^= __syncthreads_{self.pick(['count', 'count', 'or', 'and'])}({self.condition()}) != {value};",
                f"{to} ^= __syncthreads_count({self.condition()});",
            ]
        )

    def in_warp(self):
        """Something that the lanes of a full warp do at once."""
        if self.chance(0.04):
            self.suits_warps = False
            return f"a ^= __match_any_sync(~0u, {self.number(1)} & 7);"
        shuffle = self.pick(["__shfl_sync", "__shfl_xor_sync", "__shfl_up_sync", "__shfl_down_sync"])
        lanes = f"{self.pick(['1', '5', 'u & 7'])}, {self.pick([32, 16, 8])}"
        wait, moved = "" if self.mistake() else "__syncwarp();", self.pick(["wide", "f1", "d"])
        return self.pick(
            [
                f"a ^= {shuffle}(~0u, {self.number(1)}, {lanes});",
                f"{moved} = {shuffle}(~0u, {moved}, {lanes});",
                f"b = __ballot_sync(~0u, {self.condition()}); c ^= !__any_sync(~0u, {self.condition()});",
                "if (t & 8) c ^= __shfl_xor_sync(0xff00ff00, a, 3); else c ^= __shfl_xor_sync(0x00ff00ff, b, 5);",
                f"{{ unsigned mask = __ballot_sync(~0u, {self.condition()}); "
                "if (mask >> t % 32 & 1) v ^= __shfl_sync(mask, a, __ffs(mask) - 1); }",
                "for (int s = 16; s; s /= 2) b += (unsigned)__shfl_down_sync(~0u, b, s);",
                f"if (t / 32 == blockIdx.x % 2) u ^= {shuffle}(~0u, c, {lanes});",
                f"tile[t] = a; {wait} u ^= tile[t ^ 5]; __syncwarp(); tile[t] = u; __syncthreads();",
            ]
        )

    def together(self, depth=1):
        """A step of the whole block or of its warps, perhaps inside control flow that they all take alike."""
        kind = self.random.randrange(7) if depth else 6
        if kind == 0:
            return f"for (int pass = 0; pass <= blockIdx.x; pass++) {{ {self.together(0)} {self.statement(1)} }}"
        if kind == 1:
            return f"if (in[blockIdx.x + n] & 2) {{ {self.together(0)} }} else {{ {self.statement(0)} }}"
        if kind == 2:
            return self.call(0, self.together)
        return self.in_warp() if self.threads % 32 == 0 and self.chance(0.6) else self.in_block()

    def kernel(self):
        lines = [self.together() if self.chance(0.4) else self.statement(2) for _ in range(4)]
        if self.contracts:
            lines[self.random.randrange(4)] = self.arithmetic(24)
        body = "\n    ".join(lines)
        text = f"""__global__ void {self.name}({_ARRAYS}) {{
    [[maybe_unused]] __shared__ int tile[{2 * self.threads}];
    [[maybe_unused]] extern __shared__ float spare[];
    int t = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    int g = blockIdx.x * {self.threads} + t, all = gridDim.x * {self.threads};
    int a = in[g], b = n, c = t, u = blockIdx.x, v = threadIdx.y, own[4] = {{1, t, n, 4}};
    signed char bytes[8] = {{1, 2, 3, 4, 5, 6, 7, 8}};
    long long wide = a * 12345678901;
    float f0 = x[g], f1 = x[g + 1], f2 = -0.3f;
    double d = f1;
    {body}
    if (({self.index()}) % 16 == 15) return;
    out[3 * all + g] = a ^ b ^ c ^ u ^ v ^ own[2] ^ own[t & 3] ^ bytes[a & 7] ^ wide ^ wide >> 32;
    ((float2*)y)[g * 2 + 1] = {{f0 - f1, f2 + (float)d}};
}}
"""
        return Kernel(self.name, "".join([*self.functions, text]), self.block, self.contracts, self.suits_warps)


def random_kernel(seed, *, careless=False):
    """Every fourth kernel contracts."""
    return _Writer(seed, careless, contracts=seed % 4 == 3).kernel()
