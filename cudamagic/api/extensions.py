"""PyTorch extensions: `load_inline`, and the functions that it returns."""

import os
import re
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from types import ModuleType
from typing import Any

from cudamagic import cell
from cudamagic.api import operators
from cudamagic.api.cells import execute, stop_if_interrupted
from cudamagic.api.dynamo import untraced
from cudamagic.api.keywords import TEXTS, checked, options_from
from cudamagic.api.verdict import warn
from cudamagic.cell import unused
from cudamagic.diagnostics import CudaMagicError, errors, refuse
from cudamagic.frontends.statements.history import History
from cudamagic.frontends.statements.pytorch.headers import is_used
from cudamagic.frontends.statements.pytorch.invocation import INVOCATION, STATEMENT, Invocation
from cudamagic.model.options import Options, bad_flag
from cudamagic.model.source import Source

Texts = str | Sequence[str] | None

# The options of nvcc and of g++ that change what the code means. The rest concern speed, warnings or linking.
# No standard before C++17 is passed on, since PyTorch's API needs that.
_WITH_VALUE = re.compile(r"-[DUI]|--?(arch|gpu-architecture|gencode|generate-code|maxrregcount|ftz|fmad|prec-\w+)")
_SWITCH = re.compile(r"--?use_fast_math|-[DUI].+|--?std=c\+\+2\d")
_PASSED_ON = ("-Xcompiler", "-Xptxas", "-Xlinker", "--compiler-options", "--ptxas-options")


class ExtensionError(CudaMagicError, RuntimeError):
    """Code that was written for PyTorch catches `RuntimeError`."""


@untraced
def load_inline(
    name: str,
    cpp_sources: Texts,
    cuda_sources: Texts = None,
    sycl_sources: Texts = None,
    functions: Texts | Mapping[str, str] = None,
    extra_cflags: Texts = None,
    extra_cuda_cflags: Texts = None,
    extra_sycl_cflags: Texts = None,
    extra_ldflags: Texts = None,
    extra_include_paths: Texts = None,
    build_directory: str | os.PathLike[str] | None = None,
    verbose: bool = False,
    with_cuda: bool | None = None,
    with_sycl: bool | None = None,
    is_python_module: bool = True,
    with_pytorch_error_handling: bool = True,
    keep_intermediates: bool = True,
    use_pch: bool = False,
    no_implicit_headers: bool = False,
    **flags: Any,
) -> ModuleType:
    """Do what `torch.utils.cpp_extension.load_inline` does, with no C++ compiler, and with every launch checked.

    The arguments about building and linking have no effect. The keywords of `run`, such as `device`, apply to every
    call. A mistake raises `CudaMagicError`, here or in a call.
    """
    if sycl_sources:
        refuse(bad_flag("sycl_sources is given, but cudamagic runs only CUDA"))
    options = options_from(flags)
    given = [
        word
        for each in (*_texts("extra_cflags", extra_cflags), *_texts("extra_cuda_cflags", extra_cuda_cflags))
        for word in shlex.split(each)
    ]
    options = replace(
        options,
        compiler_options=(*_meaningful(given), *options.compiler_options),
        include_dirs=(*_texts("extra_include_paths", extra_include_paths), *options.include_dirs),
    )
    cuda, cpp = ("\n".join(_texts(*each)) for each in (("cuda_sources", cuda_sources), ("cpp_sources", cpp_sources)))
    exported = functions if isinstance(functions, Mapping) else {each: each for each in _texts("functions", functions)}
    extension = Extension(Source(_as_one_file(cuda, cpp, options)), exported, options, History(), str(name))
    module = ModuleType(str(name))
    vars(module).update(extension.load())
    return module


