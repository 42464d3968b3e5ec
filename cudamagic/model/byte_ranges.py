"""Sets of bytes of one array."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray


@dataclass(frozen=True, eq=False)
class ByteRanges:
    """Half-open ranges of offsets, in order, with a gap between each and the next."""

    starts: NDArray[np.int64]
    ends: NDArray[np.int64]

    @classmethod
    def of(cls, offsets: Sequence[ArrayLike], widths: Sequence[ArrayLike]) -> Self:
        """Each width is that of the pieces which start at the matching array of offsets."""
        groups = [np.ravel(each).astype(np.int64) for each in offsets]
        if not any(map(len, groups)):
            return cls(np.zeros(0, np.int64), np.zeros(0, np.int64))
        starts = np.sort(np.concatenate(groups))
        ends = np.sort(np.concatenate([np.add(each, width) for each, width in zip(groups, widths, strict=True)]))
        gaps = starts[1:] > ends[:-1]
        return cls(starts[np.append(True, gaps)], ends[np.append(gaps, True)])

    @classmethod
    def union(cls, parts: Sequence["ByteRanges"]) -> Self:
        return cls.of([each.starts for each in parts], [each.ends - each.starts for each in parts])

    def __bool__(self) -> bool:
        return bool(len(self.starts))

    def covers(self, nbytes: int) -> bool:
        """Whether it has all of an array of that size."""
        return bool(self and self.starts[0] <= 0 and self.ends[0] >= nbytes)

    def first_in_common(self, other: "ByteRanges") -> int | None:
        if not (self and other):
            return None
        following = np.minimum(np.searchsorted(other.ends, self.starts, "right"), len(other.ends) - 1)
        starts = np.maximum(self.starts, other.starts[following])
        common = starts[starts < np.minimum(self.ends, other.ends[following])]
        return int(common[0]) if len(common) else None
