"""Makes the replays that a cell's flags ask for."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from cudamagic.backends.cpu.instrumentation import profiling
from cudamagic.backends.cpu.instrumentation.ownership import Readers, Writers
from cudamagic.backends.cpu.instrumentation.recorders import Replay
from cudamagic.backends.cpu.instrumentation.thread_trace import trace
from cudamagic.model.build import Build
from cudamagic.model.launch import Configuration
from cudamagic.model.observations import Observations, Profiling
from cudamagic.model.traces import ThreadChoice, Trace


def observe(
    replay: Replay,
    build: Build,
    configuration: Configuration,
    threads: Sequence[ThreadChoice],
    *,
    profile: Profiling,
    map: bool,
) -> Observations:
    writers = Writers()
    is_mapped = map and not replay(writers, None).stopped
    return Observations(
        profiling.profile(replay, build, configuration, with_branches=profile != "totals") if profile else None,
        writers.owners() if is_mapped else (),
        tuple(_traces(replay, build, configuration, threads, map=map)),
    )


def _traces(
    replay: Replay, build: Build, configuration: Configuration, threads: Sequence[ThreadChoice], *, map: bool
) -> Iterator[Trace]:
    chosen = dict.fromkeys(each.within(configuration.grid, configuration.block) for each in threads)
    for block, thread in filter(None, chosen):
        if found := trace(replay, build, configuration, block, thread):
            readers = Readers(block, thread)
            if map:
                replay(readers, [block])
            yield replace(found, footprints=readers.footprints)
