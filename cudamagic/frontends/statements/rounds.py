"""Recognises the rounds of a loop that launches kernels and then reads a result, so that each is not checked anew.

A round is what the statements log between two pauses. One that differs from a round which has passed only in the
numbers that its kernels are given would pass too, unless a call has changed the runtime's state in between.
"""

from collections.abc import Sequence
from typing import NamedTuple

from cudamagic.frontends.statements import log
from cudamagic.frontends.statements.decoder import Decoder
from cudamagic.frontends.statements.host_thread import HostThread
from cudamagic.frontends.statements.statement_call import StatementCall
from cudamagic.frontends.statements.step_backend import StepBackend
from cudamagic.model.job import Copy, Fill, Read, Repeat, Round, Step, Write
from cudamagic.model.launch import Launch

_MOST_STEPS = 32  # in a round; the decoder is as fast for more
_MOST_ALIKE = 8  # rounds that end in the same call


class Passed(NamedTuple):
    """A round that had all checks. Its records are read as one little-endian number."""

    mask: int  # all bits but those of the kernels' numbers
    fixed: int  # what those bits must be
    before: Sequence[Step]  # those of earlier pauses that were still to be sent, such as a `cudaMemset`
    work: Round
    launches: list[tuple[log.Launched, slice]]  # with the place of each one's parameters in the records
    ending: log.Entry
    call: StatementCall
    destination: int  # of the read
    nbytes: int


class _Repeated(NamedTuple):
    """A round with its numbers, which many loops never change."""

    passed: Passed
    records: bytes
    steps: list[Step]
    entries: list[log.Entry]


class Rounds:
    def __init__(self, thread: HostThread, decoder: Decoder, backend: StepBackend) -> None:
        self._thread, self._decoder, self._backend = thread, decoder, backend
        self._passed: dict[bytes, list[Passed]] = {}  # by the record of their call
        self._latest: _Repeated | None = None

    def like(self, records: bytes, unsent: Sequence[Step]) -> Passed | None:
        """The round that these `records` repeat, if there is one."""
        if not self._backend.can_skip_checks:
            return None
        if (latest := self._latest) and records == latest.records and unsent == latest.passed.before:
            return latest.passed
        if alike := self._passed.get(records[-log.CALL_BYTES :]):
            number = int.from_bytes(records, "little")
            for each in alike:
                if number & each.mask == each.fixed and unsent == each.before:
                    return each
        return None

    def repeat(self, passed: Passed, records: bytes, repeat: Repeat) -> None:
        """All that can be is done while the worker is busy."""
        repeat.start(passed.work, records)
        thread, latest = self._thread, self._latest
        if not (latest and latest.passed is passed and latest.records == records):
            entries = [*[(launched, records[at]) for launched, at in passed.launches], passed.ending]
            latest = self._latest = _Repeated(passed, records, passed.work.with_numbers(records), entries)
        self._backend.add_round(latest.steps[len(passed.before) :])
        thread.skip(len(records), latest.entries)
        repeat.note(latest.steps)
        place = thread.destination(passed.destination, passed.nbytes)
        data = repeat.finish()[0]
        if place:
            thread.store(place, data)
        else:
            passed.call.write(passed.destination, data)  # which raises

    def forget_after(self, call: StatementCall) -> None:
        """For a call that has not been made before, or whose work is more than a copy or a set."""
        if not call.name.endswith("Synchronize"):
            self._passed.clear()
            self._latest = None

    def note(self, records: bytes, entries: Sequence[log.Entry], call: StatementCall, sent: Sequence[Step]) -> None:
        """After a round that had all checks, and whose `call` had passed them before. `sent` are the latest steps."""
        if not 0 < len(entries) <= len(sent) <= _MOST_STEPS or type(read := sent[-1]) is not Read:
            return
        before, places = sent[: -len(entries)], log.parameter_places(entries, len(records))
        destination = self._backend.destination_of_round(call, sent[-len(entries) :])
        if places is None or not destination or not all(type(each) in (Launch, Fill, Copy, Write) for each in before):
            return
        alike = self._passed.setdefault(records[-log.CALL_BYTES :], [])
        if len(alike) >= _MOST_ALIKE:
            return
        numbers = [(at, self._decoder.configured(launched)[1].number_bits) for launched, at in places]
        mask = ~sum(bits << 8 * at.start for at, bits in numbers)
        fixed, work = int.from_bytes(records, "little") & mask, Round(tuple(sent), tuple(numbers))
        alike.append(Passed(mask, fixed, before, work, places, entries[-1], call, destination, read.nbytes))
