"""The C++ that is compiled around a cell's statements."""

import functools
from importlib import resources


@functools.cache
def shipped(name: str) -> str:
    """With the table that it includes, which the compiler could not find by itself."""
    text = resources.files(__package__).joinpath(name).read_text(encoding="utf-8")
    table = resources.files("cudamagic.runtime").joinpath("properties.inc").read_text(encoding="utf-8")
    return text.replace('#include "properties.inc"', table)
