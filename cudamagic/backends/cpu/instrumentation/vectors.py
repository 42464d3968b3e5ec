"""Puts vector accesses back together.

`-G` code often moves a `float4` one field at a time, which would look four times as wasteful as it is. The optimised
PTX says on which lines the GPU makes wide accesses, and the trace says which narrow ones are their parts.
"""

import collections
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from cudamagic import ptx
from cudamagic.backends.cpu.codegen.layout import Site
from cudamagic.backends.cpu.instrumentation.events import Column, Events, starts
from cudamagic.backends.cpu.runtime.records import WRITES
from cudamagic.diagnostics import Span


class Width(NamedTuple):
    """Of an access that the optimised kernel makes."""

    span: Span | None
    writes: bool
    nbytes: int


def optimised_widths(text: str, kernel: str) -> set[Width]:
    module = ptx.parse(text)
    widths = set()
    for each in module.functions[kernel].instructions if kernel in module.functions else ():
        if each.opcode in ("ld", "st") and each.space in (None, "global", "shared"):
            nbytes = each.nbytes
            place = each.location
            while place:
                widths.add(
                    Width(Span.compiled(module.files.get(place.file, ""), place.line), each.opcode == "st", nbytes)
                )
                place = place.inlined_at
    return widths


def bytes_by_site(events: Events, address: Column, sites: Sequence[Site], widths: Collection[Width]) -> Column:
    """The first part of a vector gets all of its bytes, and the other parts none."""
    nbytes = np.array([site.nbytes for site in sites])
    order = np.argsort(events["site"], kind="stable")
    first = np.flatnonzero(starts(events["site"][order]))
    rows = dict(zip(events["site"][order[first]].tolist(), np.split(order, first[1:]), strict=True))
    for width in sorted({each.nbytes for each in widths}, reverse=True):
        narrower = {site: own for site, own in rows.items() if 0 < nbytes[site] < width}
        for writes in (False, True):
            alike = {site: own for site, own in narrower.items() if bool(sites[site].how & WRITES) == writes}
            for parts in _vectors(events, address, alike, width):
                if len(parts) > 1 and any(Width(sites[part].span, writes, width) in widths for part in parts):
                    nbytes[parts] = 0
                    nbytes[parts[0]] = width
    return nbytes


def _vectors(events: Events, address: Column, rows: dict[int, Column], width: int) -> Iterator[list[int]]:
    """Groups the sites that, every time, touch different fields of the same aligned `width` bytes."""
    fields: dict[bytes, dict[int, int]] = collections.defaultdict(dict)
    for site, own in rows.items():
        vector, offset = np.divmod(address[own], width)
        if (offset == offset[0]).all():
            found = fields[np.stack([events["block"][own], events["thread"][own], vector]).tobytes()]
            if offset[0] in found:
                yield list(found.values())
                found.clear()
            found[offset[0]] = site
    yield from (list(found.values()) for found in fields.values())
