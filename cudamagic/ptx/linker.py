"""Joins the PTX of several files into one module, as nvlink joins their machine code."""

import re
from collections.abc import Sequence

from cudamagic.ptx.parser import parse

FILES_PER_UNIT = 1 << 16
"""The numbers of each unit's files are raised by this times the unit's position. Debug sections stay as they are."""

_SHARED_NAME = re.compile(
    r"^\.(?:extern|visible|weak|common) \.(?:(?:func|entry)\s+(?:\([^)]*\)\s*)?|\w+ (?:\.\S+ |\d+ )+)([\w$]+)",
    re.MULTILINE,
)
_EXTERN_VARIABLE = re.compile(r"^\.extern \.(?:global|const) (?:\.\S+ |\d+ )+([\w$]+)[^;]*;", re.MULTILINE)
_FILE_NUMBER = re.compile(r"(^\s*\.(?:loc|file)\s+|, inlined_at\s+)(\d+)", re.MULTILINE)


def link(units: Sequence[str]) -> str:
    """Names that are private to a unit are changed where another unit has them too. Of weak ones, the last counts."""
    modules = [parse(each) for each in units]
    defined = {name for module in modules for name, each in module.variables.items() if not each.extern}
    shared = [set(_SHARED_NAME.findall(each)) for each in units]
    taken = set().union(*shared)
    texts = []
    for position, module in enumerate(modules):
        private = {*module.functions, *module.variables} - shared[position]
        text = _renamed(module.text, private & taken, f"${position}")
        taken |= private
        text = _EXTERN_VARIABLE.sub(lambda found: "" if found[1] in defined else found[0], text)
        texts.append(_with_files_from(text, position * FILES_PER_UNIT))
    return "\n".join(texts)


def _renamed(text: str, names: set[str], suffix: str) -> str:
    if not names:
        return text
    uses = rf"(?<![\w$.%])(?:{'|'.join(map(re.escape, sorted(names)))})(?![\w$.])"
    return re.sub(rf'"[^"\n]*"|({uses})', lambda found: found[0] + suffix * bool(found[1]), text)


def _with_files_from(text: str, first: int) -> str:
    return _FILE_NUMBER.sub(lambda found: f"{found[1]}{first + int(found[2])}", text) if first else text
