"""What a GPU worker keeps from one job to the next."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager

from cudamagic.backends.gpu.child_launch_log import MOST_PENDING
from cudamagic.backends.gpu.device_query import survey
from cudamagic.backends.gpu.driver import DriverError, check, cuda, pinned_bytes, primary_context
from cudamagic.backends.gpu.engine import GpuEngine
from cudamagic.backends.gpu.guarded_memory import slots_for
from cudamagic.backends.gpu.guards import Guards
from cudamagic.backends.gpu.ipc import Mappings
from cudamagic.backends.gpu.monitor import Monitor
from cudamagic.backends.gpu.printf_buffer import PRINTF_BUFFER_BYTES
from cudamagic.backends.gpu.stopwatch import GatedStopwatch, Stopwatch
from cudamagic.compiler.targets import choose_target
from cudamagic.devices.device import Device
from cudamagic.diagnostics import CudaMagicError
from cudamagic.runtime.process import copying
from cudamagic.runtime.process.arena import Arena
from cudamagic.runtime.process.failures import FREE_GPU_MEMORY, driver_error
from cudamagic.runtime.process.messages import Survey, Trouble
from cudamagic.runtime.process.server import Server

_MAY_PASS = ("OUT_OF_MEMORY", "DEVICE_UNAVAILABLE", "SYSTEM_NOT_READY")
_LANDING_BYTES = 64 << 10
_STACK = cuda.CUlimit.CU_LIMIT_STACK_SIZE
_PENDING_LAUNCHES = cuda.CUlimit.CU_LIMIT_DEV_RUNTIME_PENDING_LAUNCH_COUNT


class Card:
    def __init__(self, ordinal: int) -> None:
        self.context = primary_context(ordinal)
        check(cuda.cuCtxSetCurrent(self.context))
        check(cuda.cuCtxSetLimit(cuda.CUlimit.CU_LIMIT_PRINTF_FIFO_SIZE, PRINTF_BUFFER_BYTES))
        self._usual_stack = _stack_size()
        self.stream = int(check(cuda.cuStreamCreate(cuda.CUstream_flags.CU_STREAM_NON_BLOCKING)))
        self.slots = slots_for(ordinal)
        self.guards = Guards(self.stream)
        self.monitor = Monitor()
        self.mappings = Mappings()  # of the notebook's device arrays
        self.landing = pinned_bytes(_LANDING_BYTES)  # see `Playback`
        self.idle_engines: dict[object, GpuEngine] = {}  # oldest first
        try:
            self.stopwatch: Stopwatch = GatedStopwatch(self.stream)
        except DriverError:  # the driver's assembler is missing or switched off
            self.stopwatch = Stopwatch(self.stream)

    def grow_stack(self, nbytes: int) -> None:
        """A launch that needs more does this by itself, but within its timing."""
        if nbytes > self._usual_stack and nbytes > _stack_size():
            check(cuda.cuCtxSetLimit(_STACK, nbytes))

    def allow_children(self) -> None:
        """Makes room for more launches from kernels than the default of 2,048. That takes memory, so not at first."""
        if int(check(cuda.cuCtxGetLimit(_PENDING_LAUNCHES))) < MOST_PENDING:
            check(cuda.cuCtxSetLimit(_PENDING_LAUNCHES, MOST_PENDING))

    def shrink_stack(self) -> None:
        """The driver keeps the largest that a launch has needed, for every thread that the card can hold."""
        if _stack_size() > self._usual_stack:
            check(cuda.cuCtxSetLimit(_STACK, self._usual_stack))


def _stack_size() -> int:
    return int(check(cuda.cuCtxGetLimit(_STACK)))


_card = functools.cache(Card)


def start(server: Server) -> Survey:
    """Describe the cards, and make the context of the first that works. A later call tries again what failed."""
    try:
        cards = survey()
    except DriverError as error:
        reason = f"the NVIDIA driver did not start: {error}"
        return Survey((), {0: Trouble(reason, "see what nvidia-smi says", may_pass=error.name in _MAY_PASS)})
    except RuntimeError as error:  # how cuda.bindings reports a library or a function that is missing
        return Survey((), {0: Trouble(f"the NVIDIA driver could not be loaded: {error}", "install a current driver")})
    troubles: dict[int | None, Trouble] = {}
    for ordinal, card in enumerate(cards):
        if trouble := _trouble_with(card, make_context=len(troubles) == ordinal):
            troubles[ordinal] = trouble
    server.pin = _pinned
    if len(troubles) < len(cards):
        server.follow_arena()
    return Survey(cards, troubles)


@contextmanager
def using(server: Server, ordinal: int) -> Iterator[Card]:
    """The card, with its context current. A driver's error may have ruined that, so it spends the worker."""
    try:
        card = _card(ordinal)
        check(cuda.cuCtxSetCurrent(card.context))
        yield card
        if not server.spent:
            card.shrink_stack()
    except DriverError as error:
        server.spent = True
        raise CudaMagicError(driver_error("preparing or running the kernels", str(error))) from error


def _trouble_with(card: Device, *, make_context: bool) -> Trouble | None:
    try:
        choose_target(card)
        if make_context:
            _card(card.ordinal)
    except CudaMagicError as error:
        return Trouble(error.diagnostics[0].message, error.diagnostics[0].help)
    except DriverError as error:
        remedy = "see with nvidia-smi what else is using it, and whether its compute mode admits only one process"
        if error.name == "OUT_OF_MEMORY":
            remedy = f"{FREE_GPU_MEMORY}, and run the cell again"
        return Trouble(f"{card.name} could not be opened: {error}", remedy, may_pass=True)
    return None


@contextmanager
def _pinned(arena: Arena) -> Iterator[None]:
    """Let the card reach the arena directly. Where the system refuses, copies still work, more slowly."""
    address = arena.address
    copying.touch(arena.bytes)  # the driver would do so with one thread, a page at a time
    (refused,) = cuda.cuMemHostRegister(address, arena.bytes.size, cuda.CU_MEMHOSTREGISTER_PORTABLE)
    yield
    if not refused:
        cuda.cuMemHostUnregister(address)
