"""What the notebook asks of a program's process, and what it hears back."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from cudamagic.devices.device import Device
from cudamagic.diagnostics import Diagnostic, Span
from cudamagic.frontends.program.program import Program
from cudamagic.model.interruptions import Pace
from cudamagic.model.job import Array
from cudamagic.model.launch import Launch
from cudamagic.model.traces import ThreadChoice
from cudamagic.model.waivers import Waivers
from cudamagic.runtime.call_rules import Failure
from cudamagic.runtime.events import Event


class Request(NamedTuple):
    program: Program
    device: Device
    arguments: tuple[str, ...]
    sanitize: bool | None
    profile: bool
    map: bool
    input: Literal["none", "given", "asked"]  # the last: each line is asked for, with `WantsInput`
    working_directory: str
    environment: dict[str, str]
    most_printed: int  # characters, by one launch
    waivers: Waivers
    traces: tuple[ThreadChoice, ...] = ()


class Launched(NamedTuple):
    """One of the first few launches with a configuration. Its relocations count the `Array`s sent so far."""

    configuration: int
    build: int
    launch: Launch


class Asked(NamedTuple):
    """The program's next launches, each by the number of its configuration."""

    configurations: list[int]


class Waiting(NamedTuple):
    """Whom a timeout should blame from now on."""

    what: str = "the program"
    span: Span | None = None
    pace: Pace | None = None


class Suspected(NamedTuple):
    """Replaces what was said before about the same `subject`."""

    subject: int | Span | None  # an allocation's address, or a call
    diagnostics: list[Diagnostic]


class Located(NamedTuple):
    """Replaces `fault`, which has no line."""

    fault: Diagnostic
    diagnostics: Sequence[Diagnostic]


class Noticed(NamedTuple):
    """The program asked for the last error, so it knows that something failed."""


class WantsInput(NamedTuple):
    """The program waits for a line. The answer is its bytes, or None for the end of input."""


class Crashed(NamedTuple):
    signal: int
    address: int | None = None
    stack_overflow: bool = False
    span: Span | None = None


class Exited(NamedTuple):
    status: int  # negative for a signal


Message = (
    Event | Array | Launched | Asked | Waiting | Suspected | Located | Noticed | WantsInput | Crashed | Exited | Failure
)
