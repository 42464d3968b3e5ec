"""PTX text to a `Module`. Only the outline is read at once; debug sections are skipped and bodies wait."""

import functools
import math
import re

from cudamagic.model.build import Kernel
from cudamagic.ptx.constants import integer
from cudamagic.ptx.operands import NAME, Scope, parse_operands
from cudamagic.ptx.syntax import (
    BITS,
    SPACES,
    VECTOR_LENGTHS,
    Body,
    Function,
    Instruction,
    Label,
    Location,
    Module,
    Negated,
    Operand,
    PtxError,
    Register,
    Symbol,
    Variable,
)

_BLANK = r"(?:\s+|//[^\n]*|/\*.*?\*/)*+"
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_OUTLINE = re.compile(
    rf"""{_BLANK}(?:
        \.file\s+(?P<number>\d{{1,9}})\s+"(?P<path>[^\n]*)"[^\n]*
      | \.target\s+(?P<target>\w+)[^\n]*
      | \.(?:version|address_size)[^\n]*
      | (?P<section>\.section[^{{]*\{{)
      | (?P<function>(?:\.(?:visible|extern|weak)\s+)*\.(?P<kind>entry|func)\b\s*
            (?:\.attribute\s*\(.*?\)\)\s*)?(?:\((?P<results>[^)]*)\)\s*)?(?P<name>{NAME})
            (?:\s*\((?P<parameters>[^)]*)\))?(?P<directives>(?:\.pragma[^;]*;|[^{{;])*+)[{{;])
      | (?P<declaration>\.[^;]*);
      | \Z)""",
    re.VERBOSE | re.DOTALL,
)
_STATEMENT = re.compile(
    rf"""{_BLANK}(?:
        \.loc\s+(?P<loc>[^\n]*)
      | (?P<brace>[{{}}])
      | (?P<label>{NAME})\s*:(?!:)
      | (?P<directive>\.[^;]*);
      | (?P<instruction>(?:@\s*(?P<guard>!?\s*{NAME})\s+)?(?P<opcode>[a-z]\w*+(?:\s*\.[\w:]++)*+)
            (?P<operands>(?:[^;/]++|//[^\n]*|/\*.*?\*/|/)*+);)
      | ; | \Z)""",
    re.VERBOSE | re.DOTALL,
)
_BRACE = re.compile(r"[{}]|//[^\n]*|/\*.*?\*/", re.DOTALL)
_DECLARATION = re.compile(r"\s*((?:\.\w+(?:::\w+)?(?:\s*\(.*?\)|\s+\d+)?\s*)+)([^=]*)(?:=(.*))?", re.DOTALL)
_DECLARATOR = re.compile(rf"\s*({NAME})\s*(?:<(\d{{1,9}})>)?((?:\s*\[[^\]]*\])*)\s*")
_PLACE = r"(\d{1,9})\s+(\d{1,9})\s+(\d{1,9})"
_LOCATION = re.compile(rf"{_PLACE}(?:.*inlined_at\s+{_PLACE})?")
_OPAQUE_TYPES = ("texref", "samplerref", "surfref")


@functools.lru_cache(maxsize=16)
def parse(text: str) -> Module:
    """Raises `PtxError`, as does the first use of a malformed function's body."""
    target = ""
    functions: dict[str, Function] = {}
    variables: dict[str, Variable] = {}
    files: dict[int, str] = {}
    position = 0
    while position < len(text):
        match = _OUTLINE.match(text, position)
        if not match:
            raise _unreadable(text, position)
        position = match.end()
        if match["path"] is not None:
            files[int(match["number"])] = _unescape(match["path"])
        elif match["target"]:
            target = match["target"]
        elif match["section"]:
            position = text.find("}", position) + 1 or len(text)
        elif match["function"]:
            function = _function(text, match)
            position = function.end
            if function.defined or function.name not in functions:
                functions[function.name] = function
        elif (declaration := match["declaration"]) and not declaration.startswith((".pragma", ".alias")):
            variables.update((variable.name, variable) for variable in _declare(declaration, Scope()))
    return Module(text, target, functions, variables, files)


