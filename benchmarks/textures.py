"""A filtered 2-D fetch on the CPU engine, against a plain load in the same loop: processor time on one core."""

import struct
import sys
import time

import numpy as np
from cpu_workloads import verdict

from cudamagic.backends.cpu.machine import Machine
from cudamagic.compiler.builder import build
from cudamagic.devices.models import DEFAULT_MODEL
from cudamagic.model.job import Array
from cudamagic.model.launch import Configuration, Dim3
from cudamagic.model.options import Options
from cudamagic.model.source import Source
from cudamagic.model.textures import ChannelKind, Format, Sampling, Texels, Texture

TIMES_A_LOAD = 10
SIDE, TAPS, REPEATS = 1024, 16, 5
KERNELS = f"""
constexpr int SIDE = {SIDE}, TAPS = {TAPS};
__global__ void loads(const float* image, float* out) {{
    int x = threadIdx.x, y = blockIdx.x;
    float sum = 0;
    for (int k = 0; k < TAPS; ++k) sum += image[y * SIDE + min(x + k, SIDE - 1)];
    out[y * SIDE + x] = sum;
}}
__global__ void fetches(cudaTextureObject_t image, float* out) {{
    int x = threadIdx.x, y = blockIdx.x;
    float sum = 0;
    for (int k = 0; k < TAPS; ++k) sum += tex2D<float>(image, x + k + 0.3f, y + 0.8f);
    out[y * SIDE + x] = sum;
}}
"""
SMOOTH = Texture("", Texels(Format(ChannelKind.FLOAT, 32, 1), SIDE, SIDE), Sampling(filters=True))


def nanoseconds(name: str, *, sanitize: bool) -> float:
    """For each load or fetch."""
    built = build(Source(KERNELS), DEFAULT_MODEL, Options())
    machine = Machine(built, DEFAULT_MODEL, sanitize=sanitize, cores=1)
    image, out = np.ones((2, SIDE, SIDE), np.float32)
    described = Array("", image.dtype, image.shape, image.nbytes, texture=SMOOTH if name == "fetches" else None)
    source, result = (machine.attach(each.ctypes.data, described) for each in (image, out))
    parameters = struct.pack("2Q", machine.argument_for(source, described), result)
    configuration = Configuration(next(each for each in built.kernels if each.name == name), Dim3(SIDE), Dim3(SIDE))
    times = []
    for _ in range(REPEATS):
        out[:], began = 0, time.process_time()
        machine.launch(configuration, parameters)
        times.append(time.process_time() - began)
        assert (out == TAPS).all(), f"{name} gave a wrong result"
    return 1e9 * min(times) / (out.size * TAPS)


def main() -> int:
    met = []
    for sanitize in (True, False):
        load, fetch = (nanoseconds(name, sanitize=sanitize) for name in ("loads", "fetches"))
        label = f"{'all checks' if sanitize else 'bounds alone'}, {fetch:.2f} ns against {load:.2f} ns"
        met.append(verdict(label, fetch / load, TIMES_A_LOAD))
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
