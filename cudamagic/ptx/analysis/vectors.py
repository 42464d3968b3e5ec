"""Gives the `-G` build back its vector accesses, so that their alignment is checked as a GPU would.

`-G` code copies a `float4` one field at a time. The optimised PTX says on which lines the GPU makes wide accesses.
"""

import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from cudamagic.ptx.analysis.calls import reached
from cudamagic.ptx.editing import edited
from cudamagic.ptx.parser import parse
from cudamagic.ptx.syntax import BITS, Function, Instruction, Integer, Location, Memory, Module, Operand, Register

_SPACES = ("global", "shared", "local")
# From 10.0 on, the compiler moves a `float2` as one `b64`.
_VECTOR = re.compile(r"\b(?:ld|st)\.(?:global|shared|local)\S*\.(?:v[248]\.|b64)")
_STACK = "%SP"
_LANES = (2, 4)
_BOUNDARIES = frozenset(":{}")  # of a label, or of a scope


class _Access(NamedTuple):
    file: str
    line: int
    opcode: str
    nbytes: int


class _Field(NamedTuple):
    offset: int
    instruction: Instruction


@functools.lru_cache(maxsize=16)
def with_vectors(debug_ptx: str, optimised_ptx: str) -> Module:
    return replace(parse(_with_joined_copies(debug_ptx, optimised_ptx)), optimised=optimised_ptx)


def _with_joined_copies(debug_ptx: str, optimised_ptx: str) -> str:
    if not _VECTOR.search(optimised_ptx):
        return debug_ptx
    optimised, module = parse(optimised_ptx), parse(debug_ptx)
    numbers = {name: number for number, name in module.files.items()}
    edits: list[tuple[Instruction, str]] = []
    for name, wide in _wide_accesses(optimised, module).items():
        function = module.functions[name]
        places = re.compile("|".join({rf"\.loc\s+{numbers.get(each.file)} {each.line} " for each in wide}))
        if wide and places.search(debug_ptx, function.start, function.end):
            unexplained = wide - set(_wide_scalars(module, function))
            for location, statement in itertools.groupby(function.instructions, lambda each: each.location):
                for base, fields in _copies(list(statement), debug_ptx):
                    first = fields[0].instruction
                    if location and _access(module, location, first, len(fields)) in unexplained:
                        edits += _joined(base, fields, debug_ptx)
    return edited(debug_ptx, ((instruction.start, instruction.end, text) for instruction, text in edits))


def _access(module: Module, location: Location, instruction: Instruction, lanes: int) -> _Access:
    nbytes = lanes * BITS[instruction.types[0]] // 8
    return _Access(module.files.get(location.file, ""), location.line, instruction.opcode, nbytes)


def _wide_scalars(module: Module, function: Function) -> Iterator[_Access]:
    """Accesses to a `double` or a pointer, say, which explain a `b64` on their line of the optimised build."""
    for each in function.instructions:
        if each.location and each.opcode in ("ld", "st") and each.modifiers == ("b64",):
            yield _access(module, each.location, each, 1)


def _wide_accesses(optimised: Module, debug: Module) -> dict[str, set[_Access]]:
    """For each `-G` function, those of the optimised functions that it may have been inlined into.

    Where the compiler knows a shared or local address, it also widens the copy of a struct that may lie at any other.
    So wide accesses to those prove nothing in a library, nor on a line that has narrow ones too.
    """
    wide, unproven, narrow = (defaultdict[str, set[_Access]](set) for _ in range(3))
    for name in optimised.functions.keys() & debug.functions.keys():
        own_wide, own_unproven, own_narrow = (set[_Access]() for _ in range(3))
        for each in optimised.functions[name].instructions:
            if not (each.location and each.types) or each.opcode not in ("ld", "st") or each.space not in _SPACES:
                continue
            is_global, is_users = each.space == "global", each.location.file in optimised.user_files
            lanes = each.nbytes * 8 // BITS[each.types[0]]
            if lanes == 1:
                own_narrow.update(_access(optimised, each.location, each, count) for count in _LANES)
            if _VECTOR.match(each.name) and (is_users or is_global):
                access = _access(optimised, each.location, each, lanes)
                own_wide.add(access)
                if lanes == 1 or not (is_global and is_users):
                    own_unproven.add(access)
        for function in reached(debug, debug.functions[name]):
            wide[function.name] |= own_wide
            unproven[function.name] |= own_unproven
            narrow[function.name] |= own_narrow
    return {name: wide[name] - (unproven[name] & narrow[name]) for name in wide}


def _copies(statement: Sequence[Instruction], text: str) -> Iterator[tuple[Register, list[_Field]]]:
    """Runs of plain loads, or plain stores, of neighbouring fields, with nothing between but their addresses."""
    runs: dict[tuple[int, Register, str], list[_Field]] = defaultdict(list)
    addresses: dict[Operand, tuple[Register, int]] = {}
    run, previous = 0, None
    for each in statement:
        run += previous is not None and not _BOUNDARIES.isdisjoint(text[previous.end : each.start])
        previous = each
        match each.opcode, each.operands:
            case "add", (Register() as result, Register() as base, Integer(offset)) if result != base:
                root, start = addresses.get(base, (base, 0))
                addresses[result] = root, start + offset
            case ("ld", (_, Memory(Register() as base, offset))) | ("st", (Memory(Register() as base, offset), _)):
                root, start = addresses.get(base, (base, 0))
                key = run, root, each.name
                if each.guard or each.modifiers != each.types or (runs and key not in runs):
                    run += 1
                if not each.guard and each.modifiers == each.types:
                    runs[run, root, each.name].append(_Field(start + offset, each))
            case _:
                run += 1
                addresses.clear()
    for (_, base, _), fields in runs.items():
        offsets, size = sorted(field.offset for field in fields), BITS[fields[0].instruction.types[0]] // 8
        is_whole = offsets == list(range(offsets[0], offsets[0] + size * len(fields), size))
        if len(fields) in _LANES and is_whole and base.name != _STACK:
            yield base, fields


def _joined(base: Register, fields: Sequence[_Field], text: str) -> Iterator[tuple[Instruction, str]]:
    """One instruction in the place of the first load or the last store, and nothing in the place of the others."""
    (_, kept), *others = fields if fields[0].instruction.opcode == "ld" else fields[::-1]
    ordered = sorted(fields, key=lambda field: field.offset)
    written = (text[each.start : each.end - 1].split(None, 1)[1] for _, each in ordered)
    values = ", ".join(re.sub(r"\[.*\]|,", "", operands).strip() for operands in written)
    place = f"[{base.name}+{ordered[0].offset}]"
    operands = f"{{{values}}}, {place}" if kept.opcode == "ld" else f"{place}, {{{values}}}"
    yield from ((other, "") for _, other in others)
    yield kept, f"{kept.opcode}.v{len(fields)}.{kept.types[0]} {operands};"
