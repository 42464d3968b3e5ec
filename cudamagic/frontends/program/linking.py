"""What a program is linked with, and what the linker's complaints mean."""

import re
import struct
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from cudamagic.compiler.compile_errors import compiler_error
from cudamagic.compiler.error_hints import about_missing_header, missing_host_include
from cudamagic.compiler.log import Message
from cudamagic.compiler.nvcc import Nvcc, symbols
from cudamagic.devices.device import Device
from cudamagic.diagnostics import CudaMagicError, Diagnostic, Finding, Span
from cudamagic.frontends.program.inputs import Inputs
from cudamagic.model.build import Build
from cudamagic.ptx.linker import link
from cudamagic.runtime.call_rules import needs_gpu
from cudamagic.runtime.libraries.declarations import functions, library_of

BARE = ("--cudart=none", "--cudadevrt=none", "--no-device-link", "-Wno-deprecated-gpu-targets")
"""Links nothing of CUDA's."""

_ALLOCATORS = ("malloc", "calloc", "realloc", "free", "_Znwm", "_Znam", "_ZdlPv", "_ZdlPvm", "_ZdaPv", "_ZdaPvm")
"""See heap.cpp."""
_SHARED_WITH_PYTHON = ("close", "closefrom", "fwrite", "pthread_create", "pthread_exit")
"""See sharing.cpp."""
_CLOCKS = ("clock", "clock_gettime", "gettimeofday", "timespec_get", "omp_get_wtime")
_CLOCKS_OF_CHRONO = ("_ZNSt6chrono3_V212steady_clock3nowEv", "_ZNSt6chrono3_V212system_clock3nowEv")
"""See clocks.cpp."""

# By the prefix of their functions' names. They are linked without being asked for.
_LIBRARIES = {
    "cublasLt": "cublasLt",
    "cublas": "cublas",
    "cudnn": "cudnn",
    "cufft": "cufft",
    "curand": "curand",
    "cusolver": "cusolver",
    "cusparse": "cusparse",
    "cu": "cuda",
}
_PT_DYNAMIC, _DT_INIT_ARRAY, _DT_LOOS = 2, 25, 0x6000000D  # from <elf.h>
_LINKS = r"-l(?!(ineinfo|to)$)"
_LIBRARY_CALL = re.compile(f"({'|'.join(_LIBRARIES)})[A-Z]")
_NEEDS_NO_DEVICE = re.compile(r"curandGet(DirectionVectors|ScrambleConstants)")  # they return tables
_UNDECLARED = re.compile(r"""identifier "(\w+)" is undefined|\W(\w+)\W was not declared in this scope""")
_UNRESOLVED = re.compile(
    r"(?:^|: )(?:(?P<file>[^:\n]+):(?P<line>\d+)[^`\n]*)?(?P<what>undefined reference to|multiple definition of) "
    r"`(?P<name>.*?)'",
    re.MULTILINE,
)


def library_calls(objects: Sequence[Path]) -> tuple[str, ...]:
    calls = dict.fromkeys(name for name in symbols("--undefined-only", *objects) if _LIBRARY_CALL.match(name))
    own = set(symbols("--defined-only", *objects)) if calls else ()
    return tuple(name for name in calls if name not in own)


def computed_calls(calls: Sequence[str]) -> list[str]:
    """Those that the CPU engine answers itself. Raises if any other needs a GPU."""
    computed = [name for name in calls if name.removesuffix("_v2") in functions()]
    for name in calls:
        if name not in computed and not _NEEDS_NO_DEVICE.match(name):
            raise CudaMagicError(needs_gpu("calls " + re.sub(r"_v\d+$", "", name), None))
    return computed


def link_device_code(builds: Sequence[Build]) -> Build:
    """One build for the CPU engine, in which each file's kernels reach the functions and variables of the others."""
    kernels = {each.symbol: each for build in builds for each in build.kernels}
    declared = (each for build in builds for each in build.variables)
    variables = {each.symbol: each for each in sorted(declared, key=lambda each: (bool(each.span), each.type.size))}
    return replace(
        builds[0],
        ptx=link([each.ptx for each in builds]),
        debug_ptx=link([each.debug_ptx for each in builds]),
        kernels=tuple(kernels.values()),
        variables=tuple(variables.values()),
    )


def needs_relocation(log: str, inputs: Inputs) -> bool:
    """Whether a compile failed because a kernel calls the runtime, or a function that another file may have."""
    if inputs.relocatable:
        return False
    has_other_files = sum(unit.has_kernels for unit in inputs.units) + len(inputs.linked) > 1
    missing = "Unresolved extern function '" + ("" if has_other_files else "__cudaCDP2")
    return "requires separate compilation mode" in log or missing in log


