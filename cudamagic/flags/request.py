"""What a line of `%%cuda_launch`, `%cuda_launch` or `cudamagic run` asks for."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cudamagic.diagnostics import Diagnostic
from cudamagic.flags.parser import Line, Parsed
from cudamagic.flags.words import Word, plain, unquote
from cudamagic.model.options import Options, bad_flag

_KERNEL_NAME = re.compile(r"(?:::)?[^\W\d][\w:]*\s*(?:<(?!\s*<).*>)?")


@dataclass(frozen=True)
class Request:
    options: Options
    output: str | None = None  # the variable that `-o` names
    statements: str = ""  # the line with all but its C++ blanked, so that columns are the editor's
    diagnostics: tuple[Diagnostic, ...] = ()


def request(line: Line, parsed: Parsed, defaults: Mapping[str, Any], *, statements: bool = False) -> Request:
    """The words that belong to no flag name a kernel or, if `statements` are allowed, may be C++."""
    values = _over(defaults, parsed.values)
    macros = defaults.get("defines", {}).keys() - parsed.values.get("defines", {}).keys()
    values["defaulted"] = frozenset(
        macros | ({"--std"} if defaults.get("std") and "std" not in parsed.values else set())
    )
    output = values.pop("output", None)
    diagnostics, code = parsed.diagnostics, ""
    rest = " ".join(plain(unquote(word).text) for word in parsed.rest)
    if _KERNEL_NAME.fullmatch(rest):
        values["kernel"] = rest
    elif statements and re.search(r"[(;]|<\s*<", rest):
        code = _in_place(line, parsed.rest)
    elif rest and not diagnostics:
        diagnostics = _stray(line, parsed.rest)
    elif statements and not diagnostics and not _varies_kernel(values):
        help = "write %cuda_launch kernel<<<grid, block>>>(x), or start the cell with %%cuda_launch to define a kernel"
        diagnostics = bad_flag("%cuda_launch, with one %, needs a launch or a kernel's name on its own line", help)
    return Request(Options(**values), output, code, tuple(diagnostics))


def _varies_kernel(values: Mapping[str, Any]) -> bool:
    """Whether the flags name the kernels, as `--tune kernel=[naive, tiled]` does."""
    return any("kernel" in values.get(flag, ()) for flag in ("tune", "sweep"))


def _over(defaults: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """A flag that can be repeated adds to its default; any other replaces it."""
    merged = dict(defaults)
    for name, value in values.items():
        if isinstance(value, list):
            value = [*defaults.get(name, ()), *value]
        elif isinstance(value, dict):
            value = {**defaults.get(name, {}), **value}
        merged[name] = value
    return merged


def _in_place(line: Line, words: Sequence[Word]) -> str:
    code = ""
    for word in words:
        code = code.ljust(line.column - 1 + word.start) + word.text
    return code if code.endswith(";") else code + ";"


def _stray(line: Line, words: Sequence[Word]) -> list[Diagnostic]:
    if any("<<<" in word.text for word in words):
        help = "move it below the kernel, or write it after %cuda_launch, with one %"
        return bad_flag("a launch statement cannot share the line of the flags", help, line.span(line.join(words)))
    word = words[1] if _KERNEL_NAME.fullmatch(words[0].text) else words[0]
    help = "put brackets around a value that has several parts, as in --block (16, 16)"
    return bad_flag(f"{word.text} is not a flag, a flag's value or the one kernel's name", help, line.span(word))
