"""`--expect`: references taken before the launch, and what can be wrong with a result."""

import re
from collections.abc import Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from cudamagic import phrases
from cudamagic.arguments import argument_rules, expressions
from cudamagic.arguments.views import is_array
from cudamagic.diagnostics import CudaMagicError, Finding, Span, rule
from cudamagic.measure import mismatch_location, tolerance
from cudamagic.measure.earlier_contents import Digest, Leftover, digest
from cudamagic.measure.host_arrays import on_host
from cudamagic.measure.mismatch_patterns import resemblances
from cudamagic.measure.tolerance import Differences, Values
from cudamagic.measure.variants import values_used
from cudamagic.model.options import Expression, Options
from cudamagic.pipeline import flag_rules
from cudamagic.pipeline.state import CellState

STALE_RESULT = "stale-result"
_PART = re.compile(r"([^\[]+)\[(.+)\]")
_KEPT = 8  # references of one array, for different values


class Reference(NamedTuple):
    name: str  # of the array that must come to equal it, or of a part, as in `y[:64]`
    values: Values  # our own copy: the launch may change what it was computed from
    span: Span | None
    digest: Digest  # of the values as they were given
    may_be_part: bool = False  # whether it may be for the array's first elements only, as in a sweep over sizes
    leftover: Leftover | None = None  # for an executor, which gets the array without the notebook's record of it
    part: tuple[Any, ...] | None = None  # the value of the index that `name` ends in

    @property
    def array_name(self) -> str:
        return self.name if self.part is None else self.name.partition("[")[0]

    def within(self, whole: Values) -> Values:
        """A view of its part."""
        return whole if self.part is None else whole[self.part if ... in self.part else (*self.part, ...)]


Target = tuple[int, Reference]
"""An array's index in the cell, and a reference in that array's shape, or for its first elements."""


class References:
    """Those of a cell. One that uses a tuned or swept name is evaluated anew for each of that name's values."""

    def __init__(self, options: Options, namespace: Mapping[str, Any]) -> None:
        self._options, self._namespace = options, namespace
        self._known: dict[str, Reference] = {}

    def given(self, values: Mapping[str, object]) -> list[Reference]:
        found = []
        for name, given in self._options.expect.items():
            used = values_used(given, values)
            key = repr((name, used))
            self._known[key] = self._known.pop(key) if key in self._known else self._evaluated(name, given, used)
            found.append(self._known[key]._replace(part=self._part(name, flag_rules.span_of(given), values)))
        for key in list(self._known)[: -_KEPT * len(found)]:
            del self._known[key]
        return found

    def _part(self, name: str, span: Span | None, values: Mapping[str, object]) -> tuple[Any, ...] | None:
        """None unless the name ends in an index into an array. An item of a list or a dict is a whole array."""
        written = _PART.fullmatch(name)
        if not written or not is_array(self._namespace.get(written[1])):
            return None
        names = {**self._namespace, **values, "index_": np.index_exp}
        try:
            index: tuple[Any, ...] = expressions.evaluate("expect", Expression(f"index_[{written[2]}]", span), names)
            if not all(each is ... or isinstance(each, slice | Integral) for each in index):
                raise IndexError("a part is chosen by whole numbers and slices")
            if not np.broadcast_to(0, np.shape(self._namespace[written[1]]))[index].size:
                raise IndexError("it has no elements, so nothing would be verified")
        except (CudaMagicError, IndexError, TypeError, ValueError) as error:
            problem = f"cannot be compared: {error.__cause__ or error}"
            raise CudaMagicError(expressions.bad_expression("expect", Expression(name, span), problem)) from error
        return index

    def _evaluated(self, name: str, given: Any, used: Mapping[str, object]) -> Reference:
        value = expressions.evaluate("expect", given, {**self._namespace, **used})
        if callable(given) and used:
            try:
                value = given(**used)
            except Exception as error:
                raise CudaMagicError(expressions.bad_expression("expect", given, f"raised {error!r}")) from error
        try:
            values = np.array(on_host(name, value) if is_array(value) else value)
        except ValueError:  # a ragged list
            values = np.array(None)
        if values.dtype.kind in "OSUMm":
            problem = f"gives {argument_rules.describe(value)}, where an array or a number is needed"
            raise CudaMagicError(expressions.bad_expression("expect", given, problem))
        is_swept = bool(used.keys() & self._options.sweep.keys())
        return Reference(name, values, flag_rules.span_of(given), digest(values), may_be_part=is_swept)


