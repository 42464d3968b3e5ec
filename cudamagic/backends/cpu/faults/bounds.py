"""Accesses that are not allowed, whichever engine saw them."""

import itertools
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from cudamagic import phrases
from cudamagic.backends.cpu.faults.naming import Target, Thread, and_others, line_of
from cudamagic.diagnostics import Diagnostic, Finding, Span, also, rule
from cudamagic.model.build import Kernel
from cudamagic.model.ctype import Pointer, Scalar
from cudamagic.model.launch import Configuration

_NULL_PAGE = 1 << 32
_REMAINDER = re.compile(r"^[^\"\n]*%", re.MULTILINE)  # a % before any string on its line
_FAR_BELOW_ZERO = 1 << 24  # no subtraction at an edge gives such an index


@dataclass(frozen=True)
class BadAccess:
    configuration: Configuration
    span: Span | None
    thread: Thread
    others: int | None  # threads that faulted at the same place; None if they were not counted
    writes: bool
    nbytes: int
    target: Target | None  # None if the pointer belongs to nothing
    offset: int  # in bytes from the target's start; without a target, the pointer
    freed: bool = False
    nulls: tuple[str, ...] = ()  # the kernel's parameters that are null pointers
    parameters: bytes = b""  # of the launch

    @property
    def deed(self) -> str:
        return f"{line_of(self.span)} {'writes' if self.writes else 'reads'}"

    @property
    def culprits(self) -> str:
        return f"{self.thread}{and_others(self.others)}"


def null_parameters(kernel: Kernel, parameters: bytes, relocated: Collection[int] = ()) -> tuple[str, ...]:
    """`relocated` are the offsets of pointers that are not in `parameters` yet."""
    pointers = (each for each in kernel.parameters if isinstance(each.type, Pointer) and each.offset not in relocated)
    return tuple(each.name for each in pointers if each.name and not any(parameters[each.offset :][:8]))


def diagnose_access(access: BadAccess) -> list[Diagnostic]:
    target = access.target
    if target is None:
        return bad_pointer(access)
    if not 0 <= access.offset <= target.nbytes - access.nbytes:
        return out_of_bounds(access, target)
    if access.writes and not target.writable:
        return read_only(access, target)
    return misaligned(access, target)


@rule("out-of-bounds")
def out_of_bounds(access: BadAccess, target: Target) -> Iterator[Finding]:
    """A thread reads or writes outside an array. A GPU seldom notices: it uses whatever memory lies there.

    Most often the grid was rounded up to whole blocks, and the threads past the end have no guard. In a Numba
    kernel each index must also stay within its axis: `cuda.grid(2)` gives x first, and `shape` gives the rows first.

    Setup:
        stock = np.zeros(300, np.int32)
    Wrong:
        %%cuda_launch --grid 3 --block 128
        __global__ void restock(int* stock) {
            int i = blockIdx.x * blockDim.x + threadIdx.x;
            stock[i] += 5;
        }
    Right:
        %%cuda_launch --grid 3 --block 128 --args "stock, stock.size"
        __global__ void restock(int* stock, int n) {
            int i = blockIdx.x * blockDim.x + threadIdx.x;
            if (i < n) stock[i] += 5;
        }
    """
    element = target.element or access.nbytes
    what = target.at(access.offset, access.nbytes)
    if access.nbytes > element or 0 <= access.offset < target.nbytes:
        what = f"{access.nbytes} bytes at {what}"
    name = f"{target.name} (here {target.passed_as})" if target.passed_as else target.name or "it"
    length = target.length(access.nbytes)
    if target.space == "dynamic":
        limit = f"the launch gives {name} {phrases.count(target.nbytes, 'byte')} of shared memory, which is {length}"
    elif access.offset < 0:
        limit = f"indices start at 0, and {name} has {length}"
    else:
        limit = f"{name} has {length}"
    yield Finding(f"{access.deed} {what}, but {limit}: {access.culprits}", _remedy(access, target), access.span)


