"""Edits Numba's LLVM IR, as text, since llvmlite's own parser would upgrade it past what NVVM reads.

https://docs.nvidia.com/cuda/nvvm-ir-spec/
"""

import functools
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import resources

import numpy as np

from cudamagic.diagnostics import Span
from cudamagic.frontends.numba.internals import ACCESS_MARK, INDEX_MARK, Lowered
from cudamagic.frontends.numba.signature import element_type
from cudamagic.frontends.numba.trace_marks import with_marks
from cudamagic.model.build import Variable
from cudamagic.model.ctype import CType, FixedArray, Opaque
from cudamagic.model.source import Source

OUTSIDE_AXIS = "inside axis "
"""How the condition starts, in the assertion that fails for an index outside its axis."""

_FILE = re.compile(r'!DIFile\(directory: "(.*?)", filename: "(.*?)"\)')
_PLACE = re.compile(r"^(!\d+) = !DILocation\(.*?line: (\d+)", re.MULTILINE)
_WHERE = r"(?: ?, !dbg (?P<place>!\d+))?"
# A function of Numba's returns a status: above 0 it numbers an exception, and a variable passes on a callee's.
_FUNCTION = re.compile(
    r'^define [^\n@]*i32 @"(?P<name>[^"]+)"\((?P<result>[^%\n]*)\* [\w ]*%"\.ret",? ?(?P<rest>.*?\n}\n)', re.M | re.S
)
_RAISE = re.compile(rf'ret i32 (?:[1-9]\d*|%"[^"]*"){_WHERE}')
_INDEX = re.compile(rf"; {INDEX_MARK} (?P<axis>.*?): (?P<place>!\d+) (?P<operands>.*)")
_PARENT = re.compile(r'(insertvalue \{i8\*, i8\*, i64, i64, .*, i8\*) %"arg\.[^"]*"(?=, 1\b)')  # of an argument
_SHARED = re.compile(r'^@"(_cudapy_smem[^"]*)" = (external )?.*?\[(\d+) x (.+?)\]', re.MULTILINE)
_MATH_FUNCTION = re.compile(
    r'^declare (?P<type>float|double) @"(?P<name>__nv_(?:fast_)?(?:exp|log|pow|a?(?:sin|cos|tan)|[tl]gamma|fmod)\w*)"'
    r'\((?P<parameters>(?:(?P=type) %"[^"]*"(?:, )?)+)\)',
    re.MULTILINE,
)
_DTYPES = {"half": "f2", "float": "f4", "double": "f8", "i8": "i1", "i16": "i2", "i32": "i4", "i64": "i8"}
_GRID_GROUP = "cudaCGGetIntrinsicHandle"
_LIBRARY_FILE = "__nv_numba"  # the engines take such a name for the compiler's own
# Keeps the optimiser from merging accesses, or making one on a path that does not, which would raise false alarms.
_FENCE = 'call void asm sideeffect "", "~{memory}"()'


@dataclass(frozen=True)
class Modules:
    optimised: tuple[str, ...]
    checked: tuple[str, ...]  # these make each access as it is written, and test its indices against their axes
    shared: tuple[Variable, ...]  # the symbol of each is part of the one that it gets in the PTX


def prepare(lowered: Lowered, symbol: str, bound: int | None, find_source: Callable[[str], Source | None]) -> Modules:
    """Makes the function the kernel `symbol`. `find_source` gives None for a file that is not the user's."""
    modules = [_Module(text, number, find_source) for number, text in enumerate(lowered.modules)]
    shared = tuple(variable for module in modules for variable in module.name_shared_arrays())
    for module in modules:
        module.report_exceptions()
        module.make_kernel(lowered.function, symbol, bound)
    # Numba links these from the device runtime.
    library = (
        [_with_target(_file("grid_sync.ll"), lowered.modules[0])] if _GRID_GROUP in "".join(lowered.modules) else []
    )
    return Modules(
        (*(module.finished(checked=False) for module in modules), *library),
        (*(module.finished(checked=True) for module in modules), *library),
        shared,
    )


