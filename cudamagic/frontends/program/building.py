"""Builds a program, or finds it in the cache.

Each file is compiled twice at once: for the program itself, and with `-G` for the kernels' signatures and the CPU
engine. The program's host code is then given probes and compiled. Compiling the bridge, once for each toolkit,
reading the user's text and assembling the checked kernels go on meanwhile.
"""

import functools
import pickle
import re
import shlex
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from cudamagic import cell
from cudamagic.cell.large_headers import are_current, stamp
from cudamagic.cell.sites import launches_in_functions
from cudamagic.children import TemporaryFolder
from cudamagic.compiler import launch_arguments
from cudamagic.compiler.cache import DiskCache, digest, our_files
from cudamagic.compiler.compile_errors import compiler_error, diagnose
from cudamagic.compiler.flags import assembler_options, user_flags
from cudamagic.compiler.log import Message, parse_log
from cudamagic.compiler.modelled_arch import own_architecture
from cudamagic.compiler.nvcc import Compilation, Nvcc, symbols
from cudamagic.compiler.shared_memory import check_static_shared, without_unused_dynamic
from cudamagic.compiler.signatures import Description
from cudamagic.compiler.subscripts import WARN_OF_SUBSCRIPTS, subscripted
from cudamagic.compiler.targets import Target, choose_target
from cudamagic.compiler.text import with_definitions
from cudamagic.devices.device import Device
from cudamagic.diagnostics import CudaMagicError, Diagnostic, Finding, errors, refuse
from cudamagic.frontends.program import dependencies, linking
from cudamagic.frontends.program.checked_code import CheckedCode, check_device_code, edits_graphs
from cudamagic.frontends.program.index import Index
from cudamagic.frontends.program.inputs import Inputs, Unit, gather
from cudamagic.frontends.program.probes.insertion import insert_probes
from cudamagic.frontends.program.probes.table import Probe
from cudamagic.frontends.program.program import BRIDGE_FILE, PROGRAM_FILE, Program, is_users
from cudamagic.model.build import Build, Kernel
from cudamagic.model.job import Listener
from cudamagic.model.options import Options
from cudamagic.model.source import Source
from cudamagic.runtime.libraries import declarations

_HERE = Path(__file__).parent
_ALWAYS = (f"-I{_HERE / 'include'}", "--expt-relaxed-constexpr", "-Wno-deprecated-gpu-targets", WARN_OF_SUBSCRIPTS)
_HOST = "-Xcompiler=-fPIC,-gdwarf-4,-g1"
_DONE_BY_THE_BRIDGE = ("__cudaPushCallConfiguration", "__cudaPopCallConfiguration")

_cache = DiskCache("programs", max_bytes=512 << 20)


def build_program(nvcc: Nvcc, source: Source, device: Device, options: Options, listener: Listener) -> Program:
    """Raises `CudaMagicError` if it cannot be built."""
    target = choose_target(device, nvcc, user_flags(options), [source.text])
    inputs = gather(source, options, nvcc)
    is_checked = device.is_gpu and options.sanitize is not False
    key = digest(
        _our_identity(), nvcc.identity, target.architecture, target.stands_in_for, inputs, is_checked, device.is_gpu
    )
    stored = _cache.get(key)
    program: Program | None = pickle.loads(stored) if stored else None
    if program is None or not are_current(program.read):
        listener.progress("Building with nvcc")
        began = time.time_ns()
        try:
            program = _build(nvcc, inputs, device, target, key, is_checked)
        except OSError as error:
            help = "check that the folder for temporary files, TMPDIR, has room and can be written"
            raise CudaMagicError(compiler_error(Finding(f"the program cannot be built: {error}", help))) from None
        if not dependencies.changed_since(program.read, began):
            _cache.put(key, pickle.dumps(program))
    return replace(program, diagnostics=program.diagnostics + target.notes)


def _build(nvcc: Nvcc, inputs: Inputs, device: Device, target: Target, key: str, is_checked: bool) -> Program:
    """Relocatable device code may be slower, so a program gets it only once nvcc has found that it needs it."""
    try:
        with TemporaryFolder() as folder, ExitStack() as running:
            return _Builder(nvcc, inputs, device, target, Path(folder), running).build(key, is_checked)
    except _NeedsRelocationError:
        return _build(nvcc, replace(inputs, flags=(*inputs.flags, "-rdc=true")), device, target, key, is_checked)


