"""Division of whole numbers that rounds otherwise than Python's."""


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def quotient(dividend: int, divisor: int) -> int:
    """As in C, towards zero."""
    magnitude = abs(dividend) // abs(divisor)
    return magnitude if (dividend < 0) == (divisor < 0) else -magnitude


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple
