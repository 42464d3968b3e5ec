"""The rules about arguments, for launches by flags and in statements alike."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from cudamagic import phrases
from cudamagic.arguments import layouts, numbers
from cudamagic.arguments.textures import is_texture_object
from cudamagic.arguments.views import is_array, is_tensor
from cudamagic.diagnostics import Finding, Span, rule
from cudamagic.model.build import Kernel
from cudamagic.model.ctype import CType, FixedArray, Pointer, Scalar, Struct, contains


class Passing(NamedTuple):
    """One value on its way to one parameter."""

    variable: str  # the user's text for the value
    parameter: str  # with the path to a field, if it is one: "view.rows"
    kernel: str
    span: Span | None = None

    def to(self, ctype: CType) -> str:
        return f"parameter {self.parameter} of {self.kernel} is {ctype.name}"


@rule("wrong-element-type")
def wrong_element_type(
    passing: Passing, value: object, dtype: np.dtype[Any], shape: tuple[int, ...], pointer: Pointer
) -> Iterator[Finding]:
    """A kernel reads an array's bytes as the pointer's type says, whatever they hold, so another type gives garbage.

    NumPy makes float64 and int64 unless told otherwise, while most kernels take `float` and `int`. The array
    is not converted for you, because the kernel's results would then land in a copy.

    Setup:
        x = np.linspace(0, 1, 32)
    Wrong:
        %%cuda_launch --grid 1 --block 32
        __global__ void twice(float* x) { x[threadIdx.x] *= 2; }
    Right:
        x = x.astype(np.float32)
        %%cuda_launch --grid 1 --block 32
        __global__ void twice(float* x) { x[threadIdx.x] *= 2; }
    """
    name, target = passing.variable, pointer.target
    vector = layouts.as_vector(target) if target else None
    if vector and vector[0] == dtype:
        message = f"{name} has shape {shape}, but {passing.to(pointer)}, whose elements are {vector[1]} numbers each"
        remedy = f"give it a last axis of {vector[1]}: {name}.reshape(-1, {vector[1]})"
        if len(shape) > 1 and 1 < shape[-1] <= 4:  # RGB for RGBA: reshaping would mix the channels up
            remedy = f"make its last axis {vector[1]} long, or use the vector type that has {shape[-1]} numbers"
        yield Finding(message, remedy, passing.span)
        return
    wanted = vector[0] if vector else layouts.dtype_for(target) if target else None
    message = f"{name} holds {dtype}, but {passing.to(pointer)}"
    if contains(target, Pointer):
        remedy = "an array cannot hold pointers: pass each array by itself, or in a struct by value"
        if isinstance(target, Pointer) and len(shape) == 2:
            remedy = f"a 2-D array is one flat block: declare {target.name} and index it [row * {shape[1]} + column]"
    elif wanted is None:
        remedy = "pass an array of numbers, or a structured array, with that type's layout"
    elif wanted.names is not None:
        if dtype.itemsize != wanted.itemsize:
            message += f", whose elements take {wanted.itemsize} bytes and not {dtype.itemsize}"
        remedy = f"make it with the struct's layout: dtype=np.dtype({layouts.spell_struct(wanted)})"
    else:
        message += f", which needs {wanted}"
        remedy = convert(name, value, wanted)
        if own := layouts.cpp_name(dtype):
            remedy += f"\nor declare the parameter as {'const ' * pointer.const}{own}*"
    yield Finding(message, remedy, passing.span)


def convert(name: str, value: object, wanted: np.dtype[Any]) -> str:
    """The help for an array that should hold `wanted`."""
    return f"convert it: {_assignment(name, _conversion(value, wanted))}"


def _conversion(value: object, wanted: np.dtype[Any]) -> str:
    if is_tensor(value):
        return f".to(torch.{wanted})"
    return ".astype(ml_dtypes.bfloat16)" if wanted.name == "bfloat16" else f".astype(np.{wanted})"


def _assignment(name: str, call: str) -> str:
    return f"{name} = {name}{call}" if name.isidentifier() else f"{name}{call}"


@rule("scalar-does-not-fit")
def scalar_does_not_fit(passing: Passing, number: int | float, ctype: Scalar) -> Iterator[Finding]:
    """A number that its parameter's type cannot hold would arrive as a different number.

    Setup:
        stamps, epoch = np.zeros(32, np.int64), 5_000_000_000
    Wrong:
        %%cuda_launch --grid 1 --block 32
        __global__ void stamp(long long* stamps, int epoch) { stamps[threadIdx.x] = epoch; }
    Right:
        %%cuda_launch --grid 1 --block 32
        __global__ void stamp(long long* stamps, long long epoch) { stamps[threadIdx.x] = epoch; }
    """
    if numbers.encode(number, ctype) is not None:
        return
    low, high = numbers.limits(ctype)
    holds = f"holds {low} to {high}"
    if numbers.is_floating(ctype):
        holds = "would make it 0" if low < number < high else f"holds at most {high:g}"
        remedy = "declare the parameter as double" if ctype.size < 8 else "scale it down"
    elif isinstance(number, float) and not number.is_integer():
        holds = "holds only whole numbers"
        remedy = "declare the parameter as float, or round the value first (in Python, // divides without a fraction)"
    elif -(2**63) <= number < 2**64:
        remedy = f"declare the parameter as {numbers.integer_type(number)}"
    else:
        remedy = "no 64-bit integer holds it: declare the parameter as double"
    shown = f"{float(number):g}" if isinstance(number, int) and 128 < number.bit_length() < 1024 else _short(number)
    subject = f"the argument is {shown}" if passing.variable == shown else f"{passing.variable} is {shown}"
    yield Finding(f"{subject}, but {passing.to(ctype)}, which {holds}", remedy, passing.span)


def _short(number: int | float) -> str:
    return (
        f"a number of {number.bit_length()} bits"
        if isinstance(number, int) and number.bit_length() >= 1024
        else str(number)
    )


@rule("wrong-argument")
def wrong_argument(passing: Passing, value: object, ctype: CType, problem: str = "") -> Iterator[Finding]:
    """A pointer takes an array or None, a number takes a number, and a struct takes its fields.

    Setup:
        x = [1.0, 2.0, 3.0]
    Wrong:
        %%cuda_launch --grid 1 --block 3
        __global__ void twice(float* x) { x[threadIdx.x] *= 2; }
    Right:
        x = np.array(x, dtype=np.float32)
        %%cuda_launch --grid 1 --block 3
        __global__ void twice(float* x) { x[threadIdx.x] *= 2; }
    """
    name = passing.variable
    match ctype:
        case Pointer(target=Scalar(size=1)) if isinstance(value, str):
            remedy = f'pass its bytes, with the zero that ends a C string: {name}.encode() + b"\\0"'
        case Pointer():
            dtype = layouts.dtype_for(ctype.target) if isinstance(ctype.target, Scalar) else None
            items = f"[{name}]" if numbers.as_number(value) is not None else name
            remedy = f"pass an array: np.array({items}{f', dtype=np.{dtype}' if dtype else ''})"
        case Scalar() if is_texture_object(ctype):
            remedy = f"pass an image or a volume, such as np.asarray({name}, np.float32)"
        case Scalar():
            remedy = f"pass a number, or declare the parameter as {ctype.name}*" if is_array(value) else "pass a number"
        case Struct():
            remedy = f"pass its fields: dict({', '.join(f'{field.name}=...' for field in ctype.fields)})"
        case FixedArray():
            remedy = f"pass a sequence of {ctype.count} values"
        case _:
            remedy = "build it in launch statements, where C++ does the work"
    yield Finding(f"{name} {problem or f'is {describe(value)}'}, but {passing.to(ctype)}", remedy, passing.span)


def describe(value: object) -> str:
    """What kind of thing `value` is, to follow "is"."""
    if value is None:
        return "None"
    kind = "array" if is_array(value) else type(value).__name__
    return f"{'an' if kind[0].lower() in 'aeio' else 'a'} {kind}"


@rule("wrong-argument-count")
def wrong_argument_count(
    kernel: Kernel, given: int, span: Span | None = None, *, gap: int | None = None
) -> Iterator[Finding]:
    """A launch gives one argument for each of the kernel's parameters, in order.

    Setup:
        x = np.ones(32, np.float32)
    Wrong:
        %%cuda_launch --grid 1 --block 32 --args (x,)
        __global__ void scale(float* x, float factor) { x[threadIdx.x] *= factor; }
    Right:
        %%cuda_launch --grid 1 --block 32 --args (x, 2.0)
        __global__ void scale(float* x, float factor) { x[threadIdx.x] *= factor; }
    """
    parameters = kernel.parameters
    if given == len(parameters):
        return
    message = f"{kernel.name} takes {phrases.count(len(parameters), 'argument')}, but the launch gives {given}"
    gap = given if gap is None else gap  # how many of the arguments come before the missing ones
    if missing := [each.name or each.type.name for each in parameters[gap:][: max(len(parameters) - given, 0)]]:
        message += f": there is none for {', '.join(missing)}"
    declared = ", ".join(f"{parameter.type.name} {parameter.name}".strip() for parameter in parameters)
    yield Finding(message, f"it is declared as {kernel.name}({declared})", span)


@rule("unknown-name")
def unknown_name(
    name: str, known: Iterable[str], span: Span | None = None, *, wanted_for: str = "", otherwise: str = ""
) -> Iterator[Finding]:
    """Arguments and sizes come from the notebook's variables, so the cell that makes each must have run.

    Without `--args`, a launch by flags takes the variables that are named like the kernel's parameters.

    Setup:
        weights = np.ones(32, np.float32)
    Wrong:
        %%cuda_launch --grid 1 --block 32 --args (wieghts,)
        __global__ void twice(float* x) { x[threadIdx.x] *= 2; }
    Right:
        %%cuda_launch --grid 1 --block 32 --args (weights,)
        __global__ void twice(float* x) { x[threadIdx.x] *= 2; }
    """
    names = [each for each in known if isinstance(each, str) and not each.startswith("_")]
    bare = re.sub(r"(?i)^(d|h|dev|gpu)_|_(d|h|dev|gpu)$", "", name)  # d_x, from a program
    near = phrases.nearest(bare, names, likeness=1) or phrases.nearest(name, names)
    near = None if near in ("np", "In", "Out") else near  # near to many a short name, and never the one that was meant
    advice = [f"did you mean {near}?" if near else f"run the cell that defines {name}", otherwise]
    message = f"the notebook has no variable named {name}{wanted_for and f', for {wanted_for}'}"
    yield Finding(message, "\n".join(filter(None, advice)), span)
