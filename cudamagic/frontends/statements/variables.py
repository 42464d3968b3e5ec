"""The notebook's variables as C++ declarations.

Their values are read from an array of words when the statements run, so changing one does not recompile anything.
"""

import math
import re
import struct
from collections.abc import Container, Iterable, Mapping
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np

from cudamagic.arguments import layouts, numbers
from cudamagic.arguments.cell_arrays import Memory
from cudamagic.arguments.packing import fields_by_name
from cudamagic.arguments.views import is_array
from cudamagic.cell.names import KEYWORDS
from cudamagic.frontends.statements.pointers import pointer_to
from cudamagic.frontends.statements.reuse import Scope
from cudamagic.model.copy_rules import type_of
from cudamagic.model.ctype import CType, Field, FixedArray, Pointer, Struct
from cudamagic.rounding import round_up

INPUTS = "__cudamagic_inputs"
_FIELD = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_MAX_NESTING = 8
_MAX_FIELDS = 256
_DIM3_BYTES = 40  # of the one in statements.cuh
_NUMBER_TYPES = {layouts.cpp_name(np.dtype(code)): code for code in "?bBhHiIqQfd"}
_SPELLINGS = {
    "signed char": ("signed char", "int8_t", "char"),
    "long long": ("long long", "int64_t", "long", "ptrdiff_t"),
    "unsigned long long": ("unsigned long long", "uint64_t", "size_t", "unsigned long"),
}


class Binding(NamedTuple):
    """All that the generated text depends on. "other" is a value that can only be packed whole into a parameter."""

    name: str
    kind: Literal["number", "array", "dim3", "struct", "null", "other"]
    type: str = ""
    value: str = ""  # a C++ expression
    preamble: str = ""  # the declarations that `type` needs
    sizes: tuple[tuple[str, str], ...] = ()  # the expressions for an array's "size" and "shape[0]", or a tuple's "[0]"
    layout: CType | None = None  # of `type`, for a copy from the variable's address
    alignment: int = 8


