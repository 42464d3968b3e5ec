"""Keeps the user's macros out of headers, which have a `T`, an `N` and a `size` of their own."""

import re
from collections.abc import Sequence

from cudamagic.compiler.includes import included_names, shipped_headers
from cudamagic.compiler.unit import PRELUDE, Unit

# The libraries read these macros, so their headers cannot be moved above a definition of one.
_SETTING = r"_*(?:(?:CG|CCCL|LIBCUDACXX|CUB|THRUST|CURAND|CUDA_NO)_|NDEBUG|QUALIFIERS)"
_DEFINES_SETTING = re.compile(rf"#[ \t]*(?:define|undef)[ \t]+{_SETTING}")
_DEFINED = re.compile(r"#[ \t]*(?:define|undef)[ \t]+(?!__host__|CUDAMAGIC_)(\w+)")
_OWN_MACRO = re.compile(rf"-([DU])(?!{_SETTING}|CUDAMAGIC_)([A-Za-z]\w*(?:\([^)]*\))?)(?:=(.*))?", re.DOTALL)


def take_macros(flags: Sequence[str]) -> tuple[str, list[str]]:
    """The directives that say what the user's own macros do, and the other flags."""
    if any(flag.startswith(("-include", "--pre-include")) for flag in flags):  # that file comes before any text
        return "", list(flags)
    directives, others = [], []
    for flag in flags:
        if macro := _OWN_MACRO.fullmatch(flag):
            value = "1" if macro[3] is None else macro[3].replace("\n", " ")
            directives.append(f"#define {macro[2]} {value}" if macro[1] == "D" else f"#undef {macro[2]}")
        else:
            others.append(flag)
    return "".join(f'#line 1 "<options>"\n{directive}\n\n' for directive in directives), others


def headers_first(unit: Unit) -> str | None:
    """The prelude, and every header of the unit that is not the user's. None if that could change their meaning."""
    texts = (unit.text, *unit.headers.values())
    if any(map(_DEFINES_SETTING.search, texts)):
        return None
    settings = frozenset[str]().union(*(header.settings for header in unit.large))
    if any(not settings.isdisjoint(_DEFINED.findall(text)) for text in texts if settings):
        return None
    options, _ = take_macros([flag for flag in unit.flags if re.split(r"\W", flag[2:])[0] in settings])
    names = [name for name in included_names(texts) if name in shipped_headers() or name in unit.libraries]
    return PRELUDE + options + "".join(f"#include <{name}>\n" for name in names)
