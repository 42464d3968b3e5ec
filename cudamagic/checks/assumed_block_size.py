"""What must change in a kernel that counts on the size of its block, before a smaller block gives the same result."""

import re

from cudamagic import phrases
from cudamagic.compiler.text import find_in_code
from cudamagic.model.ctype import shape_of
from cudamagic.model.launch import Configuration, Dim3

_CONSTANT = r"[A-Z][A-Z\d_]*"
_NAMED_SIDE = re.compile(
    rf"(?:blockIdx\.\w|\bb[xyz])\s*\*\s*({_CONSTANT})\b|\b({_CONSTANT})\s*\*\s*(?:blockIdx|b[xyz]\b)"
    rf"|__shared__[^;\[]*\[\s*({_CONSTANT})\b"
)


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
