"""Turns the entries of the log into steps."""

import itertools
import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from cudamagic.diagnostics import CudaMagicError, Diagnostic, Finding, Span, rule
from cudamagic.frontends.statements import log
from cudamagic.frontends.statements.arguments import Parameters
from cudamagic.frontends.statements.rewriting import NO_SITE, Argument
from cudamagic.frontends.statements.step_backend import StepBackend
from cudamagic.frontends.statements.targets import Targets
from cudamagic.frontends.statements.translation import Translation
from cudamagic.model.build import Kernel
from cudamagic.model.ctype import Pointer, Scalar
from cudamagic.model.job import Print
from cudamagic.model.launch import Configuration, Launch, Site, Written
from cudamagic.runtime.call_rules import failed_call
from cudamagic.runtime.calls import LEGACY_STREAM, NODE_STREAM, PER_THREAD_STREAM, CallFailedError
from cudamagic.runtime.streams import OWN_HANDLES

VALUE_NAME = re.compile(r"(?<![\w.])(?:len\(\w+\)|[^\W\d]\w*(?:\.\w+(?:\[\d\])?)?)")
_WHAT, _DATA = operator.itemgetter(0), operator.itemgetter(1)  # of a `log.Entry`


@rule("statements-failed")
def statements_failed(problem: str, span: Span | None = None, remedy: str = "") -> Iterator[Finding]:
    """The statements themselves went wrong.

    They called `exit` with a status other than 0, failed an `assert`, or strayed outside one of their own variables.

    Setup:
        x, n = np.zeros(32, np.int32), 32
    Wrong:
        %%cuda_launch
        __global__ void fill(int* x) { x[threadIdx.x] = 1; }
        if (n % 64 != 0) exit(1);
        fill<<<1, n>>>(x);
    Right:
        %%cuda_launch
        __global__ void fill(int* x) { x[threadIdx.x] = 1; }
        if (n % 32 != 0) exit(1);
        fill<<<1, n>>>(x);
    """
    yield Finding(problem, remedy, span)


def prints(text: str) -> list[Print]:
    return [Print(part, bool(index % 2)) for index, part in enumerate(text.split(log.STDERR_MARK)) if part]


class Decoder:
    def __init__(
        self,
        translation: Translation,
        targets: Targets,
        namespace: Mapping[str, Any],
        known: Mapping[str, object],
        cooperative: bool,
        backend: StepBackend,
        launch: Callable[[Launch, int], None],
    ) -> None:
        """`launch` hands one to the session, with its stream."""
        self._translation, self._targets, self._namespace = translation, targets, namespace
        self._known, self._cooperative = known, cooperative
        self._backend, self._submit = backend, launch
        self._extremes: bytes | None = None  # as they were when last found to fit
        self._sites: dict[tuple[int, int], tuple[Site, Parameters]] = {}
        self._by_site: dict[int, Parameters | None] = {}  # None for a site that launches several kernels
        self._configurations: dict[log.Launched, tuple[Configuration, Parameters]] = {}

    def decode(self, entries: Sequence[log.Entry], printed: str) -> None:
        """Hands the launches and the prints to the backend. A call is left to the runtime's session."""
        backend, steps, remaining = self._backend, self._backend.steps, iter(printed.split(log.PRINT_MARK))
        if unmarked := next(remaining):
            steps += prints(unmarked)
        for entry, alike in itertools.groupby(entries, _WHAT):
            if type(entry) is log.Launched:
                configuration, parameters = self.configured(entry)
                launches = parameters.launches(configuration, [*map(_DATA, alike)])
                if backend.is_plain and not entry.stream:
                    steps += launches
                else:
                    for launch in launches:
                        self._launch(launch, entry.stream)
            elif entry.name:  # a call
                continue
            elif entry.kind == log.Kind.PRINT:
                steps += [step for _ in alike for step in prints(next(remaining, ""))]
            elif entry.kind == log.Kind.VARIABLE:
                backend.copy_checks.add_variable(entry.address, self._translation.bindings[entry.site])

    def misfits(self, extremes: bytes) -> list[Diagnostic]:
        """A site in a template may launch several kernels, and then its extremes are not any one's."""
        if extremes == self._extremes:
            return []
        self._extremes, slots, found = extremes, list(log.EXTREMES.iter_unpack(extremes)), []
        for parameters in self._by_site.values():
            found += parameters.misfits(slots) if parameters else []
        return found

    def configured(self, entry: log.Launched) -> tuple[Configuration, Parameters]:
        return self._configurations.get(entry) or self._configure(entry)

    def forget_configurations(self) -> None:
        """A kernel's attributes have changed."""
        self._configurations.clear()

    def _launch(self, launch: Launch, stream: int) -> None:
        """A stream of CuPy or PyTorch counts as the default one, since the cell waits for the work on its arrays."""
        is_own = stream in (NODE_STREAM, PER_THREAD_STREAM) or stream in OWN_HANDLES
        try:
            self._submit(launch, stream if is_own else LEGACY_STREAM)
        except CallFailedError as error:
            name, span = f"the launch of {launch.configuration.kernel.name}", launch.configuration.site.span
            raise CudaMagicError(failed_call(name, error, span)) from None

    def _configure(self, entry: log.Launched) -> tuple[Configuration, Parameters]:
        kernel = self._targets.kernels.get(entry.kernel)
        if kernel is None:
            span = self._translation.launches[entry.site - 1].site.span if entry.site > 0 else None
            remedy = "a kernel that is only declared needs its body too, and a pointer to one must be set"
            raise CudaMagicError(statements_failed("what is launched here is no kernel of this cell", span, remedy))
        key = (entry.site, entry.kernel)
        if key not in self._sites:
            self._sites[key], self._extremes = self._site(entry.site, kernel), None
            self._by_site[entry.site] = None if entry.site in self._by_site else self._sites[key][1]
        site, parameters = self._sites[key]
        function = self._targets.modules.function(entry.kernel)
        sizes = entry.grid, entry.block, entry.shared, entry.cluster
        configuration = function.configured(*sizes, site, cooperative=self._cooperative or entry.cooperative)
        self._configurations[entry] = configuration, parameters
        return configuration, parameters

    def _site(self, number: int, kernel: Kernel) -> tuple[Site, Parameters]:
        if number <= 0:
            call = self._translation.calls[-number - 1] if number else NO_SITE
            site = Site("statement", call.span, Written(kernel.name))
            is_untyped = number and call.name != "cudaLaunchKernelEx"  # C++ checks nothing in an array of void*
            to_numbers = (
                isinstance(each.type, Pointer) and isinstance(each.type.target, Scalar) for each in kernel.parameters
            )
            modes = [Argument("array" if is_untyped and each else "plain") for each in to_numbers]
            return site, Parameters(kernel, site, modes, self._targets, self._namespace)
        launch = self._translation.launches[number - 1]
        site = launch.site
        if launch.passage.item is None:
            grid, block, shared, *arguments = map(
                self._with_values, (site.grid, site.block, site.shared, *site.arguments)
            )
            site = replace(site, grid=grid, block=block, shared=shared, arguments=tuple(arguments))
        return site, Parameters(kernel, site, launch.arguments, self._targets, self._namespace)

    def _with_values(self, written: Written) -> Written:
        names = VALUE_NAME.findall(f"{written.text} {written.definition}")
        values = {name: self._known[name] for name in names if name in self._known} | dict(written.values)
        return replace(written, values=tuple(values.items())) if values else written
