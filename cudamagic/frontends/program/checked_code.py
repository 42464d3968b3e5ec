"""A program's device code with bounds tests in it, which a GPU runs in place of what nvcc made.

Each kernel stays as it is, so that what the program asks about it is answered truly, and gains checked copies.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from cudamagic.backends.gpu.assembler import not_assembled
from cudamagic.backends.gpu.checked_build import IN_PLACE, READS_AND_WRITES, WRITES, CheckedModule, add_bounds_tests
from cudamagic.compiler.nvcc import Compilation, Nvcc
from cudamagic.devices.device import Device
from cudamagic.diagnostics import CudaMagicError
from cudamagic.frontends.program.inputs import Inputs
from cudamagic.model.build import Build, Kernel
from cudamagic.ptx import PtxError

_EDITS_GRAPHS = re.compile(r"\bcuda(Graph(Add\w*Node|\w*KernelNode)|GetFuncBySymbol)")


class CheckedCode(NamedTuple):
    images: tuple[bytes, ...]  # a fat binary for each module, in the order in which they register themselves
    modules: tuple[CheckedModule, ...]  # for each build, without its text


def edits_graphs(texts: Iterable[str]) -> bool:
    """Whether one of them names a call that gives a kernel to a graph, or takes its handle."""
    return any(map(_EDITS_GRAPHS.search, texts))


def check_device_code(
    builds: Sequence[Build],
    is_users: Callable[[Kernel], bool],
    has_graph_edits: bool,
    device: Device,
    inputs: Inputs,
    nvcc: Nvcc,
    start: Callable[[Sequence[str | Path], Path], Compilation],
    folder: Path,
) -> CheckedCode:
    """`start` runs nvcc."""
    in_place = [IN_PLACE] * (inputs.relocatable or has_graph_edits)
    modules: list[CheckedModule] = []
    paths = [folder / f"checked{number}.ptx" for number in range(len(builds))]
    for build, path in zip(builds, paths, strict=True):
        wanted = {kernel: [*in_place, WRITES, *[READS_AND_WRITES] * is_users(kernel)] for kernel in build.kernels}
        first_site = 1 + sum(len(each.sites) for each in modules)
        try:
            # A function in another file cannot be held to its caller's registers.
            fitted = None if inputs.relocatable else device
            module = add_bounds_tests(build.ptx, wanted, fitted, first_site=first_site, whole=True)
        except PtxError as error:
            raise CudaMagicError(not_assembled(str(error))) from error
        path.write_text(module.ptx, "utf-8")
        modules.append(module._replace(ptx=""))

    target = re.search(r"(?m)^\.target\s+sm_(\w+)", builds[0].ptx)
    assert target
    common: list[str | Path] = ["-fatbin", f"-gencode=arch=compute_{target[1]},code=sm_{target[1]}"]
    common += ["-Wno-deprecated-gpu-targets", *(f"-Xptxas={option}" for option in builds[0].assembler_options)]
    if inputs.relocatable:
        linking = ["-dlink", "-rdc=true", *(f"-L{each}" for each in nvcc.folders)]
        running = [start([*common, *linking, *paths, *inputs.linked], folder / "checked.fatbin")]
    else:
        running = [start([*common, path], path.with_suffix(".fatbin")) for path in paths]
    for compilation in running:
        succeeded, log = compilation.wait()
        if not succeeded:
            raise CudaMagicError(not_assembled(log))
    return CheckedCode(tuple(each.output.read_bytes() for each in running), tuple(modules))
