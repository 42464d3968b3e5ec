"""Adds to host code what lets the planning thread see values before C++ converts them."""

import itertools
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Literal, NamedTuple

from cudamagic.cell.byte_counts import Count
from cudamagic.cell.items import DeclaredParameter, declared_parameters, template_parameters
from cudamagic.cell.launches import LaunchSyntax
from cudamagic.cell.names import declarators
from cudamagic.cell.runtime_calls import CallText
from cudamagic.cell.tokens import (
    Tokens,
    call_arguments,
    closer,
    integer,
    outer_level,
    text_at,
    vocabulary,
)
from cudamagic.diagnostics import Span
from cudamagic.frontends.statements.counts import count_of
from cudamagic.frontends.statements.layout import Edits
from cudamagic.frontends.statements.pytorch.edits import arrays_as_tensors
from cudamagic.frontends.statements.script import CALLS_WITHOUT_EFFECT, LOGGED_CALLS, Passage, Script
from cudamagic.frontends.statements.sizes import replace_size
from cudamagic.frontends.statements.variables import Binding, identifier
from cudamagic.model.ctype import Pointer
from cudamagic.model.launch import Site

_REAL = re.compile(r"((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)[fF]?")
_TYPED_CAST = re.compile(r"(?<!void)(?<!void const) \* [)>]")
_UNTYPED_POINTER = ["(", "void", "*", "*", ")", "&"]
_BEFORE_A_BLOCK = vocabulary("; { } : else do if for while switch constexpr") | {""}
_NOT_POINTER_ARITHMETIC = frozenset({"?", "==", "!=", "<", ">", "<=", ">=", "&&", "||"})


class Argument(NamedTuple):
    """How an argument reaches its parameter.

    A "number" has its extremes noted in `slot`, unless it is "known": a literal, or a number of the notebook. An
    "array" converts to any pointer, a "packed" value of the notebook is put in afterwards, and a "cast" is the
    user's word that its type is meant.
    """

    mode: Literal["plain", "number", "known", "array", "packed", "cast"]
    slot: int = 0
    variable: str = ""  # the notebook's variable, if the argument is nothing else
    literal: int | float = 0


class LaunchSite(NamedTuple):
    site: Site
    arguments: tuple[Argument, ...]
    passage: Passage
    syntax: LaunchSyntax


class CallSite(NamedTuple):
    text: CallText
    size: Count | None = None  # the bytes that it sets or copies
    is_cast: bool = False  # a pointer is cast to a type other than void, which says that its bytes are meant

    @property
    def name(self) -> str:
        return self.text.name

    @property
    def span(self) -> Span | None:
        return self.text.span


NO_SITE = CallSite(CallText("", None))
"""That of a call in a header."""


