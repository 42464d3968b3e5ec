"""Replaces the launches of `numba.cuda`, and its calls that need a GPU, until it is closed.

With a GPU, memory and streams stay Numba's own, so CuPy and PyTorch can share them. The device is looked up at each
call, and a replacement that a notebook still holds after `close` calls what it replaced.
"""

import contextlib
import functools
import importlib.abc
import sys
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol
from unittest.mock import patch

import numpy as np

from cudamagic.arguments.views import view_of
from cudamagic.devices.device import Device
from cudamagic.diagnostics import Diagnostic
from cudamagic.frontends.numba import inspection, internals, modelled_api, numba_rules
from cudamagic.frontends.numba.modelled_arrays import DeviceArray
from cudamagic.model.interruptions import was_interrupted
from cudamagic.model.report import Report

_MOST_POISONED_ON_GPU = 1 << 20  # bytes; it costs a copy, and what is left uncleared is mostly a sum or a histogram
_OLDEST_FOR_NVVM = (7, 5)  # a device function with a signature is compiled for it, only to learn its types


class Call(NamedTuple):
    kernel: Any
    sizes: dict[str, Any]  # by the names of `Options`; with none, the kernel is only compiled
    arguments: tuple[object, ...]


class Launcher(Protocol):
    def device(self) -> Device: ...

    def launch(self, call: Call) -> Report: ...

    def conclude(self, report: Report) -> None:
        """Shows what there is to say, and raises if the launch failed or was stopped."""


