"""Answers what tensor.cuh and binding.cuh ask."""

import contextlib
import inspect
import keyword
import re
import struct
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from cudamagic import phrases
from cudamagic.arguments import argument_rules, numbers
from cudamagic.cell.items import declared_parameters
from cudamagic.devices.device import Device
from cudamagic.diagnostics import CudaMagicError, Span
from cudamagic.frontends.statements.pytorch import values
from cudamagic.frontends.statements.pytorch.invocation import INVOCATION, Invocation, torch_error
from cudamagic.frontends.statements.pytorch.operations import Operations
from cudamagic.frontends.statements.pytorch.storage import HostMemory, Storage
from cudamagic.frontends.statements.pytorch.values import DTYPES, SCALAR_TYPES, Options, Tensor, spelt
from cudamagic.frontends.statements.reuse import Scope
from cudamagic.frontends.statements.statement_call import StatementCall
from cudamagic.frontends.statements.targets import Targets
from cudamagic.model.launch import Address

_WORDS = struct.Struct("<Qi4x8Q")
_ASSIGNED = re.compile(r"(\w+)\s*=[^=]")
_ABOUT_NO_OBJECT = frozenset({"array", "text", "raise", "check", "define", "schema", "argument", "give", "give_tuple"})


class _RefusedError(Exception):
    """PyTorch would have raised here. The arguments are the message and, if there is one, the remedy."""


