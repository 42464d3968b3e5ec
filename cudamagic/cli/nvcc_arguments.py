"""Reads a command line of nvcc's, and remembers what each object file was compiled from."""

import hashlib
import os
import pickle
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from cudamagic.compiler.cache import DiskCache
from cudamagic.model.source import SOURCE_SUFFIXES

# Those that may have their value in the next word. nvcc takes a long name after one hyphen or two.
_TAKES_VALUE = re.compile(
    r"--?(o|output-file|odir|output-directory|I|include-path|isystem|system-include|include|pre-include|D|define-macro"
    r"|U|undefine-macro|l|library|L|library-path|x|std|arch|gpu-architecture|code|gpu-code|gencode|generate-code|ccbin"
    r"|compiler-bindir|X[a-z]+|[a-z]+-options|maxrregcount|rdc|relocatable-device-code|cudart|default-stream|fmad|ftz"
    r"|prec-div|prec-sqrt|Werror|diag-\w+|t|threads|optimize|MF|MT|keep-dir|run-args|optf|options-file)"
)
_MAKES_OBJECTS = {"c", "compile", "dc", "device-c", "dw", "device-w"}
_LINKS_DEVICE_CODE = {"dlink", "device-link"}
_MAKES_NO_PROGRAM = {
    *_MAKES_OBJECTS, *_LINKS_DEVICE_CODE, "ptx", "cubin", "fatbin", "cuda", "optix-ir", "ltoir", "E", "preprocess", "M",
    "MM", "generate-dependencies", "generate-nonsystem-dependencies", "lib", "shared", "V", "version", "h", "help",
    "dryrun", "list-gpu-arch", "list-gpu-code", "arch-ls", "code-ls",
}  # fmt: skip
_ONLY_ABOUT_FILES = {"o", "output-file", "run", "run-args", "MD", "MMD", "MP", "MF", "MT", "keep", "keep-dir"}
_FOLDERS = {"I", "include-path", "isystem", "system-include", "L", "library-path"}

_objects = DiskCache("objects", max_bytes=16 << 20)


class Option(NamedTuple):
    name: str  # without its hyphens
    value: str | None
    words: tuple[str, ...]


class Command(NamedTuple):
    options: tuple[Option, ...]
    files: tuple[str, ...]

    def has(self, *names: str) -> bool:
        return any(option.name in names for option in self.options)

    def value(self, *names: str) -> str | None:
        return next((option.value for option in reversed(self.options) if option.name in names), None)

    @property
    def output(self) -> str | None:
        return self.value("o", "output-file")

    @property
    def makes_a_program(self) -> bool:
        return bool(self.files) and not self.has(*_MAKES_NO_PROGRAM)

    @property
    def sources(self) -> list[str]:
        return [path for path in self.files if path.lower().endswith(SOURCE_SUFFIXES)]

    @property
    def compiler_options(self) -> list[str]:
        kept = (option for option in dict.fromkeys(self.options) if option.name not in _ONLY_ABOUT_FILES)
        return [word for option in kept for word in option.words]

    @property
    def macros(self) -> frozenset[str | None]:
        return frozenset(option.value for option in self.options if option.name in ("D", "define-macro"))


def read(arguments: Sequence[str]) -> Command:
    """Folders are made absolute, since an object may be linked from another one."""
    options, files, words = [], [], iter(arguments)
    for word in words:
        if not word.startswith("-"):
            files.append(word)
            continue
        flag, equals, attached = word.partition("=")
        value: str | None
        if _TAKES_VALUE.fullmatch(flag):
            value = attached if equals else next(words, "")
        elif re.match(r"-[IDL].", word):
            flag, value = word[:2], word[2:]
        else:
            options.append(Option(flag.lstrip("-"), attached or None, (word,)))
            continue
        name = flag.lstrip("-")
        if name in _FOLDERS:
            value = ",".join(map(os.path.abspath, value.split(",")))
        options.append(Option(name, value, (f"{flag}{'' if name in ('I', 'D', 'L', 'l') else '='}{value}",)))
    return Command(tuple(options), tuple(files))


class _Origin(NamedTuple):
    command: Command  # that would compile the same source as part of a program
    digests: tuple[str, ...]  # of its files


def remember_objects(command: Command) -> None:
    """To be called once the real nvcc has carried out `command`."""
    for path, origin in _origins(command):
        if key := _digest(path):
            _objects.put(key, pickle.dumps(_Origin(origin, tuple(map(_digest, origin.files)))))


def _origins(command: Command) -> Iterator[tuple[str, Command]]:
    if command.has(*_LINKS_DEVICE_CODE):  # our own build does that step again
        yield command.output or "a_dlink.o", Command((), ())
    elif command.has(*_MAKES_OBJECTS):
        options = tuple(option for option in command.options if option.name not in _MAKES_OBJECTS)
        options += read(["-rdc=true"]).options * command.has("dc", "device-c")
        for path in command.sources:
            yield command.output or f"{Path(path).stem}.o", Command(options, (os.path.abspath(path),))


def from_sources(command: Command) -> Command | None:
    """With each object in its place replaced by its source, where that is known and has not changed.

    None if the sources were compiled with different macros, since a checked program is built with one set.
    """
    parts = [Command(command.options, tuple(command.sources))] * bool(command.sources)
    others = []
    for path in (each for each in command.files if each not in command.sources):
        stored = _objects.get(key) if path.endswith(".o") and (key := _digest(path)) else None
        origin: _Origin | None = pickle.loads(stored) if stored else None
        if origin and origin.digests == tuple(map(_digest, origin.command.files)):
            parts += [origin.command] * bool(origin.command.files)
        else:
            others.append(path)
    if len({part.macros for part in parts}) > 1:
        return None
    own = (option for option in command.options if command.sources or option.name not in ("D", "define-macro"))
    options = (*(option for part in parts for option in part.options if option.name not in _ONLY_ABOUT_FILES), *own)
    return Command(options, (*(path for part in parts for path in part.files), *others))


def _digest(path: str) -> str:
    try:
        return hashlib.sha256(Path(path).read_bytes()).hexdigest()
    except OSError:
        return ""
