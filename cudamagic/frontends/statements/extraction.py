"""Takes the statements, and all that they call, out of the `-G` PTX as a module of their own.

Its text leaves out whatever an edit to a kernel would change, such as line and label numbers, so it is compiled once.
"""

import functools
import re
from collections.abc import Iterator
from typing import NamedTuple

from cudamagic import ptx
from cudamagic.backends.cpu.codegen.depots import text_with_notes
from cudamagic.diagnostics import Finding, Span, rule
from cudamagic.frontends.statements.host_math import host_function, without_fast_math
from cudamagic.frontends.statements.pointers import FIRST_SYMBOL, pointer_to
from cudamagic.frontends.statements.reuse import Scope
from cudamagic.frontends.statements.translation import ENTRY, STATE
from cudamagic.model.build import Build

FILE = "statements"
PRINTING = "__cudamagic_printing"
_OWN_VERSIONS = {name: f"__cudamagic_{name}" for name in ("clock", "cudaGetParameterBufferV2", "cudaLaunchDeviceV2")}
"""The functions that take the place of those which kernels call, where a module has them."""
_NAME = re.compile(r"(?<![\w$.%])[A-Za-z_$][\w$]*")
_ADDRESS = re.compile(r"(?:generic\((?P<generic>[\w$]+)\)|(?<![\w$])(?P<plain>[A-Za-z_$][\w$]*))(?:\+(?P<offset>\d+))?")
_NOISE = re.compile(r"//[^\n]*|^\$L__func_(?:begin|end)\d+:|(?<=\$L__BB)\d+|(?<=__local_depot)\d+", re.M)
_TEMPORARY_LABEL = re.compile(r"(\$L__tmp\d+)(:?)")
_LOCATION = re.compile(r"\.loc\s+(\d+)\s+(\d+)\s+(\d+)[^\n]*")
_THREAD_VARIABLE = re.compile(r"%(tid|ntid|ctaid|nctaid)\.([xyz])")
_THREAD_VARIABLES = {"tid": "threadIdx", "ntid": "blockDim", "ctaid": "blockIdx", "nctaid": "gridDim"}


Line = tuple[str | None, int]  # a file, as in `Span`, and a line of it


class Program(NamedTuple):
    text: str
    places: tuple[Span, ...]  # line N of the text's one file stands for `places[N - 1]`
    symbols: tuple[str, ...]  # the kernels and device variables that it points to, from FIRST_SYMBOL on
    lines: frozenset[Line]  # all that it was compiled from, in headers too

    def place(self, line: int | None) -> Span | None:
        return self.places[line - 1] if line and line <= len(self.places) else None


def extract(build: Build, scope: Scope) -> Program:
    users = frozenset(part.cell.source.name for part in scope.parts)
    return _extract(build.debug_ptx, tuple(_on_device(build, scope).items()), users)


@functools.lru_cache(maxsize=16)
def _extract(debug_ptx: str, offsets: tuple[tuple[str, int], ...], users: frozenset[str | None]) -> Program:
    module, on_device = ptx.parse(debug_ptx), dict(offsets)
    functions, variables = {}, {}
    symbols: dict[str, int] = {}
    pending, seen = [STATE, ENTRY], {STATE, ENTRY}
    while pending:
        name = pending.pop()
        if name in on_device:
            symbols[name] = pointer_to(FIRST_SYMBOL + len(symbols), on_device[name])
            continue
        if function := module.functions.get(_OWN_VERSIONS.get(name, "")):
            text = _without_noise(module.text[function.start : function.end])
            text = functions[name] = text.replace(function.name, name)
        elif function := module.functions.get(name):
            text = functions[name] = host_function(name) or _without_noise(text_with_notes(module, function))
        else:
            text = variables[name] = _declaration(module.variables[name])
        mentioned = dict.fromkeys([*_NAME.findall(text), *[PRINTING] * (name == "vprintf")])
        new = [
            each for each in mentioned if each not in seen and (each in module.functions or each in module.variables)
        ]
        seen.update(new)
        pending += new

    places: dict[Span, int] = {}
    files = {str(number): Span.compiled(path, 0).file for number, path in module.files.items()}

    def relocate(directive: re.Match[str]) -> str:
        if (file := files.get(directive[1], "?")) not in users or directive[2] == "0":
            return ""
        span = Span(int(directive[2]), int(directive[3]) or None, file=file)
        return f".loc 1 {places.setdefault(span, len(places) + 1)} 0"

    code = without_fast_math("\n".join(functions.values()))
    lines = frozenset((files.get(file, "?"), int(line)) for file, line, _ in _LOCATION.findall(code))
    code = _with_fake_pointers(_LOCATION.sub(relocate, code), symbols)
    header = f".version 8.0\n.target {module.target}\n.address_size 64\n"
    declarations = (_with_fake_initial_values(each, symbols) for each in variables.values())
    text = "\n".join([header, *declarations, code, f'.file 1 "{FILE}"\n'])
    return Program(text, tuple(places), tuple(symbols), lines)


