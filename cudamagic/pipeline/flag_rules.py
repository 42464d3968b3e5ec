"""The rules about flags that do not suit each other, or the cell."""

from collections.abc import Iterator, Sequence

from cudamagic.cell import Cell
from cudamagic.diagnostics import Diagnostic, Finding, Span, rule
from cudamagic.model.build import unqualified
from cudamagic.model.options import Expression, Options

LAUNCH_FLAGS = ("grid", "block", "size", "shared", "cluster", "args")


def span_of(given: object) -> Span | None:
    return given.span if isinstance(given, Expression) else None


def launch_flags(options: Options) -> list[str]:
    return [flag for flag in LAUNCH_FLAGS if getattr(options, flag) is not None]


@rule("flag-does-not-apply")
def flag_does_not_apply(message: str, remedy: str, given: object = None) -> Iterator[Finding]:
    """A flag contradicts another, or means nothing for this cell. It is refused, so that it is not silently ignored.

    A launch is given either by flags or in the cell, not both.

    Setup:
        x = np.ones(32, np.float32)
    Wrong:
        %%cuda_launch --grid 1 --block 32
        __global__ void twice(float* x) { x[threadIdx.x] *= 2; }
        twice<<<1, 32>>>(x);
    Right:
        %%cuda_launch
        __global__ void twice(float* x) { x[threadIdx.x] *= 2; }
        twice<<<1, 32>>>(x);
    """
    yield Finding(message, remedy, span_of(given))


def no_launch_flags(options: Options, holds: str, *, but: str = "") -> list[Diagnostic]:
    """For a cell that `holds` launches of its own."""
    flags = [flag for flag in launch_flags(options) if flag != but]
    if not flags:
        return []
    spelt = " and ".join(f"--{flag}" for flag in flags)
    message = f"the cell holds {holds}, so {spelt} would be ignored"
    return flag_does_not_apply(message, f"remove {spelt}: <<<grid, block>>> says it all", getattr(options, flags[0]))


def flags_for_cells_only(options: Options) -> list[Diagnostic]:
    """The first flag that a whole program would ignore."""
    if found := no_launch_flags(options, "a whole program", but="args"):
        return found
    if kernel := options.kernel:
        message = f"the cell is a whole program, whose main decides what runs, so the name {kernel} would be ignored"
        return flag_does_not_apply(message, f"remove {kernel}; the program's own words go after --args")
    if options.cooperative:
        message = "the cell is a whole program, which makes its own launches, so --cooperative would be ignored"
        return flag_does_not_apply(message, "remove it, and launch with cudaLaunchCooperativeKernel")
    remedy = "put the kernels and their launch statements in a cell without main"
    if found := nothing_to_measure(options, "is a whole program", remedy):
        return found
    if flag := "--show" if options.show else "--why" if options.why is not None else "":
        message = f"the cell is a whole program, which has none of the notebook's arrays, so {flag} would be ignored"
        return flag_does_not_apply(message, f"print the values, or {remedy}")
    return []


def kernel_not_launched(options: Options, parts: Cell) -> list[Diagnostic]:
    name = unqualified(options.kernel or "")
    if not name or any(name in item.words for item in parts.statements):
        return []
    message = f"the cell's statements do not launch {name}, so its name before the flags would be ignored"
    return flag_does_not_apply(message, f"remove {options.kernel}, or launch it in the statements")


def passed_arrays(flag: str, named: Sequence[str], passed: Sequence[str]) -> list[Diagnostic]:
    unknown = [name for name in named if name not in passed]
    if not unknown:
        return []
    remedy = f"choose among {', '.join(passed)}" if passed else f"remove {flag}"
    message = f"{flag} names {unknown[0]}, but the cell passes no array of that name from the notebook"
    return flag_does_not_apply(message, remedy)


def measure_flags(options: Options) -> list[str]:
    flags = [flag for flag in ("tune", "sweep", "bench", "expect") if getattr(options, flag)]
    return flags + [flag for flag in ("vs", "executor", "rtol", "atol") if getattr(options, flag) is not None]


def lone_measure_flags(options: Options) -> list[Diagnostic]:
    for name in options.tune.keys() & options.sweep.keys():
        remedy = "keep --sweep if its values are different problems, or --tune if they are ways to solve one"
        return flag_does_not_apply(f"both --tune and --sweep name {name}", remedy, options.sweep[name])
    given = measure_flags(options) + ["tune"] * bool(options.sweep)
    for flag, needed in (("rtol", "expect"), ("atol", "expect"), ("executor", "tune")):
        if flag in given and needed not in given:
            message = f"--{flag} applies to --{needed}, which the cell does not have"
            return flag_does_not_apply(message, f"add --{needed} NAME=EXPR, or remove --{flag}", getattr(options, flag))
    return []


def needs_isolation(options: Options) -> list[Diagnostic]:
    flags = [flag for flag in ("timeout", "sanitize", "profile", "map", "trace", "why") if getattr(options, flag)]
    flags += measure_flags(options)
    remedy = "remove it, or remove isolate=False"
    return flag_does_not_apply(f"{flags[0]} needs the worker process", remedy) if flags else []


