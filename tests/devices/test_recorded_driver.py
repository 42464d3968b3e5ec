"""The H200's model, the launch rules and occupancy, held against answers recorded from a real H200's driver."""

import json
import lzma
import re
from pathlib import Path

from cuda.bindings.driver import CUdevice_attribute

import cudamagic
from cudamagic.devices.models import model
from cudamagic.diagnostics import errors
from cudamagic.runtime.queries import attributes_of

ANSWERS = json.loads(lzma.decompress(Path(__file__).with_name("h200-driver-answers.json.xz").read_bytes()))


def facts(kernel, *keys):
    return {key: ANSWERS["kernels"][kernel][key] for key in ("registers", "static_shared", *keys)}


def test_launches_are_refused_exactly_when_the_driver_refuses_them():
    def refused(kernel, *launch):
        return bool(
            errors(cudamagic.check_launch(*launch, device="cpu:h200", **facts(kernel, "launch_bound", "cluster")))
        )

    assert [row for row in ANSWERS["launches"] if refused(*row[:-1]) == (row[-1] == "SUCCESS")] == []


def test_occupancy():
    def blocks(kernel, threads, shared):
        return cudamagic.occupancy(threads, shared, device="cpu:h200", **facts(kernel)).blocks_per_sm

    assert [row for row in ANSWERS["occupancy"] if blocks(*row[:-1]) != row[-1]] == []


def test_limits():
    card, said = model("h200"), ANSWERS["attributes"]
    assert card.max_block == tuple(said[f"MAX_BLOCK_DIM_{axis}"] for axis in "XYZ")
    assert card.max_grid == tuple(said[f"MAX_GRID_DIM_{axis}"] for axis in "XYZ")
    assert card.multiprocessors == said["MULTIPROCESSOR_COUNT"]
    assert card.shared_per_block == said["MAX_SHARED_MEMORY_PER_BLOCK"]
    assert card.shared_per_block_opt_in == said["MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"]


def test_the_attributes_that_programs_are_told():
    told = attributes_of(model("h200"))
    chosen = re.compile(r"TEXTURE|SURFACE|L2|PERF_RATIO|ACCESS_POLICY|PAGEABLE|^CLOCK_RATE")
    said = {name: value for name, value in ANSWERS["attributes"].items() if chosen.search(name)}
    assert {name: told.get(int(getattr(CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")), 0) for name in said} == said
