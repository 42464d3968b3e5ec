"""What a program can ask about the modelled device and its kernels, and the settings that it can change."""

from collections.abc import Sequence

from cuda.bindings.runtime import cudaDeviceAttr

from cudamagic.backends.cpu.global_memory import HEAP_BYTES
from cudamagic.checks.shapes import most_threads
from cudamagic.devices.architectures import WARP_SIZE
from cudamagic.devices.device import Device
from cudamagic.devices.occupancy import occupancy
from cudamagic.devices.roofline import floats_per_double
from cudamagic.devices.texture_limits import limit_attributes
from cudamagic.model.build import Build
from cudamagic.model.launch import MAX_DYNAMIC_SHARED, NON_PORTABLE_CLUSTERS
from cudamagic.runtime.backend import PITCH_ALIGNMENT, ROW_ALIGNMENT, require_device
from cudamagic.runtime.calls import Call, CallFailedError, Int, Status, handles
from cudamagic.runtime.modules import DeviceFunction, Modules

MIB = 1 << 20

# Where a model gives none of these, programs that print them or divide by them get typical values.
_BANDWIDTH = 900e9
_BUS_BITS = 4096
_CLOCK_KILOHERTZ = 1_500_000
_L2_BYTES = 4 * MIB

_STACK, _PRINTF, _HEAP, _SYNC_DEPTH, _PENDING_LAUNCHES, _L2_FETCH, _PERSISTING_L2 = range(7)  # cudaLimit
_LIMITS = {_STACK: 1024, _PRINTF: 8 * MIB, _HEAP: HEAP_BYTES, _PENDING_LAUNCHES: 2048, _L2_FETCH: 64, _PERSISTING_L2: 0}
_HIGHEST_LIMITS = {_STACK: 512 << 10, _L2_FETCH: 128}
_SMALLEST_HEAP = 4 * MIB
_MAP_HOST = 8  # a device flag that the runtime always sets
_CARVEOUT = 9  # cudaFuncAttribute

_MEMORY_POOL = 0x5600_0000  # the handle of the only one


def _persisting_sixteenths(capability: tuple[int, int]) -> int:
    """The share of the L2 cache that can be set aside for persisting accesses."""
    return 0 if capability < (8, 0) else 12 if capability == (8, 0) else 11 if capability < (9, 0) else 10


def attributes_of(device: Device) -> dict[int, int]:
    """A model's, by `cudaDeviceAttr`. Those that are not here are 0."""
    capability, l2_bytes = device.capability, _L2_BYTES if device.l2_bytes is None else device.l2_bytes
    named = {
        "MaxThreadsPerBlock": device.max_threads_per_block,
        **{f"MaxBlockDim{axis}": size for axis, size in zip("XYZ", device.max_block, strict=True)},
        **{f"MaxGridDim{axis}": size for axis, size in zip("XYZ", device.max_grid, strict=True)},
        "MaxSharedMemoryPerBlock": device.shared_per_block,
        "MaxSharedMemoryPerBlockOptin": device.shared_per_block_opt_in,
        "MaxSharedMemoryPerMultiprocessor": device.shared_per_sm,
        "ReservedSharedMemoryPerBlock": device.reserved_shared_per_block,
        "MaxRegistersPerBlock": device.registers_per_block,
        "MaxRegistersPerMultiprocessor": device.registers_per_sm,
        "MaxThreadsPerMultiProcessor": device.threads_per_sm,
        "MaxBlocksPerMultiprocessor": device.blocks_per_sm,
        "MultiProcessorCount": device.multiprocessors,
        "ComputeCapabilityMajor": capability[0],
        "ComputeCapabilityMinor": capability[1],
        "WarpSize": WARP_SIZE,
        "TotalConstantMemory": 65536,
        "MaxPitch": 2**31 - 1,
        "TextureAlignment": PITCH_ALIGNMENT,
        "TexturePitchAlignment": ROW_ALIGNMENT,
        "SurfaceAlignment": PITCH_ALIGNMENT,
        **limit_attributes(capability),
        "SingleToDoublePrecisionPerfRatio": floats_per_double(device),
        "ClockRate": device.clock / 1000 if device.clock else _CLOCK_KILOHERTZ,
        "L2CacheSize": l2_bytes,
        "MaxPersistingL2CacheSize": l2_bytes * _persisting_sixteenths(capability) // 16,
        "MaxAccessPolicyWindowSize": 128 * MIB * (capability >= (8, 0)),
        "GlobalMemoryBusWidth": _BUS_BITS,
        # So that the usual formula, 2 * clock * width / 8, gives the model's bandwidth.
        "MemoryClockRate": round((device.peak_bandwidth or _BANDWIDTH) / (2 * _BUS_BITS / 8) / 1000),
        "GpuOverlap": 1,
        "AsyncEngineCount": 2,
        "CanMapHostMemory": 1,
        "HostRegisterSupported": 1,
        "CanUseHostPointerForRegisteredMem": 1,
        "LocalL1CacheSupported": capability >= (2, 0),
        "GlobalL1CacheSupported": capability >= (6, 0),
        "ComputePreemptionSupported": capability >= (6, 0),
        "ConcurrentKernels": capability >= (2, 0),
        "UnifiedAddressing": capability >= (2, 0),
        "ManagedMemory": capability >= (3, 0),
        "StreamPrioritiesSupported": capability >= (3, 5),
        "ConcurrentManagedAccess": capability >= (6, 0),
        "CooperativeLaunch": capability >= (6, 0),
        "MemoryPoolsSupported": capability >= (6, 0),
        "ClusterLaunch": capability >= (9, 0),
    }
    return {int(getattr(cudaDeviceAttr, f"cudaDevAttr{name}")): int(value) for name, value in named.items()}


