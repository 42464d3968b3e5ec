"""The `printf` formats that C has and a GPU lacks."""

import itertools
import re
from collections.abc import Iterator

from cudamagic.cell.splitter import Cell
from cudamagic.cell.text_rules import device_code
from cudamagic.diagnostics import Finding, rule

_CONVERSION = re.compile(r"%%|%[-+ #0]*(?:\*|\d*)(?P<precision>\.(?:\*|\d*))?(?P<size>hh|ll|[hlztjL])?[a-zA-Z]")


@rule("printf-format", "warning")
def gpu_knows_format(cell: Cell) -> Iterator[Finding]:
    """A GPU's `printf` knows the sizes `h`, `l` and `ll`, but not `hh`, `z`, `t`, `j` or `L`, nor a precision of `*`.

    It prints such a conversion as it stands, or a wrong value, and loses its place among the arguments: it goes on
    with garbage, or faults on a `%s`. The CPU engine prints what C would.

    Wrong:
        %%cuda_launch --grid 1 --block 1
        __global__ void sizes() { printf("%zu bytes in thread %d\\n", sizeof(int), threadIdx.x); }
    Right:
        %%cuda_launch --grid 1 --block 1
        __global__ void sizes() { printf("%llu bytes in thread %d\\n", (unsigned long long)sizeof(int), threadIdx.x); }
    """
    if not any("printf" in item.words for item in cell.definitions):
        return
    for item in dict.fromkeys(item for _, item in device_code(cell)):
        for index, token in enumerate(item.tokens):
            if token.text != "printf":
                continue
            pieces = list(itertools.takewhile(lambda each: each.kind == "literal", item.tokens[index + 2 :]))
            for conversion in _CONVERSION.finditer("".join(piece.text for piece in pieces)):
                if remedy := _remedy(conversion):
                    message = f"a GPU's printf does not know {conversion[0]}, and prints garbage from there on"
                    yield Finding(message, remedy, cell.span(pieces[0].extent[0], pieces[-1].extent[1]))
                    break


def _remedy(conversion: re.Match[str]) -> str:
    text, size = conversion[0], conversion["size"]
    if conversion["precision"] == ".*":
        return f"write the precision out, as in {text.replace('.*', '.3')}"
    if size not in ("hh", "z", "t", "j", "L"):
        return ""
    is_narrow = size == "hh" or text[-1] in "aAeEfFgG"
    return f"write {text[: -1 - len(size)]}{'' if is_narrow else 'll'}{text[-1]}"
