"""Keeps device `printf` within the driver's buffer.

Past its end the driver overwrites the first lines without a word, and then takes minutes to print the others.
"""

import re
from importlib import resources

MAX_PRINTF_CALLS = 30_000
PRINTF_BUFFER_BYTES = 32 << 20
PRINTF_COUNTER = "cudamagic_printf_calls"

_DECLARATION = re.compile(r"\.extern\s+\.func\s*\([^)]*\)\s*vprintf\s*\([^)]*\)\s*;")


def prints(ptx: str) -> bool:
    return "vprintf" in ptx and bool(_DECLARATION.search(ptx))


def limit_printing(ptx: str) -> str:
    """`ptx` with each call of `printf` counted in `PRINTF_COUNTER`, and dropped past `MAX_PRINTF_CALLS`."""
    declaration = _DECLARATION.search(ptx)
    if not declaration:
        return ptx
    template = resources.files(__package__).joinpath("templates/printf.ptx").read_text()
    wrapper = template.format(counter=PRINTF_COUNTER, limit=MAX_PRINTF_CALLS)
    rest = re.sub(r"(?<![\w$])vprintf(?=\s*,)", "cudamagic_printf", ptx[declaration.end() :])
    return ptx[: declaration.end()] + wrapper + rest
