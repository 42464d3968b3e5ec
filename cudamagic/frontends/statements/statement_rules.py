"""The mistakes in host code that show before it is compiled."""

import functools
import re
from collections.abc import Iterator, Sequence

from cudamagic import phrases
from cudamagic.cell import Cell, byte_counts
from cudamagic.cell.items import Item, declared_parameters
from cudamagic.cell.launches import any_launches
from cudamagic.cell.tokens import Tokens, angle_closer, call_arguments, closer, comma_separated, spell, text_at
from cudamagic.diagnostics import Diagnostic, Finding, Span, also, rule
from cudamagic.frontends.statements.history import History
from cudamagic.frontends.statements.script import Passage, Script
from cudamagic.frontends.statements.unsupported import unsupported_call
from cudamagic.frontends.statements.variables import Binding

LAUNCH_FORM = "a launch is written kernel<<<blocks, threads>>>(arguments);"


def diagnose(script: Script, history: History) -> list[Diagnostic]:
    return [*_unknown_kernels(script, history.kernel_names), *_in_the_text(script)]


@functools.lru_cache(maxsize=32)
def _in_the_text(script: Script) -> tuple[Diagnostic, ...]:
    found: list[Diagnostic] = []
    for passage in script.passages:
        found += comma_for_dim3(passage) + missing_launch(script, passage) + _wrong_configurations(passage)
    found += keyword_arguments(script)
    by_message = {each.message: each for each in reversed(found)}  # a macro repeats its mistake at each use
    return (*reversed(by_message.values()), *unsupported_call(script))


@rule("malformed-launch")
def malformed_launch(problem: str, remedy: str, span: Span) -> Iterator[Finding]:
    """A launch is `kernel<<<grid, block>>>(arguments)`. Bytes of shared memory, then a stream, may follow the block.

    Setup:
        x = np.zeros(32, np.int32)
    Wrong:
        %%cuda_launch
        __global__ void fill(int* x) { x[threadIdx.x] = 1; }
        fill<<<32>>>(x);
    Right:
        %%cuda_launch
        __global__ void fill(int* x) { x[threadIdx.x] = 1; }
        fill<<<1, 32>>>(x);
    """
    yield Finding(problem, remedy, span)


def _wrong_configurations(passage: Passage) -> list[Diagnostic]:
    """NVRTC does not always refuse these itself."""
    found = []
    for launch in any_launches(passage.tokens):
        count = len(launch.configuration)
        if not 2 <= count <= 4:
            needs = "needs two: the number of blocks, then the threads in each" if count < 2 else "takes at most four"
            problem = f"the launch has {phrases.count(count, 'value')} between <<< and >>>, but {needs}"
            remedy = LAUNCH_FORM if count < 2 else "group the sizes: <<<dim3(a, b, c), dim3(d, e, f)>>>"
            found += malformed_launch(
                problem, remedy, passage.quoter.span(range(launch.kernel.stop, launch.chevrons.stop))
            )
    return found


@also("python-in-statements")
def keyword_arguments(script: Script) -> Iterator[Finding]:
    """C++ would take `y=out` for an assignment, and pass its value by position."""
    statements = script.statements
    tokens = statements.tokens
    for launch in statements.launches:
        for part in (part for part in launch.arguments if text_at(tokens, part.start + 1) == "="):
            for kernel in script.scope.kernels(launch.name)[:1]:
                names = [each.name for each in declared_parameters(kernel)]
                if (name := tokens[part.start].text) in names and part.start in statements.names.free:
                    yield Finding(
                        f"`{name}=` is Python, but statements are C++, where arguments have no names",
                        f"give the values alone, in the order of the parameters: {', '.join(names)}",
                        statements.quoter.span(part[:2]),
                    )
                    return


@rule("comma-for-dim3")
def comma_for_dim3(passage: Passage) -> Iterator[Finding]:
    """In C++ `(16, 8)` is no tuple. It is the comma operator, which throws 16 away and gives 8.

    Setup:
        x = np.zeros((8, 16), np.int32)
    Wrong:
        %%cuda_launch
        __global__ void fill(int* x) { x[threadIdx.y * 16 + threadIdx.x] = 1; }
        fill<<<1, (16, 8)>>>(x);
    Right:
        %%cuda_launch
        __global__ void fill(int* x) { x[threadIdx.y * 16 + threadIdx.x] = 1; }
        fill<<<1, dim3(16, 8)>>>(x);
    """
    tokens = passage.tokens
    for part in _sizes(passage):
        while text_at(tokens, part.start) == "(" and closer(tokens, part.start) == part.stop - 1:
            axes = comma_separated(tokens, part.start + 1, part.stop - 1)
            if len(axes) > 1:
                written, last = spell(tokens[part.start : part.stop]), spell(tokens[axes[-1].start : axes[-1].stop])
                yield Finding(
                    f"{written} is C++'s comma operator and not a dim3: it keeps only the last value, {last}",
                    f"write dim3{written}",
                    passage.quoter.span(part),
                )
                break
            part = part[1:-1]


