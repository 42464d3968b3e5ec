"""The cubins that a GPU worker runs: a build's own, or its checked build, which is assembled in the background."""

from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from cudamagic.backends.gpu.assembler import Assembly, not_assembled
from cudamagic.backends.gpu.checked_build import (
    IN_PLACE,
    READS_AND_WRITES,
    WRITES,
    CheckedModule,
    Variant,
    add_bounds_tests,
)
from cudamagic.backends.gpu.child_launch_log import launches_children, with_device_runtime, with_launch_sites
from cudamagic.backends.gpu.printf_buffer import limit_printing, prints
from cudamagic.compiler.cache import MemoryCache
from cudamagic.devices.device import Device
from cudamagic.diagnostics import CudaMagicError
from cudamagic.model.build import Build, Kernel
from cudamagic.model.job import Job
from cudamagic.ptx import PtxError, parse
from cudamagic.ptx.analysis.calls import addressed_kernels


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
    return _build_for(build, launched, job.device, variant)


def assemble_ahead(build: Build, symbols: Collection[str], device: Device) -> None:
    """Starts the assembler on what the first job of a build gets, if it launches those kernels."""
    _build_for(build, [each for each in build.kernels if each.symbol in symbols], device, READS_AND_WRITES)


def _build_for(build: Build, launched: Iterable[Kernel], device: Device, variant: Variant | None) -> GpuBuild:
    kernels = {each.symbol: each for each in launched} if variant else {}
    has_children = launches_children(build.ptx)
    if not (kernels or has_children or prints(build.ptx)):
        return GpuBuild(build.key, lambda: build.cubin)
    key = repr((build.key, device.name, sorted(kernels), variant))
    if not (made := _builds.get(key)):
        checked, children = None, addressed_kernels(parse(build.ptx)) if has_children else []
        if variant and kernels:
            wanted = {kernel: [variant] for kernel in kernels.values()}
            for kernel in (each for each in build.kernels if each.symbol in children):
                # It comes first, since a kernel that launches itself must be declared before its copy names it.
                wanted.setdefault(kernel, []).insert(0, IN_PLACE._replace(reads=variant.reads))
            try:
                checked = add_bounds_tests(build.ptx, wanted, device)
            except PtxError as error:
                raise CudaMagicError(not_assembled(str(error))) from error
        ptx = limit_printing(checked.ptx if checked else with_launch_sites(build.ptx))
        ptx = with_device_runtime(ptx, children) if has_children else ptx
        made = GpuBuild(key, Assembly(ptx, build.assembler_options).cubin, checked, variant or WRITES)
        _builds.put(key, made)
    return made
