"""Connects a cell's kernels to NVIDIA's device runtime, and has them log the launches that they ask for.

A cell is compiled with the stubs of children.cuh. Here each stub becomes a declaration of NVIDIA's function.
"""

import re
import struct
from collections.abc import Callable
from importlib import resources
from typing import NamedTuple

import numpy as np

from cudamagic.model.launch import Dim3
from cudamagic.ptx import parse
from cudamagic.ptx.analysis.calls import addressed_kernels
from cudamagic.ptx.analysis.device_calls import CELL_PREFIX, NVIDIA_PREFIX
from cudamagic.ptx.editing import edited

LOG_VARIABLE = "cudamagic_child_launches"
MOST_PENDING = 1 << 14
"""The launches that may be waiting to end at once. The log is a ring of as many."""
NO_BUFFER = 69
"""cudaErrorLaunchPendingCountExceeded, which is logged when the runtime has no room for a launch's parameters."""

_HEADER = struct.Struct("QI4x")  # how many launches were asked for, and the status of the first that failed
_CALLER = ("ctaid", "tid", "nctaid", "ntid")
_RECORD = np.dtype([(name, "u4", 4) for name in ("site", "grid", "block", *_CALLER)])
_REQUEST_PARAMETERS = (
    "(.param .b64 kernel, .param .align 4 .b8 grid[12], .param .align 4 .b8 block[12], .param .b32 shared, "
    ".param .b32 file, .param .b32 line, .param .b32 column)"
)
_LOCATION_OR_REQUEST = re.compile(r"\.loc\s+(\d+)\s+(\d+)\s+(\d+)|\bcudaGetParameterBufferV2(,\s*\([^)]*)\)")


class ChildLaunch(NamedTuple):
    block_index: Dim3  # of the thread that asked for it, as is `thread_index`
    thread_index: Dim3
    parent_grid: Dim3
    parent_block: Dim3
    location: tuple[int, int, int]  # the file, line and column of its `.loc`
    symbol: str
    grid: Dim3
    block: Dim3
    shared: int


class ChildLog(NamedTuple):
    total: int
    status: int  # the cudaError_t of the first launch that failed, or 0
    launches: list[ChildLaunch]  # of those that differ only in their thread, the lowest thread's


def launches_children(ptx: str) -> bool:
    return CELL_PREFIX in ptx


def with_launch_sites(ptx: str) -> str:
    """Each launch passes its place in the source to the log. `ptx` must still have its line information."""
    place = "0, 0, 0"

    def marked(found: re.Match[str]) -> str:
        nonlocal place
        if found[4]:
            return f"cudamagic_request_launch{found[4]}, {place})"
        place = ", ".join(found.groups()[:3])
        return found[0]

    return _LOCATION_OR_REQUEST.sub(marked, ptx) if launches_children(ptx) else ptx


def with_device_runtime(ptx: str, children: list[str]) -> str:
    """`ptx` has been through `with_launch_sites`. `children` are the `addressed_kernels` of its build."""
    edits = []
    for function in parse(ptx).functions.values():
        header = ptx[function.start : function.body_start - 1]
        header = header[header.find(".func") :]
        if function.name.startswith(CELL_PREFIX):
            edits.append((function.start, function.end, f".extern {header};"))
        elif function.name == "cudaLaunchDeviceV2":
            edits.append((function.start, function.end, f"{header};"))
        elif function.name == "cudaGetParameterBufferV2":
            declaration = f".func (.param .b64 result) cudamagic_request_launch{_REQUEST_PARAMETERS};"
            edits.append((function.start, function.end, declaration))
    numbering = (
        f"mov.u64 %other, {symbol}; setp.eq.u64 %p, %other, %kernel; @%p mov.b32 %number, {number};"
        for number, symbol in enumerate(children)
    )
    caller = (
        "".join(f"mov.u32 %{axis}, %{name}.{axis}; " for axis in "xyz")
        + f"st.global.v4.u32 [%record+{_HEADER.size + _RECORD.fields[name][1]}], {{%x, %y, %z, 0}};"  # type: ignore[index]
        for name in _CALLER
    )
    template = resources.files(__package__).joinpath("templates/child_launches.ptx").read_text()
    return edited(ptx, edits).replace(CELL_PREFIX, NVIDIA_PREFIX) + template.format(
        log=LOG_VARIABLE,
        log_bytes=_HEADER.size + MOST_PENDING * _RECORD.itemsize,
        records=MOST_PENDING,
        record_bytes=_RECORD.itemsize,
        request_parameters=_REQUEST_PARAMETERS,
        no_buffer=NO_BUFFER,
        numbering="\n".join(numbering),
        caller="\n".join(caller),
    )


def read_log(ptx: str, read: Callable[[int, int], bytes], *, always: bool = False) -> ChildLog:
    """`read` takes an offset into `LOG_VARIABLE` and a size. The launches are read if one has failed, or `always`."""
    total, status = _HEADER.unpack(read(0, _HEADER.size))
    if not total or not (status or always):
        return ChildLog(total, status, [])
    children, distinct = addressed_kernels(parse(ptx)), dict[object, ChildLaunch]()
    records = np.frombuffer(read(_HEADER.size, min(total, MOST_PENDING) * _RECORD.itemsize), _RECORD)
    order = np.lexsort((*records["tid"].T, *records["ctaid"].T))
    for (number, *location), grid, block, *caller in records[order].view("u4").reshape(len(order), -1, 4).tolist():
        if number < len(children):
            sizes = [Dim3(*each[:3]) for each in (*caller, grid, block)]
            launch = ChildLaunch(*sizes[:4], tuple(location), children[number], *sizes[4:], grid[3])  # type: ignore[arg-type,call-arg]
            distinct.setdefault(launch[2:], launch)
    return ChildLog(total, status, list(distinct.values()))
