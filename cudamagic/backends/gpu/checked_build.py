"""Makes the checked build: a module's optimised PTX, with kernels that test their accesses."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from cudamagic.backends.gpu.bounds_tests import BOUNDS_PARAMETER, BoundsTests, Site, template
from cudamagic.backends.gpu.child_launch_log import with_launch_sites
from cudamagic.devices.device import Device
from cudamagic.model.build import Kernel
from cudamagic.model.ctype import pointers_in
from cudamagic.ptx import parse
from cudamagic.ptx.analysis.calls import addressed_kernels, reached
from cudamagic.ptx.analysis.device_calls import device_call_name
from cudamagic.ptx.analysis.provenance import Argument, Dynamic
from cudamagic.ptx.editing import edited
from cudamagic.ptx.syntax import Function, Module, Variable
from cudamagic.rounding import round_up

_PARAMETER_BYTES = 4096  # what every card takes
_REGISTERS_PER_LANE = 512  # in each quarter of a multiprocessor, shared among its warps in eights
_DEVICE_RUNTIME_REGISTERS = 64  # enough for its functions, and few enough for a block of any size
_POLLS = re.compile(r"\bld\.(volatile|acquire|relaxed|mmio)(?![\w.]*\.shared)")
_WRITES_BY_DESCRIPTOR = re.compile(r"\bsust\.|\bsured\.|\.bulk\.tensor")


class Variant(NamedTuple):
    """One checked copy of a kernel. Writes are always tested."""

    suffix: str  # of its symbol; with none, it takes the kernel's place
    reads: bool
    takes_bounds: bool = True  # else its parameters are as they were, and it looks all bounds up


WRITES, READS_AND_WRITES = Variant("$writes", reads=False), Variant("$reads", reads=True)
IN_PLACE = Variant("", reads=False, takes_bounds=False)
"""For launches that we do not make, and so cannot give bounds to: those of a kernel, or of a graph's node."""


class CheckedKernel(NamedTuple):
    symbol: str
    pointers: tuple[int, ...]  # the offsets in its parameter bytes whose bounds follow them, in one more parameter
    written: frozenset[int]  # those of `pointers` that it writes through
    functions: frozenset[str]  # the kernel and all that it may call
    writes_through_lookups: bool
    may_wait: bool  # whether it could be waiting for the host or for another kernel
    is_self_contained: bool  # whether it depends on and changes nothing but its pointer arguments' arrays


class CheckedModule(NamedTuple):
    ptx: str
    sites: Mapping[int, Site]
    kernels: Mapping[tuple[str, Variant], CheckedKernel]
    looks_up: bool  # whether it needs the address map


def add_bounds_tests(
    ptx: str,
    wanted: Mapping[Kernel, Sequence[Variant]],
    device: Device | None,
    *,
    first_site: int = 1,
    whole: bool = False,
) -> CheckedModule:
    """The bare kernels are left out, unless the module is to stay `whole` or takes their addresses.

    With a `device`, each variant is held to as few registers as let it fill that device as the bare kernel does.
    """
    module = parse(ptx)
    sites: dict[int, Site] = {}
    looks_up = False

    def tested(
        function: Function, reads: bool, starts: Sequence[int] = (), pointers: Sequence[int] = ()
    ) -> BoundsTests:
        nonlocal looks_up
        tests = BoundsTests(module, function, first_site + len(sites), reads=reads, starts=starts, pointers=pointers)
        sites.update(enumerate(tests.sites, first_site + len(sites)))
        looks_up |= tests.looks_up
        return tests

    header = re.search(r"\.address_size\s+64", ptx)
    assert header
    edits = [(header.end(), header.end(), template("module"))]
    callees = {kernel: reached(module, module.functions[kernel.symbol])[1:] for kernel in wanted}
    shared_by_all_variants = module.functions.values() if whole else {f: None for fs in callees.values() for f in fs}
    reads_in_callees = all(variant.reads for variants in wanted.values() for variant in variants)
    in_callees = {}
    for function in shared_by_all_variants:
        if function.defined and not function.is_kernel:
            in_callees[function] = tested(function, reads_in_callees)
            edits += in_callees[function].edits

    kernels = {}
    for kernel, variants in wanted.items():
        function, texts = module.functions[kernel.symbol], []
        for variant in variants:
            pointers = _pointers_with_room(kernel) if variant.takes_bounds else ()
            tests = tested(function, variant.reads, [each.offset for each in kernel.parameters], pointers)
            symbol = kernel.symbol + variant.suffix
            limit = _register_limit(kernel, device) if device else None
            if limit and any(map(device_call_name, callees[kernel])):
                limit = max(limit, _DEVICE_RUNTIME_REGISTERS)
            texts.append(_kernel_text(module, function, tests, symbol, len(pointers), limit))
            called = [site for each in callees[kernel] if each in in_callees for site in in_callees[each].sites]
            kernels[kernel.symbol, variant] = _described(
                module, symbol, pointers, [function, *callees[kernel]], [*tests.sites, *called]
            )
        start = function.end if all(variant.suffix for variant in variants) else function.start
        edits.append((start, function.end, "\n" + "\n".join(texts)))
    if not whole:
        kept = {*addressed_kernels(module), *(symbol for symbol, variant in kernels if not variant.suffix)}
        unused = [each for each in module.functions.values() if each.is_kernel and each.name not in kept]
        edits += [(each.start, each.end, "") for each in unused]
    return CheckedModule(_without_line_information(with_launch_sites(edited(ptx, edits))), sites, kernels, looks_up)


