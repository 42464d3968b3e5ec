"""Integer expressions as sums of products, so that two spellings of one index compare equal."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from cudamagic.model.launch import Dim3
from cudamagic.rounding import quotient

INDICES = frozenset(f"%{name}.{axis}" for name in ("tid", "ctaid") for axis in "xyz")
EXTENTS = frozenset(f"%{name}.{axis}" for name in ("ntid", "nctaid") for axis in "xyz")
ARGUMENT = "argument"
UNKNOWN = "unknown"

Sources = frozenset[str | int]
"""What a value was computed from: names of INDICES and global variables, and offsets of arguments."""


@dataclass(frozen=True, eq=False)
class Atom:
    """A value that is no sum or product. Equal atoms are made only once, so they compare by identity."""

    name: str  # one of INDICES or EXTENTS, ARGUMENT, UNKNOWN, or an operation such as "div"
    sources: Sources = frozenset()
    type: str = ""  # "s32", for an argument or an operation
    operands: tuple["Polynomial", ...] = ()
    offset: int = 0  # of an argument, in the parameter bytes
    uniform: bool = False  # whether the launch's shape and arguments alone give its value
    depth: int = 0


Product = tuple[Atom, ...]


@dataclass(frozen=True)
class Polynomial:
    terms: frozenset[tuple[Product, int]]

    @classmethod
    def of(cls, value: Atom | int) -> "Polynomial":
        return cls._collected([((value,), 1) if isinstance(value, Atom) else ((), value)])

    @classmethod
    def _collected(cls, terms: Iterable[tuple[Product, int]]) -> "Polynomial":
        sums: Counter[Product] = Counter()
        for product, coefficient in terms:
            sums[product] += coefficient
        return cls(frozenset(term for term in sums.items() if term[1]))

    def __add__(self, other: "Polynomial") -> "Polynomial":
        return self._collected((*self.terms, *other.terms))

    def __neg__(self) -> "Polynomial":
        return Polynomial(frozenset((product, -coefficient) for product, coefficient in self.terms))

    def __sub__(self, other: "Polynomial") -> "Polynomial":
        return self + -other

    def __mul__(self, other: "Polynomial") -> "Polynomial":
        return self._collected(
            (tuple(sorted(left + right, key=id)), a * b) for left, a in self.terms for right, b in other.terms
        )

    @property
    def atoms(self) -> set[Atom]:
        return {atom for product, _ in self.terms for atom in product}

    @property
    def sources(self) -> Sources:
        return frozenset().union(*(atom.sources for atom in self.atoms))

    @property
    def uniform(self) -> bool:
        return all(atom.uniform for atom in self.atoms)

    @property
    def known(self) -> bool:
        """Whether its value in a given thread follows from the launch's shape and arguments."""
        return all(atom.name != UNKNOWN and all(each.known for each in atom.operands) for atom in self.atoms)

    @property
    def roams(self) -> bool:
        """Whether it starts from the thread's indices, and then goes where a loop or a branch takes it."""
        return any(atom.name == UNKNOWN and atom.sources & INDICES for atom in self.atoms)

    @property
    def constant(self) -> int:
        return dict(self.terms).get((), 0)


ONE = Polynomial.of(1)


def _quotient(dividend: int, divisor: int) -> int:
    """A GPU does not fault on a zero divisor, and neither must a check."""
    return quotient(dividend, divisor) if divisor else -1


OPERATIONS: dict[str, Callable[..., int]] = {
    "div": lambda bits, a, b: _quotient(a, b),
    "rem": lambda bits, a, b: a - b * _quotient(a, b),
    "shr": lambda bits, a, b: a >> b % 256,
    "shl": lambda bits, a, b: a << b % 256,
    "mul.hi": lambda bits, a, b: a * b >> bits,
    "min": lambda bits, a, b: min(a, b),
    "max": lambda bits, a, b: max(a, b),
    "and": lambda bits, a, b: a & b,
    "or": lambda bits, a, b: a | b,
    "cvt": lambda bits, a: a,
}


def _wrapped(value: int, bits: int, *, signed: bool) -> int:
    value &= (1 << bits) - 1
    return value - (1 << bits) if signed and value >> (bits - 1) else value


class Numbers:
    """The values of uniform atoms in one launch or, given a `thread` of its first block, of all known atoms.

    Every value is read as signed, so that a negative size does not look huge, but for the arguments of an unsigned
    type narrower than `int`.
    """

    def __init__(self, grid: Dim3, block: Dim3, parameters: bytes, thread: Sequence[int] = (0, 0, 0)) -> None:
        sizes = {"nctaid": grid, "ntid": block, "ctaid": (0, 0, 0), "tid": thread}
        self.built_in = {f"%{name}.{axis}": size[at] for name, size in sizes.items() for at, axis in enumerate("xyz")}
        self._parameters = parameters
        self._known: dict[Atom, int] = {}

    def of(self, polynomial: Polynomial) -> int:
        return sum(coefficient * self.product(atoms) for atoms, coefficient in polynomial.terms)

    def product(self, atoms: Iterable[Atom]) -> int:
        result = 1
        for atom in atoms:
            if atom not in self._known:
                self._known[atom] = self._atom(atom)
            result *= self._known[atom]
        return result

    def _atom(self, atom: Atom) -> int:
        if atom.name in self.built_in:
            return self.built_in[atom.name]
        bits = int(atom.type[1:])
        if atom.name == ARGUMENT:
            data = self._parameters[atom.offset : atom.offset + bits // 8]
            return int.from_bytes(data, "little", signed=atom.type[0] == "s")
        operands = (_wrapped(self.of(operand), bits, signed=atom.type[0] == "s") for operand in atom.operands)
        return _wrapped(OPERATIONS[atom.name](bits, *operands), bits, signed=True)
