"""What statements can ask about the device. Most of it is answered as for a program on the CPU engine."""

from cudamagic.checks.shapes import most_threads
from cudamagic.devices.architectures import WARP_SIZE
from cudamagic.runtime.backend import memory_of, require_device
from cudamagic.runtime.calls import Call, Int, handles
from cudamagic.runtime.queries import Queries


class StatementQueries(Queries):
    """The queries about the device, including those that NVIDIA's headers compute for a program."""

    @handles("cudaGetDeviceProperties")
    def properties(self, call: Call, result: int, size: int, memory: int, table: int, count: int, device: Int) -> None:
        """runtime.cuh fills the other fields from the `table` of attributes."""
        require_device(device)
        call.store(result, f"{size}s", self._device.name.encode())
        call.store(memory, "Q", memory_of(self._device))
        call.store(table, f"{count}i", *(self.attributes.get(number, 0) for number in range(count)))

    @handles("cudaOccupancyMaxPotentialBlockSize")
    def best_block(self, call: Call, grid: int, block: int, address: int, dynamic: int, limit: Int) -> None:
        """The largest block with which a multiprocessor holds most threads, and the grid that fills the device."""
        function = self._modules.function(address)
        most = min(most_threads(function.kernel, self._device), limit or self._device.max_threads_per_block)
        sizes = (most, *range((most - 1) // WARP_SIZE * WARP_SIZE, 0, -WARP_SIZE))
        resident = {threads: self._resident(function, threads, dynamic) for threads in sizes}
        best = max(resident, key=lambda threads: threads * resident[threads])
        call.store(grid, "i", resident[best] * self._device.multiprocessors)
        call.store(block, "i", best if resident[best] else 0)
