"""Pieces of English that messages of every layer share."""

import difflib
import os
import traceback
from collections.abc import Iterable, Sequence

_MOST_LISTED = 6


def plural(amount: float, noun: str) -> str:
    return noun if amount == 1 else noun + ("es" if noun.endswith("ch") else "s")


def count(amount: float, noun: str) -> str:
    return f"{amount:,} {plural(amount, noun)}"


def listed(names: Sequence[str]) -> str:
    if len(names) > _MOST_LISTED:
        names = [*names[: _MOST_LISTED - 1], f"{len(names) - _MOST_LISTED + 1:,} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def size(nbytes: int, decimals: int = 1) -> str:
    for unit, scale in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if nbytes >= scale:
            return f"{round(nbytes / scale, decimals):g} {unit}"
    return count(nbytes, "byte")


def nearest(name: str, known: Iterable[str], likeness: float = 0.65) -> str | None:
    """What `name` is most likely a misspelling of, case aside."""
    by_lower = {each.lower(): each for each in known}
    matches = difflib.get_close_matches(name.lower(), by_lower, n=1, cutoff=likeness)
    return by_lower[matches[0]] if matches else None


def did_you_mean(name: str, known: Iterable[str], otherwise: str = "") -> str:
    return f"did you mean {near}?" if (near := nearest(name, known)) else otherwise


def whence(error: BaseException) -> str:
    """Where an error was raised, in enough detail for a bug report and no more than a line."""
    frames = reversed(traceback.extract_tb(error.__traceback__)[-4:])
    return " from ".join(f"{os.path.basename(frame.filename)}:{frame.lineno}" for frame in frames)


def duration(seconds: float) -> str:
    for unit, scale in (("us", 1e6), ("ms", 1e3)):
        if seconds * scale < 999.5:
            return f"{seconds * scale:.3g} {unit}"
    return f"{seconds:,.2f} s"
