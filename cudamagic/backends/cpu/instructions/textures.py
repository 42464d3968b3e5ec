"""Texture fetches, and the loads and stores of surfaces.

https://docs.nvidia.com/cuda/parallel-thread-execution/#texture-instructions
"""

import ctypes
from typing import get_args

from cudamagic.backends.cpu.codegen.accesses import RoutineWriter, engine_instruction
from cudamagic.backends.cpu.codegen.writer import UNLIKELY
from cudamagic.backends.cpu.emitter import Unsupported
from cudamagic.backends.cpu.samplers import TEXEL
from cudamagic.backends.cpu.textures import USES, Descriptor, Use, use_of
from cudamagic.model.textures import Geometry
from cudamagic.ptx.syntax import BITS, Instruction, Integer, Operand, Vector
from cudamagic.ptx.uses import items

_GEOMETRIES = " ".join(get_args(Geometry))
_AXES = {"1d": 1, "2d": 2, "3d": 3, "cube": 3}
_ZERO = Integer(0)
_COMPONENTS = ("r", "g", "b", "a")


def field_of(e: RoutineWriter, descriptor: str, name: str) -> str:
    address = e.value(f"add i64 {descriptor}, {getattr(Descriptor, name).offset}")
    return e.value(f"load i64, i64* {e.value(f'inttoptr i64 {address} to i64*')}")


def _place(op: Instruction, place: Operand) -> tuple[Operand, list[Operand]]:
    """The handle; and x, y, z and the layer, each 0 if the instruction has none."""
    use = use_of(op)
    if not isinstance(place, Vector) or len(place.items) != 2 or use not in USES:
        raise Unsupported
    given = list(items(place.items[1]))
    layer = given.pop(0) if use.geometry.startswith("a") else _ZERO
    return place.items[0], [*[*given[: _AXES[use.geometry.removeprefix("a")]], _ZERO, _ZERO][:3], layer]


def fetch_operands(op: Instruction) -> tuple[tuple[Operand, ...], Operand, list[Operand]]:
    """The results, the handle, and the arguments of a function of `samplers.py`."""
    results, place, *rest = op.operands
    if len(rest) != ("level" in op.modifiers) + 2 * ("grad" in op.modifiers) or len(items(results)) != 4:
        raise Unsupported  # an offset, a comparison of depths, or a test of residency
    handle, arguments = _place(op, place)
    if op.opcode == "tld4":
        arguments[3] = Integer(_COMPONENTS.index(op.modifiers[0]))
    return items(results), handle, arguments


def descriptor_of(e: RoutineWriter, handle: str, use: Use) -> tuple[str, str]:
    """An address in the table whatever the handle is, and an i1: whether it is that object's, and suits the use."""
    index = e.value(f"and i64 {handle}, {e.launch_field('texture_mask')}")
    offset = e.value(f"mul i64 {index}, {ctypes.sizeof(Descriptor)}")
    descriptor = e.value(f"add i64 {e.launch_field('textures')}, {offset}")
    is_known = e.value(f"icmp eq i64 {field_of(e, descriptor, 'handle')}, {handle}")
    bit = e.value(f"and i64 {field_of(e, descriptor, 'uses')}, {use.bit}")
    return descriptor, e.value(f"and i1 {is_known}, {e.value(f'icmp ne i64 {bit}, 0')}")


def _look_up(e: RoutineWriter, op: Instruction, handle: Operand) -> str:
    """A handle that does not suit ends the thread."""
    value = e.read(handle, "b64")
    descriptor, suits = descriptor_of(e, value, use_of(op))
    e.require(suits, e.site("texture")[0], value)
    return descriptor


def _require_backed(e: RoutineWriter, op: Instruction, handle: Operand, descriptor: str, arguments: str) -> None:
    """A fetch from beyond the texture's allocation ends the thread."""
    address, value = field_of(e, descriptor, f"{use_of(op).operation}_reach"), e.read(handle, "b64")
    with e.when(e.value(f"icmp ne i64 {address}, 0"), UNLIKELY):
        function = e.value(f"inttoptr i64 {address} to i64 (i64, i32, i32, i32, i32)*")
        reach = e.value(f"call i64 {function}(i64 {descriptor}, {arguments})")
        is_backed = e.value(f"icmp ule i64 {reach}, {field_of(e, descriptor, 'backed_bytes')}")
        e.require(is_backed, e.site("texture bounds")[0], value)


