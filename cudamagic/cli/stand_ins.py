"""What runs after `%cuda_enable nvcc` in place of nvcc and the profilers, and the programs that this nvcc makes.

Such a program is a shell script that starts the `cudamagic` command, followed by the whole build. Like any
executable, it does not change when its source does.
"""

import os
import pickle
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from cudamagic.api import execute, subprocesses
from cudamagic.api.switches import in_terms_of
from cudamagic.cli import FAILED, nvcc_arguments
from cudamagic.cli.nvcc_arguments import Command
from cudamagic.cli.relay import Relay
from cudamagic.cli.run import conclude
from cudamagic.compiler.cache import our_files
from cudamagic.compiler.nvcc import find_nvcc, real_search_path
from cudamagic.diagnostics import CudaMagicError
from cudamagic.frontends.program.building import build_program
from cudamagic.frontends.program.program import Program
from cudamagic.model.options import INHERITED_INPUT, Options
from cudamagic.model.report import Report
from cudamagic.model.source import Source
from cudamagic.runtime.process import devices

_MARK = b"\n# A checked CUDA program, built by cudamagic "
_WANTED_BY: dict[str, dict[str, Any]] = {
    "nvprof": {"quiet": False},
    "nsys": {"quiet": False},
    "ncu": {"quiet": False, "profile": True},
    "compute-sanitizer": {"quiet": False, "sanitize": True},
    "cuda-memcheck": {"quiet": False, "sanitize": True},
}
_CHOSEN_AT_EACH_RUN = ("timeout", "allow", "map", "profile")


class _Built(NamedTuple):
    program: Program
    options: Options
    device: str


def stand_in(tool: str, arguments: Sequence[str]) -> int:
    try:
        if tool == "program":
            return _run(arguments[0], arguments[1:])
        return _nvcc(arguments) if tool == "nvcc" else _profiler(tool, arguments)
    except CudaMagicError as error:
        print(error, file=sys.stderr)
        return FAILED


def _nvcc(arguments: Sequence[str]) -> int:
    given = nvcc_arguments.read(arguments)
    if not given.makes_a_program:
        if (status := _real_nvcc(arguments)) == 0:
            nvcc_arguments.remember_objects(given)
        return status
    command = nvcc_arguments.from_sources(given)
    if command is None:
        return _unchecked(arguments, "its files were compiled with different -D options")
    if not command.sources:
        return _unchecked(arguments, "the sources of its objects are not known")

    output = command.output or "a.out"
    if any(os.path.realpath(output) == os.path.realpath(path) for path in command.files):
        sys.exit(f"nvcc: the output {output} is also an input; give -o another name")
    report, built = _build(command)
    if built is None and (foreign := [path for path in command.files if path.endswith((".o", ".a"))]):
        return _unchecked(arguments, f"cudamagic cannot link it with {foreign[0]}")
    wants_resources = command.has("res-usage", "resource-usage") or any(
        "-v" in (option.value or "") for option in command.options if "ptxas" in option.name
    )
    status = conclude(report, quiet=not (built and wants_resources))
    if built is None:
        return status
    _write(Path(output), built)
    if command.has("run"):
        return _run(output, [word for word in (command.value("run-args") or "").split(",") if word])
    return 0


def _real_nvcc(arguments: Sequence[str]) -> int:
    return subprocess.call([shutil.which("nvcc", path=real_search_path()) or find_nvcc().command, *arguments])


def _unchecked(arguments: Sequence[str], reason: str) -> int:
    if (status := _real_nvcc(arguments)) == 0:
        advice = "To check it, give all of its source files to one nvcc command."
        print(f"cudamagic: this program is not checked and needs a GPU, since {reason}. {advice}", file=sys.stderr)
    return status


def _build(command: Command) -> tuple[Report, _Built | None]:
    flags = subprocesses.inherited_flags("nvcc") or {}
    options = Options(**flags, files=command.files, compiler_options=command.compiler_options)
    device = devices.resolve(options.device)[0]
    try:
        with Relay() as relay:
            program = build_program(find_nvcc(), Source(""), device, options, relay)
    except CudaMagicError as error:
        return Report(False, error.diagnostics, device=device), None
    kernels = tuple(kernel for build in program.builds for kernel in build.kernels if program.wrote(kernel))
    said = tuple(each for each in program.diagnostics if each.code not in options.allow)
    report = Report(True, said, device=device, kernels=kernels, sources=program.sources)
    return report, _Built(replace(program, diagnostics=()), options, str(device))


def _version() -> bytes:
    return our_files("**/*.py").encode()


def _write(path: Path, built: _Built) -> None:
    """A program that is running keeps the file that it had. A device such as /dev/null stays as it is."""
    if path.is_file() or path.is_symlink():
        path.unlink()
    start = subprocesses.script("--as", "program", '"$0"').encode()
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o777), "wb") as file:
        file.write(start + _MARK + _version() + b"\n" + pickle.dumps(built))


def _is_ours(path: str) -> bool:
    with open(path, "rb") as file:
        return _MARK in file.read(1 << 14)


def _run(path: str, arguments: Sequence[str], **wanted: Any) -> int:
    version, _, payload = Path(path).read_bytes().partition(_MARK)[2].partition(b"\n")
    if version != _version():
        sys.exit(f"cudamagic: {path} was built by another version of cudamagic; build it again")
    program, options, built_for = pickle.loads(payload)
    if (device := str(devices.resolve(options.device)[0])) != built_for:
        sys.exit(f"cudamagic: {path} was built for {built_for}, but the device is now {device}; build it again")
    flags = subprocesses.inherited_flags("nvcc") or {}
    options = replace(options, **{name: flags[name] for name in _CHOSEN_AT_EACH_RUN if name in flags})
    options = replace(options, args=list(arguments), stdin=INHERITED_INPUT, quiet=not (options.map or options.profile))
    options = replace(options, **wanted)
    with Relay() as relay:
        report = execute(Source(""), {}, options, listener=relay, program=replace(program, name=path))
    status = conclude(in_terms_of("nvcc", report), quiet=options.quiet, is_mid_line=relay.is_mid_line)
    is_its_own = any(each.code == "program-failed" for each in report.diagnostics)
    return report.exit_status if is_its_own and report.exit_status else status


def _profiler(tool: str, arguments: Sequence[str]) -> int:
    """The profiler's own options are passed over: its command starts at the first word that names a program."""
    paths = [None if word.startswith("-") else shutil.which(word) or shutil.which(f"./{word}") for word in arguments]
    for index, path in enumerate(paths):
        is_value = index and arguments[index - 1] in ("-o", "--output", "--export", "--log-file", "-k", "--kernel-name")
        if path and not is_value and _is_ours(path):
            print(f"cudamagic: {tool} is not run; cudamagic's own report follows the program.", file=sys.stderr)
            return _run(path, arguments[index + 1 :], **_WANTED_BY[tool])
    has_numba = subprocesses.inherited_flags("numba") is not None
    for index, path in enumerate(paths):
        if path and has_numba and Path(path).name.startswith("python"):
            print(f"cudamagic: {tool} is not run; cudamagic checks the script's kernels.", file=sys.stderr, flush=True)
            _become(path, arguments[index + 1 :])
    if real := shutil.which(tool, path=real_search_path()):
        _become(real, arguments)
    sys.exit(f"cudamagic: {tool} is not installed; it is stood in for only with a program that `nvcc` has built here")


def _become(path: str, arguments: Sequence[str]) -> NoReturn:
    os.execv(path, [path, *arguments])
