"""Where every call of the runtime arrives, whichever kind of host code made it."""

from typing import Generic

from cudamagic.runtime.allocations import Allocations
from cudamagic.runtime.backend import Backend
from cudamagic.runtime.calls import C, Refuse, Status, handlers
from cudamagic.runtime.copy_calls import CopyCalls
from cudamagic.runtime.memory_calls import MemoryCalls
from cudamagic.runtime.modules import Modules


class Session(Generic[C]):
    """Checks a call against the allocations, and has the `backend` carry it out.

    `others` are objects with more handlers, for the calls that only one kind of host code makes.
    """

    def __init__(
        self, backend: Backend[C], allocations: Allocations, modules: Modules, refuse: Refuse, *others: object
    ) -> None:
        self._backend = backend
        copies = CopyCalls(backend, allocations, modules, refuse)
        self._handlers = handlers(MemoryCalls(backend, allocations), copies, *others)

    def answer(self, call: C) -> int:
        """What the call returns. Raises `CallFailedError`, or whatever `refuse` raises."""
        self._backend.prepare(call)
        return self._handlers.get(call.name, self._backend.other)(call) or Status.SUCCESS
