"""Lets the sanitizer see a `__syncthreads()` that only some threads call in one round of a loop.

Threads that skip it meet the others there in a later round, or exit, and either looks right. So where a round can
end without one of its barriers, each thread counts its rounds, and `runtime/barriers.py` compares the counts.
"""

from cudamagic.cpu.runtime import records
from cudamagic.cpu.translation.chunks import Chunk
from cudamagic.cpu.translation.layout import Site
from cudamagic.cpu.translation.loops import back_edges, leads_to, loop_body, predecessors_of, reachable
from cudamagic.cpu.translation.writer import Writer

_MOST_LOOPS = 63  # a site has a bit for each


def count_rounds(kernel: Writer) -> None:
    """Loops are numbered from the outermost in. A new round of one starts the counts of those within it again."""
    waits = {each: kernel.layout.sites[each.waits_at] for each in kernel.chunks if each.waits_at}
    barriers = {chunk for chunk, site in waits.items() if _is_for_all(site)}
    spins = {chunk for chunk, site in waits.items() if site.wait == records.MEMORY}  # each thread as long as it must
    loops = [
        (header, latches, body)
        for header, latches, body in (_loops(kernel) if barriers else ())
        if body.isdisjoint(spins)
        and any(leads_to(header, latch, body - {barrier}) for barrier in body & barriers for latch in latches)
    ]
    loops = sorted(loops, key=lambda loop: -len(loop[2]))[:_MOST_LOOPS]
    kernel.layout.counted_loops = len(loops)
    counts = [
        kernel.hoister.thread_word(kernel.block_field("rounds"), 4 * records.MAX_THREADS * number)
        for number in range(len(loops))
    ]
    kernel.chunks[0].lines[:0] = [f"store i32 0, i32* {count}" for count in counts]
    for number, (header, latches, body) in enumerate(loops):
        for barrier in body & barriers:
            waits[barrier].loops |= 1 << number
        kernel.begin(counting := kernel.new_chunk())
        for latch in latches:
            latch.successors = [counting if each is header else each for each in latch.successors]
        for count, (inner, _, _) in zip(counts, loops, strict=True):
            if inner in body:
                new = kernel.value(f"add i32 {kernel.value(f'load i32, i32* {count}')}, 1") if inner is header else 0
                kernel.do(f"store i32 {new}, i32* {count}")
        kernel.end("br label %{0}", [header])


def _is_for_all(site: Site) -> bool:
    return site.wait == records.ALIGNED_BARRIER and (site.operand == 0 or ".red." in site.instruction)


def _loops(writer: Writer) -> list[tuple[Chunk, list[Chunk], set[Chunk]]]:
    """The header of each, the chunks that lead back to it, and the body."""
    predecessors = predecessors_of(reachable(writer.chunks[:1], through_waits=True))
    latches: dict[Chunk, list[Chunk]] = {}
    for latch, index in back_edges(writer.chunks[0]):
        latches.setdefault(latch.successors[index], []).append(latch)
    return [
        (header, ends, set().union(*(loop_body(header, latch, predecessors) for latch in ends)))
        for header, ends in latches.items()
    ]
