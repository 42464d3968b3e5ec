"""What a launch needs to know of a kernel's native code, whether that runs single threads or whole warps."""

import ctypes

from cudamagic.backends.cpu.codegen.layout import Layout
from cudamagic.backends.cpu.runtime.records import Wait


class Executable:
    layout: Layout
    waits: "ctypes.Array[Wait]"  # by site, as is the next
    site_flags: "ctypes.Array[ctypes.c_int64]"
    stack_bytes: int  # of one thread
    loops: bool  # whether a thread might run for ever
    threads_wait = False  # in the scheduler
    waits_on_memory = False
    warp_by_warp = False  # see runtime/scheduler.py
    seconds = 0.0  # that it has run for, in all
