"""Says in the notebook's terms what the compiler found wrong with the statements."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Number
from types import ModuleType
from typing import Any

import numpy as np

from cudamagic.arguments import argument_rules, layouts
from cudamagic.arguments.cell_arrays import Memory
from cudamagic.arguments.views import is_array
from cudamagic.cell.tokens import text_at
from cudamagic.compiler.compile_errors import compiler_error
from cudamagic.compiler.error_hints import UNDEFINED, hint
from cudamagic.compiler.log import Message
from cudamagic.diagnostics import Diagnostic, Finding, Span
from cudamagic.frontends.statements import overflow
from cudamagic.frontends.statements.arguments import unusable_variable
from cudamagic.frontends.statements.library import STD_NAMES
from cudamagic.frontends.statements.pytorch.invocation import missing_from_the_api
from cudamagic.frontends.statements.script import Script
from cudamagic.frontends.statements.statement_rules import LAUNCH_FORM, malformed_launch
from cudamagic.frontends.statements.unsupported import call_in_header
from cudamagic.model.job import Array

_OUT_OF_RANGE = 61
_TRUNCATED = 69
_UNUSED = (177, 550)
_CONVERSION = re.compile(r'of type "[^"*]+ \*" .* type "(?:const )?([\w ]+?) \*[^"*]*"')
_DTYPES = {layouts.cpp_name(np.dtype(code)): np.dtype(code) for code in "?bBhHiIqQefd"}
_INSERTED = re.compile(r"__cudamagic::\w+[({][\d, ]*$")  # it starts in the column of the user's token
_NOT_CONVERTED = re.compile(r'(?:argument of type|no suitable .* from) "([^"]+)"')
_ROLES = (
    "first value of <<<>>> is the grid, a number or a dim3",
    "second value of <<<>>> is the block, a number or a dim3",
    "third value of <<<>>> is the number of bytes of shared memory",
    "fourth value of <<<>>> is a stream",
)
_CHECKER = re.compile("check|errchk|handle_error|safe_?call|getLastCudaError", re.IGNORECASE)
_OUR_NAMES = re.compile(r"__cudamagic::(runtime::)?|__cudamagic_")


class Rewording:
    def __init__(self, script: Script, namespace: Mapping[str, Any]) -> None:
        self._script, self._namespace = script, namespace

    def __call__(self, message: Message) -> Sequence[Diagnostic] | None:
        span = message.span
        if span is None:
            return None
        if self._script.library.has_pytorch and (missing := missing_from_the_api(message.text, span)):
            return missing
        if not any(span.file == part.cell.source.name for part in self._script.scope.parts):
            return (call_in_header(message.quoted, span) or None) if message.severity == "error" else None
        if message.severity == "warning":
            return self._warning(message, span)
        if (undefined := UNDEFINED.fullmatch(message.text)) and undefined[1]:
            return self._undefined(undefined[1], message, span)
        if undefined and self._in_statements(span) and hint(message, ()).startswith("kernels have"):
            advice = "statements have only part of the standard library; a whole program, with int main(), has it all"
            return compiler_error(Finding(message.text, advice, span))
        if span.column is None and (ours := _INSERTED.search(message.quoted)):
            span = replace(span, column=ours.start() + 1)
        text = message.text + (f" ({'; '.join(message.details)})" if message.details else "")
        if (converted := _NOT_CONVERTED.match(text)) and (wrong := self._wrong_configuration(converted[1], span)):
            return wrong
        if text.startswith("dynamic initialization") and self._is_host_code(span):
            problem = "a variable that one of the cell's functions uses can start only from constants"
            return compiler_error(Finding(problem, "make what it is computed from const, or pass it instead", span))
        finding = self._about_variables(text, span)
        if finding is None and ("__cudamagic" in text or span != message.span):
            finding = Finding(text, hint(message, ()), span)
        return compiler_error(replace(finding, message=_in_users_words(finding.message))) if finding else None

    def _warning(self, message: Message, span: Span) -> Sequence[Diagnostic] | None:
        if message.number == _OUT_OF_RANGE and self._is_host_code(span):
            return overflow.constants_overflow(self._script, span)
        if message.number == _TRUNCATED and self._is_host_code(span):
            return overflow.constant_is_cut(self._script, span)
        is_constant = message.number in _UNUSED and self._is_host_code(span)  # a later cell may well use it
        return [] if is_constant or span.file != self._script.scope.cell.source.name else None

    def _undefined(self, name: str, message: Message, span: Span) -> Sequence[Diagnostic] | None:
        statements = self._script.statements
        uses = [index for index in self._variables_on(span) if statements.tokens[index].text == name]
        if uses and not self._is_type(name):
            place = statements.quoter.span(range(uses[0], uses[0] + 1))
            if name in self._namespace:
                return unusable_variable(name, self._namespace[name], place)
            declared = {statements.tokens[index].text for index in statements.names.uses} - {*self._script.free_names}
            known = [*self._namespace, *declared, *self._script.scope.names, *self._script.scope.cell.macros]
            is_set = text_at(statements.tokens, uses[0] + 1) == "="
            return argument_rules.unknown_name(
                name, known, place, otherwise=f"or declare it: int {name} = ...;" * is_set
            )
        if self._in_statements(span):
            if callable(self._namespace.get(name)):
                return unusable_variable(name, self._namespace[name], span)
            if name in STD_NAMES:
                return compiler_error(Finding(message.text, f"write std::{name}", span))
            if _CHECKER.search(name):
                advice = f"leave {name} out: every launch and call of the statements is checked anyway"
                return compiler_error(Finding(message.text, advice, span))
        elif any(name in item.names for item in self._script.scope.statements):
            return compiler_error(Finding(message.text, _only_for_statements(name), span))
        return None

    def _wrong_configuration(self, type_: str, span: Span) -> list[Diagnostic]:
        """If `span` is where one of the values between chevrons starts."""
        for passage in self._script.passages:
            for number, part in (each for launch in passage.launches for each in enumerate(launch.configuration)):
                place = passage.quoter.span(part)
                if replace(place, length=0) == span:
                    type_ = _OUR_NAMES.sub("", type_)
                    problem = f"the {_ROLES[number]}, but this is {type_}"
                    return malformed_launch(problem, _about_configuration(number, type_), place)
        return []

    def _about_variables(self, text: str, span: Span) -> Finding | None:
        """The compiler names types where the user sees only the notebook's variables."""
        statements = self._script.statements
        uses = {statements.cell.position(statements.tokens[i].start)[1]: i for i in self._variables_on(span)}
        named = {column: statements.tokens[index].text for column, index in uses.items()}
        if text.startswith("no instance of") and "constructor" not in text and "argument types" in text:
            later = dict.fromkeys(name for column, name in named.items() if column > (span.column or 0))
            types = "\n".join(filter(None, map(self._type_in_cpp, later)))
            return Finding(text, types, span) if types else None
        is_assigned = "cannot be assigned" in text  # the compiler points at the =
        following = (name for column, name in named.items() if is_assigned and column > (span.column or 0))
        name = named.get(span.column or 0) or next(following, "")
        if not is_array(self._namespace.get(name)):
            return None
        array = self._described(name)
        if text.startswith("expression must have class type"):
            advice = f"{name} is a pointer here, with only {name}.size, {name}.nbytes, len({name}) and {name}.shape[0]"
            return Finding(f"statements know no such attribute or axis of {name}, of shape {array.shape}", advice, span)
        if (wanted := _CONVERSION.search(text)) and (dtype := _DTYPES.get(wanted[1])) is not None:
            problem = f"{name} holds {array.dtype}, but is used as {wanted[1]}*, which needs {dtype}"
            return Finding(problem, argument_rules.convert(name, self._namespace[name], dtype), span)
        is_indexed = text_at(statements.tokens, uses.get(span.column or 0, -2) + 1) == "["
        if is_indexed and len(array.shape) > 1:
            row = " * ".join(f"{name}.shape[{axis}]" for axis in range(1, len(array.shape)))
            return Finding(text, f"{name} is one flat pointer here, so its row i starts at {name} + i * {row}", span)
        return Finding(text, self._type_in_cpp(name), span)

    def _type_in_cpp(self, name: str) -> str:
        value = self._namespace.get(name)
        if is_array(value):
            dtype = self._described(name).dtype
            return f"{name} holds {dtype}" + (f", so it is {own}*" if (own := layouts.cpp_name(dtype)) else "")
        return f"{name} is a Python float, so it is double; (float){name} makes it float" * isinstance(value, float)

    def _described(self, name: str) -> Array:
        memory = Memory()
        return memory.arrays[memory.add(name, self._namespace[name])]

    def _variables_on(self, span: Span) -> list[int]:
        """Where a line of the statements may name a variable of the notebook."""
        cell, tokens = self._script.scope.cell, self._script.statements.tokens
        uses = self._script.variable_uses if span.file == cell.source.name else []
        return [index for index in uses if cell.position(tokens[index].start)[0] == span.line]

    def _is_type(self, name: str) -> bool:
        tokens, names = self._script.statements.tokens, self._script.statements.names
        declarations = filter(None, map(names.declaration, names.uses))
        return any(tokens[index].text == name for each in declarations for index in each.type)

    def _in_statements(self, span: Span) -> bool:
        return span.file == self._script.scope.cell.source.name and self._script.is_statement_line(span.line)

    def _is_host_code(self, span: Span) -> bool:
        return self._in_statements(span) or any(
            span.file == part.cell.source.name and part.cell.position(item.extent[0])[0] == span.line
            for part in self._script.scope.parts
            for item in part.definitions
            if item.kind == "variable"
        )


