"""Notes the first index of each site that lies outside its row. `Launch.recording` has an `Overrun` for each site."""

from cudamagic.backends.cpu.runtime.intrinsics import below, cast
from cudamagic.backends.cpu.runtime.native import Record, Table, native, record
from cudamagic.backends.cpu.runtime.records import Block


@record
class Overrun(Record):
    length: int  # of the row; 0 while all is well
    column: int
    block: int  # among those that are to run
    thread: int


@native
def check_column(block: Block, thread: int, site: int, column: int, length: int) -> None:
    overruns: Table[Overrun] = cast(block.launch.recording)
    overrun = overruns[site]
    if not below(column, length) and not overrun.length:
        overrun.length = length
        overrun.column = column
        overrun.block = block.index
        overrun.thread = thread
