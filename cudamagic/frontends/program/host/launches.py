"""Launches: each is checked, then run by the engine or refused."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from cudamagic.diagnostics import Diagnostic, errors
from cudamagic.frontends.program.host.bridge import NativeCall, read_bytes
from cudamagic.frontends.program.host.engine import Engine
from cudamagic.frontends.program.host.outbox import Outbox
from cudamagic.frontends.program.host.source_lines import Places
from cudamagic.frontends.program.messages import Launched, Request
from cudamagic.model.launch import (
    MAX_DYNAMIC_SHARED,
    NON_PORTABLE_CLUSTERS,
    Address,
    Configuration,
    Dim3,
    Launch,
    Relocation,
    Written,
)
from cudamagic.runtime import memory_rules
from cudamagic.runtime.allocations import Allocation, Allocations
from cudamagic.runtime.backend import parameter_bytes, pointer_arguments
from cudamagic.runtime.calls import Int, PackedDim3, RefusedError, Status, handles
from cudamagic.runtime.modules import Modules

# cudaLaunchConfig_t and cudaLaunchAttribute, and the numbers of the attributes that bear on the checks.
_LAUNCH_CONFIG, _ATTRIBUTE, _ATTRIBUTE_BYTES = "12s12sQQQI", "i4x12s", 72
_COOPERATIVE, _CLUSTER = 2, 4

_MOST_EXAMPLES = 8

_STATUS_OF_RULE = {
    "shared-too-large": Status.INVALID_VALUE,
    "shared-needs-opt-in": Status.INVALID_VALUE,
    "over-launch-bounds": Status.INVALID_VALUE,
    "bad-cluster": Status.INVALID_CLUSTER_SIZE,
    "too-many-registers": Status.OUT_OF_RESOURCES,
    "cooperative-grid-too-large": Status.COOPERATIVE_TOO_LARGE,
}
"""Any other gives INVALID_CONFIGURATION, as CUDA documents it. NVIDIA's runtime 13.0 gives INVALID_VALUE."""


class _Asked(NamedTuple):
    function: int
    grid: bytes
    block: bytes
    shared: int
    cooperative: bool
    cluster: bytes = b""  # zeros also mean none


class _Checked(NamedTuple):
    number: int
    configuration: Configuration
    refusal: Status | None
    examples: set[bytes]  # the parameters of the launches that the notebook has been sent


