"""A view with gaps reaches the kernel packed, so the strides that it has in the notebook no longer describe it."""

import itertools
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cudamagic.checks.coverage.accesses import parameter_fields
from cudamagic.checks.multipliers import multipliers
from cudamagic.diagnostics import Diagnostic, Finding, rule
from cudamagic.model.ctype import Pointer, Scalar
from cudamagic.model.job import Array, Copy, DeviceRegion, HostRegion, Job, Region, Write
from cudamagic.model.launch import Launch

_NAMED_AS_STRIDE = re.compile(r"(?i)stride|pitch|(?:^|[._])(?:ld|inc)_?[a-z]?$")
_MOST_LAUNCHES = 32
"""With different arguments, that are examined for each configuration."""
_LONGEST_TABLE = 64
"""Items of an integer array that is searched for a view's strides."""


class Repacked(NamedTuple):
    """A view with gaps. Axes of length 1 are left out, as their strides mean nothing."""

    array: Array
    strides: tuple[int, ...]  # of every axis, in bytes, in the notebook

    def real(self, unit: int) -> list[float]:
        return [stride / unit for stride, length in zip(self.strides, self.array.shape, strict=True) if length > 1]

    def packed(self, unit: int) -> list[float]:
        shape, itemsize = self.array.shape, self.array.dtype.itemsize
        return [itemsize * math.prod(shape[axis + 1 :]) / unit for axis, length in enumerate(shape) if length > 1]

    def describe(self) -> str:
        real, packed = (
            ", ".join(f"{each:.12g}" for each in strides(self.array.dtype.itemsize))
            for strides in (self.real, self.packed)
        )
        return (
            f"{self.array.name} is a view with strides ({real}), in elements, "
            f"and the kernel receives a packed copy with strides ({packed})"
        )

    @property
    def remedy(self) -> str:
        return (
            f"make {self.array.name} contiguous before you read its strides (np.ascontiguousarray, or .contiguous() "
            "in PyTorch), or pass the array that it is a view of"
        )


class _Number(NamedTuple):
    name: str  # of the parameter
    text: str  # what the user wrote for it
    value: int
    multiplies: bool  # whether the kernel multiplies an index of the view by it

    @property
    def named_as_stride(self) -> bool:
        return bool(_NAMED_AS_STRIDE.search(self.name) or _NAMED_AS_STRIDE.search(self.text))


@rule("view-repacked")
def strides_suit_the_copy(job: Job, regions: Sequence[Region]) -> Iterator[Finding]:
    """A view with gaps reaches the kernel as a packed copy, so a kernel that steps by the view's own strides is wrong.

    The kernel is taken to do so if it multiplies an index by an argument that is one of those strides, and that
    is no stride of the packed copy; or if it is given all of them, in order.

    Setup:
        image = np.arange(64, dtype=np.float32).reshape(8, 8)
        left, column = image[:, :4], np.zeros(4, np.float32)
    Wrong:
        %%cuda_launch --grid 1 --block 4 --args (left, left.strides[0] // 4, column)
        __global__ void first(const float* x, int stride, float* y) { y[threadIdx.x] = x[threadIdx.x * stride]; }
    Right:
        left = np.ascontiguousarray(left)
        %%cuda_launch --grid 1 --block 4 --args (left, left.strides[0] // 4, column)
        __global__ void first(const float* x, int stride, float* y) { y[threadIdx.x] = x[threadIdx.x * stride]; }
    """
    views = _repacked(job, regions)
    for launch in _examined(job) if views else ():
        for at, (target, _), _ in launch.relocations:
            if (
                isinstance(target, int)
                and target in views
                and (given := _given(job, regions, launch, at, views[target]))
            ):
                yield Finding(
                    f"{launch.configuration.kernel.name} is given the strides that {views[target].array.name} has in "
                    f"the notebook ({given}), but {views[target].describe()}",
                    views[target].remedy,
                    launch.configuration.site.span,
                )
                return


def mentioning_strides(found: Iterable[Diagnostic], job: Job, regions: Sequence[Region]) -> Iterator[Diagnostic]:
    """A kernel that has a view's strides written into its code most often overruns the packed copy. Say why."""
    for diagnostic in found:
        views = _repacked(job, regions).values() if diagnostic.code == "out-of-bounds" else ()
        named = (each for each in views if re.search(rf"(?<!\w){re.escape(each.array.name)}(?!\w)", diagnostic.message))
        view = next(named, None)
        yield replace(diagnostic, help=f"{view.describe()}\n{diagnostic.help}") if view else diagnostic


def _repacked(job: Job, regions: Sequence[Region]) -> dict[int, Repacked]:
    views = {}
    for index, array in enumerate(job.arrays if regions else ()):
        region = None if array.region is None else regions[array.region]
        if isinstance(region, DeviceRegion) and region.strides:
            views[index] = Repacked(array, region.strides)
        elif isinstance(region, HostRegion) and not region.data.flags.c_contiguous:
            views[index] = Repacked(array, region.data.strides)
    return views


def _examined(job: Job) -> Iterator[Launch]:
    by_place: dict[object, dict[Launch, None]] = {}
    for launch in job.launches:
        alike = by_place.setdefault((launch.configuration.kernel.symbol, launch.configuration.site.span), {})
        if len(alike) < _MOST_LAUNCHES:
            alike[launch] = None
    return itertools.chain.from_iterable(by_place.values())


