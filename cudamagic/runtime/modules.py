"""The kernels and variables that host code can name, by the addresses that stand for them there."""

from typing import NamedTuple

from cudamagic.model.build import Kernel
from cudamagic.model.launch import MAX_DYNAMIC_SHARED, NON_PORTABLE_CLUSTERS, Configuration, Dim3, Site
from cudamagic.runtime.allocations import Allocation
from cudamagic.runtime.calls import CallFailedError, Status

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

    def configured(
        self, grid: Dim3, block: Dim3, shared: int, cluster: Dim3 | None, site: Site, *, cooperative: bool
    ) -> Configuration:
        """For a launch of it, under the attributes that it has now."""
        limit, large_clusters = map(self.attributes.get, (MAX_DYNAMIC_SHARED, NON_PORTABLE_CLUSTERS))
        cluster = cluster or self.required_cluster
        return Configuration(self.kernel, grid, block, shared, cluster, cooperative, limit, site, bool(large_clusters))


class DeviceVariable(NamedTuple):
    build: int
    symbol: str
    name: str = ""
    nbytes: int = 0
    placeholder: int = 0  # what host code has for it; for a managed one, where host code keeps its address
    managed: bool = False

    def at(self, address: int) -> Allocation:
        return Allocation(address, self.nbytes, "managed" if self.managed else "device", self.name, is_variable=True)


class Modules:
    def __init__(self) -> None:
        self.functions: dict[int, DeviceFunction] = {}
        self.foreign: set[int] = set()  # kernels of object files and libraries, whose code we do not have
        self.variables: dict[int, DeviceVariable] = {}
        self.managed: list[DeviceVariable] = []

    def function(self, address: int) -> DeviceFunction:
        if address not in self.functions:
            status = Status.INVALID_HANDLE if address else Status.INVALID_DEVICE_FUNCTION
            raise CallFailedError(status, "that is not a __global__ function")
        return self.functions[address]

    def variable_at(self, pointer: int) -> DeviceVariable | None:
        return next((each for each in self.variables.values() if 0 <= pointer - each.placeholder < each.nbytes), None)