def targets(state: CellState, wanted: list[Reference]) -> list[Target]:
    """Two of them may be of one array, under its two names."""
    memory, used = state.memory, state.sealed.used
    found = []
    for reference in wanted:
        if (index := state.array_named(reference.name)) is not None:  # a view was passed under that very name
            reference = reference._replace(part=None)
        else:
            index = state.array_named(reference.array_name)
        if index is None:
            passed = [memory.arrays[each].name for each in used]
            raise CudaMagicError(flag_rules.passed_arrays("--expect", [reference.array_name], passed))
        array = memory.arrays[index]
        shape = reference.within(np.broadcast_to(0, array.shape)).shape
        found.append((index, reference._replace(values=_shaped(reference, shape, array.dtype))))
    return found


def _shaped(reference: Reference, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Values:
    values, given = reference.values, reference.values.shape
    if values.dtype.names == dtype.names:
        lengths = [[length for length in each if length != 1] for each in (given, shape)]
        if values.size == np.prod(shape) and (lengths[0] == lengths[1] or min(map(len, lengths)) <= 1):
            return values.reshape(shape)
        if reference.may_be_part and reference.part is None and given and 0 < values.size < np.prod(shape):
            return values
        if len(given) <= len(shape) and all(a in (1, b) for a, b in zip(given[::-1], shape[::-1], strict=False)):
            return np.broadcast_to(values, shape)
    raise CudaMagicError(incomparable(reference, shape, dtype))


def element(name: str, shape: tuple[int, ...], flat_index: int) -> str:
    """As it is written in Python: `c[3, 6]`."""
    return f"{name}[{', '.join(map(str, np.unravel_index(flat_index, shape)))}]" if shape else name


@rule("wrong-result")
def wrong_result(
    got: Values, reference: Reference, found: Differences, before: Values, *, unwritten: bool
) -> Iterator[Finding]:
    """`--expect NAME=EXPR` fails the cell if the array does not end up equal to the reference.

    Integers must be equal. Floating types may differ by rounding, and `--rtol` and `--atol` say by how much.
    Rounding explains neither two different whole numbers, nor an element that no thread wrote.
    The arrays keep what the kernels wrote, for you to look at, and the worst element is explained as by `--why`.

    Setup:
        x = np.arange(100, dtype=np.float32)
        y = np.zeros(100, np.float32)
    Wrong:
        %%cuda_launch --grid 1 --block 100 --expect y=x*x
        __global__ void square(const float* x, float* y) { y[threadIdx.x] = x[threadIdx.x] * 2; }
    Right:
        %%cuda_launch --grid 1 --block 100 --expect y=x*x
        __global__ void square(const float* x, float* y) { y[threadIdx.x] = x[threadIdx.x] * x[threadIdx.x]; }
    """
    name, count = reference.name, int(found.wrong.sum())
    if got.size and found.matched_nans == got.size:
        message = f"{name} and its reference are both NaN throughout, so nothing was verified"
        yield Finding(message, "look for NaN in the inputs", reference.span)
    if not count:
        return
    place = tuple(map(int, np.unravel_index(found.worst, got.shape)))
    ours, theirs = got[place], reference.values[place]
    where = mismatch_location.pattern(found.wrong.reshape(got.shape))
    worst = element(name, got.shape, found.worst)
    message = (
        f"{name} differs from the reference in {count:,} of {got.size:,} elements{where.place and ', ' + where.place}; "
        f"{'the worst is ' if count > 1 else ''}{worst} = {ours!s}, where {theirs!s} is expected"
    )
    wrong = got.reshape(-1)[found.wrong]
    if unwritten:
        remedies = [f"no thread wrote {'it' if count == 1 else 'them'}", where.if_unwritten or where.hint]
        remedies.append(f"if a difference this small does not matter, allow it: --atol {2 * found.largest:.1g}")
    elif wrong.tobytes() == before.reshape(-1)[found.wrong].tobytes():
        kept = "it holds what it" if count == 1 else "they hold what they"
        remedies = [
            f"{kept} held before the launch, so perhaps no thread wrote there",
            where.if_unwritten or where.hint,
        ]
    else:
        remedies = resemblances(name, got, reference.values, before, found.wrong) or [_nans(wrong), where.hint]
    if not unwritten and found.largest < 0.01 * abs(complex(theirs)) and tolerance.default_rtol(got.dtype):
        remedies.append(f"if rounding explains it, allow more: --atol {2 * found.largest:.1g}")
    yield Finding(message, "\n".join(filter(None, remedies)), reference.span)


def _nans(wrong: Values) -> str:
    if nans := int((wrong != wrong).sum()):
        return f"{nans:,} of them {'is' if nans == 1 else 'are'} NaN: look for 0 / 0, or memory that nothing set"
    return ""


@rule(STALE_RESULT, "warning")
def stale_result(reference: Reference, wrong: Values | None, sources: Sequence[str] = ()) -> Iterator[Finding]:
    """The array equals its reference, but only thanks to what it held before the launch, so nothing is verified.

    Most often an earlier run left the right answer there, and an edit since has broken the kernel or its grid.
    `--expect` finds this by running the kernels again on copies, which start as the arrays were before that earlier
    run, or else from zeros. If the old values are meant to stay, add `--allow stale-result`.

    Setup:
        x = np.arange(1, 101, dtype=np.float32)
        y = 2 * x  # as an earlier run left it
    Wrong:
        %%cuda_launch --grid 100//32 --block 32 --expect y=2*x
        __global__ void twice(const float* x, float* y) {
            int i = blockIdx.x * blockDim.x + threadIdx.x;
            if (i < 100) y[i] = 2 * x[i];
        }
    Right:
        %%cuda_launch --size 100 --expect y=2*x
        __global__ void twice(const float* x, float* y) {
            int i = blockIdx.x * blockDim.x + threadIdx.x;
            if (i < 100) y[i] = 2 * x[i];
        }
    """
    name, held = reference.name, phrases.listed(list(sources)) if sources else reference.name
    reset = f"give {held} fresh contents before the launch, and run the cell again"
    if wrong is None:
        message = f"{name} is not verified: it may hold an earlier result, and a run without that did not finish"
        yield Finding(message, reset, reference.span)
        return
    count, where = int(wrong.sum()), mismatch_location.pattern(wrong)
    which = f"{count:,} of {phrases.count(wrong.size, 'element')}{where.place and ', ' + where.place}"
    if count == 1 < wrong.size:
        which = element(name, wrong.shape, int(wrong.argmax()))
    if sources:
        message = f"{name} matches its reference only thanks to what an earlier run left in {held}; "
        message += f"without that, it is wrong in {which}"
    else:
        message = f"{name} matched its reference before the launch, and the launch did not write {which}"
    remedies = [where.if_unwritten, reset, f"if the old values are meant to stay, add --allow {STALE_RESULT}"]
    yield Finding(message, "\n".join(filter(None, remedies)), reference.span)


@rule("expected-nan", "warning")
def expected_nan(reference: Reference, count: int) -> Iterator[Finding]:
    """NaN matches only NaN, and never silently: a NaN in the inputs spoils result and reference alike.

    If they are meant, add `--allow expected-nan`.

    Setup:
        y = np.zeros(4, np.float32)
    Wrong:
        x = np.array([1, 2, np.nan, 4], np.float32)
        %%cuda_launch --grid 1 --block 4 --expect y=2*x
        __global__ void twice(const float* x, float* y) { y[threadIdx.x] = 2 * x[threadIdx.x]; }
    Right:
        x = np.array([1, 2, 3, 4], np.float32)
        %%cuda_launch --grid 1 --block 4 --expect y=2*x
        __global__ void twice(const float* x, float* y) { y[threadIdx.x] = 2 * x[threadIdx.x]; }
    """
    if count:
        yield Finding(
            f"{reference.name} and its reference are both NaN in {count:,} of {reference.values.size:,} elements",
            "look for NaN in the inputs, or add --allow expected-nan if they are meant",
            reference.span,
        )


@rule("incomparable-reference")
def incomparable(reference: Reference, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Iterator[Finding]:
    """A reference has its array's shape, or broadcasts to it. Either of the two may also be flat.

    Setup:
        y = np.zeros((4, 8), np.float32)
    Wrong:
        %%cuda_launch --grid 1 --block 32 --expect y=np.ones((8,4))
        __global__ void fill(float* y) { y[threadIdx.x] = 1; }
    Right:
        %%cuda_launch --grid 1 --block 32 --expect y=np.ones((4,8))
        __global__ void fill(float* y) { y[threadIdx.x] = 1; }
    """
    name, values = reference.name, reference.values
    if values.dtype.names != dtype.names:
        yield Finding(f"{name} holds {dtype}, but its reference holds {values.dtype}", "", reference.span)
    else:
        remedy = "transpose the reference, with .T" if values.shape == shape[::-1] else ""
        yield Finding(f"{name} has shape {shape}, but its reference has shape {values.shape}", remedy, reference.span)
