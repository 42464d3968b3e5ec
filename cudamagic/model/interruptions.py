"""The two ways in which a cell's work is cut short, whichever layer was doing it."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from cudamagic.diagnostics import Diagnostic, Finding, Span, rule

INTERRUPTED = "interrupted"
_LONG_SECONDS = 60
_BEARABLE_SECONDS = 10


class Pace(NamedTuple):
    """How far a long launch on the CPU engine has come."""

    done: int  # blocks
    total: int
    seconds_left: int  # only a lower bound while no block is done

    @property
    def left(self) -> str:
        for unit, name in ((3600, "h"), (60, "min")):
            if self.seconds_left >= 2 * unit:
                return f"{round(self.seconds_left / unit):,} {name}"
        return f"{self.seconds_left} s"

    @property
    def smaller(self) -> str:
        """A size that is worth waiting for, going by the blocks so far."""
        blocks = int(float(f"{_BEARABLE_SECONDS * (self.total - self.done) / max(self.seconds_left, 1):.1g}"))
        if not (self.done and blocks):
            return "even one block is slow, so give each thread less to do"
        share = f"1/{round(self.total / blocks):,}"
        return f"{share} of the work, such as a grid of {blocks:,} blocks, would take about {_BEARABLE_SECONDS} s"

    @property
    def outlook(self) -> str:
        left = f"{'about' if self.done else 'at least'} {self.left} left"
        return f"{left} ({self.smaller})" if self.seconds_left >= _LONG_SECONDS else left

    @property
    def advice(self) -> str:
        smaller = f"\n{self.smaller}" * (self.seconds_left >= _LONG_SECONDS)
        return (
            f"the CPU engine had run {self.done:,} of {self.total:,} blocks, and needed about {self.left} more: "
            f"make the problem smaller, add --no-sanitize, or use a GPU{smaller}"
        )


@rule(INTERRUPTED)
def interrupted(*, updated: bool = False) -> Iterator[Finding]:
    """The Stop button, or Ctrl+C, ended the cell. NumPy arrays are as they were, and the next cell runs as usual."""
    when = ", but its arrays were first updated in full" if updated else " before it finished"
    yield Finding(f"the cell was stopped{when}")


@rule("timeout")
def timed_out(seconds: float, what: str = "the kernel", span: Span | None = None) -> Iterator[Finding]:
    """The work took longer than `--timeout` allows. Most often a loop never ends, or waits for what never comes.

    Setup:
        ready = np.zeros(1, np.int32)
    Wrong:
        %%cuda_launch --grid 1 --block 1 --timeout 0.3
        __global__ void count(volatile int* ready) { while (*ready >= 0) *ready = (*ready + 1) % 10; }
    Right:
        %%cuda_launch --grid 1 --block 1 --timeout 30
        __global__ void count(volatile int* ready) { while (*ready < 9) *ready = (*ready + 1) % 10; }
    """
    yield Finding(
        f"{what} was still running after {seconds:g} s and was stopped",
        "look for a loop that never ends, or raise --timeout",
        span,
    )


def was_interrupted(diagnostics: Iterable[Diagnostic]) -> bool:
    return any(found.code == INTERRUPTED for found in diagnostics)
