"""The running cell as the editor shows it: its whole text, its name, and where in it a magic stands."""

import re
from typing import NamedTuple

from IPython.core.interactiveshell import InteractiveShell

from cudamagic.flags.parser import Line
from cudamagic.flags.words import SPACES
from cudamagic.model.source import Source

_BLANK = rf"[ \t{SPACES}]"
_COMMENTS = rf"(?:{_BLANK}*(?:(?:#[ @|]|//).*)?\r?\n)*+"  # such as Colab's #@title
CELL_MAGIC = re.compile(
    rf"{_COMMENTS}{_BLANK}*(%%?)(cuda_launch|cuda_group_save|cuda|cu)(?:{_BLANK}(.*?))?(?:\r\n?|\n)"
)
_KERNEL = re.compile(r'^\s*(?:template *<.*> *|extern "C" +|static +)?__global__ ', re.MULTILINE)
_LINE_MAGIC = re.compile(rf"^([ \t]*%cuda_\w+)[{SPACES}]")


class Place(NamedTuple):
    line: Line
    quoted: Source  # the magic's whole line, for diagnostics to quote
    body: Source


class Cells:
    def __init__(self, shell: InteractiveShell) -> None:
        self._shell = shell
        self._last_name = ""
        self._repeats = 0
        self.text: str | None = None  # None between cells

    def keep_whole(self, lines: list[str]) -> list[str]:
        """An input transformer that calls our cell magics before IPython can clean their C++ as if it were Python.

        IPython deletes a `>>>` that starts a line, and takes a pasted non-breaking space for part of the magic's name.
        """
        text = "".join(lines)
        match = CELL_MAGIC.match(text)
        is_cell = match and (match[1] == "%%" or _defines_kernel(text[match.end() :]))
        if not (match and is_cell and is_ours(self._shell, "cell", match[2])):
            return [_LINE_MAGIC.sub(r"\1 ", line) for line in lines]
        name, line, body = match[2], (match[3] or "").rstrip(), text[match.end() :] or "\n"
        return [f"get_ipython().run_cell_magic({name!r}, {line!r}, {body!r})\n"]

    # The terminal then skips it when it asks whether a cell is complete, and so waits for the cell's body.
    keep_whole.has_side_effects = True  # type: ignore[attr-defined]

    def place(self, magic: str, arguments: str, body: str = "") -> Place:
        """A magic that is not in the running cell, such as one inside a function, is said to be on line 1."""
        arguments = arguments.rstrip()
        number, written = 1, f"{magic} {arguments}"
        for index, text in enumerate((self.text or "").split("\n"), 1):
            if (
                magic.replace("%%", "%") in text
                and text.rstrip().endswith(arguments)
                and not text.lstrip().startswith(("#", "//"))
            ):
                number, written = index, text.rstrip()
                break
        column, first = max(len(written) - len(arguments), 0) + 1, number + 1
        while arguments.endswith("\\") and body:  # the flags go on below, and are quoted as one line
            more, _, body = body.partition("\n")
            arguments, written, first = arguments[:-1] + more.strip(), written[:-1] + more.strip(), first + 1
        return Place(Line(arguments, number, column), Source(written, None, number), Source(body, None, first))

    def new_name(self) -> str:
        """Such as "In[3]". Cells that a script runs under one prompt number are told apart."""
        history = self._shell.history_manager
        name = f"In[{len(history.input_hist_raw) - 1 if history else self._shell.execution_count}]"
        self._repeats = self._repeats + 1 if name == self._last_name else 1
        self._last_name = name
        return name if self._repeats == 1 else f"{name}.{self._repeats}"


def _defines_kernel(body: str) -> bool:
    """Then the cell is no Python, and one % can only have meant two."""
    return bool(_KERNEL.search(body)) and not re.search("\"{3}|'{3}", body)


def is_ours(shell: InteractiveShell, kind: str, name: str) -> bool:
    """Another extension may have taken a magic's name, before or after ours was loaded."""
    function = shell.magics_manager.magics[kind].get(name)
    return str(getattr(function, "__module__", "")).startswith("cudamagic.")