def _pointers_with_room(kernel: Kernel) -> tuple[int, ...]:
    offsets = [offset for each in kernel.parameters for offset in pointers_in(each.type, each.offset)]
    room = max(_PARAMETER_BYTES - round_up(kernel.parameter_bytes, 8), 0) // 16
    return tuple(offsets[:room])


def _register_limit(kernel: Kernel, device: Device) -> int:
    most_warps = device.threads_per_sm // 32 // 4
    warps = min(_REGISTERS_PER_LANE // round_up(kernel.registers or 1, 8), most_warps)
    return min(_REGISTERS_PER_LANE // warps // 8 * 8, device.registers_per_thread)


def _kernel_text(
    module: Module, function: Function, tests: BoundsTests, symbol: str, pointers: int, registers: int | None
) -> str:
    header = module.text[function.start : function.body_start - 1]
    before, after = re.split(rf"(?<=\s){re.escape(function.name)}(?=\s*\()", header, maxsplit=1)
    if pointers:
        after = after.replace(")", f", .param .align 8 .b8 {BOUNDS_PARAMETER}[{16 * pointers}])", 1)
    if registers and "maxnreg" not in function.directives:
        after += f".maxnreg {registers}\n"
    base = function.body_start
    body = edited(module.text[base : function.end], ((a - base, b - base, text) for a, b, text in tests.edits))
    return f"{before}{symbol}{after}{{{body}"


def _described(
    module: Module, symbol: str, pointers: tuple[int, ...], functions: Sequence[Function], sites: Iterable[Site]
) -> CheckedKernel:
    in_global_memory = [site for site in sites if site.access.space in (None, "global")]
    looked_up = [site for site in in_global_memory if site.root is None or isinstance(site.root, Dynamic)]
    written = [site.root for site in in_global_memory if site.access.writes]
    texts = [module.text[each.start : each.end] for each in functions]
    has_other_effects = (
        any(isinstance(root, Variable) and root.space == "global" for root in written)
        or any(not each.defined and each.name != "__assertfail" for each in functions)
        or any(_POLLS.search(text) or _WRITES_BY_DESCRIPTOR.search(text) for text in texts)
    )
    return CheckedKernel(
        symbol,
        pointers,
        frozenset(root.offset for root in written if isinstance(root, Argument)),
        frozenset(each.name for each in functions),
        any(site.access.writes for site in looked_up),
        any(_POLLS.search(text) or "atom." in text for text in texts),
        not (looked_up or has_other_effects),
    )


def _without_line_information(ptx: str) -> str:
    """It names labels of the kernels that were left out."""
    ptx = re.sub(r"(?m)^(\.target\s+\w+), debug", r"\1", ptx)
    ptx = re.sub(r"\.section\s+\.debug_\w+\s*\{[^}]*\}", "", ptx)
    return re.sub(r"(?m)^\s*\.(loc|file)\s.*", "", ptx)
