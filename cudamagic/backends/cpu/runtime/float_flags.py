"""The processor notes each overflow, division by zero and invalid operation, at no cost. This reads its flags."""

import platform

from cudamagic.backends.cpu.runtime.native import Intrinsic, native
from cudamagic.backends.cpu.runtime.records import Block

_EXCEPTIONS = 0b1101 if platform.machine() == "x86_64" else 0b0111
"""`FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW`"""


def _from_libm(name: str) -> Intrinsic:
    lines = f"{{r}}.n = call i32 @{name}(i32 {_EXCEPTIONS})", "{r} = zext i32 {r}.n to i64"
    return Intrinsic(*lines, declaration=f"declare i32 @{name}(i32)")


_test_flags, _clear_flags = _from_libm("fetestexcept"), _from_libm("feclearexcept")


@native
def take_float_flags() -> int:
    """Whether this core has raised one since the last call."""
    if not _test_flags():
        return 0
    _clear_flags()
    return 1


@native
def note_float_flags(block: Block) -> None:
    """Comes after a block has had a turn."""
    launch = block.launch
    if take_float_flags() and (not launch.flagged_block or block.index < launch.flagged_block - 1):
        launch.flagged_block = block.index + 1
