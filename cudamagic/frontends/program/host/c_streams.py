"""The program's `stdin` and `stdout`, as the C library buffers them."""

import ctypes

_libc = ctypes.CDLL(None)
_stdin, _stdout = (ctypes.c_void_p.in_dll(_libc, name) for name in ("stdin", "stdout"))


def write(data: bytes) -> None:
    _libc.fwrite(data, ctypes.c_size_t(1), ctypes.c_size_t(len(data)), _stdout)


def flush_unless_busy() -> None:
    """Sends on a line without its end, such as a prompt, unless a thread of the program is printing."""
    if _libc.ftrylockfile(_stdout) == 0:
        _libc.fflush_unlocked(_stdout)
        _libc.funlockfile(_stdout)


def flush_without_lock() -> None:
    """For the end of the program, when a thread that has crashed may hold the lock."""
    _libc.fflush_unlocked(_stdout)


def input_has_ended() -> bool:
    return bool(_libc.feof_unlocked(_stdin))


def input_is_locked() -> bool:
    if _libc.ftrylockfile(_stdin) != 0:
        return True
    _libc.funlockfile(_stdin)
    return False
