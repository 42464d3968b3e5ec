"""Runs the statements as one thread of the CPU engine, and returns what they asked for."""

import ctypes
import mmap
import struct
from contextlib import closing
from typing import NamedTuple

import numpy as np

from cudamagic.devices.device import Device
from cudamagic.diagnostics import Diagnostic
from cudamagic.model.build import Build, Kernel
from cudamagic.model.job import Array
from cudamagic.model.launch import Configuration, Dim3
from cudamagic.plan import log, watching
from cudamagic.plan.translation import ENTRY, STATE
from cudamagic.rounding import round_up

MAX_STEPS = 1_000_000
MAX_PRINTS = 100_000
MAX_LOG_BYTES = 512 << 20
MAX_SECONDS = 5.0
_SPARE_BYTES = 64 << 10  # past the log's end: a launch's header, and a parameter's worth of zeros
_ONE_THREAD = Configuration(Kernel("the statements", ENTRY, parameter_bytes=8), Dim3(1), Dim3(1))


class Recording(NamedTuple):
    entries: list[log.Entry]  # none if the statements failed
    ending: log.Ending
    status: int  # of an EXIT
    printed: str
    extremes: list[tuple[int | float, ...]]  # for each slot of an argument
    operands: list[tuple[int, int]]  # for each watched instruction; zeros if it never went wrong
    faults: tuple[Diagnostic, ...]
    fault_address: int | None


class Recorder(NamedTuple):
    build: Build
    device: Device
    program: watching.Instrumented
    literals: bytes
    inputs: bytes
    slots: int
    seconds: float

    def run(self, disturbed: int = 0) -> Recording:
        """`disturbed` is the number of a watched instruction, counted from 1, whose wrapped results are changed."""
        from cudamagic.cpu.machine import Machine  # LLVM is slow to import, and not every cell needs it

        extremes = slice(len(self.inputs), len(self.inputs) + self.slots * log.EXTREMES.size)
        first = round_up(extremes.stop, log.ALIGNMENT)
        size = first + MAX_LOG_BYTES + _SPARE_BYTES
        printed: list[str] = []
        machine = Machine(
            self.build,
            self.device,
            sanitize=False,
            printed=printed.append,
            most_printed=MAX_LOG_BYTES,
            ptx=self.program.module,
        )
        with mmap.mmap(-1, size) as memory, closing(machine):  # pages that are never touched cost nothing
            machine.limit_heap(MAX_LOG_BYTES)  # they are host code, which has more than a kernel's 8 MiB
            memory[: extremes.start] = self.inputs
            address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
            base = machine.attach(address, Array("the log", np.dtype(np.uint8), (size,), size))
            state, table = machine.symbol(STATE), machine.symbol(watching.TABLE)
            start = (base + first, base + first + MAX_LOG_BYTES, base + extremes.start, 0, MAX_STEPS, MAX_PRINTS, 0, 0)
            machine.write(state, log.STATE.pack(*start))
            machine.write(table, struct.pack("<I", disturbed))
            machine.write(machine.symbol(watching.LITERALS), self.literals)

            execution = machine.launch(_ONE_THREAD, struct.pack("<Q", base), budget=self.seconds)

            cursor, *_, ending, status = log.STATE.unpack(machine.read(state, log.STATE.size))
            ending = log.Ending.OUT_OF_TIME if execution.stopped else log.Ending(ending)
            rows = machine.read(table, watching.ROW * (len(self.program.watched) + 1))[watching.ROW :]
            is_whole = ending in (log.Ending.RETURN, log.Ending.EXIT) and not execution.diagnostics
            return Recording(
                log.read(memory, first, cursor - base) if is_whole else [],
                ending,
                status,
                "".join(printed),
                list(log.EXTREMES.iter_unpack(memory[extremes])),
                list(struct.iter_unpack("<qq", rows)),
                execution.diagnostics,
                execution.address,
            )