def commas_in_program(cell: Cell) -> list[Diagnostic]:
    functions = (item for item in cell.definitions if item.kind == "function" and item.words & {"dim3", "<<<"})
    return [found for item in functions for found in comma_for_dim3(Passage(cell, item.tokens, item))]


def _sizes(passage: Passage) -> Iterator[range]:
    """The expressions that become a whole dim3."""
    tokens = passage.tokens
    for part in (part for launch in passage.launches for part in launch.configuration[:2]):
        yield part
        declaration = passage.names.declaration(part.start) if len(part) == 1 else None
        if declaration and text_at(tokens, declaration.initialiser.start) == "=":
            yield declaration.initialiser[1:]
    for index, token in enumerate(tokens):
        declaration = passage.names.declaration(index)
        is_variable = declaration is not None and tokens[declaration.type.stop - 1].text == "dim3"
        follower = text_at(tokens, index + 1)
        if token.text == "return" and follower == "(" and _returns_dim3(passage.item):
            yield range(index + 1, closer(tokens, index + 1) + 1)
        elif (is_variable or token.text == "dim3") and follower in ("(", "{"):
            yield range(index + 2, closer(tokens, index + 1))
        elif is_variable and follower == "=" and text_at(tokens, index + 2) == "(":
            end = closer(tokens, index + 2) + 1
            if text_at(tokens, end) in (";", ","):
                yield range(index + 2, end)


def _returns_dim3(function: Item | None) -> bool:
    return function is not None and text_at(function.tokens, function.parameters - 2) == "dim3"


@rule("missing-launch")
def missing_launch(script: Script, passage: Passage) -> Iterator[Finding]:
    """A kernel is not called like a function. `<<<blocks, threads>>>` says how many threads run it.

    Setup:
        x = np.zeros(32, np.int32)
    Wrong:
        %%cuda_launch
        __global__ void fill(int* x) { x[threadIdx.x] = 1; }
        fill(x);
    Right:
        %%cuda_launch
        __global__ void fill(int* x) { x[threadIdx.x] = 1; }
        fill<<<1, 32>>>(x);
    """
    tokens = passage.tokens
    for index, token in enumerate(tokens):
        is_member = text_at(tokens, index - 1) in (".", "->")
        if token.text not in script.kernel_names or is_member or passage.names.declaration(index):
            continue
        after = (angle_closer(tokens, index + 1) or index) + 1 if text_at(tokens, index + 1) == "<" else index + 1
        kernel, follower = spell(tokens[index:after]), text_at(tokens, after)
        inside = spell(tokens[after + 1 : closer(tokens, after)])
        if (
            follower == "("
            and after > index + 1
            and not any(each.is_template for each in script.scope.kernels(token.text))
        ):
            kernel, launch = token.text, f"<<<{spell(tokens[index + 2 : after - 1])}>>>({inside})"
            problem = "is launched with one angle bracket, not three"
        elif follower == "(":
            is_as_in_cupy = re.search(r", ?\([^()]*\)$", inside)  # k(grid, block, (x, n))
            problem, launch = "is called without <<<>>>", f"<<<blocks, threads>>>({'...' if is_as_in_cupy else inside})"
        elif follower == "[" and text_at(tokens, closer(tokens, after) + 1) == "(":
            problem, launch = "is launched with [], as in Numba", f"<<<{inside}>>>(...)"
        elif follower == "<<":
            problem, launch = "is launched with two angle brackets, not three", "<<<blocks, threads>>>(...)"
        else:
            continue
        yield Finding(
            f"the kernel {kernel} {problem}", f"write {kernel}{launch}", passage.quoter.span(range(index, after))
        )


@rule("unknown-kernel")
def unknown_kernel(problem: str, remedy: str, span: Span | None) -> Iterator[Finding]:
    """A launch names a `__global__` function of its own cell or, if that cell defines none, of an earlier one.

    Setup:
        x = np.zeros(32, np.int32)
    Wrong:
        %%cuda_launch
        __global__ void fill(int* x) { x[threadIdx.x] = 1; }
        fil<<<1, 32>>>(x);
    Right:
        %%cuda_launch
        __global__ void fill(int* x) { x[threadIdx.x] = 1; }
        fill<<<1, 32>>>(x);
    """
    yield Finding(problem, remedy, span)


def no_such_kernel(name: str, known: Sequence[str], span: Span | None = None) -> list[Diagnostic]:
    advice = phrases.did_you_mean(name, known, f"run the %%cuda_launch cell that defines {name} first")
    return unknown_kernel(f"there is no kernel named {name}", advice, span)


