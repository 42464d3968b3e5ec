"""What a program's process has said so far, and what that adds up to."""

from collections import defaultdict
from dataclasses import dataclass, field, replace

from cudamagic.devices.device import Device
from cudamagic.diagnostics import Diagnostic, errors
from cudamagic.frontends.program import exit_rules
from cudamagic.frontends.program.messages import (
    Covered,
    Crashed,
    Exited,
    Launched,
    Located,
    Mapped,
    Message,
    Noticed,
    Ran,
    Repeated,
    Suspected,
    Timed,
)
from cudamagic.frontends.program.program import Program
from cudamagic.model.build import Kernel
from cudamagic.model.job import Array
from cudamagic.model.launch import Configuration, Launch
from cudamagic.model.observations import Owners, Profile
from cudamagic.model.report import LaunchReport
from cudamagic.runtime import call_rules
from cudamagic.runtime.call_rules import Failure
from cudamagic.runtime.process.gpu_faults import GPU_FAULT, failed_assertion, found_the_line

MOST_LAUNCHES = 1_000_000
"""Further ones are checked and run, but not listed."""
_MOST_FAILURES = 5


@dataclass
class Record:
    program: Program
    device: Device
    output_tail: str = ""
    cut_short: tuple[Diagnostic, ...] = ()  # by Stop or a timeout
    notices: list[Diagnostic] = field(default_factory=list)
    checked: tuple[str, ...] = ()
    searched: tuple[str, ...] = ()  # how the line of a fault was found
    profiles: list[Profile] = field(default_factory=list)
    _configurations: dict[int, Configuration] = field(default_factory=dict)
    _examples: dict[int, list[Launch]] = field(default_factory=lambda: defaultdict(list))  # by build
    _arrays: list[Array] = field(default_factory=list)
    _runs: list[Ran] = field(default_factory=list)
    _found: list[Diagnostic] = field(default_factory=list)
    _ignored: dict[object, Failure] = field(default_factory=dict)
    _handled: dict[object, Failure] = field(default_factory=dict)
    _suspected: dict[object, list[Diagnostic]] = field(default_factory=dict)
    _mapped: Mapped | None = None
    _crash: Crashed | None = None
    _status: int = 0

    def hear(self, message: Message) -> None:
        match message:
            case Ran():
                if len(self._runs) < MOST_LAUNCHES:
                    self._runs.append(message)
            case Repeated(numbers):
                self._runs += [Ran(number, True) for number in numbers[: MOST_LAUNCHES - len(self._runs)]]
            case Launched(number, build, launch):
                configuration = self._configurations.setdefault(number, launch.configuration)
                self._examples[build].append(launch._replace(configuration=configuration))
            case Array():
                self._arrays.append(message)
            case Timed(launch, seconds) if launch < MOST_LAUNCHES:
                self._runs[launch] = self._runs[launch]._replace(seconds=seconds)
            case Failure():
                (self._ignored if message.ignored else self._handled)[message.call, message.span] = message
            case Suspected(subject, diagnostics):
                self._suspected[subject] = diagnostics
            case Located(fault, diagnostics):
                self._found = [*(each for each in self._found if each != fault), *diagnostics]
                self.searched = (found_the_line("on the CPU engine", ", whatever the arrays held"),)
            case Mapped():
                self._mapped = message
            case Noticed():
                self._handled |= self._ignored
                self._ignored = {}
            case Diagnostic():
                self._found.append(message)
            case Profile():
                self.profiles.append(message)
            case Covered(sentence):
                self.checked += (sentence,)
            case Crashed():
                self._crash = message
            case Exited(status):
                self._status = status

    def diagnostics(self) -> list[Diagnostic]:
        """What follows from an error, such as a later failed call or the exit status, is left out."""
        of_launches = self._launch_diagnostics()
        found = of_launches + self._found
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

    def launches(self) -> tuple[LaunchReport, ...]:
        reports = {
            number: LaunchReport.of(each, self.device, ran=False) for number, each in self._configurations.items()
        }
        return tuple(reports[index]._replace(ran=ran, seconds=seconds) for index, ran, seconds in self._runs)

    def owners(self) -> tuple[Owners, ...]:
        for index, run in enumerate(self._runs) if self._mapped else ():
            if self._mapped and self._configurations[run.configuration].kernel.symbol == self._mapped.symbol:
                return tuple(replace(each, launch=index) for each in self._mapped.owners)
        return ()

    def kernels(self) -> tuple[Kernel, ...]:
        kernels = (each.kernel for each in self._configurations.values())
        return tuple({kernel.symbol: kernel for kernel in kernels}.values())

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
