"""Lets the sanitizer see a `__syncthreads()` that only some threads call in one round of a loop.

Threads that skip it run out of rounds and exit while others still wait, which looks like an early return. So where a
round can end without one of its barriers, each thread counts its rounds, and `runtime/barriers.py` compares the counts.
Threads that all meet at the barrier may do so in different rounds, as when each has its own stride.
"""

import collections

from cudamagic.backends.cpu.codegen.chunks import Chunk
from cudamagic.backends.cpu.codegen.layout import Site
from cudamagic.backends.cpu.codegen.loops import back_edges, leads_to, reachable
from cudamagic.backends.cpu.codegen.writer import Writer
from cudamagic.backends.cpu.runtime import records
from cudamagic.ptx.analysis import control_flow

_MOST_LOOPS = 63  # a site has a bit for each


def count_rounds(kernel: Writer) -> None:
    """Loops are numbered from the outermost in. A new round of one starts the counts of those within it again.

    A header with several ways back is left alone: Numba can give two nested loops the same one. So are the loops
    within one that is left alone, since nothing would start their counts again.
    """
    waits = {each: kernel.layout.sites[each.waits_at] for each in kernel.chunks if each.waits_at}
    barriers = {chunk for chunk, site in waits.items() if _is_for_all(site)}
    if not barriers:
        return
    spins = {chunk for chunk, site in waits.items() if site.wait == records.MEMORY}  # each thread as long as it must
    predecessors = control_flow.predecessors(reachable(kernel.chunks[:1], through_waits=True))
    ways_back = [(latch.successors[index], latch) for latch, index in back_edges(kernel.chunks[0])]
    ways_to = collections.Counter(header for header, _ in ways_back)
    loops = []
    left_alone: set[Chunk] = set()
    for header, latch in ways_back:
        body = control_flow.loop_body(header, [latch], predecessors)
        if ways_to[header] > 1 or not body.isdisjoint(spins):
            left_alone |= body
        elif any(leads_to(header, latch, body - {barrier}) for barrier in body & barriers):
            loops.append((header, latch, body))
    loops = sorted((loop for loop in loops if loop[0] not in left_alone), key=lambda loop: -len(loop[2]))[:_MOST_LOOPS]
    kernel.layout.counted_loops = len(loops)
    counts = [
        kernel.hoister.thread_word(kernel.block_field("rounds"), 4 * records.MAX_THREADS * number)
        for number in range(len(loops))
    ]
    kernel.chunks[0].lines[:0] = [f"store i32 0, i32* {count}" for count in counts]
    for number, (header, latch, body) in enumerate(loops):
        for barrier in body & barriers:
            waits[barrier].loops |= 1 << number
        kernel.begin(counting := kernel.new_chunk())
        latch.successors = [counting if each is header else each for each in latch.successors]
        for count, (_, inner, _) in zip(counts, loops, strict=True):
            if inner in body:
                new = kernel.value(f"add i32 {kernel.value(f'load i32, i32* {count}')}, 1") if inner is latch else 0
                kernel.do(f"store i32 {new}, i32* {count}")
        kernel.end("br label %{0}", [header])


def _is_for_all(site: Site) -> bool:
    return site.wait == records.ALIGNED_BARRIER and (site.operand == 0 or ".red." in site.instruction)