def _given(job: Job, regions: Sequence[Region], launch: Launch, at: int, view: Repacked) -> str:
    """What gives the kernel the real strides of the view that is passed `at` that offset; empty if nothing does."""
    kernel = launch.configuration.kernel
    fields = parameter_fields(kernel)
    pointer = fields[at].type if at in fields else None
    if not isinstance(pointer, Pointer) or any(each.name == f"{fields[at].name}.itemsize" for each in fields.values()):
        return ""  # a Numba kernel's array carries the strides of the copy
    factors = multipliers(job.build.ptx, kernel)
    numbers = []
    for offset, (name, kind) in fields.items():
        if isinstance(kind, Scalar) and kind.kind in ("int", "uint"):
            value = int.from_bytes(launch.parameters[offset:][: kind.size], "little", signed=True)
            texts = zip(kernel.parameters, launch.configuration.site.arguments, strict=False)
            text = next((written.text for parameter, written in texts if parameter.offset == offset), "")
            known = factors is not None and at in factors
            numbers.append(_Number(name, text, value, not known or offset in (factors or {})[at]))
    itemsize = view.array.dtype.itemsize
    for unit in dict.fromkeys((itemsize, (pointer.target and pointer.target.size) or 1, 1)):
        if found := _real_stride(view, unit, numbers) or _all_strides(view, unit, numbers):
            return ", ".join(f"{each.name or each.text} = {each.value}" for each in found)
        for name, table in _tables(job, regions, launch):
            if _lists(table, view, unit):
                return f"in {name}"
    return ""


def _real_stride(view: Repacked, unit: int, numbers: Sequence[_Number]) -> list[_Number]:
    """The arguments that are a stride of the view, and that a kernel which indexes the copy has no use for."""
    real, packed, shape = view.real(unit), view.packed(unit), view.array.shape
    used = {each.value for each in numbers if each.multiplies}
    if any(ours in used and ours not in real and theirs not in used for theirs, ours in zip(real, packed, strict=True)):
        return []  # it steps along some axis as the copy needs
    # As in (batch * heads + head) * width; and a 1-D view may be read as rows, whose length is seldom in bytes.
    sizes = {math.prod(shape[start:end]) for start, end in itertools.combinations(range(1, len(shape) + 1), 2)}
    sizes |= {
        each for each in used if unit != view.array.dtype.itemsize and len(real) == 1 and each and not shape[0] % each
    }
    moved = {theirs for theirs, ours in zip(real, packed, strict=True) if theirs != ours} - {0}
    asks = re.compile(rf"(?<![\w.]){re.escape(view.array.name)}\.stride")

    def is_real(number: _Number) -> bool:
        if number.value in packed:
            return bool(asks.search(number.text))
        return number.named_as_stride if number.value in sizes else number.multiplies or bool(asks.search(number.text))

    return [each for each in numbers if each.value in moved and (each.multiplies or not used) and is_real(each)]


def _all_strides(view: Repacked, unit: int, numbers: Sequence[_Number]) -> list[_Number]:
    """The order tells where the values cannot, as for a square matrix's transpose: (1, n) and not (n, 1)."""
    named = [each for each in numbers if each.named_as_stride]
    used = [each for each in numbers if each.multiplies]
    real, packed = view.real(unit), view.packed(unit)
    if real[-1] == packed[-1]:  # a last stride of one element is often left out
        real, packed = real[:-1], packed[:-1]
    for candidates in (used, [each for each in named if "[" in each.name]):  # a loop may index an array of strides
        values = [each.value for each in candidates]
        if len(real) > 1 and (start := _find(values, real)) is not None and _find(values, packed) is None:
            return candidates[start : start + len(real)]
    return []


def _tables(job: Job, regions: Sequence[Region], launch: Launch) -> Iterator[tuple[str, list[int]]]:
    """The short lists of integers that the launch can read: in host arrays, and in variables that cells set."""
    sources = [address.target for _, address, _ in launch.relocations]
    steps = job.steps if job.build.variables else ()
    sources += [step.source.target for step in steps if type(step) is Copy and isinstance(step.destination.target, str)]
    overwritten = {step.destination.target for step in steps if isinstance(step, Copy | Write)}
    kept = (each for each in job.kept if each.variable.symbol not in overwritten)
    held = [(each.variable.name, each.contents.data) for each in kept if each.contents]
    for name, data in (*held, *(("a variable that the cell sets", step.data) for step in steps if type(step) is Write)):
        for kind in (np.int32, np.int64) if len(data) <= 8 * _LONGEST_TABLE else ():
            yield name, np.frombuffer(data, kind, len(data) // kind().itemsize).tolist()
    for array in (job.arrays[index] for index in dict.fromkeys(sources) if isinstance(index, int)):
        region = None if array.region is None else regions[array.region]
        is_short = array.dtype.kind in "iu" and math.prod(array.shape) <= _LONGEST_TABLE
        if is_short and isinstance(region, HostRegion) and region.nbytes == array.nbytes:
            yield array.name, np.frombuffer(region.data.tobytes(), array.dtype).tolist()


def _lists(table: list[int], view: Repacked, unit: int) -> bool:
    """Whether `table` is the view's strides, alone or beside its shape. Other data may hold those numbers by chance."""
    strides, shape = [stride / unit for stride in view.strides], list(view.array.shape)
    while table and table[-1] == 0 and len(table) > len(strides):  # the unused end of a fixed array
        table = table[:-1]
    return table in ([*shape, *strides], [*strides, *shape]) or (table == strides != shape and len(strides) > 1)


def _find(values: Sequence[float], run: Sequence[float]) -> int | None:
    return next((start for start in range(len(values)) if list(values[start : start + len(run)]) == list(run)), None)
