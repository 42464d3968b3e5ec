"""Launches whose blocks must run together: clusters, and cooperative grids."""

from collections.abc import Iterator

from cudamagic.checks import shapes, wording
from cudamagic.devices.architectures import CLUSTERS_SINCE, COOPERATIVE_SINCE, PORTABLE_CLUSTER_SIZE
from cudamagic.devices.device import Device
from cudamagic.diagnostics import Finding, rule
from cudamagic.model.launch import Configuration, Dim3

LARGE_CLUSTER_SIZE = 16


@rule("device-too-old")
def device_has_feature(configuration: Configuration, device: Device) -> Iterator[Finding]:
    """Clusters need compute capability 9.0, and cooperative launches 6.0.

    Setup:
        x = np.zeros(128, "i4")

    Wrong:
        %%cuda_launch --device cpu:t4 --grid 4 --block 32 --cluster 2
        __global__ void tag(int* x) { x[blockIdx.x * blockDim.x + threadIdx.x] = blockIdx.x; }

    Right:
        %%cuda_launch --device cpu:h100 --grid 4 --block 32 --cluster 2
        __global__ void tag(int* x) { x[blockIdx.x * blockDim.x + threadIdx.x] = blockIdx.x; }
    """
    features = (
        ("clusters", shapes.cluster_of(configuration), CLUSTERS_SINCE),
        ("cooperative launches", configuration.cooperative, COOPERATIVE_SINCE),
    )
    for feature, used, since in features:
        if used and device.capability < since:
            yield Finding(
                "{} need compute capability {}.{}, and {} has {}.{}".format(
                    feature, *since, device.name, *device.capability
                ),
                "do without them, or try the kernel on a model of a newer card, with --device cpu:h100",
                configuration.site.span,
            )


@rule("bad-cluster")
def cluster_fits(configuration: Configuration, device: Device) -> Iterator[Finding]:
    """A cluster has at most 8 blocks, and the grid is a whole number of clusters along each axis.

    The grid still counts blocks, not clusters. A kernel with `__cluster_dims__` cannot be launched with another size.

    Setup:
        x = np.zeros(8, "i4")

    Wrong:
        %%cuda_launch --device h100 --grid 6 --block 1
        __global__ void __cluster_dims__(4, 1, 1) tag(int* x) { x[blockIdx.x] = blockIdx.x; }

    Right:
        %%cuda_launch --device h100 --grid 8 --block 1
        __global__ void __cluster_dims__(4, 1, 1) tag(int* x) { x[blockIdx.x] = blockIdx.x; }
    """
    cluster, kernel, site = shapes.cluster_of(configuration), configuration.kernel, configuration.site
    if cluster is None:
        return
    limit = LARGE_CLUSTER_SIZE if configuration.large_clusters else PORTABLE_CLUSTER_SIZE
    whole = shapes.whole_clusters(configuration.grid, cluster)
    if kernel.cluster and kernel.cluster != cluster:
        yield Finding(
            f"the launch asks for clusters of {wording.shape(cluster)} blocks, "
            f"but the __cluster_dims__ of {kernel.name} are {wording.shape(Dim3(*kernel.cluster))}",
            "give the cluster's size in only one of the two places",
            site.span,
        )
    elif cluster.size > limit:
        total = f" = {cluster.size}" if cluster.size != cluster.x else ""
        yield Finding(
            f"a cluster of {wording.shape(cluster)}{total} blocks is more than the {limit} that a cluster can have",
            f"use clusters of {wording.shape(shapes.shrunk(cluster, limit, device))} blocks",
            (kernel.cluster and kernel.span) or site.span,
        )
    elif whole != configuration.grid:
        advice = "the grid counts blocks, so round each axis up to a multiple of the cluster's"
        if shapes.allowed(configuration, whole, configuration.block, device):
            advice += f": write {wording.launch(configuration, whole)}"
        yield Finding(
            f"a grid of {wording.shape(configuration.grid)} blocks does not divide "
            f"into clusters of {wording.shape(cluster)}",
            advice,
            wording.place(site.grid, site, configuration.grid),
        )


@rule("cooperative-grid-too-large")
def grid_is_resident(configuration: Configuration, device: Device) -> Iterator[Finding]:
    """In a cooperative launch the blocks wait for each other, so all of them must be on the device at once.

    How many that can be depends on the block's threads, registers and shared memory. Launch no more, and cover the
    data with a grid-stride loop.

    Setup:
        n = 1_000_000
        x = np.zeros(n, "f4")

    Wrong:
        %%cuda_launch --cooperative --grid "(n + 255) // 256" --block 256
        __global__ void fill(float* x, int n) {
            int i = blockIdx.x * blockDim.x + threadIdx.x;
            if (i < n) x[i] = 1;
        }

    Right:
        %%cuda_launch --cooperative --grid 8 --block 256
        __global__ void fill(float* x, int n) {
            for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) x[i] = 1;
        }
    """
    if not configuration.cooperative:
        return
    grid, block, site = configuration.grid, configuration.block, configuration.site
    resident = shapes.resident_blocks(configuration, block, device)
    if grid.size > resident:
        yield Finding(
            f"a cooperative launch needs all its {grid.size} blocks running at once, "
            f"but {device.name} holds {resident} of these: "
            f"{resident // device.multiprocessors} on each of {device.multiprocessors} multiprocessors",
            f"launch at most {resident} blocks, and cover the data with a grid-stride loop:\n"
            f"{wording.STRIDE_LOOP.format('x')}",
            wording.place(site.grid, site, grid),
        )
