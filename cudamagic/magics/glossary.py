"""CUDA's built-in names, each with its signature and meaning, and Shift+Tab on one of them or on a flag."""

import functools
import re
import textwrap
import tomllib
from importlib import resources
from typing import NamedTuple

from cudamagic.magics.cursor import Cursor


class Entry(NamedTuple):
    signature: str
    meaning: str

    def __str__(self) -> str:
        return f"{self.signature}\n\n{textwrap.fill(self.meaning, 76)}"


@functools.cache
def entries() -> dict[str, Entry]:
    table = tomllib.loads(resources.files(__package__).joinpath("glossary.toml").read_text("utf-8"))
    return {
        name: Entry(signature.replace("@", name), meaning)
        for names, (signature, meaning) in table.items()
        for name in names.split()
    }


def look_up(cursor: Cursor) -> Entry | None:
    """The name or flag under the cursor; else the flag whose value, or the function whose arguments, it stands in."""
    line = cursor.before.rpartition("\n")[2]
    if not cursor.is_in_body:
        word = re.split(r"\s", line)[-1] + re.split(r"\s", cursor.after)[0]
        if flag := cursor.flags.get(word.partition("=")[0]) or cursor.open_flag()[0]:
            example = f" For example: {flag.name} {flag.example}" if flag.example else ""
            return Entry(flag.usage, f"{flag.help[:1].upper()}{flag.help[1:]}.{example}")
    name = re.split(r"[^\w.]", line)[-1] + re.split(r"\W", cursor.after)[0]
    calls: list[str] = []  # whose brackets are open
    for function, bracket in re.findall(r"(\w*)\s*([()])", line):
        calls = [*calls, function] if bracket == "(" else calls[:-1]
    return next(filter(None, map(entries().get, (name.partition(".")[0], *reversed(calls)))), None)
