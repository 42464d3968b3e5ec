"""Every check of a cell's launches, before the first one runs."""

import itertools
import math
import operator
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from cudamagic.checks import shapes, wording
from cudamagic.checks.aliases import restricted_pointers_differ, textures_are_only_read
from cudamagic.checks.capacity import arrays_fit
from cudamagic.checks.coverage.launches import check_coverage, skip_shared
from cudamagic.checks.launch import check_configuration
from cudamagic.checks.strides import strides_suit_the_copy
from cudamagic.checks.struct_fields import fields_keep_their_names
from cudamagic.devices.device import Device
from cudamagic.diagnostics import Diagnostic, errors
from cudamagic.model.build import Build
from cudamagic.model.job import Job, Region
from cudamagic.model.launch import Configuration, Launch

_SEARCHED_FOR_ALIASES = 4  # launches, from each place in the source

_FIRST = operator.itemgetter(0)


def check_job(job: Job, *, free_memory: int | None = None, regions: Sequence[Region] = ()) -> list[Diagnostic]:
    """What is wrong with the job, each cause once however often a loop repeats it. Errors hide the notes."""
    found: dict[object, Diagnostic] = {}
    for repeats in _by_place(job):
        kernel = next(iter(repeats)).kernel
        own = _check_place(job, repeats)
        for launch in () if errors(own) else next(iter(repeats.values()))[:_SEARCHED_FOR_ALIASES]:
            own += restricted_pointers_differ(job, launch, has_regions=bool(regions))
            own += textures_are_only_read(job, launch, has_regions=bool(regions))
        for diagnostic in own:
            found.setdefault(_cause(diagnostic) or (diagnostic.code, kernel.symbol), diagnostic)
    diagnostics = [*found.values(), *arrays_fit(job, regions, free_memory)]
    diagnostics += fields_keep_their_names(job) + strides_suit_the_copy(job, regions)
    return [each for each in diagnostics if each.severity != "note"] if errors(diagnostics) else diagnostics


def _by_place(job: Job) -> Iterator[dict[Configuration, list[Launch]]]:
    """The launches of each kernel from each place in the source."""
    launches: dict[Configuration, list[Launch]] = defaultdict(list)
    distinct = map(_FIRST, itertools.groupby(job.launches))  # a launch that is repeated as it stands counts once
    for configuration, stretch in itertools.groupby(distinct, _FIRST):
        launches[configuration] += stretch
    places: dict[object, dict[Configuration, list[Launch]]] = defaultdict(dict)
    for configuration, repeats in launches.items():
        places[configuration.kernel.symbol, configuration.site.span][configuration] = repeats
    return iter(places.values())


def _check_place(job: Job, repeats: dict[Configuration, list[Launch]]) -> list[Diagnostic]:
    found: list[Diagnostic] = []
    passed: set[object] = set()
    for configuration, launches in repeats.items():
        # In a loop whose grid changes, the rules would have nothing new to say of any other grid that fits.
        but_grid = configuration.block, configuration.shared, configuration.shared_limit, configuration.cluster
        if but_grid in passed and shapes.is_plain_grid(configuration, job.device):
            continue
        passed.add(but_grid)
        own = _check_repeats(job, configuration, launches)
        if errors(own):
            return own
        found += own
    if any(each.severity == "warning" for each in found) or not job.build.ptx:
        return found
    # A grid that is too small also leaves the device idle, but that is not what is wrong with it.
    short = check_coverage(job, [launch for launches in repeats.values() for launch in launches])
    return short + [each for each in found if not (short and each.code == "idle-device")]


def _check_repeats(job: Job, configuration: Configuration, launches: list[Launch]) -> list[Diagnostic]:
    elements = _elements(job, launches[0])
    found = check_configuration(configuration, job.device, elements=elements)
    if any(each.code == "shared-too-small" for each in found) and skip_shared(job, launches):
        fixed = tuple(each for each in configuration.kernel.shared_variables if not each.dynamic)
        without = replace(configuration, kernel=replace(configuration.kernel, shared_variables=fixed))
        return check_configuration(without, job.device, elements=elements)
    return found


def _elements(job: Job, launch: Launch) -> int:
    targets = (relocation.address.target for relocation in launch.relocations)
    return max((math.prod(job.arrays[target].shape) for target in targets if isinstance(target, int)), default=0)


def _cause(diagnostic: Diagnostic) -> object:
    """Equal for diagnostics that one edit would mend; None for those that are said once for each kernel."""
    if diagnostic.severity == "note" or diagnostic.span is None:
        return None
    definitions = (span for span in diagnostic.related if span.label.endswith(wording.SET_HERE))
    span = next(definitions, diagnostic.span)
    return diagnostic.code, span.file, span.line, span.column


def check_child(build: Build, device: Device, launch: Launch, is_first: bool) -> list[Diagnostic]:
    """Its errors and, for the first launch from a line, its warnings. Children are often small, and get no notes."""
    if not is_first and not errors(check_configuration(launch.configuration, device)):
        return []
    return [each for each in check_job(Job(build, device, (), (launch,))) if each.severity != "note"]
