"""Writes IR into chunks: values, registers, branches, faults and waits."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from cudamagic.backends.cpu.codegen.chunks import Chunk, Hoister, Value
from cudamagic.backends.cpu.codegen.layout import Layout, Site, SiteKind
from cudamagic.backends.cpu.emitter import LLVM_TYPES, MAX_EXCHANGED_WORDS, Unsupported, handler_for
from cudamagic.backends.cpu.runtime import findings, native, records
from cudamagic.backends.cpu.runtime.records import Block, Launch
from cudamagic.ptx.syntax import BITS, Float, Instruction, Integer, Negated, Operand, Register, Symbol

_KEEPS_REGISTERS = "preserve_mostcc"
SINK = Symbol("_")
LIKELY, UNLIKELY = "!prof !0", "!prof !1"
METADATA = '!0 = !{!"branch_weights", i32 2000, i32 1}\n!1 = !{!"branch_weights", i32 1, i32 2000}'


def width(llvm_type: str) -> int:
    return {"float": 32, "double": 64}.get(llvm_type) or int(llvm_type[1:])


def is_literal(value: str) -> bool:
    return value.lstrip("-").isdigit()


class Writer:
    """The part of `Emitter` that knows nothing of memory, and what the engine's own families use besides."""

    lanes = 1

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.hoister = Hoister()
        self.slots: dict[Register, str] = {}
        self.invariants: dict[Register, Value] = {}
        self.chunks: list[Chunk] = []
        self.instruction = Instruction("entry", (), ())
        self._numbers = itertools.count()
        self._hoisting = False
        self.begin(self.new_chunk())

    # Values.

    def name(self, prefix: str) -> str:
        return f"{prefix}{next(self._numbers)}"

    def value(self, expression: str) -> str:
        if self._hoisting:
            return self.hoister.value(expression)
        name = f"%v{next(self._numbers)}"
        self.chunk.lines.append(f"{name} = {expression}")
        return name

    def do(self, statement: str) -> None:
        self.chunk.lines.append(statement)

    def define(self, function: str, text: str) -> None:
        self.layout.definitions[function] = text

    def call(self, result_type: str, function: str, *arguments: str) -> str:
        if function not in self.layout.definitions:
            types = ", ".join(argument.rpartition(" ")[0] for argument in arguments)
            self.define(function, f"declare {result_type} @{function}({types})")
        expression = f"call {result_type} @{function}({', '.join(arguments)})"
        if result_type != "void":
            return self.value(expression)
        self.do(expression)
        return ""

    def runtime(self, function: Callable[..., Any], *arguments: str | int, inline: bool = False) -> str:
        """Calls a `@native` function."""
        symbol = native.symbol(function)
        if symbol not in self.layout.definitions:
            needed = native.inline_definition(function) if inline else {symbol: native.declaration(function)}
            self.layout.definitions |= needed
        return self.call("i64", symbol, *(f"i64 {argument}" for argument in arguments))

    def runtime_rarely(self, function: Callable[..., Any], *arguments: str | int) -> None:
        """Calls a `@native` function in a way that costs the code around the call no registers."""
        symbol = native.symbol(function)
        parameters = ", ".join(f"i64 %a{index}" for index in range(len(arguments)))
        header = f"define internal {_KEEPS_REGISTERS} void @{symbol}.rarely({parameters}) nounwind noinline cold"
        self.define(symbol, native.declaration(function))
        self.define(f"{symbol}.rarely", f"{header} {{\ncall i64 @{symbol}({parameters})\nret void\n}}")
        self.do(f"call {_KEEPS_REGISTERS} void @{symbol}.rarely({', '.join(f'i64 {each}' for each in arguments)})")

    def convert(self, value: Value, llvm_type: str, signed: bool = False) -> str:
        """The same bits in another type, cut or extended if it is not as wide."""
        text, source = value
        if source == llvm_type:
            return text
        have, want = width(source), width(llvm_type)
        if source[0] != "i":
            text = self.value(f"bitcast {source} {text} to i{have}")
        if have != want and is_literal(text) and not signed:
            text = str(int(text) % (1 << min(have, want)))
        elif have != want:
            text = self.value(f"{'trunc' if have > want else 'sext' if signed else 'zext'} i{have} {text} to i{want}")
        return text if llvm_type[0] == "i" else self.value(f"bitcast i{want} {text} to {llvm_type}")

    def block_field(self, name: str) -> str:
        """A field that does not change while threads run."""
        return self.hoister.field("%block", Block, name)

    def launch_field(self, name: str) -> str:
        return self.hoister.field(self.block_field("launch"), Launch, name)

    def get(self, name: str) -> str:
        """A field of the block, as it is now."""
        return self.value(f"load i64, i64* {self.hoister.field_pointer('%block', Block, name)}")

    def set(self, name: str, value: str | int) -> None:
        self.do(f"store i64 {value}, i64* {self.hoister.field_pointer('%block', Block, name)}")

    def note_progress(self, changed: str) -> None:
        """Tells the search for deadlocks that something changed, if this i1 holds."""
        self.set("progress", self.value(f"or i64 {self.get('progress')}, {self.convert((changed, 'i1'), 'i64')}"))

    # Registers.

    def slot(self, register: Register) -> str:
        return self.slots.setdefault(register, f"%r{len(self.slots)}")

    def read(self, operand: Operand, type_: str) -> str:
        llvm_type = LLVM_TYPES[type_]
        if isinstance(operand, Register):
            return self.convert(self._register(operand), llvm_type)
        if isinstance(operand, Integer):
            bits = BITS[type_]
            literal = str(operand.value % (1 << bits)) if bits > 1 else str(int(bool(operand.value)))
            return self.convert((literal, f"i{bits}"), llvm_type)
        if isinstance(operand, Float):
            return self._float(operand, type_)
        if isinstance(operand, Negated):
            return self.value(f"xor i1 {self.read(operand.predicate, 'pred')}, true")
        if isinstance(operand, Symbol):
            return self.convert(self.symbol(operand, type_), llvm_type)
        raise Unsupported

    def symbol(self, symbol: Symbol, type_: str) -> Value:
        raise NotImplementedError

    def _register(self, register: Register) -> Value:
        known = self.invariants.get(register) or self._held.get(register)
        if known is None:
            llvm_type = LLVM_TYPES[register.type]
            known = self._held[register] = (
                self.value(f"load {llvm_type}, {llvm_type}* {self.slot(register)}"),
                llvm_type,
            )
            self.chunk.reads.add(register)
        return known

    def original(self, operand: Operand) -> Operand:
        """The register that this one is, for now, a copy of. Using it instead saves keeping both across a wait."""
        value = self._held.get(operand) if isinstance(operand, Register) else None
        return next((register for register, held in self._held.items() if held == value), operand)

    def _float(self, constant: Float, type_: str) -> str:
        """The assembler rounds a double to a float, but keeps the bits of any other constant of the wrong type."""
        if constant.width == 64 and type_ == "f32":
            return self.value(f"fptrunc double 0x{constant.bits:016X} to float")
        return self.convert((str(constant.bits), f"i{constant.width}"), LLVM_TYPES[type_])

    def write(self, operand: Operand, type_: str, value: str) -> None:
        if operand == SINK:
            return
        if not isinstance(operand, Register):
            raise Unsupported
        result = value, LLVM_TYPES[type_]
        if BITS[operand.type] != BITS[type_]:
            wide = f"i{BITS[operand.type]}"
            result = self.convert(result, wide, signed=type_[0] == "s"), wide
        if self._hoisting:
            self.invariants[operand] = result
        else:
            self._held[operand] = self.chunk.writes[operand] = result

    def execute(self, instruction: Instruction) -> None:
        """Emits another instruction as part of this one."""
        handler_for(instruction)(self, instruction)  # type: ignore[arg-type]

    def hoist(self, instruction: Instruction) -> None:
        """Makes the result of an instruction that reads only invariants an invariant."""
        self._hoisting = True
        try:
            self.execute(instruction)
        finally:
            self._hoisting = False

    # Control.

    def new_chunk(self) -> Chunk:
        return Chunk(self.name("c"))

    def begin(self, chunk: Chunk) -> None:
        self.chunks.append(chunk)
        self.chunk = chunk
        self.label = chunk.label
        self._held: dict[Register, Value] = {}

    def end(self, terminator: str, successors: Sequence[Chunk] = (), then: Chunk | None = None) -> None:
        """Ends the chunk and begins `then`, or one that nothing reaches."""
        self.chunk.terminator = terminator
        self.chunk.successors = list(successors)
        self.chunk.last = self.instruction
        self.begin(then or self.new_chunk())

    def continue_in(self, chunk: Chunk) -> None:
        self.end("br label %{0}", [chunk], chunk)

    def enter(self, label: str) -> None:
        """Starts a basic block within the chunk."""
        self.do(f"{label}:")
        self.label = label

    @contextlib.contextmanager
    def when(self, condition: str, weights: str = "") -> Iterator[None]:
        """Code that runs only if the i1 holds. It must not read or write registers."""
        if condition == "true":
            yield
            return
        inside, after = self.name("b"), self.name("b")
        self.do(f"br i1 {condition}, label %{inside}, label %{after}" + (f", {weights}" if weights else ""))
        self.enter(inside)
        yield
        self.do(f"br label %{after}")
        self.enter(after)

    def site(self, kind: SiteKind) -> tuple[int, Site]:
        return self.layout.add_site(kind, self.instruction)

    def require(self, condition: str, site: int, value: str = "0") -> None:
        """Ends the thread with a fault unless the i1 holds. The i64 `value` goes into the report."""
        passed = self.name("b")
        self.do(f"br i1 {condition}, label %{passed}, label %fault, {LIKELY}")
        self.chunk.faults.append((self.label, site, value))
        self.enter(passed)

    def check_divisor(self, is_zero: str) -> None:
        self.report_if(is_zero, records.DIVISION_BY_ZERO, "division")

    def report_if(self, condition: str, finding: int, kind: SiteKind, value: str = "0") -> None:
        """The sanitizer reports a finding if the i1 holds, and the thread goes on."""
        if self.layout.variant.sanitize and not self.layout.waives(finding, self.instruction):
            with self.when(condition, UNLIKELY):
                self.runtime_rarely(findings.report, "%block", finding, self.site(kind)[0], "%thread", value, 0)

    def wait(self, kind: int, operand: str = "0", words: int = 0) -> None:
        """Suspends the thread until the scheduler lets it go on. `operand` is an i32."""
        number, site = self.site("wait")
        site.wait, site.words = kind, words
        site.operand = int(operand) % (1 << 32) if is_literal(operand) else records.VARIES
        if site.operand == records.VARIES:
            self.do(f"store i32 {operand}, i32* {self.hoister.thread_word(self.block_field('operands'))}")
        self.chunk.waits_at = number
        self.chunk.has_effects = True
        self.continue_in(self.new_chunk())

    def lane(self) -> str:
        return self.hoister.value(f"and i32 {self.hoister.value('trunc i64 %thread to i32')}, 31")

    def exchange(self, words: Sequence[str], mask: str = "-1") -> str:
        assert len(words) <= MAX_EXCHANGED_WORDS + 1  # with its labels
        for index, word in enumerate(words):
            offer = self.hoister.thread_word(self.block_field("offered"), 4 * records.MAX_THREADS * index)
            self.do(f"store i32 {word}, i32* {offer}")
        self.wait(records.EXCHANGE, mask, len(words))
        return self.hoister.pointer(self.block_field("exchanged"), 0, "i32")
