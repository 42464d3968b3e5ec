"""One call of the CUDA runtime, and how Python functions come to handle it."""

import ctypes
import enum
import functools
import inspect
import re
import struct
import time
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple, TypeVar, get_args

from cudamagic.programs.index import CallText
from cudamagic.programs.runtime.places import Places

Method = TypeVar("Method", bound=Callable[..., Any])

# A handler's annotations say how to read its arguments from the call's words. A plain `int` is a pointer or a size_t.
Int = Annotated[int, "i4x"]
PackedDim3 = Annotated[bytes, "12s4x"]

Frame = struct.Struct("QQ112x")
"""See bridge.h: the name's address, the caller's, and the words."""
_WORDS_START = 16
LEGACY_STREAM, PER_THREAD_STREAM = 1, 2
_VARIANT = re.compile(r"(_v\d+)?(_ptsz|_ptds)?$")


class Status(enum.IntEnum):
    """The values of `cudaError_t` that we return or treat apart."""

    SUCCESS = 0
    INVALID_VALUE = 1
    MEMORY_ALLOCATION = 2
    UNLOADING = 4
    INVALID_CONFIGURATION = 9
    INVALID_PITCH = 12
    INVALID_SYMBOL = 13
    INVALID_MEMCPY_DIRECTION = 21
    INVALID_DEVICE_FUNCTION = 98
    INVALID_DEVICE = 101
    UNSUPPORTED_LIMIT = 215
    PEER_ACCESS_UNSUPPORTED = 217
    INVALID_HANDLE = 400
    ILLEGAL_STATE = 401
    NOT_READY = 600
    OUT_OF_RESOURCES = 701
    ALREADY_REGISTERED = 712
    NOT_REGISTERED = 713
    COOPERATIVE_TOO_LARGE = 720
    NOT_SUPPORTED = 801
    CAPTURE_UNSUPPORTED = 900
    CAPTURE_INVALIDATED = 901
    CAPTURE_UNMATCHED = 903
    CAPTURE_UNJOINED = 904
    CAPTURE_IMPLICIT = 906
    CAPTURED_EVENT = 907
    INVALID_CLUSTER_SIZE = 912


class CallFailedError(Exception):
    """The call returns `status`. That fails the cell only if the program ignores it."""

    def __init__(self, status: int, reason: str = "", help: str = "") -> None:
        self.status, self.reason, self.help = status, reason, help


class RefusedError(Exception):
    """The call returns `status` for a mistake that has been reported."""

    def __init__(self, status: int = Status.INVALID_VALUE) -> None:
        self.status = status


class Function(NamedTuple):
    name: str  # without the suffixes of versions and of per-thread streams
    real: int | None  # its address in NVIDIA's runtime
    per_thread_stream: bool


class Bridge:
    """Our native library, and NVIDIA's runtime behind it."""

    def __init__(self, path: str, runtime: str) -> None:
        self.library = ctypes.CDLL(path)
        self.runtime = ctypes.CDLL(runtime)
        self.forward = self.library.cudamagic_forward
        self.forward.argtypes, self.forward.restype = (ctypes.c_void_p, ctypes.c_void_p), ctypes.c_uint64
        self.block_size = self.library.cudamagic_block_size
        self.block_size.argtypes, self.block_size.restype = (ctypes.c_void_p,), ctypes.c_size_t
        self.function = functools.cache(self._function)

    def describe(self, status: int) -> tuple[str, str]:
        """Its name and its meaning. These two calls need no driver."""
        name, text = self.runtime.cudaGetErrorName, self.runtime.cudaGetErrorString
        name.restype = text.restype = ctypes.c_char_p
        return name(status).decode(), text(status).decode()

    def _function(self, name_address: int) -> Function:
        name = read_text(name_address)
        real = ctypes.cast(getattr(self.runtime, name, 0), ctypes.c_void_p).value
        return Function(_VARIANT.sub("", name, count=1), real, name.endswith(("_ptsz", "_ptds")))


class Call:
    """It is valid only until it returns, as its frame is on the caller's stack."""

    __slots__ = ("_bridge", "_frame", "_places", "began", "caller", "data", "function", "name")

    def __init__(self, frame: int, bridge: Bridge, places: Places) -> None:
        self.began = time.perf_counter()
        self._frame, self._bridge, self._places = frame, bridge, places
        self.data = ctypes.string_at(frame, Frame.size)
        name, self.caller = Frame.unpack(self.data)
        self.function = bridge.function(name)
        self.name = self.function.name

    @property
    def text(self) -> CallText:
        return self._places.call(self.name, self.caller)

    def word(self, index: int) -> int:
        return int.from_bytes(self.data[_WORDS_START + 8 * index :][:8], "little")

    def stream(self, handle: int) -> int:
        """Which stream 0 means depends on how the caller was compiled."""
        return handle or (PER_THREAD_STREAM if self.function.per_thread_stream else LEGACY_STREAM)

    def change_word(self, index: int, value: int) -> None:
        """For `forward` alone."""
        store(self._frame + _WORDS_START + 8 * index, "Q", value)

    def forward(self) -> int:
        """Make the same call of NVIDIA's runtime, and return the whole register that it returns."""
        result: int = self._bridge.forward(self.function.real, self._frame)
        return result


Handler = Callable[[Call], int | None]


def handles(*names: str) -> Callable[[Method], Method]:
    """Mark a method as what the runtime calls `names` do. It takes the `Call`, then as many arguments as it needs."""

    def mark(method: Method) -> Method:
        kinds = [parameter.annotation for parameter in inspect.signature(method).parameters.values()][2:]
        layout = struct.Struct("".join("Q" if kind is int else get_args(kind)[1] for kind in kinds))
        vars(method)["handles"] = (names, layout)
        return method

    return mark


def handlers(*owners: object) -> dict[str, Handler]:
    found: dict[str, Handler] = {}
    for owner in owners:
        for attribute, method in vars(type(owner)).items():
            names, layout = getattr(method, "handles", ((), None))
            found |= {name: _handler(getattr(owner, attribute), layout) for name in names}
    return found


def _handler(method: Callable[..., int | None], layout: Any) -> Handler:
    return lambda call: method(call, *layout.unpack_from(call.data, _WORDS_START))


def read_text(address: int) -> str:
    return ctypes.string_at(address).decode(errors="replace")


def read_bytes(address: int, nbytes: int) -> bytes:
    """Not by `string_at`, which keeps the GIL: a bad pointer would crash with no thread able to say so."""
    if nbytes and not address:
        raise CallFailedError(Status.INVALID_VALUE, "it is given a null pointer")
    data = ctypes.create_string_buffer(nbytes)
    ctypes.memmove(data, address, nbytes)
    return data.raw


def load(address: int, layout: str) -> tuple[Any, ...]:
    return struct.unpack(layout, read_bytes(address, struct.calcsize(layout)))


def store(address: int, layout: str, *values: object) -> None:
    """Fill one of the call's results."""
    if not address:
        raise CallFailedError(Status.INVALID_VALUE, "the pointer for its result is null", "pass a variable's address")
    data = struct.pack(layout, *values)
    ctypes.memmove(address, data, len(data))
