"""The warning for a grid that leaves part of the data without a thread."""

import re
from collections.abc import Iterator
from dataclasses import replace

from cudamagic.checks import shapes, wording
from cudamagic.checks.coverage.accesses import Analysis
from cudamagic.checks.coverage.polynomials import ARGUMENT, INDICES
from cudamagic.checks.coverage.reach import Guard, Shortfall
from cudamagic.devices.device import Device
from cudamagic.diagnostics import Finding, rule
from cudamagic.model.launch import Configuration, Dim3
from cudamagic.rounding import ceil_div

NAME = re.compile(r"[^\W\d][\w.]*")
CEIL_OF_INTEGERS = re.compile(r"\bceilf?\s*\(\s*([\w.]+)\s*/\s*([^\W\d][\w.]*|\d+)\s*\)")


@rule("grid-too-small", "warning")
def grid_covers_data(
    configuration: Configuration, device: Device, shortfall: Shortfall, analysis: Analysis
) -> Iterator[Finding]:
    """The kernel compares its index with a size, and the grid ends before that size, so some elements get no thread.

    The usual causes are a division that rounds down, `ceil` of a division that has already rounded down, and a grid
    of (rows, columns) where x runs along the columns. CUDA reports nothing, and the elements keep their old values.

    The size is read from the kernel's own guard, such as `if (i < n)`. Nothing is said of a grid-stride loop, of an
    index that starts at an offset given as an argument, or if another launch or a copy in the cell does the rest.

    Setup:
        n = 1000
        x = np.zeros(n, "f4")

    Wrong:
        %%cuda_launch
        __global__ void fill(float* x, int n) {
            int i = blockIdx.x * blockDim.x + threadIdx.x;
            if (i < n) x[i] = 1;
        }
        fill<<<n / 256, 256>>>(x, n);

    Right:
        %%cuda_launch
        __global__ void fill(float* x, int n) {
            int i = blockIdx.x * blockDim.x + threadIdx.x;
            if (i < n) x[i] = 1;
        }
        fill<<<(n + 255) / 256, 256>>>(x, n);
    """
    site = configuration.site
    short = [guard for guard in shortfall.guards if guard.reached < guard.size]
    if crowded := next((guard for guard in short if guard.overlap >= guard.step), None):
        advice = (
            f"the index goes up by only {crowded.step} from one block to the next, so blocks repeat each other's "
            f"elements; use {wording.GLOBAL_INDEX.format(wording.AXES[crowded.axis])}"
        )
        written, value = site.size or site.grid, configuration.grid
    elif all(guard.by_block for guard in short):
        advice = _along_x(configuration, device, shortfall, analysis)
        advice = advice or _larger_grid(configuration, device, shortfall, analysis)
        written, value = site.size or site.grid, configuration.grid
    else:
        axis = wording.AXES[next(guard.axis for guard in short if not guard.by_block)]
        advice = (
            f"the index is threadIdx.{axis} alone, which every block repeats; to share the elements among blocks, "
            f"use {wording.GLOBAL_INDEX.format(axis)} and launch enough of them"
        )
        written, value = site.block, configuration.block
    guarded = {guard.span: replace(guard.span, label="the kernel's guard") for guard in short if guard.span}
    yield Finding(
        _headline(configuration, shortfall, analysis),
        advice,
        wording.place(written, site, None if site.size else value),
        (*wording.defined_at(written), *guarded.values()),
    )


def _headline(configuration: Configuration, shortfall: Shortfall, analysis: Analysis) -> str:
    guards, missing = shortfall.guards, shortfall.size - shortfall.reached
    names = [_size_name(guard, analysis) for guard in guards]
    names = [f"({name})" if " " in name and len(names) > 1 else name for name in names]
    sizes = " x ".join(str(guard.size) for guard in guards)
    named = f"{' x '.join(names)} = " if all(names) else ""
    reached = " x ".join(str(guard.step * guard.extent + guard.overlap) for guard in guards)
    array = analysis.fields.get(shortfall.array) if isinstance(shortfall.array, int) else None
    return (
        f"no thread reaches {wording.count(missing, 'element')}{f' of {array.name}' if array and array.name else ''}: "
        f"{configuration.kernel.name} has work for {named}{sizes}{' elements' * (not named)}, "
        f"but a grid of {wording.blocks_of_threads(configuration)} covers {reached}"
    )


