"""The mistakes that show in a cell's text alone, whatever kind of cell it is."""

import itertools
import re
from collections.abc import Iterator, Mapping

from cudamagic.cell.items import Item, declared_parameters
from cudamagic.cell.launches import any_launches
from cudamagic.cell.splitter import Cell
from cudamagic.cell.tokens import Token, call_arguments, closer, spell, text_at, vocabulary
from cudamagic.diagnostics import Diagnostic, Finding, Span, also, rule

_CELL_MAGIC = re.compile(r"^[ \t]*(%%\w+)", re.MULTILINE)
_WAITS = vocabulary("cudaDeviceSynchronize cudaThreadSynchronize cudaStreamSynchronize cudaEventSynchronize")
# A kernel may be named after the function of CUDA's that it applies.
_BUILT_IN_TOO = vocabulary(
    "min max abs exp log pow sqrt rsqrt sin cos tan tanh erf norm floor ceil round fma memcpy memset"
    " fminf fmaxf reduce sync wait inclusive_scan exclusive_scan swap"
)
_CONVERSION = re.compile(r"%%|%[-+ #0]*(?:\*|\d*)(?P<precision>\.(?:\*|\d*))?(?P<size>hh|ll|[hlztjL])?[a-zA-Z]")


def diagnose(cell: Cell) -> list[Diagnostic]:
    if (pasted := pasted_magic(cell)) or cell.is_program:
        return pasted
    return texture_references(cell) or launch_in_kernel(cell) + call_across_spaces(cell) + host_variable_in_kernel(cell)


@also("compiler-error")
def pasted_magic(cell: Cell) -> Iterator[Finding]:
    """The compiler would only say that it expected a declaration."""
    magics = {found.start(1): found for found in _CELL_MAGIC.finditer(cell.source.text)}
    tokens = (token for item in cell.definitions + cell.statements for token in item.tokens) if magics else ()
    if magic := next((magics[token.start] for token in tokens if token.start in magics), None):
        yield Finding(
            f"{magic[1]} is a line for the notebook, and is not C++",
            "delete the line: a cell has one magic, on its first line, and a file has none",
            cell.span(*magic.span(1)),
        )


@also("compiler-error")
def texture_references(cell: Cell) -> Iterator[Finding]:
    """Older books declare them. The compiler would only say that `texture` is not a template."""
    items = cell.definitions + cell.statements
    for item in items:
        words = [token for token in item.tokens if token.text not in ("static", "extern", "__device__")]
        kind = text_at(words, 0)
        if kind not in ("texture", "surface") or text_at(words, 1) != "<":
            continue
        if not any(kind in each.names for each in items + cell.included):
            name, element = text_at(words, len(words) - 2), text_at(words, 2)
            help = f"use a cuda{kind.title()}Object_t"
            if kind == "texture":
                help = (
                    f"delete the declaration, give the kernel a parameter const {element}* __restrict__ {name}, and "
                    f"write {name}[i] for tex1Dfetch({name}, i): such reads are cached too\nfor filtering, {help}"
                )
            yield Finding(
                f"{name} is a {kind} reference, and those were removed in CUDA 12",
                help,
                cell.span(words[0].start, words[0].end),
            )


@rule("launch-in-kernel")
def launch_in_kernel(cell: Cell) -> Iterator[Finding]:
    """A kernel that launches another cannot wait for it: device code has had no `cudaDeviceSynchronize` since CUDA 12.

    What needs the child's results goes in a kernel of its own, launched into `cudaStreamTailLaunch`. A function that
    launches for a kernel must be marked `__device__`.

    Setup:
        x = np.zeros(32, np.int32)
    Wrong:
        %%cuda_launch
        __global__ void child(int* x) { x[threadIdx.x] = 1; }
        __global__ void parent(int* x) { child<<<1, 32>>>(x); cudaDeviceSynchronize(); x[0] += x[31]; }
        parent<<<1, 1>>>(x);
    Right:
        %%cuda_launch
        __global__ void child(int* x) { x[threadIdx.x] = 1; }
        __global__ void after(int* x) { x[0] += x[31]; }
        __global__ void parent(int* x) { child<<<1, 32>>>(x); after<<<1, 1, 0, cudaStreamTailLaunch>>>(x); }
        parent<<<1, 1>>>(x);
    """
    for caller, item, launched, span in _launches_on_device(cell):
        if item is not caller:
            yield Finding(
                f"{launched} is launched inside {item.qualified_name}, which {caller.qualified_name} calls and runs on "
                "the device, but which is not marked as device code",
                f"declare {item.qualified_name} as __device__",
                span,
            )
        elif wait := next((each for each in item.tokens if each.text in _WAITS), None):
            yield Finding(
                f"{item.qualified_name} launches {launched} and calls {wait.text}, but device code cannot wait",
                "move what follows the wait into a kernel, and launch that last: "
                "rest<<<1, 1, 0, cudaStreamTailLaunch>>>(...)",
                cell.span(wait.start, wait.end),
            )


