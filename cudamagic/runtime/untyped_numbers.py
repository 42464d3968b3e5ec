"""Numbers that a call is given through `void*`, where the compiler cannot see that their type is another."""

from collections.abc import Iterator

from cudamagic.diagnostics import Finding, also, refuse
from cudamagic.model.build import Kernel
from cudamagic.model.ctype import Scalar
from cudamagic.runtime.calls import Call

_POINTER_BYTES = 8


def check_argument_types(call: Call, kernel: Kernel, arguments: int) -> None:
    """A launch call is given a pointer to each argument, in an array at `arguments`."""
    count, room = len(kernel.parameters), call.room_at(arguments) // _POINTER_BYTES
    if 0 < room < count:
        refuse(_too_few_arguments(call, kernel, room))
    for parameter, address in zip(kernel.parameters, call.load(arguments, f"{count}Q") if count else (), strict=True):
        if isinstance(parameter.type, Scalar):
            role = f"the parameter {parameter.name} of {kernel.name}"
            refuse(number_is_of_another_type(call, address, role, parameter.type))


@also("wrong-argument-count")
def _too_few_arguments(call: Call, kernel: Kernel, given: int) -> Iterator[Finding]:
    yield Finding(
        f"{kernel.name} has {len(kernel.parameters)} parameters, but its array of arguments has room for {given}",
        f"give it the address of a value for each of {', '.join(each.name for each in kernel.parameters)}",
        call.text.span,
    )


@also("wrong-argument")
def number_is_of_another_type(call: Call, address: int, role: str, wanted: Scalar) -> Iterator[Finding]:
    """The low bytes of a wider integer serve for a narrower one, and unsigned integers may hold any bits."""
    name, given = call.variable_at(address) or ("", None)
    if not isinstance(given, Scalar):
        return
    are_floats = ["float" in each.kind for each in (given, wanted)]
    if any(are_floats):
        fits = given.size == wanted.size and given.kind in (wanted.kind, "uint")
    else:
        fits = given.size >= wanted.size
    if not fits:
        type_ = wanted.name.removeprefix("const ")
        yield Finding(
            f"{name} is {given.name}, but {call.text.name or call.name} reads its bytes as {role}, which is {type_}",
            f"a void* converts nothing, so write {type_} value = {name}; and pass &value",
            call.text.span,
        )