def nothing_to_measure(options: Options, because: str, remedy: str) -> list[Diagnostic]:
    flags = measure_flags(options)
    return flag_does_not_apply(f"the cell {because}, so --{flags[0]} would be ignored", remedy) if flags else []


@rule("incomplete-launch")
def incomplete_launch(options: Options) -> Iterator[Finding]:
    """A launch by flags needs `--grid` and `--block` together, or `--size`, from which both are chosen.

    Setup:
        x = np.ones(32, np.float32)
    Wrong:
        %%cuda_launch --block 32
        __global__ void twice(float* x) { x[threadIdx.x] *= 2; }
    Right:
        %%cuda_launch --grid 1 --block 32
        __global__ void twice(float* x) { x[threadIdx.x] *= 2; }
    """
    missing = [f"--{flag}" for flag in ("grid", "block") if getattr(options, flag) is None]
    if missing and options.size is None:
        first = launch_flags(options)[0]
        yield Finding(
            f"the launch has --{first} but no {' or '.join(missing)}",
            f"add {' and '.join(missing)}, or give the problem's size alone, as in --size n",
            span_of(getattr(options, first)),
        )


@rule("nothing-launched", "warning")
def nothing_launched(options: Options) -> Iterator[Finding]:
    """Flags such as `--profile`, `--trace` and `--why` apply to a launch, but a cell without one is only compiled.

    Setup:
        x = np.ones(32, np.float32)
    Wrong:
        %%cuda_launch --profile
        __global__ void twice(float* x) { x[threadIdx.x] *= 2; }
    Right:
        %%cuda_launch --profile --grid 1 --block 32
        __global__ void twice(float* x) { x[threadIdx.x] *= 2; }
    """
    if flags := [flag for flag in ("cooperative", "profile", "map", "trace", "why") if getattr(options, flag)]:
        yield Finding(
            f"nothing is launched here, so --{flags[0]} has no effect",
            "add --grid and --block, or --size n; or give the flag to the cell that makes the launch",
        )


@rule("ambiguous-kernel")
def ambiguous_kernel(kernels: Sequence[str], templates: Sequence[str]) -> Iterator[Finding]:
    """A launch by flags runs one kernel. If the cell has several, name it first on the magic line.

    A template's types are deduced from the arguments. Its other parameters follow its name.

    Setup:
        x = np.ones(32, np.float32)
    Wrong:
        %%cuda_launch --grid 1 --block 32
        template <int FACTOR, typename T> __global__ void scale(T* x) { x[threadIdx.x] *= FACTOR; }
    Right:
        %%cuda_launch scale<2> --grid 1 --block 32
        template <int FACTOR, typename T> __global__ void scale(T* x) { x[threadIdx.x] *= FACTOR; }
    """
    choices = [*kernels, *(f"{name}<...>" for name in templates)]
    if not choices:
        yield Finding("the cell has no kernel to launch", "define one: __global__ void name(...) { ... }")
    elif len(choices) == 1:
        yield Finding(
            f"{templates[0]} is a template, so the launch must say which instance to run",
            f"name it first, with its template arguments, as in %%cuda_launch {templates[0]}<float> ...",
        )
    else:
        yield Finding(
            f"the cell has {len(choices)} kernels: {', '.join(choices)}",
            f"name the one to launch first: %%cuda_launch {choices[0]} ...",
        )


@rule("arguments-not-checked", "note")
def arguments_not_checked(missing: Sequence[str]) -> Iterator[Finding]:
    """`--check-only` can judge a launch's sizes before its arrays exist, but then says nothing of the arguments.

    Wrong:
        %%cuda_launch --check-only --grid 1 --block 32
        __global__ void twice(float* samples) { samples[threadIdx.x] *= 2; }
    Right:
        samples = np.ones(32, np.float32)
        %%cuda_launch --check-only --grid 1 --block 32
        __global__ void twice(float* samples) { samples[threadIdx.x] *= 2; }
    """
    yield Finding(f"the arguments were not checked, since the notebook has no variable named {', '.join(missing)}")


@rule("checked-in-part", "note")
def checked_in_part(span: Span | None) -> Iterator[Finding]:
    """`--check-only` runs no kernel, so it follows the statements only until they need a result.

    Setup:
        x = np.ones(1, np.int32)
    Wrong:
        %%cuda_launch --check-only
        __global__ void twice(int* x) { *x *= 2; }
        int n;
        cudaMemcpy(&n, x, sizeof n, cudaMemcpyDeviceToHost);
        twice<<<1, n>>>(x);
    Right:
        %%cuda_launch --check-only
        __global__ void twice(int* x) { *x *= 2; }
        twice<<<1, 1>>>(x);
    """
    message = "the statements need a result here, so what follows was not checked"
    yield Finding(message, "without --check-only, each launch is checked before it runs", span)
