"""Tests the indices of arrays with several axes one by one. The bounds checks see only the whole array."""

import ctypes
import functools
import itertools
import math
from collections.abc import Iterator

from cudamagic.backends.cpu.audits.audited_launch import SECONDS, Subject
from cudamagic.backends.cpu.audits.value_bounds import largest
from cudamagic.backends.cpu.codegen.layout import Origin
from cudamagic.backends.cpu.codegen.program import Program
from cudamagic.backends.cpu.codegen.row_checks import Subscript, accesses_through, column_subscript
from cudamagic.backends.cpu.faults.fault_reader import thread_of
from cudamagic.backends.cpu.faults.naming import Target, Thread, line_of
from cudamagic.backends.cpu.faults.stack_variables import local_variable
from cudamagic.backends.cpu.instrumentation.recorders import Recorder
from cudamagic.backends.cpu.preparation import Preparation
from cudamagic.backends.cpu.runtime.records import LOCAL
from cudamagic.backends.cpu.runtime.rows import Overrun
from cudamagic.diagnostics import Diagnostic, Finding, Span, rule
from cudamagic.model.ctype import FixedArray, Pointer
from cudamagic.model.launch import Dim3
from cudamagic.ptx.analysis.definitions import DefUse

PAST_THE_ROW = "index-past-row"


class _Columns(Recorder):
    kind = "rows"

    def start(self, prepared: Preparation) -> None:
        super().start(prepared)
        self.overruns = (Overrun * len(self.layout.sites))()
        prepared.launch.recording = ctypes.addressof(self.overruns)


def audit(subject: Subject) -> list[Diagnostic]:
    targets = {}
    for start, (subscript, origin) in _doubtful(subject.prepared.program, subject.prepared.configuration.block).items():
        if (target := _declared(subject, origin)) and (axis := _axis(target, subscript)):
            targets[start] = target, axis
    if not targets:
        return []
    columns = _Columns()
    subject.replay(columns, subject.sample, SECONDS)
    for site, overrun in zip(columns.layout.sites, columns.overruns, strict=True):
        if overrun.length and site.source.start in targets and not subject.waives(PAST_THE_ROW, site.span):
            thread = thread_of(columns.prepared, overrun.thread, overrun.block)
            return index_past_row(site.span, *targets[site.source.start], overrun.column, thread)
    return []


@functools.lru_cache(maxsize=64)
def _doubtful(program: Program, block: Dim3) -> dict[int, tuple[Subscript, Origin]]:
    """The column indices that are not plainly within their rows, by where their instructions start in the PTX."""
    origins = {id(site.source): site.origin for site in program.layout.sites if site.kind == "access"}
    found = {}
    for routine in program.routines:
        flow = DefUse(routine.instructions)
        for step in flow.instructions:
            if subscript := column_subscript(flow, step):
                top = largest(flow, subscript.column, block)
                origin = next(filter(None, (origins.get(id(each)) for each in accesses_through(flow, step))), None)
                if origin and (top is None or top * subscript.stride >= subscript.row_bytes):
                    found[step.start] = subscript, origin
    return found


def _declared(subject: Subject, origin: Origin) -> Target | None:
    kernel = subject.prepared.configuration.kernel
    if origin.space == LOCAL:
        return local_variable(subject.layout.module, origin.name, origin.size or 0)[0]
    for variable in (*subject.build.variables, *kernel.shared_variables):
        if variable.symbol == origin.name:
            return Target.of_variable(variable, variable.type.size)
    for each in kernel.parameters if not origin.name else ():
        if each.offset == origin.offset and isinstance(each.type, Pointer) and each.type.target:
            return Target.of_type(each.name, FixedArray("", each.type.target, 0), 0, "global")
    return None


def _axis(target: Target, subscript: Subscript) -> int:
    """Which index of the array's declared type it is, counted from 0; 0 also if it is none, as after a cast."""
    strides = [target.element * math.prod(target.rows[axis:]) for axis in range(len(target.rows) + 1)]
    pairs = list(itertools.pairwise(strides))
    return pairs.index(pair) + 1 if (pair := (subscript.row_bytes, subscript.stride)) in pairs else 0


@rule(PAST_THE_ROW)
def index_past_row(span: Span | None, target: Target, axis: int, index: int, thread: Thread) -> Iterator[Finding]:
    """An index of an array with several axes lies outside its own axis, so the access lands in another row.

    The usual cause is a declaration whose sizes are in the other order. `tile[y][x]` needs `tile[HEIGHT][WIDTH]`.

    Setup:
        x = np.arange(8, dtype="f4")
    Wrong:
        %%cuda_launch --grid 1 --block (4, 2)
        __global__ void mirror(float* x) {
            __shared__ float tile[4][2];
            tile[threadIdx.y][threadIdx.x] = x[4 * threadIdx.y + threadIdx.x];
            __syncthreads();
            x[4 * threadIdx.y + threadIdx.x] = tile[threadIdx.y][3 - threadIdx.x];
        }
    Right:
        %%cuda_launch --grid 1 --block (4, 2)
        __global__ void mirror(float* x) {
            __shared__ float tile[2][4];
            tile[threadIdx.y][threadIdx.x] = x[4 * threadIdx.y + threadIdx.x];
            __syncthreads();
            x[4 * threadIdx.y + threadIdx.x] = tile[threadIdx.y][3 - threadIdx.x];
        }
    """
    sizes = [target.nbytes // target.element // math.prod(target.rows) or "", *target.rows]
    declaration = target.title + "".join(f"[{size}]" for size in sizes)
    access = target.title + "".join(f"[{index if at == axis else '...'}]" for at in range(len(sizes)))
    advice = f"keep that index from 0 to {target.rows[axis - 1] - 1}"
    if index > 0:
        advice += ", or declare a longer row"
    if len(sizes) == 2 and sizes[0] and 0 < index < int(sizes[0]):
        advice = (
            f"if the axes are in the wrong order, declare {target.title}[{sizes[1]}][{sizes[0]}]; otherwise {advice}"
        )
    yield Finding(
        f"{line_of(span)} uses {access}, but that axis of {declaration} has {target.rows[axis - 1]} elements, "
        f"so the access lands in another row: {thread}",
        advice,
        span,
    )
