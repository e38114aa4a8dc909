"""Lazy (z, y, x) arrays: what every reader, stage and writer exchanges."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import numpy as np
import numpy.typing as npt

from mitoshot.core.box import Box, Triple, to_triple

Array = npt.NDArray[Any]


class LazyArray(Protocol):
    """A (z, y, x) array that is read one box at a time.

    Implementations are thread-safe, and their pickles are small enough to send to cluster workers.
    """

    @property
    def shape(self) -> Triple: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def read(self, box: Box) -> Array:
        """Return the voxels of `box`, which must be in bounds. Do not modify the result."""
        ...


@dataclass(frozen=True)
class SlicedArray:
    """Adapter for a 3D array that supports slice indexing: numpy, dask or zarr."""

    data: Any

    @property
    def shape(self) -> Triple:
        return to_triple(self.data.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.data.dtype)

    def read(self, box: Box) -> Array:
        return np.asarray(self.data[box.slices])


@dataclass(frozen=True)
class CroppedArray:
    """A lazy view of the region `box` of `source`."""

    source: LazyArray
    box: Box

    @classmethod
    def slices(cls, source: LazyArray, start: int, stop: int) -> CroppedArray:
        return cls(source, Box((start, 0, 0), (stop, *source.shape[1:])))

    @property
    def shape(self) -> Triple:
        return self.box.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.source.dtype

    def read(self, box: Box) -> Array:
        return self.source.read(box.move(self.box.start))


@dataclass(frozen=True)
class ComputedArray:
    """An array whose voxels are computed on each read."""

    shape: Triple
    dtype: np.dtype[Any]
    read: Callable[[Box], Array]


def read_all(array: LazyArray) -> Array:
    return array.read(Box.of(array.shape))


def read_slice(array: LazyArray, z: int) -> Array:
    return array.read(Box.of(array.shape).plane(z))[0]


def read_padded(
    array: LazyArray, box: Box, mode: Literal["constant", "edge", "symmetric"] = "constant"
) -> Array:
    """Read `box`, which must overlap the array; pad its out-of-bounds part by `mode`."""
    clipped = box.clip(Box.of(array.shape))
    data = array.read(clipped)
    if clipped == box:
        return data
    pad_widths = [
        (s.start, n - s.stop) for s, n in zip(clipped.within(box), box.shape, strict=True)
    ]
    return np.pad(data, pad_widths, mode)
