"""The IPython magics. No other part of cudamagic imports IPython."""

import functools
from collections.abc import Callable
from typing import Any

from IPython.core.interactiveshell import InteractiveShell

from cudamagic.magics import shell_lines
from cudamagic.magics.editor import Editor
from cudamagic.magics.hints import Hints
from cudamagic.magics.launch import CudaMagics
from cudamagic.magics.nvcc4jupyter import ProgramMagics


@functools.cache
def _magics_of(shell: InteractiveShell) -> tuple[CudaMagics, ProgramMagics, Editor]:
    """One set for each shell, so that `%reload_ext` keeps its kernels, groups and settings."""
    magics = CudaMagics(shell)
    magics.observe(shell_lines.refresh)
    return magics, ProgramMagics(magics.notebook), Editor(magics.notebook)


@functools.cache
def _callbacks(magics: CudaMagics) -> list[tuple[str, Callable[..., Any]]]:
    return [
        ("pre_run_cell", magics.notebook.cell_starting),
        ("pre_run_cell", shell_lines.refresh),
        ("post_run_cell", Hints(magics.notebook).after_cell),  # it imports, so it comes before the warm-up resumes
        ("post_run_cell", magics.notebook.cell_ended),
    ]


def register(shell: InteractiveShell) -> None:
    magics, programs, editor = _magics_of(shell)
    shell.register_magics(magics)
    if not any(name in shell.magics_manager.magics["cell"] for name in programs.magics["cell"]):
        shell.register_magics(programs)  # unless nvcc4jupyter, or one of its forks, has these names
    for event, callback in _callbacks(magics):
        shell.events.register(event, callback)
    shell.input_transformers_cleanup.insert(0, magics.notebook.cells.keep_whole)
    shell.input_transformers_cleanup.append(shell_lines.without_toolkit_paths)
    editor.attach()


def unregister(shell: InteractiveShell) -> None:
    magics, programs, editor = _magics_of(shell)
    for owner in (magics, programs):
        for kind, table in shell.magics_manager.magics.items():
            for name, function in owner.magics[kind].items():
                if table.get(name) == function:
                    del table[name]
    for event, callback in _callbacks(magics):
        shell.events.unregister(event, callback)
    shell.input_transformers_cleanup.remove(magics.notebook.cells.keep_whole)
    editor.detach()
    shell.input_transformers_cleanup.remove(shell_lines.without_toolkit_paths)
    shell_lines.turn_off()
