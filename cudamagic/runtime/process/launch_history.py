"""`--why`: keeps memory as it was before each of a job's latest launches, and then follows an element back."""

import itertools
import math
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from cudamagic import phrases
from cudamagic.arguments.layouts import dtype_for
from cudamagic.backends.cpu.execution import Execution
from cudamagic.backends.cpu.instrumentation.origins import CannotFollowError, Followed, ReplayFailedError, follow
from cudamagic.backends.cpu.instrumentation.recorders import Recorder
from cudamagic.backends.cpu.machine import Machine
from cudamagic.model.ctype import CType, element_of, shape_of
from cudamagic.model.job import ALIGNMENT, Allocate, Array, Copy, Fill, Job, Step, Write
from cudamagic.model.launch import Address, Configuration, Launch
from cudamagic.model.traces import EXAMPLES, Access, ElementChoice, Indices, Stage, Why
from cudamagic.ptx import parse
from cudamagic.ptx.analysis.calls import reached
from cudamagic.ptx.analysis.device_calls import CELL_PREFIX, device_call_name
from cudamagic.ptx.editing import entry_text
from cudamagic.rounding import ceil_div
from cudamagic.runtime.cpu_backend import parameters_on
from cudamagic.runtime.process.playback import Placed
from cudamagic.system import available_memory

MOST_LAUNCHES = 256
MOST_BYTES = 128 << 20
"""Of the copies, beyond which those for older launches are dropped."""
_COPIES = 4  # of the arrays, at most: a snapshot, and masks of the wanted and the written bytes
_SAMPLE_SIDE = 256

Bytes = np.ndarray[Any, Any]
Target = int | str
"""As in an `Address`."""
_WIDEST_TILE = 256

Pair = tuple[int, int]


class _Snapshot(NamedTuple):
    arrays: Mapping[Target, Placed]
    contents: Mapping[object, Bytes]  # by `_store`; those that did not change are shared with the snapshot before


def _store(target: Target, array: Array) -> object:
    """Arrays that overlap have the same."""
    return target if array.region is None else (array.region,)


