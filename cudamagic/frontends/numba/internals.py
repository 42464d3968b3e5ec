"""Every use of a name that Numba does not document. They are alike in its built-in `numba.cuda` and in numba-cuda."""

import contextlib
import ctypes
import functools
import inspect
import pkgutil
import re
import sys
import types
import warnings
from collections.abc import Callable, Iterator, Sequence
from importlib import metadata
from typing import Any, NamedTuple
from unittest.mock import patch

from cudamagic.compiler.toolkit import pip_install
from cudamagic.diagnostics import refuse
from cudamagic.frontends.numba.numba_rules import unavailable
from cudamagic.frontends.numba.nvvm import find_tools
from cudamagic.ptx.marks import CALL, CONDITION, RETURN

ACCESS_MARK = "cudamagic access"
INDEX_MARK = "cudamagic index"
STEP_MARK = "cudamagic step"
"""These start comments in the IR, so they change nothing in the library functions that Numba keeps for later."""

_NAMES = (  # of `numba.cuda`
    "args:ArgHint",
    "compiler:compile_cuda",
    "compiler:global_compiler_lock",
    "cudadrv.devicearray:DeviceNDArrayBase.copy_to_host",
    "cudadrv.devicearray:check_array_compatibility",
    "cudadrv.devicearray:sentry_contiguous",
    "cudadrv.nvvm:llvm_replace",
    "cudaimpl:cgutils.get_item_pointer",
    "cudaimpl:cgutils.get_item_pointer2",
    "decorators:sigutils.normalize_signature",
    "dispatcher:CUDADispatcher.compile_device",
    "dispatcher:CUDADispatcher.configure",
    "dispatcher:CUDADispatcher.signatures.fget",
    "dispatcher:CUDADispatcher.get_call_template",
    "dispatcher:get_current_device",
    "vectorizers:CUDAGeneralizedUFunc._broadcast_add_axis",
    "vectorizers:CUDAGeneralizedUFunc._broadcast_scalar_input",
    "vectorizers:CUDAUFuncMechanism._broadcast",
    "vectorizers:CUDAUFuncMechanism.broadcast_device",
)
_DECLARED = "_cudamagic_signatures"
_STATEMENT = "_cudamagic_statement"  # on a builder: the function and the statement that it is lowering


class Lowered(NamedTuple):
    modules: tuple[str, ...]
    function: str  # the symbol of the function itself, which is not a kernel yet
    annotation: object  # its `str` is the source, with the type of each variable


def versions() -> str:
    names = ("numba", "numba-cuda", "numpy")
    return ", ".join(f"{name} {each.version}" for name in names for each in metadata.distributions(name=name))


@functools.cache
def require_fit() -> None:
    """Raises `CudaMagicError` unless this Numba has all that this file uses."""
    import numba

    if numba.config.ENABLE_CUDASIM:
        refuse(unavailable("its simulator is switched on", "unset NUMBA_ENABLE_CUDASIM, then restart the kernel"))
    for name in _NAMES:
        try:
            _find(name)
        except (ImportError, AttributeError) as error:
            cause = f"this version does not fit cudamagic, which needs numba.cuda.{name.replace(':', '.')}"
            remedy = f"{pip_install('--upgrade', 'cudamagic')}, or install an older Numba; then restart the kernel"
            refuse(unavailable(f"{cause} ({error}; {versions()})", remedy))


def _find(name: str) -> Any:
    return pkgutil.resolve_name(f"numba.cuda.{name}")


def _own_or_shared(own: str, shared: str) -> Any:
    """numba-cuda has its own copies of parts of the compiler, which the built-in `numba.cuda` shares with the CPU."""
    try:
        return _find(own)
    except (ImportError, AttributeError):
        return pkgutil.resolve_name(shared)


def _lowering_class() -> Any:
    return _own_or_shared("lowering:Lower", "numba.core.lowering:Lower")


def kernel_class() -> Any:
    return _find("dispatcher:CUDADispatcher")


def mlir_kernel_class() -> Any:
    """None unless numba-cuda-mlir has been imported."""
    return getattr(sys.modules.get("numba_cuda_mlir.descriptor"), "MLIRDispatcher", None)


def gpu_array_class() -> Any:
    return _find("cudadrv.devicearray:DeviceNDArrayBase")


def broadcasts() -> Iterator[tuple[Any, str]]:
    """The methods with which ufuncs make a GPU's array fill a shape. Each takes the array and the shape."""
    yield _find("vectorizers:CUDAUFuncMechanism"), "broadcast_device"
    yield _find("vectorizers:CUDAGeneralizedUFunc"), "_broadcast_add_axis"
    yield _find("vectorizers:CUDAGeneralizedUFunc"), "_broadcast_scalar_input"


def ufunc_alignment() -> tuple[Any, str]:
    """The method with which `@vectorize` brings a list of arrays to one shape."""
    return _find("vectorizers:CUDAUFuncMechanism"), "_broadcast"


def require_contiguous(array: Any) -> None:
    """Raises what Numba does for an array that it cannot copy in one piece."""
    _find("cudadrv.devicearray:sentry_contiguous")(array)


