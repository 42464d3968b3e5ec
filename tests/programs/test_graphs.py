"""Graphs that are built node by node, in programs and in statements."""

from pathlib import Path

import numpy as np
import pytest

import cudamagic

SOURCE = Path(__file__).with_name("graphs.cu").read_text(encoding="utf-8")
STATEMENTS = """
__global__ void add(int* x, int k) { x[threadIdx.x] += k; }
cudaGraph_t graph; cudaGraphExec_t ready; cudaGraphNode_t made, set, added, copied, freed;
cudaGraphCreate(&graph, 0);
cudaMemAllocNodeParams wanted = {};
wanted.poolProps.allocType = cudaMemAllocationTypePinned;
wanted.poolProps.location.type = cudaMemLocationTypeDevice;
wanted.bytesize = 128;
cudaGraphAddMemAllocNode(&made, graph, NULL, 0, &wanted);
cudaMemsetParams filling = {wanted.dptr, 0, 1000, 4, 32, 1};
cudaGraphAddMemsetNode(&set, graph, &made, 1, &filling);
int k = 1;
void* arguments[] = {&wanted.dptr, &k};
cudaKernelNodeParams adding = {};
adding.func = (void*)add; adding.gridDim = dim3(1); adding.blockDim = dim3(32); adding.kernelParams = arguments;
cudaGraphAddKernelNode(&added, graph, &set, 1, &adding);
cudaGraphAddMemcpyNode1D(&copied, graph, has_edge ? &added : &set, 1, x, wanted.dptr, 128, cudaMemcpyDefault);
cudaGraphNode_t users[] = {added, copied};
cudaGraphAddMemFreeNode(&freed, graph, users, 2, wanted.dptr);
cudaGraphInstantiate(&ready, graph, NULL, NULL, 0);
cudaGraphLaunch(ready, 0);
k = 7;
cudaGraphExecKernelNodeSetParams(ready, added, &adding);
cudaGraphLaunch(ready, 0);
"""
HOST_NODES = """
__global__ void twice(int* x) { *x *= 2; }
void CUDART_CB note(void* x) { printf("%d ", ++*(int*)x); }
int* shared;
cudaMallocManaged(&shared, 4);
*shared = 1;
cudaGraph_t graph; cudaGraphExec_t ready; cudaGraphNode_t before, doubled, after;
cudaHostNodeParams noting = {note, shared};
void* arguments[] = {&shared};
cudaKernelNodeParams doubling = {(void*)twice, dim3(1), dim3(1), 0, arguments};
cudaGraphCreate(&graph, 0);
cudaGraphAddHostNode(&before, graph, NULL, 0, &noting);
cudaGraphAddKernelNode(&doubled, graph, &before, 1, &doubling);
cudaGraphAddHostNode(&after, graph, &doubled, 1, &noting);
cudaGraphInstantiate(&ready, graph);
for (int i = 0; i < 2; ++i) cudaGraphLaunch(ready, 0);
"""


def play(scene, device):
    report = cudamagic.run(SOURCE, device=device, args=[scene], timeout=30)
    assert report.printed == "done", report
    return [found for found in report.diagnostics if found.severity != "note"]


@pytest.mark.parametrize("scene", ["nodes", "updates", "memory", "mistakes"])
def test_calls_get_nvidias_answers_and_raise_no_alarm(device, scene):
    assert play(scene, device) == []


def test_a_missing_edge_is_a_race(device):
    (found,) = play("missing_edge", device)
    assert found.code == "stream-race" and "the race" in SOURCE.splitlines()[found.line - 1]
    assert "reads data" in found.message and "no edge" in found.message


def test_a_free_that_does_not_wait_for_a_user_is_a_race(device):
    (found,) = play("early_free", device)
    assert found.code == "stream-race" and "frees" in found.message


def test_statements_build_and_update_a_graph(device):
    x = np.zeros(32, np.int32)
    report = cudamagic.run(STATEMENTS, {"x": x, "has_edge": 1}, device=device)
    assert report.ok and x.tolist() == [1007] * 32, report
    report = cudamagic.run(STATEMENTS, {"x": x, "has_edge": 0}, device=device)
    assert [each.code for each in report.diagnostics if each.severity == "error"] == ["stream-race"], report


def test_host_nodes_of_statements_run_between_the_kernels(device):
    report = cudamagic.run(HOST_NODES, device=device)
    assert report.ok and report.printed == "2 5 6 13 ", report
