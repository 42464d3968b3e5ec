"""Tab completion of flags, device names and diagnostics' codes."""

import re
from collections.abc import Iterable
from typing import Any

from IPython.core.error import TryNext
from IPython.core.interactiveshell import InteractiveShell

from cudamagic.flags.table import FLAGS, Table, by_name
from cudamagic.magics import nvcc4jupyter
from cudamagic.magics.cells import is_ours

_TABLES: dict[str, Table] = {
    "%%cuda_launch": FLAGS,
    "%cuda_launch": FLAGS,
    "%cuda_device": {},
    "%cuda_explain": {},
    **nvcc4jupyter.TABLES,
}


def register(shell: InteractiveShell) -> None:
    for magic in _TABLES:
        shell.set_hook("complete_command", _complete, str_key=magic)


def unregister(shell: InteractiveShell) -> None:
    for magic in _TABLES:
        hooks = shell.strdispatchers["complete_command"].strs[magic]
        hooks.chain[:] = [(rank, hook) for rank, hook in hooks.chain if hook.__func__ is not _complete]


def _complete(shell: InteractiveShell, event: Any) -> list[str]:
    """IPython's `symbol` starts after the last `:` or `,`, so that is all that a completion may replace."""
    *before, word = re.split(r"[\s=,]+", event.text_until_cursor.lstrip())
    magic = event.command
    if not before or magic not in _TABLES or not is_ours(shell, "cell" if "%%" in magic else "line", magic.lstrip("%")):
        raise TryNext
    start = len(word) - len(event.symbol)
    found = [choice[start:] for choice in _choices(magic, before[-1], word) if choice.startswith(word)]
    if not found:
        raise TryNext
    return found


def _choices(magic: str, previous: str, word: str) -> Iterable[str]:
    if word.startswith("-"):
        return ["--list"] if magic == "%cuda_device" else by_name(_TABLES[magic])
    if previous in ("--device", "%cuda_device"):
        from cudamagic.devices.models import MODELS

        return [f"cpu:{name}" for name in MODELS] if ":" in word else ["gpu", "cpu", *MODELS]
    if previous in ("--allow", "--raises", "%cuda_explain"):
        from cudamagic import explain

        return [code for code, page in explain.rules().items() if previous != "--allow" or page.can_be_allowed]
    return []
