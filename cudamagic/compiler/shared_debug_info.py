"""Makes NVRTC describe the `__shared__` variables inside functions, for which it writes no debugging entry.

In the `-G` build each gets a witness: an unused pointer to its type, which is described and costs no instruction.
"""

import re

from cudamagic.compiler.text import code_only
from cudamagic.ptx.editing import edited

WITNESS = "__cudamagic_shared_"

_DECLARATION = re.compile(r"(?P<extern>\bextern\s+(?:\w+\s+)*)?\b__shared__\b(?P<declarators>[^;{}#=]*);")
_BRACKETED = re.compile(r"\[[^\[\]]*\]|\([^()]*\)|<[^<>\[\]()]*>")


def with_witnesses(text: str) -> str:
    """Lines keep their numbers."""
    edits = []
    for declaration in _DECLARATION.finditer(code_only(text) if "__shared__" in text else ""):
        declarators, removed = declaration["declarators"], 1
        while removed:
            declarators, removed = _BRACKETED.subn(" ", declarators)
        if not declaration["extern"] and "extern" not in declarators.split():
            names = re.findall(r"(\w+)\s*(?:,|$)", declarators)
            witnesses = "".join(f"decltype({name})* {WITNESS}{name};" for name in names)
            edits.append((declaration.end(), declaration.end(), witnesses))
    return edited(text, edits)
