"""Follows infinities and NaNs from the operations that make them to the results. See `runtime/non_finite.py`."""

import itertools

from cudamagic.backends.cpu.codegen.accesses import Access
from cudamagic.backends.cpu.codegen.float_operations import FLOAT_TYPES, Operation, float_operations
from cudamagic.backends.cpu.codegen.layout import Layout
from cudamagic.backends.cpu.codegen.tainting import TaintingWriter, suspects
from cudamagic.backends.cpu.codegen.variables import Part, variables_of
from cudamagic.backends.cpu.emitter import LLVM_TYPES, Unsupported
from cudamagic.backends.cpu.instructions.formats import format_of
from cudamagic.backends.cpu.runtime import non_finite
from cudamagic.backends.cpu.runtime.records import LOCAL
from cudamagic.model.ctype import Scalar
from cudamagic.ptx.analysis.inlining import Routine
from cudamagic.ptx.syntax import BITS, Instruction, Operand, Register
from cudamagic.ptx.uses import results

_MULTIPLYING = frozenset({"mul", "fma", "mad"})
_ACCUMULATING = _MULTIPLYING | {"add", "sub"}
_DIVIDING = ("div", "rcp", "rsqrt")
_TESTS = frozenset({"setp", "set", "testp"})


class NonFiniteWriter(TaintingWriter):
    def __init__(self, layout: Layout, routine: Routine, inlines_checks: bool) -> None:
        super().__init__(layout, routine, inlines_checks)
        self._steps = routine.instructions
        self._operations = float_operations(layout.module, routine)
        computed = [register for step in self._steps if id(step) in self._operations for register in results(step)]
        self._suspects = suspects(self._steps, computed)
        self._positions = {id(step): index for index, step in enumerate(self._steps)}
        self._result = "0", "i64"  # the value that is being written
        self._atomic_sum = "0"  # the label of what an atomic is about to leave in memory

    def _use(self, label: str, use: int) -> None:
        """Comparing an infinity, or branching on one, is well defined."""

    def hoist(self, instruction: Instruction) -> None:
        if id(instruction) in self._operations:
            raise Unsupported
        super().hoist(instruction)

    def write(self, operand: Operand, type_: str, value: str) -> None:
        self._result = value, LLVM_TYPES[type_]
        super().write(operand, type_, value)

    def _label_of_result(self, result: Register) -> str:
        step = self.instruction
        if operation := self._operations.get(id(step)):
            return self._judge(operation, self._bits_of_operands(operation))
        if step.opcode == "cvt" and step.types[0] not in FLOAT_TYPES and step.types[-1] in FLOAT_TYPES:
            # An infinity becomes the nearest integer, but a NaN has none.
            (bits,) = self._bits_of_operands(Operation("cvt", step.operands[1:2], step.types[-1], step.types[0]))
            is_nan = self.value(f"icmp eq i64 {self._classify(bits, step.types[-1])}, {non_finite.NAN}")
            return self.value(f"select i1 {is_nan}, i32 {super()._label_of_result(result)}, i32 0")
        return "0" if step.opcode in _TESTS else super()._label_of_result(result)

    def execute(self, instruction: Instruction) -> None:
        """An atomic sum is computed by an `add` of its own, whose first operand is also its result."""
        is_atomic_sum = self.instruction.opcode in ("atom", "red") and instruction.opcode == "add"
        if not (is_atomic_sum and instruction.types[0] in FLOAT_TYPES):
            super().execute(instruction)
            return
        operation = Operation("add", instruction.operands[1:], instruction.types[0], instruction.types[0])
        operands = self._bits_of_operands(operation)
        super().execute(instruction)
        self._atomic_sum = self._judge(operation, operands)

    def _bits_of_operands(self, operation: Operation) -> list[str]:
        kind = operation.operand_type
        return [self.convert((self.read(each, kind), LLVM_TYPES[kind]), "i64") for each in operation.operands]

    def _judge(self, operation: Operation, operands: list[str]) -> str:
        number, site = self.site("arithmetic")
        site.instruction, site.variable = (
            f"{operation.name}.{operation.operand_type}.{operation.result_type}",
            self._assigned(),
        )
        kind = operation.operand_type
        worst = "0"
        for each in operands:
            worst = self.call("i64", "llvm.umax.i64", f"i64 {worst}", f"i64 {self._classify(each, kind)}")
        bits = self.convert(self._result, "i64")
        result, flags = self._classify(bits, operation.result_type), self._flags(operation, bits)
        label = self.convert((self._label(*operation.operands), "i32"), "i64")
        first, second, *_ = *operands, "0"
        arguments: list[str | int] = [number, flags, label, result, worst, first, second]
        format_ = format_of(operation.result_type)
        arguments += self._scale(operation, operands), 1 << format_.width - format_.fraction_bits - 2
        return self.convert((self.runtime(non_finite.judge, "%block", "%thread", *arguments), "i64"), "i32")

    def _flags(self, operation: Operation, result: str) -> str:
        known = non_finite.ACCUMULATES * (operation.name in _ACCUMULATING)
        known |= non_finite.TAKES_ROOT * ("sqrt" in operation.name)
        known |= non_finite.IN_HALF * operation.result_type.startswith("f16")
        magnitude = self.value(f"shl i64 {result}, {65 - format_of(operation.result_type).width}")
        flags = self._if_zero(f"i64 {magnitude}", known | non_finite.GIVES_ZERO, known)
        if any(each in operation.name for each in _DIVIDING):
            divisor = self._label(operation.operands[-1])
            return self._if_zero(f"i32 {divisor}", flags, self.value(f"or i64 {flags}, {non_finite.DIVIDES}"))
        return flags

    def _scale(self, operation: Operation, operands: list[str]) -> str:
        """What its factors, or its dividend and divisor, add to the exponent of the result."""
        is_quotient = "div" in operation.name and len(operands) == 2
        if not (is_quotient or operation.name in _MULTIPLYING):
            return "0"
        format_ = format_of(operation.operand_type)
        one, other = (
            self.runtime(non_finite.exponent_of, each, format_.width, format_.fraction_bits) for each in operands[:2]
        )
        scale = self.value(f"{'sub' if is_quotient else 'add'} i64 {one}, {other}")
        return self._if_zero(f"i32 {self._label(*operation.operands[2:])}", scale, 0)  # not that of an addend

    def _if_zero(self, typed: str, then: str | int, otherwise: str | int) -> str:
        return self.value(f"select i1 {self.value(f'icmp eq {typed}, 0')}, i64 {then}, i64 {otherwise}")

    def _classify(self, bits: str, type_: str) -> str:
        format_ = format_of(type_)
        return self.runtime(
            non_finite.classify, bits, format_.width, format_.fraction_bits, BITS[type_] // format_.width
        )

    def _assigned(self) -> Part | None:
        """The variable that the current line goes on to assign, if any. An integer is only its loop's counter."""
        line, variables = self.layout.span_of(self.instruction), variables_of(self.layout.module)
        following = itertools.islice(self._steps, self._positions[id(self.instruction)], None)
        for step in itertools.takewhile(lambda each: self.layout.span_of(each) == line, following):
            named = [part for register in results(step) for part in variables.assigned(step, register)]
            if step.opcode == "st" and (origin := self.flow.origin(step.operands[0])) and origin.space == LOCAL:
                named += filter(None, [variables.in_frame(origin.name, 0) if "+" in origin.name else None])
            if named:
                is_counter = isinstance(named[0].type, Scalar) and named[0].type.kind in ("int", "uint")
                return None if is_counter else named[0]
        return None

    def _write_labels(self, done: Access, old: str = "0") -> None:
        """Lets the report name the array."""
        sites = len(self.layout.sites)
        super()._write_labels(done, self._either(old, self._atomic_sum))
        self._atomic_sum = "0"
        for site in self.layout.sites[sites:]:
            site.origin = done.origin
