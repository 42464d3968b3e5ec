"""The largest textures and surfaces of each compute capability, from the table in CUDA's programming guide."""

from cudamagic.devices.architectures import Capability

_PARTS = {
    "1D": "Width",
    "2D": "Width Height",
    "3D": "Width Height Depth",
    "1DLayered": "Width Layers",
    "2DLayered": "Width Height Layers",
    "Cubemap": "Width",
    "CubemapLayered": "Width Layers",
    "3DAlt": "Width Height Depth",
    "2DGather": "Width Height",
    "1DLinear": "Width",
    "2DLinear": "Width Height Pitch",
    "1DMipmapped": "Width",
    "2DMipmapped": "Width Height",
}

Limits = dict[str, tuple[int, ...]]


def texture_limits(capability: Capability) -> Limits:
    """By the end of their field's name in `cudaDeviceProp`, as in `maxTexture2DLayered`."""
    if capability < (2, 0):
        sizes: Limits = {"1D": (8192,), "2D": (65536, 32768), "3D": (2048,) * 3, "1DLinear": (1 << 27,)}
        return sizes | {"2DLinear": (65000, 65000, 1048544), "1DLayered": (8192, 512), "2DLayered": (8192, 8192, 512)}
    is_recent = capability >= (6, 0)
    side, volume = (32768, 16384) if is_recent else (16384, 4096 if capability >= (3, 0) else 2048)
    return {
        "1D": (4 * side,),
        "2D": (4 * side, 65536),
        "3D": (volume,) * 3,
        "1DLayered": (side, 2048),
        "2DLayered": (side, side, 2048),
        "Cubemap": (side,),
        "CubemapLayered": (side, 2046),
        "3DAlt": (volume // 2, volume // 2, side),
        "2DGather": (side, side),
        "1DLinear": (1 << 28 if is_recent else 1 << 27,),
        "2DLinear": (131072, 65000, 2097120) if is_recent else (65000, 65000, 1048544),
        "1DMipmapped": (side,),
        "2DMipmapped": (side, side),
    }


def surface_limits(capability: Capability) -> Limits:
    if capability < (2, 0):
        return {}
    textures = texture_limits(capability)
    shared = ("2D", "3D", "1DLayered", "2DLayered", "Cubemap", "CubemapLayered")
    return {"1D": textures["Cubemap"], **{name: textures[name] for name in shared}}


def limit_attributes(capability: Capability) -> dict[str, int]:
    """The same by their names in `cudaDeviceAttr`, without its prefix."""
    return {
        f"Max{kind}{name.removesuffix('Alt')}{part}{'Alt' * name.endswith('Alt')}": size
        for kind, limits in (("Texture", texture_limits(capability)), ("Surface", surface_limits(capability)))
        for name, sizes in limits.items()
        for part, size in zip(_PARTS[name].split(), sizes, strict=True)
    }
