"""The rules that only a Numba kernel can break."""

from collections.abc import Iterator

from cudamagic.diagnostics import Diagnostic, Finding, Span, also, rule
from cudamagic.model.launch import Written


@rule("numba-unavailable")
def unavailable(cause: str, remedy: str) -> Iterator[Finding]:
    """Numba cannot compile any kernel in this environment, so the fault is not in yours.

    The usual causes are a numba-cuda that is older than NumPy, and Numba's simulator being switched on. Kernels in
    CUDA C++ do not need Numba's CUDA support, and still work.
    """
    yield Finding(f"Numba cannot compile kernels here: {cause}", remedy)


@rule("numba-error")
def numba_error(message: str, remedy: str = "", span: Span | None = None) -> Iterator[Finding]:
    """Numba could not compile a `@cuda.jit` function for the types of these arguments.

    A kernel can use only a part of Python: numbers, tuples, arrays, `math`, and other `@cuda.jit` functions.

    Setup:
        from numba import cuda
        x = np.ones(32, np.float32)
    Wrong:
        @cuda.jit
        def twice(x):
            x[cuda.grid(1) / 1] *= 2
        %cuda_launch twice<<<1, 32>>>(x)
    Right:
        @cuda.jit
        def twice(x):
            x[cuda.grid(1) // 1] *= 2
        %cuda_launch twice<<<1, 32>>>(x)
    """
    yield Finding(message, remedy, span)


@rule("numba-launch")
def _launch(message: str, remedy: str, span: Span | None) -> Iterator[Finding]:
    """A Numba kernel is launched alone, as `kernel<<<grid, block>>>(x, y)` or `kernel[grid, block](x, y)`.

    The sizes and the arguments are Python. An argument is an array, a number, or a tuple of those.

    Setup:
        from numba import cuda
        @cuda.jit
        def twice(x):
            x[cuda.grid(1)] *= 2
        x = np.ones(32, np.float32)
    Wrong:
        %cuda_launch twice(x)
    Right:
        %cuda_launch twice<<<1, 32>>>(x)
    """
    yield Finding(message, remedy, span)


def bad_launch(name: str, problem: str, span: Span | None) -> list[Diagnostic]:
    message = f"the launch of the Numba kernel {name} cannot be read: {problem}"
    return _launch(message, f"write %cuda_launch {name}<<<grid, block>>>(arguments)", span)


def not_jitted(name: str) -> list[Diagnostic]:
    return _launch(f"{name} is a Python function, not a kernel", "put @cuda.jit above it: from numba import cuda", None)


def bad_argument(written: Written, problem: str, remedy: str = "") -> list[Diagnostic]:
    remedy = remedy or "a Numba kernel takes arrays, numbers, and tuples of them"
    return _launch(f"{written.text} cannot be passed: it {problem}", remedy, written.span)


@also("out-of-bounds")
def outside_axis(message: str, remedy: str, span: Span | None) -> Iterator[Finding]:
    """An index is too large for its axis. Unchecked, it would reach into the next row."""
    yield Finding(message, remedy, span)
