"""Resampling and quantising one slice."""

import cv2
import numpy as np

from mitoshot.core.arrays import Array
from mitoshot.imaging.intensity import SliceStats

_LEVELS_PER_STD = 32


def resample(image: Array, shape: tuple[int, int]) -> Array:
    """Resize a (y, x) image to `shape` as float32, with antialiasing when downsampling."""
    pixels = np.asarray(image, np.float32)
    if pixels.shape == shape:
        return pixels
    is_downsampling = shape[0] <= pixels.shape[0] and shape[1] <= pixels.shape[1]
    interpolation = cv2.INTER_AREA if is_downsampling else cv2.INTER_LINEAR
    return cv2.resize(pixels, shape[::-1], interpolation=interpolation)


def fill_nodata(image: Array, stats: SliceStats) -> Array:
    """Replace the non-finite pixels of a (y, x) image with the slice's mean.

    Marks have a position, so `FilledArray` fills them when the image is read.
    """
    if not stats.nodata_count or image.dtype.kind != "f":
        return image
    return np.where(np.isfinite(image), image, np.float32(stats.mean))


def to_working_image(image: Array, stats: SliceStats, shape: tuple[int, int]) -> Array:
    return resample(fill_nodata(image, stats), shape)


def quantize_image(image: Array, stats: SliceStats) -> Array:
    """Standardise a (y, x) image, whose no-data pixels are filled, to uint8 with mean 128."""
    levels = np.subtract(image, stats.mean, dtype=np.float32)
    levels *= _LEVELS_PER_STD / float(stats.std or np.inf)
    levels += 128.5
    return levels.clip(0, 255, out=levels).astype(np.uint8)


def dequantize_image(levels: Array, stats: SliceStats) -> Array:
    return (levels - np.float32(128)) * float(stats.std / _LEVELS_PER_STD) + float(stats.mean)
