"""What all the magics of one shell share. It imports nothing heavy until a kernel comes."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from IPython.core.interactiveshell import ExecutionInfo, ExecutionResult, InteractiveShell

from cudamagic.magics.cells import Cells
from cudamagic.magics.warm_up import Warming

if TYPE_CHECKING:
    from cudamagic.magics.running import Runner


class Notebook:
    def __init__(self, shell: InteractiveShell, defaults: Callable[[], dict[str, Any]]) -> None:
        self.shell = shell
        self.defaults = defaults  # of the flags, by the names of `Options`
        self.cells = Cells(shell)
        self._warming = Warming()
        self._runner: Runner | None = None

    @property
    def runner(self) -> "Runner":
        if self._runner is None:
            self._warming.finish()
            from cudamagic.magics.running import Runner

            self._runner = Runner(self.shell, self.cells)
        return self._runner

    def defined_names(self, *, helpers: bool) -> list[str]:
        """The kernels of the cells that have run, and perhaps their helpers."""
        return self._runner.defined_names(helpers=helpers) if self._runner else []

    def pause_warming(self) -> None:
        self._warming.pause()

    def cell_starting(self, info: ExecutionInfo) -> None:
        self.cells.text = info.raw_cell or ""
        self._warming.pause()
        if self._runner:
            self._runner.start_cell(info.cell_id)

    def cell_ended(self, result: ExecutionResult | None) -> None:
        self.cells.text = None
        if self._runner:
            self._runner.end_cell(result)
        self._warming.resume()
