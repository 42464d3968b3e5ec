"""The headers that a cell includes: the user's own, read afresh each time, and those that we ship."""

import functools
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from cudamagic.cell import clean
from cudamagic.cell.large_headers import Stamp, are_current, is_library, stamp
from cudamagic.compiler.cache import digest
from cudamagic.compiler.text import code_only

_GAP = r"(?:[^\S\n]|\\\n|/\*(?:[^*]|\*(?!/))*+\*/)*+"  # what C++ takes for a space within one line
INCLUDE = re.compile(
    rf"""(?:^{_GAP}(?:\#|%:){_GAP}include|__has_include{_GAP}\(){_GAP}
        (?P<spelling>"(?P<quoted>[^"\n]+)"|<(?P<angled>[^>\n]+)>|(?P<macro>\w+))""",
    re.MULTILINE | re.VERBOSE,
)
# Whatever could make the compiler look for a file, once lines are joined. It is wider than INCLUDE on purpose.
_MAY_READ = re.compile(rf"(?:\#|%:|\?\?=){_GAP}(?:include|import|embed)|__has_(?:include|embed)\w*{_GAP}\(")
_CONDITION = re.compile(r"^[ \t]*#[ \t]*(?:el)?if\w*((?:\\\n|[^\n])*)", re.MULTILINE)
# CuTe repeats libcu++'s declarations of these for NVRTC, in a form that newer versions of libcu++ contradict.
_TUPLE_TRAIT = re.compile(r"template <(?:size_t _Ip, )?class\.\.\. _Tp>(?P<gap>\s+)struct tuple_(?:size|element);")

# NVRTC has no standard library. Each file of `headers/` also answers to these names.
_OTHER_NAMES = {
    "algorithm": "numeric functional bits/stdc++.h",
    "assert.h": "cassert",
    "complex": "thrust/complex.h",
    "cub.cuh": "cub/cub.cuh",
    "cuda.h": "cudaTypedefs.h",
    "cuda_runtime.h": "cuda_runtime_api.h device_launch_parameters.h device_functions.h math_functions.h "
    "device_atomic_functions.h sm_20_atomic_functions.h sm_60_atomic_functions.h cuda_profiler_api.h "
    "texture_fetch_functions.h cuda_device_runtime_api.h",
    "float.h": "cfloat",
    "host_only.h": "iostream iomanip fstream sstream ostream istream string vector map set unordered_map chrono "
    "random memory stdexcept exception iterator thread time.h ctime sys/time.h sys/types.h unistd.h errno.h cerrno "
    "ctype.h cctype locale.h memory.h malloc.h stdbool.h stdarg.h cstdarg new initializer_list "
    "tuple list deque queue stack unordered_set string_view optional bitset mutex atomic filesystem omp.h getopt.h "
    "ratio ios fcntl.h sys/stat.h sys/resource.h sys/timeb.h pthread.h iosfwd streambuf charconv format print regex "
    "locale clocale codecvt forward_list valarray variant any span ranges memory_resource shared_mutex future barrier "
    "condition_variable latch semaphore execution system_error typeinfo typeindex source_location bit concepts "
    "numbers compare csignal signal.h csetjmp setjmp.h cfenv fenv.h cwchar wchar.h alloca.h strings.h sched.h "
    "semaphore.h dirent.h dlfcn.h libgen.h poll.h pwd.h netdb.h termios.h syslog.h execinfo.h cxxabi.h",
    "limits.h": "climits",
    "math.h": "cmath",
    "stdint.h": "cstdint inttypes.h cinttypes",
    "stdlib.h": "cstdlib stdio.h cstdio stddef.h cstddef string.h cstring",
}
# The libraries that only a host can call. `headers/host_only.h` is included in their place.
_HOST_LIBRARY = re.compile(
    r"""(?:cufft\w*|cusparse\w*|cusolver\w*|cudnn\w*|cutensor|cupti\w*|curand|cufile|nccl|npp\w*|nvml|nvrtc|nvjpeg
       |nvToolsExt\w*|cudaProfiler|cuda_gl_interop|cuda_occupancy
       |windows|conio|direct|glob|numa|\w*intrin|arm_neon|mpi|cblas|lapacke|mkl|fftw3|png|jpeglib|zlib|Python)\.h
    |(?:sys|arpa|netinet|linux|nvtx3|GL|GLFW|SDL2|opencv2|boost|fmt|gtest|pybind11|cub/device|torch|ATen|c10|THC)/.+
    |thrust/(?:(?:host|device|universal)_vector|device_malloc|device_free|execution_policy|sort|scan|reduce|copy|fill
       |sequence|generate|transform\w*|for_each|count|find|unique|remove|replace|gather|scatter|inner_product)\.h""",
    re.VERBOSE,
)
_CUBLAS = re.compile(r"cublas\w*\.h")
_AROUND_LIBRARIES = ("cub/cub.cuh", "complex", "thrust/complex.h")  # ours, but they include NVIDIA's


@functools.cache
def shipped_headers() -> dict[str, str]:
    """For each name that an `#include` may give, a line that includes our file."""
    paths = {path.name.removesuffix(".hpp"): path for path in Path(__file__).with_name("headers").iterdir()}
    paths |= {alias: paths[name] for name, others in _OTHER_NAMES.items() for alias in others.split()}
    return {name: f'#include "{path}"\n' for name, path in paths.items()}


