"""Host arithmetic that overflowed, whether in launch statements or in a whole program."""

from collections.abc import Iterator

from cudamagic.diagnostics import Finding, Span, rule


@rule("integer-overflow")
def integer_overflow(message: str, span: Span | None, remedy: str = "") -> Iterator[Finding]:
    """An `int` holds at most 2,147,483,647. Past that it wraps round, often to a size that looks legal.

    A Python `int` is a C++ `int` in statements if it fits one, so the product of two can overflow. A whole program is
    held to the same rule. Hashes and seeds may wrap.

    Setup:
        side, x = 70_000, np.zeros(1, np.int32)
    Wrong:
        %%cuda_launch --check-only
        __global__ void touch(int* x) { *x = 1; }
        touch<<<(side * side + 255) / 256, 256>>>(x);
    Right:
        %%cuda_launch --check-only
        __global__ void touch(int* x) { *x = 1; }
        touch<<<((long long)side * side + 255) / 256, 256>>>(x);
    """
    yield Finding(message, remedy or "compute in 64 bits: put (long long) before the first operand", span)
