"""One cell's dealings with the workers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from cudamagic.devices.device import Device
from cudamagic.diagnostics import CudaMagicError, errors
from cudamagic.model.frozen import replaced
from cudamagic.model.interruptions import interrupted
from cudamagic.model.job import MAX_PRINTED_CHARACTERS, DeviceRegion, Host, Job, Listener, Outcome, Region
from cudamagic.model.stop import Stop
from cudamagic.runtime.process import pool, tasks
from cudamagic.runtime.process.messages import Parcel, Request, SeriesUnknown, SharingRefused
from cudamagic.runtime.process.process import Process
from cudamagic.runtime.process.staging import Staging
from cudamagic.runtime.process.watch import Watch, output_truncated

T = TypeVar("T")


class _SharingRefusedError(Exception):
    """The device arrays must go through the host."""


@dataclass(frozen=True)
class JobRunner:
    regions: Sequence[Region]
    stop: Stop
    listener: Listener | None
    timeout: float | None

    def run(self, job: Job, host: Host | None = None) -> Outcome:
        """Run `job` once, and update the notebook's arrays if it succeeds. An open job needs a `host`."""
        watch = self._watch(job, "Running", self.timeout, host)
        exposed: list[int] = []  # regions that a kernel may have written, though the job failed

        def work(process: Process, staging: Staging) -> Outcome:
            exposed[:] = [index for index, placement in enumerate(staging.placements) if placement.in_place]
            outcome: Outcome = self._ask(process, staging, watch, host, tasks.execute_and_write_back, job)
            if errors(outcome.diagnostics):
                return outcome
            watch.writing_back = True
            return replaced(outcome, changed=staging.write_back(job.arrays))

        try:
            outcome = self._staged(work, job.device, snapshot=bool(job.sanitize))
        except CudaMagicError as error:
            outcome = Outcome(error.diagnostics, (None,) * watch.launches_started)
        if watch.writing_back:
            exposed = [index for index, region in enumerate(self.regions) if isinstance(region, DeviceRegion)]
        elif not outcome.seconds and len(job.launches) == len(job.steps):  # it failed before the first launch
            exposed = []
        diagnostics = list(outcome.diagnostics)
        if watch.overflowed and not any(each.code == "output-truncated" for each in diagnostics):
            diagnostics += output_truncated(f"{MAX_PRINTED_CHARACTERS:,} characters")
        if self.stop.pressed and not errors(diagnostics):
            diagnostics += interrupted(updated=True)
        written = tuple(index for index in job.outputs if job.arrays[index].region in exposed)
        return replaced(outcome, diagnostics=tuple(diagnostics), maybe_changed=written)

    def call(
        self,
        function: Callable[..., Any],
        job: Job,
        *arguments: Any,
        activity: str,
        timeout: float | None,
        host: Host | None = None,
    ) -> Any:
        """The value of `function(workspace, job, *arguments)` in a worker, on copies, and printing nothing."""
        watch = replace(self._watch(job, activity, timeout, host), silent=True)
        return self._staged(
            lambda process, staging: self._ask(process, staging, watch, host, function, job, *arguments),
            job.device,
            snapshot=True,
        )

    def _staged(self, work: Callable[[Process, Staging], T], device: Device, *, snapshot: bool) -> T:
        def attempt(process: Process, *, share: bool) -> T:
            with Staging(self.regions, device, process, self.stop, snapshot=snapshot, share=share) as staging:
                return work(process, staging)

        def staged(process: Process) -> T:
            """Not by recursion, whose cycle would keep the notebook's arrays alive until a collection."""
            try:
                return attempt(process, share=True)
            except _SharingRefusedError:
                return attempt(process, share=False)

        return (pool.GPU if device.is_gpu else pool.CPU).use(staged, self.stop, self.listener)

    def _ask(
        self,
        process: Process,
        staging: Staging,
        watch: Watch,
        host: Host | None,
        function: Callable[..., Any],
        job: Job,
        *arguments: Any,
    ) -> Any:
        placements, value = staging.placements, SeriesUnknown()
        if job.series and function is tasks.execute_and_write_back:
            named = placements, job.series, job.launches[0].parameters
            value = process.call(Request(tasks.execute_in_series, named, is_brief=job.device.is_gpu), watch)
        if isinstance(value, SeriesUnknown):
            parcel = Parcel(job, self.stop.check)
            value = process.call(Request(tasks.in_workspace, (placements, function, parcel, *arguments)), watch, host)
        if isinstance(value, SharingRefused):
            raise _SharingRefusedError
        return value

    def _watch(self, job: Job, activity: str, timeout: float | None, host: Host | None) -> Watch:
        return Watch(self.stop, self.listener, timeout, activity, (host or job).launches, queued=job.device.is_gpu)
