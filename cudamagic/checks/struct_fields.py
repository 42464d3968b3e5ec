"""Whether a structured array's fields reach the C++ fields of the same names."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from cudamagic.arguments import layouts
from cudamagic.checks.coverage.accesses import parameter_fields
from cudamagic.diagnostics import Finding, Span, also
from cudamagic.model.ctype import CType, Pointer, Struct, element_of
from cudamagic.model.job import Array, Copy, Job


@also("wrong-element-type")
def fields_keep_their_names(job: Job) -> Iterator[Finding]:
    """Covers every way for an array to meet a struct: as an argument, through a cast, and by a copy."""
    if not any(array.dtype.names for array in job.arrays):
        return
    for array, ctype, span in dict.fromkeys(_meetings(job)):
        if moved := next(_moved(array.dtype, ctype, ""), None):
            field, own, struct, theirs = moved
            wanted = layouts.dtype_for(element_of(ctype))
            yield Finding(
                f"{array.name} has its field {field} at byte {own}, but {struct.name} has it at byte {theirs}, "
                "so the kernel would get another field's values",
                f"put the fields in one order in both: {struct.name} has {', '.join(f.name for f in struct.fields)}"
                + (f"\nmake the array with dtype=np.dtype({layouts.spell_struct(wanted)})" if wanted else ""),
                span,
            )
            return


def _meetings(job: Job) -> Iterator[tuple[Array, CType, Span | None]]:
    for configuration, relocations in {(each.configuration, each.relocations): None for each in job.launches}:
        fields = parameter_fields(configuration.kernel)
        for at, (target, _), _ in relocations:
            pointer = fields[at].type if at in fields else None
            if isinstance(target, int) and isinstance(pointer, Pointer) and pointer.target:
                yield job.arrays[target], pointer.target, configuration.site.span
    variables = {variable.symbol: variable.type for variable in job.build.variables}
    for step in job.steps:
        if type(step) is Copy:
            for array, variable in ((step.source, step.destination), (step.destination, step.source)):
                if isinstance(array.target, int) and isinstance(variable.target, str) and variable.target in variables:
                    yield job.arrays[array.target], variables[variable.target], step.span


def _moved(dtype: np.dtype[Any], ctype: CType, path: str) -> Iterator[tuple[str, int, Struct, int]]:
    """Each field that both have, in different places. Names that only one has, such as f0 and f1, say nothing."""
    struct, own = element_of(ctype), dtype.base.fields
    if own is None or not isinstance(struct, Struct) or struct.size != dtype.base.itemsize:
        return
    for name in dtype.base.names or ():
        kind, offset, *_ = own[name]
        alike = [each for each in struct.fields if each.name == name]
        alike = alike or [each for each in struct.fields if each.name.lower() == name.lower() and each.name not in own]
        if alike and all(each.offset != offset for each in alike):
            yield path + name, offset, struct, alike[0].offset
        for field in struct.fields:
            if field.offset == offset:
                yield from _moved(kind, field.type, f"{path}{name}.")
