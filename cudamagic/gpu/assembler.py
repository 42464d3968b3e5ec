"""Rewritten PTX to a cubin, with the driver's own assembler."""

import ctypes
import functools
import re
from collections.abc import Iterable

from cudamagic.compiler.targets import driver_version
from cudamagic.devices.device import Device
from cudamagic.gpu.driver import check, cuda
from cudamagic.model.launch import Configuration
from cudamagic.rounding import ceil_div

THREADS_PER_REGISTER_ROW = 128  # a block's warps are counted in fours
FEWEST_REGISTERS = 24


def register_limit(configurations: Iterable[Configuration], device: Device) -> int:
    """The most registers with which these launches, checked for the original build, still fit the card."""
    limits = [device.registers_per_thread]
    for configuration in configurations:
        rows = ceil_div(int(configuration.block.size), THREADS_PER_REGISTER_ROW)
        limits.append(device.registers_per_block // (rows * THREADS_PER_REGISTER_ROW) // 8 * 8)
        if configuration.cooperative:  # as many blocks as before must be resident at once
            limits.append(max(configuration.kernel.registers or 0, FEWEST_REGISTERS))
    return min(limits)


@functools.lru_cache(maxsize=8)
def assemble(ptx: str, registers: int, device: Device) -> bytes:
    """`device` is the current context's, and keeps apart the cached cubins of different cards."""
    text = _for_this_driver(ptx).encode() + b"\0"
    link = check(cuda.cuLinkCreate(1, [cuda.CUjit_option.CU_JIT_MAX_REGISTERS], [registers]))
    try:
        check(cuda.cuLinkAddData(link, cuda.CUjitInputType.CU_JIT_INPUT_PTX, text, len(text), b"cell.ptx", 0, [], []))
        address, size = check(cuda.cuLinkComplete(link))
        return ctypes.string_at(address, size)
    finally:
        cuda.cuLinkDestroy(link)


def with_features_of(optimised_ptx: str, debug_ptx: str) -> str:
    """The `-G` build is for a plain architecture, which lacks the instructions that `-arch=sm_90a` unlocks."""
    target = re.search(r"(?m)^\.target sm_\d+[af]\b", optimised_ptx)
    return re.sub(r"(?m)^\.target \w+", target[0], debug_ptx, count=1) if target else debug_ptx


def _for_this_driver(ptx: str) -> str:
    """A driver refuses a PTX version newer than itself, even if nothing new is used."""
    major, minor = driver_version()
    known = (major - 4, minor - 1 if major == 12 and minor >= 6 else minor)  # CUDA 12.5 and 12.6 both have PTX 8.5

    def lowered(version: re.Match[str]) -> str:
        return ".version {}.{}".format(*min(known, (int(version[1]), int(version[2]))))

    return re.sub(r"\.version (\d+)\.(\d+)", lowered, ptx, count=1)
