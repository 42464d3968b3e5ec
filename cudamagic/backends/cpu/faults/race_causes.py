"""Help for races that no atomic or barrier would mend: a wrong index, or a CUB primitive built for another block."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cudamagic.backends.cpu.faults.naming import Target
from cudamagic.devices.architectures import WARP_SIZE
from cudamagic.diagnostics import Diagnostic, Span
from cudamagic.model.launch import Configuration
from cudamagic.ptx.analysis.footprint import Access, Footprint
from cudamagic.ptx.syntax import Location
from cudamagic.ptx.uses import is_strong

_AXES = [f"{name}.{axis}" for name in ("threadIdx", "blockIdx") for axis in "xyz"]
_BLOCK_PRIMITIVE = re.compile(r"\b(Block(?:Reduce|Scan|Load|Store|Exchange|RadixSort|Histogram))\s*<([^<>;]+)>")
# The default algorithms of those that take the block's y straight after the algorithm.
_ALGORITHMS = {"BlockReduce": "cub::BLOCK_REDUCE_WARP_REDUCTIONS", "BlockScan": "cub::BLOCK_SCAN_RAKING"}
_MENDED_BY_SHAPE = ("race", "unwritten-shared", "out-of-bounds")


def accesses_at(footprint: Footprint, span: Span | None, arrays: Sequence[object]) -> list[Access]:
    """Those that one line makes to one of `arrays`."""

    def is_there(location: Location | None) -> bool:
        return bool(location and span and (location.line == span.line or is_there(location.inlined_at)))

    return [each for each in footprint.accesses if each.array in arrays and is_there(each.instruction.location)]


def one_warp(accesses: Sequence[Access], configuration: Configuration) -> str:
    """The help for a line that only the first warp of a larger block reaches, where a barrier would be divergent."""
    size = configuration.block.size
    if size <= WARP_SIZE or not accesses or any((each.threads % size).max() >= WARP_SIZE for each in accesses):
        return ""
    return (
        "only one warp takes part, and its threads do not keep in step: put __syncwarp() after each round, "
        "outside the if, and between a round's reads and its writes if they meet"
    )


def wrong_index(accesses: Sequence[Access], target: Target, configuration: Configuration, *, updates: bool) -> str:
    """The help for threads that write the same element, though the array has room for each to have its own."""
    stores = [each for each in accesses if each.writes and not is_strong(each.instruction)]
    if not stores or not target.element:
        return ""
    block, grid = configuration.block, configuration.grid
    is_per_block = target.space != "global"
    pairs = np.unique(np.concatenate([np.stack((each.threads, each.offsets), 1) for each in stores]), axis=0)
    pairs = pairs[pairs[:, 0] < block.size] if is_per_block else pairs
    blocks = len(np.unique(pairs[:, 0] // block.size))
    wanted = len(pairs) * (1 if is_per_block else grid.size / max(blocks, 1))
    # Guards thin out the edge blocks, so a count that is scaled up from a sample of the grid is rough.
    is_rough = blocks < grid.size and not is_per_block
    collides = len(np.unique(pairs[:, 1])) < len(pairs)
    steps = _steps(stores, (*block, *((1, 1, 1) if is_per_block else grid)), target.element)
    own = np.diff(pairs[pairs[:, 0] == pairs[:1, 0].sum(), 1]) // target.element
    is_global_index = steps.get("threadIdx.x") == 1 and steps.get("blockIdx.x") == block.x
    if collides and is_global_index and len(own) and set(own) in ({block.x}, {grid.x}):
        return (
            f"each thread's loop steps by {own[0]}, which is less than the grid's {grid.x * block.x} threads, "
            "so it reaches the elements of others: step by gridDim.x * blockDim.x"
        )
    if not collides or wanted > target.nbytes / target.element * (1 + is_rough):
        return ""
    moving = {axis: step for axis, step in steps.items() if step}
    if not moving or (updates and not any(axis.startswith("thread") for axis in moving)):
        return ""  # a sum for the grid, or for each block, in an array that is larger than it need be
    room = f"{target.title} has room for each thread to write its own elements"
    if missing := [axis for axis in steps if axis not in moving]:
        axis = missing[0][-1]
        whole = f": use blockIdx.{axis} * blockDim.{axis} + threadIdx.{axis}" * (not is_per_block)
        return f"{room}, but the index does not depend on {missing[0]}{whole}"
    if len(target.rows) == 1:
        rows, columns = target.nbytes // target.element // target.rows[0], target.rows[0]
        exchanged = f"; if its axes are exchanged, declare it {target.name}[{columns}][{rows}]" * (rows != columns)
        return (
            f"a row of {target.title} has {columns} elements, and a larger second index is in the next row{exchanged}"
        )
    return f"{room}, but a stride in the index is too small: {_short_stride(moving, configuration)}"


def _steps(stores: Sequence[Access], sizes: Sequence[int], element: int) -> dict[str, int]:
    """By how many elements the index grows along each axis on which the writing threads differ."""
    widest = max(stores, key=lambda each: len(each.threads))
    places = dict(zip(widest.threads.tolist(), widest.offsets.tolist(), strict=True))
    steps = {}
    for axis, size in enumerate(sizes):
        unit = math.prod(sizes[:axis])
        pairs = ((at, places.get(thread + unit)) for thread, at in places.items() if thread // unit % size < size - 1)
        if differences := [next_ - at for at, next_ in pairs if next_ is not None]:
            steps[_AXES[axis]] = max(differences, key=abs) // element
    return steps


def _short_stride(steps: dict[str, int], configuration: Configuration) -> str:
    for axis, size in zip("xyz", configuration.block, strict=True):
        by_thread, by_block = steps.get(f"threadIdx.{axis}"), steps.get(f"blockIdx.{axis}")
        if by_thread and by_block and abs(by_block) < abs(by_thread) * size:
            return (
                f"it grows by {by_block} from one block to the next, and a block's threads cover {by_thread * size}; "
                f"use blockIdx.{axis} * blockDim.{axis} + threadIdx.{axis}"
            )
    growth = " and ".join(f"{step} with {axis}" for axis, step in steps.items() if axis.startswith("thread"))
    return f"{f'it grows by {growth}; ' * bool(growth)}multiply the row by the number of columns: row * width + column"


def with_block_primitive(found: Diagnostic, configuration: Configuration) -> Diagnostic:
    """Replaces the help of a finding in the storage of a CUB primitive that was not told the launch's block."""
    kernel, block = configuration.kernel, configuration.block
    storage = "|".join(each.name for each in kernel.shared_variables if "Storage" in each.type.name or each.dynamic)
    if found.code not in _MENDED_BY_SHAPE or not storage or not re.search(rf"\b({storage})\b", found.message):
        return found
    for primitive in _BLOCK_PRIMITIVE.finditer(kernel.definition.text):
        name, (element, *given) = primitive[1], [each.strip() for each in primitive[2].split(",")]
        told = [each for each in given if "BLOCK_" not in each or "::" not in each]
        if not told or (len(told) > 1 and name in _ALGORITHMS and not all(map(str.isdecimal, told))):
            continue
        shape = told if name in _ALGORITHMS else told[:1]
        if shape == [str(size) for size in block.axes] or (len(block.axes) == 1 and not told[0].isdecimal()):
            continue
        advice = f"give it {block.x} as BLOCK_DIM_X, {block.y} as BLOCK_DIM_Y and {block.z} as BLOCK_DIM_Z"
        if name in _ALGORITHMS:
            further = [_ALGORITHMS[name], *block.axes[1:]] if block.axes[1:] else []
            advice = f"write cub::{name}<{', '.join(map(str, (element, block.x, *further)))}>"
        sizes = " x ".join(map(str, block.axes))
        return replace(found, help=f"{primitive[0]} is built for another block than the launch's {sizes}: {advice}")
    return found