class LaunchHistory:
    def __init__(self, job: Job, choice: ElementChoice) -> None:
        self._job, self._choice = job, choice
        self._steps: list[Step] = []
        self._planned = self._started = 0  # launches
        self._snapshots: dict[int, _Snapshot] = {}  # by launch
        self.variables = {each.symbol: each for each in job.build.variables if each.space != "shared"}
        self._arrays: dict[Target, Array] = dict(enumerate(job.arrays))
        for symbol, each in self.variables.items():
            size = each.type.size
            self._arrays[symbol] = Array(each.name, np.dtype(np.uint8), (size,), size, region=None)
        self._obstacle = "memory is kept only for the latest launches"  # why a launch has no snapshot
        self._wanted: dict[object, Bytes] = {}  # by `_store`, a bool for each byte

    def plan(self, steps: Sequence[Step]) -> None:
        """These are carried out next."""
        self._steps += steps
        self._planned += sum(type(step) is Launch for step in steps)
        self._arrays |= {step.number: step.array for step in steps if type(step) is Allocate}

    def before_launch(
        self, arrays: Mapping[int, Placed], variables: Mapping[str, int], fetch: Callable[[int, int, int], None]
    ) -> None:
        """The arguments are those of a `DeviceMemory`."""
        number, self._started = self._started, self._started + 1
        if self._planned - number > MOST_LAUNCHES:
            return
        placed: dict[Target, Placed] = dict(arrays.items())
        placed |= {symbol: Placed(at, self._arrays[symbol]) for symbol, at in variables.items()}
        nbytes = sum(each.array.nbytes for each in placed.values())
        if nbytes > MOST_BYTES and _COPIES * nbytes > available_memory():
            self._obstacle = f"copies of its {phrases.size(nbytes)} of arrays would not fit this machine's memory"
            return
        contents: dict[object, Bytes] = {}
        for target, (pointer, array) in placed.items():
            if (store := _store(target, array)) not in contents:
                contents[store] = _aligned(self._size(target))
            if array.nbytes:
                fetch(contents[store].ctypes.data + array.offset, pointer, array.nbytes)
        for store, before in self._snapshots[number - 1].contents.items() if number - 1 in self._snapshots else ():
            if store in contents and np.array_equal(contents[store], before):
                contents[store] = before
        self._snapshots[number] = _Snapshot(placed, contents)
        while len(self._snapshots) > 1 and (len(self._snapshots) > MOST_LAUNCHES or self._bytes_kept() > MOST_BYTES):
            del self._snapshots[next(iter(self._snapshots))]

    def _bytes_kept(self) -> int:
        return sum(
            {id(data): data.size for each in self._snapshots.values() for data in each.contents.values()}.values()
        )

    def _size(self, target: Target) -> int:
        """The bytes of the memory that holds the target, with the arrays that overlap it."""
        array = self._arrays[target]
        sharing = (
            [array] if array.region is None else [each for each in self._job.arrays if each.region == array.region]
        )
        return max(each.offset + each.nbytes for each in sharing)

    def _mask(self, target: Target) -> Bytes:
        """The wanted bytes of an array, as a view."""
        array = self._arrays[target]
        if (store := _store(target, array)) not in self._wanted:
            self._wanted[store] = np.zeros(self._size(target), bool)
        return self._wanted[store][array.offset : array.offset + array.nbytes]

    def _part(self, address: Address, nbytes: int) -> Bytes:
        is_known = address.target in self._arrays
        return self._mask(address.target)[address.offset :][:nbytes] if is_known else np.zeros(nbytes, bool)

    def explain(self) -> Why:
        """Its `value` is left for the caller."""
        array = self._arrays[self._choice.array]
        self._mask(self._choice.array).reshape(*array.shape, -1)[self._choice.place] = True
        why, number = Why(array.name, self._choice.place), self._started
        deadline = time.monotonic() + self._choice.seconds
        stages: list[Stage] = []
        notes: dict[str, None] = {}
        oldest = None
        for step in reversed(self._steps):
            if type(step) is not Launch:
                stages += self._undo(step, notes)
                continue
            number, kernel = number - 1, step.configuration.kernel.name
            if not self._may_be_written():
                break
            try:
                found = self._follow(step, number, deadline)
            except CannotFollowError as error:
                notes[f"It was not followed through launch {number + 1:,}, of {kernel}, since {error}."] = None
                break
            oldest = self._snapshots[number]
            if found and why.kernel is None:
                why = _with_writer(why, found, number, step.configuration)
            if found and not found.is_whole:
                notes[f"{kernel} computes too much to follow it all, so some inputs are missing."] = None
            stages += [replace(each, launch=number) for each in found.stages] if found else []
        inputs = dict(self._inputs(oldest)) if stages else {}
        return replace(why, inputs=inputs, stages=tuple(stages), note=" ".join(notes))

    def _may_be_written(self) -> bool:
        """Whether any wanted byte lies in memory that some step may write."""
        outputs = {(self._job.arrays[index].region,) for index in self._job.outputs}
        stores = (store for store in self._wanted if self._job.is_open or store in outputs or type(store) is not tuple)
        return any(self._wanted[store].any() for store in stores)

    def _undo(self, step: Step, notes: dict[str, None]) -> list[Stage]:
        """Follows the wanted bytes back through a call of the runtime."""
        if isinstance(step, Allocate) and (mask := self._mask(step.number)).any():
            notes[f"Some of it comes from {step.array.name or 'allocated memory'}, where nothing had set it."] = None
            mask[:] = False
        if not isinstance(step, Copy | Fill | Write):
            return []
        nbytes = len(step.data) if isinstance(step, Write) else step.nbytes
        destination = self._part(step.destination, nbytes)
        if not destination.any():
            return []
        moved, destination[:] = destination.copy(), False
        if isinstance(step, Copy):
            self._part(step.source, nbytes)[:] |= moved
        line, file = (step.span.line, step.span.file) if step.span else (None, None)
        if isinstance(step, Write):
            notes["Some of it was computed by host code or by a library's call, and is not followed further."] = None
        return [Stage("", line, file, "copied" if isinstance(step, Copy) else "set")]

    def _follow(self, launch: Launch, number: int, deadline: float) -> Followed | None:
        if number not in self._snapshots:
            raise CannotFollowError(self._obstacle)
        if _queues_work(self._job.build.ptx, launch.configuration.kernel.symbol):
            raise CannotFollowError("that kernel launches others")
        if re.search(r"\b(tex|tld4|suld|sust)\.", entry_text(self._job.build.ptx, launch.configuration.kernel.symbol)):
            raise CannotFollowError("values are not followed through textures and surfaces")
        with closing(Machine(self._job.build, replace(self._job.device, ordinal=None), sanitize=False)) as machine:
            pointers, _copies = self._load(machine, self._snapshots[number])
            parameters = parameters_on(machine, launch, pointers)

            def replay(recorder: Recorder, blocks: Sequence[int] | None) -> Execution:
                if (left := deadline - time.monotonic()) < 0:
                    raise CannotFollowError("that would take too long")
                return machine.replay(launch.configuration, parameters, recorder, blocks, left)

            places = {target: machine.place_of(pointer) for target, pointer in pointers.items()}
            wanted = {place[0]: self._mask(target) for target, place in places.items() if place}
            shape, place = self._arrays[self._choice.array].shape, self._choice.place
            likely = [] if self._choice.may_race else likely_blocks(launch.configuration, shape, place)
            try:
                return follow(replay, self._job.build, wanted, likely)
            except ReplayFailedError:
                if number and "malloc" in self._job.build.ptx:
                    raise CannotFollowError("memory from an earlier launch's malloc or new is not kept") from None
                raise

    def _load(self, machine: Machine, snapshot: _Snapshot) -> tuple[dict[Target, int], object]:
        """Returns the machine's pointer to each array, and what must stay alive. Pointers in memory are moved too."""
        arrays, contents = snapshot.arrays, dict(snapshot.contents)
        ranges = [(each.pointer, each.pointer + each.array.nbytes) for each in arrays.values()]
        lowest, highest = min(ranges, default=(0, 0))[0], max((end for _, end in ranges), default=0)
        stored = {
            store: np.flatnonzero((_words(data) >= lowest) & (_words(data) <= highest))
            for store, data in contents.items()
        }
        for store in (store for store, at in stored.items() if len(at)):
            contents[store] = _aligned(contents[store].size)
            contents[store][:] = snapshot.contents[store]
        pointers: dict[Target, int] = {}
        for target, (_, array) in arrays.items():
            host = contents[_store(target, array)].ctypes.data + array.offset
            pointers[target] = machine.symbol(target) if isinstance(target, str) else machine.attach(host, array)
        for store, at in stored.items():
            old = _words(snapshot.contents[store])[at]
            for target, (start, end) in zip(arrays, ranges, strict=True) if len(at) else ():
                inside = (old >= start) & (old <= end)
                _words(contents[store])[at[inside]] = old[inside] - np.uint64(start) + np.uint64(pointers[target])
        for target in (each for each in arrays if isinstance(each, str)):
            machine.write(pointers[target], contents[target].tobytes())
        return pointers, contents

    def _inputs(self, oldest: _Snapshot | None) -> Iterator[tuple[str, Indices]]:
        for target, array in self._arrays.items():
            store = _store(target, array)
            if store not in self._wanted or (array.region is None and isinstance(target, int)):
                continue
            if isinstance(target, str):
                array = _typed(array, self.variables[target].type)
            mask = _any_byte(self._mask(target), array)
            if not mask.any():
                continue
            values = np.zeros(0, array.dtype)
            if oldest and store in oldest.contents:
                values = np.ndarray(array.shape, array.dtype, oldest.contents[store], array.offset)
            places = (np.unravel_index(at, array.shape) for at in np.flatnonzero(mask)[: EXAMPLES * bool(values.size)])
            examples = (
                Access(
                    f"{array.name}{list(map(int, at)) if at else ''}",
                    array.name,
                    tuple(map(int, at)),
                    values[at].copy(),
                )
                for at in places
            )
            steps = tuple(slice(None, None, ceil_div(max(length, 1), _SAMPLE_SIDE)) for length in values.shape)
            yield array.name, Indices(mask, tuple(examples), np.array(values[steps]))


