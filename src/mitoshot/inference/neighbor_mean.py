"""The second input of a 2.5D model: the mean of each slice's aligned neighbours."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from mitoshot.core.arrays import Array, ComputedArray, CroppedArray, LazyArray, read_padded
from mitoshot.core.box import Box, ceil_div
from mitoshot.imaging.intensity import SliceStats
from mitoshot.imaging.resampling import dequantize_image, fill_nodata, quantize_image
from mitoshot.inference.stack_statistics import StackStatistics
from mitoshot.postprocessing.output_grid import UINT8
from mitoshot.postprocessing.z_smoothing import NeighborWeights, ZSampling

_TILE = (1, 2048, 2048)
_FLOAT = np.dtype(np.float32)


@dataclass(frozen=True)
class NeighborMean:
    """Covers a volume's valid box, in each slice's units. A slice with no neighbour is copied."""

    statistics: StackStatistics
    weights: NeighborWeights

    @classmethod
    def create(cls, statistics: StackStatistics, z_sampling: ZSampling) -> NeighborMean:
        return cls(statistics, NeighborWeights.for_neighbor_mean(z_sampling))

    @property
    def bytes_per_pixel(self) -> int:
        """Every neighbour is held as uint8, beside a few planes of float32."""
        return self.weights.weights.shape[1] + 16

    def open_reader(self, read_depth: int = 1) -> LazyArray:
        """Return an array for one tile's slices in order, which reads each source slice once."""
        shape = self.statistics.volume.valid_box.shape
        read = partial(read_padded, ComputedArray(shape, UINT8, self._read_quantized), mode="edge")
        cached = lru_cache(ceil_div(self.weights.weights.shape[1], read_depth) + 2)(read)
        return ComputedArray(shape, _FLOAT, partial(self._read_means, cached, read_depth))

    def _read_means(self, read: Callable[[Box], Array], read_depth: int, box: Box) -> Array:
        context, last = box.grow(self.weights.halo), self.statistics.volume.shape[0] - 1
        slices = [
            read(context.plane(z).snap((read_depth, 1, 1)))[z % read_depth]
            for z in np.arange(context.start[0], context.stop[0]).clip(0, last).tolist()
        ]
        means = self.weights.blend(slices, box)
        return np.stack(list(map(dequantize_image, means, self._get_stats(box))))

    def _read_quantized(self, box: Box) -> Array:
        volume, stats = self.statistics.volume, self._get_stats(box)
        images = map(fill_nodata, CroppedArray(volume.data, volume.valid_box).read(box), stats)
        return np.stack(list(map(quantize_image, images, stats)))

    def _get_stats(self, box: Box) -> Sequence[SliceStats]:
        return self.statistics.stats[box.slices[0]]


def read_in_tiles(reader: LazyArray, z: int) -> Array:
    """Read one whole slice, which may be too large to hold with all of its neighbours."""
    plane = Box.of(reader.shape).plane(z)
    result = np.empty(plane.shape, reader.dtype)
    for box in plane.split(_TILE):
        result[box.within(plane)] = reader.read(box)
    return result[0]
