"""Bounded caches. Whatever goes wrong with one costs a recompile, and nothing else."""

import contextlib
import hashlib
import os
import tempfile
import threading
from collections import OrderedDict
from pathlib import Path
from typing import Generic, TypeVar

import platformdirs

T = TypeVar("T")

_CHECKSUM_BYTES = 32


def digest(*parts: object) -> str:
    """A key for strings, bytes, numbers, and tuples, lists and dicts of them."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def our_files(*patterns: str) -> str:
    """A key for the files of this package that shape an entry, so that an upgrade does not meet old ones."""
    package = Path(__file__).parents[1]
    return digest([file.read_bytes() for file in sorted(file for each in patterns for file in package.glob(each))])


def _cache_folder() -> Path:
    try:
        return Path(os.environ.get("CUDAMAGIC_CACHE_DIR") or platformdirs.user_cache_dir("cudamagic")).expanduser()
    except RuntimeError as error:  # a container's user may have no home
        raise FileNotFoundError(str(error)) from error


class MemoryCache(Generic[T]):
    """Keeps the values that were used last. Safe from several threads."""

    def __init__(self, max_entries: int, max_bytes: int = 0) -> None:
        self._max_entries = max_entries
        self._max_bytes = max_bytes
        self._entries: OrderedDict[str, tuple[T, int]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: str) -> T | None:
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def put(self, key: str, value: T, nbytes: int = 0) -> None:
        with self._lock:
            self._entries[key] = (value, nbytes)
            while len(self._entries) > self._max_entries or self._nbytes() > self._max_bytes:
                self._entries.popitem(last=False)

    def _nbytes(self) -> int:
        return sum(nbytes for _, nbytes in self._entries.values())


class DiskCache:
    """Files in a folder that only its user can reach, shared by that user's processes. No method raises.

    An entry appears whole, by a rename, and starts with a checksum of its key and contents; so there are no locks.
    """

    def __init__(self, name: str, max_entries: int = 2000, max_bytes: int = 256 << 20) -> None:
        self._name = name
        self._max_entries = max_entries
        self._max_bytes = max_bytes
        self._share_written = 1.0  # of a limit, since the last trim; the first write of a process trims too

    def get(self, key: str) -> bytes | None:
        try:
            path = self._private_folder() / key
            stored = path.read_bytes()
        except OSError:
            return None
        with contextlib.suppress(OSError):
            os.utime(path)
        data = stored[_CHECKSUM_BYTES:]
        return data if stored[:_CHECKSUM_BYTES] == _checksum(key, data) else None

    def put(self, key: str, data: bytes) -> None:
        with contextlib.suppress(OSError):
            folder = self._private_folder()
            descriptor, partial = tempfile.mkstemp(dir=folder)
            try:
                with open(descriptor, "wb") as file:
                    file.write(_checksum(key, data) + data)
                os.replace(partial, folder / key)
            finally:
                Path(partial).unlink(missing_ok=True)
            # Listing the folder takes longer than a small compile, so it is done only now and then.
            self._share_written += max(1 / self._max_entries, len(data) / self._max_bytes)
            if self._share_written >= 0.1:
                self._share_written = 0.0
                self._trim(folder)

    def _private_folder(self) -> Path:
        """Entries hold code that will be run, so a folder that someone else could have written to is not used."""
        folder = _cache_folder() / self._name
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
        if os.name == "posix" and (status.st_uid != os.geteuid() or status.st_mode & 0o022):
            raise PermissionError(folder)
        return folder

    def _trim(self, folder: Path) -> None:
        """Drop the entries used longest ago, leaving room for what is written before the next trim."""
        entries = []
        for path in folder.iterdir():
            with contextlib.suppress(OSError):  # another process may be trimming too
                status = path.stat()
                entries.append((status.st_mtime_ns, status.st_size, path))
        total = 0
        for count, (_, size, path) in enumerate(sorted(entries, reverse=True), start=1):
            total += size
            if count > 0.9 * self._max_entries or total > 0.9 * self._max_bytes:
                with contextlib.suppress(OSError):
                    path.unlink()


def _checksum(key: str, data: bytes) -> bytes:
    return hashlib.sha256(key.encode() + data).digest()
