"""`compile(isolate=False)`: launches made in the caller's process, on the caller's stream, for hot loops."""

import functools
import operator
import struct
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from cudamagic.api.verdict import warn, without_waived
from cudamagic.arguments import autograd, numbers
from cudamagic.arguments.dlpack import LEGACY_STREAM
from cudamagic.arguments.layouts import dtype_for
from cudamagic.arguments.library_streams import Finder, stream_finders
from cudamagic.arguments.quick_readers import READERS
from cudamagic.arguments.views import is_tensor
from cudamagic.arguments.written_pointers import writes_of
from cudamagic.backends.gpu.child_launch_log import launches_children
from cudamagic.backends.gpu.driver import DriverError, current, home_of, primary_context
from cudamagic.backends.gpu.engine import GpuEngine
from cudamagic.backends.gpu.stream_order import joined
from cudamagic.diagnostics import CudaMagicError
from cudamagic.model.ctype import Pointer, Scalar
from cudamagic.model.job import DeviceRegion, Job
from cudamagic.model.launch import Launch, relocated
from cudamagic.pipeline.state import CellState
from cudamagic.runtime.process.failures import driver_error
from cudamagic.runtime.process.gpu_builds import gpu_build

MOST_LAYOUTS = 256
MOST_INTEGER_SETS = 8
"""For each layout. Later values are checked to fit their parameters, but not against the grid's reach."""


class Loaded:
    """A build in the caller's context, with its `__device__` variables.

    It is never unloaded: a stream or a captured graph may hold its kernels for longer than Python holds it.
    """

    def __init__(self, job: Job) -> None:
        self.ordinal = job.device.ordinal or 0
        self.context = primary_context(self.ordinal)
        self.lock = threading.Lock()
        with current(self.context):
            self.engine = GpuEngine(
                gpu_build(job, None).image() if launches_children(job.build.ptx) else job.build.cubin
            )
        self.stream = 0

    def launch(self, launch: Launch, parameters: bytes, stream: int) -> None:
        with self.lock:
            if stream != self.stream:
                self.stream = self.engine.stream = stream
            try:
                self.engine.launch(launch[0], parameters)
            except DriverError:  # most likely this thread has another context, or none
                with _driver_errors(launch), current(self.context):
                    self.engine.launch(launch[0], parameters)

    def launch_among(self, launch: Launch, others: Sequence[Finder], parameters: bytes, stream: int) -> None:
        """For arrays of several libraries, each of which may be on a stream of its own."""
        if streams := {find() or LEGACY_STREAM for find in others} - {stream or LEGACY_STREAM}:
            with _driver_errors(launch), current(self.context), joined(stream, streams):
                self.launch(launch, parameters, stream)
        else:
            self.launch(launch, parameters, stream)


@contextmanager
def _driver_errors(launch: Launch) -> Iterator[None]:
    try:
        yield
    except DriverError as error:
        doing = f"launching {launch.configuration.kernel.name} in this process"
        raise CudaMagicError(driver_error(doing, str(error))) from None


class _Repeat:
    """A launch that passed every check, and how to make it again with other pointers and numbers."""

    def __init__(self, loaded: Loaded, launch: Launch, finders: Sequence[Finder], packing: struct.Struct) -> None:
        self.stream, *others = finders
        self.launch = functools.partial(loaded.launch, launch)
        if others:
            self.launch = functools.partial(loaded.launch_among, launch, others)
        self.pack = packing.pack
        kinds = [each.type for each in launch.configuration.kernel.parameters]
        scalars = {index: kind for index, kind in enumerate(kinds) if isinstance(kind, Scalar)}
        self.floats = [index for index, kind in scalars.items() if numbers.is_floating(kind) and kind.size < 8]
        self.smallest = max((_SMALLEST[scalars[index].size] for index in self.floats), default=0.0)
        integers = [index for index, kind in scalars.items() if not numbers.is_floating(kind)]
        self.integers = operator.itemgetter(*integers) if integers else len
        self.seen: set[object] = set()
        self.written_tensors: list[int] = []  # their places among the arguments
        self.note_write: Callable[[tuple[Any]], object] = len


_SMALLEST = {2: 2.0**-24, 4: 2.0**-149}