def require_alike(first: Any, second: Any) -> None:
    """Raises what Numba does for a copy between arrays of different types, shapes or orders."""
    _find("cudadrv.devicearray:check_array_compatibility")(first, second)


def hinted(argument: Any) -> Any:
    """The array inside `cuda.In`, `cuda.Out` or `cuda.InOut`; any other argument as it is."""
    return argument.value if isinstance(argument, _find("args:ArgHint")) else argument


def parse_signatures(given: object) -> list[tuple[tuple[Any, ...], Any]]:
    """The arguments' types and the result's, for each signature in the first argument of `@cuda.jit`."""
    signatures = _find("decorators:sigutils")
    listed = given if isinstance(given, list) else [given] if signatures.is_signature(given) else []
    return [signatures.normalize_signature(each) for each in listed]


def declare(kernel: Any, signatures: Sequence[Sequence[Any]]) -> None:
    """Holds a kernel to these signatures in our launches, without compiling it as Numba would."""
    setattr(kernel, _DECLARED, signatures)


def twin(kernel: Any) -> Any:
    """A kernel of the same function and options that has compiled nothing."""
    return kernel_class()(kernel.py_func, targetoptions=kernel.targetoptions)


def declared_types(kernel: Any) -> Sequence[Sequence[Any]]:
    """The arguments' types in each signature that `@cuda.jit` was given."""
    return getattr(kernel, _DECLARED, None) or (() if kernel._can_compile else list(kernel.overloads))


def copy_signatures(function: Any, copy: Any) -> None:
    """A device function that was given signatures converts its arguments and its result to their types."""
    if not function._can_compile:
        for signature in function.nopython_signatures:
            copy.compile_device(tuple(signature.args), signature.return_type)
        copy.disable_compile()


def to_llvm(function: Callable[..., Any], argument_types: Sequence[Any], **options: Any) -> Lowered:
    """To be called `without_a_device`."""
    import numba

    result = _find("compiler:compile_cuda")(
        function, numba.types.void, tuple(argument_types), nvvm_options={}, **options
    )
    modules = tuple(map(_find("cudadrv.nvvm:llvm_replace"), result.library.llvm_strs))
    return Lowered(modules, result.fndesc.llvm_func_name, result.type_annotation)


def places_in(frame: types.FrameType) -> Iterator[Any]:
    """The statements, each with a `loc`, that a frame of Numba's compiler may be working on."""
    return (frame.f_locals.get(name) for name in ("inst", "constraint"))


@contextlib.contextmanager
def without_a_device(capability: tuple[int, int]) -> Iterator[None]:
    """Numba has no options for these changes. Its lock keeps other threads from compiling while they hold."""
    device = types.SimpleNamespace(compute_capability=capability)
    kind, lowering = kernel_class(), _lowering_class()
    with (
        _find("compiler:global_compiler_lock"),
        patch.object(_find("dispatcher"), "get_current_device", lambda: device),
        _finding_nvvm(_find("cudadrv.nvvm")),
        patch.object(kind, "get_call_template", _folding(kind.get_call_template)),
        patch.object(lowering, "lower_inst", _marking_statements(lowering.lower_inst)),
        _marking_accesses(),
        warnings.catch_warnings(action="ignore"),
    ):
        yield


def marking_steps() -> contextlib.AbstractContextManager[object]:
    """Within `without_a_device`: leaves a comment at each call, return, branch and assignment to a named variable."""
    import numba

    lowering = _lowering_class()
    lower_inst, begun = lowering.lower_inst, set()

    def mark(lower: Any, name: str, line: int, variable: Any = None) -> None:
        lower.debuginfo.mark_location(lower.builder, line)
        if place := lower.builder.debug_metadata:
            kind, value = "bool", "i1 1"
            if variable is not None:
                kind, loaded = numba.types.unliteral(lower.typeof(variable.name)), lower.loadvar(variable.name)
                value = f"{loaded.type} {loaded.get_reference()}"
            lower.builder.comment(f"{STEP_MARK} {name} {place.get_reference()} {kind} {value}".replace("\n", " "))

    def marked(lower: Any, statement: Any) -> None:
        kind, function = type(statement).__name__, lower.func_ir.func_id
        if lower not in begun:
            begun.add(lower)
            mark(lower, CALL + re.sub(r"\W", "", function.func_name, flags=re.ASCII), lower.defn_loc.line)
        if kind == "Branch":
            mark(lower, CONDITION, statement.loc.line, statement.cond)
        elif kind == "Return":
            mark(lower, RETURN, statement.loc.line)
        lower_inst(lower, statement)
        if kind == "Assign" and (name := statement.target.name.partition(".")[0]) in function.code.co_varnames:
            source = type(statement.value).__name__
            is_merge = source == "Var" and statement.value.name.partition(".")[0] == name  # of its versions
            if not (is_merge or getattr(statement.value, "op", "") in ("null", "undef")):
                mark(lower, name, (lower.defn_loc if source == "Arg" else statement.loc).line, statement.target)

    return patch.object(lowering, "lower_inst", marked)


