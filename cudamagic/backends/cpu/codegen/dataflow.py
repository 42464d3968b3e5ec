"""What can be told about a routine's registers without running it."""

import collections
import functools
from collections.abc import Callable, Iterable
from typing import NamedTuple

from cudamagic.backends.cpu.codegen.layout import Origin
from cudamagic.backends.cpu.runtime.records import GLOBAL, LOCAL
from cudamagic.ptx.analysis.definitions import DefUse
from cudamagic.ptx.analysis.promotion import PARAMETER
from cudamagic.ptx.analysis.provenance import Provenance
from cudamagic.ptx.syntax import Float, Instruction, Integer, Memory, Operand, Register, Symbol, Vector
from cudamagic.ptx.uses import has_result, is_strong, leaves, registers, results

_BITWISE = frozenset({"shl", "shr", "and", "or", "xor", "not"})
PURE = _BITWISE | {"mov", "cvta", "cvt", "add", "sub", "mul", "mad", "selp", "setp"}
_LONGEST_CHAIN = 8  # in instructions
_FENCES = frozenset({"membar", "fence", "mbarrier"})
_RELEASES = frozenset({"release", "acq_rel", "mbarrier", "bulk", "cluster"})


class Update(NamedTuple):
    place: int  # the same for the accesses of one place; 0 for none
    in_one_line: bool  # as in `x[i] += 1`


