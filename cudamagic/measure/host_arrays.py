"""Any library's array, as NumPy sees it."""

from cudamagic.arguments.cell_arrays import Memory
from cudamagic.measure.tolerance import Values
from cudamagic.model.job import DeviceRegion
from cudamagic.runtime.process import client


def contents(memory: Memory, index: int) -> Values:
    """What one of a cell's arrays holds now."""
    return on_host(memory.arrays[index].name, memory.values[index])


def on_host(name: str, value: object) -> Values:
    """The array's own memory if that is the host's, else a copy."""
    memory = Memory()
    index = memory.add(name, value)
    region = memory.region_of(index)
    return client.fetch(region, memory.arrays[index]) if isinstance(region, DeviceRegion) else region.data