class Requests:
    """For one run of the statements. PyTorch's own work goes in the caller's `stream`."""

    def __init__(
        self,
        storage: Storage,
        targets: Targets,
        scope: Scope,
        device: Device,
        namespace: Mapping[str, Any],
        stream: Any,
    ) -> None:
        self._storage, self._targets, self._scope, self._namespace = storage, targets, scope, namespace
        self._invocation: Invocation = namespace.get(INVOCATION) or Invocation()
        self._device = _device_for((*self._invocation.arguments, *targets.memory.values), device)
        self._stream = stream
        self._host = HostMemory()
        self._operations = Operations(storage, self._host, self._device)
        self._objects: list[Any] = [None]
        self._arguments: list[tuple[str, Any]] = []
        self._argument = ""  # the name of the one that is being converted
        self._results: list[Any] = []
        self._arrays: dict[int, int] = {}  # the notebook's, by pointer: the number of each one's tensor
        self._blocks: dict[bytes, int] = {}  # where constant data is in the statements' memory
        self._span: Span | None = None
        self._call: StatementCall

    def answer(self, call: StatementCall) -> None:
        result, line, file, name, number, *addresses = _WORDS.unpack_from(call.words)
        self._call, request = call, values.read_text(call, name)
        if line:
            self._span = Span.compiled(values.read_text(call, file), line)
        given = (values.read_value(call, at, self._objects.__getitem__) for at in addresses if at != values.ABSENT)
        arguments = [self._objects[number], *given] if number else list(given)
        try:
            with torch.no_grad(), torch.cuda.stream(self._stream) if self._stream else contextlib.nullcontext():
                answer = self._dispatch(request, arguments, has_object=bool(number))
        except _RefusedError as error:
            raise CudaMagicError(torch_error(error.args[0], self._span, *error.args[1:])) from None
        except (RuntimeError, TypeError, ValueError, IndexError) as error:
            said = str(error).strip().partition("\n")[0]
            raise CudaMagicError(torch_error(f"{request.lstrip('.')} failed: {said}", self._span)) from None
        call.store(result, "Q", int(answer or 0) % 2**64)

    def _dispatch(self, request: str, arguments: list[Any], *, has_object: bool) -> Any:
        """An operation starts with a dot. Any other request has a method here, or else is PyTorch's own attribute."""
        if request.startswith("."):
            made = self._operations.perform(self._call, request[1:], arguments, self._span)
            return self._numbered(list(map(self._named, made)) if isinstance(made, list) else self._named(made))
        if not has_object and request not in _ABOUT_NO_OBJECT:
            raise _RefusedError(f"{request} is asked of a tensor that is undefined", "assign a tensor to it first")
        if handler := getattr(self, f"_on_{request}", None):
            return handler(*arguments)
        found = getattr(arguments[0].data, request)
        return found(*arguments[1:]) if callable(found) else found

    def _numbered(self, value: Any) -> int:
        self._objects.append(value)
        return len(self._objects) - 1

    def _named(self, tensor: Tensor) -> Tensor:
        """A new tensor is named after the variable that its line assigns, but apart from a notebook's variable."""
        span = self._span
        sources = (part.cell.source for part in self._scope.parts if span and part.cell.source.name == span.file)
        found = span and _ASSIGNED.search(next((source.line(span.line) or "" for source in sources), ""))
        name = "a tensor" if not found else f"the tensor {found[1]}" if found[1] in self._namespace else found[1]
        return tensor._replace(name=tensor.name or name)

    def _constant(self, data: bytes, block: int) -> int:
        """The address of `data` in the statements' memory; or the size of the `block` that it needs first."""
        if block:
            self._call.write(block, data)
            self._blocks[data] = block
        return self._blocks.get(data, len(data))

    # A tensor's properties

    def _on_is_cuda(self, tensor: Tensor) -> bool:
        return tensor.is_cuda

    def _on_requires_grad(self, tensor: Tensor) -> bool:
        return tensor.given is not None and bool(tensor.given.requires_grad)

    def _on_scalar_type(self, tensor: Tensor) -> int:
        return SCALAR_TYPES.get(tensor.data.dtype, -1)

    def _on_options(self, tensor: Tensor) -> int:
        return Options(tensor.data.dtype, tensor.is_cuda).packed()

    def _on_is_contiguous(self, tensor: Tensor, options: Options | None = None) -> Any:
        return tensor.data.is_contiguous(memory_format=options.memory_format if options else torch.contiguous_format)

    def _on_sizes(self, tensor: Tensor, _: int, block: int = 0) -> int:
        return self._constant(np.array(tensor.data.shape, np.int64).tobytes(), block)

    def _on_strides(self, tensor: Tensor, _: int, block: int = 0) -> int:
        return self._constant(np.array(tensor.data.stride(), np.int64).tobytes(), block)

    def _on_accessor(self, tensor: Tensor, axes: int, index_bytes: int) -> None:
        if axes != tensor.data.dim():
            raise _RefusedError(
                f"the accessor is for {phrases.count(axes, 'dimension')}, but {tensor.name} has {tensor.data.dim()}"
            )
        if tensor.data.numel() >> (8 * index_bytes - 1):
            raise _RefusedError(f"{tensor.name} has too many elements for a 32-bit index", "use packed_accessor64")

    def _on_data_ptr(self, tensor: Tensor, scalar_type: int, block: int = 0) -> int:
        if (wanted := DTYPES.get(scalar_type, tensor.data.dtype)) != tensor.data.dtype:
            raise _RefusedError(
                f"expected scalar type {spelt(wanted)} but found {spelt(tensor.data.dtype)}, in {tensor.name}",
                f"convert it in Python, with .to({wanted}), or choose the type with an AT_DISPATCH macro",
            )
        if tensor.is_cuda:
            return self._storage.pointer(tensor.name, tensor.data)
        return self._host.pointer(self._call, tensor.data, block % 2**64)

    def _on_array(self, pointer: int) -> int:
        """The tensor that an array of the notebook is."""
        memory, address = self._targets.memory, self._targets.address(pointer := pointer % 2**64)
        index = address.target if address and isinstance(address.target, int) and not address.offset else None
        if index is None or memory.values[index] is None:
            raise _RefusedError("a pointer is used as a tensor", "only a whole array of the notebook converts to one")
        if pointer not in self._arrays:
            value, view = memory.values[index], memory.views[index]
            if view.on_device or isinstance(value, torch.Tensor):
                data = (value if isinstance(value, torch.Tensor) else torch.from_dlpack(value)).detach()
            else:
                octets = torch.from_numpy(np.array(view.data, order="C").reshape(-1).view(np.uint8))
                data = octets.view(getattr(torch, view.data.dtype.name)).view(view.data.shape)
            self._storage.add_array(index, data := data.to(self._device).contiguous())
            self._arrays[pointer] = self._numbered(Tensor(data, True, self._targets.name(Address(index))))
        return self._arrays[pointer]

    # Messages

    def _on_text(self, parts: Any, block: int = 0) -> int:
        return self._constant(self._joined(parts).encode() + b"\0", block)

    def _on_raise(self, message: Any) -> None:
        raise _RefusedError(self._joined(message))

    def _on_check(self, condition: str, message: Any) -> None:
        raise _RefusedError(self._joined(message) or f"Expected {condition} to be true, but got false")

    def _joined(self, parts: Any) -> str:
        listed = parts if isinstance(parts, list) else [parts]
        shown = (self._operations.current(self._call, p, self._span) if isinstance(p, Tensor) else p for p in listed)
        return "".join(map(spelt, shown))

    # The call from Python

    def _on_define(self, name: str, count: int, extras: Sequence[Any]) -> bool:
        """Whether this is the function to call. `extras` are its docstring, and each `py::arg` as a list."""
        invocation = self._invocation
        invocation.defined[name] = next((each for each in extras if isinstance(each, str)), "")
        if name != invocation.function or self._results:
            return False
        declared = [each for each in extras if isinstance(each, list)]
        names = [each[0] for each in declared] if len(declared) == count else self._parameter_names(name, count)
        defaults = {each[0]: each[1] for each in declared if len(each) == 2}
        kind, missing = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.empty
        signature = inspect.Signature([inspect.Parameter(n, kind, default=defaults.get(n, missing)) for n in names])
        try:
            bound = signature.bind(*invocation.arguments, **invocation.keywords)
        except TypeError as error:
            raise _RefusedError(f"{name}{signature} cannot be called so: {error}") from None
        bound.apply_defaults()
        self._arguments, invocation.copied = list(bound.arguments.items()), []
        return True

    def _on_schema(self, space: str, schema: str, parameters: Sequence[str] = (), result: str = "") -> None:
        """With a `result`, the `schema` is only the operator's name."""
        if result:
            schema += f"({', '.join(f'{each} _{at}' for at, each in enumerate(parameters))}) -> {result}"
        self._invocation.schemas.append(f"{space}::{schema}")

    def _parameter_names(self, function: str, count: int) -> list[str]:
        definitions = (item for item in self._scope.definitions if item.kind == "function" and function in item.names)
        found = next((each for each in map(declared_parameters, definitions) if len(each) == count), None)
        names = [each.name for each in found] if found else [""] * count
        return [f"{name}_" if keyword.iskeyword(name) else name or f"arg{at}" for at, name in enumerate(names)]

    def _on_argument(self, index: int) -> int:
        self._argument, value = self._arguments[index]
        return self._numbered(value)

    def _mismatch(self, value: Any, needed: str) -> _RefusedError:
        function = self._invocation.function
        return _RefusedError(
            f"{function} takes {needed} as {self._argument}, but is given {argument_rules.describe(value)}"
        )

    def _on_tensor(self, value: Any) -> int:
        if not isinstance(value, torch.Tensor) or value.layout != torch.strided:
            raise self._mismatch(value, "a dense tensor")
        has_kernels = any(item.is_kernel for item in self._scope.definitions)
        stands_in = self._device.type == "cpu" and has_kernels and not self._invocation.function.endswith(" CPU")
        if value.is_cuda or stands_in:
            self._storage.add_argument(self._argument, value)
            return self._numbered(Tensor(value.detach(), True, self._argument, value))
        self._invocation.copied.append((value, copy := value.detach().clone()))
        return self._numbered(Tensor(copy, False, self._argument, value))

    def _on_number(self, value: Any, wanted: Options) -> int:
        """An argument, or a tensor's `item`. The bits of a `double` if a floating type is wanted."""
        dtype = wanted.dtype or torch.int64
        if isinstance(value, Tensor):
            number = self._operations.current(self._call, value, self._span).item()
        else:
            number = numbers.as_number(
                value.item() if isinstance(value, torch.Tensor) and value.numel() == 1 else value
            )
            if number is None or (isinstance(number, float) and not dtype.is_floating_point):
                raise self._mismatch(value, "a number" if dtype.is_floating_point else "an integer")
        if dtype.is_floating_point:
            return int.from_bytes(struct.pack("<d", number), "little")
        if dtype != torch.bool and not torch.iinfo(dtype).min <= number <= torch.iinfo(dtype).max:
            raise _RefusedError(f"{number} cannot be converted to {spelt(dtype)} without overflow")
        return bool(number) if dtype == torch.bool else int(number)

    def _on_dtype(self, value: Any) -> int:
        if not isinstance(value, torch.dtype) or value not in SCALAR_TYPES:
            raise self._mismatch(value, "a torch.dtype")
        return SCALAR_TYPES[value]

    def _on_string(self, value: Any, _: int, block: int = 0) -> int:
        if not isinstance(value, str):
            raise self._mismatch(value, "a str")
        return self._on_text(value, block)

    def _on_is_none(self, value: Any) -> bool:
        return value is None

    def _on_length(self, value: Any) -> int:
        if not isinstance(value, list | tuple):
            raise self._mismatch(value, "a list")
        return len(value)

    def _on_element(self, value: Sequence[Any], index: int) -> int:
        return self._numbered(value[index])

    def _on_give(self, value: Any) -> None:
        for _, copy in self._invocation.copied:
            self._host.load(self._call, copy)
        self._results.append(self._for_python(value))
        self._invocation.result = self._results[-1]

    def _on_give_tuple(self, count: int) -> None:
        start = len(self._results) - count
        self._results[start:] = [tuple(self._results[start:])]
        self._invocation.result = self._results[-1]

    def _for_python(self, value: Any) -> Any:
        match value:
            case Tensor(given=None, is_cuda=True):
                return self._storage.result(value.data)
            case Tensor(given=None):
                return self._operations.current(self._call, value, None)
            case Tensor():
                return value.given
            case Options():
                return value.dtype or (self._device if value.is_cuda else torch.device("cpu"))
            case list():
                return list(map(self._for_python, value))
        return value


def _device_for(arguments: Sequence[Any], device: Device) -> Any:
    """Where the tensors are made that the extension asks for on CUDA."""
    given = (each.device for each in arguments if isinstance(each, torch.Tensor) and each.is_cuda)
    has_gpu = device.is_gpu and torch.cuda.is_available()
    return next(given, torch.device("cuda", device.ordinal or 0) if has_gpu else torch.device("cpu"))