def parse_kernel(text: str, kernel: Kernel) -> Function:
    """The kernel's function. Raises `PtxError` also if the text lacks it, or gives it other parameters."""
    function = parse(text).functions.get(kernel.symbol)
    if function is None or len(function.parameters) != len(kernel.parameters):
        raise PtxError(f"the PTX does not have {kernel.name} as it was declared")
    return function


def initial_values(variable: Variable) -> list[str]:
    """The elements of a variable's initializer, flattened: "1", "0f3F800000", "generic(table)+4".

    The manual fills a short row with zeros, but the assembler does not.
    """
    return re.sub(r"[{}\s]", "", variable.initializer).split(",") if variable.initializer else []


def _unreadable(text: str, position: int) -> PtxError:
    excerpt = text[position : position + 200].strip().partition("\n")[0]
    return PtxError(f"cannot read the PTX at `{excerpt}`")


def _unescape(path: str) -> str:
    """Compilers write a path as a C string, with bytes outside ASCII in octal."""

    def byte(escape: re.Match[bytes]) -> bytes:
        return bytes([int(escape[1], 8)]) if escape[1] else escape[2]

    return re.sub(rb"\\(?:([0-3][0-7]{2})|(.))", byte, path.encode(errors="replace")).decode(errors="replace")


def _function(text: str, header: re.Match[str]) -> Function:
    def parameters(group: str) -> tuple[Variable, ...]:
        declarations = _COMMENT.sub("", header[group] or "").split(",")
        return tuple(variable for each in declarations if each.strip() for variable in _declare(each, None))

    directives = re.findall(r"\.(\w+)([\d\s,]*)", _COMMENT.sub("", header["directives"]))
    start = header.end()
    defined = text[start - 1] == "{"
    end = _closing_brace(text, start) if defined else start
    inputs, results = parameters("parameters"), parameters("results")
    return Function(
        name=header["name"],
        is_kernel=header["kind"] == "entry",
        parameters=inputs,
        results=results,
        directives={name: tuple(map(integer, re.findall(r"\d+", numbers))) for name, numbers in directives},
        start=header.start("function"),
        body_start=start,
        end=end,
        parse_body=functools.partial(_body, text, start, end - 1, inputs + results) if defined else None,
    )


def _closing_brace(text: str, start: int) -> int:
    depth = 1
    for match in _BRACE.finditer(text, start):
        depth += (match[0] == "{") - (match[0] == "}")
        if not depth:
            return match.end()
    raise PtxError("a function of the PTX has no closing brace")


def _declare(text: str, scope: Scope | None) -> list[Variable]:
    """Enters a declaration's names into `scope`. Registers are returned only as parameters, which have no scope."""
    match = _DECLARATION.fullmatch(_COMMENT.sub("", text))
    words = re.findall(r"\.(\w+)\s*(\d*)", match[1]) if match else []
    space = next((word for word, _ in words if word in SPACES or word in ("reg", "tex")), None)
    type_ = next((word for word, _ in words if word in BITS or word in _OPAQUE_TYPES), None)
    if not (match and space and type_):
        raise _unreadable(text, 0)
    attributes = dict(words)
    lanes = [VECTOR_LENGTHS[word] for word in attributes if word in VECTOR_LENGTHS]
    nbytes = BITS.get(type_, 64) // 8
    # After `.ptr`, `.align` describes what the parameter points to.
    is_aligned = attributes.get("align") and "ptr" not in attributes
    align = integer(attributes["align"]) if is_aligned else nbytes * math.prod(lanes)
    variables = []
    for declarator in match[2].split(","):
        parts = _DECLARATOR.fullmatch(declarator)
        if not parts:
            raise _unreadable(text, 0)
        name, count, dimensions = parts.groups()
        if scope and space == "reg":
            if not lanes:  # a vector register stays an unknown symbol, so that it cannot pass for one element
                scope.declare_registers(name, type_, int(count) if count else None)
            continue
        if scope:
            scope.declare_symbol(name)
        shape = [integer(each.strip() or "0") for each in re.findall(r"\[([^\]]*)", dimensions)] + lanes
        initializer = (match[3] or "").strip()
        size = nbytes * (math.prod(shape) or (initializer.count(",") + 1 if initializer else 0))
        number = scope.number if scope else 0
        variables.append(Variable(name, space, type_, size, align, "extern" in attributes, initializer, number))
    return variables


