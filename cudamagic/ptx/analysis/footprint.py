"""The bytes that a launch is certain to touch, found without its memory and without an engine.

The threads of a few blocks, the first and the last among them, go through the kernel's integer arithmetic together.
Whatever is loaded is unknown. Of an access whose index is unknown only the array is noted, and all code that an unknown
condition controls is left out. A footprint therefore has only accesses that do happen, and may lack some.
"""

import functools
import itertools
import math
import re
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cudamagic.model.byte_ranges import ByteRanges
from cudamagic.model.launch import Configuration
from cudamagic.ptx.analysis import control_flow
from cudamagic.ptx.analysis.calls import Call
from cudamagic.ptx.analysis.control_flow import BasicBlock
from cudamagic.ptx.analysis.definitions import DefUse
from cudamagic.ptx.analysis.device_calls import CELL_PREFIX, NVIDIA_PREFIX
from cudamagic.ptx.analysis.known_values import UNKNOWN, Value, compute, known
from cudamagic.ptx.parser import parse, parse_kernel
from cudamagic.ptx.syntax import Function, Instruction, Integer, Memory, Negated, Operand, PtxError, Register, Symbol
from cudamagic.ptx.uses import is_strong, items, registers, results

_MOST_THREADS = 4096
_MOST_ROUNDS = 32  # of a loop; the rest of it is skipped
_MOST_STEPS = 5000
_ACCESSES = ("ld", "ldu", "st", "atom", "red")
# Each array gets a made-up address, from which an access tells its array. Shared addresses must fit in 32 bits.
_WIDE_SHIFT, _SHARED_SHIFT = 44, 24
_FIRST_WIDE = 1 << 10  # above any real address
_PARAMETERS = object()
_LAUNCH = re.compile(r"LaunchDevice")
_LAUNCHES_NOTHING = re.compile(rf"vprintf|__assertfail|malloc|free|({NVIDIA_PREFIX}|{CELL_PREFIX})(?!LaunchDevice)\w+")

Mask = NDArray[np.bool_]
Pointers = Mapping[int, tuple[Hashable, int]]
"""By a pointer's offset in the parameter bytes: any key for the array that it points into, and its offset there."""


class Access(NamedTuple):
    """One execution of an instruction by some threads."""

    array: Hashable  # a key of the `Pointers`, or a variable's symbol
    instruction: Instruction
    threads: NDArray[np.int64]  # each is its block's linear index times the block's size, plus its own
    offsets: NDArray[np.int64]  # in bytes, one for each of them
    launches: NDArray[np.float64]  # how many grids each has surely launched before; infinity if all that it ever will

    @property
    def writes(self) -> bool:
        return self.instruction.opcode not in ("ld", "ldu")

    def matches(self, array: Hashable, writes: bool | None, strong: bool | None) -> bool:
        return self.array == array and writes in (None, self.writes) and strong in (None, is_strong(self.instruction))


class Footprint(NamedTuple):
    accesses: tuple[Access, ...] = ()
    indirect: tuple[
        Access, ...
    ] = ()  # those with an unknown index, as in `bins[x[i]]`; their offsets are the pointer's

    def bytes_of(self, array: Hashable, *, writes: bool | None = None, strong: bool | None = None) -> ByteRanges:
        """Those of the reads or the writes, and of the atomic and volatile accesses or the others. None means both."""
        chosen = [each for each in self.accesses if each.matches(array, writes, strong)]
        return ByteRanges.of([each.offsets for each in chosen], [each.instruction.nbytes for each in chosen])


def footprint(optimised_ptx: str, configuration: Configuration, parameters: bytes, pointers: Pointers) -> Footprint:
    """Empty if the PTX cannot be read."""
    try:
        module, function = parse(optimised_ptx), parse_kernel(optimised_ptx, configuration.kernel)
        spaces = {each.name: each.space for each in (*module.variables.values(), *function.body.variables)}
        with np.errstate(all="ignore"):
            return _Threads(function, spaces, configuration, parameters, pointers).run()
    except PtxError:  # inline assembly can hold anything that the assembler accepts
        return Footprint()