@engine_instruction("tex", types=("f32", "s32", "u32"), modifiers=f"{_GEOMETRIES} v4 base level grad")
@engine_instruction("tld4", types=("f32", "s32", "u32"), modifiers=f"2d v4 {' '.join(_COMPONENTS)}")
def fetch(e: RoutineWriter, op: Instruction) -> None:
    """A level of detail is ignored, since no texture here has mipmaps."""
    results, handle, given = fetch_operands(op)
    descriptor = _look_up(e, op, handle)
    address = field_of(e, descriptor, use_of(op).operation)
    function = e.value(f"inttoptr i64 {address} to {TEXEL} (i64, i32, i32, i32, i32)*")
    arguments = ", ".join(f"i32 {e.read(each, 'b32')}" for each in given)
    _require_backed(e, op, handle, descriptor, arguments)
    texel = e.value(f"call {TEXEL} {function}(i64 {descriptor}, {arguments})")
    e.layout.uses.add("unknown read")
    e.chunk.loads = True
    for channel, result in enumerate(results):
        e.write(result, "b32", e.value(f"extractelement {TEXEL} {texel}, i32 {channel}"))


@engine_instruction("suld sust", modifiers="b 1d 2d 3d a1d a2d v2 v4 trap clamp zero ca cg cs cv wb wt")
def access_surface(e: RoutineWriter, op: Instruction) -> None:
    """The first coordinate counts bytes. The access itself is an ordinary one, so it is checked for races."""
    stores, nbytes, type_ = op.opcode == "sust", op.nbytes, op.types[0]
    place, values = op.operands[::-1] if not stores else op.operands
    handle, given = _place(op, place)
    descriptor = _look_up(e, op, handle)
    *coordinates, layer = (e.read(each, "b32") for each in given)
    x, y, z = (e.convert((each, "i32"), "i64", signed=True) for each in coordinates)
    if use_of(op).geometry.startswith("a"):
        z = e.convert((layer, "i32"), "i64")
    e.require(e.value(f"icmp eq i64 {e.value(f'and i64 {x}, {nbytes - 1}')}, 0"), e.site("surface alignment")[0], x)
    room = e.value(f"sub i64 {field_of(e, descriptor, 'row_bytes')}, {nbytes}")
    last_x = e.value(f"and i64 {room}, {-nbytes}")
    last_y, last_z = (e.value(f"sub i64 {field_of(e, descriptor, size)}, 1") for size in ("height", "depth"))
    pointer, is_inside = field_of(e, descriptor, "pointer"), "true"
    for at, last, stride in ((x, last_x, ""), (y, last_y, "pitch"), (z, last_z, "slice_pitch")):
        kept = e.call("i64", "llvm.smin.i64", f"i64 {at}", f"i64 {last}")
        kept = e.call("i64", "llvm.smax.i64", f"i64 {kept}", "i64 0")
        is_inside = e.value(f"and i1 {is_inside}, {e.value(f'icmp eq i64 {kept}, {at}')}")
        offset = e.value(f"mul i64 {kept}, {field_of(e, descriptor, stride)}") if stride else kept
        pointer = e.value(f"add i64 {pointer}, {offset}")
    if "trap" in op.modifiers:
        e.require(is_inside, e.site("surface bounds")[0], e.read(handle, "b64"))
    happens, element = is_inside if "zero" in op.modifiers else "true", f"i{BITS[type_]}"
    for index, value in enumerate(items(values)):  # one by one, since a row need not be aligned for the whole vector
        address = e.value(f"add i64 {pointer}, {index * BITS[type_] // 8}")
        data, before = e.read(value, type_) if stores else "", e.label
        with e.when(happens):
            if stores:
                e.store(address, element, data)
            else:
                data, inside = e.load(address, element), e.label
        if not stores:
            phi = f"phi {element} [0, %{before}], [{data}, %{inside}]"
            e.write(value, type_, data if happens == "true" else e.value(phi))
