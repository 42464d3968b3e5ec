"""Titled pictures, as PNG or JPEG. Each is an output of its own, since an export removes those inside HTML."""

import base64
import functools
import io
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cudamagic.display.array_summaries import PICTURE_SIDE, Values

if TYPE_CHECKING:
    from PIL import Image

Colour = tuple[int, int, int]
Point = tuple[float, float]

# Legible on white and on black, as a picture's background is transparent.
GREY, BLUE, RED, AMBER = (133, 133, 133), (59, 130, 246), (229, 72, 77), (194, 116, 0)

_THINNEST = 48
_LINE_HEIGHT = 17
_OPACITIES = bytes(round(level / 51) * 51 for level in range(256))  # six levels keep a drawing within a PNG's palette
_COARSEST = 16


class Picture(NamedTuple):
    title: str
    media_type: str
    base64: str


@functools.cache
def _font() -> Any:
    from PIL import ImageFont

    return ImageFont.load_default(12)


@functools.lru_cache(maxsize=256)
def _lettering(text: str, colour: Colour = GREY) -> "Image.Image":
    """Pillow's own font has little beyond ASCII, so other letters are spelt by their names."""
    from PIL import Image, ImageDraw

    text = text.encode("ascii", "namereplace").decode()
    mask = Image.new("L", (math.ceil(_font().getlength(text)) + 1, _LINE_HEIGHT))
    ImageDraw.Draw(mask).text((0, _LINE_HEIGHT // 2), text, 255, _font(), "lm")
    return _inked(mask, colour)


def _inked(mask: "Image.Image", colour: Colour) -> "Image.Image":
    from PIL import Image

    layer = Image.new("RGBA", mask.size, colour)
    layer.putalpha(Image.frombytes("L", mask.size, mask.tobytes().translate(_OPACITIES)))
    return layer


class Canvas:
    """An area of `size` between a title and the lines of a caption. Coordinates start at the area's top left."""

    def __init__(self, title: str, size: tuple[int, int], caption: Sequence[str] = ()) -> None:
        from PIL import Image

        self._title = title
        self._top = _LINE_HEIGHT + 3
        width = max(size[0], *(_lettering(line).width for line in (title, *caption)))
        self._image = Image.new("RGBA", (width, self._top + size[1] + 3 + _LINE_HEIGHT * len(caption)))
        self.text((0, -self._top + _LINE_HEIGHT // 2), title)
        for number, line in enumerate(caption):
            self.text((0, size[1] + 3 + _LINE_HEIGHT * (number + 0.5)), line)

    def text(self, at: Point, text: str, colour: Colour = GREY, align: float = 0) -> None:
        """`at` is the middle of the text's left edge; with an `align` of 1, of its right edge."""
        letters = _lettering(text, colour)
        left, top = at[0] - align * letters.width, at[1] - _LINE_HEIGHT // 2 + self._top
        self._image.alpha_composite(letters, (round(left), round(top)))

    def lines(self, strokes: Sequence[Sequence[Point]], colour: Colour) -> None:
        """Each stroke joins its points. They are drawn at twice the size, which smooths them."""
        from PIL import Image, ImageDraw

        mask = Image.new("L", (2 * self._image.width, 2 * self._image.height))
        pen = ImageDraw.Draw(mask)
        for stroke in strokes:
            points = 2 * (np.asarray(stroke) + np.array([0, self._top]))
            pen.line(points.ravel().tolist(), 255, 3)
            pen.rectangle([*(points[0] - 1), *(points[0] + 1)], 255)  # a stroke of no length draws nothing
        self._image.alpha_composite(_inked(mask.reduce(2), colour))

    def shade(self, at: tuple[int, int], size: tuple[int, int]) -> None:
        self.raster(np.array([[(*GREY, 31)]], np.uint8), size, at=at)

    def raster(
        self, pixels: Values, size: tuple[int, int], palette: Sequence[int] = (), at: tuple[int, int] = (0, 0)
    ) -> None:
        """Bytes of grey, RGB, RGBA or indices into `palette`, enlarged to `size` without blurring."""
        from PIL import Image

        image = Image.fromarray(np.ascontiguousarray(pixels))
        if palette:
            image.putpalette(palette)
        self._image.paste(image.resize(size, Image.Resampling.NEAREST).convert("RGBA"), (at[0], at[1] + self._top))

    def picture(self, budget: float = math.inf) -> Picture:
        """A PNG; but a JPEG for a photograph whose PNG would take over `budget` characters."""
        from PIL import Image

        if colours := self._image.getcolors(256):
            palette = np.sort(np.array([colour for _, colour in colours], np.uint8).view(np.uint32).ravel())
            indices = np.searchsorted(palette, np.asarray(self._image).view(np.uint32)[..., 0])
            image = Image.fromarray(indices.astype(np.uint8))
            image.putpalette(palette.tobytes(), "RGBA")
            return self._encoded(image, "png", compress_level=2)
        if len((exact := self._encoded(self._image, "png", compress_level=1)).base64) <= budget:
            return exact
        on_white = Image.alpha_composite(Image.new("RGBA", self._image.size, "white"), self._image)
        return self._encoded(on_white.convert("RGB"), "jpeg", quality=80)

    def _encoded(self, image: "Image.Image", kind: str, **options: int) -> Picture:
        encoded = io.BytesIO()
        image.save(encoded, kind, **options)
        return Picture(self._title, f"image/{kind}", base64.b64encode(encoded.getvalue()).decode())


def fitted(draw: Callable[[int], Canvas], budget: int) -> Picture:
    """The most detailed picture that takes at most `budget` characters. `draw(n)` has n times less detail a side."""
    coarseness = 1
    while len((picture := draw(coarseness).picture(budget)).base64) > budget and coarseness < _COARSEST:
        coarseness = math.ceil(coarseness * math.sqrt(len(picture.base64) / budget))
    return picture


def shown_size(rows: int, columns: int) -> tuple[int, int]:
    """The width and height at which a matrix is shown: in proportion, unless that would leave a sliver."""
    longest = max(rows, columns)
    scale = PICTURE_SIDE // longest or PICTURE_SIDE / longest  # a whole number keeps the elements equal in size
    return max(math.ceil(columns * scale), _THINNEST), max(math.ceil(rows * scale), _THINNEST)
