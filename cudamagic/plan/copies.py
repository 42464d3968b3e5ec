"""The statements' own uses of device memory: sets and copies, which become steps, and reads, which cannot."""

import struct
from collections.abc import Iterator, Sequence

from cudamagic.arguments import layouts, mistakes
from cudamagic.cell.byte_counts import size_in_elements
from cudamagic.diagnostics import CudaMagicError, Diagnostic, Finding, Span, refuse, rule
from cudamagic.model.copies import copy_out_of_bounds
from cudamagic.model.copy_types import End, copy_changes_type, described, leaves, mismatch
from cudamagic.model.ctype import CType, Pointer, Scalar
from cudamagic.model.job import Copy, Fill, Write
from cudamagic.model.launch import Address, Relocation
from cudamagic.plan.arguments import not_a_device_pointer
from cudamagic.plan.log import Called, Kind
from cudamagic.plan.rewriting import CallSite
from cudamagic.plan.targets import Targets
from cudamagic.plan.variables import Binding

_DEVICE_TO_HOST = 2  # a cudaMemcpyKind


@rule("device-data-on-host")
def device_data_on_host(deed: str, span: Span | None, remedy: str = "") -> Iterator[Finding]:
    """Statements are planned before any kernel runs, so they cannot read device memory or depend on a result.

    The notebook's arrays are updated when the cell ends, with no copy back. To decide from a result what to launch
    next, loop in Python around `%cuda_launch`, or write a whole program.

    Setup:
        x, count = np.zeros(64, np.int32), np.array([64], np.int32)
    Wrong:
        %%cuda_launch
        __global__ void fill(int* x) { x[threadIdx.x] = 1; }
        fill<<<1, count[0]>>>(x);
    Right:
        threads = int(count[0])
        %%cuda_launch
        __global__ void fill(int* x) { x[threadIdx.x] = 1; }
        fill<<<1, threads>>>(x);
    """
    otherwise = "to act on a kernel's result, loop in Python around %cuda_launch, or write a whole program with main"
    message = f"{deed}, but statements are planned before any kernel runs and cannot reach device memory"
    yield Finding(message, f"{remedy}\n{otherwise}".strip(), span)


