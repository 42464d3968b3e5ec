"""A job on the CPU engine, inside the worker. Kernels work on the arena itself."""

from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np

from cudamagic.cpu.faults.sharing import RACES_NOT_CHECKED
from cudamagic.cpu.machine import Execution, Machine
from cudamagic.diagnostics import CudaMagicError, Diagnostic, errors, refuse
from cudamagic.model.job import Array, Job, Outcome
from cudamagic.model.launch import Configuration
from cudamagic.model.waivers import Waivers
from cudamagic.worker.coverage import exceptions
from cudamagic.worker.kept_variables import KeptVariables
from cudamagic.worker.messages import Placement
from cudamagic.worker.server import Server, print_text
from cudamagic.worker.steps import array_pointers, carry_out


def checks_made(sanitize: bool, diagnostics: Iterable[Diagnostic], waivers: Waivers) -> str:
    if sanitize and not any(each.code == RACES_NOT_CHECKED for each in diagnostics):
        everything = "Bounds, alignment, races, barriers and unwritten shared memory"
        return f"{everything} were checked in every thread{exceptions(waivers)}."
    return "Bounds and alignment were checked in every thread."


class CpuEngine:
    """A `Machine` as the steps see it, with a record of its launches. It stops at the first that faults."""

    def __init__(self, machine: Machine, server: Server) -> None:
        self.symbol, self.write = machine.symbol, machine.write
        self.executions: list[Execution] = []
        self._machine = machine
        self._arena = server.arena
        self._arena.launches_started[0] = 0

    def fill(self, pointer: int, byte: int, nbytes: int) -> None:
        self.write(pointer, bytes([byte & 0xFF]) * nbytes)

    def copy(self, destination: int, source: int, nbytes: int) -> None:
        self.write(destination, self._machine.read(source, nbytes))

    def synchronize(self) -> None:
        """Everything is done by the time that it was asked for."""

    def launch(self, configuration: Configuration, parameters: bytes) -> None:
        self._arena.compiling[0] = True
        execution = self._machine.launch(configuration, parameters, compiled=self._start, paced=self._arena.note_pace)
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
            printed=print_text,
            most_printed=job.most_printed,
            waivers=job.waivers,
        )
        with closing(machine):
            addresses = array_pointers(job.arrays, self._regions)
            pointers = [machine.attach(*each) for each in zip(addresses, job.arrays, strict=True)]
            engine = CpuEngine(machine, self._server)
            addresses_of = {each.variable.symbol: machine.symbol(each.variable.symbol) for each in job.kept}
            kept = KeptVariables(machine, job, pointers, addresses_of)
            failures: tuple[Diagnostic, ...] = ()
            try:
                carry_out(engine, job.steps, pointers, launch=engine.launch, printed=print_text)
            except CudaMagicError as error:
                failures = error.diagnostics
            changes = {} if failures else kept.changes()
        outcome = replace(_outcome(engine.executions, failures), variables=changes)
        if errors(outcome.diagnostics):
            return outcome
        return replace(outcome, checked=(checks_made(job.sanitize is not False, outcome.diagnostics, job.waivers),))

    def read(self, array: Array) -> np.ndarray[tuple[int, ...], np.dtype[np.generic]]:
        """A copy of what an array holds now."""
        start = self._regions[array.region] - self._server.arena.address + array.offset
        return np.ndarray(array.shape, array.dtype, self._server.arena.bytes, start).copy()

    def write_back(self) -> None:
        """The results are in the arena already."""


def _outcome(executions: Sequence[Execution], failures: Sequence[Diagnostic]) -> Outcome:
    diagnostics = dict.fromkeys([*(found for each in executions for found in each.diagnostics), *failures])
    return Outcome(
        diagnostics=tuple(diagnostics),
        seconds=tuple(each.seconds for each in executions),
        profiles=tuple(each.profile for each in executions if each.profile),
        owners=tuple(replace(owners, launch=index) for index, each in enumerate(executions) for owners in each.owners),
    )
