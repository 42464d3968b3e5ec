"""A program that has been built."""

from collections.abc import Sequence
from dataclasses import dataclass

from cudamagic.checks.job import check_job
from cudamagic.checks.launch import check_configuration
from cudamagic.devices.device import Device
from cudamagic.diagnostics import Diagnostic, errors
from cudamagic.frontends.program.checked_code import CheckedCode
from cudamagic.frontends.program.dependencies import Stamps
from cudamagic.frontends.program.index import Index
from cudamagic.frontends.program.probes.table import Probe
from cudamagic.model.build import Build, Kernel
from cudamagic.model.job import Array, Job
from cudamagic.model.launch import Launch
from cudamagic.model.source import Source

PROGRAM_FILE = "program.so"
BRIDGE_FILE = "libcudamagic_bridge.so"


@dataclass(frozen=True)
class Program:
    library: bytes  # the user's code, `main` included
    bridge: bytes  # what it links in place of the runtime
    runtime: str  # the path of the real one
    builds: tuple[Build, ...]  # one for each file with kernels, in the order in which they register themselves
    sources: tuple[Source, ...]
    index: Index
    probes: tuple[Probe, ...]
    library_calls: tuple[str, ...]  # those that go to NVIDIA's cuBLAS and the like, on a GPU
    diagnostics: tuple[Diagnostic, ...]
    read: Stamps
    checked: CheckedCode | None  # for a GPU, unless `--no-sanitize` was given
    name: str = "./program"  # its `argv[0]`

    def wrote(self, kernel: Kernel) -> bool:
        """Whether it is the user's own."""
        return is_users(kernel, self.sources)

    def check(
        self, build: int, device: Device, launches: Sequence[Launch], arrays: tuple[Array, ...] = ()
    ) -> list[Diagnostic]:
        """A library's launches get only the limits: advice on them is slow to find, and of no use to its caller."""
        own = tuple(launch for launch in launches if self.wrote(launch.configuration.kernel))
        others = dict.fromkeys(each.configuration for each in launches if not self.wrote(each.configuration.kernel))
        found = check_job(Job(self.builds[build], device, arrays, own))
        return found + errors(problem for each in others for problem in check_configuration(each, device))


def is_users(kernel: Kernel, sources: Sequence[Source]) -> bool:
    return kernel.span is None or any(kernel.span.file == source.name for source in sources)
