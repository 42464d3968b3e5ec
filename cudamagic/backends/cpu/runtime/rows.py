"""Notes the first index of each site that lies outside its array. `Launch.recording` has an `Overrun` for each site."""

from cudamagic.backends.cpu.runtime.intrinsics import below, cast
from cudamagic.backends.cpu.runtime.native import Record, Table, native, record
from cudamagic.backends.cpu.runtime.records import Block


@record
class Overrun(Record):
    length: int  # of the array; 0 if the site is not tested
    index: int  # 0 while all is well
    block: int  # among those that are to run
    thread: int
    highest: int  # of the indices that lay outside


@native
def check_index(block: Block, thread: int, site: int, index: int) -> None:
    overruns: Table[Overrun] = cast(block.launch.recording)
    overrun = overruns[site]
    if not overrun.length or below(index, overrun.length):
        return
    if index > overrun.highest:
        overrun.highest = index
    if not overrun.index:
        overrun.index = index
        overrun.block = block.index
        overrun.thread = thread
