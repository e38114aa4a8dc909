"""Screen-sized thumbnails of slices and their outlines, for any image size and dtype."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby
from math import isqrt, prod
from typing import NamedTuple

import cv2
import numpy as np

from mitoshot.analysis.colors import get_color_indices
from mitoshot.core.arrays import Array, LazyArray
from mitoshot.core.box import Box, ceil_div
from mitoshot.core.dataset import Dataset, Volume
from mitoshot.core.mapper import Mapper

_BYTES_PER_VOXEL = 32
_MAX_BLOCK_VOXELS = 2**24
# Reading lazy ids as one slab is faster than by slice, up to this distance between slices.
_MAX_SLICE_GAP = 4


class Thumbnail(NamedTuple):
    """The downsampled `image` and object `ids` of a slice's valid region, or of one tile."""

    image: Array
    ids: Array

    def resize(self, width: int, height: int) -> Thumbnail:
        rows, columns = (
            ((np.arange(new) + 0.5) * old / new).astype(int)
            for new, old in zip((height, width), self.ids.shape, strict=True)
        )
        image = cv2.resize(self.image, (width, height), interpolation=cv2.INTER_AREA)
        return Thumbnail(image, self.ids[rows].take(columns, axis=1))

    def with_background(self, image: Array | None) -> Thumbnail:
        """Return this thumbnail with `image`, if given, resized in place of its own."""
        if image is None:
            return self
        resized = cv2.resize(image, self.ids.shape[::-1], interpolation=cv2.INTER_AREA)
        return Thumbnail(resized, self.ids)

    def compute_outlines(self) -> Array:
        """Return 1 + the palette index on each object's boundary, and 0 elsewhere."""
        is_boundary = np.zeros(self.ids.shape, bool)
        for ids, boundary_view in ((self.ids, is_boundary), (self.ids.T, is_boundary.T)):
            for step in (1, 2):
                differs = ids[step:] != ids[:-step]
                boundary_view[step:] |= differs
                boundary_view[:-step] |= differs
        is_boundary &= self.ids != 0
        outlines = np.zeros(is_boundary.shape, np.uint8)
        outlines[is_boundary] = get_color_indices(self.ids[is_boundary]) + 1
        return outlines


class _TileTask(NamedTuple):
    """One tile of a slab that contains the requested `slices`."""

    volume_index: int
    slices: tuple[int, ...]
    box: Box
    factor: int


def render_thumbnails(
    mapper: Mapper, images: Dataset, ids: Sequence[LazyArray], indices: Sequence[int], max_side: int
) -> Iterator[Thumbnail]:
    """Yield an 8-bit thumbnail, `max_side` pixels long, for each of the sorted slice `indices`."""
    tasks = list(_plan_tiles(images, indices, max_side, mapper.block_bytes))
    results = mapper.stream("Drawing slices", partial(_downsample_tile, images.volumes, ids), tasks)
    for (volume_index, slices), slab in groupby(
        tasks, lambda task: (task.volume_index, task.slices)
    ):
        rows = [[next(results) for _ in row] for _, row in groupby(slab, _get_tile_top)]
        size = _compute_display_size(images.volumes[volume_index], max_side)
        for n in range(len(slices)):
            image = np.block([[tile[n].image for tile in row] for row in rows])
            objects = np.block([[tile[n].ids for tile in row] for row in rows])
            yield Thumbnail(_stretch_contrast(image), objects).resize(*size)


def _get_tile_top(task: _TileTask) -> int:
    return task.box.start[1]


def _plan_tiles(
    images: Dataset, indices: Sequence[int], max_side: int, block_bytes: int
) -> Iterator[_TileTask]:
    voxels = min(block_bytes // _BYTES_PER_VOXEL, _MAX_BLOCK_VOXELS)
    slice_offset = 0
    for volume_index, volume in enumerate(images.volumes):
        z_indices = [
            n - slice_offset for n in indices if slice_offset <= n < slice_offset + volume.shape[0]
        ]
        slice_offset += volume.shape[0]
        _, height, width = volume.valid_box.shape
        depth, factor = voxels // (height * width), max(max(height, width) // max_side, 1)
        slabs: list[list[int]] = []
        for z in z_indices:
            if slabs and z - slabs[-1][-1] <= _MAX_SLICE_GAP and z - slabs[-1][0] < depth:
                slabs[-1].append(z)
            else:
                slabs.append([z])
        tile_side = max(height, width) if depth else isqrt(voxels)
        tile_side = ceil_div(tile_side, factor) * factor
        for slab in slabs:
            for tile in volume.valid_box.plane(0).split((1, tile_side, tile_side)):
                box = Box((slab[0], *tile.start[1:]), (slab[-1] + 1, *tile.stop[1:]))
                yield _TileTask(volume_index, tuple(slab), box, factor)


def _downsample_tile(
    volumes: Sequence[Volume], ids: Sequence[LazyArray], task: _TileTask
) -> list[Thumbnail]:
    labels = ids[task.volume_index].read(task.box)
    rows, columns = (
        np.minimum(np.arange(0, n, task.factor) + task.factor // 2, n - 1)
        for n in task.box.shape[1:]
    )
    tiles = []
    for z in task.slices:
        pixels = volumes[task.volume_index].data.read(task.box.plane(z))[0].astype(np.float32)
        image = cv2.resize(pixels, (len(columns), len(rows)), interpolation=cv2.INTER_AREA)
        tiles.append(Thumbnail(image, labels[z - task.box.start[0]][rows].take(columns, axis=1)))
    return tiles


def _stretch_contrast(image: Array) -> Array:
    """Fill the 8-bit range. Padding, which takes an extreme value, does not set the contrast."""
    sample = image.ravel()[:: (prod(image.shape) // 20_000) | 1]
    sample = sample[np.isfinite(sample)]
    if not sample.size:
        return np.zeros(image.shape, np.uint8)
    inner = sample[(sample > sample.min()) & (sample < sample.max())]
    low, high = np.percentile(inner if inner.size > sample.size / 10 else sample, (0.2, 99.8))
    scaled = (np.fmin(np.fmax(image, float(low)), float(high)) - float(low)) / float(
        high - low or 1
    )
    return (scaled * 255).astype(np.uint8)


def _compute_display_size(volume: Volume, max_side: int) -> tuple[int, int]:
    """Return (width, height) in the physical aspect ratio, also for non-square pixels."""
    _, height, width = volume.valid_box.shape
    _, y, x = volume.voxel_size
    aspect = width / height * (x / y if x and y else 1)
    return max(round(max_side * min(aspect, 1)), 1), max(round(max_side * min(1 / aspect, 1)), 1)
