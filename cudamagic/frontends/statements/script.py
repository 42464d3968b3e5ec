"""The host code of a cell: its statements, and the definitions that they may call."""

import functools
import re
from collections.abc import Iterator

from cudamagic.cell import Cell
from cudamagic.cell.items import DeclaredParameter, Item
from cudamagic.cell.launches import LaunchSyntax, launches
from cudamagic.cell.sites import Quoter
from cudamagic.cell.tokens import Tokens, angle_closer, spell, text_at, vocabulary
from cudamagic.frontends.statements.headers import shipped
from cudamagic.frontends.statements.library import TIMERS, LibraryUse
from cudamagic.frontends.statements.reuse import Scope
from cudamagic.runtime.libraries import declarations

RUNTIME_NAME = re.compile(r"(?:cuda|cublas|cufft|curand(?!State))[A-Z]\w*")
CALLS_WITHOUT_EFFECT = vocabulary(
    "cudaDeviceSynchronize cudaThreadSynchronize cudaStreamSynchronize"
    " cudaGetLastError cudaPeekAtLastError cudaGetErrorString cudaGetErrorName cudaGetSymbolAddress"
    " cudaProfilerStart cudaProfilerStop"
    " cudaCreateChannelDesc cudaCreateChannelDescHalf cudaCreateChannelDescHalf2 cudaCreateChannelDescHalf4"
)
_OF_TEXTURES = re.compile(r"(make_)?cuda\w*(Array|TextureObject$|SurfaceObject$|ChannelDesc|3D|Extent|Pos$|PitchedPtr)")
_DECLARATIONS = shipped("runtime.cuh") + shipped("graphs.cuh") + shipped("textures.cuh")
LOGGED_CALLS = frozenset(re.findall(r"(?:_CALL\(\s*|_LAUNCH\(|(?= \w+\(int site) )(cuda\w+)", _DECLARATIONS))
LOGGED_CALLS |= frozenset(declarations.functions())
"""Those that are given their site, and handed to Python."""
_SHARED_MEMORY = vocabulary("cudaMallocManaged cudaMallocHost cudaHostAlloc")
_OTHER_STREAM = re.compile("cudaStream(Create|PerThread)")
_OUTPUT = vocabulary("fprintf fflush puts fputs putchar exit abort stdout stderr cout cerr endl")
_PAIRS_OF_HALVES = vocabulary("half2 __half2 nv_bfloat162 __nv_bfloat162")
_STD_ARRAY = re.compile(r"(?<!::)(?<!:: )\bstd ?:: ?array\b")
_PAIR = re.compile(r"\bmake_pair\b|:: ?pair\b|\bpair ?<[^;]*,[^;]*>")
# What may refer to a variable: `T& name`, unless it is plainly const, and the functions of the library that take one.
_REFERENCE = re.compile(r"(?<!\w)(?<!const )[\w*>]+ &&? [\w\[.]|\b(swap|exchange|tie|ref)\b")
_BEFORE_A_WHOLE_OPERAND = vocabulary("( { , = : return")
_AFTER_A_WHOLE_OPERAND = vocabulary(") } ] , ;")
_ALGORITHMS = vocabulary("min max swap")  # nvcc's implicit headers bring them in


class Passage:
    """The statements, or one definition, which is laid out anew from its tokens."""

    def __init__(self, cell: Cell, tokens: Tokens, item: Item | None = None) -> None:
        self.cell, self.tokens, self.item = cell, tokens, item
        self.quoter = Quoter(cell, tokens, item.body if item else 0)
        self.names = self.quoter.names
        self.launches = list(launches(tokens))


