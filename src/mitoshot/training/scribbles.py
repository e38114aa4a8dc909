"""From scribbles and a bootstrap model's mask to dense labels. Lengths are in typical widths."""

from dataclasses import replace
from functools import partial
from math import ceil

import cc3d
import cv2
import numpy as np
from skimage.segmentation import watershed

from mitoshot.blocks.stage import WithHalo
from mitoshot.core.arrays import Array, SlicedArray
from mitoshot.core.box import Box
from mitoshot.models.example import Example

# How far a bootstrap edge may move in and out.
_INWARD, _OUTWARD = 1 / 7, 1 / 4
_SMOOTHING = 1 / 28
# People draw between a membrane's darkest line and its outer side.
_OUTER_SIDE = 1 / 9
_SURROUND = 1 / 2
_AGREEMENT = 0.85
_TILE = (1, 2048, 2048)


def snap_to_membranes(mask: Array, image: Array, width: float) -> Array:
    """Move the edges of a (y, x) mask onto the nearest dark membrane that closes around them."""
    sources, halo = (SlicedArray(mask[None]), SlicedArray(image[None])), ceil(3 * width)
    move = WithHalo(partial(_move_edges, width), sources, (0, halo, halo))
    moved = np.empty(sources[0].shape, bool)
    for box in Box.of(moved.shape).split(_TILE):
        moved[box.slices] = move(box)
    return moved[0]


def _move_edges(width: float, masks: Array, images: Array) -> Array:
    mask, image = masks[0], images[0]
    outward = _compute_distance(mask) - _compute_distance(~mask)
    smooth = cv2.GaussianBlur(image.astype(np.float32), (0, 0), _SMOOTHING * width)
    normals = np.gradient(cv2.GaussianBlur(outward, (0, 0), _SMOOTHING * width))
    brightening = sum(a * b for a, b in zip(np.gradient(smooth), normals, strict=True))
    # The ridge of a thin object is its marker, however near the edge.
    ridge = mask & (outward == cv2.erode(outward, np.ones((5, 5), np.uint8)))
    markers = np.where(outward > _OUTWARD * width, 2, (outward <= -_INWARD * width) | ridge)
    elevation = _OUTER_SIDE * width * brightening - smooth
    inside = watershed(elevation, markers, mask=outward < _OUTWARD * width + 2) == 1
    return cv2.GaussianBlur(inside.astype(np.float32), (0, 0), 2 * _SMOOTHING * width)[None] > 0.5


def propagate_scribbles(example: Example, predicted: Array, width: float) -> Example:
    """Label each object of `predicted` that the scribbles confirm, and the rest as background.

    Any other scribble stays as it was drawn, and any other object stays unlabelled.
    """
    marked = example.ids > 0
    components = cc3d.connected_components(predicted | marked, connectivity=8)
    marked_counts = np.bincount(components[example.label_mask], minlength=components.max() + 1)
    agreeing_counts = np.bincount(components[marked & predicted], minlength=len(marked_counts))
    confirmed = ((agreeing_counts > 0) & (agreeing_counts >= _AGREEMENT * marked_counts))[
        components
    ]
    background = _compute_distance((components > 0) & ~confirmed) > _SURROUND * width
    inside = np.where(example.label_mask, marked, confirmed)
    return replace(
        example, ids=components * inside, label_mask=example.label_mask | confirmed | background
    )


def _compute_distance(mask: Array) -> Array:
    return cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)
