"""Compiles the functions that fetch from one kind of texture, so that a fetch tests no mode while it runs.

Each takes the address of a `Descriptor`, the bits of three coordinates, and a layer or a channel. Whatever those are,
it reads only the texture's own texels. The weights and their rounding were fitted to the answers of an H200.

For a texture that is larger than its memory, each has a twin, which returns how many bytes the fetch reaches into it.
"""

import functools
import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cudamagic.backends.cpu import jit
from cudamagic.backends.cpu.textures import Descriptor
from cudamagic.model.textures import CUBE_FACES, AddressMode, ChannelKind, Format, Geometry, Sampling, Texture

TEXEL = "<4 x i32>"
_WEIGHT_BITS = 8
_COORDINATE_BITS = 21  # that are kept of a normalised coordinate's fraction
_ONE = 1 << _WEIGHT_BITS
_PARAMETERS = "i64 %descriptor, i32 %x, i32 %y, i32 %z, i32 %last"
_DECLARATIONS = "declare double @llvm.floor.f64(double)"


def functions_for(texture: Texture) -> dict[str, int]:
    """Their addresses, by their fields of `Descriptor`."""
    if texture.sampling is None:
        return {}
    is_partial = texture.missing_bytes > 0
    code = _compiled(texture.texels.format, texture.texels.geometry, texture.sampling, is_partial)
    names = [name + twin for name in ("sample", "gather", "load") for twin in ("", "_reach")[: 1 + is_partial]]
    return {name: code.address(name) for name in names}


@functools.cache
def _compiled(texel: Format, geometry: Geometry, sampling: Sampling, is_partial: bool) -> jit.Code:
    texts = [_DECLARATIONS]
    for write in (_Function.sample, _Function.gather, _Function.load):
        function = _Function(texel, geometry, sampling, is_partial)
        result = write(function)
        for twin, type_, value in (("", TEXEL, result), ("_reach", "i64", function.reach))[: 1 + is_partial]:
            texts.append(f"define {type_} @{write.__name__}{twin}({_PARAMETERS}) nounwind {{")
            texts += [*function.lines, f"ret {type_} {value}", "}"]
    return jit.Code("\n".join(texts), jit.Effort.FULL)


class _Tap(NamedTuple):
    """One position along an axis."""

    offset: str  # in bytes, and always inside the texture
    is_inside: str = "true"  # else the border's colour is taken


