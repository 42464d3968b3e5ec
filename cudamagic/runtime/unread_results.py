"""A kernel's result that stays in device memory, while host code goes on as if it had it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from cudamagic.compiler.text import code_only
from cudamagic.diagnostics import Diagnostic, Finding, Span, labelled, rule
from cudamagic.model.source import Source
from cudamagic.runtime.allocations import Allocation
from cudamagic.runtime.ordering.operations import End, KernelRun, Memory, Operation, Transfer

_MOST_LAUNCHES = 8  # the latest, from different lines
_PRINTS = r"printf|cout"
_PARENTHESES = r"\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)"
_FOR = re.compile(rf"\bfor\s*{_PARENTHESES}")
_STATEMENT = re.compile(r"\s*([^;{}]*)([;{}])")
_USE = re.compile(rf"if\s*{_PARENTHESES}|((std::)?({_PRINTS})|assert\b|return\b|\w+\s*(\+=|=\s*\w*max)).*", re.DOTALL)
_HOST_NAMES = ("{}", "h_{}", "host_{}", "{}_h", "{}_host")
_DEVICE_AFFIX = re.compile(r"^(d|dev|device|gpu)_|_(d|dev|device|gpu)$")


@dataclass
class _Launched:
    run: KernelRun
    used_since: set[Memory] = field(default_factory=set)
    fetched_into: set[str] = field(default_factory=set)  # the host's names in later copies from the device


class UnreadResults:
    def __init__(self) -> None:
        self._launches: dict[object, _Launched] = {}
        self._uploads: dict[Memory, End] = {}  # the source of the latest copy from the host
        self._not_results = {"argv"}  # and the names of managed memory

    def allocated(self, name: str) -> None:
        self._not_results.add(name)

    def issued(self, operation: Operation) -> None:
        if isinstance(operation, KernelRun):
            if operation.facts.fetches:
                self.forget()
            self._launches.pop(operation.launch.configuration, None)
            for earlier in self._launches.values():
                earlier.used_since.update(operation.may_write)
            self._launches[operation.launch.configuration] = _Launched(operation)
            if len(self._launches) > _MOST_LAUNCHES:
                del self._launches[next(iter(self._launches))]
        elif isinstance(operation, Transfer) and (source := operation.source):
            if source.memory is None or (source.allocation and source.allocation.kind != "device"):
                self._uploads[operation.destination.memory or ""] = source
            for earlier in self._launches.values() if source.allocation else ():
                earlier.used_since.add(source.memory or "")
                if source.allocation and source.allocation.kind == "device":
                    earlier.fetched_into.add(_name_in(operation.destination.text))
        elif not isinstance(operation, Transfer):  # a library's work
            for earlier in self._launches.values():
                earlier.used_since.update(operation.may_write)

    def forget(self) -> None:
        self._launches.clear()

    def findings(self, sources: Sequence[Source], *, is_timed: bool) -> list[Diagnostic]:
        for launched in reversed(self._launches.values()):
            run = launched.run
            given = [each for each, may_write in run.may_write.items() if may_write and each not in launched.used_since]
            if not given or run.facts.makes_calls or any(each.space == "global" for each in run.facts.variables):
                continue
            outputs = [each for each in given if isinstance(each, Allocation) and each.kind == "device"]
            if outputs and run.outputs and run.outputs <= set(outputs):
                for output in (each for each in outputs if each in run.outputs):
                    if found := self._judge(launched, output, sources, is_timed=is_timed):
                        return found
        return []

    def _judge(
        self, launched: _Launched, output: Allocation, sources: Sequence[Source], *, is_timed: bool
    ) -> list[Diagnostic]:
        """Code that only times a kernel needs no result, so there must be a sign that the host expects one."""
        run, upload = launched.run, self._uploads.get(output)
        is_alone = not (is_timed or launched.fetched_into) and launched is next(reversed(self._launches.values()))
        if upload and upload.allocation and upload.allocation.kind == "notebook" and is_alone:
            return result_not_copied(run, output, str(upload.allocation), None)
        stem = _DEVICE_AFFIX.sub("", output.name)
        twins = {form.format(stem) for form in _HOST_NAMES} | {_name_in(upload.text if upload else "")}
        twins -= {"", output.name, *launched.fetched_into}
        source = next((each for each in sources if run.span and each.name == run.span.file), None)
        if not (source and run.span):
            return []
        code = _FOR.sub(lambda header: re.sub(r"[^\n]", " ", header[0]), code_only(source.text))
        lines = code.split("\n")[: run.span.line - source.first_line]
        start = sum(len(line) + 1 for line in lines) + (run.span.column or 1) - 1
        for offset, statement in _certain_uses(code, start):
            if "cuda" in statement or (is_timed and not re.search(_PRINTS, statement)):
                continue
            names = [each for each in re.findall(r"\w+", statement) if each in twins]
            names += re.findall(r"(\w+)\s*\[", statement) if is_alone else []
            if names := [each for each in names if each not in self._not_results]:
                use = Span(source.first_line + code.count("\n", 0, offset), file=source.name)
                return result_not_copied(run, output, names[0], use)
        for name in twins.intersection(_output_parameters(code, start)) if is_alone else ():
            return result_not_copied(run, output, name, None)
        return []


def _name_in(pointer: str) -> str:
    """`h`, of `&h`, `(void*)h` or `h.data()`."""
    name = re.search(r"\w+", re.sub(r"^\([^()]*\*\s*\)", "", pointer))
    return name[0] if name else ""


def _certain_uses(code: str, start: int) -> Iterator[tuple[int, str]]:
    """What prints, tests or sums values after the statement at `start`, in its function and under no further `if`."""
    depth = code.count("{", 0, start) - code.count("}", 0, start)
    conditional: list[bool] = []  # for each block that has been opened since
    for index, statement in enumerate(_STATEMENT.finditer(code, start)):
        if index and not any(conditional):
            if use := _USE.match(statement[1]):
                yield statement.start(1), use[0]
            if re.match(r"return\b|exit\b", statement[1]):
                return
        if statement[2] == "{":
            conditional.append(bool(statement[1]))
        elif statement[2] == "}" and conditional:
            conditional.pop()
        elif statement[2] == "}" and not (depth := depth - 1):
            return


def _output_parameters(code: str, start: int) -> list[str]:
    """The pointers that are not const among the parameters of the function that `start` is in."""
    headers = re.findall(r"^\w[^\n;(){}]*\(([^(){};]*)\)\s*\{", code[:start], re.MULTILINE)
    is_inside = headers and code.count("{", 0, start) > code.count("}", 0, start)
    parameters = headers[-1].split(",") if is_inside else []
    return [re.findall(r"\w+", each)[-1] for each in parameters if re.search(r"\w\s*\*", each) and "const" not in each]


@rule("result-not-copied", "warning")
def result_not_copied(run: KernelRun, output: Allocation, host: str, use: Span | None) -> Iterator[Finding]:
    """A kernel writes memory from `cudaMalloc`, nothing ever reads that, and host code goes on to use its own array.

    The two arrays are separate: only `cudaMemcpy` with `cudaMemcpyDeviceToHost` brings a result back. A program that
    only times its kernels gets no warning.

    In statements, a copy into a number of the notebook is lost too, and so is a kernel's result in an array of the
    notebook whose name was given to `cudaMalloc`.

    Wrong:
        %%cuda_launch
        __global__ void square(int* x) { x[threadIdx.x] = threadIdx.x * threadIdx.x; }
        int h[32] = {}, *d;
        cudaMalloc(&d, sizeof h);
        square<<<1, 32>>>(d);
        printf("%d\\n", h[5]);
    Right:
        %%cuda_launch
        __global__ void square(int* x) { x[threadIdx.x] = threadIdx.x * threadIdx.x; }
        int h[32] = {}, *d;
        cudaMalloc(&d, sizeof h);
        square<<<1, 32>>>(d);
        cudaMemcpy(h, d, sizeof h, cudaMemcpyDeviceToHost);
        printf("%d\\n", h[5]);
    """
    yield Finding(
        f"{run.name} writes its result to {output}, on the device, but nothing copies it back, so {host} never gets it",
        f"after the launch, call cudaMemcpy({host}, {output.name or 'the array'}, {output.nbytes}, "
        f"cudaMemcpyDeviceToHost);\nif {host} is no pointer, pass &{host}, or {host}.data() for a vector",
        run.span,
        labelled(use, f"{host} is used here"),
    )
