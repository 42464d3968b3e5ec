"""A kernel's PTX or SASS, in runs that each come from one line of the cell."""

import itertools
import re
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal

from cudamagic import ptx
from cudamagic.children import TemporaryFolder
from cudamagic.compiler.locations import located_lines
from cudamagic.compiler.toolkit import pip_install
from cudamagic.diagnostics import Diagnostic, Finding, Span, rule
from cudamagic.model.build import Build, Kernel
from cudamagic.model.report import Listing

_Lines = Iterable[tuple[int | None, str]]

_PTX_CLUTTER = re.compile(r"\s*(\.loc\s.*|//.*)?")
_SASS_PLACE = re.compile(r'\s*//## File "(.*?)", line (\d+)')
_SASS_CODE = re.compile(r"\s*/\*(?P<address>[0-9a-f]+)\*/\s+(?P<instruction>.*?)\s*;?|(?P<label>(?!\.text)\S+:)")
_DISASSEMBLY_SECONDS = 60


@rule("sass-unavailable", "warning")
def sass_unavailable(reason: str, help: str) -> Iterator[Finding]:
    """`--sass` needs NVIDIA's disassembler, nvdisasm, and a device that the compiler can generate code for.

    nvdisasm comes with the CUDA toolkit, and with `pip install "cudamagic[sass]"`. `--ptx` needs nothing more.
    """
    yield Finding(f"SASS cannot be shown: {reason}", help)


def find_nvdisasm() -> str | None:
    """In NVIDIA's wheel, a Conda environment, the toolkit or the PATH."""
    from cuda.pathfinder import find_nvidia_binary_utility

    return find_nvidia_binary_utility("nvdisasm") or shutil.which("nvdisasm")


def listings(
    build: Build, kernels: Sequence[Kernel], language: Literal["ptx", "sass"]
) -> tuple[list[Listing], list[Diagnostic]]:
    """The kernels' optimised code. What is inlined from a header counts as the cell's line that called it."""
    if language == "ptx":
        return [
            Listing(kernel.name, "ptx", _runs(_ptx_lines(build.ptx, kernel)), _file(kernel)) for kernel in kernels
        ], []
    if not build.cubin:
        return [], sass_unavailable("the compiler cannot target this device", "use --ptx, or a newer --device")
    install = pip_install("--upgrade", "nvidia-cuda-nvdisasm")
    nvdisasm = find_nvdisasm()
    if nvdisasm is None:
        return [], sass_unavailable("nvdisasm is not installed", install)
    try:
        sass = _disassemble(nvdisasm, build.cubin)
    except subprocess.CalledProcessError as error:
        return [], sass_unavailable(f"{nvdisasm} said: {error.stderr.strip()}", install)
    except (OSError, subprocess.TimeoutExpired) as error:
        return [], sass_unavailable(str(error), install)
    return [Listing(kernel.name, "sass", _runs(_sass_lines(sass, kernel)), _file(kernel)) for kernel in kernels], []


def _file(kernel: Kernel) -> str | None:
    return kernel.span.file if kernel.span else None


def _runs(lines: _Lines) -> tuple[tuple[int | None, str], ...]:
    groups = itertools.groupby(lines, key=lambda line: line[0])
    return tuple((number, "\n".join(text for _, text in group)) for number, group in groups)


def _ptx_lines(text: str, kernel: Kernel) -> _Lines:
    module = ptx.parse(text)
    function = module.functions[kernel.symbol]
    for span, line in located_lines(
        text[function.start : function.end], module.files, lambda span: span.file == _file(kernel)
    ):
        if not _PTX_CLUTTER.fullmatch(line):
            yield span.line if span else None, line.replace("\t", "    ", 1).replace(" \t", " ").replace("\t", " ")


def _disassemble(nvdisasm: str, cubin: bytes) -> str:
    with TemporaryFolder() as folder:
        path = Path(folder, "cell.cubin")
        path.write_bytes(cubin)
        command = [nvdisasm, "--print-code", "--print-line-info-inline", str(path)]
        return subprocess.run(
            command, capture_output=True, check=True, encoding="utf-8", errors="replace", timeout=_DISASSEMBLY_SECONDS
        ).stdout


def _sass_lines(sass: str, kernel: Kernel) -> _Lines:
    """Before an instruction, nvdisasm lists the places that it was inlined through, innermost first."""
    section = sass.partition(f"\n.text.{kernel.symbol}:\n")[2].partition("\n//-----")[0]
    lines: list[tuple[int | None, str]] = []
    places: list[Span] = []
    number = None
    for line in section.split("\n"):
        if place := _SASS_PLACE.match(line):
            places.append(Span.compiled(place[1], int(place[2])))
        elif code := _SASS_CODE.fullmatch(line):
            if places:
                number = next((place.line for place in places if place.file == _file(kernel)), None)
                places = []
            lines.append((number, code["label"] or f"    {code['address']}  {code['instruction']}"))
    while lines and lines[-1][1].endswith((" NOP", ":")):  # padding, and the label that marks the section's end
        lines.pop()
    return lines
