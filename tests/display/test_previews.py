import ml_dtypes
import numpy as np
import pytest
from display.reports import Page, inked, ran

import cudamagic
from cudamagic.display import pictures

PICTURE = "a"
RED = [255, 32, 64]


def test_a_vector_is_a_line_that_follows_it():
    image = Page(ran({"a": np.arange(5000)})).image(PICTURE)
    assert np.corrcoef(*inked(image, pictures.BLUE))[0, 1] < -0.999  # a picture's y runs downwards
    assert image.tobytes() != Page(ran({"a": np.linspace(0, 4999, 5040)})).image(PICTURE).tobytes()  # by its labels


@pytest.mark.parametrize("length", [361, 100_003, 3_000_000])
def test_a_long_vector_keeps_a_spike_a_dip_and_a_nan(length):
    values = np.zeros(length, np.float32)
    values[length // 4 + 1], values[length // 2 + 1], values[-1] = 5, np.nan, -5
    image = Page(ran({"a": values})).image(PICTURE)
    ys, xs = inked(image, pictures.BLUE)
    assert np.ptp(ys) > 75
    places = [xs[ys.argmin()], inked(image, pictures.RED)[1].mean(), xs[ys.argmax()]]
    assert (np.array(places) - xs.min()) / np.ptp(xs) == pytest.approx([0.25, 0.5, 1], abs=0.03)


@pytest.mark.parametrize(("ground", "ink"), [(0, 1), (1, 0)])
@pytest.mark.parametrize("shape", [(1024, 1024), (641, 400), (4, 300, 1300), (700, 700, 3)])
def test_a_large_array_keeps_one_row_one_column_and_one_element(shape, ground, ink):
    values = np.full(shape, ground, np.float32)
    plane = values if shape[-1] == 3 else values.reshape(-1, shape[-1])
    plane[101], plane[:, 203], plane[-1, -1] = ink, ink, ink
    pixels = Page(ran({"a": values})).pixels(PICTURE)
    is_inked = (pixels == pixels[-1, -1]).all(axis=2)
    assert is_inked.all(axis=1).any() and is_inked.all(axis=0).any()
    assert is_inked.mean() < 0.03


def test_a_nan_is_drawn_even_in_noise_that_must_be_drawn_coarsely():
    values = np.random.default_rng(0).random((999, 999), np.float32)
    values[500, 500] = np.nan
    ys, xs = inked(Page(ran({"a": values})).image(PICTURE), RED)
    assert 0 < len(ys) < 200
    assert xs.mean() == pytest.approx(160, abs=4)


def test_a_matrix_is_a_heat_map_from_dark_to_light():
    page = Page(ran({"a": np.repeat(np.arange(64.0)[:, None], 128, axis=1)}))
    brightness = page.pixels(PICTURE) @ (3, 6, 1)
    assert brightness.shape == (128, 256)
    assert (np.diff(brightness[::16], axis=0) > 0).all()
    assert "from 0 to 63" in page.text


@pytest.mark.parametrize(
    ("colour", "dtype", "shown"),
    [
        ((10, 200, 30), "u1", [10, 200, 30]),
        ((10, 200, 30, 0), "u1", [10, 200, 30]),
        ((0, 1, 0.2), "f4", [0, 255, 51]),
        (100, "u1", [100, 100, 100]),
    ],
)
def test_an_image_is_shown_as_it_is(colour, dtype, shown):
    image = np.zeros((20, 20, *np.shape(colour)), dtype)
    image[:10] = colour
    pixels = Page(ran({"a": image})).pixels(PICTURE)
    assert (pixels[0, 0].tolist(), pixels[-1, -1].tolist()) == (shown, [0, 0, 0])


def test_small_and_level_arrays_are_given_in_numbers():
    report = ran({"a": np.full(1000, 7), "b": [1, 2, 3], "c": [[1, 20], [300, 4]]})
    assert "all 7" in str(report)
    assert "[1, 2, 3]" in str(report)
    assert "    1  20\n  300   4" in str(report)
    assert not Page(report).has_picture(PICTURE)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.complex64, ml_dtypes.bfloat16])
def test_nan_and_infinity_are_counted_and_drawn(dtype):
    values = np.ones((32, 32), dtype)
    values[0, :3], values[5, 5] = np.nan, -np.inf
    report = ran({"a": values})
    assert "holds 3 NaN and 1 infinite" in str(report)
    assert "holds 3 NaN and 1 infinite" in Page(report).text
    assert Page(report).pixels(PICTURE)[0, 0].tolist() == RED


@pytest.mark.parametrize("view", [np.s_[:], np.s_[:, ::2]])
def test_one_nan_among_millions_is_found(view):
    values = np.zeros((2000, 3000), np.float32)
    values[1234, 1234], values[1, 2], values[-2, -4] = np.nan, -5, 7
    assert "from -5 to 7; holds 1 NaN" in str(ran({"a": values[view]}))


def test_a_pattern_of_even_period_does_not_vanish():
    stripes = np.zeros((1024, 1024), np.float32)
    stripes[1::2] = 1
    assert np.ptp(Page(ran({"a": stripes})).pixels(PICTURE)[..., 1]) > 100


@pytest.mark.parametrize("shape", [(), (0,), (1,), (0, 9), (1, 99), (99, 1), (2, 5000), (9, 9, 3), (3, 9, 9), (2,) * 6])
@pytest.mark.parametrize("dtype", ["?", "i1", "u8", "f2", "f8", "c16", "S1", "V3", [("x", "f4"), ("v", "i4", 2)]])
def test_every_shape_and_type_is_shown(shape, dtype):
    dtype = np.dtype(dtype)
    noise = np.random.default_rng(0).bytes(int(np.prod(shape)) * dtype.itemsize)
    report = ran({"a": np.frombuffer(noise, dtype).reshape(shape)})
    assert str(shape) in str(report)
    assert str(shape) in Page(report).text


def test_show_picks_the_arrays(device):
    source = "__global__ void k(const float* a, float* b) { b[threadIdx.x] = a[threadIdx.x]; }"
    arrays = {"a": np.arange(32, dtype="f4"), "b": np.zeros(32, "f4")}
    page = Page(cudamagic.run(source, arrays, grid=1, block=32, show="a", device=device))
    assert page.has_picture(PICTURE)
    assert not page.has_picture("b")


def test_a_second_run_keeps_the_picture_of_its_output(device):
    source = "__global__ void k(float* a, const float* b) { a[threadIdx.x] = b[threadIdx.x]; }"
    arrays = {"a": np.arange(32, dtype="f4"), "b": np.arange(32, dtype="f4")}
    report = cudamagic.run(source, arrays, grid=1, block=32, device=device)
    assert "a unchanged" in str(report)
    assert Page(report).has_picture(PICTURE)
    assert not Page(report).has_picture("b")


@pytest.mark.gpu
def test_a_device_array_is_previewed():
    cupy = pytest.importorskip("cupy")
    source = "__global__ void k(float* a) { a[threadIdx.x] = threadIdx.x; }"
    page = Page(cudamagic.run(source, {"a": cupy.zeros(64, "f4")}, grid=1, block=64, device="gpu"))
    assert page.has_picture(PICTURE)
    assert "from 0 to 63" in page.text
