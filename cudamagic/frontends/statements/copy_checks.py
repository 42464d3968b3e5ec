"""The checks of the statements' sets and copies that need types, which the runtime's own checks do not have."""

from collections.abc import Iterator, Sequence

from cudamagic.arguments import argument_rules, layouts
from cudamagic.cell.byte_counts import size_in_elements
from cudamagic.diagnostics import Diagnostic, Finding, Span, also, refuse, rule
from cudamagic.frontends.statements.pointers import PLACEHOLDER_BIT
from cudamagic.frontends.statements.rewriting import CallSite
from cudamagic.frontends.statements.statement_call import StatementCall
from cudamagic.frontends.statements.targets import Targets
from cudamagic.frontends.statements.variables import Binding
from cudamagic.model.copy_rules import (
    End,
    check_pointer_types,
    copy_changes_type,
    copy_out_of_bounds,
    described,
    leaves,
    mismatch,
    number_type,
)
from cudamagic.model.ctype import CType, FixedArray, Kind, Pointer, Scalar
from cudamagic.model.launch import Address

_PLAIN_COPIES = ("cudaMemset", "cudaMemcpy", "cudaMemcpyToSymbol", "cudaMemcpyFromSymbol")
_COPIES = frozenset(f"cudaMemcpy{end}{mode}" for end in ("", "ToSymbol", "FromSymbol") for mode in ("", "Async"))
_KINDS: dict[int, Kind] = {ord("i"): "int", ord("u"): "uint", ord("f"): "float"}  # see `element` in runtime.cuh
_TYPE_WORDS = (6, 7)
_POINTER_BYTES = 8


@rule("device-data-on-host")
def device_data_on_host(deed: str, span: Span | None, remedy: str = "") -> Iterator[Finding]:
    """Statements are host code, so they reach an array's elements or a device variable only by copying.

    The notebook's arrays are updated when the cell ends, with no copy back.

    Setup:
        x, count = np.zeros(64, np.int32), np.array([64], np.int32)
    Wrong:
        %%cuda_launch
        __global__ void fill(int* x) { x[threadIdx.x] = 1; }
        fill<<<1, count[0]>>>(x);
    Right:
        %%cuda_launch
        __global__ void fill(int* x) { x[threadIdx.x] = 1; }
        int threads;
        cudaMemcpy(&threads, count, sizeof threads, cudaMemcpyDeviceToHost);
        fill<<<1, threads>>>(x);
    """
    yield Finding(f"{deed}, which is in device memory", remedy, span)


