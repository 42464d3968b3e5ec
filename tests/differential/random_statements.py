"""Seeded random host code that CUDA gives one meaning: as a cell's statements, or as part of a whole program.

The writer follows what each stream and the host are known to have waited for, and adds a wait, of any valid kind, only
where one is needed. So the order of work is as loose as it may be.
"""

import random
from pathlib import Path
from typing import NamedTuple

KERNELS = Path(__file__).with_name("statement_kernels.cu").read_text()
BUFFERS = 3
PARTS = 2  # of a buffer, which streams may work on side by side
PART = 100  # elements
RESULTS = BUFFERS * PARTS * PART  # elements of the array `results`, which the code fills in the end

_HOST, _DEFAULT = "host", "0"
_BLOCKING, _NON_BLOCKING = ["first"], ["second", "third"]
_STREAMS = [_DEFAULT, *_BLOCKING, *_NON_BLOCKING]
_ALLOCATIONS = {  # a call, and the one that frees
    "device": ("cudaMalloc(&{}, {})", "cudaFree({})"),
    "pool": ("cudaMallocAsync(&{}, {}, 0)", "cudaFreeAsync({}, 0)"),
    "managed": ("cudaMallocManaged(&{}, {})", "cudaFree({})"),
    "pinned": ("cudaMallocHost(&{}, {})", "cudaFreeHost({})"),
}
_SALT = ("salt", 0)


class _Range(NamedTuple):
    buffer: str
    first: int  # part
    count: int  # of parts

    def __str__(self):
        return f"{self.buffer} + {self.first * PART}" if self.first else self.buffer

    @property
    def parts(self):
        return {(self.buffer, self.first + each) for each in range(self.count)}

    @property
    def size(self):
        return self.count * PART

    @property
    def nbytes(self):
        return f"{self.size} * sizeof(unsigned)"


class _Work(NamedTuple):
    stream: str
    reads: set
    writes: set


