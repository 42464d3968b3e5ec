"""How far a launch's indices go, against the sizes that the kernel compares them with.

An axis is short if the first thread of one more block would still pass the guard. Asking about the next block, and not
about the last thread, keeps this right for kernels in which a thread handles several elements.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cudamagic.checks.coverage.accesses import Access, Analysis, Condition
from cudamagic.checks.coverage.polynomials import INDICES, Numbers, Polynomial, Sources
from cudamagic.checks.wording import AXES
from cudamagic.diagnostics import Span


class Guard(NamedTuple):
    """`index < size`, where the index goes up by `step` with each of `extent` blocks, or threads if it has no block."""

    leader: str  # the most significant part of the index: "%ctaid.x"
    indices: Sources
    step: int
    extent: int
    size: int
    size_expression: Polynomial
    span: Span | None
    overlap: int = 0  # how many indices each block shares with the next, as tiles with a halo do

    @property
    def axis(self) -> int:
        return AXES.index(self.leader[-1])

    @property
    def by_block(self) -> bool:
        return self.leader.startswith("%ctaid")

    @property
    def reached(self) -> int:
        return min(self.step * self.extent + self.overlap, self.size)


class Shortfall(NamedTuple):
    """An array of which a part gets no thread."""

    array: str | int
    guards: tuple[Guard, ...]  # at most one for each axis, and at least one of them short
    exchanged: bool  # whether the grid would do with x and y exchanged

    @property
    def size(self) -> int:
        return math.prod(guard.size for guard in self.guards)

    @property
    def reached(self) -> int:
        return math.prod(guard.reached for guard in self.guards)


@dataclass
class _Use:
    """An access, with its conditions worked out for one launch."""

    access: Access
    guards: dict[str, Guard]  # the tightest, by leader
    doubts: Sources  # the indices in conditions that are not understood
    excludes: bool  # whether it skips some values of an index, such as the last or the odd ones


def shortfalls(analysis: Analysis, numbers: Numbers, lengths: Mapping[str | int, int]) -> list[Shortfall]:
    """`lengths` are the elements that each array has, as far as that is known."""
    uses = [use for access in analysis.accesses if (use := _use(access, numbers))]
    guards: dict[str | int, dict[int, Guard]] = defaultdict(dict)
    for leader in sorted({leader for use in uses for leader in use.guards}):
        for array, deciding in _deciding(uses, leader).items():
            if guard := _common_guard(deciding, leader):
                guards[array].setdefault(guard.axis, guard)
    found = []
    for array, by_axis in guards.items():
        shortfall = Shortfall(array, tuple(by_axis[axis] for axis in sorted(by_axis)), _is_exchanged(by_axis))
        short = [guard for guard in shortfall.guards if guard.reached < guard.size]
        if not short or lengths.get(array, math.inf) <= shortfall.reached:
            continue  # if the whole array is reached, it is the guard that is too wide
        if array in lengths and _is_one_too_wide(short, lengths[array]):
            continue
        if _is_mopped_up(array, uses) or any(
            _would_overrun(use, shortfall, analysis, numbers, lengths) for use in uses
        ):
            continue
        # The guards of an array that is several times their size count its rows, not its elements.
        by_rows = lengths.get(array, 0) >= 2 * shortfall.size
        element = analysis.element_bytes(array)
        if shortfall.exchanged or any(_is_mistake(guard, array, uses, element, by_rows=by_rows) for guard in short):
            found.append(shortfall)
    return found


def _use(access: Access, numbers: Numbers) -> _Use | None:
    """None if the launch's arguments rule the access out."""
    use = _Use(access, {}, access.looping, excludes=False)
    for condition in access.conditions:
        if condition.value.uniform:
            if not condition.holds(numbers):
                return None
            continue
        linear = linear_form(condition.value, numbers)
        if condition.relation == "!=" or (condition.relation == "==" and not linear):
            use.excludes = True
        elif linear and condition.relation == "<" and all(factor <= 0 for factor in linear[0].values()):
            continue  # a lower bound takes nothing from the far end
        elif linear and condition.relation == "<" and (guard := _guard(condition, *linear, access, numbers)):
            guard = _in_groups(guard, access.address, numbers)
            rival = use.guards.setdefault(guard.leader, guard)
            use.guards[guard.leader] = min(rival, guard, key=lambda each: each.size / each.step)
        else:
            use.doubts |= condition.value.sources & INDICES
    return use


