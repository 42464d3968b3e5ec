"""Chooses the headers of `include/` that host code needs, so that a cell pays only for what it uses.

NVRTC has no C++ library. As with nvcc's implicit headers, the user's own `#include` makes no difference.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from cudamagic.cell.items import Item
from cudamagic.cell.tokens import text_at, vocabulary
from cudamagic.frontends.statements.headers import shipped
from cudamagic.frontends.statements.pytorch import headers as pytorch_headers

TIMERS = vocabulary("clock clock_gettime gettimeofday chrono")
"""The clocks that wait for the work so far."""

_FUNCTION = re.compile(r"^(?:template <.*?> )?(?:[\w<>, ]+ )?(\w+)\(.*\{", re.MULTILINE)
_ALGORITHMS = frozenset(_FUNCTION.findall(shipped("include/algorithm.cuh").partition("namespace std")[2]))
_MANIPULATORS = vocabulary("setw setprecision fixed scientific defaultfloat dec hex oct left right boolalpha flush")
_DRIVER = vocabulary(
    "cuTensorMapEncodeTiled PFN_cuTensorMapEncodeTiled PFN_cuTensorMapEncodeTiled_v12000 CUresult CUtensorMapDataType"
    " CUtensorMapSwizzle cuGetProcAddress cudaGetDriverEntryPoint cudaGetDriverEntryPointByVersion"
)
_RANDOM = vocabulary(
    "mt19937 default_random_engine random_device shuffle"
    " uniform_int_distribution uniform_real_distribution normal_distribution bernoulli_distribution"
)
_CALLED = _ALGORITHMS | {"time", "clock", "shuffle"}  # many of these are common names of variables too


class Header(NamedTuple):
    name: str
    global_names: frozenset[str] = frozenset()
    std_names: frozenset[str] = frozenset()
    needs: str = ""  # earlier ones


_HEADERS = (
    Header(
        "stdlib", vocabulary("calloc memmove memcmp strlen strcmp strncmp strcpy strncpy strcat qsort atoi atol atoll")
    ),
    Header("rand", vocabulary("rand srand drand48 srand48")),
    Header("time", vocabulary("time clock gettimeofday time_t timeval CLOCKS_PER_SEC")),
    Header("timespec", vocabulary("clock_gettime timespec"), needs="time"),
    Header("chrono", std_names=vocabulary("chrono"), needs="time"),
    Header("random", std_names=_RANDOM, needs="time"),
    Header("format", vocabulary("snprintf sprintf")),
    Header("driver", _DRIVER),
    Header("vector", std_names=vocabulary("vector")),
    Header("string", std_names=vocabulary("string to_string"), needs="stdlib format vector"),
    Header("memory", std_names=vocabulary("unique_ptr make_unique function")),
    Header("tuple", std_names=vocabulary("tuple make_tuple tie")),
    Header("optional", std_names=vocabulary("optional nullopt")),
    Header("algorithm", std_names=_ALGORITHMS),
    Header("iostream", std_names=vocabulary("cout cerr endl ostream")),
    Header("iomanip", std_names=_MANIPULATORS, needs="iostream"),
    Header("sstream", std_names=vocabulary("ostringstream stringstream setfill"), needs="string iomanip"),
)
STD_NAMES = frozenset[str]().union(*(header.std_names for header in _HEADERS))


class LibraryUse:
    """What the `host_code` uses of the library. `defined` are the cell's own names.

    Kernels can use PyTorch's types too, so for those `all_code` counts.
    """

    def __init__(self, host_code: Collection[Item], all_code: Sequence[Item], defined: Collection[str]) -> None:
        opens_std = any(item.words >= {"using", "std"} for item in host_code)
        self.names: set[str] = set()
        needed: set[str] = set()
        for header in _HEADERS:
            for item in host_code:
                for name, is_qualified in _uses(item, header.global_names | header.std_names):
                    if is_qualified or (name not in defined and (opens_std or name in header.global_names)):
                        self.names.add(name)
                        needed.add(header.name)
        self.has_pytorch = pytorch_headers.is_used(all_code)
        words = frozenset[str]().union(*(item.words for item in host_code))
        if self.has_pytorch:
            self.names.add("string")
            needed |= pytorch_headers.needs(words)
        for header in reversed(_HEADERS):
            needed.update(header.needs.split() if header.name in needed else ())
        self.headers = {header.name: header for header in _HEADERS if header.name in needed}
        self._pytorch = pytorch_headers.text(all_code, words, self.headers) if self.has_pytorch else ""

    @property
    def needs_runtime(self) -> bool:
        return self.has_pytorch or not self.headers.keys().isdisjoint({"time", "format", "driver"})

    @property
    def text(self) -> str:
        return "".join(shipped(f"include/{name}.cuh") for name in self.headers) + self._pytorch


def _uses(item: Item, names: frozenset[str]) -> Iterator[tuple[str, bool]]:
    """Each of the `names` that is no variable or member of the item's, and whether `std::` comes before it."""
    if item.words.isdisjoint(names):
        return
    tokens, free = item.tokens, set(item.free_uses)
    for index, token in enumerate(tokens):
        if (name := token.text) not in names:
            continue
        before, follower = text_at(tokens, index - 1), text_at(tokens, index + 1)
        is_in_its_role = follower == "(" if name in _CALLED else before == "<<" or name not in _MANIPULATORS
        if before == "::" and (text_at(tokens, index - 2), text_at(tokens, index - 4)) == ("std", "cuda"):
            continue
        if before == "::" and text_at(tokens, index - 2) == "std":
            yield name, True
        elif is_in_its_role and (token in free or "::" in (before, follower)):
            yield name, False
