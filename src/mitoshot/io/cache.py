"""An LRU cache of decoded images and strips, so that several box reads share one decode."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from mitoshot.core.arrays import Array

CACHE_BYTES = 64 * 2**20


class FileVersion(NamedTuple):
    """A cache key that changes whenever the file is modified or replaced."""

    path: Path
    state: tuple[int, ...]

    @classmethod
    def of(cls, path: Path) -> FileVersion:
        status = path.stat()
        return cls(path, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


@dataclass
class _Entry:
    byte_count: int
    lock: threading.Lock = field(default_factory=threading.Lock)
    pixels: Array | None = None


_entries: OrderedDict[Hashable, _Entry] = OrderedDict()
_lock = threading.Lock()


def get_or_decode(key: Hashable, byte_count: int, decode: Callable[[], Array]) -> Array:
    """Return the cached result of `decode()`, a read-only array of `byte_count` bytes.

    The most recent entry is retained even if it exceeds `CACHE_BYTES`.
    """
    with _lock:
        entry = _entries.setdefault(key, _Entry(max(byte_count, CACHE_BYTES // 256)))
        _entries.move_to_end(key)
        total_bytes = sum(other.byte_count for other in _entries.values())
        while total_bytes > max(CACHE_BYTES, entry.byte_count):
            total_bytes -= _entries.popitem(last=False)[1].byte_count
    with entry.lock:
        if entry.pixels is None:
            entry.pixels = decode()
            entry.pixels.flags.writeable = False
        return entry.pixels
