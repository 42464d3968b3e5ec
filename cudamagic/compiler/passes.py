"""The two compiles of a unit, side by side: an optimised one, and one with `-G`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from cudamagic.compiler.nvrtc import Output
from cudamagic.compiler.shared_debug_info import with_witnesses
from cudamagic.compiler.signatures import Description
from cudamagic.compiler.targets import Target
from cudamagic.compiler.unit import Unit
from cudamagic.compiler.waiting import result, side_by_side


@dataclass(frozen=True)
class Passes:
    optimised: Output
    debug: Output
    description: Description | None  # None if the `-G` compile failed


def compile_both(unit: Unit, target: Target, names: Sequence[str]) -> Passes:
    architecture = target.architecture

    def debug() -> tuple[Output, Description | None]:
        mode = _debug_mode(target)
        headers = {path: with_witnesses(text) for path, text in unit.headers.items()}
        witnessed = replace(unit, text=with_witnesses(unit.text), headers=headers)
        output = compiles.run(witnessed, mode, names)
        if not output.ok and witnessed != unit and optimising.result().ok:
            output = compiles.run(unit, mode, names)
        return output, Description(output.ptx) if output.ok else None

    with side_by_side() as (compiles, threads):
        optimising = threads.submit(compiles.run, unit, [f"-arch=sm_{architecture}", "-lineinfo", "-Xptxas=-v"], names)
        debugging = threads.submit(debug)
        return Passes(result(optimising), *result(debugging))


def compile_debug(unit: Unit, target: Target) -> Output:
    with side_by_side() as (compiles, threads):
        return result(threads.submit(compiles.run, unit, _debug_mode(target), ()))


def _debug_mode(target: Target) -> list[str]:
    return [f"-arch=compute_{target.architecture}", "-G"]
