"""What the statements' pointers point to."""

import math

import numpy as np

from cudamagic.arguments.cell_arrays import Memory
from cudamagic.backends.cpu.runtime.records import NUMBER_SHIFT
from cudamagic.frontends.statements.pointers import (
    FIRST_SYMBOL,
    OFFSET_BITS,
    PLACEHOLDER_BIT,
    pointer_to,
    target_of,
)
from cudamagic.model.build import Build
from cudamagic.model.copy_rules import End, type_of
from cudamagic.model.ctype import FixedArray, Pointer, contains
from cudamagic.model.job import Array, Write
from cudamagic.model.launch import Address, Relocation
from cudamagic.runtime.calls import CallFailedError, Status
from cudamagic.runtime.modules import DeviceFunction, DeviceVariable, Modules


class Targets:
    def __init__(self, build: Build, symbols: tuple[str, ...], memory: Memory) -> None:
        self.memory = memory
        numbers = {symbol: number for number, symbol in enumerate(symbols, FIRST_SYMBOL)}
        self.kernels = {
            pointer_to(numbers[kernel.symbol], kernel.parameter_bytes): kernel
            for kernel in build.kernels
            if kernel.symbol in numbers
        }
        self._variables = {variable.symbol: variable for variable in build.variables if variable.symbol in numbers}
        self._symbols = {numbers[symbol]: symbol for symbol in self._variables}
        self._starts: dict[int | str, int] = {symbol: pointer_to(number) for number, symbol in self._symbols.items()}
        self._on_heap: dict[int, int] = {}  # the indices of managed and pinned memory, by its pointers' top bits
        self.pointing: set[int | str] = {each for each, held in self._variables.items() if contains(held.type, Pointer)}
        """The targets that may have pointers in them."""
        self.pointed_to: set[int | str] = set()
        """The targets whose addresses have been copied to the device, or may have been stored by a kernel."""
        self.modules = Modules()
        self.modules.functions = {at: DeviceFunction(0, kernel, at, {}) for at, kernel in self.kernels.items()}
        for symbol, variable in self._variables.items():
            at = self._starts[symbol] ^ PLACEHOLDER_BIT
            self.modules.variables[at] = DeviceVariable(0, symbol, variable.name, variable.type.size, at, managed=False)

    def add_allocation(self, array: Array, block: int) -> tuple[int, int]:
        """Its index and its pointer. That is `block`, on the statements' heap, if they can reach it."""
        if len(self.memory.arrays) >= FIRST_SYMBOL:
            reason = f"a cell can make at most {FIRST_SYMBOL:,} allocations"
            raise CallFailedError(Status.MEMORY_ALLOCATION, reason, "allocate once, before the loop")
        index = self.memory.add_allocation(array)
        if block:
            self._on_heap[block >> NUMBER_SHIFT], self._starts[index] = index, block
        return index, self.pointer(Address(index))

    def pointer(self, address: Address) -> int:
        """The inverse of `address`."""
        target = address.target
        return (self._starts.get(target) or pointer_to(int(target))) + address.offset

    def write(self, destination: Address, data: bytes) -> Write:
        """A word of `data` is taken for a pointer if it lies within some target."""
        if len(data) < 8:
            return Write(destination, data)
        words = np.frombuffer(data, "<u8", len(data) // 8)
        is_like = (words >> 60 == pointer_to(0) >> 60) & (words >> OFFSET_BITS - 6 & 0x3F == 0x20)
        if self._on_heap:
            is_like |= np.isin(words >> NUMBER_SHIFT, list(self._on_heap))
        found = ((8 * at, self.certain_address(int(words[at]))) for at in np.flatnonzero(is_like).tolist())
        relocations = tuple(Relocation(at, address) for at, address in found if address)
        if relocations:
            self.pointing.add(destination.target)
            self.pointed_to.update(each.address.target for each in relocations)
        return Write(destination, data, relocations)

    def address(self, pointer: int) -> Address | None:
        """None unless it points to an array or a device variable."""
        if (found := target_of(pointer)) is None:
            index = self._on_heap.get(pointer >> NUMBER_SHIFT)
            if index is None or abs(pointer - self._starts[index]) >> 32:
                return None
            return Address(index, pointer - self._starts[index])
        number, offset = found
        target = number if number < len(self.memory.arrays) else self._symbols.get(number)
        return None if target is None else Address(target, offset)

    def certain_address(self, word: int) -> Address | None:
        """For a word that may just be a number: it must also lie within its target."""
        address = self.address(word)
        return address if address and 0 <= address.offset <= self.size(address) else None

    def name(self, address: Address) -> str:
        target = address.target
        return self.memory.arrays[target].name if isinstance(target, int) else self._variables[target].name

    def end(self, address: Address) -> End:
        """As the start or the destination of a copy."""
        if isinstance(address.target, str):
            return End(self.name(address), self._variables[address.target].type, address.offset)
        array = self.memory.arrays[address.target]
        return End(array.name, FixedArray("", type_of(array.dtype), math.prod(array.shape)), address.offset)

    def size(self, address: Address) -> int:
        target = address.target
        return self.memory.arrays[target].nbytes if isinstance(target, int) else self._variables[target].type.size
