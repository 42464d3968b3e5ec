"""Keeps our work in order with that which the notebook's libraries have queued."""

import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager

from cudamagic.backends.gpu.driver import check, cuda, current


def wait_for(context: object, streams: Iterable[int], meanwhile: Callable[[], None]) -> None:
    """Return once `streams`, of that `context`, are done. `meanwhile` is called often, and may raise."""
    with current(context):
        for stream in streams:
            while (result := cuda.cuStreamQuery(stream))[0] == cuda.CUresult.CUDA_ERROR_NOT_READY:
                meanwhile()
                time.sleep(0.0002)
            check(result)


def wait_for_device(seconds: float | None) -> int | None:
    """The status of waiting for all of the current context's work; None if that takes more than `seconds`."""
    if seconds is None:
        return int(cuda.cuCtxSynchronize()[0])
    context, statuses = cuda.cuCtxGetCurrent()[1], []

    def wait() -> None:
        cuda.cuCtxSetCurrent(context)
        statuses.append(int(cuda.cuCtxSynchronize()[0]))

    waiter = threading.Thread(target=wait, daemon=True)
    waiter.start()
    waiter.join(seconds)
    return statuses[0] if statuses else None


@contextmanager
def despite_capture() -> Iterator[None]:
    """Lets this thread allocate, and wait for streams of its own, without spoiling a graph that is being captured."""
    before = check(cuda.cuThreadExchangeStreamCaptureMode(cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
    try:
        yield
    finally:
        cuda.cuThreadExchangeStreamCaptureMode(before)


@contextmanager
def joined(stream: int, others: Collection[int]) -> Iterator[None]:
    """What is queued on `stream` inside this runs after the earlier work of `others`, and before their later work."""
    if any(map(is_capturing, (stream, *others))):  # a graph cannot wait for work outside it, nor be waited for
        others = ()
    for other in others:
        _order(other, stream)
    yield
    for other in others:
        _order(stream, other)


def is_capturing(stream: int) -> bool:
    """For the legacy stream, the question fails while a blocking stream is captured."""
    status, capturing = cuda.cuStreamIsCapturing(stream)
    return bool(status or capturing)


def _order(first: int, second: int) -> None:
    event = check(cuda.cuEventCreate(cuda.CUevent_flags.CU_EVENT_DISABLE_TIMING))
    try:
        check(cuda.cuEventRecord(event, first))
        check(cuda.cuStreamWaitEvent(second, event, 0))
    finally:
        cuda.cuEventDestroy(event)  # the driver keeps it until it is complete
