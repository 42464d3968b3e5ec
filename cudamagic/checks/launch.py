"""Every check of a launch that needs only its configuration, in the order that reports each cause once."""

from cudamagic.checks import (
    blocks,
    clusters_and_cooperative,
    grids,
    invalid_sizes,
    on_chip_storage,
    performance_notes,
    swapped_sizes,
)
from cudamagic.devices.device import Device
from cudamagic.devices.static_shared import static_shared_fits
from cudamagic.diagnostics import Diagnostic
from cudamagic.model.launch import Configuration


def check_configuration(
    configuration: Configuration, device: Device, *, elements: int | None = None
) -> list[Diagnostic]:
    """The errors of a launch or, if it has none, its warnings and notes.

    `elements` is the size of the largest array that the launch works on, if that is known.
    """
    return _errors(configuration, device) or _advice(configuration, device, elements)


def _errors(configuration: Configuration, device: Device) -> list[Diagnostic]:
    # The limits, and the shapes that their help suggests, mean something only for positive whole numbers.
    for size in invalid_sizes.sizes_of(configuration):
        if found := invalid_sizes.check_size(size):
            return found
    return (
        _shape_errors(configuration, device) + _storage_errors(configuration, device)
    ) or clusters_and_cooperative.grid_is_resident(configuration, device)


def _shape_errors(configuration: Configuration, device: Device) -> list[Diagnostic]:
    if found := clusters_and_cooperative.device_has_feature(configuration, device):
        return found
    block = (
        blocks.block_fits(configuration, device)
        or blocks.block_keeps_launch_bounds(configuration, device)
        or blocks.registers_fit(configuration, device)
    )
    grid = grids.grid_z_exists(configuration, device) or grids.grid_fits(configuration, device)
    return (block + grid) or clusters_and_cooperative.cluster_fits(configuration, device)


def _storage_errors(configuration: Configuration, device: Device) -> list[Diagnostic]:
    kernel = configuration.kernel
    fixed = {array.name: array.type.size for array in kernel.shared_variables if not array.dynamic}
    shared = (
        static_shared_fits(kernel.name, kernel.static_shared, fixed, device, kernel.span)
        or on_chip_storage.dynamic_shared_is_given(configuration)
        or on_chip_storage.shared_fits(configuration, device)
        or on_chip_storage.program_opted_in(configuration, device)
    )
    return shared + on_chip_storage.parameters_fit(configuration, device) + on_chip_storage.locals_fit(configuration)


def _advice(configuration: Configuration, device: Device, elements: int | None) -> list[Diagnostic]:
    # A swap explains an odd shape better than any note on its speed.
    shape = swapped_sizes.launch_is_in_order(configuration, device) or (
        performance_notes.block_is_whole_warps(configuration, device)
        + performance_notes.occupancy_is_fair(configuration, device)
        + performance_notes.grid_fills_device(configuration, device, elements)
    )
    return (
        shape
        + on_chip_storage.opted_in_for_user(configuration, device)
        + performance_notes.nothing_spills(configuration)
    )
