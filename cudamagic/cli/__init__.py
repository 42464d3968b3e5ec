"""The `cudamagic` command."""

import os
import signal
import sys
from collections.abc import Sequence
from importlib import metadata
from typing import NoReturn

USAGE = """\
Usage:
  cudamagic run FILE.cu [MORE FILES] [flags] [-- PROGRAM'S ARGUMENTS]
  cudamagic doctor
  cudamagic --version

run      does with a file what %%cuda_launch does with a cell; `cudamagic run --help` lists its flags
doctor   says what is installed, and what to do about anything that is missing"""

FAILED, MISUSED, INTERRUPTED = 1, 2, 128 + signal.SIGINT
_READER_LEFT = 141  # as a shell reports SIGPIPE


def main(arguments: Sequence[str] | None = None) -> int:
    _open_closed_streams()
    try:
        status = _dispatch(list(sys.argv[1:] if arguments is None else arguments))
        print(end="", flush=True)  # a closed pipe shows here, not as Python exits
        return status
    except KeyboardInterrupt:
        return INTERRUPTED
    except OSError as error:
        leave(error)


def _open_closed_streams() -> None:
    """After `2>&-` or the like, the next file to be opened would take the stream's place, so the null device does."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            stream = open(os.devnull, mode, errors="backslashreplace")  # noqa: SIM115 - it lasts as long as the process
            os.set_inheritable(stream.fileno(), True)
            setattr(sys, name, stream)


def leave(error: OSError) -> NoReturn:
    """Quietly if the output's reader, such as `head`, has had enough. SIGPIPE stays ignored, as a worker may die."""
    for descriptor in (1, 2) if isinstance(error, BrokenPipeError) else (1,):
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)  # for Python's last flush
    sys.exit(_READER_LEFT if isinstance(error, BrokenPipeError) else f"cudamagic: {error}")


def version() -> str:
    installed = next(iter(metadata.distributions(name="cudamagic")), None)
    return f"cudamagic {installed.version if installed else '(from a source tree)'}"


def _dispatch(arguments: list[str]) -> int:
    match arguments:
        case ["run", *rest]:
            from cudamagic.cli.run import run

            return run(rest)
        case ["--as", tool, *rest]:  # only the scripts of `%cuda_enable nvcc` say this
            from cudamagic.cli.stand_ins import stand_in

            return stand_in(tool, rest)
        case ["doctor"]:
            from cudamagic.cli.doctor import doctor

            return doctor()
        case ["--version"]:
            print(version())
        case ["-h" | "--help" | "help"] | ["doctor", "-h" | "--help"]:
            print(USAGE)
        case _:
            complaint = f"cudamagic: {' '.join(arguments)!r} is not a command\n\n" if arguments else ""
            print(complaint + USAGE, file=sys.stderr)
            return MISUSED
    return 0
