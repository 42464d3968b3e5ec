"""Kernels and variables as the compiler describes them: sizes from the PTX, names and types from its DWARF."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from cudamagic import ptx
from cudamagic.compiler.debug_types import Types
from cudamagic.compiler.dwarf import Attribute, Entry, Tag, read_entries
from cudamagic.compiler.shared_debug_info import WITNESS
from cudamagic.compiler.symbols import path_of, without_module
from cudamagic.compiler.targets import Target
from cudamagic.diagnostics import Span
from cudamagic.model.build import Kernel, Parameter, Variable
from cudamagic.model.ctype import CType, Opaque, Pointer
from cudamagic.ptx import syntax
from cudamagic.ptx.analysis.promotion import parameter_offsets

_SYMBOL = re.compile(r"[ \t(]([A-Za-z_][\w$]*)(?=[,;\]+\n])|\[([A-Za-z_][\w$]*)")
_LOCAL_SHARED = re.compile(r"\.shared \.align \d+ (?:\.v\d )?\.(\w+) ([\w$]+)(?:\[(\d+)\])?;")
_LAMBDA = re.compile(r"(?:struct |class )?lambda \[\].*? at line \d+, col\. \d+")
_MADE_BY_COMPILER = ("$", "__const", "__unnamed", "__cudart", "__nv_", "_ZT", "_ZGV")
# These have thousands of constants, which a `-G` build keeps.
_LIBRARY_SCOPES = ("std", "cuda", "cub", "thrust", "nv", "cooperative_groups")
_FIGURES = (r"Used (\d+) registers", r"(\d+) bytes smem", r"(\d+) bytes stack frame", r"(\d+) bytes spill stores")


class Resources(NamedTuple):
    registers: int | None
    static_shared: int
    local_bytes: int
    spill_bytes: int


class Description:
    """Reading one takes no more than the `-G` build, so it can go on while the optimised build finishes."""

    def __init__(self, debug_ptx: str) -> None:
        self._module = ptx.parse(debug_ptx)
        entries = read_entries(debug_ptx)
        self._types = Types(entries)
        self._by_symbol = {
            entry.attributes[Attribute.SYMBOL]: entry
            for entry in entries.values()
            if Attribute.SYMBOL in entry.attributes
        }
        self._witnesses = list(_witnesses(entries.values()))
        self.variables = self._read_variables()
        self.member_arrays = {each.name for each in entries.values() if _is_member_array(each, entries)}
        self._mentions: dict[str, set[str]] = {}

    def kernels(self, report: str, target: Target) -> tuple[Kernel, ...]:
        """`report` is the assembler's. If it assembled for a stand-in, its counts of registers mean nothing."""
        resources = read_resources(report)
        if target.stands_in_for:
            resources = {symbol: each._replace(registers=None, spill_bytes=0) for symbol, each in resources.items()}
        functions = [function for function in self._module.functions.values() if function.is_kernel]
        kernels = [self._kernel(function, resources.get(function.name)) for function in functions if function.defined]
        return tuple(sorted(kernels, key=lambda kernel: kernel.span.line if kernel.span else 0))

    def _kernel(self, function: syntax.Function, resources: Resources | None) -> Kernel:
        entry = self._by_symbol.get(function.name)
        path = path_of(function.name)
        parameters = self._parameters(function, entry)
        shared = self._shared_variables(function)
        needs = resources or Resources(None, sum(variable.type.size for variable in shared), 0, 0)
        bound = function.directives.get("maxntid") or function.directives.get("reqntid")
        cluster = (*function.directives.get("reqnctapercluster", ()), 1, 1, 1)
        return Kernel(
            name="::".join([*path[:-1], _LAMBDA.sub("lambda", entry.name) if entry else path[-1]]),
            symbol=function.name,
            parameters=parameters,
            parameter_bytes=parameters[-1].offset + parameters[-1].type.size if parameters else 0,
            registers=needs.registers,
            static_shared=needs.static_shared,
            local_bytes=needs.local_bytes,
            spill_bytes=needs.spill_bytes,
            launch_bound=math.prod(bound) if bound else None,
            cluster=(cluster[0], cluster[1], cluster[2]) if "reqnctapercluster" in function.directives else None,
            shared_variables=shared,
            span=self._span(entry),
        )

    def _parameters(self, function: syntax.Function, entry: Entry | None) -> tuple[Parameter, ...]:
        described = [child for child in entry.children if child.tag == Tag.PARAMETER] if entry else []
        parameters = []
        offsets = parameter_offsets(function)[0].values()
        for index, (declared, offset) in enumerate(zip(function.parameters, offsets, strict=True)):
            parameter = Parameter("", Opaque(f"{declared.size} bytes", declared.size), offset)
            if len(described) == len(function.parameters):
                ctype = self._types.of(described[index])
                fitting = ctype if ctype.size == declared.size else Opaque(ctype.name, declared.size)
                parameter = Parameter(described[index].name, fitting, offset)
            parameters.append(parameter)
        return tuple(parameters)

    def _read_variables(self) -> dict[str, Variable]:
        declarations = [(each.name, each.space, each.size, each.extern) for each in self._module.variables.values()]
        # A shared variable that only one function uses is declared inside it.
        declarations += [
            (symbol, "shared", syntax.BITS[element] // 8 * int(count or 1), False)
            for element, symbol, count in _LOCAL_SHARED.findall(self._module.text)
            if symbol not in self._module.variables
        ]
        return {
            symbol: self._variable(symbol, space, size, extern)
            for symbol, space, size, extern in declarations
            if space == "shared" or _is_users(symbol)
        }

    def _variable(self, symbol: str, space: str, size: int, extern: bool) -> Variable:
        """NVRTC has no debugging entry for a variable inside a function: without a witness, only its size is known."""
        entry = self._by_symbol.get(symbol)
        path = path_of(symbol)
        ctype = self._types.of(entry) if entry else Opaque(f"{size} bytes", size)
        if not entry and (witnessed := self._witnessed(symbol, path[-1], size)):
            entry, ctype = witnessed
        dynamic = extern and space == "shared"
        return Variable(
            name=path[-1] if dynamic else "::".join(path),
            symbol=symbol,
            space="shared" if space == "shared" else "const" if space == "const" else "global",
            type=ctype,
            dynamic=dynamic,
            span=self._span(entry),
        )

    def _witnessed(self, symbol: str, name: str, size: int) -> tuple[Entry, CType] | None:
        """The variable's symbol starts with that of its function, or if that has C linkage, with its name."""
        for function, witness in self._witnesses:
            starts = (f"_ZZ{function.removeprefix('_Z')}E", f"_ZZ{len(function)}{function}E")
            if witness.name == WITNESS + name and symbol.startswith(starts):
                pointer = self._types.of(witness)
                if isinstance(pointer, Pointer) and pointer.target and pointer.target.size == size:
                    return witness, pointer.target
        return None

    def _shared_variables(self, kernel: syntax.Function) -> tuple[Variable, ...]:
        shared = [variable for variable in self.variables.values() if variable.space == "shared"]
        reached = {kernel.name}
        waiting = [kernel] if shared else []
        while waiting:
            for symbol in self._mentioned_by(waiting.pop()) - reached:
                reached.add(symbol)
                callee = self._module.functions.get(symbol)
                if callee and not callee.is_kernel:
                    waiting.append(callee)
        return tuple(variable for variable in shared if variable.symbol in reached)

    def _mentioned_by(self, function: syntax.Function) -> set[str]:
        """The operands that are names. This is far quicker than parsing the body."""
        if function.name not in self._mentions:
            found = _SYMBOL.findall(self._module.text, function.body_start, function.end)
            self._mentions[function.name] = {operand or address for operand, address in found}
        return self._mentions[function.name]

    def _span(self, entry: Entry | None) -> Span | None:
        if entry is None or Attribute.LINE not in entry.attributes:
            return None
        file = self._module.files.get(entry.attributes.get(Attribute.FILE, 0))
        return Span.compiled(file, entry.attributes[Attribute.LINE]) if file else None


def _is_member_array(entry: Entry, entries: Mapping[int, Entry]) -> bool:
    type_ = entries.get(entry.attributes.get(Attribute.TYPE, -1)) if entry.tag == Tag.MEMBER and entry.name else None
    while type_ and type_.tag in (Tag.TYPEDEF, Tag.CONST, Tag.VOLATILE):
        type_ = entries.get(type_.attributes.get(Attribute.TYPE, -1))
    return type_ is not None and type_.tag == Tag.ARRAY


def _witnesses(entries: Iterable[Entry], function: str = "") -> Iterator[tuple[str, Entry]]:
    """The debug entries that stand in for `__shared__` variables, each with the symbol of its function."""
    for entry in entries:
        if function and entry.name.startswith(WITNESS):
            yield function, entry
        elif entry.children and (function or entry.tag == Tag.FUNCTION):
            yield from _witnesses(entry.children, function or entry.attributes.get(Attribute.SYMBOL, ""))


def _is_users(symbol: str) -> bool:
    outermost, *inner = path_of(symbol)
    in_library = outermost in _LIBRARY_SCOPES if inner else outermost.startswith("__cccl")
    return not in_library and not without_module(symbol).startswith(_MADE_BY_COMPILER) and WITNESS not in symbol


def read_resources(log: str) -> dict[str, Resources]:
    """By the kernel's symbol."""
    found = {}
    for report in log.split("Compiling entry function '")[1:]:
        # The kernel's own figures come first; those of the functions that it calls follow.
        registers, shared, stack, spills = (_figure(pattern, report) for pattern in _FIGURES)
        local = max(stack, _figure(r"(\d+) bytes cumulative stack size", report))
        found[report.partition("'")[0]] = Resources(registers, shared, local, spills)
    return found


def _figure(pattern: str, report: str) -> int:
    match = re.search(pattern, report)
    return int(match[1]) if match else 0
