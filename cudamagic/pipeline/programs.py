"""The steps of a whole program: build it, run it, and record in the cell's state what its process told of the run."""

import os
import shlex
from collections.abc import Sequence

from cudamagic.arguments import expressions
from cudamagic.compiler.includes import working_directory
from cudamagic.compiler.listing import listings
from cudamagic.compiler.nvcc import find_nvcc
from cudamagic.devices.device import Device
from cudamagic.diagnostics import CudaMagicError, errors, refuse
from cudamagic.frontends.program import process
from cudamagic.frontends.program.building import build_program
from cudamagic.frontends.program.exit_rules import printed_too_much, read_input
from cudamagic.frontends.program.messages import Message, Request, Waiting
from cudamagic.frontends.program.record import Record
from cudamagic.model.job import Listener, Outcome, print_limit
from cudamagic.model.options import Expression, Options
from cudamagic.model.stop import Stop
from cudamagic.model.waivers import Waivers
from cudamagic.pipeline import flag_rules, reporting, standard_input, trace_flags
from cudamagic.pipeline.state import CellState
from cudamagic.runtime.process.watch import Watch

NOT_RUN = "The program was built. Its launches are known, and checked, only when it runs."


def run_program(state: CellState, device: Device) -> None:
    options = state.options
    refuse(flag_rules.flags_for_cells_only(options))
    threads = trace_flags.chosen_threads(options.trace, state.namespace)
    arguments, given_input = _command_line(state), standard_input.contents(options.stdin, state.namespace)
    nvcc = find_nvcc()
    if not options.check_only:
        process.warm_up()
    try:
        program = state.program = state.program or build_program(nvcc, state.source, device, options, state.transcript)
    except CudaMagicError as error:
        raise CudaMagicError(list(state.history.helpers.explain_in_program(error.diagnostics))) from None

    if options.check_only:
        state.outcome = Outcome(checked=(NOT_RUN,))
    else:
        record = Record(program, device)
        request = _request(record, options, arguments, state.transcript)._replace(traces=threads)
        with standard_input.opened(given_input, options.stdin) as descriptor:
            _run(state, record, request, descriptor)
        state.steps, state.outcome = tuple(record.launches), record.outcome()
    found = state.outcome.diagnostics
    blamed = {(at.file, at.line) for each in errors(found) for at in (each.span, *each.related) if at}
    state.diagnostics += [*(each for each in program.diagnostics if (each.file, each.line) not in blamed), *found]
    if threads and not (options.check_only or errors(found)):
        state.diagnostics += trace_flags.missing_traces(threads, reporting.launches(state), state.outcome.traces)
    for language in ("ptx", "sass"):
        for build in program.builds if getattr(options, language) else ():
            made, problems = listings(
                build, [each for each in reporting.kernels(state) if each in build.kernels], language
            )
            state.listings += tuple(made)
            state.diagnostics += problems


def _command_line(state: CellState) -> list[str]:
    """A program's `--args`: a sequence of values, or one text that is split as a shell would."""
    given = state.options.args
    if isinstance(given, Expression):
        try:
            value = expressions.evaluate("args", given, state.namespace)
        except CudaMagicError:  # `--args "-n 5 data.txt"` has lost its quotes by now, and is no Python
            value = given.text
        given = given.text if callable(value) else value  # `--args max` means the word, not Python's function
    if not isinstance(given, str):
        return [str(each) for each in (given if isinstance(given, tuple | list) else () if given is None else [given])]
    try:
        return shlex.split(given)
    except ValueError as error:
        raise CudaMagicError(
            expressions.bad_expression("args", state.options.args, f"is no command line: {error}")
        ) from error


def _run(state: CellState, record: Record, request: Request, stdin: int | None) -> None:
    def type_line() -> bytes | None:
        assert state.ask
        try:
            with watch.paused():
                return state.ask().encode(errors="replace") or None
        except NotImplementedError:
            record.notices += read_input()
            return None

    def hear(message: Message) -> None:
        record.hear(message)
        if isinstance(message, Waiting):
            watch.activity = f"Running {message.what}"
            watch.subject, watch.site, watch.pace = message

    if stdin is None and state.ask and standard_input.may_read(record.program):
        request = request._replace(input="asked")
    with Stop() as stop:
        watch = Watch(stop, state.transcript, state.options.timeout, "Running the program", subject=Waiting().what)
        try:
            record.output_tail = process.run(request, stdin, watch, hear, type_line)
        except CudaMagicError as error:
            record.cut_short = error.diagnostics
    if watch.overflowed:
        record.notices += printed_too_much()


def _request(record: Record, options: Options, arguments: Sequence[str], listener: Listener) -> Request:
    return Request(
        record.program,
        record.device,
        tuple(arguments),
        options.sanitize,
        options.profile,
        options.map,
        "none" if options.stdin is None else "given",
        working_directory(),
        dict(os.environ),
        print_limit(listener),
        Waivers.of(options.allow, record.program.sources),
    )
