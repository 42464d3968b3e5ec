"""The happens-before relation between streams and the host, kept as vector clocks.

https://docs.nvidia.com/cuda/cuda-runtime-api/stream-sync-behavior.html
"""

import re
from dataclasses import dataclass, field
from typing import NamedTuple


@dataclass(eq=False)
class Stream:
    """Any sequence of work: a stream, or a branch of a graph."""

    name: str = ""  # of the variable that holds it
    is_blocking: bool = True  # whether it and the legacy default stream wait for each other
    is_captured: bool = False
    issued: int = 0  # how much work it has been given
    awaited: int = 0  # how much of that the host has waited for
    follows: "Clock" = field(default_factory=dict)  # what comes before its next work


Clock = dict[Stream, int]
"""How much of each stream's work comes before some point. Work that the host has waited for may be left out."""


def wait_for(stream: Stream) -> str:
    """The call that makes the host wait for it. A name such as `streams[i]` may mean another stream by now."""
    return (
        f"cudaStreamSynchronize({stream.name})"
        if re.fullmatch(r"[^\W\d]\w*", stream.name)
        else "cudaDeviceSynchronize()"
    )


class Position(NamedTuple):
    """A piece of work's place in its stream, from 1."""

    stream: Stream
    number: int

    @property
    def is_awaited(self) -> bool:
        return self.number <= self.stream.awaited

    def precedes(self, stream: Stream) -> bool:
        """Whether it ends before the latest work of `stream` starts."""
        return self.is_awaited or self.number <= stream.follows.get(self.stream, 0)


class HappensBefore:
    def __init__(self) -> None:
        self.legacy = Stream("0")
        self._busy: dict[Stream, None] = {}  # those with work that the host has not waited for

    def issue(self, stream: Stream) -> Position:
        if stream.is_blocking:
            for other in self._busy if stream is self.legacy else [self.legacy]:
                if other.is_blocking and other is not stream:
                    self.stream_waits(stream, other.follows)
        stream.issued += 1
        stream.follows[stream] = stream.issued
        self._busy[stream] = None
        return Position(stream, stream.issued)

    def stream_waits(self, stream: Stream, clock: Clock) -> None:
        for other, number in clock.items():
            if number > max(other.awaited, stream.follows.get(other, 0)):
                stream.follows[other] = number

    def host_waits(self, clock: Clock) -> None:
        for stream, number in list(clock.items()):
            stream.awaited = max(stream.awaited, number)
            if stream.awaited == stream.issued and stream in self._busy:
                del self._busy[stream]
                stream.follows = {each: upto for each, upto in stream.follows.items() if upto > each.awaited}

    def everything(self) -> Clock:
        return {stream: stream.issued for stream in self._busy}

    def join_all(self) -> None:
        """For work that was not seen, and that may have ordered any of the busy streams."""
        everything = self.everything()
        for stream in (*self._busy, self.legacy):
            self.stream_waits(stream, everything)
        self.issue(self.legacy)
