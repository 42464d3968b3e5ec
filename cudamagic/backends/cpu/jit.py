"""LLVM IR text to code that this process can call."""

import enum
import functools

import llvmlite
import llvmlite.binding as llvm

from cudamagic.compiler.cache import DiskCache, digest

_on_disk = DiskCache("native")
_INLINING_THRESHOLD = 225  # LLVM's default


class Effort(enum.Enum):
    """How hard LLVM works. Its time grows faster than the code, so large kernels get less."""

    NONE = 0
    LIGHT = 1
    FULL = 2


class Code:
    """A compiled module. Its addresses are valid for as long as this object lives."""

    def __init__(self, text: str, effort: Effort) -> None:
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target_machine(Effort.NONE))
        image = _compile(text, effort) if effort is Effort.NONE else _cached(text, effort)
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(image))
        self._engine.finalize_object()
        self._image = image  # LLVM does not copy it

    def address(self, function: str) -> int:
        return int(self._engine.get_function_address(function))


def export(name: str, address: int) -> None:
    """Lets modules loaded from now on call `name`."""
    llvm.add_symbol(name, address)


def _cached(text: str, effort: Effort) -> bytes:
    key = digest(llvmlite.__version__, _host()[1:], effort.name, text)
    image = _on_disk.get(key)
    if image is None:
        image = _compile(text, effort)
        _on_disk.put(key, image)
    return image


def _compile(text: str, effort: Effort) -> bytes:
    target = _shared_target_machine(effort)
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple = target.triple
        module.data_layout = str(target.target_data)
        module.verify()
        if effort is not Effort.NONE:
            _optimise(module, target, effort)
        _check_externals(module)
        return bytes(target.emit_object(module))


@functools.cache
def _host() -> tuple[llvm.Target, str, str]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target, llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def _target_machine(effort: Effort) -> llvm.TargetMachine:
    """An engine takes its target machine over, so each needs its own."""
    target, cpu, features = _host()
    return target.create_target_machine(cpu, features, opt=min(effort.value, 1), jit=True)


_shared_target_machine = functools.cache(_target_machine)


def _optimise(module: llvm.ModuleRef, target: llvm.TargetMachine, effort: Effort) -> None:
    if llvm.llvm_version_info < (16,):  # before llvmlite 0.45
        _optimise_with_legacy_passes(module, target, effort)
        return
    builder = llvm.create_pass_builder(target, llvm.create_pipeline_tuning_options(speed_level=1))
    if effort is Effort.FULL:
        passes = builder.getModulePassManager()
    else:
        passes = llvm.ModulePassManager()
        passes.add_sroa_pass()
    passes.run(module, builder)


def _optimise_with_legacy_passes(module: llvm.ModuleRef, target: llvm.TargetMachine, effort: Effort) -> None:
    passes = llvm.ModulePassManager()
    target.add_analysis_passes(passes)
    passes.add_sroa_pass()
    if effort is Effort.FULL:
        builder = llvm.PassManagerBuilder()
        builder.opt_level = 1
        builder.inlining_threshold = _INLINING_THRESHOLD
        builder.populate(passes)
    passes.run(module)


def _check_externals(module: llvm.ModuleRef) -> None:
    """LLVM links a missing function to address 0 without a word."""
    for function in module.functions:
        name = function.name
        if function.is_declaration and not name.startswith("llvm.") and not llvm.address_of_symbol(name):
            raise LookupError(f"this process has no function called {name}")
