"""Compile, check and run CUDA kernels from a notebook, on a GPU or without one.

The names in `__all__` are the public surface. Every submodule is private.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cudamagic.api.cells import run
    from cudamagic.api.extensions import load_inline
    from cudamagic.api.limits import check_launch, occupancy
    from cudamagic.api.module import compile
    from cudamagic.api.switches import enable
    from cudamagic.diagnostics import CudaMagicError, Diagnostic
    from cudamagic.model.report import Report

__all__ = [
    "CudaMagicError",
    "Diagnostic",
    "Report",
    "check_launch",
    "compile",
    "enable",
    "load_inline",
    "occupancy",
    "run",
]

# Loaded on first use, so that `%load_ext` returns at once and the worker imports only what it needs.
_HOMES = {
    "CudaMagicError": "diagnostics",
    "Diagnostic": "diagnostics",
    "Report": "model.report",
    "check_launch": "api.limits",
    "compile": "api.module",
    "enable": "api.switches",
    "load_inline": "api.extensions",
    "occupancy": "api.limits",
    "run": "api.cells",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__


def load_ipython_extension(shell: Any) -> None:
    from cudamagic import magics

    magics.register(shell)


def unload_ipython_extension(shell: Any) -> None:
    from cudamagic import magics

    magics.unregister(shell)
