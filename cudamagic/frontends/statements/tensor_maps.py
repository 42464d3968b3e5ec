"""`cuTensorMapEncodeTiled` in statements. Its arguments are checked here, and a GPU's driver encodes the map.

The map's first word is the array's address. The statements get their own pointer in its place, so a map is relocated
like any struct that holds a pointer. https://docs.nvidia.com/cuda/cuda-driver-api/group__CUDA__TENSOR__MEMORY.html
"""

import functools
from collections.abc import Iterator

from cudamagic.cell.tokens import call_arguments
from cudamagic.devices.device import Device
from cudamagic.diagnostics import CudaMagicError, Finding, Span, also, refuse
from cudamagic.frontends.statements.reuse import Scope
from cudamagic.frontends.statements.statement_call import StatementCall
from cudamagic.frontends.statements.step_backend import StepBackend
from cudamagic.frontends.statements.targets import Targets
from cudamagic.model.copy_rules import copy_changes_type, copy_out_of_bounds
from cudamagic.model.ctype import Scalar
from cudamagic.model.job import Query, TensorMap
from cudamagic.model.launch import Address
from cudamagic.runtime import memory_rules
from cudamagic.runtime.call_rules import failed_call, needs_gpu
from cudamagic.runtime.calls import CallFailedError, Status, handles

_NAME = "cuTensorMapEncodeTiled"
_ARGUMENTS = 12
_MOST_AXES = 5
_LONGEST_SYMBOL = 80
_ITEM_BYTES = dict(enumerate((1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4, 4)))  # by CUtensorMapDataType, but the packed ones
_FIRST_REAL_TYPE = 6
_SWIZZLE_BYTES = {1: 32, 2: 64, 3: 128}


class TensorMaps:
    def __init__(self, backend: StepBackend, targets: Targets, device: Device, scope: Scope) -> None:
        self._backend, self._targets, self._device, self._scope = backend, targets, device, scope

    @handles("cuGetProcAddress")
    def look_up(self, call: StatementCall, symbol: int) -> None:
        name = call.read(symbol, min(call.room_at(symbol), _LONGEST_SYMBOL) or 1).partition(b"\0")[0]
        refuse(_other_function(name.decode(errors="replace")))

    @handles(_NAME)
    def encode(self, call: StatementCall, result: int) -> None:
        try:
            tensor = self._described(call)
            self._check(tensor)
            self._backend.managed.upload([tensor.address.target])
            encoded = self._backend.answer_to(Query("tensor map", tensor))
            if not encoded:
                raise CallFailedError(Status.INVALID_VALUE, "the driver refuses these arguments")
            call.store(result, f"{len(encoded)}s", encoded)
        except CallFailedError as error:
            raise CudaMagicError(failed_call(_NAME, error, self._span)) from None

    def _described(self, call: StatementCall) -> TensorMap:
        data_type, rank, pointer, sizes, strides, box, steps, *modes = map(call.word, range(1, _ARGUMENTS))
        if not 1 <= rank <= _MOST_AXES:
            raise CallFailedError(Status.INVALID_VALUE, f"the rank is {rank}, but must be 1 to {_MOST_AXES}")
        if (address := self._targets.address(pointer)) is None:
            advice = "pass an array of the notebook, or memory from cudaMalloc"
            raise CallFailedError(Status.INVALID_VALUE, "the tensor's address is not in device memory", advice)
        between = call.load(strides, f"{rank - 1}Q") if rank > 1 else ()
        tile = call.load(box, f"{rank}I"), call.load(steps, f"{rank}I")
        return TensorMap(data_type, address, call.load(sizes, f"{rank}Q"), between, *tile, *modes)

    def _check(self, tensor: TensorMap) -> None:
        if (own := self._backend.allocated(tensor.address.target)) and own.freed_by:
            refuse(memory_rules.used_after_free(_NAME, own, self._span))
        for reason, advice in _broken_limits(tensor):
            raise CallFailedError(Status.INVALID_VALUE, reason, advice)
        if (item := _ITEM_BYTES.get(tensor.data_type)) and not tensor.interleave:
            self._check_array(tensor, tensor.address, item)
        if self._device.capability < (9, 0):
            reason = f"tensor maps need compute capability 9.0, which {self._device.name} lacks"
            raise CallFailedError(Status.NOT_SUPPORTED, reason)
        if not self._device.is_gpu:
            refuse(needs_gpu(f"calls {_NAME}", self._span, "cell"))

    def _check_array(self, tensor: TensorMap, address: Address, item: int) -> None:
        name, element = self._targets.name(address), self._targets.end(address).element
        is_real = isinstance(element, Scalar) and "float" in element.kind and tensor.data_type >= _FIRST_REAL_TYPE
        if is_real and element.size != item:
            problem = f"{name} holds numbers of {element.size} bytes, but the tensor map's data type has {item}"
            refuse(copy_changes_type(problem, "convert the array, or change the map's data type", self._span))
        rows = zip(tensor.sizes[1:], tensor.strides, strict=True)
        reach = tensor.sizes[0] * item + sum((size - 1) * stride for size, stride in rows)
        deed = f"the tensor map, with sizes {list(tensor.sizes)} and strides {list(tensor.strides)}, covers"
        refuse(copy_out_of_bounds(deed, self._span, name, address.offset, reach, self._targets.size(address)))

    @functools.cached_property
    def _span(self) -> Span | None:
        """A call through a pointer has no site. It is known all the same if only one call has that many arguments."""
        items = [(part.cell, item) for part in self._scope.parts for item in part.definitions if not item.is_kernel]
        found = [
            cell.span(token.start, token.end)
            for cell, item in items + [(self._scope.cell, item) for item in self._scope.statements]
            for at, token in enumerate(item.tokens)
            if at >= item.body and token.text != ">>>" and len(call_arguments(item.tokens, at)) == _ARGUMENTS
        ]
        return found[0] if len(found) == 1 else None


@also("unsupported-call")
def _other_function(name: str) -> Iterator[Finding]:
    if name != _NAME:
        yield Finding(
            f"of the driver's functions, statements can look up only {_NAME}, not {name}",
            "write a whole program, with int main()",
        )


def _broken_limits(tensor: TensorMap) -> Iterator[tuple[str, str]]:
    """Each limit that a tensor map breaks, with advice. The driver would say only that some value is invalid."""
    if tensor.address.offset % 16:
        yield f"the tensor starts at byte {tensor.address.offset} of its array, which is no multiple of 16", ""
    limits = (("globalDim", tensor.sizes, 2**32), ("boxDim", tensor.box, 256), ("elementStrides", tensor.steps, 8))
    for name, values, most in limits:
        yield from (
            (f"{name}[{at}] is {each:,}, but must be 1 to {most:,}", "")
            for at, each in enumerate(values)
            if not 1 <= each <= most
        )
    for at, stride in enumerate(tensor.strides):
        if stride % 16:
            advice = "strides are in bytes, and start with that of the second axis; pad the rows if need be"
            yield f"globalStrides[{at}] is {stride:,}, which is no multiple of 16", advice
    if (item := _ITEM_BYTES.get(tensor.data_type)) and not tensor.interleave:
        width = tensor.box[0] * item
        if width % 16:
            yield f"a row of the box has {width} bytes, which is no multiple of 16", "change boxDim[0]"
        if width > (span := _SWIZZLE_BYTES.get(tensor.swizzle, width)):
            yield (
                f"a row of the box has {width} bytes, but the swizzle spans {span}",
                f"boxDim[0] can be at most {span // item}",
            )