def included_names(texts: Iterable[str]) -> list[str]:
    """The headers that the texts name, each once and in order."""
    names = (each["angled"] or each["quoted"] for text in texts for each in INCLUDE.finditer(text))
    return list(dict.fromkeys(filter(None, names)))


def may_need_math(text: str) -> bool:
    """Whether `text` could reach our math.h or GCC's built-ins, which take a tenth of a small compile to parse."""
    return "##" in text or "__builtin_" in text or not _ways_to_math().isdisjoint(re.findall(r"\w+", text))


@functools.cache
def _ways_to_math() -> frozenset[str]:
    header = (Path(__file__).with_name("headers") / "math.h").read_text()
    return frozenset({"include", "std", *re.findall(r"(?:#define |NARY\()(\w+)", header)})


@dataclass
class UserHeaders:
    """Gathers the files that some texts include, directly or not.

    The compiler is handed the very text that was read, so a build's key cannot disagree with what was compiled.
    """

    include_dirs: Sequence[str]
    edited: Mapping[str, str] = field(default_factory=dict)  # what stands for a file's text, by its absolute path
    texts: dict[str, str] = field(default_factory=dict)  # by absolute path; cleaned, with their own includes pinned
    libraries: list[str] = field(default_factory=list)  # NVIDIA's headers that are included
    large: dict[str, "LargeHeader"] | None = field(default_factory=dict)  # by path; None to read them as any other
    has_host_compiler: bool = False  # then a host's library is included itself, not its stand-in
    complete: bool = True  # False if only the compiler can work out some file, as when a macro names it

    def pin(self, text: str, folder: str) -> str:
        """`text`, found in `folder`, with each of the user's headers named by its absolute path."""
        unread = INCLUDE.sub(" ", text).replace("\\\n", "")
        if _MAY_READ.search(unread) and _MAY_READ.search(code_only(unread)):
            self.complete = False
        return INCLUDE.sub(lambda directive: self._pin_one(directive, folder), text) if "include" in text else text

    def _pin_one(self, directive: re.Match[str], folder: str) -> str:
        name = directive["quoted"] or directive["angled"]
        if not name:
            self.complete = False
            return directive[0]
        is_shipped = name in shipped_headers()
        stand_in = None if is_shipped or self.has_host_compiler else stand_in_for(name)
        searched = [] if is_shipped or (stand_in and directive["angled"]) else list(self.include_dirs)
        folders = ([folder] if directive["quoted"] else []) + searched
        for root in folders:
            path = _absolute(os.path.join(root, name))
            if path in self.texts or self._read_library(path, root) or self._read(path):
                return f'{directive[0].removesuffix(directive["spelling"])}"{path}"'
        if stand_in and "__has_include" not in directive[0]:
            return f"{directive[0].removesuffix(directive['spelling'])}<{stand_in}>"
        if not is_shipped or name in _AROUND_LIBRARIES:
            self.libraries.append(name)
        return directive[0]

    def _read_library(self, path: str, root: str) -> bool:
        if self.large is None or not os.path.isfile(path) or not is_library(path, root):
            return False
        known = _large_header(path, tuple(self.include_dirs))
        if not are_current(known.stamps):
            _large_header.cache_clear()
            known = _large_header(path, tuple(self.include_dirs))
        self.large[path] = known
        self.libraries.append(path)
        return True

    def _read(self, path: str) -> bool:
        if not os.path.isfile(path):
            return False
        try:
            with open(path, encoding="utf-8-sig", errors="replace") as file:
                text = file.read()
        except OSError:  # the compiler will fail to open it too, and say so at the right line
            return False
        self.texts[path] = ""  # headers may include each other
        self.texts[path] = self.pin(self.edited.get(path) or clean(text), os.path.dirname(path))
        return True


class LargeHeader(NamedTuple):
    """A library in the user's folders: see `cell.large_headers`."""

    texts: Mapping[str, str]  # of all its files, as in `UserHeaders`
    stamps: Mapping[str, Stamp]
    digest: str
    settings: frozenset[str]  # the names that its conditions test


@functools.lru_cache(maxsize=16)
def _large_header(path: str, include_dirs: tuple[str, ...]) -> LargeHeader:
    files = UserHeaders(include_dirs, large=None)
    files.pin(f'#include "{path}"', os.path.dirname(path))
    conditions = (line for text in files.texts.values() for line in _CONDITION.findall(text))
    settings = frozenset(word for line in conditions for word in re.findall(r"\w+", line))
    texts = files.texts
    if any("cuda/std" in text for text in texts.values()):
        texts = {each: _TUPLE_TRAIT.sub(r"\g<gap>", text) for each, text in texts.items()}
    return LargeHeader(texts, {each: stamp(each) for each in texts}, digest(texts), settings)


def stand_in_for(name: str) -> str | None:
    """Our header that takes the place of one which is only for the host."""
    return "cudamagic_cublas.h" if _CUBLAS.fullmatch(name) else "host_only.h" if _HOST_LIBRARY.fullmatch(name) else None


def _absolute(path: str) -> str:
    """A `..` leads out of the folder that a link points to, not out of the link's own."""
    folder, name = os.path.split(path)
    return os.path.join(os.path.realpath(folder), name) if ".." in Path(path).parts else os.path.abspath(path)


def working_directory() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:  # it was deleted under the notebook, so it holds no headers
        return os.devnull
