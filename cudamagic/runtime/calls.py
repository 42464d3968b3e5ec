"""One call of the CUDA runtime, and how Python functions come to handle it."""

import abc
import enum
import functools
import inspect
import struct
from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any, TypeVar, cast, get_args

from cudamagic.cell.runtime_calls import CallText
from cudamagic.diagnostics import Diagnostic
from cudamagic.model.ctype import CType
from cudamagic.model.launch import Written

Method = TypeVar("Method", bound=Callable[..., Any])

# A handler's annotations say how to read its arguments from the call's words. A plain `int` is a pointer or a size_t.
Int = Annotated[int, "i4x"]
PackedDim3 = Annotated[bytes, "12s4x"]

LEGACY_STREAM, PER_THREAD_STREAM = 1, 2
NODE_STREAM = -1
"""Work that is given to it is checked, and then becomes a node of a graph. Host code cannot name it."""
# Which of its words is an asynchronous call's stream.
_STREAM_WORD = {
    "cudaMemcpyAsync": 4,
    "cudaMemcpyPeerAsync": 5,
    "cudaMemcpy2DAsync": 7,
    "cudaMemcpy3DAsync": 1,
    "cudaMemcpyToArrayAsync": 6,
    "cudaMemcpyFromArrayAsync": 6,
    "cudaMemcpy2DToArrayAsync": 8,
    "cudaMemcpy2DFromArrayAsync": 8,
    "cudaMemcpyToSymbolAsync": 5,
    "cudaMemcpyFromSymbolAsync": 5,
    "cudaMallocAsync": 2,
    "cudaMallocFromPoolAsync": 3,
    "cudaFreeAsync": 1,
    "cudaMemsetAsync": 3,
    "cudaMemset2DAsync": 5,
}


class Status(enum.IntEnum):
    """The values of `cudaError_t` that we return or treat apart."""

    SUCCESS = 0
    INVALID_VALUE = 1
    MEMORY_ALLOCATION = 2
    UNLOADING = 4
    INVALID_CONFIGURATION = 9
    INVALID_PITCH = 12
    INVALID_SYMBOL = 13
    INVALID_CHANNELS = 20
    INVALID_MEMCPY_DIRECTION = 21
    INVALID_FILTER = 26
    INVALID_NORMALIZATION = 27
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
    CAPTURE_MERGE = 902
    CAPTURE_UNMATCHED = 903
    CAPTURE_UNJOINED = 904
    CAPTURE_ISOLATION = 905
    CAPTURE_IMPLICIT = 906
    CAPTURED_EVENT = 907
    GRAPH_UPDATE_FAILURE = 910
    INVALID_CLUSTER_SIZE = 912


class CallFailedError(Exception):
    """The call returns `status`. That fails the cell only if the program ignores it."""

    def __init__(self, status: int, reason: str = "", help: str = "") -> None:
        self.status, self.reason, self.help = status, reason, help


class NotModelledError(Exception):
    """The call is right, but asks for what only NVIDIA's runtime has. Its text says what, starting with a verb."""


class RefusedError(Exception):
    """The call returns `status` for a mistake that has been reported."""

    def __init__(self, status: int = Status.INVALID_VALUE) -> None:
        self.status = status


class Call(abc.ABC):
    """Its pointers are the caller's own, so the memory behind them is reached through it."""

    __slots__ = ("name", "passed", "words")
    passed: tuple[int, Callable[[], None]] | None
    """For a call that is repeated: the version of the allocations at which it passed its checks, and its work."""
    has_structs_on_stack = False  # else a large struct that is passed by value has a word that points to it
    name: str  # without the suffixes of versions and of per-thread streams
    words: bytes  # its arguments, each in eight bytes

    @property
    @abc.abstractmethod
    def text(self) -> CallText: ...

    @abc.abstractmethod
    def read(self, address: int, nbytes: int) -> bytes: ...

    @abc.abstractmethod
    def write(self, address: int, data: bytes) -> None: ...

    @abc.abstractmethod
    def room_at(self, address: int) -> int:
        """How many bytes of one host array lie from `address` on; 0 if that is not known."""

    def variable_at(self, address: int) -> tuple[str, CType] | None:
        """The name and the type of the variable that starts there, if they are known."""
        return None

    def word(self, index: int) -> int:
        return int.from_bytes(self.words[8 * index : 8 * index + 8], "little")

    def stream(self, handle: int) -> int:
        """The stream that `handle` means, which for 0 depends on how the caller was compiled."""
        return handle or LEGACY_STREAM

    @property
    def own_stream(self) -> int:
        """The stream that a copy, a set, an allocation or a release is made in."""
        return self.stream(self.word(_STREAM_WORD[self.name]) if self.name in _STREAM_WORD else 0)

    def load(self, address: int, layout: str) -> tuple[Any, ...]:
        if not address:
            raise CallFailedError(Status.INVALID_VALUE, "it is given a null pointer")
        return struct.unpack(layout, self.read(address, struct.calcsize(layout)))

    def store(self, address: int, layout: str, *values: object) -> None:
        """Fill one of the call's results."""
        if not address:
            reason = "the pointer for its result is null"
            raise CallFailedError(Status.INVALID_VALUE, reason, "pass a variable's address")
        self.write(address, struct.pack(layout, *values))


C = TypeVar("C", bound=Call)
Handler = Callable[[Call], int | None]
Refuse = Callable[[list[Diagnostic]], None]
"""Reports them, and raises if one is an error."""


def handles(*names: str) -> Callable[[Method], Method]:
    """Mark a method as what the runtime calls `names` do. It takes the `Call`, then as many arguments as it needs."""

    def mark(method: Method) -> Method:
        kinds = [parameter.annotation for parameter in inspect.signature(method).parameters.values()][2:]
        layout = struct.Struct("".join("Q" if kind is int else get_args(kind)[1] for kind in kinds))
        vars(method)["handles"] = (names, layout)
        return method

    return mark


def handlers(*owners: object) -> dict[str, Handler]:
    marked = ((owner, _marked(cast(type, type(owner)))) for owner in owners)
    return {name: _handler(owner, *handling) for owner, calls in marked for name, handling in calls.items()}


@functools.cache
def _marked(kind: type) -> dict[str, tuple[str, struct.Struct]]:
    """The name of the method of `kind` that handles each call, and the layout of its arguments."""
    methods = inspect.getmembers(kind, lambda member: inspect.isfunction(member) and hasattr(member, "handles"))
    return {name: (attribute, method.handles[1]) for attribute, method in methods for name in method.handles[0]}


def _handler(owner: object, attribute: str, layout: struct.Struct) -> Handler:
    return lambda call: getattr(owner, attribute)(call, *layout.unpack_from(call.words))


class DerivedCall(Call):
    """It has the name, the place and the memory of `call`, with arguments and a stream of its own.

    Its text stays valid after `call` has returned, so a graph can keep it.
    """

    def __init__(self, call: Call, words: bytes, arguments: tuple[Written, ...], stream: int) -> None:
        self.name, self.words, self.passed = call.name, words, None
        self._call, self._text, self._stream = call, replace(call.text, arguments=arguments), stream

    @property
    def text(self) -> CallText:
        return self._text

    @property
    def own_stream(self) -> int:
        return self._stream

    def read(self, address: int, nbytes: int) -> bytes:
        return self._call.read(address, nbytes)

    def write(self, address: int, data: bytes) -> None:
        self._call.write(address, data)

    def room_at(self, address: int) -> int:
        return self._call.room_at(address)

    def variable_at(self, address: int) -> tuple[str, CType] | None:
        return self._call.variable_at(address)