class Event:
    """On either engine, the time between two leaves out compiling, checking, and the trip to the worker."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._seconds: float | None = None

    def record(self, stream: Any = 0) -> None:
        if stream:
            stream.synchronize()
        self._seconds = self._clock()

    def elapsed_time(self, evtend: "Event") -> float:
        """In milliseconds."""
        if self._seconds is None or evtend._seconds is None:
            raise RuntimeError("both events must be recorded before the time between them is asked for")
        return 1000 * (evtend._seconds - self._seconds)

    def query(self) -> bool:
        return True

    def wait(self, stream: object = 0) -> None:
        pass

    synchronize = wait


class Takeover:
    def __init__(self, launcher: Launcher) -> None:
        internals.require_fit()
        from numba import cuda

        self._launcher = launcher
        self._is_open = True
        self._overhead = 0.0  # seconds
        self._partly_written: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()  # and by which kernel
        self._undo = contextlib.ExitStack()

        kernels = internals.kernel_class()
        self._replace(kernels, "__getitem__", self._subscript)
        self._replace(kernels, "configure", self._configure)
        self._replace(kernels, "forall", self._forall)
        self._replace(kernels, "specialize", self._specialize)
        self._replace(kernels, "inspect_types", functools.partial(self._inspect, "inspect_types"))
        for name in inspection.ANSWERS:
            self._replace(kernels, name, functools.partial(self._inspect, name))
        signatures = kernels.signatures.fget
        ours = property(lambda kernel: signatures(kernel) or list(inspection.forms_of(kernel)))
        self._undo.enter_context(patch.object(kernels, "signatures", ours))
        self._replace(cuda, "jit", _jit)
        self._replace(cuda, "event", lambda _, timing=True: Event(lambda: time.perf_counter() - self._overhead))
        self._replace(cuda, "event_elapsed_time", lambda _, evtstart, evtend: evtstart.elapsed_time(evtend))
        self._replace(cuda, "is_cuda_array", lambda theirs, obj: isinstance(obj, DeviceArray) or theirs(obj))
        self._replace(cuda, "as_cuda_array", _as_cuda_array)
        for name in modelled_api.NAMES:
            self._replace(cuda, name, functools.partial(self._on_device, name))
        self._undo.enter_context(patch.object(cuda, "gpus", _Gpus(cuda.list_devices)))
        for owner, name in internals.broadcasts():
            self._replace(owner, name, _broadcast)
        self._replace(*internals.ufunc_alignment(), _align)
        self._replace(internals.gpu_array_class(), "copy_to_host", self._copy_to_host)
        self._replace(internals.gpu_array_class(), "copy_to_device", self._copy_to_device)
        self._refuse_mlir()

    def close(self) -> None:
        self._is_open = False
        self._undo.close()

    def _replace(self, owner: Any, name: str, ours: Callable[..., Any]) -> None:
        """`ours` takes what it replaces, and then the arguments. A name that this Numba lacks stays absent."""
        if (theirs := getattr(owner, name, None)) is None:
            return

        @functools.wraps(theirs)
        def switched(*arguments: Any, **keywords: Any) -> Any:
            return ours(theirs, *arguments, **keywords) if self._is_open else theirs(*arguments, **keywords)

        self._undo.enter_context(patch.object(owner, name, switched))

    def _on_device(self, name: str, theirs: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        device = self._launcher.device()
        if not device.is_gpu:
            return getattr(modelled_api.ModelledApi(device), name)(*arguments, **keywords)
        made = theirs(*arguments, **keywords)
        if name.startswith("device_array") and made.nbytes <= _MOST_POISONED_ON_GPU and made.flags["C_CONTIGUOUS"]:
            made.copy_to_device(modelled_api.unfilled(np.zeros(made.shape, made.dtype)))
        return made

    def _subscript(self, theirs: Any, kernel: Any, given: Any) -> Any:
        if not isinstance(given, tuple) or not 2 <= len(given) <= 4:
            raise ValueError("a launch is kernel[grid, block](...), or kernel[grid, block, stream, shared_bytes](...)")
        return kernel.configure(*given)

    def _configure(
        self, theirs: Any, kernel: Any, griddim: Any, blockdim: Any, stream: Any = 0, sharedmem: int = 0
    ) -> Callable[..., None]:
        def launch(*arguments: object) -> None:
            if self._is_open:
                self._launch(Call(kernel, {"grid": griddim, "block": blockdim, "shared": sharedmem}, arguments), stream)
            else:
                kernel[griddim, blockdim, stream, sharedmem](*arguments)

        return launch

    def _forall(
        self, theirs: Any, kernel: Any, ntasks: int, tpb: int = 0, stream: Any = 0, sharedmem: int = 0
    ) -> Callable[..., None]:
        def launch(*arguments: object) -> None:
            if not self._is_open:
                kernel.forall(ntasks, tpb, stream, sharedmem)(*arguments)
            elif ntasks:
                self._launch(
                    Call(kernel, {"size": ntasks, "block": tpb or None, "shared": sharedmem}, arguments), stream
                )

        return launch

    def _specialize(self, theirs: Any, kernel: Any, *arguments: object) -> Any:
        special = internals.twin(kernel)
        self._compile(special, arguments)
        internals.declare(special, list(inspection.forms_of(special)))
        return special

    def _compile(self, kernel: Any, arguments: Sequence[object]) -> None:
        self._launcher.conclude(self._launcher.launch(Call(kernel, {}, tuple(map(_plain, arguments)))))

    def _inspect(self, method: str, theirs: Any, kernel: Any, *arguments: Any, **keywords: Any) -> Any:
        if kernel.targetoptions.get("device"):
            return theirs(kernel, *arguments, **keywords)
        declared = internals.declared_types(kernel)
        for types in declared:
            self._compile(kernel, inspection.examples(types))
        if method == "inspect_types":
            return inspection.print_types(kernel, *arguments, **keywords)
        signature = arguments[0] if arguments else keywords.get("signature")
        return inspection.answer(method, kernel, signature, is_specialized=len(declared) == 1)

    def _launch(self, call: Call, stream: Any) -> None:
        if mistakes := [*_fractions(call.sizes), *_not_a_stream(stream)]:
            self._launcher.conclude(Report(False, tuple(mistakes[:1])))
        if stream:
            stream.synchronize()
        call = call._replace(arguments=tuple(map(_plain, call.arguments)))
        self._warn_if_partly_written(call.arguments)
        began = time.perf_counter()
        report = self._launcher.launch(call)
        self._overhead += time.perf_counter() - began - sum(each.seconds or 0 for each in report.launches)
        if was_interrupted(report.diagnostics):
            self._note_partly_written(call, report)
        self._launcher.conclude(report)

    def _note_partly_written(self, call: Call, report: Report) -> None:
        function = call.kernel.py_func
        damaged = {array.name for array in report.arrays if array.state == "damaged"}
        for name, argument in zip(function.__code__.co_varnames, call.arguments, strict=False):
            if name in damaged and _is_on_gpu(argument):
                self._partly_written[argument] = function.__name__

    def _warn_if_partly_written(self, values: Sequence[Any]) -> None:
        """Once for each array that Stop caught, at the first use of it or of a view of it."""
        for array, kernel in list(self._partly_written.items()):
            if any(
                _is_on_gpu(each) and np.may_share_memory(view_of(each).data, view_of(array).data) for each in values
            ):
                del self._partly_written[array]
                self._launcher.conclude(Report(True, tuple(numba_rules.partly_written(array.shape, kernel))))

    def _copy_to_host(self, theirs: Any, array: Any, *arguments: Any, **keywords: Any) -> Any:
        self._warn_if_partly_written([array])
        return theirs(array, *arguments, **keywords)

    def _copy_to_device(self, theirs: Any, array: Any, *arguments: Any, **keywords: Any) -> Any:
        if self._partly_written and _is_on_gpu(array):
            self._partly_written.pop(array, None)
        return theirs(array, *arguments, **keywords)

    def _refuse_mlir(self) -> None:
        """Its kernels would run unchecked, or fail for want of a GPU."""

        def refused(*_: object, **__: object) -> None:
            self._launcher.conclude(Report(False, tuple(numba_rules.mlir_unsupported())))

        if kernels := internals.mlir_kernel_class():
            for name in ("__getitem__", "forall"):
                self._replace(kernels, name, refused)
        else:
            sys.meta_path.insert(0, finder := _NoMlir())
            self._undo.callback(sys.meta_path.remove, finder)


class _NoMlir(importlib.abc.MetaPathFinder):
    def find_spec(self, fullname: str, *_: Any, **__: Any) -> None:
        if fullname == "numba_cuda_mlir":
            raise ModuleNotFoundError(str(numba_rules.mlir_unsupported()[0]), name=fullname)


class _Gpus:
    """`cuda.gpus`, which is whatever `cuda.list_devices` returns at the time."""

    def __init__(self, listed: Callable[[], Any]) -> None:
        self._listed = listed

    def __getattr__(self, name: str) -> Any:
        return getattr(self._listed(), name)

    def __getitem__(self, index: int) -> Any:
        return self._listed()[index]

    def __len__(self) -> int:
        return len(self._listed())

    def __repr__(self) -> str:
        return ", ".join(map(str, self._listed()))


def _jit(theirs: Any, func_or_sig: Any = None, device: bool = False, *more: Any, **options: Any) -> Any:
    """Given a signature, Numba compiles and loads a kernel at once, for which it needs a GPU."""
    signatures = internals.parse_signatures(func_or_sig)
    if not signatures:
        return theirs(func_or_sig, device, *more, **options)

    def decorate(function: Any) -> Any:
        if device:
            with internals.without_a_device(_OLDEST_FOR_NVVM):
                return theirs(func_or_sig, device, *more, **options)(function)
        if any(str(result) not in ("None", "none") for _, result in signatures):
            raise TypeError("CUDA kernel must have void return type.")
        kernel = theirs(function, device, *more, **options)
        internals.declare(kernel, [arguments for arguments, _ in signatures])
        return kernel

    return decorate


def _as_cuda_array(theirs: Any, obj: Any, sync: bool = True) -> Any:
    return obj if isinstance(obj, DeviceArray) else theirs(obj, sync)


def _broadcast(theirs: Any, ufunc: Any, array: Any, shape: Any) -> Any:
    if isinstance(array, DeviceArray):
        return DeviceArray(np.broadcast_to(array.elements, shape).copy())
    return theirs(ufunc, array, shape)


def _align(theirs: Any, ufunc: Any, arrays: list[Any]) -> Any:
    """Numba pairs the axes of arrays from the first, where NumPy's rule is from the last, and gets wrong results."""
    most = max(array.ndim for array in arrays)
    return theirs(ufunc, [a.reshape((1,) * (most - a.ndim) + a.shape) if 0 < a.ndim < most else a for a in arrays])


def _plain(argument: Any) -> Any:
    """What a kernel writes to a host array in `cuda.In` is not copied back."""
    value = internals.hinted(argument)
    is_input = value is not argument and type(argument).__name__ == "In" and type(value) is np.ndarray
    return value.copy() if is_input else value


def _is_on_gpu(value: object) -> bool:
    """Numba's managed and mapped arrays are NumPy arrays too, and are treated as such."""
    return isinstance(value, internals.gpu_array_class()) and not isinstance(value, np.ndarray)


def _fractions(sizes: dict[str, Any]) -> Iterator[Diagnostic]:
    for role in ("grid", "block"):
        given = sizes.get(role)
        for size in given if isinstance(given, tuple | list) else [given]:
            if isinstance(size, float | np.floating):
                yield from numba_rules.fractional_size(role, float(size))


def _not_a_stream(stream: Any) -> list[Diagnostic]:
    return numba_rules.not_a_stream(stream) if stream and not hasattr(stream, "synchronize") else []