class _NeedsRelocationError(Exception):
    pass


class _Builder:
    def __init__(
        self, nvcc: Nvcc, inputs: Inputs, device: Device, target: Target, folder: Path, running: ExitStack
    ) -> None:
        self._nvcc = nvcc
        self._inputs = inputs
        self._device = device
        self._target = target
        self._folder = folder
        self._running = running
        self._warnings: list[Diagnostic] = []
        self._probes: list[Probe] = []
        self._defines = folder / "command_line.h"
        self._defines.write_text(
            "".join(f"#define {name} {value}\n" for name, value in inputs.defines.items()), "utf-8"
        )

    def build(self, key: str, is_checked: bool) -> Program:
        meanwhile = self._running.enter_context(
            ThreadPoolExecutor(1)
        )  # first, so that compiles end before it is awaited
        started = [self._start_unit(unit, self._folder / str(n)) for n, unit in enumerate(self._inputs.units)]
        bridge_key = digest(_our_identity(), self._nvcc.identity)
        bridge = _cache.get(bridge_key)
        bridging = None if bridge else self._start_bridge()
        index = Index(self._cells)
        finished = [self._finish_unit(f"{key}-{n}", *each) for n, each in enumerate(started)]
        compiling = [self._start_host(*each) for each in zip(started, finished, strict=True)]
        builds = tuple(build for build in finished if build)
        check = functools.cache(functools.partial(self._check, builds)) if is_checked and builds else None
        if check:  # the text nearly always tells what only the compiled host code tells for certain
            meanwhile.submit(check, edits_graphs(each.text for each in self._inputs.sources))
        objects = [self._finish_host(first, host) for (first, _), host in zip(started, compiling, strict=True)]
        if bridging:
            self._require(bridging)
            bridge = bridging.output.read_bytes()
            _cache.put(bridge_key, bridge)
        assert bridge
        (self._folder / BRIDGE_FILE).write_bytes(bridge)

        library_calls = linking.library_calls(objects)
        if self._inputs.relocatable and len(builds) > 1 and not self._device.is_gpu:
            builds = (linking.link_device_code(builds),)
        checked = meanwhile.submit(
            lambda: check(edits_graphs(symbols("--undefined-only", *objects))) if check else None
        )
        link = self._link(objects, library_calls)
        read = [path for each in objects for path in dependencies.headers_read(each.with_suffix(".d"))]
        read += dependencies.libraries_read(link.wait()[1])
        return Program(
            linking.defer_constructors(link.output.read_bytes()),
            bridge,
            str(self._nvcc.library),
            builds,
            self._inputs.sources,
            index,
            tuple(self._probes),
            library_calls if self._device.is_gpu else (),
            tuple(dict.fromkeys(self._warnings)),
            {path: stamp(path) for path in read if not path.startswith(str(self._folder))},
            checked.result(),
        )

    def _check(self, builds: Sequence[Build], has_graph_edits: bool) -> CheckedCode:
        is_own = functools.partial(is_users, sources=self._inputs.sources)
        return check_device_code(
            builds, is_own, has_graph_edits, self._device, self._inputs, self._nvcc, self._start, self._folder
        )

    def _start(self, arguments: Sequence[str | Path], output: Path) -> Compilation:
        return self._running.enter_context(Compilation(self._nvcc, arguments, output, self._inputs.include_dirs))

    @property
    def _architecture(self) -> str:
        """`-arch=sm_90a` would compile for plain 9.0 as well, which may lack what the program uses."""
        return f"-gencode=arch=compute_{self._target.architecture},code=sm_{self._target.architecture}"

    def _start_unit(self, unit: Unit, folder: Path) -> tuple[Compilation, Compilation | None]:
        folder.mkdir()
        path = folder / unit.name
        texts = [*(each.text for each in self._inputs.sources), *self._inputs.defines.values()]
        path.write_text(own_architecture(self._target, texts) + unit.text, encoding="utf-8", errors="replace")
        last_resorts = (*self._nvcc.wheel_folders("include"), _HERE / "include" / "fallbacks")
        last_resorts += () if self._device.is_gpu else (declarations.HEADERS,)
        fallbacks = [f"-Xcompiler=-idirafter,{shlex.quote(str(each))}" for each in last_resorts]
        common: list[str | Path] = [*_ALWAYS, *fallbacks, "-include", self._defines, *self._inputs.flags, path]
        host: list[str | Path] = [
            "--cuda" if unit.has_kernels else "-c",  # --cuda stops before the host's compiler
            _HOST,
            "--keep",
            "--keep-dir",
            folder,
            "-MD",
            "-MF",
            path.with_suffix(".d"),
        ]
        output = path.with_suffix(".ii" if unit.has_kernels else ".o")
        optimised = self._start([*common, *host, self._architecture, "-lineinfo", "-Xptxas=-v"], output)
        if not unit.has_kernels:
            return optimised, None
        common = [each for each in common if not str(each).startswith("--ptxas-options=")]  # nvcc refuses -O3 with -G
        return optimised, self._start(
            [*common, "-ptx", "-G", f"-arch=compute_{self._target.architecture}"], folder / "G"
        )

    def _finish_unit(self, key: str, optimised: Compilation, debug: Compilation | None) -> Build | None:
        if debug is None or not debug.wait()[0]:
            self._require(optimised)
            if debug is None:
                return None
            self._require(debug)
        debug_ptx = debug.output.read_text(errors="replace")
        description = Description(debug_ptx)
        kernels = description.kernels(optimised.wait()[1], self._target)
        kernels = tuple(each if is_users(each, self._inputs.sources) else _briefly(each) for each in kernels)
        if not optimised.wait()[0]:
            refuse(check_static_shared(kernels, self._device, self._inputs.sources))
        self._require(optimised)
        made = next(optimised.output.parent.glob("*.cubin")).read_bytes()
        cubin, stand_in = (b"", made) if self._target.stands_in_for else (made, b"")
        ptx = optimised.output.with_suffix(".ptx").read_text(errors="replace")
        kernels = with_definitions([without_unused_dynamic(kernel, ptx) for kernel in kernels], self._inputs.sources)
        variables, options = tuple(description.variables.values()), assembler_options(self._inputs.flags)
        build = Build(
            key, cubin, ptx, debug_ptx, kernels, variables, assembler_options=options, stand_in_cubin=stand_in
        )
        return replace(build, subscripted=subscripted(description.member_arrays, self._inputs.sources))

    def _start_host(self, started: tuple[Compilation, Compilation | None], build: Build | None) -> Compilation:
        """Compile a file's host code, with probes. A file without kernels has been compiled already."""
        optimised, _ = started
        if build is None:
            return optimised
        text = optimised.output.read_text(encoding="utf-8", errors="surrogateescape")
        probed = insert_probes(text, self._inputs.sources, build.kernels, self._probes)
        return self._compile_preprocessed(probed.encode(errors="surrogateescape"), optimised.output)

    def _finish_host(self, optimised: Compilation, host: Compilation) -> Path:
        """Some valid C++ leaves no room for a probe. Such a file is built without any, and so are its errors found."""
        if not host.wait()[0]:
            host = self._compile_preprocessed(optimised.output.read_bytes(), optimised.output)
        self._require(host)
        return host.output

    def _compile_preprocessed(self, code: bytes, beside: Path) -> Compilation:
        path = beside.with_name("host.cpp")
        path.write_bytes(code)
        flags = ["-c", _HOST, *_ALWAYS, *self._inputs.flags, "-Xcompiler=-xc++-cpp-output", self._architecture]
        return self._start([*flags, path], beside.with_suffix(".o"))

    def _start_bridge(self) -> Compilation:
        names = symbols("--dynamic", "--defined-only", self._nvcc.library)
        entries = [name for name in names if re.match("(__)?cuda", name) and name not in _DONE_BY_THE_BRIDGE]
        (self._folder / "entries.inc").write_text("".join(f"ENTRY({name})\n" for name in entries))
        flags = ["-shared", "-Xcompiler=-fPIC", f"-I{self._folder}", f"-Xlinker=-soname={BRIDGE_FILE}", "-ldl"]
        # One translation unit is twice as fast to compile. The entries stay apart, since the others replace some.
        weak, together = _HERE / "native" / "entries.cpp", self._folder / "bridge.cpp"
        others = sorted({*_HERE.glob("native/*.cpp")} - {weak})
        together.write_text("".join(f"#include <{each.name}>\n" for each in others))
        return self._start(
            [*flags, "--threads=2", f"-I{weak.parent}", *linking.BARE, weak, together], self._folder / BRIDGE_FILE
        )

    @functools.cached_property
    def _cells(self) -> list[cell.Cell]:
        defines, folders = self._inputs.defines, self._inputs.include_dirs
        using_cuda = [
            source
            for source in self._inputs.sources
            if re.search(r"<\s*<\s*<|\bcu(da|blas|fft|rand)[A-Z]", source.text)
        ]
        return [cell.split(source, defines, folders) for source in using_cuda]

    def _link(self, objects: Sequence[Path], library_calls: Sequence[str]) -> Compilation:
        files: list[str | Path] = [*objects, *self._inputs.linked]
        if self._inputs.relocatable:
            folders = [f"-L{folder}" for folder in self._nvcc.folders]
            flags = ["-dlink", "-Xcompiler=-fPIC", self._architecture, *folders]
            device_link = self._start([*files, *flags], self._folder / "device.o")
            self._require(device_link)
            files.append(device_link.output)
        if computed := [] if self._device.is_gpu else linking.computed_calls(library_calls):
            entries = self._folder / "library_entries.cpp"
            entries.write_text(
                "#include <library_entries.h>\n" + "".join(f"LIBRARY_ENTRY({name})\n" for name in computed)
            )
            files += [f"-I{_HERE / 'native'}", entries]
            library_calls = [name for name in library_calls if name not in computed]
        files.append(self._folder / BRIDGE_FILE)
        flags = linking.flags(self._nvcc, self._inputs, library_calls)
        link = self._start([*files, *flags, self._architecture], self._folder / PROGRAM_FILE)
        self._require(link)
        return link

    def _require(self, compilation: Compilation) -> None:
        """Keep its warnings, or raise its errors."""
        succeeded, log = compilation.wait()
        if not succeeded and linking.needs_relocation(log, self._inputs):
            raise _NeedsRelocationError
        sources = self._inputs.sources
        messages = linking.unresolved(log) or parse_log(log, sources)
        if not succeeded and not any(message.severity == "error" for message in messages):
            messages.append(Message("error", None, log.strip()[-500:] or "nvcc failed without saying why"))
        messages = launch_arguments.without_shifted_arguments(messages)
        includes = [
            name for name, header in declarations.LIBRARIES.items() if any(header in each.text for each in sources)
        ]
        diagnostics = diagnose(messages, sources, lambda message: linking.reword(message, self._device, includes))
        if not succeeded:
            launches = [each for part in self._cells for each in launches_in_functions(part)]
            raise CudaMagicError(launch_arguments.recoded(each, launches) for each in errors(diagnostics))
        self._warnings += [diagnostic for diagnostic in diagnostics if diagnostic.severity != "error"]


def _briefly(kernel: Kernel) -> Kernel:
    """A library's kernel by its library's name and its own: "cub::DeviceScanKernel"."""
    scopes = kernel.name.partition("<")[0].split("::")
    return replace(kernel, name="::".join(dict.fromkeys((scopes[0], scopes[-1]))))


@functools.cache
def _our_identity() -> str:
    native = (
        "frontends/program/*/*.cpp",
        "frontends/program/**/*.h",
        "runtime/*.inc",
        "runtime/libraries/include/*.h",
        "backends/gpu/*.py",
        "backends/gpu/templates/*",
    )
    python = (
        "frontends/program/*.py",
        "frontends/program/probes/*.py",
        "ptx/*.py",
        "compiler/*.py",
        "cell/*.py",
        "model/*.py",
    )
    return our_files(*python, *native)
