"""Copies to and from CUDA arrays, as copies of the bytes that hold their texels."""

from collections.abc import Callable
from typing import Generic, NamedTuple

from cudamagic.cell.byte_counts import width_in_elements
from cudamagic.runtime.allocations import Allocations
from cudamagic.runtime.array_calls import array_at
from cudamagic.runtime.backend import Box, Extent
from cudamagic.runtime.calls import C, CallFailedError, Int, Refuse, Status, handles
from cudamagic.runtime.copy_calls import DEFAULT_KIND, FROM_DEVICE, MEMCPY_3D_PARAMETERS, TO_DEVICE, check_pitch

_IN_BYTES = "x and the width are in bytes; y and the height are in rows"
_IN_TEXELS = "with an array, the extent and the array's position count texels, not bytes"


class _Side(NamedTuple):
    box: Box
    is_array: bool = False


class ArrayCopies(Generic[C]):
    """`copy` checks and makes a copy between two boxes."""

    def __init__(
        self, allocations: Allocations, copy: Callable[[C, Box, Box, Extent, int], None], refuse: Refuse
    ) -> None:
        self._allocations, self._copy_boxes, self._refuse = allocations, copy, refuse

    @handles("cudaMemcpy2DToArray", "cudaMemcpy2DToArrayAsync")
    def rows_to_array(
        self, call: C, array: int, x: int, y: int, source: int, pitch: int, width: int, height: int, kind: Int
    ) -> None:
        check_pitch(pitch, extent := Extent(width, height))
        self._refuse(width_in_elements(call.text, 5, width, {4: pitch}))
        self._copy(call, self._window(array, (x, y, 0), extent), _Side(Box(source, pitch)), extent, kind)

    @handles("cudaMemcpy2DFromArray", "cudaMemcpy2DFromArrayAsync")
    def rows_from_array(
        self, call: C, to: int, pitch: int, array: int, x: int, y: int, width: int, height: int, kind: Int
    ) -> None:
        check_pitch(pitch, extent := Extent(width, height))
        self._refuse(width_in_elements(call.text, 5, width, {1: pitch}))
        self._copy(call, _Side(Box(to, pitch)), self._window(array, (x, y, 0), extent), extent, kind)

    @handles("cudaMemcpy2DArrayToArray")
    def rows_between_arrays(
        self, call: C, to: int, to_x: int, to_y: int, source: int, x: int, y: int, width: int, height: int, kind: Int
    ) -> None:
        extent = Extent(width, height)
        self._copy(
            call, self._window(to, (to_x, to_y, 0), extent), self._window(source, (x, y, 0), extent), extent, kind
        )

    @handles("cudaMemcpyToArray", "cudaMemcpyToArrayAsync")
    def to_array(self, call: C, array: int, x: int, y: int, source: int, nbytes: int, kind: Int) -> None:
        self._copy(call, self._stretch(array, x, y, nbytes), _Side(Box(source)), Extent(nbytes), kind)

    @handles("cudaMemcpyFromArray", "cudaMemcpyFromArrayAsync")
    def from_array(self, call: C, to: int, array: int, x: int, y: int, nbytes: int, kind: Int) -> None:
        self._copy(call, _Side(Box(to)), self._stretch(array, x, y, nbytes), Extent(nbytes), kind)

    @handles("cudaMemcpyArrayToArray")
    def between_arrays(
        self, call: C, to: int, to_x: int, to_y: int, source: int, x: int, y: int, nbytes: int, kind: Int
    ) -> None:
        self._copy(
            call, self._stretch(to, to_x, to_y, nbytes), self._stretch(source, x, y, nbytes), Extent(nbytes), kind
        )

    def copy_3d(self, call: C, parameters: int) -> None:
        """At least one end in those `cudaMemcpy3DParms` is an array."""
        *words, width, height, depth, kind = call.load(parameters, MEMCPY_3D_PARAMETERS)
        ends = words[8:], words[:8]
        sizes = {array_at(self._allocations, end[0])[1].format.nbytes for end in ends if end[0]}
        if len(sizes) > 1:
            raise CallFailedError(Status.INVALID_VALUE, "the texels of its two arrays differ in size")
        size, sides = sizes.pop(), []
        extent = Extent(width * size, height, depth)
        for array, x, y, z, pointer, pitch, _, rows in ends:
            if bool(array) == bool(pointer):
                reason = f"one of its ends has {'both an array and' if array else 'neither an array nor'} a pointer"
                raise CallFailedError(Status.INVALID_VALUE, reason, "start with cudaMemcpy3DParms p = {0};")
            if array:
                sides.append(self._window(array, (x * size, y, z), extent, _IN_TEXELS))
                continue
            if all(extent) and ((x + extent.width > pitch and height * depth > 1) or (depth > 1 and y + height > rows)):
                reason = f"{height:,} rows of {extent.width:,} bytes do not fit {rows:,} rows with a pitch of {pitch:,}"
                raise CallFailedError(Status.INVALID_VALUE, reason, f"{_IN_TEXELS}; a pitch is in bytes")
            sides.append(_Side(Box(pointer + x + (y + z * rows) * pitch, pitch, pitch * rows)))
        self._copy(call, sides[0], sides[1], extent, kind)

    def _window(self, handle: int, corner: tuple[int, int, int], extent: Extent, help: str = _IN_BYTES) -> _Side:
        array, texels = array_at(self._allocations, handle)
        whole = {"bytes in a row": texels.row_bytes, "rows": texels.rows, "slices": texels.slices}
        for (what, size), start, count in zip(whole.items(), corner, extent, strict=True):
            if all(extent) and start + count > size:
                reason = f"it needs {start + count:,} {what}, and {array} has {size:,}"
                raise CallFailedError(Status.INVALID_VALUE, reason, help)
        (x, y, z), slice_pitch = corner, texels.pitch * texels.rows
        return _Side(Box(handle + x + y * texels.pitch + z * slice_pitch, texels.pitch, slice_pitch), is_array=True)

    def _stretch(self, handle: int, x: int, y: int, nbytes: int) -> _Side:
        """It goes on from the end of one row to the start of the next."""
        array, texels = array_at(self._allocations, handle)
        if (end := x + y * texels.pitch + nbytes) > array.nbytes:
            reason = f"it needs {end:,} bytes, and {array} has {array.nbytes:,}"
            raise CallFailedError(Status.INVALID_VALUE, reason, "x and the count are in bytes; y is in rows")
        return _Side(Box(handle + end - nbytes), is_array=True)

    def _copy(self, call: C, to: _Side, source: _Side, extent: Extent, kind: int) -> None:
        on_device = TO_DEVICE * to.is_array | FROM_DEVICE * source.is_array
        if kind != DEFAULT_KIND and kind & on_device != on_device:
            reason = "its direction puts a CUDA array on the host"
            raise CallFailedError(Status.INVALID_MEMCPY_DIRECTION, reason, "write cudaMemcpyDefault")
        self._copy_boxes(call, to.box, source.box, extent, kind)