def _without_noise(code: str) -> str:
    """Most temporary labels only mark a place for the debugger. Those that are jumped to are numbered afresh."""
    targets = dict.fromkeys(label for label, colon in _TEMPORARY_LABEL.findall(code) if not colon)
    names = {label: f"$L__tmp{number}" for number, label in enumerate(targets)}
    code = _TEMPORARY_LABEL.sub(lambda found: names[found[1]] + found[2] if found[1] in names else "", code)
    return _NOISE.sub("", code)


def _on_device(build: Build, scope: Scope) -> dict[str, int]:
    """The symbols that exist only once the cell runs, each with the offset that its pointer starts at."""
    marked = {name for item in scope.definitions if item.spaces and item.kind == "other" for name in item.names}
    variables = (each for each in build.variables if re.sub(r".*::|<.*", "", each.name) in marked)
    return {each.symbol: 0 for each in variables} | {each.symbol: each.parameter_bytes for each in build.kernels}


def _declaration(variable: ptx.syntax.Variable) -> str:
    count = variable.size // (ptx.syntax.BITS.get(variable.type, 64) // 8)
    initial = variable.initializer and f" = {{{variable.initializer.strip('{}')}}}"
    return f".{variable.space} .align {variable.align} .{variable.type} {variable.name}[{count or ''}]{initial};"


def _with_fake_initial_values(declaration: str, symbols: dict[str, int]) -> str:
    """For a variable of the host that starts as a pointer to a kernel or a device variable."""

    def replace(use: re.Match[str]) -> str:
        name = use["generic"] or use["plain"]
        return str(symbols[name] + int(use["offset"] or 0)) if name in symbols else use[0]

    return _ADDRESS.sub(replace, declaration)


def _with_fake_pointers(code: str, symbols: dict[str, int]) -> str:
    """Only operands are replaced: a variable may be named like an opcode, such as `st` or `add`."""

    def replace(use: re.Match[str]) -> str:
        start, name, offset, end = use.groups()
        address = f"mov.u64 %fake, {symbols[name] + int(offset or 0)};"
        return f"{{ .reg .b64 %fake; {address} {start}%fake{end} }}"

    names = "|".join(map(re.escape, symbols))
    return (
        re.sub(rf"^([^\n]*[,\[] *)({names})(?![\w$])(?:\+(-?\d+))?([^\n;]*;)", replace, code, flags=re.M)
        if names
        else code
    )


@rule("thread-variable-on-host")
def thread_variable_on_host(program: Program) -> Iterator[Finding]:
    """`threadIdx`, `blockIdx`, `blockDim` and `gridDim` have values only inside a running kernel.

    The statements come before that: they are where the block's size is chosen.

    Setup:
        x, n = np.zeros(1000, np.int32), 1000
    Wrong:
        %%cuda_launch
        __global__ void fill(int* x, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) x[i] = 1; }
        fill<<<(n + blockDim.x - 1) / blockDim.x, 256>>>(x, n);
    Right:
        %%cuda_launch
        __global__ void fill(int* x, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) x[i] = 1; }
        dim3 block(256);
        fill<<<(n + block.x - 1) / block.x, block>>>(x, n);
    """
    use = _THREAD_VARIABLE.search(program.text)
    if use is None:
        return
    before = _LOCATION.findall(program.text, 0, use.start())
    span = program.place(int(before[-1][1])) if before else None
    name = f"{_THREAD_VARIABLES[use[1]]}.{use[2]}"
    own = "grid" if use[1] == "nctaid" else "block"
    yield Finding(
        f"{name} exists only inside a kernel, but the statements use it",
        f"give the size a name of your own, as in dim3 {own}(256); and then {own}.{use[2]}"
        if use[1].startswith("n")
        else "move the code that uses it into the kernel",
        span,
    )
