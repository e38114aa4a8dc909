"""Contrast polarity: whether the thin lines of an image, its membranes, are dark or bright."""

import cv2
import numpy as np

from mitoshot.core.arrays import Array
from mitoshot.core.sampling import sample_midpoints
from mitoshot.imaging.intensity import SliceStats
from mitoshot.imaging.resampling import resample

# Minimum absolute polarity whose sign is reliable.
MIN_RELIABLE_POLARITY = 0.06
_PATCH_SIDE, _PATCHES_PER_AXIS = 128, 4
# The filters' radius, by which each patch is trimmed.
_MARGIN = 3
_MIN_HALVED_SIDE = 256


def compute_polarity(image: Array, stats: SliceStats) -> float:
    """Return a value that is negative for dark membranes and positive for bright ones.

    It is the normalised mean of the negated Laplacian, weighted by the squared difference of the
    Hessian's eigenvalues. The weight selects lines: plain skewness follows blobs too, such as the
    bright gaps between packed mitochondria. A grid of patches samples the filled (y, x) `image`.
    """
    height, width = (min(length, _PATCH_SIDE) for length in image.shape)
    if min(height, width) <= 2 * _MARGIN:
        return 0.0
    tops, lefts = (
        np.multiply(sample_midpoints(length // side, _PATCHES_PER_AXIS), side)
        for length, side in zip(image.shape, (height, width), strict=True)
    )
    patches = [image[top : top + height, left : left + width] for top in tops for left in lefts]
    pixels = np.concatenate(patches).astype(np.float32)
    # Clip so that a few hot pixels cannot dominate.
    pixels = ((pixels - np.float32(stats.mean)) / np.float32(stats.std)).clip(-4, 4)
    if min(image.shape) >= _MIN_HALVED_SIDE:
        pixels = resample(pixels, (len(pixels) // 2, width // 2))
    smoothed = cv2.GaussianBlur(pixels, (0, 0), 0.7)
    interior = np.s_[:, _MARGIN:-_MARGIN, _MARGIN:-_MARGIN]
    xx, xy, yy = (
        cv2.Sobel(smoothed, -1, 2 - order, order).reshape(len(patches), -1, pixels.shape[1])[
            interior
        ]
        for order in range(3)
    )
    laplacian, anisotropy = xx + yy, (xx - yy) ** 2 + 4 * xy**2
    norm = float(laplacian.std() * anisotropy.mean())
    return -float((laplacian * anisotropy).mean()) / norm if norm > 1e-12 else 0.0
