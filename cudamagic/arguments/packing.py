"""Packs Python values into a kernel's parameter bytes, by the types that the compiler reported."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cudamagic.arguments import argument_rules, layouts, numbers
from cudamagic.arguments.argument_rules import Passing
from cudamagic.arguments.cell_arrays import Memory
from cudamagic.arguments.textures import is_texture_object
from cudamagic.arguments.views import is_array
from cudamagic.diagnostics import Diagnostic, refuse
from cudamagic.model.ctype import CType, FixedArray, Pointer, Scalar, Struct
from cudamagic.model.launch import Address, Configuration, Launch, Relocation


def pack(configuration: Configuration, values: Sequence[object], memory: Memory) -> Launch:
    """The launch of `configuration` with these arguments, whose texts its site gives. Refuses all that do not suit."""
    kernel, site = configuration.kernel, configuration.site
    refuse(argument_rules.wrong_argument_count(kernel, len(values), site.span))
    packer = _Packer(kernel.parameter_bytes, memory)
    for number, (parameter, value, written) in enumerate(zip(kernel.parameters, values, site.arguments, strict=True)):
        passing = Passing(written.text, parameter.name or str(number + 1), kernel.name, written.span)
        packer.put(value, parameter.type, parameter.offset, passing)
    refuse(packer.diagnostics)
    return Launch(configuration, bytes(packer.data), tuple(packer.relocations))


class _Packer:
    def __init__(self, size: int, memory: Memory) -> None:
        self.data = bytearray(size)
        self.relocations: list[Relocation] = []
        self.diagnostics: list[Diagnostic] = []
        self._memory = memory

    def put(self, value: Any, ctype: CType, at: int, passing: Passing) -> None:
        match ctype:
            case Scalar() if is_texture_object(ctype) and is_array(value):
                self._texture(value, ctype, at, passing)
            case Scalar():
                self._scalar(value, ctype, at, passing)
            case Pointer():
                self._pointer(value, ctype, at, passing)
            case Struct():
                self._struct(value, ctype, at, passing)
            case FixedArray():
                self._fixed_array(value, ctype, at, passing)
            case _:
                self.diagnostics += argument_rules.wrong_argument(passing, value, ctype)

    def _scalar(self, value: Any, ctype: Scalar, at: int, passing: Passing) -> None:
        is_letter = ctype.kind == "char" and isinstance(value, str | bytes) and len(value) == 1
        number = ord(value) if is_letter else numbers.as_number(value)
        if number is None:
            self.diagnostics += argument_rules.wrong_argument(passing, value, ctype)
        elif (encoded := numbers.encode(number, ctype)) is None:
            self.diagnostics += argument_rules.scalar_does_not_fit(passing, number, ctype)
        else:
            self.data[at : at + ctype.size] = encoded

    def _texture(self, value: Any, ctype: Scalar, at: int, passing: Passing) -> None:
        try:
            index = self._memory.add_texture(passing.variable, value)
        except ValueError as error:
            self.diagnostics += argument_rules.wrong_argument(passing, value, ctype, str(error))
        else:
            self.relocations.append(Relocation(at, Address(index), const=True))

    def _pointer(self, value: Any, ctype: Pointer, at: int, passing: Passing) -> None:
        if value is None:
            return
        if not is_array(value):
            self.diagnostics += argument_rules.wrong_argument(passing, value, ctype)
            return
        index = self._memory.add(passing.variable, value)
        array = self._memory.arrays[index]
        if not layouts.suits(array.dtype, array.shape, ctype.target):
            self.diagnostics += argument_rules.wrong_element_type(passing, value, array.dtype, array.shape, ctype)
        self.relocations.append(Relocation(at, Address(index), ctype.const))

    def _struct(self, value: Any, ctype: Struct, at: int, passing: Passing) -> None:
        names = [field.name for field in ctype.fields]
        given = fields_by_name(value)
        if given is None:
            items = _items(value, ctype)
            if items is None or len(items) != len(names):
                problem = "" if items is None else f"has {len(items)} values for {len(names)} fields"
                self.diagnostics += argument_rules.wrong_argument(passing, value, ctype, problem)
                return
            given = dict(zip(names, items, strict=True))
        missing, extra = [name for name in names if name not in given], [key for key in given if key not in names]
        if missing or extra:
            problem = f"has no field {', '.join(missing)}" if missing else f"has a field too many, {extra[0]}"
            self.diagnostics += argument_rules.wrong_argument(passing, value, ctype, problem)
            return
        for field in ctype.fields:
            self.put(given[field.name], field.type, at + field.offset, _part(passing, f".{field.name}"))

    def _fixed_array(self, value: Any, ctype: FixedArray, at: int, passing: Passing) -> None:
        items = _items(value, ctype)
        if items is None or len(items) != ctype.count:
            problem = "" if items is None else f"has {len(items)} values"
            self.diagnostics += argument_rules.wrong_argument(passing, value, ctype, problem)
            return
        found = len(self.diagnostics)
        for index, item in enumerate(items):
            self.put(item, ctype.element, at + index * ctype.element.size, _part(passing, f"[{index}]"))
            if len(self.diagnostics) > found:  # the rest most likely have the same fault
                break


def _part(passing: Passing, path: str) -> Passing:
    return passing._replace(variable=passing.variable + path, parameter=passing.parameter + path)


def fields_by_name(value: Any) -> Mapping[str, object] | None:
    if isinstance(value, Mapping):
        return value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    if isinstance(value, np.void | np.ndarray) and value.dtype.names and value.shape == ():
        return {name: value[name] for name in value.dtype.names}
    return None


def _items(value: Any, ctype: Struct | FixedArray) -> Sequence[object] | None:
    """The values that `value` gives in order, if it is that sort of thing."""
    is_dim3 = ctype.name.removeprefix("const ") == "dim3"
    if isinstance(value, complex | np.complexfloating):
        return value.real, value.imag
    if is_dim3 and numbers.as_number(value) is not None:
        value = (value,)
    if not (isinstance(value, tuple | list) or (isinstance(value, np.ndarray) and value.ndim)):
        return None
    return [*value, *[1] * (3 - len(value))] if is_dim3 and len(value) else list(value)
