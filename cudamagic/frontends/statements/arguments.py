"""Turns the parameter bytes that the statements wrote into those of a Launch, and checks what went into them."""

import itertools
import struct
import types
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from cudamagic.arguments import argument_rules, layouts, numbers, packing
from cudamagic.arguments.argument_rules import Passing
from cudamagic.arguments.cell_arrays import Memory
from cudamagic.backends.cpu.runtime.records import NUMBER_SHIFT
from cudamagic.diagnostics import CudaMagicError, Diagnostic, Finding, Span, rule
from cudamagic.frontends.statements import pointers
from cudamagic.frontends.statements.rewriting import Argument
from cudamagic.frontends.statements.targets import Targets
from cudamagic.model.build import Kernel
from cudamagic.model.ctype import Pointer, Scalar, Struct
from cudamagic.model.launch import Address, Configuration, Dim3, Launch, Relocation, Site
from cudamagic.runtime.memory_rules import host_pointer


@rule("unusable-variable")
def unusable_variable(name: str, value: object, span: Span | None) -> Iterator[Finding]:
    """Statements can use arrays, numbers, None, tuples of up to three sizes, and dicts or dataclasses of those.

    Setup:
        x, threads = np.zeros(32, np.int32), "32"
    Wrong:
        %%cuda_launch
        __global__ void fill(int* x) { x[threadIdx.x] = 1; }
        fill<<<1, threads>>>(x);
    Right:
        threads = int(threads)
        %%cuda_launch
        __global__ void fill(int* x) { x[threadIdx.x] = 1; }
        fill<<<1, threads>>>(x);
    """
    if isinstance(value, int):
        yield Finding(f"{name} has {value.bit_length()} bits, and no integer of C++ has more than 64", "", span)
        return
    remedy = "statements can use arrays, numbers and tuples of up to three sizes: put what you need in one of those"
    if callable(value) or isinstance(value, types.ModuleType):
        remedy = "work the value out in Python before this cell, and use its variable here"
    elif isinstance(value, str) and value.strip().isdecimal():
        remedy = f"make a number of it: {name} = int({name})"
    elif isinstance(value, list | tuple):
        remedy = f"a dim3 has one to three numbers, and {name} has {len(value)} items"
        remedy += f"; for an array, write {name} = np.array({name})"
    yield Finding(f"{name} is {argument_rules.describe(value)}, which has no meaning in C++", remedy, span)


@rule("not-a-device-pointer")
def not_a_device_pointer(subject: str, span: Span | None) -> Iterator[Finding]:
    """A kernel's pointers come from the notebook's arrays, or from `cudaMalloc`. A number cast to a pointer is neither.

    A pointer to the statements' own data is `host-pointer-to-kernel`.

    Setup:
        x, first = np.zeros(64, np.float32), 32
    Wrong:
        %%cuda_launch
        __global__ void fill(float* x) { x[threadIdx.x] = 1; }
        fill<<<1, 32>>>((float*)(first * sizeof(float)));
    Right:
        %%cuda_launch
        __global__ void fill(float* x) { x[threadIdx.x] = 1; }
        fill<<<1, 32>>>(x + first);
    """
    remedy = "make the array in Python and use its name here, or allocate it with cudaMalloc"
    yield Finding(f"{subject} does not point into device memory", remedy, span)


def pack_one(kernel: Kernel, number: int, site: Site, value: object, memory: Memory) -> Launch:
    """As a launch by flags would pack it, with zeros for the other parameters."""
    alone = replace(kernel, parameters=kernel.parameters[number : number + 1])
    site = replace(site, arguments=site.arguments[number : number + 1])
    return packing.pack(Configuration(alone, Dim3(1), Dim3(1), site=site), [value], memory)


