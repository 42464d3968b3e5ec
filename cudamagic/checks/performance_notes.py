"""Notes on launches that are right but slower than they could be."""

from collections.abc import Iterator

from cudamagic.checks import shapes, wording
from cudamagic.checks.swapped_sizes import possible_swap
from cudamagic.devices.architectures import WARP_SIZE
from cudamagic.devices.device import Device
from cudamagic.devices.occupancy import occupancy
from cudamagic.diagnostics import Finding, rule
from cudamagic.model.launch import Configuration, Dim3
from cudamagic.rounding import round_up

LOW_OCCUPANCY = 0.5
RAISING_OCCUPANCY = {
    "threads": "a block of 128 or 256 threads packs a multiprocessor better",
    "blocks": "use larger blocks, of 128 or 256 threads",
    "registers": "keep fewer values alive at once, or cap the registers with __launch_bounds__(threads, blocks)",
    "shared memory": "use less shared memory for each thread, with a smaller tile or a larger block",
}


@rule("partial-warp", "note")
def block_is_whole_warps(configuration: Configuration, device: Device) -> Iterator[Finding]:
    """Threads run in warps of 32. A block that is no multiple of 32 leaves part of its last warp idle.

    Setup:
        n = 1000
        x = np.zeros(n, "f4")

    Wrong:
        %%cuda_launch --grid 10 --block 100
        __global__ void fill(float* x, int n) {
            int i = blockIdx.x * blockDim.x + threadIdx.x;
            if (i < n) x[i] = 1;
        }

    Right:
        %%cuda_launch --grid 8 --block 128
        __global__ void fill(float* x, int n) {
            int i = blockIdx.x * blockDim.x + threadIdx.x;
            if (i < n) x[i] = 1;
        }
    """
    block, site = configuration.block, configuration.site
    lanes = round_up(block.size, WARP_SIZE)
    if lanes == block.size or configuration.grid.size * block.size <= WARP_SIZE:
        return
    advice = f"use a multiple of {WARP_SIZE} threads"
    better = Dim3(lanes) if block.size == block.x else Dim3(16, 16) if block.z == 1 else Dim3(8, 8, 4)
    if grid := shapes.regridded(configuration, better, device):
        advice += (
            f"; if the kernel checks its index and fits any block, write {wording.launch(configuration, grid, better)}"
        )
    yield Finding(
        f"a block of {wording.count(block.size, 'thread')} runs as {wording.count(lanes // WARP_SIZE, 'warp')} "
        f"of {WARP_SIZE}, so {lanes - block.size} of its {lanes} lanes are idle",
        advice + possible_swap(configuration, device),
        wording.place(site.block, site, block),
    )


@rule("register-spill", "note")
def nothing_spills(configuration: Configuration) -> Iterator[Finding]:
    """When a thread's values do not fit in its registers, the compiler keeps some in local memory, which is slower.

    A tight `__launch_bounds__` is the usual reason: the more threads it promises, the fewer registers each can have.

    Setup:
        state = np.ones((80, 256), "u4")
        rounds = 3

    Wrong:
        %%cuda_launch --grid 1 --block 256
        __global__ void __launch_bounds__(1024) stir(unsigned* state, int rounds) {
            unsigned w[80];
            #pragma unroll
            for (int k = 0; k < 80; k++) w[k] = state[k * 256 + threadIdx.x];
            #pragma unroll 1
            for (int r = 0; r < rounds; r++) {
                #pragma unroll
                for (int k = 0; k < 80; k++) w[k] = w[k] * 3 + w[(k + 1) % 80];
            }
            #pragma unroll
            for (int k = 0; k < 80; k++) state[k * 256 + threadIdx.x] = w[k];
        }

    Right:
        %%cuda_launch --grid 1 --block 256
        __global__ void __launch_bounds__(256) stir(unsigned* state, int rounds) {
            unsigned w[80];
            #pragma unroll
            for (int k = 0; k < 80; k++) w[k] = state[k * 256 + threadIdx.x];
            #pragma unroll 1
            for (int r = 0; r < rounds; r++) {
                #pragma unroll
                for (int k = 0; k < 80; k++) w[k] = w[k] * 3 + w[(k + 1) % 80];
            }
            #pragma unroll
            for (int k = 0; k < 80; k++) state[k * 256 + threadIdx.x] = w[k];
        }
    """
    kernel = configuration.kernel
    if not kernel.spill_bytes:
        return
    advice = "keep fewer values alive at once: unroll less, or give each thread fewer elements"
    if kernel.launch_bound:
        advice += f"; or loosen __launch_bounds__({kernel.launch_bound}), which caps the registers"
    yield Finding(
        f"{kernel.name} needs more than its {kernel.registers} registers a thread, "
        f"and spills {kernel.spill_bytes} bytes to slower local memory",
        advice,
        kernel.span or configuration.site.span,
    )


