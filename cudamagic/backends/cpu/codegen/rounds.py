"""Lets the sanitizer see a `__syncthreads()`, or a block's `sync()`, that only some threads call.

Threads that skip it exit while others still wait, which looks like an early return. So each thread keeps counts of how
far it has come, and `runtime/barriers.py` compares them. Where a round of a loop can end without one of its barriers, a
thread counts its rounds; those that all meet at the barrier may do so in different rounds, as when each has its own
stride. Where a branch can lead round a barrier to a store that follows it, a thread counts 1 at that store.
"""

import collections

from cudamagic.backends.cpu.codegen.accesses import RoutineWriter
from cudamagic.backends.cpu.codegen.chunks import Chunk
from cudamagic.backends.cpu.codegen.depots import described
from cudamagic.backends.cpu.codegen.divergence import depending_on_thread
from cudamagic.backends.cpu.codegen.layout import Site
from cudamagic.backends.cpu.codegen.loops import back_edges, leads_to, reachable
from cudamagic.backends.cpu.runtime import records
from cudamagic.ptx.analysis import control_flow
from cudamagic.ptx.uses import registers

_MOST_COUNTS = 63  # a site has a bit for each


def count_rounds(kernel: RoutineWriter) -> None:
    waits = {each: kernel.layout.sites[each.waits_at] for each in kernel.chunks if each.waits_at}
    if barriers := {chunk: site for chunk, site in waits.items() if _is_for_all(site)}:
        aligned = {chunk: site for chunk, site in barriers.items() if site.wait == records.ALIGNED_BARRIER}
        predecessors = control_flow.predecessors(reachable(kernel.chunks[:1], through_waits=True))
        spins = {chunk for chunk, site in waits.items() if site.wait == records.MEMORY}
        _count_passing_by(kernel, barriers, predecessors)
        _count_in_loops(kernel, aligned, spins, predecessors)


def _new_count(kernel: RoutineWriter) -> tuple[int, str]:
    """Its bit, and the pointer to the thread's word."""
    number = kernel.layout.counted_loops
    kernel.layout.counted_loops += 1
    count = kernel.hoister.thread_word(kernel.block_field("rounds"), 4 * records.MAX_THREADS * number)
    kernel.chunks[0].lines.insert(0, f"store i32 0, i32* {count}")
    return 1 << number, count


def _count_passing_by(
    kernel: RoutineWriter, barriers: dict[Chunk, Site], predecessors: dict[Chunk, list[Chunk]]
) -> None:
    """Not in optimised code, as Numba's is: there, the stores before a `return` may be merged with later ones."""
    varying = depending_on_thread(kernel.routine.instructions)
    branches = [each for each in kernel.chunks if each.last and not varying.isdisjoint(registers(each.last.guard))]
    for barrier, site in barriers.items() if branches else ():
        before = control_flow.loop_body(kernel.chunks[0], [barrier], predecessors)
        ways_round = [way for each in branches if each in before for way in each.successors if way not in before]
        stores = [each for each in reachable(ways_round, through_waits=True) if each.has_effects]
        after = set(reachable([barrier], through_waits=True) if stores else ())
        stores = [each for each in stores if each in after]
        if stores and kernel.layout.counted_loops < _MOST_COUNTS // 2 and described(kernel.layout.module)[1]:
            bit, count = _new_count(kernel)
            site.loops |= bit
            for chunk in stores:
                chunk.lines.insert(0, f"store i32 1, i32* {count}")


def _count_in_loops(
    kernel: RoutineWriter, barriers: dict[Chunk, Site], spins: set[Chunk], predecessors: dict[Chunk, list[Chunk]]
) -> None:
    """Loops are numbered from the outermost in. A new round of one starts the counts of those within it again.

    Only `__syncthreads()` is held to that: threads may meet in different calls of a block's `sync()`.
    A loop with one of the `spins` is left alone, as each thread goes round for as long as it must. So is a header with
    several ways back: Numba can give two nested loops the same one. So are the loops within one that is left alone,
    since nothing would start their counts again.
    """
    ways_back = [(latch.successors[index], latch) for latch, index in back_edges(kernel.chunks[0])]
    ways_to = collections.Counter(header for header, _ in ways_back)
    loops = []
    left_alone: set[Chunk] = set()
    for header, latch in ways_back:
        body = control_flow.loop_body(header, [latch], predecessors)
        if ways_to[header] > 1 or not body.isdisjoint(spins):
            left_alone |= body
        elif any(leads_to(header, latch, body - {barrier}) for barrier in body & barriers.keys()):
            loops.append((header, latch, body))
    loops = sorted((loop for loop in loops if loop[0] not in left_alone), key=lambda loop: -len(loop[2]))
    del loops[_MOST_COUNTS - kernel.layout.counted_loops :]
    counts = [_new_count(kernel) for _ in loops]
    for (bit, _), (header, latch, body) in zip(counts, loops, strict=True):
        for barrier in body & barriers.keys():
            barriers[barrier].loops |= bit
        kernel.begin(counting := kernel.new_chunk())
        latch.successors = [counting if each is header else each for each in latch.successors]
        for (_, count), (_, inner, _) in zip(counts, loops, strict=True):
            if inner in body:
                new = kernel.value(f"add i32 {kernel.value(f'load i32, i32* {count}')}, 1") if inner is latch else 0
                kernel.do(f"store i32 {new}, i32* {count}")
        kernel.end("br label %{0}", [header])


def _is_for_all(site: Site) -> bool:
    is_barrier = site.wait in (records.ALIGNED_BARRIER, records.BARRIER)
    return is_barrier and (site.operand == 0 or ".red." in site.instruction)