class Parameters:
    """For one kernel at one site. A loop may launch it a million times, so all that can be is worked out once."""

    def __init__(
        self, kernel: Kernel, site: Site, arguments: Sequence[Argument], targets: Targets, namespace: Mapping[str, Any]
    ) -> None:
        self._kernel, self._site, self._arguments, self._targets = kernel, site, arguments, targets
        self._namespace = namespace
        self._packed: list[tuple[slice, bytes]] = []
        self._packed_relocations: tuple[Relocation, ...] = ()
        self._places: list[tuple[int, int, Pointer | None]] = []
        for number, parameter in enumerate(kernel.parameters):
            if self._mode(number) == "packed":
                launch = pack_one(kernel, number, site, namespace[arguments[number].variable], targets.memory)
                place = slice(parameter.offset, parameter.offset + parameter.type.size)
                self._packed.append((place, launch.parameters[place]))
                self._packed_relocations += launch.relocations
            else:
                self._places += [(at, number, type_) for at, type_ in pointers.places(parameter.type, parameter.offset)]
        self._places.sort(key=lambda place: place[0])
        ends = [0, *(at + 8 for at, _, _ in self._places)]
        self._words = struct.Struct(
            "<" + "".join(f"{at - end}xQ" for (at, _, _), end in zip(self._places, ends, strict=False))
        )
        self._numbers = [  # those still to be watched, with what they can hold; any number converts to bool
            (number, parameter.type, numbers.is_floating(parameter.type), *numbers.limits(parameter.type))
            for number, parameter in enumerate(kernel.parameters)
            if self._mode(number) in ("number", "known")
            and isinstance(parameter.type, Scalar)
            and parameter.type.kind != "bool"
        ]
        self._relocations: dict[tuple[int, ...], tuple[Relocation, ...]] = {}
        self._suited: dict[tuple[int, int], tuple[int | str, int, bool]] = {}  # by place and a pointer's top bits

    def launches(self, configuration: Configuration, data: Sequence[bytes]) -> Iterable[Launch]:
        """One for each of `data`. Those that are equal, or have the same pointers, are made much faster."""
        first = self._launch(configuration, data[0])
        if data.count(data[0]) == len(data):
            return [first] * len(data)
        if self._packed or len(set(map(self._words.unpack_from, data))) > 1:
            return [self._launch(configuration, each) for each in data]
        fields = zip(itertools.repeat(configuration), data, itertools.repeat(first.relocations))
        return map(tuple.__new__, itertools.repeat(Launch), fields)

    @property
    def number_bits(self) -> int:
        """Of the parameter bytes as one little-endian number: the bits that are not packed, and hold no pointer."""
        places = [*(slice(at, at + 8) for at, _, _ in self._places), *(place for place, _ in self._packed)]
        return (
            (1 << 8 * self._kernel.parameter_bytes) - 1 - sum((1 << 8 * at.stop) - (1 << 8 * at.start) for at in places)
        )

    def misfits(self, extremes: Sequence[Sequence[int | float]]) -> list[Diagnostic]:
        """The numbers that their parameters cannot hold. A loop that reads results asks in each round."""
        found = []
        for number, type_, is_floating, low, high in self._numbers:
            argument = self._arguments[number]
            values: Sequence[Any]
            if argument.mode == "known":
                values = [
                    numbers.as_number(self._namespace[argument.variable]) if argument.variable else argument.literal
                ]
            else:  # a computed value may fade to 0 in a float, as it would in any program
                values = [
                    each
                    for each in extremes[argument.slot]
                    if each < low or each > high or (not is_floating and each % 1)
                ]
            for value in filter(None, values):
                if misfit := argument_rules.scalar_does_not_fit(self._passing(number), value, type_):
                    found += misfit
                    break
        if not found:
            self._numbers = [each for each in self._numbers if self._arguments[each[0]].mode != "known"]
        return found

    def _launch(self, configuration: Configuration, data: bytes) -> Launch:
        words = self._words.unpack_from(data)
        relocations = self._relocations.get(words)
        if relocations is None:
            relocations = self._relocations[words] = self._relocate(words)
        for place, packed in self._packed:
            data = data[: place.start] + packed + data[place.stop :]
        return tuple.__new__(Launch, (configuration, data, relocations))  # twice as fast as its constructor

    def _relocate(self, words: tuple[int, ...]) -> tuple[Relocation, ...]:
        relocations: list[Relocation] = []
        found: list[Diagnostic] = []
        for word, (at, number, type_) in zip(words, self._places, strict=True):
            if suited := self._suited.get((at, word >> pointers.OFFSET_BITS)):
                target, start, const = suited
                relocations.append(Relocation(at, Address(target, word - start), const))
            elif address := self._targets.address(word) if type_ else self._targets.certain_address(word):
                relocations.append(Relocation(at, address, bool(type_ and type_.const)))
                if type_:
                    found += self._wrong_element_type(number, address.target, type_)
                    self._suited[at, word >> pointers.OFFSET_BITS] = address.target, word - address.offset, type_.const
            elif word and type_:
                passing = self._passing(number)
                is_whole = self._kernel.parameters[number].type is type_
                subject = passing.variable if is_whole else f"a {type_.name} inside {passing.variable}"
                if word >> NUMBER_SHIFT:  # the CPU engine, which runs the statements, numbers their own memory
                    found += host_pointer(passing.kernel, passing.span, f"its parameter {passing.parameter}", subject)
                else:
                    found += not_a_device_pointer(f"{subject}, given to {passing.kernel},", passing.span)
        if found:
            raise CudaMagicError(found)
        return (*relocations, *self._packed_relocations)

    def _wrong_element_type(self, number: int, target: int | str, pointer: Pointer) -> list[Diagnostic]:
        """C++ has checked all but an argument that converts to any pointer, and the layout of a structured array."""
        if isinstance(target, str) or self._targets.memory.arrays[target].region is None:
            return []
        memory, mode = self._targets.memory, self._mode(number)
        array = memory.arrays[target]
        is_record = array.dtype.names and isinstance(pointer.target, Struct) and mode != "cast"
        if not (mode == "array" or is_record) or layouts.suits(array.dtype, array.shape, pointer.target):
            return []
        passing = self._passing(number)._replace(variable=array.name)
        return argument_rules.wrong_element_type(passing, memory.values[target], array.dtype, array.shape, pointer)

    def _mode(self, number: int) -> str:
        return self._arguments[number].mode if number < len(self._arguments) else "plain"

    def _passing(self, number: int) -> Passing:
        name = self._kernel.parameters[number].name or str(number + 1)
        if number >= len(self._site.arguments):
            return Passing(f"argument {number + 1}", name, self._kernel.name, self._site.span)
        return Passing(self._site.arguments[number].text, name, self._kernel.name, self._site.arguments[number].span)
