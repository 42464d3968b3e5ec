"""A warp's texture fetches, where all lanes use one texture. Any coordinates are safe, so inactive lanes fetch too."""

from cudamagic.backends.cpu.emitter import Unsupported
from cudamagic.backends.cpu.instructions.textures import descriptor_of, fetch_operands, field_of
from cudamagic.backends.cpu.instructions.values import Value
from cudamagic.backends.cpu.samplers import TEXEL
from cudamagic.backends.cpu.textures import use_of
from cudamagic.backends.cpu.warps.accesses import AccessWriter
from cudamagic.backends.cpu.warps.shapes import VARYING
from cudamagic.backends.cpu.warps.vectors import Lanes
from cudamagic.devices.architectures import WARP_SIZE
from cudamagic.ptx.syntax import Instruction

_WORDS = f"<{WARP_SIZE} x i32>"
_CHANNELS = f"[4 x {_WORDS}]"
_NAME = "fetch_lanes"


def _for_each(*lines: str) -> str:
    """Once for each of the four arguments, and of the four channels."""
    return "\n".join(line.replace("#", str(index)) for index in range(4) for line in lines)


_DEFINITION = "\n".join(
    [
        f"define internal {_CHANNELS} @{_NAME}(i64 %address, i64 %descriptor,",
        f"{', '.join(f'{_WORDS} %given{index}' for index in range(4))}) nounwind alwaysinline {{\nstart:",
        f"%function = inttoptr i64 %address to {TEXEL} (i64, i32, i32, i32, i32)*",
        _for_each(
            f"%row# = alloca {_WORDS}",
            f"store {_WORDS} %given#, {_WORDS}* %row#",
            f"%first# = bitcast {_WORDS}* %row# to i32*",
        ),
        "br label %loop\nloop:\n%lane = phi i64 [0, %start], [%next, %loop]",
        _for_each("%own# = getelementptr i32, i32* %first#, i64 %lane", "%in# = load i32, i32* %own#"),
        f"%texel = call {TEXEL} %function(i64 %descriptor, i32 %in0, i32 %in1, i32 %in2, i32 %in3)",
        _for_each(f"%out# = extractelement {TEXEL} %texel, i32 #", "store i32 %out#, i32* %own#"),
        f"%next = add i64 %lane, 1\n%more = icmp ult i64 %next, {WARP_SIZE}",
        "br i1 %more, label %loop, label %end\nend:",
        _for_each(f"%channel# = load {_WORDS}, {_WORDS}* %row#"),
        *(
            f"%all{index} = insertvalue {_CHANNELS} {f'%all{index - 1}' if index else 'undef'}, "
            f"{_WORDS} %channel{index}, {index}"
            for index in range(4)
        ),
        f"ret {_CHANNELS} %all3\n}}",
    ]
)


def fetch(e: AccessWriter, step: Instruction) -> None:
    results, handle, arguments = fetch_operands(step)
    if not e.shapes.of(handle).is_uniform:
        raise Unsupported
    descriptor, suits = descriptor_of(e, e.uniform(handle, "b64").text, use_of(step))
    e.go_on_if(Value(e, "i1", suits))
    # Single threads test the fetches from a texture that is larger than its memory.
    e.go_on_if(Value(e, "i64", field_of(e, descriptor, "load_reach")).equals(0))
    e.layout.uses.add("unknown read")
    e.define(_NAME, _DEFINITION)
    function = field_of(e, descriptor, use_of(step).operation)
    given = (f"{_WORDS} {e.vector(each, 'b32').text}" for each in arguments)
    channels = e.call(_CHANNELS, _NAME, f"i64 {function}", f"i64 {descriptor}", *given)
    for index, result in enumerate(results):
        channel = Value(e, "i32", e.value(f"extractvalue {_CHANNELS} {channels}, {index}"), lanes=WARP_SIZE)
        e.assign(result, "b32", Lanes(VARYING, [channel]))
