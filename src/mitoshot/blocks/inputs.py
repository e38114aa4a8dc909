"""Detection of input files that change between runs or during one."""

import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from mitoshot.io.formats.registry import is_zarr

type _FileState = tuple[int, int] | None


def compute_signature(files: Iterable[Path], metadata: object = None) -> str:
    """Return a digest of `metadata`, and of the path, size and modification time of each file."""
    digest = hashlib.sha256(repr(metadata).encode())
    for source in files:
        for path in _walk(source):
            status = path.stat()
            digest.update(repr((str(path.resolve()), status.st_size, status.st_mtime_ns)).encode())
    return digest.hexdigest()


class InputSnapshot:
    """The state of the input files at the start of a job."""

    def __init__(self, inputs: Iterable[Path]) -> None:
        # A model is loaded into memory first, so its file may be replaced during the job.
        sources = [path for path in inputs if path.suffix != ".mitoshot"]
        # A Zarr store also changes when a chunk is added, and may have too many to keep a list.
        self._zarr_digests = {path: _digest_store(path) for path in sources if is_zarr(path)}
        self._file_states = {
            path: _read_state(path)
            for source in sources
            if source not in self._zarr_digests
            for path in _walk(source)
            if path.is_file() and (path == source or not path.name.startswith("."))
        }

    def find_changed(self) -> Path | None:
        """Return an input that was modified, replaced or deleted since the snapshot, if any."""
        for path, state in self._file_states.items():
            if _read_state(path) != state:
                return path
        for path, digest in self._zarr_digests.items():
            if _digest_store(path) != digest:
                return path
        return None


def _walk(source: Path) -> Iterator[Path]:
    yield from sorted(source.rglob("*")) if source.is_dir() else [source]


def _read_state(path: Path) -> _FileState:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


def _digest_store(store: Path) -> str:
    digest = hashlib.sha256()
    for path in _walk(store):
        if path.is_file() and path.name != ".DS_Store":
            digest.update(repr((str(path), _read_state(path))).encode())
    return digest.hexdigest()
