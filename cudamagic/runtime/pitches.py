"""Memory from `cudaMallocPitch` whose rows are taken to be a width apart in one place, and a pitch apart in another."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from cudamagic.diagnostics import Diagnostic, Finding, labelled, rule
from cudamagic.runtime.allocations import Allocation
from cudamagic.runtime.ordering.operations import KernelRun, Memory, Operation

_TIMES_NOTED = 2  # for each line and allocation
_WIDEST_ACCESS = 16  # a vector at the end of a row may reach so far into the padding


@dataclass
class _Pitched:
    allocation: Allocation
    pitch_name: str
    width: int  # in bytes
    height: int
    users: list[Operation] = field(default_factory=list)
    times: Counter[object] = field(default_factory=Counter)

    @property
    def pitch(self) -> int:
        return self.allocation.nbytes // self.height


class Pitches:
    def __init__(self) -> None:
        self._pitched: dict[Memory, _Pitched] = {}

    def allocated(self, allocation: Allocation, pitch_argument: str, width: int, height: int) -> None:
        if height > 1 and width * height < allocation.nbytes:
            name = pitch_argument.removeprefix("&").strip() if pitch_argument.startswith("&") else "pitch"
            self._pitched[allocation] = _Pitched(allocation, name, width, height)

    def issued(self, operation: Operation) -> None:
        for memory in self._pitched.keys() & operation.may_write.keys() if self._pitched else ():
            pitched = self._pitched[memory]
            pitched.times[operation.span] += 1
            if pitched.times[operation.span] <= _TIMES_NOTED:
                pitched.users.append(operation)

    def findings(self) -> list[Diagnostic]:
        found = []
        for pitched in self._pitched.values():
            by_step = {_row_step(each, pitched): each for each in reversed(pitched.users)}
            if pitched.width in by_step and pitched.pitch in by_step:
                found += width_for_pitch(pitched, by_step[pitched.width], by_step[pitched.pitch])
        return found


def _row_step(operation: Operation, pitched: _Pitched) -> int | None:
    """The bytes from one row to the next, as `operation` takes them; None if it does not tell."""
    used, width, pitch = operation.bytes_of(pitched.allocation), pitched.width, pitched.pitch
    if not used:
        return None
    end, packed = int(used.ends[-1]), width * pitched.height
    reach = used.ends - used.starts // pitch * pitch
    if reach.max() < min(width + _WIDEST_ACCESS, pitch):
        return pitch if end > pitch else None
    # A stencil may leave out the last rows.
    return width if packed - min(4 * width, packed // 2) < end <= packed and (end % pitch or end == packed) else None


@rule("width-for-pitch", "warning")
def width_for_pitch(pitched: _Pitched, wrong: Operation, right: Operation) -> Iterator[Finding]:
    """`cudaMallocPitch` pads each row, so rows start a pitch apart. Code that steps by the width lands in the padding.

    The pitch is in bytes. Code that takes the rows to be packed everywhere agrees with itself, and gets no warning.

    Wrong:
        %%cuda_launch
        __global__ void brighten(float* image, int stride) { image[blockIdx.x * stride + threadIdx.x] += 1; }
        float* image; size_t pitch;
        cudaMallocPitch(&image, &pitch, 50 * sizeof(float), 20);
        cudaMemset2D(image, pitch, 0, 50 * sizeof(float), 20);
        brighten<<<20, 50>>>(image, 50);
    Right:
        %%cuda_launch
        __global__ void brighten(float* image, int stride) { image[blockIdx.x * stride + threadIdx.x] += 1; }
        float* image; size_t pitch;
        cudaMallocPitch(&image, &pitch, 50 * sizeof(float), 20);
        cudaMemset2D(image, pitch, 0, 50 * sizeof(float), 20);
        brighten<<<20, 50>>>(image, pitch / sizeof(float));
    """
    array, pitch = pitched.allocation, pitched.pitch_name
    help = f"use {'cudaMemset2D' if 'set' in wrong.name else 'cudaMemcpy2D'}, with {pitch} as the pitch of {array}"
    if isinstance(wrong, KernelRun):
        pointer = next(wrong.facts.pointers[at] for at, (memory, _) in wrong.pointers.items() if memory is array)
        element = pointer.target.name if pointer.target else "char"
        help = f"step from row to row by {pitch} / sizeof({element}) elements, and not by the width"
    yield Finding(
        f"{wrong.name} takes the rows of {array} to be {pitched.width:,} bytes apart, which is their width, "
        f"but cudaMallocPitch put them {pitched.pitch:,} bytes apart",
        help,
        wrong.span,
        labelled(right.span, "this steps by the pitch"),
    )
