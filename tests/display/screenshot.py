"""Retakes the README's picture: `python tests/display/screenshot.py`."""

import io
import tempfile
from pathlib import Path

import gallery
import lab
from PIL import Image

TARGET = Path(__file__).parents[2] / "docs/images/notebook.png"

RACY = """\
%%cuda_launch --grid side --block 256
__global__ void mirror(float* depth, int side) {
    __shared__ float row[256];
    row[threadIdx.x] = depth[blockIdx.x * side + threadIdx.x];
    depth[blockIdx.x * side + threadIdx.x] = row[255 - threadIdx.x];
}"""


def main():
    notebook = gallery.notebook([gallery.SETUP, gallery.REFUSED, gallery.FIXED, RACY])
    with tempfile.TemporaryDirectory() as folder, lab.jupyterlab(Path(folder)) as server, lab.chromium() as browser:
        page = browser.new_page(viewport={"width": 980, "height": 2000}, device_scale_factor=1.5)
        server.open(page, notebook, "Light").run_all()
        first, last = (page.locator(".jp-Cell").nth(index).bounding_box() for index in (0, 3))
        page.add_style_tag(content=".jp-cell-toolbar { display: none }")
        shot = page.screenshot(clip=first | {"height": last["y"] + last["height"] - first["y"]})
    TARGET.parent.mkdir(parents=True, exist_ok=True)
    image = Image.open(io.BytesIO(shot)).convert("RGB")
    image.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=2, dither=Image.Dither.NONE).save(TARGET, optimize=True)


if __name__ == "__main__":
    main()
