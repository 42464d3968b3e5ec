"""Special registers. https://docs.nvidia.com/cuda/parallel-thread-execution/#special-registers"""

from cudamagic.backends.cpu.codegen.chunks import Value
from cudamagic.backends.cpu.codegen.writer import Writer
from cudamagic.backends.cpu.emitter import Unsupported
from cudamagic.devices.architectures import shared_unit

CLOCKS = frozenset({"%clock", "%clock64", "%clock_hi", "%globaltimer", "%globaltimer_lo", "%globaltimer_hi"})
CLOCK_STEP = 1000
"""A clock only counts its readings, from a start that differs between launches,
so that a timed wait ends and nothing passes for a GPU's time."""

LANE_MASKS = {
    "%lanemask_eq": (1, 0, 0),
    "%lanemask_lt": (1, 1, 0),
    "%lanemask_le": (2, 1, 0),
    "%lanemask_ge": (1, 1, -1),
    "%lanemask_gt": (2, 1, -1),
}
"""For each, (a, b, c) such that it is `((a << lane) - b) ^ c`."""


def special_register(writer: Writer, name: str) -> Value:
    if name in CLOCKS:
        writer.layout.uses.add("clock")
        now = writer.value(f"add i64 {writer.get('clock')}, {CLOCK_STEP}")
        writer.set("clock", now)
        writer.set("progress", 1)
        writer.chunk.has_effects = True
        return writer.value(f"lshr i64 {now}, 32") if name.endswith("_hi") else now, "i64"
    stem, _, axis = name.partition(".")
    return _per_axis(writer, stem, axis) if axis in ("x", "y", "z") else _single(writer, name), "i64"


def _thread_index(writer: Writer, axis: str) -> str:
    hoist = writer.hoister.value
    masks = dict(zip("xyz", writer.layout.variant.index_masks, strict=True))
    if not masks[axis]:
        return "0"
    if masks[axis] == sum(masks.values()):  # the only axis
        return hoist(f"and i64 %thread, {masks[axis]}")
    word = hoist(f"load i32, i32* {writer.hoister.thread_word(writer.launch_field(f'thread_{axis}'))}")
    return hoist(f"and i64 {hoist(f'zext i32 {word} to i64')}, {masks[axis]}")


def _per_axis(writer: Writer, name: str, axis: str) -> str:
    hoist = writer.hoister.value
    match name:
        case "%tid":
            return _thread_index(writer, axis)
        case "%ntid":
            return writer.launch_field(f"block_{axis}")
        case "%ctaid":
            return writer.block_field(axis)
        case "%nctaid":
            return writer.launch_field(f"grid_{axis}")
        case "%cluster_nctaid":
            return writer.launch_field(f"cluster_{axis}")
        case "%cluster_ctaid":
            return hoist(f"urem i64 {writer.block_field(axis)}, {writer.launch_field(f'cluster_{axis}')}")
        case "%clusterid":
            return hoist(f"udiv i64 {writer.block_field(axis)}, {writer.launch_field(f'cluster_{axis}')}")
        case "%nclusterid":
            return hoist(f"udiv i64 {writer.launch_field(f'grid_{axis}')}, {writer.launch_field(f'cluster_{axis}')}")
    raise Unsupported


def _single(writer: Writer, name: str) -> str:
    hoist = writer.hoister.value
    lane = hoist("and i64 %thread, 31")
    match name:
        case "%laneid":
            return lane
        case _ if name in LANE_MASKS:
            bit, less, flip = LANE_MASKS[name]
            return hoist(f"xor i64 {hoist('sub i64 ' + hoist(f'shl i64 {bit}, {lane}') + f', {less}')}, {flip}")
        case "%warpid":
            return hoist("lshr i64 %thread, 5")
        case "%nwarpid":
            return "64"
        case "%smid":
            return hoist(f"urem i64 {writer.block_field('index')}, {writer.launch_field('multiprocessors')}")
        case "%nsmid":
            return writer.launch_field("multiprocessors")
        case "%gridid":
            return "0"
        case "%dynamic_smem_size":
            return writer.launch_field("dynamic_shared")
        case "%total_smem_size":
            unit = shared_unit(divmod(int(writer.layout.module.target.strip("sm_af")), 10))
            padded = hoist(f"add i64 {writer.launch_field('shared_bytes')}, {unit - 1}")
            return hoist(f"and i64 {padded}, {-unit}")
        case "%envreg1":  # the driver passes a cooperative launch's workspace in these two
            return hoist(f"lshr i64 {writer.launch_field('grid_workspace')}, 32")
        case "%envreg2":
            writer.layout.uses.add("grid")
            return writer.launch_field("grid_workspace")
        case "%cluster_ctarank":
            return writer.block_field("rank")
        case "%cluster_nctarank":
            return writer.launch_field("cluster_size")
        case "%is_explicit_cluster":
            return hoist(f"zext i1 {hoist('icmp ne i64 ' + writer.launch_field('cluster_size') + ', 1')} to i64")
    raise Unsupported
