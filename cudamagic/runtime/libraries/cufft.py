"""cuFFT's plans of one to three dimensions. https://docs.nvidia.com/cuda/cufft/"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cudamagic.runtime.libraries.declarations import constants
from cudamagic.runtime.libraries.library_call import Library, LibraryCall
from cudamagic.runtime.libraries.operands import Numbers, Operand

_TYPES = {constants(f"CUFFT_{each}")[f"CUFFT_{each}"]: each for each in ("C2C", "R2C", "C2R", "Z2Z", "D2Z", "Z2D")}
_ELEMENTS = {"R": "f4", "D": "f8", "C": "c8", "Z": "c16"}
_FORWARD, _INVERSE = -1, 1
_HALVED = (
    "the complex side of a real transform has n / 2 + 1 elements in its last dimension, "
    "and in place each row of reals is padded to that size"
)


class _Layout(NamedTuple):
    """How one side of a batch is stored, in elements."""

    sizes: tuple[int, ...]
    stride: int
    distance: int  # from one signal to the next


@dataclass
class _Plan:
    type: str = ""  # as in "R2C"; empty until the plan is made
    sizes: tuple[int, ...] = ()
    batch: int = 1
    layouts: tuple[_Layout, ...] = ()  # of the input and the output, unless they are the basic ones
    stream: int = 0


class Cufft(Library[_Plan]):
    statuses, bad_pointer, bad_handle = "CUFFT_", "INVALID_VALUE", ("INVALID_PLAN", "cufftPlan1d, or another like it,")

    def answer(self, call: LibraryCall) -> None:
        name = call.name.removeprefix("cufft")
        if name == "Create":
            self._create(call, _Plan(), "i")
        elif name.startswith("Plan"):
            self._create(call, _make(call, _Plan()), "i")
        elif name.startswith("MakePlan"):
            _make(call, self._state(call))
            call.host.store(call["workSize"], "Q", 0)
        elif name == "SetStream":
            self._state(call).stream = call["stream"]
        elif name == "Destroy":
            self._destroy(call)
        else:
            _execute(call, self._state(call))


def _make(call: LibraryCall, plan: _Plan) -> _Plan:
    sizes = tuple(call[each] for each in ("nx", "ny", "nz") if each in call.arguments)
    batch = call.arguments.get("batch", 1)
    layouts: tuple[_Layout, ...] = ()
    if call["type"] not in _TYPES:
        call.fail("INVALID_TYPE", f"{call['type']} is no type of transform", "pass one such as CUFFT_C2C")
    if not sizes:
        if call["rank"] not in (1, 2, 3):
            call.fail("INVALID_SIZE", f"its rank is {call['rank']}", "a transform has 1, 2 or 3 dimensions")
        integers = f"{call['rank']}i"
        sizes = call.host.load(call["n"], integers)
        if call["inembed"] and call["onembed"]:
            layouts = tuple(
                _Layout(call.host.load(call[embed], integers), call[f"{embed[0]}stride"], call[f"{embed[0]}dist"])
                for embed in ("inembed", "onembed")
            )
    if min(*sizes, batch) < 1:
        call.fail(
            "INVALID_SIZE", f"it is asked for {batch} of {' x '.join(map(str, sizes))}", "each must be at least 1"
        )
    if any(each.stride < 1 or each.distance < 0 or min(each.sizes[1:], default=1) < 1 for each in layouts):
        call.fail("INVALID_VALUE", "a stride or a stored size is not positive, or a distance is negative")
    plan.type, plan.sizes, plan.batch, plan.layouts = _TYPES[call["type"]], sizes, batch, layouts
    return plan


def _execute(call: LibraryCall, plan: _Plan) -> None:
    if not plan.type:
        call.fail("INVALID_PLAN", "its plan has no sizes yet", "call cufftMakePlan1d, or another like it, first")
    if not call.name.endswith(plan.type):
        call.fail("INVALID_TYPE", f"its plan is for CUFFT_{plan.type}", f"call cufftExec{plan.type}")
    if (direction := call.arguments.get("direction", _FORWARD)) not in (_FORWARD, _INVERSE):
        call.fail("INVALID_VALUE", f"its direction is {direction}", "pass CUFFT_FORWARD or CUFFT_INVERSE")
    axes = range(1, len(plan.sizes) + 1)

    def compute(signal: Numbers, result: Numbers) -> None:
        """No transform is scaled, which NumPy's inverse is not if it is told that the forward one is."""
        if signal.dtype.kind == "f":
            result[...] = np.fft.rfftn(signal, axes=axes)
        elif result.dtype.kind == "f":
            result[...] = np.fft.irfftn(signal, plan.sizes, axes, norm="forward")
        elif direction == _FORWARD:
            result[...] = np.fft.fftn(signal, axes=axes)
        else:
            result[...] = np.fft.ifftn(signal, axes=axes, norm="forward")

    call.run(plan.stream, [_side(call, plan, is_output=False), _side(call, plan, is_output=True)], compute)


def _side(call: LibraryCall, plan: _Plan, *, is_output: bool) -> Operand:
    name, dtype = ("idata", "odata")[is_output], np.dtype(_ELEMENTS[plan.type[2 * is_output]])
    *outer, last = plan.sizes
    is_real, half = plan.type[0] != plan.type[2], last // 2 + 1
    shape = stored = (*outer, half if is_real and dtype.kind == "c" else last)
    if dtype.kind == "f" and call["idata"] == call["odata"]:
        stored = (*outer, 2 * half)
    layout = plan.layouts[is_output] if plan.layouts else _Layout(stored, 1, math.prod(stored))
    strides = (layout.distance, *(layout.stride * math.prod(layout.sizes[axis + 1 :]) for axis in range(len(shape))))
    described = f"a batch of {plan.batch:,} with {' x '.join(f'{each:,}' for each in shape)} elements in each"
    return Operand(
        name,
        call[name],
        dtype,
        (plan.batch, *shape),
        strides,
        reads=not is_output,
        writes=is_output,
        layout=described,
        advice=_HALVED * is_real,
    )
