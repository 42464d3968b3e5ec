"""The devices that can be modelled: well-known cards, and `sm_XY` for each compute capability."""

import re
from dataclasses import replace
from typing import NamedTuple

from cudamagic.devices import architectures
from cudamagic.devices.architectures import ARCHITECTURES, KIB, STATIC_SHARED_LIMIT, Capability
from cudamagic.devices.device import Device


class Card(NamedTuple):
    name: str
    capability: Capability
    multiprocessors: int
    gibibytes: float
    gigabytes_a_second: float
    megahertz: int  # with boost
    l2_mebibytes: float


CARDS = {
    "gtx295": Card("GeForce GTX 295", (1, 3), 30, 0.875, 111.9, 1242, 0),
    "c2050": Card("Tesla C2050", (2, 0), 14, 3, 144, 1150, 0.75),
    "gtx460": Card("GeForce GTX 460", (2, 1), 7, 1, 115.2, 1350, 0.5),
    "p100": Card("Tesla P100", (6, 0), 56, 16, 732, 1303, 4),
    "v100": Card("Tesla V100", (7, 0), 80, 16, 900, 1530, 6),
    "t4": Card("Tesla T4", (7, 5), 40, 16, 320, 1590, 4),
    "a100": Card("NVIDIA A100", (8, 0), 108, 40, 1555, 1410, 40),
    "a100-80gb": Card("NVIDIA A100 80GB", (8, 0), 108, 80, 2039, 1410, 40),
    "rtx3090": Card("GeForce RTX 3090", (8, 6), 82, 24, 936, 1695, 6),
    "l4": Card("NVIDIA L4", (8, 9), 58, 24, 300, 2040, 48),
    "rtx4090": Card("GeForce RTX 4090", (8, 9), 128, 24, 1008, 2520, 72),
    "h100": Card("NVIDIA H100", (9, 0), 132, 80, 3350, 1980, 50),
    "h100-pcie": Card("NVIDIA H100 PCIe", (9, 0), 114, 80, 2000, 1755, 50),
    "h200": Card("NVIDIA H200", (9, 0), 132, 140, 4800, 1980, 60),
    "b200": Card("NVIDIA B200", (10, 0), 148, 180, 7700, 1965, 126),
    "rtx5090": Card("GeForce RTX 5090", (12, 0), 170, 32, 1792, 2407, 96),
}
ALIASES = {
    "gtx460-1gb": "gtx460",
    "p100-16gb": "p100",
    "a100-40gb": "a100",
    "h100-sxm": "h100",
    "3090": "rtx3090",
    "4090": "rtx4090",
    "5090": "rtx5090",
}
BRANDS = {"nvidia", "geforce", "tesla"}


def generic_device(capability: Capability) -> Device:
    """All that a compute capability implies. A real card is this, with what its driver reports put in its place."""
    row = architectures.architecture(capability)
    threads = 1024 if capability >= (2, 0) else 512
    return Device(
        name="sm_{}{}".format(*capability),
        capability=capability,
        ordinal=None,
        multiprocessors=row.typical_multiprocessors,
        memory=None,
        peak_bandwidth=None,
        max_threads_per_block=threads,
        max_block=(threads, threads, 64),
        max_grid=architectures.max_grid(capability),
        max_parameter_bytes=architectures.max_parameter_bytes(capability),
        registers_per_block=row.registers_per_block * KIB,
        registers_per_thread=row.registers_per_thread,
        shared_per_block=min(row.shared_per_block * KIB, STATIC_SHARED_LIMIT),
        shared_per_block_opt_in=row.shared_per_block * KIB,
        threads_per_sm=row.threads_per_sm,
        blocks_per_sm=row.blocks_per_sm,
        registers_per_sm=row.registers_per_sm * KIB,
        shared_per_sm=row.shared_per_sm * KIB,
        reserved_shared_per_block=KIB if capability >= (8, 0) else 0,
    )


def _modelled(card: Card) -> Device:
    return replace(
        generic_device(card.capability),
        name=card.name,
        multiprocessors=card.multiprocessors,
        memory=int(card.gibibytes * KIB**3),
        peak_bandwidth=card.gigabytes_a_second * 1e9,
        clock=card.megahertz * 1e6,
        l2_bytes=int(card.l2_mebibytes * KIB**2),
    )


MODELS: dict[str, Device] = {
    **{key: _modelled(card) for key, card in CARDS.items()},
    **{device.name: device for device in map(generic_device, ARCHITECTURES)},
}
DEFAULT_MODEL = MODELS["h100"]


def _words(name: str) -> list[str]:
    return [word for word in re.findall(r"[a-z]+|\d+", name.lower()) if word not in BRANDS]


_KEYS = {"".join(_words(spelling)): key for spelling, key in ({key: key for key in MODELS} | ALIASES).items()}


# Compilers also spell an architecture compute_90, and sm_90a or sm_100f with its optional features.
_ARCHITECTURE = re.compile(r"^(?:sm|compute)(\d+)((?<=90)a|(?<=\d{3})[af])?$")


def _key(name: str) -> str | None:
    return _KEYS.get(_ARCHITECTURE.sub(r"sm\1", "".join(_words(name))))


def with_suffix(device: Device, name: str) -> Device:
    """`device` with the optional features that the model name `name` asks for, as "sm_90a" does."""
    found = _ARCHITECTURE.match("".join(_words(name)))
    return replace(device, suffix=found[2]) if found and found[2] else device


def model(name: str) -> Device | None:
    """The model called `name`. Case, spaces, punctuation and the maker's brands do not matter."""
    key = _key(name)
    return MODELS[key] if key else None


def is_model(device: Device, name: str) -> bool:
    """Whether the real card `device` is what the model name `name` means: "Tesla T4" is "t4" and "sm_75"."""
    key = _key(name)
    if key is None or MODELS[key].capability != device.capability:
        return False
    if key not in CARDS:
        return True
    words = _words(device.name)
    return set(_words(key)) <= set(words) and not {"ti", "laptop"} & set(words)
