"""A filtered 2-D fetch on the CPU engine, against a plain load in the same loop."""

import sys

import numpy as np
from cpu_workloads import verdict

import cudamagic

TIMES_A_LOAD = 10
SIDE, TAPS, REPEATS = 256, 16, 40
CELL = """
__global__ void loads(const float* image, float* out) {
    int x = threadIdx.x, y = blockIdx.x;
    float sum = 0;
    for (int k = 0; k < TAPS; ++k) sum += image[y * SIDE + min(x + k, SIDE - 1)];
    out[y * SIDE + x] = sum;
}
__global__ void fetches(cudaTextureObject_t image, float* out) {
    int x = threadIdx.x, y = blockIdx.x;
    float sum = 0;
    for (int k = 0; k < TAPS; ++k) sum += tex2D<float>(image, x + k + 0.3f, y + 0.8f);
    out[y * SIDE + x] = sum;
}
cudaResourceDesc resource = {cudaResourceTypePitch2D};
resource.res.pitch2D = {image, cudaCreateChannelDesc<float>(), SIDE, SIDE, 4 * SIDE};
cudaTextureDesc how = {};
how.filterMode = cudaFilterModeLinear;
cudaTextureObject_t smooth;
cudaCreateTextureObject(&smooth, &resource, &how, nullptr);
for (int round = 0; round < REPEATS; ++round) {
    loads<<<SIDE, SIDE>>>(image, out);
    fetches<<<SIDE, SIDE>>>(smooth, out);
}
"""


def main() -> int:
    image = np.random.default_rng(0).random((SIDE, SIDE), np.float32)
    names = {"image": image, "out": np.zeros_like(image)}
    met = []
    for sanitize in (True, False):
        sizes = {"SIDE": SIDE, "TAPS": TAPS, "REPEATS": REPEATS}
        report = cudamagic.run(CELL, names, device="cpu", defines=sizes, sanitize=sanitize)
        load, fetch = (
            min(each.seconds for each in report.launches if each.kernel == kernel) / (SIDE * SIDE * TAPS)
            for kernel in ("loads", "fetches")
        )
        label = f"{'all checks' if sanitize else 'bounds alone'}, {fetch * 1e9:.2f} ns against {load * 1e9:.2f} ns"
        met.append(verdict(label, fetch / load, TIMES_A_LOAD))
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
