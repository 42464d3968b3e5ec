"""The calls that kernels make to CUDA's device runtime, such as the two that `<<<>>>` becomes.

https://docs.nvidia.com/cuda/cuda-c-programming-guide/#device-side-launch-from-ptx
"""

import re
from collections.abc import Iterator

from cudamagic.ptx.analysis.calls import Call
from cudamagic.ptx.syntax import Function, Instruction, Memory, Operand, Register, Symbol

DEVICE_CALL = "device_call"
"""An instruction of ours. Its modifier is the call's name, and its operands are the result and the arguments."""
OUTPUT = "Output"
"""Stands for a name: it gives the value that the thread's latest call has for its first argument to point to."""

NVIDIA_PREFIX = "__cudaCDP2"
CELL_PREFIX = "__cudamagic_device_"
"""What the calls' names start with in a cell's prelude, where nvcc has `NVIDIA_PREFIX`."""

_NAME = re.compile(rf"(?:{NVIDIA_PREFIX}|{CELL_PREFIX})(\w+?)(?:_ptsz)?")
_OUTPUT_TYPES = {
    "Malloc": "b64",
    "StreamCreateWithFlags": "b64",
    "EventCreateWithFlags": "b64",
    "GetDevice": "b32",
    "GetDeviceCount": "b32",
}


def device_call_name(function: Function) -> str | None:
    """As in "Malloc", for cudaMalloc. None for a function that is not the device runtime's."""
    named = _NAME.fullmatch(function.name)
    return named[1] if named else None


def lower_device_call(name: str, callee: Function, call: Call, model: Instruction, scope: int) -> Iterator[Instruction]:
    """A struct, such as a dim3, is passed as 32-bit words. An output is stored as any value is, and so is checked."""

    def step(opcode: str, modifiers: tuple[str, ...], *operands: Operand) -> Instruction:
        return model._replace(opcode=opcode, modifiers=modifiers, operands=operands)

    words: list[Register] = []
    for parameter, argument in zip(callee.parameters, call.arguments, strict=True):
        assert isinstance(argument, Symbol)
        is_struct = parameter.type == "b8"
        for offset in range(0, parameter.size, 4) if is_struct else (0,):
            words.append(Register(f"word{len(words)}", "b32" if is_struct else parameter.type, scope))
            yield step("ld", ("param", words[-1].type), words[-1], Memory(argument, offset))
    result = Register("result", callee.results[0].type, scope)
    yield step(DEVICE_CALL, (name,), result, *words)
    if name in _OUTPUT_TYPES:
        output = Register("output", _OUTPUT_TYPES[name], scope)
        yield step(DEVICE_CALL, (OUTPUT,), output)
        yield step("st", (output.type,), Memory(words[0]), output)
    for variable in call.results:
        assert isinstance(variable, Symbol)
        yield step("st", ("param", result.type), Memory(variable), result)