class Variables:
    def __init__(self, scope: Scope, namespace: Mapping[str, Any], memory: Memory) -> None:
        self.inputs = bytearray()
        self.known: dict[str, object] = {}  # the numbers behind names, such as "n" and "x.size", for messages
        self._scope = scope
        self._namespace = namespace
        self._memory = memory

    def bind(self, names: Iterable[str], constants: Container[str]) -> tuple[Binding, ...]:
        """Binds those of `names` that the notebook has. `constants` are compiled in, if they are integers."""
        bindings = [self._bind(name, self._namespace[name]) for name in names if name in self._namespace]
        bindings = [each for each in bindings if each.type or each.name not in self._scope.names]
        return tuple(self._constant(each) if each.name in constants else each for each in bindings)

    def _constant(self, binding: Binding) -> Binding:
        value = self.known.get(binding.name)
        if not isinstance(value, int):
            return binding
        literal = f"{value:d}ull" if value >= 0 else f"-{-value - 1}ll - 1"
        return binding._replace(type=f"constexpr {binding.type}", value=f"({binding.type})({literal})")

    def _bind(self, name: str, value: Any, nesting: int = 0) -> Binding:
        if value is None:
            return Binding(name, "null", "decltype(nullptr)", "nullptr", layout=Pointer("a null pointer", None, False))
        if is_array(value):
            return self._array(name, value)
        if (number := numbers.as_number(value)) is not None:
            self.known[name] = number
            return self._scalar(name, number, getattr(value, "dtype", None))
        if isinstance(value, complex | np.complexfloating):
            vector = "float2" if isinstance(value, np.complex64) else "double2"
            parts = (self._real(float(part)) for part in (value.real, value.imag))
            layout = type_of(np.dtype(np.complex64 if vector == "float2" else np.complex128))
            made = f"make_{vector}({', '.join(parts)})"
            return Binding(name, "struct", vector, made, layout=layout, alignment=layout.size)
        fields = fields_by_name(value)
        if fields is None:
            if isinstance(value, tuple | list) and len(value) <= _MAX_FIELDS:  # a packed parameter may point to these
                for index, item in enumerate(value):
                    if is_array(item):
                        self._memory.add(f"{name}[{index}]", item)
            return self._tuple(name, axes) if (axes := _axes(value)) else Binding(name, "other")
        if nesting < _MAX_NESTING and len(fields) <= _MAX_FIELDS:
            return self._struct(name, fields, nesting, is_tuple=isinstance(value, tuple))
        return Binding(name, "other")

    def _tuple(self, name: str, axes: tuple[int | float, ...]) -> Binding:
        self.known[name] = axes
        items = {f"[{index}]": self._bind(f"{name}[{index}]", axis).value for index, axis in enumerate(axes)}
        is_dim3 = all(isinstance(axis, int) and 0 <= axis < 2**31 for axis in axes)
        item = _number_type(_common_type(axes))
        type_, size = ("dim3", _DIM3_BYTES) if is_dim3 else (f"__cudamagic::Tuple<{item.name}>", 3 * item.size)
        layout = Struct(type_, size, (Field("", 0, FixedArray("", item, 3)),))
        value, alignment = f"{type_}({', '.join(items.values())})", 8 if is_dim3 else item.size
        return Binding(name, "dim3", type_, value, "", tuple(items.items()), layout, alignment)

    def _scalar(self, name: str, number: int | float, dtype: np.dtype[Any] | None) -> Binding:
        if isinstance(number, float):
            type_ = "double" if dtype is None or dtype.itemsize >= 8 else "float"
            return _number(name, type_, f"({type_}){self._real(number)}")
        if not -(2**63) <= number < 2**64:
            return Binding(name, "other")
        type_ = "bool" if isinstance(number, bool) else numbers.integer_type(number)
        if dtype is not None and (own := layouts.cpp_name(dtype)):
            type_ = own
        return _number(name, type_, self._word(number, type_))

    def _array(self, name: str, value: object) -> Binding:
        index = self._memory.add(name, value)
        array = self._memory.arrays[index]
        element = self._element_type(array.dtype)
        sizes = {"size": math.prod(array.shape), "nbytes": array.nbytes, "ndim": len(array.shape)}
        sizes |= {"itemsize": array.dtype.itemsize, **{f"shape[{axis}]": n for axis, n in enumerate(array.shape)}}
        self.known |= {f"{name}.{attribute}": size for attribute, size in sizes.items()}
        return Binding(
            name,
            "array",
            f"{element}*",
            self._word(pointer_to(index), f"{element}*"),
            self._declaration(element),
            tuple(
                (key, self._word(size, "size_t" if key == "nbytes" else numbers.integer_type(size)))
                for key, size in sizes.items()
            ),
            Pointer("a pointer", type_of(array.dtype), False),
        )

    def _declaration(self, element: str) -> str:
        """Only a template can need the type's definition without having included it, and its header is slow."""
        if element not in layouts.HEADERS:
            return ""
        has_templates = any(item.is_template for item in self._scope.definitions)
        is_needed = has_templates and self._scope.names.isdisjoint({"half", element})
        return f"\n#include <{layouts.HEADERS[element]}>\n" if is_needed else f"struct {element};"

    def _struct(self, name: str, fields: Mapping[str, object], nesting: int, *, is_tuple: bool) -> Binding:
        """A named tuple also has its items in order. One with an x, a y or a z alone converts to a dim3."""
        named = [key for key in fields if isinstance(key, str) and _FIELD.fullmatch(key) and key not in KEYWORDS]
        members = {key: self._bind(f"{name}.{key}", fields[key], nesting + 1) for key in named}
        members = {key: member for key, member in members.items() if member.type}
        declared = "".join(f"{member.type} {key}; " for key, member in members.items())
        axes = _axes(tuple(fields.values())) if is_tuple and len(members) == len(fields) else ()
        is_dim3 = bool(axes) and set(members) <= set("xyz")
        # Named tuples of sizes that are alike share a type, so that they can be swapped.
        label = re.sub(r"\W", "_", declared) if is_dim3 and not nesting else identifier(name.replace(".", "__"))
        type_ = f"__cudamagic_{label}"
        if axes:
            chosen = "".join(f"if (__at == {index}) return {key}; " for index, key in enumerate(members))
            body = f"{chosen}return __cudamagic::no_such_item(__at);"
            declared += f"{_common_type(axes)} operator[](int __at) const {{ {body} }} "
        if is_dim3:
            sizes = ", ".join(axis if axis in members else "1" for axis in "xyz")
            declared += f"operator __cudamagic::dim3() const {{ return {{{sizes}}}; }} "
        preamble = "".join(member.preamble for member in members.values()) + f"struct {type_} {{ {declared}}};"
        value = f"{{{', '.join(member.value for member in members.values())}}}"
        items = tuple((f"[{index}]", member.value) for index, member in enumerate(members.values())) if axes else ()
        spelt = type_ if nesting or is_dim3 else f"const {type_}"
        return Binding(name, "dim3" if is_dim3 else "struct", spelt, value, preamble, items, *_laid_out(members))

    def _element_type(self, dtype: np.dtype[Any]) -> str:
        """C++ has several names for some layouts, and no conversion between pointers to them: take the cell's own."""
        if dtype.names:
            records = (item for item in self._scope.definitions if item.kind == "other" and not item.is_template)
            alike = [item for item in records if item.names and "{" in item.words and item.words >= set(dtype.names)]
            if len(alike) == 1 and not alike[0].spaces:
                return alike[0].qualified_name
        name = (
            "char" if dtype.kind == "S" else layouts.cpp_name(dtype) or f"__cudamagic::Element<{dtype.itemsize or 1}>"
        )
        spelt = self._scope.pointer_targets
        return next((each for each in _SPELLINGS.get(name, ()) if each in spelt), name)

    def _word(self, value: int, type_: str) -> str:
        self.inputs += struct.pack("<Q", value % 2**64)
        return f"({type_}){INPUTS}[{len(self.inputs) // 8 - 1}]"

    def _real(self, value: float) -> str:
        self.inputs += struct.pack("<d", value)
        return f"((const double*){INPUTS})[{len(self.inputs) // 8 - 1}]"


