"""A traced thread and its steps in words, for the card, the terminal and the stepper alike."""

from collections.abc import Sequence

from cudamagic.display import wording
from cudamagic.display.element_sets import runs
from cudamagic.display.excerpts import printable, source_line
from cudamagic.model.launch import Dim3
from cudamagic.model.report import Report
from cudamagic.model.traces import Access, Trace, TraceStep

REPLAYED = "The GPU made the results; this is from a replay on the CPU engine, whose last bits can differ."
_MOST_OF_A_KIND = 8


def thread_name(report: Report, kernel: str, block: Dim3, thread: Dim3) -> str:
    """Such as "thread (2, 3) of block (1, 0)", with as many axes as the kernel's launches use."""
    shapes = {(each.grid, each.block) for each in report.launches if each.kernel == kernel}

    def position(index: Dim3, sizes: list[Dim3]) -> str:
        rank = max((len(each.axes) for each in sizes), default=3)
        return str(index.x if rank == 1 else index[:rank])

    grids, blocks = [grid for grid, _ in shapes], [size for _, size in shapes]
    return f"thread {position(thread, blocks)} of block {position(block, grids)}"


def title(report: Report, trace: Trace) -> str:
    name = thread_name(report, trace.kernel, trace.block, trace.thread)
    return f"Trace of {wording.shorten(trace.kernel, 120)}: {name}, lane {trace.lane} of its warp"


def replay_remark(report: Report) -> str:
    return REPLAYED if report.device and report.device.is_gpu else ""


def code(report: Report, file: str | None, line: int | None) -> str:
    """A line of the source, without its indentation."""
    return wording.shorten(printable(source_line(report, file, line or 0) or "").strip(), 100)


def place(file: str | None, line: int | None, usual_file: str | None) -> str:
    """A line's number, after the name of its file if that is not the usual one."""
    name = (file or "this cell").rpartition("/")[2]
    return "" if line is None else str(line) if file == usual_file else f"{name}:{line}"


def value(number: object) -> str:
    return str(number).lower() if isinstance(number, bool) else wording.number(number)


def accesses(some: Sequence[Access], arrow: str, total: int = 0) -> list[str]:
    """Each as `a[17] -> 0.5`. `total` is their number, if these are only the first."""
    return _first_few([f"{each.element} {arrow} {value(each.value)}" for each in some[:_MOST_OF_A_KIND]], total)


def facts(step: TraceStep) -> list[str]:
    """What the thread read, assigned and wrote, and which way it went."""
    assigned = [f"{name} = {value(number)}" for name, number in step.values.items() if not is_plain(name, number)]
    found = [
        *accesses(step.reads, "->", len(step.reads)),
        *_first_few(assigned[: 2 * _MOST_OF_A_KIND], len(assigned)),
        *accesses(step.writes, "<-", len(step.writes)),
    ]
    if step.condition is not None:
        found.append(f"condition {value(step.condition)}")
    return [*found, "waits for the block"] if step.barrier else found


def is_plain(name: str, number: object) -> bool:
    """Whether it only says that a pointer parameter points at the array which is named after it."""
    return isinstance(number, str) and number == f"&{name}[0]"


def _first_few(shown: list[str], total: int) -> list[str]:
    return [*shown, f"{total - len(shown):,} more"] if total > len(shown) else shown


def lanes(step: TraceStep, trace: Trace) -> str:
    """Nothing if the whole warp took the step."""
    if len(step.lanes) == trace.warp_size:
        return ""
    parts = [_spelt(run) for run in runs(step.lanes)]
    return f"lane {parts[0]} alone" if len(step.lanes) == 1 else f"lanes {', '.join(parts)}"


def _spelt(run: range) -> str:
    if run.step == 1:
        return str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}"
    return ", ".join(map(str, run if len(run) < 5 else (run[0], run[1], "...", run[-1])))
