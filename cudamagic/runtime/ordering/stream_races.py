"""Two operations in different streams that use the same bytes, with nothing to order them."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterator

from cudamagic.diagnostics import Diagnostic, Finding, labelled, on_line, rule
from cudamagic.runtime.ordering.happens_before import Stream, wait_for
from cudamagic.runtime.ordering.operations import Memory, Operation

REMEMBERED = 32  # of the operations on each array that the host has not waited for
MOST_COMPARISONS = 64  # for each pair of lines, so that a long loop does not pay in every round


class StreamRaces:
    """Noting an operation is quick. The comparison of bytes is left to `findings`."""

    def __init__(self) -> None:
        self._users: dict[Memory, deque[Operation]] = defaultdict(lambda: deque(maxlen=REMEMBERED))
        self._streams: set[Stream] = set()
        self._suspects: list[tuple[Memory, Operation, Operation]] = []
        self._comparisons: Counter[object] = Counter()

    def issued(self, operation: Operation) -> None:
        stream = operation.position.stream
        self._streams.add(stream)
        for memory, may_write in operation.may_write.items():
            users = self._users[memory]
            for earlier in reversed(users) if len(self._streams) > 1 else ():
                if (may_write or earlier.may_write[memory]) and not earlier.position.precedes(stream):
                    self._comparisons[earlier.span, operation.span] += 1
                    if self._comparisons[earlier.span, operation.span] <= MOST_COMPARISONS:
                        self._suspects.append((memory, earlier, operation))
            users.append(operation)

    def forget(self) -> None:
        """The host has waited for everything."""
        self._users.clear()
        self._streams.clear()

    def findings(self) -> list[Diagnostic]:
        suspects, self._suspects, found = self._suspects, [], []
        for memory, earlier, later in suspects:
            if conflict(earlier, later, memory):
                self._comparisons[earlier.span, later.span] = MOST_COMPARISONS
                found += stream_race(memory, earlier, later)
        return found


def conflict(one: Operation, other: Operation, memory: Memory) -> bool:
    """Whether it matters to `memory` which of the two runs first."""
    return (_overwrites(one, other, memory) or _overwrites(other, one, memory)) and not one.is_exempt_from(other)


def _overwrites(writer: Operation, other: Operation, memory: Memory) -> bool:
    """Atomics on both sides do not race."""
    for is_atomic, strong in ((False, None), (True, False)) if writer.may_write[memory] else ():
        written = writer.bytes_of(memory, writes=True, strong=is_atomic)
        if written and written.first_in_common(other.bytes_of(memory, strong=strong)) is not None:
            return True
        if isinstance(memory, str):
            continue
        # An access at an unknown index is certain to meet only work that uses the whole array.
        scatters = writer.uses_indirectly(memory, writes=True, strong=is_atomic)
        if scatters and other.bytes_of(memory, strong=strong).covers(memory.nbytes):
            return True
        if written.covers(memory.nbytes) and other.uses_indirectly(memory, strong=strong):
            return True
    return False


@rule("stream-race")
def stream_race(memory: Memory, earlier: Operation, later: Operation) -> Iterator[Finding]:
    """Work in two streams uses the same bytes, one side writes them, and nothing makes either wait for the other.

    Only these order work: being in the same stream, `cudaStreamWaitEvent`, and a wait by the host. The default stream
    also waits for streams from `cudaStreamCreate`, and they for it, but not for those made with
    `cudaStreamNonBlocking`. Streams that use different parts of an array, or that only read it, do not race.

    In a graph that is built node by node, only a path of edges orders two nodes.

    Setup:
        x = np.zeros(32, np.int32)
    Wrong:
        %%cuda_launch
        __global__ void add(int* x, int k) { x[threadIdx.x] += k; }
        cudaStream_t a, b;
        cudaStreamCreate(&a); cudaStreamCreate(&b);
        add<<<1, 32, 0, a>>>(x, 1);
        add<<<1, 32, 0, b>>>(x, 2);
    Right:
        %%cuda_launch
        __global__ void add(int* x, int k) { x[threadIdx.x] += k; }
        cudaStream_t a, b;
        cudaEvent_t added;
        cudaStreamCreate(&a); cudaStreamCreate(&b); cudaEventCreate(&added);
        add<<<1, 32, 0, a>>>(x, 1);
        cudaEventRecord(added, a);
        cudaStreamWaitEvent(b, added);
        add<<<1, 32, 0, b>>>(x, 2);
    """
    first, second = earlier.position.stream, later.position.stream
    verbs = [verb(each, memory) for each in (earlier, later)]
    other = "another stream" if first.name == second.name else _described(first)
    message = (
        f"{later.name} {verbs[1]} {memory} in {_described(second)}, while {earlier.name}{on_line(earlier.span)}, "
        f"which {verbs[0]} it in {other}, may not have finished"
    )
    if "0" in (first.name, second.name):
        message += ": the default stream and a non-blocking stream do not wait for each other"
    one, other = (each.name if re.fullmatch(r"\w+", each.name) else "" for each in (first, second))
    help = f"with an event, cudaEventRecord(event, {one or 'first'}); cudaStreamWaitEvent({other or 'second'}, event);"
    if not first.is_captured:
        help = f"call {wait_for(first)}; or, {help}"
    help = f"between the two, {help}"
    if earlier.span == later.span:
        help = f"give each stream its own part of {memory}, or put all of this work in one stream"
    related = labelled(earlier.span if later.span != earlier.span else None, "this returns before its work is done")
    yield Finding(message, help, later.span or earlier.span, related)


def verb(operation: Operation, memory: Memory) -> str:
    if operation.name in ("cudaFreeAsync", "cudaGraphAddMemFreeNode"):
        return "frees"
    if operation.name in ("cudaMallocAsync", "cudaGraphAddMemAllocNode"):
        return "allocates"
    writes = operation.bytes_of(memory, writes=True) or operation.uses_indirectly(memory, writes=True)
    return "writes" if writes else "reads"


def _described(stream: Stream) -> str:
    return "the default stream" if stream.name == "0" else f"the stream {stream.name}" if stream.name else "a stream"