def _queues_work(ptx: str, kernel: str) -> bool:
    """Whether it can launch a grid, or have the device runtime copy or set memory. A replay leaves those out."""
    if CELL_PREFIX not in ptx:
        return False
    module = parse(ptx)
    names = (device_call_name(each) or "" for each in reached(module, module.functions[kernel]))
    return any(name.startswith(("Launch", "Mem")) for name in names)


def _with_writer(why: Why, found: Followed, number: int, configuration: Configuration) -> Why:
    block, thread = configuration.grid.unravel(found.block), configuration.block.unravel(found.thread)
    line, file = (found.span.line, found.span.file) if found.span else (None, None)
    return replace(
        why,
        replayed=found.left,
        launch=number,
        kernel=configuration.kernel.name,
        block=block,
        thread=thread,
        line=line,
        file=file,
    )


def _typed(array: Array, ctype: CType) -> Array:
    """A variable's bytes as the array that it was declared to be."""
    element = element_of(ctype)
    return replace(array, dtype=dtype_for(element) or np.dtype(f"V{element.size}"), shape=shape_of(ctype))


def _any_byte(mask: Bytes, array: Array) -> Bytes:
    """Which elements have a marked byte. NumPy is slow to reduce a short axis, so they are read as one number."""
    size = array.dtype.itemsize
    found = mask.view(f"u{size}") != 0 if size in (1, 2, 4, 8) else mask.reshape(-1, size).any(axis=-1)
    return np.asarray(found).reshape(array.shape)