class Launcher:
    """One kernel with one configuration. Arguments of a layout that it has not met go through `plan`, which checks."""

    def __init__(
        self,
        plan: Callable[[Sequence[object]], tuple[CellState, Job]],
        isolated: Callable[..., object],
        builds: dict[str, Loaded],
    ) -> None:
        self._plan, self._isolated, self._builds = plan, isolated, builds
        self._repeats: dict[object, _Repeat] = {}

    def __call__(self, *arguments: Any) -> None:
        layout: list[object] = []
        words = []
        try:
            for word in arguments:
                facts: Any = type(word)
                if read := READERS[facts]:
                    facts, word = read(word)
                layout.append(facts)
                words.append(word)
            repeat = self._repeats[tuple(layout)]
            parameters = repeat.pack(*words)
            for index in repeat.floats:
                if 0 < abs(words[index]) < repeat.smallest:
                    raise OverflowError
            if len(repeat.seen) < MOST_INTEGER_SETS and repeat.integers(words) not in repeat.seen:
                raise KeyError
        except Exception:  # noqa: BLE001 - new or wrong, and the full checks say which
            pass
        else:
            for index in repeat.written_tensors:
                repeat.note_write((arguments[index],))
            return repeat.launch(parameters, repeat.stream())
        # Outside the handler, so that a refusal is not shown as the sequel to a KeyError.
        return self._check_and_launch(arguments, tuple(layout), words)

    def _check_and_launch(self, arguments: Sequence[Any], layout: object, words: Sequence[Any]) -> None:
        state, job = self._plan(arguments)
        (launch,) = job.steps
        assert isinstance(launch, Launch)
        with _driver_errors(launch):
            in_place = _can_be_used_in_place(state, job)
            if in_place and job.build.key not in self._builds:
                self._builds[job.build.key] = Loaded(job)
        if not in_place:
            self._isolated(*arguments)
            return
        warn(without_waived(state.diagnostics, state.waivers), state.options, stacklevel=3)
        loaded = self._builds[job.build.key]
        finders = stream_finders(state.memory.values, loaded.ordinal)
        views = state.memory.views
        packed = relocated(launch.parameters, launch.relocations, lambda to: views[int(to.target)].pointer + to.offset)
        loaded.launch_among(launch, finders[1:], packed, finders[0]())
        for index in state.sealed.stored_to:
            autograd.note_write(state.memory.values[index])
        if packing := _packing(launch, words, packed):
            if len(self._repeats) >= MOST_LAYOUTS:
                self._repeats.clear()
            repeat = self._repeats.setdefault(layout, _Repeat(loaded, launch, finders, packing))
            repeat.seen.add(repeat.integers(words))
            written, parameters = writes_of(launch, job.build.ptx).likely, launch.configuration.kernel.parameters
            tensors = (index for index, argument in enumerate(arguments) if is_tensor(argument))
            if written_tensors := [index for index in tensors if parameters[index].offset in written]:
                repeat.note_write, repeat.written_tensors = autograd.write_noter(), written_tensors


def _can_be_used_in_place(state: CellState, job: Job) -> bool:
    regions = [region for region in state.sealed.regions if region.nbytes]
    return all(
        isinstance(region, DeviceRegion) and not region.strides and _is_in_reach(region, job.device.ordinal)
        for region in regions
    )


def _is_in_reach(region: DeviceRegion, ordinal: int | None) -> bool:
    """A library with a context of its own, as PyCUDA makes, has streams on which our module cannot be launched."""
    home = home_of(region.pointer)
    return home.ordinal == ordinal and int(home.context) == int(primary_context(home.ordinal))


def _packing(launch: Launch, words: Sequence[Any], parameters: bytes) -> struct.Struct | None:
    """A format that gives the same `parameters` from `words`, if all of them are pointers or plain numbers."""
    codes, end = "<", 0  # with standard sizes, a number that does not fit is refused
    for parameter, word in zip(launch.configuration.kernel.parameters, words, strict=False):
        kind = parameter.type
        dtype = np.dtype(np.uint64) if isinstance(kind, Pointer) else dtype_for(kind)
        if dtype is None or (dtype.kind == "b" and not isinstance(word, bool | np.bool_)):  # "?" takes any number
            return None
        codes += f"{parameter.offset - end}x{dtype.char.replace('l', 'q').replace('L', 'Q')}"
        end = parameter.offset + kind.size
    try:
        packing = struct.Struct(codes)
        return packing if packing.pack(*words) == parameters else None
    except (struct.error, TypeError):
        return None
