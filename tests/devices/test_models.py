import re
from dataclasses import replace
from pathlib import Path

import pytest

import cudamagic
from cudamagic.devices.models import CARDS, MODELS, is_model, model


@pytest.mark.parametrize(
    ("typed", "key"),
    [
        ("GTX 295", "gtx295"),
        ("GeForce GTX 460 1 GB", "gtx460"),
        ("Tesla C2050", "c2050"),
        ("P100 16 GB", "p100"),
        ("tesla-t4", "t4"),
        ("NVIDIA A100 80GB", "a100-80gb"),
        ("RTX_4090", "rtx4090"),
        ("H100 SXM", "h100"),
        ("H100 PCIe", "h100-pcie"),
        ("SM86", "sm_86"),
        ("sm_90a", "sm_90"),
        ("compute_75", "sm_75"),
        ("sm_120", "sm_120"),
    ],
)
def test_names_as_people_type_them(typed, key):
    assert model(typed) is MODELS[key]


@pytest.mark.parametrize("typed", ["", "t44", "sm_99", "sm_80a", "sm_90f", "nvidia", "a1000"])
def test_unknown_names(typed):
    assert model(typed) is None


@pytest.mark.parametrize(
    ("reported", "like", "typed", "expected"),
    [
        ("Tesla T4", "t4", "t4", True),
        ("Tesla T4", "t4", "sm_75", True),
        ("NVIDIA H100 80GB HBM3", "h100", "h100", True),
        ("NVIDIA A100-SXM4-80GB", "a100", "a100-80gb", True),
        ("NVIDIA A100-SXM4-40GB", "a100", "a100-80gb", False),
        ("NVIDIA H200", "h200", "h100", False),
        ("NVIDIA L40S", "l4", "l4", False),
        ("NVIDIA GeForce RTX 3090 Ti", "rtx3090", "rtx3090", False),
    ],
)
def test_a_real_card_is_told_from_its_relatives(reported, like, typed, expected):
    assert is_model(replace(MODELS[like], name=reported, ordinal=0), typed) == expected


@pytest.mark.parametrize(
    ("device", "threads", "needs", "blocks", "limiter"),
    [
        ("gtx295", 256, {"registers": 16}, 4, "threads"),
        ("gtx295", 256, {"registers": 17}, 3, "registers"),
        ("c2050", 64, {}, 8, "blocks"),
        ("c2050", 256, {"registers": 32}, 4, "registers"),
        ("t4", 256, {"shared": 20_000}, 3, "shared memory"),
        ("t4", 2048, {}, 0, "threads"),
    ],
)
def test_occupancy_names_its_limiter(device, threads, needs, blocks, limiter):
    held = cudamagic.occupancy(threads, device=f"cpu:{device}", **needs)
    assert (held.blocks_per_sm, held.limited_by) == (blocks, limiter)


def test_the_manual_lists_every_card():
    manual = (Path(__file__).parents[2] / "docs" / "devices.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| `([\w-]+)` \| (.+?) \| (\d+)\.(\d) \| (\d+) \|", manual, re.MULTILINE)
    listed = {key: (name, (int(major), int(minor)), int(count)) for key, name, major, minor, count in rows}
    assert listed == {key: card[:3] for key, card in CARDS.items()}
