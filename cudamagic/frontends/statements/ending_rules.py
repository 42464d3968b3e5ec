"""The ways in which statements can fail to reach their end."""

import re
from collections.abc import Iterator

from cudamagic import phrases
from cudamagic.compiler.symbols import path_of
from cudamagic.diagnostics import CudaMagicError, Diagnostic, Finding, Span, errors, rule
from cudamagic.frontends.statements.copy_checks import device_data_on_host
from cudamagic.frontends.statements.decoder import statements_failed
from cudamagic.frontends.statements.extraction import FILE, Program
from cudamagic.frontends.statements.host_thread import (
    MAX_HEAP_BYTES,
    MAX_LOG_BYTES,
    MAX_PRINTS,
    MAX_SECONDS,
    MAX_STEPS,
    End,
    HostThread,
)
from cudamagic.frontends.statements.log import PRINT_MARK, STDERR_MARK, Ending
from cudamagic.frontends.statements.script import Script
from cudamagic.frontends.statements.step_backend import StepBackend
from cudamagic.frontends.statements.targets import Targets
from cudamagic.model.interruptions import INTERRUPTED, timed_out
from cudamagic.runtime import memory_rules

_QUOTED_CHARACTERS = 300
_UNDEFINED_CALL = re.compile(r"PTX instruction call\S* (\w+)")
_LOOPS = ("for", "while", "do", "goto")
_PAST_A_LIMIT = {
    Ending.OUT_OF_TIME: f"had not ended after {MAX_SECONDS:g} s",
    Ending.TOO_MANY_STEPS: f"go past the limit of {MAX_STEPS:,} launches and copies",
    Ending.TOO_MANY_BYTES: f"go past the limit of {MAX_LOG_BYTES >> 20} MiB of arguments",
    Ending.TOO_MANY_PRINTS: f"go past the limit of {MAX_PRINTS:,} prints",
}


@rule("statements-too-long")
def statements_too_long(problem: str, span: Span | None) -> Iterator[Finding]:
    """Statements are worked through before their kernels run, until they end or need a result.

    That may take 5 seconds, unless they have data of their own to compute, from `malloc`, `new` or a `std::vector`.
    In all they may ask for a million launches and calls, and print 100,000 times.

    Setup:
        x = np.zeros(1, np.int32)
    Wrong:
        %%cuda_launch
        __global__ void step(int* x) { *x += 1; }
        for (int i = 0; i < 10; i--) step<<<1, 1>>>(x);
    Right:
        %%cuda_launch
        __global__ void step(int* x) { *x += 1; }
        for (int i = 0; i < 10; i++) step<<<1, 1>>>(x);
    """
    advice = "look for a loop that never ends; if there is that much to do, loop in Python around %cuda_launch"
    yield Finding(f"the statements {problem}", advice, span)


def is_cut_short(error: CudaMagicError) -> bool:
    """Whether the statements ran into a limit or were stopped, so that running them again would take as long."""
    return any(each.code in (INTERRUPTED, "timeout", "statements-too-long") for each in error.diagnostics)


def diagnose(
    end: End,
    thread: HostThread,
    seconds: float | None,
    program: Program,
    script: Script,
    targets: Targets,
    backend: StepBackend,
) -> list[Diagnostic]:
    ending = end.ending
    if ending == Ending.OUT_OF_TIME and seconds and seconds != MAX_SECONDS:
        return timed_out(seconds, "the planning of the statements", _find(script, *_LOOPS))
    if ending in _PAST_A_LIMIT:
        return statements_too_long(_PAST_A_LIMIT[ending], _find(script, *_LOOPS))
    if ending == Ending.UNKNOWN_SIZE:
        return _unknown_size(script, end.status)
    if ending == Ending.NO_SUCH_ITEM:
        remedy = "an index goes from 0 to len(t) - 1; only a literal one, as in t[-1], counts from the end"
        return statements_failed(f"the index {end.status} is outside a tuple of the notebook", None, remedy)
    if ending in (Ending.OUTSIDE_VECTOR, Ending.VECTOR_TOO_LARGE):
        return _of_a_vector(end, program.place(errors(end.faults)[0].line))
    if faults := errors(end.faults):
        pointer, span = end.fault_address or 0, program.place(faults[0].line)
        if faults[0].code == "bad-call":
            return _wrongly_freed(pointer, span, targets, backend) or _fault(faults[0], 0, span, script, targets)
        return _of_an_allocation(pointer, span, targets, backend) or _fault(faults[0], pointer, span, script, targets)
    if ending != Ending.THROW and not end.status:
        return []
    deed, span = "threw an exception", _find(script, "throw")
    if ending == Ending.EXIT:
        deed, span = f"exited with status {end.status}", _find(script, "exit", "abort", "return")
    said = thread.take_printed().replace(PRINT_MARK, "").replace(STDERR_MARK, "").strip()[-_QUOTED_CHARACTERS:]
    said = said.encode(errors="surrogateescape").decode(errors="replace")
    return statements_failed(f"the statements {deed}{said and f' after printing: {said}'}", span)