class _Module:
    def __init__(self, text: str, number: int, find_source: Callable[[str], Source | None]) -> None:
        file = _FILE.search(text)
        self._source = find_source(os.path.join(*map(_unescaped, file.groups()))) if file else None
        self._name = (self._source.name if self._source else None) or _LIBRARY_FILE
        self._text = _FILE.sub(lambda _: f'!DIFile(directory: "", filename: "{_escaped(self._name)}")', text)
        self._text = self._text.replace("emissionKind: FullDebug", "emissionKind: DebugDirectivesOnly")
        self._number = number
        self._lines = {place: int(line) for place, line in _PLACE.findall(text)}
        self._strings: dict[str, int] = {}

    def name_shared_arrays(self) -> Iterator[Variable]:
        """The name is that on the line that makes the array. Its shape is the next constant tuple that is built."""
        for index, (old, external, count, element) in enumerate(_SHARED.findall(self._text)):
            use = re.search(
                rf'cast [^\n]*@"{re.escape(old)}" to [^\n,]*{_WHERE}\n(?P<after>(?:.*\n){{0,12}})', self._text
            )
            line = self._lines.get(use["place"], 0) if use else 0
            assigned = re.match(r"\s*(\w+)\s*=", self._code(line))
            symbol = f"cudamagic_shared_{self._number}_{index}_"
            self._text = self._text.replace(f'@"{old}"', f"@{symbol}")

            packed = re.findall(r"insertvalue \[(\d+) x i64\] \S+, i64 (\d+), ", use["after"] if use else "")
            shape = [int(size) for _, size in packed[: int(packed[0][0])]] if packed and not external else [int(count)]
            ctype: CType = element_type(np.dtype(_DTYPES[element])) if element in _DTYPES else Opaque(element, 0)
            for size in reversed(shape):
                ctype = FixedArray(ctype.name, ctype, size)
            span = Span(line, file=self._name) if self._source and line else None
            yield Variable(assigned[1] if assigned else "", symbol, "shared", ctype, bool(external), span)

    def report_exceptions(self) -> None:
        """Numba's own launch would let the thread end in silence. A library's exception is passed on to its caller."""

        def fail(status: re.Match[str]) -> str:
            code = self._code(self._lines.get(status["place"], 0)).strip()
            return f"{self._call('cudamagic_fail(', code, status['place'])}\n  {status[0]}"

        if self._source:
            self._text = _FUNCTION.sub(lambda function: _RAISE.sub(fail, function[0]), self._text)

    def make_kernel(self, name: str, symbol: str, bound: int | None) -> None:
        function = next((each for each in _FUNCTION.finditer(self._text) if each["name"] == name), None)
        if function is None:
            return
        parameters, _, body = function["rest"].partition("\n")
        body = re.sub(
            r"^entry:\n",
            lambda label: f'{label[0]}  %".ret" = alloca {function["result"]}\n',
            body,
            count=1,
            flags=re.M,
        )
        body = re.sub(r"\bret i32 [^,\n]+", "ret void", body)
        body = _PARENT.sub(r"\1 null", body)  # so the optimiser drops the tests that apply only to views
        kernel = f"define void @{symbol}({parameters}\n{body}"
        self._text = self._text.replace(function[0], kernel).replace(
            f'linkageName: "{name}"', f'linkageName: "{symbol}"'
        )

        types = ", ".join(re.findall(r'(?:^|, )(.+?) (?:noalias |nocapture )*%"[^"]*"', parameters))
        first = 1 + max(map(int, re.findall(r"^!(\d+) = ", self._text, re.MULTILINE)), default=0)
        properties = '!"kernel", i32 1' + (f', !"maxntidx", i32 {bound}' if bound else "")
        self._text += (
            f"\n!nvvm.annotations = !{{ !{first} }}\n!{first} = !{{ void ({types})* @{symbol}, {properties} }}\n"
        )

    def finished(self, *, checked: bool) -> str:
        def check(mark: re.Match[str]) -> str:
            return self._call(f"cudamagic_check({mark['operands']}, ", OUTSIDE_AXIS + mark["axis"], mark["place"])

        text = self._text.replace(f"; {ACCESS_MARK}", _FENCE) if checked else self._text
        if checked and self._source:
            text = with_marks(_INDEX.sub(check, text), lambda place: self._code(self._lines.get(place, 0)))
            text = self._with_math_calls(text)
        for string, index in self._strings.items():
            text += f'\n@cudamagic_text_{index} = private constant {_string_type(string)} c"{_escaped(string)}\\00"'
        return f"{text}\n{_file('failing.ll')}"

    def _with_math_calls(self, text: str) -> str:
        """Keeps NVVM from inlining functions such as `math.exp`, so that each is judged as one operation."""
        for declared in _MATH_FUNCTION.finditer(text):
            type_, name, parameters = declared.groups()
            wrapper = f"_Z{len(name)}{name}_{self._number}"
            text = text.replace(f'call {type_} @"{name}"(', f"call {type_} @{wrapper}(") + (
                f"\ndefine internal {type_} @{wrapper}({parameters}) noinline {{\n"
                f'  %result = call {type_} @"{name}"({parameters})\n  ret {type_} %result\n}}\n'
            )
        return text

    def _call(self, start: str, condition: str, place: str | None) -> str:
        line = self._lines.get(place or "", 0)
        call = f"call void @{start}{self._string(condition)}, {self._string(self._name)}, i32 {line})"
        return f"{call}, !dbg {place}" if place else call

    def _string(self, string: str) -> str:
        index, array = self._strings.setdefault(string, len(self._strings)), _string_type(string)
        return f"i8* getelementptr ({array}, {array}* @cudamagic_text_{index}, i32 0, i32 0)"

    def _code(self, line: int) -> str:
        return (self._source.line(line) if self._source else None) or ""


@functools.cache
def _file(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text()


def _with_target(text: str, module: str) -> str:
    return "".join(re.findall(r"^target .*\n", module, re.MULTILINE)) + text


def _string_type(string: str) -> str:
    return f"[{len(string.encode()) + 1} x i8]"


def _escaped(string: str) -> str:
    return "".join(f"\\{byte:02x}" for byte in string.encode())


def _unescaped(string: str) -> str:
    data = re.sub(rb"\\([0-9a-fA-F]{2})", lambda byte: bytes([int(byte[1], 16)]), string.encode())
    return data.decode(errors="replace")
