"""Blocks that are too large: for the device, for the kernel's `__launch_bounds__`, or for its registers."""

import re
from collections.abc import Iterator

from cudamagic import phrases
from cudamagic.checks import shapes, wording
from cudamagic.checks.swapped_sizes import advice_with_swap
from cudamagic.compiler.text import find_in_code
from cudamagic.devices.architectures import ARCHITECTURES
from cudamagic.devices.device import Device
from cudamagic.devices.occupancy import registers_for_block, threads_for_registers
from cudamagic.diagnostics import Finding, rule
from cudamagic.model.ctype import shape_of
from cudamagic.model.launch import Configuration, Dim3

MULTIPROCESSOR_SIZES = {row.threads_per_sm for row in ARCHITECTURES.values()}
ONE_NAME_TWICE = re.compile(r"\b([A-Z][A-Z\d_]+), *\1\b")  # dim3(TILE, TILE)
_CONSTANT = r"[A-Z][A-Z\d_]*"
_NAMED_SIDE = re.compile(
    rf"(?:blockIdx\.\w|\bb[xyz])\s*\*\s*({_CONSTANT})\b|\b({_CONSTANT})\s*\*\s*(?:blockIdx|b[xyz]\b)"
    rf"|__shared__[^;\[]*\[\s*({_CONSTANT})\b"
)


@rule("block-too-large")
def block_fits(configuration: Configuration, device: Device) -> Iterator[Finding]:
    """A block runs on one multiprocessor, so its threads, x * y * z, are limited: to 1024 on every current card.

    The limit is on the product, so the largest square tile is 32 x 32. The z axis has a limit of its own, 64. The 2048
    or 1536 threads in a card's specification are what a multiprocessor holds from several blocks together. To get more
    threads, launch more blocks.

    Setup:
        image = np.zeros((256, 256), "f4")

    Wrong:
        %%cuda_launch --grid (4, 4) --block (64, 64)
        __global__ void paint(float* image) {
            int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
            image[y * 256 + x] = x + y;
        }

    Right:
        %%cuda_launch --grid (8, 8) --block (32, 32)
        __global__ void paint(float* image) {
            int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
            image[y * 256 + x] = x + y;
        }
    """
    block, limit = configuration.block, device.max_threads_per_block
    if block.size > limit:
        message = f"{_described(block)}; {device.name} allows {limit}"
        if block.size in MULTIPROCESSOR_SIZES and block.size > 1024:
            cards = "this card" if block.size == device.threads_per_sm else "some cards"
            message += f". {block.size} is what a whole multiprocessor of {cards} holds, from several blocks together"
        yield _finding(configuration, device, message)
    elif not shapes.within(block, device.max_block):
        axis = next(axis for axis in range(3) if block[axis] > device.max_block[axis])
        message = f"a block of {wording.shape(block)} has {block[axis]} threads along {wording.AXES[axis]}"
        yield _finding(configuration, device, f"{message}; {device.name} allows {device.max_block[axis]} on that axis")


@rule("over-launch-bounds")
def block_keeps_launch_bounds(configuration: Configuration, device: Device) -> Iterator[Finding]:
    """`__launch_bounds__(N)` promises the compiler that no block has more than N threads, and CUDA holds you to it.

    Setup:
        x = np.zeros(1024, "f4")

    Wrong:
        %%cuda_launch --grid 2 --block 512
        __global__ void __launch_bounds__(128) fill(float* x) { x[blockIdx.x * blockDim.x + threadIdx.x] = 1; }

    Right:
        %%cuda_launch --grid 8 --block 128
        __global__ void __launch_bounds__(128) fill(float* x) { x[blockIdx.x * blockDim.x + threadIdx.x] = 1; }
    """
    kernel, block = configuration.kernel, configuration.block
    if kernel.launch_bound and block.size > kernel.launch_bound:
        message = f"{_described(block)}, but the __launch_bounds__ of {kernel.name} allow {kernel.launch_bound}"
        yield _finding(configuration, device, message, f"or raise the bound to __launch_bounds__({block.size})")


@rule("too-many-registers")
def registers_fit(configuration: Configuration, device: Device) -> Iterator[Finding]:
    """The threads of a block share one register file, so a kernel that needs many registers cannot have a large block.

    With 65536 registers, a block of 1024 threads leaves 64 to each. Registers are given out in batches, so a block
    takes a little more than threads * registers. CUDA reports this as "too many resources requested for launch".

    Setup:
        state = np.ones((96, 1024), "u4")
        rounds = 3

    Wrong:
        %%cuda_launch --grid 1 --block 1024
        __global__ void stir(unsigned* state, int rounds) {
            unsigned w[96], *mine = state + blockIdx.x * blockDim.x + threadIdx.x;
            #pragma unroll
            for (int k = 0; k < 96; k++) w[k] = mine[k * 1024];
            #pragma unroll 1
            for (int r = 0; r < rounds; r++) {
                #pragma unroll
                for (int k = 0; k < 96; k++) w[k] = w[k] * 3 + w[(k + 1) % 96];
            }
            #pragma unroll
            for (int k = 0; k < 96; k++) mine[k * 1024] = w[k];
        }

    Right:
        %%cuda_launch --grid 4 --block 256
        __global__ void stir(unsigned* state, int rounds) {
            unsigned w[96], *mine = state + blockIdx.x * blockDim.x + threadIdx.x;
            #pragma unroll
            for (int k = 0; k < 96; k++) w[k] = mine[k * 1024];
            #pragma unroll 1
            for (int r = 0; r < rounds; r++) {
                #pragma unroll
                for (int k = 0; k < 96; k++) w[k] = w[k] * 3 + w[(k + 1) % 96];
            }
            #pragma unroll
            for (int k = 0; k < 96; k++) mine[k * 1024] = w[k];
        }
    """
    kernel, threads = configuration.kernel, configuration.block.size
    if not kernel.registers or threads <= threads_for_registers(device, kernel.registers):
        return
    uses = f"{kernel.name} uses {kernel.registers} registers a thread"
    remedy = (
        f"put __launch_bounds__({threads}) before the kernel's name, "
        "so that the compiler uses fewer registers and keeps the rest in slower memory"
    )
    if kernel.registers > device.registers_per_thread:
        message = f"{uses}; {device.name} allows {device.registers_per_thread}"
        yield Finding(message, remedy, kernel.span or configuration.site.span)
        return
    needed = registers_for_block(device, threads, kernel.registers)
    message = f"{uses}, so a block of {threads} threads needs {needed} of them"
    yield _finding(
        configuration, device, f"{message}; {device.name} allows {device.registers_per_block}", f"or {remedy}"
    )


