"""Drives a `Machine` directly, for what a cell cannot choose or see."""

import struct

import numpy as np

from cudamagic.backends.cpu.machine import Machine
from cudamagic.compiler.builder import build
from cudamagic.devices.models import model
from cudamagic.model.build import Build, Kernel
from cudamagic.model.job import Array
from cudamagic.model.launch import Configuration, Dim3
from cudamagic.model.options import Options
from cudamagic.model.source import Source

DEVICE = model("t4")


def compiled(source, device=DEVICE):
    return build(Source(source), device, Options())


def assembled(ptx):
    return Build("", b"", ptx, ptx, (Kernel("k", "k"),))


def described(values, name="x"):
    return Array(name, values.dtype, values.shape, values.nbytes)


def launch(program, *arguments, grid=1, block=1, budget=30, cooperative=False, kernel=None, **options):
    """Runs the named or the last kernel of a source text or a `Build`. Every argument is an array or 64 bits."""
    built = compiled(program) if isinstance(program, str) else program
    machine = Machine(built, DEVICE, **options)
    words = [
        machine.attach(each.ctypes.data, described(each)) if isinstance(each, np.ndarray) else each
        for each in arguments
    ]
    *_, chosen = (each for each in built.kernels if kernel in (None, each.name))
    configuration = Configuration(chosen, Dim3(grid), Dim3(block), cooperative=cooperative)
    return machine.launch(configuration, struct.pack(f"{len(words)}Q", *words), budget=budget)


def only_fault(execution):
    (fault,) = execution.diagnostics
    return fault
