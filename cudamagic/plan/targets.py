"""What the statements' pointers point to."""

import math

from cudamagic.arguments.memory import Memory
from cudamagic.model.build import Build
from cudamagic.model.copy_types import End, type_of
from cudamagic.model.ctype import FixedArray
from cudamagic.model.launch import Address
from cudamagic.plan.pointers import FIRST_SYMBOL, pointer_to, target_of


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

    def address(self, pointer: int) -> Address | None:
        """None unless it points to an array or a device variable."""
        if (found := target_of(pointer)) is None:
            return None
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
