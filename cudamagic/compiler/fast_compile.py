"""One compile of a unit, by the quickest way that gives the same result. It runs in a compiler's process."""

import re
import sys
from collections.abc import Sequence
from dataclasses import replace

from cudamagic.compiler.flags import with_values_attached
from cudamagic.compiler.includes import may_need_math, shipped_headers
from cudamagic.compiler.macro_isolation import headers_first, take_macros
from cudamagic.compiler.nvrtc import Output, run_nvrtc
from cudamagic.compiler.precompiled import compile_precompiled, has_heavy_headers
from cudamagic.compiler.subscripts import WARN_OF_SUBSCRIPTS
from cudamagic.compiler.toolkit import find_toolkit
from cudamagic.compiler.unit import PRELUDE, Unit

# `--minimal` halves the time of a small compile, by leaving the runtime's types and textures out of NVRTC's header.
_MAY_NEED_FULL_HEADER = re.compile("cuda|CU|tex|surf")
_IN_A_HEADER = re.compile(r"[/\\](include|headers)[/\\].*\): error")


def compile_once(unit: Unit, mode: Sequence[str], names: Sequence[str]) -> Output:
    """A shortcut is tried first; the plain compile has the last word on any error that it could have caused."""
    macros, flags = take_macros([*mode, *_common_flags(unit)])
    text = macros + unit.text
    of_libraries = {path: text for header in unit.large for path, text in header.texts.items()}
    headers = {**shipped_headers(), **of_libraries, **unit.headers}

    def run(text: str, flags: Sequence[str]) -> Output:
        output = run_nvrtc(text, headers, flags, names)
        return replace(output, ptx=unit.name_files(output.ptx))

    if has_heavy_headers(unit):
        # The macros are below the headers, so a sweep over one of them shares a precompiled header.
        # A file that cannot be known, as with `--pre-include`, would be frozen into it.
        top = None if unit.salt else headers_first(unit)
        if top and (output := compile_precompiled(top, text, flags, run)):
            return output
        output = run(PRELUDE + text, flags)
    else:
        lean = [] if may_need_math(" ".join([text, *unit.flags])) else ["-DCUDAMAGIC_NO_MATH"]
        output = run(PRELUDE + text, [*flags, "--minimal", *lean])
        if not output.ptx and (unit.libraries or _MAY_NEED_FULL_HEADER.search(output.log)):
            output = run(PRELUDE + text, flags)
    if not output.ptx and _IN_A_HEADER.search(output.log) and (top := headers_first(unit)):
        again = run(top + text, flags)  # a `-D N=4`, or a `#define N 4` above an `#include`, may have broken a header
        return output if "cannot open source file" in again.log else again  # an `#if` had left that one out
    return output


def _common_flags(unit: Unit) -> list[str]:
    toolkit = find_toolkit()
    flags = [WARN_OF_SUBSCRIPTS, *(flag for flag in with_values_attached(unit.flags) if not flag.startswith("-arch="))]
    flags += [f"-I{folder}" for folder in toolkit.include_dirs]
    # Without this, a plain helper function or a global constant is an error, which under nvcc it is not.
    flags.append("-default-device")
    if toolkit.version < (13, 0) and any(name.startswith("cub/") for name in unit.libraries):
        flags.append("-DCUDAMAGIC_TYPE_TRAITS_FIRST")
    if sys.platform == "linux":
        flags.append("--device-int128")
    if toolkit.version >= (12, 9):
        # NVRTC's own cache starts the driver in this process, and on a hit drops the assembler's report.
        flags.append("--no-cache")
    return list(dict.fromkeys(flags))
