"""Intermediate results on disk: one .npy file per block, written atomically."""

import io
import threading
import uuid
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, overload

import numpy as np

from mitoshot.core.arrays import Array
from mitoshot.core.box import Box, Triple, ceil_div
from mitoshot.core.errors import OutputError

_header_lock = threading.Lock()
_CHECKSUM_BYTES = 4


def _load_block(path: Path, mmap_mode: Literal["r"] | None = None) -> Array:
    # NumPy parses the header with ast, which is not thread-safe in some Python releases.
    with _header_lock:
        try:
            return np.load(path, mmap_mode=mmap_mode)
        except (EOFError, ValueError) as error:
            raise OutputError(
                f"The block {path} is damaged. Run the same command again to recompute it."
            ) from error


def _compute_checksum(content: memoryview) -> bytes:
    return zlib.crc32(content).to_bytes(_CHECKSUM_BYTES)


def _is_intact(path: Path) -> bool:
    content = memoryview(path.read_bytes())
    payload, checksum = content[:-_CHECKSUM_BYTES], content[-_CHECKSUM_BYTES:]
    return len(payload) > 0 and checksum == _compute_checksum(payload)


@dataclass(frozen=True)
class BlockResults(Sequence[Array]):
    """The results of one `Runner.map` call, by index."""

    directory: Path
    length: int

    def __len__(self) -> int:
        return self.length

    @overload
    def __getitem__(self, index: int) -> Array: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Array]: ...
    def __getitem__(self, index: int | slice) -> Array | Sequence[Array]:
        selection = range(self.length)[index]
        if isinstance(selection, range):
            return [self[i] for i in selection]
        return _load_block(self.get_path(selection))

    def get_path(self, index: int) -> Path:
        return self.directory / f"{index}.npy"

    def find_missing(self) -> list[int]:
        """Return the indices of the results that are absent or damaged."""
        names = {path.name for path in self.directory.iterdir()}
        return [
            index
            for index in range(self.length)
            if f"{index}.npy" not in names or not _is_intact(self.get_path(index))
        ]

    def save(self, index: int, result: Array) -> None:
        temporary_path = self.directory / uuid.uuid4().hex
        # np.save on a real file hides why a write failed, such as a full disk.
        encoded = io.BytesIO()
        np.save(encoded, result, allow_pickle=False)
        # fsync would be slow, so a checksum detects what a power cut leaves. np.load ignores it.
        encoded.write(_compute_checksum(encoded.getbuffer()))
        try:
            temporary_path.write_bytes(encoded.getbuffer())
            temporary_path.replace(self.get_path(index))
        finally:
            temporary_path.unlink(missing_ok=True)


@dataclass(frozen=True)
class StoredArray:
    """One channel of a finished stage, whose blocks start at `first` in `results`."""

    results: BlockResults
    first: int
    shape: Triple
    dtype: np.dtype[Any]
    block: Triple
    channel_index: int = 0

    def channel(self, index: int) -> StoredArray:
        return replace(self, channel_index=index)

    def read(self, box: Box) -> Array:
        bounds = Box.of(self.shape)
        grid_shape = tuple(map(ceil_div, self.shape, self.block))
        data = np.empty(box.shape, self.dtype)
        for block_box in box.snap(self.block).clip(bounds).split(self.block):
            position = tuple(a // n for a, n in zip(block_box.start, self.block, strict=True))
            block_index = self.first + int(np.ravel_multi_index(position, grid_shape))
            block = _load_block(self.results.get_path(block_index), "r")[self.channel_index]
            overlap = block_box.clip(box)
            data[overlap.within(box)] = block[overlap.within(block_box)]
        return data
