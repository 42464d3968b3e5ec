"""A stream capture: the work that it gathers in place of doing it, and the calls that spoil it."""

import threading
from dataclasses import dataclass, field
from typing import NoReturn

from cudamagic.runtime.calls import CallFailedError, Status
from cudamagic.runtime.graphs.graph import Graph, Node, Task

_RELAXED = 2  # cudaStreamCaptureModeRelaxed
_MAY_WAIT = {
    "cudaFree",
    "cudaFreeHost",
    "cudaHostAlloc",
    "cudaMalloc",
    "cudaMallocHost",
    "cudaMallocManaged",
    "cudaMallocPitch",
    "cudaStreamQuery",
    "cudaStreamSynchronize",
}


@dataclass(eq=False)
class Capture:
    mode: int
    graph: Graph = field(default_factory=Graph)
    spoilt: bool = False
    thread: int = field(default_factory=threading.get_native_id)

    @property
    def is_ours(self) -> bool:
        """Whether this thread began it. Another thread's call may spoil it too, but only by chance of timing."""
        return self.thread == threading.get_native_id()

    def add(self, task: Task, dependencies: tuple[Node, ...]) -> Node:
        self.require_sound()
        return self.graph.add(task._replace(is_captured=True), dependencies)

    def ends_with(self, last: tuple[Node, ...]) -> bool:
        """Whether all of its work leads to one of these nodes."""
        return {*last, *(start for start, _ in self.graph.edges)} >= set(self.graph.nodes)

    def require_sound(self) -> None:
        if self.spoilt:
            raise CallFailedError(Status.CAPTURE_INVALIDATED)

    def check(self, call: str) -> None:
        forbidden = call in ("cudaDeviceSynchronize", "cudaThreadSynchronize")
        if self.is_ours and (forbidden or (call in _MAY_WAIT and self.mode != _RELAXED)):
            self.spoil()

    def spoil(self, status: Status = Status.CAPTURE_UNSUPPORTED, help: str = "") -> NoReturn:
        self.spoilt = True
        help = help or "call it before cudaStreamBeginCapture, or after cudaStreamEndCapture"
        raise CallFailedError(status, help=help)
