"""Compiles a small subset of Python to LLVM IR. Numba could, but would add seconds to the first launch.

Every value is a signed 64-bit integer, and a `Record`, `Table` or `Words` is its address. The subset has
assignment, `if`, `while`, `for ... in range`, `break`, `continue`, `return`, integer operators (`>>`, `//` and
`%` are unsigned), single comparisons, `and`/`or`/`not` (giving 0 or 1), `a if c else b`, the module's integer
constants, and calls of `@native` functions and of intrinsics. A `range` counts upwards, and its end is evaluated
again before each trip.
"""

import ast
import ctypes
import functools
import inspect
import sys
import threading
import typing
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from cudamagic.backends.cpu import jit

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])
R = TypeVar("R", bound="Record")


class Table(Protocol[T]):
    """An array of records, or of 64-bit integers."""

    def __getitem__(self, index: int) -> T: ...
    def __setitem__(self, index: int, value: T) -> None: ...


class Words(Protocol):
    """An array of unsigned 32-bit integers."""

    def __getitem__(self, index: int) -> int: ...
    def __setitem__(self, index: int, value: int) -> None: ...


class Record(ctypes.Structure):
    """Memory that Python and native code share. To Python, a field that points somewhere is an address."""

    def update(self, **fields: int) -> None:
        for name, value in fields.items():
            setattr(self, name, value)


def record(cls: type[R]) -> type[R]:
    """Gives each annotated field 8 bytes."""
    cls._fields_ = [(name, ctypes.c_int64) for name in cls.__annotations__]
    return cls


class Intrinsic:
    """IR lines in which `{0}`, `{1}`... are the arguments and `{r}` is the result, or a prefix for new names."""

    def __init__(self, *lines: str, declaration: str = "") -> None:
        self.lines = lines
        self.declaration = declaration

    def __call__(self, *arguments: object) -> Any:
        raise TypeError("an intrinsic exists only in native code")


_FUNCTIONS: dict[str, list[Callable[..., Any]]] = {}


def native(function: F) -> F:
    """Marks a function for compilation. Each module's are compiled together, when one is first needed."""
    _FUNCTIONS.setdefault(function.__module__, []).append(function)
    return function


def symbol(function: Callable[..., Any]) -> str:
    """All of a process's native code shares one table of symbols, so it names the module too."""
    return f"cudamagic.{function.__module__.rpartition('.')[2]}.{function.__name__}"


def declaration(function: Callable[..., Any]) -> str:
    """The IR that lets another module call `function`, which is compiled now if it was not yet."""
    _compiled(function.__module__)
    return f"declare i64 @{symbol(function)}({', '.join(['i64'] * function.__code__.co_argcount)}) nounwind"


@functools.cache
def inline_definition(function: Callable[..., Any]) -> dict[str, str]:
    """The IR, by symbol, that lets another module inline `function` and what it calls."""
    compiler = _Compiler(function)
    needed = {line: line for line in compiler.declarations}
    for callee in compiler.callees:
        needed |= inline_definition(callee)
    return needed | {symbol(function): compiler.text("internal", "alwaysinline")}


@functools.cache
def entry_point(function: Callable[..., Any]) -> Callable[..., int]:
    """`function` as Python can call it. The call releases the GIL."""
    prototype = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * function.__code__.co_argcount)
    return prototype(address(function))


@functools.cache
def address(function: Callable[..., Any]) -> int:
    return _compiled(function.__module__).address(symbol(function))


_CODE: dict[str, jit.Code] = {}
_COMPILING = threading.RLock()  # no thread may find a module whose functions are not exported yet


def _compiled(module: str) -> jit.Code:
    with _COMPILING:
        if module not in _CODE:
            code = jit.Code(_module_text(module), jit.Effort.FULL)
            for function in _FUNCTIONS[module]:
                jit.export(symbol(function), code.address(symbol(function)))
            _CODE[module] = code
        return _CODE[module]


def _module_text(module: str) -> str:
    """Another module's function is inlined if it calls nothing."""
    compilers = [_Compiler(function) for function in _FUNCTIONS[module]]
    imports = {line for each in compilers for line in each.declarations}
    for callee in {callee for each in compilers for callee in each.callees if callee.__module__ != module}:
        imports.update([declaration(callee)] if _Compiler(callee).callees else inline_definition(callee).values())
    return "\n".join([*sorted(imports), *(each.text() for each in compilers)])


