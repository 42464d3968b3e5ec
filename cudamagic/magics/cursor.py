"""Where the editor's cursor stands: among a magic's flags, in CUDA code, or in Python."""

import re
from typing import NamedTuple

from cudamagic.flags.table import FLAGS, SWITCH_FLAGS, Flag, Kind, Table, by_name
from cudamagic.magics import nvcc4jupyter
from cudamagic.magics.cells import CELL_MAGIC

_TABLES: dict[str, Table] = {
    "%%cuda_launch": FLAGS,
    "%cuda_launch": FLAGS,
    "%cuda_device": {"": (Flag("--list", "", Kind.ON, "list", "list the devices"),)},
    "%cuda_enable": SWITCH_FLAGS,
    "%cuda_explain": {},
    **nvcc4jupyter.TABLES,
}
_MAGIC_LINE = re.compile(r"^[ \t]*(%%?cu\w*)[ \t]((?:.*\\\n)*.*)\Z", re.MULTILINE)


class Cursor(NamedTuple):
    magic: str  # such as "%%cuda_launch"
    before: str  # the text from the end of the magic's name to the cursor
    after: str  # the rest of the cell
    is_in_body: bool

    @property
    def flags(self) -> dict[str, Flag]:
        return by_name(_TABLES[self.magic])

    def open_flag(self) -> tuple[Flag | None, str]:
        """The flag whose value is being typed, if one is, and that value so far."""
        written = [each for each in re.finditer(r"(?<!\S)(--?[\w-]+)[ \t=]+", self.before) if each[1] in self.flags]
        if not written:
            return None, ""
        flag, value = self.flags[written[-1][1]], self.before[written[-1].end() :]
        is_bracketed = sum(map(value.count, "([")) > sum(map(value.count, ")]"))
        is_open = is_bracketed or not re.search(r"(?<![,\s])\s", value)
        return (flag, value) if flag.value and is_open else (None, "")


def locate(cell: str, offset: int) -> Cursor | None:
    """None in Python, and in a magic's own name."""
    before, after = cell[:offset], cell[offset:]
    start = CELL_MAGIC.match(cell + "\n")
    if (line := _MAGIC_LINE.search(before)) and line[1] in _TABLES:
        return Cursor(line[1], line[2], after, is_in_body=False)
    if start and start[1] == "%%" and offset >= start.end():
        return Cursor(f"%%{start[2]}", before[start.end() :], after, is_in_body=True)
    return None
