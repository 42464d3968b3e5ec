"""The text that is compiled for a cell: a prelude, its definitions, and its statements inside a one-thread kernel."""

import functools
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from string import Template

from cudamagic.cell.probe import parse_directive
from cudamagic.compiler.flags import user_flags
from cudamagic.compiler.macro_isolation import take_macros
from cudamagic.compiler.text import line_directive
from cudamagic.frontends.statements import host_libraries
from cudamagic.frontends.statements.borrowing import Part
from cudamagic.frontends.statements.cell_conflicts import own_macros
from cudamagic.frontends.statements.headers import shipped
from cudamagic.frontends.statements.layout import Edits
from cudamagic.frontends.statements.rewriting import CallSite, LaunchSite, Rewriter
from cudamagic.frontends.statements.script import Passage, Script
from cudamagic.frontends.statements.variables import Binding, identifier
from cudamagic.model.options import Options
from cudamagic.model.source import Source

ENTRY = "__cudamagic_statements"
STATE = "__cudamagic_state"
GENERATED = "<statements>"
_LOOP_PRAGMA = re.compile(r"(#[ \t]*pragma[ \t]+unroll.*)(\s*)")
_NOT_NEWLINE = re.compile(r"[^\n]")
_PACKING = re.compile(r"\bpragma\s+pack\b")


@dataclass(frozen=True, eq=False)
class Translation:
    shipped_text: str  # what the prelude holds
    given_macros: str  # the directives for `-D` and `-U`
    definitions: Source
    statements: Source
    headers: Mapping[str, str]  # what is compiled in place of some of the user's, by path
    originals: tuple[Source, ...]  # the user's texts that all this stands for
    launches: tuple[LaunchSite, ...]
    calls: tuple[CallSite, ...]
    slots: int
    bindings: tuple[Binding, ...]

    def prelude(self, additions: str = "") -> Source:
        """A macro such as `-D T=float` is kept out of it."""
        undefining = "".join(f"#undef {name}\n" for name in re.findall(r"#define (\w+)", self.given_macros))
        return Source(undefining + self.shipped_text + additions + self.given_macros, GENERATED)


def translate(script: Script, bindings: tuple[Binding, ...], options: Options) -> Translation:
    return _translate(script, bindings, take_macros(user_flags(options))[0])


@functools.lru_cache(maxsize=32)
def _translate(script: Script, bindings: tuple[Binding, ...], given_macros: str) -> Translation:
    rewriter = Rewriter(script, bindings)
    definitions = "".join(_definitions(script, rewriter, given_macros))
    rewritten = {
        each.source.name or "": "".join(_part(Part(each, each.definitions), script, rewriter))
        for each in script.rewritten_headers
    }
    body = rewriter.rewrite(script.statements)
    has_copies = any(call.name.startswith("cudaMemcpy") for call in rewriter.calls)
    declarations = (_declaration(each, index, has_copies) for index, each in enumerate(bindings) if each.type)
    statements = Template(shipped("entry.cuh")).substitute(
        types="\n".join(dict.fromkeys(binding.preamble for binding in bindings if binding.preamble)),
        variables=_spent_macros(script) + "".join(declarations),
        statements=body,
    )
    preludes = {
        "#include <algorithm>\n": script.uses_algorithms,
        "#include <array>\n": script.uses_arrays,
        "#include <utility>\n": script.uses_pairs,
        "#define CUDAMAGIC_LAUNCHES_AS_TYPED\n": script.has_launches_as_typed,
        "#define CUDAMAGIC_SHARES_MEMORY\n": script.shares_memory,
        "#define CUDAMAGIC_WAITS_MATTER\n": script.waits_matter,
        "#define CUDAMAGIC_KERNELS_LAUNCH\n": script.kernels_launch,
        "#define CUDAMAGIC_HAS_HOST_NODES\n": "cudaGraphAddHostNode" in script.host_words,
        shipped("statements.cuh"): True,
        shipped("runtime.cuh"): script.uses_runtime or script.kernels_launch,
        shipped("children.cuh"): script.kernels_launch,
        shipped("objects.cuh"): rewriter.passes_objects,
        shipped("graphs.cuh"): script.uses_graphs,
        shipped("textures.cuh"): script.uses_textures,
        host_libraries.prelude(script.host_words): script.uses_runtime,
        shipped("output.cuh"): script.uses_output,
        script.library.text: True,
    }
    return Translation(
        "".join(text for text, is_needed in preludes.items() if is_needed),
        given_macros,
        Source(definitions, GENERATED),
        Source(statements, GENERATED),
        script.scope.edited_headers | rewritten,
        tuple(cell.source for cell in (*(part.cell for part in script.scope.parts), *script.rewritten_headers)),
        tuple(rewriter.launches),
        tuple(rewriter.calls),
        rewriter.slots,
        bindings,
    )


