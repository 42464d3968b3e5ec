"""Host code that times work which it has not waited for."""

from collections.abc import Iterator
from dataclasses import replace

from cudamagic.diagnostics import Diagnostic, Finding, Span, labelled, rule
from cudamagic.runtime.calls import Call
from cudamagic.runtime.ordering.operations import Operation, Transfer

_MOST_SUSPECTS = 64


class HostClocks:
    """A reading that comes too early is excused if the code then synchronises and reads the clock again.

    That code times the launch on purpose, or some work of the host's beside it. So does code that records an event.
    A reading after a copy is also excused if it starts an interval that times later work rightly.
    """

    def __init__(self) -> None:
        self.has_timed = False  # whether any work has been given between two readings
        self._has_read = False
        self._before_start: Operation | None = None  # the suspect of the last reading, if it is a copy or a set
        self._latest: Operation | None = None  # given since the last reading
        self._suspects: dict[Operation, Span | None] = {}  # each with the place of the early reading
        self._running: list[Operation] = []  # the suspects that have not been waited for
        self._excusable: list[Operation] = []

    def issued(self, operation: Operation, *, is_asynchronous: bool) -> None:
        self._excusable.clear()
        if self._has_read and is_asynchronous:
            self._latest = operation

    def event_recorded(self) -> None:
        self.has_timed, self._latest = True, None

    def waited(self, *, on_purpose: bool) -> None:
        self._excusable += [each for each in self._running if on_purpose and each.position.is_awaited]
        self._running = [each for each in self._running if not each.position.is_awaited]

    def read(self, call: Call) -> None:
        if self._before_start and self._latest and self._latest.position.is_awaited:
            self._excusable.append(self._before_start)
        while self._excusable:
            self._suspects.pop(self._excusable.pop(), None)
        latest, self._latest, self._before_start = self._latest, None, None
        self._has_read = True
        self.has_timed |= latest is not None
        if latest and not latest.position.is_awaited and len(self._suspects) < _MOST_SUSPECTS:
            self._suspects[latest] = call.text.span
            self._running.append(latest)
            self._before_start = latest if isinstance(latest, Transfer) else None

    def findings(self) -> list[Diagnostic]:
        return [found for operation, span in self._suspects.items() for found in clock_without_wait(operation, span)]


@rule("clock-without-wait", "warning")
def clock_without_wait(operation: Operation, reading: Span | None) -> Iterator[Finding]:
    """A launch returns at once, so a host clock that is read straight after it times the call and not the kernel.

    Nothing is said if the code also records an event, or goes on to synchronise and to read the clock once more.

    Setup:
        x = np.zeros(32, np.int32)
    Wrong:
        %%cuda_launch
        __global__ void fill(int* x) { x[threadIdx.x] = 1; }
        clock_t start = clock();
        fill<<<1, 32>>>(x);
        printf("%ld us\\n", clock() - start);
    Right:
        %%cuda_launch
        __global__ void fill(int* x) { x[threadIdx.x] = 1; }
        clock_t start = clock();
        fill<<<1, 32>>>(x);
        cudaDeviceSynchronize();
        printf("%ld us\\n", clock() - start);
    """
    yield Finding(
        f"the clock is read without waiting for {operation.name}, so on a GPU the time covers only the call, "
        "and not its work",
        "call cudaDeviceSynchronize(); before the second reading",
        operation.span and replace(operation.span, label="this returns before its work is done"),
        labelled(reading, "the clock is read here"),
    )
