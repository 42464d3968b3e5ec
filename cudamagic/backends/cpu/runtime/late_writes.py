"""Writes that turned out to race with a read that had been made already.

By then the read's value has gone its way without a label. So the write is noted in a hash table and the launch is run
again. One core runs it in the same order every time, so each read can then look up the writes that are still to come.
Stamps in the table count from the launch's first, which differs from run to run.

A write is filed under its place and its block's latest barrier, for that block's reads. In global memory the last
write to a place is also filed under `ANY_BLOCK`, for the reads of other blocks.
"""

from cudamagic.backends.cpu.runtime.clocks import STAMP, THREAD_SHIFT, is_in_step
from cudamagic.backends.cpu.runtime.native import native
from cudamagic.backends.cpu.runtime.records import MAX_THREADS, Block, LateWrite
from cudamagic.backends.cpu.runtime.taint import ask_for_rerun
from cudamagic.devices.architectures import WARP_SIZE

BUCKET_BITS = 20
ANY_BLOCK = -1
_GOLDEN_RATIO = 0x1E3779B97F4A7C15


@native
def bucket(place: int, barrier: int) -> int:
    return ((place + barrier) * _GOLDEN_RATIO) >> (64 - BUCKET_BITS)


@native
def note_late_write(block: Block, place: int, barrier: int, mark: int, how: int) -> int:
    """Returns 0 if there will be no further run to judge it in. `barrier` is relative already."""
    launch = block.launch
    mark -= launch.first_stamp
    index = launch.late_buckets[bucket(place, barrier)] if launch.late_count else 0
    while index:
        known: LateWrite = launch.late_writes[index]
        if known.place == place and known.barrier == barrier and (known.mark == mark or barrier == ANY_BLOCK):
            if known.mark == mark or known.made_in == launch.first_stamp:
                known.mark = mark
                known.made_in = launch.first_stamp
            return 1
        index = known.next
    if launch.late_count == launch.late_limit:
        if launch.may_rerun:
            ask_for_rerun(block)
            launch.stop = 1
        return launch.may_rerun
    ask_for_rerun(block)
    launch.late_count += 1
    write: LateWrite = launch.late_writes[launch.late_count]
    write.place = place
    write.barrier = barrier
    write.mark = mark
    write.how = how
    write.warp_stamp = block.warp_stamps[(mark >> THREAD_SHIFT) % MAX_THREADS // WARP_SIZE] - launch.first_stamp
    write.made_in = launch.first_stamp
    write.next = launch.late_buckets[bucket(place, barrier)]
    launch.late_buckets[bucket(place, barrier)] = launch.late_count
    return 1


@native
def find_late_write(block: Block, place: int, barrier: int, mark: int) -> int:
    """The mark of a write that is yet to come and races with the read that has this `mark`, or 0."""
    launch = block.launch
    thread = (mark >> THREAD_SHIFT) % MAX_THREADS
    index = launch.late_buckets[bucket(place, barrier)]
    while index:
        write: LateWrite = launch.late_writes[index]
        index = write.next
        if write.place != place or write.barrier != barrier or write.made_in == launch.first_stamp:
            continue
        other = write.mark + launch.first_stamp
        writer = (other >> THREAD_SHIFT) % MAX_THREADS
        if barrier == ANY_BLOCK:
            if other < block.first_stamp or other >= block.unfinished_stamp + STAMP:
                return other
            continue
        is_ordered = writer // WARP_SIZE == thread // WARP_SIZE and mark - launch.first_stamp < write.warp_stamp
        if writer != thread and not is_ordered and not is_in_step(writer, mark, write.how):
            return other
    return 0