class Extension:
    """The `exported` functions of a source, with their docstrings; or else those of its own `PYBIND11_MODULE`."""

    def __init__(
        self, source: Source, exported: Mapping[str, str], options: Options, history: History, name: str = ""
    ) -> None:
        self._source, self._exported, self._history = source, exported, history
        self._options = replace(options, quiet=not (options.profile or options.map or options.trace))
        binding = " ".join(f'm.def("{each}", {each});' for each in exported)
        parts = cell.split(source, options.defines, options.include_dirs)
        modules = [item.extent for item in parts.definitions if "PYBIND11_MODULE" in item.names]
        text = parts.source.text
        if exported or not modules:
            text = unused.blanked(text, modules, parts.directives)
            text += f"\n\nPYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {{ {binding} }}"
        text, statements = operators.as_functions(parts, text, name)
        self._cell = replace(source, text=f"{text}\n\n{STATEMENT} {statements}")

    def load(self) -> dict[str, Callable[..., Any]]:
        """Compiles the source, registers its operators, and returns its functions."""
        found = self._run(Invocation())
        functions = {name: self.function(name, self._exported.get(name, doc)) for name, doc in found.defined.items()}
        if found.schemas:
            operators.register(found.schemas, functions)
        return {name: function for name, function in functions.items() if "::" not in name}

    def function(self, name: str, doc: str) -> Callable[..., Any]:
        @untraced
        def function(*arguments: Any, **keywords: Any) -> Any:
            invocation = self._run(Invocation(name, arguments, keywords))
            for tensor, copy in invocation.copied:
                if not tensor.equal(copy):
                    tensor.detach().copy_(copy)
            return invocation.result

        function.__name__, function.__qualname__, function.__doc__ = name, name, doc
        return function

    def _run(self, invocation: Invocation) -> Invocation:
        options = self._options
        if not invocation.function:  # loading launches nothing
            options = replace(options, quiet=True, profile=False, map=False, trace=None)
        report = stop_if_interrupted(execute(self._cell, {INVOCATION: invocation}, options, history=self._history))
        sys.stdout.write(report.printed)
        if not options.quiet:
            print(replace(report, printed=""), file=sys.stderr)
        if not report.ok:
            error = ExtensionError(errors(report.diagnostics))
            for line in dict.fromkeys(each.line for each in error.diagnostics if each.line and not each.file):
                if text := self._source.line(line):
                    error.add_note(f"line {line}: {text.strip()}")
            raise error
        # The compiler's warnings are given once, when the extension is loaded.
        fresh = (each for each in report.diagnostics if each.code != "compiler-warning" or not invocation.function)
        warn(fresh, self._options, stacklevel=4 if invocation.function else 5)
        return invocation


def functions_of_tensors(parts: cell.Cell) -> list[str]:
    """The cell's host functions that take or return a tensor, and that Python can tell apart by name."""
    functions = [item for item in parts.definitions if item.kind == "function" and item.is_host_function]
    names = [item.qualified_name for item in functions]
    plain = (item for item in functions if not (item.is_template or item.is_member or item.scope))
    of_tensors = (item for item in plain if any(token.text == "Tensor" for token in item.tokens[: item.body]))
    found = [item.qualified_name for item in of_tensors if item.names and names.count(item.qualified_name) == 1]
    return found if found and is_used(parts.definitions + parts.included) else []


def _texts(argument: str, value: Texts) -> tuple[str, ...]:
    texts: tuple[str, ...] = checked(argument, value or (), TEXTS)
    return texts


def _meaningful(words: Iterable[str]) -> Iterator[str]:
    remaining = iter(words)
    for word in remaining:
        option, equals, _ = word.partition("=")
        if word in _PASSED_ON:
            next(remaining, None)
        elif _SWITCH.fullmatch(word):
            yield re.sub("^-use", "--use", word)
        elif _WITH_VALUE.fullmatch(option):
            yield word if equals else f"{word} {next(remaining, '')}"


def _as_one_file(cuda: str, cpp: str, options: Options) -> str:
    """PyTorch compiles the two apart, so both may define the same helper or type. The second one is left out."""
    if not cuda:
        return cpp
    first, second = (cell.split(Source(text), options.defines, options.include_dirs) for text in (cuda, cpp))
    known = {tuple(token.text for token in item.tokens) for item in first.definitions + first.included if item.names}
    repeats = [item.extent for item in second.definitions if tuple(token.text for token in item.tokens) in known]
    return f"{cuda}\n{unused.blanked(second.source.text, repeats, second.directives)}"
