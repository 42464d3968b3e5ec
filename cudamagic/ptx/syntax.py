"""What a PTX module is made of. https://docs.nvidia.com/cuda/parallel-thread-execution/#syntax

Every `start` and `end` is an index into `Module.text`, so that the text can be rewritten in place.
A `scope` tells apart names that nested `{ }` blocks declare again; it is 0 at the top of a function.
"""

import functools
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

BITS = {
    "pred": 1,
    **{f"{kind}{bits}": bits for kind in "bsu" for bits in (8, 16, 32, 64)},
    "b128": 128,
    "f16": 16,
    "bf16": 16,
    "f32": 32,
    "tf32": 32,
    "f64": 64,
    "f32x2": 64,
    "f16x2": 32,
    "bf16x2": 32,
    "s16x2": 32,
    "u16x2": 32,
    "e4m3x2": 16,
    "e5m2x2": 16,
    "e2m3x2": 16,
    "e3m2x2": 16,
    "e2m1x2": 8,
    "ue8m0x2": 16,
}
"""The width of each type that a register can hold."""

VECTOR_LENGTHS = {"v2": 2, "v4": 4, "v8": 8}
SPACES = frozenset({"global", "shared", "local", "const", "param"})

_LIBRARY = re.compile(
    r"__nv_|<device runtime>|[/\\](nvidia|cuda[-\d.]*|targets)[/\\](.*[/\\])?include[/\\]|[/\\]cudamagic[/\\]compiler"
)


def typed(value: int, type_: str) -> int:
    """The number that the low bits of `value` stand for in an integer type."""
    value %= 1 << BITS[type_]
    return value - (value >> BITS[type_] - 1 << BITS[type_]) if type_[0] == "s" else value


class PtxError(ValueError):
    """The text is not PTX."""


class Register(NamedTuple):
    name: str
    type: str  # as declared
    scope: int = 0


class Symbol(NamedTuple):
    """A variable, parameter, function, label or special register (`%tid.x`), the sink `_`, or text that is not read."""

    name: str
    scope: int = 0
    offset: int = 0  # `table+4`


class Integer(NamedTuple):
    value: int


class Float(NamedTuple):
    bits: int  # the IEEE 754 pattern
    width: int  # 32 or 64


class Memory(NamedTuple):
    """`[base+offset]`"""

    base: Register | Symbol | None
    offset: int = 0


@dataclass(frozen=True)
class Negated:
    """`!p`"""

    predicate: "Operand"


@dataclass(frozen=True)
class Pair:
    """`d|p`"""

    first: "Operand"
    second: "Operand"


@dataclass(frozen=True)
class Vector:
    """`{a, b}`, the `(a, b)` of a call, or the `[a, b]` of a texture access."""

    items: tuple["Operand", ...]


Operand = Register | Symbol | Integer | Float | Memory | Negated | Pair | Vector


class Location(NamedTuple):
    """A `.loc` directive. `file` is a key of `Module.files`."""

    file: int
    line: int
    column: int
    inlined_at: "Location | None" = None


class Instruction(NamedTuple):
    opcode: str  # "cvt"
    modifiers: tuple[str, ...]  # ("rn", "f32", "s32")
    operands: tuple[Operand, ...]
    guard: Register | Negated | None = None  # `@p`, `@!p`
    location: Location | None = None
    start: int = 0  # of the guard, if there is one
    end: int = 0  # just after the semicolon

    @property
    def name(self) -> str:
        return ".".join((self.opcode, *self.modifiers))

    @property
    def types(self) -> tuple[str, ...]:
        return tuple(modifier for modifier in self.modifiers if modifier in BITS)

    @property
    def nbytes(self) -> int:
        """That a load, a store or an atomic moves: all of a vector's elements together."""
        elements = max(VECTOR_LENGTHS.get(modifier, 1) for modifier in self.modifiers)
        return BITS[self.types[0]] // 8 * elements

    @property
    def space(self) -> str | None:
        """The first state space named, without a suffix such as `::cta`; None for a generic address."""
        stems = (modifier.partition("::")[0] for modifier in self.modifiers)
        return next((stem for stem in stems if stem in SPACES), None)

    @property
    def in_library(self) -> bool:
        """Whether it has no line of its own, which after the CPU engine's inlining marks code of CUDA's."""
        return not (self.location and self.location.line)


class Label(NamedTuple):
    symbol: Symbol
    targets: tuple[Symbol, ...] = ()  # the list of a `.branchtargets`


class Variable(NamedTuple):
    """A declaration in memory, or a parameter."""

    name: str
    space: str  # one of SPACES, or "reg" for a parameter passed in a register
    type: str
    size: int  # in bytes; 0 for `[]`
    align: int
    extern: bool = False
    initializer: str = ""  # see `parser.initial_values`
    scope: int = 0


class Body(NamedTuple):
    statements: tuple[Instruction | Label, ...]
    variables: tuple[Variable, ...]


@dataclass(frozen=True, eq=False)
class Function:
    name: str
    is_kernel: bool
    parameters: tuple[Variable, ...]
    results: tuple[Variable, ...]
    directives: Mapping[str, tuple[int, ...]]  # {"maxntid": (256, 1, 1), "explicitcluster": ()}
    start: int  # of the header
    body_start: int  # just after the `{`
    end: int  # just after the `}`
    parse_body: Callable[[], Body] | None = field(repr=False)  # None if the function is only declared

    @property
    def defined(self) -> bool:
        return self.parse_body is not None

    @functools.cached_property
    def body(self) -> Body:
        """Parsed when first asked for: most functions of a module that includes a library never are."""
        return self.parse_body() if self.parse_body else Body((), ())

    @property
    def instructions(self) -> list[Instruction]:
        return [statement for statement in self.body.statements if isinstance(statement, Instruction)]


@dataclass(frozen=True, eq=False)
class Module:
    text: str = field(repr=False)
    target: str  # "sm_90"
    functions: Mapping[str, Function]
    variables: Mapping[str, Variable]  # those outside functions
    files: Mapping[int, str]
    optimised: str = field(default="", repr=False)  # for a `-G` module, the optimised PTX of the same source

    @functools.cached_property
    def pointed_to(self) -> list[Function]:
        """What a call through a pointer may reach. Another kernel, or the host, may have stored the pointer."""
        names = re.findall(r"\bmov\.[ub]64\s+[^,;]+,\s*([\w$]+)\s*;", self.text)
        for variable in self.variables.values():
            names += re.findall(r"[A-Za-z_$][\w$]*", variable.initializer)
        named = (self.functions[name] for name in dict.fromkeys(names) if name in self.functions)
        return [each for each in named if each.defined and not each.is_kernel]

    @functools.cached_property
    def user_files(self) -> frozenset[int]:
        """The keys of `files` that are not CUDA's headers, or ours."""
        return frozenset(number for number, path in self.files.items() if not _LIBRARY.search(path))

    def users_place(self, instruction: Instruction) -> Location | None:
        """Its place in the user's code or, if it was inlined from a library, that of the call."""
        place = instruction.location
        while place and place.file not in self.user_files:
            place = place.inlined_at
        return place
