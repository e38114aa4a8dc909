"""Straightness of OpenCV contours, and intensity profiles across them.

Contours are unsimplified pixel chains. `excluded` is a (y, x) mask of known marks. An edge along
them or along the image's border says nothing about a region, and is ignored.
"""

from collections.abc import Sequence

import numpy as np

from mitoshot.core.arrays import Array

_MAX_POINT_COUNT = 192
_MAX_LINE_COUNT = 16
_MIN_STRAIGHT_FRACTION = 0.75
_MAX_SKEW = np.radians(3)
_TANGENT_RADIUS = 3


def is_straight(
    contours: Sequence[Array], excluded: Array, min_length: float, max_deviation: float
) -> bool:
    """Return whether most of the edge lies on parallel or perpendicular lines of `min_length`.

    Lines are chosen greedily by their inlier count, as in RANSAC, from chords of the edge.
    """
    points, edge_normals, step = _sample_edge(contours, excluded)
    if not len(points):
        return False
    lag = max(int(min_length / step / 2), 1)
    chords = np.concatenate([np.roll(points, -n, axis=0) - points for n in (lag, 3 * lag)])[::2]
    origins, normals = np.concatenate([points, points])[::2], _compute_normals(chords)
    distances = normals @ points.T - (normals * origins).sum(axis=1, keepdims=True)
    is_inlier = (np.abs(distances) <= max_deviation) & (np.abs(normals @ edge_normals.T) > 0.8)
    # The sine of twice the angle to the longest line is 0 for parallel and perpendicular lines.
    cosines = normals @ normals[is_inlier.sum(axis=1).argmax()]
    is_inlier[4 * cosines**2 * (1 - cosines**2) > np.sin(2 * _MAX_SKEW) ** 2] = False
    inlier_count = 0
    for _ in range(_MAX_LINE_COUNT):
        selection = is_inlier[is_inlier.sum(axis=1).argmax()].copy()
        # A diagonal chain has fewer pixels than its length.
        if selection.sum() * step < min_length / 2**0.5:
            break
        if np.hypot(*np.ptp(points[selection], axis=0)) + step >= min_length:
            inlier_count += int(selection.sum())
        is_inlier[:, selection] = False
    return inlier_count > _MIN_STRAIGHT_FRACTION * len(points)


def read_edge_profiles(
    image: Array, contours: Sequence[Array], excluded: Array, length: int
) -> Array:
    """Return the (point, distance) values from 1 to `length` pixels outside the edge."""
    points, normals, _ = _sample_edge(contours, excluded)
    distances = np.arange(1, length + 1)[:, None]
    probes = np.rint(points[:, None] + distances * normals[:, None]).astype(int)
    rows = probes[..., 1].clip(0, image.shape[0] - 1)
    columns = probes[..., 0].clip(0, image.shape[1] - 1)
    profiles = image[rows, columns].astype(np.float64)
    return profiles[np.isfinite(profiles).all(axis=1)]


def _sample_edge(contours: Sequence[Array], excluded: Array) -> tuple[Array, Array, int]:
    """Return evenly spaced (x, y) points of the edge, their outward normals, and their spacing."""
    step = sum(map(len, contours)) // _MAX_POINT_COUNT + 1
    chains, tangents = [], []
    for contour in contours:
        chain, indices = contour[:, 0], np.arange(0, len(contour), step)
        chains.append(chain[indices])
        ahead = chain[(indices + _TANGENT_RADIUS) % len(chain)]
        tangents.append(ahead - chain[indices - _TANGENT_RADIUS])
    points, normals = np.concatenate(chains), _compute_normals(np.concatenate(tangents))
    columns, rows = np.rint(points + 2 * normals).astype(int).T
    is_valid = (np.minimum(rows, columns) >= 0) & (rows < excluded.shape[0])
    is_valid &= columns < excluded.shape[1]
    is_valid &= ~excluded[rows * is_valid, columns * is_valid]
    return points[is_valid], normals[is_valid], step


def _compute_normals(tangents: Array) -> Array:
    """Return the unit (x, y) normals that point out of a region, by OpenCV's contour direction."""
    return tangents[:, ::-1] * (-1, 1) / np.maximum(np.hypot(*tangents.T), 1)[:, None]
