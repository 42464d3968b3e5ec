"""Types arguments as Numba would, and lays them out as its kernels take them.

An array is five parameters, then its shape and its strides. A tuple or a complex number is its parts in turn.
"""

import enum
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from cudamagic.arguments.argument_rules import describe
from cudamagic.arguments.cell_arrays import Memory
from cudamagic.arguments.views import is_array, view_of
from cudamagic.diagnostics import CudaMagicError
from cudamagic.frontends.numba.modelled_arrays import DeviceArray
from cudamagic.frontends.numba.numba_rules import bad_argument
from cudamagic.model.build import Parameter
from cudamagic.model.ctype import CType, Kind, Opaque, Pointer, Scalar
from cudamagic.model.launch import Written
from cudamagic.rounding import round_up

_KINDS: dict[str, Kind] = {"b": "bool", "i": "int", "u": "uint", "f": "float"}
_INDEX = Scalar("int64", "int", 8)
_UNUSED = Pointer("void*", None, const=True)


def element_type(dtype: np.dtype[Any]) -> CType:
    kind = _KINDS.get(dtype.kind)
    return Scalar(dtype.name, kind, dtype.itemsize) if kind else Opaque(dtype.name, dtype.itemsize)


def _type_of(number: Any) -> np.dtype[Any]:
    return np.dtype(np.uint64 if number >= 2**63 else np.int64) if type(number) is int else np.result_type(number)


def nearest(signatures: Sequence[Sequence[Any]], values: Sequence[Any]) -> Sequence[Any]:
    """Of a kernel's signatures, the one that suits most of the arrays, and then converts the numbers least."""

    def distance(declared: Any, value: Any) -> int:
        if is_array(value):
            view = view_of(value.elements if isinstance(value, DeviceArray) else value).data
            wanted_array = str(getattr(declared, "dtype", "")), getattr(declared, "ndim", -1)
            return 0 if wanted_array == (view.dtype.name, view.ndim) else 1000
        if isinstance(value, int | float | complex | np.number) and str(declared) in np.sctypeDict:
            given, wanted = _type_of(value), np.dtype(str(declared))
            return sum(not np.can_cast(given, wanted, casting) for casting in ("no", "safe", "same_kind"))
        return 0

    return min(signatures, key=lambda each: sum(map(distance, each, values)))


class Signature:
    def __init__(self, memory: Memory) -> None:
        self.types: list[Any] = []  # Numba's, one for each argument
        self.parameters: list[Parameter] = []  # these three have an item for each parameter of the PTX
        self.values: list[object] = []
        self.written: list[Written] = []
        self.shapes: dict[str, tuple[int, ...]] = {}  # of the arrays, by their parameters' names
        self._memory = memory

    @property
    def nbytes(self) -> int:
        return self.parameters[-1].offset + self.parameters[-1].type.size if self.parameters else 0

    def add(self, name: str, value: object, written: Written, declared: Any = None) -> None:
        """`declared` is the type that `@cuda.jit` was given for it, if any."""
        from numba.core.errors import NumbaError

        try:
            self.types.append(self._add(name, value, written, declared))
        except (NumbaError, NotImplementedError) as error:
            raise CudaMagicError(bad_argument(written, f"has a type that Numba does not know: {error}")) from None

    def _add(self, name: str, value: Any, written: Written, declared: Any = None) -> Any:
        import numba
        from numba import types

        if isinstance(value, DeviceArray):
            value = value.elements
        if isinstance(value, tuple):
            fields = getattr(value, "_fields", None)
            paths = [f".{field}" for field in fields] if fields else [f"[{index}]" for index in range(len(value))]
            parts = [
                self._add(name + path, item, _part(written, path)) for path, item in zip(paths, value, strict=True)
            ]
            return types.BaseTuple.from_types(parts, type(value))
        if isinstance(value, enum.Enum):
            self._add(name, value.value, written)
            return numba.typeof(value)
        if isinstance(value, np.datetime64 | np.timedelta64):
            self._put(name, _INDEX, value.view(np.int64), written)
            return numba.from_dtype(value.dtype)
        if isinstance(value, np.void) and value.dtype.names:  # a row of a structured array, which is passed by address
            row = np.asarray(value).reshape(1)
            self._put(name, Pointer("record", element_type(row.dtype), const=not row.flags.writeable), row, written)
            return numba.from_dtype(value.dtype)
        if is_array(value) and not isinstance(value, bytes):
            return self._array(name, value, written, declared)
        if not isinstance(value, bool | int | float | complex | np.number | np.bool):
            remedy = f"make it an array: np.array({written.text})" if isinstance(value, list | range) else ""
            raise CudaMagicError(bad_argument(written, f"is {describe(value)}", remedy))

        if isinstance(declared, types.Array):
            raise CudaMagicError(bad_argument(written, f"is a number, but the kernel's signature has {declared}"))
        dtype = np.dtype(str(declared)) if isinstance(declared, types.Number) else _type_of(value)
        if dtype.kind == "c":
            half = element_type(np.dtype(f"f{dtype.itemsize // 2}"))
            self._put(f"{name}.real", half, value.real, written)
            self._put(f"{name}.imag", half, value.imag, written)
        else:
            self._put(name, element_type(dtype), value, written)
        return types.float16 if dtype == np.float16 else numba.from_dtype(dtype)

    def _array(self, name: str, value: object, written: Written, declared: Any) -> Any:
        """Whatever its strides, it reaches the kernel packed row by row, so every element keeps its indices."""
        import numba
        from numba import types

        array = self._memory.arrays[self._memory.add(written.text, value)]
        dtype, shape = array.dtype, array.shape
        element = types.float16 if dtype == np.float16 else numba.from_dtype(dtype)
        if isinstance(declared, types.Number) or (
            isinstance(declared, types.Array) and (declared.dtype, declared.ndim) != (element, len(shape))
        ):
            problem = f"is a {len(shape)}-D array of {element}, but the kernel's signature has {declared}"
            raise CudaMagicError(bad_argument(written, problem, "convert it, or leave the signature out of @cuda.jit"))

        self.shapes[name] = shape
        self._put("", _UNUSED, None, written)
        self._put("", _UNUSED, None, written)
        self._put(f"{name}.size", _INDEX, math.prod(shape), _part(written, ".size"))
        self._put(f"{name}.itemsize", _INDEX, dtype.itemsize, _part(written, ".itemsize"))
        self._put(name, Pointer(f"{dtype.name} array", element_type(dtype), const=not array.writable), value, written)
        strides = [dtype.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        for attribute, sizes in (("shape", shape), ("strides", strides)):
            self._sizes(name, attribute, sizes, written)
        return types.Array(element, len(shape), "C", readonly=not array.writable)

    def _sizes(self, name: str, attribute: str, sizes: Sequence[int], written: Written) -> None:
        for axis, size in enumerate(sizes):
            self._put(f"{name}.{attribute}[{axis}]", _INDEX, size, _part(written, f".{attribute}[{axis}]"))

    def _put(self, name: str, ctype: CType, value: object, written: Written) -> None:
        self.parameters.append(Parameter(name, ctype, round_up(self.nbytes, ctype.size)))
        self.values.append(value)
        self.written.append(written)


def _part(written: Written, path: str) -> Written:
    return Written(written.text + path, written.span)
