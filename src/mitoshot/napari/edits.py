"""Automatic edits of a label slice. None changes a nonzero pixel."""

import numpy as np
from scipy.ndimage import binary_fill_holes
from skimage.measure import label, regionprops

from mitoshot.napari.annotation import BACKGROUND, OBJECT
from mitoshot.napari.stacks import Array


def merge_prediction(mask: Array, objects: Array, *, scribbled: bool) -> Array:
    """Add the `objects` that do not overlap `mask`. For scribbles, label every zero pixel."""
    if scribbled:
        return np.where(mask, mask, np.where(objects, OBJECT, BACKGROUND))
    new_objects = np.setdiff1d(objects[objects > 0], objects[mask > 0])
    id_map = np.zeros(int(objects.max()) + 1, mask.dtype)
    id_map[new_objects] = find_unused_ids(mask)[: new_objects.size]
    return mask + id_map[objects]


def find_unused_ids(mask: Array) -> Array:
    return np.flatnonzero(np.bincount(mask.ravel(), minlength=2**16)[1:] == 0) + 1


def fill_outlines(mask: Array) -> Array:
    """Fill each region of zeros that is enclosed by a single id, whatever its size."""
    filled = mask.copy()
    # Smallest first, so that a nested outline is filled with its id and not the enclosing one.
    for component in sorted(regionprops(label(mask)), key=lambda component: component.area_bbox):
        # Unlike `image_filled`, this does not leak through the diagonal steps of a thin outline.
        holes = binary_fill_holes(component.image) & (filled[component.slice] == 0)
        filled[component.slice][holes] = mask[component.slice][component.image][0]
    return filled
