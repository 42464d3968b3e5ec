"""A cell's flags, which are also the keywords of `cudamagic.run`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from cudamagic.diagnostics import Finding, Span, rule


@dataclass(frozen=True)
class Expression:
    """Python from the magic line. It is evaluated when needed, since `--tune` changes the names it sees."""

    text: str
    span: Span | None = None


SWITCH_KEYWORDS = ("device", "timeout", "fast_math", "sanitize", "allow", "map", "profile")
"""The options that `%cuda_enable` takes, since they make sense for every launch alike."""

INHERITED_INPUT = object()
"""As `Options.stdin`: the program reads the standard input of this process. Only the command sets it."""


@dataclass(frozen=True)
class Options:
    """Each `Any`, the mappings' values included, is a value or an `Expression` for one."""

    kernel: str | None = None
    grid: Any = None
    block: Any = None
    shared: Any = None
    args: Any = None
    cluster: Any = None
    cooperative: bool = False
    size: Any = None

    device: str | None = None
    check_only: bool = False
    timeout: float | None = None

    defines: Mapping[str, object] = field(default_factory=dict)
    include_dirs: Sequence[str] = ()
    std: str | None = None
    fast_math: bool = False
    compiler_options: Sequence[str] = ()
    defaulted: frozenset[str] = frozenset()  # the macros, and "--std", whose values come from %config
    files: Sequence[str] = ()  # paths of further source files, built into a whole program
    stdin: Any = None

    sanitize: bool | None = None
    allow: Sequence[str] = ()
    raises: str | None = None

    show: Sequence[str] | None = None
    map: bool = False
    profile: bool = False
    trace: Any = None  # a (block, thread) pair, or a list of them
    why: Any = None
    ptx: bool = False
    sass: bool = False
    quiet: bool = False

    expect: Mapping[str, Any] = field(default_factory=dict)
    rtol: float | None = None
    atol: float | None = None
    bench: bool = False
    vs: Any = None
    tune: Mapping[str, Any] = field(default_factory=dict)
    sweep: Mapping[str, Any] = field(default_factory=dict)
    executor: Any = None

    @property
    def varied(self) -> Mapping[str, Any]:
        """The names that take several values: those of `sweep`, and then those of `tune`."""
        return {**self.sweep, **self.tune}

    def flag_of(self, name: str) -> str:
        """The flag that gives one of the `varied` names its values."""
        return "sweep" if name in self.sweep else "tune"


@rule("bad-flag")
def bad_flag(message: str, help: str = "", span: Span | None = None) -> Iterator[Finding]:
    """A flag, or a keyword of `cudamagic.run`, does not exist, or its value is missing or of the wrong kind.

    `%%cuda_launch?` lists the flags, and Tab completes them. Brackets or quotes keep a value with spaces whole.
    `--allow`, `--raises` and `%cuda_explain` take a code, which is the word in brackets in `error[block-too-large]`.

    Setup:
        x = np.zeros(64, np.float32)

    Wrong:
        %%cuda_launch --grid 2 --blocks 32
        __global__ void fill(float* x) { x[blockIdx.x * blockDim.x + threadIdx.x] = 1; }

    Right:
        %%cuda_launch --grid 2 --block 32
        __global__ void fill(float* x) { x[blockIdx.x * blockDim.x + threadIdx.x] = 1; }
    """
    yield Finding(message, help, span)
