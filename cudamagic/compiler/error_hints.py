"""Help for the compiler's messages that newcomers meet most."""

import re
import unicodedata
from collections.abc import Sequence

from cudamagic import phrases
from cudamagic.compiler.log import Message
from cudamagic.compiler.text import code_only, find_in_code
from cudamagic.compiler.toolkit import find_toolkit, install_command
from cudamagic.model.source import Source

UNDEFINED = re.compile(r'identifier "(\w+)" is undefined|namespace "std" has no member "(\w+)"')

_FOREIGN_LETTER = re.compile(r"[^\W\0-\x7f]")
_WHOLE_PROGRAM = "kernels cannot use it, but a whole program, with `int main()`, can"
_HOST_ONLY = "cout cerr cin endl vector string map set unordered_map chrono mt19937 ifstream ofstream fopen fprintf"
_BUILT_IN = """threadIdx blockIdx blockDim gridDim warpSize __syncthreads __syncwarp __threadfence __shared__ __global__
    __device__ __constant__ __restrict__ atomicAdd atomicSub atomicMax atomicMin atomicCAS atomicExch __shfl_sync
    __shfl_down_sync __shfl_up_sync __shfl_xor_sync __ballot_sync printf dim3 float double unsigned size_t sqrtf expf"""
_HEADERS = {
    r"_*half2?|__float2half\w*|__half2float": "cuda_fp16.h",
    r"_*nv_bfloat162?|__float2bfloat16\w*": "cuda_bf16.h",
    r"curand(State\w*|_\w+)": "curand_kernel.h",
    r"cu(Float|Double)?Complex|make_cu\w*Complex": "cuComplex.h",
    r"CUDART_\w+": "math_constants.h",
    r"__pipeline_\w+": "cuda_pipeline.h",
}
_STANDARD_HEADERS = {
    r"min|max|clamp|accumulate|fill|copy": "algorithm",
    r"swap|pair|make_pair": "utility",
    r"numeric_limits": "limits",
    r"is_\w+|enable_if\w*|conditional\w*": "type_traits",
}
_HOST_HEADERS = {
    r"(f|s|sn)?printf|f?scanf|f?puts|f(open|close|flush)|stderr|stdout|FILE|getchar": "cstdio",
    r"s?rand|RAND_MAX|exit|EXIT_\w+|ato[ifl]": "cstdlib",
    r"assert": "cassert",
    r"(FLT|DBL)_(MAX|MIN|EPSILON)": "cfloat",
    r"u?int(8|16|32|64)_t": "cstdint",
    r"str(len|cpy|cmp)": "cstring",
    r"gettimeofday": "sys/time.h",
}
_HOST_STD_HEADERS = {
    r"cout|cerr|cin|endl": "iostream",
    r"setw|setprecision|setfill": "iomanip",
    r"mt19937|random_device|\w+_distribution": "random",
    r"[io]fstream": "fstream",
    r"accumulate|iota|(in|ex)clusive_scan": "numeric",
    r"sort|fill|generate|(min|max)_element": "algorithm",
    r"(make_)?(unique|shared)(_ptr)?": "memory",
    r"to_string": "string",
    r"vector|string|map|set|unordered_map|array|chrono": "",  # the header has that name
}
_PLAINLY_OF_STD = "cout cerr cin endl vector string setw setprecision"  # `array` or `shared` may be a variable
_HEADERS_OF_OTHERS = {
    r"(.*/)?helper_\w+\.h": "it is not part of CUDA, but of NVIDIA's cuda-samples: "
    "name their Common folder with -I DIR",
    r"conio\.h|[wW]indows\.h|stdafx\.h|pch\.h": "only Windows has it: remove the line, and the calls that need it",
    r"hip/.*": "it belongs to AMD's HIP: remove the line, and write cuda for hip in the names of calls",
    r"\.\./.*": "it belongs to the book or the repository that this code is from: fetch it, "
    "and name the folder of this code's own file with -I DIR",
    r".*": "headers are looked for in the working directory; name other folders with -I DIR",
}
_GCC_BUILT_INS = {
    **dict.fromkeys(("__builtin_inf", "__builtin_inff", "__builtin_huge_val", "__builtin_huge_valf"), "INFINITY"),
    "__builtin_bswap32": "__byte_perm(x, 0, 0x0123)",
    "__builtin_parity": "__popc(x) & 1",
    "__builtin_trap": "__trap",
}
_NEWER_CARDS = {
    r"__reduce_\w+_sync": "8.0",
    r"__match_\w+_sync|__nanosleep": "7.0",
    r"__dp[24]a\w*": "6.1",
}
_HOST_LIBRARY = re.compile(r'(?:\(in |source file ")(?:thrust/|cub/(?:device|agent)/)|namespace "(?:thrust|cv)" has no')
_OF_A_HOST_LIBRARY = re.compile(r"(?:cu(?:blas|fft|sparse|solver|dnn)|nccl|MPI_|omp_|nvtx)\w+", re.IGNORECASE)
_BY_TEXT = {
    r"main' must return|return type of function .main": "write int main()",
    r"explicitly (annotated|marked) as a __host__ function": "remove __host__, or write __host__ __device__",
    r"Unresolved extern function": "it is declared and called, but this cell does not define it",
    r"too much global constant data": "move large tables to __device__ memory, or pass them as arrays",
    r"expression must have a constant value": "a size must be known when compiling: use #define, constexpr or -D",
    r'function "atomic\w+" .* types are: \([^*]*,': "an atomic takes an address, as in atomicAdd(&total[0], value)",
    r'function "atomicM.." .* types are: \((float|double)': "it takes integers only; for floats, loop on atomicCAS",
    r'function "atomic(Add|Sub|Exch|CAS)" .* types are: \(long': "64-bit atomics take unsigned long long: "
    "cast the pointer, as in atomicAdd((unsigned long long*)total, 1)",
    r"must be a modifiable lvalue": "the left side cannot be assigned: it is const, __constant__ or a whole array",
    r'conversion .* from "const (uint3|dim3)"': "name the axis, as in threadIdx.x",
    r"operand types are: .*const (uint3|dim3)": "name the axis, as in threadIdx.x",
    r"operand types are: .*\bdim3": "a dim3 is no number: name the axis, as in block.x",
    r"initializer not allowed for __shared__": "declare it without a value, let one thread set it, "
    "then call __syncthreads()",
    r"must have a void return type|return value type does not match": "a kernel is void, and returns nothing: "
    "store the result through a pointer parameter",
    r"__cluster_dims__ is not supported": "clusters need compute capability 9.0, which --device cpu models",
    r"'(wgmma|setmaxnreg).* not supported on .target 'sm_90'": "it needs the suffix a: add -X -arch=sm_90a",
    r"not supported on .target 'sm_1\d\d'": "if this card has it, it needs the suffix a on that name, "
    "as in -X -arch=sm_100a",
    r"parameter space overflowed": "a struct passed by value counts in full: pass large data through a pointer",
    r"reference to non-const must be an lvalue": "a kernel cannot change the host's variables through a reference: "
    "declare the parameter as a pointer, and pass an array",
    r"to close this": "a brace is missing between here and the end of the cell",
    r"unrecognized option": "-X passes options to NVRTC: https://docs.nvidia.com/cuda/nvrtc/#supported-compile-options",
}


