"""The ways in which a program ends badly."""

import re
import signal
from collections.abc import Iterator
from dataclasses import replace

from cudamagic.diagnostics import Diagnostic, Finding, Span, rule
from cudamagic.model.job import MAX_PRINTED_CHARACTERS
from cudamagic.runtime.call_rules import Failure
from cudamagic.runtime.process.watch import output_truncated

_UNCAUGHT = re.compile(r"terminate called after throwing an instance of '(.*)'\n(?:  what\(\):  (.*))?")
_ASSERTION = re.compile(r"Assertion `(.*)' failed")
_DAMAGED_HEAP = re.compile(r"^(?:\w+\(\): |double free|corrupted |\*\*\* ).*", re.MULTILINE)
_FIRST_PAGES = 1 << 16


@rule("program-failed")
def failed(status: int, failure: Failure | None) -> Iterator[Finding]:
    """The program's exit status, from `return` in `main` or from `exit`, is not 0.

    Wrong:
        %%cuda_launch
        int main() { return 1; }

    Right:
        %%cuda_launch
        int main() { return 0; }
    """
    if failure:
        yield Finding(f"the program exited with status {status} after {failure}", failure.help, failure.span)
    else:
        yield Finding(f"the program exited with status {status}", "a program that succeeds returns 0 from main")


@rule("program-crashed")
def crashed(number: int, address: int | None, overflow: bool, span: Span | None, output: str) -> Iterator[Finding]:
    """The program's host code crashed: a bad pointer, a failed `assert`, an uncaught exception, a division by zero.

    It ran in a process of its own, so the notebook is unharmed, and what it printed so far is kept.

    Wrong:
        %%cuda_launch
        int main() { int* volatile total = nullptr; *total = 0; }

    Right:
        %%cuda_launch
        int main() { int* total = new int; *total = 0; }
    """
    if number == signal.SIGABRT:
        yield Finding(*_abort(output), span)
    elif overflow:
        help = (
            "move large local arrays to the heap (std::vector, malloc) or make them static; look for endless recursion"
        )
        yield Finding("the program overflowed its stack", help, span)
    elif number == signal.SIGSEGV and address is not None and address < _FIRST_PAGES:
        help = "check that the pointer was set, and that the allocation or fopen that set it succeeded"
        yield Finding("the program used a null pointer (segmentation fault)", help, span)
    elif number == signal.SIGSEGV:
        help = "look for an index past the end of a host array, or a pointer that was never set"
        yield Finding("the program used memory that it does not own (segmentation fault)", help, span)
    elif number == signal.SIGFPE:
        yield Finding("the program divided an integer by zero", span=span)
    elif number == signal.SIGKILL:
        yield Finding(
            "the program was killed, most likely for using all of this machine's memory", "use smaller arrays"
        )
    else:
        yield Finding(f"the program was ended by signal {number} ({signal.strsignal(number)})", span=span)


def _abort(output: str) -> tuple[str, str]:
    """The C and C++ libraries print why they abort."""
    if uncaught := _UNCAUGHT.search(output):
        what = f": {uncaught[2]}" if uncaught[2] else ""
        return f"the program threw an exception of type {uncaught[1]} that nothing caught{what}", ""
    if assertion := _ASSERTION.search(output):
        return f"the program's assertion {assertion[1]} failed", ""
    if damage := _DAMAGED_HEAP.search(output):
        help = "look for a write past the end of a host array, or a free of what malloc did not return"
        return f"the program damaged its own memory ({damage[0]})", help
    return "the program called abort", ""


def printed_too_much() -> list[Diagnostic]:
    found = output_truncated(f"{MAX_PRINTED_CHARACTERS:,} characters")
    return [replace(each, help="print less, or write to a file") for each in found]


@rule("no-input", "note")
def read_input() -> Iterator[Finding]:
    """The program read standard input, and found it empty. `scanf` and `std::cin` left their variables unset.

    Jupyter asks for each line in its input box. Nobody can be asked under nbconvert, or by `cudamagic.run`.

    Wrong:
        %%cuda_launch
        #include <cstdio>
        int main() { int n = 1; scanf("%d", &n); printf("%d", n); }

    Right:
        %%cuda_launch --stdin "5"
        #include <cstdio>
        int main() { int n = 1; scanf("%d", &n); printf("%d", n); }
    """
    yield Finding(
        "the program read standard input, which is empty here", 'give it with --stdin "3 4\\n", or --stdin FILE'
    )
