"""Tells arithmetic on padding from a use of unset memory, by what statements do afterwards."""

from cudamagic.model.byte_ranges import ByteRanges
from cudamagic.model.job import Allocate, Copy, Read, Write
from cudamagic.model.launch import Launch
from cudamagic.model.poison import ContainedRead
from cudamagic.pipeline.state import CellState


def spoils_what_is_used(read: ContainedRead, state: CellState) -> bool:
    """Whether statements fetch an element that it has spoiled, or let a later kernel reach that element's array."""
    arrays = state.memory.arrays
    names: dict[int | str, str] = {index: each.name for index, each in enumerate(arrays) if each.name in read.spoiled}
    if read.spoiled.keys() - names.values() or any(arrays[int(index)].region is not None for index in names):
        return True  # a device variable, or an array of the notebook
    has_run = False
    for step in state.steps:
        if isinstance(step, Launch | Write):
            if (has_run or isinstance(step, Write)) and any(each.address.target in names for each in step.relocations):
                return True
            has_run |= isinstance(step, Launch) and step.configuration.kernel.symbol == read.kernel
        elif isinstance(step, Allocate) and step.array.under and step.array.under.target in names:
            return True
        elif has_run and isinstance(step, Copy | Read) and (name := names.get(step.source.target)):
            fetched = ByteRanges.of([step.source.offset], [step.nbytes])
            if read.spoils(name, fetched):
                return True
    return False
