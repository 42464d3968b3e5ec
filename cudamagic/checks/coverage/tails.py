"""Finds a kernel that takes its elements several at a time, and leaves out those that do not fill a last group."""

from collections.abc import Iterator
from typing import NamedTuple

from cudamagic import phrases
from cudamagic.checks.coverage.accesses import Access, Analysis
from cudamagic.checks.coverage.other_steps import is_shared_with_another_step
from cudamagic.checks.coverage.polynomials import Numbers
from cudamagic.diagnostics import Finding, rule
from cudamagic.model.ctype import Scalar
from cudamagic.model.job import Job
from cudamagic.model.launch import Launch

_WORD_BYTES = 4
_LARGEST_GROUP = 16


class Tail(NamedTuple):
    array: int  # the offset of its pointer in the parameters
    access: Access
    length: int  # in elements
    dropped: int


def find_tail(job: Job, launch: Launch, analysis: Analysis) -> Tail | None:
    """An argument must tell that the whole array is meant. Outputs are looked at first."""
    counts = {
        at: int.from_bytes(launch.parameters[at : at + field.type.size], "little")
        for at, field in analysis.fields.items()
        if isinstance(field.type, Scalar) and field.type.kind in ("int", "uint")
    }
    tails = []
    for at, address, _ in launch.relocations:
        accesses = [each for each in analysis.accesses if each.array == at]
        if not (accesses and isinstance(address.target, int)):
            continue
        array, width = job.arrays[address.target], min(each.width or 1 for each in accesses)
        nbytes, element = array.nbytes - address.offset, array.dtype.itemsize
        element = _WORD_BYTES if nbytes % element else element  # a program's array has the type of the parameter
        length, access = nbytes // element, max(accesses, key=lambda each: each.stores)
        for size, count in counts.items():
            dropped = nbytes % width // element if count in (length, nbytes // width) else 0
            if count == length and access.stores and not dropped:
                dropped = _rounded_away(
                    launch, analysis, size, count, in_place=not all(each.stores for each in accesses)
                )
                if dropped and _stops_before(launch, accesses, element, length - dropped - 1):
                    continue
            if dropped and not is_shared_with_another_step(job, launch, address):
                tails.append(Tail(at, access, length, dropped))
    return max(tails, key=lambda each: each.access.stores, default=None)


def _stops_before(launch: Launch, accesses: list[Access], element: int, index: int) -> bool:
    """Whether a thread stores one element, and none stores that at `index`, as when each group gives one result."""
    (store, *others) = (each for each in accesses if each.stores)
    if others or store.width != element or not store.address.known:
        return False
    numbers = Numbers(launch.configuration.grid, launch.configuration.block, launch.parameters, (index, 0, 0))
    return any(each.value.known and not each.holds(numbers) for each in store.conditions)


def _rounded_away(launch: Launch, analysis: Analysis, size: int, count: int, *, in_place: bool) -> int:
    """By how much the argument at `size` can shrink before any guard or address changes, if it is rounded down.

    A kernel that works on pairs in place, as an odd-even sort does, rightly leaves the odd element alone.
    """
    values = {
        value for each in analysis.accesses for value in (each.address, *(test.value for test in each.conditions))
    }
    atoms = [atom for value in values for atom in value.atoms if size in atom.sources]
    if not atoms or not all(atom.uniform for atom in atoms):
        return 0

    def evaluated(argument: int) -> list[int]:
        parameters, nbytes = bytearray(launch.parameters), analysis.fields[size].type.size
        parameters[size : size + nbytes] = (argument % 256**nbytes).to_bytes(nbytes, "little")
        numbers = Numbers(launch.configuration.grid, launch.configuration.block, bytes(parameters))
        return [numbers.product([atom]) for atom in atoms]

    now = evaluated(count)
    dropped = next((less for less in range(_LARGEST_GROUP) if evaluated(count - less - 1) != now), 0)
    group = dropped + next((more for more in range(1, _LARGEST_GROUP + 1) if evaluated(count + more) != now), 0)
    return dropped if group > max(dropped, 2 * in_place) and dropped == count % group else 0


@rule("tail-dropped", "warning")
def tail_dropped(launch: Launch, tail: Tail, analysis: Analysis) -> Iterator[Finding]:
    """A kernel works on whole groups of elements, as `float4` or `n / 4` makes it, and the last few fill no group.

    Nothing is said if another launch or a copy may do the rest.

    Setup:
        n = 10
        x = np.zeros(n, "f4")

    Wrong:
        %%cuda_launch --grid 1 --block 32
        __global__ void fill(float* x, int n) {
            int i = threadIdx.x;
            if (i < n / 4) ((float4*)x)[i] = make_float4(1, 1, 1, 1);
        }

    Right:
        %%cuda_launch --grid 1 --block 32
        __global__ void fill(float* x, int n) {
            int i = threadIdx.x;
            if (i < n / 4) ((float4*)x)[i] = make_float4(1, 1, 1, 1);
            if (i < n % 4) x[n - 1 - i] = 1;
        }
    """
    kernel, name = launch.configuration.kernel, analysis.fields[tail.array].name
    yield Finding(
        f"{kernel.name} never {'writes' if tail.access.stores else 'reads'} the last "
        f"{phrases.count(tail.dropped, 'element').removeprefix('1 ')} of {name}: it takes only whole groups, and "
        f"{tail.length:,} elements leave {tail.dropped} over",
        f"after the groups, do the rest one by one: let each thread i < {tail.dropped} take "
        f"{name}[{tail.length - tail.dropped} + i], which for n elements in groups of k is {name}[n - n % k + i]",
        tail.access.span or kernel.span,
    )
