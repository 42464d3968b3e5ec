// The calls for graphs that statements support. It follows runtime.cuh in cells that name one.
#ifndef __CUDACC_RTC_MINIMAL__

#ifndef CUDART_CB
#define CUDART_CB
#endif

namespace __cudamagic {
namespace runtime {

CUDAMAGIC_CALL(cudaGraphCreate, (cudaGraph_t* graph, unsigned flags = 0), graph, flags)
CUDAMAGIC_CALL(cudaGraphDestroy, (cudaGraph_t graph), graph)
CUDAMAGIC_CALL(cudaGraphClone, (cudaGraph_t* clone, cudaGraph_t graph), clone, graph)
CUDAMAGIC_CALL(cudaGraphNodeFindInClone, (cudaGraphNode_t* found, cudaGraphNode_t node, cudaGraph_t clone), found, node, clone)
CUDAMAGIC_CALL(cudaGraphDestroyNode, (cudaGraphNode_t node), node)
CUDAMAGIC_CALL(cudaGraphNodeGetType, (cudaGraphNode_t node, cudaGraphNodeType* type), node, type)
CUDAMAGIC_CALL(cudaGraphGetNodes, (cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* count), graph, nodes, count)
CUDAMAGIC_CALL(cudaGraphGetRootNodes, (cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* count), graph, nodes, count)
CUDAMAGIC_CALL(cudaGraphChildGraphNodeGetGraph, (cudaGraphNode_t node, cudaGraph_t* child), node, child)

// Each of these has CUDA 13's form, with the edges' data, and CUDA 12's, without.
#define CUDAMAGIC_LIST(...) __VA_ARGS__
#define CUDAMAGIC_EDGE_CALL(name, parameters, Count, ...) \
    CUDAMAGIC_CALL(name, (CUDAMAGIC_LIST parameters, const void* data, Count count), __VA_ARGS__, data, count) \
    CUDAMAGIC_CALL(name, (CUDAMAGIC_LIST parameters, Count count), __VA_ARGS__, 0, count)
CUDAMAGIC_EDGE_CALL(cudaGraphAddDependencies, (cudaGraph_t graph, const cudaGraphNode_t* a, const cudaGraphNode_t* b), size_t, graph, a, b)
CUDAMAGIC_EDGE_CALL(cudaGraphRemoveDependencies, (cudaGraph_t graph, const cudaGraphNode_t* a, const cudaGraphNode_t* b), size_t, graph, a, b)
CUDAMAGIC_EDGE_CALL(cudaGraphGetEdges, (cudaGraph_t graph, cudaGraphNode_t* a, cudaGraphNode_t* b), size_t*, graph, a, b)
CUDAMAGIC_EDGE_CALL(cudaGraphNodeGetDependencies, (cudaGraphNode_t node, cudaGraphNode_t* others), size_t*, node, others)
CUDAMAGIC_EDGE_CALL(cudaGraphNodeGetDependentNodes, (cudaGraphNode_t node, cudaGraphNode_t* others), size_t*, node, others)

#define CUDAMAGIC_NEW_NODE cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* after, size_t number
#define CUDAMAGIC_ADD_CALL(name, parameters, ...) \
    CUDAMAGIC_CALL(name, (CUDAMAGIC_NEW_NODE, CUDAMAGIC_LIST parameters), node, graph, after, number, __VA_ARGS__)
#define CUDAMAGIC_SET_CALL(name, parameters, ...) \
    CUDAMAGIC_CALL(name, (cudaGraphNode_t node, CUDAMAGIC_LIST parameters), node, __VA_ARGS__)
#define CUDAMAGIC_EXEC_CALL(name, parameters, ...) \
    CUDAMAGIC_CALL(name, (cudaGraphExec_t ready, cudaGraphNode_t node, CUDAMAGIC_LIST parameters), ready, node, __VA_ARGS__)
#define CUDAMAGIC_1D (void* to, const void* from, size_t size, cudaMemcpyKind kind)

CUDAMAGIC_CALL(cudaGraphAddEmptyNode, (CUDAMAGIC_NEW_NODE), node, graph, after, number)
CUDAMAGIC_ADD_CALL(cudaGraphAddKernelNode, (const cudaKernelNodeParams* given), given)
CUDAMAGIC_SET_CALL(cudaGraphKernelNodeSetParams, (const cudaKernelNodeParams* given), given)
CUDAMAGIC_EXEC_CALL(cudaGraphExecKernelNodeSetParams, (const cudaKernelNodeParams* given), given)
CUDAMAGIC_ADD_CALL(cudaGraphAddMemcpyNode, (const cudaMemcpy3DParms* given), given)
CUDAMAGIC_SET_CALL(cudaGraphMemcpyNodeSetParams, (const cudaMemcpy3DParms* given), given)
CUDAMAGIC_EXEC_CALL(cudaGraphExecMemcpyNodeSetParams, (const cudaMemcpy3DParms* given), given)
CUDAMAGIC_ADD_CALL(cudaGraphAddMemcpyNode1D, CUDAMAGIC_1D, to, from, size, kind)
CUDAMAGIC_SET_CALL(cudaGraphMemcpyNodeSetParams1D, CUDAMAGIC_1D, to, from, size, kind)
CUDAMAGIC_EXEC_CALL(cudaGraphExecMemcpyNodeSetParams1D, CUDAMAGIC_1D, to, from, size, kind)
CUDAMAGIC_ADD_CALL(cudaGraphAddMemsetNode, (const cudaMemsetParams* given), given)
CUDAMAGIC_SET_CALL(cudaGraphMemsetNodeSetParams, (const cudaMemsetParams* given), given)
CUDAMAGIC_EXEC_CALL(cudaGraphExecMemsetNodeSetParams, (const cudaMemsetParams* given), given)
CUDAMAGIC_ADD_CALL(cudaGraphAddHostNode, (const cudaHostNodeParams* given), given)
CUDAMAGIC_SET_CALL(cudaGraphHostNodeSetParams, (const cudaHostNodeParams* given), given)
CUDAMAGIC_EXEC_CALL(cudaGraphExecHostNodeSetParams, (const cudaHostNodeParams* given), given)
CUDAMAGIC_ADD_CALL(cudaGraphAddChildGraphNode, (cudaGraph_t child), child)
CUDAMAGIC_EXEC_CALL(cudaGraphExecChildGraphNodeSetParams, (cudaGraph_t child), child)
CUDAMAGIC_ADD_CALL(cudaGraphAddEventRecordNode, (cudaEvent_t event), event)
CUDAMAGIC_ADD_CALL(cudaGraphAddEventWaitNode, (cudaEvent_t event), event)
CUDAMAGIC_ADD_CALL(cudaGraphAddMemFreeNode, (void* pointer), pointer)
// As for `allocate`, the fifth word from the node's parameters on is the type of the elements.
CUDAMAGIC_ADD_CALL(cudaGraphAddMemAllocNode, (cudaMemAllocNodeParams* given), given, 0, 0, 0, element((void*)0))

template <class T> cudaError_t cudaGraphAddMemcpyNodeToSymbol(int site, CUDAMAGIC_NEW_NODE,
    const T& symbol, const void* from, size_t size, size_t offset, cudaMemcpyKind kind
) {
    Word to = placeholder(symbol);
    return call(site, "cudaGraphAddMemcpyNodeToSymbol", node, graph, after, number, to, from, size, offset, kind);
}
template <class T> cudaError_t cudaGraphAddMemcpyNodeFromSymbol(int site, CUDAMAGIC_NEW_NODE,
    void* to, const T& symbol, size_t size, size_t offset, cudaMemcpyKind kind
) {
    Word from = placeholder(symbol);
    return call(site, "cudaGraphAddMemcpyNodeFromSymbol", node, graph, after, number, to, from, size, offset, kind);
}

#define CUDAMAGIC_INSTANCE cudaGraphExec_t* ready, cudaGraph_t graph
CUDAMAGIC_CALL(cudaGraphInstantiate, (CUDAMAGIC_INSTANCE, unsigned long long flags = 0), ready, graph, flags)
CUDAMAGIC_CALL(cudaGraphInstantiate, (CUDAMAGIC_INSTANCE, cudaGraphNode_t*, char*, size_t), ready, graph, 0)
CUDAMAGIC_CALL(cudaGraphInstantiateWithFlags, (CUDAMAGIC_INSTANCE, unsigned long long flags = 0), ready, graph, flags)
CUDAMAGIC_CALL(cudaGraphUpload, (cudaGraphExec_t ready, cudaStream_t stream), ready, stream)
#ifdef CUDAMAGIC_HAS_HOST_NODES
inline cudaError_t cudaGraphLaunch(int site, cudaGraphExec_t ready, cudaStream_t stream) {
    cudaHostNodeParams next = {};
    call(site, "cudaGraphLaunchInSteps", ready, stream, &next);
    while (next.fn) {
        next.fn(next.userData);
        call(site, "cudaGraphLaunchInSteps", 0, stream, &next);
    }
    return cudaSuccess;
}
#else
CUDAMAGIC_CALL(cudaGraphLaunch, (cudaGraphExec_t ready, cudaStream_t stream), ready, stream)
#endif
CUDAMAGIC_CALL(cudaGraphExecDestroy, (cudaGraphExec_t ready), ready)
CUDAMAGIC_EXEC_CALL(cudaGraphNodeSetEnabled, (unsigned is_enabled), is_enabled)
CUDAMAGIC_EXEC_CALL(cudaGraphNodeGetEnabled, (unsigned* is_enabled), is_enabled)
CUDAMAGIC_CALL(
    cudaGraphExecUpdate, (cudaGraphExec_t ready, cudaGraph_t graph, cudaGraphExecUpdateResultInfo* result),
    ready, graph, result
)
inline cudaError_t cudaGraphExecUpdate(
    int site, cudaGraphExec_t ready, cudaGraph_t graph, cudaGraphNode_t* culprit, cudaGraphExecUpdateResult* result
) {
    cudaGraphExecUpdateResultInfo info;
    cudaGraphExecUpdate(site, ready, graph, &info);
    if (culprit) *culprit = info.errorNode;
    if (result) *result = info.result;
    return cudaSuccess;
}

}  // namespace runtime
}  // namespace __cudamagic

#endif
