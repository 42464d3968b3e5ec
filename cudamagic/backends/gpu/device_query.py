"""The cards that the driver shows, and their limits."""

from dataclasses import replace

from cudamagic.backends.gpu.driver import check, cuda
from cudamagic.devices.device import Device
from cudamagic.devices.models import generic_device


def survey() -> tuple[Device, ...]:
    """Every visible card. Raises `DriverError` if the driver does not start."""
    started = cuda.cuInit(0)
    if started[0] == cuda.CUresult.CUDA_ERROR_NO_DEVICE:
        return ()
    check(started)
    return tuple(_describe(ordinal) for ordinal in range(check(cuda.cuDeviceGetCount())))


def _describe(ordinal: int) -> Device:
    handle = check(cuda.cuDeviceGet(ordinal))

    def ask(name: str) -> int:
        attribute = getattr(cuda.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(check(cuda.cuDeviceGetAttribute(attribute, handle)))

    known = {int(each): int(cuda.cuDeviceGetAttribute(each, handle)[1] or 0) for each in cuda.CUdevice_attribute}
    transfers_a_second = 2 * 1000 * ask("MEMORY_CLOCK_RATE")  # the rate is in kHz, and both edges carry data
    return replace(
        generic_device((ask("COMPUTE_CAPABILITY_MAJOR"), ask("COMPUTE_CAPABILITY_MINOR"))),
        name=check(cuda.cuDeviceGetName(256, handle)).partition(b"\0")[0].decode(),
        ordinal=ordinal,
        multiprocessors=ask("MULTIPROCESSOR_COUNT"),
        memory=check(cuda.cuDeviceTotalMem(handle)),
        peak_bandwidth=transfers_a_second * ask("GLOBAL_MEMORY_BUS_WIDTH") / 8 or None,
        max_threads_per_block=ask("MAX_THREADS_PER_BLOCK"),
        max_block=(ask("MAX_BLOCK_DIM_X"), ask("MAX_BLOCK_DIM_Y"), ask("MAX_BLOCK_DIM_Z")),
        max_grid=(ask("MAX_GRID_DIM_X"), ask("MAX_GRID_DIM_Y"), ask("MAX_GRID_DIM_Z")),
        registers_per_block=ask("MAX_REGISTERS_PER_BLOCK"),
        shared_per_block=ask("MAX_SHARED_MEMORY_PER_BLOCK"),
        shared_per_block_opt_in=ask("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        threads_per_sm=ask("MAX_THREADS_PER_MULTIPROCESSOR"),
        blocks_per_sm=ask("MAX_BLOCKS_PER_MULTIPROCESSOR"),
        registers_per_sm=ask("MAX_REGISTERS_PER_MULTIPROCESSOR"),
        shared_per_sm=ask("MAX_SHARED_MEMORY_PER_MULTIPROCESSOR"),
        reserved_shared_per_block=ask("RESERVED_SHARED_MEMORY_PER_BLOCK"),
        attributes=tuple(known.get(number, 0) for number in range(max(known) + 1)),
    )
