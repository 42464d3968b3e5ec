"""What the routines of one kernel have in common: where variables lie, and the list of sites."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from cudamagic.backends.cpu.codegen.variables import Part
from cudamagic.backends.cpu.runtime import records
from cudamagic.diagnostics import Span
from cudamagic.model.launch import Dim3
from cudamagic.model.waivers import Waivers
from cudamagic.ptx.analysis.inlining import Routine
from cudamagic.ptx.analysis.promotion import PARAMETER, parameter_offsets
from cudamagic.ptx.syntax import Function, Instruction, Module, Register, Symbol, Variable
from cudamagic.rounding import round_up

RESERVED_SHARED = "%reserved_smem_offset"
RESERVED_SHARED_BYTES = 1024
ALIGNMENT = 16


Recording = Literal["", "accesses", "steps", "origins", "unset", "not finite", "rows"]
"""What a replay records: for `--profile` and `--map`, `--trace`, `--why`, or an audit. Empty for the launch itself."""


class Variant(NamedTuple):
    """What a translation depends on, besides the PTX."""

    sanitize: bool
    trace: Recording
    whole_warps: bool  # the block's last is full too
    index_masks: tuple[int, ...]  # see `thread_index_masks`
    pointers: tuple[tuple[int, int], ...]  # where the parameters hold a valid pointer, and its alignment: 16 or 1
    waivers: Waivers
    tracks_taint: bool  # see tainting.py
    has_lanes: bool = True  # a block has more than one thread


def thread_index_masks(block: Dim3) -> tuple[int, ...]:
    """The bits that threadIdx.x, y and z may have set, from which LLVM can tell that a tile's accesses are in bounds.

    Blocks with only an x axis all share one translation.
    """
    sizes = (records.MAX_THREADS, 1, 1) if block.size == block.x else block
    return tuple((1 << (size - 1).bit_length()) - 1 for size in sizes)


@dataclass(eq=False)
class Origin:
    """An allocation that the translator can name, so that its bounds need no looking up."""

    space: int
    name: str  # the PTX symbol; empty for a pointer among the kernel's parameters
    number: int  # of the allocation; for global memory, an index into `Launch.origins` instead
    offset: int = 0  # in the block's shared memory, the routine's frame, or the parameters
    size: int | None = None  # None if only the launch knows
    align: int = 1
    narrowest: int = ALIGNMENT  # the bytes in its narrowest access
    accessed: bool = False
    written: bool = False


Feature = Literal[
    "clock", "fence", "host", "heap", "grid", "cluster", "counts", "unknown read", "unknown write", "narrow write"
]
SiteKind = Literal[
    "access",
    "branch",
    "step",
    "arithmetic",
    "assignment",
    "barrier",
    "wait",
    "division",
    "trap",
    "assert",
    "stack",
    "call",
    "free",
    "texture",
    "texture bounds",
    "surface bounds",
    "surface alignment",
    "mask",
    "use",
    "unsupported",
    "variable",
    "fence",
]


@dataclass
class Site:
    """An instruction that can fault, wait or be observed."""

    kind: SiteKind
    instruction: str = ""
    span: Span | None = None  # the user's line
    in_library: bool = False  # in code of CUDA's own, which that line called
    routine: int = 0  # the kernel is 0, and a callee comes after its first caller
    source: Instruction = field(default=Instruction("", (), ()))
    flops: dict[str, int] = field(default_factory=dict)  # from an "arithmetic" site to the next branch, by precision
    register: Register | None = None  # that an "assignment" sets
    variable: Part | None = None  # that it declares, or that its line assigns
    negated: bool = False  # whether a "branch" is taken when the condition in the source is false
    nbytes: int = 0
    how: int = 0  # flags from records.py
    origin: Origin | None = None
    place: int = 0  # see dataflow.Update
    updates: bool = False  # its line both reads and writes the place, as `x[i] += 1` does
    later_field: bool = False  # see records.LATER_FIELD
    wait: int = records.NOTHING  # this and the rest: see records.Wait
    operand: int = 0
    words: int = 0
    offers_absence: bool = False
    loops: int = 0
    resume: str = ""  # the IR function that carries on from it


@dataclass
class Layout:
    module: Module
    kernel: Function
    variables: Mapping[str, Variable]
    variant: Variant
    sites: list[Site] = field(default_factory=lambda: [Site("wait"), Site("wait")])
    globals: list[Origin] = field(default_factory=list)
    shared: list[Origin] = field(default_factory=list)
    locals: list[Origin] = field(default_factory=list)
    static_shared: int = 0
    frame_alignment: int = ALIGNMENT
    counted_loops: int = 0  # see rounds.py
    definitions: dict[str, str] = field(default_factory=dict)  # IR that routines need, by symbol
    polls: bool = False  # some thread acts on a value that another may change meanwhile
    signals: bool = False  # threads may order their work by a lock or a flag
    fences: bool = False
    in_step: bool = False  # see in_step.py
    uses: set[Feature] = field(default_factory=set)
    _origins: dict[str | int, Origin] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.parameters, self.parameter_bytes = parameter_offsets(self.kernel)
        self.maps_blocks = "mapa." in self.module.text  # a shared address may be another block's
        files = {each.location.file for each in self.kernel.instructions if each.location}
        self.is_a_librarys = bool(files) and files.isdisjoint(self.module.user_files)  # the kernel, as Thrust's are

    def add_site(self, kind: SiteKind, instruction: Instruction) -> tuple[int, Site]:
        self.sites.append(
            Site(kind, instruction.name, self.span_of(instruction), instruction.in_library, source=instruction)
        )
        return len(self.sites) - 1, self.sites[-1]

    def note_access(self, origin: Origin | None, nbytes: int, how: int) -> None:
        if origin:
            origin.narrowest = min(origin.narrowest, nbytes)
            origin.accessed = True
            origin.written |= bool(how & records.WRITES)
            return
        self.uses.add("unknown write" if how & records.WRITES else "unknown read")
        if how & records.WRITES and nbytes < 4:
            self.uses.add("narrow write")

    def granule_shift(self, narrowest: int, element: int) -> int:
        """Memory that unknown pointers may write is watched by the element, or by the word if that is smaller."""
        if "unknown write" in self.uses:
            narrowest = min(narrowest, element if "narrow write" in self.uses else 4, 4)
        return narrowest.bit_length() - 1

    def waives(self, finding: int, instruction: Instruction) -> bool:
        return self.variant.waivers.allow(records.FINDING_CODES[finding], self.span_of(instruction))

    def span_of(self, instruction: Instruction) -> Span | None:
        place = instruction.location
        place = place and (place.inlined_at or place)
        return Span.compiled(self.module.files.get(place.file, ""), place.line) if place and place.line else None

    def place(self, symbol: Symbol) -> tuple[Origin, int] | None:
        """The allocation outside the frame that a symbol points into, and how far."""
        if symbol.name == PARAMETER:
            alignment = dict(self.variant.pointers).get(symbol.offset)
            return (self._global(symbol.offset, alignment), 0) if alignment else None
        if (offset := self.parameters.get(Symbol(symbol.name, symbol.scope))) is not None:
            return self._global(PARAMETER, ALIGNMENT), offset + symbol.offset
        if symbol.name.startswith(RESERVED_SHARED):
            return self._shared(Variable(RESERVED_SHARED, "shared", "b8", RESERVED_SHARED_BYTES, 4)), 0
        variable = self.variables.get(symbol.name)
        if variable is None:
            return None
        return self._shared(variable) if variable.space == "shared" else self._global(variable.name, 16), symbol.offset

    def _global(self, key: str | int, align: int) -> Origin:
        if key not in self._origins:
            name, offset = (key, 0) if isinstance(key, str) else ("", key)
            self._origins[key] = Origin(records.GLOBAL, name, len(self.globals), offset, align=align)
            self.globals.append(self._origins[key])
        return self._origins[key]

    def _shared(self, variable: Variable) -> Origin:
        """All `extern` arrays are the same memory, which comes after the static ones."""
        key = "%dynamic" if variable.extern else variable.name
        if key in self._origins:
            return self._origins[key]
        if variable.extern:
            origin = Origin(records.SHARED, variable.name, records.DYNAMIC_SHARED, align=4)
        else:
            number = records.FIRST_STATIC_SHARED + len(self.shared)
            if number >= records.WHOLE_STACK:
                raise OverflowError(f"it has more than {len(self.shared)} __shared__ variables")
            offset = round_up(self.static_shared, max(variable.align, ALIGNMENT))
            origin = Origin(records.SHARED, variable.name, number, offset, variable.size, variable.align)
            self.static_shared = offset + variable.size
        self.shared.append(origin)
        self._origins[key] = origin
        return origin

    def frame(self, routine: Routine) -> tuple[dict[Symbol, Origin], int]:
        """Places a routine's variables in its frame. Returns them, and where they end."""
        function = routine.function
        interface = [] if function.is_kernel else [Symbol(each.name) for each in function.results + function.parameters]
        offsets, end = interface_offsets(routine.frame_variables[symbol].size for symbol in interface)
        fixed = dict(zip(interface, offsets, strict=True))
        origins = {}
        for symbol, variable in routine.frame_variables.items():
            offset = fixed.get(symbol) or round_up(end, variable.align)
            end = max(end, offset + variable.size)
            self.frame_alignment = max(self.frame_alignment, variable.align)
            # Only the kernel's frame is always at the same depth, so only its variables can have numbers.
            number = records.FIRST_LOCAL + len(self.locals)
            numbered = function.is_kernel and number < records.PARAMETERS
            origins[symbol] = Origin(
                records.LOCAL, variable.name, number if numbered else records.WHOLE_STACK, offset, variable.size
            )
            if numbered:
                self.locals.append(origins[symbol])
        return origins, end


def interface_offsets(sizes: Iterable[int]) -> tuple[list[int], int]:
    """Where results and parameters lie in a frame, after the word that says where its routine is suspended."""
    offsets, end = [], 4
    for size in sizes:
        offsets.append(round_up(end, ALIGNMENT))
        end = offsets[-1] + size
    return offsets, end


def shared_address(origin: Origin) -> int:
    """The 32-bit address of a shared variable."""
    return (origin.number << records.SHARED_NUMBER_SHIFT) + records.SHARED_ORIGIN + origin.offset


def pointer_prefix(origin: Origin) -> int:
    """What turns a shared address, or an offset in the thread's stack, into a generic pointer."""
    return (origin.number << records.NUMBER_SHIFT) + records.ORIGIN


def function_pointer(module: Module, name: str) -> int:
    return (records.FUNCTIONS << records.NUMBER_SHIFT) + ALIGNMENT * (list(module.functions).index(name) + 1)
