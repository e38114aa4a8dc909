"""How well a model fits a bounded sample of crops: as they are, inverted or at another scale."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import ceil, prod
from typing import NamedTuple

import numpy as np

from mitoshot.core.arrays import Array, CroppedArray, read_slice
from mitoshot.core.box import Box, to_triple
from mitoshot.core.geometry import GRID, Geometry
from mitoshot.core.mapper import Mapper
from mitoshot.core.options import Compute
from mitoshot.core.sampling import sample_midpoints
from mitoshot.imaging.intensity import SliceStats
from mitoshot.imaging.resampling import resample, to_working_image
from mitoshot.inference.contrast_groups import SliceIndex
from mitoshot.inference.network import PredictorCache
from mitoshot.inference.stack_statistics import StackStatistics
from mitoshot.models.manifest import InferenceSettings, Manifest
from mitoshot.models.model import Model

_MAX_SLICE_COUNT = 6
_MAX_RAW_SIDE = 2048
# In working pixels. The budget is that of one measurement.
_MIN_CROP_SIDE, _MAX_CROP_SIDE = 48, 352
_PIXEL_BUDGET = 750_000
_PROBABILITY_LEVELS = (0.2, 0.5, 0.8)


class ModelFit(NamedTuple):
    """A summary of the probabilities of a sample. Areas are in squared object widths.

    Attributes
    ----------
    confidence
        The fraction of the pixels with a probability above 0.2 whose probability is above 0.8.
    object_area
        The predicted area, which is about the number of objects.
    area
        The area of the sample.
    """

    confidence: float = 0
    object_area: float = 0
    area: float = 0


class _Crop(NamedTuple):
    """`shape` is the (y, x) shape of the one slice of `source` in working pixels."""

    source: CroppedArray
    stats: SliceStats
    shape: tuple[int, int]


def is_fit_measurable(manifest: Manifest) -> bool:
    """A paper model is unsure on any image, and a cell or nucleus is larger than a crop."""
    return manifest.method == "finetune" and manifest.structure not in ("cell", "nucleus")


class FitSampler:
    """Measures a model on at most `_PIXEL_BUDGET` pixels, whatever the size of the images."""

    def __init__(self, mapper: Mapper, statistics: Sequence[StackStatistics], model: Model) -> None:
        self._mapper, self._statistics, self._model = mapper, statistics, model
        # No TTA, and always the CPU, so that the outcome does not depend on --device.
        plain = Model(replace(model.manifest, inference=InferenceSettings()), model.files)
        self._predictors = PredictorCache(plain, Compute(threads=1, device="cpu"))

    def measure_fit(
        self, slices: Sequence[SliceIndex], *, inverted: bool = False, magnification: float = 1
    ) -> ModelFit:
        """Assume that objects are `magnification` times as wide as the model expects."""
        sampled = [slices[index] for index in sample_midpoints(len(slices), _MAX_SLICE_COUNT)]
        crops = [
            crop
            for order, index in enumerate(sampled)
            for crop in self._plan_crops(index, magnification, order, len(sampled))
        ]
        if not crops:
            return ModelFit()
        manifest = self._model.manifest
        count_pixels = partial(_count_pixels, self._predictors, manifest, inverted)
        counts = np.sum(list(self._mapper.stream("Checking the images", count_pixels, crops)), 0)
        total, possible, predicted, certain = counts.tolist()
        unit = (manifest.sizes.width / manifest.scale / manifest.geometry.output_stride) ** 2
        return ModelFit(certain / max(possible, 1), predicted / unit, total / unit)

    def _plan_crops(
        self, index: SliceIndex, magnification: float, order: int, slice_count: int
    ) -> list[_Crop]:
        """Return disjoint crops of one slice, which is at `order` among `slice_count`."""
        statistics, z = self._statistics[index[0]], index[1]
        volume = statistics.volume
        plane = volume.valid_box.plane(z)
        ratios = np.array(self._model.get_pixel_size_ratio(volume.voxel_size))
        scale, extent = ratios * self._model.manifest.scale * magnification, plane.shape[1:]
        # Tiles divide the slice evenly, so that a small image is covered whole.
        max_size = np.clip(_MAX_CROP_SIDE * scale, 1, _MAX_RAW_SIDE)
        tile_counts = np.ceil(extent / max_size).astype(int)
        rows, columns = ((extent / tile_counts / scale).astype(int) // GRID * GRID).tolist()
        if min(rows, columns) < _MIN_CROP_SIDE:
            return []
        size = to_triple((1, *np.ceil((rows, columns) * scale).astype(int)))
        tile_count = prod(tile_counts.tolist())
        tiles = sample_midpoints(tile_count, round(_PIXEL_BUDGET / slice_count / (rows * columns)))
        # Each slice is sampled at other positions.
        offset = ceil(order * tile_count / len(tiles) / slice_count)
        crops = []
        for tile in tiles:
            position = np.array(np.unravel_index((tile + offset) % tile_count, tile_counts))
            start = np.add(plane.start, (0, *(position * extent // tile_counts)))
            source = CroppedArray(volume.data, Box.of(size).move(to_triple(start)).clip(plane))
            crops.append(_Crop(source, statistics.stats[z], (rows, columns)))
        return crops


def _count_pixels(
    predictors: PredictorCache, manifest: Manifest, inverted: bool, crop: _Crop
) -> Array:
    """Return the number of output pixels with data, then of those above each probability level."""
    image = to_working_image(read_slice(crop.source, 0), crop.stats, crop.shape)
    if inverted:
        image = np.float32(2 * crop.stats.mean) - image
    network = manifest.geometry
    geometry = Geometry.at((1, 1), network.output_stride, network.receptive_radius)
    # As for a single image, the neighbour mean is a copy of the slice.
    inputs = np.stack([image] * manifest.input_depth)
    output = predictors.get_predictor(geometry).compute_probabilities(inputs, crop.stats)[0]
    if (nodata := crop.stats.read_nodata(crop.source.box)) is not None:
        output = output[resample(nodata, output.shape) < 0.5]
    counts = (np.count_nonzero(output > level) for level in _PROBABILITY_LEVELS)
    return np.array([output.size, *counts])