class Script:
    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.statements = Passage(scope.cell, [token for item in scope.statements for token in item.tokens])
        functions = [item for item in scope.definitions if item.kind == "function"]
        self.kernel_names = {item.names[0] for item in functions if item.is_kernel}.difference(
            *(item.names for item in functions if not item.is_kernel)
        )
        records = [item for item in scope.definitions if item.kind == "other" and item.words & {"struct", "class"}]
        self.records = {name for item in records for name in item.names}
        self.has_dim3_members = any("dim3" in item.words for item in records)
        hosted = [(part.cell, item) for part in scope.parts for item in part.definitions if self._is_rewritten(item)]
        headers = {each.source.name: each for part in scope.parts for each in part.cell.header_cells}
        hosted += [(each, item) for each in headers.values() for item in each.definitions if self._is_rewritten(item)]
        self.helpers = {item: Passage(cell, item.tokens, item) for cell, item in hosted}
        self.passages = [*self.helpers.values(), self.statements]

        host_items = [item for item in scope.definitions if item.spaces <= {"__host__"} or "__host__" in item.spaces]
        defined = frozenset[str]().union(*(item.words for item in host_items))
        words = defined.union(*(item.words for item in scope.statements))
        self.library = LibraryUse(
            [*host_items, *scope.statements], [*scope.definitions, *scope.statements], scope.names
        )
        self.host_words = words
        self.uses_graphs = any(word.startswith("cudaGraph") for word in words)
        self.uses_textures = any(_OF_TEXTURES.match(word) for word in words)
        self.uses_runtime = (
            self.uses_textures or self.library.needs_runtime or any(RUNTIME_NAME.fullmatch(word) for word in words)
        )
        self.shares_memory = not words.isdisjoint(_SHARED_MEMORY)
        allocates = not words.isdisjoint({"malloc", "calloc", "new", "vector", "make_unique"})
        self.has_heap_data = self.shares_memory or allocates or self.library.has_pytorch
        self.reads_time = "cudaEventElapsedTime" in words or not TIMERS.isdisjoint(self.library.names)
        # Otherwise a wait orders nothing that the default stream does not, and need not pause the statements.
        self.waits_matter = self.shares_memory or self.reads_time or any(map(_OTHER_STREAM.match, words))
        prints = "iostream" in self.library.headers or bool(words & (_OUTPUT | {"printf"}) - scope.names)
        self.uses_output = prints or self._calls_printing_function(words)
        self.has_launches_as_typed = any(part.cell.has_large_headers for part in scope.parts) or any(
            "<<<" in item.words for item in scope.definitions if item not in self.helpers
        )
        included = (item for each in headers.values() for item in each.definitions)
        self.kernels_launch = any(item.launches_from_device for item in (*scope.definitions, *included))
        self.rewritten_headers = [each for each in headers.values() if any(cell is each for cell, _ in hosted)]
        self.uses_algorithms = "std" in words and bool(words & _ALGORITHMS - scope.names)
        self.uses_arrays = "array" in words and any(map(_names_std_array, (*host_items, *scope.statements)))
        self.uses_pairs = "std" in words and any(map(_names_a_pair, (*host_items, *scope.statements)))
        self.definitions_need_prelude = (
            bool(self.helpers or self.kernels_launch or defined & (_OUTPUT | {"__host__", "<<<"}))
            or any(RUNTIME_NAME.fullmatch(word) for word in defined)
            or self.library.has_pytorch
            or bool(defined & self.library.names - {"clock"})  # a kernel has a clock of its own
            or scope.parts[-1].definitions != scope.cell.definitions
        )

        tokens = self.statements.tokens
        self._kernel_uses = {launch.kernel.start for launch in self.statements.launches}
        self.variable_uses = [index for index in self.statements.names.free if self._may_be_variable(index)]
        self.free_names = tuple(dict.fromkeys(tokens[index].text for index in self.variable_uses))
        self.constants = _needed_as_constants(self.statements)

    def _may_be_variable(self, index: int) -> bool:
        """The cell's own names hide the notebook's, but a kernel is often named after its array: `hist<<<>>>(hist)`."""
        tokens = self.statements.tokens
        name, follower = tokens[index].text, text_at(tokens, index + 1)
        is_type = (follower.isidentifier() and follower not in ("and", "or", "xor")) or (
            follower == "*" and text_at(tokens, index + 2) in (")", ">")
        )
        if (
            follower == "("
            or is_type
            or name == "dim3"
            or (name, follower) == ("vector", "<")
            or index in self._kernel_uses
        ):
            return False
        if name not in self.kernel_names:
            return name not in self.scope.unqualified_names
        is_passed = any(launch.kernel.stop < index < launch.end for launch in self.statements.launches)
        return is_passed or follower == "." or text_at(tokens, index - 2).startswith(("cudaMem", "len"))

    @functools.cached_property
    def changing(self) -> frozenset[str]:
        """The notebook's variables that the statements may change: by name, through a pointer or by reference."""
        tokens = self.statements.tokens
        host_code = [item for item in (*self.scope.definitions, *self.scope.statements) if not item.is_kernel]
        has_references = any(_REFERENCE.search(" ".join(each.text for each in item.tokens)) for item in host_code)
        launched = {part for launch in self.statements.launches for part in launch.configuration + launch.arguments}
        changing = set(self.statements.names.assigned)
        for index in self.variable_uses:
            before, after = text_at(tokens, index - 1), index + 1
            is_whole = text_at(tokens, after) in _AFTER_A_WHOLE_OPERAND and before in _BEFORE_A_WHOLE_OPERAND
            may_be_bound = is_whole and text_at(tokens, index - 2) != "len" and range(index, after) not in launched
            while text_at(tokens, after) == ")":
                after += 1
            is_assigned = before == "?" or text_at(tokens, after) in ("=", "+=", "-=", "++", "--")  # `(c ? a : b) = p`
            if (has_references and may_be_bound) or is_assigned or (before == "&" and text_at(tokens, after) != "["):
                changing.add(tokens[index].text)
        return frozenset(changing)

    def keeps(self, name: str) -> bool:
        """Whether a message may quote the notebook's value for a name such as "n" or "x.size"."""
        variable = re.split(r"[.\[]", name)[0]
        return variable not in (self.statements.names.assigned if variable == name else self.changing)

    def _is_rewritten(self, item: Item) -> bool:
        if item.is_host_function and not item.words.isdisjoint({"dim3", "throw", *self.kernel_names}):
            return True
        is_host_code = item.is_host_function or (item.kind == "other" and not item.spaces)
        return is_host_code and any(word == "<<<" or RUNTIME_NAME.fullmatch(word) for word in item.words)

    def _calls_printing_function(self, words: frozenset[str]) -> bool:
        functions = [item for item in self.scope.definitions if item.kind == "function" and not item.is_kernel]
        return any("printf" in item.words for item in functions) and any(
            words.intersection(item.names) for item in functions
        )

    def is_object(self, parameter: DeclaredParameter) -> bool:
        """Whether it is passed by value, and its type looks as if it had a copy constructor or a destructor."""
        words = {token.text for token in parameter.tokens}
        return words.isdisjoint("*&[") and not words.isdisjoint(self._object_types)

    @functools.cached_property
    def _object_types(self) -> set[str]:
        types = set(_PAIRS_OF_HALVES)
        for item in self.scope.definitions:
            if item.kind == "other" and not item.spaces and "virtual" not in item.words:
                text = " ".join(token.text for token in item.tokens)
                if re.search(r"~ \w+ \(|\b(\w+) \( (const )?\1 (const )?&", text) or types & item.words:
                    types.update(item.names)
        return types

    def is_statement_line(self, line: int) -> bool:
        """Whether that line of the running cell holds part of a statement, or lies between two."""
        cell = self.scope.cell
        earlier = [item for item in cell.definitions + cell.statements if cell.position(item.extent[0])[0] <= line]
        last = max(earlier, key=lambda item: item.extent, default=None)
        is_past_it = last is None or cell.position(last.extent[1])[0] < line
        return last in self.scope.statements or (is_past_it and bool(self.scope.statements))

    def kernel_of(self, passage: Passage, launch: LaunchSyntax) -> Item | None:
        """The definition of the launched kernel, if there is only one that it can be."""
        overloads = self.scope.kernels(launch.name)
        return overloads[0] if len(overloads) == 1 and not passage.names.declaration(launch.kernel.start) else None


