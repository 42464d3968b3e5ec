"""LLVM IR to PTX with NVVM, and PTX to a cubin with ptxas. Both come in NVIDIA's wheels, and need no driver."""

import ctypes
import functools
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cudamagic.children import TemporaryFolder
from cudamagic.compiler.compile_errors import UNRESOLVED_FUNCTION
from cudamagic.compiler.nvrtc import c_strings, fetch
from cudamagic.compiler.toolkit import find_toolkit, install_command
from cudamagic.diagnostics import CudaMagicError
from cudamagic.frontends.numba.numba_rules import numba_error, unavailable

_FAST_MATH = ("-ftz=1", "-prec-div=0", "-prec-sqrt=0")
_IR_VERSION = re.compile(r"^(!\d+) = !\{ i32 \d+, i32 \d+, i32 \d+, i32 \d+ \}$", re.MULTILINE)
_PLACES = {
    "NVVM": ("lib/libnvvm.so.4", "nvvm/lib64/libnvvm.so", "bin/x86_64/nvvm64_40_0.dll", "nvvm/bin/nvvm64_40_0.dll"),
    "libdevice": ("nvvm/libdevice/libdevice.10.bc",),
    "ptxas": ("bin/ptxas", "bin/ptxas.exe"),
}


class Tools(NamedTuple):
    nvvm: str
    libdevice: bytes
    ptxas: str


@functools.cache
def find_tools() -> Tools:
    """Those of NVRTC's own version of CUDA, which was chosen to suit the driver and the card."""
    toolkit = find_toolkit()
    found = {name: toolkit.find_file(*places) for name, places in _PLACES.items()}
    nvvm, libdevice, ptxas = found.values()
    if nvvm and libdevice and ptxas:
        return Tools(str(nvvm), libdevice.read_bytes(), str(ptxas))
    absent = next(name for name, file in found.items() if file is None)
    major = toolkit.version[0]
    raise CudaMagicError(unavailable(f"CUDA {major}'s {absent} is not installed", install_command(major)))


def to_ptx(modules: Sequence[str], architecture: str, *, fast_math: bool) -> str:
    tools = find_tools()
    nvvm, program = ctypes.CDLL(tools.nvvm), ctypes.c_void_p()
    # Numba stamps the IR with the version of the NVVM that it found, which may be another.
    numbers = [ctypes.c_int() for _ in range(4)]
    nvvm.nvvmIRVersion(*map(ctypes.byref, numbers))
    version = ", ".join(f"i32 {number.value}" for number in numbers)
    options = [f"-arch=compute_{architecture}", *(_FAST_MATH if fast_math else ())]
    nvvm.nvvmCreateProgram(ctypes.byref(program))
    try:
        for module in modules:
            data = _IR_VERSION.sub(rf"\1 = !{{ {version} }}", module).encode()
            nvvm.nvvmAddModuleToProgram(program, data, ctypes.c_size_t(len(data)), b"kernel")
        nvvm.nvvmLazyAddModuleToProgram(program, tools.libdevice, ctypes.c_size_t(len(tools.libdevice)), b"libdevice")
        if status := nvvm.nvvmCompileProgram(program, len(options), c_strings(options)):
            said = _text(fetch(nvvm, "nvvmGetProgramLog", program)).strip() or f"error {status}"
            raise CudaMagicError(numba_error(f"NVVM rejected the code that Numba made: {said}"))
        return _text(fetch(nvvm, "nvvmGetCompiledResult", program))
    finally:
        nvvm.nvvmDestroyProgram(ctypes.byref(program))


def _text(data: bytes) -> str:
    return data.rstrip(b"\0").decode(errors="replace")


def to_cubin(ptx: str, architecture: str, max_registers: int | None) -> tuple[bytes, str]:
    """The cubin, and the report on its resources. There is no cubin if the report's figures are over a limit."""
    with TemporaryFolder() as folder:
        source, cubin = Path(folder, "kernel.ptx"), Path(folder, "kernel.cubin")
        source.write_text(ptx, encoding="utf-8")
        command = [find_tools().ptxas, "-v", "-lineinfo", f"-arch=sm_{architecture}", str(source), "-o", str(cubin)]
        command += [f"-maxrregcount={max_registers}"] if max_registers else []
        done = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
        if done.returncode == 0:
            return cubin.read_bytes(), done.stderr
    if "too much shared data" in done.stderr:
        return b"", done.stderr
    if missing := UNRESOLVED_FUNCTION.search(done.stderr):
        message = f"the kernel uses {missing[1]}, from a library that cannot be linked here"
        remedy = "launch it with Numba alone, after %cuda_enable numba off, or write the kernel in CUDA C++"
        raise CudaMagicError(numba_error(message, remedy))
    said = next((line for line in done.stderr.splitlines() if re.search("error|fatal", line)), done.stderr)
    raise CudaMagicError(numba_error(f"the assembler rejected the code that Numba made: {said.rpartition(': ')[2]}"))
