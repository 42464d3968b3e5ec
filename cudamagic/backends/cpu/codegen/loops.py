"""Makes every loop stoppable, and makes a loop that waits for another thread give way to it."""

import collections

from cudamagic.backends.cpu.codegen.chunks import Chunk
from cudamagic.backends.cpu.codegen.writer import UNLIKELY, Writer
from cudamagic.backends.cpu.runtime import records
from cudamagic.backends.cpu.runtime.records import Launch
from cudamagic.ptx.analysis import control_flow
from cudamagic.ptx.syntax import Register

Liveness = dict[Chunk, set[Register]]

_TRIPS_BETWEEN_LOOKS = 128


def live_registers(chunks: list[Chunk]) -> Liveness:
    """The registers that each chunk, or what follows it, reads before writing."""
    live = {chunk: set(chunk.reads) for chunk in chunks}
    predecessors = control_flow.predecessors(chunks)
    pending = dict.fromkeys(chunks)
    while pending:
        chunk, _ = pending.popitem()
        for predecessor in predecessors[chunk]:
            new = live[chunk] - live[predecessor] - predecessor.writes.keys()
            if new:
                live[predecessor] |= new
                pending[predecessor] = None
    return live


def reachable(entries: list[Chunk], *, through_waits: bool) -> list[Chunk]:
    found = dict.fromkeys(entries)
    pending = list(entries)
    while pending:
        chunk = pending.pop()
        if through_waits or chunk.waits_at is None:
            new = [each for each in dict.fromkeys(chunk.successors) if each not in found]
            found |= dict.fromkeys(new)
            pending += new
    return list(found)


def guard_loops(writer: Writer, calls_poll: bool) -> int:
    """Returns how many there are."""
    chunks = reachable(writer.chunks[:1], through_waits=True)
    live = live_registers(chunks)
    predecessors = control_flow.predecessors(chunks)
    edges = back_edges(chunks[0])
    ends = collections.Counter(chunk for latch, index in edges for chunk in (latch, latch.successors[index]))
    for latch, index in edges:
        header = latch.successors[index]
        body = control_flow.loop_body(header, [latch], predecessors)
        polls = any(chunk.polls or (chunk.calls and calls_poll) for chunk in body)
        # A loop that reads memory and changes nothing can only be waiting, even if the reads are not volatile.
        changes = any(chunk.has_effects or not live[header].isdisjoint(chunk.writes) for chunk in body)
        assert latch.last
        writer.instruction = latch.last
        latch.successors[index] = writer.new_chunk()
        writer.begin(latch.successors[index])
        if polls or (not changes and any(chunk.loads for chunk in body)):
            writer.wait(records.MEMORY)
        elif _is_plain(body, ends) and "host" not in writer.layout.uses:  # requests to Python are slow
            _look_now_and_then(writer, [chunk for chunk in predecessors[header] if chunk not in body])
        elif leads_to(header, latch, {chunk for chunk in body if chunk.waits_at is None}):
            require_running(writer)  # at a wait, the scheduler looks at the flag
        writer.end("br label %{0}", [header])
    return len(edges)


def require_running(writer: Writer) -> None:
    flag = writer.hoister.field_pointer(writer.block_field("launch"), Launch, "stop")
    writer.require(writer.value(f"icmp eq i64 {writer.value(f'load volatile i64, i64* {flag}')}, 0"), records.EXITED)


def _is_plain(body: set[Chunk], ends: collections.Counter[Chunk]) -> bool:
    """Whether a loop has no call, no wait, and no end of a back edge but the two of its own."""
    return sum(ends[chunk] for chunk in body) == 2 and not any(chunk.calls or chunk.waits_at for chunk in body)


def _look_now_and_then(writer: Writer, entrances: list[Chunk]) -> None:
    """Counts trips between looks at the flag. LLVM drops all of this if it can tell that the loop is short."""
    trips = Register(writer.name("%trips"), "u32")
    for chunk in entrances:
        chunk.writes[trips] = "0", "i32"
    count = writer.value(f"add i32 {writer.read(trips, 'u32')}, 1")
    writer.write(trips, "u32", count)
    is_due = writer.value(f"icmp eq i32 {writer.value(f'urem i32 {count}, {_TRIPS_BETWEEN_LOOKS}')}, 0")
    with writer.when(is_due, UNLIKELY):
        require_running(writer)


def back_edges(entry: Chunk) -> list[tuple[Chunk, int]]:
    """Resuming a call is no cycle."""
    return [(latch, index) for latch, index in control_flow.back_edges(entry) if latch.waits_at is None]


def leads_to(start: Chunk, goal: Chunk, allowed: set[Chunk]) -> bool:
    """Whether some path has only chunks that are allowed."""
    seen = allowed & {start}
    pending = list(seen)
    while pending:
        pending += (new := allowed.intersection(pending.pop().successors) - seen)
        seen |= new
    return goal in seen
