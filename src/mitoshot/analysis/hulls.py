"""Convex hulls of 2D objects: solidity and Feret diameter."""

from collections.abc import Sequence
from functools import partial

import cv2
import numpy as np

from mitoshot.analysis.batches import Batch, batch_objects
from mitoshot.analysis.object_statistics import ObjectStatistics
from mitoshot.core.arrays import Array
from mitoshot.core.mapper import Mapper

_BATCH_ROWS = 100_000


def measure_hulls(mapper: Mapper, statistics: ObjectStatistics) -> tuple[Array, Array]:
    """Return each object's hull area in pixels and its Feret diameter; NaN for 3D objects."""
    objects = statistics.objects
    rows = np.flatnonzero(
        np.array([source.is_2d for source in statistics.sources])[objects["source"]]
    )
    heights = (objects["stop"] - objects["start"])[rows, 1]
    batches = batch_objects(statistics, rows, heights, _BATCH_ROWS)
    jobs = [(batch, statistics.sources[batch.source].spacing) for batch in batches]
    values = np.full((2, len(objects)), np.nan)
    if jobs:
        results = mapper.stream(
            "Measuring convex hulls", partial(_measure_batch, statistics.runs), jobs
        )
        for result, batch in zip(results, batches, strict=True):
            values[:, batch.rows] = result
    return values[0], values[1]


def _measure_batch(block_runs: Sequence[Array], job: tuple[Batch, Array]) -> Array:
    batch, spacing = job
    heights = (batch.stop - batch.start)[:, 1]
    row_offsets = np.r_[0, np.cumsum(heights)]
    # Only the first and last pixel of each row can be on the hull.
    left, right = np.full(row_offsets[-1], np.iinfo(np.int32).max), np.full(row_offsets[-1], -1)
    for runs, object_indices in batch.read(block_runs):
        _, y, x = runs["start"].T.astype(int)
        row = row_offsets[object_indices] + y - batch.start[object_indices, 1]
        np.minimum.at(left, row, x)
        np.maximum.at(right, row, x + runs["length"] - 1)
    occupied_rows = np.flatnonzero(right >= 0)
    points = (
        np.c_[occupied_rows, left[occupied_rows], occupied_rows, right[occupied_rows]]
        .reshape(-1, 2)
        .astype(np.int32)
    )
    groups = np.split(points, 2 * np.searchsorted(occupied_rows, row_offsets[1:-1]))
    return np.transpose([_measure_hull(group, spacing[1:]) for group in groups])


def _measure_hull(points: Array, spacing: Array) -> tuple[float, float]:
    hull = cv2.convexHull(points - points[0])[:, 0]
    edges = np.diff(hull, axis=0, append=hull[:1])
    # Pick's theorem counts the pixel centres in the hull, so a convex shape has solidity 1.
    pixel_count = cv2.contourArea(hull) + np.gcd(edges[:, 0], edges[:, 1]).sum() / 2 + 1
    corners = hull[:, 0] * spacing[0] + 1j * hull[:, 1] * spacing[1]
    return pixel_count, np.abs(corners[:, None] - corners).max() + spacing.min()
