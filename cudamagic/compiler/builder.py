"""A cell's text to a `Build`, from a cache if nothing that it depends on has changed."""

import functools
import pickle
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from cudamagic.compiler.cache import DiskCache, MemoryCache, digest, our_files
from cudamagic.compiler.compile_errors import Reword, compiler_error, diagnose
from cudamagic.compiler.flags import assembler_options, user_flags
from cudamagic.compiler.log import Message, parse_log
from cudamagic.compiler.modelled_arch import own_architecture
from cudamagic.compiler.nvcc import Nvcc
from cudamagic.compiler.nvcc_passes import INSTANCES, compile_both_with_nvcc
from cudamagic.compiler.nvrtc import Output
from cudamagic.compiler.passes import Passes, compile_both, compile_debug
from cudamagic.compiler.processes import keep_alive
from cudamagic.compiler.shared_memory import check_static_shared, without_unused_dynamic
from cudamagic.compiler.subscripts import subscripted
from cudamagic.compiler.targets import Target, choose_target
from cudamagic.compiler.text import with_definitions
from cudamagic.compiler.toolkit import find_toolkit
from cudamagic.compiler.unit import Unit, join
from cudamagic.devices.device import Device
from cudamagic.diagnostics import CudaMagicError, Finding, errors, refuse
from cudamagic.model.build import Build
from cudamagic.model.options import Options
from cudamagic.model.source import Source
from cudamagic.model.waivers import has_comments


class _Compiled(NamedTuple):
    """What is cached. Diagnostics are made afresh from the messages, as they depend on the caller."""

    ok: bool
    build: Build
    messages: tuple[Message, ...]


_in_memory: MemoryCache[Any] = MemoryCache(max_entries=128, max_bytes=64 << 20)
_on_disk = DiskCache("builds")


def build(
    source: Source,
    device: Device,
    options: Options,
    *,
    names: Sequence[str] = (),
    before: Sequence[Source] = (),
    after: Sequence[Source] = (),
    originals: Sequence[Source] = (),
    headers: Mapping[str, str] | None = None,
    hidden: Collection[str] = (),
    reword: Reword | None = None,
    nvcc: Nvcc | None = None,
) -> Build:
    """Compile `source` for `device`, or raise `CudaMagicError`. Several threads may call this at once.

    Args:
        names: kernels to instantiate and look up, such as "scale<float>", for `Build.named`.
        before, after: compiled with `source`, each under its own name. A name that starts with "<" marks generated
            text, which diagnostics never point into.
        originals: the user's texts that generated text stands for, by `#line` directives. They are not compiled.
        headers: texts to compile in place of some of the user's headers, by their absolute paths.
        hidden: the symbols of kernels and variables to leave out of the result.
        reword: sees each of the compiler's messages first.
        nvcc: compiles in place of NVRTC.
    """
    keep_alive()
    flags = user_flags(options)
    unit, target = _for_device(join([*before, source, *after], originals, flags, headers), device, nvcc)
    asked = (unit.text, unit.headers, unit.flags, unit.salt, tuple(names), sorted(hidden), nvcc and nvcc.identity)
    key = digest(_compiler_identity(), target.architecture, target.stands_in_for, asked)
    compiled: _Compiled | None = _cached(key)
    if compiled is None:
        passes = compile_both_with_nvcc(nvcc, unit, target, names) if nvcc else compile_both(unit, target, names)
        compiled = _described(key, unit, target, passes, {*hidden, INSTANCES})
        # A failure is not kept: its cause, such as a lack of memory, may pass. A salted key never comes again.
        if compiled.ok and not unit.salt:
            _remember(key, compiled)

    refuse(check_static_shared(compiled.build.kernels, device, unit.user_sources))
    diagnostics = diagnose(compiled.messages, unit.user_sources, reword)
    refuse(diagnostics)
    if not compiled.ok:
        failures = errors(diagnose(compiled.messages, unit.user_sources))
        raise CudaMagicError(failures or compiler_error(Finding("the compiler failed without saying why")))
    diagnostics += target.notes
    return replace(compiled.build, diagnostics=tuple(diagnostics)) if diagnostics else compiled.build


def debug_pass(unit: Unit, device: Device) -> Output:
    """The `-G` compile alone, for text that no kernel is run from. It is cached as a build is."""
    unit, target = _for_device(unit, device)
    key = digest(_compiler_identity(), "-G", target.architecture, unit.text, unit.headers, unit.flags, unit.salt)
    output: Output | None = _cached(key)
    if output is None:
        output = compile_debug(unit, target)
        if output.ok and not unit.salt:
            _remember(key, output)
    return output


def _for_device(unit: Unit, device: Device, nvcc: Nvcc | None = None) -> tuple[Unit, Target]:
    texts = [unit.text, *unit.headers.values()]
    target = choose_target(device, nvcc, flags=unit.flags, texts=texts)
    return replace(unit, text=own_architecture(target, [*texts, *unit.flags]) + unit.text), target


def _described(key: str, unit: Unit, target: Target, passes: Passes, hidden: Collection[str]) -> _Compiled:
    optimised, debug, description = passes.optimised, passes.debug, passes.description
    speaker = debug if optimised.ok and not debug.ok else optimised
    messages = parse_log(speaker.log, unit.user_sources, speaker.ptx)
    if not speaker.ok and not any(message.severity == "error" for message in messages) and speaker.log.strip():
        messages.append(Message("error", None, speaker.log.strip().splitlines()[-1]))
    if optimised.ok and not optimised.cubin:
        messages.append(Message("error", None, f"with {' '.join(unit.flags)}, the compiler makes no code to run"))

    kernels = description.kernels(optimised.log, target) if description else ()
    kernels = with_definitions([without_unused_dynamic(kernel, optimised.ptx) for kernel in kernels], unit.user_sources)
    variables = description.variables.values() if description else ()
    result = Build(
        key=key,
        cubin=b"" if target.stands_in_for else optimised.cubin,
        stand_in_cubin=optimised.cubin if target.stands_in_for else b"",
        ptx=optimised.ptx,
        debug_ptx=debug.ptx,
        kernels=tuple(kernel for kernel in kernels if kernel.symbol not in hidden),
        variables=tuple(variable for variable in variables if variable.symbol not in hidden),
        named=dict(optimised.lowered),
        assembler_options=assembler_options(unit.flags),
        waiving_sources=tuple(
            each for each in unit.user_sources if each.name in unit.headers and has_comments(each.text)
        ),
        subscripted=subscripted(description.member_arrays if description else (), unit.user_sources),
    )
    return _Compiled(bool(optimised.cubin) and debug.ok, result, tuple(messages))


def _cached(key: str) -> Any:
    compiled = _in_memory.get(key)
    if compiled is None and (stored := _on_disk.get(key)):
        compiled = pickle.loads(stored)
        _in_memory.put(key, compiled, len(stored))
    return compiled


def _remember(key: str, compiled: _Compiled | Output) -> None:
    stored = pickle.dumps(compiled)
    _in_memory.put(key, compiled, len(stored))
    _on_disk.put(key, stored)


@functools.cache
def _compiler_identity() -> str:
    """NVRTC, its headers, and our own files that shape a cached build."""
    patterns = ("compiler/*.py", "compiler/headers/*", "ptx/*.py", "model/build.py", "model/ctype.py", "diagnostics.py")
    return digest(find_toolkit().identity, our_files(*patterns))
