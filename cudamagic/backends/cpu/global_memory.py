"""The modelled device's global memory: the table of allocations that every access is checked against."""

import bisect
import collections
import contextlib
import ctypes
import mmap
import re
import struct
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from cudamagic.backends.cpu.codegen.layout import function_pointer
from cudamagic.backends.cpu.runtime.races import CELL_BYTES
from cudamagic.backends.cpu.runtime.records import FIRST_GLOBAL, GLOBAL, NUMBER_SHIFT, NUMBERS, Allocation
from cudamagic.backends.cpu.textures import TextureTable
from cudamagic.model.byte_ranges import ByteRanges
from cudamagic.model.job import ALIGNMENT, Array
from cudamagic.model.poison import poison
from cudamagic.ptx.constants import number as read_number
from cudamagic.ptx.parser import initial_values
from cudamagic.ptx.syntax import BITS, Integer, Module, Variable
from cudamagic.rounding import round_up

HEAP_BYTES = 8 << 20
"""What the driver sets aside for `malloc` in kernels, unless a program asks for more."""

_ADDRESS_MASK = (1 << NUMBER_SHIFT) - 1
_NEAR = 1 << 32
_HEAP_GRANULE_SHIFT = 2
_BYTE = np.dtype(np.uint8)
_SYMBOL_VALUE = re.compile(r"(?:0[xX]([fF]{2}(?:00)*)\()?(?:generic\()?([A-Za-z_$][\w$]*)\)?(?:\+(-?\d+))?\)?")


class Pages:
    """Zeroed memory that costs nothing until it is touched."""

    def __init__(self, nbytes: int) -> None:
        self.nbytes = nbytes
        self.mapping = mmap.mmap(-1, max(nbytes, 1), access=mmap.ACCESS_COPY)
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self.mapping))


class Place(NamedTuple):
    """Where a pointer points. `offset` may lie outside the allocation."""

    number: int
    offset: int


