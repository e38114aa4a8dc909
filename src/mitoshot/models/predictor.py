"""A predictor maps a raw block of slices to named probability channels."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from mitoshot.core.arrays import Array
from mitoshot.core.box import to_triple
from mitoshot.core.geometry import Geometry
from mitoshot.imaging.intensity import SliceStats
from mitoshot.imaging.resampling import resample, to_working_image


class Predictor(ABC):
    """Each method supplies `compute_probabilities`. Predictors are thread-safe."""

    channels: tuple[str, ...]
    geometry: Geometry

    def predict(self, inputs: Sequence[Array], stats: Sequence[SliceStats]) -> Array:
        """Return uint8 probabilities of shape (channel, z, y, x) on the output grid.

        `inputs` holds one raw (z, y, x) block for each input of the network: the slices, and
        with an `input_depth` of 2, their neighbour means. Blocks are aligned to the tile grid.
        """
        images, *others = inputs
        output_shape = self.geometry.to_output(to_triple(images.shape))
        shape = self.get_working_shape(images)
        result = np.zeros((len(self.channels), *output_shape), np.uint8)
        for z, slice_stats in enumerate(stats):
            if not slice_stats.blank:
                planes = [to_working_image(images[z], slice_stats, shape)]
                planes += [resample(block[z], shape) for block in others]
                working = np.stack(planes) if others else planes[0][None]
                probabilities = self.compute_probabilities(working, slice_stats)
                result[:, z] = probabilities * np.float32(255) + np.float32(0.5)
        return result

    def get_working_shape(self, block: Array) -> tuple[int, int]:
        _, rows, columns = self.geometry.to_output(to_triple(block.shape))
        return rows * self.geometry.output_stride, columns * self.geometry.output_stride

    @abstractmethod
    def compute_probabilities(self, image: Array, stats: SliceStats) -> Array:
        """Return (channel, y, x) probabilities from 0 to 1 on the output grid.

        `image` is a float32 (input, y, x) working image in raw units, whose sides are multiples
        of `GRID`. It must not be modified.
        """
