"""Holds an index to its own row or member array. The bounds checks see only the whole variable."""

import ctypes
import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from cudamagic.backends.cpu.audits.audited_launch import Subject
from cudamagic.backends.cpu.audits.inner_arrays import InnerArray, InnerArrays
from cudamagic.backends.cpu.audits.value_bounds import largest
from cudamagic.backends.cpu.codegen.program import Program
from cudamagic.backends.cpu.codegen.row_checks import scaled, subscript
from cudamagic.backends.cpu.faults.fault_reader import thread_of
from cudamagic.backends.cpu.faults.naming import Thread, line_of
from cudamagic.backends.cpu.instrumentation.recorders import Recorder
from cudamagic.backends.cpu.preparation import Preparation
from cudamagic.backends.cpu.runtime.rows import Overrun
from cudamagic.diagnostics import Diagnostic, Finding, Span, rule
from cudamagic.model.build import CONSTANT_ROW
from cudamagic.model.launch import Dim3
from cudamagic.ptx.analysis.control_flow import BasicBlock, basic_blocks, reachable
from cudamagic.ptx.analysis.definitions import DefUse
from cudamagic.ptx.syntax import Instruction, Integer, Memory, Operand, Register
from cudamagic.ptx.uses import registers, results

PAST_THE_ROW = "index-past-row"


class _Doubtful(NamedTuple):
    """An index that is not plainly within its array."""

    array: InnerArray
    is_loaded: bool  # whether it comes from memory


_known: weakref.WeakKeyDictionary[Program, dict[Dim3, dict[Instruction, _Doubtful]]] = weakref.WeakKeyDictionary()


class _Indices(Recorder):
    kind = "rows"

    def __init__(self, doubtful: Mapping[Instruction, _Doubtful]) -> None:
        self._lengths = {step: array.counts[array.axis] for step, (array, _) in doubtful.items()}

    def start(self, prepared: Preparation) -> None:
        super().start(prepared)
        sites = self.layout.sites
        self.overruns = (Overrun * len(sites))(*(Overrun(self._lengths.get(site.source, 0)) for site in sites))
        prepared.launch.recording = ctypes.addressof(self.overruns)


def audit(subject: Subject) -> list[Diagnostic]:
    by_block, block = _known.setdefault(subject.prepared.program, {}), subject.prepared.configuration.block
    if block not in by_block:
        by_block[block] = dict(_doubtful(subject))
    if not (doubtful := by_block[block]):
        return []
    indices = _Indices(doubtful)
    for _ in subject.replays(indices, depends_on_data=any(each.is_loaded for each in doubtful.values())):
        for site, overrun in zip(indices.layout.sites, indices.overruns, strict=True):
            if overrun.index and not subject.waives(PAST_THE_ROW, site.span):
                array, thread = doubtful[site.source].array, thread_of(indices.prepared, overrun.thread, overrun.block)
                if not _runs_on_by_design(array, overrun):
                    return index_past_row(site.span, array, overrun.index, thread)
    return []


def _runs_on_by_design(array: InnerArray, overrun: Overrun) -> bool:
    """As `tile[0][i] = 0` does, to clear a tile in one loop. A mistake seldom reaches the next row's second half."""
    return array.is_first_row and overrun.index > 0 and 2 * overrun.highest >= 3 * overrun.length


def _doubtful(subject: Subject) -> Iterator[tuple[Instruction, _Doubtful]]:
    """By the instruction that adds each to its array's address. Types are slow to read, so they are asked last."""
    layout, configuration = subject.layout, subject.prepared.configuration
    written: dict[tuple[str | None, int], set[str]] = {}
    for file, line, name in subject.build.subscripted:
        written.setdefault((file, line), set()).add(name)
    for routine in subject.prepared.program.routines:
        flow = DefUse(routine.instructions)
        blocks = {id(step): block for block in basic_blocks(routine.statements) for step in block.instructions}
        arrays = InnerArrays(subject.build, configuration.kernel, layout.module, routine, flow)
        for step in flow.instructions:
            if not ((found := subscript(flow, step)) and (span := layout.span_of(step))):
                continue
            (index, stride), names = found, written.get((span.file, span.line), set())
            row_length = _bytes_of_indexed_row(flow, step) // stride
            if row_length <= 1 and not names:
                continue
            top = largest(flow, index, configuration.block)
            if not names and top is not None and top < row_length:
                continue
            # An address past the end is no mistake if it only marks the end, or is used under a guard.
            is_accessed = _is_followed_by(blocks, step, _accesses(flow, step, stride))
            if not (is_accessed and (array := arrays.indexed_by(step, stride))):
                continue
            length = array.counts[array.axis]
            is_meant = array.name in names or (array.axis > 0 and (CONSTANT_ROW in names or row_length == length))
            if is_meant and (top is None or top >= length):
                yield step, _Doubtful(array, _is_loaded(flow, index))