class Memory:
    def __init__(self, module: Module) -> None:
        self._module = module
        self._pages = Pages(NUMBERS * ctypes.sizeof(Allocation))
        self.table = (Allocation * NUMBERS).from_address(self._pages.address)
        self.arrays: dict[int, Array] = {}  # by number; a variable's name is its symbol
        self.variables: dict[str, int] = {}
        self.heap: set[int] = set()  # every number that `malloc` gave out last, freed or not
        self.unfreeable: set[int] = set()  # those of them that stand for memory from the runtime
        self.aliases: list[tuple[int, int]] = []  # (start, number), sorted
        self.textures = TextureTable()
        self.version = 0  # changes whenever what a pointer means may have
        self.among_unknown: set[int] = set()  # aliases next to which may lie memory that the engine was not given
        self._alias_table: np.ndarray[Any, Any] | None = None
        self._storage: dict[int, object] = {}
        self._hidden: dict[int, np.ndarray[Any, Any]] = {}  # the tables that `Allocation.hidden` points to
        self._fresh = FIRST_GLOBAL
        self._freed: collections.deque[int] = collections.deque()
        self.poisons_heap = False
        self.heap_limit = HEAP_BYTES
        self.clock = 0  # what `clock()` starts from in the present launch, and in its replays
        self._heap_bytes = 0
        self._kept: dict[int, bytes] = {}  # see `heap_restored`
        self._heap_cells: dict[int, np.ndarray[Any, Any]] | None = None  # by number, while races are looked for there

    def attach(self, address: int, array: Array, alias: int | None = None) -> int:
        """Numbers are used again as late as possible, so that a stale pointer is most likely caught."""
        if self._fresh < NUMBERS:
            number, self._fresh = self._fresh, self._fresh + 1
        elif self._freed:
            number = self._freed.popleft()
        else:
            raise MemoryError(f"the CPU engine holds at most {NUMBERS - FIRST_GLOBAL:,} allocations at once")
        pointer = number << NUMBER_SHIFT | address
        writable_size = array.nbytes if array.writable else 0
        self.table[number] = Allocation(pointer, array.nbytes, writable_size, address, GLOBAL, number)
        self.arrays[number] = array
        self.heap.discard(number)
        self.unfreeable.discard(number)
        self.version += 1
        if alias is not None:
            bisect.insort(self.aliases, (alias, number))
            self._alias_table = None
        return pointer

    def detach(self, pointer: int) -> None:
        place = self.find(pointer)
        if place is None:
            raise LookupError(f"nothing is attached at {pointer:#x}")
        self.table[place.number].size = self.table[place.number].writable_size = 0
        del self.arrays[place.number]
        self.textures.memory_freed(place.number)
        self._storage.pop(place.number, None)
        if self._heap_cells:
            self._heap_cells.pop(place.number, None)
        self._freed.append(place.number)
        self.version += 1
        if self.aliases:
            self.aliases = [each for each in self.aliases if each[1] != place.number]
            self._alias_table = None

    def hide_parts(self, number: int, parts: ByteRanges) -> None:
        edges = np.column_stack((parts.starts, parts.ends)).ravel()
        self._hidden[number] = np.append(len(edges), edges)
        self.table[number].hidden = self._hidden[number].ctypes.data if parts else 0

    def alias_table(self) -> int:
        """The address of `aliases` as native code reads them."""
        if self._alias_table is None:
            self._alias_table = np.array(self.aliases, np.int64)
        return self._alias_table.ctypes.data

    def find(self, pointer: int, slack: int = 0) -> Place | None:
        """The live allocation of a pointer. A plain address must lie within `slack` bytes of one."""
        number = pointer >> NUMBER_SHIFT
        if number in self.arrays:
            offset = (pointer & _ADDRESS_MASK) - self.table[number].host
            return Place(number, offset) if -_NEAR < offset < self.table[number].size + _NEAR else None
        if number or not self.aliases:
            return None
        index = bisect.bisect(self.aliases, (pointer, NUMBERS))
        nearby = [Place(number, pointer - start) for start, number in self.aliases[max(index - 1, 0) : index + 1]]

        def distance(place: Place) -> int:
            return max(-place.offset, place.offset - self.table[place.number].size + 1, 0)

        within_reach = (each for each in nearby if distance(each) <= slack * (each.number not in self.among_unknown))
        return min(within_reach, key=distance, default=None)

    def locate(self, pointer: int, nbytes: int = 0) -> int:
        """The host address of `nbytes` bytes, which must lie in one allocation."""
        place = self.find(pointer, slack=1)
        if place is None or not 0 <= place.offset <= self.table[place.number].size - nbytes:
            raise LookupError(f"{nbytes} bytes at {pointer:#x} are not device memory")
        return self.table[place.number].host + place.offset

    def symbol(self, name: str, inner: Mapping[str, Variable] | None = None) -> int:
        """The pointer to a function or variable. `inner` has the variables that are declared inside functions."""
        if name in self._module.functions:
            return function_pointer(self._module, name)
        if name not in self.variables:
            variable = (inner or self._module.variables)[name]
            has_pages = variable.space == "global" and not name.startswith("$")  # as a string literal does
            pointer = self._allocate(name, variable.size, writable=variable.space != "const", has_pages=has_pages)
            self.variables[name] = pointer
            data = self._initial_bytes(variable, inner)[: variable.size]
            ctypes.memmove(pointer & _ADDRESS_MASK, data, len(data))
        return self.variables[name]

    def scratch(self, name: str, nbytes: int) -> int:
        """A variable of the engine's own."""
        if name not in self.variables:
            self.variables[name] = self._allocate(name, nbytes, writable=True)
        return self.variables[name]

    def malloc(self, nbytes: int) -> int:
        full = self._fresh == NUMBERS and not self._freed
        if full or not 0 < nbytes <= self.heap_limit - self._heap_bytes:
            return 0
        self._heap_bytes += nbytes
        pointer = self._allocate("", nbytes, writable=True)
        self.heap.add(pointer >> NUMBER_SHIFT)
        if self.poisons_heap:
            poison(pointer & _ADDRESS_MASK, nbytes)
        self._give_cells(pointer >> NUMBER_SHIFT)
        return pointer

    def watch_heap(self) -> None:
        """Until `unwatch_heap`, each block from `malloc` has the cells of `runtime/races.py`, one for each word."""
        self._heap_cells = {}
        for number in self.heap & self.arrays.keys():
            self._give_cells(number)

    def unwatch_heap(self) -> None:
        for number in self._heap_cells or ():
            self.table[number].shadow = 0
        self._heap_cells = None

    def _give_cells(self, number: int) -> None:
        if self._heap_cells is not None:
            allocation, shift = self.table[number], _HEAP_GRANULE_SHIFT
            cells = self._heap_cells[number] = np.zeros(((allocation.size >> shift) + 1) * CELL_BYTES, _BYTE)
            allocation.update(shadow=cells.ctypes.data - (allocation.host >> shift) * CELL_BYTES, granule_shift=shift)

    def free(self, pointer: int) -> bool:
        """Whether `pointer` was one that can be freed."""
        place = self.find(pointer)
        if place is None or place.number not in self.heap or place.number in self.unfreeable or place.offset:
            return not pointer
        if place.number not in self._kept:
            self._heap_bytes -= self.table[place.number].size
            self.detach(pointer)
        return True

    @contextlib.contextmanager
    def heap_restored(self) -> Iterator[None]:
        """Afterwards, the heap has the allocations and the contents that it has now."""
        table = self.table
        self._kept = {each: ctypes.string_at(table[each].host, table[each].size) for each in self.heap & {*self.arrays}}
        try:
            yield
        finally:
            for number in self.heap & self.arrays.keys() - self._kept.keys():
                self.free(table[number].start % 2**64)
            for number, data in self._kept.items():
                ctypes.memmove(table[number].host, data, len(data))
            self._kept = {}

    def _allocate(self, name: str, nbytes: int, *, writable: bool, has_pages: bool = False) -> int:
        """With `has_pages`, nothing else lies in its pages, so that they can be protected from a program's host."""
        storage = Pages(nbytes + ALIGNMENT) if has_pages else np.zeros(nbytes + ALIGNMENT, _BYTE)
        address = storage.address if isinstance(storage, Pages) else round_up(storage.ctypes.data, ALIGNMENT)
        pointer = self.attach(address, Array(name, _BYTE, (nbytes,), nbytes, writable))
        self._storage[pointer >> NUMBER_SHIFT] = storage
        return pointer

    def _initial_bytes(self, variable: Variable, inner: Mapping[str, Variable] | None) -> bytes:
        values = initial_values(variable)
        size = BITS.get(variable.type, 64) // 8
        if size == 1 and "(" not in variable.initializer:
            return bytes(int(value, 0) & 0xFF for value in values)
        bits = (self._initial_bits(value, variable.type, inner) % (1 << 8 * size) for value in values)
        return b"".join(each.to_bytes(size, "little") for each in bits)

    def _initial_bits(self, text: str, type_: str, inner: Mapping[str, Variable] | None) -> int:
        """A pointer in an array of bytes is written a byte at a time, as in `0xFF00(generic(table)+4)`."""
        if named := _SYMBOL_VALUE.fullmatch(text):
            mask, name, offset = named.groups()
            return (self.symbol(name, inner) + int(offset or 0)) >> (4 * (len(mask) - 2) if mask else 0)
        value = read_number(text)
        if isinstance(value, Integer):
            return value.value
        if value.width == 64 and type_ == "f32":
            return int.from_bytes(struct.pack("<f", *struct.unpack("<d", value.bits.to_bytes(8, "little"))), "little")
        return value.bits
