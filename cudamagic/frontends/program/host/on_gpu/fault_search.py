"""Looks for the line of a fault on the GPU, by repeating the suspected launches on the CPU engine.

What the arrays held before the launch is gone, and keeping it would slow every correct program. But most bad indices
do not depend on it. So a launch runs on zeros and on noise, and a bad access counts only if it is the same in both.
"""

import ctypes
import re
import struct
import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from cudamagic.backends.cpu.execution import Execution
from cudamagic.backends.cpu.machine import Machine
from cudamagic.diagnostics import Diagnostic, errors
from cudamagic.frontends.program.host.outbox import Outbox
from cudamagic.frontends.program.messages import Located, Request
from cudamagic.model.launch import Launch
from cudamagic.runtime.allocations import Allocation, Allocations
from cudamagic.runtime.cpu_backend import CpuBackend, explain_fault
from cudamagic.runtime.modules import Modules
from cudamagic.runtime.process.cpu_precheck import THOROUGH_SECONDS

_NOISE_BYTES = 65521
_MOST_BYTES = 1 << 30


class Suspect(NamedTuple):
    launch: Launch
    build: int
    when: float


class Search:
    def __init__(self, request: Request, allocations: Allocations, modules: Modules, outbox: Outbox) -> None:
        self._allocations, self._modules, self._outbox = allocations, modules, outbox
        self._backend = CpuBackend(
            lambda build: Machine(self._builds[build], request.device, sanitize=False, waivers=request.waivers),
            lambda event: None,
            paced=outbox.note_pace,
        )
        self._left = THOROUGH_SECONDS
        self._builds = request.program.builds

    def report(self, fault: Diagnostic, suspects: Iterable[Suspect]) -> None:
        """The fault goes first as it is, in case the program is stopped meanwhile."""
        if not self._outbox.report([fault]):
            return
        for suspect in sorted(suspects, key=lambda each: -each.when):
            if self._left > 0 and (found := self._bad_access(suspect)):
                self._outbox.send(Located(fault, found))
                return

    def _bad_access(self, suspect: Suspect) -> Sequence[Diagnostic]:
        parameters = suspect.launch.parameters
        words = struct.unpack_from(f"{len(parameters) // 8}Q", parameters)
        given = set(filter(None, map(self._allocations.latest_at, words)))
        if any(each.born > suspect.when and not each.is_variable for each in given):  # its address was used again
            return ()
        uses_the_heap = re.search(r"\.func .*\b(malloc|free)\b", self._builds[suspect.build].debug_ptx)
        if uses_the_heap or sum(each.nbytes for each in given) > _MOST_BYTES:
            return ()
        began = time.monotonic()
        on_zeros = self._run(suspect, given, np.zeros(_NOISE_BYTES, np.uint8), self._left)
        self._left -= time.monotonic() - began
        if on_zeros.address is None:
            return ()
        noise = np.frombuffer(np.random.default_rng(0).bytes(_NOISE_BYTES), np.uint8)
        on_noise = self._run(suspect, given, noise, THOROUGH_SECONDS)
        if (on_noise.address, _place(on_noise)) != (on_zeros.address, _place(on_zeros)):
            return ()
        found = errors(explain_fault(on_zeros, suspect.launch, self._allocations))
        # A pointer that we do not know may be a library's, and quite right.
        return () if found[0].code == "bad-pointer" and on_zeros.address >> 32 else found

    def _run(
        self, suspect: Suspect, given: Iterable[Allocation], filling: np.typing.NDArray[np.uint8], budget: float
    ) -> Execution:
        for variable in (*self._modules.variables.values(), *self._modules.managed):
            if variable.build == suspect.build:
                contents = np.resize(filling, variable.nbytes).tobytes()
                ctypes.memmove(self._backend.place_of(variable), contents, variable.nbytes)
        arrays = {each: np.resize(filling, each.nbytes) for each in given}
        with self._backend.holding({each: array.ctypes.data for each, array in arrays.items()}):
            return self._backend.execute(suspect.build, suspect.launch, 0, budget)


def _place(execution: Execution) -> object:
    return [(each.code, each.span) for each in errors(execution.diagnostics)]
