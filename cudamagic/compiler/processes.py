"""The processes that NVRTC runs in, and NVVM for Numba's kernels.

Such a library cannot be interrupted, can crash or take all memory, and parses one text at a time in each process. In
the notebook's own, a bad cell would end the notebook, or hold up every later cell.

A process that has been idle ends, which gives back its memory and its precompiled headers. The next compile
starts it again.
"""

import atexit
import functools
import os
import pickle
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

from cudamagic import children
from cudamagic.compiler.compile_errors import compiler_error
from cudamagic.compiler.fast_compile import compile_once
from cudamagic.compiler.includes import working_directory
from cudamagic.compiler.nvrtc import Output
from cudamagic.compiler.precompiled import IDLE_SECONDS, has_heavy_headers
from cudamagic.compiler.unit import Unit
from cudamagic.diagnostics import CudaMagicError, Finding
from cudamagic.model.interruptions import interrupted

T = TypeVar("T")

MOST_PROCESSES = 6
"""For each of the two passes. All but the first serve sweeps, and end sooner."""
SWEEP_IDLE_SECONDS = 10.0
_POLL_SECONDS = 0.005
_GRACE_SECONDS = 0.3
# Otherwise the assembler's few megabytes go back to the system after each compile, and are faulted in again.
_KEEP_FREED_MEMORY = f"glibc.malloc.trim_threshold={32 << 20}:glibc.malloc.mmap_threshold={16 << 20}"


def _end(process: "subprocess.Popen[bytes]") -> None:
    """It ends when its input does. SIGTERM would not do: while NVRTC compiles, it has a handler of its own."""
    assert process.stdin
    with suppress(BrokenPipeError):
        process.stdin.close()
    try:
        process.wait(_GRACE_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()


class _Compiler:
    """Whoever holds `lock` may use it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.process: subprocess.Popen[bytes] | None = None
        self.retirement: threading.Timer | None = None
        self.kept_until = 0.0  # by `time.monotonic`; any thread may set it, to put off the retirement

    def start(self) -> "subprocess.Popen[bytes]":
        if self.process is None or self.process.poll() is not None:
            self.close()
            self.process = children.start(
                "cudamagic.compiler.server",
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                variables={"GLIBC_TUNABLES": _KEEP_FREED_MEMORY},
            )
        return self.process

    def close(self) -> None:
        process, self.process = self.process, None
        if process:
            with process:
                _end(process)

    def retire_after(self, seconds: float) -> None:
        """End the process then, unless this is called again first."""
        if self.retirement:
            self.retirement.cancel()
        self.retirement = threading.Timer(seconds, self._retire)
        self.retirement.daemon = True
        self.retirement.start()

    def forget(self) -> None:
        """After a fork, leave the process to the parent, whose end it must see as the end of its input."""
        process, self.process, self.lock = self.process, None, threading.Lock()
        if process and process.stdin:
            process.stdin.raw.close()  # type: ignore[attr-defined]
            process.returncode = 0

    def _retire(self) -> None:
        with self.lock:
            if self.retirement is not threading.current_thread():
                return
            if (remaining := self.kept_until - time.monotonic()) > 0:
                self.retire_after(remaining)
            else:
                self.close()


_COUNT = min(max(children.CORES // 2, 1), MOST_PROCESSES)
_COMPILERS = {debug: [_Compiler() for _ in range(_COUNT)] for debug in (False, True)}

for _compiler in (*_COMPILERS[False], *_COMPILERS[True]):
    atexit.register(_compiler.close)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_compiler.forget)


def warm_up() -> None:
    for first, *_ in _COMPILERS.values():
        if first.lock.acquire(blocking=False):
            try:
                first.start()
                first.retire_after(IDLE_SECONDS)
            finally:
                first.lock.release()


def keep_alive() -> None:
    """The notebook is at work, though on code that is compiled already, so an edit may come soon."""
    for first, *_ in _COMPILERS.values():
        first.kept_until = time.monotonic() + IDLE_SECONDS


class Compiles:
    """The compiles of one build, which any threads may run and `stop` ends."""

    def __init__(self) -> None:
        self._stopped = threading.Event()
        self._busy: set[subprocess.Popen[bytes]] = set()
        self._changing = threading.Lock()

    def run(self, unit: Unit, mode: Sequence[str], names: Sequence[str]) -> Output:
        work = functools.partial(compile_once, unit, mode, names)
        # A precompiled header serves only the process that made it.
        return self.call(work, debug="-G" in mode, first_only=has_heavy_headers(unit))

    def call(self, work: Callable[[], T], *, debug: bool, first_only: bool = False) -> T:
        """`work` is pickled, and done in a process of the `debug` pass or of the optimised one."""
        alike = _COMPILERS[debug]
        choices = alike[:1] if first_only else alike
        while not (compiler := next((each for each in choices if each.lock.acquire(blocking=False)), None)):
            if self._stopped.wait(_POLL_SECONDS):
                raise CudaMagicError(interrupted())
        try:
            return self._ask(compiler, work)
        finally:
            try:
                compiler.retire_after(IDLE_SECONDS if compiler is alike[0] else SWEEP_IDLE_SECONDS)
            finally:
                compiler.lock.release()

    def stop(self) -> None:
        with self._changing:
            self._stopped.set()
            for process in self._busy:
                _end(process)

    def _ask(self, compiler: _Compiler, work: Callable[[], T]) -> T:
        request = pickle.dumps((working_directory(), work))
        process = compiler.start()
        assert process.stdin and process.stdout
        with self._changing:
            if self._stopped.is_set():
                raise CudaMagicError(interrupted())
            self._busy.add(process)
        try:
            process.stdin.write(request)
            process.stdin.flush()
            reply: T | Exception = pickle.load(process.stdout)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError, ValueError):  # the last if `stop` closed its input
            remedy = "run the cell again; if this repeats, look for a huge initialised array or very deep nesting"
            reply = CudaMagicError(compiler_error(Finding(f"the compiler {children.ending(process.wait())}", remedy)))
        finally:
            with self._changing:
                self._busy.discard(process)
            if self._stopped.is_set():
                compiler.close()
        if isinstance(reply, Exception):
            raise reply
        return reply
