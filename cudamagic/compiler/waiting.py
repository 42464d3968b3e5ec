"""Waits for the two compiles of a build in such a way that Stop ends both at once."""

import threading
from collections.abc import Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import TypeVar

from cudamagic.compiler.processes import Compiles
from cudamagic.diagnostics import CudaMagicError
from cudamagic.model.interruptions import interrupted

T = TypeVar("T")

_POLL_SECONDS = 0.05
_thread = threading.local()


@contextmanager
def side_by_side() -> Iterator[tuple[Compiles, Executor]]:
    """Whatever is still compiling at the end is stopped."""
    compiles, threads = Compiles(), ThreadPoolExecutor(2, thread_name_prefix="cudamagic-compile")
    try:
        yield compiles, threads
    finally:
        compiles.stop()
        threads.shutdown(wait=False)


def abandon_on(event: threading.Event) -> None:
    """Stop reaches only the main thread. The compiles of the calling one are to end when `event` is set."""
    _thread.abandoned = event


def result(future: Future[T]) -> T:
    """An untimed wait does not see Stop on every platform."""
    while not wait([future], _POLL_SECONDS).done:
        if getattr(_thread, "abandoned", None) and _thread.abandoned.is_set():
            raise CudaMagicError(interrupted())
    return future.result()
