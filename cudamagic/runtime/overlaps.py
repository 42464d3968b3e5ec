"""A copy or a library's call whose result lies on its own input."""

from collections.abc import Iterator

from cudamagic.diagnostics import Finding, Span, rule


@rule("output-overlaps-input", "warning")
def output_overlaps_input(call: str, problem: str, span: Span | None) -> Iterator[Finding]:
    """A GPU writes parts of a copy or a matrix product while it still reads others, so the two must lie apart.

    CUDA leaves the result undefined. Small cases often come out right, and large ones do not.

    Setup:
        x, y = np.arange(100, dtype=np.float32), np.zeros(100, np.float32)
    Wrong:
        %%cuda_launch
        cudaMemcpy(x + 1, x, 99 * sizeof(float), cudaMemcpyDeviceToDevice);
    Right:
        %%cuda_launch
        cudaMemcpy(y + 1, x, 99 * sizeof(float), cudaMemcpyDeviceToDevice);
    """
    yield Finding(f"{call} {problem}, so its result is undefined", "write the result to memory of its own", span)
