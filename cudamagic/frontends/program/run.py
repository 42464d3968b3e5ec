"""Builds a whole program, runs it, and reports."""

import os
from collections.abc import Sequence

from cudamagic.compiler.includes import working_directory
from cudamagic.compiler.listing import listings
from cudamagic.devices.device import Device
from cudamagic.diagnostics import CudaMagicError, errors
from cudamagic.frontends.program import process
from cudamagic.frontends.program.building import build_program
from cudamagic.frontends.program.exit_rules import printed_too_much
from cudamagic.frontends.program.messages import Message, Request, Waiting
from cudamagic.frontends.program.nvcc import find_nvcc
from cudamagic.frontends.program.record import Record
from cudamagic.model.job import Listener, print_limit
from cudamagic.model.options import Options
from cudamagic.model.report import Listing, Report
from cudamagic.model.source import Source
from cudamagic.model.waivers import Waivers
from cudamagic.runtime.process.stop import Stop
from cudamagic.runtime.process.watch import Watch

NOT_RUN = "The program was built. Its launches are known, and checked, only when it runs."


def run_program(
    source: Source, device: Device, options: Options, arguments: Sequence[str], listener: Listener
) -> Report:
    """What the program prints goes to `listener`, and is not in the Report."""
    try:
        nvcc = find_nvcc()
        if not options.check_only:
            process.warm_up()
        program = build_program(nvcc, source, device, options, listener)
    except CudaMagicError as error:
        return Report(False, error.diagnostics, device=device, sources=(source,))

    record = Record(program, device)
    if not options.check_only:
        _run(record, options, arguments, listener)
    diagnostics = record.diagnostics()
    blamed = {(at.file, at.line) for each in errors(diagnostics) for at in (each.span, *each.related) if at}
    diagnostics[:0] = [each for each in program.diagnostics if (each.file, each.line) not in blamed]
    kernels = record.kernels()
    if options.check_only:
        kernels = tuple(kernel for build in program.builds for kernel in build.kernels if program.wrote(kernel))
    listed: list[Listing] = []
    for language in ("ptx", "sass"):
        for build in program.builds if getattr(options, language) else ():
            made, problems = listings(build, [each for each in kernels if each in build.kernels], language)
            listed += made
            diagnostics += problems
    return Report(
        not errors(diagnostics),
        tuple(dict.fromkeys(diagnostics)),
        record.launches(),
        device=device,
        kernels=kernels,
        checked=(NOT_RUN,) if options.check_only else record.searched if errors(diagnostics) else record.checked,
        timed_with_checks=bool(program.checked),
        profiles=tuple(record.profiles),
        owners=record.owners(),
        mapped=options.map,
        listings=tuple(listed),
        sources=program.sources,
        program_ran=not options.check_only,
    )


def _run(record: Record, options: Options, arguments: Sequence[str], listener: Listener) -> None:
    def hear(message: Message) -> None:
        record.hear(message)
        if isinstance(message, Waiting):
            watch.activity = f"Running {message.what}"
            watch.subject, watch.site, watch.pace = message

    with Stop() as stop:
        watch = Watch(stop, listener, options.timeout, "Running the program", subject=Waiting().what)
        try:
            record.output_tail = process.run(_request(record, options, arguments, listener), options.stdin, watch, hear)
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
        options.stdin is not None,
        working_directory(),
        dict(os.environ),
        print_limit(listener),
        Waivers.of(options.allow, record.program.sources),
    )
