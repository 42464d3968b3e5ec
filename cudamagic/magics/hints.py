"""One line after a cell that was written for another tool, which names what makes it work here."""

import re
import sys

from IPython.core.interactiveshell import ExecutionResult

_SHELL_LINE = r"^\s*(?:\w+\s*=\s*)?!|\A\s*%%(?:bash|sh|shell|script)\b"
_NVCC_BUILDS = re.compile(r"^[^#\n]*\bnvcc\s.*\.(?:cu|o)\b", re.MULTILINE)
_OLD_PLUGIN = re.compile(r"^\s*%(?:re)?load_ext\s+(nvcc_plugin|nvcc4jupyter)\b", re.MULTILINE)
_NO_DRIVER = re.compile(r"CudaSupportError|NvvmSupportError|libcuda\.so|CUDA_ERROR_NO_DEVICE")


def after_cell(result: ExecutionResult | None) -> None:
    if result is not None and result.info is not None and (line := _hint(result.info.raw_cell or "", result)):
        print(f"cudamagic: {line}", file=sys.stderr)


def _hint(cell: str, result: ExecutionResult) -> str:
    error = result.error_in_exec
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
