"""Whether a cell's arrays fit on the device."""

from collections.abc import Iterator, Sequence

from cudamagic import phrases
from cudamagic.diagnostics import Finding, rule
from cudamagic.model.job import HostRegion, Job, Region


@rule("out-of-memory")
def arrays_fit(job: Job, regions: Sequence[Region], free_memory: int | None) -> Iterator[Finding]:
    """Every host array that a cell uses is copied to the device, so together they must fit in its free memory.

    A modelled card has as much memory as the real one. On a real one, PyTorch and CuPy keep the memory of arrays that
    are gone, until `torch.cuda.empty_cache()` or `cupy.get_default_memory_pool().free_all_blocks()` hands it back.

    A NumPy array also needs a copy on the host, and two if it may be written. A device array needs none,
    unless it is strided, comes from memory that processes cannot share, or `--sanitize` asks for a snapshot.

    Setup:
        x = np.zeros(2**30, "u1")

    Wrong:
        %%cuda_launch --device cpu:gtx295 --check-only --grid 1 --block 32
        __global__ void mark(unsigned char* x) { x[threadIdx.x] = 1; }

    Right:
        %%cuda_launch --device cpu:gtx295 --check-only --grid 1 --block 32 --args x[:2**20]
        __global__ void mark(unsigned char* x) { x[threadIdx.x] = 1; }
    """
    device = job.device
    room = device.memory if free_memory is None else free_memory
    copied = {index for index, region in enumerate(regions) if isinstance(region, HostRegion) or not device.is_gpu}
    needed = sum(regions[index].nbytes for index in copied)
    if room is None or needed <= room:
        return
    arrays = sorted((array for array in job.arrays if array.region in copied), key=lambda array: -array.nbytes)
    largest = ", ".join(f"{array.name}: {phrases.size(array.nbytes, 2)}" for array in arrays[:3])
    advice = "pass the data a slice at a time, or use a narrower element type"
    if device.is_gpu:
        advice += (
            "; memory that this notebook no longer uses comes back with torch.cuda.empty_cache() "
            "or cupy.get_default_memory_pool().free_all_blocks()"
        )
    free = " free" if device.is_gpu else ""
    need, has = phrases.size(needed, 2), phrases.size(room, 2)
    yield Finding(f"the arrays need {need} ({largest}); {device.name} has {has}{free}", advice)
