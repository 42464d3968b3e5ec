"""Memory that a kernel reaches in two ways which do not go together."""

import functools
from collections.abc import Iterator

from cudamagic.backends.cpu.audits.access_history import Event, History
from cudamagic.backends.cpu.audits.audited_launch import SECONDS, Subject
from cudamagic.backends.cpu.codegen.layout import Site
from cudamagic.backends.cpu.codegen.program import Program
from cudamagic.backends.cpu.faults.fault_reader import target_of
from cudamagic.backends.cpu.faults.naming import Target, Thread, line_of
from cudamagic.backends.cpu.runtime.records import DYNAMIC_SHARED, GLOBAL, READS, WRITES
from cudamagic.diagnostics import Diagnostic, Finding, Span, labelled, rule
from cudamagic.model.build import Variable
from cudamagic.model.ctype import FixedArray
from cudamagic.ptx.analysis.definitions import DefUse
from cudamagic.ptx.analysis.provenance import Provenance
from cudamagic.ptx.syntax import Memory

STALE_LOAD = "stale-load"


def audit_dynamic_shared(subject: Subject) -> list[Diagnostic]:
    """Two names are harmless at different offsets, or in different phases. So one must destroy the other's value."""
    arrays = {each.symbol: each for each in subject.prepared.configuration.kernel.shared_variables if each.dynamic}
    if len(arrays) < 2:
        return []
    history = History(allocations=[DYNAMIC_SHARED])
    subject.replay(history, [0], SECONDS)
    symbols = _symbols(history.prepared.program, frozenset(arrays))
    latest: dict[int, tuple[str | None, Event]] = {}  # by byte: the write, and the name that it went through
    written: set[tuple[str | None, int]] = set()
    for event in (each for each in history if each.block == 0):
        own = symbols.get(id(event.site.source))
        for byte in range(event.offset, event.offset + event.site.nbytes):
            other, write = latest.get(byte, (own, event))
            if event.site.how & READS and own and other and other != own and (own, byte) in written:
                element = Target.of_variable(arrays[own], 0).at(event.offset, event.site.nbytes)
                return shared_arrays_overlap(arrays[own], element, event.site.span, arrays[other], write.site.span)
            if event.writes:
                latest[byte] = own, event
                written.add((own, byte))
    return []


@functools.lru_cache(maxsize=16)
def _symbols(program: Program, wanted: frozenset[str]) -> dict[int, str]:
    """The variable that each access goes through, by the `id` of its instruction."""
    found: dict[int, str] = {}
    for routine in program.routines:
        bases = {id(step): at.base for step in routine.instructions for at in step.operands if isinstance(at, Memory)}
        flow = DefUse(routine.instructions)
        provenance = Provenance(flow, lambda symbol: symbol.name if symbol.name in wanted else None, bases.values())
        found |= {
            key: at.root for key, base in bases.items() if (at := provenance.of(base)) and isinstance(at.root, str)
        }
    return found


@rule("shared-arrays-overlap", "warning")
def shared_arrays_overlap(
    read: Variable, element: str, span: Span | None, written: Variable, write: Span | None
) -> Iterator[Finding]:
    """All of a kernel's `extern __shared__` arrays start at the same address, so a store to one destroys the other.

    Declare one array, and point into it for the others. The launch's third argument is the size of all together.

    Setup:
        x = np.zeros(32, "f4")
    Wrong:
        %%cuda_launch --grid 1 --block 32 --shared 256
        __global__ void ratio(float* x) {
            extern __shared__ float top[];
            extern __shared__ float bottom[];
            top[threadIdx.x] = 1;
            bottom[threadIdx.x] = 2;
            x[threadIdx.x] = top[threadIdx.x] / bottom[threadIdx.x];
        }
    Right:
        %%cuda_launch --grid 1 --block 32 --shared 256
        __global__ void ratio(float* x) {
            extern __shared__ float top[];
            float* bottom = top + blockDim.x;
            top[threadIdx.x] = 1;
            bottom[threadIdx.x] = 2;
            x[threadIdx.x] = top[threadIdx.x] / bottom[threadIdx.x];
        }
    """
    first, second = sorted((read, written), key=lambda each: each.span.line if each.span else 0)
    kind = second.type.element.name if isinstance(second.type, FixedArray) else "char"
    yield Finding(
        f"{read.name} and {written.name} are the same memory, as all extern __shared__ arrays are: {line_of(span)} "
        f"reads {element}, which {line_of(write)} has overwritten through {written.name}",
        f"declare only {first.name}, and put {second.name} after its n elements: "
        f"{kind}* {second.name} = ({kind}*)({first.name} + n);",
        span,
        labelled(write, f"this overwrites {read.name} too") if write != span else (),
    )


def audit_cached_loads(subject: Subject) -> list[Diagnostic]:
    """An element that is loaded before its only write, as in `x[i] = 2 * __ldg(x + i)`, is never stale."""
    cached = (site for site in subject.accesses if _is_cached(site))
    if not any(subject.allocation_of(site) in (*subject.prepared.written, None) for site in cached):
        return []
    history = History(
        lambda site: _is_cached(site) or (site.how & WRITES and (not site.origin or site.origin.space == GLOBAL))
    )
    subject.replay(history, subject.sample[:2], SECONDS)
    table = subject.prepared.memory.table
    writes: dict[int, Event] = {}  # by host address
    for event in history:
        start = table[event.allocation].host + event.offset
        places = range(start, start + event.site.nbytes)
        if event.writes:
            writes |= dict.fromkeys(places, event)
        elif write := next(filter(None, map(writes.get, places)), None):
            target = target_of(subject.build, history.prepared, event.allocation, event.site)
            if target and not subject.waives(STALE_LOAD, event.site.span, write.site.span):
                element = target.at(event.offset, event.site.nbytes)
                return stale_load(event.site.span, element, history.thread_of(event), write.site.span)
    return []


def _is_cached(site: Site) -> bool:
    return "nc" in site.source.modifiers


@rule(STALE_LOAD)
def stale_load(span: Span | None, element: str, thread: Thread, write: Span | None) -> Iterator[Finding]:
    """`__ldg` reads through a cache that does not see the kernel's own stores, even after `__syncthreads()`.

    It is only for memory that stays the same during the whole launch.

    Setup:
        x, y = np.zeros(32, "f4"), np.zeros(32, "f4")
    Wrong:
        %%cuda_launch --grid 1 --block 32
        __global__ void reverse(float* x, float* y) {
            x[threadIdx.x] = threadIdx.x;
            __syncthreads();
            y[threadIdx.x] = __ldg(&x[31 - threadIdx.x]);
        }
    Right:
        %%cuda_launch --grid 1 --block 32
        __global__ void reverse(float* x, float* y) {
            x[threadIdx.x] = threadIdx.x;
            __syncthreads();
            y[threadIdx.x] = x[31 - threadIdx.x];
        }
    """
    yield Finding(
        f"{line_of(span)} reads {element} with __ldg after {line_of(write)} has written it in the same launch, "
        f"so on a GPU it may get the old value: {thread}",
        "use a plain read, as in x[i] for __ldg(&x[i]): __ldg is only for memory that the launch does not write",
        span,
        labelled(write, "it is written here") if write != span else (),
    )