@functools.cache
def _definitions(module: str) -> dict[str, ast.FunctionDef]:
    tree = ast.parse(inspect.getsource(sys.modules[module]))
    return {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}


_OPERATORS = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.FloorDiv: "udiv",
    ast.Mod: "urem",
    ast.LShift: "shl",
    ast.RShift: "lshr",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
}
_COMPARISONS = {ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "slt", ast.LtE: "sle", ast.Gt: "sgt", ast.GtE: "sge"}

Typed = tuple[str, Any]
"""An IR operand, and the annotation that says what it points to."""


class _Compiler:
    """Translates one function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.callees: set[Callable[..., Any]] = set()
        self.declarations: set[str] = set()
        self._function = function
        self._lines: list[str] = []
        self._names = 0
        self._loops: list[tuple[str, str]] = []
        self._locals = {name: kind for name, kind in function.__annotations__.items() if name != "return"}
        self._parameters = list(self._locals)
        self._statements(_definitions(function.__module__)[function.__name__].body)

    def text(self, linkage: str = "", attributes: str = "") -> str:
        parameters = ", ".join(f"i64 %{name}.in" for name in self._parameters)
        return "\n".join(
            [
                f"define {linkage} i64 @{symbol(self._function)}({parameters}) nounwind {attributes} {{",
                *(f"%{name} = alloca i64" for name in self._locals),
                *(f"store i64 %{name}.in, i64* %{name}" for name in self._parameters),
                *self._lines,
                "ret i64 0\n}",
            ]
        )

    def _name(self) -> str:
        self._names += 1
        return f"n.{self._names}"

    def _value(self, expression: str) -> str:
        name = "%" + self._name()
        self._lines.append(f"{name} = {expression}")
        return name

    def _jump(self, target: str, then: str) -> None:
        self._lines += [f"br label %{target}", f"{then}:"]

    def _branch(self, test: ast.expr, yes: str, no: str) -> None:
        if isinstance(test, ast.BoolOp):
            for operand in test.values[:-1]:
                undecided = self._name()
                self._branch(operand, *((undecided, no) if isinstance(test.op, ast.And) else (yes, undecided)))
                self._lines.append(f"{undecided}:")
            self._branch(test.values[-1], yes, no)
        else:
            holds = self._value(f"icmp ne i64 {self._evaluate(test)[0]}, 0")
            self._lines.append(f"br i1 {holds}, label %{yes}, label %{no}")

    def _statements(self, nodes: list[ast.stmt]) -> None:
        for node in nodes:
            self._statement(node)

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Expr(ast.Constant()):
                pass
            case ast.Expr(value):
                self._evaluate(value)
            case ast.Assign([target], value):
                self._assign(target, self._evaluate(value))
            case ast.AnnAssign(target, annotation, ast.expr() as value):
                kind = eval(ast.unparse(annotation), self._function.__globals__)
                self._assign(target, (self._evaluate(value)[0], kind))
            case ast.AugAssign(target, operator, value):
                self._assign(target, self._evaluate(ast.BinOp(target, operator, value)))
            case ast.Return(value):
                result = self._evaluate(value)[0] if value else "0"
                self._lines += [f"ret i64 {result}", f"{self._name()}:"]
            case ast.Continue():
                self._jump(self._loops[-1][0], self._name())
            case ast.Break():
                self._jump(self._loops[-1][1], self._name())
            case ast.If(test, body, otherwise):
                yes, no, after = self._name(), self._name(), self._name()
                self._branch(test, yes, no)
                self._lines.append(f"{yes}:")
                self._statements(body)
                self._jump(after, no)
                self._statements(otherwise)
                self._jump(after, after)
            case ast.While(test, body, []):
                self._loop(test, body, [])
            case ast.For(counter, ast.Call(ast.Name("range"), bounds), body, []):
                start, stop, *step = bounds if len(bounds) > 1 else [ast.Constant(0), *bounds]
                self._assign(counter, self._evaluate(start))
                advance = ast.AugAssign(typing.cast(ast.Name, counter), ast.Add(), step[0] if step else ast.Constant(1))
                self._loop(ast.Compare(counter, [ast.Lt()], [stop]), body, [advance])
            case _:
                raise SyntaxError(f"not in the native subset: {ast.unparse(node)}")

    def _loop(self, test: ast.expr, body: list[ast.stmt], advance: list[ast.stmt]) -> None:
        top, inside, again, after = (self._name() for _ in range(4))
        self._jump(top, top)
        self._branch(test, inside, after)
        self._lines.append(f"{inside}:")
        self._loops.append((again, after))
        self._statements(body)
        self._loops.pop()
        self._jump(again, again)
        self._statements(advance)
        self._jump(top, after)

    def _assign(self, target: ast.expr, value: Typed) -> None:
        if isinstance(target, ast.Name):
            self._locals.setdefault(target.id, value[1])
            self._lines.append(f"store i64 {value[0]}, i64* %{target.id}")
            return
        address, width, _ = self._place(target)
        stored = value[0] if width == "i64" else self._value(f"trunc i64 {value[0]} to {width}")
        self._lines.append(f"store {width} {stored}, {width}* {self._value(f'inttoptr i64 {address} to {width}*')}")

    def _place(self, node: ast.expr) -> tuple[str, str | None, Any]:
        """A field's or an element's address, its IR type (None for a record in a table) and its annotation."""
        assert isinstance(node, ast.Attribute | ast.Subscript)
        base, kind = self._evaluate(node.value)
        if isinstance(node, ast.Attribute):
            address = self._value(f"add i64 {base}, {getattr(kind, node.attr).offset}")
            return address, "i64", kind.__annotations__[node.attr]
        element: Any = int if kind is Words else typing.get_args(kind)[0]
        width, size = ("i32", 4) if kind is Words else ("i64", 8) if element is int else (None, ctypes.sizeof(element))
        offset = self._value(f"mul i64 {self._evaluate(node.slice)[0]}, {size}")
        return self._value(f"add i64 {base}, {offset}"), width, element

    def _evaluate(self, node: ast.expr) -> Typed:
        match node:
            case ast.Constant(int(value)):
                return str(int(value)), int
            case ast.Name(name) if name in self._locals:
                return self._value(f"load i64, i64* %{name}"), self._locals[name]
            case ast.Name(name):
                return str(int(self._function.__globals__[name])), int
            case ast.Attribute() | ast.Subscript():
                address, width, kind = self._place(node)
                if width is None:
                    return address, kind
                loaded = self._value(f"load {width}, {width}* {self._value(f'inttoptr i64 {address} to {width}*')}")
                return loaded if width == "i64" else self._value(f"zext {width} {loaded} to i64"), kind
            case ast.BinOp(left, operator, right):
                operands = f"{self._evaluate(left)[0]}, {self._evaluate(right)[0]}"
                return self._value(f"{_OPERATORS[type(operator)]} i64 {operands}"), int
            case ast.Compare(left, [comparison], [right]):
                operands = f"{self._evaluate(left)[0]}, {self._evaluate(right)[0]}"
                holds = self._value(f"icmp {_COMPARISONS[type(comparison)]} i64 {operands}")
                return self._value(f"zext i1 {holds} to i64"), int
            case ast.UnaryOp(ast.Not(), operand):
                return self._evaluate(ast.Compare(operand, [ast.Eq()], [ast.Constant(0)]))
            case ast.UnaryOp(ast.USub(), operand):
                return self._evaluate(ast.BinOp(ast.Constant(0), ast.Sub(), operand))
            case ast.UnaryOp(ast.Invert(), operand):
                return self._evaluate(ast.BinOp(ast.Constant(-1), ast.BitXor(), operand))
            case ast.BoolOp():
                return self._evaluate(ast.IfExp(node, ast.Constant(1), ast.Constant(0)))
            case ast.IfExp(test, yes, no):
                result = ast.Name(self._name())
                self._statement(ast.If(test, [ast.Assign([result], yes)], [ast.Assign([result], no)]))
                return self._evaluate(result)
            case ast.Call(ast.Name(name), arguments, []):
                return self._call(self._function.__globals__[name], [self._evaluate(each)[0] for each in arguments])
        raise SyntaxError(f"not in the native subset: {ast.unparse(node)}")

    def _call(self, callee: Any, arguments: list[str]) -> Typed:
        if isinstance(callee, Intrinsic):
            result = "%" + self._name()
            self._lines += [line.format(*arguments, r=result) for line in callee.lines]
            self.declarations.add(callee.declaration)
            return result, int
        self.callees.add(callee)
        typed = ", ".join(f"i64 {argument}" for argument in arguments)
        return self._value(f"call i64 @{symbol(callee)}({typed})"), callee.__annotations__["return"]