@rule("low-occupancy", "note")
def occupancy_is_fair(configuration: Configuration, device: Device) -> Iterator[Finding]:
    """A multiprocessor hides the wait for memory by switching between warps, so it helps to have many of them resident.

    This note appears below half of the most that it can hold, and names what sets the limit. Low occupancy is fine if
    each thread has much independent work, so measure with `--bench`.

    Setup:
        x = np.zeros((512, 64), "f4")

    Wrong:
        %%cuda_launch --grid 512 --block 64 --shared 40_000
        __global__ void mirror(float* x) {
            extern __shared__ float held[];
            held[threadIdx.x] = x[blockIdx.x * 64 + threadIdx.x];
            __syncthreads();
            x[blockIdx.x * 64 + threadIdx.x] = held[63 - threadIdx.x];
        }

    Right:
        %%cuda_launch --grid 512 --block 64 --shared 64*4
        __global__ void mirror(float* x) {
            extern __shared__ float held[];
            held[threadIdx.x] = x[blockIdx.x * 64 + threadIdx.x];
            __syncthreads();
            x[blockIdx.x * 64 + threadIdx.x] = held[63 - threadIdx.x];
        }
    """
    kernel, threads = configuration.kernel, configuration.block.size
    shared = kernel.static_shared + configuration.shared
    held = occupancy(device, threads, shared, kernel.registers)
    if held.fraction >= LOW_OCCUPANCY or (
        held.limited_by == "blocks" and configuration.grid.size <= held.blocks_per_sm
    ):
        return
    limiters = {
        "threads": f"the size of its blocks ({threads} threads)",
        "blocks": f"the number of blocks, since each has only {wording.count(threads, 'thread')}",
        "registers": f"registers ({kernel.registers} a thread)",
        "shared memory": f"shared memory ({shared} bytes a block)",
    }
    yield Finding(
        f"{kernel.name} has an occupancy of {held.fraction:.0%}, {wording.count(held.blocks_per_sm, 'block')} "
        f"on each multiprocessor, limited by {limiters[held.limited_by]}",
        RAISING_OCCUPANCY[held.limited_by],
        configuration.site.span,
    )


@rule("idle-device", "note")
def grid_fills_device(configuration: Configuration, device: Device, elements: int | None) -> Iterator[Finding]:
    """A block runs on one multiprocessor, so a grid with few blocks leaves the other multiprocessors idle.

    The note appears when less than half of them have a block, unless the arrays are too small to give more blocks any
    work.

    Setup:
        n = 200_000
        x = np.zeros(n, "f4")

    Wrong:
        %%cuda_launch --grid 1 --block 256
        __global__ void fill(float* x, int n) {
            for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) x[i] = 1;
        }

    Right:
        %%cuda_launch --size n
        __global__ void fill(float* x, int n) {
            for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) x[i] = 1;
        }
    """
    blocks, site = configuration.grid.size, configuration.site
    threads = blocks * configuration.block.size
    if 2 * blocks >= device.multiprocessors or (elements is not None and elements <= max(4 * threads, 1024)):
        return
    yield Finding(
        f"a grid of {wording.count(blocks, 'block')} leaves at least {device.multiprocessors - blocks} "
        f"of the {device.multiprocessors} multiprocessors of {device.name} idle",
        f"if there is enough work, share it among {device.multiprocessors} blocks or, better, several times as many",
        wording.place(site.grid, site, configuration.grid),
    )
