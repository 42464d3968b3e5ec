"""Remembers which jobs have passed all checks on a GPU, so that their repeats get only the tests of their writes."""

import operator

from cudamagic.compiler.cache import MemoryCache
from cudamagic.model.ctype import Pointer, Scalar
from cudamagic.model.job import Job
from cudamagic.model.launch import Launch

_SECONDS_FOR_A_SHAPE = 1.0
"""On the CPU engine. A Python loop that passes its counter makes any number of jobs that differ in nothing else."""
_MOST_COUNTED_SECONDS = _SECONDS_FOR_A_SHAPE / 16
"""Of one job, so that a kernel that is slow to translate does not use up its shape's time."""

_passed: MemoryCache[bool] = MemoryCache(max_entries=512)
_seconds_spent: MemoryCache[float] = MemoryCache(max_entries=512)


class JobRecord:
    """A job is new if its code, its launches' shapes, its arrays' sizes or its whole-number arguments are.

    Of the launches that share a configuration, as those of a loop do, the first and the last are compared. An open
    job's launches are not known yet, so it is always new.
    """

    def __init__(self, job: Job) -> None:
        launches = job.launches
        configurations = list(map(operator.itemgetter(0), launches))
        last = dict(zip(configurations, launches, strict=True))
        first = dict(zip(reversed(configurations), reversed(launches), strict=True))
        shapes = [(each.kernel.symbol, each.grid, each.block, each.shared, each.cluster) for each in last]
        sizes = [(each.shape, each.nbytes, each.region, each.offset) for each in job.arrays]
        self._shape = str(hash((job.build.key, job.is_open, job.waivers, *shapes, *sizes)))
        self._whole = str(hash((self._shape, len(launches), *map(_arguments, (*first.values(), *last.values())))))
        self.has_run = bool(_passed.get(self._whole))
        """Of an open job, this says only that its code, its arrays' sizes and its first launches were the same."""
        self.is_new = not (job.has_passed if job.is_open else self.has_run)
        self.needs_precheck = self.is_new and (
            job.is_open or (_seconds_spent.get(self._shape) or 0) < _SECONDS_FOR_A_SHAPE
        )

    def passed(self, precheck_seconds: float) -> None:
        if self.has_run and not precheck_seconds:
            return
        _passed.put(self._whole, True)
        spent = _seconds_spent.get(self._shape) or 0
        _seconds_spent.put(self._shape, spent + min(precheck_seconds, _MOST_COUNTED_SECONDS))


def _arguments(launch: Launch) -> object:
    return sizes_among(launch), launch.relocations


def sizes_among(launch: Launch) -> tuple[bytes, ...]:
    """The arguments that may be sizes. A floating one is data, like an array's contents."""
    return tuple(
        launch.parameters[each.offset : each.offset + each.type.size]
        for each in launch.configuration.kernel.parameters
        if not (isinstance(each.type, Pointer) or (isinstance(each.type, Scalar) and "float" in each.type.kind))
    )
