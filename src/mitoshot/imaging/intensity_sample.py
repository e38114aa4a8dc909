"""Sorted intensity samples. A `sign` selects the dark (-1) or the bright (1) end."""

from math import ceil, floor
from typing import NamedTuple

import numpy as np

from mitoshot.core.arrays import Array

_MIN_PEAK_COUNT = 4


class IntensitySample(NamedTuple):
    """Finite pixel values in ascending order, as float64."""

    values: Array

    @classmethod
    def create(cls, pixels: Array) -> IntensitySample:
        # The stable sort of 8-bit and 16-bit integers is a radix sort, which is the fastest.
        return cls(np.sort(pixels, stable=pixels.itemsize <= 2).astype(np.float64))

    @property
    def spread(self) -> float:
        """The distance from the 5th to the 95th percentile."""
        return self.get_quantile(0.95) - self.get_quantile(0.05)

    @property
    def iqr(self) -> float:
        return self.get_quantile(0.75) - self.get_quantile(0.25)

    def get_quantile(self, fraction: float) -> float:
        """Return the value at `fraction` of the sample; 0 if the sample is empty."""
        size = self.values.size
        return float(self.values[round(fraction * (size - 1))]) if size else 0.0

    def get_extreme(self, sign: int) -> float:
        return self.get_quantile(0.5 + sign / 2)

    def get_tail_length(self, sign: int) -> float:
        """Return the range of the outer 3% of the values."""
        return abs(self.get_extreme(sign) - self.get_quantile(0.5 + sign * 0.47))

    def get_outlier_threshold(self, sign: int) -> float:
        """Return a value that separates the extreme from most of the tissue."""
        length = self.get_tail_length(sign)
        return self.get_extreme(sign) - sign * max(length / 2, length - self.spread)

    def is_extreme(self, value: float) -> bool:
        return not self.get_quantile(0.02) < value < self.get_quantile(0.98)

    def has_terminal_peak(self, sign: int) -> bool:
        """Return whether the histogram rises at its end, unlike a natural tail."""
        extreme, size = self.get_extreme(sign), self.values.size
        peak_count = self.count_tail(extreme, sign)
        if peak_count == size:
            return False
        next_value = self.values[-1 - peak_count if sign > 0 else peak_count]
        if peak_count >= max(_MIN_PEAK_COUNT, 2 * (self.count_tail(next_value, sign) - peak_count)):
            return True
        # Compression spreads the peak.
        width = sign * self.get_tail_length(sign) / 4
        outer_count, count = (self.count_tail(extreme - n * width, sign) for n in (1, 2))
        return outer_count >= max(2 * _MIN_PEAK_COUNT, count - outer_count)

    def count_tail(self, threshold: float, sign: int) -> int:
        """Return the number of values at or beyond `threshold`."""
        if sign > 0:
            return self.values.size - int(self.values.searchsorted(threshold))
        return int(self.values.searchsorted(threshold, "right"))

    def exclude(self, low: float, high: float) -> IntensitySample:
        """Return the values below `low` or above `high`."""
        start, stop = self.values.searchsorted(low), self.values.searchsorted(high, "right")
        return IntensitySample(np.delete(self.values, slice(start, stop)))


def select_tail(image: Array, threshold: float, sign: int) -> Array:
    """Return where `image` is at least `threshold` (`sign` 1) or at most `threshold` (-1)."""
    if image.dtype.kind != "f":
        # An integer operand avoids converting the image to float64.
        threshold = ceil(threshold) if sign > 0 else floor(threshold)
    return image >= threshold if sign > 0 else image <= threshold
