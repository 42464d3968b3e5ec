"""The checks of a launch that depend on what host code has allocated and freed."""

from collections.abc import Iterator

from cudamagic.diagnostics import Diagnostic
from cudamagic.model.launch import Launch, Written
from cudamagic.runtime import memory_rules
from cudamagic.runtime.allocations import Allocations
from cudamagic.runtime.backend import pointer_arguments
from cudamagic.runtime.calls import Refuse
from cudamagic.runtime.modules import Modules


class LaunchChecks:
    def __init__(self, allocations: Allocations, modules: Modules, refuse: Refuse) -> None:
        self._allocations, self._modules, self._refuse = allocations, modules, refuse
        self._passed: dict[object, int] = {}  # the version of the allocations, by a launch's kernel and relocations

    def check_pointers(self, launch: Launch) -> None:
        """Pointers inside structs are let through: many a struct holds a host copy beside the device's."""
        key = launch.configuration, launch.relocations
        if self._passed.get(key) != self._allocations.version:
            self._refuse(list(self._wrong_pointers(launch)))
            if launch.relocations:  # without them, the key says nothing of the pointers
                self._passed[key] = self._allocations.version

    def _wrong_pointers(self, launch: Launch) -> Iterator[Diagnostic]:
        kernel, site = launch.configuration.kernel, launch.configuration.site
        for index, parameter, pointer in pointer_arguments(launch):
            if not pointer or self._allocations.find(pointer):
                continue
            given = site.arguments[index] if index < len(site.arguments) else Written()
            span = given.span or site.span
            if freed := self._allocations.find_freed(pointer):
                yield from memory_rules.used_after_free(f"the launch of {kernel.name}", freed, span)
            elif self._allocations.is_host_memory(pointer):
                variable = self._modules.variable_at(pointer)
                if self._allocations.kernels_reach_host and not variable:
                    continue
                name = f"its parameter {parameter.name or index + 1}"
                yield from memory_rules.host_pointer(
                    kernel.name, span, name, given.text, variable.name if variable else ""
                )
