"""Whether host memory can really be written. A tensor claims that it can, even over a file that is mapped read-only."""

import re
import sys
from pathlib import Path

_READ_ONLY_MAPPING = re.compile(rb"^([0-9a-f]+)-([0-9a-f]+) .-", re.MULTILINE)


def any_read_only(start: int, end: int) -> bool:
    """Whether a page between the two addresses is protected from writes. Only on Linux do kernels run, and write."""
    if sys.platform != "linux":
        return False
    mappings = _READ_ONLY_MAPPING.findall(Path("/proc/self/maps").read_bytes())
    return any(int(low, 16) < end and start < int(high, 16) for low, high in mappings)
