"""The instructions by which a warp's lanes work together. All the lanes that they name must be there at once."""

from collections.abc import Callable

from cudamagic.backends.cpu.emitter import Unsupported
from cudamagic.backends.cpu.instructions.synchronisation import (
    IDENTITIES,
    checks_width,
    reduction,
    source_lane,
    split_results,
    width_of,
)
from cudamagic.backends.cpu.instructions.values import Value, outlined, select
from cudamagic.backends.cpu.runtime import race_filter
from cudamagic.backends.cpu.warps.accesses import AccessWriter
from cudamagic.backends.cpu.warps.shapes import UNIFORM, VARYING
from cudamagic.backends.cpu.warps.vectors import Lanes, constants, permuted, to_bits, to_flags
from cudamagic.devices.architectures import WARP_SIZE
from cudamagic.ptx.syntax import Instruction, Integer, Operand

WHOLE_WARP = Integer(-1)


def meet(e: AccessWriter, mask: Operand) -> Value:
    """Returns the lanes that take part: one word if all have the same mask, and else a word for each lane."""
    if e.shapes.of(mask).is_uniform:
        named = e.uniform(mask, "b32")
        e.go_on_if((e.active & ~named | e.elsewhere & named).equals(0))
        _order_if(e, (e.present & ~named).equals(0))
        return e.active
    with e.focus(WARP_SIZE):
        named, lane = e.vector(mask, "b32"), e.lane_numbers()
    members = named & e.active.repeated(WARP_SIZE)
    first = members.intrinsic("cttz", Value(e, "i1", "false"))
    is_left_out = ((named >> lane) & 1).equals(0) | ~permuted(named, first).equals(named)
    e.give_up_if_any(is_left_out | ((named & e.elsewhere.repeated(WARP_SIZE)) > 0))
    _order_if(e, (to_bits((e.present.repeated(WARP_SIZE) & ~named) > 0) & e.active).equals(0))
    return members


def _order_if(e: AccessWriter, names_all: Value) -> None:
    """The filter orders a whole warp or nothing, and a lane that a mask leaves out stays unordered even if gone."""
    if e.layout.variant.sanitize:
        with e.when(names_all.text):
            e.runtime(race_filter.synchronise_warp, "%block", inline=True)


def _mask(step: Instruction) -> Operand:
    if "sync" not in step.modifiers:
        raise Unsupported
    return step.operands[-1]


def _as_lanes(value: Value) -> Lanes:
    return Lanes(VARYING if value.lanes > 1 else UNIFORM, [value])


def _synchronise(e: AccessWriter, step: Instruction) -> None:
    meet(e, step.operands[0])


def _active_mask(e: AccessWriter, step: Instruction) -> None:
    e.assign(step.operands[0], "b32", _as_lanes(e.active))


def _shuffle(e: AccessWriter, step: Instruction) -> None:
    """A lane that takes no part gives 0."""
    members = meet(e, _mask(step))
    value, distance, limits = (e.vector(each, "b32") for each in step.operands[1:4])
    with e.focus(WARP_SIZE):
        source, in_range = source_lane(step, e.lane_numbers(), distance, limits)
    if checks_width(e, step):
        e.give_up_if_any(width_of(limits)[1])
    is_absent = (((members if members.lanes > 1 else members.repeated(WARP_SIZE)) >> source) & 1).equals(0)
    taken = select(is_absent, 0, permuted(value, source))
    if e.layout.variant.sanitize:
        e.undefined.take(step, source, is_absent, ((e.vector(_mask(step), "b32") >> source) & 1) > 0)
    result, flag = split_results(step.operands[0])
    e.assign(result, "b32", _as_lanes(taken))
    if flag:
        e.assign(flag, "pred", _as_lanes(in_range))


def _vote(e: AccessWriter, step: Instruction) -> None:
    members = meet(e, _mask(step))
    ballot = to_bits(e.vector(step.operands[1], "pred")).repeated(members.lanes) & members
    every, some = ballot.equals(members), ballot > 0
    outcomes = {"ballot": ballot, "all": every, "any": some, "uni": every | ~some}
    outcome = next(outcomes[each] for each in step.modifiers if each in outcomes)
    e.assign(step.operands[0], step.types[0], _as_lanes(outcome))


@outlined
def _lanes_alike(values: Value) -> Value:
    """For each lane, a bit for every lane that has the same value."""
    alike = constants(values.writer, 32, [0] * WARP_SIZE)
    for lane in range(WARP_SIZE):
        alike = select(values.equals(values.pick([lane] * WARP_SIZE)), alike | 1 << lane, alike)
    return alike


def _match(e: AccessWriter, step: Instruction) -> None:
    members = meet(e, _mask(step))
    members = members if members.lanes > 1 else members.repeated(WARP_SIZE)
    alike = _lanes_alike(e.vector(step.operands[1], step.types[0])) & members
    result, flag = split_results(step.operands[0])
    is_unanimous = alike.equals(members)
    e.assign(result, "b32", _as_lanes(alike if "any" in step.modifiers else select(is_unanimous, members, 0)))
    if flag:
        e.assign(flag, "pred", _as_lanes(is_unanimous))


def _reduce(e: AccessWriter, step: Instruction) -> None:
    if step.types[0] == "f32" or meet(e, _mask(step)).lanes > 1:
        raise Unsupported
    operation = reduction(step)
    values = select(to_flags(e.active), e.vector(step.operands[1], "b32"), IDENTITIES[operation])
    total = e.call("i32", f"llvm.vector.reduce.{operation}.{values.suffix}", str(values))
    e.assign(step.operands[0], "b32", _as_lanes(e.word(total)))


HANDLERS: dict[str, Callable[[AccessWriter, Instruction], None]] = {
    "bar": _synchronise,
    "activemask": _active_mask,
    "shfl": _shuffle,
    "vote": _vote,
    "match": _match,
    "redux": _reduce,
}