class _Code:
    """A function's blocks, in an order in which threads that parted meet again."""

    def __init__(self, function: Function) -> None:
        blocks = control_flow.basic_blocks(function.body.statements)
        self.blocks = control_flow.forward_order(blocks, control_flow.loops(blocks))
        self.rank = {block: index for index, block in enumerate(self.blocks)}
        self.flow = DefUse(function.instructions)
        deciding = (register for each in function.instructions for register in registers(each.guard, _place(each)))
        self.needed = self.flow.computed_from(deciding)  # those on which an address or a branch depends
        self.region = functools.cache(self._region)
        self.after_launches = self._after_launches()

    def _after_launches(self) -> set[int]:
        """The identities of the instructions that can follow a call which may launch a grid, but not precede one."""
        calling = [block for block in self.blocks if any(map(_may_launch, block.instructions))]
        later = control_flow.reachable(calling)
        last = (block for block in later if control_flow.reachable(block.successors).isdisjoint(calling))
        ends = (itertools.takewhile(lambda step: not _may_launch(step), block.instructions[::-1]) for block in last)
        return {id(step) for steps in ends for step in steps}

    def _region(self, block: BasicBlock) -> tuple[BasicBlock | None, frozenset[Register]]:
        """The first block on every path from `block` to the end, and the registers that may be set on the way."""
        for join in self.blocks[self.rank[block] + 1 :]:
            between = control_flow.reachable(block.successors, [join]) - {join}
            if all(each.successors for each in between):
                return join, frozenset(set_ for each in between for step in each.instructions for set_ in results(step))
        return None, frozenset()


_code_of = functools.lru_cache(maxsize=64)(_Code)


def _callee(instruction: Instruction) -> str:
    """Empty if it is no call, and "%" for one through a pointer."""
    if instruction.opcode != "call":
        return ""
    return target.name if isinstance(target := Call.of(instruction).target, Symbol) else "%"


def _may_launch(instruction: Instruction) -> bool:
    return bool(callee := _callee(instruction)) and not _LAUNCHES_NOTHING.fullmatch(callee)


def _place(instruction: Instruction) -> Memory | None:
    places = (each for each in instruction.operands if isinstance(each, Memory))
    return next(places, None) if instruction.opcode in _ACCESSES and instruction.types else None


