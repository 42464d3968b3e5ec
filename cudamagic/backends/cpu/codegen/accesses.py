"""Emits memory accesses with their bounds checks, and the addresses of variables."""

import ctypes
import functools
import math
import re
from collections.abc import Callable, Collection
from typing import NamedTuple, cast

from cudamagic.backends.cpu.codegen.chunks import Value
from cudamagic.backends.cpu.codegen.dataflow import Dataflow
from cudamagic.backends.cpu.codegen.depots import is_one_variable
from cudamagic.backends.cpu.codegen.hooks import Hooks
from cudamagic.backends.cpu.codegen.layout import Layout, Origin, function_pointer, pointer_prefix, shared_address
from cudamagic.backends.cpu.codegen.special import special_register
from cudamagic.backends.cpu.codegen.writer import Writer, width
from cudamagic.backends.cpu.emitter import Unsupported, instruction
from cudamagic.backends.cpu.runtime import access, records
from cudamagic.backends.cpu.runtime.records import GLOBAL, LOCAL, READS, SHARED, STRONG, WRITES, Allocation
from cudamagic.ptx.analysis.alignment import Alignment, LocalAccesses
from cudamagic.ptx.analysis.inlining import WIDENED, Routine
from cudamagic.ptx.analysis.promotion import PARAMETER
from cudamagic.ptx.syntax import BITS, VECTOR_LENGTHS, Instruction, Memory, Module, Operand, Register, Symbol

_SPACES = {"global": GLOBAL, "const": GLOBAL, "shared": SHARED, "local": LOCAL}
_LARGEST_CLUSTER = 16
_INTEGER_FACTORS = frozenset({"s8", "u8", "s4", "u4", "b1"})


class Access(NamedTuple):
    """An access that has passed its bounds check."""

    host: str  # its i64 address
    nbytes: int
    how: int
    origin: Origin | None = None
    site: int = 0  # 0 if it needs no watching
    offset: str = ""  # into the origin


