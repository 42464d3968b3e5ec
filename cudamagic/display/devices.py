"""`%cuda_device`: a device's limits, and the list of devices."""

from collections.abc import Mapping, Sequence

from cudamagic import phrases
from cudamagic.devices.architectures import WARP_SIZE
from cudamagic.devices.device import Device
from cudamagic.diagnostics import Diagnostic
from cudamagic.display import wording
from cudamagic.display.titled_tables import Panel, Sheet


def _capability(device: Device) -> str:
    return "{}.{}".format(*device.capability)


def limits(device: Device, notes: Sequence[Diagnostic] = ()) -> Sheet:
    whole = [("compute capability", _capability(device)), ("multiprocessors", str(device.multiprocessors))]
    if device.memory:
        whole.append(("memory", phrases.size(device.memory)))
    if device.peak_bandwidth:
        whole.append(("peak bandwidth", f"{device.peak_bandwidth / 1e9:,.0f} GB/s"))
    whole += [
        ("blocks in a grid, x, y, z", wording.extent(device.max_grid)),
        ("a kernel's parameters", f"{device.max_parameter_bytes:,} bytes"),
    ]
    block = [
        ("threads, x * y * z", f"{device.max_threads_per_block:,}"),
        ("along x, y, z", wording.extent(device.max_block)),
        ("registers", f"{device.registers_per_block:,}"),
        ("registers of a thread", str(device.registers_per_thread)),
        ("shared memory", phrases.size(device.shared_per_block)),
    ]
    if device.shared_per_block_opt_in > device.shared_per_block:
        block.append(("shared memory, opted in", phrases.size(device.shared_per_block_opt_in)))
    multiprocessor = [
        ("threads", f"{device.threads_per_sm:,}"),
        (f"warps of {WARP_SIZE} threads", str(device.threads_per_sm // WARP_SIZE)),
        ("blocks", str(device.blocks_per_sm)),
        ("registers", f"{device.registers_per_sm:,}"),
        ("shared memory", phrases.size(device.shared_per_sm)),
    ]
    return Sheet(
        f"{device} (gpu:{device.ordinal})" if device.is_gpu else str(device),
        [
            Panel("One block may have at most", block),
            Panel("One multiprocessor holds at once", multiprocessor),
            Panel("The whole device", whole),
        ],
        [
            "A launch over a block's limit is refused. A multiprocessor's limits are shared by several blocks, and "
            "decide only how many of them run at once.",
            *map(str, notes),
        ],
    )


def catalogue(gpus: Sequence[Device], models: Mapping[str, Device], current: Device | None) -> Sheet:
    def row(name: str, device: Device) -> tuple[str, ...]:
        memory = phrases.size(device.memory) if device.memory else ""
        mark = "<- current" if device == current else ""
        return name, device.name, f"capability {_capability(device)}", f"{device.multiprocessors} SMs", memory, mark

    cards = [row(f"cpu:{name}", device) for name, device in models.items() if name != device.name]
    generic = ", ".join(name for name, device in models.items() if name == device.name)
    return Sheet(
        "Devices: %cuda_device NAME selects one",
        [
            Panel("GPUs of this machine", [row(f"gpu:{gpu.ordinal}", gpu) for gpu in gpus] or [("none",)]),
            Panel("Models, run on the CPU engine", cards),
        ],
        [f"A compute capability is a model too: {generic}.", "Without cpu:, a name is the real card if there is one."],
    )
