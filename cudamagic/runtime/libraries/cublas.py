"""cuBLAS: its handles and copies, and the choice of a routine. https://docs.nvidia.com/cuda/cublas/"""

import ctypes
import re

from cudamagic.runtime.libraries.blas_routines import Routine, Settings
from cudamagic.runtime.libraries.declarations import constants
from cudamagic.runtime.libraries.library_call import Library, LibraryCall

_SETTINGS = {"Stream": ("stream", "Q"), "PointerMode": ("pointer_mode", "i"), "MathMode": ("math_mode", "i")}
_UP, _DOWN = 1, 2  # cudaMemcpyKind
_STATUS_NAMES = {
    value: ctypes.create_string_buffer(name.encode()) for name, value in constants("CUBLAS_STATUS_").items()
}


class Cublas(Library[Settings]):
    statuses, bad_pointer, bad_handle = "CUBLAS_STATUS_", "EXECUTION_FAILED", ("NOT_INITIALIZED", "cublasCreate")
    has_pure_routines = True

    def answer(self, call: LibraryCall) -> int | None:
        name = call.name.removeprefix("cublas")
        if name.startswith("GetStatus"):
            return ctypes.addressof(_STATUS_NAMES.get(call["status"], _STATUS_NAMES[max(_STATUS_NAMES)]))
        if name == "Create":
            self._create(call, Settings())
        elif name == "Destroy":
            self._destroy(call)
        elif re.fullmatch("[GS]et(Vector|Matrix)", name):
            _copy(call, _UP if name.startswith("Set") else _DOWN)
        elif name[3:] in _SETTINGS:
            self._setting(call, *_SETTINGS[name[3:]])
        else:
            Routine(call, self._state(call)).run()
        return None

    def _setting(self, call: LibraryCall, field: str, layout: str) -> None:
        settings = self._state(call)
        if "result" in call.arguments:
            call.host.store(call["result"], layout, getattr(settings, field))
        elif field == "pointer_mode" and call["value"] not in constants("CUBLAS_POINTER_MODE_").values():
            call.fail("INVALID_VALUE", f"{call['value']} is no pointer mode")
        else:
            setattr(settings, field, call["value"])


def _copy(call: LibraryCall, kind: int) -> None:
    """A vector is a matrix of one row, whose leading dimensions are its increments."""
    *sizes, size, source, source_step, destination, destination_step = call.arguments.values()
    rows, columns = (1, *sizes)[-2:]
    if min(rows, columns) < 0 or min(size, source_step, destination_step) <= 0:
        call.fail("INVALID_VALUE", "a size is negative, or a step or the size of an element is not positive")
    if rows > min(source_step, destination_step):
        call.fail("INVALID_VALUE", f"a leading dimension is less than its {rows} rows")
    if rows == source_step == destination_step:  # one row of bytes needs no pitch
        rows, columns, source_step, destination_step = rows * columns, 1, 0, 0
    ends = destination, destination_step * size, source, source_step * size
    call.services.copy(call.host, *ends, rows * size, columns, kind)
