"""A cell's options as the compiler's."""

import os
import re
from collections.abc import Iterator, Sequence

from cudamagic.model.options import Options

_TAKES_VALUE = {
    "-I": "-I",
    "--include-path": "-I",
    "-D": "-D",
    "--define-macro": "-D",
    "-U": "-U",
    "--undefine-macro": "-U",
    "-arch": "-arch=",
    "--gpu-architecture": "-arch=",
    "-gencode": "-arch=",  # this and the next three are nvcc's; only the architectures that they name are read
    "--generate-code": "-arch=",
    "-code": "-arch=",
    "--gpu-code": "-arch=",
    "-std": "-std=",
    "--std": "-std=",
    "-Xptxas": "--ptxas-options=",
    "--ptxas-options": "--ptxas-options=",
    "-dopt": "-dopt=",
    "--dopt": "-dopt=",
    "-maxrregcount": "-maxrregcount=",
    "--maxrregcount": "-maxrregcount=",
}
# Habits from nvcc that ask for what every build has already. NVRTC would reject some and warn of the others.
# With `-dopt`, the `-G` build would describe no parameters.
_IMPLIED = re.compile(
    r"-O[23]|-g|-dopt=on|-lineinfo|--generate-line-info|--?expt-relaxed-constexpr|--?(expt-)?extended-lambda"
)


def user_flags(options: Options) -> list[str]:
    """Flags that NVRTC and nvcc both take, each in one word, with absolute folders."""
    flags = [_define(name, value) for name, value in options.defines.items()]
    flags += [f"-I{os.fspath(folder)}" for folder in options.include_dirs]
    if options.std:
        flags.append(f"-std=c++{str(options.std).lower().removeprefix('c++')}")
    if options.fast_math:
        flags.append("--use_fast_math")
    flags += [flag for flag in _one_word_each(options.compiler_options) if not _IMPLIED.fullmatch(flag)]
    return [f"-I{os.path.abspath(os.path.expanduser(flag[2:]))}" if flag.startswith("-I") else flag for flag in flags]


def with_values_attached(flags: Sequence[str]) -> list[str]:
    """`--ftz=true` for `--ftz` and `true`, in two words or one. Only for NVRTC: to nvcc, a bare word may be a file."""
    attached: list[str] = []
    for flag in flags:
        if attached and not flag.startswith("-"):
            attached[-1] += f"={flag}"
        else:
            attached.append(re.sub(r"^(--?[a-z][\w-]*)\s+", r"\1=", flag))
    return attached


def assembler_options(flags: Sequence[str]) -> tuple[str, ...]:
    """What the compiler makes of `flags` for ptxas, so that PTX which we assemble again gives the same results."""
    options = []
    for flag in with_values_attached(flags):
        name, _, value = flag.lstrip("-").partition("=")
        if name == "ptxas-options":
            options += re.split(r"[,\s]+", value.strip("\"' "))
        elif name in ("fmad", "maxrregcount"):
            options.append(f"--{name}={value}")
        elif name in ("G", "device-debug"):
            options.append("-O0")
    return tuple(options)


def values_of(prefix: str, flags: Sequence[str]) -> list[str]:
    return [flag.removeprefix(prefix) for flag in flags if flag.startswith(prefix)]


def _define(name: str, value: object) -> str:
    if value is None:
        return f"-D{name}"
    # C++ does not know Python's `True`; NumPy's booleans are spelt the same and are no `bool`.
    text = str(value)
    is_truth = not isinstance(value, str) and text in ("True", "False")
    return f"-D{name}={text.lower() if is_truth else text}"


def _one_word_each(options: Sequence[str]) -> Iterator[str]:
    """One spelling for `-I dir`, `--include-path=dir` and `-I` followed by `dir`."""
    words = iter(options)
    for word in words:
        name, *value = re.split(r"[=\s]+", word.strip(), maxsplit=1)
        if name in _TAKES_VALUE:
            yield _TAKES_VALUE[name] + (value[0] if value else next(words, ""))
        else:
            yield word.strip()
