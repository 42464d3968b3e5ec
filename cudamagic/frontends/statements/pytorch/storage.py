"""Where a tensor's elements are, while host code is ahead of the kernels that it has launched.

Launches are only steps in a list until something needs their results. So PyTorch's own tensor is stale once a step
may have written it. Its elements are then read through the steps, and are changed by adding a step.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from cudamagic.arguments.cell_arrays import written_by
from cudamagic.arguments.views import view_of
from cudamagic.diagnostics import Span
from cudamagic.frontends.statements.statement_call import StatementCall
from cudamagic.frontends.statements.step_backend import StepBackend
from cudamagic.frontends.statements.targets import Targets
from cudamagic.model.job import Allocate, Array, Copy, Fill, Read, Write
from cudamagic.model.launch import Address


@dataclass(eq=False)
class _Placed:
    """A stretch of memory that is an array of the job."""

    data: Any  # a tensor without gaps
    index: int
    home: Any  # the tensor that the job writes back to; None if the job allocates the array itself

    def holds(self, tensor: Any) -> bool:
        return bool(0 <= tensor.data_ptr() - self.data.data_ptr() <= self.data.nbytes - _span(tensor).nbytes)

    def overlaps(self, tensor: Any) -> bool:
        return bool(-_span(tensor).nbytes < tensor.data_ptr() - self.data.data_ptr() < self.data.nbytes)

    def address_of(self, tensor: Any) -> Address:
        return Address(self.index, tensor.data_ptr() - self.data.data_ptr())


class Storage:
    """For one run of the statements.

    Statements that read a result run twice: up to the read, to plan the job, and then beside it. The second run takes
    the tensors that the first `made`, which are part of the job. The job itself allocates those that come later.
    """

    def __init__(self, backend: StepBackend, targets: Targets, ptx: str, made: list[Any], *, is_planning: bool) -> None:
        self._backend, self._targets, self._ptx = backend, targets, ptx
        self._made, self._is_planning = made, is_planning
        self._unclaimed = iter(list(made))
        self._placed: list[_Placed] = []
        self._written: set[int | str] = set()
        self._steps_seen = 0

    def add_argument(self, name: str, tensor: Any) -> None:
        """Kernels see a tensor's own strides, so one with gaps is placed with them."""
        memory = self._targets.memory
        data = tensor if tensor.is_contiguous() else _span(tensor)
        if tensor.numel():
            self.add_array(memory.add(name, self._take(data)), data.detach())

    def add_array(self, index: int, data: Any) -> None:
        """`data` has the elements of an array of the notebook, without gaps."""
        self._placed.append(_Placed(data, index, data))

    def pointer(self, name: str, tensor: Any) -> int:
        """What `data_ptr` gives."""
        if not tensor.numel():
            return 0
        placed = self._find(tensor) or self._place(name, tensor)
        return self._targets.pointer(placed.address_of(tensor))

    def is_stale(self, tensor: Any) -> bool:
        steps = self._backend.steps
        self._written |= written_by(steps[self._steps_seen :], self._ptx)
        self._steps_seen = len(steps)
        return any(each.index in self._written and each.overlaps(tensor) for each in self._placed)

    def current(self, tensor: Any, span: Span | None) -> Any:
        """The tensor, or if it is stale a copy with the elements that the steps so far leave in it."""
        if not (self.is_stale(tensor) and (placed := self._find(tensor))):
            return tensor
        data = self._backend.answer_to(Read(placed.address_of(tensor), _span(tensor).nbytes, span=span))
        return _laid_out_like(tensor, torch.frombuffer(bytearray(data), dtype=torch.uint8).to(tensor.device))

    def update(self, tensor: Any, change: Callable[[Any], object], span: Span | None, *, reads: bool) -> None:
        """Applies an operation that works in place. Unless it `reads`, it sets every element."""
        if not (placed := self._find(tensor)):
            change(tensor)
            return
        latest = self.current(tensor, span) if reads or not tensor.is_contiguous() else tensor
        changed = _laid_out_like(tensor, _span(latest).clone())
        change(changed)
        self._write(placed.address_of(tensor), _span(changed), span)

    def copy(self, destination: Any, source: Any, span: Span | None) -> bool:
        """Whether `copy_` could be one step, which needs no result."""
        to, start = self._find(destination), self._find(source)
        is_alike = (destination.dtype, destination.shape) == (source.dtype, source.shape)
        if not (
            to and start and to is not start and is_alike and destination.is_contiguous() and source.is_contiguous()
        ):
            return False
        self._backend.steps.append(Copy(to.address_of(destination), start.address_of(source), source.nbytes, span))
        return True

    def result(self, tensor: Any) -> Any:
        """The tensor that will have these elements when the job has ended."""
        if not (placed := self._find(tensor)):
            return tensor
        if placed.home is None:
            placed.home = self.current(placed.data, None)
        offset = placed.address_of(tensor).offset
        if placed.home is placed.data:
            return tensor
        return _laid_out_like(tensor, _bytes(placed.home)[offset:])

    def _find(self, tensor: Any) -> _Placed | None:
        return next((each for each in self._placed if tensor.numel() and each.holds(tensor)), None)

    def _take(self, data: Any) -> Any:
        """The tensor that stands for `data` in the job; None if it is too late to add one."""
        if self._is_planning:
            self._made.append(data)
            return data
        return next(self._unclaimed, None)

    def _place(self, name: str, tensor: Any) -> _Placed:
        """All of a tensor's storage is placed, so that its views are too."""
        count = tensor.untyped_storage().nbytes() // tensor.element_size()
        data = tensor if tensor.is_contiguous() and tensor.numel() == count else tensor.as_strided((count,), (1,), 0)
        if (home := self._take(data)) is not None:
            index = self._targets.memory.add(name, home)
            if home is not data:  # random numbers differ from run to run
                data.copy_(home)
        else:
            dtype: np.dtype[Any] = view_of(data).data.dtype
            array = Array(name, dtype, tuple(data.shape), data.nbytes, region=None)
            index, _ = self._targets.add_allocation(array, 0)
            self._backend.steps.append(Allocate(index, array))
            self._write(Address(index), data, None)
        self._placed.append(placed := _Placed(data, index, home))
        return placed

    def _write(self, address: Address, data: Any, span: Span | None) -> None:
        octets = _bytes(data)
        step = (
            Write(address, octets.cpu().numpy().tobytes(), (), span)
            if octets.any()
            else Fill(address, 0, data.nbytes, span)
        )
        self._backend.steps.append(step)


