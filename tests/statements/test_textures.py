"""Textures and surfaces in statements, and arrays of the notebook as textures."""

import numpy as np
import pytest

SHIFT = """
__global__ void shift(cudaTextureObject_t image, float* out, float by) {
    out[threadIdx.y * 8 + threadIdx.x] = tex2D<float>(image, threadIdx.x + by, threadIdx.y + 0.5f);
}
"""
MAKE = """
cudaChannelFormatDesc texel = cudaCreateChannelDesc<float>();
cudaArray_t array;
cudaMallocArray(&array, &texel, 8, 4, cudaArraySurfaceLoadStore);
cudaMemcpy2DToArray(array, 0, 0, image, 32, 32, 4, cudaMemcpyHostToDevice);
cudaResourceDesc resource = {};
resource.res.array.array = array;
cudaTextureDesc how = {};
how.addressMode[0] = cudaAddressModeClamp, how.filterMode = cudaFilterModeLinear;
cudaTextureObject_t smooth;
cudaCreateTextureObject(&smooth, &resource, &how, nullptr);
"""
TWICE = """
__global__ void twice(cudaSurfaceObject_t s, int step) {
    surf2Dwrite(2 * surf2Dread<float>(s, threadIdx.x * step, threadIdx.y), s, threadIdx.x * step, threadIdx.y);
}
"""
SURFACE = "cudaSurfaceObject_t canvas; cudaCreateSurfaceObject(&canvas, &resource);\n"


def arrays():
    return {"image": np.arange(32, dtype="f4").reshape(4, 8), "out": np.zeros((4, 8), "f4")}


def moved(image):
    return image[:, [1, 2, 3, 4, 5, 6, 7, 7]]


def test_a_texture_sees_what_a_surface_wrote(cells):
    given = arrays()
    image = given["image"].copy()
    work = """twice<<<1, dim3(8, 4)>>>(canvas, 4);
        shift<<<1, dim3(8, 4)>>>(smooth, out, 0.75f);
        cudaMemcpy2DFromArray(image, 32, array, 0, 0, 32, 4, cudaMemcpyDeviceToHost);
        cudaDestroyTextureObject(smooth); cudaDestroySurfaceObject(canvas); cudaFreeArray(array);"""
    cells.clean(SHIFT + TWICE + MAKE + SURFACE + work, **given)
    np.testing.assert_array_equal(given["image"], 2 * image)
    np.testing.assert_array_equal(given["out"], 1.5 * image + 0.5 * moved(image))


def test_linear_memory_and_a_volume(cells):
    cell = """__global__ void add(cudaTextureObject_t line, cudaTextureObject_t volume, float* out) {
            int i = threadIdx.x;
            out[i] = tex1Dfetch<float>(line, i + 1) + tex3D<float>(volume, i % 4, i / 4 % 4, i / 16);
        }
        cudaChannelFormatDesc texel = cudaCreateChannelDesc(32, 0, 0, 0, cudaChannelFormatKindFloat);
        cudaResourceDesc resource = {};
        cudaMemcpy3DParms copy = {0};
        copy.extent = make_cudaExtent(4, 4, 2), copy.kind = cudaMemcpyDefault;
        cudaMalloc3DArray(&copy.dstArray, &texel, copy.extent);
        copy.srcPtr = make_cudaPitchedPtr(image, 16, 4, 4);
        cudaMemcpy3D(&copy);
        cudaTextureDesc how = {};
        cudaTextureObject_t line, volume;
        resource.res.array.array = copy.dstArray;
        cudaCreateTextureObject(&volume, &resource, &how, nullptr);
        resource.resType = cudaResourceTypeLinear;
        resource.res.linear = {source, texel, 128};
        cudaCreateTextureObject(&line, &resource, &how, nullptr);
        add<<<1, 32>>>(line, volume, out);"""
    given = arrays()
    cells.clean(cell, source=100 * given["image"], **given)
    np.testing.assert_array_equal(given["out"].ravel(), np.arange(32) + 100 * (np.arange(1, 33) % 32))


def test_arrays_of_the_notebook_take_turns_as_textures(cells):
    given = arrays()
    image = given["image"].copy()
    cells.clean(SHIFT + "shift<<<1, dim3(8, 4)>>>(image, out, 1); shift<<<1, dim3(8, 4)>>>(out, image, 1);", **given)
    np.testing.assert_array_equal(given["image"], moved(moved(image)))


def test_why_does_not_deny_that_a_texture_was_read(planned):
    report = planned.run(SHIFT + "shift<<<1, dim3(8, 4)>>>(image, out, 1);", {"why": "out[1, 1]"}, **arrays())
    assert "not followed through textures" in str(report)


def test_flags_pass_an_image_with_channels(cells):
    cell = """__global__ void green(cudaTextureObject_t image, float* out) {
        out[threadIdx.y * 8 + threadIdx.x] = tex2D<uchar4>(image, threadIdx.x, threadIdx.y).y;
    }"""
    image, out = np.arange(128, dtype="u1").reshape(4, 8, 4), np.zeros((4, 8), "f4")
    cells.clean(cell, {"grid": 1, "block": (8, 4)}, image=image, out=out)
    np.testing.assert_array_equal(out, image[..., 1])


@pytest.mark.parametrize(
    ("image", "words"),
    [
        (np.zeros((4, 8)), "holds float64"),
        (np.zeros((4, 8), "i4"), "fetches floats from the texture image, which holds 32-bit signed integers"),
        (np.zeros(8, "f4"), "uses tex2D on the texture image, which is over linear memory"),
    ],
)
def test_an_array_that_does_not_suit_the_fetch(cells, image, words):
    report = cells.run(SHIFT + "shift<<<1, dim3(8, 4)>>>(image, out, 1);", **arrays() | {"image": image})
    assert [words in each.message for each in report.diagnostics if each.severity == "error"] == [True], report


@pytest.mark.parametrize(
    ("work", "code", "words"),
    [
        ("cudaDestroyTextureObject(smooth); shift<<<1, 8>>>(smooth, out, 0);", "bad-texture", "smooth, which has been"),
        ("cudaFreeArray(array); shift<<<1, 8>>>(smooth, out, 0);", "use-after-free", "array"),
        ("shift<<<1, 8>>>(canvas, out, 0);", "bad-texture", "uses the surface canvas as a texture"),
        ("how.seamlessCubemap = 1; cudaCreateTextureObject(&smooth, &resource, &how, 0);", "unsupported-call", "seam"),
        ("twice<<<1, 8>>>(canvas, 1);", "misaligned-access", "at x = 1"),
        ("twice<<<1, 9>>>(canvas, 4);", "out-of-bounds", "the surface canvas, which has 8 x 4 texels"),
        ("twice<<<1, dim3(8, 2)>>>(canvas, 0);", "race", "array"),
    ],
)
def test_mistakes_are_named(planned, work, code, words):
    report = planned.run(SHIFT + TWICE + MAKE + SURFACE + work, **arrays())
    assert [(each.code, words in each.message) for each in report.diagnostics if each.severity == "error"] == [
        (code, True)
    ], report
