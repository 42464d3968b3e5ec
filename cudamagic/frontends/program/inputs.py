"""The files and the flags that a program is built from."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cudamagic.cell import clean
from cudamagic.compiler.compile_errors import compiler_error
from cudamagic.compiler.flags import user_flags, values_of
from cudamagic.compiler.includes import UserHeaders, working_directory
from cudamagic.compiler.nvcc import Nvcc
from cudamagic.compiler.text import line_directive
from cudamagic.diagnostics import CELL_FILE, CudaMagicError, Finding
from cudamagic.model.options import Options
from cudamagic.model.source import SOURCE_SUFFIXES, Source

_LINKED_SUFFIXES = (".o", ".a", ".so")
_SUFFIXES = SOURCE_SUFFIXES + _LINKED_SUFFIXES
# The device decides the architecture, and we decide what is made and which runtime it links.
_OURS_WITH_A_VALUE = re.compile(r"(-o|--output-file|--?cudart)(?P<value>[= ].*)?")
# The macros left out are those that the toolkit's own headers, which come first, must see.
_MOVED = re.compile(r"-I|-D(?!(_|CUDA_|NDEBUG)\w*(=\w*)?$)")
_TAKES_ANY_WORD = re.compile(r"(-Xcompiler|--compiler-options|-Xlinker|--linker-options|-x)(?:\s+(.*))?")
_COMPILERS_VARIABLES = (
    "CPATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN",
)  # fmt: skip
_DEVICE_LAMBDA = re.compile(r"\]\s*(__host__\s*)?__device__|extended-lambda")
_OURS = re.compile(r"-arch=.*|-x=cu|-G|--device-debug|--?run|-lcudart(_static)?|-lnvToolsExt")


@dataclass(frozen=True)
class Unit:
    """A file that is compiled."""

    name: str
    text: str  # with a `#line` that names the user's own, and with its headers named by their full paths

    @property
    def has_kernels(self) -> bool:
        return self.name.endswith(".cu")


@dataclass(frozen=True)
class Inputs:
    units: tuple[Unit, ...]
    sources: tuple[Source, ...]  # the user's texts, headers included
    flags: tuple[str, ...]
    # nvcc hands its -D and -I to a shell, and splits them at commas. So they go in a header and in CPATH instead.
    defines: Mapping[str, str]
    include_dirs: tuple[str, ...]
    linked: tuple[str, ...]  # objects and archives
    surroundings: object  # what else decides which files the build reads

    @property
    def relocatable(self) -> bool:
        return re.search(r"(-rdc|--relocatable-device-code)[= ]true", " ".join(self.flags)) is not None


def gather(source: Source, options: Options, nvcc: Nvcc) -> Inputs:
    options = replace(options, compiler_options=tuple(_with_values_attached(options.compiler_options)))
    given = user_flags(options)
    words = list(_passed_on(given)) + [flag for flag in options.compiler_options if flag in ("-O2", "-O3")]
    paths = [word for word in words if not word.startswith("-") and word.lower().endswith(_SUFFIXES)]
    files = list(dict.fromkeys(os.path.abspath(path) for path in (*options.files, *paths)))
    flags = [word for word in words if word not in paths and not _MOVED.match(word)]
    defines = [word[2:].partition("=") for word in words if word.startswith("-D") and word not in flags]
    folders = [*values_of("-I", words), *(os.path.dirname(os.path.abspath(path)) for path in options.files)]

    sources = [replace(source, text=clean(source.text))] if source.text.strip() else []
    compiled = sources + [_read(path) for path in files if path.lower().endswith(SOURCE_SUFFIXES)]
    headers = UserHeaders([folder for folder in folders if not nvcc.owns(Path(folder))], has_host_compiler=True)
    units = tuple(_unit(each, headers, is_cell=each in sources, is_cuda="-x=cu" in given) for each in compiled)
    linked = tuple(path for path in files if path.endswith(_LINKED_SUFFIXES))
    # It adds half to the time of a small build, so only those that need it get it.
    texts = (*(each.text for each in compiled), *headers.texts.values(), *options.compiler_options)
    if any(map(_DEVICE_LAMBDA.search, texts)):
        flags.append("--extended-lambda")
    if not headers.complete:  # a macro names a header, so it could not be given its full path
        folders.append(working_directory())
    return Inputs(
        units,
        (*compiled, *(Source(text, path) for path, text in headers.texts.items())),
        tuple(flags),
        {name: value if equals else "1" for name, equals, value in defines},
        tuple(dict.fromkeys(folders)),
        linked,
        ([os.environ.get(name) for name in _COMPILERS_VARIABLES], flags and working_directory()),
    )


def _with_values_attached(options: Sequence[str]) -> Iterator[str]:
    """Else the `-g` of `-Xcompiler -g` would be taken for one of nvcc's own options."""
    words = iter(options)
    for word in words:
        named = _TAKES_ANY_WORD.fullmatch(word.strip())
        yield f"{named[1]}={named[2] or next(words, '')}" if named else word


def _passed_on(flags: Sequence[str]) -> Iterator[str]:
    words = iter(flags)
    for word in words:
        if ours := _OURS_WITH_A_VALUE.fullmatch(word):
            if not ours["value"]:
                next(words, None)
        elif split := re.fullmatch(r"(-l|--library|-L|--library-path)(?:[= ]+(.*))?", word):
            yield ("-L" if split[1] in ("-L", "--library-path") else "-l") + (split[2] or next(words, ""))
        elif re.match(r"-[-\w]+ ", word) and not word.startswith(("-D", "-I")):
            yield from word.split(maxsplit=1)  # `-X "-ccbin g++"`
        elif not _OURS.fullmatch(word):
            yield word


def _read(path: str) -> Source:
    try:
        return Source(clean(Path(path).read_text(encoding="utf-8-sig", errors="replace")), path)
    except OSError as error:
        raise CudaMagicError(compiler_error(Finding(f"{path} cannot be read: {error.strerror}"))) from None


def _unit(source: Source, headers: UserHeaders, *, is_cell: bool, is_cuda: bool) -> Unit:
    name = source.name or CELL_FILE
    folder = working_directory() if is_cell else os.path.dirname(name)
    text = f"{line_directive(source.first_line, source.name)}{headers.pin(source.text, folder)}\n"
    suffix = ".cpp" if name.endswith(".C") else Path(name).suffix.lower()  # nvcc knows only the small letters
    return Unit(CELL_FILE if is_cell else f"unit{'.cu' if is_cuda else suffix}", text)
