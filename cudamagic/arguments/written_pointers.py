"""Which of a launch's pointers a kernel may write through, going by its code and not only by `const`."""

from typing import NamedTuple

from cudamagic.model.launch import Launch
from cudamagic.ptx.analysis.pointers import stores


class Writes(NamedTuple):
    """Sets of pointers, each by its offset in the parameter bytes."""

    possible: frozenset[int]  # nothing can be written through any other
    likely: frozenset[int]  # those of them that are not const, or that alone can account for some store
    escaped: frozenset[int]  # those whose own value may be stored, or passed to a function


def writes_of(launch: Launch, optimised_ptx: str) -> Writes:
    pointers = {at: const for at, _, const in launch.relocations}
    mutable = frozenset(at for at, const in pointers.items() if not const)
    found = stores(optimised_ptx, launch.configuration.kernel)
    if found is None:
        return Writes(frozenset(pointers), mutable, frozenset(pointers))

    def among(offsets: frozenset[int]) -> frozenset[int]:
        return frozenset(at for at in pointers if not offsets.isdisjoint(range(at, at + 8)))

    escaped, addresses = among(found.escaped), [among(each) for each in found.addresses]
    likely = (escaped & mutable).union(*(each & mutable or each for each in addresses))
    return Writes(escaped.union(*addresses), likely, escaped)