def _body(text: str, start: int, end: int, parameters: tuple[Variable, ...]) -> Body:
    """Names are resolved in a second pass, as a branch can name a label further down."""
    scope = Scope()
    for parameter in parameters:
        if parameter.space == "reg":
            scope.declare_registers(parameter.name, parameter.type, None)
    scopes = 0
    location = None
    locations: dict[tuple[int, ...], Location] = {}
    variables: list[Variable] = []
    found: list[tuple[re.Match[str], Scope, Location | None]] = []
    while start < end:
        match = _STATEMENT.match(text, start, end)
        if not match:
            raise _unreadable(text, start)
        start, kind = match.end(), match.lastgroup
        if kind == "instruction":
            found.append((match, scope, location))
        elif kind == "loc":
            location = _location(match["loc"], locations)
        elif kind == "label":
            scope.declare_symbol(match["label"])
            found.append((match, scope, None))
        elif kind == "brace" and match["brace"] == "{":
            scopes += 1
            scope = Scope(scopes, scope)
        elif kind == "brace":
            scope = scope.parent or scope
        elif kind == "directive" and match[kind].startswith(".branchtargets"):
            found.append((match, scope, None))
        elif kind == "directive" and not match[kind].startswith((".pragma", ".callprototype", ".calltargets")):
            variables += _declare(match[kind], scope)
    return Body(_resolve(found), tuple(variables))


def _resolve(found: list[tuple[re.Match[str], Scope, Location | None]]) -> tuple[Instruction | Label, ...]:
    statements: list[Instruction | Label] = []
    for match, scope, location in found:
        if match.lastgroup == "instruction":
            statements.append(_instruction(match, scope, location))
        elif match.lastgroup == "label":
            statements.append(Label(Symbol(match["label"], scope.number)))
        elif statements and isinstance(label := statements[-1], Label):
            targets = parse_operands(match["directive"].removeprefix(".branchtargets"), scope)
            statements[-1] = Label(label.symbol, tuple(each for each in targets if isinstance(each, Symbol)))
    return tuple(statements)


def _instruction(match: re.Match[str], scope: Scope, location: Location | None) -> Instruction:
    opcode, *modifiers = match["opcode"].replace(".", " ").split()
    operands = match["operands"]
    guard: Operand | None = parse_operands(match["guard"], scope)[0] if match["guard"] else None
    if not (guard is None or isinstance(guard, Register | Negated)):
        raise _unreadable(match["instruction"], 0)
    parsed = parse_operands(_COMMENT.sub("", operands) if "/" in operands else operands, scope)
    return Instruction(opcode, tuple(modifiers), parsed, guard, location, *match.span("instruction"))


def _location(text: str, earlier: dict[tuple[int, ...], Location]) -> Location:
    """`inlined_at` names the place of an earlier `.loc`, which may itself be inlined."""
    match = _LOCATION.match(text)
    if not match:
        raise _unreadable(text, 0)
    numbers = tuple(int(number) for number in match.groups() if number)
    place, caller = numbers[:3], numbers[3:]
    inlined_at = (earlier.get(caller) or Location(caller[0], caller[1], caller[2])) if caller else None
    earlier[place] = Location(place[0], place[1], place[2], inlined_at)
    return earlier[place]
