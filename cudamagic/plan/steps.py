"""Turns the entries of the log into steps."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from cudamagic.diagnostics import CudaMagicError, Diagnostic, Finding, Span, rule
from cudamagic.model.build import Kernel
from cudamagic.model.job import Print, Step
from cudamagic.model.launch import MAX_DYNAMIC_SHARED, NON_PORTABLE_CLUSTERS, Configuration, Site, Written
from cudamagic.plan import copies, log
from cudamagic.plan.arguments import Parameters
from cudamagic.plan.recording import Recording
from cudamagic.plan.targets import Targets
from cudamagic.plan.translation import Translation

VALUE_NAME = re.compile(r"(?<![\w.])(?:len\(\w+\)|[^\W\d]\w*(?:\.\w+(?:\[\d\])?)?)")


@rule("statements-failed")
def statements_failed(problem: str, span: Span | None = None, remedy: str = "") -> Iterator[Finding]:
    """The statements themselves went wrong while they were planned, so no kernel ran.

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


def _prints(text: str) -> list[Print]:
    return [Print(part, bool(index % 2)) for index, part in enumerate(text.split(log.STDERR_MARK)) if part]


class Decoder:
    def __init__(
        self,
        translation: Translation,
        targets: Targets,
        namespace: Mapping[str, Any],
        known: Mapping[str, object],
        cooperative: bool,
    ) -> None:
        self._translation, self._targets, self._namespace = translation, targets, namespace
        self._known, self._cooperative = known, cooperative
        self._copies = copies.Copies(targets)
        self._sites: dict[tuple[int, int], tuple[Site, Parameters]] = {}
        self._configurations: dict[log.Launched, tuple[Configuration, Parameters]] = {}
        self._attributes: dict[tuple[int, int], int] = {}

    def steps(self, recording: Recording) -> tuple[Step, ...]:
        unmarked, *texts = recording.printed.split(log.PRINT_MARK)
        printed = iter(texts)
        steps: list[Step] = [*_prints(unmarked)]
        latest = None
        for logged in recording.entries:
            if logged is latest:  # a launch that is repeated as it stands
                steps.append(steps[-1])
                continue
            entry, data = latest = logged
            if isinstance(entry, log.Launched):
                configuration, parameters = self._configurations.get(entry) or self._configure(entry)
                steps.append(parameters.launch(configuration, data))
            elif entry.kind == log.Kind.PRINT:
                steps += _prints(next(printed, ""))
            elif entry.kind == log.Kind.ATTRIBUTE:
                self._set_attribute(entry.destination, entry.source, entry.value - (entry.value >> 63 << 64))
            elif entry.kind == log.Kind.VARIABLE:
                self._copies.add_variable(entry.destination, self._translation.bindings[entry.site])
            elif entry.size:
                steps.append(self._copies.step(entry, data, self._translation.calls[entry.site - 1]))
        return tuple(steps)

    @property
    def warnings(self) -> list[Diagnostic]:
        """About the steps so far."""
        return [each for found in self._copies.warnings.values() for each in found]

    def misfits(self, recording: Recording) -> list[Diagnostic]:
        """A site in a template may launch several kernels, and then its extremes are not any one's."""
        kernels = Counter(number for number, _ in self._sites)
        single = (parameters for (number, _), (_, parameters) in self._sites.items() if kernels[number] == 1)
        return [found for parameters in single for found in parameters.misfits(recording.extremes)]

    def _set_attribute(self, kernel: int, attribute: int, value: int) -> None:
        if self._attributes.get((kernel, attribute)) != value:
            self._attributes[kernel, attribute] = value
            self._configurations.clear()

    def _configure(self, entry: log.Launched) -> tuple[Configuration, Parameters]:
        kernel = self._targets.kernels.get(entry.kernel)
        if kernel is None:
            span = self._translation.launches[entry.site - 1].site.span if entry.site else None
            remedy = "a kernel that is only declared needs its body too, and a pointer to one must be set"
            raise CudaMagicError(statements_failed("what is launched here is no kernel of this cell", span, remedy))
        key = (entry.site, entry.kernel)
        if key not in self._sites:
            self._sites[key] = self._site(entry.site, kernel)
        site, parameters = self._sites[key]
        configuration = Configuration(
            kernel,
            entry.grid,
            entry.block,
            entry.shared,
            cooperative=self._cooperative,
            shared_limit=self._attributes.get((entry.kernel, MAX_DYNAMIC_SHARED)),
            site=site,
            large_clusters=bool(self._attributes.get((entry.kernel, NON_PORTABLE_CLUSTERS))),
        )
        self._configurations[entry] = configuration, parameters
        return configuration, parameters

    def _site(self, number: int, kernel: Kernel) -> tuple[Site, Parameters]:
        if not number:
            site = Site("statement", kernel=Written(kernel.name))
            return site, Parameters(kernel, site, (), self._targets, self._namespace)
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
