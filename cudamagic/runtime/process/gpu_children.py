"""Holds the launches that kernels made on a GPU to the launch rules, and says which thread made a grid that failed."""

from collections.abc import Iterator, Sequence

from cudamagic.backends.cpu.child_grids import with_parent
from cudamagic.backends.cpu.device_runtime import Caller
from cudamagic.backends.gpu.child_launch_log import LOG_VARIABLE, MOST_PENDING, NO_BUFFER, ChildLaunch, read_log
from cudamagic.backends.gpu.engine import GpuEngine
from cudamagic.backends.gpu.monitor import Monitor
from cudamagic.backends.gpu.user_lines import users_lines
from cudamagic.checks.launch import check_configuration
from cudamagic.diagnostics import Diagnostic, Finding, Span, also, errors
from cudamagic.model.job import Job
from cudamagic.model.launch import Configuration, Dim3, Launch, Site
from cudamagic.ptx import parse
from cudamagic.ptx.analysis.calls import reached


class GpuChildren:
    """Its methods are for when the engine's work has ended."""

    def __init__(self, job: Job, engine: GpuEngine, monitor: Monitor) -> None:
        self.total = 0  # of the launches that kernels had made at the latest look
        self._job, self._engine, self._monitor = job, engine, monitor
        self._kernels = {each.symbol: each for each in job.build.kernels}
        self._origins: dict[Configuration, tuple[Configuration, Caller]] = {}

    def failure(self, roots: Sequence[Launch]) -> list[Diagnostic]:
        """Why the device runtime refused a launch, if it did. `roots` are the host's launches."""
        log = read_log(self._job.build.ptx, self._read)
        self.total = log.total
        if not log.status:
            return []
        children = self._configured(log.launches, roots)
        for child in children:
            if found := errors(check_configuration(child, self._job.device)):
                return [with_parent(each, *self._origins[child], "that call was made") for each in found]
        parents = " or ".join(dict.fromkeys(self._origins[each][0].kernel.name for each in children))
        spans = {each.site.span for each in children}
        return _launch_refused(parents or "a kernel", log.status, spans.pop() if len(spans) == 1 else None)

    def launches(self, roots: Sequence[Launch]) -> list[Launch]:
        """One for each shape that kernels have launched. The log has no arguments, so all their bits are set."""
        children = self._configured(read_log(self._job.build.ptx, self._read, always=True).launches, roots)
        return [Launch(each, b"\xff" * each.kernel.parameter_bytes) for each in children]

    def with_parent(self, found: Diagnostic, launch: Launch) -> Diagnostic:
        """For an error of `launch`, which may be one of `launches`."""
        if origin := self._origins.get(launch.configuration):
            deed = f"{launch.configuration.kernel.name} was launched with that shape"
            return with_parent(found, *origin, deed)
        return found

    def _configured(self, logged: Sequence[ChildLaunch], roots: Sequence[Launch]) -> list[Configuration]:
        """Also notes the origin of each. Of the kernels that have its line, the parent is one that had that shape."""
        module, found = parse(self._job.build.ptx), []
        shapes = {(each.symbol, each.grid, each.block) for each in logged}
        shapes |= {(each.kernel.symbol, each.grid, each.block) for each in {launch[0] for launch in roots}}
        calls = {
            (symbol, each.location[:3]): each
            for symbol in self._kernels
            for function in reached(module, module.functions[symbol])
            for each in (function.instructions if function.defined else ())
            if each.opcode == "call" and each.location
        }
        for each in logged:
            parents = [symbol for symbol in self._kernels if (symbol, each.location) in calls] or [*self._kernels]
            parent = max(parents, key=lambda symbol: (symbol, each.parent_grid, each.parent_block) in shapes)
            call = calls.get((parent, each.location))
            span = next(iter(users_lines(module, parent, call)), None) if call else None
            child = Configuration(
                self._kernels[each.symbol], each.grid, each.block, each.shared, site=Site("program", span)
            )
            caller = Caller(
                _linear(each.block_index, each.parent_grid), _linear(each.thread_index, each.parent_block), span
            )
            self._origins[child] = Configuration(self._kernels[parent], each.parent_grid, each.parent_block), caller
            found.append(child)
        return found

    def _read(self, offset: int, nbytes: int) -> bytes:
        return self._monitor.read(self._engine.symbol(LOG_VARIABLE) + offset, nbytes)


def _linear(index: Dim3, sizes: Dim3) -> int:
    return int(index.x + sizes.x * (index.y + sizes.y * index.z))


@also("launch-in-kernel")
def _launch_refused(parent: str, status: int, span: Span | None) -> Iterator[Finding]:
    if status == NO_BUFFER:
        message = f"{parent} launched more grids than the GPU can hold at once, which is {MOST_PENDING:,}"
        yield Finding(message, "launch fewer and larger grids, such as one for each block and not each thread", span)
    else:
        help = "check its stream; --device cpu says what is wrong with a launch"
        yield Finding(f"the GPU refused a launch that {parent} made (CUDA error {status})", help, span)
