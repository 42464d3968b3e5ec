"""What a launch keeps on the chip: its shared memory, its parameters and its local arrays."""

import re
from collections.abc import Iterator

from cudamagic.checks import wording
from cudamagic.devices.device import Device
from cudamagic.diagnostics import Finding, also, rule
from cudamagic.model.build import Kernel, Variable
from cudamagic.model.ctype import CType, FixedArray
from cudamagic.model.launch import Configuration, Site

MAX_LOCAL_BYTES = 512 << 10


def dynamic_array(kernel: Kernel) -> Variable | None:
    return next((variable for variable in kernel.shared_variables if variable.dynamic), None)


def declared(array: Variable) -> str:
    """Numba's dynamic shared array has no name."""
    return f"extern __shared__ {array.name}[]" if array.name else "a dynamic shared array"


def dynamic_element(array: Variable) -> CType:
    return array.type.element if isinstance(array.type, FixedArray) else array.type


def in_bytes(elements: str, element: CType, site: Site) -> str:
    """Code for the size of so many elements."""
    factor = elements if re.fullmatch(r"[\w.* ]+", elements) else f"({elements})"
    return f"{factor} * sizeof({element.name})" if wording.in_cpp(site) else f"{factor} * {element.size}"


@also("shared-too-small")
def dynamic_shared_is_given(configuration: Configuration) -> Iterator[Finding]:
    kernel, site = configuration.kernel, configuration.site
    array = dynamic_array(kernel)
    if array is None or configuration.shared:
        return
    element = dynamic_element(array)
    sized = wording.launch(configuration, shared=in_bytes(str(configuration.block.size), element, site))
    yield Finding(
        f"{kernel.name} uses {declared(array)}, but the launch gives it 0 bytes{wording.origin(site.shared)}",
        f"give its size, in bytes, at the launch; for one {element.name} a thread, write {sized}",
        wording.place(site.shared, site),
        (array.span,) if array.span else (),
    )


@rule("shared-too-large")
def shared_fits(configuration: Configuration, device: Device) -> Iterator[Finding]:
    """A block's shared memory, fixed-size and dynamic together, must fit in one multiprocessor.

    The size at the launch is for each block, not for the whole grid.

    Setup:
        x = np.arange(65536, dtype="f4")

    Wrong:
        %%cuda_launch --grid 256 --block 256 --shared x.nbytes
        __global__ void mirror(float* x) {
            extern __shared__ float held[];
            held[threadIdx.x] = x[blockIdx.x * 256 + threadIdx.x];
            __syncthreads();
            x[blockIdx.x * 256 + threadIdx.x] = held[255 - threadIdx.x];
        }

    Right:
        %%cuda_launch --grid 256 --block 256 --shared 256*x.itemsize
        __global__ void mirror(float* x) {
            extern __shared__ float held[];
            held[threadIdx.x] = x[blockIdx.x * 256 + threadIdx.x];
            __syncthreads();
            x[blockIdx.x * 256 + threadIdx.x] = held[255 - threadIdx.x];
        }
    """
    room = device.shared_per_block_opt_in - configuration.kernel.static_shared
    if configuration.shared > room:
        yield _finding(
            configuration,
            f"{_asked(configuration)}; {device.name} allows {device.shared_per_block_opt_in}",
            f"ask only for what one block needs, not the whole grid: at most {room} bytes; "
            "if a block needs more, work through its data a tile at a time",
        )


@rule("shared-needs-opt-in")
def program_opted_in(configuration: Configuration, device: Device) -> Iterator[Finding]:
    """A kernel gets more than 48 KiB of shared memory only after `cudaFuncSetAttribute` has allowed it.

    A whole program has to make that call itself. Other cells have it made for them.

    Wrong:
        %%cuda_launch
        __global__ void clear() {
            extern __shared__ char held[];
            held[threadIdx.x] = 0;
        }
        int main() {
            clear<<<1, 32, 60000>>>();
            return cudaDeviceSynchronize();
        }

    Right:
        %%cuda_launch
        __global__ void clear() {
            extern __shared__ char held[];
            held[threadIdx.x] = 0;
        }
        int main() {
            cudaFuncSetAttribute(clear, cudaFuncAttributeMaxDynamicSharedMemorySize, 60000);
            clear<<<1, 32, 60000>>>();
            return cudaDeviceSynchronize();
        }
    """
    if configuration.site.style != "program" or not _needs_opt_in(configuration, device):
        return
    if configuration.shared_limit is None:
        limit = f"more than {device.shared_per_block} needs an opt-in"
    else:
        limit = f"cudaFuncSetAttribute allowed only {configuration.shared_limit} at the launch"
    yield _finding(
        configuration, f"{_asked(configuration)}; {limit}", f"before the launch, call {_opt_in(configuration)}"
    )


