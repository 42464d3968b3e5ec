"""`cudamagic run`. The program's two streams pass through untouched, and the Report follows on standard error."""

import json
import os
import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from cudamagic import cell
from cudamagic.api import execute
from cudamagic.cli import FAILED, INTERRUPTED, MISUSED
from cudamagic.cli.relay import Relay
from cudamagic.diagnostics import CudaMagicError, Finding, Span, refuse, rule
from cudamagic.display import text
from cudamagic.flags.parser import Line, Parsed, parse
from cudamagic.flags.request import request
from cudamagic.flags.table import FLAGS, Flag, Kind, Table, describe
from cudamagic.flags.words import from_arguments
from cudamagic.model import interruptions
from cudamagic.model.options import INHERITED_INPUT, Expression, Options, bad_flag
from cudamagic.model.report import Report
from cudamagic.model.source import Source

_COMMAND = "cudamagic run "
_COMMAND_LINE = "command line"
_BUILT = {".o", ".a", ".so"}  # further files that nvcc links
_FLAGS: Table = {
    heading: tuple(flag for flag in flags if flag.name not in ("-o", "--executor"))  # these need a notebook
    for heading, flags in FLAGS.items()
} | {"The command": (Flag("--json", "FILE", Kind.PATH, "json", "also write the report to this file", "report.json"),)}
_HELP = f"""\
Usage: cudamagic run FILE.cu [MORE FILES] [flags] [-- PROGRAM'S ARGUMENTS]

Builds and runs a whole program, checking every launch, on a GPU or else on the CPU engine. A file without main is
treated as a %%cuda_launch cell. An EXPR is Python, with NumPy as np.

The program's standard output and standard error pass through untouched, and the report follows on standard error.
The exit status is 0 on success, {FAILED} on an error in the code or its run, and {MISUSED} on a mistake in the command.

{describe(_FLAGS)}"""


@rule("unreadable-file")
def unreadable(path: str, reason: str | None, span: Span, help: str = "") -> Iterator[Finding]:
    """`cudamagic run` was given a file that does not exist, cannot be read, or is not C++ text in UTF-8."""
    yield Finding(f"{path} cannot be read: {reason}", help, span)


def run(arguments: Sequence[str]) -> int:
    cut = arguments.index("--") if "--" in arguments else len(arguments)
    if {"-h", "--help"} & set(arguments[:cut]):
        print(_HELP)
        return 0
    joined, words = from_arguments(arguments[:cut])
    quoted, line = Source(_COMMAND + joined, _COMMAND_LINE), Line(joined, 1, len(_COMMAND) + 1, _COMMAND_LINE)
    parsed = parse(line, _FLAGS, words)
    targets: list[Path] = []
    try:
        targets = [_emptied(path, parsed) for path in parsed.values.pop("json", ())]
        source, options = _read(line, parsed, arguments[cut + 1 :])
    except CudaMagicError as error:
        report, status = Report(False, error.diagnostics, sources=(quoted,)), MISUSED
        print(report, file=sys.stderr)
    else:
        with Relay(keeps_output=bool(targets)) as relay:
            report = execute(source, {"np": np}, options, listener=relay)
        report = replace(report, sources=(quoted, *report.sources), printed=relay.output)
        status = conclude(report, quiet=options.quiet, is_mid_line=relay.is_mid_line)
    for target in targets:
        target.write_text(json.dumps(report.to_dict(), indent=2) + "\n", encoding="utf-8")
    return status


def conclude(report: Report, *, quiet: bool, is_mid_line: bool = False) -> int:
    """Prints the report, and returns the command's exit status."""
    view = text.View(printed=False, quiet=quiet)
    if view.is_empty(report):
        return 0
    print("\n" * is_mid_line + text.render(report, view), file=sys.stderr)
    if any(found.code == interruptions.INTERRUPTED for found in report.diagnostics):
        return INTERRUPTED
    is_cut = any(found.code == "output-truncated" for found in report.diagnostics)  # a GPU's printf buffer was full
    return 0 if report.ok and not is_cut else FAILED


def _emptied(path: str, parsed: Parsed) -> Path:
    """The file of `--json`. It is opened before the run, so that an earlier report cannot be taken for this one."""
    is_source = path.endswith((".cu", ".cuh", ".cpp", ".h"))
    if is_source or os.path.realpath(path) in [os.path.realpath(word.text) for word in parsed.rest]:
        refuse(
            bad_flag(f"--json {path} would overwrite a source file", "name a file for the report: --json report.json")
        )
    try:
        Path(path).write_bytes(b"")
    except OSError as error:
        refuse(bad_flag(f"--json {path} cannot be written: {error.strerror}"))
    return Path(path)


def _read(line: Line, parsed: Parsed, passed_on: Sequence[str]) -> tuple[Source, Options]:
    files = [word for index, word in enumerate(parsed.rest) if index == 0 or "." in word.text]
    parsed.rest = [word for word in parsed.rest if word not in files]
    asked = request(line, parsed, {})
    refuse(asked.diagnostics)
    if not files:
        refuse(bad_flag("cudamagic run needs a file", "for example, cudamagic run saxpy.cu"))

    sources = [_source(word.text, line.span(word)) for word in files]
    paths = [word.text for word in files]
    options = replace(asked.options, include_dirs=[os.path.dirname(paths[0]) or ".", *asked.options.include_dirs])
    if len(paths) == 1 and not cell.split(sources[0], options.defines, options.include_dirs).is_program:
        if passed_on:
            refuse(bad_flag(f"{paths[0]} has no main to take the arguments after --", "give a kernel's with --args"))
        return sources[0], options
    if passed_on and options.args is not None:
        refuse(bad_flag("the program's arguments are given twice", "keep either --args or those after --"))
    given = options.args.text if isinstance(options.args, Expression) else list(passed_on)
    return Source(""), replace(options, files=paths, args=given, stdin=_input(options.stdin))


def _input(given: Expression | None) -> object:
    """The shell has taken the quotes off `--stdin "3 4\\n"`, so a space or a `\\n` is what marks it as text."""
    if given and re.search(r"\s|\\n", given.text) and given.text[0] not in "\"'" and not os.path.exists(given.text):
        return given.text.replace("\\n", "\n")
    return given or INHERITED_INPUT


def _source(path: str, span: Span) -> Source:
    try:
        code = Path(path).read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise CudaMagicError(unreadable(path, error.strerror, span)) from None
    if path.endswith((".ipynb", ".ipy", ".py")):
        refuse(unreadable(path, "it is Python or a notebook, not CUDA C++", span, f"run ipython {shlex.quote(path)}"))
    if "\0" in code[:8] and _BUILT.isdisjoint(Path(path).suffixes):
        refuse(unreadable(path, "it is binary, or UTF-16", span, "give the source, saved as UTF-8"))
    return Source(code)
