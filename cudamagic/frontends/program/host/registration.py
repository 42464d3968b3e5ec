"""The calls by which a program makes its kernels and variables known as it is loaded."""

from collections.abc import Sequence
from typing import Protocol

from cudamagic.frontends.program.host.bridge import NativeCall, read_text
from cudamagic.model.build import Build, Kernel
from cudamagic.runtime.calls import Int, handles
from cudamagic.runtime.modules import DeviceFunction, DeviceVariable, Modules


class Replacement(Protocol):
    """Has other device code registered in place of the program's own."""

    def open(self, call: NativeCall, position: int) -> int:
        """Register the module that is the `position`th to come, and return its handle."""

    def add_function(self, call: NativeCall, function: DeviceFunction) -> None: ...


class RegisteredModules(Modules):
    """NVIDIA's runtime hears of each registration on either engine, since that needs no driver."""

    def __init__(self, builds: Sequence[Build]) -> None:
        super().__init__()
        self.replacement: Replacement | None = None
        self._kernels = [{kernel.symbol: kernel for kernel in build.kernels} for build in builds]
        self._names = [{variable.symbol: variable.name for variable in build.variables} for build in builds]
        self._handles: list[int] = []

    @handles("__cudaRegisterFatBinary")
    def open(self, call: NativeCall) -> int:
        self._handles.append(self.replacement.open(call, len(self._handles)) if self.replacement else call.forward())
        return self._handles[-1]

    @handles("__cudaRegisterFatBinaryEnd", "__cudaUnregisterFatBinary", "__cudaRegisterHostVar")
    def pass_on(self, call: NativeCall) -> None:
        call.forward()

    @handles("__cudaRegisterFunction")
    def add_function(self, call: NativeCall, handle: int, address: int, _: int, name: int) -> None:
        symbol = read_text(name)
        call.forward()
        if (build := self._owner(handle, symbol, self._kernels)) is None:
            self.foreign.add(address)
            return
        self.functions[address] = DeviceFunction(build, self._kernels[build][symbol], address, {})
        if self.replacement:
            self.replacement.add_function(call, self.functions[address])

    @handles("__cudaRegisterVar", "__cudaRegisterManagedVar")
    def add_variable(
        self, call: NativeCall, handle: int, placeholder: int, _: int, name: int, __: Int, nbytes: int
    ) -> None:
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
