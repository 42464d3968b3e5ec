"""Copies and fills, each checked against what its pointers point into."""

import copy
import functools
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Generic

from cudamagic.cell.byte_counts import width_in_elements
from cudamagic.diagnostics import Diagnostic
from cudamagic.model.launch import Written
from cudamagic.runtime import memory_rules
from cudamagic.runtime.allocations import Allocation, Allocations
from cudamagic.runtime.backend import Backend, Box, Extent
from cudamagic.runtime.calls import C, Call, CallFailedError, Handler, Int, Refuse, Status, handles
from cudamagic.runtime.fill_values import value_is_a_byte
from cudamagic.runtime.graphs.graph import Work
from cudamagic.runtime.modules import Modules
from cudamagic.runtime.ordering.operations import End, copy_waits
from cudamagic.runtime.ordering.order import Order
from cudamagic.runtime.overlaps import output_overlaps_input

TO_DEVICE, FROM_DEVICE, _DEVICE_TO_DEVICE, DEFAULT_KIND = 1, 2, 3, 4
_ON_DEVICE = ("device", "notebook")
MEMCPY_3D_PARAMETERS = "19Qi"  # for the source, then the destination: array, position, pitched pointer
_BAD_EXTENT = (
    "its extent does not fit the rows or the slices of a cudaPitchedPtr",
    "the width and the pitch are in bytes; the height must not exceed ysize",
)


