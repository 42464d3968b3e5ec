"""What the notebook asks of a worker. Each engine is imported on first use, so a worker loads only its own."""

import functools
import importlib
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Protocol

from cudamagic.compiler.cache import MemoryCache
from cudamagic.devices.device import Device
from cudamagic.diagnostics import errors
from cudamagic.model.build import Build
from cudamagic.model.job import Job, Outcome
from cudamagic.runtime.process.messages import Placement, SeriesUnknown, Survey
from cudamagic.runtime.process.server import Server

_series: MemoryCache[Job] = MemoryCache(max_entries=64)  # a job of each


class Workspace(Protocol):
    """A cell's regions, where an engine can reach them."""

    def execute(self, job: Job) -> Outcome: ...

    def write_back(self) -> None:
        """Leave the results where the regions came from."""


def start_cpu(server: Server) -> None:
    from cudamagic.backends.cpu.machine import warm_up

    importlib.import_module("cudamagic.runtime.process.on_cpu")
    warm_up()


def start_gpu(server: Server) -> Survey:
    from cudamagic.runtime.process.gpu_context import start

    _preparing_checks()  # meanwhile, since the driver takes most of a second to start
    return start(server)


@functools.cache
def _preparing_checks() -> Future[None]:
    """Only a job waits for this: the notebook can compile, or run a program, as soon as it knows the cards."""

    def prepare() -> None:
        importlib.import_module("cudamagic.runtime.process.on_gpu")
        importlib.import_module("cudamagic.backends.cpu.machine").warm_up()

    return ThreadPoolExecutor(1).submit(prepare)


def free_memory(server: Server, ordinal: int) -> int:
    from cudamagic.runtime import gpu_backend
    from cudamagic.runtime.process.gpu_context import using

    with using(server, ordinal):
        return gpu_backend.free_memory()


def follow_arena(server: Server) -> None:
    server.follow_arena()


def anticipate(server: Server, build: Build, symbols: Sequence[str], device: Device, sanitize: bool) -> None:
    """Fills the caches that a job which launches those kernels will look in."""
    if device.is_gpu and not _preparing_checks().done():
        return
    with suppress(Exception):  # the job meets the same failure, and reports it
        if device.is_gpu:
            from cudamagic.runtime.process.gpu_builds import assemble_ahead

            assemble_ahead(build, symbols, device)
        from cudamagic.backends.cpu.machine import translate_ahead

        translate_ahead(build, symbols, sanitize=sanitize)


def in_workspace(
    server: Server, placements: Sequence[Placement], function: Callable[..., Any], job: Job, *arguments: Any
) -> Any:
    if job.series and not _series.get(str(job.series)):
        _series.put(str(job.series), job)
    server.follow_arena()
    if job.device.ordinal is None:
        from cudamagic.runtime.process.on_cpu import CpuWorkspace

        return function(CpuWorkspace(server, placements), job, *arguments)

    if not _preparing_checks().done():
        with server.untimed():
            _preparing_checks().exception()  # a failure shows again where the checks are needed

    from cudamagic.runtime.process.on_gpu import in_gpu_workspace

    return in_gpu_workspace(server, placements, function, job, *arguments)


def execute_in_series(server: Server, placements: Sequence[Placement], series: int, parameters: bytes) -> Any:
    """As `execute_and_write_back` in a workspace, for a job that need not be sent again."""
    if (job := _series.get(str(series))) is None:
        return SeriesUnknown()
    return in_workspace(server, placements, execute_and_write_back, job.with_parameters(parameters))


def execute(workspace: Workspace, job: Job) -> Outcome:
    return workspace.execute(job)


def execute_and_write_back(workspace: Workspace, job: Job) -> Outcome:
    outcome = workspace.execute(job)
    if not errors(outcome.diagnostics):
        workspace.write_back()
    return outcome
