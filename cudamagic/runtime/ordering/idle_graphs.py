"""Work that was recorded for a graph, and never ran."""

from collections.abc import Iterator

from cudamagic.diagnostics import Diagnostic, Finding, Span, rule
from cudamagic.runtime.calls import Call


class IdleGraphs:
    def __init__(self) -> None:
        self._latest: tuple[str, Span | None] | None = None  # the call that came closest to launching a graph
        self._has_launched = False

    def succeeded(self, call: Call) -> None:
        if call.name == "cudaGraphLaunch":
            self._has_launched = True
        elif call.name.startswith(("cudaStreamBeginCapture", "cudaGraphInstantiate")):
            self._latest = call.name, call.text.span
        elif call.name == "cudaStreamEndCapture":  # the graph may be only for looking at
            self._latest = None

    def findings(self) -> list[Diagnostic]:
        return graph_never_launched(*self._latest) if self._latest and not self._has_launched else []


@rule("graph-never-launched", "warning")
def graph_never_launched(call: str, span: Span | None) -> Iterator[Finding]:
    """A capture only records work. Nothing runs until the graph has been instantiated and launched.

    Setup:
        x = np.ones(32, np.int32)
    Wrong:
        %%cuda_launch
        cudaStream_t stream; cudaGraph_t graph; cudaGraphExec_t ready;
        cudaStreamCreate(&stream);
        cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
        cudaMemsetAsync(x, 0, x.nbytes, stream);
        cudaStreamEndCapture(stream, &graph);
        cudaGraphInstantiate(&ready, graph);
    Right:
        %%cuda_launch
        cudaStream_t stream; cudaGraph_t graph; cudaGraphExec_t ready;
        cudaStreamCreate(&stream);
        cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
        cudaMemsetAsync(x, 0, x.nbytes, stream);
        cudaStreamEndCapture(stream, &graph);
        cudaGraphInstantiate(&ready, graph);
        cudaGraphLaunch(ready, stream);
    """
    if "Capture" in call:
        help = "call cudaStreamEndCapture, then cudaGraphInstantiate and cudaGraphLaunch"
        yield Finding("this capture is never ended, so the work that it records never runs", help, span)
    else:
        yield Finding("this graph is never launched, so its work never runs", "call cudaGraphLaunch with it", span)
