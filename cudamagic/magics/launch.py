"""`%%cuda_launch`, `%cuda_launch`, `%cuda_device`, `%cuda_enable`, `%cuda_explain`, and the defaults of `%config`."""

import inspect
from typing import Any

from IPython.core.interactiveshell import InteractiveShell
from IPython.core.magic import Magics, line_cell_magic, line_magic, magics_class, needs_local_scope, no_var_expand
from traitlets import Bool, CUnicode, Dict, Float, List, TraitError, Unicode, validate

from cudamagic.flags.parser import parse
from cudamagic.flags.request import request
from cudamagic.flags.table import FLAGS, describe
from cudamagic.flags.words import plain
from cudamagic.magics.notebook import Notebook
from cudamagic.magics.stopping import stopping_plainly


@magics_class
class CudaMagics(Magics):
    device = Unicode(None, allow_none=True, help="The default of --device.").tag(config=True)
    check_only = Bool(False, help="The default of --check-only.").tag(config=True)
    timeout = Float(None, allow_none=True, help="The default of --timeout, in seconds.").tag(config=True)
    defines = Dict(key_trait=Unicode(), help="The default of -D, as {name: value}; the flag adds to it.").tag(
        config=True
    )
    include_dirs = List(CUnicode(), help="The default of -I; the flag adds to it.").tag(config=True)
    std = CUnicode(None, allow_none=True, help="The default of --std.").tag(config=True)
    fast_math = Bool(False, help="The default of --fast-math.").tag(config=True)
    compiler_options = List(Unicode(), help="The default of -X; the flag adds to it.").tag(config=True)
    sanitize = Bool(None, allow_none=True, help="The default of --sanitize; None is the engine's.").tag(config=True)
    allow = List(Unicode(), help="The default of --allow; the flag adds to it.").tag(config=True)
    quiet = Bool(False, help="The default of --quiet.").tag(config=True)

    def __init__(self, shell: InteractiveShell) -> None:
        super().__init__(shell)
        names = list(self.class_own_traits(config=True))
        self.notebook = Notebook(shell, lambda: {name: getattr(self, name) for name in names})

    @validate("timeout")
    def _positive(self, proposal: dict[str, Any]) -> Any:
        if proposal["value"] is not None and not proposal["value"] > 0:
            raise TraitError("CudaMagics.timeout is a number of seconds above zero, or None for no limit")
        return proposal["value"]

    @no_var_expand
    @needs_local_scope
    @line_cell_magic
    @stopping_plainly()
    def cuda_launch(self, line: str, cell: str | None = None, local_ns: dict[str, Any] | None = None) -> None:
        """Compile CUDA C++, check each launch against the device, and run it: on a GPU, or else on the CPU engine.

        Usage:
          %%cuda_launch [KERNEL] [flags]
          %cuda_launch [flags] KERNEL<<<grid, block>>>(arguments)
          %cuda_launch KERNEL [flags]

        For example, with x a float32 array and n its size:

          %%cuda_launch
          __global__ void twice(float* x, int n) {
              int i = blockIdx.x * blockDim.x + threadIdx.x;
              if (i < n) x[i] *= 2;
          }
          twice<<<(n + 255) / 256, 256>>>(x, n);

        What the cell holds decides what happens:
          kernels, then launches   The launches run. Their free names are the notebook's variables.
          kernels, and --size or   One launch. Its arguments are --args, or else the variables named
            --grid with --block      like the parameters. With several kernels, name one first.
          kernels only             They are compiled, and their resources shown.
          a program with main      It is built and run, and every launch in it is checked.

        A later cell, or %cuda_launch with one %, can launch any kernel that a cell has defined. Arrays change in
        place, and NumPy's only if the whole cell succeeds. An error stops Run All.

        An EXPR is Python, evaluated in the notebook. Brackets or quotes keep it whole: --block (16, 16).

        FLAGS

        %config CudaMagics lists the flags that take a default, %cuda_device shows and selects the device, and
        %cuda_explain CODE explains a diagnostic.
        """
        notebook = self.notebook
        place = notebook.cells.place("%cuda_launch" if cell is None else "%%cuda_launch", line, cell or "")
        asked = request(place.line, parse(place.line, FLAGS), notebook.defaults(), statements=cell is None)
        notebook.runner.run(place, asked, local_ns)

    cuda_launch.__doc__ = inspect.cleandoc(cuda_launch.__doc__ or "").replace("FLAGS", describe(FLAGS))

    @line_magic
    @stopping_plainly()
    def cuda_device(self, line: str) -> None:
        """Show a device's limits, or select the device that later cells use.

        Usage:
          %cuda_device          the limits of the current device
          %cuda_device NAME     select NAME, and show its limits
          %cuda_device --list   list the devices

        gpu and gpu:1 are real cards. cpu:t4 and cpu:sm_86 are models, whose kernels run on the CPU engine; cpu models
        an H100. A bare model name, such as t4, is the real card if this machine has one.
        """
        screen = self.notebook.runner.screen
        from cudamagic.magics import pages

        name = plain(line).partition("#")[0].strip(" \t\"'")
        if name.lstrip("-") in ("list", "l"):
            screen.show(pages.device_list(self.device))
        else:
            screen.show(pages.device_limits(name or self.device))
            self.device = name or self.device

    @line_magic
    @stopping_plainly()
    def cuda_enable(self, line: str) -> None:
        """Run code that was written for Numba or for nvcc, unedited and checked, with or without a GPU.

        Usage:
          %cuda_enable numba [flags]   kernel[grid, block](...), cuda.to_device, @vectorize and the rest
          %cuda_enable nvcc [flags]    !nvcc a.cu -o a and !./a, also under make, time or nvprof
          %cuda_enable NAME off        end it
          %cuda_enable                 show what is on

        The flags apply to every launch: --device, --timeout, --fast-math, --sanitize, --no-sanitize, --allow, --map
        and --profile. So do %cuda_device and %config CudaMagics.
        """
        notebook = self.notebook
        notebook.runner  # noqa: B018 - it ends the warm-up, which must not import beside this
        from cudamagic.magics.enabling import cuda_enable

        cuda_enable(notebook, notebook.cells.place("%cuda_enable", line).line)

    @line_magic
    @stopping_plainly()
    def cuda_explain(self, line: str) -> None:
        """Explain a diagnostic, with a cell that causes it and one that does not.

        Usage:
          %cuda_explain CODE    CODE is the word in brackets in error[block-too-large]
          %cuda_explain         list the codes
        """
        screen = self.notebook.runner.screen
        from cudamagic.magics import pages

        screen.show(pages.rule_page(line) if line.strip() else pages.rule_list())
