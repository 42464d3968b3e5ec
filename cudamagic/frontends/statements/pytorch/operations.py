"""Has PyTorch carry out a tensor operation of the host code's, on the elements that its launches so far would leave."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from cudamagic.diagnostics import CudaMagicError, Span
from cudamagic.frontends.statements.pytorch.headers import LIKENESSES, SPLITS, VIEWS, VIEWS_OR_COPIES
from cudamagic.frontends.statements.pytorch.invocation import unsupported_operation
from cudamagic.frontends.statements.pytorch.storage import HostMemory, Storage
from cudamagic.frontends.statements.pytorch.values import Options, Tensor
from cudamagic.frontends.statements.statement_call import StatementCall

_SET_EVERY_ELEMENT = frozenset({"zero_", "fill_", "copy_", "normal_", "uniform_"})
_CONVERSIONS = {"cuda": Options(is_cuda=True), "cpu": Options(is_cuda=False), "toType": Options()}


class Operations:
    """`device` is where the tensors are that the extension takes for CUDA's."""

    def __init__(self, storage: Storage, host: HostMemory, device: Any) -> None:
        self._storage, self._host, self._device = storage, host, device

    def current(self, call: StatementCall, tensor: Tensor, span: Span | None) -> Any:
        """PyTorch's tensor, with the elements that it has at this point of the host code."""
        if tensor.is_cuda:
            return self._storage.current(tensor.data, span)
        self._host.load(call, tensor.data)
        return tensor.data

    def perform(
        self, call: StatementCall, name: str, arguments: Sequence[Any], span: Span | None
    ) -> Tensor | list[Tensor]:
        """A method's tensor is the first of the `arguments`."""
        if name in _CONVERSIONS:
            name, arguments = "to", [*arguments, _CONVERSIONS[name]]
        options = _merged([each for each in arguments if isinstance(each, Options)], span)
        plain = [each for each in arguments if not isinstance(each, Options)]
        inputs = list(_tensors(plain))
        is_cuda = options.is_cuda
        if is_cuda is None:
            is_cuda = inputs[-1].is_cuda if name in ("to", "type_as") else any(each.is_cuda for each in inputs)
        keywords = {"dtype": options.dtype, "memory_format": options.memory_format}
        keywords["device"] = None if options.is_cuda is None else self._device if is_cuda else "cpu"
        if name in ("sort", "argsort") and list(map(type, plain[1:2])) == [bool]:
            # Python's API has no overload with this order of arguments.
            keywords |= zip(("stable", "dim", "descending"), plain[1:], strict=False)
            del plain[1:]
        function = _function(name, plain)
        keywords = {key: value for key, value in keywords.items() if value is not None}

        def current(tensor: Tensor) -> Any:
            return self.current(call, tensor, span)

        if name.endswith("_") and not name.endswith("__"):
            self._in_place(call, name, plain, lambda data: function(data, *_each(plain[1:], current)), span)
            return inputs[0]
        if name in SPLITS:
            return [inputs[0]._replace(data=part, given=None) for part in function(inputs[0].data, *plain[1:])]
        if name in LIKENESSES | VIEWS | VIEWS_OR_COPIES:
            data = function(*_each(plain, lambda tensor: tensor.data), **keywords)
            if name in LIKENESSES:
                return Tensor(_poisoned(name, data), is_cuda)
            if _shares_memory(data, inputs[0].data) and is_cuda == inputs[0].is_cuda:
                return inputs[0] if data is inputs[0].data else Tensor(data, is_cuda, inputs[0].name)
        data = function(*_each(plain, current), **keywords)
        if isinstance(data, tuple):
            return [Tensor(each, is_cuda) for each in data]
        is_shared = any(_shares_memory(data, each.data) for each in inputs)
        return Tensor(data.clone() if is_shared else _poisoned(name, data), is_cuda)

    def _in_place(
        self,
        call: StatementCall,
        name: str,
        arguments: Sequence[Any],
        change: Callable[[Any], object],
        span: Span | None,
    ) -> None:
        target = arguments[0]
        if not target.is_cuda:
            change(self.current(call, target, span))
            self._host.store(call, target.data)
        elif not (name == "copy_" and self._storage.copy(target.data, arguments[1].data, span)):
            self._storage.update(target.data, change, span, reads=name not in _SET_EVERY_ELEMENT)


def _function(name: str, arguments: Sequence[Any]) -> Any:
    """Python's API takes the arguments that C++'s does, but lacks a few names."""
    owners = [torch.Tensor] if arguments and isinstance(arguments[0], Tensor) and name != "where" else []
    return next(getattr(owner, name) for owner in (*owners, torch, torch.ops.aten) if hasattr(owner, name))


def _merged(parts: Sequence[Options], span: Span | None) -> Options:
    merged = Options()
    for part in parts:
        merged = merged._replace(**{field: value for field, value in part._asdict().items() if value is not None})
    if any(each.requires_grad for each in parts):
        raise CudaMagicError(unsupported_operation("autograd, which requires_grad(true) asks for", span))
    return merged


def _tensors(values: Sequence[Any]) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list):
            yield from _tensors(value)


def _each(values: Sequence[Any], convert: Callable[[Tensor], Any]) -> list[Any]:
    """The values, with each tensor converted, those in lists too."""
    return [
        convert(each) if isinstance(each, Tensor) else _each(each, convert) if isinstance(each, list) else each
        for each in values
    ]


def _shares_memory(first: Any, second: Any) -> bool:
    return bool(first.untyped_storage().data_ptr() == second.untyped_storage().data_ptr())


def _poisoned(name: str, data: Any) -> Any:
    """Fills what `empty` leaves as PyTorch's deterministic mode does, so that code which reads it always fails."""
    if "empty" not in name:
        return data
    if data.is_floating_point() or data.is_complex():
        return data.fill_(torch.nan)
    return data.fill_(True if data.dtype == torch.bool else torch.iinfo(data.dtype).max)
