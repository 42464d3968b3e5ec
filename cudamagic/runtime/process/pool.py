"""The notebook's two workers, one for each engine: a GPU fault need not cost the CPU engine its compiled code."""

import atexit
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from cudamagic.diagnostics import CudaMagicError
from cudamagic.model.job import Listener
from cudamagic.model.stop import Stop
from cudamagic.runtime.process import tasks
from cudamagic.runtime.process.arena import RESTING_BYTES
from cudamagic.runtime.process.failures import unsupported_platform, worker_not_started
from cudamagic.runtime.process.messages import Request
from cudamagic.runtime.process.process import Process, UnheardError
from cudamagic.runtime.process.watch import TICK_SECONDS, Watch

T = TypeVar("T")

IDLE_SECONDS = 5.0
"""How long a large arena is kept for the next cell. Making one costs more than using it."""


class Worker:
    """A process that is always replaced when it ends, and that serves one thread at a time."""

    def __init__(self, warm_up: Request) -> None:
        self._warm_up = warm_up
        self._lock = threading.Lock()
        self._shrinker: threading.Timer | None = None
        self._undertaker: threading.Thread | None = None
        self.process: Process | None = None

    def start(self) -> None:
        """Have the process warm up in the background."""
        if self._lock.acquire(blocking=False):
            try:
                self._replace_if_unfit()
            finally:
                self._lock.release()

    def offer(self, request: Request) -> None:
        """Have the process work on `request` in the background, if it is there and idle."""
        if self._lock.acquire(blocking=False):
            try:
                if self.process and self.process.usable:
                    self.process.offer(request)
            finally:
                self._lock.release()

    def use(self, work: Callable[[Process], T], stop: Stop, listener: Listener | None = None) -> T:
        """The value of `work`, which has the process, warmed up, to itself."""
        if sys.platform != "linux":
            raise CudaMagicError(unsupported_platform(sys.platform))
        while not self._lock.acquire(timeout=TICK_SECONDS):
            stop.check()
        try:
            try:
                return work(self._ready(stop, listener))
            except UnheardError:  # it was killed just before, and was still on its way out
                return work(self._ready(stop, listener))
        finally:
            try:
                self._rest()
            finally:
                self._lock.release()

    def close(self) -> None:
        process, self.process = self.process, None
        if process:
            process.close()

    def forget(self) -> None:
        """After a fork, leave the process to the parent."""
        process, self.process, self._lock = self.process, None, threading.Lock()
        if process:
            process.abandon()

    def _ready(self, stop: Stop, listener: Listener | None) -> Process:
        process = self._renew()
        while self._undertaker and self._undertaker.is_alive():  # the last worker's memory is not yet free
            stop.check()
            self._undertaker.join(TICK_SECONDS)
        if not process.is_warm:
            process.ready(Watch(stop, listener, activity="Starting the worker", silent=True))
        return process

    def _renew(self) -> Process:
        if self.process and self.process.usable:
            return self.process
        if self.process:  # it can take a second to go, which the cell's report need not wait for
            self._undertaker = threading.Thread(target=self.process.close, name="cudamagic clean-up")
            self._undertaker.start()
            self.process = None
        try:
            self.process = Process(self._warm_up)
        except OSError as error:
            raise CudaMagicError(worker_not_started(error)) from error
        return self.process

    def _replace_if_unfit(self) -> None:
        with suppress(CudaMagicError):  # the next cell tries again, and can report it
            self._renew()

    def _rest(self) -> None:
        if not self.process or self.process.is_retired:
            self._replace_if_unfit()
        if self._shrinker:
            self._shrinker.cancel()
            self._shrinker = None
        if self.process and self.process.arena.bytes.size > RESTING_BYTES:
            self._shrinker = threading.Timer(IDLE_SECONDS, self._shrink)
            self._shrinker.daemon = True
            self._shrinker.start()

    def _shrink(self) -> None:
        with self._lock, suppress(CudaMagicError):  # a worker that died meanwhile is replaced by the next cell
            if self.process and self.process.usable and self._shrinker is threading.current_thread():
                self.process.resize_arena(RESTING_BYTES, Stop())


GPU = Worker(Request(tasks.start_gpu))
CPU = Worker(Request(tasks.start_cpu))

for _worker in (GPU, CPU):
    atexit.register(_worker.close)
    if sys.platform == "linux":
        os.register_at_fork(after_in_child=_worker.forget)
