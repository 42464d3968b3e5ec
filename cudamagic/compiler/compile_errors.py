"""The compiler's messages as diagnostics: at the user's own line, and one for each cause."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from cudamagic.compiler.error_hints import UNDEFINED, hint
from cudamagic.compiler.includes import INCLUDE, shipped_headers
from cudamagic.compiler.log import Message, source_line
from cudamagic.compiler.symbols import path_of
from cudamagic.compiler.text import find_in_code
from cudamagic.compiler.typography import typographic_characters
from cudamagic.diagnostics import Diagnostic, Finding, Span, errors, rule
from cudamagic.model.source import Source

Reword = Callable[[Message], Sequence[Diagnostic] | None]
"""A caller's own diagnostics for a message; None leaves it to us."""

_MAX_REPORTED = 10
UNRESOLVED_FUNCTION = re.compile(r"Unresolved extern function '(\w+)'")
_NAME_LIST_FILE = "__nv_name_map"  # where NVRTC puts the kernel names that it is asked for
# After one of these the parser has lost its place, and what it goes on to say cannot be trusted.
_DERAILING = re.compile(r"expected an? |unrecognized token|missing closing quote|this declaration has no storage class")
# True of correct code: recursion, an old card, a helper for a later cell, a macro of our prelude, and our shortcuts.
_HARMLESS = re.compile(
    r"Stack size for entry function|Architectures prior to|Support for offline compilation"
    r'|function ".*" was declared but never referenced'
    r"|incompatible redefinition of macro .* of .*\bcompiler.headers\b"
    r"|.*(precompiled header|PCH creation)"
)


@rule("compiler-error")
def compiler_error(finding: Finding) -> Iterator[Finding]:
    """The compiler rejected the code. The message is its own.

    Errors that only follow from an earlier one are left out, so fixing those shown may reveal more. An error inside a
    library's template is shown at your line that used it.

    Wrong:
        %%cuda_launch
        __global__ void fill(float* x) { x[threadidx.x] = 1; }
    Right:
        %%cuda_launch
        __global__ void fill(float* x) { x[threadIdx.x] = 1; }
    """
    yield finding


@rule("compiler-warning", "warning")
def compiler_warning(finding: Finding) -> Iterator[Finding]:
    """The compiler accepted the code, but doubts that it is what you meant. The message is its own.

    Wrong:
        %%cuda_launch
        __global__ void show(float x) { printf("%d", x); }
    Right:
        %%cuda_launch
        __global__ void show(float x) { printf("%f", x); }
    """
    yield finding


def diagnose(messages: Sequence[Message], sources: Sequence[Source], reword: Reword | None = None) -> list[Diagnostic]:
    """`sources` are the user's texts. If there are errors, the compiler's warnings are left out."""
    failures = [message for message in messages if message.severity == "error"]
    if failures and (pasted := typographic_characters(failures, sources)):
        return pasted
    found: list[Diagnostic] = []
    reported: list[Message] = []
    for message in messages:
        reworded = reword(message) if reword else None
        if message.severity == "warning":
            found += _warning(message, sources) if reworded is None else reworded
            continue
        if reworded is not None:
            found += [each for each in reworded if each not in found]
        elif not _follows_from(reported, placed := _at_users_line(message, sources)):
            found += compiler_error(_finding(placed, sources))
        reported.append(_at_users_line(message, sources))
        if reworded is None and _DERAILING.match(message.text):
            break
    return _merge_repeats(errors(found) or found)[:_MAX_REPORTED]


def _warning(message: Message, sources: Sequence[Source]) -> list[Diagnostic]:
    in_library = message.span is not None and source_line(message.span, sources) is None
    return [] if in_library or _HARMLESS.match(message.text) else compiler_warning(_finding(message, sources))