class LaunchCalls:
    def __init__(
        self,
        engine: Engine,
        request: Request,
        allocations: Allocations,
        modules: Modules,
        places: Places,
        outbox: Outbox,
    ) -> None:
        self._engine = engine
        self._program, self._device = request.program, request.device
        self._allocations = allocations
        self._modules = modules
        self._places = places
        self._outbox = outbox
        self._uncut: dict[bytes, Dim3] = {}
        self._checked: dict[object, _Checked] = {}
        self._arrays: dict[Allocation, int] = {}

    @handles("cudamagicCutDim3")
    def remember_cut(self, call: NativeCall, kept: int, given: int) -> None:
        self._uncut[read_bytes(kept, 12)] = Dim3(*call.load(given, "3q"))

    @handles("__cudaGetKernel", "cudaGetKernel")
    def find_kernel(self, call: NativeCall, result: int, function: int) -> None:
        self._engine.find_kernel(call, result, function)
        if function in self._modules.functions:
            self._modules.functions[call.load(result, "Q")[0]] = self._modules.functions[function]

    @handles("cudaFuncSetAttribute")
    def set_attribute(self, call: NativeCall, function: int, attribute: Int, value: Int) -> None:
        self._engine.other(call)
        if function in self._modules.functions:
            self._modules.functions[function].attributes[attribute] = value

    @handles("__cudaLaunchKernel", "cudaLaunchKernel", "cudaLaunchCooperativeKernel")
    def launch(
        self,
        call: NativeCall,
        function: int,
        grid: PackedDim3,
        block: PackedDim3,
        arguments: int,
        shared: int,
        stream: int,
    ) -> None:
        cooperative = call.name == "cudaLaunchCooperativeKernel"
        self._launch(call, _Asked(function, grid, block, shared, cooperative), arguments, stream)

    @handles("cudaLaunchKernelExC")
    def launch_with_attributes(self, call: NativeCall, config: int, function: int, arguments: int) -> None:
        grid, block, shared, stream, first, count = call.load(config, _LAUNCH_CONFIG)
        attributes = dict(call.load(first + index * _ATTRIBUTE_BYTES, _ATTRIBUTE) for index in range(count))
        cooperative = any(attributes.get(_COOPERATIVE, b"")[:4])
        self._launch(
            call, _Asked(function, grid, block, shared, cooperative, attributes.get(_CLUSTER, b"")), arguments, stream
        )

    def _launch(self, call: NativeCall, asked: _Asked, arguments: int, stream: int) -> None:
        function = self._modules.functions.get(asked.function)
        if function is None:  # from an object file that we did not compile
            self._engine.other(call)
            return
        place = self._places.here(call.caller)
        shared_limit = function.attributes.get(MAX_DYNAMIC_SHARED)
        large_clusters = bool(function.attributes.get(NON_PORTABLE_CLUSTERS))
        cluster = self._sizes(asked.cluster) if any(asked.cluster) else function.required_cluster
        grid, block = self._sizes(asked.grid), self._sizes(asked.block)
        parameters = parameter_bytes(call, function.kernel, arguments)

        key = (asked, place, grid, block, cluster, shared_limit, large_clusters)
        if key not in self._checked:
            configuration = Configuration(
                function.kernel,
                grid,
                block,
                asked.shared - (1 << 64) * (asked.shared >> 63),
                cluster,
                asked.cooperative,
                shared_limit,
                site=self._places.index.site(function.kernel.name, place),
                large_clusters=large_clusters,
            )
            # The notebook repeats these checks, over all the launches, for the diagnostics.
            found = errors(self._program.check(function.build, self._device, [Launch(configuration, parameters)]))
            refusal = _STATUS_OF_RULE.get(found[0].code, Status.INVALID_CONFIGURATION) if found else None
            self._checked[key] = _Checked(len(self._checked), configuration, refusal, set())

        checked = self._checked[key]
        launch = Launch(checked.configuration, parameters)
        if len(checked.examples) < _MOST_EXAMPLES and parameters not in checked.examples:
            checked.examples.add(parameters)
            example = launch._replace(relocations=tuple(self._relocations(launch)))
            self._outbox.add(Launched(checked.number, function.build, example))
        wrong_pointers = [] if checked.refusal else list(self._wrong_pointers(launch))
        if checked.refusal or wrong_pointers:
            self._outbox.launched(checked.number, ran=False)
            self._outbox.send()
            self._outbox.report(wrong_pointers)
            raise RefusedError(checked.refusal or Status.INVALID_VALUE)
        self._engine.launch(call, function, launch, stream, checked.number)

    def _sizes(self, packed: bytes) -> Dim3:
        return self._uncut.get(packed) or Dim3(*struct.unpack("3I", packed))

    def _relocations(self, launch: Launch) -> Iterator[Relocation]:
        """Which arrays it works on, for the checks of its grid's size."""
        written = launch.configuration.site.arguments
        for index, parameter, pointer in pointer_arguments(launch):
            if allocation := self._allocations.find(pointer):
                if allocation not in self._arrays:
                    given = written[index].text if index < len(written) else ""
                    if not allocation.name and pointer == allocation.address:  # a helper function allocated it
                        allocation.name = given if given.isidentifier() else parameter.name
                    self._arrays[allocation] = len(self._arrays)
                    self._outbox.add(allocation.as_array(parameter.type))
                yield Relocation(parameter.offset, Address(self._arrays[allocation], pointer - allocation.address))

    def _wrong_pointers(self, launch: Launch) -> Iterator[Diagnostic]:
        """Pointers inside structs are let through: many a struct holds a host copy beside the device's."""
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
                name = f"its parameter {parameter.name or index + 1}"
                yield from memory_rules.host_pointer(
                    kernel.name, span, name, given.text, variable.name if variable else ""
                )
