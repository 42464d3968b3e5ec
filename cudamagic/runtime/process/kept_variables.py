"""Gives a job's device variables the contents that earlier jobs left, and reads them back, on either engine."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np

from cudamagic.model.ctype import CType, FixedArray, Opaque, Pointer, Struct, contains, pointers_in
from cudamagic.model.job import Job
from cudamagic.model.launch import Address, Relocation
from cudamagic.model.variable_contents import EXPIRED_POINTER, Contents, Kept
from cudamagic.runtime.process.playback import Placed

_FIRST_PAGE_BYTES = 4096


class Memory(Protocol):
    def read(self, pointer: int, nbytes: int) -> bytes: ...

    def write(self, pointer: int, data: bytes) -> None: ...


class KeptVariables:
    """Made on a newly loaded module, before the job's first step.

    `arrays` are the notebook's. `addresses` has the variables that the module has, by symbol.
    """

    def __init__(self, memory: Memory, job: Job, arrays: Mapping[int, Placed], addresses: Mapping[str, int]) -> None:
        self._memory, self._job = memory, job
        self._kept = {each.variable.symbol: each for each in job.kept if each.variable.symbol in addresses}
        self._starts: dict[int | str, int] = {index: each.pointer for index, each in arrays.items()}
        self._starts |= {symbol: addresses[symbol] for symbol in self._kept}
        self._sizes: dict[int | str, int] = {at: each.array.nbytes for at, each in arrays.items() if each.array.nbytes}
        self._sizes |= {symbol: each.variable.type.size for symbol, each in self._kept.items()}
        self._initial = {symbol: self._read(symbol) for symbol, each in self._kept.items() if each.has_initial_pointers}
        self._before: dict[str, bytes] = {}
        for symbol, each in self._kept.items():
            if each.contents:
                self._before[symbol] = self._relocated(each.contents)
                memory.write(self._starts[symbol], self._before[symbol])
            elif each.may_change:
                self._before[symbol] = self._read(symbol) if each.has_initializer else bytes(self._sizes[symbol])

    def changes(self) -> dict[str, Contents]:
        """After the job's last step: the contents of each variable that it changed, by symbol."""
        after = ((each, self._read(symbol)) for symbol, each in self._kept.items() if each.may_change)
        return {
            each.variable.symbol: self._contents(each, data)
            for each, data in after
            if data != self._before[each.variable.symbol]
        }

    def _read(self, symbol: str) -> bytes:
        return self._memory.read(self._starts[symbol], self._sizes[symbol])

    def _relocated(self, contents: Contents) -> bytes:
        words = dict.fromkeys(contents.expired, EXPIRED_POINTER)
        for at, (target, offset), _ in contents.relocations:
            words[at] = self._starts[target] + offset if target in self._starts else EXPIRED_POINTER
        for at, (target, offset) in contents.from_initializers:
            words[at] = _word(self._initial[str(target)], offset) if target in self._initial else EXPIRED_POINTER
        if not words:
            return contents.data
        data = bytearray(contents.data)
        for at, word in words.items():
            data[at : at + 8] = word.to_bytes(8, "little")
        return bytes(data)

    def _contents(self, kept: Kept, data: bytes) -> Contents:
        symbol, ctype = kept.variable.symbol, kept.variable.type
        declared = pointers_in(ctype)
        loaded = {
            _word(initial, at): Address(owner, at)
            for owner, initial in self._initial.items()
            for at in pointers_in(self._kept[owner].variable.type)
        }
        # An initializer's pointer may be in no field, as that to a table of virtual functions is.
        initial = self._initial.get(symbol, b"")
        unchanged = {at for at in range(0, len(initial) - 7, 8) if data[at : at + 8] == initial[at : at + 8]}
        relocations, from_initializers, expired = [], [], [at for at in _handles_in(ctype) if _word(data, at)]
        for at in sorted({*declared, *unchanged, *self._hidden_pointers(ctype, data)}):
            word, pointer = _word(data, at), declared.get(at)
            if not word:
                continue
            if address := self._address(word):
                is_read_only = isinstance(address.target, int) and not self._job.arrays[address.target].writable
                relocations.append(Relocation(at, address, is_read_only or bool(pointer and pointer.const)))
            elif at in unchanged:
                from_initializers.append((at, Address(symbol, at)))
            elif pointer and word in loaded:
                from_initializers.append((at, loaded[word]))
            elif pointer and not _is_sentinel(word, pointer):
                expired.append(at)
        return Contents(data, tuple(relocations), tuple(from_initializers), tuple(expired))

    def _hidden_pointers(self, ctype: CType, data: bytes) -> list[int]:
        """Where a type is known only by its size, a word is taken for a pointer if it lies in an array or variable."""
        if not contains(ctype, Opaque):
            return []
        words = np.frombuffer(data, np.uint64, len(data) // 8)
        found = np.zeros(words.size, bool)
        for target, nbytes in self._sizes.items():
            found |= words - np.uint64(self._starts[target]) <= nbytes
        return [8 * int(index) for index in np.flatnonzero(found)]

    def _address(self, word: int) -> Address | None:
        """Of arrays that overlap, the largest is taken. A pointer may also stand just past the end of one."""
        offsets = ((target, word - self._starts[target], nbytes) for target, nbytes in self._sizes.items())
        around = {Address(target, at): (at < nbytes, nbytes) for target, at, nbytes in offsets if 0 <= at <= nbytes}
        return max(around, key=around.__getitem__, default=None)


def _handles_in(ctype: CType) -> list[int]:
    """The offsets of its textures and surfaces, whose handles a later cell may give to others."""
    if isinstance(ctype, Struct):
        return [field.offset + at for field in ctype.fields for at in _handles_in(field.type)]
    if isinstance(ctype, FixedArray):
        return [at + index * ctype.element.size for at in _handles_in(ctype.element) for index in range(ctype.count)]
    return [0] if ctype.name.endswith(("cudaTextureObject_t", "cudaSurfaceObject_t")) else []


def _word(data: bytes, at: int) -> int:
    return int.from_bytes(data[at : at + 8], "little")


def _is_sentinel(word: int, pointer: Pointer) -> bool:
    """Such as `(int*)-1`, which is only a number. On older cards, a function's address may be as small."""
    is_to_function = isinstance(pointer.target, Opaque) and not pointer.target.size
    return min(word, 2**64 - word) < _FIRST_PAGE_BYTES and not is_to_function
