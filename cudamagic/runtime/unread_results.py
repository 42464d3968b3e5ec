"""A kernel's result that stays in device memory, while host code goes on as if it had it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from cudamagic.compiler.text import code_only
from cudamagic.diagnostics import Diagnostic, Finding, Span, rule
from cudamagic.model.source import Source
from cudamagic.runtime.allocations import Allocation
from cudamagic.runtime.ordering.operations import End, KernelRun, Memory, Operation, Transfer

_MOST_LAUNCHES = 8  # the latest, from different lines
_PRINTS = r"printf|cout"
_EXAMINES = rf"{_PRINTS}|\b(if|assert|return)\b|\+="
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

    def issued(self, operation: Operation) -> None:
        if isinstance(operation, KernelRun):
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
        twins = {
            stem,
            f"h_{stem}",
            f"host_{stem}",
            f"{stem}_h",
            f"{stem}_host",
            _name_in(upload.text if upload else ""),
        }
        twins -= {"", output.name, *launched.fetched_into}
        source = next((each for each in sources if run.span and each.name == run.span.file), None)
        for span, statement, is_near in _statements_after(run.span, source) if source and run.span else ():
            if not re.search(_EXAMINES if is_near and not is_timed else _PRINTS, statement) or "cuda" in statement:
                continue
            names = [each for each in re.findall(r"\w+", statement) if each in twins and is_near]
            if is_alone:
                names += [each for each in re.findall(r"(\w+)\s*\[", statement) if each != "argv"]
            if names:
                return result_not_copied(run, output, names[0], span)
        return []


def _name_in(pointer: str) -> str:
    """`h`, of `&h`, `(void*)h` or `h.data()`."""
    name = re.search(r"\w+", re.sub(r"^\([^()]*\*\s*\)", "", pointer))
    return name[0] if name else ""


def _statements_after(span: Span, source: Source) -> Iterator[tuple[Span, str, bool]]:
    """Each with its line, and whether it is in the same function as `span`."""
    code = code_only(source.text)
    start = sum(len(line) + 1 for line in code.split("\n")[: span.line - source.first_line]) + (span.column or 1) - 1
    depth, is_near = code.count("{", 0, start) - code.count("}", 0, start), True
    for index, statement in enumerate(re.compile(r"\s*([^;{}]*)([;{}])").finditer(code, start)):
        if index:
            line = source.first_line + code.count("\n", 0, statement.start(1))
            yield Span(line, file=source.name), statement[1], is_near
        depth += {"{": 1, "}": -1}.get(statement[2], 0)
        is_near &= depth > 0 or statement[2] != "}"


@rule("result-not-copied", "warning")
def result_not_copied(run: KernelRun, output: Allocation, host: str, use: Span | None) -> Iterator[Finding]:
    """A kernel writes memory from `cudaMalloc`, nothing ever reads that, and host code goes on to use its own array.

    The two arrays are separate: only `cudaMemcpy` with `cudaMemcpyDeviceToHost` brings a result back. A program that
    only times its kernels gets no warning.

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
        (replace(use, label=f"{host} is used here"),) if use else (),
    )
