"""Reads `--trace` and `--why`, and holds them to the cell's launches and arrays."""

import ast
import math
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cudamagic import phrases
from cudamagic.arguments import expressions
from cudamagic.diagnostics import CudaMagicError, Diagnostic, Finding, errors, refuse, rule
from cudamagic.model.job import Array, DeviceRegion, Job
from cudamagic.model.launch import Dim3
from cudamagic.model.options import Expression
from cudamagic.model.report import LaunchReport
from cudamagic.model.traces import ElementChoice, ThreadChoice, Trace, linear_index
from cudamagic.model.waivers import SURVIVABLE
from cudamagic.pipeline import flag_rules, reporting
from cudamagic.pipeline.state import CellState
from cudamagic.runtime.process import client

MOST_THREADS = 32
WHY_SECONDS = 60.0
"""For the replays of `--why`, unless `--timeout` gives another limit."""


def applied(state: CellState, job: Job) -> Job:
    """`job` with what the two flags ask for. Raises `CudaMagicError` if they name what it does not have."""
    threads = chosen_threads(state.options.trace, state.namespace)
    if threads and not job.is_open:
        refuse(thread_exists(threads, reporting.launches(state)))
    return replace(job, traces=threads, why=_chosen_element(state, job.arrays) if job.steps else None)


def complete(state: CellState, job: Job) -> None:
    """After `job` has run: gives the explained element its value, and reports any thread that was not traced."""
    if (why := state.outcome.why) and job.why:
        array, view = job.arrays[job.why.array], state.memory.views[job.why.array]
        region = state.sealed.regions[array.region or 0]
        values = client.fetch(region, array) if isinstance(region, DeviceRegion) else view.data
        state.outcome = replace(state.outcome, why=replace(why, value=values[why.index].copy()))
    if job.traces:
        found = missing_traces(job.traces, reporting.launches(state), state.outcome.traces)
        state.diagnostics += found
        refuse(found)


@rule("nothing-to-explain", "note")
def nothing_to_explain(state: CellState) -> Iterator[Finding]:
    """`--why` explains a result of the cell, and there is none if the cell fails or runs no kernel.

    `--trace` works up to a fault. With `--check-only`, neither it nor `--profile` nor `--map` has anything to show.

    Setup:
        x = np.ones(32, np.float32)
    Wrong:
        %%cuda_launch --grid 1 --block 32 --why x[3] --check-only
        __global__ void twice(float* x) { x[threadIdx.x] *= 2; }
    Right:
        %%cuda_launch --grid 1 --block 32 --why x[3]
        __global__ void twice(float* x) { x[threadIdx.x] *= 2; }
    """
    options, failures = state.options, errors(state.outcome.diagnostics)
    if options.check_only and not errors(state.diagnostics):
        if flags := [f"--{flag}" for flag in ("why", "trace", "profile", "map") if getattr(options, flag)]:
            message = f"--check-only runs no kernel, so there is nothing for {phrases.listed(flags)} to show"
            yield Finding(message, "remove --check-only; a small grid keeps the run short")
    elif options.why is not None and failures and not state.outcome.why:
        code = failures[0].code
        help = "mend that error first; --trace (BLOCK, THREAD) shows what one thread did up to it"
        if code in SURVIVABLE:
            help = f"mend that error first, or add --allow {code} to explain what this run computes in spite of it"
        yield Finding(f"--why has no result to explain, since the run ended at the error {code}", help)


def missing_traces(
    choices: Sequence[ThreadChoice], launches: Sequence[LaunchReport], traces: Sequence[Trace]
) -> list[Diagnostic]:
    """For a run that succeeded."""
    return thread_exists(choices, launches) or (not_traced(choices[0]) if choices and launches and not traces else [])