def _remedy(access: BadAccess, target: Target) -> str:
    configuration, element = access.configuration, target.element or access.nbytes
    index, count = access.offset // element, target.nbytes // element
    if index < 0 <= count - 2**31 or index < -max(count, _FAR_BELOW_ZERO):
        meant = f", where it should be {index + 2**32:,}" * (0 <= index + 2**32 < count)
        return (
            f"the index has overflowed an int{meant}: keep it in a size_t, and cast before multiplying, "
            "as in size_t i = (size_t)row * width + column"
        )
    if index < 0:
        at_edge = "guard the threads at the edge, as in if (i > 0), and check the index for a subtraction"
        if not _REMAINDER.search(configuration.kernel.definition.text):
            return at_edge
        return (
            "% of a negative number is negative: to wrap round, write (i - 1 + n) % n, and if a product overflows "
            f"before the %, compute it in unsigned\nif the index has no %, {at_edge}"
        )
    if 0 < 2**32 - index <= configuration.block.size:
        return f"the index is {index - 2**32} in unsigned arithmetic: guard the threads at the edge, as in if (i > 0)"
    thread, threads = access.thread, configuration.block.x * configuration.grid.x
    is_global_index = index == thread.block.x * configuration.block.x + thread.index.x
    if target.space in ("shared", "dynamic") and is_global_index and thread.block.x:
        return f"each block has its own {target.title}: index it with threadIdx.x, not with the index in the whole grid"
    if target.space == "dynamic":
        size = f"sizeof({target.type_name})" if target.type_name else str(element)
        if count < configuration.block.size and index < target.nbytes:
            return f"the launch's shared size is in bytes, not elements: write {target.nbytes} * {size}"
        return f"give the launch more shared memory (this access needs {index + 1} * {size} bytes), or fix the index"
    if target.space == "shared":
        block = phrases.count(configuration.block.size, "thread")
        return f"a block has {block}: make {target.title} large enough for them, or keep the index within it"
    if target.space == "heap":
        return (
            f"malloc was asked for {phrases.count(target.nbytes, 'byte')}: its size is in bytes, so multiply by sizeof"
        )
    if target.space == "global" and (advice := _size_mismatch(access, target, index, count)):
        return advice
    has_guard = access.others is not None and access.others + 1 < threads - index
    if target.space == "global" and is_global_index and not has_guard:
        return f"the launch has {phrases.count(threads, 'thread')}: guard with if (i < n), where n is {count}"
    return (
        f"keep the index below {count}: check how it is computed, and its guard, such as if (i < n), for < against <="
    )


def _size_mismatch(access: BadAccess, target: Target, index: int, count: int) -> str:
    """The help if the kernel's own sizes say that the array is too short, so that a further guard would lose work."""
    configuration, name = access.configuration, target.passed_as or target.title
    kernel = configuration.kernel
    sizes = {
        each.name: int.from_bytes(access.parameters[each.offset :][: each.type.size], "little")
        for each in kernel.parameters
        if each.name and isinstance(each.type, Scalar) and each.type.kind in ("int", "uint")
        if kernel.definition.text  # else its parameters may not be the user's own, as a Numba array's sizes are not
    }
    pairs = itertools.combinations_with_replacement([each for each in sizes if sizes[each] != target.element], 2)
    products = sizes | {f"{one} * {other}": sizes[one] * sizes[other] for one, other in pairs}
    threads = configuration.grid.size * configuration.block.size
    meant = next((text for text, size in products.items() if size == target.nbytes), "")
    guards = re.findall(r"(<=?|>=?)\s*(\w+)\s*[)&|;]", kernel.definition.text)
    covers_bytes = (
        0 <= threads - target.nbytes < configuration.block.size and threads >= count + configuration.block.size
    )
    if target.element > 1 and index < target.nbytes and (meant or (covers_bytes and guards and not sizes)):
        size = f"{meant or target.nbytes} * {f'sizeof({target.type_name})' if target.type_name else target.element}"
        return (
            f"{name} has {target.nbytes:,} bytes, and the kernel takes it for that many elements: "
            f"cudaMalloc and cudaMemcpy count in bytes, so give them {size}"
            + f"\nif {name} has the right size, pass {count} for {meant}"
            * (meant in sizes)
        )
    for pitch, row in sizes.items():
        is_factor = re.search(rf"\*\s*{pitch}\b|\b{pitch}\s*\*", kernel.definition.text)
        is_pitch = "pitch" in pitch.lower() and row and not target.nbytes % row
        if (
            is_factor
            and is_pitch
            and target.element > 1
            and index < target.nbytes
            and "char" not in kernel.definition.text
        ):
            return f"{pitch} counts bytes, and the index counts elements: write {pitch} / sizeof({target.type_name})"
    for relation, bound in guards:
        if relation in ("<=", ">") and sizes.get(bound) == index == count:
            return f"the guard lets the index reach {bound}: write {'<' if relation == '<=' else '>='} {bound}"
    for _, bound in guards:
        if index < sizes.get(bound, 0) > count:
            return f"the guard compares with {bound}, which is {sizes[bound]}: pass {count} for it, or enlarge {name}"
    return ""


