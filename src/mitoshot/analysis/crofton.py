"""Surface area and perimeter by the Crofton formula, from counts of boundary crossings.

The points of an object that a step of length h along u moves outside it have a volume of about h/2
∫|n·u| dS. Weights with Σ w |n·u| = 1 for every normal n therefore convert these volumes to surface
area. Unlike a mesh, this estimate has no staircase bias at any slice thickness.
"""

from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from mitoshot.core.arrays import Array

_MAX_SQUARED_STEP = 6
_MIN_COSINE = np.cos(np.radians(7))
_NORMAL_COUNT = 2000


class Stencil(NamedTuple):
    """(z, y, x) steps in voxels, and the surface area per boundary crossing of each step."""

    steps: Array
    weights: Array


EMPTY_STENCIL = Stencil(np.zeros((0, 3), int), np.zeros(0))


@lru_cache(maxsize=64)
def build_stencil(spacing: tuple[float, ...], *, is_2d: bool) -> Stencil:
    sizes = np.array(spacing)
    directions = [
        np.array(vector) / np.linalg.norm(vector)
        for vector in product((0,) if is_2d else range(3), range(-2, 3), range(-2, 3))
        if vector > (0, 0, 0) and np.dot(vector, vector) <= _MAX_SQUARED_STEP
    ]
    steps = np.unique([_find_shortest_step(direction, sizes) for direction in directions], axis=0)
    lengths = np.linalg.norm(steps * sizes, axis=1)
    projections = np.abs(_sample_normals(is_2d) @ (steps * sizes).T) / lengths
    weights = nnls(projections, np.ones(_NORMAL_COUNT))[0]
    weights /= (projections @ weights).mean()
    return Stencil(steps, 2 * weights * sizes.prod() / lengths)


def _find_shortest_step(direction: Array, sizes: Array) -> Array:
    """Return the shortest voxel step close to `direction`; long steps miss thin structures."""
    axis_sizes = sizes[direction != 0]
    distances = np.geomspace(axis_sizes.min(), 8 * axis_sizes.max(), 400)
    steps = np.rint(np.outer(distances, direction / sizes)).astype(int)
    lengths = np.linalg.norm(steps * sizes, axis=1)
    return steps[np.argmax((steps * sizes) @ direction > _MIN_COSINE * lengths)]


def _sample_normals(is_2d: bool) -> Array:
    """Return unit vectors distributed uniformly over a semicircle or a hemisphere."""
    fractions = (np.arange(_NORMAL_COUNT) + 0.5) / _NORMAL_COUNT
    z = np.zeros(_NORMAL_COUNT) if is_2d else fractions
    angle = np.pi * fractions if is_2d else np.pi * (3 - 5**0.5) * np.arange(_NORMAL_COUNT)
    return np.c_[z, np.sqrt(1 - z**2) * np.sin(angle), np.sqrt(1 - z**2) * np.cos(angle)]