class _Function:
    def __init__(self, texel: Format, geometry: Geometry, sampling: Sampling, is_partial: bool) -> None:
        self.lines: list[str] = []
        self.reach, self._is_partial = "0", is_partial
        self._texel, self._geometry, self._sampling = texel, geometry, sampling
        vectors = (f"<{texel.channels} x {each}>" for each in ("i1", "i32", "float", "double"))
        self._truths, self._words, self._singles, self._doubles = vectors
        self._is_cube = geometry.endswith("cube")
        self._is_normalized = sampling.normalized_coordinates or self._is_cube
        # A 1-D texture is one row, fetched at y = 0. That shows only if a border lies above it.
        is_row = geometry == "a1d" or (geometry == "1d" and sampling.address_modes[1] != AddressMode.BORDER)
        self._axes = 1 if is_row else 3 if geometry == "3d" else 2
        self._largest = (1 << texel.bits - (texel.kind == ChannelKind.SIGNED)) - 1

    def sample(self) -> str:
        start, coordinates = self._start()
        if not self._sampling.filters:
            return self._converted(self._read(start, [self._nearest(*each) for each in enumerate(coordinates)]))
        axes = [self._neighbours(*each) for each in enumerate(coordinates)]
        corners: list[tuple[list[_Tap], str]] = [([], str(_ONE))]
        # A weight is split along z, then x, then y, and each part is rounded. Only one kind of tie is rounded down.
        for axis in (each for each in (2, 0, 1) if each < len(axes)):
            (low, high, fraction), whole, corners = axes[axis], corners, []
            for taps, weight in whole:
                half = _ONE // 2 - (axis == 1 and taps[-1] is axes[0][0])
                rounded = self._op(f"add i64 {self._op(f'mul i64 {weight}, {fraction}')}, {half}")
                share = self._op(f"lshr i64 {rounded}, {_WEIGHT_BITS}")
                corners += [([*taps, low], self._op(f"sub i64 {weight}, {share}")), ([*taps, high], share)]
        terms = [self._weighted(start, taps, weight) for taps, weight in corners]
        total = functools.reduce(lambda a, b: self._op(f"fadd {self._doubles} {a}, {b}"), terms)
        return self._widened(self._rounded(total))

    def gather(self) -> str:
        result = "zeroinitializer"
        if self._geometry == "2d":
            start, coordinates = self._start()
            xs, ys = (self._neighbours(*each, gathers=True) for each in enumerate(coordinates))
            for place, taps in enumerate(((xs[0], ys[1]), (xs[1], ys[1]), (xs[1], ys[0]), (xs[0], ys[0]))):
                channel = self._op(f"extractelement {TEXEL} {self._converted(self._read(start, taps))}, i32 %last")
                result = self._op(f"insertelement {TEXEL} {result}, i32 {channel}, i32 {place}")
        return result

    def load(self) -> str:
        """Outside the texture there are zeros, whatever its address mode."""
        if self._geometry != "1d":
            return "zeroinitializer"
        index = self._op("sext i32 %x to i64")
        is_inside = self._op(f"icmp ult i64 {index}, {self._field('width')}")
        texel = self._read(self._field("host"), [self._tap(0, self._select(is_inside, "i64", index, "0"))], is_inside)
        return self._select(is_inside, TEXEL, self._converted(texel), "zeroinitializer")

    # Coordinates.

    def _start(self) -> tuple[str, list[str]]:
        """The address of the layer or the face, and the coordinates there as doubles."""
        coordinates = [self._op(f"fpext float {self._op(f'bitcast i32 %{axis} to float')} to double") for axis in "xyz"]
        layer = "0"
        if self._geometry.startswith("a"):
            layers = self._op(f"udiv i64 {self._field('depth')}, {CUBE_FACES if self._is_cube else 1}")
            layer = self._clamped(self._op("zext i32 %last to i64"), "0", self._op(f"sub i64 {layers}, 1"))
        if self._is_cube:
            face, *coordinates = self._on_face(*coordinates)
            layer = self._op(f"add i64 {self._op(f'mul i64 {layer}, {CUBE_FACES}')}, {face}")
        offset = self._op(f"mul i64 {layer}, {self._field('slice_pitch')}")
        return self._op(f"add i64 {self._field('host')}, {offset}"), coordinates[: self._axes]

    def _on_face(self, x: str, y: str, z: str) -> list[str]:
        """https://docs.nvidia.com/cuda/cuda-c-programming-guide/#cubemap-textures"""
        minus = {each: self._op(f"fneg double {each}") for each in (x, y, z)}
        faces = [(x, minus[z], minus[y]), (minus[x], z, minus[y]), (y, x, z), (minus[y], x, minus[z])]
        faces += [(z, x, minus[y]), (minus[z], minus[x], minus[y])]
        best, number = faces[1], "1"
        for index in (0, 3, 2, 5, 4):  # of equals, the later wins
            face = faces[index]
            wins = self._op(f"fcmp oge double {face[0]}, {best[0]}")
            major, s, t = (self._select(wins, "double", *pair) for pair in zip(face, best, strict=True))
            best, number = (major, s, t), self._select(wins, "i64", str(index), number)
        major = self._select(self._op(f"fcmp oeq double {best[0]}, 0.0"), "double", "1.0", best[0])
        ratios = (self._op(f"fdiv double {each}, {major}") for each in best[1:])
        return [number, *(self._op(f"fmul double {self._op(f'fadd double {each}, 1.0')}, 0.5") for each in ratios)]

    def _mode(self, axis: int) -> AddressMode:
        """Only normalised coordinates can wrap or be mirrored."""
        mode = self._sampling.address_modes[axis]
        return mode if self._is_normalized or mode == AddressMode.BORDER else AddressMode.CLAMP

    def _in_texels(self, axis: int, at: str) -> str:
        """A finite double, at most two texels outside the texture, or outside it and its mirror image."""
        size, mode = self._op(f"sitofp i64 {self._size(axis)} to double"), self._mode(axis)
        if mode in (AddressMode.WRAP, AddressMode.MIRROR):
            period = 1.0 if mode == AddressMode.WRAP else 2.0
            whole = self._op(f"call double @llvm.floor.f64(double {self._op(f'fdiv double {at}, {period}')})")
            at = self._op(f"fsub double {at}, {self._op(f'fmul double {whole}, {period}')}")
        if mode != AddressMode.CLAMP:  # which takes a NaN to the first texel anyway
            at = self._select(self._op(f"fcmp ord double {at}, 0.0"), "double", at, "0.0")
        at = self._op(f"fmul double {at}, {size}") if self._is_normalized else at
        if mode in (AddressMode.WRAP, AddressMode.MIRROR):
            return at
        end = self._op(f"fadd double {size}, 2.0")
        at = self._select(self._op(f"fcmp ogt double {at}, -2.0"), "double", at, "-2.0")
        return self._select(self._op(f"fcmp olt double {at}, {end}"), "double", at, end)

    def _nearest(self, axis: int, at: str) -> _Tap:
        if self._is_normalized:
            scale = float(1 << _COORDINATE_BITS)
            cut = self._op(f"call double @llvm.floor.f64(double {self._op(f'fmul double {at}, {scale}')})")
            at = self._op(f"fdiv double {cut}, {scale}")
        return self._addressed(axis, self._floor(self._in_texels(axis, at)))

    def _neighbours(self, axis: int, at: str, *, gathers: bool = False) -> tuple[_Tap, _Tap, str]:
        """The texels on either side, and the weight of the second."""
        scaled = self._op(f"fmul double {self._in_texels(axis, at)}, {float(_ONE)}")
        positive = self._op(f"fadd double {scaled}, {2 * _ONE + 0.5}")  # so that cutting it rounds down
        fixed = self._op(f"sub i64 {self._op(f'fptosi double {positive} to i64')}, {2 * _ONE + _ONE // 2}")
        if self._mode(axis) == AddressMode.CLAMP and not gathers:
            last = self._op(f"shl i64 {self._op(f'sub i64 {self._size(axis)}, 1')}, {_WEIGHT_BITS}")
            fixed = self._clamped(fixed, "0", last)
            ends = (fixed, self._op(f"add i64 {fixed}, {_ONE - 1}"))
            low, high = (self._tap(axis, self._op(f"lshr i64 {each}, {_WEIGHT_BITS}")) for each in ends)
        else:
            index = self._op(f"ashr i64 {fixed}, {_WEIGHT_BITS}")
            low, high = self._addressed(axis, index), self._addressed(axis, self._op(f"add i64 {index}, 1"))
        return low, high, self._op(f"and i64 {fixed}, {_ONE - 1}")

    def _addressed(self, axis: int, index: str) -> _Tap:
        size, mode = self._size(axis), self._mode(axis)
        last, is_inside = self._op(f"sub i64 {size}, 1"), self._op(f"icmp ult i64 {index}, {size}")
        if mode == AddressMode.WRAP:
            wrapped = self._select(self._op(f"icmp slt i64 {index}, 0"), "i64", last, "0")
            index = self._select(is_inside, "i64", index, wrapped)
        elif mode == AddressMode.MIRROR:
            mirrored = self._op(f"sub i64 {self._op(f'add i64 {size}, {last}')}, {index}")
            index = self._select(self._op(f"icmp slt i64 {index}, {size}"), "i64", index, mirrored)
        return self._tap(axis, self._clamped(index, "0", last), is_inside if mode == AddressMode.BORDER else "true")

    def _tap(self, axis: int, index: str, is_inside: str = "true") -> _Tap:
        stride = self._field(("pitch", "slice_pitch")[axis - 1]) if axis else self._texel.nbytes
        return _Tap(self._op(f"mul i64 {index}, {stride}"), is_inside)

    # Texels.

    def _read(self, address: str, taps: Sequence[_Tap], counts: str = "true") -> str:
        """Its channels, each widened to 32 bits. The i1 `counts` says whether the fetch's result depends on them."""
        kind, bits, channels = self._texel
        stored, is_inside = f"<{channels} x i{bits}>", "true"
        for tap in taps:
            address = self._op(f"add i64 {address}, {tap.offset}")
            is_inside = self._op(f"and i1 {is_inside}, {tap.is_inside}")
        if self._is_partial:
            address = self._within_memory(address, self._op(f"and i1 {is_inside}, {counts}"))
        texel = self._op(f"load {stored}, {stored}* {self._op(f'inttoptr i64 {address} to {stored}*')}, align 1")
        texel = self._select(is_inside, stored, texel, f"<{', '.join(f'i{bits} {each}' for each in self._border())}>")
        if bits < 32:
            texel = self._op(f"{'sext' if kind == ChannelKind.SIGNED else 'zext'} {stored} {texel} to {self._words}")
        return self._from_half(texel) if (kind, bits) == (ChannelKind.FLOAT, 16) else texel

    def _within_memory(self, address: str, counts: str) -> str:
        """A texel's address, or one that can be read in its place. Also raises `reach`."""
        offset = self._op(f"sub i64 {address}, {self._field('host')}")
        end = self._op(f"add i64 {offset}, {self._texel.nbytes}")
        is_further = self._op(f"and i1 {counts}, {self._op(f'icmp ugt i64 {end}, {self.reach}')}")
        self.reach = self._select(is_further, "i64", end, self.reach)
        is_backed = self._op(f"icmp ule i64 {end}, {self._field('backed_bytes')}")
        return self._select(is_backed, "i64", address, "%descriptor")

    def _widened(self, texel: str) -> str:
        """With zeros for the channels that it lacks."""
        order = ", ".join(f"i32 {min(each, self._texel.channels)}" for each in range(4))
        return self._op(f"shufflevector {self._words} {texel}, {self._words} zeroinitializer, {TEXEL} <{order}>")

    def _border(self) -> list[int]:
        """The colour as it would be stored. Plain integers take the float's low bits."""
        kind, bits, channels = self._texel
        colour = np.array(self._sampling.border[:channels], np.float32)
        if self._sampling.normalizes_reads:
            scaled = np.nan_to_num(colour).clip(-(kind == ChannelKind.SIGNED), 1) * self._largest
            return [int(each) % (1 << bits) for each in scaled]
        if (kind, bits) == (ChannelKind.FLOAT, 16):
            cut = (colour.clip(-65504, 65504).view(np.uint32) & 0xFFFF_E000).view(np.float32)
            return [int(each) for each in cut.astype(np.float16).view(np.uint16)]
        return [int(each) % (1 << bits) for each in colour.view(np.uint32)]

    def _from_half(self, halves: str) -> str:
        """Not every processor has an instruction for it."""
        magnitude = self._op(f"and {self._words} {halves}, {self._all(0x7FFF)}")
        moved = self._op(f"shl {self._words} {magnitude}, {self._all(13)}")
        finite = self._op(f"fmul {self._singles} {self._floats(moved)}, {self._all(2.0**112, 'float')}")
        is_finite = self._op(f"icmp ult {self._words} {magnitude}, {self._all(0x7C00)}")
        other = self._op(f"or {self._words} {moved}, {self._all(0x7F80_0000)}")
        bits = self._op(f"select {self._truths} {is_finite}, {self._words} {self._bits(finite)}, {self._words} {other}")
        sign = self._op(f"shl {self._words} {self._op(f'xor {self._words} {halves}, {magnitude}')}, {self._all(16)}")
        return self._op(f"or {self._words} {bits}, {sign}")

    def _normalized(self, integers: str, largest: int) -> str:
        """The lowest signed value stands for -1, as the one above it does."""
        is_lower = self._op(f"icmp slt {self._words} {integers}, {self._all(-largest)}")
        raised = self._op(
            f"select {self._truths} {is_lower}, {self._words} {self._all(-largest)}, {self._words} {integers}"
        )
        floats = self._op(f"sitofp {self._words} {raised} to {self._singles}")
        return self._bits(self._op(f"fdiv {self._singles} {floats}, {self._all(largest, 'float')}"))

    def _converted(self, texel: str) -> str:
        return self._widened(self._normalized(texel, self._largest) if self._sampling.normalizes_reads else texel)

    def _weighted(self, start: str, taps: Sequence[_Tap], weight: str) -> str:
        """A texel of no weight adds nothing, even if it is not finite."""
        counts = self._op(f"icmp ne i64 {weight}, 0")
        texel = self._select(counts, self._words, self._read(start, taps, counts), "zeroinitializer")
        floats = self._op(
            f"{'sitofp' if self._sampling.normalizes_reads else 'bitcast'} {self._words} {texel} to {self._singles}"
        )
        first = self._op(
            f"insertelement {self._doubles} undef, double {self._op(f'sitofp i64 {weight} to double')}, i32 0"
        )
        weights = self._op(
            f"shufflevector {self._doubles} {first}, {self._doubles} undef, {self._words} zeroinitializer"
        )
        return self._op(
            f"fmul {self._doubles} {self._op(f'fpext {self._singles} {floats} to {self._doubles}')}, {weights}"
        )

    def _rounded(self, total: str) -> str:
        """Filtered integers keep 16 bits, and filtered halves are halves."""
        if self._sampling.normalizes_reads:
            steps = 0x7FFF if self._texel.kind == ChannelKind.SIGNED else 0xFFFF
            scaled = self._op(f"fmul {self._doubles} {total}, {self._all(steps / self._largest / _ONE, 'double')}")
            positive = self._op(f"fadd {self._doubles} {scaled}, {self._all(2 * steps + 0.5, 'double')}")
            cut = self._op(f"fptosi {self._doubles} {positive} to {self._words}")
            whole = self._op(f"sub {self._words} {cut}, {self._all(2 * steps)}")
            return self._normalized(whole, steps)
        scaled = self._op(f"fmul {self._doubles} {total}, {self._all(1 / _ONE, 'double')}")
        bits = self._bits(self._op(f"fptrunc {self._doubles} {scaled} to {self._singles}"))
        if self._texel.bits == 16:
            return self._op(
                f"and {self._words} {self._op(f'add {self._words} {bits}, {self._all(0x1000)}')}, {self._all(-0x2000)}"
            )
        return bits

    # IR.

    def _op(self, expression: str) -> str:
        self.lines.append(f"%v{len(self.lines)} = {expression}")
        return f"%v{len(self.lines) - 1}"

    def _field(self, name: str) -> str:
        address = self._op(f"add i64 %descriptor, {getattr(Descriptor, name).offset}")
        return self._op(f"load i64, i64* {self._op(f'inttoptr i64 {address} to i64*')}")

    def _size(self, axis: int) -> str:
        return self._field(("width", "height", "depth")[axis])

    def _select(self, condition: str, type_: str, yes: str, no: str) -> str:
        return self._op(f"select i1 {condition}, {type_} {yes}, {type_} {no}")

    def _clamped(self, value: str, low: str, high: str) -> str:
        value = self._select(self._op(f"icmp sgt i64 {value}, {low}"), "i64", value, low)
        return self._select(self._op(f"icmp slt i64 {value}, {high}"), "i64", value, high)

    def _floor(self, value: str) -> str:
        return self._op(f"fptosi double {self._op(f'call double @llvm.floor.f64(double {value})')} to i64")

    def _floats(self, bits: str) -> str:
        return self._op(f"bitcast {self._words} {bits} to {self._singles}")

    def _bits(self, floats: str) -> str:
        return self._op(f"bitcast {self._singles} {floats} to {self._words}")

    def _all(self, value: float, type_: str = "i32") -> str:
        """A constant with `value` in every channel."""
        literal = str(value) if type_ == "i32" else "0x" + struct.pack(">d", value).hex()
        return f"<{', '.join([f'{type_} {literal}'] * self._texel.channels)}>"
