"""A footprint has what the engine writes, but for the stores that depend on data."""

import struct

import numpy as np

import cudamagic
from cudamagic.compiler.builder import build
from cudamagic.model.launch import Configuration, Dim3
from cudamagic.model.options import Options
from cudamagic.model.source import Source
from cudamagic.ptx.analysis.footprint import footprint
from cudamagic.runtime.process import devices

KERNEL = """
__global__ void scatter(char* certain, char* by_data, int n, unsigned long long wide) {
    int i = (blockIdx.x * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    if (by_data[i] == 0) by_data[500 + i] = 1;
    for (int k = i; k < n; k += 3 * n / 4) certain[k / 7 * 9 + k % 3] = 1;
    if (i & 1) certain[2000 + (i - 40) / 3 + (i - 40) % n] = 1;
    else certain[3000 + ((wide * i >> 33) ^ min(i, 20u)) % 512] = 1;
}
"""


def test_a_footprint_agrees_with_the_engine():
    names = {"certain": np.zeros(4096, np.int8), "by_data": np.zeros(4096, np.int8)}
    launch = "scatter<<<3, dim3(8, 4)>>>(certain, by_data, 200, 0x1234567891);"
    assert cudamagic.run(KERNEL + launch, names, device="cpu", sanitize=False).ok

    built = build(Source(KERNEL), devices.resolve("cpu")[0], Options())
    configuration = Configuration(built.kernels[0], Dim3(3), Dim3(8, 4))
    parameters = struct.pack("QQiQ", 0, 0, 200, 0x1234567891)
    found = footprint(built.ptx, configuration, parameters, {0: ("certain", 0), 8: ("by_data", 0)})
    written = found.bytes_of("certain", writes=True)
    offsets = [at for start, end in zip(written.starts, written.ends, strict=True) for at in range(start, end)]
    assert offsets == np.flatnonzero(names["certain"]).tolist()
    assert not found.bytes_of("by_data", writes=True)
    assert found.bytes_of("by_data", writes=False).ends.tolist() == [96]
