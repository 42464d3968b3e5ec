"""What a checked kernel found on a GPU, in the words that the CPU engine would use."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Literal

from cudamagic import ptx
from cudamagic.backends.cpu.faults.bounds import BadAccess, diagnose_access, null_parameters
from cudamagic.backends.cpu.faults.naming import Target, Thread
from cudamagic.backends.gpu.address_map import UNBOUNDED, Bounds
from cudamagic.backends.gpu.checked_build import CheckedModule
from cudamagic.backends.gpu.monitor import Violation
from cudamagic.backends.gpu.user_lines import users_lines
from cudamagic.diagnostics import Diagnostic
from cudamagic.model.build import Build
from cudamagic.model.job import Array, Job
from cudamagic.model.launch import Launch
from cudamagic.ptx.analysis.provenance import Argument
from cudamagic.ptx.syntax import Variable

_SPACES: dict[str, Literal["shared", "local"]] = {"shared": "shared", "local": "local"}


def culprit(
    violation: Violation,
    modules: Sequence[CheckedModule],
    launches: Sequence[Launch],
    bounds_of: Callable[[Launch], Mapping[int, Bounds]],
) -> Launch:
    """The first of `launches` that fits the record best. `bounds_of` gives its pointers' bounds, by their offsets."""
    reaching = {
        symbol
        for module in modules
        for (symbol, _), each in module.kernels.items()
        if violation.site.function in each.functions
    }

    def fit(launch: Launch) -> tuple[bool, ...]:
        configuration, root, bounds = launch.configuration, violation.site.root, bounds_of(launch)
        given = [bounds.get(root.offset)] if isinstance(root, Argument) else bounds.values()
        has_shape = (configuration.grid, configuration.block) == (violation.grid, violation.block)
        return configuration.kernel.symbol in reaching, has_shape, violation.bounds in given

    return max(launches, key=fit)


def diagnose(
    violation: Violation,
    build: Build,
    launch: Launch,
    arrays: Sequence[tuple[Bounds, Array]],
    given: Mapping[int, Array],
) -> list[Diagnostic]:
    """`arrays` are all that there are, and `given` those of the launch, by the offsets of their pointers."""
    configuration = replace(launch.configuration, grid=violation.grid, block=violation.block)
    access = violation.site.access
    target, start = _target(violation, build, launch, arrays, given)
    spans = users_lines(ptx.parse(build.ptx), configuration.kernel.symbol, access.instruction)
    bad = BadAccess(
        configuration,
        spans[0] if len(spans) == 1 else None,
        Thread.numbered(configuration, violation.thread_index, violation.block_index),
        violation.threads and violation.threads - 1,
        violation.writes,
        _width(violation, target, start),
        target,
        violation.address - start,
        nulls=null_parameters(configuration.kernel, launch.parameters, [each.at for each in launch.relocations]),
        parameters=launch.parameters,
    )
    found = diagnose_access(bad)
    if len(spans) > 1:
        candidates = [replace(span, label="in one of these calls") for span in spans]
        return [replace(each, span=candidates[0], related=tuple(candidates[1:])) for each in found]
    return found


def nearest_array(job: Job, region: int, offset: int) -> tuple[Target, int]:
    """The array of `region` that an access `offset` bytes into the region most likely meant, and the offset in it."""
    members = (array for array in job.arrays if array.region == region)
    array = min(members, key=lambda each: max(each.offset - offset, offset - each.offset - each.nbytes))
    return Target.of_array(replace(array, writable=True)), offset - array.offset


def _width(violation: Violation, target: Target | None, start: int) -> int:
    """A vector of which only some elements are used is tested as far as those, but must be aligned as a whole."""
    access = violation.site.access
    is_inside = target and 0 <= violation.address - start <= target.nbytes - access.width
    return max(access.alignment, access.width) if is_inside else access.width


def _target(
    violation: Violation,
    build: Build,
    launch: Launch,
    arrays: Sequence[tuple[Bounds, Array]],
    given: Mapping[int, Array],
) -> tuple[Target | None, int]:
    """What the access was held to, and the address at which that starts."""
    root, bounds, address = violation.site.root, violation.bounds, violation.address
    kernel, nbytes = launch.configuration.kernel, bounds.end - bounds.start
    variables = (*kernel.shared_variables, *build.variables)
    if isinstance(root, Variable):
        nbytes = nbytes if root.extern else root.size
        if variable := next((each for each in variables if each.symbol == root.name), None):
            return Target.of_variable(variable, nbytes), bounds.start
        return Target("", nbytes, 0, "dynamic" if root.extern else _SPACES.get(root.space, "global")), bounds.start

    within = [each for each in arrays if bounds.start <= each[0].start and each[0].end <= bounds.end]
    if bounds == UNBOUNDED:
        within = [each for each in within if each[0].start <= address < each[0].end]
    if not within:
        alike = [
            each for each in variables if nbytes == (launch.configuration.shared if each.dynamic else each.type.size)
        ]
        if len(alike) == 1:
            return Target.of_variable(alike[0], nbytes), bounds.start
        return (None, 0) if bounds == UNBOUNDED else (Target("", nbytes, 0), bounds.start)
    meant = given.get(root.offset) if isinstance(root, Argument) else None
    place, array = min(within, key=lambda each: (each[1] != meant, max(each[0].start - address, address - each[0].end)))
    offsets = [root.offset] if isinstance(root, Argument) else [at for at, each in given.items() if each == array]
    parameter = next((each for each in kernel.parameters if each.offset in offsets), None)
    if any(each.at in offsets and each.address.offset for each in launch.relocations):
        parameter = None  # its indices are not the array's
    # The GPU does not stop a write to a read-only array, so that is never what is wrong.
    return Target.of_array(replace(array, writable=True), parameter), place.start
