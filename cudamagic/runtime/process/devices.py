"""From a device's name to the device. A worker asks the driver, so the notebook's own process never starts CUDA."""

import ctypes
import functools
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from cudamagic import phrases
from cudamagic.devices.device import Device
from cudamagic.devices.models import CARDS, DEFAULT_MODEL, is_model, model, with_suffix
from cudamagic.diagnostics import CudaMagicError, Diagnostic, Finding, rule
from cudamagic.model.job import HostRegion, Region
from cudamagic.model.stop import Stop
from cudamagic.runtime.process import pool, tasks
from cudamagic.runtime.process.messages import Request, Survey, Trouble
from cudamagic.runtime.process.watch import Watch

VISIBLE = "CUDA_VISIBLE_DEVICES"
WORTH_ASKING_BYTES = 64 << 20
_surveys: dict[str | None, Survey] = {}
_surveying = threading.Lock()


def resolve(name: str | None) -> tuple[Device, list[Diagnostic]]:
    """The device that `--device name` means, and notes on the choice. Raises `CudaMagicError` if there is none."""
    if name is None:
        return _default()
    kind, colon, rest = name.strip().lower().partition(":")
    if kind in ("gpu", "cuda") and (rest.isdecimal() or not colon):
        return _card(int(rest or 0)), []
    if kind == "cpu":
        found = model(rest) if colon else DEFAULT_MODEL
    else:
        found = model(name) and next((card for card in gpus() if is_model(card, name)), model(name))
    if found is None:
        raise CudaMagicError(unknown_device(name))
    return with_suffix(found, rest or kind), []


def gpus() -> list[Device]:
    """The cards that kernels can run on."""
    return survey().usable


def free_memory(device: Device, regions: Sequence[Region]) -> int | None:
    """Bytes that a card has free now. None for a model, and if too little is copied for the question to pay."""
    copied = sum(region.nbytes for region in regions if isinstance(region, HostRegion))
    if not device.is_gpu or copied < WORTH_ASKING_BYTES:
        return None
    free: int = _ask(Request(tasks.free_memory, (device.ordinal,)))
    return free


def survey() -> Survey:
    """A trouble that may pass is looked into again each time."""
    visible = os.environ.get(VISIBLE)
    if visible in _surveys:
        return _surveys[visible]
    with _surveying:  # or one thread could close the worker that another is asking
        found: Survey = _ask(Request(tasks.start_gpu)) if may_have_gpu() else Survey((), {})
        if not found.usable:
            pool.GPU.close()
    if not any(trouble.may_pass for trouble in found.troubles.values()):
        _surveys[visible] = found
    return found


def _ask(request: Request) -> Any:
    with Stop() as stop:
        value = pool.GPU.use(lambda process: process.call(request, Watch(stop)), stop)
    stop.check()
    return value


def may_have_gpu() -> bool:
    return _has_driver() and os.environ.get(VISIBLE) not in ("", "-1")


@functools.cache
def _has_driver() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return sys.platform == "linux"


@functools.cache
def _has_hardware() -> bool:
    classes = Path("/sys/bus/pci/devices").glob("*/class")
    displays = (path for path in classes if path.read_text().startswith("0x03"))
    return Path("/dev/nvidiactl").exists() or any(
        path.with_name("vendor").read_text() == "0x10de\n" for path in displays
    )


def _default() -> tuple[Device, list[Diagnostic]]:
    found = survey()
    if found.usable:
        return found.usable[0], []
    trouble = _why_none(found)
    return DEFAULT_MODEL, gpu_not_used(trouble) if trouble else []


def _card(ordinal: int) -> Device:
    found = survey()
    if ordinal in found.troubles:
        raise CudaMagicError(no_gpu(found.troubles[ordinal]))
    if ordinal < len(found.cards):
        return found.cards[ordinal]
    if found.cards:
        listed = ", ".join(f"gpu:{card.ordinal} ({card.name})" for card in found.cards)
        raise CudaMagicError(no_gpu(Trouble(f"there is no gpu:{ordinal}, only {listed}", "use --device gpu")))
    absent = Trouble("this machine has no NVIDIA GPU", "use --device cpu to run on the CPU engine")
    raise CudaMagicError(no_gpu(_why_none(found) or absent))


def _why_none(found: Survey) -> Trouble | None:
    """None if the machine simply has no card."""
    if found.troubles:
        return next(iter(found.troubles.values()))
    if not _has_hardware():
        return None
    if not _has_driver():
        remedy = "install the NVIDIA driver, or start the container with --gpus all"
        return Trouble("there is an NVIDIA card, but its driver's library libcuda.so.1 is missing", remedy)
    if VISIBLE in os.environ:
        return Trouble(f"{VISIBLE}={os.environ[VISIBLE]!r} hides every GPU", f"unset {VISIBLE}")
    return Trouble("there is an NVIDIA card, but the driver shows none", "see what nvidia-smi says")


@rule("unknown-device")
def unknown_device(name: str) -> Iterator[Finding]:
    """A device is `gpu`, `gpu:N`, `cpu`, or a model such as `t4`, `cpu:a100` or `sm_86`.

    Wrong:
        %%cuda_launch --grid 1 --block 1 --device cpu:t44
        __global__ void nothing() {}
    Right:
        %%cuda_launch --grid 1 --block 1 --device cpu:t4
        __global__ void nothing() {}
    """
    prefix, colon, last = name.lower().rpartition(":")
    close = phrases.nearest(last, ["gpu", "cpu", *CARDS], likeness=0.6)
    guess = f"did you mean {prefix}{colon}{close}? " if close and close != last else ""
    yield Finding(f"there is no device called {name!r}", f"{guess}%cuda_device --list shows them all")


@rule("no-gpu")
def no_gpu(trouble: Trouble) -> Iterator[Finding]:
    """`--device gpu` asks for a real card, and never falls back to the CPU engine."""
    yield Finding(f"a GPU was asked for, but {trouble.reason}", trouble.remedy)


@rule("gpu-not-used", "note")
def gpu_not_used(trouble: Trouble) -> Iterator[Finding]:
    """The machine has a GPU that cannot be used, so the cell ran on the CPU engine. `--device cpu` silences this."""
    yield Finding(f"the CPU engine is used instead of the GPU: {trouble.reason}", trouble.remedy)
