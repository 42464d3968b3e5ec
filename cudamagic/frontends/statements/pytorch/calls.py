"""Where host code's requests about tensors arrive. PyTorch is imported only for the first of them."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from cudamagic.diagnostics import CudaMagicError
from cudamagic.frontends.statements.host_thread import HostCode
from cudamagic.frontends.statements.pytorch.invocation import torch_error
from cudamagic.frontends.statements.reuse import Scope
from cudamagic.frontends.statements.statement_call import StatementCall
from cudamagic.frontends.statements.step_backend import StepBackend
from cudamagic.frontends.statements.targets import Targets
from cudamagic.runtime.calls import handles

if TYPE_CHECKING:
    from cudamagic.frontends.statements.pytorch.requests import Requests


def _current_stream() -> Any:
    torch = sys.modules.get("torch")
    return torch.cuda.current_stream() if torch and torch.cuda.is_initialized() else None


@dataclass
class Tensors:
    """What the runs of one cell's statements share. It is made in the caller's thread, whose stream it keeps."""

    code: HostCode
    scope: Scope
    namespace: Mapping[str, Any]
    stream: Any = field(default_factory=_current_stream)
    made: list[Any] = field(default_factory=list)  # see `Storage`


class TensorCalls:
    """The handler for one run of the statements, which `is_planning` unless its kernels run beside it."""

    def __init__(self, tensors: Tensors, backend: StepBackend, targets: Targets, *, is_planning: bool) -> None:
        self._tensors, self._backend, self._targets, self._is_planning = tensors, backend, targets, is_planning
        self._requests: Requests | None = None

    @handles("cudamagicTorch")
    def answer(self, call: StatementCall) -> None:
        self._requests = self._requests or self._started()
        self._requests.answer(call)

    def _started(self) -> "Requests":
        try:
            from cudamagic.frontends.statements.pytorch.requests import Requests
            from cudamagic.frontends.statements.pytorch.storage import Storage
        except ImportError as error:
            problem = f"the host code uses PyTorch's tensors, but PyTorch cannot be imported: {error}"
            raise CudaMagicError(torch_error(problem, None, "pip install torch; its CPU build is enough")) from None
        shared, targets = self._tensors, self._targets
        storage = Storage(self._backend, targets, shared.code.build.ptx, shared.made, is_planning=self._is_planning)
        return Requests(storage, targets, shared.scope, shared.code.device, shared.namespace, shared.stream)
