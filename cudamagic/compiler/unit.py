"""Joins a cell, the text generated around it and its headers into what the compiler is given."""

import functools
import os
import re
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from cudamagic.cell import clean
from cudamagic.compiler.flags import values_of
from cudamagic.compiler.includes import LargeHeader, UserHeaders, working_directory
from cudamagic.compiler.text import code_only, escaped, line_directive
from cudamagic.compiler.toolkit import find_toolkit
from cudamagic.diagnostics import CELL_FILE, Finding, refuse, rule
from cudamagic.model.source import Source

MAX_SOURCE_CHARACTERS = 16_000_000
PRELUDE = "#include <cudamagic_prelude.h>\n"

_DEBUG_MACRO = ("__CUDACC_DEBUG__", "__CUDACC_NEVER__")  # of one length, so that columns are kept
_DEFINES_INTEGERS = re.compile(r"\btypedef\b[\w \t]+\bu?int\d+_t\s*;|\busing\s+u?int\d+_t\s*=")
_TRAIT = re.compile(r"(?<!cuda::)\bstd::(is_\w+|enable_if|conditional|\w+_constant|(true|false)_type|decay|remove_)")
_DEFINES_TRAITS = re.compile(r"\bstruct\s+(is_\w+|enable_if|conditional|integral_constant|remove_\w+)\b")
_LAMBDA_SPACES = re.compile(r"\]\s*((?:__(?:host|device)__[ \t]*)+)(?=[({])")
_FILE_DIRECTIVE = re.compile(r'(\.file\s+\d+\s+")([^\n]*)"')


@rule("source-too-large")
def too_large(characters: int) -> Iterator[Finding]:
    """A cell may hold 16 million characters. Larger ones are data written as code, which takes minutes to compile."""
    if characters > MAX_SOURCE_CHARACTERS:
        yield Finding(
            f"the cell has {characters:,} characters; the limit is {MAX_SOURCE_CHARACTERS:,}",
            "pass large tables to the kernel as NumPy arrays",
        )


@dataclass(frozen=True)
class Unit:
    sources: tuple[Source, ...]  # cleaned; one whose name starts with "<" is generated
    text: str
    headers: Mapping[str, str]  # the user's, by path
    libraries: tuple[str, ...]  # the names of the other headers that it includes, ours aside
    flags: tuple[str, ...]
    salt: str  # makes the key unique if some file that it reads cannot be known
    large: tuple[LargeHeader, ...] = ()  # those of the `libraries` that are in the user's folders

    @functools.cached_property
    def user_sources(self) -> tuple[Source, ...]:
        """Every text that the user wrote."""
        written = [source for source in self.sources if not (source.name or "").startswith("<")]
        named = {source.name for source in written}
        return (*written, *(Source(text, path) for path, text in self.headers.items() if path not in named))

    def name_files(self, ptx: str) -> str:
        """Undo the compiler's habit of putting the working directory before a name, even that of a cell."""
        names = [_as_in_ptx(source.name or CELL_FILE) for source in self.sources]

        def rename(directive: re.Match[str]) -> str:
            matching = [name for name in names if directive[2].endswith(("/" + name, "\\\\" + name))]
            return f'{directive[1]}{max(matching, key=len)}"' if matching else directive[0]

        return _FILE_DIRECTIVE.sub(rename, ptx)


def join(
    sources: Sequence[Source],
    originals: Sequence[Source],
    flags: Sequence[str],
    edited: Mapping[str, str] | None = None,
) -> Unit:
    """`edited` has texts to compile in place of some of the user's headers, by their absolute paths."""
    refuse(too_large(sum(len(source.text) for source in sources)))
    cleaned = tuple(replace(source, text=clean(source.text)) for source in sources)
    folder = working_directory()
    headers = UserHeaders([*values_of("-I", flags), folder], edited or {})
    # The blank line ends a last line that has a backslash.
    text = "".join(
        f"{line_directive(source.first_line, source.name)}{headers.pin(source.text, folder)}\n\n" for source in cleaned
    )
    text = _plain_lambdas(text)
    if {"-G", "--device-debug"}.isdisjoint(flags):  # our own `-G` must not make the user's code take another branch
        text = text.replace(*_DEBUG_MACRO)
        headers.texts = {path: each.replace(*_DEBUG_MACRO) for path, each in headers.texts.items()}
    # Code written for other NVRTC front ends often declares `uint64_t` itself, as another type than ours.
    if any("int" in each and _DEFINES_INTEGERS.search(each) for each in (text, *headers.texts.values())):
        flags = [*flags, "-DCUDAMAGIC_NO_STDINT"]
    # nvcc's own headers bring <type_traits> in, and files rely on that. Those written for NVRTC may have their own.
    texts = [each for each in (text, *headers.texts.values()) if "std" in each]
    if any(map(_TRAIT.search, texts)) and not any(map(_DEFINES_TRAITS.search, texts)):
        flags = [*flags, "-DCUDAMAGIC_TYPE_TRAITS_FIRST"]
    knowable = headers.complete and not any(flag.startswith(("-include", "--pre-include")) for flag in flags)
    knowable = knowable and not (headers.libraries and any(map(_shadows_the_toolkit, values_of("-I", flags))))
    if not knowable:
        flags = [*flags, f"-I{folder}"]
    large = tuple((headers.large or {}).values())
    flags = [*flags, *(f"-DCUDAMAGIC_HEADER_{each.digest}" for each in large)]  # so that every key covers their text
    salt = "" if knowable else uuid.uuid4().hex
    return Unit((*cleaned, *originals), text, headers.texts, tuple(headers.libraries), tuple(flags), salt, large)


def _shadows_the_toolkit(folder: str) -> bool:
    """Then a header of NVIDIA's, whose includes are not followed, may include a file of the user's."""
    own = [each for each in find_toolkit().include_dirs if os.path.isdir(each)]
    if not os.path.isdir(folder) or any(os.path.samefile(folder, each) for each in own):
        return False
    return any(os.path.exists(os.path.join(folder, name)) for each in own for name in os.listdir(each))


def _plain_lambdas(text: str) -> str:
    """NVRTC rejects nvcc's `[] __device__ (...)`, though every lambda is a device function to it."""
    for spaces in _LAMBDA_SPACES.finditer(code_only(text) if _LAMBDA_SPACES.search(text) else ""):
        text = text[: spaces.start(1)] + " " * len(spaces[1]) + text[spaces.end(1) :]
    return text


def _as_in_ptx(name: str) -> str:
    data = escaped(name).encode(errors="replace")
    return "".join(chr(byte) if 32 <= byte < 127 else f"\\{byte:03o}" for byte in data)