class Dataflow(DefUse):
    def __init__(self, instructions: list[Instruction], origin_of: Callable[[Symbol], Origin | None]) -> None:
        super().__init__(instructions)
        integers = [each for each in self.definitions if each.type[0] in "bsu"]
        self._provenance: Provenance[Origin] = Provenance(self, origin_of, integers)
        self.fences = any(each.opcode in _FENCES or not _RELEASES.isdisjoint(each.modifiers) for each in instructions)
        polls = self._strong_reads_feeding(each for each in instructions if each.opcode not in PURE)
        self.polls = set(map(id, polls))  # the strong reads whose results matter
        self.signals = any("volatile" not in each.modifiers or each.in_library for each in polls) or bool(
            self._strong_reads_feeding(each for each in instructions if each.opcode == "bra")
        )
        self.validated = self._find_validated_loads() | self._find_marking()
        self.later_fields = self._find_later_fields()
        self.updated = self._find_updates()

    def origin(self, operand: Operand | None) -> Origin | None:
        """The allocation that a pointer was derived from, on every path, by adding numbers."""
        derived = self._provenance.of(operand.base if isinstance(operand, Memory) else operand)
        return derived.root if derived and isinstance(derived.root, Origin) else None

    def has_atomics(self, origin: Origin) -> bool:
        return not self._atomic_origins.isdisjoint((origin, None))

    @functools.cached_property
    def _atomic_origins(self) -> set[Origin | None]:
        atomics = (each for each in self.instructions if each.opcode in ("atom", "red"))
        return {self.origin(each.operands[each.opcode == "atom"]) for each in atomics}

    def is_plain_variable(self, origin: Origin) -> bool:
        """Whether it is local, and is only ever loaded and stored whole, through pointers that are known to be its."""
        return origin.space == LOCAL and origin not in self._used_otherwise

    @functools.cached_property
    def _used_otherwise(self) -> set[Origin]:
        found = set()
        for each in self.instructions:
            passed_on = self.origin(each.operands[0]) if has_result(each) else None
            for operand in each.operands:
                for origin in filter(None, map(self.origin, leaves(operand))):
                    if isinstance(operand, Memory):
                        is_plain = each.opcode in ("ld", "st") and bool(each.types) and each.nbytes == origin.size
                    else:
                        is_plain = origin is passed_on
                    if not is_plain:
                        found.add(origin)
        return found

    def is_only_moved(self, register: Register) -> bool:
        """Whether it is only stored, shuffled or copied to another register, so that its bytes stay apart."""

        def moves(user: Instruction) -> bool:
            if user.opcode not in ("st", "mov", "shfl"):
                return False
            target, value, *others = user.operands
            is_packed = user.opcode == "mov" and Vector in (type(target), type(value))
            return not is_packed and register not in registers(target if user.opcode == "st" else None, *others)

        return all(map(moves, self.readers[register]))

    def _strong_reads_feeding(self, users: Iterable[Instruction]) -> list[Instruction]:
        strong = [each for each in self.instructions if is_strong(each) and results(each)]
        if not strong:
            return []
        pending = [register for each in users for register in registers(each.guard, *each.operands[has_result(each) :])]
        used = set(pending)
        while pending:
            for definition in self.definitions[pending.pop()]:
                new = set(registers(definition.guard, *definition.operands[1:])) - used
                used |= new
                pending += new
        return [each for each in strong if not used.isdisjoint(results(each))]

    def _find_validated_loads(self) -> set[int]:
        """Plain loads that only guess what an atomic, which follows before any barrier, then checks; by `id`."""
        found = set()
        atomics: set[Origin | None] = set()
        for each in reversed(self.instructions):
            if each.opcode in ("atom", "red") and not {"cas", "min", "max"}.isdisjoint(each.modifiers):
                atomics.add(self.origin(each.operands[each.opcode == "atom"]))
            elif each.opcode in ("bar", "barrier") and "warp" not in each.modifiers:
                atomics.clear()
            elif each.opcode == "ld" and atomics and (None in atomics or self.origin(each.operands[1]) in atomics):
                found.add(id(each))
        return found

    def _find_marking(self) -> set[int]:
        """The accesses, by `id`, of a kernel that only tests elements and marks them, as a sieve or a search does.

        Every thread stores the same value in an array, so its threads race, but most likely on purpose.
        """
        marks: dict[Origin, set[object]] = collections.defaultdict(set)
        for each in self.instructions:
            if each.opcode in ("atom", "red", "call", "vprintf", "__cudamagic_host", "device_call"):
                return set()
            if each.opcode == "st":
                origin, mark = self.origin(each.operands[0]), self._uniform(each.operands[1])
                if origin is None or origin.space != GLOBAL or mark is None:
                    return set()
                marks[origin].add(mark)
        if any(len(values) > 1 for values in marks.values()):
            return set()

        def is_only_tested(step: Instruction, depth: int = 0) -> bool:
            if step.opcode == "setp":
                return step.modifiers[0] in ("eq", "ne", "neu") or isinstance(step.operands[-1], Integer)
            passes_on = depth < _LONGEST_CHAIN and (not depth or step.opcode in ("mov", "cvt", "and"))
            return passes_on and all(is_only_tested(user, depth + 1) for user in self.users(step))

        loads = [each for each in self.instructions if each.opcode == "ld" and self.origin(each.operands[1]) in marks]
        if not loads or not all(map(is_only_tested, loads)):
            return set()
        return {id(each) for each in self.instructions if each.opcode == "st"} | set(map(id, loads))

    def _uniform(self, operand: Operand, depth: int = 0) -> object | None:
        """A description of a value that is the same in every thread; None if it may not be."""
        if not isinstance(operand, Register):
            is_parameter = isinstance(operand, Symbol) and operand.name == PARAMETER
            return operand if is_parameter or isinstance(operand, Integer | Float) else None
        step = self.only_definition(operand)
        if step is None or step.guard or step.opcode not in PURE or depth > _LONGEST_CHAIN:
            return None
        inputs = [self._uniform(each, depth + 1) for each in step.operands[1:]]
        return None if None in inputs else inputs[0] if step.opcode == "mov" else (step.name, *inputs)

    def _find_later_fields(self) -> set[int]:
        """The loads, by `id`, that copy a struct after its first, or a large one in a loop. They may read padding."""
        seen, found = set(), set()
        for index, each in enumerate(self.instructions):
            if each.opcode == "ld" and isinstance(place := each.operands[1], Memory):
                struct = self._without_offsets(place.base), each.location
                following = self.instructions[index : index + 2 * _LONGEST_CHAIN]
                rest = " ".join(after.opcode for after in following if after.location == each.location)
                loops = "st add setp mov bra" in rest
                if (struct in seen or loops) and all(user.opcode in ("st", "mov") for user in self.users(each)):
                    found.add(id(each))
                seen.add(struct)
        return found

    def _without_offsets(self, pointer: Operand | None, depth: int = 0) -> Operand | None:
        """The pointer to which constants were added to make this one."""
        step = self.only_definition(pointer) if depth < _LONGEST_CHAIN else None
        if step and step.opcode == "add" and isinstance(step.operands[2], Integer):
            return self._without_offsets(step.operands[1], depth + 1)
        return pointer

    def _find_updates(self) -> dict[int, Update]:
        """The loads and stores, by `id`, of each place that is read and then written. Places are told by their text."""
        numbers: dict[object, int] = {}
        values: dict[Operand | None, int] = {}

        def spelling(operand: Operand) -> object:
            if isinstance(operand, Memory):
                return values.get(operand.base, operand.base), operand.offset
            return values.get(operand, operand)

        accesses = collections.defaultdict(list)
        for each in self.instructions:
            if each.opcode in ("ld", "st"):
                accesses[spelling(each.operands[each.opcode == "ld"])].append(each)
            if has_result(each) and self.only_definition(each.operands[0]):
                computed = each.opcode, each.modifiers, *map(spelling, each.operands[1:])
                values[each.operands[0]] = numbers.setdefault(computed, len(numbers))
        found = {}
        for place, every in enumerate(accesses.values(), start=1):
            opcodes = "".join(each.opcode[0] for each in every)
            group = every[opcodes.find("l") : opcodes.rfind("s") + 1]
            lines = [
                {each.location and each.location.line for each in group if each.opcode == op} for op in ("ld", "st")
            ]
            for each in group if all(lines) else ():
                found[id(each)] = Update(place, all((each.location and each.location.line) in half for half in lines))
        return found
