"""Reordering a volume whose NIfTI header maps it onto another with flipped or swapped axes."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mitoshot.core.arrays import Array, LazyArray
from mitoshot.core.box import Box, Triple, to_triple
from mitoshot.core.dataset import Volume, VoxelSize
from mitoshot.core.progress import log

_MAX_ERROR_VOXELS = 0.25


@dataclass(frozen=True)
class _ReorientedArray:
    """Axis n of this view is axis `order[n]` of `source`, reversed if n is in `flipped_axes`."""

    source: LazyArray
    order: Triple
    flipped_axes: tuple[int, ...]

    @property
    def shape(self) -> Triple:
        return to_triple(self.source.shape[axis] for axis in self.order)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.source.dtype

    def read(self, box: Box) -> Array:
        bounds = np.array(box)
        for axis in self.flipped_axes:
            bounds[:, axis] = self.shape[axis] - bounds[::-1, axis]
        source_box = Box(*map(to_triple, bounds[:, np.argsort(self.order)]))
        block = self.source.read(source_box).transpose(self.order)
        return np.ascontiguousarray(np.flip(block, self.flipped_axes))


def match_orientation(volume: Volume, reference: Volume) -> Volume:
    """Return `volume` in the voxel order of `reference`, if both cover the same box in space.

    Otherwise it is returned unchanged: scripts often save a placeholder such as the identity
    matrix, and those files correspond voxel by voxel.
    """
    if volume.placement.affine is None or reference.placement.affine is None:
        return volume
    # From a (z, y, x, 1) index of `reference` to one of `volume`.
    transform = np.linalg.solve(volume.placement.affine, reference.placement.affine)[:3]
    order = to_triple(np.abs(transform[:, :3]).argmax(axis=0))
    flipped_axes = tuple(axis for axis in range(3) if transform[order[axis], axis] < 0)
    data = _ReorientedArray(volume.data, order, flipped_axes)
    is_identity = order == (0, 1, 2) and not flipped_axes
    if is_identity or len(set(order)) < 3 or data.shape != reference.shape:
        return volume
    expected = np.zeros((3, 4))
    for axis, source_axis in enumerate(order):
        is_flipped = axis in flipped_axes
        expected[source_axis, [axis, 3]] = (-1, data.shape[axis] - 1) if is_flipped else (1, 0)
    if (np.abs(transform - expected) @ (*data.shape, 1)).max() > _MAX_ERROR_VOXELS:
        return volume
    log.info(f"Reading {volume.name} in the orientation of {reference.name}, as their headers say.")
    voxel_size = VoxelSize(*(volume.voxel_size[axis] for axis in order))
    return replace(
        volume, data=data, voxel_size=voxel_size, region=None, placement=reference.placement
    )
