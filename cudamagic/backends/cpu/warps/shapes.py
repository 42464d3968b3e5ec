"""Finds how each register's value differs from lane to lane, so that most indices and addresses can stay scalar."""

import math
import operator
from typing import NamedTuple

from cudamagic.backends.cpu.codegen.dataflow import Dataflow
from cudamagic.backends.cpu.emitter import is_lanewise
from cudamagic.backends.cpu.runtime.records import LOCAL
from cudamagic.backends.cpu.warps.schedule import Schedule, is_barrier
from cudamagic.devices.architectures import WARP_SIZE
from cudamagic.model.launch import Dim3
from cudamagic.ptx.syntax import BITS, Instruction, Integer, Memory, Negated, Operand, Register, Symbol, Vector, typed
from cudamagic.ptx.uses import results

SHORTEST_RUN = 8
_MOST_ALIGNED = 1 << 10
_LONGEST_STRIDE = 1 << 20
_INTEGERS = frozenset(f"{kind}{bits}" for kind in "bsu" for bits in (32, 64))
_FOLDED = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "mov": int, "cvt": int}


class Shape(NamedTuple):
    """The lanes fall into runs of `run` neighbours, along which the value grows by `stride` from the run's base."""

    run: int
    stride: int = 0
    alignment: int = 1  # a power of two that divides every base

    @property
    def firsts(self) -> range:
        """The first lane of each run."""
        return range(0, WARP_SIZE, self.run)

    @property
    def is_uniform(self) -> bool:
        return self.run == WARP_SIZE and not self.stride

    def cut(self, run: int) -> "Shape":
        """The same values, in runs that are no longer than `run`."""
        if run < SHORTEST_RUN or abs(self.stride) > _LONGEST_STRIDE:
            return VARYING
        return self if run >= self.run else Shape(run, self.stride, math.gcd(self.alignment, self.stride * run))

    def joined(self, other: "Shape") -> "Shape":
        first, second = self.cut(other.run), other.cut(self.run)
        return first._replace(alignment=min(first.alignment, second.alignment)) if first[:2] == second[:2] else VARYING


VARYING, UNIFORM = Shape(1), Shape(WARP_SIZE)


def _of_constant(value: int) -> Shape:
    return Shape(WARP_SIZE, 0, math.gcd(value, _MOST_ALIGNED))


def _is_plain(step: Instruction) -> bool:
    """Whether it is integer arithmetic that wraps, with one result that fills its register."""
    target = step.operands[0]
    if not (step.types and isinstance(target, Register)) or any(isinstance(each, Vector) for each in step.operands):
        return False
    is_filled = BITS[target.type] == BITS[step.types[0]] * (1 + ("wide" in step.modifiers))
    others = set(step.modifiers) - _INTEGERS - {"lo", "wide"}
    return is_filled and (not others or step.opcode == "cvta")


def may_bend(step: Instruction) -> bool:
    """Whether a stride holds through the instruction only while its operand does not wrap, or change its sign."""
    if step.opcode == "cvt":
        return BITS[step.types[0]] > BITS[step.types[1]]
    return "wide" in step.modifiers or (step.opcode in ("div", "rem") and step.types[0][0] == "s")


