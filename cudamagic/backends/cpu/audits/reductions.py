"""Finds the partial result that a halving loop leaves behind when it halves an odd number."""

import collections
import functools
from collections.abc import Iterator

from cudamagic.backends.cpu.audits.access_history import Event, History
from cudamagic.backends.cpu.audits.audited_launch import PATIENT_SECONDS, Subject
from cudamagic.backends.cpu.audits.value_bounds import largest
from cudamagic.backends.cpu.codegen.program import Program
from cudamagic.backends.cpu.faults.fault_reader import target_of
from cudamagic.backends.cpu.faults.naming import line_of
from cudamagic.backends.cpu.runtime.records import SHARED, WRITES
from cudamagic.diagnostics import Diagnostic, Finding, Span, rule
from cudamagic.model.launch import Dim3
from cudamagic.ptx.analysis.control_flow import basic_blocks, loops
from cudamagic.ptx.analysis.definitions import DefUse
from cudamagic.ptx.syntax import Instruction, Integer, Operand, Register

_HALVINGS = (("shr", Integer(1)), ("div", Integer(2)))


def audit(subject: Subject) -> list[Diagnostic]:
    """An element is lost if nothing reads its last value, while its left neighbour's is read in the loop after that.

    Beside the values, an arg-max reads only the winners' indices. So every array of the loop must lose the element.
    """
    block = subject.prepared.configuration.block
    for halving, body in _uneven_loops(subject.prepared.program, block).items():
        stores = [site for site in subject.accesses if site.source.start in body and site.how & WRITES]
        numbers = {site.origin.number for site in stores if site.origin and site.origin.space == SHARED}
        if not numbers and block.x.bit_count() > 1:  # only then, since the host may read what a kernel leaves there
            numbers = set(filter(None, map(subject.allocation_of, stores)))
        if not numbers:
            continue
        history = History(allocations=numbers)
        if not (subject.replay(history, [0], PATIENT_SECONDS).blocks_run and history.is_whole):
            continue
        events = [each for each in history if each.block == 0]
        updated = {
            (each.thread, each.allocation, each.offset)
            for each in events
            if each.writes and each.site.source.start in body
        }
        arrays = max(collections.Counter(thread for thread, _, _ in updated).values(), default=0)
        for writes in _lost(events, body).values():
            if len(writes) >= arrays > 0:
                last = writes[0]
                target = target_of(subject.build, history.prepared, last.allocation, last.site)
                element = target.at(last.offset, last.site.nbytes) if target else "an element"
                return reduction_drops_element(subject.layout.span_of(halving), element, last.site.span, block)
    return []


def _lost(events: list[Event], body: frozenset[int]) -> dict[int, list[Event]]:
    """The last write of each lost element, by the thread that made it."""
    unread: dict[tuple[int, int], tuple[int, Event]] = {}  # by place: the time of the write, and the write
    read_in_loop: dict[tuple[int, int], int] = {}  # by place: the latest time
    for time, event in enumerate(events):
        if event.writes:
            unread[event.allocation, event.offset] = time, event
            continue
        for offset in range(event.offset, event.offset + event.site.nbytes):
            unread.pop((event.allocation, offset), None)
        if event.site.source.start in body:
            read_in_loop[event.allocation, event.offset] = time
    lost = collections.defaultdict(list)
    for (number, offset), (time, write) in unread.items():
        size = write.site.nbytes
        is_alone = (number, offset + size) not in unread and (number, offset - size) not in unread
        if is_alone and read_in_loop.get((number, offset - size), -1) > time:
            lost[write.thread].append(write)
    return lost


@functools.lru_cache(maxsize=64)
def _uneven_loops(program: Program, block: Dim3) -> dict[Instruction, frozenset[int]]:
    """Each halving of a counter that may not start at a power of two, with the `start`s of its loop's instructions."""
    found = {}
    for routine in program.routines:
        halvings = [each for each in routine.instructions if (each.opcode, *each.operands[2:]) in _HALVINGS]
        flow = DefUse(routine.instructions if halvings else ())
        all_loops = loops(basic_blocks(routine.statements)) if halvings else []
        bodies = [frozenset(each.start for part in loop.body for each in part.instructions) for loop in all_loops]
        for step in (each for each in halvings if not each.in_library):
            around = [each for each in bodies if step.start in each]
            if around and _may_halve_itself(flow, step):
                sources = _copied_from(flow, step.operands[1])
                starts = (largest(flow, each, block) for each in sources if each != step.operands[0])
                is_even = block.x.bit_count() == 1 and all(each and each.bit_count() == 1 for each in starts)
                if step.operands[0] in sources and not is_even:
                    found[step] = min(around, key=len)
    return found


def _may_halve_itself(flow: DefUse, halving: Instruction) -> bool:
    """A quick test, since finding a variable's sources takes time that grows with the kernel."""
    result, operand = halving.operands[:2]
    return result == operand or any(each.opcode == "mov" for each in flow.users(halving))


def _copied_from(flow: DefUse, operand: Operand) -> list[Operand]:
    """The constants and computed values that reach a register through copies."""
    reached, seen, sources = [operand], {operand}, []
    for each in reached:
        steps = flow.definitions[each] if isinstance(each, Register) else []
        if steps and all(step.opcode == "mov" for step in steps):
            reached += {step.operands[1] for step in steps} - seen
            seen.update(step.operands[1] for step in steps)
        else:
            sources.append(each)
    return sources


@rule("reduction-drops-element", "warning")
def reduction_drops_element(span: Span | None, element: str, write: Span | None, block: Dim3) -> Iterator[Finding]:
    """A reduction that halves its stride needs a power of two. Halving 3 gives 1, and the third element is left out.

    Setup:
        total = np.zeros(1, np.int32)
    Wrong:
        %%cuda_launch --grid 1 --block 96
        __global__ void count(int* total) {
            __shared__ int part[96];
            int t = threadIdx.x;
            part[t] = 1;
            for (int stride = blockDim.x / 2; stride > 0; stride /= 2) {
                __syncthreads();
                if (t < stride) part[t] += part[t + stride];
            }
            if (t == 0) *total = part[0];
        }
    Right:
        %%cuda_launch --grid 1 --block 96
        __global__ void count(int* total) {
            __shared__ int part[96];
            int t = threadIdx.x;
            part[t] = 1;
            for (int stride = 64; stride > 0; stride /= 2) {
                __syncthreads();
                if (t < stride && t + stride < blockDim.x) part[t] += part[t + stride];
            }
            if (t == 0) *total = part[0];
        }
    """
    advice = "reduce a power of two of elements; or start the stride at a power of two, and test t + stride < n"
    where = ""
    if block.x.bit_count() > 1:
        where, start = f", as the block's {block.x} threads are no power of two", 1 << block.x.bit_length() - 1
        advice = (
            f"start the stride at {start}, and add only if threadIdx.x + stride < {block.x}; or use a block of "
            f"{2 * start} threads, whose spare ones add nothing"
        )
    yield Finding(
        f"the loop on {line_of(span)} halves an odd number{where}: {element}, which {line_of(write)} writes, "
        "never reaches the result",
        advice,
        span,
    )
