"""The two compiles of a unit, side by side: an optimised one, and one with `-G`."""

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TypeVar

from cudamagic.compiler.nvrtc import Output
from cudamagic.compiler.processes import Compiles
from cudamagic.compiler.shared_debug_info import with_witnesses
from cudamagic.compiler.signatures import Description
from cudamagic.compiler.targets import Target
from cudamagic.compiler.unit import Unit
from cudamagic.diagnostics import CudaMagicError
from cudamagic.model.interruptions import interrupted

T = TypeVar("T")

_POLL_SECONDS = 0.05
_thread = threading.local()


@dataclass(frozen=True)
class Passes:
    optimised: Output
    debug: Output
    description: Description | None  # None if the `-G` compile failed


def compile_both(unit: Unit, target: Target, names: Sequence[str]) -> Passes:
    architecture = target.architecture

    def debug() -> tuple[Output, Description | None]:
        mode = _debug_mode(target)
        headers = {path: with_witnesses(text) for path, text in unit.headers.items()}
        witnessed = replace(unit, text=with_witnesses(unit.text), headers=headers)
        output = compiles.run(witnessed, mode, names)
        if not output.ok and witnessed != unit and optimising.result().ok:
            output = compiles.run(unit, mode, names)
        return output, Description(output.ptx) if output.ok else None

    with side_by_side() as (compiles, threads):
        optimising = threads.submit(compiles.run, unit, [f"-arch=sm_{architecture}", "-lineinfo", "-Xptxas=-v"], names)
        debugging = threads.submit(debug)
        return Passes(result(optimising), *result(debugging))


def compile_debug(unit: Unit, target: Target) -> Output:
    with side_by_side() as (compiles, threads):
        return result(threads.submit(compiles.run, unit, _debug_mode(target), ()))


def _debug_mode(target: Target) -> list[str]:
    return [f"-arch=compute_{target.architecture}", "-G"]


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