class Rewriter:
    """Site numbers are indices into `launches` and `calls`, plus one."""

    def __init__(self, script: Script, bindings: tuple[Binding, ...]) -> None:
        self.launches: list[LaunchSite] = []
        self.calls: list[CallSite] = []
        self.slots = 0
        self.passes_objects = False  # whether objects.cuh is needed
        self._script = script
        self._bindings = {binding.name: binding for binding in bindings}

    def rewrite(self, passage: Passage) -> str:
        tokens, edits = passage.tokens, Edits()
        variables: dict[int, Binding] = {}
        if passage is self._script.statements:
            uses = (index for index in self._script.variable_uses if tokens[index].text in self._bindings)
            variables = {index: self._bindings[tokens[index].text] for index in uses}
            self._name_variables(passage, variables, edits)
            _finish_at_returns(tokens, range(len(tokens)), edits)
            _drop_static(passage, edits)
        for index, token in enumerate(tokens):
            if (
                token.text == "throw"
                and self._script.library.has_pytorch
                and _makes_standard_exception(tokens, index + 1)
            ):
                edits.replace(range(index, index + 4), "__cudamagic::pytorch::raise")  # PyTorch passes its message on
            elif token.text == "throw":
                edits.replace(range(index, _semicolon(tokens, index)), "__cudamagic::finish(1, __cudamagic::Throw)")
            elif token.text in ("__device__", "__host__") and text_at(tokens, index - 1) in ("]", "__host__"):
                edits.instead[index] = ""  # every lambda is a device one here, and NVRTC refuses to be told so
        for index in passage.names.free:
            text = tokens[index].text
            if text in self._script.scope.names or index in edits.instead:
                continue
            is_as_type = text_at(tokens, index - 2) == "sizeof" or text_at(tokens, index + 1) == ">"
            may_be_member = self._script.has_dim3_members and text_at(tokens, index + 1) == "&"
            if text == "dim3" and (is_as_type or may_be_member):
                edits.instead[index] = " ::dim3"
            elif text == "dim3" and passage.item and passage.item.is_host_function:
                edits.instead[index] = "__cudamagic::dim3"
            elif text in CALLS_WITHOUT_EFFECT | LOGGED_CALLS and text_at(tokens, index + 1) == "(":
                self._runtime_call(passage, index, edits)
        for launch in passage.launches:
            self._launch(passage, launch, variables, edits)
        return edits.apply(passage)

    def _name_variables(self, passage: Passage, variables: Mapping[int, Binding], edits: Edits) -> None:
        tokens = passage.tokens
        for index, binding in variables.items():
            if binding.type and not binding.name.isascii():
                edits.instead[index] = identifier(binding.name)
            if binding.sizes:
                replace_size(self._script, index, binding, self._bindings.values(), edits)
        if self._script.library.has_pytorch:
            arrays_as_tensors(self._script, (at for at, each in variables.items() if each.kind == "array"), edits)
        for index in passage.names.free:
            namesake = self._bindings.get(tokens[index].text)
            if namesake and namesake.type and index not in variables and index not in edits.instead:
                edits.before[index] = "::"  # it is called, so it means the function

    def _runtime_call(self, passage: Passage, index: int, edits: Edits) -> None:
        tokens, name = passage.tokens, passage.tokens[index].text
        edits.instead[index] = f"__cudamagic::runtime::{name}"
        if name in LOGGED_CALLS:
            self.calls.append(self._call_site(passage, index))
            edits.after[index + 1] = f"{len(self.calls)}" + "," * (text_at(tokens, index + 2) != ")")
        if "alloc" in name.lower() and [text_at(tokens, index + 2 + at) for at in range(6)] == _UNTYPED_POINTER:
            edits.replace(range(index + 2, index + 7), "")  # the pointer's own type is that of the elements

    def _call_site(self, passage: Passage, index: int) -> CallSite:
        tokens = passage.tokens
        text = replace(CallText.at(passage.quoter, index), span=passage.quoter.span(range(index, index + 1)))
        arguments = call_arguments(tokens, index)
        if not text.name.startswith(("cudaMemcpy", "cudaMemset")) or len(arguments) < 3 or not arguments[2]:
            return CallSite(text)
        layouts = ((each.name, each.layout) for each in self._bindings.values())
        item_sizes = {name: each.target.size for name, each in layouts if isinstance(each, Pointer) and each.target}
        pointers = " ".join(token.text for token in tokens[arguments[0].start : arguments[1].stop])
        count = count_of(self._script, passage, arguments[2], item_sizes)
        return CallSite(text, count, bool(_TYPED_CAST.search(pointers)))

    def _launch(self, passage: Passage, launch: LaunchSyntax, variables: Mapping[int, Binding], edits: Edits) -> None:
        configure = f"__cudamagic::configure({len(self.launches) + 1},"
        fixed = self._fixed_parameters(passage, launch)
        is_complete = list(fixed) == list(range(len(launch.arguments)))
        if is_complete and any(self._script.is_object(parameter) for parameter in fixed.values()):
            self.passes_objects = True
            edits.surround(launch.kernel, "__cudamagic::launcher(", "")
            edits.instead[launch.kernel.stop] = f", {configure}"
            edits.replace(launch.chevrons, "))")
        else:
            edits.after[launch.kernel.stop] = f"1, 1, {configure}"
            edits.replace(launch.chevrons, ")>>>")
        arguments = []
        for number, part in enumerate(launch.arguments):
            argument = self._argument(passage, part, variables, fixed.get(number))
            arguments.append(argument)
            if argument.mode == "packed":
                edits.instead[part.start] = "__cudamagic::AnyValue()"
            elif argument.mode == "array":
                edits.surround(part, "__cudamagic::AnyPointer{", "}")
            elif argument.mode == "number":
                edits.surround(part, f"__cudamagic::seen({argument.slot},", ")")
        self.launches.append(LaunchSite(passage.quoter.site(launch), tuple(arguments), passage, launch))

    def _fixed_parameters(self, passage: Passage, launch: LaunchSyntax) -> dict[int, DeclaredParameter]:
        """Those whose type does not depend on the arguments, so that a stand-in may be passed."""
        kernel = self._script.kernel_of(passage, launch)
        if kernel is None or any(token.text == "..." for token in kernel.tokens[: kernel.body]):
            return {}
        deduced = {each.name for each in template_parameters(kernel)[len(launch.template_arguments) :]} | {"auto"}
        numbered = enumerate(declared_parameters(kernel))
        return {number: each for number, each in numbered if deduced.isdisjoint(token.text for token in each.tokens)}

    def _argument(
        self, passage: Passage, part: range, variables: Mapping[int, Binding], parameter: DeclaredParameter | None
    ) -> Argument:
        tokens = passage.tokens
        texts = [tokens[index].text for index in part]
        declared = {token.text for token in parameter.tokens} if parameter else set()
        binding = variables.get(part.start) if len(part) == 1 else None
        variable = binding.name if binding else ""
        if binding and declared and (binding.kind in ("struct", "other") or variable not in self._script.changing):
            is_whole = binding.kind in ("struct", "other") or (binding.kind == "dim3" and "dim3" not in declared)
            is_one_number = binding.kind == "array" and "shape[0]" not in dict(binding.sizes)
            if is_whole or is_one_number or (binding.kind == "array" and "cudaTextureObject_t" in declared):
                return Argument("packed", variable=variable)
        if _is_array_pointer(tokens, part, variables):
            return Argument("array" if declared & {"*", "["} else "plain", variable=variable)
        if any(
            text.endswith("_cast") or (text, follower) == ("*", ")") for text, follower in itertools.pairwise(texts)
        ):
            return Argument("cast")
        # Braces and null pointers mean nothing without the parameter, and masks are meant to fill it.
        is_mask = texts == ["-", "1"] or texts[0] == "~" or (len(texts) == 1 and texts[0].lower().startswith("0x"))
        is_null = len(texts) == 1 and (texts[0] == "NULL" or integer(texts[0]) == 0)
        is_part_of_template = texts.count("<") != texts.count(">") + 2 * texts.count(">>") and "<" in texts
        is_no_number = not declared.isdisjoint({"*", "[", *self._script.records})
        if is_mask or is_null or is_part_of_template or is_no_number or texts[0] in ("{", "[") or texts[-1] == "...":
            return Argument("plain", variable=variable)
        if binding and binding.kind == "number" and variable not in passage.names.assigned:
            return Argument("known", variable=variable)
        if len(texts) == 1 and (literal := _number(texts[0])) is not None:
            return Argument("known", literal=literal)
        self.slots += 1
        return Argument("number", self.slots - 1, variable)


