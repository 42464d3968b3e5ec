"""Recognises the rounds of a loop that launches kernels and then reads a result, so that each is not checked anew.

A round is what the statements log between two pauses. One that differs from a round which has passed only in the
numbers that its kernels are given would pass too, unless a call has changed the runtime's state in between.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from cudamagic.frontends.statements import log
from cudamagic.frontends.statements.decoder import Decoder
from cudamagic.frontends.statements.host_thread import HostThread
from cudamagic.frontends.statements.statement_call import StatementCall
from cudamagic.frontends.statements.step_backend import StepBackend
from cudamagic.model.job import Read, Step
from cudamagic.model.launch import Launch

_MOST_LAUNCHES = 16  # in a round; the decoder is as fast for more
_MOST_ALIKE = 8  # rounds that end in the same call


class Round(NamedTuple):
    """Its records are read as one little-endian number."""

    mask: int  # all bits but those of the kernels' numbers
    fixed: int  # what those bits must be
    launches: list[tuple[log.Launched, slice, Callable[[bytes], Launch]]]  # with the place of the parameters' bytes
    ending: log.Entry
    call: StatementCall
    read: Read
    destination: int


class Rounds:
    def __init__(self, thread: HostThread, decoder: Decoder, backend: StepBackend) -> None:
        self._thread, self._decoder, self._backend = thread, decoder, backend
        self._passed: dict[tuple[int, bytes], list[Round]] = {}  # by the length of their records, and the last of those

    def like(self, records: bytes) -> Round | None:
        """The round that these `records` repeat, if there is one."""
        alike = self._passed.get((len(records), records[-log.CALL_BYTES :]))
        if alike and self._backend.can_skip_checks:
            number = int.from_bytes(records, "little")
            for each in alike:
                if number & each.mask == each.fixed:
                    return each
        return None

    def repeat(self, known: Round, records: bytes) -> None:
        _, _, launches, ending, call, read, destination = known
        entries: list[log.Entry] = []
        steps: list[Step] = []
        for launched, place, launch in launches:
            entries.append((launched, parameters := records[place]))
            steps.append(launch(parameters))
        entries.append(ending)
        self._thread.skip(len(records), entries)
        call.write(destination, self._backend.repeat_round(steps, read))

    def note(self, records: bytes, entries: Sequence[log.Entry], call: StatementCall, *, was_repeat: bool) -> None:
        """After a round that had all checks. `was_repeat` says whether its `call` had passed them before."""
        if not was_repeat:
            if not call.name.endswith("Synchronize"):
                self._passed.clear()
            return
        places = log.parameter_places(entries, len(records)) if len(entries) <= _MOST_LAUNCHES + 1 else None
        if places is None or not (ending := self._backend.read_that_ended_round(call, len(places))):
            return
        alike = self._passed.setdefault((len(records), records[-log.CALL_BYTES :]), [])
        if len(alike) >= _MOST_ALIKE:
            return
        mask, launches = bytearray(b"\xff" * len(records)), []
        for launched, place in places:
            configuration, parameters = self._decoder.configured(launched)
            mask[place] = parameters.pointer_mask
            launches.append((launched, place, parameters.maker(configuration, records[place])))
        bits = int.from_bytes(mask, "little")
        alike.append(Round(bits, int.from_bytes(records, "little") & bits, launches, entries[-1], call, *ending))
