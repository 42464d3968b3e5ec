"""Says why Numba did not compile a kernel: a mistake at one of its lines, or an installation that compiles none."""

import re
import traceback
import types
from collections.abc import Callable, Iterator

from cudamagic.compiler.toolkit import pip_install
from cudamagic.diagnostics import Diagnostic, Span
from cudamagic.frontends.numba import internals
from cudamagic.frontends.numba.lowering import lower
from cudamagic.frontends.numba.numba_rules import numba_error, unavailable
from cudamagic.model.source import Source

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_PLACE = re.compile(r'File "(.*?)", line (\d+)')
_NOISE = re.compile(r"Failed in \w+ mode pipeline|Internal error at|During: |Enable logging|$")
_NO_OVERLOAD = re.compile(r"No implementation of function .*? found for signature:\s*>>> (.*)", re.DOTALL)
_FLOAT_INDEX = re.compile(r"Unsupported array index type ((?:float|complex)\d+)")
_HELP = {
    r"an index must be an integer": "divide with //, or write int(i)",
    r"setitem\(readonly|readonly array": "the array is read-only: pass a copy of it",
    r"[gs]etitem\((?!.*array)": "only an array or a tuple can be indexed: check the order of the arguments",
    r"[gs]etitem\(": "check that the array has as many axes as there are indices",
    r"Untyped global name '(\w+)'.*'function'": r"put @cuda.jit(device=True) above \1",
    r"build_(list|set|map)|\b(list|dict)\b": "a kernel has no lists or dicts: use a tuple, or cuda.local.array",
    r"\b(np|numpy)\.(zeros|ones|empty|full|arange|array)": "a kernel cannot allocate: use cuda.local.array",
    r"(?i)attribute '(threadid|blockid|blockdim)x?'": "write cuda.threadIdx, cuda.blockIdx or cuda.blockDim",
    r"(shared|local)\.array": r"write a number or a global for the shape, as in cuda.\1.array(32, float32); "
    "for a shared size that varies, give the shape 0, and the bytes as the fourth value of the launch",
    r"No conversion from .* to none|void return": "a kernel returns nothing: write its results to an array",
}


def explain(error: Exception, find_source: Callable[[str], Source | None], kernel: Span | None) -> list[Diagnostic]:
    if broken := _installation():
        return broken
    text = _COLOUR.sub("", str(error))
    # The first place is the innermost, such as the line of a device function.
    named = [*_PLACE.findall(text), *_being_compiled(error)]
    places = ((int(line), found) for path, line in named if (found := find_source(path)))
    line, source = next(places, (0, None))
    message = _headline(text) or type(error).__name__
    said = f"{message}\n{source.line(line) if source else ''}"
    helps = (match.expand(help) for pattern, help in _HELP.items() if (match := re.search(pattern, said)))
    span = Span(line, file=source.name) if source else kernel
    return numba_error(f"Numba cannot compile this: {message}", next(helps, ""), span)


def _being_compiled(error: Exception) -> Iterator[tuple[str, int]]:
    """numba-cuda often leaves the place out of an error. Its frames hold the statements that it was working on."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    for holder in (error, *(each for frame in reversed(frames) for each in internals.places_in(frame))):
        if place := getattr(holder, "loc", None):
            yield place.filename, place.line


def _headline(text: str) -> str:
    if index := _FLOAT_INDEX.search(text):
        return f"an array is indexed with a {index[1]}, but an index must be an integer"
    if overload := _NO_OVERLOAD.search(text):
        if re.match(r"array\(.*class\(", overload[1]):
            return "the shape of a cuda.shared.array or cuda.local.array must be known when compiling"
        return f"there is no {overload[1].splitlines()[0]}"
    lines = (line.strip() for line in text.split("\n"))
    return re.sub(r" for '\$.*", "", next((line for line in lines if not _NOISE.match(line)), ""))


def _installation() -> list[Diagnostic]:
    """What is wrong if not even an empty kernel compiles."""
    try:
        lower(types.SimpleNamespace(py_func=lambda: None, targetoptions={}), (), (7, 5), fast_math=False)
    except Exception as error:  # noqa: BLE001 - any cause is reported
        cause = _COLOUR.sub("", str(error)).strip().partition("\n")[0]
        remedy = pip_install("--upgrade", "numba", "numba-cuda")
        if "module 'numpy'" in cause:
            remedy += ", or install an older NumPy"
        return unavailable(
            f"{type(error).__name__}: {cause} ({internals.versions()})", f"{remedy}, then restart the kernel"
        )
    return []
