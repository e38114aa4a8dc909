"""The surface points and normals that preview_3d.js renders."""

import base64
from typing import Any

import numpy as np
from scipy import ndimage

from mitoshot.analysis.colors import PALETTE, get_color_indices
from mitoshot.core.arrays import Array

_MAX_POINT_COUNT = 350_000
_MARGIN = 1


def encode_surface_points(ids: Array) -> dict[str, Any]:
    """Encode seven bytes per point: x, y, z, the normal (offset by 128) and the palette index."""
    inside = np.pad(ids != 0, _MARGIN)
    surface = np.nonzero(inside & ~ndimage.binary_erosion(inside))
    if len(surface[0]) > _MAX_POINT_COUNT:
        return encode_surface_points(ids[::2, ::2, ::2])
    blurred = ndimage.gaussian_filter(inside, 1.6, output=np.float32, mode="constant", truncate=3)
    coordinates = np.array(surface)
    normals = np.array(
        [
            blurred[tuple(coordinates - step)] - blurred[tuple(coordinates + step)]
            for step in np.eye(3, dtype=int)[..., None]
        ]
    )
    normals /= np.maximum(np.linalg.norm(normals, axis=0), 1e-6)
    coordinates -= _MARGIN
    points = np.vstack(
        [coordinates[::-1], 128 + 127 * normals[::-1], get_color_indices(ids[tuple(coordinates)])]
    )
    return {
        "size": ids.shape[::-1],
        "points": base64.b64encode(points.T.astype(np.uint8).tobytes()).decode(),
        "palette": PALETTE.tolist(),
    }
