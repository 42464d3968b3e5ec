"""The names inside a mangled symbol, which debugging entries leave out or leave mangled.

https://itanium-cxx-abi.github.io/cxx-abi/abi.html#mangling
"""

import re

_NAME_LENGTH = re.compile(r"L?(\d+)")
_MADE_UP_SCOPES = ("_GLOBAL__N_", "_INTERNAL_")
_MODULE_PREFIX = re.compile(r"__nv_static_(\d+)_")
_END_OF_FUNCTION = re.compile(r"E(\d+)(?=[^\d])")
_DISCRIMINATOR = re.compile(r"(_\d+|__\d+_|\$\d+)*")


def without_module(symbol: str) -> str:
    """With -rdc, the symbol of a `static` kernel or variable starts with a name for its file, and its length."""
    prefix = _MODULE_PREFIX.match(symbol)
    return symbol[prefix.end() + int(prefix[1]) + 1 :] if prefix else symbol


def path_of(symbol: str) -> list[str]:
    """`["maths", "scale"]` for a `maths::scale<float>`, without its template arguments."""
    symbol = without_module(symbol)
    if not symbol.startswith("_Z"):
        return [symbol]
    if symbol.startswith("_ZZ"):
        return [_local_name(symbol)]
    nested = symbol.startswith("_ZN")
    position = 3 if nested else 2
    path: list[str] = []
    if symbol.startswith("NSt", 2):
        path, position = ["std"], 5
    while (nested or not path) and (length := _NAME_LENGTH.match(symbol, position)):
        position = length.end() + int(length[1])
        path.append(symbol[length.end() : position])
    return [name for name in path if not name.startswith(_MADE_UP_SCOPES)] or [symbol]


def _local_name(symbol: str) -> str:
    """A function's static variable is `_ZZ`, the function, `E`, the name, and a number if it has namesakes."""
    for length in _END_OF_FUNCTION.finditer(symbol):
        end = length.end() + int(length[1])
        if end <= len(symbol) and _DISCRIMINATOR.fullmatch(symbol, end):
            return symbol[length.end() : end]
    return symbol
