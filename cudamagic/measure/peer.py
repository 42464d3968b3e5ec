"""`--vs`: times a CuPy or PyTorch expression, in the notebook's process and as kernels are timed."""

import ast
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import numpy as np

from cudamagic.arguments import expressions
from cudamagic.arguments.cell_arrays import Memory
from cudamagic.arguments.library_streams import stream_finders
from cudamagic.arguments.views import is_array, view_of
from cudamagic.backends.gpu.device_arrays import DeviceArray
from cudamagic.backends.gpu.driver import current, primary_context
from cudamagic.diagnostics import CudaMagicError
from cudamagic.measure import timer
from cudamagic.model.job import DeviceRegion
from cudamagic.model.measurements import Timing
from cudamagic.model.options import Expression

_ON_THE_GPU = "give it device arrays, as in --vs (a_gpu @ b_gpu) after a_gpu = cupy.asarray(a)"


def time_peer(
    given: Any, namespace: Mapping[str, Any], passed: Iterable[object], ordinal: int, seconds: float
) -> Timing:
    """Arrays that it names, and those `passed` to the kernels, are put back as they were."""
    names = expressions.names(given) if isinstance(given, Expression) else ()
    arrays = [each for each in (*passed, *(namespace.get(name) for name in names)) if is_array(each)]
    with _kept(arrays):
        try:
            call = _callable(given, namespace)
            result = call()
            if isinstance(result, np.generic) or (is_array(result) and not view_of(result).on_device):
                raise CudaMagicError(expressions.bad_expression("vs", given, "computes on the host", _ON_THE_GPU))
            return _time(call, stream_finders([result, *arrays], ordinal)[0](), ordinal, seconds)
        except CudaMagicError:
            raise
        except Exception as error:
            problem = f"raised {type(error).__name__}: {error}"
            raise CudaMagicError(expressions.bad_expression("vs", given, problem)) from error


def _callable(given: Any, namespace: Mapping[str, Any]) -> Callable[[], object]:
    value = expressions.evaluate("vs", given, namespace)
    if callable(value):
        return value  # type: ignore[no-any-return]
    if not isinstance(given, Expression):
        raise CudaMagicError(expressions.bad_expression("vs", given, "is not a function", "pass vs=lambda: a @ b"))
    if isinstance(expressions.syntax_tree(given), ast.Name | ast.Constant):
        remedy = "give the work itself, as in --vs a@b, not its result"
        raise CudaMagicError(expressions.bad_expression("vs", given, "computes nothing", remedy))
    return functools.partial(eval, compile(given.text.strip(), "--vs", "eval"), dict(namespace))


def _time(call: Callable[[], object], stream: int, ordinal: int, seconds: float) -> Timing:
    def run(lap: timer.Lap) -> None:
        with lap():
            call()

    with current(primary_context(ordinal)):
        return timer.summarise([laps[0] for laps in timer.repeat(run, stream, seconds)])


@contextmanager
def _kept(arrays: Iterable[object]) -> Iterator[None]:
    memory = Memory()
    with ExitStack() as restoring:
        for index in {memory.add("an array of --vs", each) for each in arrays}:
            region = memory.region_of(index)
            if isinstance(region, DeviceRegion) and region.writable:
                array = restoring.enter_context(closing(DeviceArray(region)))
                array.wait(lambda: None)
                array.share_copy()
                restoring.callback(array.store_copy)
                restoring.callback(array.wait, lambda: None)
            elif not isinstance(region, DeviceRegion) and region.writable:
                restoring.callback(np.copyto, region.data, region.data.copy())
        yield
