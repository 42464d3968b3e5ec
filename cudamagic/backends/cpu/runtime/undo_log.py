"""Copies each page of global memory just before a launch first writes it, so that the launch can be run again.

A page's stamp is the launch's first once the page is copied, and one less while some core is copying it. It is one
more for a page of zeros, as a fresh result is, which needs no copy.
`backends/cpu/rollback.py` lays out the stamps and the copies, and puts the pages back.
"""

from cudamagic.backends.cpu.runtime.intrinsics import cast, copy_bytes, fetch_max, same_bytes
from cudamagic.backends.cpu.runtime.native import Table, native
from cudamagic.backends.cpu.runtime.records import Allocation, Block

PAGE_SHIFT = 12
PAGE_BYTES = 1 << PAGE_SHIFT


@native
def save_page(block: Block, allocation: Allocation, host: int) -> None:
    saved = block.launch.first_stamp
    stamp = allocation.page_stamps + 8 * (host >> PAGE_SHIFT)
    seen = fetch_max(stamp, saved - 1)
    if seen < saved - 1:
        page = host & -PAGE_BYTES
        start = page if page > allocation.saved_start else allocation.saved_start
        end = page + PAGE_BYTES if page + PAGE_BYTES < allocation.saved_end else allocation.saved_end
        words: Table[int] = cast(start)
        if end - start == PAGE_BYTES and not words[0] and same_bytes(start, start + 8, PAGE_BYTES - 8):
            fetch_max(stamp, saved + 1)
            return
        copy_bytes(start + allocation.copy_offset, start, end - start)
        fetch_max(stamp, saved)
        return
    while seen < saved:
        seen = fetch_max(stamp, 0)
