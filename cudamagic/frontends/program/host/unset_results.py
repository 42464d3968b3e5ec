"""Holds back the warning of a read of unfilled memory until the host fetches something that came of it.

A program that never does is only timing its kernels. One that fills the array before then was only warming up. One that
fetches only the elements which a `ContainedRead` has not spoiled was computing with padding.
"""

import collections
from dataclasses import replace

from cudamagic.backends.cpu.execution import Execution
from cudamagic.backends.cpu.faults.naming import line_of
from cudamagic.backends.cpu.faults.unset_rules import UNSET_MEMORY, unset_elements
from cudamagic.diagnostics import Diagnostic, errors, labelled
from cudamagic.frontends.program.host.bridge import NativeCall
from cudamagic.frontends.program.host.outbox import Outbox
from cudamagic.model.byte_ranges import ByteRanges
from cudamagic.model.ctype import Pointer
from cudamagic.model.launch import Launch
from cudamagic.model.poison import WORD_BYTES, ContainedRead, probe
from cudamagic.runtime.allocations import Allocation, Allocations
from cudamagic.runtime.backend import Box, Extent, pointer_arguments


class UnsetResults:
    def __init__(self, allocations: Allocations, outbox: Outbox) -> None:
        self._allocations, self._outbox = allocations, outbox
        self._held: dict[Diagnostic, list[Allocation]] = {}  # with the unfilled arrays that may be the cause
        self._spoiled: dict[Allocation, set[Diagnostic]] = collections.defaultdict(set)
        self._passed_on: set[Diagnostic] = set()  # those whose spoiled arrays a later kernel or copy has been given
        self._probed: set[int] = set()  # the places in the program whose first copy has been searched
        self._copied_unset: dict[Allocation, str] = {}  # the help for each array that got unset memory of the host

    def launched(self, launch: Launch, execution: Execution) -> list[Diagnostic]:
        """Returns the launch's diagnostics that are not held back."""
        found = [each for each in execution.diagnostics if each.code == UNSET_MEMORY]
        if not (found or self._held) or errors(execution.diagnostics):
            return list(execution.diagnostics)
        given = [(self._allocations.find(pointer), each.type) for _, each, pointer in pointer_arguments(launch)]
        arrays = [array for array, _ in given if array]
        outputs = [array for array, kind in given if array and isinstance(kind, Pointer) and not kind.const]
        unfilled = list(dict.fromkeys(each for each in arrays if str(each) in execution.unfilled))
        allocated = labelled(unfilled[0].span, "allocated here") if len(unfilled) == 1 else ()
        advice = next((self._copied_unset[each] for each in unfilled if each in self._copied_unset), "")
        new = {replace(each, help=advice or each.help, related=(*each.related, *allocated)): unfilled for each in found}
        self._held |= new
        earlier = set[Diagnostic]().union(*(self._spoiled[each] for each in arrays))
        self._passed_on |= earlier
        warnings = earlier.union(new)
        for each in outputs:
            self._spoiled[each] |= warnings
        if not outputs or execution.may_print or any(each.kind != "device" for each in outputs):
            self._report(warnings)
        return [each for each in execution.diagnostics if each not in found]

    def copies_unset_memory(self, call: NativeCall, destination: int, source: int) -> bool:
        """Whether a copy that is about to be made is to leave poison. On the host, such memory holds zeros."""
        target = (
            self._allocations.find(destination) if call.name == "cudaMemcpy" and call.is_untouched(source) else None
        )
        if not target or target.kind != "device" or target.is_variable or destination % WORD_BYTES:
            return False
        origin = call.text.argument(1).text or "an array"
        self._copied_unset[target] = (
            f"{line_of(call.text.span)} copies it from {origin}, which nothing has set either: malloc and new do not "
            "clear memory, so fill that first, or use calloc"
        )
        return True

    def copied(self, destination: int, source: Box, extent: Extent) -> None:
        if self._held:
            target, origin = self._allocations.find(destination), self._allocations.find(source.address)
            warnings = self._fetched_with(origin, source, extent) if origin else set()
            if target and target.kind == "device":
                self.filled(destination)
                self._spoiled[target] |= warnings
                self._passed_on |= warnings
            else:
                self._report(warnings)

    def arrived(self, call: NativeCall, destination: int, source: int, nbytes: int) -> None:
        """Comes after a copy. If it has brought the pattern to the host, a note explains the numbers there."""
        if call.name != "cudaMemcpy" or (place := call.caller) in self._probed:
            return
        target, origin = self._allocations.find(destination), self._allocations.find(source)
        if origin and origin.kind == "device" and (not target or target.on_host):
            self._probed.add(place)
            if probe(destination, nbytes)[0]:
                self._outbox.report(unset_elements(str(origin), call.text.span))

    def filled(self, destination: int) -> None:
        if self._held:
            target = self._allocations.find(destination)
            self._held = {warning: causes for warning, causes in self._held.items() if target not in causes}

    def _fetched_with(self, origin: Allocation, source: Box, extent: Extent) -> set[Diagnostic]:
        """The warnings about what a copy reads."""
        if not (warnings := self._spoiled[origin]):
            return set()
        offsets = ByteRanges.of([[row - origin.address for row in source.rows(extent)]], [extent.width])
        contained = (each for each in warnings - self._passed_on if isinstance(each, ContainedRead))
        return warnings - {each for each in contained if not each.spoils(str(origin), offsets)}

    def _report(self, warnings: set[Diagnostic]) -> None:
        told = [each for each in self._held if each in warnings]
        self._held = {warning: causes for warning, causes in self._held.items() if warning not in told}
        self._outbox.report(told)
