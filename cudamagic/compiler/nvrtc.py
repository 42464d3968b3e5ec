"""One call of NVRTC."""

import ctypes
import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cudamagic.compiler.toolkit import find_toolkit
from cudamagic.diagnostics import CELL_FILE


@dataclass(frozen=True)
class Output:
    ok: bool
    log: str
    ptx: str  # also there when only the assembler failed
    cubin: bytes  # empty for a `compute_XY` architecture
    lowered: Mapping[str, str]  # the symbol for each name that was asked for


@functools.cache
def library() -> ctypes.CDLL:
    """NVRTC opens its library of built-ins by name alone, which finds the right one if that is already loaded."""
    path = find_toolkit().library
    for builtins in (*path.parent.glob("libnvrtc-builtins.so.*"), *path.parent.glob("nvrtc-builtins64_*.dll")):
        ctypes.CDLL(str(builtins))
    return ctypes.CDLL(str(path))


def run_nvrtc(text: str, headers: Mapping[str, str], flags: Sequence[str], names: Sequence[str] = ()) -> Output:
    """Compile `text`. An `#include` looks in `headers` before it looks on disk."""
    nvrtc, program = library(), ctypes.c_void_p()
    contents, paths = c_strings(headers.values()), c_strings(headers)
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), _encode(text), CELL_FILE.encode(), len(headers), contents, paths)

    def lowered(name: str) -> str:
        symbol = ctypes.c_char_p()
        nvrtc.nvrtcGetLoweredName(program, _encode(name), ctypes.byref(symbol))
        return (symbol.value or b"").decode()

    try:
        for name in names:
            nvrtc.nvrtcAddNameExpression(program, _encode(name))
        ok = nvrtc.nvrtcCompileProgram(program, len(flags), c_strings(flags)) == 0
        return Output(
            ok,
            log=_decode(fetch(nvrtc, "nvrtcGetProgramLog", program)),
            ptx=_decode(fetch(nvrtc, "nvrtcGetPTX", program)),
            cubin=fetch(nvrtc, "nvrtcGetCUBIN", program),
            lowered={name: symbol for name in names if ok and (symbol := lowered(name))},
        )
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))


def fetch(compiler: ctypes.CDLL, function: str, program: ctypes.c_void_p) -> bytes:
    """A result of NVRTC or NVVM. Each has one function that fills a buffer, and one that gives the buffer's size."""
    size = ctypes.c_size_t()
    getattr(compiler, f"{function}Size")(program, ctypes.byref(size))
    buffer = ctypes.create_string_buffer(size.value)
    if size.value:
        getattr(compiler, function)(program, buffer)
    return buffer.raw


def c_strings(texts: Iterable[str]) -> "ctypes.Array[Any]":
    encoded = [_encode(text) for text in texts]
    return (ctypes.c_char_p * len(encoded))(*encoded)


def _encode(text: str) -> bytes:
    # A NUL would end the C string, and silently drop the rest of the cell.
    return text.replace("\0", " ").encode(errors="replace")


def _decode(data: bytes) -> str:
    # The assembler's part of a log follows a NUL.
    return data.replace(b"\0", b"").decode(errors="replace")
