"""What has been released keeps working. Add to `public_surface.toml`; never take from it."""

import dataclasses
import inspect
import tomllib
from pathlib import Path

import pytest

import cudamagic
from cudamagic import explain
from cudamagic.devices.device import Device, Occupancy
from cudamagic.devices.models import MODELS
from cudamagic.flags.table import by_name
from cudamagic.magics.launch import CudaMagics
from cudamagic.magics.nvcc4jupyter import TABLES, ProgramMagics
from cudamagic.model import measurements, observations, traces
from cudamagic.model.options import Options
from cudamagic.model.report import LaunchReport

RELEASED = tomllib.loads(Path(__file__).with_name("public_surface.toml").read_text())
RESULTS = (
    *(cudamagic.Report, cudamagic.Diagnostic, LaunchReport, Device, Occupancy),
    *(measurements.Benchmark, measurements.Timing, measurements.Trial),
    *(observations.Profile, observations.Totals, observations.LineCounts, observations.Owners),
    *(traces.Trace, traces.TraceStep, traces.Access, traces.Why),
)


def names():
    owners = CudaMagics, ProgramMagics
    return {
        "package": cudamagic.__all__,
        "cell_magics": [name for owner in owners for name in owner.magics["cell"]],
        "line_magics": [name for owner in owners for name in owner.magics["line"]],
        "flags": {name for table in TABLES.values() for name in by_name(table)},
        "settings": CudaMagics.class_own_traits(config=True),
        "keywords": {each.name for each in dataclasses.fields(Options)} - {"defaulted"},
        "models": MODELS,
    }


@pytest.mark.parametrize("kind", RELEASED["names"])
def test_names(kind):
    assert set(names()[kind]) == set(RELEASED["names"][kind])


@pytest.mark.parametrize("severity", RELEASED["codes"])
def test_codes_keep_their_severity(severity):
    """`--allow` refuses an error's code, and a cell with an error fails."""
    assert {code for code, page in explain.rules().items() if page.severity == severity} == set(
        RELEASED["codes"][severity]
    )


@pytest.mark.parametrize("function", RELEASED["signatures"])
def test_signatures(function):
    parameters = inspect.signature(getattr(cudamagic, function)).parameters.values()
    untyped = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
    assert str(untyped) == RELEASED["signatures"][function]


@pytest.mark.parametrize("result", RESULTS)
def test_documented_attributes(result):
    assert set(RELEASED["attributes"][result.__name__]) <= {*dir(result), *result.__annotations__}
