"""Distances from each object's centroid: to the nearest other centroid, and to the nucleus."""

from functools import partial

import numpy as np
from scipy.spatial import KDTree

from mitoshot.analysis.runs import plan_blocks
from mitoshot.analysis.source import MeasureSource
from mitoshot.core.arrays import Array, LazyArray
from mitoshot.core.box import Box
from mitoshot.core.mapper import Mapper

_SAMPLES_PER_BLOCK = 64


def compute_neighbor_distances(source: MeasureSource, centroids: Array) -> Array:
    if len(centroids) < 2 or not source.has_known_shape:
        return np.full(len(centroids), np.nan)
    points = centroids * source.spacing
    return KDTree(points).query(points, k=[2])[0][:, 0]


def compute_nucleus_distances(mapper: Mapper, source: MeasureSource, centroids: Array) -> Array:
    """Return the distance to the nearest nucleus voxel: 0 inside, and NaN without a nucleus."""
    missing = np.full(len(centroids), np.nan)
    if source.nucleus is None or not source.has_known_shape or not len(centroids):
        return missing
    spacing = source.spacing
    boxes = [box for _, box in plan_blocks([source], mapper.block_bytes)]
    samples = list(
        mapper.stream("Finding nuclei", partial(_sample_nucleus_voxels, source.nucleus), boxes)
    )
    boxes = [box for box, points in zip(boxes, samples, strict=True) if len(points)]
    if not boxes:
        return missing
    # The samples give upper bounds, so each block is searched only for nearby objects.
    distances = KDTree(np.concatenate(samples) * spacing).query(centroids * spacing)[0]
    search = partial(_compute_block_distances, source.nucleus, spacing, centroids, distances.copy())
    for rows, block_distances in mapper.stream("Measuring distances to nuclei", search, boxes):
        distances[rows] = np.minimum(distances[rows], block_distances)
    return distances


def _sample_nucleus_voxels(nucleus: LazyArray, box: Box) -> Array:
    inside = np.flatnonzero(nucleus.read(box))
    sampled = inside[:: len(inside) // _SAMPLES_PER_BLOCK + 1]
    return np.transpose(np.unravel_index(sampled, box.shape)) + box.start


def _compute_block_distances(
    nucleus: LazyArray, spacing: Array, centroids: Array, upper_bounds: Array, box: Box
) -> tuple[Array, Array]:
    box_offsets = (centroids - np.clip(centroids, np.array(box.start) - 0.5, box.stop)) * spacing
    rows = np.flatnonzero(np.linalg.norm(box_offsets, axis=1) <= upper_bounds)
    inside = nucleus.read(box) != 0
    interior = inside.copy()
    for axis in np.flatnonzero(np.array(box.shape) > 1):
        interior_view, inside_view = interior.swapaxes(0, axis), inside.swapaxes(0, axis)
        interior_view[1:-1] &= inside_view[:-2] & inside_view[2:]
        interior_view[[0, -1]] = False
    # A one-voxel block has no surface voxels; its sample already gave the exact distance.
    surface_voxels = np.argwhere(inside & ~interior) + box.start
    tree = KDTree(surface_voxels * spacing, leafsize=64, balanced_tree=False)
    block_distances = tree.query(centroids[rows] * spacing)[0]
    voxels = np.rint(centroids[rows]).astype(int) - box.start
    in_box = np.flatnonzero(((voxels >= 0) & (voxels < box.shape)).all(axis=1))
    block_distances[in_box[inside[tuple(voxels[in_box].T)]]] = 0
    return rows, block_distances
