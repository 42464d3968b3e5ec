"""Reads a cubin that has line information: the machine instructions that each line of its PTX became."""

import struct
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from cudamagic.compiler.dwarf import Reader

_SECTION = struct.Struct("<I20xQQ16xQ")  # of an Elf64_Shdr: its name, offset, size and the size of an entry
_SYMBOL = struct.Struct("<6xHQ8x")  # of an Elf64_Sym: its section and its value
_LINES = ".nv_debug_line_sass"
# The opcodes of a line program that matter here: DWARF 3, section 6.2.5.
_EXTENDED, _COPY, _ADVANCE_ADDRESS, _ADVANCE_LINE, _END_SEQUENCE = 0, 1, 2, 3, 1


class MachineCode(NamedTuple):
    ptx: str  # as the assembler kept it, without comments and line information
    instructions: dict[int, list[int]]  # the bits of each, by the line of `ptx`, counted from 1


def machine_code(cubin: bytes, instruction_bytes: int) -> MachineCode:
    """It is empty for a cubin without line information. Of 8-byte words, every fourth only schedules the others."""
    table, count, names_index = struct.unpack_from("<40xQ12xHH", cubin)
    headers = [_SECTION.unpack_from(cubin, table + index * _SECTION.size) for index in range(count)]
    contents = [memoryview(cubin)[offset : offset + size] for _, offset, size, _ in headers]
    names = bytes(contents[names_index])
    indexes = {names[each[0] : names.index(0, each[0])].decode(): index for index, each in enumerate(headers)}
    text = next((index for name, index in indexes.items() if name.startswith(".nv_debug_ptx_txt")), None)
    relocations = indexes.get(f".rela{_LINES}") or indexes.get(f".rel{_LINES}")
    if text is None or relocations is None:
        return MachineCode("", {})
    starts = {}  # of each function's code, by the place in the line program where its address belongs
    for place in range(0, len(contents[relocations]), headers[relocations][3]):
        offset, symbol = struct.unpack_from("<Q4xI", contents[relocations], place)
        section, value = _SYMBOL.unpack_from(contents[indexes[".symtab"]], symbol * _SYMBOL.size)
        starts[offset] = contents[section][value:]
    instructions = defaultdict(list)
    for place, line, start, end in _stretches(bytes(contents[indexes[_LINES]])):
        for at in range(start, end, instruction_bytes) if place in starts else ():
            if instruction_bytes > 8 or at % 32:
                instructions[line].append(int.from_bytes(starts[place][at : at + instruction_bytes], "little"))
    return MachineCode(bytes(contents[text]).replace(b"\0", b"\n").decode(errors="replace"), dict(instructions))


def _stretches(program: bytes) -> Iterator[tuple[int, int, int, int]]:
    """For each row of a line program: where its function's address is in the program, its line, start and end."""
    length, header_length, unit, line_base, line_range, first_special = struct.unpack_from("<I2xIBxbBB", program)
    operand_counts = program[14 : 14 + first_special]  # by opcode
    reader, place, address, line = Reader(program[: 4 + length], 10 + header_length), 0, 0, 1
    row: tuple[int, int] | None = None
    while not reader.at_end():
        (opcode,), ends = reader.take(1), False
        if opcode >= first_special:
            steps, change = divmod(opcode - first_special, line_range)
            address, line = address + steps * unit, line + line_base + change
        elif opcode == _EXTENDED:
            size, start = reader.unsigned(), reader.position
            if not (ends := reader.take(size)[0] == _END_SEQUENCE):
                place = start + 1
                continue
        elif opcode != _COPY:
            if opcode == _ADVANCE_LINE:
                line += reader.signed()
            else:
                operands = [reader.unsigned() for _ in range(operand_counts[opcode])]
                address += operands[0] * unit if opcode == _ADVANCE_ADDRESS else 0
            continue
        if row:
            yield place, *row, address
        row = line, address
        if ends:
            row, address, line = None, 0, 1
