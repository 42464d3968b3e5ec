"""Times work on a GPU with events, from a cold L2 cache. Kernels and `--vs` both go through it."""

import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, closing

import numpy as np

from cudamagic.backends.gpu.driver import check, cuda
from cudamagic.backends.gpu.stopwatch import Stopwatch
from cudamagic.model.measurements import Timing

WARM_UP_RUNS = 2
FEWEST_RUNS, MOST_RUNS = 5, 200
# The flush also keeps the GPU busy while Python queues what follows, so that no launch latency is timed.
_FLUSHED_CACHES = 6

Lap = Callable[[], AbstractContextManager[None]]


def repeat(work: Callable[[Lap], None], stream: int, seconds: float) -> list[list[float]]:
    """The laps of each run of `work`, which queues what is to be timed on `stream` inside `with lap():`."""
    device = check(cuda.cuCtxGetDevice())
    cache = check(cuda.cuDeviceGetAttribute(cuda.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, device))
    nbytes = _FLUSHED_CACHES * cache
    ballast = check(cuda.cuMemAlloc(nbytes))

    def lap() -> Stopwatch:
        check(cuda.cuMemsetD8Async(ballast, 0, nbytes, stream))
        return stopwatch

    runs: list[list[float]] = []
    deadline = time.monotonic() + seconds
    try:
        with closing(Stopwatch(stream)) as stopwatch:
            while (done := len(runs) - WARM_UP_RUNS) < FEWEST_RUNS or (
                done < MOST_RUNS and time.monotonic() < deadline
            ):
                work(lap)
                check(cuda.cuStreamSynchronize(stream))
                runs.append(stopwatch.laps())
    finally:
        cuda.cuMemFree(ballast)
    return runs[WARM_UP_RUNS:]


def summarise(seconds: Sequence[float]) -> Timing:
    low, median, high = map(float, np.percentile(seconds, (25, 50, 75)))
    return Timing(median, low, high, len(seconds))
