"""The working scale, which follows from the size of the labelled objects."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from mitoshot.core.arrays import Array
from mitoshot.core.geometry import GRID
from mitoshot.imaging.resampling import resample, to_working_image
from mitoshot.models.example import Example

_MIN_WORKING_SIDE = 256


def compute_object_widths(ids: Array) -> Array:
    """Return the diameter of the largest circle inscribed in each object of (y, x) `ids`."""
    foreground = ids > 0
    # Touching objects are separated by one pixel, or they would be measured as one.
    separated = foreground.copy()
    separated[1:] &= (ids[1:] == ids[:-1]) | ~foreground[:-1]
    separated[:, 1:] &= (ids[:, 1:] == ids[:, :-1]) | ~foreground[:, :-1]
    distance = cv2.distanceTransform(separated.view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)
    radii = np.zeros(int(ids.max()) + 1, np.float32)
    np.maximum.at(radii, ids[foreground], distance[foreground])
    return np.minimum(2 * radii[radii > 0], min(ids.shape))


def compute_object_width(examples: Sequence[Example]) -> float:
    """Return the median object width in raw pixels, ignoring specks and stray brush marks."""
    widths = np.concatenate([compute_object_widths(example.ids) for example in examples])
    area_weighted_mean = np.average(widths, weights=widths**2)
    return float(np.median(widths[widths >= area_weighted_mean / 5]))


def compute_working_scale(examples: Sequence[Example], *, width: float) -> float:
    """Return the scale that makes the median object about `width` working pixels wide."""
    # Small patches are cut from larger slices, so halving is always allowed.
    max_scale = max(max(min(example.image.shape) for example in examples) / _MIN_WORKING_SIDE, 2)
    scale = max(min(compute_object_width(examples) / width, max_scale), 1)
    # Integer factors resample several times faster than others.
    integer = min(round(scale), int(max_scale))
    return float(integer) if abs(integer / scale - 1) <= 0.2 else int(scale * GRID) / GRID


def to_working_example(example: Example, scale: float) -> Example:
    """Downsample `example` by `scale`. Its image becomes float32, still in raw units."""
    height, width = (max(round(length / scale), 1) for length in example.image.shape)
    return resize_example(example, (height, width))


def resize_example(example: Example, shape: tuple[int, int]) -> Example:
    rows, columns = (
        ((np.arange(new) + 0.5) * old / new).astype(int)
        for new, old in zip(shape, example.image.shape, strict=True)
    )
    probability, neighbor_mean = (
        None if plane is None else resample(plane, shape)
        for plane in (example.probability, example.neighbor_mean)
    )
    return replace(
        example,
        probability=probability,
        neighbor_mean=neighbor_mean,
        image=to_working_image(example.image, example.stats, shape),
        ids=example.ids[np.ix_(rows, columns)],
        label_mask=example.label_mask[np.ix_(rows, columns)],
    )
