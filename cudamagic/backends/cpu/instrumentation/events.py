"""The rows of a trace, and the NumPy idioms for grouping them."""

from typing import Any

import numpy as np

Column = np.ndarray[Any, Any]
Events = np.ndarray[Any, Any]

EVENT = np.dtype([(name, "i8") for name in ("site", "block", "thread", "allocation", "value", "caller")])
"""One thread's access or branch. `value` is an offset into the allocation, or whether the branch was taken.

`caller` is the site in the user's code that called the header which holds `site`, if a header does.
"""


def starts(*columns: Column) -> Column:
    """Marks the rows that differ from the row before in any column."""
    marks = np.ones(len(columns[0]), bool)
    marks[1:] = np.logical_or.reduce([column[1:] != column[:-1] for column in columns])
    return marks


def groups(*columns: Column) -> tuple[Column, Column]:
    """Numbers the distinct rows. Returns each row's number, and each number's first row."""
    order = np.lexsort(columns[::-1])
    marks = starts(*(column[order] for column in columns))
    numbers = np.empty(len(order), np.int64)
    numbers[order] = np.cumsum(marks) - 1
    return numbers, order[marks]


def distinct(group: Column, *columns: Column) -> Column:
    """For each group number, how many distinct rows it has."""
    _, first = groups(group, *columns)
    return np.bincount(group[first])