def child_kernels(cell: Cell) -> set[str]:
    """The plain names of the kernels that other device code launches."""
    launching = (item for item in cell.definitions if item.launches_from_device)
    return {each.name for item in launching for each in any_launches(item.tokens) if each.name not in item.names}


def _launches_on_device(cell: Cell) -> Iterator[tuple[Item, Item, str, Span]]:
    """The first launch in each function of `device_code`: words for its kernel, and its place."""
    for caller, item in device_code(cell) if any("<<<" in item.words for item in cell.definitions) else ():
        chevrons = next((token for token in item.tokens if token.kind == "chevrons"), None)
        if chevrons and closer(item.tokens, item.body) < len(item.tokens):
            launched = next((f"the kernel {each.name}" for each in any_launches(item.tokens)), "a kernel")
            yield caller, item, launched, cell.span(chevrons.start, chevrons.end)


@also("bad-call")
def call_across_spaces(cell: Cell) -> Iterator[Finding]:
    """nvcc refuses these calls, but here host code is compiled as device code, where they would pass."""
    functions = [item for item in cell.definitions + cell.included if item.kind == "function"]
    spaces: dict[str, frozenset[str]] = {}
    for item in functions:
        for name in item.names:
            spaces[name] = spaces.get(name, frozenset()) | (item.spaces or {"__device__"})
    barred = {name: each for name, each in spaces.items() if each in ({"__global__"}, {"__host__"})}
    for caller, item in device_code(cell) if barred else ():
        names = (barred.keys() & item.words) - {*item.names, *_BUILT_IN_TOO}
        for token in item.free_uses if names else ():
            is_barred = token.text in names and token.text in barred
            if not is_barred or text_at(item.tokens, item.tokens.index(token) + 1) != "(":
                continue
            (space,) = barred.pop(token.text)
            what = "a kernel" if space == "__global__" else "a __host__ function"
            yield Finding(
                f"{caller.qualified_name} runs on the device, but calls {token.text}, which is {what}",
                f"declare {token.text} as {'__device__' if space == '__global__' else '__host__ __device__'} instead",
                cell.span(token.start, token.end),
            )


@rule("host-variable-in-kernel")
def host_variable_in_kernel(cell: Cell) -> Iterator[Finding]:
    """A variable declared outside the kernels lives on the host, where a kernel cannot see it.

    Kernels can use constants (`const int N = 1024;`), their parameters, and variables marked `__device__` or
    `__constant__`.

    Setup:
        x = np.zeros(32, np.int32)
    Wrong:
        %%cuda_launch
        int step = 3;
        __global__ void count(int* x) { x[threadIdx.x] = step * threadIdx.x; }
        count<<<1, 32>>>(x);
    Right:
        %%cuda_launch
        int step = 3;
        __global__ void count(int* x, int step) { x[threadIdx.x] = step * threadIdx.x; }
        count<<<1, 32>>>(x, step);
    """
    variables = {
        name: item
        for item in cell.definitions
        if item.kind == "variable" and not item.words & {"const", "constexpr"}
        for name in item.names
    }
    for caller, item in device_code(cell) if variables else ():
        for token in () if item.is_member else item.free_uses:
            if token.text in variables and variables.pop(token.text).extent < item.extent:
                yield Finding(
                    f"{caller.qualified_name} runs on the device, but uses {token.text}, a variable of the host",
                    f"pass {token.text} as an argument, or declare it const if it never changes",
                    cell.span(token.start, token.end),
                )