@rule("shared-opted-in", "note")
def opted_in_for_user(configuration: Configuration, device: Device) -> Iterator[Finding]:
    """CUDA gives a kernel more than 48 KiB of shared memory only on request, and cudamagic made the request for you.

    The same launch in a program of your own needs a call to `cudaFuncSetAttribute` first.

    Wrong:
        %%cuda_launch
        __global__ void clear() {
            extern __shared__ char held[];
            held[threadIdx.x] = 0;
        }
        clear<<<1, 32, 60000>>>();

    Right:
        %%cuda_launch
        __global__ void clear() {
            extern __shared__ char held[];
            held[threadIdx.x] = 0;
        }
        cudaFuncSetAttribute(clear, cudaFuncAttributeMaxDynamicSharedMemorySize, 60000);
        clear<<<1, 32, 60000>>>();
    """
    if _needs_opt_in(configuration, device):
        yield _finding(
            configuration,
            f"{_asked(configuration)}; more than {device.shared_per_block} needs an opt-in, which was made for you",
            f"in a program of your own, call {_opt_in(configuration)}",
        )


@rule("parameters-too-large")
def parameters_fit(configuration: Configuration, device: Device) -> Iterator[Finding]:
    """A kernel's parameters are copied with each launch, and limited in size.

    The limit is 32764 bytes from compute capability 7.0, 4096 from 2.0, and 256 before that. A struct passed by value
    counts in full; a pointer counts for 8.

    Setup:
        weights = np.ones(100, "f4")
        y = np.zeros(100, "f4")

    Wrong:
        %%cuda_launch --device cpu:gtx295
        struct Weights { float of[100]; };
        __global__ void weigh(Weights weights, float* y) { y[threadIdx.x] = weights.of[threadIdx.x]; }
        weigh<<<1, 100>>>(Weights{}, y);

    Right:
        %%cuda_launch --device cpu:gtx295
        __global__ void weigh(const float* weights, float* y) { y[threadIdx.x] = weights[threadIdx.x]; }
        weigh<<<1, 100>>>(weights, y);
    """
    kernel = configuration.kernel
    if kernel.parameter_bytes <= device.max_parameter_bytes:
        return
    largest = max(kernel.parameters, key=lambda parameter: parameter.type.size, default=None)
    yield Finding(
        f"the parameters of {kernel.name} take {kernel.parameter_bytes} bytes; "
        f"{device.name} allows {device.max_parameter_bytes}",
        f"pass {largest.name if largest and largest.name else 'the largest'} through a pointer, not by value",
        kernel.span or configuration.site.span,
    )


@also("out-of-memory")
def locals_fit(configuration: Configuration) -> Iterator[Finding]:
    kernel = configuration.kernel
    if kernel.local_bytes > MAX_LOCAL_BYTES:
        yield Finding(
            f"the local arrays of {kernel.name} take {kernel.local_bytes} bytes in each thread; "
            f"CUDA allows {MAX_LOCAL_BYTES}",
            "make them smaller, or pass one large array and give each thread a part of it",
            kernel.span or configuration.site.span,
        )


def _needs_opt_in(configuration: Configuration, device: Device) -> bool:
    if configuration.shared_limit is not None and configuration.shared <= configuration.shared_limit:
        return False
    lowered = configuration.shared_limit is not None and configuration.site.style == "program"
    return lowered or configuration.kernel.static_shared + configuration.shared > device.shared_per_block


def _opt_in(configuration: Configuration) -> str:
    name = configuration.site.kernel.text or configuration.kernel.name
    return f"cudaFuncSetAttribute({name}, cudaFuncAttributeMaxDynamicSharedMemorySize, {configuration.shared});"


def _asked(configuration: Configuration) -> str:
    static, dynamic = configuration.kernel.static_shared, configuration.shared
    asked = f"each block asks for {dynamic} bytes of shared memory{wording.origin(configuration.site.shared)}"
    return f"{asked} on top of {static} in fixed-size arrays, {static + dynamic} in all" if static else asked


def _finding(configuration: Configuration, message: str, advice: str) -> Finding:
    site = configuration.site
    return Finding(message, advice, wording.place(site.shared, site), wording.defined_at(site.shared))
