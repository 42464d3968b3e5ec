"""Fetches and surface accesses that cannot be made."""

from collections.abc import Iterator

from cudamagic.backends.cpu.faults.naming import line_of
from cudamagic.backends.cpu.textures import Entry, Use, suits_shape
from cudamagic.diagnostics import Finding, Span, also, rule
from cudamagic.model.textures import Texture

_DESTROY_LATER = "destroy it only after the last kernel that uses it"
_NAMES = {"1d": "1D", "2d": "2D", "3d": "3D", "a1d": "1DLayered", "a2d": "2DLayered"}
_NAMES |= {"cube": "Cubemap", "acube": "CubemapLayered"}


@rule("bad-texture")
def bad_texture(span: Span | None, handle: int, entry: Entry | None, use: Use, culprits: str) -> Iterator[Finding]:
    """A thread uses a texture or a surface that does not exist, or fetches in a way that does not suit its texels.

    A GPU would mostly go on, with zeros or with meaningless numbers.

    Setup:
        image, out = np.ones((4, 8), np.float32), np.zeros(8, np.float32)
    Wrong:
        %%cuda_launch --device cpu
        __global__ void row(cudaTextureObject_t image, float* out) { out[threadIdx.x] = tex2D<float>(image, 0, 0); }
        row<<<1, 8>>>(0, out);
    Right:
        %%cuda_launch --device cpu
        __global__ void row(cudaTextureObject_t image, float* out) { out[threadIdx.x] = tex2D<float>(image, 0, 0); }
        row<<<1, 8>>>(image, out);
    """
    problem, help = _problem(handle, entry, use)
    yield Finding(f"{line_of(span)} {problem}: {culprits}", help, span)


@also("bad-texture")
def given_destroyed(kernel: str, texture: Texture, span: Span | None) -> Iterator[Finding]:
    yield Finding(f"{kernel} is given {texture}, which has been destroyed", _DESTROY_LATER, span)


def _problem(handle: int, entry: Entry | None, use: Use) -> tuple[str, str]:
    kind = "surface" if use.operation == "surface" else "texture"
    create = f"cudaCreate{kind.title()}Object"
    if entry is None:
        return f"uses {handle:#x} as a {kind} object, which it is not", f"pass the handle that {create} gives"
    texture = entry.texture
    if entry.end == "destroyed":
        return f"uses {texture}, which has been destroyed", _DESTROY_LATER
    if entry.end:
        return f"uses {texture}, whose memory has been freed", "free that only after the last kernel that uses it"
    if texture.kind != kind:
        return f"uses {texture} as a {kind}", f"make a second object over the same array, with {create}"
    if not suits_shape(texture, use):
        is_linear = texture.texels.storage == "linear"
        right = _function(
            Use("load" if is_linear else use.operation.replace("load", "sample"), texture.texels.geometry)
        )
        what = "linear memory" if is_linear else f"a {_NAMES[texture.texels.geometry]} array"
        channels = "; for colours, give it 4 channels" * (texture.is_of_notebook and texture.texels.width == 3)
        return f"uses {_function(use)} on {texture}, which is over {what}", f"use {right}{channels}"
    if texture.is_of_notebook:
        problem = (
            f"fetches {'floats' if use.as_float else 'integers'} from {texture}, which holds {texture.texels.format}"
        )
        return problem, f"fetch its own type, or convert it with {texture.name}.astype"
    if use.as_float:
        help = "fetch their own type, or set readMode to cudaReadModeNormalizedFloat"
        return f"fetches floats from {texture}, which holds {texture.texels.format}", help
    help = "fetch floats, or set readMode to cudaReadModeElementType"
    return f"fetches integers from {texture}, whose reads are normalised to floats", help


def _function(use: Use) -> str:
    name = _NAMES[use.geometry]
    if use.operation == "surface":
        return f"surf{name}read or surf{name}write"
    return f"tex{name}" + {"load": "fetch", "gather": "gather" * (name == "2D")}.get(use.operation, "")


@also("out-of-bounds")
def outside_surface(span: Span | None, surface: Texture, culprits: str) -> Iterator[Finding]:
    texels = surface.texels
    size = " x ".join(f"{each:,}" for each in (texels.width, texels.height, texels.depth) if each)
    yield Finding(
        f"{line_of(span)} goes outside {surface}, which has {size} texels of {texels.format.nbytes} bytes: {culprits}",
        "test the coordinates first, of which x counts bytes; or pass cudaBoundaryModeClamp or cudaBoundaryModeZero",
        span,
    )


@also("out-of-bounds")
def beyond_memory(span: Span | None, texture: Texture, culprits: str) -> Iterator[Finding]:
    yield Finding(
        f"{line_of(span)} fetches from beyond the memory under {texture}, {_sizes(texture)}: {culprits}",
        "allocate all that the cudaResourceDesc describes, or describe less",
        span,
    )


@rule("texture-too-large", "warning")
def texture_too_large(texture: Texture, span: Span | None) -> Iterator[Finding]:
    """A texture covers more than the allocation under it, and a GPU would fetch whatever lies beyond that.

    CUDA allows this, and it is harmless while no fetch goes so far. The CPU engine tests each fetch, and so gives no
    warning; statements on a GPU cannot be tested for it.
    """
    help = "check its size in the cudaResourceDesc; --device cpu finds a fetch that goes too far"
    yield Finding(f"{texture}, {_sizes(texture)}, is not tested on a GPU for fetches beyond that memory", help, span)


def _sizes(texture: Texture) -> str:
    return f"which covers {texture.texels.nbytes:,} bytes where {texture.backed_bytes:,} are allocated"


@also("misaligned-access")
def misaligned_on_surface(span: Span | None, x: int, nbytes: int, culprits: str) -> Iterator[Finding]:
    yield Finding(
        f"{line_of(span)} accesses {nbytes} bytes of a surface at x = {x}, no multiple of {nbytes}: {culprits}",
        f"on a surface, x counts bytes: pass x * {nbytes}",
        span,
    )
