"""What can go wrong with the machine and the worker process, rather than with the user's kernel."""

import signal
from collections.abc import Iterator

from cudamagic.children import ending
from cudamagic.diagnostics import Finding, also, rule

MIB = 1 << 20
FREE_GPU_MEMORY = "free some GPU memory (nvidia-smi shows which processes hold it)"
_ADVICE = {
    "OUT_OF_MEMORY": f"{FREE_GPU_MEMORY}, or shrink the kernel's local arrays",
    "COOPERATIVE_LAUNCH_TOO_LARGE": "launch fewer blocks: whole clusters do not fill every multiprocessor",
}


@also("out-of-memory")
def allocation_failed(where: str, needed: int | None = None, available: int | None = None) -> Iterator[Finding]:
    """The host or the GPU had no room for the arrays when the time came to copy them."""
    left = "" if available is None else f", and only {available / MIB:,.0f} MiB is free"
    need = "" if needed is None else f": copying the cell's arrays takes {needed / MIB:,.0f} MiB{left}"
    yield Finding(f"out of {where} memory{need}", "use smaller arrays, or free others first")


@rule("worker-failed")
def worker_died(status: int, last_words: str) -> Iterator[Finding]:
    """Kernels run in a separate process, and it could not be started or ended without an answer.

    It crashed, or something outside killed it, as the system does when memory runs out. NumPy arrays are as they were,
    and the next cell starts a new one.
    """
    if status == -signal.SIGKILL:
        advice = "run the cell again; if it was not killed on purpose, the machine probably ran out of memory"
    else:
        advice = "run the cell again; if this repeats, it is a bug in cudamagic"
    yield Finding(f"the process that runs kernels {ending(status)}" + (f": {last_words}" if last_words else ""), advice)


@also("worker-failed")
def worker_not_started(error: OSError) -> Iterator[Finding]:
    yield Finding(
        f"the process that runs kernels could not be started: {error}",
        "see whether memory, or the processes or open files that ulimit -a allows, have run out",
    )


@rule("driver-error")
def driver_error(activity: str, reason: str) -> Iterator[Finding]:
    """The CUDA driver refused something that every check had allowed. The message quotes its reason.

    If it concerns a device array, a kernel of another library may have faulted earlier in the notebook's own process,
    which only a restart of the notebook's kernel cures.
    """
    advice = next((advice for status, advice in _ADVICE.items() if status in reason), "")
    yield Finding(f"the CUDA driver failed while {activity}: {reason}", advice)


@rule("unsupported-platform")
def unsupported_platform(platform: str) -> Iterator[Finding]:
    """Kernels run only on Linux, WSL 2 included. Elsewhere cells can still be checked, where NVRTC exists."""
    yield Finding(
        f"cudamagic runs kernels only on Linux, and this is {platform}",
        "use WSL 2, a Linux container or Colab; --check-only runs nothing",
    )