def _declaration(binding: Binding, index: int, is_logged: bool) -> str:
    """A macro of a system header wins over the notebook, as the cell's own do."""
    name = identifier(binding.name)
    logging = f" __cudamagic::log_variable({index}, &{name});" * is_logged
    return f"#ifndef {name}\n{binding.type} {name} = {binding.value};{logging}\n#endif\n"


def _spent_macros(script: Script) -> str:
    """The statements are expanded already, so a macro's name that is left in them was no macro where it stood."""
    tokens = (token for token in script.statements.tokens if token.use is None or token.text in token.hidden)
    names = {token.text for token in tokens} & script.scope.cell.macros.keys()
    return "".join(f"#undef {name}\n" for name in sorted(names))


def _definitions(script: Script, rewriter: Rewriter, given_macros: str) -> Iterator[str]:
    """Each cell sees the macros that it borrows. One that launches kernels also sees all those of their cells."""
    *earlier, running = script.scope.parts
    of_kernels: dict[str, str] = {}
    lasting: set[str] = set()  # from flags, or from a header, whose guard would keep it from defining them again
    for part in earlier:
        seen = (of_kernels if part.sees_kernels else {}) | {macro.name: macro.text for macro in part.borrowed}
        yield from _defining(seen.values())
        packs = bool(_PACKING.search(part.cell.source.text))
        yield "#pragma pack(push)\n" * packs
        yield from _part(part, script, rewriter)
        yield "#pragma pack(pop)\n" * packs
        own = dict(own_macros(part.cell))
        lasting |= part.cell.macros.keys() - own.keys() - seen.keys()
        yield from (f"#undef {name}\n" for name in seen | own if name in own or name not in lasting)
        yield "#include <assert.h>\n" * ("NDEBUG" in own)  # which turns assertions on again
        if part.lent is None:
            of_kernels |= {name: text for name, text in seen.items() if name in part.cell.macros} | own
        elif any(f"#define {name} " in given_macros for name in own):
            yield given_macros
    yield from _defining([*of_kernels.values(), *(macro.text for macro in running.borrowed)])
    yield from _part(running, script, rewriter)
    yield from _defining([macro.text for macro in running.trailing])


def _defining(macros: Collection[str]) -> Iterator[str]:
    if macros:
        yield line_directive(1, GENERATED)
        yield from (f"#define {macro}\n" for macro in macros)


def _part(part: Part, script: Script, rewriter: Rewriter) -> Iterator[str]:
    """The cell's text, with blanks for what is not compiled in its place. Directives stay, wherever they stand."""
    cell, text = part.cell, part.cell.source.text
    rewritten = {item.extent[0] for item in part.definitions if item in script.helpers}
    expanded = {item for item in part.definitions if item.extent[0] in rewritten}  # one macro may make several
    as_typed = set(part.definitions) - expanded
    moved = sorted(
        (item for item in cell.definitions + cell.statements if item not in as_typed), key=lambda i: i.extent
    )
    directives = [each for each in reversed(cell.directives) if parse_directive(each)[0] != "pragma"]
    starts = {item.extent[0] for item in cell.statements}
    text = _LOOP_PRAGMA.sub(lambda found: " " * len(found[1]) + found[2] if found.end() in starts else found[0], text)
    yield line_directive(cell.source.first_line, cell.source.name)
    position = 0
    for item in moved:
        start, end = max(item.extent[0], position), max(item.extent[1], position)
        yield text[position:start]
        while directives and directives[-1].start < end:
            if (directive := directives.pop()).start >= start:
                yield _NOT_NEWLINE.sub(" ", text[start : directive.start]) + directive.text
                start = directive.end
        yield _NOT_NEWLINE.sub(" ", text[start:end])
        if item in expanded:
            line, column = cell.position(end)
            helper = script.helpers.get(item)
            yield rewriter.rewrite(helper) if helper else Edits().apply(Passage(cell, item.tokens, item))
            yield line_directive(line, cell.source.name) + " " * (column - 1)
        position = end
    yield text[position:] + "\n\n"
