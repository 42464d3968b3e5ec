"""The libraries' functions and constants, as the headers in `include/` declare them. They are listed nowhere else."""

import functools
import re
from pathlib import Path
from typing import NamedTuple

HEADERS = Path(__file__).with_name("include")
LIBRARIES = {"cublas": "cublas_v2.h", "cufft": "cufft.h", "curand": "curand.h"}
"""The header of each, by the start of its functions' names."""
WORDS, REAL_WORDS = 24, 2
"""A call's one word points to so many words for its integers and pointers, and then so many for its real numbers."""

_FUNCTION = re.compile(r"^(const char\*|\w+) (cu\w+)\(([^)]*)\);", re.MULTILINE)


class Declaration(NamedTuple):
    result: str
    name: str
    parameters: dict[str, str]  # the type of each, by its name


@functools.cache
def header(library: str) -> str:
    return (HEADERS / LIBRARIES[library]).read_text(encoding="utf-8")


@functools.cache
def functions() -> dict[str, Declaration]:
    found = {}
    for result, name, listed in _FUNCTION.findall("".join(map(header, LIBRARIES))):
        parameters = (each.strip().rpartition(" ") for each in listed.split(","))
        found[name] = Declaration(result, name, {parameter: kind for kind, _, parameter in parameters})
    return found


@functools.cache
def constants(prefix: str) -> dict[str, int]:
    """The enumerators whose names start so."""
    found = re.findall(rf"\b({prefix}\w*) = (-?\w+)", "".join(map(header, LIBRARIES)))
    return {name: int(value, 0) for name, value in found}


def library_of(name: str) -> str | None:
    """For the name of a function, a type or a constant."""
    found = re.match(r"(cublas|cufft|curand)(?!State)[A-Z]|(CUBLAS|CUFFT)_", name)
    return (found[1] or found[2].lower()) if found else None
