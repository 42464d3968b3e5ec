"""Tells a kernel that would spin for ever from one that waits for host code or for another stream.

A program on a GPU goes on while the kernel runs, but on the CPU engine, and in statements, a kernel ends before its
launch returns. So host code goes on without the kernel's results, and does no further work, until what it does next
decides between the two.
"""

import ctypes
import re
import time
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NoReturn

from cudamagic.diagnostics import Diagnostic, Finding, also
from cudamagic.runtime.allocations import Allocation
from cudamagic.runtime.calls import Call

_WAITS_FOR_ALL = re.compile(r"cuda((Device|Thread)(Synchronize|Reset|Exit)|Free(Host|Array)?|HostUnregister|magicExit)")
_WAITS_IN_STREAM = re.compile(r"cuda(Stream|Event)Synchronize|cudaMemcpy(?!.*Async).*")
PATIENCE_SECONDS = 3.0
"""If host code has not waited for the kernel by then, it may itself be spinning until the kernel tells it something."""
_GRACE_SECONDS = 0.25
"""For another thread of the program to end the kernel's wait."""


class SpinningKernel:
    """`found` are the launch's diagnostics, ending in its deadlock. `places` says where each array's bytes are.

    `explain` is given the kernel, what it may be waiting for and the deadlock, and says why that cannot run here.
    """

    def __init__(
        self,
        kernel: str,
        stream: int,
        found: Sequence[Diagnostic],
        places: Mapping[Allocation, int],
        halt: Callable[[Sequence[Diagnostic]], NoReturn],
        explain: Callable[[str, str, Diagnostic], list[Diagnostic]],
    ) -> None:
        self._kernel, self._stream, self._found, self._halt = kernel, stream, found, halt
        self._shared = {each: place for each, place in places.items() if each.kind != "device"}
        self._checksums = self._read()
        self._explain = explain

    def before(self, call: Call) -> None:
        """Ends the host code if the call waits for the kernel."""
        is_wait = _WAITS_IN_STREAM.fullmatch(call.name)
        if is_wait and call.name.startswith("cudaMemcpy"):
            self.is_given_work(call.own_stream)
        stream = call.stream(call.word(0)) if call.name == "cudaStreamSynchronize" else call.own_stream
        if _WAITS_FOR_ALL.fullmatch(call.name) or (is_wait and stream == self._stream):
            self.is_waited_for()
        elif is_wait:
            self._look_for_change()
            self._may_wait_for("host code, which waits for other work meanwhile")

    def is_waited_for(self) -> NoReturn:
        self._look_for_change()
        time.sleep(_GRACE_SECONDS)
        self._look_for_change()
        self._halt(self._found)

    def is_not_waited_for(self) -> NoReturn:
        """For when `PATIENCE_SECONDS` have passed."""
        self._may_wait_for("host code, which has not waited for it")

    def is_given_work(self, stream: int) -> None:
        """Ends the host code, unless the work would start only after the kernel."""
        if stream != self._stream:
            self._may_wait_for("work in another stream")

    def _look_for_change(self) -> None:
        for allocation, checksum in self._read().items():
            if checksum != self._checksums[allocation]:
                self._may_wait_for(f"host code, which changes {allocation} after the launch")

    def _read(self) -> dict[Allocation, int]:
        return {
            each: zlib.crc32((ctypes.c_uint8 * each.nbytes).from_address(place)) for each, place in self._shared.items()
        }

    def _may_wait_for(self, awaited: str) -> NoReturn:
        *earlier, deadlock = self._found
        self._halt([*earlier, *self._explain(self._kernel, awaited, deadlock)])


@also("needs-gpu")
def waits_in_program(kernel: str, awaited: str, deadlock: Diagnostic) -> Iterator[Finding]:
    yield Finding(
        f"{kernel} spins in a loop that none of its own threads ends, and may be waiting for {awaited}; "
        "the CPU engine runs nothing else while a kernel runs",
        "run it on a machine with a GPU: --device gpu; if it is not meant to wait for that, it never ends there",
        deadlock.span,
    )


@also("unsupported-call")
def waits_in_statements(kernel: str, awaited: str, deadlock: Diagnostic) -> Iterator[Finding]:
    yield Finding(
        f"{kernel} spins in a loop that none of its own threads ends, and may be waiting for {awaited}; "
        "launch statements do nothing else while a kernel runs, on a GPU too",
        "write a whole program, with int main(), and use a GPU; if it is not meant to wait for that, it never ends",
        deadlock.span,
    )
