"""A notebook with every kind of output, for the browser tests and the README's screenshot."""

import nbformat

SETUP = """\
%load_ext cudamagic
import numpy as np
side = 264; depth = np.zeros((side, side), np.float32)"""

REFUSED = """\
%%cuda_launch
__global__ void ripple(float* depth, int side) {
    int x = blockIdx.x * blockDim.x + threadIdx.x;
    int y = blockIdx.y * blockDim.y + threadIdx.y;
    depth[y * side + x] = sinf(hypotf(x - 80, y - 90) / 7) + sinf(hypotf(x - 190, y - 170) / 7);
}
dim3 blockSize(8, 8), gridSize(33, 33);
ripple<<<blockSize, gridSize>>>(depth, side);"""

FIXED = """\
%%cuda_launch
dim3 blockSize(8, 8), gridSize(33, 33);
ripple<<<gridSize, blockSize>>>(depth, side);"""

OTHERS = [
    """\
wave, small, table = np.zeros(1_000_000, "f4"), np.zeros(10, "i4"), np.zeros((4, 4), "f4")
photo, holes = np.zeros((200, 300, 3), "u1"), np.zeros((100, 100), "f4")
cross = np.zeros((1024, 1024), "f4")""",
    """\
%%cuda_launch --size wave.size
__global__ void shapes(float* wave, int* small, float* table, unsigned char* photo, float* holes, float* cross) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < 1000000) wave[i] = i / 10000 == 70 ? NAN : sinf(i / 4e4f) * i;
    if (i < 10) small[i] = i * i;
    if (i < 16) table[i] = i / 3.f;
    if (i < 180000) photo[i] = i % 3 == 0 ? i / 3 % 300 * 255 / 300 : i % 3 == 1 ? i / 900 : 160;
    if (i < 10000) holes[i] = sqrtf(hypotf(i % 100 - 50, i / 100 - 50) - 12);
    if (i < 1024) cross[500 * 1024 + i] = cross[i * 1024 + 700] = 1;
    if (i == 0) printf("<script>alert('$x$')</script>\\n");
}""",
    """\
%%cuda_launch --map --grid 3 --block 4
__global__ void few(int* small) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < 9) small[i] = -i;
}""",
    """\
%%cuda_launch --map --grid 3800 --block 256
__global__ void many(float* wave) { wave[blockIdx.x * blockDim.x + threadIdx.x] = blockIdx.x; }""",
    "%cuda_launch --map ripple<<<dim3(16, 15), dim3(16, 16)>>>(depth, side)",
    """\
%%cuda_launch --profile --ptx --grid (8, 8) --block (32, 32) --args (depth, np.zeros_like(depth), side)
__global__ void transpose(const float* in, float* out, int n) {
    __shared__ float tile[32][32];
    int x = blockIdx.x * 32 + threadIdx.x, y = blockIdx.y * 32 + threadIdx.y;
    tile[threadIdx.x][threadIdx.y] = in[y * n + x];
    __syncthreads();
    if (threadIdx.x % 2) out[x * n + y] = tile[threadIdx.x][threadIdx.y];
}""",
    """\
%%cuda_launch --grid 1 --block 32 --raises race
__global__ void shift(int* small) {
    __shared__ int s[32];
    int unused;
    s[threadIdx.x] = threadIdx.x;
    small[threadIdx.x % 10] = s[31 - threadIdx.x];
}""",
    """\
%%cuda_launch --grid 4096//THREADS --block THREADS --tune THREADS=[64,256,2048]
__global__ void same(float* wave) { wave[blockIdx.x * blockDim.x + threadIdx.x] *= 1; }""",
    "%cuda_device cpu:t4",
    "%cuda_device --list",
    "%cuda_explain block-too-large",
]


def notebook(cells):
    """It ends with an empty cell."""
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    cells = [nbformat.v4.new_code_cell(cell) for cell in (*cells, "")]
    return nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel})
