"""The cubins that a GPU worker runs: a build's own, or its checked build, which is assembled in the background."""

from collections.abc import Callable
from typing import NamedTuple

from cudamagic.backends.gpu.assembler import Assembly, not_assembled
from cudamagic.backends.gpu.checked_build import WRITES, CheckedModule, Variant, add_bounds_tests
from cudamagic.backends.gpu.printf_buffer import limit_printing, prints
from cudamagic.compiler.cache import MemoryCache
from cudamagic.diagnostics import CudaMagicError
from cudamagic.model.job import Job
from cudamagic.ptx import PtxError


class GpuBuild(NamedTuple):
    key: str
    image: Callable[[], bytes]  # waits for the assembler, and raises `CudaMagicError` if that fails
    checked: CheckedModule | None = None
    variant: Variant = WRITES


_builds: MemoryCache[GpuBuild] = MemoryCache(max_entries=16)


def gpu_build(job: Job, variant: Variant | None) -> GpuBuild:
    """Without a `variant`, the bare kernels."""
    build = job.build
    launched = build.kernels if job.is_open else [each.kernel for each in {launch[0] for launch in job.launches}]
    kernels = {each.symbol: each for each in launched} if variant else {}
    if not kernels and not prints(build.ptx):
        return GpuBuild(build.key, lambda: build.cubin)
    key = repr((build.key, job.device.name, sorted(kernels), variant))
    if not (made := _builds.get(key)):
        checked = None
        if variant and kernels:
            try:
                checked = add_bounds_tests(build.ptx, dict.fromkeys(kernels.values(), (variant,)), job.device)
            except PtxError as error:
                raise CudaMagicError(not_assembled(str(error))) from error
        ptx = limit_printing(checked.ptx if checked else build.ptx)
        made = GpuBuild(key, Assembly(ptx, build.assembler_options).cubin, checked, variant or WRITES)
        _builds.put(key, made)
    return made