# After code, or before anything but a directive; of `if` and `else`, a space tells those that an editor commented out.
_PYTHON_COMMENT = r"\S\s+#(?!#)|^\s*#(?: +(?:if|else)\b|(?!\s*(?:def|undef|incl|if|el|end|pragma|error|line)))"
# A sentence, or the label and the button above a chat's block of code. No declaration has so many plain words.
_PROSE = r"^\s*(?:[A-Z][\w']*(?:,? [\w'`-]+){3,}[.:!]?|(?i:cpp|cuda|c\+\+|copy(?: code)?|output:))\s*$"
_NO_LENGTH = "in a kernel an array is only a pointer: pass its length as another parameter, such as int n"
# Patterns for the start of the compiler's text and for the line that it quotes, and the help.
_BY_LINE = (
    (
        "this declaration has no storage",
        r"^\s*_?(global|device)_?\s",
        "write __global__ and __device__ with two _ a side",
    ),
    ("expression must have integral", r"\^", "^ is exclusive or; for a power, write x * x or powf(x, y)"),
    ("expression must have integral", r"%", "% takes integers; for floats, write fmodf(x, y)"),
    ("expression has no effect", r"\[[^][()]+,[^][]+\]", "C++ has no a[row, column]; write a[row * width + column]"),
    ("expression has no effect", r"__sync(threads|warp)\s*;", "without () nothing is called: write __syncthreads();"),
    (
        "expression must have a constant value",
        r"\b__shared__\b",
        "a __shared__ array's size must be known when compiling: use #define or constexpr; or declare it "
        "extern __shared__, with empty brackets, and give its bytes as the third value of the launch",
    ),
    ("expression must have pointer-to", r"\]\s*\[", "a pointer has one index: write a[row * width + column]"),
    ("expected an expression", r"[{,]\s*\.\w+\s*=", "naming the fields in braces needs C++20: add --std 20"),
    (
        "expression must be a modifiable lvalue",
        r"\b(thread|block|grid)(Idx|Dim)(\.[xyz])?\s*[-+*/]?=[^=]",
        "only a launch sets threadIdx, blockIdx, blockDim and gridDim: use a variable of your own",
    ),
    (r'.*(preprocessing|directive|"#")', _PYTHON_COMMENT, "in C++, # starts no comment: write // instead"),
    ("expected a declaration", r"^\s*\d+\b", "if the code was copied with its line numbers, delete them"),
    ("unrecognized token", r"^\s*```", "``` belongs to the page that the code was copied from: delete those lines"),
    # What copying from a page or a chat does to code.
    ("", r"&(lt|gt|quot|amp);", "&lt;, &gt; and &amp; are a web page's way of writing <, > and &: replace them"),
    ("", r"^\s*#\s*include\s*$|\w\s*<<>>", "the page that this was copied from lost the text between < and >"),
    ("", r"^\s*(\.\.\.|\u2026);?\s*$", "the dots stand for code that was left out: write it, or delete the line"),
    ("", r"^[$!% ]*(nvcc |nvprof |\./\w)", "this is a command for a terminal: delete it, since the cell builds itself"),
    ("", _PROSE, "this line is text of the page that the code was copied from: delete it, or start it with //"),
    ("expression must be a modifiable", r"^[-+] ", "if this is a diff, delete the lines with -, and the + of the rest"),
    # Python's habits.
    ('identifier "(True|False)"', "", "write true or false"),
    ('identifier "None"', "", "write nullptr"),
    ('identifier "print"', "", 'write printf("%d\\n", value);'),
    ('identifier "(np|math)"', r"\b(np|math)\.", "a kernel has no Python modules: write C++'s own, as in sqrtf(x)"),
    ('identifier "len"', r"\blen *\(", _NO_LENGTH),
    ("expression must have class type", r"\.(size|shape|length)\b", _NO_LENGTH),
    (r'operand of "\*" must be a pointer', r"\*\*", "C++ has no **: for a power, write x * x or powf(x, y)"),
    ("expected", r"^\s*for \w+ in ", "write for (int i = 0; i < count; i++) { ... }"),
    (r'expected a "\("', r"^\s*(if|while) [^(]", "a condition goes in round brackets: if (i < n) { ... }"),
)


