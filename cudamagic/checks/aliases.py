"""One array given for two parameters that must not overlap."""

import itertools
import re
from collections.abc import Iterator

from cudamagic.arguments.written_pointers import writes_of
from cudamagic.checks import wording
from cudamagic.diagnostics import Finding, rule
from cudamagic.model.job import Job
from cudamagic.model.launch import Address, Launch, Written
from cudamagic.ptx.analysis.footprint import footprint

_RESTRICTED = re.compile(r"\b(?:__restrict(?:__)?|\w*RESTRICT\w*)\s+(?:const\s+)?(\w+)\s*[,)]")


@rule("restrict-overlap", "warning")
def restricted_pointers_differ(job: Job, launch: Launch, *, has_regions: bool) -> Iterator[Finding]:
    """`__restrict__` promises that what is written through a pointer is reached through no other pointer.

    The compiler may then keep a value that it has loaded, or move a load past a store. If the promise is broken, the
    result can change with the compiler and its options. Pointers that only read may overlap, and so may pointers to
    parts of one array that the kernel keeps apart.

    Setup:
        x = np.ones(32, np.float32)
    Wrong:
        %%cuda_launch --grid 1 --block 32 --args (x, x)
        __global__ void twice(const float* __restrict__ a, float* __restrict__ b) {
            b[threadIdx.x] = 2 * a[threadIdx.x];
        }
    Right:
        %%cuda_launch --grid 1 --block 32 --args (x, x)
        __global__ void twice(const float* a, float* b) { b[threadIdx.x] = 2 * a[threadIdx.x]; }
    """
    configuration = launch.configuration
    kernel, site = configuration.kernel, configuration.site
    restricted = set(_RESTRICTED.findall(kernel.definition.text.partition("{")[0]))
    places = {at: _place(job, address, has_regions) for at, address, _ in launch.relocations} if restricted else {}
    pairs = [
        (first, second)
        for first, second in itertools.permutations(kernel.parameters, 2)
        if {first.offset, second.offset} <= places.keys() and places[first.offset][0] == places[second.offset][0]
        if restricted & {first.name, second.name}
    ]
    if not pairs:
        return
    pointers = {at: (at, offset) for at, (_, offset) in places.items()}
    touched = footprint(job.build.ptx, configuration, launch.parameters, pointers)
    for writer, other in pairs:
        if touched.bytes_of(writer.offset, writes=True).first_in_common(touched.bytes_of(other.offset)) is not None:
            position = kernel.parameters.index(writer)
            given = site.arguments[position] if position < len(site.arguments) else Written()
            promised = " and ".join(each.name for each in (other, writer) if each.name in restricted)
            yield Finding(
                f"{kernel.name} is given the same memory for {other.name} and {writer.name}, and writes it through "
                f"{writer.name}, though __restrict__ promises the compiler that they do not overlap",
                f"remove __restrict__ from {promised}, or pass a second array for {writer.name}",
                wording.place(given, site),
            )
            return


@rule("texture-is-written", "warning")
def textures_are_only_read(job: Job, launch: Launch, *, has_regions: bool) -> Iterator[Finding]:
    """A kernel writes an array that it also reads as a texture.

    The texture cache does not see a kernel's own writes, so a fetch may give the old value or the new one.

    Setup:
        x, y = np.ones((2, 32), np.float32)
    Wrong:
        %%cuda_launch --grid 1 --block 32 --args (x, x)
        __global__ void shift(cudaTextureObject_t a, float* b) { b[threadIdx.x] = tex1Dfetch<float>(a, 0) + 1; }
    Right:
        %%cuda_launch --grid 1 --block 32 --args (x, y)
        __global__ void shift(cudaTextureObject_t a, float* b) { b[threadIdx.x] = tex1Dfetch<float>(a, 0) + 1; }
    """
    given = {at: job.arrays[target] for at, (target, _), _ in launch.relocations if isinstance(target, int)}
    textures = [each for each in given.values() if each.texture and each.region is not None] if has_regions else []
    for texture, at in itertools.product(textures, writes_of(launch, job.build.ptx).likely if textures else ()):
        written = given.get(at)
        if not written or written.texture or written.region != texture.region:
            continue
        if -written.nbytes < written.offset - texture.offset < texture.nbytes:
            yield Finding(
                f"{launch.configuration.kernel.name} writes {written.name} while it reads {texture.name} as a texture, "
                "so a fetch may give an old value or a new one",
                "write to a second array, and swap the two between launches",
                launch.configuration.site.span,
            )
            return


def _place(job: Job, address: Address, has_regions: bool) -> tuple[object, int]:
    """Views of one array of the notebook share a region."""
    if not has_regions or isinstance(address.target, str) or (array := job.arrays[address.target]).region is None:
        return address
    return ("region", array.region), array.offset + address.offset
