"""`cudamagic doctor`: what was found, and what to do about anything that is missing."""

import platform
import shutil
import sys
from collections.abc import Callable, Iterator
from importlib import metadata
from typing import Literal, NamedTuple

import numpy as np

from cudamagic import phrases
from cudamagic.api.cells import run
from cudamagic.cli import FAILED, version
from cudamagic.compiler.drivers import driver_version
from cudamagic.compiler.listing import find_nvdisasm
from cudamagic.compiler.nvcc import find_nvcc
from cudamagic.compiler.toolkit import find_toolkit, install_command, pip_install
from cudamagic.diagnostics import CudaMagicError
from cudamagic.display import wording
from cudamagic.runtime.process import devices

_PACKAGES = ("ipython", "numpy", "llvmlite", "cuda-bindings")
_TRIAL = "__global__ void count(int* x) { x[threadIdx.x] = threadIdx.x; }"


class Result(NamedTuple):
    state: Literal["ok", "absent", "FAILED"]  # what is absent is optional
    found: str
    remedy: str = ""


def _python() -> Iterator[Result]:
    yield Result("ok", f"{platform.python_version()} on {platform.system()} {platform.machine()}, {sys.executable}")
    installed = (each for name in _PACKAGES for each in list(metadata.distributions(name=name))[:1])
    yield Result("ok", ", ".join([version(), *(f"{each.name} {each.version}" for each in installed)]))


def _nvrtc() -> Iterator[Result]:
    toolkit = find_toolkit()
    oldest, newest = toolkit.architectures[0], toolkit.architectures[-1]
    yield Result("ok", f"{toolkit}, for sm_{oldest} to sm_{newest}, {toolkit.library}")
    yield from (Result("ok", f"{name} headers, {folder}") for name, folder in toolkit.headers if folder)
    if missing := toolkit.missing_headers:
        yield Result("FAILED", f"no {phrases.listed(missing)} headers", install_command(toolkit.version[0]))


def _trial(device: str) -> Result:
    x = np.zeros(32, np.int32)
    report = run(_TRIAL, {"x": x}, grid=1, block=x.size, device=device, timeout=60, quiet=True)
    report.raise_for_errors()
    if not np.array_equal(x, np.arange(x.size)):
        return Result("FAILED", f"a trial kernel gave a wrong result on {report.device}", "this is a bug in cudamagic")
    return Result("ok", f"a trial kernel ran on {report.device}")


def _gpu() -> Iterator[Result]:
    cards = devices.gpus()
    if not cards:
        _, notes = devices.resolve(None)
        yield from (Result("absent", note.message, note.help) for note in notes)
        if not notes:
            yield Result("absent", "no NVIDIA driver or card was found; the CPU engine needs neither")
        return
    yield Result("ok", "the driver is for CUDA {}.{}".format(*driver_version()))
    for card in cards:
        described = "compute capability {}.{}, {}".format(*card.capability, phrases.size(card.memory or 0))
        yield Result("ok", f"gpu:{card.ordinal} is {card.name}, {described}")
    yield _trial(f"gpu:{cards[0].ordinal}")


def _cpu() -> Iterator[Result]:
    yield _trial("cpu")


def _programs() -> Iterator[Result]:
    nvcc = find_nvcc()
    yield Result("ok", f"{nvcc}, {nvcc.command}")
    yield Result("ok", f"g++, {shutil.which('g++')}")


def _sass() -> Iterator[Result]:
    if found := find_nvdisasm():
        yield Result("ok", f"nvdisasm, {found}")
    else:
        yield Result("absent", "--sass needs nvdisasm", pip_install("cudamagic[sass]"))


def _examine(title: str, check: Callable[[], Iterator[Result]], *, needed: bool = True) -> bool:
    """Print what `check` finds, and return whether it is well."""
    results: list[Result] = []
    try:
        results += check()
    except CudaMagicError as error:
        results += [Result("FAILED" if needed else "absent", each.message, each.help) for each in error.diagnostics]
    for index, result in enumerate(results):
        print(wording.visible(f"{'' if index else title:<15} {result.state:<7} {result.found}"), flush=True)
        if result.remedy:
            print(wording.visible(f"{'':<23} help: {result.remedy}"), flush=True)
    return all(result.state != "FAILED" for result in results)


def doctor() -> int:
    _examine("Python", _python)
    is_well = _examine("Compiler", _nvrtc)
    if is_well:  # else each of the rest would fail for that one cause
        is_well = all([_examine("GPU", _gpu), _examine("CPU engine", _cpu)])
        _examine("Whole programs", _programs, needed=False)
        _examine("Listings", _sass)
    print(f"\n{'Cells can be run.' if is_well else 'Cells cannot be run until what FAILED is mended.'}")
    return 0 if is_well else FAILED
