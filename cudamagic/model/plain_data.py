"""A Report's public attributes as dicts, lists, text and numbers, which any JSON reader takes."""

import math
from collections.abc import Mapping, Sequence, Set
from typing import Any

import numpy as np

PUBLIC = {  # by the name of a class
    "Report": "ok diagnostics launches printed device checked profiles owners bench tuning traces why",
    "Diagnostic": "code severity message help line column file",
    "LaunchReport": "kernel grid block shared ran occupancy seconds",
    "Device": "name capability is_gpu",
    "Occupancy": "blocks_per_sm fraction limited_by",
    "Benchmark": "timing nbytes bandwidth peer_timing speedup",
    "Timing": "median low high runs",
    "Trial": "values ok error ran largest_error seconds timing registers shared occupancy device "
    "totals peer_timing problem",
    "Profile": "kernel blocks blocks_counted cut_short lines totals",
    "Totals": "global_bytes shared_bytes flops intensity",
    "LineCounts": "line file global_requests sectors ideal_sectors shared_requests bank_conflicts branches "
    "divergent_branches",
    "Trace": "kernel block thread steps note",
    "TraceStep": "line file function values reads writes condition lanes",
    "Access": "element array index value",
    "Why": "array index value kernel block thread line inputs note",
    "Owners": "launch array blocks",
}


def plain(value: Any) -> Any:
    """JSON has no NaN or infinity, so those become text, as does a value of the user's that is no plain data."""
    if type(value).__module__.startswith("cudamagic.") and (names := PUBLIC.get(type(value).__name__)):
        return {name: plain(getattr(value, name)) for name in names.split()}
    if isinstance(value, np.ndarray | np.generic):
        listed = value.tolist()
        return float(listed) if isinstance(listed, np.floating) else plain(listed)  # a long double stays NumPy's
    if isinstance(value, Mapping):
        return {str(key): plain(each) for key, each in value.items()}
    if value is None or isinstance(value, int | str) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, Sequence | Set) and not isinstance(value, bytes):
        return [plain(each) for each in value]
    return str(value)