class CopyCalls(Generic[C]):
    """`submit` puts work in a stream. `otherwise` is the default for a copy that involves a `cudaArray`."""

    def __init__(
        self,
        backend: Backend[C],
        allocations: Allocations,
        modules: Modules,
        order: Order,
        refuse: Refuse,
        submit: Callable[[int, Work], None],
        otherwise: Handler,
    ) -> None:
        self._backend, self._allocations, self._modules = backend, allocations, modules
        self._order, self._refuse, self._submit = order, refuse, submit
        self.copy_3d_with_array: Callable[[C, int], int | None] = lambda call, parameters: otherwise(call)

    @handles("cudaMemcpy", "cudaMemcpyAsync")
    def copy(self, call: C, destination: int, source: int, nbytes: int, kind: Int) -> None:
        self.copy_boxes(call, Box(destination), Box(source), Extent(nbytes), kind, (0, 1))

    @handles("cudaMemcpyPeer", "cudaMemcpyPeerAsync")
    def copy_peer(self, call: C, destination: int, _: Int, source: int, __: Int, nbytes: int) -> None:
        self.copy_boxes(call, Box(destination), Box(source), Extent(nbytes), DEFAULT_KIND, (0, 2))

    @handles("cudaMemcpy2D", "cudaMemcpy2DAsync")
    def copy_2d(
        self, call: C, to: int, to_pitch: int, source: int, source_pitch: int, width: int, height: int, kind: Int
    ) -> None:
        for pitch in (to_pitch, source_pitch):
            check_pitch(pitch, Extent(width, height))
        self._refuse(width_in_elements(call.text, 4, width, {1: to_pitch, 3: source_pitch}))
        self.copy_boxes(call, Box(to, to_pitch), Box(source, source_pitch), Extent(width, height), kind, (0, 2))

    @handles("cudaMemcpy3D", "cudaMemcpy3DAsync")
    def copy_3d(self, call: C, parameters: int) -> int | None:
        *words, width, height, depth, kind = call.load(parameters, MEMCPY_3D_PARAMETERS)
        extent, boxes = Extent(width, height, depth), []
        for array, x, y, z, pointer, pitch, _, rows in (words[8:], words[:8]):
            if array:
                return self.copy_3d_with_array(call, parameters)
            check_pitch(pitch, extent)
            if all(extent) and depth > 1 and height > rows:
                raise CallFailedError(Status.INVALID_PITCH, *_BAD_EXTENT)
            if all(extent) and (x + width > pitch > 0 or y + height > rows > 0):
                raise CallFailedError(Status.INVALID_VALUE, *_BAD_EXTENT)
            boxes.append(Box(pointer + x + (y + z * rows) * pitch, pitch, pitch * rows))
        self.copy_boxes(call, boxes[0], boxes[1], extent, kind)
        return None

    @handles("cudaMemcpyToSymbol", "cudaMemcpyToSymbolAsync")
    def copy_to_symbol(self, call: C, symbol: int, source: int, nbytes: int, offset: int, kind: Int) -> None:
        if nbytes:
            address = self._place_in_variable(call, symbol, offset, nbytes, kind, TO_DEVICE)
            self.copy_boxes(call, Box(address), Box(source), Extent(nbytes), _as_checked(kind), (0, 1))

    @handles("cudaMemcpyFromSymbol", "cudaMemcpyFromSymbolAsync")
    def copy_from_symbol(self, call: C, destination: int, symbol: int, nbytes: int, offset: int, kind: Int) -> None:
        if nbytes:
            address = self._place_in_variable(call, symbol, offset, nbytes, kind, FROM_DEVICE)
            self.copy_boxes(call, Box(destination), Box(address), Extent(nbytes), _as_checked(kind), (0, 1))

    @handles("cudaGetSymbolAddress", "cudaGetSymbolSize")
    def describe_symbol(self, call: C, result: int, symbol: int) -> None:
        variable = self._variable(call, symbol)
        call.store(result, "Q", variable.address if call.name == "cudaGetSymbolAddress" else variable.nbytes)

    @handles("cudaMemset", "cudaMemsetAsync")
    def fill(self, call: C, pointer: int, value: Int, nbytes: int) -> None:
        self._fill(call, Box(pointer), value, Extent(nbytes))

    @handles("cudaMemset2D", "cudaMemset2DAsync")
    def fill_2d(self, call: C, pointer: int, pitch: int, value: Int, width: int, height: int) -> None:
        if height > 1:
            check_pitch(pitch, Extent(width, height), Status.INVALID_VALUE)
        self._fill(call, Box(pointer, pitch), value, Extent(width, height))

    @handles("cudamagicBadExtent")
    def refuse_fill_3d(self, call: C) -> None:
        """See structs.cpp."""
        raise CallFailedError(Status.INVALID_VALUE, *_BAD_EXTENT)

    def fill_elements(self, call: C, box: Box, element: bytes, extent: Extent) -> None:
        """For a graph's node, which can set elements of two or four bytes."""
        if extent.height > 1:
            check_pitch(box.pitch, extent, Status.INVALID_VALUE)
        end = End(self._filled(call, box, extent), box)

        def work() -> None:
            if len(set(element)) == 1:
                self._backend.fill(call, box, element[0], extent)
                return
            for offset, byte in enumerate(element):  # a backend takes each cause to have one piece of work
                self._backend.fill(copy.copy(call), Box(box.address + offset), byte, Extent(1))
            done = len(element)
            while done < extent.width:
                self._backend.copy(call, Box(box.address + done), box, Extent(min(done, extent.width - done)))
                done *= 2
            others = Box(box.address + box.pitch, box.pitch)
            self._backend.copy(call, others, Box(box.address), Extent(extent.width, extent.height - 1))

        self._carry_out(call, functools.partial(self._order.transfer, call, end, None, extent, False), work)

    def _filled(self, call: C, box: Box, extent: Extent) -> Allocation | None:
        allocation = self._check_end(call, "sets", box, extent, 0) if all(extent) else None
        if all(extent) and not allocation:
            self._refuse_variable(box, "get that with cudaGetSymbolAddress")
            raise CallFailedError(Status.INVALID_VALUE, *_host_memory_set(call.text.argument(0).text))
        return allocation

    def _fill(self, call: C, box: Box, value: int, extent: Extent) -> None:
        allocation = self._filled(call, box, extent)
        if value and (array := allocation or self._allocations.find(box.address)):  # a count of 0 may be the value
            self._refuse(value_is_a_byte(call.text, 2 if "2D" in call.name else 1, value, array))
        waits = not call.name.endswith("Async") and allocation is not None and allocation.kind not in _ON_DEVICE
        note = functools.partial(self._order.transfer, call, End(allocation, box), None, extent, waits)
        self._carry_out(call, note, lambda: self._backend.fill(call, box, value & 0xFF, extent))

    def copy_boxes(
        self, call: C, to: Box, source: Box, extent: Extent, kind: int, positions: tuple[int, int] | None = None
    ) -> None:
        """`positions` are those of the two pointers among the call's arguments."""
        written = read = None
        first, second = positions or (None, None)
        if all(extent):
            if not 0 <= kind <= DEFAULT_KIND:
                raise CallFailedError(Status.INVALID_MEMCPY_DIRECTION)
            written = self._check_end(call, "writes", to, extent, first)
            read = self._check_end(call, "reads", source, extent, second)
            if kind != DEFAULT_KIND:
                if kind & TO_DEVICE:
                    self._refuse_variable(to, "use cudaMemcpyToSymbol")
                if kind & FROM_DEVICE:
                    self._refuse_variable(source, "use cudaMemcpyFromSymbol")
                self._check_direction(call, kind, (written, read), positions)
            if written is read and written and to.pitch == source.pitch and extent.depth == 1:
                self._refuse(_overlap(call, written, abs(to.address - source.address), to.pitch, extent))
        texts = ["" if each is None else call.text.argument(each).text for each in (first, second)]
        ends = End(written, to, texts[0]), End(read, source, texts[1])
        note = functools.partial(self._order.transfer, call, *ends, extent, copy_waits(call.name, kind, written, read))
        self._carry_out(call, note, lambda: self._backend.copy(call, to, source, extent))

    def _carry_out(self, call: C, note: Callable[[], None], work: Work) -> None:
        """`note` tells the order of the work."""

        def both() -> None:
            note()
            self._submit(stream, work)

        stream = call.own_stream
        both()
        call.passed = self._allocations.version, both

    def _check_end(self, call: C, verb: str, box: Box, extent: Extent, position: int | None) -> Allocation | None:
        """The allocation that it lies in; None for ordinary host memory."""
        if not box.address:
            raise CallFailedError(
                Status.INVALID_VALUE, f"it {verb} through a null pointer", "allocate the memory first"
            )
        allocation = self._allocations.find(box.address)
        if allocation is None:
            if freed := self._allocations.find_freed(box.address):
                self._refuse(memory_rules.used_after_free(call.name, freed, call.text.span))
            if 0 < (size := call.room_at(box.address)) < box.reach(extent):
                name = "" if position is None else call.text.argument(position).text
                block = Allocation(box.address, size, "registered", name or "the host array")
                self._refuse(memory_rules.overrun(call.name, verb, block, 0, box.reach(extent), call.text.span))
        elif not allocation.address <= box.address <= allocation.end - box.reach(extent):
            offset = box.address - allocation.address
            self._refuse(memory_rules.overrun(call.name, verb, allocation, offset, box.reach(extent), call.text.span))
        return allocation

    def _refuse_variable(self, box: Box, help: str) -> None:
        if variable := self._modules.variable_at(box.address):
            reason = f"{variable.name} is a variable of the device, and host code does not have its address"
            raise CallFailedError(Status.INVALID_VALUE, reason, help)

    def _check_direction(
        self,
        call: C,
        kind: int,
        ends: tuple[Allocation | None, Allocation | None],
        positions: tuple[int, int] | None,
    ) -> None:
        """Managed and pinned memory suit either side."""
        told = (bool(kind & TO_DEVICE), bool(kind & FROM_DEVICE))
        if any(there and end is None for there, end in zip(told, ends, strict=True)):
            mistake = memory_rules.wrong_direction
        elif any(not there and end and end.kind == "device" for there, end in zip(told, ends, strict=True)):
            mistake = memory_rules.doubtful_direction
        else:
            return
        text = call.text
        written = (text.argument(positions[0]), text.argument(positions[1])) if positions else (Written(), Written())
        to_device, from_device = (end is not None and not end.on_host for end in ends)
        self._refuse(mistake(call.name, kind, written, (to_device, from_device), text.span))

    def _place_in_variable(self, call: C, symbol: int, offset: int, nbytes: int, kind: int, usual: int) -> int:
        variable = self._variable(call, symbol)
        if kind not in (usual, _DEVICE_TO_DEVICE, DEFAULT_KIND):
            raise CallFailedError(Status.INVALID_MEMCPY_DIRECTION, help=f"write {memory_rules.COPY_KINDS[usual]}")
        if offset + nbytes > variable.nbytes:
            verb = "writes" if usual == TO_DEVICE else "reads"
            found = memory_rules.overrun(call.name, verb, variable, offset, nbytes, call.text.span)
            if (fourth := call.text.argument(3).text) in memory_rules.COPY_KINDS:
                found = [
                    replace(found[0], help=f"the fourth argument is an offset: remove {fourth}, or put 0 before it")
                ]
            self._refuse(found)
        return variable.address + offset

    def _variable(self, call: C, symbol: int) -> Allocation:
        if variable := self._modules.variables.get(symbol):
            found = variable.at(self._backend.locate(variable))
            if not self._allocations.overlapping(found.address, 1):
                self._allocations.add(found)
            return found
        for variable in self._modules.managed:
            if call.load(variable.placeholder, "Q")[0] == symbol:
                return variable.at(symbol)
        reason = "its symbol is not a __device__ or __constant__ variable"
        raise CallFailedError(Status.INVALID_SYMBOL, reason, "pass the variable itself, with no & and no quotes")


