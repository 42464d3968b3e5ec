"""Runs a program in this process, and answers its calls of the runtime."""

import contextlib
import ctypes
import os
import resource
import threading
import traceback
from multiprocessing.connection import Connection
from typing import NoReturn

from cudamagic.compiler.compile_errors import compiler_error
from cudamagic.diagnostics import CudaMagicError, Diagnostic, Finding
from cudamagic.frontends.program.host.bridge import Bridge, NativeCall, read_bytes
from cudamagic.frontends.program.host.crashes import watch_for_crash
from cudamagic.frontends.program.host.host_memory import HostMemoryCalls
from cudamagic.frontends.program.host.input_requests import ask_when_read
from cudamagic.frontends.program.host.launches import LaunchCalls
from cudamagic.frontends.program.host.on_cpu.backend import NativeCpuBackend
from cudamagic.frontends.program.host.on_gpu.backend import ForwardingBackend
from cudamagic.frontends.program.host.outbox import Outbox
from cudamagic.frontends.program.host.probes import ProbeCalls
from cudamagic.frontends.program.host.registration import RegisteredModules
from cudamagic.frontends.program.host.source_lines import Places
from cudamagic.frontends.program.messages import Noticed, Request
from cudamagic.runtime.allocations import Allocations, is_readable
from cudamagic.runtime.call_rules import Failure, needs_gpu
from cudamagic.runtime.calls import CallFailedError, Handler, NotModelledError, RefusedError, Status, handles
from cudamagic.runtime.libraries.declarations import library_of
from cudamagic.runtime.libraries.library_call import LibraryError
from cudamagic.runtime.ordering.order import CLOCK_CALL, Order
from cudamagic.runtime.process.failures import worker_died
from cudamagic.runtime.session import Session
from cudamagic.system import memory_file

_OUR_STACK_BYTES = 2 << 20
_Callback = ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_void_p)


def run(connection: Connection) -> NoReturn:
    try:
        request: Request = connection.recv()
    except EOFError:  # the notebook was stopped before it had asked
        os._exit(1)
    outbox = Outbox(connection, has_input=request.input != "none")
    try:
        if request.input == "asked":
            ask_when_read(connection, outbox)
        ProgramHost(request, outbox).run()
    except Exception:  # noqa: BLE001
        _give_up(outbox)


def _give_up(outbox: Outbox) -> NoReturn:
    """For a fault of our own, which must not pass for a result of the program."""
    outbox.halt(worker_died(1, " ".join(traceback.format_exc(limit=-1).split())))


def _in_memory(library: bytes) -> str:
    """A path for `library` that leaves no file behind, and works where temporary files cannot be executed."""
    descriptor = memory_file()
    with open(descriptor, "wb", closefd=False) as file:
        file.write(library)
    return f"/proc/{os.getpid()}/fd/{descriptor}"


