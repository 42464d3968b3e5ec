"""Tab: flags and their values on a magic's line, and CUDA's and the notebook's names in CUDA code."""

import numbers
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from IPython.core.completer import Completion

from cudamagic.cell.tokens import COMMENT, LITERAL, lex
from cudamagic.flags.table import Flag, Kind
from cudamagic.magics import glossary
from cudamagic.magics.cursor import Cursor
from cudamagic.magics.notebook import Notebook

Choices = dict[str, str]
"""Each name, with the kind that the editor shows beside it."""

_PYTHON_VALUES = (Kind.EXPRESSION, Kind.LITERAL, Kind.ARGUMENTS, Kind.ASSIGNMENT)
_ARRAY_MEMBERS = ("size", "shape", "nbytes")


def complete(notebook: Notebook, cursor: Cursor, offset: int, python: Callable[..., Any]) -> Iterator[Completion]:
    """`offset` is the cursor's, in its cell. `python(text, offset)` is IPython's own completion."""
    flag, value = (None, "") if cursor.is_in_body else cursor.open_flag()
    word = _ending(r"\w*", cursor.before)
    if cursor.is_in_body:
        choices = _in_code(notebook, cursor, word)
    elif dashed := _ending(r"(?<!\S)-[\w-]*", cursor.before):
        word, choices = dashed, dict.fromkeys(cursor.flags, "param")
    elif flag and (flag.kind is Kind.PATH or (flag.kind in _PYTHON_VALUES and re.search(r"\.\w*$", value))):
        text = _ending(r"\S*" if flag.kind is Kind.PATH else r"[\w.]*", value)
        start = offset - len(text)
        for each in python(text, len(text)):
            if flag.kind is not Kind.PATH or each.type == "path":
                yield Completion(start + each.start, start + each.end, each.text, type=each.type)
        return
    else:
        word = word if flag and flag.kind in _PYTHON_VALUES else _ending(r"[\w:-]*", cursor.before)
        choices = _on_the_line(notebook, cursor, flag, word)
    for name, kind in choices.items():
        if name.startswith(word):
            yield Completion(offset - len(word), offset, name, type=kind)


def _ending(pattern: str, text: str) -> str:
    found = re.search(rf"{pattern}\Z", text.rpartition("\n")[2])
    return found[0] if found else ""


def _on_the_line(notebook: Notebook, cursor: Cursor, flag: Flag | None, word: str) -> Choices:
    subject = flag.name if flag else cursor.magic
    if subject in ("--device", "%cuda_device"):
        from cudamagic.devices.models import MODELS

        return _all([f"cpu:{name}" for name in MODELS] if ":" in word else ["gpu", "cpu", *MODELS], "value")
    if subject in ("--allow", "--raises", "%cuda_explain"):
        from cudamagic import explain

        return _all(
            (code for code, page in explain.rules().items() if subject != "--allow" or page.can_be_allowed), "value"
        )
    if flag:
        variables = _variables(notebook.shell.user_ns)
        return variables if flag.kind in (*_PYTHON_VALUES, Kind.NAMES) else {}
    if subject == "%cuda_enable":
        return _all(["off", *cursor.flags] if cursor.before.removesuffix(word).strip() else ["numba", "nvcc"], "value")
    if subject == "%cuda_launch" and "<<<" in cursor.before:
        return _in_code(notebook, cursor, _ending(r"\w*", word))
    kernels = [*re.findall(r"__global__\s+void\s+(\w+)\s*\(", cursor.after), *notebook.defined_names(helpers=False)]
    return _all(kernels if subject.endswith("launch") else (), "function") | _all(cursor.flags, "param")


def _in_code(notebook: Notebook, cursor: Cursor, word: str) -> Choices:
    before = cursor.before.removesuffix(word)
    last = [*re.finditer(rf'{COMMENT}|{LITERAL}|"[^"\n]*\Z', before + " ", re.DOTALL)][-1:]
    if last and last[0].end() > len(before):  # it is in a comment or a string
        return {}
    variables = _variables(notebook.shell.user_ns)
    tokens = list(lex(before + " " + re.sub(r"^\w+", "", cursor.after)))
    names = [
        (token.text, earlier.text in (".", "->"))
        for earlier, token in zip([*tokens[-1:], *tokens], tokens, strict=False)
        if token.kind == "name"
    ]
    if owner := re.search(r"(\w*)(?:\.|->)\Z", before[-200:]):
        if owner[1] in ("threadIdx", "blockIdx", "blockDim", "gridDim"):
            return _all("xyz", "property")
        if variables.get(owner[1]) == "array":
            return _all(_ARRAY_MEMBERS, "property")
        return _all([*(name for name, is_member in names if is_member), *"xyzw"], "property")
    built_in = {name: "function" if "(" in entry.signature else "keyword" for name, entry in glossary.entries().items()}
    own = _all((name for name, is_member in names if not is_member), "variable")
    return own | variables | _all(notebook.defined_names(helpers=True), "function") | built_in


def _all(names: Iterable[str], kind: str) -> Choices:
    return dict.fromkeys(names, kind)


def _variables(namespace: Mapping[str, object]) -> Choices:
    """The notebook's arrays and numbers. Only types are asked, since reading a value's attribute could run code."""
    protocols = ("__array_interface__", "__cuda_array_interface__", "__dlpack__")
    found = {}
    for name, value in namespace.items():
        is_number = issubclass(type(value), numbers.Number)
        if not name.startswith("_") and (is_number or any(hasattr(type(value), each) for each in protocols)):
            found[name] = "number" if is_number else "array"
    return found
