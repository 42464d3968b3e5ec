"""Mistakes in the memory that threads share."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cudamagic.backends.cpu.faults.naming import Target, Thread, line_of
from cudamagic.devices.architectures import WARP_SIZE
from cudamagic.diagnostics import Finding, Span, also, labelled, rule

RACES_NOT_CHECKED = "races-not-checked"


class Touch(NamedTuple):
    """One side of a race."""

    span: Span | None
    thread: Thread
    writes: bool
    atomic: bool
    updates: bool  # part of a read-modify-write, as in `x[i] += 1`

    @property
    def verb(self) -> str:
        if self.atomic:
            return "atomically updates" if self.writes else "reads"
        return "updates" if self.updates else "writes" if self.writes else "reads"


class Setting(NamedTuple):
    """What the kernel already does about a race."""

    signals: bool  # it has something like a lock or a flag
    barrier_between: bool  # the two accesses, in the order of the code
    both_update: bool  # both threads read the element and then write it, by the same code


@rule("race")
def race(target: Target, element: str, earlier: Touch, later: Touch, setting: Setting) -> Iterator[Finding]:
    """Two threads use the same memory, at least one of them writes it, and nothing decides which comes first.

    The result then depends on timing, so it can be right on one run and wrong on the next. Within a block,
    `__syncthreads()` orders what comes before it against what comes after. Between blocks only atomics and the end
    of the launch do. An asynchronous copy races with every thread, its own included, until it is waited for.
    A read whose value reaches no result, branch or address is not reported.

    Setup:
        total = np.zeros(1, np.int32)
    Wrong:
        %%cuda_launch --grid 2 --block 64
        __global__ void count(int* total) { *total += 1; }
    Right:
        %%cuda_launch --grid 2 --block 64
        __global__ void count(int* total) { atomicAdd(total, 1); }
    """
    same_block = earlier.thread.block == later.thread.block
    first = earlier.thread.alone if same_block else str(earlier.thread)
    if earlier.span == later.span and earlier.verb == later.verb:
        deeds = f"{first} and {later.thread} both {later.verb.removesuffix('s')} it on {line_of(later.span)}"
    else:
        deeds = (
            f"{first} {earlier.verb} it on {line_of(earlier.span)} and {later.thread} {later.verb} it on "
            f"{line_of(later.span)}, in no fixed order"
        )
    related = labelled(earlier.span, f"{earlier.thread.alone} {earlier.verb} it") if earlier.span != later.span else ()
    what = f"{element} (here {target.passed_as})" if target.passed_as else element
    advice = _remedy(target, element, earlier, later, setting)
    yield Finding(f"threads race on {what}: {deeds}", advice, later.span, related)


def _remedy(target: Target, element: str, earlier: Touch, later: Touch, setting: Setting) -> str:
    same_block = earlier.thread.block == later.thread.block
    if setting.signals and not (same_block or earlier.atomic or later.atomic):
        return (
            "if a lock or a flag is meant to order them, call __threadfence() after the access and before the signal; "
            "otherwise use an atomic such as atomicAdd, or two launches"
        )
    loses_updates = setting.both_update and not setting.barrier_between
    both_write = earlier.writes and later.writes and earlier.atomic == later.atomic
    if loses_updates or (both_write and earlier.span == later.span):
        return _for_one_line(target, element, earlier, later, loses_updates)
    if earlier.atomic != later.atomic and (target.space == "global" or not same_block):
        if (later if earlier.atomic else earlier).writes:
            return "atomics only protect against other atomics: set it beforehand, in Python or in a launch of its own"
        return (
            "atomics only protect against other atomics: use the old value that an atomic such as atomicAdd returns, "
            "or read the result in a later launch; __syncthreads() orders only the threads of one block"
        )
    if not same_block:
        return (
            "__syncthreads() does not reach across blocks: write to a second array, split the kernel into two "
            "launches, or use atomics such as atomicAdd on both sides"
        )
    if earlier.span == later.span or not (earlier.span and later.span):
        advice = (
            "put __syncthreads() between the reads and the writes: after each round of a loop, or inside the line, "
        )
        advice += "by reading into a variable first"
    else:
        top, bottom = sorted((earlier.span, later.span), key=lambda span: span.line)
        advice = f"put __syncthreads() between {line_of(top)} and {line_of(bottom)}"
        if setting.barrier_between:
            advice = (
                f"put another __syncthreads() after {line_of(bottom)}, before the loop comes round to {line_of(top)}; "
                "if there is no loop, make sure that every thread passes the one between them"
            )
    if target.space == "global":
        return f"read from one array and write to a second; or, if no other block uses it, {advice}"
    one, other = earlier.thread.index, later.thread.index
    if one.x // WARP_SIZE == other.x // WARP_SIZE and one[1:] == other[1:]:
        advice += "\neven a warp's threads do not keep in step: if only one warp takes part, __syncwarp() is enough"
    return advice


def _for_one_line(target: Target, element: str, earlier: Touch, later: Touch, loses_updates: bool) -> str:
    """The help for two threads that write the same place with the same code."""
    one, other = earlier.thread, later.thread
    name, first, second = (
        ("threadIdx", one.index, other.index) if one.block == other.block else ("blockIdx", one.block, other.block)
    )
    axis = next(axis for axis, a, b in zip("xyz", first, second, strict=True) if a != b)
    own = f"if each thread should have its own element, check that the index depends on {name}.{axis}"
    if target.is_scalar and target.space == "shared":
        own = f"if each thread should have its own {element}, declare it without __shared__"
    elif target.space == "dynamic":
        own += "; all of a kernel's extern __shared__ arrays start at the same address"
    if not loses_updates:
        return f"only one value survives: let one thread write, or combine them with atomicAdd or atomicMax\n{own}"
    is_single = target.name and target.nbytes == target.element
    place = f"&{element}" if is_single else f"&{target.name or 'x'}{'[...]' * (len(target.rows) + 1)}"
    return f"updates get lost: use atomicAdd({place}, value), or atomicMax, atomicMin, atomicOr or atomicCAS\n{own}"


@also("race")
def unfinished_copy(element: str, copy: Span | None, access: Touch) -> Iterator[Finding]:
    yield Finding(
        f"{line_of(access.span)} {access.verb} {element}, but nothing has waited for the asynchronous copy that "
        f"{line_of(copy)} makes into it: {access.thread}",
        "wait first: __pipeline_commit(); __pipeline_wait_prior(0); or the wait of the copy's barrier, pipeline or "
        "group\nthen call __syncthreads() if a thread uses what another copied; alone, it waits for no copy",
        access.span,
        labelled(copy, "the copy starts here") if copy != access.span else (),
    )


@rule(RACES_NOT_CHECKED, "note")
def races_not_checked(arrays: Sequence[str]) -> Iterator[Finding]:
    """Finding races takes 16 bytes for each element of an array that the kernel writes, and at most 2 GiB in all.

    An array that does not fit still has its bounds checked.
    """
    if arrays:
        names = ", ".join(dict.fromkeys(name or "an array" for name in arrays))
        yield Finding(f"too large to be checked for races: {names}", "try the kernel on smaller arrays too")


@rule("unwritten-shared")
def unwritten_shared(span: Span | None, element: str, thread: Thread) -> Iterator[Finding]:
    """Shared memory starts with whatever an earlier block left there, not with zeros.

    The read is reported when its value reaches a result, a branch or an address. One that is dropped does no harm.

    Setup:
        out = np.zeros(1, np.int32)
    Wrong:
        %%cuda_launch --grid 1 --block 32
        __global__ void count(int* out) {
            __shared__ int total;
            atomicAdd(&total, 1);
            __syncthreads();
            *out = total;
        }
    Right:
        %%cuda_launch --grid 1 --block 32
        __global__ void count(int* out) {
            __shared__ int total;
            if (threadIdx.x == 0) total = 0;
            __syncthreads();
            atomicAdd(&total, 1);
            __syncthreads();
            *out = total;
        }
    """
    yield Finding(
        f"{line_of(span)} reads {element}, but no thread of the block has written it: {thread}",
        "shared memory does not start at zero: set every element that is read, then call __syncthreads()",
        span,
    )
