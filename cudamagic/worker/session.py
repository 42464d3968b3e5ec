"""One cell's dealings with the workers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from cudamagic.devices.device import Device
from cudamagic.diagnostics import CudaMagicError, errors
from cudamagic.model.endings import interrupted
from cudamagic.model.job import MAX_PRINTED_CHARACTERS, DeviceRegion, Job, Listener, Outcome, Region
from cudamagic.worker import pool, tasks
from cudamagic.worker.messages import Parcel, Request
from cudamagic.worker.process import Process
from cudamagic.worker.staging import Staging
from cudamagic.worker.stop import Stop
from cudamagic.worker.watch import Watch, output_truncated

T = TypeVar("T")


@dataclass(frozen=True)
class Session:
    regions: Sequence[Region]
    stop: Stop
    listener: Listener | None
    timeout: float | None

    def run(self, job: Job) -> Outcome:
        """Run `job` once, and update the notebook's arrays if it succeeds."""
        watch = self._watch(job, "Running", self.timeout)
        exposed: list[int] = []  # regions that a kernel may have written, though the job failed

        def work(process: Process, staging: Staging) -> Outcome:
            exposed[:] = [index for index, placement in enumerate(staging.placements) if placement.in_place]
            outcome: Outcome = process.call(self._request(job, staging, tasks.execute_and_write_back), watch)
            if errors(outcome.diagnostics):
                return outcome
            watch.writing_back = True
            return replace(outcome, changed=staging.write_back(job.arrays))

        try:
            outcome = self._staged(work, job.device, snapshot=bool(job.sanitize))
        except CudaMagicError as error:
            outcome = Outcome(error.diagnostics, (None,) * watch.launches_started)
        if watch.writing_back:
            exposed = [index for index, region in enumerate(self.regions) if isinstance(region, DeviceRegion)]
        diagnostics = list(outcome.diagnostics)
        if watch.overflowed and not any(each.code == "output-truncated" for each in diagnostics):
            diagnostics += output_truncated(f"{MAX_PRINTED_CHARACTERS:,} characters")
        if self.stop.pressed and not errors(diagnostics):
            diagnostics += interrupted(updated=True)
        written = tuple(index for index in job.outputs if job.arrays[index].region in exposed)
        return replace(outcome, diagnostics=tuple(diagnostics), maybe_changed=written)

    def call(
        self, function: Callable[..., Any], job: Job, *arguments: Any, activity: str, timeout: float | None
    ) -> Any:
        """The value of `function(workspace, job, *arguments)` in a worker, on copies, and printing nothing."""
        watch = replace(self._watch(job, activity, timeout), silent=True)
        return self._staged(
            lambda process, staging: process.call(self._request(job, staging, function, *arguments), watch),
            job.device,
            snapshot=True,
        )

    def _staged(self, work: Callable[[Process, Staging], T], device: Device, *, snapshot: bool) -> T:
        def staged(process: Process) -> T:
            with Staging(self.regions, device, process, self.stop, snapshot=snapshot) as staging:
                return work(process, staging)

        return (pool.GPU if device.is_gpu else pool.CPU).use(staged, self.stop, self.listener)

    def _request(self, job: Job, staging: Staging, function: Callable[..., Any], *arguments: Any) -> Request:
        return Request(tasks.in_workspace, (staging.placements, function, Parcel(job, self.stop.check), *arguments))

    def _watch(self, job: Job, activity: str, timeout: float | None) -> Watch:
        return Watch(self.stop, self.listener, timeout, activity, job.launches, queued=job.device.is_gpu)
