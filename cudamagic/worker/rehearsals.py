"""The limits of a run on the CPU engine of what is meant for a GPU, and the words for what it covered.

A cell rehearses its whole job, and a program each launch as it comes.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from cudamagic.diagnostics import Diagnostic, errors

SECONDS = 2.0
MAX_BYTES = 1 << 30
_NOT_THE_KERNELS_FAULT = {"timeout", "worker-failed", "out-of-memory", "driver-error", "unsupported-instruction"}


@dataclass
class Coverage:
    budget: float
    blocks: int = 0
    blocks_run: int = 0
    obstacle: str = ""  # why blocks were left out, if not for want of time

    def admits(self, nbytes: int) -> bool:
        """Whether so much memory can be copied."""
        if nbytes > MAX_BYTES:
            self.obstacle = f"it copies at most {MAX_BYTES >> 30} GiB"
        return nbytes <= MAX_BYTES

    def trusts(self, diagnostics: Iterable[Diagnostic]) -> bool:
        """Whether these are about the kernels, and not about what the CPU engine could not do."""
        for failure in errors(diagnostics):
            if failure.code in _NOT_THE_KERNELS_FAULT:
                self.obstacle = failure.message
                return False
        return True

    def sentence(self, sanitized: str, *, profile: bool, map: bool) -> str:
        """`sanitized` is what the sanitizer looked for, if it was on."""
        purpose = " and ".join(filter(None, (sanitized, "--profile" * profile, "--map" * map)))
        limit = f"as {self.obstacle}" if self.obstacle else f"all that fit its budget of {self.budget:g} s"
        part = f"{self.blocks_run:,} of {self.blocks:,} blocks, {limit}"
        return f"For {purpose}, the CPU engine ran {'every block' if self.blocks_run >= self.blocks else part}."