def _bytes_of_indexed_row(flow: DefUse, step: Instruction) -> int:
    """For the second addition of `tile[y][x]`, the stride of the first; else 0."""
    row = flow.only_definition(step.operands[1])
    found = subscript(flow, row) if row and row.location == step.location else None
    return found[1] if found else 0


def _accesses(flow: DefUse, pointer: Instruction, stride: int) -> Iterator[Instruction]:
    """The loads, stores and atomics of the element whose address `pointer` computes, or of a part of that element."""
    pending = [pointer]
    for step in pending:  # it grows on the way
        for user in flow.users(step):
            if places := [each for each in user.operands if isinstance(each, Memory) and each.base in results(step)]:
                yield from [user] * (0 <= places[0].offset < stride)
            elif user.opcode in ("mov", "cvta", "add") and flow.only_definition(user.operands[0]) is user:
                pending += [user] * (user.opcode != "add" or _stays_within(flow, user.operands[2], stride))


def _stays_within(flow: DefUse, offset: Operand, stride: int) -> bool:
    """Whether adding it leads to a member or an inner element, rather than on to another element of `stride` bytes."""
    return 0 <= (offset.value if isinstance(offset, Integer) else scaled(flow, offset)[1]) < stride


def _is_followed_by(blocks: Mapping[int, BasicBlock], step: Instruction, later: Iterable[Instruction]) -> bool:
    """Whether every way on from `step` comes to one of the `later` instructions. `blocks` has each by its `id`."""
    ends = {blocks[id(each)] for each in later if id(each) in blocks}
    return id(step) in blocks and all(each.successors for each in reachable([blocks[id(step)]], ends) - ends)


def _is_loaded(flow: DefUse, index: Register) -> bool:
    reached: set[Operand] = {index}
    pending = [index]
    while pending:
        for step in flow.definitions[pending.pop()]:
            if step.opcode in ("ld", "ldu", "atom"):
                return True
            pending += (new := set(registers(*step.operands[1:])) - reached)
            reached |= new
    return False


@rule(PAST_THE_ROW)
def index_past_row(span: Span | None, array: InnerArray, index: int, thread: Thread) -> Iterator[Finding]:
    """An index lies outside its own axis of an array, or outside an array that is a member of a struct.

    So the access lands in another row, or in another member. The usual cause for a row is a declaration whose sizes
    are in the other order. `tile[y][x]` needs `tile[HEIGHT][WIDTH]`.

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
    name, sizes, length = array.name, array.counts, array.counts[array.axis]
    declaration = name + "".join(f"[{size or ''}]" for size in sizes)
    access = array.owner + name + "".join(f"[{index if at == array.axis else '...'}]" for at in range(len(sizes)))
    advice = f"keep that index from 0 to {length - 1}"
    if index > 0:
        advice += f", or declare a longer {'row' if array.axis else 'array'}"
    if len(sizes) == 2 and array.axis and 0 < index < sizes[0]:
        advice = f"if the axes are in the wrong order, declare {name}[{sizes[1]}][{sizes[0]}]; otherwise {advice}"
    yield Finding(
        f"{line_of(span)} uses {access}, but {f'that axis of {declaration}' if sizes[1:] else name} has {length} "
        f"elements, so the access lands {'in another row' if array.axis else 'outside that member'}: {thread}",
        advice,
        span,
    )