class HostMemory:
    """Copies of CPU tensors in the statements' own memory, which host code can use and kernels cannot."""

    def __init__(self) -> None:
        self._copies: dict[int, tuple[int, Any]] = {}  # by a storage's address: that of its copy, and its bytes

    def pointer(self, call: StatementCall, tensor: Any, block: int) -> int:
        """What `data_ptr` gives; or the size of the `block` that it needs first."""
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in self._copies:
            if not block:
                return int(storage.nbytes())
            self._copies[storage.data_ptr()] = block, torch.empty(0, dtype=torch.uint8).set_(storage)
            self.store(call, tensor)
        return int(self._copies[storage.data_ptr()][0] + tensor.data_ptr() - storage.data_ptr())

    def load(self, call: StatementCall, tensor: Any) -> None:
        """Gives the tensor what host code has written."""
        if copy := self._copies.get(tensor.untyped_storage().data_ptr()):
            block, octets = copy
            octets.copy_(torch.frombuffer(bytearray(call.read(block, len(octets))), dtype=torch.uint8))

    def store(self, call: StatementCall, tensor: Any) -> None:
        """Gives host code what an operation has written."""
        if copy := self._copies.get(tensor.untyped_storage().data_ptr()):
            call.write(copy[0], copy[1].numpy().tobytes())


def _span(tensor: Any) -> Any:
    """All the elements from a tensor's first to its last, those in its gaps included."""
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.detach().as_strided((last + 1 if tensor.numel() else 0,), (1,))


def _bytes(tensor: Any) -> Any:
    return _span(tensor).view(torch.uint8)


def _laid_out_like(tensor: Any, memory: Any) -> Any:
    """A view of the flat tensor `memory`, from its start, with the type, sizes and strides of `tensor`."""
    whole = memory[: _span(tensor).nbytes // memory.element_size()]
    return whole.view(tensor.dtype).as_strided(tensor.shape, tensor.stride())