def _of_a_vector(end: End, span: Span | None) -> list[Diagnostic]:
    if end.ending == Ending.VECTOR_TOO_LARGE:
        problem = f"there is no room for a std::vector of {end.element:,} elements of {phrases.count(end.size, 'byte')}"
        limit = (
            f"statements have {MAX_HEAP_BYTES >> 30} GiB, in about 50,000 blocks: keep large data in arrays of the "
            "notebook, and many rows in one flat vector"
        )
        return statements_failed(problem, span, "a size cannot be negative" if end.element < 0 else limit)
    problem = (
        f"the statements use element {end.element:,} of a std::vector that has {phrases.count(end.size, 'element')}"
    )
    remedy = f"an index goes from 0 to {end.size - 1:,}" if end.size else "give it a size, or use resize or push_back"
    return statements_failed(problem, span, remedy)


def _unknown_size(script: Script, index: int) -> list[Diagnostic]:
    name = script.statements.tokens[index].text
    return statements_failed(
        f"the size of {name} is not known here: it has been moved off the start of its array, or given another value",
        script.statements.quoter.span(range(index, index + 1)),
        f"keep the size in a variable before {name} changes, or move a pointer of your own",
    )


def _wrongly_freed(pointer: int, span: Span | None, targets: Targets, backend: StepBackend) -> list[Diagnostic]:
    address = targets.address(pointer)
    allocation = backend.allocated(address.target) if address else None
    return memory_rules.wrong_free(allocation, span) if allocation else []


def _of_an_allocation(pointer: int, span: Span | None, targets: Targets, backend: StepBackend) -> list[Diagnostic]:
    """For a fault in memory that the statements allocated through the runtime."""
    address = targets.address(pointer)
    if address is None or (allocation := backend.allocated(address.target)) is None:
        return []
    if allocation.freed_by:
        return memory_rules.used_after_free("host code", allocation, span)
    if allocation.kind == "device":
        return memory_rules.device_pointer(allocation, address.offset, span)
    if writer := backend.managed.writer_of(address):
        return memory_rules.not_waited_for(allocation, writer.name, writer.span, span)
    item = targets.end(address).element.size
    problem = (
        f"the statements use {allocation}[{address.offset // item}], but it has {allocation.nbytes // item:,} elements"
    )
    return statements_failed(problem, span)


def _fault(fault: Diagnostic, pointer: int, span: Span | None, script: Script, targets: Targets) -> list[Diagnostic]:
    address = targets.address(pointer)
    if undefined := _UNDEFINED_CALL.search(fault.message):
        problem = f"the statements call {path_of(undefined[1])[-1]}, which is declared but not defined"
        return statements_failed(problem, span, "put its definition in the cell, a helper cell or a header")
    if address is None:
        # The engine speaks of a thread, and of the lines of the extracted module.
        said = re.sub(rf"(^| on | at )line \d+ of {FILE}|: thread \(.*", "", fault.message)
        is_whole = not said.startswith(" ")
        return statements_failed(f"in the statements, {said}" if is_whole else f"this code{said}", span)
    name = targets.name(address)
    span = _find(script, name, line=span.line) or span if span else _find(script, name)
    if isinstance(address.target, str):
        remedy = (
            f"to set it, call cudaMemcpyToSymbol({name}, ...); to read it, cudaMemcpyFromSymbol(&value, {name}, ...)"
        )
        return device_data_on_host(f"the statements use the device variable {name}", span, remedy)
    remedy = f"copy the element first: cudaMemcpy(&value, {name}, sizeof value, cudaMemcpyDeviceToHost)"
    return device_data_on_host(f"the statements use an element of the array {name}", span, remedy)


def _find(script: Script, *words: str, line: int | None = None) -> Span | None:
    """The first of these words in the statements, or else in a helper, on `line` if one is given."""
    spans = (
        passage.quoter.span(range(index, index + 1))
        for passage in reversed(script.passages)
        for index, token in enumerate(passage.tokens)
        if token.text in words
    )
    return next((span for span in spans if line in (None, span.line)), None)
