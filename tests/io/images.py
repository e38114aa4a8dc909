"""Generated images, and helpers that read them back."""

import cv2
import numpy as np

from mitoshot.core.arrays import read_all
from mitoshot.io.images import open_images, open_masks
from mitoshot.io.options import ImageOptions


def make_noise(*shape, dtype=np.uint8, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape).astype(dtype)


def make_tissue(depth, side=128, seed=0):
    """A stack of textured slices that change slowly along z."""
    rng = np.random.default_rng(seed)
    field, slices = rng.normal(size=(side, side)), []
    for _ in range(depth):
        field = 0.95 * field + 0.3 * rng.normal(size=field.shape)
        smooth = cv2.GaussianBlur(field, (0, 0), 1.5)
        slices.append(np.clip(128 + 35 * smooth / smooth.std(), 0, 255))
    return np.array(slices, np.uint8)


def open_volume(source, **options):
    (volume,) = open_images(source, ImageOptions(**options)).volumes
    return volume


def read_grey(source, **options):
    return read_all(open_volume(source, **options).data)


def read_mask(source, **options):
    (volume,) = open_masks(source, ImageOptions(**options)).volumes
    return read_all(volume.data)