@functools.lru_cache(maxsize=32)
def script_of(scope: Scope) -> Script:
    return Script(scope)


def _names_a_pair(item: Item) -> bool:
    """A bare `pair` may be a variable."""
    return not item.words.isdisjoint({"pair", "make_pair"}) and bool(_PAIR.search(spell(item.tokens)))


def _names_std_array(item: Item) -> bool:
    return item.words >= {"std", "array"} and bool(_STD_ARRAY.search(spell(item.tokens)))


def _needed_as_constants(statements: Passage) -> frozenset[str]:
    """The names that reach a template argument, an array bound or a constexpr. Too many only cost a recompile."""
    tokens, names = statements.tokens, statements.names
    pending = [index for part in _constant_parts(statements) for index in part]
    seen: set[int] = set()
    while pending:
        index = pending.pop()
        if index not in seen and (declaration := names.declaration(index)):
            pending += declaration.initialiser
        seen.add(index)
    return frozenset(tokens[index].text for index in seen) - names.assigned


def _constant_parts(statements: Passage) -> Iterator[range]:
    tokens = statements.tokens
    for index, token in enumerate(tokens):
        declaration, follower = statements.names.declaration(index), text_at(tokens, index + 1)
        if declaration is None and token.kind == "name" and follower == "<":
            yield range(index + 1, angle_closer(tokens, index + 1) or 0)
        elif declaration and declaration.at == index:
            yield range(index + 1, declaration.initialiser.start)
            if any(tokens[each].text == "constexpr" for each in declaration.type):
                yield declaration.initialiser