@rule("misaligned-access")
def misaligned(access: BadAccess, target: Target) -> Iterator[Finding]:
    """An access of 2, 4, 8 or 16 bytes must start at a multiple of its size. A pointer cast can break that.

    Setup:
        x = np.ones(12, np.float32)
    Wrong:
        %%cuda_launch --grid 1 --block 1
        __global__ void add(float* x) { float4 v = *(float4*)(x + 2); x[0] = v.x + v.y + v.z + v.w; }
    Right:
        %%cuda_launch --grid 1 --block 1
        __global__ void add(float* x) { float4 v = *(float4*)(x + 4); x[0] = v.x + v.y + v.z + v.w; }
    """
    nbytes, element = access.nbytes, target.element or access.nbytes
    if access.offset % nbytes:
        depth = phrases.count(access.offset, "byte")
        where = f"{depth} into {target.title}, but must start at a multiple of {nbytes} bytes"
        step = phrases.count(nbytes // element, "element") if nbytes > element else f"{nbytes} bytes"
        advice = f"start at a multiple of {step}, or access the elements one at a time"
    else:
        where = f"but {target.title} itself does not start at a multiple of {nbytes} bytes"
        advice = "pass a copy of the array instead of a view into another, or access the elements one at a time"
        if target.space == "local":
            advice = f"declare it with __align__({nbytes}), or access the elements one at a time"
    what = f"{nbytes} bytes at {target.at(access.offset, nbytes)}"
    yield Finding(f"{access.deed} {what}, {where}: {access.culprits}", advice, access.span)


@rule("read-only-memory")
def read_only(access: BadAccess, target: Target) -> Iterator[Finding]:
    """A kernel writes `__constant__` memory, or an array that is read-only, having cast `const` away.

    Setup:
        x = np.ones(1, np.float32)
        x.flags.writeable = False
    Wrong:
        %%cuda_launch --grid 1 --block 1 --device cpu
        __global__ void clear(const float* x) { *(float*)x = 0; }
    Right:
        x = x.copy()
        %%cuda_launch --grid 1 --block 1 --device cpu
        __global__ void clear(float* x) { *x = 0; }
    """
    is_constant = target.space == "const"
    yield Finding(
        f"{access.deed} {target.at(access.offset, access.nbytes)}, but {target.title} is "
        f"{'__constant__' if is_constant else 'read-only'}: {access.culprits}",
        "declare it __device__ instead"
        if is_constant
        else "pass a writable array, through a pointer that is not const",
        access.span,
    )


@rule("bad-pointer")
def bad_pointer(access: BadAccess) -> Iterator[Finding]:
    """A thread uses a pointer that is null, was never set, was freed, or points to the host's memory.

    A pointer to a local variable is valid only in the thread that declared the variable.

    Setup:
        x = None
    Wrong:
        %%cuda_launch --grid 1 --block 1 --device cpu
        __global__ void clear(float* x) { x[0] = 0; }
    Right:
        %%cuda_launch --grid 1 --block 1 --device cpu
        __global__ void clear(float* x) { if (x) x[0] = 0; }
    """
    address = access.offset % 2**64
    if access.freed:
        what, advice = f"memory at {address:#x} that has been freed", "free it only after its last use"
    elif address < _NULL_PAGE:
        what = "through a null pointer" + (f" (address {address:#x})" if address else "")
        what += f", and the launch gave null for {' and '.join(access.nulls)}" if access.nulls else ""
        advice = "pass an array for this pointer, or set it before it is used; malloc gives null when the heap is full"
    else:
        what = f"address {address:#x}, which is in no array on the device"
        advice = "check that the pointer was set, and to device memory, and that the index is not wildly off"
    yield Finding(f"{access.deed} {what}: {access.culprits}", advice, access.span)


@also("bad-pointer")
def foreign_local(access: BadAccess, target: Target, owner: Thread) -> Iterator[Finding]:
    name = target.name or "a local variable"
    yield Finding(
        f"{access.deed} through a pointer to {name} of {owner.alone}, but a thread can reach only its own local "
        f"variables: {access.culprits}",
        f"declare {target.name or 'the variable'} __shared__, or pass its values instead of its address",
        access.span,
    )
