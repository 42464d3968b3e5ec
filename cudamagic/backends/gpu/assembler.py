"""Assembles rewritten PTX with the toolkit's own ptxas, since the driver's may be older, or round otherwise."""

import functools
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

from cudamagic.children import TemporaryFolder
from cudamagic.compiler.compile_errors import compiler_error
from cudamagic.compiler.toolkit import find_toolkit, install_command, unavailable
from cudamagic.diagnostics import CudaMagicError, Diagnostic, Finding
from cudamagic.ptx.analysis.device_calls import NVIDIA_PREFIX
from cudamagic.system import memory_file


class Assembly:
    """Starts at once, in a process of its own, so that other work can go on meanwhile."""

    def __init__(self, ptx: str, options: Sequence[str]) -> None:
        target = re.search(r"(?m)^\.target\s+(\w+)", ptx)
        assert target
        self._architecture, self._needs_runtime = f"-arch={target[1]}", NVIDIA_PREFIX in ptx
        options = [*options, *["--extensible-whole-program"] * self._needs_runtime]
        # Given "-", ptxas would copy its input to a temporary file, which stays if it is killed.
        command = [_toolkit_file("bin/ptxas"), self._architecture, *options, "/dev/stdin", "-o", "/dev/stdout"]
        with open(memory_file(), "w+b") as text:
            text.write(ptx.encode())
            text.seek(0)
            self._process = subprocess.Popen(command, stdin=text, stdout=subprocess.PIPE, stderr=subprocess.PIPE)

    def cubin(self) -> bytes:
        """Waits for it. Raises `CudaMagicError`."""
        cubin, log = self._output
        if not cubin:
            raise CudaMagicError(not_assembled(log.decode(errors="replace")))
        return cubin

    @functools.cached_property
    def _output(self) -> tuple[bytes, bytes]:
        """The cubin, which is empty after a failure, and the log."""
        cubin, log = self._process.communicate()
        if self._process.returncode:
            return b"", log
        return self._linked(cubin) if self._needs_runtime else (cubin, log)

    def _linked(self, cubin: bytes) -> tuple[bytes, bytes]:
        """With NVIDIA's device runtime."""
        runtime = _toolkit_file("lib/libcudadevrt.a", "lib64/libcudadevrt.a")
        with TemporaryFolder() as folder:
            own, whole = Path(folder, "own.cubin"), Path(folder, "whole.cubin")
            own.write_bytes(cubin)
            command = [_toolkit_file("bin/nvlink"), self._architecture, str(own), runtime, "-o", str(whole)]
            linker = subprocess.run(command, capture_output=True, check=False)
            return b"" if linker.returncode else whole.read_bytes(), linker.stderr


def not_assembled(log: str) -> list[Diagnostic]:
    said = next((line for line in log.splitlines() if re.search("error|fatal", line)), log.strip()[-300:])
    remedy = "--no-sanitize runs the kernels without them; please report this as a bug in cudamagic"
    return compiler_error(Finding(f"the kernels could not be assembled with bounds checks: {said}", remedy))


@functools.cache
def _toolkit_file(*places: str) -> str:
    toolkit = find_toolkit()
    if path := toolkit.find_file(*places):
        return str(path)
    message = f"running these kernels on a GPU needs {Path(places[0]).name}, which is not installed beside {toolkit}"
    raise CudaMagicError(unavailable(message, install_command(toolkit.version[0])))