def _at_users_line(message: Message, sources: Sequence[Source]) -> Message:
    """`trail` keeps only the user's places; an error in a library moves to the first of them."""
    trail = tuple(place for place in message.trail if source_line(place, sources) is not None)
    span = message.span
    if span is None and (undefined := UNRESOLVED_FUNCTION.match(message.text)):
        return replace(message, span=_first_mention(path_of(undefined[1])[-1], sources))
    if span is None or source_line(span, sources) is not None:
        return replace(message, trail=trail)
    if span.file == _NAME_LIST_FILE:
        name = message.quoted.partition("nv_mangled_name")[2].strip()
        reason = f": {message.text}" if "template" in message.text or "overloaded" in message.text else ""
        return replace(message, span=None, text=f"{name} names no kernel of this cell{reason}", quoted="")
    if span.file is None or span.file.startswith("<"):
        # Generated text, or the end of the input: an unclosed brace is the usual cause.
        return replace(message, span=trail[0] if trail else _last_line(sources), trail=trail[1:], quoted="")
    where = f"in {re.split(r'/include/(?:cccl/)?|/compiler/headers/', span.file)[-1]}, line {span.line}"
    place = trail[0] if trail else _first_library_include(sources)
    return replace(message, span=place, trail=trail[1:], details=(*message.details, where), quoted="")


def _last_line(sources: Sequence[Source]) -> Span | None:
    cell = [source for source in sources if source.name is None and source.text.strip()]
    return Span(cell[-1].first_line + cell[-1].text.rstrip().count("\n")) if cell else None


def _first_mention(name: str, sources: Sequence[Source]) -> Span | None:
    pattern = re.compile(rf"\b{name}\b")
    return next((place for place, _ in find_in_code(pattern, sources)), None)


def _first_library_include(sources: Sequence[Source]) -> Span | None:
    """The log does not say what included a library's file. This is the likeliest line."""
    for source in sources:
        for directive in INCLUDE.finditer(source.text):
            if directive["angled"] and directive["angled"] not in shipped_headers():
                return Span(source.first_line + source.text.count("\n", 0, directive.start()), file=source.name)
    return None


def _follows_from(earlier: Sequence[Message], message: Message) -> bool:
    if not earlier:
        return False
    if message.span is None:  # the assembler's and the driver program's summing up
        return True
    undefined = UNDEFINED.fullmatch(message.text)
    for cause in earlier:
        if cause.span and (cause.span.file, cause.span.line) == (message.span.file, message.span.line):
            return True
        # A name whose declaration was itself rejected.
        declared = cause.quoted[(cause.span.column or 1) :] if cause.span else ""
        if undefined and cause.text != message.text and re.search(rf"[\w>*&]\s+{undefined[1]}\s*[;=({{\[]", declared):
            return True
    return False


def _finding(message: Message, sources: Sequence[Source]) -> Finding:
    text = re.sub(r"0x([0-9a-f]+)(?= bytes| max)", lambda size: str(int(size[1], 16)), message.text)
    text = re.sub(r"'(_Z\w+)'", lambda symbol: f"'{'::'.join(path_of(symbol[1]))}'", text)
    text = re.sub(r"(?<=in function )_Z\w+", lambda symbol: "::".join(path_of(symbol[0])), text)
    text = text.removesuffix(" (no directories in search list)")
    details = f" ({'; '.join(message.details)})" if message.details else ""
    used = tuple(
        replace(place, label="used here") for place in dict.fromkeys(message.trail) if source_line(place, sources)
    )
    return Finding(text + details, hint(message, sources), message.span, used)


def _merge_repeats(found: Sequence[Diagnostic]) -> list[Diagnostic]:
    """The same words at several places, such as each use of one misspelt name, become one diagnostic."""
    merged: dict[tuple[str, str], Diagnostic] = {}
    for diagnostic in found:
        first = merged.setdefault((diagnostic.code, diagnostic.message), diagnostic)
        if diagnostic.span and diagnostic.span not in (first.span, *first.related) and len(first.related) < 3:
            merged[first.code, first.message] = replace(first, related=(*first.related, diagnostic.span))
    return list(merged.values())
