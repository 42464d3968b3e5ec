"""Walks a routine's statements: guards, branches and calls here, everything else through the opcode table."""

import collections
from collections.abc import Callable

from cudamagic.backends.cpu import instructions as _families  # noqa: F401  (importing fills the opcode table)
from cudamagic.backends.cpu.codegen import undefined
from cudamagic.backends.cpu.codegen.accesses import RoutineWriter
from cudamagic.backends.cpu.codegen.chunks import Chunk
from cudamagic.backends.cpu.codegen.layout import function_pointer, interface_offsets
from cudamagic.backends.cpu.codegen.special import CLOCKS
from cudamagic.backends.cpu.emitter import Unsupported
from cudamagic.backends.cpu.runtime.records import EXITED
from cudamagic.ptx.analysis.calls import Call
from cudamagic.ptx.syntax import Function, Instruction, Label, Operand, PtxError, Register, Symbol, Vector
from cudamagic.ptx.uses import registers

CALLEE_FRAME = "%callee_frame"
ROUTINE_TYPE = "i64 (i64, i64, i64)"

_CHEAP = frozenset({"mov", "cvta", "cvt", "add", "sub", "mul", "mad", "shl", "shr", "and", "or", "xor"})
_LONGEST_CHAIN = 7


def routine_symbol(routines: list[Function], function: Function) -> str:
    return f"@routine{routines.index(function)}"


