"""Splits a cell as the compiler sees it: NVRTC itself decides every `#if` and `#include`."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import replace

from cudamagic import cell
from cudamagic.cell import Cell, probe
from cudamagic.cell.macros import Macro, parse_macro
from cudamagic.cell.tokens import lex
from cudamagic.compiler import builder
from cudamagic.compiler.flags import user_flags, values_of
from cudamagic.compiler.unit import join
from cudamagic.devices.device import Device
from cudamagic.model.options import Options
from cudamagic.model.source import Source

_CHANGE_AT_EACH_USE = frozenset({"__LINE__", "__FILE__", "__COUNTER__"})
_marked = functools.lru_cache(maxsize=256)(probe.marked)


def split(
    source: Source,
    device: Device,
    options: Options,
    earlier: Sequence[Cell] = (),
    borrowed: Sequence[Macro] = (),
    libraries: Sequence[str] = (),
) -> Cell:
    """The cell sees the macros and system headers of the `earlier` cells, which were split with the same options.

    It also sees the macros `borrowed` from other cells, and the `#include` directives `libraries`.

    The compiler is asked only about a cell whose directives leave something open, and again only if they change.
    """
    flags = user_flags(options)
    inherited = [macro._replace(start=None) for each in earlier for macro in each.macros.values()]
    macros, folders = [*(inherited if earlier else _given_macros(flags)), *borrowed], values_of("-I", flags)
    found = cell.split(source, include_dirs=folders, macros=macros)
    if found.is_program or not found.needs_compiler:
        return found
    setting = [f"#undef {macro.name}\n#define {macro.text}\n" for macro in (*inherited, *borrowed)]
    setting += [
        f"{include}\n" for includes in (*(each.libraries for each in earlier), libraries) for include in includes
    ]
    text = "".join(setting) + _marked(found.source.text, 0)
    asked: frozenset[str] | None = None
    while asked is None or not found.spelt_names <= asked:  # a branch that is newly taken may paste other names
        asked = found.spelt_names.union(asked or ())
        answer = _ask(text + probe.ending(asked - _CHANGE_AT_EACH_USE), device, flags)
        if answer is None:  # the cell's own compile stops at the same directive, and says why
            break
        found = cell.split(source, include_dirs=folders, macros=[*_parsed(answer.macros), *macros], trace=answer.trace)
    return found


def _ask(text: str, device: Device, flags: Sequence[str]) -> probe.Answer | None:
    unit = join([Source(text)], (), flags)
    headers = {path: _marked(content, number) for number, (path, content) in enumerate(unit.headers.items(), 1)}
    return probe.read_answer(builder.debug_pass(replace(unit, headers=headers), device).log, list(headers))


def _given_macros(flags: Sequence[str]) -> list[Macro]:
    """What the `-D` and `-U` options leave defined."""
    texts = {}
    for flag in flags:
        head, equals, value = flag[2:].partition("=")
        if flag.startswith("-D"):
            texts[head.partition("(")[0]] = f"{head} {value if equals else 1}"
        elif flag.startswith("-U"):
            texts.pop(head, None)
    return _parsed(texts.values())


def _parsed(definitions: Iterable[str]) -> list[Macro]:
    return [parse_macro(tokens) for text in definitions if (tokens := list(lex(text)))]
