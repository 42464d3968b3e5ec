"""The error for a launch that gives less dynamic shared memory than its threads are certain to use."""

import functools
from collections.abc import Iterator
from dataclasses import replace

from cudamagic.checks import wording
from cudamagic.checks.coverage.accesses import Analysis
from cudamagic.checks.coverage.polynomials import Numbers
from cudamagic.checks.on_chip_storage import declared, dynamic_array, dynamic_element, in_bytes
from cudamagic.diagnostics import Finding, Span, rule
from cudamagic.model.launch import Dim3, Launch
from cudamagic.rounding import ceil_div


@rule("shared-too-small")
def shared_is_enough(launch: Launch, analysis: Analysis) -> Iterator[Finding]:
    """The launch's third value is the size of the `extern __shared__` array in bytes, not in elements.

    The array has no size of its own, so without that value it has 0 bytes. A GPU seldom notices when threads go a
    little past the end, and the mistake can hide for a long time. It is found before the launch if the index follows
    from `threadIdx` and the arguments; the other cases are found as the kernel runs.

    Setup:
        x = np.arange(128, dtype="i4")

    Wrong:
        %%cuda_launch
        __global__ void reverse(int* x) {
            extern __shared__ int held[];
            held[threadIdx.x] = x[threadIdx.x];
            __syncthreads();
            x[threadIdx.x] = held[blockDim.x - 1 - threadIdx.x];
        }
        reverse<<<1, 128, 128>>>(x);

    Right:
        %%cuda_launch
        __global__ void reverse(int* x) {
            extern __shared__ int held[];
            held[threadIdx.x] = x[threadIdx.x];
            __syncthreads();
            x[threadIdx.x] = held[blockDim.x - 1 - threadIdx.x];
        }
        reverse<<<1, 128, 128 * sizeof(int)>>>(x);
    """
    configuration = launch.configuration
    kernel, site, given = configuration.kernel, configuration.site, configuration.shared
    array = dynamic_array(kernel)
    if array is None:
        return
    needed, where = _furthest(analysis, configuration.grid, configuration.block, launch.parameters)
    if needed <= given:
        return
    element = dynamic_element(array)
    elements = ceil_div(needed, element.size)
    if elements <= given and given in (elements, configuration.block.size):
        advice, size = "the size counts bytes, not elements", in_bytes(site.shared.text or str(given), element, site)
    else:
        advice, size = "make room for all of it", in_bytes(str(elements), element, site)
    last = f"{array.name}[{elements - 1}]" if array.name else f"element {elements - 1}"
    yield Finding(
        f"the launch gives {declared(array)} {wording.count(given, 'byte')}"
        f"{wording.origin(site.shared)}, room for {wording.count(given // element.size, 'element')}, "
        f"but {kernel.name} uses it up to {last}, which needs {needed} bytes",
        f"{advice}: write {wording.launch(configuration, shared=size)}",
        wording.place(site.shared, site),
        (*wording.defined_at(site.shared), *([replace(where, label="goes past the end")] if where else [])),
    )


@functools.lru_cache(maxsize=1024)
def _furthest(analysis: Analysis, grid: Dim3, block: Dim3, parameters: bytes) -> tuple[int, Span | None]:
    """How many bytes the first or the last thread of the first block needs, and for which line."""
    threads = (Numbers(grid, block, parameters, thread) for thread in ((0, 0, 0), [n - 1 for n in block]))
    ends = (
        (numbers.of(access.end), access.span)
        for numbers in threads
        for access in analysis.shared
        if all(condition.holds(numbers) for condition in access.conditions)
    )
    return max(ends, key=lambda end: end[0], default=(0, None))
