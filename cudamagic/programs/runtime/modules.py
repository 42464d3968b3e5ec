"""The kernels and variables that a program registers as it is loaded, by their addresses in host code."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from cudamagic.model.build import Build, Kernel
from cudamagic.model.launch import Dim3
from cudamagic.programs.runtime.allocations import Allocation
from cudamagic.programs.runtime.calls import Call, CallFailedError, Int, Status, handles, read_text

_REQUIRED_CLUSTER = (11, 12, 13)  # the values of cudaFuncAttribute


class DeviceFunction(NamedTuple):
    build: int
    kernel: Kernel
    address: int  # of its stub in host code
    attributes: dict[int, int]  # those that cudaFuncSetAttribute has set

    @property
    def required_cluster(self) -> Dim3 | None:
        sizes = [self.attributes.get(axis, 0) for axis in _REQUIRED_CLUSTER]
        return Dim3(*sizes) if all(sizes) else None


class DeviceVariable(NamedTuple):
    build: int
    symbol: str
    name: str
    nbytes: int
    placeholder: int  # what host code has for it; for a managed one, where host code keeps its address
    managed: bool

    def at(self, address: int) -> Allocation:
        return Allocation(address, self.nbytes, "managed" if self.managed else "device", self.name, is_variable=True)


class Replacement(Protocol):
    """Has other device code registered in place of the program's own."""

    def open(self, call: Call, position: int) -> int:
        """Register the module that is the `position`th to come, and return its handle."""

    def add_function(self, call: Call, function: DeviceFunction) -> None: ...


class Modules:
    """NVIDIA's runtime hears of each registration on either engine, since that needs no driver."""

    def __init__(self, builds: Sequence[Build]) -> None:
        self.functions: dict[int, DeviceFunction] = {}
        self.foreign: set[int] = set()  # kernels of object files and libraries, whose code we do not have
        self.variables: dict[int, DeviceVariable] = {}
        self.managed: list[DeviceVariable] = []
        self.replacement: Replacement | None = None
        self._kernels = [{kernel.symbol: kernel for kernel in build.kernels} for build in builds]
        self._names = [{variable.symbol: variable.name for variable in build.variables} for build in builds]
        self._handles: list[int] = []

    def function(self, address: int) -> DeviceFunction:
        if address not in self.functions:
            status = Status.INVALID_HANDLE if address else Status.INVALID_DEVICE_FUNCTION
            raise CallFailedError(status, "that is not a __global__ function")
        return self.functions[address]

    def variable_at(self, pointer: int) -> DeviceVariable | None:
        return next((each for each in self.variables.values() if 0 <= pointer - each.placeholder < each.nbytes), None)

    @handles("__cudaRegisterFatBinary")
    def open(self, call: Call) -> int:
        self._handles.append(self.replacement.open(call, len(self._handles)) if self.replacement else call.forward())
        return self._handles[-1]

    @handles("__cudaRegisterFatBinaryEnd", "__cudaUnregisterFatBinary", "__cudaRegisterHostVar")
    def pass_on(self, call: Call) -> None:
        call.forward()

    @handles("__cudaRegisterFunction")
    def add_function(self, call: Call, handle: int, address: int, _: int, name: int) -> None:
        symbol = read_text(name)
        call.forward()
        if (build := self._owner(handle, symbol, self._kernels)) is None:
            self.foreign.add(address)
            return
        self.functions[address] = DeviceFunction(build, self._kernels[build][symbol], address, {})
        if self.replacement:
            self.replacement.add_function(call, self.functions[address])

    @handles("__cudaRegisterVar", "__cudaRegisterManagedVar")
    def add_variable(self, call: Call, handle: int, placeholder: int, _: int, name: int, __: Int, nbytes: int) -> None:
        symbol = read_text(name)
        build = self._owner(handle, symbol, self._names)
        if build is not None:
            managed = call.name == "__cudaRegisterManagedVar"
            variable = DeviceVariable(build, symbol, self._names[build][symbol], nbytes, placeholder, managed)
            if managed:
                self.managed.append(variable)
            else:
                self.variables[placeholder] = variable
        call.forward()

    def _owner(self, handle: int, symbol: str, symbols: Sequence[dict[str, Kernel] | dict[str, str]]) -> int | None:
        """Files register in the order of the builds, unless separate compilation has made one module of them all."""
        owners = [build for build, known in enumerate(symbols) if symbol in known]
        position = self._handles.index(handle)
        return position if position in owners else next(iter(owners), None)
