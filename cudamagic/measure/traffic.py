"""What a job does with each of its arrays, as far as the optimised PTX shows, and how many bytes that moves."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from cudamagic.model.job import Copy, Fill, Job, Read, Write
from cudamagic.model.observations import Profile, Totals
from cudamagic.ptx.analysis.pointers import ESCAPES, READS, WRITES, pointer_uses


def bytes_moved(job: Job) -> int:
    """Each launch counts an array once if it reads it, and once if it writes it; once if its PTX shows neither."""
    return sum(
        repeats * job.arrays[index].nbytes * max(len(ways - {ESCAPES}), 1)
        for repeats, by_array in _launch_uses(job)
        for index, ways in by_array.items()
    )


def totals_of(job: Job, profiles: Sequence[Profile]) -> Totals | None:
    """The sum over the job's launches, each counted as the first of its shape was. None if one was not counted."""
    counted = {(each.kernel, each.blocks, each.threads): each.totals for each in profiles}
    shapes = Counter((each.kernel.name, each.grid.size, each.block.size) for each, _, _ in job.launches)
    parts = [totals * repeats for shape, repeats in shapes.items() if (totals := counted.get(shape))]
    return sum(parts, Totals()) if parts and len(parts) == len(shapes) else None


def array_uses(job: Job) -> dict[int, set[str]]:
    """`READS` and `WRITES`, by the array's index. An array whose pointer cannot be followed has both."""
    uses: dict[int | str, set[str]] = defaultdict(set)
    for _, by_array in _launch_uses(job):
        for index, ways in by_array.items():
            uses[index] |= {READS, WRITES} if ESCAPES in ways else ways
    for step in job.steps:
        if isinstance(step, Fill | Copy | Write):
            uses[step.destination.target].add(WRITES)
        if isinstance(step, Copy):
            uses[step.source.target].add(READS)
        if isinstance(step, Read):
            uses[step.source.target].add(READS)
        for relocation in step.relocations if isinstance(step, Write) else ():
            uses[relocation.address.target] |= {READS, WRITES}
    return {index: ways for index, ways in uses.items() if isinstance(index, int)}


def _launch_uses(job: Job) -> Iterator[tuple[int, dict[int, set[str]]]]:
    """For each distinct launch: how often it is made, and what it does with each array."""
    launches = Counter((step.configuration.kernel, step.relocations) for step in job.launches)
    for (kernel, relocations), repeats in launches.items():
        by_offset = pointer_uses(job.build.ptx, kernel)
        by_array: dict[int, set[str]] = defaultdict(set)
        for at, address, _ in relocations:
            if isinstance(address.target, int):
                by_array[address.target] |= by_offset[at]
        yield repeats, by_array
