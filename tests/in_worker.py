"""Questions for a worker, which must be able to import them by name."""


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
