"""One line after a cell that was written for another tool, or lacks its magic. It names what makes it work here."""

import re
import sys

from IPython.core.interactiveshell import ExecutionResult

from cudamagic.magics.notebook import Notebook

_SHELL_LINE = r"^\s*(?:\w+\s*=\s*)?!|\A\s*%%(?:bash|sh|shell|script)\b"
_NVCC_BUILDS = re.compile(r"^[^#\n]*\bnvcc\s.*\.(?:cu|o)\b", re.MULTILINE)
_OLD_PLUGIN = re.compile(r"^\s*%(?:re)?load_ext\s+(nvcc_plugin|nvcc4jupyter)\b", re.MULTILINE)
_NO_DRIVER = re.compile(r"CudaSupportError|NvvmSupportError|libcuda\.so|CUDA_ERROR_NO_DEVICE")
_TORCH_LACKS_GPU = re.compile(r"Torch not compiled with CUDA|Found no NVIDIA driver|No CUDA GPUs are available")
_TORCH_BUILDS = re.compile(r"CUDA_HOME environment variable is not set|Ninja is required")
_LATE_MAGIC = re.compile(r"\S.*?^[ \t]*(%%(?:cuda_launch|cuda|cu))\b", re.MULTILINE | re.DOTALL)
_CUDA_LINE = re.compile(r"\b__global__\b|\b__device__\b|<<<.*>>>|^\s*(?:int|void) main *\(")


class Hints:
    def __init__(self, notebook: Notebook) -> None:
        self._notebook = notebook

    def after_cell(self, result: ExecutionResult | None) -> None:
        if result is None or result.info is None:
            return
        cell, error = result.info.raw_cell or "", result.error_before_exec or result.error_in_exec
        if line := self._about_magic(cell, error) or _about_other_tool(cell, result.error_in_exec):
            print(f"cudamagic: {line}", file=sys.stderr)

    def _about_magic(self, cell: str, error: BaseException | None) -> str:
        if isinstance(error, NameError) and error.name in self._notebook.defined_names(helpers=False):
            return f"{error.name} is a CUDA kernel. Launch it with %cuda_launch {error.name}<<<blocks, threads>>>(...)"
        if not isinstance(error, SyntaxError):
            return ""
        if late := _LATE_MAGIC.search(cell):
            return f"{late[1]} must be the first line of its cell. Move the lines above it to a cell of their own."
        if _CUDA_LINE.search(error.text or "") or re.search(r"^\s*#include *[<\"]", cell.partition('"""')[0], re.M):
            return "this is CUDA, not Python. Make %%cuda_launch the first line of the cell."
        return ""


def _about_other_tool(cell: str, error: BaseException | None) -> str:
    if error and _TORCH_BUILDS.search(repr(error)) and "load_inline" in cell:
        return "from cudamagic import load_inline, in place of PyTorch's, needs no CUDA toolkit and no GPU."
    if error and _TORCH_LACKS_GPU.search(repr(error)):
        return "with no GPU, leave out .cuda() and device='cuda'. Kernels and load_inline take tensors on the CPU."
    if (plugin := _OLD_PLUGIN.search(cell)) and (error or _lacks("nvcc")):
        return f"%load_ext cudamagic replaces %load_ext {plugin[1]}: remove that line, and %%cu and %%cuda still work."
    if error and _is_numbas_want_of_a_gpu(error) and _lacks("numba"):
        return "Numba needs a GPU. Run %cuda_enable numba first, and its kernels run, checked, on the CPU."
    if re.search(_SHELL_LINE, cell, re.MULTILINE) and _NVCC_BUILDS.search(cell) and _lacks("nvcc"):
        return "with no GPU, nvcc's programs run no kernel. Run %cuda_enable nvcc first, and they do, on the CPU."
    return ""


def _is_numbas_want_of_a_gpu(error: BaseException) -> bool:
    trace = error.__traceback__
    while trace and not str(trace.tb_frame.f_globals.get("__name__")).startswith("numba."):
        trace = trace.tb_next
    return bool(trace and _NO_DRIVER.search(repr(error)))


def _lacks(name: str) -> bool:
    """Whether there is no GPU, and that switch is off."""
    from cudamagic.api import switches
    from cudamagic.runtime.process import devices

    return name not in switches.enabled() and not devices.gpus()
