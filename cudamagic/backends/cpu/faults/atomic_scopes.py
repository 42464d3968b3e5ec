"""Races between blocks that an atomic or a fence would have prevented, had it reached beyond its own block."""

from collections.abc import Iterable, Iterator

from cudamagic.backends.cpu.codegen.layout import Layout, Site
from cudamagic.backends.cpu.faults.naming import line_of
from cudamagic.backends.cpu.faults.race_rules import Touch
from cudamagic.diagnostics import Finding, also, labelled


def too_narrow(layout: Layout, accesses: Iterable[Site], earlier: Touch, later: Touch) -> Site | None:
    """The access of a race, or else the kernel's fence, whose scope is to blame."""
    if earlier.thread.block == later.thread.block:
        return None
    fences = [site for site in layout.sites if site.kind == "fence"]
    candidates = (*accesses, *(fences if layout.signals and all(map(_is_block_scoped, fences)) else ()))
    return next(filter(_is_block_scoped, candidates), None)


def _is_block_scoped(site: Site) -> bool:
    return "cta" in site.source.modifiers


@also("race")
def out_of_scope(element: str, earlier: Touch, later: Touch, narrow: Site) -> Iterator[Finding]:
    if narrow.kind == "fence":
        cause = f"the fence on {line_of(narrow.span)} orders memory only within its own block"
        advice = "use __threadfence(), not __threadfence_block(), or the scope cuda::thread_scope_device"
    else:
        cause = f"the access on {line_of(narrow.span)} is atomic only within its own block"
        advice = "leave out _block, as in atomicAdd for atomicAdd_block, or use the scope cuda::thread_scope_device"
    others = dict.fromkeys(each for each in (earlier.span, later.span) if each != narrow.span)
    yield Finding(
        f"blocks race on {element}: {earlier.thread} {earlier.verb} it and {later.thread} {later.verb} it, but {cause}",
        advice,
        narrow.span,
        tuple(span for each in others for span in labelled(each, f"{element} is used here")),
    )
