"""The rules that only a Numba kernel can break."""

from collections.abc import Iterator

from cudamagic.diagnostics import Diagnostic, Finding, Span, also, rule
from cudamagic.model.launch import Written


@rule("numba-unavailable")
def unavailable(cause: str, remedy: str) -> Iterator[Finding]:
    """Numba cannot compile any kernel in this environment, so the fault is not in yours.

    The usual causes are a numba-cuda that is older than NumPy, and Numba's simulator being switched on. Kernels of
    numba-cuda-mlir are refused too. Kernels in CUDA C++ do not need Numba's CUDA support, and still work.
    """
    yield Finding(f"Numba cannot compile kernels here: {cause}", remedy)


@also("numba-unavailable")
def mlir_unsupported() -> Iterator[Finding]:
    yield Finding(
        "cudamagic runs the kernels of numba.cuda, and not those of numba-cuda-mlir",
        "write `from numba import cuda` in place of `from numba_cuda_mlir import cuda`, and define the kernel again",
    )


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


def fractional_size(role: str, size: float) -> list[Diagnostic]:
    message = f"the {role} size holds the float {size}, and Numba takes only integers"
    return _launch(message, "divide with //, or round up with math.ceil", None)


def not_a_stream(given: object) -> list[Diagnostic]:
    message = f"the third value in a launch's brackets is a stream, but it is {given!r}"
    return _launch(message, "the shared bytes come fourth: kernel[grid, block, 0, shared_bytes]", None)


@rule("partly-written", "warning")
def partly_written(shape: tuple[int, ...], kernel: str) -> Iterator[Finding]:
    """After `%cuda_enable numba` on a GPU, kernels write device arrays in place, so Stop can leave one half written.

    The next use of such an array says so. NumPy arrays, and all arrays on the CPU engine, stay as they were.
    """
    yield Finding(
        f"this device array of shape {shape} was being written when {kernel} was stopped, so its values are lost",
        "fill it again, or run the cell that made it",
    )


def not_jitted(name: str) -> list[Diagnostic]:
    return _launch(f"{name} is a Python function, not a kernel", "put @cuda.jit above it: from numba import cuda", None)


def bad_argument(written: Written, problem: str, remedy: str = "") -> list[Diagnostic]:
    remedy = remedy or "a Numba kernel takes arrays, numbers, and tuples of them"
    return _launch(f"{written.text} cannot be passed: it {problem}", remedy, written.span)


@also("out-of-bounds")
def outside_axis(message: str, remedy: str, span: Span | None) -> Iterator[Finding]:
    """An index is too large for its axis. Unchecked, it would reach into the next row, or past the end of a view."""
    yield Finding(message, remedy, span)
