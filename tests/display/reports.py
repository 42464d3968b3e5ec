"""Reports built by hand, and what a reader would see of their HTML."""

import base64
import io
from html.parser import HTMLParser

import numpy as np
from PIL import Image

from cudamagic.devices.models import MODELS
from cudamagic.devices.occupancy import occupancy
from cudamagic.display.array_summaries import describe
from cudamagic.model.build import Kernel
from cudamagic.model.launch import Dim3
from cudamagic.model.report import LaunchReport, Report

T4 = MODELS["t4"]


def launch(grid=(4,), block=(256,), kernel="k"):
    return LaunchReport(kernel, Dim3(*grid), Dim3(*block), 0, True, occupancy(T4, Dim3(*block).size), 0.002)


def ran(arrays=None, **fields):
    described = tuple(describe(name, np.asarray(data), "changed") for name, data in (arrays or {}).items())
    usual = {"ok": True, "launches": (launch(),), "device": T4, "kernels": (Kernel("k", registers=16),)}
    return Report(**usual | fields, arrays=described)


class Page(HTMLParser):
    def __init__(self, report):
        super().__init__()
        self.text, self.tags, self._images = "", set(), {}
        self.feed(report._repr_html_())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "img":
            self._images[dict(attributes)["alt"]] = dict(attributes)["src"]

    def handle_data(self, data):
        self.text += data

    def has_picture(self, description):
        return description in self._images

    def image(self, description):
        return Image.open(io.BytesIO(base64.b64decode(self._images[description].partition(",")[2])))

    def pixels(self, description):
        return plotted(self.image(description))


def plotted(image):
    """The colours of a picture's first opaque rectangle, which is its plot."""
    pixels = np.asarray(image.convert("RGBA")).astype(int)
    is_opaque = np.pad(pixels[..., 3] == 255, (0, 1))
    top = is_opaque[:, :24].all(axis=1).argmax()
    return pixels[top : top + is_opaque[top:, 0].argmin(), : is_opaque[top].argmin(), :3]


def inked(image, colour):
    """The rows and the columns of the pixels that have this colour."""
    pixels = np.asarray(image.convert("RGBA"))
    return np.nonzero((pixels[..., :3] == colour).all(axis=2) & (pixels[..., 3] > 128))
