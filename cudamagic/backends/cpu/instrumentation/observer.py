"""Makes the replays that a cell's flags ask for."""

from collections.abc import Sequence

from cudamagic.backends.cpu.instrumentation import profiling
from cudamagic.backends.cpu.instrumentation.ownership import Writers
from cudamagic.backends.cpu.instrumentation.recorders import Replay
from cudamagic.model.build import Build
from cudamagic.model.launch import Configuration
from cudamagic.model.observations import Observations
from cudamagic.model.traces import ThreadChoice


def observe(
    replay: Replay,
    build: Build,
    configuration: Configuration,
    threads: Sequence[ThreadChoice],
    *,
    profile: bool,
    map: bool,
) -> Observations:
    writers = Writers()
    is_mapped = map and not replay(writers, None).stopped
    return Observations(
        profiling.profile(replay, configuration) if profile else None, writers.owners() if is_mapped else ()
    )
