"""Questions about a launch's shape that need no source and no compiler."""

import math
from collections.abc import Sequence

from cudamagic.api.keywords import WHOLE, checked
from cudamagic.arguments import expressions
from cudamagic.checks.launch import check_configuration
from cudamagic.devices import occupancy as arithmetic
from cudamagic.devices.device import Device, Occupancy
from cudamagic.diagnostics import CudaMagicError, Diagnostic
from cudamagic.model.build import Kernel
from cudamagic.model.launch import Configuration
from cudamagic.runtime.process import devices

Shape = int | Sequence[int]


def check_launch(
    grid: Shape,
    block: Shape,
    shared: int = 0,
    *,
    device: str | Device | None = None,
    registers: int = 0,
    static_shared: int = 0,
    launch_bound: int | None = None,
    cluster: Shape | None = None,
) -> list[Diagnostic]:
    """All that the rules say of a launch of this shape, by a kernel with these needs. `shared` is dynamic bytes."""
    chosen = _device(device)
    try:
        kernel = Kernel(
            "kernel",
            registers=checked("registers", registers),
            static_shared=checked("static_shared", static_shared),
            launch_bound=None if launch_bound is None else checked("launch_bound", launch_bound),
        )
        configuration = Configuration(
            kernel,
            expressions.shape("grid", grid, {}),
            expressions.shape("block", block, {}),
            expressions.count("shared", shared, {}),
            None if cluster is None else expressions.shape("cluster", cluster, {}),
        )
    except CudaMagicError as error:
        return list(error.diagnostics)
    return check_configuration(configuration, chosen)


def occupancy(
    threads: Shape, shared: int = 0, *, device: str | Device | None = None, registers: int = 0, static_shared: int = 0
) -> Occupancy:
    """How many blocks of `threads` threads one multiprocessor holds, and what limits them; 0 if not even one fits."""
    size = math.prod(checked("threads", axis, WHOLE) for axis in expressions.shape("threads", threads, {}))
    nbytes = checked("shared", shared, WHOLE) + checked("static_shared", static_shared)
    return arithmetic.occupancy(_device(device), size, nbytes, checked("registers", registers))


def _device(device: str | Device | None) -> Device:
    if isinstance(device, Device):
        return device
    return devices.resolve(None if device is None else checked("device", device))[0]
