"""The rules for clusters and cooperative launches, held against the driver of the GPU in this machine."""

import ctypes
import itertools

import pytest

from cudamagic.checks.launch import check_configuration
from cudamagic.checks.shapes import resident_blocks
from cudamagic.compiler.builder import build
from cudamagic.diagnostics import errors
from cudamagic.model.launch import Configuration, Dim3
from cudamagic.model.options import Options
from cudamagic.model.source import Source

pytestmark = pytest.mark.gpu

KERNELS = """
__global__ void plain(float* p) { if (p) p[0] = 1; }
__global__ void tiled(float* p) {
    __shared__ float tile[5000];
    if (!p) return;
    tile[threadIdx.x] = p[0];
    __syncthreads();
    p[1] = tile[(int)p[2]];
}
#if __CUDA_ARCH__ >= 900
__global__ void __cluster_dims__(2, 2, 1) clustered(float* p) { if (p) p[0] = 1; }
#endif
"""


class Driver:
    """Launches with a null argument, so the kernels do nothing and cannot fault."""

    def __init__(self):
        from cuda.bindings import driver

        from cudamagic.runtime.process.devices import resolve

        self.api = driver
        self.device = resolve("gpu")[0]
        built = build(Source(KERNELS), self.device, Options())
        self.kernels = {kernel.name: kernel for kernel in built.kernels}
        driver.cuInit(0)
        driver.cuCtxSetCurrent(driver.cuDevicePrimaryCtxRetain(driver.cuDeviceGet(self.device.ordinal)[1])[1])
        status, self.module = driver.cuModuleLoadData(built.cubin)
        assert not status

    def answer(self, launch):
        api = self.api
        function = api.cuModuleGetFunction(self.module, launch.kernel.symbol.encode())[1]
        settings = api.CUfunction_attribute
        api.cuFuncSetAttribute(function, settings.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, launch.shared)
        api.cuFuncSetAttribute(
            function, settings.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, int(launch.large_clusters)
        )
        config = api.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = launch.grid
        config.blockDimX, config.blockDimY, config.blockDimZ = launch.block
        config.sharedMemBytes = launch.shared
        attributes = self._attributes(launch)
        config.attrs, config.numAttrs = attributes, len(attributes)
        (status,) = api.cuLaunchKernelEx(config, function, ((0,), (ctypes.c_void_p,)), 0)
        assert not api.cuCtxSynchronize()[0]
        return status.name

    def _attributes(self, launch):
        names = self.api.CUlaunchAttributeID
        cooperative, cluster = self.api.CUlaunchAttribute(), self.api.CUlaunchAttribute()
        cooperative.id, cooperative.value.cooperative = names.CU_LAUNCH_ATTRIBUTE_COOPERATIVE, int(launch.cooperative)
        if not launch.cluster:
            return [cooperative]
        cluster.id = names.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        cluster.value.clusterDim.x, cluster.value.clusterDim.y, cluster.value.clusterDim.z = launch.cluster
        return [cooperative, cluster]

    def disagreements(self, launches):
        found, answers = [], set()
        for launch in launches:
            ours, theirs = (
                [error.code for error in errors(check_configuration(launch, self.device))],
                self.answer(launch),
            )
            answers.add(theirs)
            if bool(ours) == (theirs == "CUDA_SUCCESS"):
                shape = launch.grid[:], launch.block.x, launch.shared, launch.cluster, launch.large_clusters
                found.append(f"{launch.kernel.name} {shape}: driver {theirs}, rules {ours}")
        assert len(answers) > 1, "the launches must lie on both sides of the limits"
        return found


@pytest.fixture(scope="module")
def driver():
    return Driver()


def test_cooperative_limit_is_exact(driver):
    launches = []
    for name, threads, shared in itertools.product(("plain", "tiled"), (1, 32, 100, 256, 1024), (0, 9000, 40000)):
        kernel, block = driver.kernels[name], Dim3(threads)
        most = resident_blocks(Configuration(kernel, Dim3(1), block, shared), block, driver.device)
        grids = Dim3(most), Dim3(most + 1), Dim3(2, most // 2), Dim3(2, 1, most // 2 + 1)
        launches += [Configuration(kernel, grid, block, shared, cooperative=True) for grid in grids]
    assert "\n".join(driver.disagreements(launches)) == ""


def test_clusters(driver):
    if driver.device.capability < (9, 0):
        pytest.skip("this GPU has no clusters")
    clusters = [Dim3(x) for x in (1, 2, 3, 5, 7, 8, 9, 12, 16, 17, 32)]
    clusters += [None, Dim3(2, 2), Dim3(4, 2), Dim3(3, 3), Dim3(2, 2, 2), Dim3(1, 1, 8), Dim3(4, 4)]
    grids = Dim3(1), Dim3(6), Dim3(17 * 35 * 288), Dim3(4, 4), Dim3(12, 6, 8)
    blocks = (Dim3(64), 0), (Dim3(1024), 200_000)
    launches = [
        Configuration(driver.kernels[name], grid, block, shared, cluster, large_clusters=large)
        for name, cluster, grid, (block, shared), large in itertools.product(
            ("plain", "clustered"), clusters, grids, blocks, (False, True)
        )
    ]
    assert "\n".join(driver.disagreements(launches)) == ""
