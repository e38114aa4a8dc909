"""Reading uncompressed voxels with read calls: memory-mapped pages would inflate the RSS."""

from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import IO, Any

import numpy as np

from mitoshot.core.arrays import Array
from mitoshot.io.checks import check_shape, make_truncation_error
from mitoshot.io.raw_array import Index

# Reading this many unneeded bytes costs about as much as one more system call.
_MAX_BUFFERED_ROW_BYTES = 8192
_BUFFER_BYTES = 2**20


@dataclass(frozen=True)
class RawPixels:
    """A C-ordered array that starts `offset` bytes into a file."""

    path: Path
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __post_init__(self) -> None:
        check_shape(self.path, self.shape)
        if self.offset + prod(self.shape) * self.dtype.itemsize > self.path.stat().st_size:
            raise make_truncation_error(self.path)

    def __getitem__(self, index: Index) -> Array:
        out = allocate_selection(index, self.dtype)
        with self.path.open("rb", buffering=0) as file:
            read_raw(file, self.offset, self.shape, index, out)
        return out


def allocate_selection(index: Index, dtype: np.dtype[Any]) -> Array:
    return np.empty([axis_slice.stop - axis_slice.start for axis_slice in index], dtype)


def read_raw(
    file: IO[bytes], offset: int, shape: tuple[int, ...], index: Index, out: Array
) -> None:
    """Fill the contiguous array `out` with `index` of the array of `shape` at `offset`."""
    stride = prod(shape[1:]) * out.itemsize
    offset += index[0].start * stride
    if out.shape[1:] == shape[1:]:
        _read_into(file, offset, out)
    elif stride <= _MAX_BUFFERED_ROW_BYTES:
        buffer = np.empty((min(_BUFFER_BYTES // stride, len(out)), *shape[1:]), out.dtype)
        for start_row in range(0, len(out), max(len(buffer), 1)):
            rows = buffer[: len(out) - start_row]
            _read_into(file, offset + start_row * stride, rows)
            out[start_row : start_row + len(rows)] = rows[(slice(None), *index[1:])]
    else:
        for row_index, row in enumerate(out):
            read_raw(file, offset + row_index * stride, shape[1:], index[1:], row)


def _read_into(file: Any, offset: int, out: Array) -> None:
    file.seek(offset)
    remaining = out.reshape(-1).view(np.uint8).data
    while len(remaining):
        byte_count = file.readinto(remaining)
        if not byte_count:
            raise EOFError("unexpected end of file")
        remaining = remaining[byte_count:]
