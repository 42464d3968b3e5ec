"""The pieces of IR that a routine is emitted as, before they are assembled into functions."""

import re
from dataclasses import dataclass, field

from cudamagic.backends.cpu.runtime.native import Record
from cudamagic.ptx.syntax import Instruction, Register

Value = tuple[str, str]
"""An IR operand and its type."""

_HOISTED = re.compile(r"%h\d+")
_PER_THREAD = re.compile(r"%thread\b|%frame\b")


@dataclass(eq=False)
class Chunk:
    """Code that is entered only at the top. Between chunks, registers live in stack slots."""

    label: str
    lines: list[str] = field(default_factory=list)
    reads: set[Register] = field(default_factory=set)  # before any write
    writes: dict[Register, Value] = field(default_factory=dict)
    faults: list[tuple[str, int, str]] = field(default_factory=list)  # the label left, the site, a value to report
    terminator: str = ""  # with {0}, {1}... for the successors' labels
    successors: list["Chunk"] = field(default_factory=list)
    waits_at: int | None = None  # a site; the one successor is where the thread resumes
    calls: bool = False  # instead of a wait of its own, that of a routine that it called
    polls: bool = False
    loads: bool = False
    has_effects: bool = False
    last: Instruction | None = None


class Hoister:
    """Values that stay the same while a block, or one thread, runs. Functions compute those they use at the top."""

    def __init__(self) -> None:
        self._names: dict[str, str] = {}
        self._fields: dict[tuple[str, str], str] = {}
        self._expressions: list[str] = []
        self._per_thread: set[str] = set()

    def value(self, expression: str) -> str:
        if expression not in self._names:
            name = self._names[expression] = f"%h{len(self._expressions)}"
            self._expressions.append(expression)
            if _PER_THREAD.search(expression) or not self._per_thread.isdisjoint(_HOISTED.findall(expression)):
                self._per_thread.add(name)
        return self._names[expression]

    def pointer(self, base: str, offset: int | str, llvm_type: str) -> str:
        return self.value(f"inttoptr i64 {self.value(f'add i64 {base}, {offset}')} to {llvm_type}*")

    def field_pointer(self, base: str, record: type[Record], name: str) -> str:
        return self.pointer(base, getattr(record, name).offset, "i64")

    def field(self, base: str, record: type[Record], name: str) -> str:
        if (base, name) not in self._fields:
            self._fields[base, name] = self.value(f"load i64, i64* {self.field_pointer(base, record, name)}")
        return self._fields[base, name]

    def thread_word(self, words: str, offset: int = 0, llvm_type: str = "i32") -> str:
        """A pointer to the thread's element of the array that starts `offset` bytes into `words`."""
        first = self.pointer(words, offset, llvm_type)
        return self.value(f"getelementptr {llvm_type}, {llvm_type}* {first}, i64 %thread")

    def lines(self, text: str) -> tuple[list[str], list[str]]:
        """The definitions that `text` needs: those for the block, and those for each thread."""
        needed = set(_HOISTED.findall(text))
        pending = list(needed)
        while pending:
            new = set(_HOISTED.findall(self._expressions[int(pending.pop()[2:])])) - needed
            needed |= new
            pending += new
        lines: tuple[list[str], list[str]] = ([], [])
        for index in sorted(int(name[2:]) for name in needed):
            lines[f"%h{index}" in self._per_thread].append(f"%h{index} = {self._expressions[index]}")
        return lines
