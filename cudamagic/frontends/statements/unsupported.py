"""The parts of the runtime and of the C++ library that only a whole program has."""

import itertools
import re
from collections.abc import Iterator

from cudamagic.cell.runtime_calls import CallText
from cudamagic.cell.text_rules import device_code
from cudamagic.cell.tokens import text_at
from cudamagic.diagnostics import Finding, Span, also, rule
from cudamagic.frontends.statements.script import CALLS_WITHOUT_EFFECT, LOGGED_CALLS, RUNTIME_NAME, Passage, Script

_HOST_ONLY = CALLS_WITHOUT_EFFECT | {"exit", "cout", "cerr", "fprintf"}
_ERROR_CALLS = {"cudaGetLastError", "cudaPeekAtLastError", "cudaGetErrorString", "cudaGetErrorName"}
_RANDOM = frozenset({"rand", "srand", "drand48", "mt19937", "default_random_engine", "random_device"})
_HOST_LIBRARY = _RANDOM | {
    "time",
    "clock_gettime",
    "gettimeofday",
    "vector",
    "string",
    "to_string",
    "sprintf",
    "snprintf",
}
_WHOLE_PROGRAM = "write a whole program, with int main()"
_OF_THE_HOST = re.compile(r"omp_get_wtime|[io]fstream|fopen|scanf|cin|__syncthreads")
_INSTEAD_OF = {
    "omp_get_wtime": "use std::chrono, or --bench",
    "__syncthreads": "leave it out: it is for kernels, and a cell's launches already run one after another",
    "scanf|cin": "set a variable of the notebook, and use its name here",
    "try": "leave try and catch out: every launch and call is checked before anything runs",
    "cudaHost(Un)?[rR]egister": "leave it out",
}


@rule("unsupported-call")
def unsupported_call(script: Script) -> Iterator[Finding]:
    """Statements support the usual calls for memory, streams, events, queries and launches, but not all of the runtime.

    A whole program, with `int main()`, has the rest, and all of the C++ library.

    Setup:
        x = np.zeros(32, np.int32)
    Wrong:
        %%cuda_launch
        __global__ void fill(int* x) { x[threadIdx.x] = 1; }
        fill<<<1, 32>>>(x);
        cudaHostUnregister(x);
    Right:
        %%cuda_launch
        __global__ void fill(int* x) { x[threadIdx.x] = 1; }
        fill<<<1, 32>>>(x);
    """
    yield from _host_calls_on_device(script)
    known = set(CALLS_WITHOUT_EFFECT | LOGGED_CALLS | script.scope.names | script.library.names)
    advised = set()
    for passage in script.passages:
        for index in _host_facilities(passage):
            name = passage.tokens[index].text
            if name in known or (passage.item and name == "__syncthreads"):  # a kernel may call a helper
                continue
            instead = next((text for start, text in _INSTEAD_OF.items() if re.match(start, name)), "")
            if (instead or name) not in advised:
                advised.add(instead or name)
                advice = f"{instead}; or {_WHOLE_PROGRAM}" if instead else _WHOLE_PROGRAM
                span = passage.quoter.span(range(index, index + 1))
                yield Finding(f"launch statements do not support {name}", advice, span)


@also("unsupported-call")
def reset_between_steps(span: Span | None) -> Iterator[Finding]:
    """It would take the notebook's arrays with it."""
    yield Finding(
        "launch statements support cudaDeviceReset only before or after all of their work",
        f"leave it out; or {_WHOLE_PROGRAM}",
        span,
    )


@also("unsupported-call")
def unsupported_arguments(call: CallText) -> Iterator[Finding]:
    yield Finding(f"launch statements do not support {call.name} with these arguments", _WHOLE_PROGRAM, call.span)


@also("unsupported-call")
def only_in_program_on_gpu(deed: str, span: Span | None) -> Iterator[Finding]:
    yield Finding(f"this call {deed}, which launch statements do not support", f"{_WHOLE_PROGRAM}, and use a GPU", span)


@also("unsupported-call")
def call_in_header(line: str, span: Span) -> Iterator[Finding]:
    """For a line that does not compile. A call is rewritten before it is compiled, but not in a library's header."""
    if name := next((each for each in re.findall(r"(\w+)\s*\(", line) if each in LOGGED_CALLS), None):
        yield Finding(
            f"launch statements do not support {name} in a header that is very large or is included twice",
            f"move the function to this cell or to a helper cell; or {_WHOLE_PROGRAM}",
            span,
        )


def _host_facilities(passage: Passage) -> Iterator[int]:
    """Where it names the runtime, or a part of the C++ library that only a whole program has."""
    tokens, free = passage.tokens, set(passage.names.free)
    for index, token in enumerate(tokens):
        follower = text_at(tokens, index + 1)
        if token.text == "try":
            yield index
        elif RUNTIME_NAME.fullmatch(token.text):
            yield from [index] if index in free and follower in ("(", "<") else []
        elif _OF_THE_HOST.fullmatch(token.text):
            is_in_std = (text_at(tokens, index - 2), text_at(tokens, index - 1)) == ("std", "::")
            yield from [index] if is_in_std or (index in free and follower == "(") else []


def _host_calls_on_device(script: Script) -> Iterator[Finding]:
    """The prelude defines these for the planning thread, so the compiler would let a kernel have them too."""
    cell = script.scope.cell
    included = (each.global_names | each.std_names for each in script.library.headers.values())
    forbidden = _HOST_ONLY.union(*(names & _HOST_LIBRARY for names in included)) - script.scope.names
    if script.kernels_launch:
        forbidden -= _ERROR_CALLS
    for _, item in device_code(cell):
        if item.words.isdisjoint(forbidden):
            continue
        in_std = [name for scope, name in itertools.pairwise(item.tokens) if scope.text == "::"]
        called = {name for name, follower in itertools.pairwise(item.tokens) if follower.text == "("}
        uses = (each for each in item.free_uses + in_std if each.text != "time" or each in called)
        for token in [each for each in uses if each.text in forbidden][:1]:
            yield Finding(
                f"{item.qualified_name} runs on the device, where there is no {token.text}",
                "use curand_kernel.h, or pass random numbers in as an array"
                if token.text in _RANDOM
                else "only the statements can use it; a kernel has printf, assert and return",
                cell.span(token.start, token.end),
            )
