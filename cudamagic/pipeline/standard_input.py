"""What a whole program reads: the value of `--stdin`, or lines that the user types."""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping
from numbers import Real
from pathlib import Path
from typing import Any

from cudamagic.arguments import expressions
from cudamagic.arguments.argument_rules import describe
from cudamagic.diagnostics import CudaMagicError
from cudamagic.frontends.program.program import Program
from cudamagic.model.options import INHERITED_INPUT, Expression
from cudamagic.system import memory_file

_READERS = re.compile(rb"\0(stdin|_ZSt3cin|_ZSt4wcin|(__isoc\d+_)?v?w?scanf|getw?char(_unlocked)?|(__)?read(_chk)?)\0")


def may_read(program: Program) -> bool:
    """Whether it links a name through which standard input is read. Others are spared the watch for it."""
    return _READERS.search(program.library) is not None or b"/dev/stdin" in program.library


def contents(given: Any, namespace: Mapping[str, Any]) -> Any:
    """None, `INHERITED_INPUT`, bytes or a path. Raises `CudaMagicError`."""
    if given is None or given is INHERITED_INPUT:
        return given
    try:
        value = expressions.evaluate("stdin", given, namespace)
    except CudaMagicError:  # `--stdin data/a.txt` is no Python
        if not (os.path.exists(given.text) or _names_a_file(given.text)):
            raise _refusal(given, "is neither the name of a file nor Python that gives text") from None
        value = Path(given.text)
    if isinstance(value, os.PathLike) or _names_a_file(value):
        return Path(value).expanduser()
    if isinstance(given, Expression) and callable(value) and _names_a_file(given.text):  # `--stdin input`
        return Path(given.text)
    if isinstance(value, str):
        return value.encode(errors="surrogateescape")
    if isinstance(value, bytes | bytearray):
        return bytes(value)
    if isinstance(value, Real) and isinstance(given, Expression):  # the keyword's number could mean a descriptor
        return f"{value}\n".encode()
    raise _refusal(given, f"is {describe(value)}, where text, bytes or a path is needed")


@contextlib.contextmanager
def opened(value: Any, given: Any) -> Iterator[int | None]:
    """A descriptor for what `contents` returned. A file, unlike a pipe, takes any amount without a reader."""
    if value is None or value is INHERITED_INPUT:
        yield None if value is None else 0
        return
    try:
        file = value.open("rb") if isinstance(value, Path) else os.fdopen(memory_file(), "w+b")
    except OSError as error:
        raise _refusal(given, f"cannot be read: {error}") from None
    with file:
        if isinstance(value, bytes):
            file.write(value)
            file.seek(0)
        yield file.fileno()


def _names_a_file(value: object) -> bool:
    return isinstance(value, str) and "\n" not in value and os.path.isfile(os.path.expanduser(value))


def _refusal(given: Any, problem: str) -> CudaMagicError:
    remedy = 'for example, --stdin "3 4\\n" or --stdin numbers.txt'
    return CudaMagicError(expressions.bad_expression("stdin", given, problem, remedy))
