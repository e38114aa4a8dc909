"""The record that inference keeps for each volume."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

import cv2
import numpy as np

from mitoshot.core.arrays import Array, ComputedArray, LazyArray
from mitoshot.core.box import Box
from mitoshot.inference.stack_statistics import StackStatistics
from mitoshot.postprocessing.output_grid import FOREGROUND_LEVEL, UINT8, OutputGrid
from mitoshot.postprocessing.z_smoothing import ZSampling


@dataclass(frozen=True)
class Region:
    """Where objects are kept: inside `cells` and outside `excluded`, both of full size."""

    cells: LazyArray | None = None
    excluded: LazyArray | None = None

    @property
    def is_restricted(self) -> bool:
        return self.cells is not None or self.excluded is not None

    def read(self, box: Box) -> Array:
        kept = np.ones(box.shape, bool) if self.cells is None else self.cells.read(box) != 0
        return kept if self.excluded is None else kept & (self.excluded.read(box) == 0)


@dataclass(frozen=True)
class VolumeLayout:
    """How a model meets one volume. `object_width` is in the volume's pixels."""

    statistics: StackStatistics
    region: Region
    grid: OutputGrid
    object_width: float
    z_sampling: ZSampling

    @property
    def discontinuities(self) -> frozenset[int]:
        return frozenset(self.statistics.find_discontinuities(self.object_width))


@dataclass(frozen=True)
class ObjectIds:
    """Ids from 1 to `count`, at full size and on the output grid.

    `defines_mask` is set once objects have been removed, which the mask must then follow.
    """

    ids: LazyArray
    grid_ids: LazyArray
    count: int
    defines_mask: bool = False


@dataclass(frozen=True)
class Prediction(VolumeLayout):
    """One volume's arrays. They are lazy, and can be read while the runner is open.

    Attributes
    ----------
    grid_probability, grid_cleaned
        The uint8 object probability on the output grid, before and after the clean-up.
    grid_edges
        The uint8 boundary and contact probabilities by channel name, if instances need them.
    guide_image
        The image on the output grid, for optical flow.
    objects
        The object ids, once instances have been separated.
    """

    grid_probability: LazyArray
    grid_cleaned: LazyArray
    grid_edges: Mapping[str, LazyArray] = field(default_factory=dict)
    guide_image: LazyArray | None = None
    objects: ObjectIds | None = None

    def get_objects(self) -> ObjectIds:
        assert self.objects is not None, "instances have not been separated"
        return self.objects

    @property
    def ids(self) -> LazyArray:
        return self.get_objects().ids

    @property
    def cells(self) -> LazyArray | None:
        """The cell ids, with 0 at no-data pixels, which are no part of the cytoplasm."""
        cells = self.region.cells
        return cells and ComputedArray(
            cells.shape, cells.dtype, partial(_read_cells, cells, self.statistics)
        )

    @property
    def excluded(self) -> LazyArray | None:
        return self.region.excluded

    @property
    def probability(self) -> LazyArray:
        """The full-size probability from 0 to 255, before the clean-up and the region."""
        upsampled = self.grid.upsample(self.grid_probability)
        return ComputedArray(
            upsampled.shape, UINT8, partial(_read_data, upsampled, self.statistics)
        )

    @property
    def mask(self) -> LazyArray:
        """The full-size mask of 0 and 255."""
        if self.objects and self.objects.defines_mask:
            return ComputedArray(self.ids.shape, UINT8, partial(_read_nonzero, self.ids))
        upsampled = self.grid.upsample(self.grid_cleaned)
        read = partial(_read_mask, upsampled, self.statistics, self.region)
        return ComputedArray(upsampled.shape, UINT8, read)


def _read_nonzero(ids: LazyArray, box: Box) -> Array:
    return (ids.read(box) != 0) * np.uint8(255)


def _read_mask(
    probability: LazyArray, statistics: StackStatistics, region: Region, box: Box
) -> Array:
    mask = _read_data(probability, statistics, box)
    for plane in mask:
        cv2.threshold(plane, FOREGROUND_LEVEL - 1, 255, cv2.THRESH_BINARY, plane)
    if region.is_restricted:
        mask *= region.read(box)
    return mask


def _read_data(probability: LazyArray, statistics: StackStatistics, box: Box) -> Array:
    """Read `probability`, with 0 where the image holds no data."""
    return _clear_nodata(probability.read(box), statistics, box)


def _read_cells(cells: LazyArray, statistics: StackStatistics, box: Box) -> Array:
    return _clear_nodata(cells.read(box).copy(), statistics, box)


def _clear_nodata(values: Array, statistics: StackStatistics, box: Box) -> Array:
    for plane, stats in zip(values, statistics.stats[box.slices[0]], strict=True):
        if stats.nodata_count and plane.any() and (nodata := stats.read_nodata(box)) is not None:
            plane[nodata] = 0
    return values