def _described(block: Dim3) -> str:
    if len(block.axes) == 1:
        return f"the block has {block.x} threads"
    return f"a block of {wording.shape(block)} is {block.size} threads"


def _finding(configuration: Configuration, device: Device, message: str, alternative: str = "") -> Finding:
    site = configuration.site
    advice = "\n".join(filter(None, (_smaller_block(configuration, device), alternative)))
    return Finding(
        message,
        advice_with_swap(configuration, device, advice),
        wording.place(site.block, site, configuration.block),
        wording.defined_at(site.block),
    )


def _smaller_block(configuration: Configuration, device: Device) -> str:
    most = shapes.most_threads(configuration.kernel, device)
    if not most:
        return ""
    block = shapes.shrunk(configuration.block, most, device)
    if loop := loop_instead(configuration, block):
        return loop
    if shapes.is_even_tile(configuration.block):
        advice = f"the largest {'square' if block.z == 1 else 'cubic'} tile that fits is {wording.shape(block)}"
    else:
        advice = f"use more blocks, of {wording.shape(block)} threads each"
    grid = shapes.regridded(configuration, block, device)
    if grid is None:
        return advice
    edit = kernel_edit(configuration, block)
    advice += f": write {wording.launch(configuration, grid, block)}{edit}"
    if block.z == block.x and block.x.bit_count() > 1:
        side = 1 << block.x.bit_length() - 1
        advice += f"\n{wording.shape(Dim3(side, side, side))} fits too, and divides more sizes evenly"
    written = configuration.site.block
    if (twice := ONE_NAME_TWICE.search(written.definition or written.text)) and twice[1] not in edit:
        advice += f"\nif the kernel or the grid depends on {twice[1]}, set {twice[1]} to {block.x} instead"
    if configuration.grid.size == 1 and "blockIdx" not in configuration.kernel.definition.text:
        indices = [wording.GLOBAL_INDEX.format(name) for name, size in zip(wording.AXES, grid, strict=True) if size > 1]
        advice += f"\nwith more than one block, a thread's index is {' and '.join(indices)}" * bool(indices)
    if configuration.grid.size == 1 and configuration.kernel.shared_variables:
        advice += "\neach block has shared memory of its own, so it will see only its own part of the data there"
    return advice


def kernel_edit(configuration: Configuration, block: Dim3) -> str:
    """Words to follow the advice to launch with `block`; empty if the kernel's text does not have the old size."""
    definition = configuration.kernel.definition
    old, new = max(zip(configuration.block, block, strict=True), key=lambda sizes: sizes[0] - sizes[1])
    lines = dict.fromkeys(str(span.line) for span, _ in find_in_code(re.compile(rf"(?<![\w.]){old}u?\b"), [definition]))
    where = f"{phrases.plural(len(lines), 'line')} {phrases.listed(list(lines))}"
    is_tied = _ignores_block_size(configuration) or any(
        old in shape_of(each.type) for each in configuration.kernel.shared_variables
    )
    if is_tied and (named := _NAMED_SIDE.search(definition.text)):
        return f", and set {named[named.lastindex or 0]} to {new}, since the kernel takes it for the block's size"
    if is_tied and lines:
        return f", and in the kernel write {new} where {old} is the block's size, on {where}"
    if configuration.grid.size == 1:  # the one block was as large as the data, whose size must stay
        return ""
    return f"\nif {old} on {where} is the block's size and not the data's, write {new} there too" * bool(lines)


def loop_instead(configuration: Configuration, block: Dim3) -> str:
    """The advice for a kernel that gives each block a row of its own, for which more blocks would be more rows."""
    if not _ignores_block_size(configuration) or kernel_edit(configuration, block) or len(block.axes) > 1:
        return ""
    return (
        f"keep the grid, use {block.x} threads, and let each take several elements: "
        f"for (int i = threadIdx.x; i < {configuration.block.x}; i += blockDim.x)"
    )


def _ignores_block_size(configuration: Configuration) -> bool:
    text = configuration.kernel.definition.text
    return "blockIdx" in text and "blockDim" not in text