def flags(nvcc: Nvcc, inputs: Inputs, calls: Sequence[str]) -> list[str]:
    """`-Bsymbolic` lets the program's own `y1` or `index` win over the C library's, as it does in an executable."""
    found = [
        "-shared",
        "-Xcompiler=-fPIC",
        "-Xlinker=-Bsymbolic,--as-needed,--no-undefined,--require-defined=main,--trace",
    ]
    wrapped = (*_ALLOCATORS, *_SHARED_WITH_PYTHON, *_CLOCKS, *_CLOCKS_OF_CHRONO)
    found.append("-Xlinker=" + ",".join(f"--wrap={name}" for name in wrapped))
    asked = [flag[2:] for flag in inputs.flags if re.match(_LINKS, flag)]
    needed = [_LIBRARIES[match[1]] for match in map(_LIBRARY_CALL.match, calls) if match]
    for name in dict.fromkeys((*asked, *needed)):
        if path := nvcc.find_library(name):
            found += [f"-L{path.parent}", f"-l:{path.name}"]
            found += [] if path.parent.name == "stubs" else [f"-Xlinker=-rpath={path.parent}"]
        elif name in needed or name not in _LIBRARIES.values():  # courses name cuBLAS for programs that never call it
            found.append(f"-l{name}")
    found += [f"-L{folder}" for folder in nvcc.folders if inputs.relocatable]
    found += [flag for flag in inputs.flags if not re.match(_LINKS, flag)]
    return found + ["-lcudadevrt"] * inputs.relocatable + [*BARE, "-lpthread", "-ldl", "-lrt"]


def defer_constructors(library: bytes) -> bytes:
    """Hide the table of static constructors from `dlopen`, for the bridge to run afterwards.

    `dlopen` would hold its lock meanwhile, and a constructor that starts CUDA or a thread can wait for ever on that.
    """
    changed = bytearray(library)
    first, size, count = struct.unpack_from("=32xQ14xHH", library)  # of the ELF file's program headers
    segments = (struct.unpack_from("I4xQ16xQ", library, first + index * size) for index in range(count))
    start, length = next((start, length) for kind, start, length in segments if kind == _PT_DYNAMIC)
    for offset in range(start, start + length, 16):
        if struct.unpack_from("q", library, offset)[0] == _DT_INIT_ARRAY:
            struct.pack_into("q", changed, offset, _DT_LOOS + _DT_INIT_ARRAY)
    return bytes(changed)


def reword(message: Message, device: Device, includes: Collection[str]) -> list[Diagnostic] | None:
    """The messages that only nvcc and g++ give, with what to do about them. None for any other.

    `includes` are the libraries whose headers the program names.
    """
    undeclared = _UNDECLARED.match(message.text)
    if undeclared and not device.is_gpu and library_of(name := undeclared[1] or undeclared[2]) in includes:
        return needs_gpu(f"uses {name}", message.span)
    if message.text == "texture is not a template":
        help = "use a cudaTextureObject_t; or, where it only caches reads, a plain const __restrict__ pointer"
        return compiler_error(Finding("texture references were removed in CUDA 12", help, message.span))
    if include := missing_host_include(message):
        return compiler_error(Finding(message.text, include, message.span))
    if not (missing := re.fullmatch(r"(.*): No such file or directory", message.text)) or not message.span:
        return None
    span = replace(message.span, column=None)
    library = next((name for name in _LIBRARIES if name != "cu" and missing[1].startswith(name)), "").removesuffix("Lt")
    if library and not device.is_gpu and not missing[1].startswith("curand_"):
        return needs_gpu(f"includes {missing[1]}", span)
    help = about_missing_header(missing[1])
    if library:
        help = f"install the library, from the CUDA toolkit or from NVIDIA's {library} wheel"
    return compiler_error(Finding(f"the header {missing[1]} was not found", help, span))


def unresolved(log: str) -> list[Message]:
    """The linker's errors, which no compiler's format covers."""
    if "required symbol `main' not defined" in log:
        return [Message("error", None, "none of the program's files defines main")]
    messages = [
        Message("error", None, f"the library {name} was not found; name its folder with -X -LDIR")
        for name in re.findall(r"cannot find (-l[^\s:]+)", log)
    ]
    for match in _UNRESOLVED.finditer(log):
        problem = "is declared but never defined" if "undefined" in match["what"] else "is defined more than once"
        span = Span.compiled(match["file"], int(match["line"])) if match["file"] else None
        messages.append(Message("error", None, f"{match['name']} {problem}", span))
    return messages