def _finding_nvvm(driver: Any) -> contextlib.AbstractContextManager[object]:
    """The built-in `numba.cuda` asks NVVM for its version, and looks for it only in a toolkit, not in the wheel."""
    if not (open_library := getattr(driver, "open_cudalib", None)):
        return contextlib.nullcontext()

    def open_nvvm(name: str) -> Any:
        try:
            return open_library(name)
        except OSError:
            return ctypes.CDLL(find_tools().nvvm)

    return patch.object(driver, "open_cudalib", open_nvvm)


def _folding(call_template: Any) -> Any:
    """The built-in `numba.cuda` cannot call a function that takes `*args`, as `min` and `max` do in Numba 0.68."""
    from numba import cuda

    def folded(function: Any, args: Any, kws: Any) -> Any:
        if inspect.getfullargspec(function.py_func).varargs:
            args, kws = function._compiler.fold_argument_types(args, kws)[1], {}
        return call_template(function, args, kws)

    return folded if cuda.implementation == "Built-in" else call_template


def _marking_statements(lower_inst: Any) -> Any:
    def marked(lower: Any, statement: Any) -> None:
        setattr(lower.builder, _STATEMENT, (lower.func_ir, statement))
        lower_inst(lower, statement)

    return marked


@contextlib.contextmanager
def _marking_accesses() -> Iterator[None]:
    """An index too large for a later axis, or for a view, stays in the allocation, where no check of addresses sees it.

    The first axis of an argument or a shared array is left to that check, which can name the element. Any other array
    has its `parent` set, a field that no kernel uses, so that it is known wherever it is passed.
    """
    from llvmlite import ir

    cgutils, arrays = _find("cudaimpl:cgutils"), _own_or_shared("np.arrayobj", "numba.np.arrayobj")
    integers: dict[int, object] = {}  # by id. The start of a slice is not among them, since it may equal the size

    def fix_integer_index(theirs: Any, *arguments: Any) -> Any:
        index = theirs(*arguments)
        return integers.setdefault(id(index), index)

    def populate_array(theirs: Any, array: Any, data: Any, *arguments: Any, **keywords: Any) -> Any:
        made = theirs(array, data, *arguments, **keywords)
        while isinstance(data, ir.CastInstr):
            data = data.operands[0]
        if array._builder.module.triple.startswith("nvptx") and not isinstance(data, ir.GlobalVariable):
            array.parent = ir.IntType(64)(1).inttoptr(array.parent.type)
        return made

    def mark(builder: Any, axis: int, index: Any, size: Any, wraps: bool, applies: Any) -> None:
        # A `select` has made a negative index count from the end.
        if builder.debug_metadata and (wraps or id(index) in integers or isinstance(index, ir.SelectInstr)):
            values = (index, size, ir.IntType(1)(int(wraps)), applies)
            operands = ", ".join(f"{each.type} {each.get_reference()}" for each in values)
            name = _indexed(*getattr(builder, _STATEMENT, (None, None)))
            builder.comment(f"{INDEX_MARK} {axis} of {name}: {builder.debug_metadata.get_reference()} {operands}")

    def first_axis(theirs: Any, context: Any, builder: Any, kind: Any, array: Any, inds: Any, **options: Any) -> Any:
        if inds:
            size, is_view = builder.extract_value(array.shape, 0), cgutils.is_not_null(builder, array.parent)
            mark(builder, 0, inds[0], size, options.get("wraparound", False), is_view)
        return theirs(context, builder, kind, array, inds, **options)

    def later_axes(
        theirs: Any,
        context: Any,
        builder: Any,
        data: Any,
        shape: Any,
        strides: Any,
        layout: str,
        inds: Any,
        **options: Any,
    ) -> Any:
        for axis in range(1, min(len(inds), len(shape))):
            mark(builder, axis, inds[axis], shape[axis], options.get("wraparound", False), cgutils.true_bit)
        builder.comment(ACCESS_MARK)
        return theirs(context, builder, data, shape, strides, layout, inds, **options)

    with contextlib.ExitStack() as patches:
        for owner, name, ours in (
            (arrays, "fix_integer_index", fix_integer_index),
            (arrays, "populate_array", populate_array),
            (cgutils, "get_item_pointer", first_axis),
            (cgutils, "get_item_pointer2", later_axes),
        ):
            patches.enter_context(patch.object(owner, name, functools.partial(ours, getattr(owner, name))))
        yield


def _indexed(function: Any, statement: Any) -> str:
    """The array that a statement indexes: "m" in `m[i]` and in an atomic on `m`, "a view of m" in `m[0][i]`."""
    view = ""
    with contextlib.suppress(AttributeError, LookupError, ValueError):  # it comes from no single variable
        if type(statement).__name__ == "Assign":
            node = statement.value.args[0] if statement.value.op == "call" else statement.value.value
        else:
            node = statement.target
        while (kind := type(node).__name__) == "Expr" or node.name.startswith("$"):
            if kind == "Expr":
                node, view = node.func if node.op == "call" else node.value, "a view of "
            else:
                (node,) = function._definitions[node.name]
        return view + str(node.name).partition(".")[0]
    return "an array"
