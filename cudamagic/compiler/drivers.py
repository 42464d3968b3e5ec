"""What the machine's driver and cards can load. Nothing here calls `cuInit`, so the notebook stays free to fork."""

import ctypes
import functools
from collections.abc import Iterable

_TEGRA = (53, 62, 72, 87, 101)  # their cubins run on nothing else


@functools.cache
def driver_version() -> tuple[int, int]:
    """The newest CUDA that the driver supports; (0, 0) without a driver, as when a remote machine has the device."""
    version = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return 0, 0
    return version.value // 1000, version.value % 1000 // 10


@functools.cache
def card_architectures() -> tuple[int, ...]:
    """The compute capability of each card, such as 75, from NVML. Empty where NVML is missing or does not start."""
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return ()
    if nvml.nvmlInit_v2():
        return ()
    count, card, major, minor = ctypes.c_uint(), ctypes.c_void_p(), ctypes.c_int(), ctypes.c_int()
    nvml.nvmlDeviceGetCount_v2(ctypes.byref(count))
    found = tuple(
        10 * major.value + minor.value
        for index in range(count.value)
        if not nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(card))
        and not nvml.nvmlDeviceGetCudaComputeCapability(card, ctypes.byref(major), ctypes.byref(minor))
    )
    nvml.nvmlShutdown()
    return found


def runnable_on(card: int, architectures: Iterable[int]) -> list[int]:
    """Those of `architectures` whose cubins run on the card: of its major version, and no later minor one."""
    earlier = set(range(card // 10 * 10, card)).difference(_TEGRA)
    return [known for known in architectures if known == card or known in earlier]
