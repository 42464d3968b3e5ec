"""Puts the diagnostics of the checks and the engines, which speak C++, into Python."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from cudamagic.diagnostics import Diagnostic
from cudamagic.frontends.numba.llvm_edits import OUTSIDE_AXIS
from cudamagic.frontends.numba.numba_rules import outside_axis

_ASSERTION = re.compile(r"assert\((?P<condition>.*)\) failed on (?P<line>line .*?): (?P<culprits>thread .*)", re.DOTALL)
_ELEMENT = re.compile(r"(?<![\w.])(?P<name>\w+)\[(?P<index>\d+)\]")
_SPELLINGS = {
    r"(?<=\d)\]\[(?=\d)": ", ",
    r"^--(grid|block|shared) (?=.* (raised|has|holds|is not) )": r"the \1 size ",
    r"^--args ": "the argument ",
    r"CUDA does not clear new memory: .*": "cuda.device_array does not clear memory: pass np.zeros to cuda.to_device",
    r"(copy the data to \S+) with cudaMemcpy before the launch.*": r"\1 before the launch, with cuda.to_device",
    r", or declare \w+ with = \{\}": "",
    r"\b(exp|log|sqrt)f\(": r"math.\1(",
    r"\bf(min|max)f\b": r"\1",
    r"(?<=\d)(e-\d+|\.0)f\b": r"\1",
    r"__sync(threads|warp)\b": r"cuda.sync\1",
    r"atomicAdd\(&?(\w+)\[(.*?)\], ": r"cuda.atomic.add(\1, \2, ",
    r"\batomic(Or|And)\b": lambda name: f"cuda.atomic.{name[1].lower()}_",
    r"\batomic(Add|Sub|Max|Min|CAS|Exch)\b": lambda name: f"cuda.atomic.{name[1].lower()}",
    r"__(threadfence\w*|(?:shfl|ballot|any|all|match)\w*_sync)\b": r"cuda.\1",
    r"declare it without __shared__": "make it a plain variable",
    r"declare it (\w+)\[(\d+)\]\[(\d+)\]": r"give \1 the shape (\2, \3)",
    r"keep it in a size_t.*": "compute it from numba.int64 values",
    r"(\w+) = (i < n) \? (x\[i\]) : 0": r"\1 = \3 if \2 else 0",
    # Numba's third value is the stream.
    r"write \w+\[((?:\([^()]*\)|[^,()\]])+, ){2}(?=(?:\([^()]*\)|[^,()\]])+\])": r"\g<0>0, ",
    r"for \(int i = threadIdx\.x; i < (\d+); .*?\)": r"for i in range(threadIdx.x, \1, blockDim.x)",
    r"(?:all of )?a kernel's extern __shared__ arrays": "a kernel's shared arrays of size 0",
    r"for \(size_t i = .*?blockDim\.\w\)": "for i in range(cuda.grid(1), n, cuda.gridsize(1))",
    r"\(size_t\)": "",
    r"\bif \((\w+ [<>!=]+ \w+)\)": r"if \1",
    r"\bsizeof\([a-z]+(\d+)\)": lambda bits: str(int(bits[1]) // 8),
    r"extern __shared__ (\w+)\[\]": r"the dynamic shared array \1",
    r"declare it extern __shared__, with empty brackets,": "make it with cuda.shared.array(0, dtype),",
    r"put __launch_bounds__\((\d+)\) before the kernel's name": r"pass max_registers to @cuda.jit",
    r"__launch_bounds__(\(threads, blocks\))": "@cuda.jit(max_registers=...)",
    r"__launch_bounds__": "launch_bounds",
    r", or declare the pointers const if they only read": "",
    r"(?<![\w.])(threadIdx|blockIdx|blockDim|gridDim)\b": r"cuda.\1",
    r"(?<=declare it )__shared__": "with cuda.shared.array",
}


def in_python(diagnostics: Iterable[Diagnostic], shapes: Mapping[str, tuple[int, ...]]) -> Iterator[Diagnostic]:
    """`shapes` are those of the kernel's arrays, which the engines know only as rows of elements."""
    for diagnostic in diagnostics:
        if diagnostic.code == "assertion-failed" and (failed := _ASSERTION.fullmatch(diagnostic.message)):
            yield from _exception(diagnostic, **failed.groupdict())
        elif diagnostic.code.startswith("numba-"):
            yield diagnostic
        elif diagnostic.code != "column-major":  # Numba indexes by axes, which repacking does not disturb
            yield _by_axes(
                replace(diagnostic, message=_respelt(diagnostic.message), help=_respelt(diagnostic.help)), shapes
            )


def _by_axes(diagnostic: Diagnostic, shapes: Mapping[str, tuple[int, ...]]) -> Diagnostic:
    element = next((each for each in _ELEMENT.finditer(diagnostic.message) if each["name"] in shapes), None)
    shape = shapes[element["name"]] if element else ()
    if not element or len(shape) < 2 or not all(shape):
        return diagnostic
    row, rest = divmod(int(element["index"]), math.prod(shape[1:]))
    indices = ", ".join(map(str, (row, *np.unravel_index(rest, shape[1:]))))
    message = diagnostic.message.replace(element[0], f"{element['name']}[{indices}]")
    if diagnostic.code != "out-of-bounds":
        return replace(diagnostic, message=message)
    return replace(
        diagnostic, message=re.sub(r"has [\d,]+ elements?", f"has shape {shape}", message), help=_keep_within(0)
    )


def _keep_within(axis: object) -> str:
    return f"keep that index below the array's shape[{axis}]: check its guard, and the order of rows and columns"


def _exception(diagnostic: Diagnostic, condition: str, line: str, culprits: str) -> list[Diagnostic]:
    if condition.startswith(OUTSIDE_AXIS):
        axis = condition.removeprefix(OUTSIDE_AXIS)
        message = f"{line} has an index outside axis {axis}: {culprits}"
        return outside_axis(message, _keep_within(axis.split()[0]), diagnostic.span)
    deed = f"{condition} failed on {line}" if re.match(r"assert\b", condition) else f"{line} raised an exception"
    return [replace(diagnostic, message=f"{deed}: {culprits}")]


def _respelt(text: str) -> str:
    for cpp, python in _SPELLINGS.items():
        text = re.sub(cpp, python, text)  # type: ignore[call-overload]
    return text