def guards_of(access: Access, numbers: Numbers) -> list[Guard]:
    use = _use(access, numbers)
    return list(use.guards.values()) if use else []


def linear_form(value: Polynomial, numbers: Numbers) -> tuple[dict[str, int], Polynomial] | None:
    """`value` as a factor for each index, and a uniform rest."""
    factors: dict[str, int] = defaultdict(int)
    rest = set()
    for product, coefficient in value.terms:
        varying = [atom for atom in product if not atom.uniform]
        if not varying:
            rest.add((product, coefficient))
        elif len(varying) == 1 and varying[0].name in INDICES:
            factors[varying[0].name] += coefficient * numbers.product(atom for atom in product if atom.uniform)
        else:
            return None
    return factors, Polynomial(frozenset(rest))


def _guard(
    condition: Condition, factors: Mapping[str, int], rest: Polynomial, access: Access, numbers: Numbers
) -> Guard | None:
    # An argument added to the index says where this launch's share starts: other launches may do the rest.
    starts_anywhere = any(sign > 0 and any(atom.sources for atom in product) for product, sign in rest.terms)
    if starts_anywhere or min(factors.values()) <= 0:
        return None
    counts = {index: numbers.built_in[index.replace("%", "%n")] for index in sorted(factors)}
    candidates = [index for index in counts if "ctaid" in index] or list(counts)
    leader = max([index for index in candidates if counts[index] > 1] or candidates[:1], key=factors.__getitem__)
    spread = sum(factors[index] * (counts[index] - 1) for index in counts if index != leader)
    overlap = max(spread + 1 - factors[leader], 0)
    if overlap and not _is_place_of_store(factors, access, numbers):
        return None  # it may be a sum of two indices that has no need to reach its bound
    if overlap >= factors[leader] and len([each for each in access.conditions if not each.value.uniform]) > 1:
        return None  # only some threads of each block may get this far, as under `threadIdx.x < 8`
    size = numbers.of(-rest)
    return Guard(leader, frozenset(factors), factors[leader], counts[leader], size, -rest, condition.span, overlap)


def _is_place_of_store(factors: Mapping[str, int], access: Access, numbers: Numbers) -> bool:
    """Whether an index of the block and the thread along one axis is, but for a factor, where `access` stores."""
    address = linear_form(access.address, numbers)
    overwrites = access.stores and not access.is_atomic  # blocks that add to the same places overlap by design
    if not (overwrites and address and len(factors) == 2 and len({index[-1] for index in factors}) == 1):
        return False
    first, second = factors
    return address[0][first] * factors[second] == address[0][second] * factors[first] != 0


