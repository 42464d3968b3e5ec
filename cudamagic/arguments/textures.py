"""An array of the notebook as a texture."""

from cudamagic.model.ctype import CType
from cudamagic.model.job import Array
from cudamagic.model.textures import ChannelKind, Format, Sampling, Texels, Texture

_KINDS = {"i": ChannelKind.SIGNED, "u": ChannelKind.UNSIGNED, "f": ChannelKind.FLOAT}


def is_texture_object(ctype: CType) -> bool:
    return "cudaTextureObject_t" in ctype.name.split()


def texture_over(array: Array) -> Texture:
    """From three axes on, a last axis of 1, 2 or 4 holds the channels. A `ValueError` says why there can be none."""
    dtype, shape, channels = array.dtype, array.shape, 1
    if dtype.kind not in _KINDS or dtype.itemsize > 4:
        raise ValueError(f"holds {dtype}, which no texture can")
    if len(shape) >= 3 and shape[-1] in (1, 2, 4):
        shape, channels = shape[:-1], shape[-1]
    if not 1 <= len(shape) <= 3 or not array.nbytes:
        raise ValueError(f"has the shape {array.shape}, which is not 1 to 3 axes and then 1, 2 or 4 channels")
    width, height, depth = (*shape[::-1], 0, 0)[:3]
    texel = Format(_KINDS[dtype.kind], 8 * dtype.itemsize, channels)
    texels = Texels(texel, width, height, depth, storage="array" if height else "linear")
    return Texture(array.name, texels, Sampling(), is_of_notebook=True)