def chosen_threads(given: Any, namespace: Mapping[str, Any]) -> tuple[ThreadChoice, ...]:
    """`given` is a (block, thread) pair or an expression for one, or a list of either."""
    if given is None:
        return ()
    value = expressions.evaluate("trace", given, namespace)
    if isinstance(value, list) and all(isinstance(each, tuple | list | Expression) for each in value):
        found = tuple(choice for each in value for choice in _threads(each, given, namespace))
    elif isinstance(value, tuple | list) and len(value) == 2 and None not in (pair := [*map(_position, value)]):
        found = (ThreadChoice(pair[0] or 0, pair[1] or 0, flag_rules.span_of(given)),)
    else:
        remedy = "give a block and a thread, each a whole number or (x, y, z): --trace (0, 5), --trace ((1, 0), (2, 3))"
        raise CudaMagicError(expressions.bad_expression("trace", given, "is no (BLOCK, THREAD) pair", remedy))
    if len(found) > MOST_THREADS:
        message = f"--trace names {len(found):,} threads, but at most {MOST_THREADS} can be traced at once"
        refuse(flag_rules.flag_does_not_apply(message, "name fewer; a trace also has the values of its warp's lanes"))
    return found


def _threads(item: Any, whole: Any, namespace: Mapping[str, Any]) -> tuple[ThreadChoice, ...]:
    """Those of one item of a list, with the place on the magic line that the list came from."""
    found = chosen_threads(item, namespace)
    return tuple(each._replace(span=each.span or flag_rules.span_of(whole)) for each in found)


def _position(value: Any) -> int | tuple[int, ...] | None:
    if isinstance(value, tuple | list):
        return _whole_numbers(value) if 1 <= len(value) <= 3 else None
    numbers = _whole_numbers([value])
    return numbers[0] if numbers else None


def _whole_numbers(values: Iterable[Any]) -> tuple[int, ...] | None:
    try:
        return tuple(map(operator.index, values))
    except TypeError:
        return None


@rule("no-such-thread")
def thread_exists(choices: Sequence[ThreadChoice], launches: Sequence[LaunchReport]) -> Iterator[Finding]:
    """`--trace (BLOCK, THREAD)` takes a `blockIdx` and a `threadIdx`, which one of the cell's launches must have.

    Each is `(x, y, z)`, `(x, y)`, or one number that counts along x first. All of them start at 0.

    Setup:
        x = np.ones(64, np.float32)
    Wrong:
        %%cuda_launch --grid 2 --block 32 --trace (0, 40)
        __global__ void twice(float* x) { x[blockIdx.x * blockDim.x + threadIdx.x] *= 2; }
    Right:
        %%cuda_launch --grid 2 --block 32 --trace (1, 8)
        __global__ void twice(float* x) { x[blockIdx.x * blockDim.x + threadIdx.x] *= 2; }
    """
    shapes = list(dict.fromkeys((each.kernel, each.grid, each.block) for each in launches)) if choices else []
    for choice in choices if shapes else ():
        if any(choice.within(grid, block) for _, grid, block in shapes):
            continue
        kernel, grid, block = max(shapes, key=lambda shape: shape[1].size * shape[2].size)
        lacks_block = linear_index(choice.block, grid) is None
        missing = f"block {choice.block}" if lacks_block else f"thread {choice.thread}"
        launch = f"the {'largest ' * (len(shapes) > 1)}launch, of {kernel},"
        remedy = "the block comes first, and then the thread within it"
        if not lacks_block and isinstance(choice.thread, int) and choice.block == 0 < choice.thread:
            in_grid = divmod(choice.thread, block.size)
            remedy += f"; thread {choice.thread} of the whole grid is --trace {in_grid}" * (in_grid[0] < grid.size)
        message = f"--trace asks for {missing}, but {launch} has blocks {_range(grid)}, each of threads {_range(block)}"
        yield Finding(message, remedy, choice.span)


def _range(sizes: Dim3) -> str:
    last = tuple(length - 1 for length in sizes.axes)
    return f"0 to {last[0]}" if len(last) == 1 else f"{(0,) * len(last)} to {last}"


@rule("not-traced", "warning")
def not_traced(choice: ThreadChoice) -> Iterator[Finding]:
    """A trace comes from a replay on the CPU engine, so there is none of a kernel that only a GPU can run.

    With `--device cpu`, the cell says what in the kernel the CPU engine lacks.
    """
    message = f"thread {choice.thread} of block {choice.block} was not traced, since the CPU engine could not run it"
    yield Finding(message, "--device cpu says why", choice.span)