def _aligned(nbytes: int) -> Bytes:
    storage = np.zeros(nbytes + ALIGNMENT, np.uint8)
    return storage[-storage.ctypes.data % ALIGNMENT :][:nbytes]


def _words(data: Bytes) -> Bytes:
    return data[: data.size // 8 * 8].view(np.uint64)


def likely_blocks(configuration: Configuration, shape: tuple[int, ...], place: tuple[int, ...]) -> list[int]:
    """The linear indices of the blocks that would write an element if blocks took stretches, turns or tiles."""
    grid, block, size = configuration.grid, configuration.block, math.prod(shape)
    flat = sum(at * math.prod(shape[axis + 1 :]) for axis, at in enumerate(place))
    found = {flat * grid.size // size, flat // block.size % grid.size, flat // block.size}
    first = flat * grid.z // size * grid.x * grid.y  # of the layer, if each has one matrix of a batch
    for axes in _as_matrices(shape, place, flat, size // grid.z):
        for (across, width), (down, height) in itertools.permutations(axes):
            columns = {across * grid.x // width, across * (grid.x - 1) // width, across // block.x}
            rows = {down * grid.y // height, down * (grid.y - 1) // height, down // block.y}
            found |= {first + x + grid.x * y for x in columns for y in rows}
            if grid.y == 1:  # the kernel may number its tiles itself
                sides = [1 << power for power in range(2, _WIDEST_TILE.bit_length())]
                tiles = ((wide, high) for wide in sides for high in sides if 4 * high >= wide >= high // 4)
                found |= {first + across // wide + ceil_div(width, wide) * (down // high) for wide, high in tiles}
    return sorted(each for each in found if each < grid.size)


def _as_matrices(shape: tuple[int, ...], place: tuple[int, ...], flat: int, size: int) -> Iterator[list[Pair]]:
    """The index and the length along two axes: an image's first, a batch's last, or a flat square's of `size`."""
    axes = list(zip(place, shape, strict=True))
    if len(axes) > 1:
        yield from (axes[:2], axes[-2:])
    elif (side := math.isqrt(size)) and side * side == size:
        yield [(flat // side % side, side), (flat % side, side)]
