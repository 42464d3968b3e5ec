"""A `@cuda.jit` function to a `Build`, from memory if nothing that it depends on has changed."""

import math
import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from cudamagic.compiler.cache import MemoryCache, digest
from cudamagic.compiler.passes import result, side_by_side
from cudamagic.compiler.signatures import Description
from cudamagic.compiler.targets import Target, choose_target
from cudamagic.devices.device import Device
from cudamagic.diagnostics import CudaMagicError
from cudamagic.frontends.numba import failures, llvm_edits, nvvm
from cudamagic.frontends.numba.functions import Fingerprint, definition, is_users, source_of
from cudamagic.frontends.numba.inspection import Compiled, forms_of
from cudamagic.frontends.numba.lowering import lower
from cudamagic.frontends.numba.signature import Signature
from cudamagic.model.build import Build, Kernel, Parameter, Variable
from cudamagic.model.ctype import Opaque, Pointer
from cudamagic.model.options import Options
from cudamagic.model.source import Source
from cudamagic.ptx.analysis.pointers import READS, pointer_uses

_SYMBOL = "cudamagic_jitted"
# NVVM reads Numba's dialect of IR only for architectures before 10.0. Its PTX suits any later one.
_NEWEST_FOR_NVVM = 90


class Files:
    """The user's cells and files that a kernel is made of."""

    def __init__(self, fingerprint: Fingerprint, namespace: Mapping[str, Any]) -> None:
        codes = [each.py_func.__code__ for each in reversed(_jitted(fingerprint))]
        self._by_base = {os.path.basename(code.co_filename): source_of(code, namespace) for code in codes}
        self.sources = tuple(self._by_base.values())

    def find(self, path: str) -> Source | None:
        """Numba makes a name absolute, or relative, as it pleases."""
        return self._by_base.get(os.path.basename(path))


def _jitted(fingerprint: Fingerprint) -> list[Any]:
    return [each for each in fingerprint.held.values() if is_users(each)]


class _Entry(NamedTuple):
    compiled: Compiled
    fingerprint: Fingerprint  # keeps alive the objects whose ids are in the key


_built: MemoryCache[_Entry] = MemoryCache(max_entries=32)


def build(
    function: Any, fingerprint: Fingerprint, files: Files, signature: Signature, device: Device, options: Options
) -> Build:
    """Raises `CudaMagicError`. Globals are compiled in as they are now, not as at the first launch."""
    target = choose_target(device)
    fast_math, traced = options.fast_math or bool(function.targetoptions.get("fastmath")), bool(options.trace)
    key = digest(fingerprint.parts, files.sources, signature.types, signature.parameters, target, fast_math, traced)
    if not (entry := _built.get(key)):
        entry = _Entry(_compile(function, files, signature, target, fast_math, traced), fingerprint)
        _built.put(key, entry)
    forms_of(function)[tuple(signature.types)] = entry.compiled
    return entry.compiled.build


def _compile(
    function: Any, files: Files, signature: Signature, target: Target, fast_math: bool, traced: bool
) -> Compiled:
    nvvm.find_tools()
    code, options = function.py_func.__code__, function.targetoptions
    source = files.find(code.co_filename)
    span = definition(code, source) if source else None
    virtual = min(target.number, _NEWEST_FOR_NVVM)
    try:
        lowered = lower(function, signature.types, divmod(virtual, 10), fast_math, traced=traced)
    except Exception as error:  # Numba passes on whatever the code that it compiles, or imports, raises
        raise CudaMagicError(failures.explain(error, files.find, span)) from error

    prepared = llvm_edits.prepare(lowered, _SYMBOL, _launch_bound(options.get("launch_bounds")), files.find)
    with side_by_side() as (compiles, threads):
        optimising, checking = (
            threads.submit(compiles.call, partial(nvvm.to_ptx, each, str(virtual), fast_math=fast_math), debug=debug)
            for each, debug in ((prepared.optimised, False), (prepared.checked, True))
        )
        ptx: str = result(optimising)
        cubin, report = nvvm.to_cubin(ptx, target.architecture, options.get("max_registers"))
        debug_ptx: str = result(checking)

    (found,) = Description(debug_ptx).kernels(report, target)
    shared = tuple(_named(variable, prepared.shared) for variable in found.shared_variables)
    kernel = replace(
        found,
        name=function.py_func.__name__,
        parameters=_with_constness(replace(found, parameters=tuple(signature.parameters)), debug_ptx),
        shared_variables=shared,
        span=span,
    )
    key = digest(ptx, debug_ptx, target.architecture, kernel)
    cubin, stand_in = (b"", cubin) if target.stands_in_for else (cubin, b"")
    made = Build(key, cubin, ptx, debug_ptx, (kernel,), shared, target.notes, stand_in_cubin=stand_in)
    return Compiled(made, lowered)


def _with_constness(kernel: Kernel, ptx: str) -> tuple[Parameter, ...]:
    """Python has no `const`. An array that is only read need not be copied back, and may overlap another."""
    uses = pointer_uses(ptx, kernel)
    return tuple(
        replace(each, type=replace(each.type, const=True))
        if isinstance(each.type, Pointer) and uses[each.offset] <= {READS}
        else each
        for each in kernel.parameters
    )


def _launch_bound(given: Any) -> int | None:
    """numba-cuda's `launch_bounds` is the most threads, or a tuple that starts with them."""
    most = given[0] if isinstance(given, tuple) else given
    return math.prod(most) if isinstance(most, tuple) else most


def _named(found: Variable, declared: tuple[Variable, ...]) -> Variable:
    variable = next((each for each in declared if each.symbol in found.symbol), found)
    known = variable.dynamic or variable.type.size == found.type.size
    return replace(variable, symbol=found.symbol, type=variable.type if known else Opaque("", found.type.size))