def _chosen_element(state: CellState, arrays: Sequence[Array]) -> ElementChoice | None:
    """The element that `--why` names. `arrays` are the job's."""
    if (given := state.options.why) is None:
        return None
    name, index = _name_and_index(given, state.namespace)
    number = state.array_named(name)
    if number is None or arrays[number].region is None:
        names = [arrays[each].name for each in state.sealed.used if arrays[each].region is not None]
        raise CudaMagicError(flag_rules.passed_arrays("--why", [name], names))
    shape = arrays[number].shape
    if len(index) == 1 != len(shape):  # as a kernel indexes it
        refuse(element_exists(name, index, (math.prod(shape),), given))
        index = tuple(map(int, np.unravel_index(index[0] % math.prod(shape), shape)))
    elif not index and math.prod(shape) == 1:
        index = (0,) * len(shape)
    refuse(element_exists(name, index, shape, given))
    place = tuple(at % length for at, length in zip(index, shape, strict=True))
    return element_choice(state, number, place, state.options.timeout or WHY_SECONDS)


def element_choice(state: CellState, array: int, place: tuple[int, ...], seconds: float) -> ElementChoice:
    may_race = state.options.sanitize is False or "race" in state.waivers.codes
    return ElementChoice(array, place, seconds, may_race)


def _name_and_index(given: Any, namespace: Mapping[str, Any]) -> tuple[str, tuple[int, ...]]:
    """Of `c[3, 6]` or `c[3][6]`, whose indices may be any Python, or of a pair such as `("c", (3, 6))`."""
    value = Expression(given) if isinstance(given, str) else given
    if isinstance(value, Expression):
        value = _subscripted(value, namespace) or expressions.evaluate("why", value, namespace)
    if isinstance(value, tuple | list) and len(value) == 2 and isinstance(value[0], str):
        index = _whole_numbers(value[1] if isinstance(value[1], tuple | list) else value[1:])
        if index is not None:
            return value[0], index
    example = "--why c[3, 6]" if isinstance(given, Expression) else 'why=("c", (3, 6))'
    remedy = f"give an array's name and a whole number for each axis, as in {example}"
    raise CudaMagicError(expressions.bad_expression("why", given, "names no single element", remedy))


def _subscripted(given: Expression, namespace: Mapping[str, Any]) -> tuple[str, list[Any]] | None:
    """The name before any brackets, and the values of the indices. None for any other expression."""
    try:
        node = expressions.syntax_tree(given)
    except SyntaxError:
        return None
    index: list[Any] = []
    while isinstance(node, ast.Subscript):
        parts = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        if any(isinstance(part, ast.Slice) for part in parts):
            return "", [None]
        value = expressions.evaluate("why", Expression(ast.unparse(node.slice), given.span), namespace)
        index[:0], node = value if isinstance(value, tuple) else [value], node.value
    return (ast.unparse(node), index) if isinstance(node, ast.Name | ast.Attribute) else None


@rule("no-such-element")
def element_exists(name: str, index: tuple[int, ...], shape: tuple[int, ...], given: object) -> Iterator[Finding]:
    """`--why` takes one element of an array: an index for each axis, or one index that counts row by row.

    As in Python, indices start at 0, and -1 is the last.

    Setup:
        x = np.ones((4, 8), np.float32)
    Wrong:
        %%cuda_launch --grid 4 --block 8 --why x[4, 8]
        __global__ void twice(float* x) { x[blockIdx.x * blockDim.x + threadIdx.x] *= 2; }
    Right:
        %%cuda_launch --grid 4 --block 8 --why x[3, 7]
        __global__ void twice(float* x) { x[blockIdx.x * blockDim.x + threadIdx.x] *= 2; }
    """
    if len(index) == len(shape) and all(-length <= at < length for at, length in zip(index, shape, strict=True)):
        return
    asked = f"{name}{list(index)}" if index else f"all of {name}"
    has = f"its elements are {name}{[0] * len(shape)} to {name}{[length - 1 for length in shape]}"
    remedy = "" if len(index) == len(shape) else f"give {phrases.count(len(shape), 'number')} in the brackets"
    yield Finding(
        f"--why asks for {asked}, but {has if all(shape) else f'{name} is empty'}", remedy, flag_rules.span_of(given)
    )
