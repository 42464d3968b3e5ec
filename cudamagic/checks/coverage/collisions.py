"""Finds an index that sends several threads to one element, or skips elements, so that others are never written.

Threads that store the same value do not race, so this needs a check of its own.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from cudamagic.backends.cpu.faults.lost_work import Tally, elements_never_written, tally
from cudamagic.checks import wording
from cudamagic.checks.coverage.accesses import Access, Analysis
from cudamagic.checks.coverage.polynomials import INDICES, Numbers, Polynomial
from cudamagic.checks.coverage.reach import guards_of, linear_form, offset_in
from cudamagic.diagnostics import Diagnostic
from cudamagic.model.launch import Configuration, Dim3

_MOST_THREADS = 1 << 24
Column = np.ndarray[Any, Any]


class Collision(NamedTuple):
    array: int  # the offset of its pointer in the parameters
    store: Access
    tally: Tally
    factors: Mapping[str, int]  # by how much the store's index grows with each of `INDICES`


@functools.lru_cache(maxsize=1024)
def find_collision(
    analysis: Analysis, grid: Dim3, block: Dim3, parameters: bytes, lengths: tuple[tuple[int, int], ...]
) -> Collision | None:
    """`lengths` are the elements behind each pointer argument. All stores to an array must be understood."""
    numbers = Numbers(grid, block, parameters)
    for array, length in lengths if grid.size * block.size <= _MOST_THREADS else ():
        stores = [each for each in analysis.accesses if each.stores and each.array == array]
        if not (stores and all(_is_plain(each, numbers) for each in stores)):
            continue
        skips = any(_axis_with_grid_size(each.address) for each in stores)
        if not (skips or any(_may_collide(each, numbers) for each in stores)):
            continue
        size = analysis.element_bytes(array)
        elements = np.concatenate([_elements(each, numbers, size) for each in stores])
        if not len(elements) or elements.min() < 0 or elements.max() >= length:
            continue
        counted = tally(elements, length)
        # The same stores would have about filled the array, had they not met.
        would_fill = length / 2 < len(elements) < length + block.size * max(each.width or 0 for each in stores) / size
        has_gaps = skips and counted.first_unwritten < elements.max()
        if counted.unwritten and (has_gaps if counted.first_repeated is None else would_fill):
            factors = {index: step // size for index, step in _factors(stores[0], numbers).items()}
            return Collision(array, stores[0], counted, factors)
    return None


def _factors(store: Access, numbers: Numbers) -> dict[str, int]:
    """In bytes, for each index that takes several values."""
    linear = linear_form(store.address, numbers)
    return {index: linear[0][index] for index in sorted(INDICES) if linear and _count(index, numbers) > 1}


def _count(index: str, numbers: Numbers) -> int:
    return numbers.built_in[index.replace("%", "%n")]


def _is_plain(store: Access, numbers: Numbers) -> bool:
    """All threads of a block may well store its one result, so the address must depend on the thread."""
    values = (store.address, *(each.value for each in store.conditions))
    if store.is_atomic or store.looping or not store.width or not all(linear_form(each, numbers) for each in values):
        return False
    return all(step for index, step in _factors(store, numbers).items() if index.startswith("%tid"))


def _may_collide(store: Access, numbers: Numbers) -> bool:
    """Not if each stride exceeds all that the smaller ones span, as in `row * width + column` under its guards."""
    factors, axes = _factors(store, numbers), []
    for guard in guards_of(store, numbers):
        if not guard.overlap and (steps := [abs(factors.pop(each)) for each in guard.indices if each in factors]):
            axes.append((min(steps), guard.reached))
    span = 0
    for step, count in sorted([*axes, *((abs(step), _count(index, numbers)) for index, step in factors.items())]):
        if step <= span:
            return True
        span += step * (count - 1)
    return False


def _elements(store: Access, numbers: Numbers, size: int) -> Column:
    """The elements that it writes, once for each thread that writes them."""
    names = sorted(INDICES)
    counts = [_count(each, numbers) for each in names]
    indices = dict(zip(names, np.indices(counts, sparse=True), strict=True))

    def evaluated(value: Polynomial) -> Column:
        linear = linear_form(value, numbers)
        assert linear
        varying = sum(step * indices[index] for index, step in linear[0].items() if step)
        return np.broadcast_to(varying + offset_in(store.array, linear[1], numbers), counts)

    passes = np.ones(counts, bool)
    for condition in store.conditions:
        passes &= {"<": np.less, "==": np.equal, "!=": np.not_equal}[condition.relation](evaluated(condition.value), 0)
    firsts = evaluated(store.address)[passes] // size
    return np.ravel(np.add.outer(firsts, np.arange(max((store.width or 0) // size, 1))))


def _axis_with_grid_size(address: Polynomial) -> str:
    """The axis, if any, of a `blockIdx.x * gridDim.x + threadIdx.x`."""
    products: Sequence[set[str]] = [{atom.name for atom in product} for product, _ in address.terms]
    confused = (
        axis for axis in wording.AXES if any({f"%ctaid.{axis}", f"%nctaid.{axis}"} <= each for each in products)
    )
    return next((axis for axis in confused if f"%tid.{axis}" in address.sources), "")


def diagnose_collision(configuration: Configuration, found: Collision, analysis: Analysis) -> list[Diagnostic]:
    kernel, name = configuration.kernel, analysis.fields[found.array].name
    return elements_never_written(
        kernel.name, name, found.tally, _remedy(configuration, found), found.store.span or kernel.span
    )


def _remedy(configuration: Configuration, found: Collision) -> str:
    if axis := _axis_with_grid_size(found.store.address):
        whole = wording.GLOBAL_INDEX.format(axis)
        return f"gridDim.{axis} counts blocks, and blockDim.{axis} the threads of one: use {whole}"
    for axis, threads in zip(wording.AXES, configuration.block, strict=True):
        by_thread, by_block = found.factors.get(f"%tid.{axis}", 1), found.factors.get(f"%ctaid.{axis}")
        if by_block is not None and abs(by_block) < abs(by_thread) * threads:
            return (
                f"the index grows by {by_block} from one block to the next, and a block's threads cover "
                f"{by_thread * threads}: use {wording.GLOBAL_INDEX.format(axis)}"
            )
    return "a row's stride is too small: multiply the row by the number of columns, as in row * width + column"