def _size_name(guard: Guard, analysis: Analysis) -> str:
    """The size in the kernel's words, if it is a parameter or a product of them, give or take a constant."""
    constant = guard.size_expression.constant
    terms = [term for term in guard.size_expression.terms if term[0]]
    if len(terms) != 1 or terms[0][1] != 1:
        return ""
    fields = [analysis.fields.get(atom.offset) if atom.name == ARGUMENT else None for atom in terms[0][0]]
    names = sorted(field.name for field in fields if field and field.name)
    if len(names) < len(fields):
        return ""
    return " * ".join(names) + (f" {'+' if constant > 0 else '-'} {abs(constant)}" if constant else "")


def _along_x(configuration: Configuration, device: Device, shortfall: Shortfall, analysis: Analysis) -> str:
    """The help for a launch with y or z whose kernel has only x: more blocks alone would do each element many times."""
    guard, block = shortfall.guards[0], Dim3(configuration.block.size)
    used = {
        index[-1]
        for access in analysis.accesses
        for index in access.address.sources & INDICES
        if isinstance(index, str)
    }
    is_flat = configuration.grid.size == configuration.grid.x and block == configuration.block
    if is_flat or used != {"x"} or guard.step != configuration.block.x:
        return ""
    if not shapes.allowed(configuration, Dim3(ceil_div(guard.size, block.x)), block, device):
        return ""
    grid = _rounded_up(configuration, guard._replace(step=block.x), analysis)
    cause = "the kernel's index has only x, so the threads along y and z repeat the same elements"
    return f"{cause}: write {wording.launch(configuration, grid, block)}"


def _larger_grid(configuration: Configuration, device: Device, shortfall: Shortfall, analysis: Analysis) -> str:
    site = configuration.site
    blocks, texts = list(configuration.grid), list(map(str, configuration.grid))
    guards = [guard for guard in shortfall.guards if guard.by_block]
    for guard in guards:
        blocks[guard.axis] = ceil_div(guard.size, guard.step)
        texts[guard.axis] = _rounded_up(configuration, guard, analysis)
    grid = shapes.whole_clusters(Dim3(*blocks), shapes.cluster_of(configuration))
    if not shapes.allowed(configuration, grid, configuration.block, device):
        axis = wording.AXES[next(guard.axis for guard in guards if guard.reached < guard.size)]
        loop = wording.STRIDE_LOOP.format(axis)
        return f"no grid here is large enough, so cover the data with a grid-stride loop:\n{loop}"
    if site.size and all(guard.step == configuration.block[guard.axis] for guard in guards):
        sizes = {guard.axis: guard.size for guard in guards}
        size = Dim3(*(sizes.get(axis, grid[axis] * configuration.block[axis]) for axis in range(3)))
        fix = f"{'--size ' if site.style == 'flags' else 'size='}{wording.literal(size, site)}"
    elif grid == tuple(blocks):
        rank = max(len(grid.axes), guards[-1].axis + 1)
        fix = wording.launch(configuration, wording.literal(tuple(texts[:rank]), site))
    else:
        fix = wording.launch(configuration, grid)
    return f"{_cause(configuration, shortfall)}: write {fix}"


def _rounded_up(configuration: Configuration, guard: Guard, analysis: Analysis) -> str:
    """The blocks that `guard` needs, in terms of the user's own argument where that can be told."""
    site = configuration.site
    arguments = zip(configuration.kernel.parameters, site.arguments, strict=False)
    texts = {parameter.name: written.text for parameter, written in arguments if re.fullmatch(r"[\w.]+", written.text)}
    name = _size_name(guard, analysis)
    is_written = name and texts.keys() >= set(NAME.findall(name))
    size = NAME.sub(lambda parameter: texts[parameter[0]], name) if is_written else str(guard.size)
    return size if guard.step == 1 else wording.rounded_up(size, str(guard.step), site)


def _cause(configuration: Configuration, shortfall: Shortfall) -> str:
    site = configuration.site
    if shortfall.exchanged:
        return (
            "x and y look exchanged; x comes first, and usually counts columns, while a NumPy shape is (rows, columns)"
        )
    flat = [guard.axis for guard in shortfall.guards if guard.axis and guard.step * guard.extent == 1 < guard.size]
    if flat:
        return f"the kernel has an index along {wording.AXES[flat[0]]} too, where the launch has only one thread"
    if any(guard.size - guard.reached >= guard.step for guard in shortfall.guards) or site.size:
        return "cover the whole size"
    ceil = CEIL_OF_INTEGERS.search(site.grid.definition or site.grid.text)
    if ceil and wording.in_cpp(site):
        return f"{ceil[1]} / {ceil[2]} divides integers, so it has rounded down before ceil sees it"
    return "round the number of blocks up, not down"