class RoutineWriter(Writer):
    """The whole `Emitter`, for one routine."""

    def __init__(self, layout: Layout, routine: Routine, inlines_checks: bool) -> None:
        super().__init__(layout)
        self.routine = routine
        self.frame, self.variables_end = layout.frame(routine)
        self.flow = Dataflow(routine.instructions, lambda symbol: (self.place(symbol) or [None])[0])
        self.absences: dict[Register, Register] = {}  # see undefined.py
        self.inlines_checks = inlines_checks
        self.clients: list[Hooks] = []
        self._in_memory = LocalAccesses(layout.module.optimised, layout.kernel.name)

    def absence_of(self, operand: Operand) -> str:
        companion = self.absences.get(operand) if isinstance(operand, Register) else None
        return self.read(companion, "b32") if companion else "0"

    def write(self, operand: Operand, type_: str, value: str) -> None:
        super().write(operand, type_, value)
        if isinstance(operand, Register) and not self._hoisting:
            for client in self.clients:
                client.assignment(operand)

    def wait(self, kind: int, operand: str = "0", words: int = 0) -> None:
        for client in self.clients:
            client.barrier(kind)
        super().wait(kind, operand, words)

    # What `TaintingWriter` adds to.

    def start(self, step: Instruction) -> None:
        """Comes before an instruction's guard."""
        self.instruction = step
        for client in self.clients:
            client.line(step)

    def check_uses(self, step: Instruction) -> None:
        """Comes after an instruction's guard, and before its own code."""

    def take_from_lane(self, lane: str) -> None:
        """Says that the instruction's result is what this i64 lane offered."""

    def copy_between_frames(self, destination: str, source: str, nbytes: int) -> None:
        pointers = [f"i8* {self.value(f'inttoptr i64 {address} to i8*')}" for address in (destination, source)]
        self.call("void", "llvm.memcpy.p0i8.p0i8.i64", *pointers, f"i64 {nbytes}", "i1 false")

    # Addresses.

    def place(self, symbol: Symbol) -> tuple[Origin, int] | None:
        origin = self.frame.get(Symbol(symbol.name, symbol.scope))
        return (origin, symbol.offset) if origin else self.layout.place(symbol)

    def symbol(self, symbol: Symbol, type_: str) -> Value:
        hoist = self.hoister.value
        place = self.place(symbol)
        if symbol.name == PARAMETER:
            bits = f"i{BITS[type_]}"
            pointer = self.hoister.pointer(self.launch_field("parameters"), symbol.offset, bits)
            value = hoist(f"load {bits}, {bits}* {pointer}, align 1")
            # Telling LLVM what the launch knows of the alignment lets it drop those checks.
            return hoist(f"and {bits} {value}, {-place[0].align}") if place else value, bits
        if place and place[0].space == SHARED:
            return str(shared_address(place[0]) + place[1]), "i64"
        if place:
            return hoist(f"add i64 {self.start_of(place[0])}, {place[1]}"), "i64"
        if symbol.name in self.layout.module.functions:
            return str(function_pointer(self.layout.module, symbol.name)), "i64"
        return special_register(self, symbol.name)

    def generic(self, address: str, space: str | None, origin: Origin | None) -> str:
        """An i64 address in `space` as a generic pointer. Only shared addresses differ from theirs."""
        if space != "shared":
            return address
        if origin and origin.space == SHARED:
            return self.value(f"add i64 {address}, {pointer_prefix(origin)}")
        if self.layout.maps_blocks:
            address = self._with_rank_moved_up(address)
        number = self.value(f"and i64 {self.value(f'lshr i64 {address}, {records.SHARED_NUMBER_SHIFT}')}, 255")
        prefix = self.value(f"or i64 {self.value(f'shl i64 {number}, {records.NUMBER_SHIFT}')}, {records.ORIGIN}")
        return self.value(f"or i64 {address}, {prefix}")

    def _with_rank_moved_up(self, address: str) -> str:
        """A negative offset borrows from the rank's bits, and so looks like a rank that no cluster has."""
        offset = self.value(f"sub i64 {address}, {records.SHARED_ORIGIN}")
        field = self.value(f"and i64 {self.value(f'lshr i64 {offset}, {records.SHARED_RANK_SHIFT}')}, 63")
        rank = self.value(f"select i1 {self.value(f'icmp ule i64 {field}, {_LARGEST_CLUSTER}')}, i64 {field}, i64 0")
        move = self.value(f"mul i64 {rank}, {(1 << records.RANK_SHIFT) - (1 << records.SHARED_RANK_SHIFT)}")
        return self.value(f"add i64 {address}, {move}")

    def address(self, operand: Operand, space: str | None) -> str:
        if not isinstance(operand, Memory):
            raise Unsupported
        origin = self.flow.origin(operand)
        if isinstance(operand.base, Symbol) and origin and origin.space == SHARED:
            space = "shared"
        base = self.read(operand.base, "b64") if operand.base else "0"
        address = self.value(f"add i64 {base}, {operand.offset}") if operand.offset else base
        if space == "shared" and "shared::cluster" not in self.instruction.modifiers:
            address = self.value(f"and i64 {address}, {(1 << 32) - 1}")
        return self.generic(address, space, origin)

    def record_of(self, origin: Origin) -> str:
        table = self.launch_field("origins" if origin.space == GLOBAL else "allocations")
        return self.hoister.value(f"add i64 {table}, {origin.number * ctypes.sizeof(Allocation)}")

    def field(self, origin: Origin, name: str) -> str:
        return self.hoister.field(self.record_of(origin), Allocation, name)

    def start_of(self, origin: Origin) -> str:
        hoist = self.hoister.value
        if origin.space == GLOBAL:
            start = self.field(origin, "start")
            return hoist(f"and i64 {start}, {-origin.align}") if origin.name else start
        if origin.space == SHARED:
            return str(pointer_prefix(origin) + shared_address(origin))
        in_frame = self.owned(pointer_prefix(origin) + origin.offset)
        if self.routine.function.is_kernel:
            return in_frame
        return hoist(f"add i64 {hoist(f'sub i64 %frame, {self.thread_stack()}')}, {in_frame}")

    def owned(self, pointer: int) -> str:
        """A local pointer, marked as the running thread's."""
        return self.hoister.value(f"add i64 {self.hoister.value(f'shl i64 %thread, {records.OWNER_SHIFT}')}, {pointer}")

    def thread_stack(self) -> str:
        offset = self.hoister.value(f"mul i64 %thread, {self.launch_field('stack_stride')}")
        return self.hoister.value(f"add i64 {self.block_field('stacks')}, {offset}")

    def host_of(self, origin: Origin) -> str:
        if origin.space == LOCAL:
            return self.hoister.value(f"add i64 %frame, {origin.offset}")
        if origin.space == GLOBAL:
            return self.field(origin, "host")
        offset = self.field(origin, "host") if origin.size is None else origin.offset
        return self.hoister.value(f"add i64 {self.block_field('shared')}, {offset}")

    # Checks.

    def check(self, operand: Operand, space: str | None, nbytes: int, how: int) -> Access:
        """Ends the thread unless it may access these bytes, which must be aligned to their number."""
        if isinstance(operand, Memory) and (variable := self.unchecked_variable(operand, nbytes, how)):
            return Access(self.value(f"add i64 %frame, {variable.offset + operand.offset}"), nbytes, how, variable)
        origin = self.origin_of(self.instruction, operand, space)
        return self.check_pointer(self.address(operand, space), origin, nbytes, how)

    def origin_of(self, step: Instruction, operand: Operand, space: str | None) -> Origin | None:
        """The allocation to whose bounds an access is held; None if it is looked up from the pointer."""
        origin = self.flow.origin(operand)
        is_elsewhere = origin and _SPACES.get(space or "", origin.space) != origin.space
        return None if WIDENED in step.modifiers or is_elsewhere else origin

    def unchecked_variable(self, place: Memory, nbytes: int, how: int) -> Origin | None:
        """The frame variable of an access at a constant offset, if that needs no check at run time."""
        variable = self.frame.get(place.base) if isinstance(place.base, Symbol) else None
        if not variable or not 0 <= place.offset <= (variable.size or 0) - nbytes:
            return None
        alignment, skew = self.local_alignment(nbytes, how)
        is_aligned = (place.offset + skew) % alignment == 0
        return variable if is_aligned or not is_one_variable(self.layout.module, variable.name, variable.size) else None

    def local_alignment(self, nbytes: int, how: int) -> Alignment:
        """What the current instruction needs if it points to a local variable, which a GPU may keep in registers."""
        place = self.instruction.location
        place = place and (place.inlined_at or place)
        if place is None:
            return Alignment(1)
        if self.instruction.in_library:  # all of a library's code has the line that called it, so that proves less
            nbytes //= max((VECTOR_LENGTHS.get(each, 1) for each in self.instruction.modifiers), default=1)
        file = self.layout.module.files.get(place.file, "")
        return self._in_memory.alignment(file, place.line, bool(how & WRITES), max(nbytes, 1))

    def check_pointer(self, pointer: str, origin: Origin | None, nbytes: int, how: int) -> Access:
        number, site = self.site("access")
        if is_lenient(self.instruction, self.layout.module):
            how |= records.LENIENT
        site.later_field = id(self.instruction) in self.flow.later_fields
        site.nbytes, site.how, site.origin = nbytes, how, origin
        site.place, site.updates = self.flow.updated.get(id(self.instruction), (0, False))
        if site.updates and "volatile" in self.instruction.modifiers and how & WRITES and not self.layout.signals:
            how |= records.VOLATILE_UPDATE
        may_be_local = origin is None or origin.space == LOCAL
        alignment, skew = self.local_alignment(nbytes, how) if may_be_local else Alignment(nbytes)
        self.layout.note_access(origin, nbytes, how)
        if origin is None:
            if_local = math.gcd(alignment, skew)
            resolve = access.resolve_widened if WIDENED in self.instruction.modifiers else access.resolve
            host = self.runtime(resolve, "%block", "%thread", pointer, nbytes, if_local, how & WRITES)
            self.require(self.value(f"icmp ne i64 {host}, 0"), number, pointer)
            return Access(host, nbytes, how, None, number)
        size = (
            origin.size if origin.size is not None else self.field(origin, "writable_size" if how & WRITES else "size")
        )
        limit = self.hoister.value(f"sub i64 {size}, {nbytes - 1}")
        limit = self.hoister.value(f"select i1 {self.hoister.value(f'icmp sgt i64 {limit}, 0')}, i64 {limit}, i64 0")
        offset = self.value(f"sub i64 {pointer}, {self.start_of(origin)}")
        allowed = self.value(f"icmp ult i64 {offset}, {limit}")
        if alignment > 1:
            remainder = self.value(f"and i64 {pointer}, {alignment - 1}")
            is_aligned = self.value(f"icmp eq i64 {remainder}, {-skew % alignment}")
            allowed = self.value(f"and i1 {allowed}, {is_aligned}")
        self.require(allowed, number, offset)
        host = self.value(f"add i64 {self.host_of(origin)}, {offset}")
        checked = Access(host, nbytes, how, origin, 0 if origin.space == LOCAL else number, offset)
        for client in self.clients:
            client.before_access(checked)
        return checked

    def observe(self, done: Access, changed: str = "true") -> None:
        """Comes after an access. For a write, the i1 `changed` says whether it had effect."""
        if done.how & WRITES:
            self.chunk.has_effects = True
            if self.layout.polls:
                self.note_progress(changed)
        else:
            self.chunk.loads = True
        if id(self.instruction) in self.flow.polls:
            self.chunk.polls = True
            self.set("acquired", 1)
        for client in self.clients:
            client.access(done, changed)

    def allocation(self, latest: Access) -> str:
        return self.record_of(latest.origin) if latest.origin else self.get("found")

    def track_copies(self, function: Callable[..., None], *arguments: str) -> None:
        """Calls a function of `pending_copies.py` on the block, if the sanitizer is on."""
        if self.layout.variant.sanitize:
            self.layout.uses.add("counts")
            self.runtime(function, "%block", *arguments)

    # Accesses.

    def read_memory(self, checked: Access, llvm_type: str) -> str:
        pointer = self.value(f"inttoptr i64 {checked.host} to {llvm_type}*")
        volatile = "volatile " if checked.how & STRONG else ""
        loaded = self.value(f"load {volatile}{llvm_type}, {llvm_type}* {pointer}, align 1")
        if "acquire" in self.instruction.modifiers:  # not every host keeps loads in order, as x86 does
            self.do("fence acquire")
        self.observe(checked)
        return loaded

    def write_memory(self, checked: Access, llvm_type: str, value: str) -> None:
        changed = "true"
        if self.layout.polls or (self.layout.variant.sanitize and checked.site):
            bits = f"i{8 * checked.nbytes}"
            old = self.value(f"load {bits}, {bits}* {self.value(f'inttoptr i64 {checked.host} to {bits}*')}, align 1")
            changed = self.value(f"icmp ne {bits} {old}, {self.value(f'bitcast {llvm_type} {value} to {bits}')}")
        pointer = self.value(f"inttoptr i64 {checked.host} to {llvm_type}*")
        self.do(
            f"store {'volatile ' if checked.how & STRONG else ''}{llvm_type} {value}, {llvm_type}* {pointer}, align 1"
        )
        self.observe(checked, changed)

    def load(self, pointer: str, llvm_type: str) -> str:
        return self.read_memory(self.check_pointer(pointer, None, _size(llvm_type), READS), llvm_type)

    def store(self, pointer: str, llvm_type: str, value: str) -> None:
        self.write_memory(self.check_pointer(pointer, None, _size(llvm_type), WRITES), llvm_type, value)

    def fence(self) -> None:
        self.do("fence seq_cst")
        for client in self.clients:
            client.fence()


