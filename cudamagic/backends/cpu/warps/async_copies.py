"""A warp's `cp.async`: a load and a store at once, whose destination may not be used until the warp has waited."""

from cudamagic.backends.cpu.emitter import Unsupported
from cudamagic.backends.cpu.instructions.async_copies import copy_operands
from cudamagic.backends.cpu.instructions.values import select
from cudamagic.backends.cpu.runtime import pending_copies, warp_copies
from cudamagic.backends.cpu.warps.accesses import AccessWriter
from cudamagic.backends.cpu.warps.survey import is_copy
from cudamagic.backends.cpu.warps.vectors import store, to_bits
from cudamagic.devices.architectures import WARP_SIZE
from cudamagic.ptx.syntax import Instruction, Register


def copy_instruction(e: AccessWriter, step: Instruction) -> None:
    if {"bulk", "mbarrier"} & set(step.modifiers):
        raise Unsupported(step.name)
    if is_copy(step):
        _copy(e, step)
    elif e.survey.copied_into:
        _commit_or_wait(e, step)


def _copy(e: AccessWriter, step: Instruction) -> None:
    """A lane copies all of its bytes, or none and writes zeros."""
    destination, source, nbytes, limit = copy_operands(step)
    if isinstance(limit, Register) and limit.type == "pred":
        reads = ~e.vector(limit, "pred")
    else:
        wanted = e.word(nbytes).repeated(WARP_SIZE) if limit is None else e.vector(limit, "u32")
        reads = wanted.equals(nbytes)
        e.give_up_if_any(~reads & (wanted > 0))
    with e.only(to_bits(reads)):
        words = e.load_values(e.pointers(source, "global"), "i32", nbytes // 4)
    pointers = e.pointers(destination, "shared")
    e.store_values(pointers, [select(reads, each.vector(), 0) for each in words])
    if origin := e.survey.copied_into and e.survey.use(step, writes=True).origin:
        offsets = pointers.vector() - e.long(e.start_of(origin)).repeated(WARP_SIZE)
        store(e.long(e.block_field("lane_hosts")), e.cells_of(origin, offsets))
        lanes, granules = e.active.resize(64).text, nbytes >> e.granule_shift(origin)
        e.go_on_if(e.long(e.runtime(warp_copies.begin_warp_copy, "%block", "%thread", lanes, granules)) > 0)


def _commit_or_wait(e: AccessWriter, step: Instruction) -> None:
    """The lanes share their groups, so all must be there. One that has exited does not wait for its copies."""
    e.go_on_if(e.elsewhere.equals(0))
    if "wait_group" not in step.modifiers:
        e.runtime(pending_copies.commit_copies, "%block", "%thread", inline=True)
    if "commit_group" not in step.modifiers:
        latest = e.uniform(step.operands[0], "b64").text if step.operands else "0"
        copiers = e.long(e.runtime(warp_copies.finish_warp_copies, "%block", "%thread", latest)).resize(32)
        e.go_on_if((copiers | e.active).equals(e.active))
