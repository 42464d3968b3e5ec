"""What a whole program needs of an engine, besides what all host code does."""

from typing import Protocol

from cudamagic.diagnostics import Span
from cudamagic.frontends.program.host.bridge import NativeCall
from cudamagic.model.launch import Launch
from cudamagic.runtime.allocations import Allocation
from cudamagic.runtime.backend import Backend
from cudamagic.runtime.modules import DeviceFunction


class Engine(Backend[NativeCall], Protocol):
    def register(self, call: NativeCall, allocation: Allocation) -> None: ...

    def reset(self, call: NativeCall) -> None: ...

    def launch(self, call: NativeCall, function: DeviceFunction, launch: Launch, stream: int, number: int) -> None:
        """Also tells the notebook of it, by its configuration's `number`."""

    def find_kernel(self, call: NativeCall, result: int, function: int) -> None:
        """Store at `result` the handle that launches of the host's `function` will use."""

    def last_error(self, call: NativeCall) -> int:
        """An error that no call has returned yet."""

    def forgive(self, address: int, span: Span | None) -> bool:
        """Whether host code that faulted at `address` may try again. Called from another thread, with no lock."""

    def finish(self) -> None:
        """The program is exiting."""