def hint(message: Message, sources: Sequence[Source]) -> str:
    text = f"{message.text} ({'; '.join(message.details)})"
    if _HOST_LIBRARY.search(text):
        return f"that part of the library is for the host: {_WHOLE_PROGRAM}"
    for start, line, help in _BY_LINE:
        if re.match(start, text) and re.search(line, message.quoted):
            return help
    if undefined := UNDEFINED.fullmatch(message.text):
        return _about_name(undefined[1] or undefined[2], bool(undefined[2]), sources)
    if missing := re.match(r'cannot open source file "(.*?)"', message.text):
        toolkit = find_toolkit()
        if toolkit.missing_headers and missing[1].startswith(("cu", "crt/", "nv/", "mma", "coop", "thrust/")):
            sets = ", ".join(toolkit.missing_headers)
            return f"some of CUDA's headers ({sets}) are not installed: {install_command(toolkit.version[0])}"
        return about_missing_header(missing[1])
    if message.text.endswith("names no kernel of this cell"):
        kernels = re.findall(r"__global__[^{;]*?(\w+)\s*\([^{;()]*\)\s*\{", _code_of(sources))
        return f"the cell has {phrases.listed(list(dict.fromkeys(kernels)))}" if kernels else ""
    if message.text == 'expected a ";"' and _starts_its_line(message):
        return "the statement before this one probably lacks its `;`"
    if message.text.startswith("expected a") and (macro := _macro_with_semicolon(message, sources)):
        return f"remove the `;` that ends #define {macro}: it is pasted in with the value"
    if message.text == "unrecognized token" and (letter := _FOREIGN_LETTER.search(message.quoted)):
        name = f"{letter[0]} is U+{ord(letter[0]):04X}, {unicodedata.name(letter[0], 'no letter of C++').lower()}"
        return f"names can have only the letters a to z and A to Z, digits and _; {name}"
    return next((help for pattern, help in _BY_TEXT.items() if re.search(pattern, text)), "")


