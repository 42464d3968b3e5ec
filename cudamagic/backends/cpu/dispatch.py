"""Runs a launch's blocks: on one core until that has taken a moment, then on all.

A block that waits for another keeps its memory, and more blocks are started beside it, up to as many as the modelled
device would hold at once. If then none of them changes anything, they are deadlocked.
"""

import concurrent.futures
import ctypes
import functools
import os
import threading
import time
from collections.abc import Callable, Iterable

from cudamagic.backends.cpu.block_memory import BlockMemory, Workspace
from cudamagic.backends.cpu.codegen.executable import Executable
from cudamagic.backends.cpu.preparation import Records
from cudamagic.backends.cpu.runtime import blocks, native, scheduler
from cudamagic.backends.cpu.runtime.records import WAITING
from cudamagic.children import CORES

ALONE_SECONDS = 0.001
_ROUNDS_BEFORE_MORE_BLOCKS = 16
_RETRIES = 100
_ALL_BLOCKS = 1 << 62


@functools.cache
def _threads(process: int) -> concurrent.futures.ThreadPoolExecutor:
    """A forked process has none of its parent's threads."""
    return concurrent.futures.ThreadPoolExecutor(4 * CORES + 4, thread_name_prefix="cudamagic-core")


def in_background(work: Callable[[], None]) -> concurrent.futures.Future[None]:
    return _threads(os.getpid()).submit(work)


def _at_once(work: Callable[[list[BlockMemory]], None], shares: Iterable[list[BlockMemory]]) -> None:
    mine, *others = shares
    futures = [in_background(functools.partial(work, share)) for share in others]
    work(mine)
    for future in futures:
        future.result()


class Dispatcher:
    def __init__(self, prepared: Records[Executable], workspace: Workspace, cores: int) -> None:
        self.memories: list[BlockMemory] = []
        self.cores = cores
        self.shared_out = False  # whether blocks ran on several cores, and so in no fixed order
        self.deadlocked: list[BlockMemory] = []
        self._prepared, self._workspace, self._launch = prepared, workspace, prepared.launch
        self._together = self._launch.cluster_size if "cluster" in prepared.program.layout.uses else 1
        self._resident = max(prepared.resident_blocks, self._together)
        self._idle: list[BlockMemory] = []
        self._waiting: list[BlockMemory] = []  # whole clusters, if their blocks work together
        self._run_blocks = native.entry_point(blocks.run_blocks)
        self._advance = native.address(scheduler.advance_block) if prepared.program.threads_wait else 0

    @property
    def finished(self) -> int:
        """How many blocks have run to their end."""
        return sum(each.block.finished for each in self.memories)

    def run(self) -> None:
        while self._has_more():
            if self._together > 1:
                self._start_cluster()
            elif self.cores > 1:
                self._share_out()
            else:
                self._start(_ALL_BLOCKS)
            self._finish_waiting()

    def _has_more(self) -> bool:
        return self._launch.next_block < self._launch.end_block and not self._launch.stop

    def _block_memory(self) -> BlockMemory:
        if self._idle:
            return self._idle.pop()
        self.memories.append(self._workspace.block_memory(self._prepared.needs))
        self.memories[-1].reset(ctypes.addressof(self._launch))
        return self.memories[-1]

    def _start(self, most: int) -> None:
        memory = self._block_memory()
        waits = self._run_blocks(memory.address, self._advance, most) == WAITING
        (self._waiting if waits else self._idle).append(memory)

    def _start_cluster(self) -> None:
        memories = [self._block_memory() for _ in range(self._together)]
        table = (ctypes.c_int64 * len(memories))(*(memory.address for memory in memories))
        for memory in memories:
            memory.cluster = table
            memory.block.update(cluster=ctypes.addressof(table), index=-1, rank=0)
        for memory in memories:
            self._run_blocks(memory.address, self._advance, 1)
        self._waiting += memories

    def _share_out(self) -> None:
        memories = [self._block_memory()]
        finished = threading.Event()

        def work(share: list[BlockMemory]) -> None:
            """A wait is most often for a lock that another core holds, and soon over."""
            (memory,) = share
            retries, blocks_before = 0, 0
            while self._run_blocks(memory.address, self._advance, _ALL_BLOCKS) == WAITING and retries < _RETRIES:
                retries = retries + 1 if memory.block.finished == blocks_before else 0
                blocks_before = memory.block.finished

        def join_in() -> None:
            if not finished.wait(ALONE_SECONDS) and self.cores > 1 and self._has_more():
                self.shared_out = True
                blocks_left = self._launch.end_block - self._launch.next_block
                memories.extend(self._block_memory() for _ in range(max(1, min(self.cores - 1, blocks_left))))
                _at_once(work, ([memory] for memory in memories[1:]))

        others = in_background(join_in)
        work(memories[:1])
        finished.set()
        others.result()
        for memory in memories:
            (self._waiting if memory.block.running else self._idle).append(memory)

    def _finish_waiting(self) -> None:
        rounds, seconds = 0, 0.0
        while self._waiting and not self._launch.stop:
            began = time.perf_counter()
            moved = self._take_turns(at_once=seconds > ALONE_SECONDS)
            seconds = time.perf_counter() - began
            rounds += 1
            if moved and rounds % _ROUNDS_BEFORE_MORE_BLOCKS:
                continue
            space = min(self._resident - len(self._waiting), len(self._waiting)) // self._together
            if space > 0 and self._has_more():
                for _ in range(space):
                    self._start_cluster() if self._together > 1 else self._start(1)
            elif not moved and not self._launch.stop:
                self.deadlocked = [memory for memory in self._waiting if memory.block.running]
                self._launch.stop = 1

    def _take_turns(self, *, at_once: bool) -> bool:
        """Gives each waiting block a turn. Returns whether any of them changed anything."""

        def work(memories: list[BlockMemory]) -> None:
            for memory in memories:
                memory.block.progress = 0
                self._run_blocks(memory.address, self._advance, 0)

        running = [memory for memory in self._waiting if memory.block.running]
        if at_once and min(self.cores, len(running)) > 1 and self._together == 1:
            self.shared_out = True
            _at_once(work, (running[core :: self.cores] for core in range(min(self.cores, len(running)))))
        else:
            work(running)
        groups = [self._waiting[at : at + self._together] for at in range(0, len(self._waiting), self._together)]
        self._waiting = []
        for group in groups:
            (self._waiting if any(memory.block.running for memory in group) else self._idle).extend(group)
        return not running or any(memory.block.progress for memory in running)
