"""`--tune` and `--sweep`: try every configuration, here or on an executor, and rank those of each problem."""

import math
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from dataclasses import replace
from typing import Any

from cudamagic.children import CORES
from cudamagic.compiler.passes import abandon_on
from cudamagic.devices.device import Device
from cudamagic.diagnostics import CudaMagicError, Finding, errors, rule
from cudamagic.measure import remote, trial
from cudamagic.measure.expect import References
from cudamagic.measure.variants import Subject, Values
from cudamagic.model.measurements import Trial, by_problem, spelt_values
from cudamagic.model.options import Options
from cudamagic.pipeline import flag_rules
from cudamagic.pipeline.state import CellState
from cudamagic.runtime.process.watch import TICK_SECONDS

_MOST_IN_FLIGHT, _BYTES_IN_FLIGHT = 256, 1 << 30


def sweep(state: CellState, subject: Subject, todo: list[Values], device: Device, references: References) -> None:
    """Keeps `state.tuning` ranked and up to date, so that Stop leaves the rows so far."""
    trials: list[tuple[int, Trial]] = []

    def tick() -> None:
        state.transcript.progress("Tuning", len(trials), len(todo))

    try:
        if state.options.executor is None:
            found = _here(subject, todo, device, references, tick)
        else:
            found = _there(remote.executor_of(state.options.executor, state.namespace), subject, todo, references, tick)
        for index, each in found:
            trials.append((index, replace(each, swept=tuple(state.options.sweep))))
    finally:
        problems = by_problem(each for _, each in sorted(trials, key=lambda pair: pair[0]))
        state.tuning = tuple(each for rivals in problems for each in sorted(rivals, key=_rank))


def _rank(each: Trial) -> tuple[float, ...]:
    """By time; without times, by traffic; where that is alike to two digits or was not counted, by occupancy."""
    occupancy = each.occupancy.fraction if each.occupancy and each.ok else 0
    traffic = float(f"{each.totals.weighted_bytes:.2g}") if each.totals else math.inf
    return not each.ok, each.seconds is None, each.seconds or 0, traffic, -occupancy


def _here(
    subject: Subject, todo: list[Values], device: Device, references: References, tick: Callable[[], None]
) -> Iterator[tuple[int, Trial]]:
    """Builds run in threads, a little ahead of the runs, which take turns."""
    threads = min(CORES, 16)
    ended = threading.Event()
    builders = ThreadPoolExecutor(threads, "cudamagic-tune", abandon_on, (ended,))
    try:
        submit = lambda values: builders.submit(trial.prepare, subject, values, device)  # noqa: E731
        for index, future in _completed(submit, todo, 2 * threads, tick):
            yield index, trial.attempt(future.result(), references.given(todo[index]))
    finally:
        ended.set()
        builders.shutdown(wait=False, cancel_futures=True)


def _there(
    executor: Executor, subject: Subject, todo: list[Values], references: References, tick: Callable[[], None]
) -> Iterator[tuple[int, Trial]]:
    packer = remote.Packer(subject, references.given(todo[0]))

    def submit(values: Values) -> Future[Trial]:
        own = references.given(values)
        try:
            return executor.submit(remote.try_packed, packer.pack(values, own))
        except CudaMagicError as error:
            refused: Future[Trial] = Future()
            refused.set_result(Trial(values, error=errors(error.diagnostics)[0]))
            return refused
        except Exception as error:  # it is shut down or broken, or a value cannot be pickled
            raise CudaMagicError(executor_failed(error)) from error

    window = min(max(_BYTES_IN_FLIGHT // (packer.nbytes + 1), 2), _MOST_IN_FLIGHT)
    for index, future in _completed(submit, todo, window, tick):
        try:
            yield index, future.result()
        except Exception as error:  # noqa: BLE001 - each executor fails in its own way
            yield index, Trial(todo[index], error=executor_failed(error)[0])


def _completed(
    submit: Callable[[Values], Future[Any]], todo: list[Values], window: int, tick: Callable[[], None]
) -> Iterator[tuple[int, Future[Any]]]:
    pending: dict[Future[Any], int] = {}
    submitted = 0
    try:
        while pending or submitted < len(todo):
            while submitted < len(todo) and len(pending) < window:
                pending[submit(todo[submitted])] = submitted
                submitted += 1
            tick()
            for future in wait(pending, TICK_SECONDS, FIRST_COMPLETED).done:  # an untimed wait does not hear Stop
                yield pending.pop(future), future
                tick()
    finally:
        for future in pending:
            future.cancel()


@rule("executor-failed")
def executor_failed(error: Exception) -> Iterator[Finding]:
    """The executor of a sweep could not take a configuration, or lost it.

    Each of its workers needs the same version of cudamagic as the notebook, and must see any headers that the cell
    includes under the same paths.
    """
    yield Finding(
        f"the executor failed with {type(error).__name__}: {error}",
        "check that it is still running, and that its workers have this version of cudamagic",
    )


@rule("no-configuration-works")
def none_works(trials: tuple[Trial, ...]) -> Iterator[Finding]:
    """`--tune` succeeds if one of its configurations does, and `--sweep` if one does for each of its problems.

    Each row of the table says why that one failed.

    Setup:
        x = np.ones(4096, np.float32)
    Wrong:
        %%cuda_launch --grid 4096//THREADS --block THREADS --tune THREADS=[2048,4096]
        __global__ void twice(float* x) { x[blockIdx.x * blockDim.x + threadIdx.x] *= 2; }
    Right:
        %%cuda_launch --grid 4096//THREADS --block THREADS --tune THREADS=[256,2048]
        __global__ void twice(float* x) { x[blockIdx.x * blockDim.x + threadIdx.x] *= 2; }
    """
    for rivals in by_problem(trials):
        if first := rivals[0].error:
            message = f"with {spelt_values(rivals[0].values)}: {first.message}"
            if len(rivals[0].values) > len(rivals[0].problem):
                problem = f" for {spelt_values(rivals[0].problem)}" if rivals[0].problem else ""
                message = f"no configuration works{problem}, of {len(rivals):,} tried; {message}"
            yield Finding(message, first.help, first.span, first.related)
            return


@rule("tuned-in-vain", "warning")
def tuned_in_vain(trials: tuple[Trial, ...], options: Options) -> Iterator[Finding]:
    """All values of a tuned name gave the same code and launches, so any difference between their rows is noise.

    Most often the launch passes a number where it should pass the name, or a header sets the name itself.

    Setup:
        x = np.ones(32, np.float32)
    Wrong:
        %%cuda_launch --tune N=[2,4]
        template <int N> __global__ void scale(float* x) { x[threadIdx.x] *= N; }
        scale<2><<<1, 32>>>(x);
    Right:
        %%cuda_launch --tune N=[2,4]
        template <int N> __global__ void scale(float* x) { x[threadIdx.x] *= N; }
        scale<N><<<1, 32>>>(x);
    """
    for name, given in options.varied.items():
        digests = defaultdict(set)  # for each choice of the other names
        for each in trials:
            digests[repr({**each.values, name: None})].add(each.digest)
        varies = len({repr(each.values[name]) for each in trials}) > 1
        if varies and any(each.digest for each in trials) and all(len(alike) == 1 for alike in digests.values()):
            yield Finding(
                f"--{options.flag_of(name)} {name} changes nothing: its values all give the same code and launches",
                f"pass {name} itself in the launch; if a header defines it, put #ifndef {name} around that",
                flag_rules.span_of(given),
            )
