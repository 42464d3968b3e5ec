"""A Report's launches and outcome in a few words, however many launches there were."""

from dataclasses import dataclass

from cudamagic import phrases
from cudamagic.display import wording
from cudamagic.model.build import Kernel
from cudamagic.model.report import LaunchReport, Report

_MOST_GROUPS = 8


@dataclass
class Group:
    """The launches of one kernel with one configuration."""

    launch: LaunchReport
    kernel: Kernel | None
    engine: str  # the words that follow a time
    count: int = 0
    ran: int = 0
    timed: int = 0  # a GPU times only the first launches of a long run
    seconds: float = 0.0

    @property
    def call(self) -> str:
        launch = self.launch
        shared = f", {launch.shared}" if launch.shared else ""
        name = wording.shorten(launch.kernel, 120)
        return f"{name}<<<{wording.dim3(launch.grid)}, {wording.dim3(launch.block)}{shared}>>>"

    @property
    def timing(self) -> str:
        parts = [f"{self.count:,} launches"] if self.count > 1 else []
        if self.ran < self.count:
            parts.append(f"{self.ran:,} ran" if self.ran else "not run")
        if 0 < self.timed < self.ran:
            parts.append(f"{phrases.duration(self.seconds / self.timed)} each {self.engine} ({self.timed:,} timed)")
        elif self.timed:
            parts.append(f"{phrases.duration(self.seconds)} {self.engine}{' in all' if self.ran > 1 else ''}")
        return ", ".join(parts)

    @property
    def facts(self) -> list[str]:
        launch = self.launch
        facts = [phrases.count(launch.grid.size * launch.block.size, "thread")]
        if occupancy := launch.occupancy:
            facts.append(f"occupancy {occupancy.fraction:.0%}, limited by {occupancy.limited_by}")
        return facts + (resources(self.kernel, launch.shared) if self.kernel else [])


def resources(kernel: Kernel, dynamic_shared: int = 0) -> list[str]:
    facts = [] if kernel.registers is None else [phrases.count(kernel.registers, "register")]
    shared = kernel.static_shared + dynamic_shared
    facts.append(f"{phrases.size(shared) if shared else 'no'} shared memory")
    if kernel.local_bytes:
        facts.append(f"{phrases.size(kernel.local_bytes)} local memory")
    if kernel.spill_bytes:
        facts.append(f"{phrases.size(kernel.spill_bytes)} spilled")
    return facts


def signature(kernel: Kernel) -> str:
    parameters = ", ".join(f"{parameter.type.name} {parameter.name}".rstrip() for parameter in kernel.parameters)
    return wording.shorten(f"{kernel.name}({parameters})", 240)


def groups(report: Report) -> tuple[list[Group], int]:
    """The first few groups of launches, and how many launches they leave out."""
    kernels = {kernel.name: kernel for kernel in report.kernels}
    engine = "of CPU-engine time"
    if report.device and report.device.is_gpu:
        engine = "on the GPU with checks" if report.timed_with_checks else "on the GPU"
    found: dict[tuple[object, ...], Group] = {}
    for launch in report.launches:
        key = launch[:4]
        if key not in found and len(found) < _MOST_GROUPS:
            found[key] = Group(launch, kernels.get(launch.kernel), engine)
        if group := found.get(key):
            group.count += 1
            group.ran += launch.ran
            if launch.seconds is not None:
                group.timed += 1
                group.seconds += launch.seconds
    return list(found.values()), len(report.launches) - sum(group.count for group in found.values())


def has_errors(report: Report) -> bool:
    """Unlike `not report.ok`, also true of an error that `--raises` asked for."""
    return any(diagnostic.severity == "error" for diagnostic in report.diagnostics)


def ran(report: Report) -> bool:
    return any(launch.ran for launch in report.launches)


def _worked(report: Report) -> bool:
    return ran(report) or bool(report.printed) or report.host_code_ran or any(trial.ran for trial in report.tuning)


def status(report: Report) -> str:
    if not report.ok:
        return "Failed"
    if has_errors(report):
        return "Failed as expected"
    if _worked(report) or any(array.state != "unchanged" for array in report.arrays):
        return "Ran"
    return "Checked" if report.launches else "Compiled"


def outcome(report: Report) -> str:
    """What became of the notebook's arrays, where it does not go without saying."""
    if not has_errors(report) and (ran(report) or not report.launches):
        return ""
    clauses = [] if _worked(report) else ["Nothing was run"]
    for state, one, several in (
        ("damaged", "may be partly written", "may be partly written"),
        ("written", "was written", "were written"),
        ("changed", "was changed", "were changed"),
        ("unchanged", "is unchanged", "are unchanged"),
    ):
        if names := [array.name for array in report.arrays if array.state == state]:
            clauses.append(f"{phrases.listed(names)} {one if len(names) == 1 else several}")
    return "; ".join(clauses) + "." if clauses else ""
