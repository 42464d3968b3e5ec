"""Deduces a kernel's template types from Python values, for a launch that has no C++ call to do it."""

from collections.abc import Callable, Sequence

import numpy as np

from cudamagic.arguments import layouts, numbers
from cudamagic.arguments.cell_arrays import Memory
from cudamagic.arguments.views import is_array
from cudamagic.cell.items import DeclaredParameter, Item, declared_parameters, template_parameters
from cudamagic.cell.names import QUALIFIERS
from cudamagic.cell.tokens import comma_separated, lex


def instance(kernel: Item, spelt: str, values: Callable[[Sequence[str]], Sequence[object]]) -> str:
    """The name `spelt` of a template kernel, with the types that it leaves out. It is unchanged if one is unknown.

    `values` gives the arguments, from the parameters' names. An array decides a type before a number does, so that
    a Python float suits `T alpha` beside a float32 array.
    """
    if not (missing := open_parameters(kernel, spelt)):
        return spelt
    name, _, rest = spelt.partition("<")
    given = rest.rstrip().removesuffix(">")
    parameters = declared_parameters(kernel)
    found: dict[tuple[str, ...], str | None] = {}
    for parameter, value in zip(parameters, values([each.name for each in parameters]), strict=False):
        shape = tuple(t.text for t in parameter.tokens if t.text not in QUALIFIERS and t.text != parameter.name)
        is_pointer = shape[1:] in (("*",), ("[", "]"))
        key = (shape[0], "*") if is_pointer else shape
        found[key] = found.get(key) or (_element_type(parameter.name, value) if is_pointer else _number_type(value))
    types = [given] if given.strip() else []
    for each in missing:
        if not (type_ := found.get((each.name, "*")) or found.get((each.name,))):
            if not each.optional:
                return spelt
            break
        types.append(type_)
    return f"{name}<{', '.join(types)}>"


def open_parameters(kernel: Item, spelt: str) -> list[DeclaredParameter]:
    """The template parameters that the name `spelt` leaves out, if a type is among them."""
    given = list(lex(spelt.partition("<")[2].rstrip().removesuffix(">")))
    missing = template_parameters(kernel)[len(comma_separated(given, 0, len(given), types=True)) :]
    return missing if any(each.tokens[0].text in ("class", "typename") for each in missing) else []


def _element_type(name: str, value: object) -> str | None:
    if not is_array(value):
        return None
    memory = Memory()
    return layouts.cpp_name(memory.arrays[memory.add(name, value)].dtype)


def _number_type(value: object) -> str | None:
    if isinstance(value, np.generic):
        return layouts.cpp_name(value.dtype)
    number = numbers.as_number(value)
    if isinstance(number, bool | float):
        return "bool" if isinstance(number, bool) else "double"
    return None if number is None else numbers.integer_type(number)
