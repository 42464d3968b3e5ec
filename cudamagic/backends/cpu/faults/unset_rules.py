"""Values that are used before anything has set them."""

import re
from collections.abc import Iterator

from cudamagic.backends.cpu.codegen.variables import Part
from cudamagic.backends.cpu.faults.naming import Target, Thread, line_of
from cudamagic.diagnostics import Finding, Span, rule
from cudamagic.model.ctype import CType, FixedArray, Struct
from cudamagic.model.poison import POISON

UNSET_MEMORY = "unset-memory"
NEVER_SET = re.compile(r'variable "(\w+)" is used before its value is set')
"""The compiler's own warning."""
_RANDOM_STATE_FIELDS = ("boxmuller_flag", "direction_vectors")  # unlike a state's name, these outlast a typedef


@rule("unset-value")
def unset_value(variable: Part, declared: Span | None, use: str, *, has_barrier: bool) -> Iterator[Finding]:
    """A variable or an array in a kernel starts with whatever its registers held before, not with zeros.

    It is reported when its value reaches a result, a branch or an address. Each thread has its own copy of a variable
    that is not `__shared__`, so what one thread stores there, the others never see.
    The result of a function that ends without a `return` is unset too.

    Setup:
        x, total = np.ones(8, "f4"), np.zeros(1, "f4")
    Wrong:
        %%cuda_launch --grid 1 --block 1
        __global__ void add_up(const float* x, float* total) {
            float sum;
            for (int i = 0; i < 8; i++) sum += x[i];
            *total = sum;
        }
    Right:
        %%cuda_launch --grid 1 --block 1
        __global__ void add_up(const float* x, float* total) {
            float sum = 0;
            for (int i = 0; i < 8; i++) sum += x[i];
            *total = sum;
        }
    """
    name = what = variable.name
    if variable.is_result:
        name = "a lambda or an operator" if name.startswith("_Z") else name
        advice = "end every path through the function with a return statement that gives a value"
        yield Finding(
            f"{name}, defined on {line_of(declared)}, ends without returning a value: {use}", advice, declared
        )
        return
    advice = f"a variable does not start at zero: give {name} a first value where it is declared"
    if isinstance(variable.type, FixedArray):
        what = f"an element of {name}"
        advice = f"a local array does not start at zero: set every element that is read, or declare {name} with = {{}}"
    elif isinstance(variable.type, Struct):
        what = f"a field of {name}"
        advice = f"a struct does not start at zero: set every field of {name} that is read"
    what += f", declared on {line_of(declared)}," if declared else ""
    if has_barrier:
        advice += f"\neach thread has its own {name}; if the block is to share it, declare it __shared__"
    yield Finding(f"{what} is used before it is set: {use}", advice, declared)


@rule(UNSET_MEMORY, "warning")
def unset_memory(
    span: Span | None, target: Target, element: str, offset: int, thread: Thread, *, updates: bool
) -> Iterator[Finding]:
    """A kernel's results come from memory that nothing has written. `cudaMalloc` and `malloc` do not clear it.

    Nor do `cudaMallocManaged` and `cudaMallocHost`, though their memory often holds zeros by luck. The usual causes
    are a missing copy, a missing `curand_init`, and a sum or a histogram that is not cleared first. A program that
    never fetches its results is taken to be only timing its kernels, and gets no warning.

    Setup:
        total = np.zeros(1, np.int32)
    Wrong:
        %%cuda_launch
        __global__ void count(int* hits) { atomicAdd(hits, 1); }
        int* hits;
        cudaMalloc(&hits, sizeof(int));
        count<<<2, 64>>>(hits);
        cudaMemcpy(total, hits, sizeof(int), cudaMemcpyDeviceToHost);
    Right:
        %%cuda_launch
        __global__ void count(int* hits) { atomicAdd(hits, 1); }
        int* hits;
        cudaMalloc(&hits, sizeof(int));
        cudaMemset(hits, 0, sizeof(int));
        count<<<2, 64>>>(hits);
        cudaMemcpy(total, hits, sizeof(int), cudaMemcpyDeviceToHost);
    """
    array = target.passed_as or target.title
    if _is_random_state(target.type, offset):
        advice = (
            f"{array} holds cuRAND states: before the first draw, set each with curand_init(seed, i, 0, &state), "
            "where i is its index\ncudaMemset would give every thread the same numbers"
        )
    elif target.space == "heap":
        advice = "malloc and new do not clear memory: set every element that is read"
    elif updates:
        advice = f"CUDA does not clear new memory: before the launch, call cudaMemset({array}, 0, {target.nbytes})"
    else:
        advice = f"copy the data to {array} with cudaMemcpy before the launch, or clear it with cudaMemset"
    what = f"{element} (here {target.passed_as})" if target.passed_as else element
    deed = f"{line_of(span)} {'updates' if updates else 'reads'} {what}"
    yield Finding(f"{deed}, which nothing has filled since it was allocated: {thread}", advice, span)


def _is_random_state(ctype: CType | None, offset: int) -> bool:
    """Whether the byte at `offset` in an array of this type belongs to one of cuRAND's states."""
    if isinstance(ctype, FixedArray):
        return _is_random_state(ctype.element, offset)
    if not isinstance(ctype, Struct):
        return False
    offset %= ctype.size
    within = (each for each in ctype.fields if 0 <= offset - each.offset < each.type.size)
    is_state = any(each.name in _RANDOM_STATE_FIELDS for each in ctype.fields)
    return is_state or any(_is_random_state(each.type, offset - each.offset) for each in within)


@rule("unset-elements", "note")
def unset_elements(array: str, span: Span | None) -> Iterator[Finding]:
    """Some of what was copied to the host was never written on the device, so it still holds the mark of unset memory.

    That is harmless if the host ignores those elements, as it does the spare room after a compaction.

    Setup:
        x = np.zeros(64, np.int32)
    Wrong:
        %%cuda_launch
        __global__ void fill(int* d) { d[threadIdx.x] = 1; }
        int* d;
        cudaMalloc(&d, 64 * sizeof(int));
        fill<<<1, 32>>>(d);
        cudaMemcpy(x, d, 64 * sizeof(int), cudaMemcpyDeviceToHost);
    Right:
        %%cuda_launch
        __global__ void fill(int* d) { d[threadIdx.x] = 1; }
        int* d;
        cudaMalloc(&d, 64 * sizeof(int));
        fill<<<1, 64>>>(d);
        cudaMemcpy(x, d, 64 * sizeof(int), cudaMemcpyDeviceToHost);
    """
    yield Finding(
        f"{array} has elements that nothing wrote after cudaMalloc; here they read as {POISON} in an int, "
        "and as about 1e-38 in a float",
        "if they are meant to be 0, clear the device's array with cudaMemset",
        span,
    )
