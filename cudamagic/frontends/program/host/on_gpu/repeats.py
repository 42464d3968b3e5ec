"""Lets the bridge repeat a checked launch by itself, with no Python. See repeats.cpp."""

import ctypes
import re
import struct
from collections import Counter

from cudamagic.backends.gpu.checked_run import packed
from cudamagic.frontends.program.host.bridge import Bridge, Frame, NativeCall
from cudamagic.frontends.program.host.on_gpu.checked_kernels import Substitute
from cudamagic.frontends.program.host.outbox import Outbox
from cudamagic.model.ctype import pointers_in
from cudamagic.model.launch import Launch

_CHECKED_LAUNCHES = 3
"""Of each configuration, before it may be repeated. Only launches that are checked are timed."""
_MOST_POINTERS, _MOST_LOGGED = 16, 4096
_CHANGES_A_VERDICT = re.compile("Alloc|Malloc|Free|Unregister|Reset|Exit|SetAttribute|CutDim3")

Repeat = struct.Struct(f"QQ{Frame.size}sQQ{24 * _MOST_POINTERS}sQQ{16 * _MOST_POINTERS}s")


class Repeats:
    def __init__(self, bridge: Bridge, outbox: Outbox) -> None:
        self._library, self._outbox = bridge.library, outbox
        self._peek = ctypes.cast(bridge.runtime.cudaPeekAtLastError, ctypes.c_void_p).value
        self._seen: Counter[int] = Counter()
        self._allowed: dict[int, Launch] = {}
        self._numbers = (ctypes.c_uint * _MOST_LOGGED)()

    def allow(self, call: NativeCall, number: int, launch: Launch, checked: Substitute | None) -> None:
        """`launch` has just succeeded, with the configuration of that `number`, and as `checked` if that is given."""
        self._seen[number] += 1
        if self._seen[number] < _CHECKED_LAUNCHES or call.name not in ("__cudaLaunchKernel", "cudaLaunchKernel"):
            return
        kernel = launch.configuration.kernel
        pointers = [
            struct.pack("QQ", position, offset - parameter.offset) + launch.parameters[offset : offset + 8]
            for position, parameter in enumerate(kernel.parameters)
            for offset in pointers_in(parameter.type, parameter.offset)
        ]
        if len(pointers) <= _MOST_POINTERS:
            self._allowed[number] = launch
            handle, bounds = (checked.handle, packed(checked.bounds)) if checked else (0, b"")
            fields = (call.function.real, self._peek, call.data, number, len(pointers), b"".join(pointers))
            self._library.cudamagic_allow_repeat(Repeat.pack(*fields, handle, len(kernel.parameters), bounds))

    def catch_up(self, call: NativeCall) -> list[Launch]:
        """Tell the notebook of the launches that were repeated before `call`, and return one of each."""
        if not self._allowed:
            return []
        forget = bool(_CHANGES_A_VERDICT.search(call.name))
        numbers = self._numbers[: self._library.cudamagic_take_repeats(self._numbers, forget)]
        launches = [self._allowed[number] for number in dict.fromkeys(numbers)]
        if numbers:
            self._outbox.repeated(numbers)
        if forget:
            self._allowed.clear()
        return launches
