"""`cudaMemset` with a value that was meant for whole elements."""

import re
import struct
from collections.abc import Iterator

from cudamagic.cell.runtime_calls import CallText
from cudamagic.diagnostics import Finding, rule
from cudamagic.runtime.allocations import Allocation

_FLOAT_LITERAL = re.compile(r"[-+]?(\d+\.\d*|\.\d+|\d+(?=e))(e[-+]?\d+)?f?", re.IGNORECASE)
_WIDE_TYPE = re.compile(
    r"sizeof\s*\(\s*(?:unsigned\s+)?(float|double|int|unsigned|long|short|size_t|u?int(?!8)\d+_t)\b"
)
_LAYOUTS = {"float": "f", "double": "d", "short": "h", "long": "q", "size_t": "q"}
_PATTERNS = (0, 0x3F, 0x7F, 0x80, 0xFF)  # the usual ways to get a very large or a very small number


@rule("memset-not-a-byte", "warning")
def value_is_a_byte(text: CallText, position: int, value: int, allocation: Allocation) -> Iterator[Finding]:
    """`cudaMemset` repeats one byte. It cannot set an `int` to 1, or a `float` to anything that is useful but 0.

    The values 0 and -1 mean what they seem to. To repeat another byte on purpose, write it in hexadecimal.

    Setup:
        x = np.zeros(32, np.int32)
    Wrong:
        %%cuda_launch
        cudaMemset(x, 1, x.nbytes);
    Right:
        %%cuda_launch
        __global__ void fill(int* x, int value) { x[threadIdx.x] = value; }
        fill<<<1, 32>>>(x, 1);
    """
    written, byte = text.argument(position), value & 0xFF
    layout = _layout(text, allocation)
    count = text.argument(position + 1).text
    if position == 1 and (count == "0" or value == allocation.nbytes > 255):
        order = f"{text.argument(0).text}, {count}, {written.text}"
        problem = f"{text.name} is given {written.text or value} as the value to set, and {count} as the bytes to set"
        yield Finding(problem, f"the value comes first: write {order}", written.span or text.span)
        return
    if _FLOAT_LITERAL.fullmatch(written.text):
        is_meant = float(written.text.rstrip("fF")) == 0
    elif -128 <= value <= 255:
        is_meant = not layout or byte in _PATTERNS or bool(re.search(r"0[xX]|'", written.text))
        is_meant &= not (value == -1 and layout in ("f", "d") and written.text == "-1")
    else:
        is_meant = value % 2**32 == byte * 0x01010101 or value == byte * 0x0101
    if is_meant:
        return
    name = allocation.name or text.argument(0).text or "the array"
    result = f"every byte of {name} becomes {byte:#04x}"
    if layout:
        (element,) = struct.unpack(layout, bytes([byte]) * struct.calcsize(layout))
        result += f", and every element {element:{'.3g' if isinstance(element, float) else ','}}"
    yield Finding(
        f"{text.name} repeats one byte, so it cannot set elements to {written.text or value}: {result}",
        f"set the elements in a kernel, as in if (i < n) x[i] = {written.text or value}; or copy them from the host",
        written.span or text.span,
    )


def _layout(text: CallText, allocation: Allocation) -> str:
    """The `struct` code of an element that is known to be a number of several bytes; else empty."""
    if allocation.array and allocation.array.dtype.char in "hHiIlLqQefd":
        return allocation.array.dtype.char
    counts = " ".join(each.text for each in text.arguments[2:])
    if wide := _WIDE_TYPE.search(f"{counts} {allocation.size_text}"):
        return _LAYOUTS.get(wide[1], "q" if "64" in wide[1] else "h" if "16" in wide[1] else "i")
    return ""
