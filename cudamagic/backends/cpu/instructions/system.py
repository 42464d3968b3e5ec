"""Traps, and the functions that the driver provides to kernels."""

from cudamagic.backends.cpu.codegen.accesses import RoutineWriter, engine_instruction
from cudamagic.backends.cpu.device_runtime import CALLS
from cudamagic.backends.cpu.emitter import Unsupported
from cudamagic.backends.cpu.runtime import records
from cudamagic.ptx.analysis.device_calls import DEVICE_CALL
from cudamagic.ptx.syntax import Instruction, Register


def _ask_host(e: RoutineWriter, request: int, op: Instruction) -> str:
    return _request(e, request, *(e.read(operand, "b64") for operand in op.operands[1:]))


def _request(e: RoutineWriter, request: int, first: str = "0", second: str = "0") -> str:
    e.layout.uses.add("host")
    e.chunk.has_effects = True
    function = e.value(f"inttoptr i64 {e.launch_field('host')} to i64 (i64, i64, i64, i64)*")
    e.set("calling_thread", "%thread")
    e.set("progress", 1)
    return e.value(f"call i64 {function}(i64 {request}, i64 %block, i64 {first}, i64 {second})")


@engine_instruction("trap brkpt")
def trap(e: RoutineWriter, op: Instruction) -> None:
    e.require("false", e.site("trap")[0])


@engine_instruction("__assertfail")
def failed_assertion(e: RoutineWriter, op: Instruction) -> None:
    e.require("false", e.site("assert")[0], e.read(op.operands[1], "b64"))


@engine_instruction("vprintf")
def print_formatted(e: RoutineWriter, op: Instruction) -> None:
    flag = e.hoister.field_pointer(e.block_field("launch"), records.Launch, "is_muted")
    for operand in op.operands[1:]:
        e.read(operand, "b64")  # registers cannot first be read under a condition
    is_heard, before = e.value(f"icmp eq i64 {e.value(f'load i64, i64* {flag}')}, 0"), e.label
    with e.when(is_heard):
        count, inside = _ask_host(e, records.PRINT, op), e.label
    e.write(op.operands[0], "b32", e.convert((e.value(f"phi i64 [0, %{before}], [{count}, %{inside}]"), "i64"), "i32"))


@engine_instruction("malloc")
def allocate(e: RoutineWriter, op: Instruction) -> None:
    e.layout.uses.add("heap")
    e.write(op.operands[0], "b64", _ask_host(e, records.ALLOCATE, op))


@engine_instruction("free")
def release(e: RoutineWriter, op: Instruction) -> None:
    was_allocated = e.value(f"icmp ne i64 {_ask_host(e, records.RELEASE, op)}, 0")
    e.require(was_allocated, e.site("free")[0], e.read(op.operands[1], "b64"))


@engine_instruction(DEVICE_CALL, modifiers=None)
def call_device_runtime(e: RoutineWriter, op: Instruction) -> None:
    """Like the heap, the runtime's queues cannot be undone. The arguments go to Python two at a time."""
    if op.modifiers[0] not in CALLS:
        raise Unsupported
    e.layout.uses.add("heap")
    result, *arguments = (each for each in op.operands if isinstance(each, Register))
    words = [e.read(each, each.type) for each in arguments]
    words = [
        word if each.type == "b64" else e.value(f"zext i32 {word} to i64")
        for each, word in zip(arguments, words, strict=True)
    ]
    for index in range(0, len(words), 2):
        _request(e, records.ARGUMENTS, *words[index : index + 2])
    answer = _request(e, records.CALL_RUNTIME, str(e.site("trap")[0]), str(len(words)))
    e.write(result, result.type, answer if result.type == "b64" else e.value(f"trunc i64 {answer} to i32"))


@engine_instruction("__cudamagic_host")
def pause(e: RoutineWriter, op: Instruction) -> None:
    """Python may change any memory meanwhile, and what can be reached."""
    e.layout.uses.add("heap")
    e.require(e.value(f"icmp ne i64 {_ask_host(e, records.PAUSE, op)}, 0"), e.site("trap")[0])
