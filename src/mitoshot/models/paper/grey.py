"""How raw values map to the range of the pretrained weights, which is all the preprocessing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mitoshot.core.arrays import Array
from mitoshot.imaging.intensity import SliceStats
from mitoshot.models.example import Example


@dataclass(frozen=True)
class GreyRange:
    """The mean darkest and brightest values of the training slices, from 0 to 255.

    A model from 8-bit images takes 8-bit images unchanged. In every other case a slice is
    stretched to this range, so that a model also suits images of another type.
    """

    low: float = 0
    high: float = 255
    eight_bit: bool = False

    @classmethod
    def from_examples(cls, examples: Sequence[Example]) -> GreyRange:
        if any(example.image.dtype != np.uint8 for example in examples):
            return cls()
        ranges = [
            (example.stats.low, example.stats.high)
            for example in examples
            if not example.stats.blank
        ]
        low, high = np.mean(ranges or [(0, 255)], axis=0)
        return cls(float(low), float(high), eight_bit=True)

    def adapt_stats(self, stats: SliceStats, dtype: np.dtype[Any]) -> SliceStats:
        """The statistics to give `normalize` for a slice of this `dtype`."""
        is_unscaled = self.eight_bit and dtype == np.uint8
        return stats._replace(low=self.low, high=self.high) if is_unscaled else stats

    def normalize(self, image: Array, stats: SliceStats) -> Array:
        """Map a float32 image from raw units to the range 0 to 1."""
        gain = (self.high - self.low) / ((stats.high - stats.low) or 1)
        grey = (image - np.float32(stats.low)) * np.float32(gain) + np.float32(self.low)
        return np.clip(grey, 0, 255) / np.float32(255)