class Walker:
    def __init__(self, writer: RoutineWriter, routines: list[Function], indirect_targets: list[Function]) -> None:
        self.writer = writer
        self._routines = routines
        self._indirect_targets = indirect_targets
        self._labels: dict[Operand, Chunk] = collections.defaultdict(writer.new_chunk)
        self._passed: set[Operand] = set()  # the labels that the walk has come by
        self._tables = {each.symbol: each.targets for each in writer.routine.statements if isinstance(each, Label)}

    def walk(self) -> None:
        writer = self.writer
        first_site = len(writer.layout.sites)
        hoisted = self._hoist_invariants()
        if writer.layout.variant.sanitize:
            undefined.find_suspects(writer)
        statements = [each for each in self._needed_statements() if id(each) not in hoisted]
        for statement in statements:
            if isinstance(statement, Label):
                writer.continue_in(self._labels[statement.symbol])
                self._passed.add(statement.symbol)
                continue
            writer.start(statement)
            if statement.guard and statement.opcode == "bra":
                self._conditional_branch(statement)
            elif statement.guard:
                inside, after = writer.new_chunk(), writer.new_chunk()
                condition = writer.read(statement.guard, "pred")
                writer.end(f"br i1 {condition}, label %{{0}}, label %{{1}}", [inside, after], inside)
                self._emit(statement)
                writer.continue_in(after)
            else:
                self._emit(statement)
        writer.end("br label %return")
        writer.chunks.pop()
        if missing := self._labels.keys() - self._tables.keys():
            raise PtxError(f"the PTX branches to {missing.pop()}, which is no label")
        for site in writer.layout.sites[first_site:]:
            site.routine = self._routines.index(writer.routine.function)

    def _needed_statements(self) -> list[Instruction | Label]:
        """Without jumps to the next statement and labels that nothing names, of which debug code is full."""
        statements = self.writer.routine.statements
        named = {target for targets in self._tables.values() for target in targets}
        kept: list[Instruction | Label] = []
        next_labels: set[Operand] = set()
        for statement in reversed(statements):
            if isinstance(statement, Label):
                next_labels.add(statement.symbol)
            elif statement.opcode == "bra" and not statement.guard and statement.operands[0] in next_labels:
                continue
            else:
                next_labels = set()
                if statement.opcode == "bra" and isinstance(target := statement.operands[0], Symbol):
                    named.add(target)
            kept.append(statement)
        return [each for each in reversed(kept) if isinstance(each, Instruction) or each.symbol in named]

    def _hoist_invariants(self) -> set[int]:
        """A register that is cheaply computed from constants, parameters and indices need not survive a wait."""
        writer = self.writer
        depths: dict[Register, int] = {}
        hoisted = set()
        for each in writer.routine.instructions:
            if each.opcode not in _CHEAP or each.guard or not isinstance(result := each.operands[0], Register):
                continue
            inputs = list(registers(*each.operands[1:]))
            if len(writer.flow.definitions[result]) > 1 or not all(register in depths for register in inputs):
                continue
            is_constant = not any(isinstance(operand, Symbol) for operand in each.operands)
            depth = max((depths[register] for register in inputs), default=0 if is_constant else 1)
            depth += depth > 0 and each.opcode not in ("mov", "cvta")
            is_plain = each.opcode == "mov" or all(kind[0] in "bsu" and kind[1].isdigit() for kind in each.types)
            reads_clock = any(isinstance(operand, Symbol) and operand.name in CLOCKS for operand in each.operands)
            if depth > _LONGEST_CHAIN or not is_plain or "cc" in each.modifiers or reads_clock:
                continue
            try:
                writer.hoist(each)
            except (Unsupported, ValueError):
                continue
            depths[result] = depth
            hoisted.add(id(each))
        return hoisted

    def _emit(self, instruction: Instruction) -> None:
        writer = self.writer
        own: dict[str, Callable[[Instruction], None]] = {
            "bra": self._jump,
            "ret": lambda _: writer.end("br label %return"),
            "exit": lambda _: writer.require("false", EXITED),
            "brx": self._indexed_branch,
            "call": self._call,
        }
        try:
            writer.check_uses(instruction)
            if writer.absences:
                undefined.follow(writer, instruction)
            own.get(instruction.opcode, writer.execute)(instruction)
        except (Unsupported, ValueError):  # a handler unpacks the operands and types that it knows of
            number, site = writer.site("unsupported")
            names = [each.name for each in instruction.operands if isinstance(each, Symbol)]
            if instruction.opcode in ("call", "mov") and names:
                site.instruction += f" {names[0]}"
            writer.require("false", number)

    def _join(self) -> None:
        for client in self.writer.clients:
            client.join()

    def _jump(self, jump: Instruction) -> None:
        writer, target = self.writer, self._labels[jump.operands[0]]
        if jump.operands[0] in self._passed:
            self._join()
        writer.end("br label %{0}", [target])

    def _conditional_branch(self, branch: Instruction) -> None:
        writer = self.writer
        assert branch.guard
        condition = writer.read(branch.guard, "pred")
        for client in writer.clients:
            client.branch(condition)
        after = writer.new_chunk()
        writer.end(f"br i1 {condition}, label %{{0}}, label %{{1}}", [self._labels[branch.operands[0]], after], after)

    def _indexed_branch(self, branch: Instruction) -> None:
        index, table = branch.operands
        targets = table.items if isinstance(table, Vector) else self._tables.get(table)  # type: ignore[arg-type]
        if not targets:
            raise Unsupported
        cases = " ".join(f"i32 {case}, label %{{{case}}}" for case in range(len(targets)))
        terminator = f"switch i32 {self.writer.read(index, 'u32')}, label %{{0}} [{cases}]"
        self.writer.end(terminator, [self._labels[target] for target in targets])

    def _call(self, instruction: Instruction) -> None:
        """Arguments and results are copied between the two frames. A callee that waits is called again to resume."""
        writer = self.writer
        call = Call.of(instruction)
        variables = [
            writer.frame.get(each) if isinstance(each, Symbol) else None for each in call.results + call.arguments
        ]
        passed = [(each.offset, each.size or 0) for each in variables if each]
        named = writer.layout.module.functions.get(call.target.name) if isinstance(call.target, Symbol) else None
        if len(passed) != len(variables) or (isinstance(call.target, Symbol) and named not in self._routines):
            raise Unsupported
        sizes = [size for _, size in passed]
        copies = list(zip(passed, interface_offsets(sizes)[0], strict=True))
        for (offset, size), theirs in copies[len(call.results) :]:
            self._copy((CALLEE_FRAME, theirs), ("%frame", offset), size)
        writer.do(f"store i32 0, i32* {writer.value(f'inttoptr i64 {CALLEE_FRAME} to i32*')}")

        self._join()
        calling, suspended, returned = writer.new_chunk(), writer.new_chunk(), writer.new_chunk()
        writer.continue_in(calling)
        number, site = writer.site("call")
        if site.span:
            writer.set("calling_site", number)
        callee = routine_symbol(self._routines, named) if named else self._find_callee(call.target, sizes, number)
        left = writer.value(f"call i64 {callee}(i64 %block, i64 %thread, i64 {CALLEE_FRAME})")
        calling.calls = calling.has_effects = True
        has_left = writer.value(f"icmp ne i64 {left}, 0")
        writer.end(f"br i1 {has_left}, label %{{0}}, label %{{1}}", [suspended, returned], suspended)
        suspended.waits_at, suspended.calls = number, True
        writer.end("", [calling], returned)
        for (offset, size), theirs in copies[: len(call.results)]:
            self._copy(("%frame", offset), (CALLEE_FRAME, theirs), size)

    def _find_callee(self, target: Operand, sizes: list[int], site: int) -> str:
        writer = self.writer
        pointer = writer.read(target, "b64")
        callee = "null"
        for function in self._indirect_targets:
            if [each.size for each in function.results + function.parameters] == sizes:
                is_it = writer.value(f"icmp eq i64 {pointer}, {function_pointer(writer.layout.module, function.name)}")
                symbol = routine_symbol(self._routines, function)
                callee = writer.value(f"select i1 {is_it}, {ROUTINE_TYPE}* {symbol}, {ROUTINE_TYPE}* {callee}")
        writer.require(writer.value(f"icmp ne {ROUTINE_TYPE}* {callee}, null"), site, pointer)
        return callee

    def _copy(self, destination: tuple[str, int], source: tuple[str, int], nbytes: int) -> None:
        writer = self.writer
        addresses = [writer.value(f"add i64 {frame}, {offset}") for frame, offset in (destination, source)]
        writer.copy_between_frames(addresses[0], addresses[1], nbytes)