def is_lenient(step: Instruction, module: Module) -> bool:
    """Whether it may read unwritten memory. A library's atomics and matrix loads act on the user's own data.

    Labels cannot tell when a 0 in one factor of an integer product drops an element of the other, nor which of
    two sums that share a register is dropped.
    """
    is_matrix = step.opcode == "wmma" and _INTEGER_FACTORS.isdisjoint(step.modifiers) and not _sums_halves(module)
    needs_a_value = is_matrix or (step.opcode in ("atom", "red") and "exch" not in step.modifiers)
    return step.in_library and not needs_a_value


@functools.lru_cache(maxsize=4)
def _sums_halves(module: Module) -> bool:
    return bool(re.search(r"wmma\.mma\S*k\d+\.f16\.", module.text))


def _size(llvm_type: str) -> int:
    lanes, _, element = llvm_type.strip("<>").rpartition(" x ")
    return int(lanes or 1) * width(element) // 8


_EngineHandler = Callable[[RoutineWriter, Instruction], None]


def engine_instruction(
    opcodes: str, *, types: Collection[str] | None = None, modifiers: str | None = "", lanewise: bool = False
) -> Callable[[_EngineHandler], _EngineHandler]:
    """`emitter.instruction`, for the families that need more of the writer than an `Emitter` offers."""
    register = instruction(opcodes, types=types, modifiers=modifiers, lanewise=lanewise)
    return cast(Callable[[_EngineHandler], _EngineHandler], register)
