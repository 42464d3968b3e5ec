"""A job on the CPU engine, inside the worker. Kernels work on the arena itself."""

import ctypes
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace

import numpy as np

from cudamagic.backends.cpu.machine import Machine
from cudamagic.checks.job import check_child
from cudamagic.diagnostics import CudaMagicError, errors
from cudamagic.model.job import Answer, Array, Exchange, Job, Outcome, Step
from cudamagic.model.launch import Launch
from cudamagic.runtime.cpu_backend import CpuBackend
from cudamagic.runtime.events import EventLog
from cudamagic.runtime.process.kept_variables import KeptVariables
from cudamagic.runtime.process.launch_history import LaunchHistory
from cudamagic.runtime.process.messages import Placement
from cudamagic.runtime.process.playback import Placed, Playback, placed_arrays
from cudamagic.runtime.process.server import Server, print_text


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
            skips_repeats=True,
        )
        arena, log = self._server.arena, EventLog()
        arena.launches_started[0] = 0
        backend = CpuBackend(
            lambda _: machine, log.add, compiled=self._start, paced=arena.note_pace, check_child=check_child
        )
        history, changes = LaunchHistory(job, job.why) if job.why else None, {}
        with closing(machine):
            staged = placed_arrays(job.arrays, self._regions)
            arrays = {index: Placed(machine.attach(*each), each.array) for index, each in staged.items()}
            addresses_of = {each.variable.symbol: machine.symbol(each.variable.symbol) for each in job.kept}
            kept = KeptVariables(machine, job, arrays, addresses_of)
            try:
                self._server.carry_out(job, self._player(job, backend, arrays, history))
                changes = kept.changes()
            except CudaMagicError as error:
                for each in error.diagnostics:
                    log.add(each)
        if not errors(log.diagnostics):
            log.add(backend.coverage(job.sanitize is not False, job.waivers))
            with self._server.untimed():
                if history and (why := history.explain()):
                    log.add(why)
        return replace(log.outcome(backend.launches), variables=changes)

    def read(self, array: Array) -> np.ndarray[tuple[int, ...], np.dtype[np.generic]]:
        """A copy of what an array holds now."""
        start = placed_arrays([array], self._regions)[0].pointer - self._server.arena.address
        return np.ndarray(array.shape, array.dtype, self._server.arena.bytes, start).copy()

    def write_back(self) -> None:
        """The results are in the arena already."""

    def _start(self) -> None:
        self._server.arena.compiling[0] = False
        self._server.arena.launches_started[0] += 1

    def _player(
        self, job: Job, backend: CpuBackend, arrays: Mapping[int, Placed], history: LaunchHistory | None
    ) -> Exchange:
        def fetch(place: int, pointer: int, nbytes: int) -> None:
            ctypes.memmove(place, machine.locate(pointer), nbytes)

        def launch(step: Step, placed: Launch) -> None:
            if history:
                history.before_launch(playback.arrays, variables, fetch)
            self._server.arena.compiling[0] = True
            backend.launch(step, placed)

        def play(steps: Sequence[Step]) -> Answer:
            if history:
                history.plan(steps)
            return playback.play(steps)

        machine, variables = backend.machine(), {}
        for symbol in history.variables if history else ():
            with suppress(KeyError):  # it is declared inside a function
                variables[symbol] = machine.symbol(symbol)
        playback = Playback(backend, job.device, arrays, print_text, launch)
        return play