class _Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick, self.lines, self.names = self.random.choice, [], 0
        self.reads_results = seed % 3 > 0  # other statements are checked whole, before anything runs
        self.kinds = {f"d{each}": self.pick(["device", *_ALLOCATIONS]) for each in range(BUFFERS)}
        self.work = []
        self.awaited = {each: set() for each in [_HOST, *_STREAMS]}  # positions in `work`

    def emit(self, *lines):
        self.lines += lines

    def name(self, stem):
        self.names += 1
        return f"{stem}{self.names}"

    def range(self, count=None, *, apart_from=None, kinds=_ALLOCATIONS):
        """None if no buffer is of those kinds."""
        count = count or self.random.randint(1, PARTS)
        ranges = [
            _Range(buffer, first, count)
            for buffer, kind in self.kinds.items()
            for first in range(PARTS - count + 1)
            if kind in kinds
        ]
        ranges = [each for each in ranges if not (apart_from and each.parts & apart_from.parts)]
        return self.pick(ranges) if ranges else None

    # The order of work.

    def behind(self, stream):
        """The work that is sure to have ended before what is now given to a stream starts."""
        linked = _BLOCKING if stream == _DEFAULT else [_DEFAULT] * (stream in _BLOCKING)
        return self.awaited[stream].union(*(self.awaited[each] for each in [_HOST, *linked]))

    def wait(self, waiter, stream):
        done, record = set(self.awaited[stream]), f"cudaEventRecord(event, {stream});"
        kind = self.random.randrange(4 if waiter == _HOST else 8)
        if kind == 0:
            self.emit("cudaDeviceSynchronize();")
            done = set(range(len(self.work)))
        elif kind == 1:
            self.emit(f"cudaStreamSynchronize({stream});")
        elif kind == 2:
            self.emit(f"{record} cudaEventSynchronize(event);")
        elif kind == 3:
            self.emit(f"while (cudaStreamQuery({stream}) == cudaErrorNotReady) {{}}")
        else:
            self.emit(f"{record} cudaStreamWaitEvent({waiter}, event, 0);")
        self.awaited[_HOST if kind < 4 else waiter] |= done

    def give(self, stream, reads=frozenset(), writes=frozenset()):
        """Writes the waits that the next work needs, and notes that work."""
        for position, earlier in reversed(list(enumerate(self.work))):
            conflicts = earlier.writes & (reads | writes) or earlier.reads & writes
            if conflicts and position not in self.behind(stream):
                self.wait(stream, earlier.stream)
        self.awaited[stream] = self.behind(stream) | {len(self.work)}
        self.work.append(_Work(stream, reads, writes))

    def give_to_host(self, touched, *, writes):
        """For statements, a use of one element is a use of the whole allocation."""
        parts = _Range(touched.buffer, 0, PARTS).parts
        self.give(_HOST, parts, parts if writes else set())

    # Work for a stream. Each returns its calls, and what they read and write.

    def launch(self, stream, to=None):
        to, block = to or self.range(), self.pick([32, 64, 128])
        source, value = self.range(to.count, apart_from=to), self.pick(["state", "state | 1", "3", "17u"])
        shape = f"({to.size} + {block - 1}) / {block}, {block}"
        rest = "" if stream == _DEFAULT else f", 0, {stream}"
        pointers = f"unsigned *to = {to}, *from = {source}, factor = 5; int n = {to.size};"
        return self.pick(
            [
                (f"mix<<<{self.pick([shape, '1, 96', 'dim3(1 + state % 3), 32'])}{rest}>>>"
                 f"({to}, {source}, {value}, {to.size});", source.parts | {_SALT}, to.parts),
                (f"{{ {pointers} void* arguments[] = {{&to, &from, &factor, &n}}; "
                 f"cudaLaunchKernel((void*)mix, 2, {block}, arguments, 0, {stream}); }}",
                 source.parts | {_SALT}, to.parts),
                (f"scramble<{self.pick([3, 11])}><<<{shape}{rest}>>>(Span{{{to}, {to.size}}}, state % 100 + 0.5);",
                 set(), to.parts),
                (f"add_up<<<{shape}, {block} * sizeof(unsigned), {stream}>>>({to}, {source}, {to.size});",
                 source.parts, to.parts),
            ]
        )  # fmt: skip

    def transfer(self, stream):
        to = self.range()
        source = self.range(to.count, apart_from=to)
        blocks = stream == _DEFAULT and self.random.random() < 0.5
        form, rest = ("", "") if blocks else ("Async", f", {stream}")
        is_plain = {self.kinds[to.buffer], self.kinds[source.buffer]} <= {"device", "pool"}
        direction = "cudaMemcpyDeviceToDevice" if is_plain else "cudaMemcpyDefault"
        rows = f"{to}, 80, {source}, 40, 24, {to.size // 20}"
        return self.pick(
            [
                (f"cudaMemcpy{form}({to}, {source}, {to.nbytes}, {direction}{rest});", source.parts, to.parts),
                (f"cudaMemcpy2D{form}({rows}, {direction}{rest});", source.parts, to.parts),
                (f"cudaMemset{form}({to}, {self.pick([0, 255])}, 10 * sizeof(unsigned){rest});", set(), to.parts),
                (
                    f"cudaMemcpyToSymbol{form}(salt, {source}, sizeof salt, 0, cudaMemcpyDefault{rest});",
                    source.parts,
                    {_SALT},
                ),
            ]
        )

    def launch_loop(self, stream):
        one = self.range()
        other, step = self.range(one.count, apart_from=one), self.name("step")
        calls = (
            f"{{ unsigned *now = {one}, *next = {other}; for (int {step} = 0; {step} < 3 + state % 4; {step}++) "
            f"{{ mix<<<2, 64, 0, {stream}>>>(next, now, {step} + 2, {one.size}); std::swap(now, next); }} }}"
        )
        return calls, {_SALT}, one.parts | other.parts

    def graph(self, stream):
        captured, reads, writes = zip(*(self.launch("capturing") for _ in range(2)), strict=True)
        calls = [
            "{ cudaStream_t capturing; cudaGraph_t graph; cudaGraphExec_t ready; cudaStreamCreate(&capturing);",
            "cudaStreamBeginCapture(capturing, cudaStreamCaptureModeGlobal);",
            *captured,
            "cudaStreamEndCapture(capturing, &graph); cudaGraphInstantiate(&ready, graph, 0);",
            *[f"cudaGraphLaunch(ready, {stream});"] * self.random.randint(1, 2),
            "cudaGraphExecDestroy(ready); cudaGraphDestroy(graph); cudaStreamDestroy(capturing); }",
        ]
        return "\n".join(calls), set().union(*reads), set().union(*writes)

    # Statements.

    def enqueue(self):
        stream = self.pick(_STREAMS)
        make = self.pick([self.launch] * 4 + [self.transfer] * 3 + [self.launch_loop, self.graph])
        calls, reads, writes = make(stream)
        self.give(stream, reads, writes)
        self.emit(calls)

    def upload(self):
        """A copy from ordinary memory has left that memory when it returns, but may not have arrived."""
        to, values = self.range(), self.name("values")
        self.give(_DEFAULT, writes=to.parts)
        self.emit(
            f"std::vector<unsigned> {values}({to.size});",
            f"for (unsigned& each : {values}) each = {self.pick(['rand()', 'state = state * 5 + 1'])};",
            f"cudaMemcpy({to}, {values}.data(), {to.nbytes}, cudaMemcpyDefault);",
        )

    def download(self):
        source, stream, values = self.range(), self.pick(_STREAMS), self.name("values")
        self.give(stream, source.parts)
        self.emit(f"unsigned {values}[{source.size}];")
        if stream == _DEFAULT:
            self.emit(f"cudaMemcpy({values}, {source}, sizeof {values}, cudaMemcpyDefault);")
            self.awaited[_HOST] |= self.awaited[stream] if self.kinds[source.buffer] == "device" else set()
        else:
            self.emit(f"cudaMemcpyAsync({values}, {source}, sizeof {values}, cudaMemcpyDefault, {stream});")
        if len(self.work) - 1 not in self.awaited[_HOST]:
            self.wait(_HOST, stream)
        self.emit(f'state += checksum({values}, {source.size}); printf("read %u\\n", state);')

    def use_directly(self):
        if touched := self.range(kinds=["managed", "pinned"]):
            writes = self.random.random() < 0.5
            self.give_to_host(touched, writes=writes)
            self.emit(f"state ^= checksum({touched}, {touched.size});")
            self.emit(*[f"std::sort({touched}, {touched} + 20); ({touched})[3] = state;"] * writes)

    def print_from_kernel(self):
        """Only a wait for the whole device is sure to bring a kernel's output out."""
        source = self.range()
        self.give(_DEFAULT, source.parts)
        self.emit(f"show<<<1, 1>>>({source}); cudaDeviceSynchronize();")
        self.awaited[_HOST] = set(range(len(self.work)))

    def nested(self):
        """Waits in a body that may not run count for nothing after it. A loop's rounds wait for each other."""
        before, start = {each: set(work) for each, work in self.awaited.items()}, len(self.work)
        counter, is_loop = self.name("pass"), self.random.random() < 0.5
        loop = f"for (unsigned {counter} = state % 3; {counter} < 3 && state % 11; {counter}++)"
        self.emit(f"{loop} {{" if is_loop else f"if (state >> {self.random.randrange(5)} & 1) {{")
        for _ in range(self.random.randint(1, 3)):
            self.statement(may_nest=False)
        for position in reversed(range(start, len(self.work) if is_loop else start)):
            if position not in self.awaited[_HOST]:
                self.wait(_HOST, self.work[position].stream)
        self.emit("}")
        fresh = set(range(start, len(self.work)))
        self.awaited = {each: before[each] | (self.awaited[each] & fresh) for each in before}

    def statement(self, *, may_nest=True):
        reading = [self.download, self.download, self.use_directly] * self.reads_results
        self.pick([self.enqueue] * 7 + [self.upload, self.print_from_kernel, *reading] + [self.nested] * 2 * may_nest)()

    def script(self):
        self.emit(
            f"unsigned state = {self.random.randrange(1000)}, first_salt[] = {{1, 2}}; srand(state);",
            f"cudaStream_t {', '.join(_STREAMS[1:])}; cudaEvent_t event; cudaEventCreate(&event);",
            *(f"cudaStreamCreate(&{each});" for each in _BLOCKING),
            *(f"cudaStreamCreateWithFlags(&{each}, cudaStreamNonBlocking);" for each in _NON_BLOCKING),
            "cudaMemcpyToSymbol(salt, first_salt, sizeof salt);",
        )
        self.give(_DEFAULT, writes={_SALT})
        wholes = [_Range(each, 0, PARTS) for each in self.kinds]
        for whole in wholes:
            self.emit(f"unsigned* {whole}; {_ALLOCATIONS[self.kinds[whole.buffer]][0].format(whole, whole.nbytes)};")
            self.give(_DEFAULT, writes=whole.parts)
            self.emit(f"fill<<<{PARTS}, 128>>>({whole}, state++, {whole.size});")
        for _ in range(12):
            self.statement()
        for number, whole in enumerate(wholes):
            self.give(_DEFAULT, writes=whole.parts)  # since it is freed
            self.emit(f"cudaMemcpy(results + {number * whole.size}, {whole}, {whole.nbytes}, cudaMemcpyDefault);")
        self.emit(*(f"{_ALLOCATIONS[kind][1].format(buffer)};" for buffer, kind in self.kinds.items()))
        self.emit("cudaDeviceSynchronize(); cudaEventDestroy(event);")
        self.emit(*(f"cudaStreamDestroy({each});" for each in _STREAMS[1:]))
        return "\n".join(self.lines) + "\n"


def random_statements(seed):
    """They follow `KERNELS`, print, and fill `results`."""
    return _Writer(seed).script()


def program_of(seeds):
    """It prints what each seed's statements print, then `results` on one line, and then an empty line."""
    functions = "".join(f"void seed_{seed}(unsigned* results) {{\n{random_statements(seed)}}}\n" for seed in seeds)
    return f"""{KERNELS}{functions}
int main() {{
    for (auto run : {{{", ".join(f"seed_{seed}" for seed in seeds)}}}) {{
        std::vector<unsigned> results({RESULTS});
        run(results.data());
        for (unsigned each : results) printf("%u ", each);
        printf("\\n\\n");
    }}
}}"""
