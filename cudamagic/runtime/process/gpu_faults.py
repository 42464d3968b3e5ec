"""Words for what a GPU says of a fault by itself, without a checked build."""

import re
from collections.abc import Iterator

from cudamagic.backends.cpu.faults.naming import Target, Thread
from cudamagic.backends.cpu.faults.traps import assertion_failed
from cudamagic.diagnostics import Diagnostic, Finding, Span, rule
from cudamagic.model.launch import Dim3

GPU_FAULT = "gpu-fault"
STRAY_WRITE = "stray-write"
FIND_THE_LINE = "run it with --sanitize (and without --no-sanitize), or with --device cpu, to find the line"
NO_LINE_FOUND = "A second run with all checks did not find the line."
KERNEL_FAULTS = {
    "ILLEGAL_ADDRESS": ("read or wrote an illegal address", FIND_THE_LINE),
    "MISALIGNED_ADDRESS": ("used an address that is not a multiple of the access's size", FIND_THE_LINE),
    "INVALID_ADDRESS_SPACE": ("used an instruction on a kind of memory that it does not work on", FIND_THE_LINE),
    "ILLEGAL_INSTRUCTION": ("met an illegal instruction", "check the masks of warp functions, and barriers"),
    "INVALID_PC": ("jumped to an invalid address", "check its function pointers and virtual calls"),
    "HARDWARE_STACK_ERROR": ("overflowed or corrupted its stack", "recurse less deeply, or shrink local arrays"),
    "LAUNCH_FAILED": ("trapped or faulted", FIND_THE_LINE),
    "LAUNCH_TIMEOUT": ("ran for longer than a card that drives a display allows", "give each launch less work"),
    "TENSOR_MEMORY_LEAK": ("ended without freeing its tensor memory", "pair each tcgen05.alloc with a tcgen05.dealloc"),
    "ASSERT": ("failed an assertion", ""),
}
"""The driver's statuses that blame a kernel: what it did, and what to try."""

_TRIPLE = r"\[(\d+),(\d+),(\d+)\]"
_ASSERTION = re.compile(rf"^(.*?):(\d+): .*: block: {_TRIPLE}, thread: {_TRIPLE} Assertion `(.*)` failed\.$", re.M)


@rule(GPU_FAULT)
def gpu_fault(status: str, kernels: str, span: Span | None = None) -> Iterator[Finding]:
    """The GPU stopped a kernel, and says only why, not where.

    cudamagic then runs the kernels again with checks. This error remains if that finds no line, as with a stack that
    overflowed, or a whole program whose bad index comes from its data. The fault happened in a separate process, so
    the notebook's own CUDA still works.
    """
    deed, advice = KERNEL_FAULTS[status]
    yield Finding(f"{kernels} {deed} on the GPU (CUDA_ERROR_{status})", advice, span)


@rule(STRAY_WRITE)
def stray_write(target: Target, offset: int, kernels: str, span: Span | None) -> Iterator[Finding]:
    """A kernel that ran on a GPU with `--no-sanitize` changed the guard zone beside an array.

    cudamagic then runs the kernels again with checks, which usually turns this into `out-of-bounds`, with the line.
    """
    message = f"{kernels} wrote {target.at(offset, 1)}, but {target.name} has {target.length(1)}"
    yield Finding(message, "guard the access, as in if (i < n), and check the sizes given to matrix stores", span)


def lacks_a_line(diagnostic: Diagnostic) -> bool:
    """Whether a second run could tell more. One that froze the display is not worth repeating."""
    return diagnostic.code in (GPU_FAULT, STRAY_WRITE) and "LAUNCH_TIMEOUT" not in diagnostic.message


def found_the_line(how: str, caveat: str) -> str:
    return f"After the fault on the GPU, a second run {how} found the line{caveat}."


def failed_assertion(complaints: bytes) -> list[Diagnostic]:
    """That of the lowest thread, from the driver's standard error. The GPU stops early, so no count would be true."""
    failures = []
    for file, line, *indices, condition in _ASSERTION.findall(complaints.decode(errors="replace")):
        block, thread = Dim3(*map(int, indices[:3])), Dim3(*map(int, indices[3:]))
        failures.append((Thread(thread, block), (Span.compiled(file, int(line)), condition)))
    if not failures:
        return []
    culprit, place = min(failures, key=lambda each: (each[0].block[::-1], each[0].index[::-1]))
    return assertion_failed(*place, str(culprit))
