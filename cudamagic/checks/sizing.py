"""Choosing a grid and a block from the size of the problem, for `--size`."""

from cudamagic.checks import invalid_sizes, shapes
from cudamagic.devices.device import Device
from cudamagic.diagnostics import refuse
from cudamagic.model.build import Kernel
from cudamagic.model.launch import Dim3, Site, Written

USUAL_BLOCKS = (Dim3(256), Dim3(16, 16), Dim3(8, 8, 4))


def configuration_for(
    size: Dim3,
    kernel: Kernel,
    device: Device,
    *,
    block: Dim3 | None = None,
    cluster: Dim3 | None = None,
    site: Site | None = None,
) -> tuple[Dim3, Dim3]:
    """A grid and a block with a thread for each element of `size`; `site.size` is how the user wrote that size.

    Raises `CudaMagicError` unless the sizes given are positive whole numbers. The result still has to be checked.
    """
    site = site or Site()
    given = [("size", size, site.size or Written()), ("block", block, site.block), ("cluster", cluster, Written())]
    for role, value, written in given:
        if value is not None:
            refuse(invalid_sizes.check_size(invalid_sizes.Size(role, value, written, site)))
    block = block or _usual_block(size, kernel, device)
    return shapes.whole_clusters(shapes.blocks_to_cover(size, block), cluster or kernel.cluster), block


def _usual_block(size: Dim3, kernel: Kernel, device: Device) -> Dim3:
    usual = USUAL_BLOCKS[len(size.axes) - 1]
    axes = list(shapes.shrunk(usual, max(shapes.most_threads(kernel, device), 1), device))
    # The grid is short along y and z, so a long thin problem needs its threads there.
    for axis in (1, 2):
        while size[axis] > axes[axis] * device.max_grid[axis] and 2 * axes[axis] <= device.max_block[axis]:
            donor = max((other for other in range(3) if other != axis), key=axes.__getitem__)
            if axes[donor] == 1:
                break
            axes[donor], axes[axis] = axes[donor] // 2, axes[axis] * 2
    return Dim3(*axes)
