"""The two compiles of a unit's device code by nvcc, which has the host's C++ library where NVRTC has only ours."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from cudamagic.children import TemporaryFolder
from cudamagic.compiler.includes import included_names, stand_in_for, working_directory
from cudamagic.compiler.macro_isolation import take_macros
from cudamagic.compiler.modelled_arch import own_architecture
from cudamagic.compiler.nvcc import Compilation, Nvcc
from cudamagic.compiler.nvrtc import Output
from cudamagic.compiler.passes import Passes
from cudamagic.compiler.shared_debug_info import with_witnesses
from cudamagic.compiler.signatures import Description
from cudamagic.compiler.subscripts import WARN_OF_SUBSCRIPTS
from cudamagic.compiler.targets import Target
from cudamagic.compiler.text import line_directive
from cudamagic.compiler.unit import Unit

INSTANCES = "__cudamagic_instances"
"""A device variable that points to the kernels which are asked for by name."""

_ALWAYS = ("--expt-relaxed-constexpr", "--extended-lambda", "-Wno-deprecated-gpu-targets", WARN_OF_SUBSCRIPTS)
_POINTERS = re.compile(rf"{INSTANCES}\[\d+\] = \{{(.*?)\}};")


def compile_both_with_nvcc(nvcc: Nvcc, unit: Unit, target: Target, names: Sequence[str]) -> Passes:
    """As `passes.compile_both`. The user's headers are read from their files."""
    macros, flags = take_macros([flag for flag in unit.flags if not flag.startswith("-arch=")])
    text = macros + "".join(f"{line_directive(each.first_line, each.name)}{each.text}\n\n" for each in unit.sources)
    text = own_architecture(target, [text]) + text
    if names:
        text += f"__device__ void* {INSTANCES}[] = {{{', '.join(f'(void*){name}' for name in names)}}};\n"
    with TemporaryFolder() as name:
        folder, architecture = Path(name), target.architecture
        last_resorts = (*nvcc.wheel_folders("include"), _absent_libraries(text, folder / "absent"))
        common = [*_ALWAYS, *flags, *(f"-Xcompiler=-idirafter,{shlex.quote(str(each))}" for each in last_resorts)]

        def start(stem: str, text: str, mode: Sequence[str]) -> Compilation:
            path = folder / f"{stem}.cu"
            path.write_text(text, encoding="utf-8", errors="replace")
            return Compilation(nvcc, [*mode, path], path.with_suffix(".out"), [working_directory()])

        assembled = ["-cubin", f"-gencode=arch=compute_{architecture},code=sm_{architecture}", "-Xptxas=-v"]
        for_debug = [each for each in common if not each.startswith("--ptxas-options=")]  # nvcc refuses -O3 with -G
        with (
            start("optimised", text, [*common, *assembled, "-lineinfo", "--keep", "--keep-dir", name]) as optimising,
            start(
                "debug", with_witnesses(text), [*for_debug, "-ptx", "-G", f"-arch=compute_{architecture}"]
            ) as debugging,
        ):
            (ok, log), (is_described, debug_log) = optimising.wait(), debugging.wait()
        ptx = unit.name_files((folder / "optimised.ptx").read_text(errors="replace")) if ok else ""
        debug_ptx = unit.name_files(debugging.output.read_text(errors="replace")) if is_described else ""
        cubin = optimising.output.read_bytes() if ok else b""
    pointers = _POINTERS.search(ptx)
    lowered = dict(zip(names, pointers[1].split(", "), strict=True)) if pointers else {}
    debug = Output(is_described, debug_log, debug_ptx, b"", lowered)
    return Passes(Output(ok, log, ptx, cubin, lowered), debug, Description(debug_ptx) if is_described else None)


def _absent_libraries(text: str, folder: Path) -> Path:
    """A folder with our stand-ins for the host's libraries that the text includes, in case they are not installed."""
    for name in included_names([text]):
        if (stand_in := stand_in_for(name)) and ".." not in name:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(f'#include "{Path(__file__).with_name("headers") / stand_in}"\n')
    return folder
