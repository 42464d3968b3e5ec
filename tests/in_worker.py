"""Questions for a worker, which must be able to import them by name."""

import functools


def stack_size(server):
    """Free memory would say little, on a card that others share."""
    from cudamagic.backends.gpu.driver import check, cuda

    return check(cuda.cuCtxGetLimit(cuda.CUlimit.CU_LIMIT_STACK_SIZE))


def use_plain_slots(server):
    """As with a driver that lacks virtual memory management."""
    from cudamagic.backends.gpu.guarded_memory import PlainSlots
    from cudamagic.runtime.process.gpu_context import using

    with using(server, 0) as card:
        card.slots = PlainSlots()


def choose_tier(server, tier):
    """Has the CPU engine start every launch as "warps", or run only "threads"."""
    from cudamagic.backends.cpu.warps import tier as tiers

    tiers._SECONDS_TO_COMPILE = {"warps": 0, "threads": 1e9}[tier]
    tiers.warp_tier.cache_clear()


@functools.cache
def _warp_endings():
    from cudamagic.backends.cpu.runner import Runner

    endings, run = [], Runner._run_warps

    def record(*arguments):
        endings.append((execution := run(*arguments)) is not None)
        return execution

    Runner._run_warps = record
    return endings


def warps_finished(server):
    """Whether warps have run a launch to its end since the last call."""
    endings = _warp_endings()
    finished, endings[:] = any(endings), []
    return finished