class CopyChecks:
    def __init__(self, targets: Targets) -> None:
        self._targets = targets
        self._variables: list[tuple[int, str, CType]] = []
        self._warnings: dict[object, Sequence[Diagnostic]] = {}
        self._passed: set[object] = set()

    @property
    def warnings(self) -> tuple[Diagnostic, ...]:
        return tuple(each for found in self._warnings.values() for each in found)

    def refuse(self, diagnostics: list[Diagnostic]) -> None:
        """For the runtime's own checks."""
        refuse(diagnostics)
        self._warnings.update({(each.code, each.span): [each] for each in diagnostics})

    def add_variable(self, address: int, binding: Binding) -> None:
        """A copy from that address, in the statements' own memory, is one from a variable of the notebook."""
        assert binding.layout
        self._variables.append((address, binding.name, binding.layout))

    def check(self, call: StatementCall) -> None:
        """Comes before the runtime's own checks, since a wrong type may be why a copy does not fit."""
        name = call.name.removesuffix("Async")
        if name not in _PLAIN_COPIES or (call.number, call.words) in self._passed:
            return
        self._passed.add((call.number, call.words))
        ends, nbytes = [call.word(0), 0 if name == "cudaMemset" else call.word(1)], call.word(2)
        if name.endswith("Symbol"):
            which = name == "cudaMemcpyFromSymbol"
            ends[which] = (ends[which] ^ PLACEHOLDER_BIT) + call.word(3)
        destination, source = map(self._targets.address, ends)
        if not 0 < nbytes < 1 << 48:
            return
        if destination and source:
            if not self._is_part_of_a_workspace(call, destination, source):
                self._check_array_types(source, self._targets.end(destination), nbytes, call.site)
        elif destination:
            self._check_variable_types(call, ends[1], nbytes, destination)
        self._check_count(call.site, nbytes, *filter(None, (destination, source)))

    def _is_part_of_a_workspace(self, call: StatementCall, *ends: Address) -> bool:
        """Whether its two pointers have one type, to which one into the statements' own memory may have been cast."""
        wanted, given = map(call.word, _TYPE_WORDS)
        arrays = (self._targets.memory.arrays[end.target] for end in ends if isinstance(end.target, int))
        return wanted == given and wanted // 256 > 1 and any(array.region is None for array in arrays)

    def _check_count(self, call: CallSite, nbytes: int, *addresses: Address) -> None:
        if call.size and not call.size.names_bytes and addresses and not self._warnings.get(call):
            ends = [self._targets.end(each) for each in addresses]
            self._warnings[call] = size_in_elements(call.name, call.size, nbytes, ends)

    def _check_array_types(self, source: Address, destination: End, nbytes: int, call: CallSite) -> None:
        start = self._targets.end(source)
        memory = self._targets.memory
        is_notebooks = isinstance(source.target, int) and memory.arrays[source.target].region is not None
        widths = {end.element.size if isinstance(end.element, Scalar) else 1 for end in (start, destination)}
        may_be_meant = len(widths) == 1 or 1 in widths  # no cast excuses reading doubles as floats
        if (call.is_cast and may_be_meant) or not (found := mismatch(start, destination, nbytes)):
            return
        remedy = f"give {start.name} and {destination.name} the same type"
        wanted = layouts.dtype_for(destination.element)
        if is_notebooks and wanted and not wanted.names and isinstance(start.element, Scalar):
            remedy = argument_rules.convert(start.name, memory.values[int(source.target)], wanted)
        if may_be_meant:
            pointer = "&" * isinstance(source.target, str) + start.name
            remedy += f"\nif you mean to copy its bits, cast it: (const char*){pointer}"
        refuse(copy_changes_type(described(found, start, destination, call.name), remedy, call.span))

    def _check_variable_types(self, made: StatementCall, start: int, nbytes: int, to: Address) -> None:
        call, destination = made.site, self._targets.end(to)
        ends = (End(name, layout, start - address) for address, name, layout in self._variables)
        source = next((each for each in ends if 0 <= each.offset < each.type.size), None)
        if source is None:
            return
        element = destination.element
        remedy = "fill a variable of the right type in the statements, field by field, and copy that"
        if isinstance(source.type, Scalar) and isinstance(element, Scalar):
            remedy = f"convert it first: {element.name.removeprefix('const ')} value = {source.name}; then copy &value"
        if found := mismatch(source, destination, nbytes):
            refuse(copy_changes_type(described(found, source, destination, call.name), remedy, call.span))
        refuse(
            copy_out_of_bounds(f"{call.name} covers", call.span, source.name, source.offset, nbytes, source.type.size)
        )
        received = leaves(element, destination.offset % element.size, nbytes) if element.size else {}
        for at, address, *_ in self._targets.write(to, made.read(start, nbytes)).relocations:
            field, pointer = received.get(at, ("", None))
            if isinstance(pointer, Pointer) and isinstance(address.target, int):
                array = self._targets.memory.arrays[address.target]
                if not layouts.suits(array.dtype, array.shape, pointer.target):
                    problem = (
                        f"{array.name} holds {array.dtype}, but {call.name} copies its address into "
                        f"{destination.name}{field}, which is {pointer.name}"
                    )
                    refuse(copy_changes_type(problem, "convert the array, or change the pointer's type", call.span))


def check_copy_types(call: StatementCall) -> None:
    """By the types of its two pointers."""
    if call.name not in _COPIES or call.word(_TYPE_WORDS[0]) == call.word(_TYPE_WORDS[1]):
        return
    ends, nbytes = [], call.word(2)
    for position, word in enumerate(_TYPE_WORDS):
        size, kind = divmod(call.word(word), 256)
        if kind not in _KINDS:
            return
        type_ = FixedArray("", number_type(_KINDS[kind], size), nbytes // size)
        ends.append(End(call.text.argument(position).text, type_, 0))
    refuse(check_pointer_types(call.name, call.site.span, ends[0], ends[1], nbytes, is_cast=call.site.is_cast))


@also("copy-changes-type")
def pointer_for_numbers(call: StatementCall) -> Iterator[Finding]:
    """A copy of numbers into a pointer or a vector itself comes of an `&` too many or too few."""
    if call.name not in _COPIES or call.site.is_cast:
        return
    (_, wanted), (size, given) = (divmod(call.word(word), 256) for word in _TYPE_WORDS)
    is_no_address = given == ord("f") or (given in _KINDS and size < _POINTER_BYTES)
    if wanted not in b"PV" or not is_no_address:
        return
    destination, source = (call.text.argument(position).text for position in (0, 1))
    if wanted != ord("P"):
        name, type_ = call.variable_at(call.word(0)) or ("", None)
        if type_ and type_.name.removeprefix("std::").startswith("vector<"):
            problem = f"{call.name} copies the numbers of {source} over the vector {name} itself, not into its elements"
            yield Finding(problem, f"write {name}.data()", call.site.span)
        return
    if "ToSymbol" in call.name:
        remedy = f"to make {destination} point to that array, copy the pointer itself: write &{source}"
    elif destination.startswith("&"):
        destination = destination[1:].strip()
        remedy = f"remove the & before {destination}"
    else:
        return
    yield Finding(f"{call.name} copies the numbers of {source} into the pointer {destination}", remedy, call.site.span)
