"""Code that a cell accepts, and that nvcc will refuse."""

from collections.abc import Iterator

from cudamagic.cell.splitter import Cell
from cudamagic.cell.text_rules import device_code
from cudamagic.diagnostics import Finding, rule


@rule("missing-device", "note")
def helpers_are_marked(cell: Cell) -> Iterator[Finding]:
    """A function that a kernel calls must be declared `__device__`. A cell lets that pass, but nvcc does not.

    Wrong:
        %%cuda_launch
        float square(float x) { return x * x; }
        __global__ void squares(float* x) { x[threadIdx.x] = square(threadIdx.x); }
    Right:
        %%cuda_launch
        __host__ __device__ float square(float x) { return x * x; }
        __global__ void squares(float* x) { x[threadIdx.x] = square(threadIdx.x); }
    """
    for caller, item in () if cell.is_program else device_code(cell):
        if not item.spaces and not item.is_member and "constexpr" not in item.words:
            name = next(token for token in item.tokens if token.text == item.names[0])
            yield Finding(
                f"{caller.qualified_name} runs on the device and calls {name.text}, which is not declared __device__; "
                "that works here, but nvcc will refuse it",
                f"put __host__ __device__ before the return type of {name.text}",
                cell.span(name.start, name.end),
            )
