"""Mistakes in how threads wait for each other: at barriers, in warp functions and in loops."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cudamagic import phrases
from cudamagic.backends.cpu.faults.naming import Thread, line_of
from cudamagic.diagnostics import Diagnostic, Finding, Span, also, labelled, rule

SPINNING = "in a loop that nothing ends"


class Waiters(NamedTuple):
    """The threads of a block that are held at one place."""

    span: Span | None
    first: Thread
    threads: int
    at: str  # "at a barrier"


@rule("divergent-barrier")
def divergent_barrier(span: Span | None, thread: Thread, elsewhere: Span | None, other: Thread) -> Iterator[Finding]:
    """All the threads of a block that are still running must reach the same `__syncthreads()`.

    In a loop they must do so equally often. Otherwise a GPU may hang, or let them through too early.

    Setup:
        x = np.zeros(64, np.int32)
    Wrong:
        %%cuda_launch --grid 1 --block 64
        __global__ void mark(int* x) {
            if (threadIdx.x < 40) { x[threadIdx.x] = 1; __syncthreads(); }
            __syncthreads();
        }
    Right:
        %%cuda_launch --grid 1 --block 64
        __global__ void mark(int* x) {
            if (threadIdx.x < 40) x[threadIdx.x] = 1;
            __syncthreads();
        }
    """
    where = "another call of it" if span == elsewhere else f"the one on {line_of(elsewhere)}"
    yield Finding(
        f"threads of one block wait at different barriers: {thread} is at the __syncthreads() on "
        f"{line_of(span)}, while {other.alone} is at {where}",
        "move __syncthreads() out of any if, or loop, whose condition differs between the threads of a block",
        span,
        labelled(elsewhere, f"{other.alone} waits here") if span != elsewhere else (),
    )


@also("divergent-barrier")
def skipped_barrier(span: Span | None, thread: Thread, other: Thread) -> Iterator[Finding]:
    yield Finding(
        f"some threads of a block skip the __syncthreads() on {line_of(span)}: {thread} waits there, while "
        f"{other.alone} goes on past it without calling it",
        "put only the work inside the if, and __syncthreads() after it; no break or continue may jump over it",
        span,
    )


@rule("bad-warp-mask")
def bad_warp_mask(span: Span | None, mask: int, deed: str, thread: Thread) -> Iterator[Finding]:
    """The mask of `__shfl_sync`, `__ballot_sync`, `__syncwarp` and the like must name every lane that calls it.

    A shuffle must take its value from a lane that calls it too. What it takes from any other is undefined.
    So is its result if its last argument, the width, is not 1, 2, 4, 8, 16 or 32.

    Setup:
        x = np.arange(32, dtype=np.int32)
    Wrong:
        %%cuda_launch --grid 1 --block 32
        __global__ void spread(int* x) { x[threadIdx.x] = __shfl_sync(0xffff, x[threadIdx.x], 0); }
    Right:
        %%cuda_launch --grid 1 --block 32
        __global__ void spread(int* x) { x[threadIdx.x] = __shfl_sync(0xffffffff, x[threadIdx.x], 0); }
    """
    yield Finding(
        f"{deed} on {line_of(span)}, but its mask {mask:#010x} leaves it out: {thread}",
        "use 0xffffffff if the whole warp calls it; else get the mask from __ballot_sync(0xffffffff, condition) first",
        span,
    )


@also("bad-warp-mask")
def undefined_value(
    span: Span | None, thread: Thread, shuffle: Span | None, function: str, source: str
) -> Iterator[Finding]:
    yield Finding(
        f"{function} on {line_of(shuffle)} reads {source}, and the undefined value goes into what {line_of(span)} "
        f"stores: {thread}",
        "let the whole warp call it, and give the lanes without data a neutral value, as in v = i < n ? x[i] : 0\n"
        "or use the result only if the lane that it comes from took part",
        shuffle,
        labelled(span, "stored here") if span != shuffle else (),
    )


@also("bad-warp-mask")
def bad_width(span: Span | None, function: str, width: int, thread: Thread) -> Iterator[Finding]:
    yield Finding(
        f"{function} on {line_of(span)} is given a width of {width}, so its result is undefined: {thread}",
        "its last argument splits the warp into equal groups: pass 1, 2, 4, 8, 16 or 32, or leave it out for 32",
        span,
    )


def is_spin_wait(found: Diagnostic) -> bool:
    """Whether it is a deadlock that a write from outside the launch could end."""
    return found.code == "deadlock" and SPINNING in found.message


@rule("deadlock")
def deadlock(groups: Sequence[Waiters], unstarted: int) -> Iterator[Finding]:
    """Every thread that is still running waits for something that no other will do, so the kernel would never end.

    Setup:
        flag = np.zeros(1, np.int32)
    Wrong:
        %%cuda_launch --grid 1 --block 64 --device cpu
        __global__ void meet(volatile int* flag) {
            if (threadIdx.x == 0) while (*flag == 0) {}
            __syncthreads();
            if (threadIdx.x == 32) *flag = 1;
        }
    Right:
        %%cuda_launch --grid 1 --block 64 --device cpu
        __global__ void meet(volatile int* flag) {
            if (threadIdx.x == 32) *flag = 1;
            if (threadIdx.x == 0) while (*flag == 0) {}
            __syncthreads();
        }
    """
    first = groups[0]
    waits = [
        f"{each.first.alone}{f' and {each.threads - 1} more wait' if each.threads > 1 else ' waits'} {each.at} on "
        f"{line_of(each.span)}"
        for each in groups[:3]
    ]
    if unstarted:
        advice = (
            f"{phrases.count(unstarted, 'block')} cannot start until these end, "
            "so blocks must not wait for later ones: "
            "split the kernel into two launches, or launch it cooperatively with a smaller grid"
        )
    elif any("warp" in each.at for each in groups):
        advice = "every lane in a warp function's mask must call it: move it out of the branch, or narrow the mask"
    elif any("loop" in each.at for each in groups):
        advice = "check that the loop's condition can change, and that the thread to change it is not waiting too"
    else:
        advice = "every thread must reach the same barriers, in the same order"
    related = tuple(
        span for each in groups[1:3] if each.span != first.span for span in labelled(each.span, "waits here")
    )
    yield Finding(f"block {tuple(first.first.block)} can never finish: {'; '.join(waits)}", advice, first.span, related)
