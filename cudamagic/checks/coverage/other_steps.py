"""Whether another step of the cell takes up an array where a short launch leaves off."""

from cudamagic.checks.coverage.accesses import Access, Analysis, analyse
from cudamagic.checks.coverage.polynomials import Numbers
from cudamagic.checks.coverage.reach import Shortfall, offset_in
from cudamagic.model.job import Copy, Fill, Job, Read, Write
from cudamagic.model.launch import Address, Launch


def rest_is_taken_up(job: Job, launch: Launch, shortfall: Shortfall, analysis: Analysis) -> bool:
    """Whether a step is given a pointer further into the array, or a kernel begins its work well inside it."""
    start = next((each.address for each in launch.relocations if each.at == shortfall.array), None)
    if start is None:
        return False
    if _is_pointed_into_elsewhere(job, launch, start):
        return True
    stores = any(access.stores for access in analysis.accesses if access.array == shortfall.array)
    # Half, since the two parts may overlap, and a stencil's first element is not the array's.
    late = shortfall.reached * analysis.element_bytes(shortfall.array) // 2
    latest = {other.configuration.site.span: other for other in job.launches}
    return any(_begins_late(job, other, start, late, stores=stores) for other in latest.values() if other != launch)


def is_shared_with_another_step(job: Job, launch: Launch, start: Address) -> bool:
    """Whether a step is given a pointer further into the array, or another kernel the very same arrays."""
    arrays, symbol = {each.address for each in launch.relocations}, launch.configuration.kernel.symbol
    others = {each.relocations for each in job.launches if each.configuration.kernel.symbol != symbol}
    return _is_pointed_into_elsewhere(job, launch, start) or any(
        {each.address for each in relocations} == arrays for relocations in others
    )


def _is_pointed_into_elsewhere(job: Job, launch: Launch, start: Address) -> bool:
    pointers = {step.destination for step in job.steps if isinstance(step, Fill | Copy | Write)}
    pointers.update(step.source for step in job.steps if isinstance(step, Copy | Read))
    others = {other.relocations for other in job.launches} - {launch.relocations}
    pointers.update(each.address for relocations in others for each in relocations)
    return any(_is_elsewhere_in(job, start, pointer) for pointer in pointers)


def _is_elsewhere_in(job: Job, start: Address, other: Address) -> bool:
    """Views that overlap are separate arrays of one region."""
    if other.target == start.target:
        return other.offset != start.offset
    if isinstance(start.target, str) or isinstance(other.target, str):
        return False
    first, second = job.arrays[start.target], job.arrays[other.target]
    return first.region == second.region and first.offset != second.offset


def _begins_late(job: Job, launch: Launch, start: Address, late: int, *, stores: bool) -> bool:
    """Whether each of its uses of the array, or each of its stores, begins `late` bytes into it or may do so."""
    configuration = launch.configuration
    arrays = [each.at for each in launch.relocations if each.address == start]
    analysis = analyse(job.build.ptx, configuration.kernel)
    numbers = Numbers(configuration.grid, configuration.block, launch.parameters)
    accesses = [each for each in analysis.accesses if each.array in arrays and (each.stores or not stores)]
    return bool(accesses) and all(_first_byte(each, analysis, numbers, late) >= late for each in accesses)


def _first_byte(access: Access, analysis: Analysis, numbers: Numbers, otherwise: int) -> int:
    """`otherwise` if it depends on an argument in a way that is not known, as in a loop that starts at one."""
    if not access.address.known:
        return otherwise if analysis.numbers & access.address.sources else 0
    # By how much the first thread fails a test such as `i >= start` is the number of threads that are left out.
    tests = (each.value for each in access.conditions if each.relation == "<" and each.value.known)
    skipped = max((numbers.of(value) + 1 for value in tests if not value.uniform), default=0)
    return offset_in(access.array, access.address, numbers) + max(skipped, 0) * analysis.element_bytes(access.array)
