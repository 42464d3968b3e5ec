"""Gives each register that may be tainted a label, passes labels on, and checks them where a value is used.

`runtime/taint.py` says what a label is. A result has a label if one of its operands has, unless a clean operand
settles it alone. CUDA's own functions, such as `sinf`, branch on their arguments and look them up in tables. That is no
use of the user's: whatever such a function computes from then on has the label instead.
"""

import collections
import functools
from collections.abc import Collection, Iterable, Iterator, Sequence

from cudamagic.backends.cpu.codegen.accesses import Access, RoutineWriter
from cudamagic.backends.cpu.codegen.layout import Layout, Origin
from cudamagic.backends.cpu.codegen.padding import byte_roles
from cudamagic.backends.cpu.codegen.writer import UNLIKELY
from cudamagic.backends.cpu.emitter import CARRY
from cudamagic.backends.cpu.instructions.fragments import LANES_IN_LINE, LINES_IN_TILE, Fragment
from cudamagic.backends.cpu.instructions.matrix import Product, Tile
from cudamagic.backends.cpu.runtime import taint
from cudamagic.backends.cpu.runtime.records import GLOBAL, LOCAL, READS, WRITES
from cudamagic.devices.architectures import WARP_SIZE
from cudamagic.ptx.analysis.inlining import Routine
from cudamagic.ptx.analysis.promotion import PARAMETER
from cudamagic.ptx.syntax import BITS, Instruction, Integer, Location, Memory, Operand, Register, Symbol, Vector
from cudamagic.ptx.uses import has_result, items, registers, results

_PATH = Register("%path", "b32")
"""Its label is that of a condition on which the current library function has branched."""

_TAKES_CARRY = frozenset({"addc", "subc", "madc"})
EXCHANGES = frozenset({"shfl", "vote", "match", "redux", "mma", "wmma", "movmatrix"})
_MOVES = frozenset({"ld", "ldu", "mov", "shfl"})
_MASKED = frozenset({"shfl", "vote", "match", "redux", "elect"})
_BARRIERS = frozenset({"bar", "barrier"})
_STEERING = frozenset({"brx", "call"})
_REQUESTS = frozenset({"malloc", "free", "vprintf", "cp", "device_call"})


def label_register(register: Register) -> Register:
    return Register(f"{register.name}!{register.type}", "b32", register.scope)


def all_results(step: Instruction) -> list[Register]:
    return [*results(step), *[CARRY] * ("cc" in step.modifiers)]


def read_operands(step: Instruction) -> tuple[Operand, ...]:
    """Those that it reads."""
    return (*step.operands[has_result(step) :], *[CARRY] * (step.opcode in _TAKES_CARRY))


def suspects(steps: Sequence[Instruction], labelled: Collection[Register] = ()) -> set[Register]:
    """The registers that may get a label, if those that are `labelled` have one from the start."""
    readers = collections.defaultdict(list)
    for step in steps:
        for register in registers(*read_operands(step)):
            readers[register].append(step)
    found = set(labelled)

    def spread(sources: Iterable[Instruction]) -> None:
        pending = list(sources)
        while pending:
            for register in set(all_results(pending.pop())) - found:
                found.add(register)
                pending += readers[register]

    spread(step for register in labelled for step in readers[register])
    spread(each for each in steps if each.opcode in EXCHANGES or any(isinstance(at, Memory) for at in each.operands))
    if any(each.in_library and not found.isdisjoint(_conditions(each)) for each in steps):
        found.add(_PATH)
        spread(each for each in steps if each.in_library)
    return found


def _conditions(step: Instruction) -> list[Register]:
    """The registers that decide which code runs next."""
    targets = (each for each in step.operands if step.opcode in _STEERING and not isinstance(each, Vector))
    return list(registers(step.guard, *targets))


def _is_product(step: Instruction) -> bool:
    return step.opcode in ("mma", "wmma") and "mma" in (step.opcode, *step.modifiers)


