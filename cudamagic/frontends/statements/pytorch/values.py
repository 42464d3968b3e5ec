"""The arguments of a request, as Python values. The layouts are those of tensor.cuh."""

import enum
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from cudamagic.runtime.calls import Call

ABSENT = 16  # the address of an argument that was left out
_VALUE = struct.Struct("<hhi8s")
_OPTIONS = struct.Struct("<bbb?")
_FORMATS = (torch.contiguous_format, torch.preserve_format, torch.channels_last, torch.channels_last_3d)
_TYPES = {
    0: ("uint8", "Byte"),
    1: ("int8", "Char"),
    2: ("int16", "Short"),
    3: ("int32", "Int"),
    4: ("int64", "Long"),
    5: ("float16", "Half"),
    6: ("float32", "Float"),
    7: ("float64", "Double"),
    9: ("complex64", "ComplexFloat"),
    10: ("complex128", "ComplexDouble"),
    11: ("bool", "Bool"),
    15: ("bfloat16", "BFloat16"),
    23: ("float8_e5m2", "Float8_e5m2"),
    24: ("float8_e4m3fn", "Float8_e4m3fn"),
    27: ("uint16", "UInt16"),
    28: ("uint32", "UInt32"),
    29: ("uint64", "UInt64"),
}
DTYPES = {number: getattr(torch, name) for number, (name, _) in _TYPES.items() if hasattr(torch, name)}
"""By their numbers as an `at::ScalarType`."""
SCALAR_TYPES = {dtype: number for number, dtype in DTYPES.items()}


class _Tag(enum.IntEnum):
    NOTHING = 0
    TRUTH = 1
    INTEGER = 2
    REAL = 3
    TEXT = 4
    OBJECT = 5
    OPTIONS = 6
    LIST = 7
    ARRAY = 8
    LETTER = 9


class Tensor(NamedTuple):
    """What an `at::Tensor` stands for."""

    data: Any  # PyTorch's tensor. Its elements are stale once a step may have written them: see `Storage`
    is_cuda: bool  # as the extension sees it: with no GPU, a CPU tensor stands in
    name: str = ""
    given: Any = None  # the caller's own object, if it is an argument


class Options(NamedTuple):
    """An `at::TensorOptions`, or one of its parts alone. None is what is not set."""

    dtype: Any = None
    is_cuda: bool | None = None
    memory_format: Any = None
    requires_grad: bool = False

    def packed(self) -> int:
        """The bytes of a tensor's own options."""
        return int.from_bytes(_OPTIONS.pack(SCALAR_TYPES[self.dtype], self.is_cuda, -1, False), "little")


def read_text(call: Call, address: int) -> str:
    return call.read(address, call.room_at(address)).partition(b"\0")[0].decode(errors="replace")


def read_value(call: Call, address: int, numbered: Callable[[int], Any]) -> Any:
    """`numbered` gives the object that has a number."""
    tag, element, count, payload = _VALUE.unpack(call.read(address, _VALUE.size))
    word = int.from_bytes(payload, "little", signed=tag == _Tag.INTEGER)
    match tag:
        case _Tag.TRUTH:
            return bool(word)
        case _Tag.INTEGER:
            return word
        case _Tag.REAL:
            return struct.unpack("<d", payload)[0]
        case _Tag.TEXT:
            return read_text(call, word)
        case _Tag.LETTER:
            return chr(payload[0])
        case _Tag.OBJECT:
            return numbered(word)
        case _Tag.OPTIONS:
            type_, device, format_, requires_grad = _OPTIONS.unpack_from(payload)
            is_cuda, memory_format = None if device < 0 else bool(device), None if format_ < 0 else _FORMATS[format_]
            return Options(DTYPES.get(type_), is_cuda, memory_format, requires_grad)
        case _Tag.LIST:
            return [read_value(call, word + index * _VALUE.size, numbered) for index in range(count)]
        case _Tag.ARRAY if count:
            dtype = DTYPES.get(element, torch.int64)
            items = torch.frombuffer(bytearray(call.read(word, count * dtype.itemsize)), dtype=dtype).tolist()
            return items if element in DTYPES else list(map(numbered, items))
    return [] if tag == _Tag.ARRAY else None


def spelt(value: Any) -> str:
    """As PyTorch's C++ prints it in a message."""
    match value:
        case Options(dtype=dtype, is_cuda=is_cuda):
            parts = [spelt(dtype)] * (dtype is not None) + ["cuda:0" if is_cuda else "cpu"] * (is_cuda is not None)
            return " on ".join(parts)
        case torch.dtype():
            return _TYPES[SCALAR_TYPES[value]][1]
        case list():
            return f"[{', '.join(map(spelt, value))}]"
        case bool() | float():
            return f"{value:g}"
    return str(value)