def identifier(name: str) -> str:
    """Python lets a variable be called θ; NVRTC does not."""
    return "".join(letter if letter.isascii() else f"_u{ord(letter):04x}" for letter in name)


def _number(name: str, type_: str, value: str) -> Binding:
    layout = _number_type(type_)
    return Binding(name, "number", type_, value, layout=layout, alignment=layout.size)


def _number_type(name: str) -> CType:
    return replace(type_of(np.dtype(_NUMBER_TYPES[name])), name=name)


def _common_type(values: tuple[int | float, ...]) -> str:
    is_real = any(isinstance(each, float) for each in values)
    return "double" if is_real else numbers.integer_type(max(map(abs, values)))


def _laid_out(members: Mapping[str, Binding]) -> tuple[Struct, int]:
    """A struct of these members as C++ lays it out, and its alignment."""
    fields, end = [], 0
    for name, member in members.items():
        assert member.layout
        fields.append(Field(name, round_up(end, member.alignment), member.layout))
        end = fields[-1].offset + member.layout.size
    alignment = max((member.alignment for member in members.values()), default=1)
    return Struct("a struct", round_up(end or 1, alignment), tuple(fields)), alignment


def _axes(value: object) -> tuple[int | float, ...]:
    """The sizes in a value that stands for a `dim3`. Whether they are whole is for the checks to say."""
    if not isinstance(value, tuple | list) or len(value) > 3:
        return ()
    axes = tuple(axis for axis in map(numbers.as_number, value) if axis is not None and not abs(axis) >= 2**63)
    return axes if len(axes) == len(value) else ()