class ProgramHost:
    def __init__(self, request: Request, outbox: Outbox) -> None:
        os.environ.clear()
        os.environ.update(request.environment)
        with contextlib.suppress(OSError):  # it was deleted under the notebook
            os.chdir(request.working_directory)
        self._request = request
        self._outbox = outbox
        self._lock = threading.RLock()
        self._last_errors: dict[int, int] = {}  # by the thread's number, since its pthread_t is soon used again
        self._unheeded = False  # whether a call was refused, and the program has not asked why

        self._path = _in_memory(request.program.library)
        self._bridge = Bridge(_in_memory(request.program.bridge), request.program.runtime)
        self._places = Places(request.program, self._path)
        self._allocations = Allocations(lambda pointer: self._backend.discover(pointer), is_readable)
        self._allocations.kernels_reach_host = request.device.reaches_pageable_memory
        modules = RegisteredModules(request.program.builds)
        allocations, device, version = self._allocations, request.device, ctypes.c_int()
        self._bridge.runtime.cudaRuntimeGetVersion(ctypes.byref(version))
        # NVIDIA's libraries give work and wait for it unseen.
        checks = request.sanitize is not False and not request.program.library_calls
        checks &= request.environment.get("CUDA_LAUNCH_BLOCKING") != "1"
        order = self._order = Order(allocations, read_bytes, self._report, checks=checks, is_live=device.is_gpu)
        backend = self._backend = (
            ForwardingBackend(request, self._bridge, allocations, modules, outbox, self._lock)
            if device.is_gpu
            else NativeCpuBackend(request, self._bridge, allocations, modules, order, outbox, version.value)
        )
        other: Handler = backend.other  # type: ignore[assignment]  # it is only given the calls that `answer` is
        session = self._session = Session(
            device,
            backend,
            allocations,
            modules,
            order,
            outbox.refuse,
            other,
            version=version.value,
            is_forwarded=device.is_gpu,
            access=backend.access if isinstance(backend, NativeCpuBackend) else None,
        )
        session.add_handlers(
            self,
            modules,
            LaunchCalls(session, other, request, allocations, modules, self._places, outbox),
            HostMemoryCalls(session, backend, backend.reset, allocations),
            ProbeCalls(request.program.probes, allocations, outbox),
        )

    def run(self) -> NoReturn:
        arguments = [os.fsencode(argument) for argument in (self._request.program.name, *self._request.arguments)]
        argv = (ctypes.c_char_p * (len(arguments) + 1))(*arguments)
        crash_pipe = watch_for_crash(self._backend.forgive, self._allocations, self._places, self._outbox)
        # Python and the CPU engine's compiler run on the program's stack, and must not take from its share.
        limit, ceiling = resource.getrlimit(resource.RLIMIT_STACK)
        with contextlib.suppress(ValueError):
            resource.setrlimit(resource.RLIMIT_STACK, (limit + _OUR_STACK_BYTES * (limit > 0), ceiling))
        callback = _Callback(self._on_call)
        start = self._bridge.library.cudamagic_run
        start.restype = ctypes.c_char_p
        reason = start(os.fsencode(self._path), len(arguments), argv, callback, crash_pipe)
        self._outbox.halt(compiler_error(Finding(f"the program cannot be loaded: {os.fsdecode(reason)}")))

    def _on_call(self, frame: int) -> int:
        try:
            with self._lock:
                return self._answer(NativeCall(frame, self._bridge, self._places))
        except CudaMagicError as error:
            self._outbox.halt(error.diagnostics)
        except Exception:  # noqa: BLE001
            _give_up(self._outbox)

    def _answer(self, call: NativeCall) -> int:
        try:
            if self._unheeded and "Launch" in call.name:
                self._outbox.halt()  # further kernels would only work on wrong data
            launches = self._outbox.launches
            self._backend.prepare(call)
            if self._outbox.launches > launches:  # the bridge has repeated some by itself
                self._order.launches_unseen()
            return self._session.answer(call)
        except NotModelledError as error:
            self._outbox.halt(needs_gpu(str(error), call.text.span))
        except RefusedError as refusal:
            status = refusal.status
            self._unheeded = call.name == "__cudaLaunchKernel" or not call.text.arguments or call.text.ignored
        except CallFailedError as error:
            status = error.status
            if status in (Status.NOT_READY, Status.UNLOADING):
                return status
            text = call.text
            name, meaning = (error.name, "") if isinstance(error, LibraryError) else self._bridge.describe(status)
            self._outbox.send(Failure(text.name, name, error.reason or meaning, error.help, text.span, text.ignored))
        if not library_of(call.name):
            self._bridge.library.cudamagic_forbid_repeats()
            self._last_errors[threading.get_native_id()] = status
        return status

    def _report(self, found: list[Diagnostic]) -> None:
        self._outbox.report(each for each in found if not self._request.waivers.cover(each))

    @handles(CLOCK_CALL)
    def clock_was_read(self, call: NativeCall) -> None:
        """It matters only to the order."""

    @handles("cudaGetLastError", "cudaPeekAtLastError")
    def last_error(self, call: NativeCall) -> int:
        theirs = self._backend.last_error(call)
        look = self._last_errors.pop if call.name == "cudaGetLastError" else self._last_errors.get
        status = look(threading.get_native_id(), 0) or theirs
        if status:
            self._unheeded = False
            self._outbox.send(Noticed())
        return status

    @handles("cudaGetErrorName", "cudaGetErrorString")
    def error_in_words(self, call: NativeCall) -> int:
        return call.forward()

    @handles("cudamagicExit")
    def exit(self, call: NativeCall) -> None:
        self._backend.finish()
        self._order.finish(self._request.program.sources)
        self._outbox.flush()