class Shapes:
    """Also tells the schedule where lanes may part. The two depend on each other, and are solved together."""

    def __init__(self, schedule: Schedule, flow: Dataflow, block: Dim3) -> None:
        self._flow = flow
        self._constants: dict[Operand, int] = {}
        self._shapes: dict[Operand, Shape] = dict.fromkeys(schedule.live[schedule.order[0]], _of_constant(0))
        self._know_indices(block)
        steps = [step for each in schedule.order for step in each.instructions if results(step)]
        for step in steps:
            self._fold(step)
        while True:
            self._solve(steps)
            branches = {each: each.branch for each in schedule.order if each.branch}
            parting = {each for each, branch in branches.items() if not self.of(branch.guard).is_uniform}
            if parting <= schedule.divergent:
                return
            schedule.diverge(parting)
            self._shapes |= {register: VARYING for each in schedule.order for register in schedule.blended(each)}

    def _know_indices(self, block: Dim3) -> None:
        run = WARP_SIZE if block.size == block.x else math.gcd(block.x, WARP_SIZE)
        for axis, size in zip("xyz", block, strict=True):
            self._constants[Symbol(f"%ntid.{axis}")] = size
            self._shapes[Symbol(f"%tid.{axis}")] = (Shape(run, 1, run) if axis == "x" else Shape(run)).cut(run)
            if size == 1:
                self._constants[Symbol(f"%tid.{axis}")] = 0
        self._shapes[Symbol("%laneid")] = Shape(WARP_SIZE, 1, WARP_SIZE)
        self._shapes |= {Symbol(f"%lanemask_{each}"): VARYING for each in ("eq", "lt", "le", "gt", "ge")}

    def _fold(self, step: Instruction) -> None:
        target = step.operands[0]
        if step.opcode not in _FOLDED or not _is_plain(step) or "wide" in step.modifiers:
            return
        known = [typed(each, step.types[-1]) for each in map(self.constant, step.operands[1:]) if each is not None]
        if len(known) == len(step.operands) - 1 and self._flow.only_definition(target) and target not in self._shapes:
            self._constants[target] = typed(_FOLDED[step.opcode](*known), step.types[0])

    def _solve(self, steps: list[Instruction]) -> None:
        settled = False
        while not settled:
            settled = True
            for step in steps:
                shape = self.result(step)
                for register in results(step):
                    before = self._shapes.get(register)
                    self._shapes[register] = shape.joined(before or shape)
                    settled &= before == self._shapes[register]

    def constant(self, operand: Operand) -> int | None:
        return operand.value if isinstance(operand, Integer) else self._constants.get(operand)

    def of(self, operand: Operand | None) -> Shape:
        match operand:
            case None:
                return UNIFORM
            case Memory():
                return self.of(operand.base)._replace(alignment=1)
            case Negated():
                return self.of(operand.predicate)
            case Vector():
                parts = [self.of(each) for each in operand.items]
                return VARYING if any(each.stride for each in parts) else Shape(min(each.run for each in parts))
        value = self.constant(operand)
        return self._shapes.get(operand, UNIFORM) if value is None else _of_constant(value)

    def result(self, step: Instruction) -> Shape:
        """The shape in which an instruction is computed."""
        if step.opcode in ("ld", "ldu"):
            origin, place = self._flow.origin(step.operands[1]), self.of(step.operands[1])
            is_common = origin.space != LOCAL if origin else step.space in ("global", "shared", "const")
            return place if is_common and not place.stride else VARYING
        if is_barrier(step):
            return UNIFORM
        if step.opcode in ("vote", "redux", "activemask"):
            return UNIFORM if "sync" not in step.modifiers or self.of(step.operands[-1]).is_uniform else VARYING
        if not is_lanewise(step) or "cc" in step.modifiers or step.opcode in ("addc", "subc", "madc"):
            return VARYING
        run = min((self.of(each).run for each in step.operands[1:]), default=WARP_SIZE)
        inputs = [self.of(each).cut(run) for each in step.operands[1:]]
        if VARYING in inputs:
            return VARYING
        if _is_plain(step) and (shape := self._arithmetic(step, inputs)):
            return shape.cut(shape.run)
        return VARYING if any(each.stride for each in inputs) else Shape(run)

    def _arithmetic(self, step: Instruction, inputs: list[Shape]) -> Shape | None:
        """For these instructions, the result's base is what the instruction makes of the operands' bases."""
        signed = step.types[-1] if "wide" in step.modifiers else f"s{BITS[step.types[-1]]}"
        numbers = [None if each is None else typed(each, signed) for each in map(self.constant, step.operands[1:])]
        first, last = inputs[0], numbers[-1]
        match step.opcode:
            case "mov" | "cvt" | "cvta":
                return first
            case "add" | "sub":
                return _sum(first, inputs[1], 1 if step.opcode == "add" else -1)
            case "mul" | "mad":
                product = _product(first, inputs[1], *numbers[:2])
                return _sum(product, inputs[2], 1) if product and step.opcode == "mad" else product
            case "shl" if last is not None and 0 <= last < WARP_SIZE:
                return _product(first, _of_constant(1 << last), None, 1 << last)
            case "selp" if not inputs[2].stride:
                return first.joined(inputs[1])
            case "shr" if last is not None and 0 <= last < WARP_SIZE:
                return _in_groups(first, 1 << last, stride=0)
            case "div" | "rem" if last is not None and last > 0:
                return _in_groups(first, last, stride=int(step.opcode == "rem"))
            case "and" if last is not None:
                return _in_groups(first, last + (last & 1), stride=last & 1)
        return None


def _sum(first: Shape, second: Shape, sign: int) -> Shape:
    return Shape(first.run, first.stride + sign * second.stride, min(first.alignment, second.alignment))


def _product(first: Shape, second: Shape, first_value: int | None, second_value: int | None) -> Shape | None:
    if (first.stride and second_value is None) or (second.stride and first_value is None):
        return None
    stride = first.stride * (second_value or 0) + second.stride * (first_value or 0)
    return Shape(first.run, stride, min(first.alignment * second.alignment, _MOST_ALIGNED))


def _in_groups(shape: Shape, size: int, stride: int) -> Shape | None:
    """For the quotient (`stride` 0) or the remainder (1) of consecutive numbers and `size`."""
    run = math.gcd(shape.run, shape.alignment, size)
    return Shape(run, stride, run if stride else 1) if shape.stride == 1 else None
