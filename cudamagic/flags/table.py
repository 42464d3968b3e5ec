"""Every flag of `%%cuda_launch` and `cudamagic run`."""

from collections.abc import Mapping
from enum import Enum, auto
from typing import NamedTuple

from cudamagic.model.options import SWITCH_KEYWORDS


class Kind(Enum):
    """How a flag's value is read."""

    ON = auto()
    OFF = auto()
    TEXT = auto()
    VARIABLE = auto()
    NUMBER = auto()  # zero or more
    SECONDS = auto()  # more than zero
    EXPRESSION = auto()
    LITERAL = auto()  # an expression whose quotes are its own, since it is most often a string
    ARGUMENTS = auto()  # everything up to the next flag: a kernel's are Python, a program's are not
    # These may be repeated, and add up.
    EXPRESSIONS = auto()
    NAMES = auto()
    CODES = auto()
    PATH = auto()
    OPTIONS = auto()
    DEFINITION = auto()
    ASSIGNMENT = auto()


class Flag(NamedTuple):
    name: str
    value: str  # what the help calls it
    kind: Kind
    field: str  # of `Options`; "output" is the magic's own
    help: str
    example: str = ""  # of a value
    alias: str = ""

    @property
    def usage(self) -> str:
        return f"{self.name}{', ' + self.alias if self.alias else ''} {self.value}".rstrip()


Table = Mapping[str, tuple[Flag, ...]]
"""Flags under the headings of the help."""

FLAGS: Table = {
    "Launch": (
        Flag("--grid", "EXPR", Kind.EXPRESSION, "grid", "blocks in the grid: a number or (x, y, z)", "(8, 8)"),
        Flag("--block", "EXPR", Kind.EXPRESSION, "block", "threads in a block: a number or (x, y, z)", "256"),
        Flag("--size", "EXPR", Kind.EXPRESSION, "size", "the problem's size (x, y, z); picks grid and block", "x.size"),
        Flag("--shared", "EXPR", Kind.EXPRESSION, "shared", "bytes of dynamic shared memory for each block", "1024"),
        Flag("--args", "EXPR", Kind.ARGUMENTS, "args", "the kernel's arguments, or a program's command line", "(x, n)"),
        Flag("--stdin", "EXPR", Kind.LITERAL, "stdin", "a program's input: text, bytes or a path", '"3 4\\n"'),
        Flag("--cluster", "EXPR", Kind.EXPRESSION, "cluster", "blocks in a cluster: a number or (x, y, z)", "2"),
        Flag("--cooperative", "", Kind.ON, "cooperative", "launch so that the whole grid can synchronise"),
    ),
    "Where": (
        Flag("--device", "NAME", Kind.TEXT, "device", "gpu, gpu:1, cpu, or a model such as t4 or cpu:sm_86", "t4"),
        Flag("--check-only", "", Kind.ON, "check_only", "compile and check, but run nothing"),
        Flag("--timeout", "SECONDS", Kind.SECONDS, "timeout", "stop the run after this long", "10"),
    ),
    "Compile": (
        Flag("-D", "NAME=VALUE", Kind.DEFINITION, "defines", "define a macro", "TILE=16"),
        Flag("-I", "DIR", Kind.PATH, "include_dirs", "look for headers in this folder too", "include"),
        Flag("--std", "STANDARD", Kind.TEXT, "std", "the C++ standard, such as c++20", "c++20"),
        Flag("--fast-math", "", Kind.ON, "fast_math", "use faster, less exact arithmetic"),
        Flag("-X", "OPTION", Kind.OPTIONS, "compiler_options", "pass an option to the compiler", "--maxrregcount=32"),
    ),
    "Find bugs": (
        Flag("--sanitize", "", Kind.ON, "sanitize", "on a GPU, check every run in full, and more blocks"),
        Flag("--no-sanitize", "", Kind.OFF, "sanitize", "the bare kernel; the CPU engine checks only bounds"),
        Flag("--allow", "CODE", Kind.CODES, "allow", "waive a warning, a note, a race or the like", "race"),
        Flag("--raises", "CODE", Kind.TEXT, "raises", "succeed only if this error occurs", "block-too-large"),
        Flag("--trace", "(BLOCK, THREAD)", Kind.EXPRESSIONS, "trace", "show what a thread did, line by line", "(0, 5)"),
        Flag("--why", "ELEMENT", Kind.EXPRESSION, "why", "show where an element's value came from", "c[3, 6]"),
    ),
    "Look": (
        Flag("--show", "NAMES", Kind.NAMES, "show", "preview these arrays, instead of those that changed", "x,y"),
        Flag("--map", "", Kind.ON, "map", "draw the blocks, their threads, and who wrote each element"),
        Flag("--profile", "", Kind.ON, "profile", "count traffic and arithmetic, and what each line costs"),
        Flag("--ptx", "", Kind.ON, "ptx", "show the PTX beside the source"),
        Flag("--sass", "", Kind.ON, "sass", "show the machine code beside the source"),
        Flag("--quiet", "", Kind.ON, "quiet", "show only printed text, warnings and errors"),
        Flag("-o", "NAME", Kind.VARIABLE, "output", "store the Report in a variable, even if the cell fails", "report"),
    ),
    "Measure": (
        Flag(
            "--expect", "NAME=EXPR", Kind.ASSIGNMENT, "expect", "fail unless the array ends up equal to this", "y=2*x"
        ),
        Flag("--rtol", "NUMBER", Kind.NUMBER, "rtol", "the relative tolerance of --expect", "1e-5"),
        Flag("--atol", "NUMBER", Kind.NUMBER, "atol", "the absolute tolerance of --expect", "1e-8"),
        Flag("--bench", "", Kind.ON, "bench", "time the launches carefully, on a GPU"),
        Flag("--vs", "EXPR", Kind.EXPRESSION, "vs", "time this CuPy or PyTorch expression too", "a@b"),
        Flag(
            "--tune", "NAME=EXPR", Kind.ASSIGNMENT, "tune", "try each value or kernel, and rank them", "TILE=[8,16,32]"
        ),
        Flag("--sweep", "NAME=EXPR", Kind.ASSIGNMENT, "sweep", "try each size of the problem", "n=[256,512]"),
        Flag("--executor", "EXPR", Kind.EXPRESSION, "executor", "run --tune on a concurrent.futures.Executor", "pool"),
    ),
}

SWITCH_FLAGS: Table = {"": tuple(flag for flags in FLAGS.values() for flag in flags if flag.field in SWITCH_KEYWORDS)}


def by_name(table: Table) -> dict[str, Flag]:
    return {name: flag for flags in table.values() for flag in flags for name in (flag.name, flag.alias) if name}


def describe(table: Table) -> str:
    """The table as help text."""
    width = max(len(flag.usage) for flag in by_name(table).values())
    paragraphs = [
        "\n".join([f"{heading}:", *(f"  {flag.usage:<{width}}  {flag.help}" for flag in flags)])
        for heading, flags in table.items()
    ]
    return "\n\n".join(paragraphs)
