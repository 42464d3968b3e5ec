"""What a program's process has said so far, and what that adds up to."""

from collections import defaultdict
from dataclasses import dataclass, field, replace

from cudamagic.devices.device import Device
from cudamagic.diagnostics import Diagnostic, errors
from cudamagic.frontends.program import exit_rules
from cudamagic.frontends.program.messages import (
    Asked,
    Crashed,
    Exited,
    Launched,
    Located,
    Message,
    Noticed,
    Suspected,
    Waiting,
    WantsInput,
)
from cudamagic.frontends.program.program import Program
from cudamagic.model.job import Array, Outcome
from cudamagic.model.launch import Launch
from cudamagic.runtime import call_rules
from cudamagic.runtime.call_rules import Failure
from cudamagic.runtime.events import MOST_LAUNCHES, EventLog
from cudamagic.runtime.process.gpu_faults import GPU_FAULT, failed_assertion, found_the_line

_MOST_FAILURES = 5
_MOST_PROFILES = 16


@dataclass
class Record:
    program: Program
    device: Device
    output_tail: str = ""
    cut_short: tuple[Diagnostic, ...] = ()  # by Stop or a timeout
    notices: list[Diagnostic] = field(default_factory=list)
    launches: list[Launch] = field(default_factory=list)  # those of one configuration all have its first's arguments
    _log: EventLog = field(default_factory=EventLog)
    _searched: tuple[str, ...] = ()  # how the line of a fault was found
    _firsts: dict[int, Launch] = field(default_factory=dict)  # by the number of their configuration
    _examples: dict[int, list[Launch]] = field(default_factory=lambda: defaultdict(list))  # by build
    _arrays: list[Array] = field(default_factory=list)
    _ignored: dict[object, Failure] = field(default_factory=dict)
    _handled: dict[object, Failure] = field(default_factory=dict)
    _suspected: dict[object, list[Diagnostic]] = field(default_factory=dict)
    _crash: Crashed | None = None
    _status: int = 0

    def hear(self, message: Message) -> None:
        match message:
            case Asked(numbers):
                self.launches += map(self._firsts.__getitem__, numbers[: MOST_LAUNCHES - len(self.launches)])
            case Launched(number, build, launch):
                configuration = self._firsts.setdefault(number, launch).configuration
                self._examples[build].append(launch._replace(configuration=configuration))
            case Array():
                self._arrays.append(message)
            case Failure():
                (self._ignored if message.ignored else self._handled)[message.call, message.span] = message
            case Suspected(subject, diagnostics):
                self._suspected[subject] = diagnostics
            case Located(fault, diagnostics):
                self._log.diagnostics = [*(each for each in self._log.diagnostics if each != fault), *diagnostics]
                self._searched = (found_the_line("on the CPU engine", ", whatever the arrays held"),)
            case Noticed():
                self._handled |= self._ignored
                self._ignored = {}
            case Crashed():
                self._crash = message
            case Exited(status):
                self._status = status
            case _ if not isinstance(message, Waiting | WantsInput):
                self._log.add(message)

    def outcome(self) -> Outcome:
        """Only the first launch that was mapped is drawn."""
        outcome, found = self._log.outcome(len(self.launches)), self._diagnostics()
        return replace(
            outcome,
            diagnostics=tuple(found),
            checked=self._searched if errors(found) else outcome.checked,
            profiles=outcome.profiles[:_MOST_PROFILES],
            owners=tuple(each for each in outcome.owners if each.launch == outcome.owners[0].launch),
            exit_status=None if self.cut_short else self._status,
            timed_with_checks=bool(self.program.checked),
        )

    def _diagnostics(self) -> list[Diagnostic]:
        """What follows from an error, such as a later failed call or the exit status, is left out."""
        of_launches = self._launch_diagnostics()
        found = of_launches + self._log.diagnostics
        if any(each.code == GPU_FAULT for each in found):
            assertion = failed_assertion(self.output_tail.encode())
            found = [each for each in found if not (assertion and each.code == GPU_FAULT)] + assertion
        ignored = [each for failure in self._ignored.values() for each in call_rules.ignored_failure(failure)]
        if not errors(found):
            found += [] if ignored else [each for group in self._suspected.values() for each in group]
            found += ignored[:1] or self._ending()
        elif ignored and not errors(of_launches):
            found = ignored[:1] + [each for each in found if each.code not in ("bad-pointer", GPU_FAULT)]
        found += [*self.cut_short, *self.notices]
        if errors(found):
            return [each for each in found if each.severity != "note" or each.code == "no-input"]
        handled = list(self._handled.values())[:_MOST_FAILURES]
        return found + [each for failure in handled for each in call_rules.handled_failure(failure)]

    def _launch_diagnostics(self) -> list[Diagnostic]:
        arrays = tuple(self._arrays)
        found = []
        for build, launches in self._examples.items():
            found += self.program.check(build, self.device, launches, arrays)
        return found

    def _ending(self) -> list[Diagnostic]:
        if self.cut_short or self._status == 0:
            return []
        if self._crash or self._status < 0:
            return exit_rules.crashed(*(self._crash or Crashed(-self._status)), self.output_tail)
        return exit_rules.failed(self._status, next(reversed(self._handled.values()), None))