def _unknown_kernels(script: Script, remembered: Sequence[str]) -> Iterator[Diagnostic]:
    statements, scope = script.statements, script.scope
    for launch in {launch.name: launch for launch in reversed(statements.launches)}.values():
        name, span = launch.name, statements.quoter.span(launch.kernel)
        if scope.kernels(name) or launch.kernel.start not in statements.names.free:
            continue
        definitions = [item for item in scope.definitions if name in item.words]
        if any(item.kind == "function" and name in item.names for item in definitions):
            yield from unknown_kernel(
                f"{name} is launched, but it is not a kernel", f"declare it as __global__ void {name}(...)", span
            )
        elif any(("__global__" in item.words and not item.is_kernel) or name in item.names for item in definitions):
            continue  # its definition is malformed, or it is a pointer
        elif name in remembered and not scope.cell.kernels:
            yield from unknown_kernel(
                f"the cell that defined {name} no longer does: a header or a macro has changed since",
                "run that cell again",
                span,
            )
        elif name in remembered:
            yield from unknown_kernel(
                f"{name} is a kernel of an earlier cell, but a cell that defines kernels launches only its own",
                f"launch {name} from a cell with statements only, or share it through a header beside the notebook",
                span,
            )
        elif any(part.cell.has_large_headers for part in scope.parts):
            continue  # it may be the library's
        elif not any(closer(item.tokens, item.body) == len(item.tokens) for item in definitions if item.body):
            yield from no_such_kernel(name, [*script.kernel_names, *remembered], span)


def sizeof_pointer(script: Script, bindings: Sequence[Binding]) -> list[Diagnostic]:
    """Warnings for `sizeof` an array of the notebook, and for a copy or a set that counts `sizeof` its own pointer."""
    tokens, arrays = script.statements.tokens, {each.name for each in bindings if each.kind == "array"}
    found = [each for passage in script.passages for each in _counts_of_pointers(passage)]
    for index in script.variable_uses:
        name = tokens[index].text
        if name in arrays and spell(tokens[max(index - 2, 0) : index + 2]).replace(" ", "") == f"sizeof({name})":
            arrays.remove(name)
            remedy = f"write {name}.nbytes for its bytes, or {name}.size for its elements"
            found += byte_counts.sizeof_pointer(
                name, remedy, script.statements.quoter.span(range(index - 2, index + 2))
            )
    return found


def lost_results(script: Script, bindings: Sequence[Binding]) -> list[Diagnostic]:
    """Warnings for calls that store into the statements' copy of a variable, as if it were the notebook's own."""
    tokens, kinds = script.statements.tokens, {each.name: each.kind for each in bindings}
    found = []
    for index, token in enumerate(tokens):
        arguments = call_arguments(tokens, index) if token.text.startswith(("cudaMemcpy", "cudaMalloc")) else []
        if not (arguments and arguments[0] and (at := arguments[0][-1]) in script.variable_uses):
            continue
        name = tokens[at].text
        uses = sum(tokens[each].text == name for each in script.variable_uses if not _is_in_sizeof(tokens, each))
        is_allocation = token.text.startswith("cudaMalloc")
        is_lost = kinds.get(name) == "array" if is_allocation else kinds.get(name) == "number" and uses == 1
        if is_lost and text_at(tokens, at - 1) == "&":
            found += _stored_in_copy(token.text, name, script.statements.quoter.span(arguments[0]), is_allocation)
    return found


def _is_in_sizeof(tokens: Tokens, index: int) -> bool:
    return "sizeof" in (text_at(tokens, index - 1), text_at(tokens, index - 2))


@also("result-not-copied", "warning")
def _stored_in_copy(call: str, name: str, span: Span | None, is_allocation: bool) -> Iterator[Finding]:
    if is_allocation:
        problem = f"{call} points {name} to new memory, so the notebook's array {name} is neither read nor written"
        remedy = "leave the call out: kernels can use an array of the notebook as it is; or declare another pointer"
    else:
        problem = (
            f"{call} writes the statements' copy of {name}, which nothing reads; the notebook's {name} stays as it is"
        )
        remedy = f"make {name} an array of one element, as in np.zeros(1, np.float32), and pass it without the &"
    yield Finding(problem, remedy, span)


def _counts_of_pointers(passage: Passage) -> Iterator[Diagnostic]:
    tokens = passage.tokens
    for index, token in enumerate(tokens):
        is_counted = token.text.removesuffix("Async") in ("cudaMemcpy", "cudaMemset")
        arguments = call_arguments(tokens, index) if is_counted else []
        for end in (each.start for each in arguments[:2] if len(each) == 1 and len(arguments) > 2):
            name, declaration = tokens[end].text, passage.names.declaration(end)
            at = declaration.at if declaration else -1
            is_pointer = text_at(tokens, at - 1) == "*" and text_at(tokens, at + 1) != "["
            count = [tokens[each].text for each in arguments[2] if tokens[each].text not in ("(", ")")]
            if is_pointer and count == ["sizeof", name]:
                remedy = f"write the number of elements times sizeof(*{name})"
                yield from byte_counts.sizeof_pointer(name, remedy, passage.quoter.span(arguments[2]))