def _in_groups(guard: Guard, address: Polynomial, numbers: Numbers) -> Guard:
    """Counts in elements, not threads, if a group of threads shares each: `row = index / 32` gives a warp a row."""
    varying = [atom for atom in address.atoms if not atom.uniform]
    if len(varying) != 1 or varying[0].name not in ("div", "shr") or not varying[0].operands[1].uniform:
        return guard
    by = numbers.of(varying[0].operands[1])
    group = by if varying[0].name == "div" else 1 << by % 64
    if group <= 0 or guard.step % group or guard.size % group:
        return guard
    terms = guard.size_expression.terms
    divided = frozenset((product, factor // group) for product, factor in terms if factor % group == 0)
    size = Polynomial(divided) if len(divided) == len(terms) else Polynomial.of(guard.size // group)
    return guard._replace(step=guard.step // group, size=guard.size // group, size_expression=size)


def _deciding(uses: Sequence[_Use], leader: str) -> dict[str | int, list[_Use]]:
    """By array, the uses that say what the work along an axis is: the stores or, in a reduction, the loads.

    Loads are the second choice because a halo makes them go further than the work does.
    """
    moving = [use for use in uses if leader in use.access.address.sources]
    if not moving:  # a count or a sum of something computed: the guard alone says how many terms it has
        return {"": sums} if (sums := [use for use in uses if use.access.stores]) and "ctaid" in leader else {}
    thread = leader.replace("ctaid", "tid")
    stores = [use for use in moving if use.access.stores]
    reduces = not any(leader in {*use.guards, *use.doubts} or thread in use.access.address.sources for use in stores)
    by_array = defaultdict(list)
    for use in moving:
        if use.access.stores != reduces:
            by_array[use.access.array].append(use)
    return by_array


def _common_guard(uses: Sequence[_Use], leader: str) -> Guard | None:
    """The guard that holds back every one of `uses`, give or take an offset within a block."""
    guards = [use.guards[leader] for use in uses if leader in use.guards]
    if len(guards) < len(uses) or any(use.doubts & use.guards[leader].indices for use in uses):
        return None
    sizes, step = [guard.size for guard in guards], guards[0].step
    if any(guard.step != step for guard in guards) or max(sizes) - min(sizes) >= step:
        return None
    guard = min(guards, key=lambda each: (len(each.size_expression.terms), each.size))
    # A constant bound on the thread's own number, such as `threadIdx.x < 32`, picks out threads and is no size.
    # So does one on the block's own number, unless that number is a term of the address.
    is_term = any(atom.name == leader for use in uses for atom in use.access.address.atoms)
    counts_work = guard.by_block and (len(guard.indices) > 1 or is_term)
    is_size = guard.size > 0 and (counts_work or guard.size_expression.sources)
    return guard if is_size else None


def _is_one_too_wide(short: Sequence[Guard], length: int) -> bool:
    """Whether they are `i <= n` for `i < n`: the grid covers n, and the array is sized by n and not by n + 1."""
    return all(
        guard.size_expression.constant == 1 == guard.size - guard.reached
        and length % guard.reached == 0 != length % guard.size
        for guard in short
    )


def _is_mopped_up(array: str | int, uses: Sequence[_Use]) -> bool:
    """Whether some loop also writes the array wherever it likes, as when one thread does what is left over."""
    addresses = (use.access.address for use in uses if use.access.stores and use.access.array == array)
    return any(not address.known and not address.sources & INDICES for address in addresses)


def _would_overrun(
    use: _Use, shortfall: Shortfall, analysis: Analysis, numbers: Numbers, lengths: Mapping[str | int, int]
) -> bool:
    """Whether the first thread that is missing would go past an array's end: then it is the guard that is too wide."""
    array, linear = use.access.array, linear_form(use.access.address, numbers)
    if array not in lengths or linear is None or use.doubts or use.excludes:
        return False
    factors, rest = linear
    offset = offset_in(array, rest, numbers)
    for guard in shortfall.guards:
        index = min(guard.reached, guard.size - 1)
        if index >= use.guards.get(guard.leader, guard._replace(size=0)).size:
            return False
        offset += factors.get(guard.leader, 0) * index // guard.step
    return offset >= lengths[array] * analysis.element_bytes(array)


def offset_in(array: str | int, address: Polynomial, numbers: Numbers) -> int:
    """The bytes that `address` adds to the array's pointer."""
    added = (term for term in address.terms if not any(array in atom.sources for atom in term[0]))
    return numbers.of(Polynomial(frozenset(added)))


def _is_exchanged(guards: Mapping[int, Guard]) -> bool:
    if 0 not in guards or 1 not in guards or not (guards[0].by_block and guards[1].by_block):
        return False
    x, y = guards[0], guards[1]
    if x.reached == x.size and y.reached == y.size:
        return False
    covers = x.step * y.extent >= x.size and y.step * x.extent >= y.size
    return covers or (x.step * x.extent >= y.size and y.step * y.extent >= x.size)


def _is_mistake(guard: Guard, array: str | int, uses: Sequence[_Use], element: int, *, by_rows: bool) -> bool:
    """Whether a short guard cannot be a merely loose one, as `i < n` is in a reversal that needs only n / 2 threads."""
    own = [use for use in uses if use.access.array == array]
    if guard.size - guard.reached == 1 and any(use.excludes for use in own):
        return False
    if guard.extent > guard.size // 2 // guard.step + 1:
        return True
    if any(_reaches_further(use, guard) for use in uses):
        return False
    widths = {use.access.address: use.access.width for use in own}
    if any(address.roams or width is None for address, width in widths.items()):
        return by_rows
    elements_each = max(sum(filter(None, widths.values())) // element, 1)
    return guard.reached * elements_each < guard.size - (elements_each - 1)


def _reaches_further(use: _Use, guard: Guard) -> bool:
    other = use.guards.get(guard.leader, guard)
    goes_on = guard.leader in use.doubts or abs(other.size - guard.size) >= guard.step
    return goes_on and guard.leader in use.access.address.sources