def _by_tile(operand: Operand, held: Fragment) -> list[list[Operand]]:
    """The registers of a fragment, for each tile of 8 lines."""
    firsts = held.places[:: len(held.places) // held.registers]
    tops = list(zip(items(operand)[: held.registers], (line for line, _ in firsts), strict=True))
    return [[each for each, line in tops if line == top] for top in range(0, held.extent[0], LINES_IN_TILE)]


class TaintingWriter(RoutineWriter):
    def __init__(self, layout: Layout, routine: Routine, inlines_checks: bool) -> None:
        super().__init__(layout, routine, inlines_checks)
        self._suspects = suspects(routine.instructions)
        self._caller: Location | None = None  # the user's line, while in a library function
        self._received: list[str] = []  # the labels of what this instruction has had from memory or from other lanes
        self._offered = ""  # the labels of the latest exchange, an `i32*`
        self._results: list[Register] = []
        self._pieces_stored = 0  # by this instruction, if it is a `wmma.store`
        self._write_label = taint.write_label

    # Labels.

    def _label(self, *operands: Operand | None) -> str:
        found = (each for each in registers(*operands) if each in self._suspects and each not in self.invariants)
        return self._either(*(self.read(label_register(each), "b32") for each in found))

    def _either(self, *labels: str) -> str:
        def larger(one: str, other: str) -> str:
            return self.call("i32", "llvm.umax.i32", f"i32 {one}", f"i32 {other}")

        return functools.reduce(larger, [each for each in dict.fromkeys(labels) if each != "0"] or ["0"])

    def _as_a_whole(self, label: str) -> str:
        """For a value that is computed with: none if some of its bytes are clean and the rest may be padding."""
        if label == "0":
            return label
        is_whole = self.value(f"icmp eq i32 {self.value(f'and i32 {label}, {taint.CLEAN_BITS}')}, 0")
        return self.value(f"select i1 {is_whole}, i32 {self.value(f'and i32 {label}, {taint.INDEX_BITS}')}, i32 0")

    def _label_of_read(self, first: int, end: int) -> str:
        return self.convert((self.runtime(taint.label_of_part, "%block", first, end), "i64"), "i32")

    def _set_label(self, register: Register, label: str) -> None:
        super().write(label_register(register), "b32", label)

    def _use(self, label: str, use: int) -> None:
        if label != "0":
            with self.when(self.value(f"icmp ne i32 {label}, 0"), UNLIKELY):
                wide = self.convert((label, "i32"), "i64")
                self.runtime_rarely(taint.report_use, "%block", wide, self.site("use")[0], use)

    # Instructions.

    def start(self, step: Instruction) -> None:
        super().start(step)
        self._received, self._offered, self._results = [], "", all_results(step)
        self._pieces_stored = 0
        caller = step.location.inlined_at if step.location else None
        if _PATH in self._suspects and (not step.in_library or caller != self._caller):
            self._set_label(_PATH, "0")
        self._caller = caller
        condition = self._label(*_conditions(step))
        if not step.in_library:
            self._use(condition, taint.BRANCH)
        elif condition != "0":
            self._set_label(_PATH, self._either(condition, self._label(_PATH)))

    def check_uses(self, step: Instruction) -> None:
        operands = read_operands(step)
        if not step.in_library:
            self._use(self._label(*(each for each in operands if isinstance(each, Memory))), taint.ADDRESS)
        if step.opcode in _REQUESTS:
            self._use(self._label(*operands), taint.ADDRESS)
        elif step.opcode in _BARRIERS:
            self._use(self._label(*operands), taint.CONTROL)
        elif step.opcode in _MASKED and "sync" in step.modifiers:
            self._use(self._label(operands[-1]), taint.CONTROL)
        elif step.opcode in ("trap", "__assertfail"):
            self._use(self._label(_PATH), taint.BRANCH)
        if step.opcode == "vprintf" and (buffer := self.flow.origin(operands[1])) and buffer.space == LOCAL:
            skipped = self.value(f"sub i64 {self.read(operands[1], 'b64')}, {self.start_of(buffer)}")
            first, nbytes = self.value(f"add i64 {self.host_of(buffer)}, {skipped}"), buffer.size
            nbytes_left = self.value(f"sub i64 {nbytes}, {skipped}")
            self.runtime(taint.check_printed, "%block", first, nbytes_left, self.site("use")[0])

    def write(self, operand: Operand, type_: str, value: str) -> None:
        if operand in self._results and operand in self._suspects and not self._hoisting:
            assert isinstance(operand, Register)
            label = self._label_of_result(operand)
            is_taken_whole = self.instruction.opcode in _MOVES and not self.flow.is_only_moved(operand)
            self._set_label(operand, self._as_a_whole(label) if is_taken_whole else label)
        super().write(operand, type_, value)

    def _label_of_result(self, result: Register) -> str:
        step = self.instruction
        operands, path = read_operands(step), self._label(_PATH)
        if step.opcode in ("ld", "ldu") and len(elements := items(step.operands[0])) > 1:
            size = step.nbytes // len(elements)
            first = elements.index(result) * size
            return self._either(self._label_of_read(first, first + size), self._label(*operands), path)
        if step.opcode == "atom":
            return self._either(*self._received, self._label(operands[0]), path)
        if step.opcode == "shfl":
            received = self._received if result.type != "pred" else []  # which says only if the lane exists
            return self._either(*received, self._label(*operands[1:]), path)
        if step.opcode == "ldmatrix":  # each register is from a matrix of its own
            received, self._received = self._received, []
            return self._either(*received, self._label(*operands), path)
        if _is_product(step):
            return self._either(*self._labels_of_product(result), path)
        if step.opcode == "wmma":  # a load: each register has only the labels of its own pieces
            distinct = Tile.of(step).held.registers
            index, count = items(step.operands[0]).index(result) % distinct, len(self._received) // distinct
            return self._either(*self._received[index * count :][:count], self._label(*operands), path)
        if step.opcode in EXCHANGES and self._offered:
            self._received.append(self._any_offered("0", WARP_SIZE))
            self._offered = ""
        labels = [self._label(each) for each in operands]
        if set(labels) != {"0"}:
            labels = self._without_ignored(step, operands, labels)
        return self._either(*labels, *self._received, path)

    def _labels_of_product(self, result: Register) -> Iterator[str]:
        """An element comes from one row of A and one column of B, so rows and columns of padding spoil no others."""
        step = self.instruction
        d, a, *_ = Product.of(step)
        results, starts = items(step.operands[0]), items(step.operands[3])
        index, count = results.index(result), len(d.places) // len(results)
        yield self._label(*(starts[index : index + 1] if len(starts) == len(results) else starts))
        seat = self.value(f"and i32 {self.lane()}, {LANES_IN_LINE - 1}")
        own_line = self.value(f"sub i32 {self.lane()}, {seat}")
        own_places = self.value(f"mul i32 {seat}, {d.run * LANES_IN_LINE}")
        along, across = (0, a.extent[0]) if d.lines_are_rows else (a.extent[0], 0)  # B's lines are offered after A's
        for line, place in d.places[index * count :][:count]:
            for own, first in ((own_line, along + line), (own_places, across + place)):
                yield self._any_offered(self.value(f"add i32 {own}, {first * LANES_IN_LINE}"), LANES_IN_LINE)

    def _any_offered(self, first: str, count: int) -> str:
        """A label among `count` of those in the latest exchange, from the i32 index `first` on."""
        vector, start = f"<{count} x i32>", self.value(f"getelementptr i32, i32* {self._offered}, i32 {first}")
        labels = self.value(f"load {vector}, {vector}* {self.value(f'bitcast i32* {start} to {vector}*')}, align 4")
        return self.call("i32", f"llvm.vector.reduce.umax.v{count}i32", f"{vector} {labels}")

    def _without_ignored(self, step: Instruction, operands: Sequence[Operand], labels: list[str]) -> list[str]:
        """A float's factor of 0 ignores nothing, as the other may be a NaN."""
        if step.opcode == "selp":
            return [
                self.value(f"select i1 {self.read(operands[2], 'pred')}, i32 {labels[0]}, i32 {labels[1]}"),
                labels[2],
            ]
        if self._makes_room_for_field(step):
            return ["0"]
        if step.opcode not in ("mul", "mad", "and", "or") or "f" in step.types[0]:
            return labels
        settled = (self._unless_settled(labels[own], operands[1 - own], labels[1 - own], step.opcode) for own in (0, 1))
        return [*settled, *labels[2:]]

    def _unless_settled(self, label: str, other: Operand, others_label: str, operation: str) -> str:
        """The label of one operand, or none if the `other` is clean and decides the integer result alone."""
        if label == "0":
            return "0"
        type_, settling = self.instruction.types[0], -1 if operation == "or" else 0
        settles = self.value(f"icmp eq i{BITS[type_]} {self.read(other, type_)}, {settling}")
        is_clean = self.value(f"icmp eq i32 {others_label}, 0")
        return self.value(f"select i1 {self.value(f'and i1 {settles}, {is_clean}')}, i32 0, i32 {label}")

    def _makes_room_for_field(self, step: Instruction) -> bool:
        """Setting a bit field is `word & mask | field`. Labels cover whole bytes, so the other fields count as set."""
        if step.opcode != "and" or not isinstance(step.operands[2], Integer):
            return False
        return all(user.opcode == "or" for user in self.flow.users(step))

    def check_divisor(self, is_zero: str) -> None:
        """A tainted divisor is 0 by chance."""
        is_clean = self.value(f"icmp eq i32 {self._label(self.instruction.operands[2])}, 0")
        super().check_divisor(self.value(f"and i1 {is_zero}, {is_clean}"))

    # Lanes.

    def exchange(self, words: Sequence[str], mask: str = "-1") -> str:
        """Each lane offers a label too, in front of its words. For a product, one for each tile of A and B."""
        step = self.instruction
        if not words or step.opcode not in EXCHANGES:
            self._received = []
            return super().exchange(words, mask)
        groups: list[Sequence[Operand]] = [step.operands[1:2]]
        if _is_product(step):
            _, a, b, *_ = Product.of(step)
            groups = [*_by_tile(step.operands[1], a), *_by_tile(step.operands[2], b)]
        self._offered = super().exchange([*(self._label(*each) for each in groups), *words], mask)
        return self.hoister.value(f"getelementptr i32, i32* {self._offered}, i64 {WARP_SIZE * len(groups)}")

    def take_from_lane(self, lane: str) -> None:
        place = self.value(f"getelementptr i32, i32* {self._offered}, i64 {lane}")
        self._received.append(self.value(f"load i32, i32* {place}"))

    # Memory.

    def observe(self, done: Access, changed: str = "true") -> None:
        step = self.instruction
        if not done.how & READS:
            self._write_labels(done)
            super().observe(done, changed)
            return
        self.set("read_label", 0)
        if not (done.origin and done.origin.space == GLOBAL):
            with self.when(self._may_have_labels(done), UNLIKELY):
                self.runtime_rarely(taint.take_labels, "%block", done.host, done.nbytes)
        super().observe(done, changed)
        label = self._label_of_read(0, done.nbytes)
        if step.opcode == "wmma" and "c" not in step.modifiers:  # no padding: every element enters its line's products
            label = self.value(f"and i32 {label}, {taint.INDEX_BITS}")
        label = label if step.opcode in _MOVES else self._as_a_whole(label)
        if step.opcode == "cp":
            self._use(label, taint.RESULT)
            return
        self._received.append(label)
        if done.how & WRITES:
            self._write_labels(done, self._kept_by_atomic(label))

    def _kept_by_atomic(self, label: str) -> str:
        """What is left of the label of the value that an atomic replaces: none after `atomicAnd(p, 0)`."""
        step = self.instruction
        if "exch" in step.modifiers:
            return "0"
        if not (operation := next((each for each in step.modifiers if each in ("and", "or")), None)):
            return label
        return self._unless_settled(label, read_operands(step)[1], "0", operation)

    def _may_have_labels(self, done: Access) -> str:
        start = self.value(f"sub i64 {done.host}, {self.block_field('shared')}")
        end = self.value(f"add i64 {start}, {done.nbytes}")
        starts_in_time = self.value(f"icmp ult i64 {start}, {self.get('tainted_end')}")
        ends_in_time = self.value(f"icmp ugt i64 {end}, {self.get('tainted_start')}")
        return self.value(f"and i1 {starts_in_time}, {ends_in_time}")

    def _write_labels(self, done: Access, old: str = "0") -> None:
        step = self.instruction
        place, *values = read_operands(step)
        if step.opcode == "cp":  # its operands have been checked
            labels = ["0"]
        elif step.opcode == "st":
            labels = [self._label(place, each, _PATH) for each in items(values[0])]
        elif step.opcode == "wmma":
            tile = Tile.of(step)
            register = items(tile.registers)[self._pieces_stored * tile.width // tile.held.register_bits]
            labels = [self._label(place, register, tile.stride, _PATH)]
            self._pieces_stored += 1
        else:
            labels = [self._either(old, self._label(place, *values, _PATH))]
        size = done.nbytes // len(labels)
        site = 0 if done.origin and done.origin.space == LOCAL else self.site("use")[0]
        is_tainted = self.value(f"icmp ne i32 {self._either(*labels)}, 0")
        with self.when(self.value(f"or i1 {is_tainted}, {self._may_have_labels(done)}"), UNLIKELY):
            roles, period, at = self._roles(done)
            for index, label in enumerate(labels):
                host = self.value(f"add i64 {done.host}, {index * size}")
                wide, first = self.convert((label, "i32"), "i64"), self.value(f"add i64 {at}, {index * size}")
                self.runtime_rarely(self._write_label, "%block", host, size, wide, site, roles, period, first)

    def _byte_roles(self, origin: Origin | None) -> tuple[int, ...]:
        return byte_roles(self.layout, origin)

    def _roles(self, done: Access) -> tuple[str, int, str]:
        """The last three arguments of `taint.write_label`."""
        roles = self._byte_roles(done.origin)
        name, table = f"roles.{''.join(map(str, roles))}", f"[{len(roles)} x i32]"
        self.define(name, f"@{name} = private constant {table} [{', '.join(f'i32 {each}' for each in roles)}]")
        at = "0"
        if done.origin and len(roles) > 1:  # elements are counted from the parameter, which may point into its array
            parameter = self.read(Symbol(PARAMETER, offset=done.origin.offset), "b64")
            pointer = self.value(f"add i64 {self.start_of(done.origin)}, {done.offset}")
            at = self.value(f"srem i64 {self.value(f'sub i64 {pointer}, {parameter}')}, {len(roles)}")
            at = self.value(f"add i64 {at}, {len(roles)}")
        return f"ptrtoint ({table}* @{name} to i64)", len(roles), at

    def copy_between_frames(self, destination: str, source: str, nbytes: int) -> None:
        super().copy_between_frames(destination, source, nbytes)
        self.runtime(taint.copy_labels, "%block", destination, source, nbytes)