class Queries:
    def __init__(self, device: Device, builds: Sequence[Build], modules: Modules, version: int) -> None:
        """`version` is the runtime's, as in 13000."""
        self._builds = builds
        self._device = device
        self.version = version
        self._modules = modules
        self.attributes = dict(enumerate(device.attributes)) or attributes_of(device)
        self.reset()

    def reset(self) -> None:
        self._limits = _LIMITS | ({_SYNC_DEPTH: 2} if self._device.capability < (9, 0) else {})
        self._flags = self._cache_config = 0

    @property
    def heap_bytes(self) -> int:
        return self._limits[_HEAP]

    @handles("cudaGetDeviceCount")
    def count(self, call: Call, result: int) -> None:
        call.store(result, "i", 1)

    @handles("cudaGetDevice", "cudaChooseDevice")
    def current(self, call: Call, result: int, wanted: int) -> None:
        if call.name == "cudaChooseDevice":
            call.load(wanted, "x")
        call.store(result, "i", 0)

    @handles("cudaDeviceSetCacheConfig", "cudaThreadSetCacheConfig")
    def set_cache_config(self, call: Call, config: Int) -> None:
        self._cache_config = config

    @handles("cudaDeviceGetCacheConfig")
    def cache_config(self, call: Call, result: int) -> None:
        call.store(result, "i", self._cache_config)

    @handles("cudaDeviceCanAccessPeer")
    def can_access_peer(self, call: Call, result: int, device: Int, peer: Int) -> None:
        require_device(device or peer)
        call.store(result, "i", 0)

    @handles("cudaDeviceGetDefaultMemPool", "cudaDeviceGetMemPool")
    def memory_pool(self, call: Call, result: int, device: Int) -> None:
        require_device(device)
        call.store(result, "Q", _MEMORY_POOL)

    @handles("cudaDeviceGetPCIBusId")
    def bus(self, call: Call, result: int, length: Int, device: Int) -> None:
        require_device(device)
        name = b"0000:00:00.0"
        if length > 0:
            call.store(result, f"{min(len(name), length - 1)}sx", name)
        if length <= len(name):
            raise CallFailedError(Status.INVALID_VALUE, f"the name needs {len(name) + 1} characters")

    @handles("cudaDeviceGetSharedMemConfig")
    def bank_size(self, call: Call, result: int) -> None:
        call.store(result, "i", 1)  # cudaSharedMemBankSizeFourByte

    @handles("cudaSetDevice", "cudaInitDevice")
    def choose(self, call: Call, device: Int, flags: Int, flags_are_valid: Int) -> None:
        require_device(device)
        if call.name == "cudaInitDevice" and flags_are_valid:
            self._flags = flags

    @handles("cudaDeviceEnablePeerAccess")
    def enable_peer(self, call: Call, device: Int) -> None:
        require_device(device)
        raise CallFailedError(Status.PEER_ACCESS_UNSUPPORTED)

    @handles("cudaSetDeviceFlags")
    def set_flags(self, call: Call, flags: Int) -> None:
        self._flags = flags

    @handles("cudaGetDeviceFlags")
    def flags(self, call: Call, result: int) -> None:
        call.store(result, "I", self._flags | _MAP_HOST)

    @handles("cudaRuntimeGetVersion", "cudaDriverGetVersion")
    def tell_version(self, call: Call, result: int) -> None:
        call.store(result, "i", self.version)

    @handles("cudaDeviceGetAttribute")
    def attribute(self, call: Call, result: int, attribute: Int, device: Int) -> None:
        require_device(device)
        if not 0 < attribute < cudaDeviceAttr.cudaDevAttrMax:
            raise CallFailedError(Status.INVALID_VALUE)
        call.store(result, "i", self.attributes.get(attribute, 0))

    @handles("cudaDeviceGetLimit", "cudaThreadGetLimit")
    def limit(self, call: Call, result: int, limit: Int) -> None:
        if limit not in self._limits:
            raise CallFailedError(Status.UNSUPPORTED_LIMIT)
        call.store(result, "Q", self._limits[limit])

    @handles("cudaDeviceSetLimit", "cudaThreadSetLimit")
    def set_limit(self, call: Call, limit: Int, value: int) -> None:
        if limit not in self._limits:
            raise CallFailedError(Status.UNSUPPORTED_LIMIT)
        if value > _HIGHEST_LIMITS.get(limit, value):
            raise CallFailedError(Status.INVALID_VALUE, f"that limit can be at most {_HIGHEST_LIMITS[limit]:,}")
        self._limits[limit] = max(value, _SMALLEST_HEAP) if limit == _HEAP else value

    @handles(
        "cudaDeviceSetSharedMemConfig",
        "cudaCtxResetPersistingL2Cache",
        "cudaMemPoolSetAttribute",
        "cudaMemPoolTrimTo",
        "cudaProfilerStart",
        "cudaProfilerStop",
    )
    def hint(self, call: Call) -> None:
        """These change only speed."""

    @handles("cudaFuncSetCacheConfig", "cudaFuncSetSharedMemConfig")
    def function_hint(self, call: Call, address: int) -> None:
        self._modules.function(address)

    @handles("cudaFuncSetAttribute")
    def set_function_attribute(self, call: Call, address: int, attribute: Int, value: Int) -> None:
        function = self._modules.function(address)
        if attribute == MAX_DYNAMIC_SHARED:
            room = self._device.shared_per_block_opt_in - function.kernel.static_shared
            if not 0 <= value <= room:
                reason = f"it asks for {value:,} bytes of shared memory; {self._device.name} can give {room:,}"
                raise CallFailedError(Status.INVALID_VALUE, reason)
        elif attribute == _CARVEOUT and not -1 <= value <= 100:
            raise CallFailedError(Status.INVALID_VALUE, f"a carveout is a percentage, which {value:,} is not")

    @handles("cudaFuncGetAttributes")
    def function_attributes(self, call: Call, result: int, address: int) -> None:
        function, device = self._modules.function(address), self._device
        kernel, attributes = function.kernel, function.attributes
        constants = sum(each.type.size for each in self._builds[function.build].variables if each.space == "const")
        sizes = (kernel.static_shared, constants, kernel.local_bytes)
        version = 10 * device.capability[0] + device.capability[1]
        code = (most_threads(kernel, device), kernel.registers or 0, version, version, 0)
        shared = (self._shared_limit(function), attributes.get(_CARVEOUT, -1))
        cluster = kernel.cluster or function.required_cluster or (0, 0, 0)
        clusters = (bool(kernel.cluster), *cluster, 0, attributes.get(NON_PORTABLE_CLUSTERS, 0))
        call.store(result, "3Q13i", *sizes, *code, *shared, *clusters)

    @handles("cudaOccupancyMaxActiveBlocksPerMultiprocessor", "cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags")
    def resident_blocks(self, call: Call, result: int, address: int, threads: Int, dynamic: int) -> None:
        function = self._modules.function(address)
        if threads <= 0:
            raise CallFailedError(Status.INVALID_VALUE, f"a block cannot have {threads} threads")
        call.store(result, "i", self._resident(function, threads, dynamic))

    def _resident(self, function: DeviceFunction, threads: int, dynamic: int) -> int:
        shared = function.kernel.static_shared + dynamic
        needs_opt_in = shared > self._device.shared_per_block and dynamic > self._shared_limit(function)
        blocks = occupancy(self._device, threads, shared, function.kernel.registers).blocks_per_sm
        return 0 if needs_opt_in else blocks

    def _shared_limit(self, function: DeviceFunction) -> int:
        default = self._device.shared_per_block - function.kernel.static_shared
        return function.attributes.get(MAX_DYNAMIC_SHARED, default)