def device_code(cell: Cell) -> Iterator[tuple[Item, Item]]:
    """Each function that runs on the device, after the kernel or `__device__` function that makes it so."""
    functions = [item for item in cell.definitions if item.kind == "function"]
    pending = [(item, item) for item in reversed(functions) if item.spaces and "__host__" not in item.spaces]
    marked = {name for item in (*functions, *cell.included) if item.spaces for name in item.names}
    helpers = {name: item for item in functions if not item.spaces for name in item.names if name not in marked}
    while pending:
        caller, item = pending.pop()
        yield caller, item
        if not item.words.isdisjoint(helpers):
            pending += [(caller, helpers.pop(use.text)) for use in item.free_uses if _may_call(item, use, helpers)]


def _may_call(caller: Item, use: Token, functions: Mapping[str, Item]) -> bool:
    """A launcher may be named like a function of a library. A call with too few arguments for it means that one."""
    if (function := functions.get(use.text)) is None:
        return False
    tokens, after = caller.tokens, caller.tokens.index(use) + 1
    if "<<<" not in function.words or text_at(tokens, after) != "(":
        return True
    declared = declared_parameters(function)
    needed = sum(not each.optional and "..." not in spell(each.tokens) for each in declared)
    return use.text not in _BUILT_IN_TOO and len(call_arguments(tokens, after - 1)) >= needed


@rule("missing-device", "note")
def helpers_are_marked(cell: Cell) -> Iterator[Finding]:
    """A function that a kernel calls must be declared `__device__`. A cell lets that pass, but nvcc does not.

    Wrong:
        %%cuda_launch
        float square(float x) { return x * x; }
        __global__ void squares(float* x) { x[threadIdx.x] = square(threadIdx.x); }
    Right:
        %%cuda_launch
        __host__ __device__ float square(float x) { return x * x; }
        __global__ void squares(float* x) { x[threadIdx.x] = square(threadIdx.x); }
    """
    for caller, item in () if cell.is_program else device_code(cell):
        if not item.spaces and not item.is_member and "constexpr" not in item.words:
            name = next(token for token in item.tokens if token.text == item.names[0])
            yield Finding(
                f"{caller.qualified_name} runs on the device and calls {name.text}, which is not declared __device__; "
                "that works here, but nvcc will refuse it",
                f"put __host__ __device__ before the return type of {name.text}",
                cell.span(name.start, name.end),
            )


@rule("printf-format", "warning")
def gpu_knows_format(cell: Cell) -> Iterator[Finding]:
    """A GPU's `printf` knows the sizes `h`, `l` and `ll`, but not `hh`, `z`, `t`, `j` or `L`, nor a precision of `*`.

    It prints such a conversion as it stands, or a wrong value, and loses its place among the arguments: it goes on
    with garbage, or faults on a `%s`. The CPU engine prints what C would.

    Wrong:
        %%cuda_launch --grid 1 --block 1
        __global__ void sizes() { printf("%zu bytes in thread %d\\n", sizeof(int), threadIdx.x); }
    Right:
        %%cuda_launch --grid 1 --block 1
        __global__ void sizes() { printf("%llu bytes in thread %d\\n", (unsigned long long)sizeof(int), threadIdx.x); }
    """
    if not any("printf" in item.words for item in cell.definitions):
        return
    for item in dict.fromkeys(item for _, item in device_code(cell)):
        for index, token in enumerate(item.tokens):
            if token.text != "printf":
                continue
            pieces = list(itertools.takewhile(lambda each: each.kind == "literal", item.tokens[index + 2 :]))
            for conversion in _CONVERSION.finditer("".join(piece.text for piece in pieces)):
                if remedy := _remedy(conversion):
                    message = f"a GPU's printf does not know {conversion[0]}, and prints garbage from there on"
                    yield Finding(message, remedy, cell.span(pieces[0].extent[0], pieces[-1].extent[1]))
                    break


def _remedy(conversion: re.Match[str]) -> str:
    text, size = conversion[0], conversion["size"]
    if conversion["precision"] == ".*":
        return f"write the precision out, as in {text.replace('.*', '.3')}"
    if size not in ("hh", "z", "t", "j", "L"):
        return ""
    is_narrow = size == "hh" or text[-1] in "aAeEfFgG"
    return f"write {text[: -1 - len(size)]}{'' if is_narrow else 'll'}{text[-1]}"
