"""A copy that does not fit, whether launch statements or a whole program asked for it."""

from collections.abc import Iterator

from cudamagic.diagnostics import Finding, Span, rule

_POINTER_BYTES = 8


@rule("copy-out-of-bounds")
def copy_out_of_bounds(
    deed: str, span: Span | None, name: str, offset: int, count: int, size: int, related: tuple[Span, ...] = ()
) -> Iterator[Finding]:
    """`cudaMemset` and `cudaMemcpy` count in bytes, and must stay inside the array.

    The usual cause is a `sizeof` that is wrong, or that one of two calls lacks. In a whole program the host's end of a
    copy is checked too, if it is the start of memory from `malloc`, `new` or a `std::vector`.

    Setup:
        x = np.ones(100, np.float32)
    Wrong:
        %%cuda_launch
        cudaMemset(x, 0, 100 * sizeof(double));
    Right:
        %%cuda_launch
        cudaMemset(x, 0, x.nbytes);
    """
    if not 0 <= offset <= offset + count <= size:
        start = f" from byte {offset}" if offset else ""
        count = count - 2**64 if count >= 2**63 else count
        remedy = f"at most {size - offset} bytes fit" if 0 <= offset < size else "check the pointer's offset"
        if not offset and count in (2 * size, 4 * size, 8 * size, 16 * size) and size:
            remedy = f"that is {count // size} times as many: sizes are in bytes, so check each sizeof; {remedy}"
        if size == _POINTER_BYTES and name.startswith("&"):
            remedy = f"if {name[1:].strip()} is a pointer, remove the & before it; otherwise {remedy}"
        yield Finding(f"{deed} {count} bytes{start} of {name}, which has {size} bytes", remedy, span, related)
