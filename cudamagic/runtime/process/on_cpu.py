"""A job on the CPU engine, inside the worker. Kernels work on the arena itself."""

import ctypes
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from cudamagic.backends.cpu.faults.sharing import RACES_NOT_CHECKED
from cudamagic.backends.cpu.machine import Execution, Machine
from cudamagic.diagnostics import CudaMagicError, Diagnostic, errors, refuse
from cudamagic.model.job import ALIGNMENT, Answer, Array, Exchange, Job, Outcome, Step, TensorMap
from cudamagic.model.launch import Launch
from cudamagic.model.waivers import Waivers
from cudamagic.rounding import round_up
from cudamagic.runtime.process.arena import RESTING_BYTES
from cudamagic.runtime.process.coverage import exceptions
from cudamagic.runtime.process.kept_variables import KeptVariables
from cudamagic.runtime.process.launch_history import LaunchHistory
from cudamagic.runtime.process.messages import Placement
from cudamagic.runtime.process.playback import Placed, Playback, placed_arrays
from cudamagic.runtime.process.server import Server, print_text
from cudamagic.system import available_memory


def checks_made(sanitize: bool, diagnostics: Iterable[Diagnostic], waivers: Waivers) -> str:
    if sanitize and not any(each.code == RACES_NOT_CHECKED for each in diagnostics):
        everything = "Bounds, alignment, races, barriers and unwritten shared memory"
        return f"{everything} were checked in every thread{exceptions(waivers)}."
    return "Bounds and alignment were checked in every thread."


class CpuEngine:
    """A `Machine` as the steps see it, with a record of its launches. It stops at the first that faults."""

    memory_name = "host"

    def __init__(self, machine: Machine, server: Server) -> None:
        self.symbol, self.read, self.write = machine.symbol, machine.read, machine.write
        self.executions: list[Execution] = []
        self._machine = machine
        self._arena = server.arena
        self._arena.launches_started[0] = 0
        self._allocations: dict[int, np.ndarray[Any, Any]] = {}
        self._seconds_compiling = 0.0

    def allocate(self, array: Array) -> int:
        if array.nbytes > RESTING_BYTES and array.nbytes > self.free_memory():
            raise MemoryError
        storage = np.zeros(array.nbytes + ALIGNMENT, np.uint8)
        pointer = self._machine.attach(round_up(storage.ctypes.data, ALIGNMENT), array)
        self._allocations[pointer] = storage
        return pointer

    def free(self, pointer: int) -> None:
        self._machine.detach(pointer)
        del self._allocations[pointer]

    def free_memory(self) -> int:
        return available_memory()

    def mark(self) -> float:
        return time.perf_counter() - self._seconds_compiling

    def seconds_between(self, start: float, end: float) -> float:
        return end - start

    def encode_tensor_map(self, tensor: TensorMap, pointer: int) -> bytes:
        """Only a GPU's driver knows the layout."""
        return b""

    def fill(self, pointer: int, byte: int, nbytes: int) -> None:
        self.write(pointer, bytes([byte & 0xFF]) * nbytes)

    def copy(self, destination: int, source: int, nbytes: int) -> None:
        self.write(destination, self._machine.read(source, nbytes))

    def synchronize(self) -> None:
        """Everything is done by the time that it was asked for."""

    def launch(self, launch: Launch, parameters: bytes) -> None:
        self._arena.compiling[0], configuration, began = True, launch.configuration, time.perf_counter()
        execution = self._machine.launch(configuration, parameters, compiled=self._start, paced=self._arena.note_pace)
        self._seconds_compiling += time.perf_counter() - began - execution.seconds
        self.executions.append(execution)
        refuse(execution.diagnostics)

    def _start(self) -> None:
        self._arena.compiling[0] = False
        self._arena.launches_started[0] += 1


class CpuWorkspace:
    def __init__(self, server: Server, placements: Sequence[Placement]) -> None:
        self._server = server
        self._regions = [server.arena.address + placement.offset for placement in placements]

    def execute(self, job: Job) -> Outcome:
        machine = Machine(
            job.build,
            job.device,
            sanitize=job.sanitize is not False,
            profile=job.profile,
            map=job.map,
            traces=job.traces,
            printed=print_text,
            most_printed=job.most_printed,
            waivers=job.waivers,
        )
        with closing(machine):
            staged = placed_arrays(job.arrays, self._regions)
            arrays = {index: Placed(machine.attach(*each), each.array) for index, each in staged.items()}
            engine = CpuEngine(machine, self._server)
            addresses_of = {each.variable.symbol: machine.symbol(each.variable.symbol) for each in job.kept}
            kept = KeptVariables(machine, job, arrays, addresses_of)
            failures: tuple[Diagnostic, ...] = ()
            history = LaunchHistory(job, job.why) if job.why else None
            try:
                self._server.carry_out(job, _player(machine, engine, arrays, history))
            except CudaMagicError as error:
                failures = error.diagnostics
            changes = {} if failures else kept.changes()
        outcome = replace(_outcome(engine.executions, failures), variables=changes)
        if errors(outcome.diagnostics):
            return outcome
        checked = checks_made(job.sanitize is not False, outcome.diagnostics, job.waivers)
        with self._server.untimed():
            return replace(outcome, checked=(checked,), why=history.explain() if history else None)

    def read(self, array: Array) -> np.ndarray[tuple[int, ...], np.dtype[np.generic]]:
        """A copy of what an array holds now."""
        start = placed_arrays([array], self._regions)[0].pointer - self._server.arena.address
        return np.ndarray(array.shape, array.dtype, self._server.arena.bytes, start).copy()

    def write_back(self) -> None:
        """The results are in the arena already."""


def _player(
    machine: Machine, engine: CpuEngine, arrays: Mapping[int, Placed], history: LaunchHistory | None
) -> Exchange:
    if not history:
        return Playback(engine, arrays, engine.launch, print_text).play

    def fetch(place: int, pointer: int, nbytes: int) -> None:
        ctypes.memmove(place, machine.locate(pointer), nbytes)

    def launch(step: Launch, parameters: bytes) -> None:
        history.before_launch(playback.arrays, variables, fetch)
        engine.launch(step, parameters)

    def play(steps: Sequence[Step]) -> Answer:
        history.plan(steps)
        return playback.play(steps)

    variables = {}
    for symbol in history.variables:
        with suppress(KeyError):  # it is declared inside a function
            variables[symbol] = machine.symbol(symbol)
    playback = Playback(engine, arrays, launch, print_text)
    return play


def _outcome(executions: Sequence[Execution], failures: Sequence[Diagnostic]) -> Outcome:
    diagnostics = dict.fromkeys([*(found for each in executions for found in each.diagnostics), *failures])
    return Outcome(
        diagnostics=tuple(diagnostics),
        seconds=tuple(each.seconds for each in executions),
        profiles=tuple(each.profile for each in executions if each.profile),
        owners=tuple(replace(owners, launch=index) for index, each in enumerate(executions) for owners in each.owners),
        traces=tuple(trace for each in executions for trace in each.traces),
    )
