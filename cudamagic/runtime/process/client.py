"""The worker layer, as the notebook uses it. Any thread may call these."""

import sys
from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from typing import Any

import numpy as np

from cudamagic.compiler.cache import MemoryCache
from cudamagic.devices.device import Device
from cudamagic.diagnostics import CudaMagicError
from cudamagic.model.build import Build
from cudamagic.model.job import Array, DeviceRegion, Host, Job, Listener, Outcome, Region
from cudamagic.model.stop import Stop
from cudamagic.runtime.process import devices, pool, tasks
from cudamagic.runtime.process.fault_location import run_on_gpu
from cudamagic.runtime.process.job_runner import JobRunner
from cudamagic.runtime.process.messages import Request
from cudamagic.runtime.process.staging import device_errors

_MOST_ANTICIPATED_PTX = 64 << 10  # characters
_anticipated: MemoryCache[bool] = MemoryCache(max_entries=128)  # by the build's key


def warm_up() -> None:
    """Start the worker that the first cell is likely to need, without waiting for it."""
    if sys.platform == "linux":
        (pool.GPU if devices.may_have_gpu() else pool.CPU).start()


def anticipate(build: Build, symbols: Collection[str], device: Device, sanitize: bool | None) -> None:
    """Have an idle worker start on the code of those kernels, while their launches are planned and checked.

    That rests on a guess, and a job waits for it, so a large build is left alone.
    """
    is_bare = device.is_gpu and sanitize is False
    if is_bare or len(build.debug_ptx) > _MOST_ANTICIPATED_PTX or _anticipated.get(build.key):
        return
    _anticipated.put(build.key, True)
    if launched := [each.symbol for each in build.kernels if each.symbol in symbols]:
        request = Request(tasks.anticipate, (build, launched, device, sanitize is not False))
        (pool.GPU if device.is_gpu else pool.CPU).offer(request)


def run(
    job: Job,
    regions: Sequence[Region],
    *,
    timeout: float | None = None,
    listener: Listener | None = None,
    host: Host | None = None,
) -> Outcome:
    """Run `job`, and update `regions` if it succeeds. Faults, timeouts and Stop are diagnostics in the outcome."""
    with Stop() as stop:
        runner = JobRunner(regions, stop, listener, timeout)
        try:
            return run_on_gpu(runner, job, host) if job.device.is_gpu else runner.run(job, host)
        except CudaMagicError as error:
            return Outcome(error.diagnostics)


def call(
    function: Callable[..., Any],
    job: Job,
    regions: Sequence[Region],
    *arguments: Any,
    timeout: float | None = None,
    listener: Listener | None = None,
    activity: str = "",
    host: Host | None = None,
) -> Any:
    """The value of `function(workspace, job, *arguments)`, called in the worker on copies of `regions`.

    `function` must be at the top of a module, and `workspace` is a `GpuWorkspace` or a `CpuWorkspace`. Nothing is
    written back or printed. A timeout, Stop and the worker's death raise `CudaMagicError`, as `function` may.
    """
    with Stop() as stop:
        value = JobRunner(regions, stop, listener, timeout).call(
            function, job, *arguments, activity=activity, timeout=timeout, host=host
        )
    stop.check()
    return value


def fetch(region: DeviceRegion, array: Array) -> np.ndarray[Any, Any]:
    """A copy on the host of `array`, which lies in `region`."""
    from cudamagic.backends.gpu.device_arrays import DeviceArray

    data = np.empty(region.nbytes, np.uint8)
    with device_errors(region), closing(DeviceArray(region)) as source:
        source.wait(lambda: None)
        source.download(data.ctypes.data)
    return np.ndarray(array.shape, array.dtype, data, array.offset)
