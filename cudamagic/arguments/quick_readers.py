"""Reads from a device array, as fast as its library allows, all that the checks of a launch depend on."""

import functools
import sys
from collections.abc import Callable
from typing import Any

from cudamagic.arguments.dlpack import export
from cudamagic.arguments.views import is_immutable

# What a check depends on in an argument, and the word that the kernel gets for it.
Reader = Callable[[Any], tuple[object, Any]]

_MOST_SIZES, _MOST_GUARDS_OF_A_SIZE = 256, 8


class _Readers(dict[type, Reader | None]):
    """None for a type that stands for no pointer: a value of it is its own word."""

    def __missing__(self, kind: type) -> Reader | None:
        torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
        reader: Reader | None = None
        if torch and issubclass(kind, torch.Tensor):
            # A subclass may answer for its flags itself.
            reader = _by_guards(torch) if kind in (torch.Tensor, torch.nn.Parameter) else _of_tensor
        elif cupy and issubclass(kind, cupy.ndarray):
            reader = lambda x: ((x.dtype, x.shape, x.strides, x.data.device_id), x.data.ptr)  # noqa: E731
        elif hasattr(kind, "__cuda_array_interface__"):
            reader = _by_dlpack if is_immutable(kind) else _by_interface
        self[kind] = reader
        return reader


def _of_tensor(x: Any) -> tuple[object, int]:
    dtype = x.dtype
    return (
        dtype,
        x.shape,
        x.is_contiguous(),
        dtype.is_complex and x.is_conj(),
        x.is_neg(),
        x.get_device(),
    ), x.data_ptr()


def _by_guards(torch: Any) -> Reader:
    """As `_of_tensor`, but a tensor like an earlier one is recognised in one call, by a guard of `torch.compile`.

    A guard compares the element type, shape, strides, device and dispatch keys, which tell a negated or conjugated
    view. It holds no tensor.
    """
    try:
        guard = functools.partial(
            torch._C._dynamo.guards.TensorGuards, dynamic_dims_sizes=None, dynamic_dims_strides=None
        )
        guard(torch.empty(0, device="cpu"))
    except (AttributeError, TypeError):  # guards are private to PyTorch
        return _of_tensor
    known: dict[int, list[tuple[Callable[[Any], bool], str]]] = {}  # by the size in bytes

    def read(x: Any) -> tuple[object, int]:
        for is_alike, facts in known.get(x.nbytes, ()):
            if is_alike(x):
                return facts, x.data_ptr()
        flags, pointer = _of_tensor(x)
        facts = repr(flags)  # a string keeps its hash
        if len(known) >= _MOST_SIZES:
            known.clear()
        known[x.nbytes] = [(guard(x).check, facts), *known.get(x.nbytes, ())][:_MOST_GUARDS_OF_A_SIZE]
        return facts, pointer

    return read


def _by_interface(value: Any) -> tuple[object, int]:
    found = value.__cuda_array_interface__
    pointer, read_only = found["data"]
    element = found["typestr"], repr(found.get("descr")) if "V" in found["typestr"] else "", found.get("mask") is None
    return (element, found["shape"], found.get("strides"), found.get("stream"), read_only), pointer or 0


def _by_dlpack(value: Any) -> tuple[object, int]:
    """JAX's interface names no stream, and gives out an array that is still being computed. An export orders it."""
    found = export(value)
    return (found.dtype, found.shape, found.strides, value.__dlpack_device__()), found.pointer


READERS = _Readers({type(None): lambda _: (None, 0)})
