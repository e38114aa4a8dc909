"""The colour of each id, shared by overlays, the 3D preview and meshes."""

import numpy as np

from mitoshot.core.arrays import Array

# High contrast on grey images. The length is prime, so evenly spaced ids get different colours.
PALETTE = np.array(
    [
        (255, 196, 0),
        (0, 200, 255),
        (255, 92, 138),
        (70, 220, 110),
        (255, 130, 40),
        (176, 136, 255),
        (0, 224, 200),
        (240, 240, 70),
        (255, 110, 235),
        (90, 150, 255),
        (175, 225, 60),
    ],
    np.uint8,
)


def get_color_indices(ids: Array) -> Array:
    """Return the `PALETTE` row of each id."""
    return (ids % len(PALETTE)).astype(np.uint8)
