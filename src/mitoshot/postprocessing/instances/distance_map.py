"""The distance map of a mask: a local maximum in each object, and saddles where objects meet.

Distances are computed on a coarse grid on which a typical object is at most 24 voxels wide, so
halos stay small for objects of any size. Values are in units of the typical object width.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from math import ceil, prod
from typing import Any

import cv2
import numpy as np

from mitoshot.blocks.runner import Runner
from mitoshot.blocks.stage import Stage, WithHalo, fit_block
from mitoshot.core.arrays import Array, LazyArray, read_padded
from mitoshot.core.box import Box, Triple, ceil_div, to_triple

type Spacing = tuple[float, float, float]

# Distances are clipped to this value, which bounds the halo.
MAX_DISTANCE = 0.75
_MIN_WIDTH_VOXELS = 12
_BLUR_SIGMA = 0.05
_BOUNDARY_LEVEL = 128
# Keeps voxels that are far from any interior above the background.
_MIN_HEIGHT = 1e-4
_BLOCK_VOXELS = 2**22
_HEIGHT_DTYPE = np.dtype(np.float32)


@dataclass(frozen=True)
class DistanceMapInput:
    """A mask, optional boundary and contact probabilities, and the voxel size in widths."""

    mask: LazyArray
    boundary: LazyArray | None
    spacing: Spacing
    contact: LazyArray | None = None

    @property
    def downsample_factors(self) -> Triple:
        """The size of a coarse voxel, in mask voxels."""
        return to_triple(max(1 / (size * _MIN_WIDTH_VOXELS), 1) for size in self.spacing)

    @property
    def coarse_shape(self) -> Triple:
        return to_triple(map(ceil_div, self.mask.shape, self.downsample_factors))

    @property
    def coarse_spacing(self) -> Spacing:
        z, y, x = (
            size * downsample_factors
            for size, downsample_factors in zip(self.spacing, self.downsample_factors, strict=True)
        )
        return z, y, x


@dataclass(frozen=True)
class DistanceMap:
    """A lazy distance map on the mask's grid: positive inside the mask and 0 outside.

    `coarse_mask` is the mask on the coarse grid. `distance`, on the same grid, is the distance to
    the nearest background or boundary voxel.
    """

    source: DistanceMapInput
    coarse_mask: LazyArray
    distance: LazyArray
    dtype: np.dtype[Any] = field(default=_HEIGHT_DTYPE, init=False)

    @property
    def shape(self) -> Triple:
        return self.source.mask.shape

    def read(self, box: Box) -> Array:
        return self.compute_heights(box, self.source.mask.read(box) != 0)

    def compute_heights(self, box: Box, inside: Array) -> Array:
        """Like `read`, for a caller that has already read the mask of `box` as `inside`."""
        result, voxels = np.zeros(box.shape, _HEIGHT_DTYPE), np.flatnonzero(inside)
        if not voxels.size:
            return result
        height = _upsample_at(
            self.distance, self.source.downsample_factors, box, voxels
        ) + np.float32(_MIN_HEIGHT)
        if self.source.boundary is not None:
            # Aligns the minimum with the predicted boundary at full resolution.
            boundary = read_padded(self.source.boundary, box).ravel()[voxels]
            height *= 1 - boundary * np.float32(1 / 256)
        result.ravel()[voxels] = height
        return result


def compute_distance_maps(runner: Runner, sources: Sequence[DistanceMapInput]) -> list[DistanceMap]:
    interiors = runner.run(
        "Computing interiors", [_build_interior_stage(source) for source in sources]
    )
    distances = runner.run(
        "Computing distance maps", list(map(_build_distance_stage, sources, interiors))
    )
    return list(
        map(DistanceMap, sources, (interior.channel(1) for interior in interiors), distances)
    )


def compute_coarse_distance(source: DistanceMapInput) -> Array:
    """Return `DistanceMap.distance` for a source that fits in memory."""
    interior = _compute_interior(source, Box.of(source.coarse_shape))[0]
    return _compute_smoothed_distance(source.coarse_spacing, np.ascontiguousarray(interior))


def _build_interior_stage(source: DistanceMapInput) -> Stage:
    downsample_factors, shape = source.downsample_factors, source.coarse_shape
    block = fit_block(
        shape, _BLOCK_VOXELS / prod(downsample_factors), depth=ceil_div(32, downsample_factors[0])
    )
    return Stage(shape, np.dtype(bool), block, partial(_compute_interior, source))


def _compute_interior(source: DistanceMapInput, box: Box) -> Array:
    """Return two coarse channels: the mask without its boundaries, and the whole mask."""
    fine_box = Box(*(to_triple(np.multiply(corner, source.downsample_factors)) for corner in box))
    fine_box = fine_box.clip(Box.of(source.mask.shape))
    channels = np.stack([source.mask.read(fine_box) != 0] * 2)
    if source.boundary is not None:
        is_interior = read_padded(source.boundary, fine_box.grow((1, 0, 0))) < _BOUNDARY_LEVEL
        # A boundary in both adjacent slices closes a one-slice gap in the prediction.
        channels[0] &= is_interior[1:-1] & (is_interior[:-2] | is_interior[2:])
    # Min pooling preserves thin boundaries.
    for axis, factor in enumerate(source.downsample_factors, 1):
        planes = np.moveaxis(channels, axis, 0)
        pooled = planes[::factor]
        for offset in range(1, factor):
            offset_planes = planes[offset::factor]
            pooled[: len(offset_planes)] &= offset_planes
        channels = np.moveaxis(pooled, 0, axis)
    return channels


def _build_distance_stage(source: DistanceMapInput, interior: LazyArray) -> Stage:
    spacing = source.coarse_spacing
    halo = to_triple(int(MAX_DISTANCE / size) + _get_blur_radius(size) for size in spacing)
    block = fit_block(interior.shape, _BLOCK_VOXELS, depth=64, halo=halo)
    compute = WithHalo(partial(_compute_smoothed_distance, spacing), (interior,), halo)
    return Stage(interior.shape, _HEIGHT_DTYPE, block, compute)


def _get_blur_radius(size: float) -> int:
    return ceil(2 * _BLUR_SIGMA / size)


def _compute_smoothed_distance(spacing: Spacing, interior: Array) -> Array:
    import edt

    # The 3D transform is ten times slower along an axis of length 1, so use the 2D one.
    is_2d = len(interior) == 1
    distance = edt.edt(interior[0], spacing[1:])[None] if is_2d else edt.edt(interior, spacing)
    np.minimum(distance, MAX_DISTANCE, out=distance)
    z, y, x = (
        cv2.getGaussianKernel(2 * _get_blur_radius(size) + 1, _BLUR_SIGMA / size)
        for size in spacing
    )
    for plane in distance:
        cv2.sepFilter2D(plane, -1, x, y, plane, borderType=cv2.BORDER_REPLICATE)
    rows = distance.reshape(len(distance), -1)
    blurred = cv2.filter2D(rows, -1, z, borderType=cv2.BORDER_REPLICATE)
    return blurred.reshape(distance.shape)


def _upsample_at(coarse: LazyArray, downsample_factors: Triple, box: Box, voxels: Array) -> Array:
    """Interpolate `coarse` linearly at `voxels`, which are flat indices into the fine `box`."""
    positions = [
        (np.arange(start, stop) + 0.5) / factor - 0.5
        for start, stop, factor in zip(*box, downsample_factors, strict=True)
    ]
    coarse_box = Box(
        to_triple(np.floor(indices[0]) for indices in positions),
        to_triple(np.ceil(indices[-1]) + 1 for indices in positions),
    )
    values = read_padded(coarse, coarse_box, "edge")
    positions = [
        indices - start for indices, start in zip(positions, coarse_box.start, strict=True)
    ]
    for axis in (2, 1):
        if downsample_factors[axis] > 1:
            low, high, fraction = _get_interpolation_weights(positions[axis])
            fraction = fraction.reshape(-1, *[1] * (2 - axis))
            values = _interpolate_in_place(
                values.take(low, axis), values.take(high, axis), fraction
            )
    slice_area = prod(box.shape[1:])
    z = voxels // slice_area
    low, high, fraction = _get_interpolation_weights(positions[0])
    low_values, high_values = (
        values.ravel()[voxels + ((indices - np.arange(len(indices))) * slice_area)[z]]
        for indices in (low, high)
    )
    return _interpolate_in_place(low_values, high_values, fraction[z])


def _get_interpolation_weights(positions: Array) -> tuple[Array, Array, Array]:
    return (
        positions.astype(int),
        np.ceil(positions).astype(int),
        (positions % 1).astype(_HEIGHT_DTYPE),
    )


def _interpolate_in_place(low_values: Array, high_values: Array, fraction: Array) -> Array:
    high_values -= low_values
    high_values *= fraction
    high_values += low_values
    return high_values