def _number(text: str) -> int | float | None:
    if (whole := integer(text)) is not None:
        return whole
    return float(real[1]) if (real := _REAL.fullmatch(text)) else None


def _makes_standard_exception(tokens: Tokens, start: int) -> bool:
    """As `std::runtime_error(` does."""
    return [text_at(tokens, start + at) for at in (0, 1, 3)] == ["std", "::", "("]


def _semicolon(tokens: Tokens, start: int) -> int:
    return next((index for index in outer_level(tokens, start) if tokens[index].text in (";", "}")), len(tokens))


def _finish_at_returns(tokens: Tokens, block: range, edits: Edits) -> None:
    """Statements cut out of `main` may return a status. A lambda's or a local class's `return` is its own."""
    head = ""
    for index in outer_level(tokens, block.start, block.stop):
        text = tokens[index].text
        if text == "return" and index + 1 < (end := _semicolon(tokens, index)):
            edits.surround(range(index + 1, end), "__cudamagic::finish(", ")")
        elif text == "{" and head in _BEFORE_A_BLOCK:
            _finish_at_returns(tokens, range(index + 1, closer(tokens, index)), edits)
        head = head if text == "(" else text


def _drop_static(passage: Passage, edits: Edits) -> None:
    """A `static` variable of a kernel can start only from constants. Outside any braces it is set once anyway."""
    tokens = passage.tokens
    texts = [token.text for token in tokens]
    if {("]", "("), ("]", "{")} & set(itertools.pairwise(texts)) or {"struct", "class", "goto"} & set(texts):
        return  # a lambda or a local class could not use a plain variable, and a jump back would set it again
    for index in outer_level(tokens):
        declared = declarators(tokens, index) if tokens[index].text == "static" else []
        has_array = any(texts[each.at + 1] == "[" for each in declared if each.initialiser)  # NVRTC would unroll it
        if declared and not has_array and all(_holds_a_name(tokens, each.initialiser) for each in declared):
            edits.instead[index] = ""


def _holds_a_name(tokens: Tokens, part: range) -> bool:
    return any(tokens[index].kind == "name" for index in part)


def _is_array_pointer(tokens: Tokens, part: range, variables: Mapping[int, Binding]) -> bool:
    """Whether it is `x`, `x + i` or `&x[i]` for an array of the notebook."""
    outer = list(outer_level(tokens, part.start, part.stop))
    arrays = [i for i in outer if i in variables and variables[i].kind == "array" and text_at(tokens, i + 1) != "."]
    marks = [tokens[index].text for index in outer]
    if len(arrays) != 1 or _NOT_POINTER_ARITHMETIC.intersection(marks):
        return False
    if arrays[0] == part.start:
        return marks[1:2] in ([], ["+"], ["-"])
    return len(marks) == 3 and (marks[0], marks[2]) == ("&", "[")
