"""Digitised shapes with analytic measurements, and helpers that measure arrays."""

import pickle
from dataclasses import dataclass

import numpy as np
from scipy.special import elliprg

from mitoshot.analysis.measurements import measure_objects
from mitoshot.analysis.source import MeasureSource
from mitoshot.core.arrays import SlicedArray
from mitoshot.core.dataset import Volume, VoxelSize


@dataclass
class PlainMapper:
    """A serial mapper that pickles each function, as a cluster does."""

    block_bytes: int = 2**30

    def stream(self, title, function, items):
        return map(pickle.loads(pickle.dumps(function)), items)

    def map(self, title, function, items):
        return list(self.stream(title, function, items))


def source(ids, voxel=(10, 10, 10), *, name="stack", region=None, breaks=(), **arrays):
    volume = Volume(name, SlicedArray(ids), VoxelSize(*voxel), region)
    lazy = {key: SlicedArray(array) for key, array in arrays.items()}
    return MeasureSource(volume, breaks=frozenset(breaks), **lazy)


def measured(ids, voxel=(10, 10, 10), *, block_bytes=2**30, **options):
    return measure_objects(PlainMapper(block_bytes), [source(ids, voxel, **options)])


def make_grid(half_extent, voxel):
    """Return open (z, y, x) coordinates in nm, with the origin offset from the voxel centres."""
    counts = np.ceil(np.divide(half_extent, voxel)).astype(int) + 2
    offsets = (0.23, 0.37, 0.11)
    axes = [
        (np.arange(-count, count + 1) + offset) * step
        for count, offset, step in zip(counts, offsets, voxel, strict=True)
    ]
    return np.ix_(*axes)


def project_points(points, direction):
    return sum(axis * part for axis, part in zip(points, direction, strict=True))


def ellipsoid(radii, voxel, rotation=None):
    """Return the mask, and the analytic volume and surface in µm³ and µm²."""
    rotation = np.eye(3) if rotation is None else rotation
    points = make_grid(np.linalg.norm(rotation.T * radii, axis=1), voxel)
    mask = (
        sum((project_points(points, u) / r) ** 2 for u, r in zip(rotation, radii, strict=True)) <= 1
    )
    a, b, c = np.divide(radii, 1000)
    return mask, 4 / 3 * np.pi * a * b * c, 4 * np.pi * a * b * c * elliprg(a**-2, b**-2, c**-2)


def make_tubes(segments, radius, voxel):
    """Return a mask of capsules around (start, end) pairs of points in nm."""
    points = make_grid(np.abs(segments).max(axis=(0, 1)) + radius, voxel)
    mask = False
    for start, end in np.array(segments, float):
        axis = end - start
        offsets = [coordinate - origin for coordinate, origin in zip(points, start, strict=True)]
        fraction = np.clip(project_points(offsets, axis) / (axis @ axis), 0, 1)
        mask = mask | (
            sum(
                (coordinate - fraction * component) ** 2
                for coordinate, component in zip(offsets, axis, strict=True)
            )
            <= radius**2
        )
    return mask


def capsule(direction, length, radius, voxel):
    half = np.divide(direction, np.linalg.norm(direction)) * length / 2
    radius_um, length_um = radius / 1000, length / 1000
    volume, surface = (
        np.pi * radius_um**2 * (length_um + 4 / 3 * radius_um),
        2 * np.pi * radius_um * (length_um + 2 * radius_um),
    )
    return make_tubes([(-half, half)], radius, voxel), volume, surface
