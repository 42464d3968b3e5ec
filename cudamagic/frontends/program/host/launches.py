"""Reads the launches that a program asks for, and hands those that are within the device's limits to the session."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from cudamagic.diagnostics import errors
from cudamagic.frontends.program.host.bridge import NativeCall, read_bytes
from cudamagic.frontends.program.host.outbox import Outbox
from cudamagic.frontends.program.host.source_lines import Places
from cudamagic.frontends.program.messages import Launched, Request
from cudamagic.model.launch import Address, Configuration, Dim3, Launch, Relocation
from cudamagic.runtime.allocations import Allocation, Allocations
from cudamagic.runtime.backend import parameter_bytes, pointer_arguments
from cudamagic.runtime.calls import (
    NODE_STREAM,
    CallFailedError,
    Handler,
    Int,
    PackedDim3,
    RefusedError,
    Status,
    handles,
)
from cudamagic.runtime.events import Refused
from cudamagic.runtime.modules import DeviceFunction, Modules
from cudamagic.runtime.session import Session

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


class LaunchCall(NamedTuple):
    """What a program's backend is given as the cause of a launch."""

    call: NativeCall
    function: DeviceFunction
    stream: int
    number: int  # of its configuration
    place: int  # among all of the program's launches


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
    """`otherwise` answers a call as it would be answered without these handlers."""

    def __init__(
        self,
        session: Session[NativeCall],
        otherwise: Handler,
        request: Request,
        allocations: Allocations,
        modules: Modules,
        places: Places,
        outbox: Outbox,
    ) -> None:
        self._session, self._otherwise = session, otherwise
        self._program, self._device = request.program, request.device
        self._allocations = allocations
        self._modules = modules
        self._places = places
        self._outbox = outbox
        session.launch_node = self._launch_node
        self._uncut: dict[bytes, Dim3] = {}
        self._checked: dict[object, _Checked] = {}
        self._arrays: dict[Allocation, int] = {}

    @handles("cudamagicCutDim3")
    def remember_cut(self, call: NativeCall, kept: int, given: int) -> None:
        self._uncut[read_bytes(kept, 12)] = Dim3(*call.load(given, "3q"))

    @handles("__cudaGetKernel", "cudaGetKernel")
    def find_kernel(self, call: NativeCall, result: int, function: int) -> None:
        self._otherwise(call)
        if function in self._modules.functions:
            self._modules.functions[call.load(result, "Q")[0]] = self._modules.functions[function]

    @handles("cudaFuncSetAttribute")
    def set_attribute(self, call: NativeCall, function: int, attribute: Int, value: Int) -> None:
        self._otherwise(call)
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

    def _launch_node(
        self, call: NativeCall, function: int, grid: bytes, block: bytes, arguments: int, shared: int
    ) -> None:
        self._launch(call, _Asked(function, grid, block, shared, cooperative=False), arguments, NODE_STREAM)

    def _launch(self, call: NativeCall, asked: _Asked, arguments: int, stream: int) -> None:
        function = self._modules.functions.get(asked.function)
        if function is None:  # from an object file that we did not compile
            self._otherwise(call)
            return
        place = self._places.here(call.caller)
        cluster = self._sizes(asked.cluster) if any(asked.cluster) else None
        grid, block = self._sizes(asked.grid), self._sizes(asked.block)
        parameters = parameter_bytes(call, function.kernel, arguments)

        key = (asked, place, grid, block, cluster, *function.attributes.items())
        if key not in self._checked:
            shared = asked.shared - (1 << 64) * (asked.shared >> 63)
            site = self._places.index.site(function.kernel.name, place)
            configuration = function.configured(grid, block, shared, cluster, site, cooperative=asked.cooperative)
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
        cause = LaunchCall(call, function, call.stream(stream), checked.number, self._outbox.launched(checked.number))
        try:
            if checked.refusal:
                raise RefusedError(checked.refusal)
            self._session.launch(cause, launch, self._program.builds[function.build], cause.stream)
        except (RefusedError, CallFailedError):
            self._outbox.send(Refused(cause.place))
            raise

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
