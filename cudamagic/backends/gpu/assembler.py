"""Assembles rewritten PTX with the toolkit's own ptxas, since the driver's may be older, or round otherwise."""

import functools
import re
import subprocess
from collections.abc import Sequence

from cudamagic.compiler.compile_errors import compiler_error
from cudamagic.compiler.toolkit import find_toolkit, install_command, unavailable
from cudamagic.diagnostics import CudaMagicError, Diagnostic, Finding
from cudamagic.system import memory_file


class Assembly:
    """Starts at once, in a process of its own, so that other work can go on meanwhile."""

    def __init__(self, ptx: str, options: Sequence[str]) -> None:
        target = re.search(r"(?m)^\.target\s+(\w+)", ptx)
        assert target
        command = [_assembler(), f"-arch={target[1]}", *options, "-", "-o", "/dev/stdout"]
        with open(memory_file(), "w+b") as text:
            text.write(ptx.encode())
            text.seek(0)
            self._process = subprocess.Popen(command, stdin=text, stdout=subprocess.PIPE, stderr=subprocess.PIPE)

    def cubin(self) -> bytes:
        """Waits for it. Raises `CudaMagicError`."""
        cubin, log = self._output
        if self._process.returncode:
            raise CudaMagicError(not_assembled(log.decode(errors="replace")))
        return cubin

    @functools.cached_property
    def _output(self) -> tuple[bytes, bytes]:
        return self._process.communicate()


def not_assembled(log: str) -> list[Diagnostic]:
    said = next((line for line in log.splitlines() if re.search("error|fatal", line)), log.strip()[-300:])
    remedy = "--no-sanitize runs the kernels without them; please report this as a bug in cudamagic"
    return compiler_error(Finding(f"the kernels could not be assembled with bounds checks: {said}", remedy))


@functools.cache
def _assembler() -> str:
    toolkit = find_toolkit()
    if path := toolkit.find_file("bin/ptxas"):
        return str(path)
    message = f"checking kernels on a GPU needs ptxas, which is not installed beside {toolkit}"
    raise CudaMagicError(unavailable(message, install_command(toolkit.version[0])))
