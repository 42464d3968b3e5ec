"""One call of NVRTC."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cudamagic.diagnostics import CELL_FILE


@dataclass(frozen=True)
class Output:
    ok: bool
    log: str
    ptx: str  # also there when only the assembler failed
    cubin: bytes  # empty for a `compute_XY` architecture
    lowered: Mapping[str, str]  # the symbol for each name that was asked for


def run_nvrtc(text: str, headers: Mapping[str, str], flags: Sequence[str], names: Sequence[str] = ()) -> Output:
    """Compile `text`. An `#include` looks in `headers` before it looks on disk."""
    from cuda.bindings import nvrtc

    contents = [_encode(content) for content in headers.values()]
    _, program = nvrtc.nvrtcCreateProgram(
        _encode(text), CELL_FILE.encode(), len(headers), contents, [_encode(name) for name in headers]
    )

    def fetch(get_size: Callable[..., Any], get: Callable[..., Any]) -> bytes:
        # NVRTC writes into what it is given, and a `bytes` of length 1 is shared by the whole interpreter.
        buffer = bytearray(get_size(program)[1] or 0)
        if buffer:
            get(program, buffer)
        return bytes(buffer)

    try:
        for name in names:
            nvrtc.nvrtcAddNameExpression(program, _encode(name))
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), [_encode(flag) for flag in flags])
        ok = status == nvrtc.nvrtcResult.NVRTC_SUCCESS
        lowered = {name: nvrtc.nvrtcGetLoweredName(program, _encode(name))[1] for name in names if ok}
        return Output(
            ok,
            log=_decode(fetch(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)),
            ptx=_decode(fetch(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)),
            cubin=fetch(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN),
            lowered={name: symbol.decode() for name, symbol in lowered.items() if symbol},
        )
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _encode(text: str) -> bytes:
    # A NUL would end the C string, and silently drop the rest of the cell.
    return text.replace("\0", " ").encode(errors="replace")


def _decode(data: bytes) -> str:
    # The assembler's part of a log follows a NUL.
    return data.replace(b"\0", b"").decode(errors="replace")