class _Threads:
    def __init__(
        self,
        function: Function,
        spaces: Mapping[str, str],
        configuration: Configuration,
        parameters: bytes,
        pointers: Pointers,
    ) -> None:
        self._code, self._spaces = _code_of(function), spaces
        self._bases: dict[Hashable, int] = {}
        self._registers: dict[Register, Value] = {}
        self._accesses: list[Access] = []
        self._indirect: list[Access] = []
        self._parameters = bytearray(parameters)
        for at, (array, offset) in pointers.items():
            self._parameters[at : at + 8] = (self._base(array) + offset).to_bytes(8, "little", signed=True)

        grid, block = configuration.grid, configuration.block
        count = min(grid.size, _MOST_THREADS // block.size)
        chosen = np.array([each * (grid.size - 1) // max(count - 1, 1) for each in range(count)], np.int64)
        blocks, threads = np.repeat(chosen, block.size), np.tile(np.arange(block.size, dtype=np.int64), count)
        self._threads = blocks * block.size + threads
        self._launches = np.zeros(len(self._threads))
        self._symbols = {"%laneid": known(threads % 32), "WARP_SZ": known(32)}
        for name, sizes, linear in (("tid", block, threads), ("ctaid", grid, blocks)):
            for axis, size in enumerate(sizes):
                self._symbols[f"%{name}.{'xyz'[axis]}"] = known(linear // math.prod(sizes[:axis]) % size)
                self._symbols[f"%n{name}.{'xyz'[axis]}"] = known(size)
        for declared, given in zip(function.parameters, configuration.kernel.parameters, strict=True):
            self._symbols[declared.name] = known(self._base(_PARAMETERS) + given.offset)

    def run(self) -> Footprint:
        waiting = {self._code.blocks[0]: np.ones(len(self._threads), np.bool_)}
        visits: Counter[BasicBlock] = Counter()
        steps = 0
        while waiting and steps < _MOST_STEPS:
            block = min(waiting, key=self._code.rank.__getitem__)
            mask = waiting.pop(block)
            for instruction in block.instructions:
                steps += self._execute(instruction, mask)
            steps += 1
            visits[block] += 1
            for successor, threads in self._branch(block, mask, gives_up=visits[block] >= _MOST_ROUNDS):
                if successor and threads.any():
                    waiting[successor] = waiting[successor] | threads if successor in waiting else threads
        return Footprint(tuple(self._accesses), tuple(self._indirect))

    def _branch(self, block: BasicBlock, mask: Mask, *, gives_up: bool) -> Iterator[tuple[BasicBlock | None, Mask]]:
        if block.branch is None:
            yield from ((each, mask) for each in block.successors)
            return
        test = UNKNOWN if gives_up or block.branch.opcode == "brx" else self._value(block.branch.guard)
        yield block.successors[0], mask & test.is_known & (test.bits != 0)
        yield block.successors[-1], mask & test.is_known & (test.bits == 0)
        if (lost := mask & ~test.is_known).any():
            join, changed = self._code.region(block)
            for register in changed & self._registers.keys():
                self._set(register, UNKNOWN, lost)
            yield join, lost

    def _execute(self, instruction: Instruction, mask: Mask) -> bool:
        """Returns whether there was anything to do."""
        if not instruction.guard and _LAUNCH.search(_callee(instruction)):
            self._launches += mask
        place = _place(instruction)
        wanted = [each for each in results(instruction) if each in self._code.needed]
        if not (place or wanted):
            return False
        if instruction.guard:
            test = self._value(instruction.guard)
            for register in wanted:
                self._set(register, UNKNOWN, mask & ~test.is_known)
            mask = mask & test.is_known & (test.bits != 0)
        values: dict[Operand, Value] = {}
        if place and instruction.space == "param":
            values = self._load_parameter(instruction, self._value(place)) if wanted else {}
        elif place:
            address = self._value(place)
            self._accesses += self._located(instruction, address, mask)
            if (lost := mask & ~address.is_known).any():
                self._indirect += self._located(instruction, self._indexed_pointer(place), lost)
        else:
            values = {instruction.operands[0]: compute(instruction, list(map(self._value, instruction.operands[1:])))}
        for register in wanted:
            self._set(register, values.get(register, UNKNOWN), mask)
        return True

    def _load_parameter(self, instruction: Instruction, address: Value) -> dict[Operand, Value]:
        at = int(np.min(address.bits)) - self._base(_PARAMETERS)
        if not np.all(address.is_known) or np.ptp(address.bits) or not 0 <= at < len(self._parameters):
            return {}
        targets = items(instruction.operands[0])
        size, signed = instruction.nbytes // len(targets), instruction.types[0][0] == "s"
        parts = (self._parameters[at + index * size :][:size] for index in range(len(targets)))
        numbers = (int.from_bytes(part[:8], "little", signed=signed or size >= 8) for part in parts)
        return dict(zip(targets, map(known, numbers), strict=True))

    def _indexed_pointer(self, place: Memory) -> Value:
        """What an index was added to, to give this address."""
        step = self._code.flow.only_definition(place.base)
        is_indexed = step and step.name == "add.s64" and self._code.flow.only_definition(step.operands[1])
        return self._value(step.operands[1]) if step and is_indexed else UNKNOWN

    def _located(self, instruction: Instruction, address: Value, mask: Mask) -> Iterator[Access]:
        mask = mask & address.is_known
        shift = _SHARED_SHIFT if instruction.space == "shared" else _WIDE_SHIFT
        addresses, threads = np.broadcast_to(address.bits, mask.shape)[mask], self._threads[mask]
        nearest = (addresses + (1 << shift - 1)) >> shift << shift
        launches = self._launches[mask] + (math.inf if id(instruction) in self._code.after_launches else 0)
        for array, base in self._bases.items():
            if array is not _PARAMETERS and (inside := nearest == base).any():
                yield Access(array, instruction, threads[inside], addresses[inside] - base, launches[inside])

    def _set(self, register: Register, value: Value, mask: Mask) -> None:
        if not mask.all():
            old = self._registers.get(register, UNKNOWN)
            value = Value(np.where(mask, value.bits, old.bits), np.where(mask, value.is_known, old.is_known))
        self._registers[register] = value

    def _base(self, array: Hashable, shift: int = _WIDE_SHIFT) -> int:
        first = _FIRST_WIDE if shift == _WIDE_SHIFT else 1
        return self._bases.setdefault(array, first + len(self._bases) << shift)

    def _value(self, operand: Operand | None) -> Value:
        match operand:
            case Register():
                return self._registers.get(operand, UNKNOWN)
            case Integer(value):
                return known((value + 2**63) % 2**64 - 2**63)
            case Negated(predicate):
                bits, is_known = self._value(predicate)
                return Value(bits ^ 1, is_known)
            case Memory(base, offset):
                bits, is_known = self._value(base)
                return Value(bits + offset, is_known)
            case Symbol(name, _, offset) if name in self._symbols:
                bits, is_known = self._symbols[name]
                return Value(bits + offset, is_known)
            case Symbol(name, _, offset) if (space := self._spaces.get(name)) in ("global", "const", "shared"):
                return known(self._base(name, _SHARED_SHIFT if space == "shared" else _WIDE_SHIFT) + offset)
        return UNKNOWN
