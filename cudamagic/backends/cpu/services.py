"""What kernels ask of Python: printing, the heap, the device runtime, a pause, and emptying the trace."""

import collections
import ctypes
import threading
from collections.abc import Callable, Sequence

from cudamagic.backends.cpu.codegen.layout import Site
from cudamagic.backends.cpu.device_runtime import Caller, DeviceRuntime
from cudamagic.backends.cpu.global_memory import Memory
from cudamagic.backends.cpu.printing import Format, read_format
from cudamagic.backends.cpu.runtime import access, native, records
from cudamagic.backends.cpu.runtime.records import Block

_SERVICE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64, ctypes.c_uint64, ctypes.c_uint64)
_HELD_PRINTS = 10_000


Locate = Callable[[int], tuple[int, int]]
"""The host address behind one thread's pointer, and how many bytes of its array lie from there on."""


def locator(block: Block, thread: int) -> Locate:
    span, address = native.entry_point(access.readable), ctypes.addressof(block)

    def locate(pointer: int) -> tuple[int, int]:
        nbytes = span(address, thread, pointer)
        return block.found_host, nbytes

    return locate


def reader(block: Block, thread: int) -> Callable[[int, int], bytes]:
    """Reads memory as one thread of a block sees it."""
    locate = locator(block, thread)

    def read(pointer: int, most: int) -> bytes:
        address, nbytes = locate(pointer)
        return ctypes.string_at(address, min(nbytes, most)) if nbytes else b""

    return read


class Services:
    def __init__(self, memory: Memory, printed: Callable[[str], None] | None, most_printed: int) -> None:
        self._room = most_printed
        self.printed = printed
        self.flush_trace: Callable[[], None] = lambda: None
        self.on_first_request: Callable[[], None] = lambda: None
        self.paused: Callable[[Locate], None] = lambda locate: None
        self.runtime: DeviceRuntime | None = None
        self.sites: Sequence[Site] = ()  # of the code that is running
        self._arguments: list[int] = []  # of the next call to the runtime, which is made on one core
        self._flushing = threading.Lock()
        self.failure: BaseException | None = None
        self._memory = memory
        self._prints: collections.deque[tuple[int, str]] = collections.deque()
        self._calls: collections.Counter[tuple[int, int]] = collections.Counter()  # to print, by block and thread
        self._calls_before = self._calls.copy()
        self._formats: dict[int, Format] = {}
        self._blocks: dict[int, Block] = {}  # by address
        self._locators: dict[tuple[int, int], Locate] = {}  # by block and thread
        self._owner = threading.get_ident()
        self._callback = _SERVICE(self._serve)
        self.address = ctypes.cast(self._callback, ctypes.c_void_p).value or 0

    def flush(self) -> None:
        """Hands over what was printed, block by block."""
        with self._flushing:
            prints = [self._prints.popleft() for _ in range(len(self._prints))] if self._prints else ()
            if prints and self.printed:
                self.printed("".join(text for _, text in sorted(prints, key=lambda each: each[0])))

    @property
    def has_printed(self) -> bool:
        return bool(self._calls or self._calls_before)

    def rewind(self) -> None:
        """The launch is run again. What a thread has printed is not printed twice."""
        self._calls_before |= self._calls
        self._calls.clear()
        self._formats.clear()

    def _serve(self, request: int, address: int, first: int, second: int) -> int:
        block = self._blocks.get(address) or self._blocks.setdefault(address, Block.from_address(address))
        try:
            if request == records.PAUSE:
                if self._prints:
                    self.flush()
                caller = address, block.calling_thread
                self.paused(self._locators.get(caller) or self._locators.setdefault(caller, locator(block, caller[1])))
                return 1
            if request == records.PRINT:
                return self._print(block, first, second)
            if request == records.ALLOCATE:
                return self._memory.malloc(first)
            if request == records.RELEASE:
                return self._memory.free(first)
            if request == records.ARGUMENTS:
                self._arguments += first, second
                return 0
            if request == records.CALL_RUNTIME:
                return self._call_runtime(block, self.sites[first], second)
            self.flush_trace()
        except BaseException as failure:  # noqa: BLE001  (it cannot cross native code, and is raised after it)
            self.failure = failure
            records.Launch.from_address(block.launch).stop = 1  # type: ignore[arg-type]
        return 0

    def _call_runtime(self, block: Block, site: Site, count: int) -> int:
        assert self.runtime
        words, self._arguments = self._arguments[:count], []
        caller = Caller(block.index, block.calling_thread, site.span or self.sites[block.calling_site].span)
        return self.runtime.answer(site.source.modifiers[0], words, caller)

    def _print(self, block: Block, text: int, arguments: int) -> int:
        read = reader(block, block.calling_thread)
        found = self._formats.get(text)
        if found is None:
            if not text:
                return -1
            self.on_first_request()
            found = read_format(text, read)
            array = self._memory.arrays.get(text >> records.NUMBER_SHIFT)
            if array and array.name.startswith("$str"):  # a literal, which cannot change
                self._formats[text] = found
        caller = block.index, block.calling_thread
        self._calls[caller] += 1
        if self._calls[caller] <= self._calls_before[caller]:
            return found.count
        line = found.fill(arguments, read)
        self._prints.append((block.index, line))
        self._room -= len(line) or 1
        if self._room < 0:
            records.Launch.from_address(block.launch).is_muted = 1  # type: ignore[arg-type]
        if len(self._prints) > _HELD_PRINTS and threading.get_ident() == self._owner:
            self.flush()
        return found.count
