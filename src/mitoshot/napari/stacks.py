"""(z, y, x) arrays for napari layers that load one slice at a time."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np
import numpy.typing as npt

import mitoshot

Array = npt.NDArray[Any]
Shape = tuple[int, ...]


def get_stack_shape(dataset: mitoshot.Dataset) -> Shape:
    """Separate images are concatenated along z and padded to the largest."""
    shapes = np.array([volume.shape for volume in dataset.volumes])
    return int(shapes[:, 0].sum()), *shapes[:, 1:].max(axis=0).tolist()


def pad_slice(pixels: Array, shape: Shape) -> Array:
    padding = [(0, target - actual) for target, actual in zip(shape[1:], pixels.shape, strict=True)]
    return pixels if pixels.shape == shape[1:] else np.pad(pixels, padding)


class LazyStack:
    """`load_slice(slice_index)` returns a slice, or None if it is all zero.

    While `is_read_blocked()` is true, nothing is loaded and indexing returns a single zero.
    """

    ndim = 3

    def __init__(
        self, shape: Shape, dtype: npt.DTypeLike, load_slice: Callable[[int], Array | None]
    ) -> None:
        self.shape, self.size, self.dtype = shape, prod(shape), np.dtype(dtype)
        self.is_read_blocked: Callable[[], bool] = lambda: False
        self._load_slice = load_slice

    @staticmethod
    def from_dataset(dataset: mitoshot.Dataset, on_error: Callable[[Exception], None]) -> LazyStack:
        """An unreadable slice is shown as zeros, and its error is passed to `on_error`."""

        def load_slice(slice_index: int) -> Array | None:
            try:
                return mitoshot.read_slice(dataset, slice_index)
            except Exception as error:
                on_error(error)
                return None

        dtype = np.result_type(*{volume.data.dtype for volume in dataset.volumes})
        return LazyStack(get_stack_shape(dataset), dtype.newbyteorder("="), load_slice)

    def __getitem__(self, key: Any) -> Array:
        """Return a copy, because napari modifies the array in place."""
        z, *yx_key = key if isinstance(key, tuple) else (key,)
        if self.is_read_blocked():
            dimension_count = 3 - sum(not isinstance(index, slice) for index in (z, *yx_key))
            return np.zeros((1,) * dimension_count, self.dtype)
        if not isinstance(z, slice) and np.ndim(z) == 0:
            return np.array(self.get_slice(range(self.shape[0])[z])[tuple(yx_key)], self.dtype)
        if isinstance(z, slice):
            slices = (
                self.get_slice(slice_index)[tuple(yx_key)]
                for slice_index in range(self.shape[0])[z]
            )
            return np.array(list(slices), self.dtype)
        values = np.empty(len(z), self.dtype)
        for slice_index in np.unique(z).tolist():
            on_slice = z == slice_index
            values[on_slice] = self.get_slice(slice_index)[yx_key[0][on_slice], yx_key[1][on_slice]]
        return values

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:], dtype)

    def get_slice(self, slice_index: int) -> Array:
        pixels = self._load_slice(slice_index)
        if pixels is None:
            return np.broadcast_to(self.dtype.type(0), self.shape[1:])
        return pad_slice(pixels, self.shape)


class SparseLabelStack(LazyStack):
    """Stores only edited slices, and calls `on_change(slice_index)` after each edit."""

    def __init__(self, shape: Shape, on_change: Callable[[int], None]) -> None:
        self.slices: dict[int, Array] = {}
        super().__init__(shape, np.uint16, self.slices.get)
        self._on_change = on_change

    def __setitem__(self, key: tuple[Any, Any, Any], value: Any) -> None:
        z, y, x = key
        if isinstance(z, slice):
            for index, slice_index in enumerate(range(self.shape[0])[z]):
                self._write_slice(slice_index, y, x, value[index] if np.ndim(value) else value)
        elif np.ndim(z) == 0:
            self._write_slice(int(z), y, x, value)
        else:
            for slice_index in np.unique(z).tolist():
                on_slice = z == slice_index
                self._write_slice(
                    slice_index,
                    y[on_slice],
                    x[on_slice],
                    value[on_slice] if np.ndim(value) else value,
                )

    def _write_slice(self, slice_index: int, y: Any, x: Any, value: Any) -> None:
        if slice_index not in self.slices:
            self.slices[slice_index] = np.zeros(self.shape[1:], self.dtype)
        self.slices[slice_index][y, x] = value
        self._on_change(slice_index)