class Copies:
    """Makes steps of the logged sets and copies, and checks them."""

    def __init__(self, targets: Targets) -> None:
        self.warnings: dict[CallSite, Sequence[Diagnostic]] = {}
        self._targets = targets
        self._variables: list[tuple[int, str, CType]] = []

    def add_variable(self, address: int, binding: Binding) -> None:
        """A copy from that address, in the statements' own memory, is one from a variable of the notebook."""
        assert binding.layout
        self._variables.append((address, binding.name, binding.layout))

    def step(self, entry: Called, data: bytes, call: CallSite) -> Fill | Copy | Write:
        targets = self._targets
        if entry.kind == Kind.COPY:
            source = self._checked(entry.source, "source", entry.size, call)
            if entry.value == _DEVICE_TO_HOST or targets.address(entry.destination) is None:
                self._refuse_copy_to_host(source, call)
            if address := targets.address(entry.destination):  # the types first: they may be why it does not fit
                self._check_array_types(source, targets.end(address), entry.size, call)
            destination = self._checked(entry.destination, "destination", entry.size, call)
            self._check_count(call, entry.size, destination, source)
            return Copy(destination, source, entry.size, call.span)
        relocations = tuple(_pointers_in(data, targets))
        if entry.kind == Kind.WRITE and (address := targets.address(entry.destination)):
            self._check_variable_types(entry, targets.end(address), relocations, call)
        destination = self._checked(entry.destination, "destination", entry.size, call)
        self._check_count(call, entry.size, destination)
        if entry.kind == Kind.FILL:
            return Fill(destination, entry.value, entry.size, call.span)
        return Write(destination, data, relocations, call.span)

    def _checked(self, pointer: int, role: str, nbytes: int, call: CallSite) -> Address:
        address = self._targets.address(pointer)
        if address is None:
            is_symbol = call.name.startswith("cudaMemcpyToSymbol" if role == "destination" else "cudaMemcpyFromSymbol")
            remedy = "give the __device__ or __constant__ variable by its bare name, with no & and no quotes"
            raise CudaMagicError(not_a_device_pointer(f"the {role} of {call.name}", call.span, remedy * is_symbol))
        name, size = self._targets.name(address), self._targets.size(address)
        refuse(copy_out_of_bounds(f"{call.name} covers", call.span, name, address.offset, nbytes, size))
        return address

    def _refuse_copy_to_host(self, source: Address, call: CallSite) -> None:
        name = self._targets.name(source)
        remedy = f"leave it out: {name} is updated in the notebook when the cell ends"
        if isinstance(source.target, str):
            remedy = f"copy {name} into an array of the notebook, and say cudaMemcpyDeviceToDevice"
        refuse(device_data_on_host(f"{call.name} copies {name} to the host", call.span, remedy))

    def _check_count(self, call: CallSite, nbytes: int, *addresses: Address) -> None:
        if call.size and not call.size.names_bytes and not self.warnings.get(call):
            ends = [self._targets.end(each) for each in addresses]
            self.warnings[call] = size_in_elements(call.name, call.size, nbytes, ends)

    def _check_array_types(self, source: Address, destination: End, nbytes: int, call: CallSite) -> None:
        start = self._targets.end(source)
        widths = {end.element.size if isinstance(end.element, Scalar) else 1 for end in (start, destination)}
        may_be_meant = len(widths) == 1 or 1 in widths  # no cast excuses reading doubles as floats
        if (call.is_cast and may_be_meant) or not (found := mismatch(start, destination, nbytes)):
            return
        remedy = f"give {start.name} and {destination.name} the same type"
        wanted = layouts.dtype_for(destination.element)
        if isinstance(source.target, int) and wanted and not wanted.names and isinstance(start.element, Scalar):
            remedy = mistakes.convert(start.name, self._targets.memory.values[source.target], wanted)
        if may_be_meant:
            pointer = "&" * isinstance(source.target, str) + start.name
            remedy += f"\nif you mean to copy its bits, cast it: (const char*){pointer}"
        refuse(copy_changes_type(described(found, start, destination, call.name), remedy, call.span))

    def _check_variable_types(
        self, entry: Called, destination: End, relocations: Sequence[Relocation], call: CallSite
    ) -> None:
        ends = (End(name, layout, entry.source - address) for address, name, layout in self._variables)
        source = next((each for each in ends if 0 <= each.offset < each.type.size), None)
        if source is None:
            return
        element = destination.element
        remedy = "fill a variable of the right type in the statements, field by field, and copy that"
        if isinstance(source.type, Scalar) and isinstance(element, Scalar):
            remedy = f"convert it first: {element.name.removeprefix('const ')} value = {source.name}; then copy &value"
        if found := mismatch(source, destination, entry.size):
            refuse(copy_changes_type(described(found, source, destination, call.name), remedy, call.span))
        refuse(
            copy_out_of_bounds(
                f"{call.name} covers", call.span, source.name, source.offset, entry.size, source.type.size
            )
        )
        received = leaves(element, destination.offset % element.size, entry.size) if element.size else {}
        for at, address, *_ in relocations:
            field, pointer = received.get(at, ("", None))
            if isinstance(pointer, Pointer) and isinstance(address.target, int):
                array = self._targets.memory.arrays[address.target]
                if not layouts.suits(array.dtype, array.shape, pointer.target):
                    problem = (
                        f"{array.name} holds {array.dtype}, but {call.name} copies its address into "
                        f"{destination.name}{field}, which is {pointer.name}"
                    )
                    refuse(copy_changes_type(problem, "convert the array, or change the pointer's type", call.span))


def _pointers_in(data: bytes, targets: Targets) -> Iterator[Relocation]:
    for index, (word,) in enumerate(struct.iter_unpack("<Q", data[: len(data) // 8 * 8])):
        if address := targets.certain_address(word):
            yield Relocation(8 * index, address)
