"""A process that compiles. Calls come pickled on its standard input, and it ends when that does."""

import os
import pickle
import sys
import threading
from collections.abc import Callable
from typing import BinaryIO

from cudamagic.compiler import fast_compile  # noqa: F401 - loaded while the notebook is still idle
from cudamagic.compiler.nvrtc import library
from cudamagic.compiler.precompiled import drop_idle_headers

_STACK_BYTES = 128 << 20  # address space; the front end recurses for each bracket and each `else if`


def main() -> None:
    replies = open(os.dup(1), "wb")  # noqa: SIM115
    os.dup2(2, 1)  # some options make NVRTC print
    threading.stack_size(_STACK_BYTES)
    library()
    try:
        while True:
            threading.Thread(target=_answer, args=(replies, *pickle.load(sys.stdin.buffer)), daemon=True).start()
    except (EOFError, pickle.UnpicklingError):
        os._exit(0)  # without NVRTC's exit handlers, since a thread may still be inside it


def _answer(replies: BinaryIO, folder: str, work: Callable[[], object]) -> None:
    try:
        os.chdir(folder if os.path.isdir(folder) else os.sep)  # NVRTC looks there for headers
        reply = pickle.dumps(work())
        drop_idle_headers()
    except Exception as error:  # noqa: BLE001 - the notebook raises it
        reply = pickle.dumps(error)
    replies.write(reply)
    replies.flush()


if __name__ == "__main__":
    main()
