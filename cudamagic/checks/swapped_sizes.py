"""Telling that a launch has its grid where its block belongs, from the names and from the numbers."""

import re
from collections.abc import Iterator

from cudamagic.checks import shapes, wording
from cudamagic.devices.architectures import WARP_SIZE
from cudamagic.devices.device import Device
from cudamagic.diagnostics import Finding, rule
from cudamagic.model.launch import Configuration, Dim3, Site, Written

# All match a name's words, joined by "_". The first wins: "threadsPerBlocks" is a block, and "threadBlocks" a grid.
THREADS_NAME = re.compile(r"threads$|threads?_?per")
GRID_NAME = re.compile(r"grid|blocks(?!ize)|blks|\bbpg\b|(^|_)(n|num|number|of)_?(block|blk)$|block_?(count|num)")
BLOCK_NAME = re.compile(r"thread|\btpb\b|block|blk")


def _role(written: Written) -> str | None:
    """What the name in this place says that it is, if it is just a name."""
    name = re.fullmatch(r"(?:dim3\s*\(\s*)?(?:\w+\.)*([^\W\d]\w*)\s*\)?", written.text)
    if name is None:
        return None
    words = re.sub(r"(?<=[a-z\d])(?=[A-Z])", "_", name[1]).lower()
    if GRID_NAME.search(words) and not THREADS_NAME.search(words):
        return "grid"
    return "block" if BLOCK_NAME.search(words) else None


def _rounds_up_by(written: Written, divisor: Written) -> bool:
    """Whether `written` is something over `divisor`, rounded up, which is how a grid is worked out from its block."""
    expression = written.definition or written.text
    divides = divisor.text and re.search(rf"/\s*(\(\w+\)\s*|\w+\()?{re.escape(divisor.text)}\b", expression)
    return bool(divides) and ("ceil" in expression or "+" in expression)


def _is_usual_block(size: Dim3) -> bool:
    return size.size % WARP_SIZE == 0


def _looks_like_block(size: Dim3) -> bool:
    return size.size >= 2 * WARP_SIZE and _is_usual_block(size)


def _named_in_order(site: Site) -> bool:
    return _role(site.grid) == "grid" or _role(site.block) == "block" or _rounds_up_by(site.grid, site.block)


def _written_swapped(configuration: Configuration) -> bool:
    """Whether the texts of both places say so.

    One is not enough: `<<<1, blocks>>>` is the right way to add up one partial sum from each block.
    """
    first, second = configuration.site.grid, configuration.site.block
    if _role(second) == "block":
        return False
    if _role(first) == "block":
        return _role(second) == "grid" or _rounds_up_by(second, first)
    if _role(first) == "grid" or not _looks_like_block(configuration.grid):
        return False
    named_and_odd = first.text.isdigit() and _role(second) == "grid" and not _is_usual_block(configuration.block)
    return named_and_odd or _rounds_up_by(second, first)


def _exchanged(configuration: Configuration, device: Device) -> str | None:
    """The launch the other way round, if it would be allowed."""
    grid, block, site = configuration.grid, configuration.block, configuration.site
    if site.size or not shapes.allowed(configuration, block, grid, device):
        return None
    texts = wording.as_written(block, site.block, site), wording.as_written(grid, site.grid, site)
    return wording.launch(configuration, *texts)


def advice_with_swap(configuration: Configuration, device: Device, otherwise: str) -> str:
    """The help for a block that is refused: a swap, `otherwise`, or both with the likelier first."""
    exchanged = _exchanged(configuration, device)
    if exchanged is None:
        return otherwise
    swapped = f"grid and block look swapped: write {exchanged}"
    site, threads = configuration.site, configuration.block.size
    if _written_swapped(configuration):
        return swapped
    if configuration.grid.size < WARP_SIZE or _named_in_order(site):
        return otherwise
    # Someone who asks for 2048 or 64 x 64 threads probably chose that number; 33 x 33 was probably computed.
    chosen = threads.bit_count() == 1 or threads <= device.max_threads_per_block
    if _is_usual_block(configuration.grid) and not chosen:
        return f"{swapped}\nif they are not, {otherwise}"
    return f"{otherwise}\nor, if grid and block are swapped, write {exchanged}"


def possible_swap(configuration: Configuration, device: Device) -> str:
    """A further help line for an odd block whose grid would make a good one. The numbers alone are no proof."""
    if _named_in_order(configuration.site) or not _looks_like_block(configuration.grid):
        return ""
    exchanged = _exchanged(configuration, device)
    return f"\nor, if grid and block are swapped, write {exchanged}" if exchanged else ""


@rule("swapped-launch", "warning")
def launch_is_in_order(configuration: Configuration, device: Device) -> Iterator[Finding]:
    """The grid, which counts blocks, comes first, and the block, which counts threads, second.

    The other way round often works while the data is small, since the total number of threads is the same. It fails
    once the number of blocks passes the limit on threads, and at once in a kernel that relies on its block's size.

    Setup:
        n = 1000
        x = np.zeros(n, "f4")

    Wrong:
        %%cuda_launch
        __global__ void fill(float* x, int n) {
            int i = blockIdx.x * blockDim.x + threadIdx.x;
            if (i < n) x[i] = 1;
        }
        int threads = 256, blocks = (n + threads - 1) / threads;
        fill<<<threads, blocks>>>(x, n);

    Right:
        %%cuda_launch
        __global__ void fill(float* x, int n) {
            int i = blockIdx.x * blockDim.x + threadIdx.x;
            if (i < n) x[i] = 1;
        }
        int threads = 256, blocks = (n + threads - 1) / threads;
        fill<<<blocks, threads>>>(x, n);
    """
    exchanged = _exchanged(configuration, device) if _written_swapped(configuration) else None
    if exchanged:
        site = configuration.site
        yield Finding(
            f"grid and block look swapped: {site.block.text} is in the block's place, so this launches "
            f"{wording.blocks_of_threads(configuration)}",
            f"the number of blocks comes first, then the threads in each: write {exchanged}",
            wording.place(site.block, site, configuration.block),
        )
