"""The ways, other than through memory, in which a thread cannot go on."""

from collections.abc import Iterator

from cudamagic.backends.cpu.faults.naming import line_of
from cudamagic.diagnostics import Finding, Span, rule

UNSUPPORTED = "unsupported-instruction"


@rule(UNSUPPORTED)
def unsupported(what: str, span: Span | None) -> Iterator[Finding]:
    """A thread reached an instruction that the CPU engine lacks, such as `wgmma`. The kernel may well be right.

    Setup:
        x = np.zeros(1, np.uint32)
    Wrong:
        %%cuda_launch --grid 1 --block 1 --device cpu
        __global__ void count(unsigned* x) { asm volatile("mov.u32 %0, %%pm0;" : "=r"(*x)); }
    Right:
        %%cuda_launch --grid 1 --block 1 --device cpu
        __global__ void count(unsigned* x) { asm volatile("mov.u32 %0, %%laneid;" : "=r"(*x)); }
    """
    yield Finding(f"the CPU engine cannot run {what}", "run it on a GPU, with --device gpu", span)


@rule("assertion-failed")
def assertion_failed(span: Span | None, condition: str, culprits: str) -> Iterator[Finding]:
    """An `assert` in a kernel did not hold, or a thread called `__trap()`.

    Setup:
        x = np.array([4, -1], np.float32)
    Wrong:
        %%cuda_launch --grid 1 --block 2
        __global__ void root(float* x) { assert(x[threadIdx.x] >= 0); x[threadIdx.x] = sqrtf(x[threadIdx.x]); }
    Right:
        x = abs(x)
        %%cuda_launch --grid 1 --block 2
        __global__ void root(float* x) { assert(x[threadIdx.x] >= 0); x[threadIdx.x] = sqrtf(x[threadIdx.x]); }
    """
    deed = f"assert({condition}) failed on {line_of(span)}" if condition else f"{line_of(span)} trapped"
    yield Finding(f"{deed}: {culprits}", "", span)


@rule("division-by-zero")
def division_by_zero(span: Span | None, culprits: str) -> Iterator[Finding]:
    """A thread or a launch statement divides an integer by zero, or takes the remainder.

    A GPU would go on, with a meaningless result.

    Setup:
        total, count = np.array([6, 0], np.int32), np.array([3, 0], np.int32)
    Wrong:
        %%cuda_launch --grid 1 --block 2
        __global__ void mean(int* total, int* count) { int i = threadIdx.x; total[i] /= count[i]; }
    Right:
        %%cuda_launch --grid 1 --block 2
        __global__ void mean(int* total, int* count) { int i = threadIdx.x; if (count[i]) total[i] /= count[i]; }
    """
    yield Finding(
        f"{line_of(span)} divides an integer by zero: {culprits}", "test the divisor first, as in if (d != 0)", span
    )


@rule("stack-overflow")
def stack_overflow(span: Span | None, culprits: str) -> Iterator[Finding]:
    """Calls nest deeper than a thread's stack allows. A GPU's stack is 1 KiB unless the program asks for more.

    Setup:
        x = np.array([5], np.int32)
    Wrong:
        %%cuda_launch --grid 1 --block 1 --device cpu
        __device__ int sum(int n) { return n + sum(n - 1); }
        __global__ void add_up(int* x) { *x = sum(*x); }
    Right:
        %%cuda_launch --grid 1 --block 1 --device cpu
        __device__ int sum(int n) { return n ? n + sum(n - 1) : 0; }
        __global__ void add_up(int* x) { *x = sum(*x); }
    """
    yield Finding(
        f"the recursion at {line_of(span)} overflows the stack: {culprits}",
        "check that it reaches its base case, or write it as a loop",
        span,
    )


@rule("bad-call")
def bad_call(span: Span | None, problem: str, advice: str, culprits: str) -> Iterator[Finding]:
    """A thread calls through a pointer that is no function of that type, or frees what `malloc` did not give out.

    Device code cannot call a kernel or a `__host__` function either; that is found before anything runs.

    Wrong:
        %%cuda_launch --grid 1 --block 1 --device cpu
        __global__ void scratch() { void* p = malloc(8); free(p); free(p); }
    Right:
        %%cuda_launch --grid 1 --block 1 --device cpu
        __global__ void scratch() { void* p = malloc(8); free(p); }
    """
    yield Finding(f"{line_of(span)} {problem}: {culprits}", advice, span)
