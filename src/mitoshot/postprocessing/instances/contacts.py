"""Classification of a saddle as a contact between two objects or a constriction of one.

Lengths are in units of the typical object width.
"""

import numpy as np

from mitoshot.core.arrays import Array
from mitoshot.core.box import Box, to_triple
from mitoshot.postprocessing.instances.distance_map import MAX_DISTANCE, DistanceMap

# A saddle separates two local maxima if it is below this fraction of their height.
SADDLE_RATIO = 0.7
# The lowest local maximum that can be a marker when its region touches another.
MIN_MARKER_HEIGHT = 0.1
_MIN_BALL_RADIUS = 0.2
# Overlapping balls meet within their radii; a tapering object's saddle is farther from them.
_BALL_RADIUS_SCALE = 0.9
# The boundary band reduces the radii of inscribed balls by about this much.
_BOUNDARY_MARGIN = 0.05
# Within this radius of a constriction, the foreground fraction is below _THIN_FRACTION +
# _FRACTION_PER_RADIUS * saddle_height.
_NEIGHBORHOOD_RADIUS = 0.5
_THIN_FRACTION, _FRACTION_PER_RADIUS = 0.4, 2
# From this uint8 contact probability a crease is a contact, and from the second any saddle is.
_MIN_CREASE_LEVEL, _CONTACT_LEVEL = 16, 128


def is_contact(distance_map: DistanceMap, position: Array, saddle_height: float) -> bool:
    """Return whether the saddle at voxel `position` is a contact between two objects.

    A clear contact probability decides. If it is unclear or absent, the saddle is a contact if it
    is a crease, where large inscribed balls meet from opposite sides. A model with no contact
    channel also splits where a predicted boundary crosses a thick part of the mask.
    """
    source = distance_map.source
    spacing = np.array(source.coarse_spacing)
    center = (position + 0.5) / source.downsample_factors - 0.5
    window_radius = MAX_DISTANCE / spacing + 1
    window = Box(to_triple(center - window_radius), to_triple(center + window_radius + 1))
    window = window.clip(Box.of(distance_map.distance.shape))
    offsets = (np.moveaxis(np.mgrid[window.slices], 0, -1) - center) * spacing
    if source.contact is not None:
        around = Box.of((1, 1, 1)).move(position.tolist()).grow((0, 1, 1))
        level = source.contact.read(around.clip(Box.of(source.contact.shape))).max()
        if not _MIN_CREASE_LEVEL <= level < _CONTACT_LEVEL:
            return bool(level >= _CONTACT_LEVEL)
    elif source.boundary is not None:
        neighborhood = np.linalg.norm(offsets, axis=-1) < _NEIGHBORHOOD_RADIUS
        foreground_count = np.count_nonzero(distance_map.coarse_mask.read(window)[neighborhood])
        if foreground_count > (
            _THIN_FRACTION + _FRACTION_PER_RADIUS * saddle_height
        ) * np.count_nonzero(neighborhood):
            return True
    radii = distance_map.distance.read(window)
    is_large = radii >= max(_MIN_BALL_RADIUS, saddle_height / SADDLE_RATIO)
    margin = 0 if source.boundary is None else _BOUNDARY_MARGIN
    return _has_opposite_balls(offsets[is_large], _BALL_RADIUS_SCALE * radii[is_large] + margin)


def _has_opposite_balls(offsets: Array, radii: Array) -> bool:
    """Return whether two balls at `offsets` on opposite sides of the saddle both contain it."""
    if not len(offsets):
        return False
    lengths = np.linalg.norm(offsets, axis=1)
    relative_distances = lengths / radii
    nearest = relative_distances.argmin()
    is_opposite = offsets @ offsets[nearest] < -0.3 * lengths * lengths[nearest]
    # Averaging the two sides cancels the error of rounding the saddle to a voxel.
    return bool((relative_distances[is_opposite] + relative_distances[nearest] <= 2).any())
