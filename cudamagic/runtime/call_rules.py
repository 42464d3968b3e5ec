"""Runtime calls that failed, or that the CPU engine lacks."""

from collections.abc import Iterator
from dataclasses import dataclass

from cudamagic.diagnostics import Finding, Span, also, rule
from cudamagic.runtime.calls import CallFailedError, Status


@dataclass(frozen=True)
class Failure:
    """A call of the runtime that returned an error."""

    call: str
    status: str  # "cudaErrorInvalidValue"
    reason: str
    help: str
    span: Span | None
    ignored: bool  # whether the program threw the returned value away

    def __str__(self) -> str:
        return f"{self.call} failed with {self.status}: {self.reason}"


@rule("runtime-error-ignored")
def ignored_failure(failure: Failure) -> Iterator[Finding]:
    """A call of the CUDA runtime failed, and the program went on as if it had worked.

    Runtime calls report errors only by what they return. A failure counts as ignored if the program neither uses that
    value nor asks `cudaGetLastError` or `cudaPeekAtLastError` later. In launch statements, any failure ends the cell.

    Wrong:
        %%cuda_launch
        int main() { cudaSetDevice(99); }

    Right:
        %%cuda_launch
        int main() { if (cudaSetDevice(99) != cudaSuccess) cudaSetDevice(0); }
    """
    check = f"test whether {failure.call} returns cudaSuccess"
    yield Finding(f"the program ignores that {failure}", failure.help or check, failure.span)


@also("runtime-error-ignored")
def failed_call(name: str, error: CallFailedError, span: Span | None) -> Iterator[Finding]:
    """In statements, where a failure ends the cell whether they look at it or not."""
    reason = error.reason or Status(error.status).name.lower().replace("_", " ")
    yield Finding(f"{name} fails: {reason}", error.help, span)


@rule("runtime-error-handled", "note")
def handled_failure(failure: Failure) -> Iterator[Finding]:
    """A call of the CUDA runtime failed, and the program looked at the error, so the cell does not fail for it.

    Wrong:
        %%cuda_launch
        int main() { if (cudaSetDevice(99) != cudaSuccess) cudaSetDevice(0); }

    Right:
        %%cuda_launch
        int main() { cudaSetDevice(0); }
    """
    yield Finding(str(failure), failure.help, failure.span)


@rule("needs-gpu")
def needs_gpu(deed: str, span: Span | None, doer: str = "program") -> Iterator[Finding]:
    """The program needs something that the CPU engine does not provide.

    It provides the runtime calls that courses use, and the common calls of cuBLAS, cuFFT and cuRAND. Mipmaps, the
    driver API and other libraries need a real GPU.

    Wrong:
        %%cuda_launch --device cpu
        int main() { cudaIpcMemHandle_t handle; cudaIpcGetMemHandle(&handle, nullptr); }

    Right:
        %%cuda_launch --device cpu
        int main() { cudaStream_t stream; cudaStreamCreate(&stream); }
    """
    yield Finding(
        f"the {doer} {deed}, which the CPU engine does not support",
        "run it on a machine with a GPU: --device gpu",
        span,
    )
