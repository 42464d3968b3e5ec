"""Which architecture to compile for, given a device. The optimised build and the `-G` build share it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from cudamagic.compiler.drivers import driver_version, runnable_on
from cudamagic.compiler.flags import values_of
from cudamagic.compiler.toolkit import Toolkit, find_toolkit, unavailable
from cudamagic.devices.device import Device
from cudamagic.diagnostics import CudaMagicError, Diagnostic, Finding, rule

_OLDEST_IN_CUDA_12 = 50
_OLDEST_WITH_SUFFIX = 90
_NEEDS_SUFFIX = ("wgmma.", "setmaxnreg", "tcgen05")
_TESTS_SUFFIX = ("__CUDA_ARCH_FEAT_", "_SPECIFIC__")


@dataclass(frozen=True)
class Target:
    number: int  # 86 for compute capability 8.6
    suffix: str = ""  # "a" unlocks the instructions of this very architecture, and "f" those of its family
    stands_in_for: int | None = None  # the number of a modelled device that the compiler cannot target
    notes: tuple[Diagnostic, ...] = ()

    @property
    def architecture(self) -> str:
        """What follows `sm_` or `compute_`: "86", "90a"."""
        return f"{self.number}{self.suffix}"


@rule("registers-unknown", "note")
def registers_unknown(device: Device, toolkit: Toolkit, stand_in: int) -> Iterator[Finding]:
    """The compiler cannot generate code for this device, so nobody knows how many registers a kernel would use.

    The cell is compiled for the nearest architecture that the compiler has, though it sees the device's own
    `__CUDA_ARCH__`. Block and grid sizes, shared memory and arguments are still checked against the device's own
    limits. Registers, spills, and whether the device has every instruction that the kernel uses, are not.

    Setup:
        x = np.zeros(32, np.float32)
    Wrong:
        %%cuda_launch --device cpu:gtx295 --grid 1 --block 32
        __global__ void fill(float* x) { x[threadIdx.x] = 1; }
    Right:
        %%cuda_launch --device cpu:t4 --grid 1 --block 32
        __global__ void fill(float* x) { x[threadIdx.x] = 1; }
    """
    yield Finding(
        f"{toolkit} cannot compile for {device.name} (compute capability {_dotted(_number(device))}), so the kernel's "
        f"registers were not checked, nor whether that card has every instruction it uses; "
        f"the code was compiled for {_dotted(stand_in)}"
    )


def choose_target(
    device: Device, toolkit: Toolkit | None = None, flags: Sequence[str] = (), texts: Iterable[str] = ()
) -> Target:
    """The device decides the number, and its name or the user's `-arch` options among `flags` decide the suffix.

    Failing those, it is "a" if the `texts` that are compiled need that.
    Raises `CudaMagicError` if the device is a real one that could not load what this compiler makes.
    """
    toolkit = toolkit or find_toolkit()
    wanted = _number(device)
    suffix = device.suffix or _suffix(wanted, flags)
    if not suffix and wanted >= _OLDEST_WITH_SUFFIX and wanted in toolkit.architectures and _needs_suffix(texts):
        suffix = "a"
    if device.is_gpu:
        number = architecture_for_card(device, toolkit, driver_version())
        return Target(number, suffix)
    if wanted in toolkit.architectures:
        return Target(wanted, suffix)
    number = max((known for known in toolkit.architectures if known < wanted), default=toolkit.architectures[0])
    return Target(number, suffix, wanted, tuple(registers_unknown(device, toolkit, number)))


def _suffix(device: int, flags: Sequence[str]) -> str:
    """Of the architectures asked for, "90a" suits only 9.0, and "100f" also suits the later cards of its family."""
    asked = re.findall(r"_(\d+)([af])\b", " ".join(values_of("-arch=", flags)))
    if (str(device), "a") in asked:
        return "a"
    return "f" if runnable_on(device, (int(number) for number, suffix in asked if suffix == "f")) else ""


def _needs_suffix(texts: Iterable[str]) -> bool:
    """Code that tests for the suffix does not need it: it has another way, which may be the only one on a CPU."""
    text = "".join(texts)
    return any(word in text for word in _NEEDS_SUFFIX) and not any(word in text for word in _TESTS_SUFFIX)


def architecture_for_card(device: Device, toolkit: Toolkit, driver: tuple[int, int]) -> int:
    """The newest architecture whose cubins run on a real card: one of its major version, and no later minor one."""
    wanted = _number(device)
    runnable = runnable_on(wanted, toolkit.architectures)
    model = f"use the CPU engine: --device cpu:sm_{wanted}"
    if not runnable:
        message = f"{toolkit} cannot compile for {device.name} (compute capability {_dotted(wanted)})"
        if wanted < _OLDEST_IN_CUDA_12:
            help = model
        elif wanted < toolkit.architectures[0]:
            help = f"CUDA 12 can: {toolkit.how_to_install(12)}"
        else:
            help = f"a newer one may: {toolkit.how_to_upgrade()}"
        raise CudaMagicError(unavailable(message, help))
    if 0 < driver[0] < toolkit.version[0]:
        message = f"the NVIDIA driver supports CUDA {driver[0]}.{driver[1]}, too old for code from {toolkit}"
        help = f"update the driver, or {toolkit.how_to_install(12) if driver[0] == 12 else model}"
        raise CudaMagicError(unavailable(message, help))
    return max(runnable)


def _number(device: Device) -> int:
    return 10 * device.capability[0] + device.capability[1]


def _dotted(architecture: int) -> str:
    return f"{architecture // 10}.{architecture % 10}"