def about_missing_header(name: str) -> str:
    return next(help for pattern, help in _HEADERS_OF_OTHERS.items() if re.fullmatch(pattern, name))


def missing_host_include(message: Message) -> str:
    """Help for a name of the C or C++ library that a whole program uses without its header; else empty."""
    if not (undefined := UNDEFINED.fullmatch(message.text)):
        return ""
    name = undefined[1] or undefined[2]
    lacks_std = bool(undefined[1]) and name in _PLAINLY_OF_STD.split()
    for pattern, header in (_HOST_HEADERS | (_HOST_STD_HEADERS if undefined[2] or lacks_std else {})).items():
        if re.fullmatch(pattern, name):
            return f"add #include <{header or name}>" + f", and write std::{name}" * lacks_std
    return ""


def _code_of(sources: Sequence[Source]) -> str:
    return " ".join(code_only(source.text) for source in sources)


def _about_name(name: str, in_std: bool, sources: Sequence[Source]) -> str:
    if name in _HOST_ONLY.split():
        return f"{name} exists only on the host: {_WHOLE_PROGRAM}. Kernels print with printf and take pointers"
    if _OF_A_HOST_LIBRARY.fullmatch(name):
        return f"{name} belongs to a library for the host: {_WHOLE_PROGRAM}"
    if name in ("import", "def"):
        return "this is Python: put it in a cell of its own, before this one"
    if name in ("rand", "srand"):
        return f"{name} exists only on the host: use curand_kernel.h, or pass random numbers in as an array"
    if re.fullmatch(r"__(shfl(_\w+)?|ballot|any|all)", name) and not name.endswith("_sync"):
        return f"it was removed in favour of {name}_sync(0xffffffff, ...)"
    if re.fullmatch(r"cuda(Malloc|Free|Mem|DeviceSync|Event|Stream)\w*|exit|calloc|str(len|cpy|cmp)|sn?printf", name):
        return f"{name} exists only on the host: {_WHOLE_PROGRAM}"
    for pattern, capability in _NEWER_CARDS.items():
        if re.fullmatch(pattern, name):
            return f"{name} needs compute capability {capability}; --device cpu models a card that has it"
    for pattern, header in (_STANDARD_HEADERS if in_std else _HEADERS).items():
        if re.fullmatch(pattern, name):
            return f"add #include <{header}>"
    if in_std and name in ("tuple", "make_tuple", "tie", "get"):
        return f"kernels have it under another name: add #include <cuda/std/tuple>, and write cuda::std::{name}"
    if re.fullmatch(r"__builtin_\w+", name):
        plain = _GCC_BUILT_INS.get(name, name.removeprefix("__builtin_"))
        return f"it belongs to GCC, and NVRTC lacks it; use CUDA's or the C library's own, such as {plain}"
    if in_std:
        return f"kernels have only part of the standard library; cuda::std::{name}, from <cuda/std/...>, may exist"
    known = {*re.findall(r"\b[A-Za-z_]\w*", _code_of(sources)), *_BUILT_IN.split()} - {name}
    close = phrases.nearest(name, sorted(known, reverse=True), likeness=0.8)
    return f"did you mean {close}?" if close and len(name) > 2 else ""


def _macro_with_semicolon(message: Message, sources: Sequence[Source]) -> str | None:
    word = re.match(r"\w+", message.quoted[(message.span.column or 1) - 1 :]) if message.span else None
    defined = word and any(find_in_code(re.compile(rf"#\s*define\s+{word[0]}\b.*;\s*$"), sources))
    return word[0] if word and defined else None


def _starts_its_line(message: Message) -> bool:
    column = message.span.column if message.span else None
    return column is not None and not message.quoted[: column - 1].strip()
