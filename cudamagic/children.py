"""What the processes that cudamagic starts have in common."""

import os
import signal
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from cudamagic.system import usable_cores

CORES = usable_cores()
"""How many threads this process and its children can keep busy."""
INHERITED: dict[str, str] = {}
"""Environment variables for every child that starts from now on. The notebook's own environment is left as it is."""


def start(
    module: str, *arguments: object, variables: Mapping[str, str] | None = None, **streams: Any
) -> "subprocess.Popen[bytes]":
    """Run one of our modules. `variables` are defaults for its environment, and `streams` go to `Popen`."""
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, *map(str, arguments)],
        env={**(variables or {}), **_environment()},
        start_new_session=True,  # Jupyter interrupts a kernel's whole process group
        **streams,
    )


def _environment() -> dict[str, str]:
    """A child finds the modules that the notebook does, but not the user's files, which may be named like ours."""
    here = os.path.realpath("/proc/self/cwd")  # unlike `getcwd`, this works in a folder that was deleted
    ours = os.path.realpath(Path(__file__).parents[1])  # which is `here` in a checkout, beside an installed cudamagic
    paths = [os.path.realpath(os.path.join(here, entry)) for entry in (*sys.path, ours)]
    paths = [path for path in paths if path != here or path == ours]
    return os.environ | INHERITED | {"PYTHONPATH": os.pathsep.join(paths), "OPENBLAS_NUM_THREADS": "1"}


class TemporaryFolder(tempfile.TemporaryDirectory[str]):
    """A temporary folder that is removed even if this process is killed.

    A shell waits for the end of a pipe that this process holds, and then removes the folder.
    """

    def __init__(self) -> None:
        super().__init__(prefix="cudamagic-")
        self._release: Callable[[], object] = lambda: None
        if os.name == "posix":
            # It tries twice, since a compiler that outlives this process may add a file meanwhile.
            script = 'read -r line; command -p rm -rf -- "$1" || command -p rm -rf -- "$1"'
            remover = subprocess.Popen(
                ["/bin/sh", "-c", script, "cudamagic-clean-up", self.name],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            self._release = weakref.finalize(self, _dismiss, remover)

    def cleanup(self) -> None:
        try:
            super().cleanup()
        finally:
            self._release()


def _dismiss(remover: "subprocess.Popen[bytes]") -> None:
    """A line ends its wait even if a forked child of this process holds the pipe open."""
    remover.communicate(b"\n")


def ending(status: int) -> str:
    """To follow the name of a process."""
    if status >= 0:
        return f"ended with status {status}"
    return f"was ended by signal {-status} ({signal.strsignal(-status)})"
