"""The one line in which a cell or a program on a GPU says what was checked."""

from cudamagic.phrases import count
from cudamagic.runtime.process.cpu_precheck import Precheck, Wanted


def children(grids: int) -> str:
    return f"Kernels launched {count(grids, 'grid')}; races between grids were not checked."


def sentence(wanted: Wanted, precheck: Precheck | None, *, reads: str = "") -> str:
    """`reads` says whose reads were tested on the GPU, if anyone's: "every read"."""
    observed = " and ".join(["--profile"] * bool(wanted.profile) + ["--map"] * wanted.map)
    if wanted.sanitize is False:
        bare = "Nothing was checked inside the kernels (--no-sanitize)"
        return f"{bare}; {observed} counted {precheck.coverage()}." if precheck and observed else f"{bare}."
    on_gpu = f"Checked every write{f' and {reads}' if reads else ''} on the GPU"
    if precheck:
        but = wanted.waivers.exceptions
        also = f", with {observed}," if observed else ""
        return f"{on_gpu}; races, barriers and unset shared memory{also} {precheck.coverage()}{but}."
    earlier = "races and barriers" if reads else "reads, races and barriers"
    return f"{on_gpu}; {earlier} were checked in an earlier run of this shape."