def _about_configuration(number: int, type_: str) -> str:
    if type_.endswith("()"):
        return "dim3 block(); declares a function: give it sizes, or leave the brackets out"
    if number == 2 and re.search(r"cudaStream_t|CUstream", type_):
        return "the stream comes fourth, after the bytes of shared memory: write <<<grid, block, 0, stream>>>"
    if "*" in type_:
        return "an array is no size: take the number out of it in Python"
    if number == 3:
        return "bytes of shared memory come third; for two dimensions write <<<dim3(a, b), dim3(c, d)>>>"
    return "for two dimensions write <<<dim3(a, b), dim3(c, d)>>>" if number == 2 else LAUNCH_FORM


def _in_users_words(text: str) -> str:
    if "__cudamagic::runtime" in text:  # its first argument is ours
        text = text.replace("(int, ", "(")
    return _OUR_NAMES.sub("", text.replace("__cudamagic::AnyPointer", "an array"))


def naming_the_notebook(diagnostics: Iterable[Diagnostic], namespace: Mapping[str, Any]) -> tuple[Diagnostic, ...]:
    """Adds help where a kernel, a function or a whole program uses a variable that only statements can see."""

    def helped(found: Diagnostic) -> Diagnostic:
        undefined = UNDEFINED.fullmatch(found.message)
        if undefined is None or (found.help and not found.help.startswith("did you mean")):
            return found
        value = namespace.get(undefined[1])
        if value is None or callable(value) or isinstance(value, ModuleType):
            return found
        return replace(found, help=_only_for_statements(undefined[1], is_number=isinstance(value, Number)))

    return tuple(map(helped, diagnostics))


def _only_for_statements(name: str, *, is_number: bool = True) -> str:
    advice = (
        f"only launch statements see {name}, outside any function and in a cell without main: pass it as an argument"
    )
    return advice + f", or make it a constant with -D {name}=..." * is_number
