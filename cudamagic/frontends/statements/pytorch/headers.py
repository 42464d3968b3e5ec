"""Chooses and completes the C++ that stands for PyTorch's headers."""

import itertools
import re
from collections.abc import Collection, Iterator, Sequence

from cudamagic.cell.items import Item
from cudamagic.cell.tokens import vocabulary
from cudamagic.frontends.statements.headers import shipped

_FACTORIES = vocabulary("empty zeros ones full empty_strided arange linspace eye rand randn randint randperm tensor")
LIKENESSES = vocabulary(
    "empty_like zeros_like ones_like full_like rand_like randn_like new_empty new_zeros new_ones new_full"
)
"""They read only a tensor's sizes and options."""
VIEWS = vocabulary(
    "view view_as slice select narrow squeeze unsqueeze transpose t permute expand expand_as as_strided detach diagonal"
    " __getitem__"
)
SPLITS = vocabulary("chunk split unbind")
"""Each returns a `std::vector` of views."""
_PAIRS = vocabulary("sort topk kthvalue aminmax cummax cummin")
_PAIRS_ALONG_AN_AXIS = vocabulary("max min median")
VIEWS_OR_COPIES = vocabulary("contiguous reshape reshape_as flatten to toType type_as cuda cpu")
_ELEMENTWISE = vocabulary(
    "add sub mul div neg abs pow sqrt rsqrt exp log log2 sin cos tanh erf sigmoid relu floor ceil round reciprocal"
    " square sign clamp clamp_min clamp_max masked_fill tril triu scatter scatter_add index_add addmm"
)
_OTHERS = vocabulary(
    "clone repeat flip roll cat stack where gather index_select maximum minimum eq ne lt le gt ge isnan isinf isfinite"
    " sum mean prod var std norm max min amax amin argmax argmin argsort any all cumsum cumprod logsumexp softmax"
    " log_softmax gelu silu matmul mm bmm mv dot outer linear constant_pad_nd median nonzero masked_select bincount"
    " repeat_interleave count_nonzero logical_and logical_or logical_not leaky_relu softplus mish hardswish diag trace"
)
_IN_PLACE = vocabulary("zero_ fill_ copy_ normal_ uniform_") | {f"{name}_" for name in _ELEMENTWISE}
_OPERATIONS = LIKENESSES | VIEWS | VIEWS_OR_COPIES | _ELEMENTWISE | _OTHERS | _IN_PLACE

_NAMESPACES = vocabulary("torch at c10")
_MACROS = vocabulary("TORCH_CHECK PYBIND11_MODULE C10_CUDA_CHECK C10_CUDA_KERNEL_LAUNCH_CHECK")
_STRINGS = vocabulary("string to_string str")
_DISPATCH = re.compile(r"AT_DISPATCH_(?:CASE_)?(\w+?_TYPES(?:_AND_HALF)?)(?:_AND(\d?))?")
_NARROW_FLOAT = re.compile(r"k?(Half|B?Float16)|kF16|AT_DISPATCH\w*(HALF|REDUCED)\w*")
# PyTorch's headers include these, so an extension need not.
_IMPLIED_HEADERS = {
    "cuda_fp16.h": re.compile(r"(__)?half2?|__\w*half\w*"),
    "cuda_bf16.h": re.compile(r"(__)?nv_bfloat162?|__\w*bfloat16\w*"),
    "limits": re.compile("numeric_limits"),
    "array": re.compile("array"),
}


def is_used(items: Sequence[Item]) -> bool:
    """Whether the code names PyTorch's API, and has no `Tensor` of its own in those namespaces."""
    naming = [item for item in items if not item.words.isdisjoint(_NAMESPACES | _MACROS)]
    if not naming or any("Tensor" in item.names and _NAMESPACES.intersection(item.scope) for item in items):
        return False
    pairs = (pair for item in naming for pair in itertools.pairwise(token.text for token in item.tokens))
    return any(a in _MACROS or (a in _NAMESPACES and b == "::") for a, b in pairs)


def needs(host_words: frozenset[str]) -> set[str]:
    """The headers of `include/` that host code uses through PyTorch's own names."""
    implying = {"optional": vocabulary("optional nullopt"), "vector": SPLITS | {"vec"}, "string": _STRINGS}
    implying["tuple"] = _PAIRS | _PAIRS_ALONG_AN_AXIS
    return {header for header, words in implying.items() if not host_words.isdisjoint(words)}


def text(items: Sequence[Item], host_words: frozenset[str], library: Collection[str]) -> str:
    """What follows the `library`, which has the names of the headers of `include/` that are there."""
    words = frozenset[str]().union(*(item.words for item in items))
    implied = [name for name, pattern in _IMPLIED_HEADERS.items() if any(map(pattern.fullmatch, words))]
    files = {
        "types": True,
        "half": any(map(_NARROW_FLOAT.fullmatch, words)),
        "tensor": True,
        "string": "string" in library,
        "blas": "getCurrentCUDABlasHandle" in host_words,
        "binding": "PYBIND11_MODULE" in words,
        "library": "__cudamagic_library0" in words,
    }
    return "".join(
        [
            *(f"#include <{name}>\n" for name in implied),
            *(f"#define CUDAMAGIC_HAS_{name}\n" for name in (*library, *["limits"] * ("limits" in implied))),
            # libcu++ has names for these that the macros would break.
            "" if any(item.words >= {"cuda", "std", "int64_t"} for item in items) else shipped("pytorch/integers.cuh"),
            _listing("METHODS", _OPERATIONS & host_words),
            _listing("FUNCTIONS", _OPERATIONS & host_words - {"cuda"}),
            _listing("FACTORIES", _FACTORIES & host_words),
            _listing("PAIRS", _PAIRS & host_words),
            _listing("PAIRS_ALONG_AN_AXIS", _PAIRS_ALONG_AN_AXIS & host_words),
            _listing("SPLITS", SPLITS & host_words),
            *(shipped(f"pytorch/{name}.cuh") for name, is_needed in files.items() if is_needed),
            *_dispatch_macros(words),
        ]
    )


def _listing(name: str, operations: Collection[str]) -> str:
    return f"#define CUDAMAGIC_{name}(X) {' '.join(f'X({each})' for each in sorted(operations))}\n"


def _dispatch_macros(words: frozenset[str]) -> Iterator[str]:
    """`AT_DISPATCH_ALL_TYPES_AND2(a, b, type, name, body)` has the cases of `ALL_TYPES`, and those of a and b."""
    for found in filter(None, map(_DISPATCH.fullmatch, sorted(words))):
        name, family, count = found[0], f"AT_DISPATCH_CASE_{found[1]}", found[2]
        extras = [f"extra{number}" for number in range(0 if count is None else int(count or 1))]
        cases = " ".join([f"{family}(__VA_ARGS__)", *(f"AT_DISPATCH_CASE({each}, __VA_ARGS__)" for each in extras)])
        if name == family or f"#define {family}(" not in shipped("pytorch/types.cuh"):
            continue
        if "_CASE_" in name:
            yield f"#define {name}({', '.join(extras)}, ...) {cases}\n"
        else:
            yield f"#define {name}({', '.join([*extras, 'type'])}, name, ...) AT_DISPATCH_SWITCH(type, name, {cases})\n"
