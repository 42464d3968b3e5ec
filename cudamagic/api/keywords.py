"""What Python callers pass, held to what the magic line would have accepted."""

import math
import os
import re
import reprlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields
from typing import Any, NamedTuple

import numpy as np

from cudamagic import phrases
from cudamagic.arguments import argument_rules, numbers
from cudamagic.diagnostics import CudaMagicError
from cudamagic.model.options import Options, bad_flag
from cudamagic.model.source import Source


class _Kind(NamedTuple):
    needed: str
    suits: Callable[[Any], bool]
    convert: Callable[[Any], Any] = lambda value: value


def _is_amount(value: object) -> bool:
    number = numbers.as_number(value)
    return number is not None and 0 <= number < math.inf and not isinstance(number, bool)


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _is_table(value: object, key: str) -> bool:
    return isinstance(value, Mapping) and all(isinstance(name, str) and re.fullmatch(key, name) for name in value)


_TEXT = _Kind("a str", lambda value: isinstance(value, str))
TEXTS = _Kind(
    "a str or a list of them",
    lambda values: all(isinstance(each, str | os.PathLike) for each in values),
    lambda values: tuple(map(os.fsdecode, values)),
)
_SWITCH = _Kind("True or False", lambda value: isinstance(value, int | np.bool_) and value in (0, 1), bool)
_AMOUNT = _Kind("a number, zero or more,", _is_amount, float)
WHOLE = _Kind("a whole number, zero or more,", lambda value: _is_amount(value) and value == int(value), int)
_NAME = r"[^\W\d]\w*"

# Sizes, arguments, `vs` and `executor` are judged where they are used, as an expression's values are.
_KINDS = {
    **{each.name: _SWITCH for each in fields(Options) if each.type in (bool, bool | None)},
    **dict.fromkeys(("allow", "show", "include_dirs", "compiler_options", "files"), TEXTS),
    **dict.fromkeys(("kernel", "raises"), _Kind("a name", lambda value: isinstance(value, str) and value != "")),
    **dict.fromkeys(("rtol", "atol"), _AMOUNT),
    **dict.fromkeys(("registers", "static_shared", "launch_bound"), WHOLE),
    "source": _TEXT._replace(needed="the code itself, as a str,"),
    "namespace": _Kind("a dict, such as globals(),", lambda value: isinstance(value, Mapping)),
    "device": _TEXT._replace(needed='a name, such as "gpu:1" or "t4",'),
    "std": _Kind('a standard, such as "c++20",', lambda value: isinstance(value, str | int), str),
    "timeout": _Kind("a number of seconds above zero", lambda value: _is_amount(value) and value > 0, float),
    "defines": _Kind('a dict such as {"TILE": 16}', lambda value: _is_table(value, rf"{_NAME}(\([\w, .]*\))?"), dict),
    "expect": _Kind('a dict such as {"y": want}', lambda value: _is_table(value, ".+"), dict),
    "sweep": _Kind('a dict such as {"n": [256, 512]}', lambda value: _is_table(value, _NAME), dict),
    "tune": _Kind('a dict such as {"TILE": [8, 16]}', lambda value: _is_table(value, _NAME), dict),
}


def checked(keyword: str, value: Any, kind: _Kind | None = None) -> Any:
    """`value` in the form that the rest expects, or `CudaMagicError`."""
    if (kind := kind or _KINDS.get(keyword)) is None:
        return value
    given = _listed(value) if kind is TEXTS else value
    if not kind.suits(given):
        raise CudaMagicError(bad_flag(f"{keyword} is {_shown(value)}, where {kind.needed} is needed"))
    return kind.convert(given)


def source_from(text: object) -> Source:
    code = checked("source", text)
    if re.fullmatch(r"[^;{}()\n]+\.cuh?", code):
        raise CudaMagicError(bad_flag("source is a file's name, not its code", f"pass Path({code!r}).read_text()"))
    return Source(code)


def options_from(flags: Mapping[str, Any]) -> Options:
    known = [each.name for each in fields(Options) if each.name != "defaulted"]
    for flag in flags:
        if flag not in known:
            remedy = phrases.did_you_mean(flag, known, "the keywords are the flags' names, with _ for -")
            raise CudaMagicError(bad_flag(f"there is no keyword {flag}", remedy))
    return Options(**{flag: checked(flag, value) for flag, value in flags.items() if value is not None})


def _shown(value: object) -> str:
    is_plain = type(value) in (bool, int, float, str, list, tuple, dict, set)
    return reprlib.repr(value) if is_plain else argument_rules.describe(value)
