"""The files that `%%cuda_group_save` keeps, in a temporary folder for each group."""

import functools
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from cudamagic.children import TemporaryFolder
from cudamagic.diagnostics import Finding, refuse, rule
from cudamagic.model.source import SOURCE_SUFFIXES, Source

SHARED = "shared"
SRC = "src"
"""Where `%%cuda --name` saves, in the working directory. Notebooks name this folder in their own nvcc lines."""
_HEADERS = (".h", ".cuh", ".hpp")
_PLAIN_NAME = re.compile(r"\w[\w .+-]{0,60}")


@rule("bad-group")
def bad_group(message: str, help: str) -> Iterator[Finding]:
    """A group is the files that `%%cuda_group_save -n NAME -g GROUP` saved and `%cuda_group_run -g GROUP` builds.

    Names are plain, with no folder. A group needs a source file, and lasts until the notebook's kernel restarts.
    """
    yield Finding(message, help)


class Groups:
    @functools.cached_property
    def _root(self) -> TemporaryFolder:
        return TemporaryFolder()

    def save(self, group: str, name: str, source: Source) -> None:
        # Blank lines stand for the magic's, so that a diagnostic's line is the editor's.
        _save(self._folder(group), name, "\n" * (source.first_line - 1) + source.text)

    def delete(self, group: str) -> None:
        shutil.rmtree(self._folder(group), ignore_errors=True)

    def folders(self, group: str | None) -> list[str]:
        """Where a build of `group` finds its headers."""
        names = dict.fromkeys(name for name in (group, SHARED) if name and _PLAIN_NAME.fullmatch(name))
        return [str(folder) for folder in map(self._folder, names) if folder.is_dir()]

    def sources(self, group: str | None) -> list[str]:
        """What a build of `group` compiles; for None, what joins a cell's own program."""
        if group is not None and not _sources_in(self._folder(group)):
            known = ", ".join(sorted(folder.name for folder in Path(self._root.name).iterdir())) or "none"
            help = f"save one with %%cuda_group_save -n main.cu -g {group}; the groups so far: {known}"
            refuse(bad_group(f"the group {group} has no source file", help))
        return [path for folder in self.folders(group) for path in _sources_in(Path(folder))]

    def _folder(self, group: str) -> Path:
        return Path(self._root.name, _plain(group))


def save_in_src(name: str, text: str) -> None:
    _save(Path(SRC), name, text)


def sources_in_src() -> list[str]:
    if not (found := _sources_in(Path(SRC))):
        refuse(bad_group(f"the folder {SRC} has no source file", "save one with %%cuda --name main.cu"))
    return found


def _save(folder: Path, name: str, text: str) -> None:
    if not name.endswith(SOURCE_SUFFIXES + _HEADERS):
        refuse(bad_group(f"{name} is neither a source file nor a header", f"name it {name}.cu or {name}.h"))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / _plain(name)).write_text(text, encoding="utf-8", errors="replace")
    except OSError as error:
        refuse(bad_group(f"{name} cannot be saved in {folder}: {error.strerror}", "check that it can be written"))


def _plain(name: str) -> str:
    if not _PLAIN_NAME.fullmatch(name):
        refuse(bad_group(f"{name!r} cannot name a group or one of its files", "use letters, digits, _, - and ."))
    return name


def _sources_in(folder: Path) -> list[str]:
    return sorted(str(path) for path in folder.glob("*") if path.suffix in SOURCE_SUFFIXES)
