"""Seeded random kernels whose lanes part and meet again, with results that no order of threads can change.

Each is `k(const int* in, int* out, int* sums, int n)`. With `careless`, one may race, overrun or skip a barrier.
"""

import math
import random
from typing import NamedTuple

ELEMENTS = 4096  # of `in`; `out` has OUTPUTS for each thread, and `sums` 16
OUTPUTS = 4
BLOCKS = [(32,), (64,), (128,), (80,), (45,), (16, 4), (8, 8), (16, 3), (24, 4), (5, 7), (32, 2, 2), (8, 2, 4)]
_INDICES = ["t", "t", "g", "threadIdx.x", "threadIdx.y", "t / 16", "t % 16", "t >> 3", "(t & 7)", "t * 2", "blockIdx.x"]


class Kernel(NamedTuple):
    source: str
    block: tuple[int, ...]
    threads: int  # in a block


class _Writer:
    def __init__(self, seed, careless):
        self.random = random.Random(seed)
        self.pick, self.careless = self.random.choice, careless
        self.block = self.pick(BLOCKS)
        self.threads = math.prod(self.block)
        self.counters = []
        self.slips = 0

    def chance(self, share):
        return self.random.random() < share

    def slip(self):
        wrong = self.careless and not self.slips and self.chance(0.25)
        self.slips += wrong
        return wrong

    def index(self):
        """Small, not negative, and most often regular."""
        terms = [self.pick(_INDICES + self.counters) for _ in range(self.pick([1, 1, 2]))]
        return " + ".join(f"({each})" for each in terms) + f" + {self.random.randrange(9)}"

    def number(self, depth=2):
        if not depth:
            simple = [*"abcuv", str(self.random.randrange(-3, 40)), "n", f"(int)({self.index()})", *self.counters]
            return self.pick(simple)
        x, y = self.number(depth - 1), self.number(depth - 1)
        return self.pick(
            [
                f"(int)((unsigned){x} {self.pick('+-*')} (unsigned){y})",
                f"({x} {self.pick('&|^')} {y})",
                f"({x} {self.pick('/%')} {self.pick(['8', '16', '3', '48', f'(({y} & 15) + 1)'])})",
                f"({x} >> {self.pick(['1', '3', '4', f'({y} & 7)'])})",
                f"({self.condition(depth - 1)} ? {x} : {y})",
                f"min({x}, {y})",
                f"(int)(((long long){x} * 3 + (unsigned){y}) >> 2)",
                f"(int)__fmul_rn({x} & 1023, 0.37f)",
                f"in[{self.index()}]",
                f"in[{x} & {ELEMENTS - 1}]",
                f"((const {self.pick(['short', 'signed char'])}*)in)[{self.index()}]",
                f"((const int4*)in)[({self.index()}) % 1000].{self.pick('xyzw')}",
                f"own[{self.pick([str(self.random.randrange(4)), f'{x} & 3'])}]",
                f"bytes[{self.pick(['1', '6', f'{x} & 7'])}]",
                f"(threadIdx.x >= 3 ? in[threadIdx.x - 3] : {y})",
                f"({x} & 1 ? in : in + 64)[{self.index()}]",
                self.number(0),
            ]
        )

    def condition(self, depth=1):
        return self.pick(
            [
                f"{self.number(depth)} {self.pick(['<', '>=', '=='])} {self.number(0)}",
                f"({self.number(depth)} & 1)",
                f"{self.index()} < {self.random.randrange(70)}",
                f"blockIdx.x == {self.random.randrange(3)}",
            ]
        )

    def statements(self, depth, count=None):
        return " ".join(self.statement(depth) for _ in range(count or self.random.randint(1, 3)))

    def statement(self, depth):
        kind = self.random.randrange(11 if depth else 7)
        if kind < 3:
            return f"{self.pick('abcuv')} = {self.number()};"
        if kind == 3:
            target = self.pick(["own[2]", f"own[{self.number(0)} & 3]", "bytes[1]", f"bytes[{self.number(0)} & 7]"])
            return f"{target} = {self.number(1)};"
        if kind == 4:
            place = self.pick(["g / 2", "g + 9999"]) if self.slip() else self.pick(["g", "all + g"])
            return f"out[{place}] {self.pick(['=', '^='])} {self.number(1)};"
        if kind == 5:
            return f"atomicAdd(&sums[{self.number(0)} & 15], {self.number(1)});"
        if kind == 6:
            leave = self.pick(["break", "continue"]) if self.counters else "c++"
            return f"if ({self.condition()}) {leave};"
        if kind < 9:
            otherwise = f" else {{ {self.statements(depth - 1)} }}" * self.chance(0.5)
            return f"if ({self.condition()}) {{ {self.statements(depth - 1)} }}{otherwise}"
        end, counter = self.pick(["3", "n % 4", f"({self.number(0)} & 3)", "t % 5"]), f"i{len(self.counters)}"
        self.counters.append(counter)
        body = self.statements(depth - 1)
        self.counters.pop()
        return f"for (int {counter} = 0; {counter} < min({end}, 5); {counter}++) {{ {body} }}"

    def together(self):
        """Something that all the threads of a block, or of a warp, do at once."""
        before, after = ("" if self.slip() else "__syncthreads();" for _ in range(2))
        if self.slip():
            after = "if (t < 20) __syncthreads(); else { a++; __syncthreads(); }"
        place = self.pick(["t", f"{self.threads - 1} - t"])
        other = self.pick([f"({self.index()}) % {self.threads}", "t / 16", "0", "t", "t ? t - 1 : 0"])
        other = f"t + {self.threads}" if self.slip() else other
        exchanges = [f"tile[{place}] = {self.number(1)}; {before} {self.pick('abc')} ^= tile[{other}]; {after}"]
        exchanges.append(f"for (int r = 0; r < 2; r++) {{ {exchanges[0]} {self.statements(1, 1)} }}")
        exchanges.append(
            f"out[2 * all + g] = a; {before} b ^= out[2 * all + g - t + ({other}) % {self.threads}]; {after}"
        )
        if self.threads % 32 == 0:
            shuffle = self.pick(["__shfl_sync", "__shfl_xor_sync", "__shfl_up_sync", "__shfl_down_sync"])
            distance, width = self.pick(["1", "5", "u & 15"]), self.pick([32, 16])
            wait = "" if self.slip() else "__syncwarp();"
            exchanges += [
                f"a ^= {shuffle}(~0u, {self.number(1)}, {distance}, {width});",
                f"b = __ballot_sync(~0u, {self.condition()}) + __any_sync(~0u, {self.condition()});",
                "if (t & 8) c ^= __shfl_xor_sync(0xff00ff00, a, 3); else c ^= __shfl_xor_sync(0x00ff00ff, b, 5);",
                f"tile[t] = a; {wait} u ^= tile[t ^ 5]; __syncwarp(); tile[t] = u; __syncthreads();",
            ]
        return self.pick(exchanges)

    def kernel(self):
        body = "\n    ".join(self.together() if self.chance(0.35) else self.statement(2) for _ in range(7))
        return f"""__global__ void k(const int* in, int* out, int* sums, int n) {{
    __shared__ int tile[{2 * self.threads}];
    int t = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    int g = blockIdx.x * {self.threads} + t, all = gridDim.x * {self.threads};
    int a = in[g], b = n, c = t, u = blockIdx.x, v = threadIdx.y, own[4] = {{1, t, n, 4}};
    signed char bytes[8] = {{1, 2, 3, 4, 5, 6, 7, 8}};
    {body}
    if ({self.condition()}) return;
    out[3 * all + g] = a ^ b ^ c ^ u ^ v ^ own[0] ^ own[1] ^ own[2] ^ own[3] ^ bytes[1] ^ bytes[a & 7];
}}"""


def random_kernel(seed, *, careless=False):
    writer = _Writer(seed, careless)
    return Kernel(writer.kernel(), writer.block, writer.threads)
