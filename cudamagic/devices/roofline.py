"""The most arithmetic that a device can do in a second."""

from cudamagic.devices.device import Device

_CLOCK_RATE = 13  # cudaDevAttrClockRate, in kilohertz
_MULTIPLY_ADDS = {
    (1, 0): (8, 0),
    (1, 3): (8, 1),
    (2, 0): (32, 16),
    (2, 1): (48, 4),
    (3, 0): (192, 8),
    (3, 5): (192, 64),
    (5, 0): (128, 4),
    (6, 0): (64, 32),
    (6, 1): (128, 4),
    (7, 0): (64, 32),
    (7, 2): (64, 2),
    (8, 0): (64, 32),
    (8, 6): (128, 2),
    (9, 0): (128, 64),
    (10, 3): (128, 2),
}
"""Of floats and of doubles, that one multiprocessor makes in a cycle, from each compute capability on."""


def _rates(device: Device) -> tuple[int, int]:
    return _MULTIPLY_ADDS[max(each for each in _MULTIPLY_ADDS if each <= device.capability)]


def floats_per_double(device: Device) -> int:
    """How many operations on floats take the time of one on doubles; 0 for a device that has no doubles."""
    floats, doubles = _rates(device)
    return doubles and floats // doubles


def peak_flops(device: Device, precision: str) -> float | None:
    """None unless the device's clock is known, and `precision` is "float" or "double"."""
    clock = 1e3 * device.attributes[_CLOCK_RATE] if device.attributes else device.clock
    rate = dict(zip(("float", "double"), _rates(device), strict=True)).get(precision)
    return 2 * rate * device.multiprocessors * clock if rate and clock else None
