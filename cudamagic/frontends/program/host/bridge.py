"""Our native library, which stands between a program and NVIDIA's runtime, and the calls that come through it."""

import ctypes
import functools
import platform
import re
import struct
import time
from typing import NamedTuple

from cudamagic.cell.runtime_calls import CallText
from cudamagic.frontends.program.host.source_lines import Places
from cudamagic.runtime.calls import LEGACY_STREAM, PER_THREAD_STREAM, Call, CallFailedError, Status

Frame = struct.Struct("QQ112x")
"""See bridge.h: the name's address, the caller's, and the words."""
_WORDS_START = 16
_VARIANT = re.compile(r"(_v\d+)?(_ptsz|_ptds)?$")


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
        self.is_untouched = self.library.cudamagic_is_untouched
        self.is_untouched.argtypes, self.is_untouched.restype = (ctypes.c_void_p,), ctypes.c_bool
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


class NativeCall(Call):
    """It is valid only until it returns, as its frame is on the caller's stack."""

    __slots__ = ("_bridge", "_frame", "_places", "began", "caller", "data", "function")
    has_structs_on_stack = platform.machine() == "x86_64"

    def __init__(self, frame: int, bridge: Bridge, places: Places) -> None:
        self.began = time.perf_counter()
        self._frame, self._bridge, self._places = frame, bridge, places
        self.data = ctypes.string_at(frame, Frame.size)
        name, self.caller = Frame.unpack(self.data)
        self.function = bridge.function(name)
        self.name, self.words, self.passed = self.function.name, self.data[_WORDS_START:], None

    @property
    def text(self) -> CallText:
        return self._places.call(self.name, self.caller)

    def read(self, address: int, nbytes: int) -> bytes:
        return read_bytes(address, nbytes)

    def write(self, address: int, data: bytes) -> None:
        ctypes.memmove(address, data, len(data))

    def room_at(self, address: int) -> int:
        return int(self._bridge.block_size(address))

    def is_untouched(self, address: int) -> bool:
        """Whether a block from `malloc` or `new` starts there, which the program has never used."""
        return bool(self._bridge.is_untouched(address))

    def stream(self, handle: int) -> int:
        return handle or (PER_THREAD_STREAM if self.function.per_thread_stream else LEGACY_STREAM)

    def change_word(self, index: int, value: int) -> None:
        """For `forward` alone."""
        self.store(self._frame + _WORDS_START + 8 * index, "Q", value)

    def forward(self) -> int:
        """Make the same call of NVIDIA's runtime, and return the whole register that it returns."""
        result: int = self._bridge.forward(self.function.real, self._frame)
        return result


def read_text(address: int) -> str:
    return ctypes.string_at(address).decode(errors="replace")


def read_bytes(address: int, nbytes: int) -> bytes:
    """Not by `string_at`, which keeps the GIL: a bad pointer would crash with no thread able to say so."""
    if nbytes and not address:
        raise CallFailedError(Status.INVALID_VALUE, "it is given a null pointer")
    data = ctypes.create_string_buffer(nbytes)
    ctypes.memmove(data, address, nbytes)
    return data.raw
