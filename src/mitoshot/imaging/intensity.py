"""Intensity statistics of a slice, without its no-data pixels: marks and non-finite values."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from mitoshot.core.arrays import Array, LazyArray
from mitoshot.core.box import Box, Triple, ceil_div
from mitoshot.core.dataset import Volume
from mitoshot.core.errors import InputError
from mitoshot.imaging.non_tissue import find_non_tissue
from mitoshot.imaging.packed_mask import PackedMask, read_packed_masks

_TILE_SHAPE = (1, 4096, 4096)
_SAMPLE_COUNT = 40_000
_NOISE_RUN_LENGTH = 8
# Pixels are processed as float32, which cannot resolve a smaller ratio of range to offset.
_MIN_RELATIVE_CONTRAST = 1e-5


class SliceStats(NamedTuple):
    """Statistics of a whole slice, excluding its no-data pixels.

    Attributes
    ----------
    mean, std
        Computed after clipping to `low` and `high`. `std` is 0 for a blank slice.
    low, high
        The 0.1 and 99.9 percentiles.
    digest
        A hash of the image that is invariant to its dtype, brightness and contrast.
    nodata_count
        The number of pixels that are not tissue or not finite.
    top, left, bottom, right
        The minimum width of the no-data pixels along each edge.
    nodata_tiles
        The no-data pixels, in the coordinates of the measured volume.
    """

    mean: float
    std: float
    low: float
    high: float
    digest: float
    nodata_count: float = 0
    top: float = 0
    left: float = 0
    bottom: float = 0
    right: float = 0
    nodata_tiles: tuple[PackedMask, ...] = ()

    @property
    def blank(self) -> bool:
        return self.std == 0

    @property
    def margins(self) -> Array:
        return np.array([self.top, self.left, self.bottom, self.right], int)

    def read_nodata(self, box: Box) -> Array | None:
        """Return the (y, x) no-data mask of `box`, whose z is ignored; None if it is empty."""
        return read_packed_masks(self.nodata_tiles, box) if self.nodata_count else None

    def fill(self, image: Array, box: Box) -> Array:
        """Return `image`, the (y, x) pixels of `box`, with the mean in its no-data pixels."""
        nodata = self.read_nodata(box)
        if nodata is None:
            return image
        value = self.mean if image.dtype.kind == "f" else round(self.mean)
        return np.where(nodata, image.dtype.type(value), image)

    def drop_nodata(self) -> SliceStats:
        """Return the statistics for a filled image whose coordinates are not the volume's."""
        return SliceStats(self.mean, self.std, self.low, self.high, self.digest)


@dataclass(frozen=True)
class FilledArray:
    """A lazy view of `source` in which no-data pixels hold their slice's mean."""

    source: LazyArray
    stats: Sequence[SliceStats]

    @property
    def shape(self) -> Triple:
        return self.source.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.source.dtype

    def read(self, box: Box) -> Array:
        block, stats = self.source.read(box), self.stats[box.slices[0]]
        if not any(slice_stats.nodata_count for slice_stats in stats):
            return block
        return np.stack([item.fill(image, box) for image, item in zip(block, stats, strict=True)])


def measure_slice(volume: Volume, z: int) -> tuple[SliceStats, Array]:
    """Return the statistics of slice `z`, computed tile by tile, and its filled central tile."""
    if isinstance(volume.data, FilledArray):
        # Filling hides the marks, which must stay out of the statistics.
        volume = replace(volume, data=volume.data.source)
    plane = volume.valid_box.plane(z)
    # An odd step avoids aliasing with scan-line patterns.
    step = int(np.sqrt(np.prod(plane.shape) / _SAMPLE_COUNT)) | 1
    samples: list[Array] = []
    nodata_tiles: list[PackedMask] = []
    has_structure, nodata_count = False, 0
    rows, columns = (np.zeros(n, bool) for n in plane.shape[1:])
    center = np.add(plane.start, plane.stop) / 2
    # Visit the central tile last, so that `tile` holds it after the loop.
    for box in sorted(
        _split_evenly(plane), key=lambda b: -np.abs(np.add(b.start, b.stop) / 2 - center).sum()
    ):
        tile = volume.data.read(box)[0]
        if (nodata := find_non_tissue(tile)) is not None:
            nodata_tiles.append(PackedMask.create(nodata, box))
            nodata_count += int(np.count_nonzero(nodata))
        sample = tile[::step, ::step]
        samples.append(sample.ravel() if nodata is None else sample[~nodata[::step, ::step]])
        has_structure = has_structure or _has_structure(tile, nodata)
        for has_data, extent, axis in zip(
            (rows, columns), box.within(plane)[1:], (1, 0), strict=True
        ):
            has_data[extent] |= True if nodata is None else ~nodata.all(axis=axis)
    values = np.concatenate(samples)
    if not has_structure or values.size == 0:
        stats = SliceStats(0, 0, 0, 0, 0, rows.size * columns.size)
        return stats._replace(nodata_tiles=tuple(nodata_tiles)), tile
    digest = zlib.crc32(np.packbits(values[1:] > values[:-1]).tobytes())
    sorted_values = np.sort(values.astype(np.float64))
    # Hot and dead pixels would otherwise dominate the standard deviation.
    tail_count = sorted_values.size // 1000
    low, high = sorted_values[tail_count], sorted_values[-1 - tail_count]
    sorted_values[:tail_count], sorted_values[sorted_values.size - tail_count :] = low, high
    if 0 < high - low < abs(low) * _MIN_RELATIVE_CONTRAST:
        raise InputError(
            f"The images' values vary by only {high - low:g} around {low:g}. Subtract that offset."
        )
    top, left, bottom, right = (
        int(has_data.argmax()) for has_data in (rows, columns, rows[::-1], columns[::-1])
    )
    mean, std = float(sorted_values.mean()), float(sorted_values.std())
    stats = SliceStats(mean, std, float(low), float(high), digest, nodata_count)._replace(
        top=top, left=left, bottom=bottom, right=right, nodata_tiles=tuple(nodata_tiles)
    )
    return stats, stats.fill(tile, box)


def _split_evenly(plane: Box) -> list[Box]:
    _, rows, columns = (
        ceil_div(length, ceil_div(length, max_length))
        for length, max_length in zip(plane.shape, _TILE_SHAPE, strict=True)
    )
    return list(plane.split((1, rows, columns)))


def _has_structure(tile: Array, nodata: Array | None) -> bool:
    """Return False for a constant tile or pure noise, whose variance averaging removes."""
    usable_width = tile.shape[1] // _NOISE_RUN_LENGTH * _NOISE_RUN_LENGTH
    rows = np.s_[:: max(tile.size // 50_000, 1), :usable_width]
    runs = tile[rows].reshape(-1, _NOISE_RUN_LENGTH)
    if nodata is not None:
        runs = runs[~nodata[rows].reshape(-1, _NOISE_RUN_LENGTH).any(axis=1)]
    if len(runs) < 512:
        return True
    runs = runs.astype(np.float64)
    return bool(runs.mean(axis=1).var() * _NOISE_RUN_LENGTH > 1.25 * runs.var())
