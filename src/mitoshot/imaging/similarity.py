"""Shift-compensated correlation between slices."""

from typing import NamedTuple

import cv2
import numpy as np

from mitoshot.core.arrays import Array
from mitoshot.core.dataset import Volume
from mitoshot.imaging.intensity import SliceStats, measure_slice

_MAX_THUMBNAIL_SIDE = 192
_MAX_DOWNSAMPLE_FACTOR = 4
# The peak correlation of unrelated thumbnails is about this value divided by their side length.
_CHANCE_CORRELATION_SCALE = 13.5
# A periodic pattern has negative peaks that are as high as its positive ones.
_MIN_INVERTED_PEAK_RATIO = 1.3


class Thumbnail(NamedTuple):
    """The standardised, downsampled centre of a slice."""

    pixels: Array
    downsample_factor: int


class SliceCorrelation(NamedTuple):
    """The peak correlation, and the shift in raw pixels from the first slice to the second.

    `correlation` is negative if one of two related slices is inverted.
    `chance_correlation` is the typical peak correlation of unrelated images of this size, and
    `downsample_factor` is that of the thumbnails.
    """

    correlation: float = 0
    dy: float = 0
    dx: float = 0
    chance_correlation: float = 1
    downsample_factor: float = 1

    @property
    def related(self) -> bool:
        return self.correlation > min(3 * self.chance_correlation, 0.9)

    @property
    def inverted(self) -> bool:
        """Whether the second slice is related to the negative of the first."""
        return self._replace(correlation=-self.correlation).related

    @property
    def unrelated(self) -> bool:
        return self.correlation < min(2 * self.chance_correlation, 0.6)


def make_thumbnail(image: Array, stats: SliceStats) -> Thumbnail:
    """Make the thumbnail of a filled image, such as the tile that `measure_slice` returns."""
    downsample_factor = int(np.clip(min(image.shape) // 128, 1, _MAX_DOWNSAMPLE_FACTOR))
    height, width = (min(n // downsample_factor, _MAX_THUMBNAIL_SIDE) for n in image.shape)
    top = (image.shape[0] - height * downsample_factor) // 2
    left = (image.shape[1] - width * downsample_factor) // 2
    window = image[top : top + height * downsample_factor, left : left + width * downsample_factor]
    # Clip so that a few hot pixels cannot dominate the correlation.
    low, high = (float(stats.mean + sign * 4 * stats.std) for sign in (-1, 1))
    pixels = window.astype(np.float32)
    pixels.clip(low, high, out=pixels)
    thumbnail = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA)
    thumbnail = thumbnail - thumbnail.mean()
    return Thumbnail(thumbnail / (thumbnail.std() or 1), downsample_factor)


def correlate_thumbnails(first: Thumbnail, second: Thumbnail) -> SliceCorrelation:
    """Cross-correlate thumbnails of equal shape, over shifts of up to a quarter of their size."""
    height, width = shape = first.pixels.shape
    if min(shape) < 8:
        return SliceCorrelation()
    first_band, second_band = _apply_bandpass(first.pixels), _apply_bandpass(second.pixels)
    spectrum = cv2.mulSpectrums(cv2.dft(second_band), cv2.dft(first_band), 0, conjB=True)
    cross_correlation = cv2.idft(spectrum, flags=cv2.DFT_SCALE | cv2.DFT_REAL_OUTPUT)
    cross_correlation = np.roll(cross_correlation, (height // 2, width // 2), (0, 1))
    search_window = cross_correlation[height // 4 : -(height // 4), width // 4 : -(width // 4)]
    if -search_window.min() > _MIN_INVERTED_PEAK_RATIO * search_window.max():
        # `search_window` is a view, so it is negated too.
        cross_correlation *= -1
    row, column = np.unravel_index(search_window.argmax(), search_window.shape)
    y, x = int(row) + height // 4, int(column) + width // 4
    dy, dx = y - height // 2, x - width // 2
    first_band = first_band[max(-dy, 0) : height - max(dy, 0), max(-dx, 0) : width - max(dx, 0)]
    second_band = second_band[max(dy, 0) : height - max(-dy, 0), max(dx, 0) : width - max(-dx, 0)]
    energy = np.sqrt((first_band * first_band).sum() * (second_band * second_band).sum())
    return SliceCorrelation(
        float((first_band * second_band).sum() / energy) if energy else 0.0,
        (dy + _interpolate_peak(cross_correlation[y - 1 : y + 2, x])) * first.downsample_factor,
        (dx + _interpolate_peak(cross_correlation[y, x - 1 : x + 2])) * first.downsample_factor,
        _CHANCE_CORRELATION_SCALE / (height * width) ** 0.5,
        first.downsample_factor,
    )


def correlate_images(first: Volume, second: Volume) -> SliceCorrelation | None:
    """Correlate two single-slice volumes of equal shape; return None if either is blank."""
    thumbnails = []
    for volume in (first, second):
        stats, tile = measure_slice(volume, 0)
        if stats.blank:
            return None
        thumbnails.append(make_thumbnail(tile, stats))
    pair = correlate_thumbnails(*thumbnails)
    # An inverted slice still belongs to its stack.
    return pair._replace(correlation=abs(pair.correlation))


def _apply_bandpass(pixels: Array) -> Array:
    """Remove noise, shading, and stripes such as curtaining, which unrelated slices share."""
    band = cv2.GaussianBlur(pixels, (0, 0), 0.8) - cv2.blur(pixels, (15, 15))
    band -= band.mean(axis=0)
    band -= band.mean(axis=1, keepdims=True)
    return band


def _interpolate_peak(values: Array) -> float:
    """Return the subpixel offset of the vertex of a parabola through three `values`."""
    before, peak, after = values
    curvature = before - 2 * peak + after
    return float(np.clip((before - after) / (2 * curvature), -0.5, 0.5)) if curvature < 0 else 0.0