def _host_memory_set(pointer: str) -> tuple[str, str]:
    """The reason and the help for a `cudaMemset` of what the user wrote as `pointer`."""
    if variable := re.fullmatch(r"(?:\([^()]*\)\s*)?&\s*([\w.]+)", pointer):
        name = variable[1]
        reason = f"it is given the address of the variable {name}, which lies in host memory"
        return reason, f"if {name} is a pointer from cudaMalloc, remove the & before it: write {name}"
    return f"{pointer or 'its pointer'} points to host memory", "give it a pointer from cudaMalloc, or use memset"


def _overlap(call: Call, array: Allocation, distance: int, pitch: int, extent: Extent) -> list[Diagnostic]:
    """For a copy within one array, whose ends are `distance` bytes apart. A copy onto itself changes nothing."""
    rows, across = divmod(distance, pitch) if extent.height > 1 else (0, distance)
    meets = rows < extent.height and across < extent.width
    meets |= rows + 1 < extent.height and pitch - across < extent.width
    problem = f"writes bytes of {array} that it also reads"
    return output_overlaps_input(call.name, problem, call.text.span) if distance and meets else []


def _as_checked(kind: int) -> int:
    """The usual direction of a copy to or from a symbol is the default argument, which serves for any pointer."""
    return kind if kind == _DEVICE_TO_DEVICE else DEFAULT_KIND


def check_pitch(pitch: int, extent: Extent, status: Status = Status.INVALID_PITCH) -> None:
    """A single row may have a pitch of 0."""
    one_row = extent.height == extent.depth == 1
    if all(extent) and extent.width > pitch and (pitch or not one_row):
        reason = f"a row of {extent.width:,} bytes is wider than its pitch of {pitch:,}"
        help = "both are in bytes; a pitch is from one row to the next"
        raise CallFailedError(Status.INVALID_VALUE if one_row else status, reason, help)
