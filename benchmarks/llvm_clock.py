"""Times LLVM within a process. It is a module of its own, since a worker must import it by name."""

import time

from cudamagic.backends.cpu import jit

_compile, _times = jit._compile, []


def _timed(text: str, effort: jit.Effort) -> bytes:
    began = time.thread_time()
    image = _compile(text, effort)
    _times.append(time.thread_time() - began)
    return image


def llvm_seconds(server: object = None) -> float:
    """Since the first call."""
    jit._compile = _timed
    return sum(_times)
