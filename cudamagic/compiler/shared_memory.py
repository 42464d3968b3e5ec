"""Which shared arrays a kernel really uses, and which are to blame if it has more than a block can."""

import re
from collections.abc import Sequence
from dataclasses import replace

from cudamagic.compiler.text import find_in_code
from cudamagic.devices.device import Device
from cudamagic.devices.static_shared import static_shared_fits
from cudamagic.diagnostics import Diagnostic, Span
from cudamagic.model.build import Kernel, Variable
from cudamagic.model.source import Source
from cudamagic.ptx.editing import entry_text


def check_static_shared(kernels: Sequence[Kernel], device: Device, sources: Sequence[Source]) -> list[Diagnostic]:
    """Instances of one template, and callers of one function, share a diagnostic."""
    found: dict[Span | None, list[Diagnostic]] = {}
    for kernel in kernels:
        if kernel.static_shared > device.shared_per_block:
            fixed = [variable for variable in kernel.shared_variables if not variable.dynamic]
            largest = max(fixed, key=lambda variable: variable.type.size, default=None)
            span = (largest and (_declaration(largest, kernel, sources) or largest.span)) or kernel.span
            sizes = {variable.name: variable.type.size for variable in fixed}
            found.setdefault(span, static_shared_fits(kernel.name, kernel.static_shared, sizes, device, span))
    return [diagnostic for diagnostics in found.values() for diagnostic in diagnostics]


def without_unused_dynamic(kernel: Kernel, optimised_ptx: str) -> Kernel:
    """The `-G` build keeps an `extern __shared__` array that only a branch which is never taken uses."""
    dynamic = [variable.symbol for variable in kernel.shared_variables if variable.dynamic]
    body = dynamic and entry_text(optimised_ptx, kernel.symbol)
    if not body or re.search(rf"\bcall\b|[ \[]({'|'.join(map(re.escape, dynamic))})\b", body):
        return kernel
    return replace(kernel, shared_variables=tuple(each for each in kernel.shared_variables if not each.dynamic))


def _declaration(array: Variable, kernel: Kernel, sources: Sequence[Source]) -> Span | None:
    """The compiler gives no place for a variable inside a function. One after the kernel's first line is likeliest."""
    pattern = re.compile(rf"\b__shared__\b[^;]*?\b({re.escape(array.name.rpartition('::')[2])})\s*[\[;,]")
    places = [place for place, _ in find_in_code(pattern, sources)]
    start = array.span or kernel.span or Span(0)
    return min(places, key=lambda place: (place.file != start.file, place.line < start.line), default=None)
