"""Gets ready for the first kernel while the notebook is idle, so that `%load_ext` itself returns at once."""

import contextlib
import importlib
import threading
from collections import deque
from collections.abc import Callable


def start_worker() -> None:
    from cudamagic.compiler import processes
    from cudamagic.compiler.toolkit import find_toolkit
    from cudamagic.diagnostics import CudaMagicError
    from cudamagic.runtime.process import client

    try:
        find_toolkit()  # first, so that the processes inherit the choice
    except CudaMagicError:
        return  # the first kernel reports it
    client.warm_up()
    processes.warm_up()


def _import_pipeline() -> None:
    importlib.import_module("cudamagic.magics.running")


def _load_templates() -> None:
    from cudamagic.display.templating import preload

    preload()


class Warming:
    """Works only between cells: two threads that import one package at once can fail each other."""

    def __init__(self) -> None:
        self._steps: deque[Callable[[], None]] = deque([start_worker, _import_pipeline, _load_templates])
        self._thread: threading.Thread | None = None
        self._is_paused = False

    def resume(self) -> None:
        if self._steps and self._thread is None:
            self._is_paused = False
            self._thread = threading.Thread(target=self._work, name="cudamagic warm-up")
            self._thread.start()

    def pause(self) -> None:
        thread, self._is_paused = self._thread, True
        if thread:
            thread.join()
        self._thread = None

    def finish(self) -> None:
        """A kernel has come, and loads the rest as it needs it. The worker starts first, to be ready by then."""
        self.pause()
        if start_worker in self._steps:
            start_worker()
        self._steps.clear()

    def _work(self) -> None:
        while self._steps and not self._is_paused and threading.main_thread().is_alive():
            with contextlib.suppress(Exception):  # the first kernel meets the same failure, and can report it
                self._steps.popleft()()
