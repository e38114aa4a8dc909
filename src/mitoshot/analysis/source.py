"""The input of the measurements: a volume of ids and its associated arrays."""

from dataclasses import dataclass
from math import prod

import numpy as np

from mitoshot.core.arrays import Array, LazyArray
from mitoshot.core.dataset import Volume

_NM_PER_UM = 1000


@dataclass(frozen=True)
class MeasureSource:
    """Ids (0 is background), with optional arrays of the same shape.

    Attributes
    ----------
    nucleus
        Non-zero inside a nucleus.
    cells
        One id for each cell.
    breaks
        Each z with a discontinuity between slices z - 1 and z. An object that ends there is cut.
    excluded
        Non-zero where objects were removed. These voxels are not part of the reference volume.
    confidence
        The model's confidence in each object, indexed by id.
    """

    ids: Volume
    image: LazyArray | None = None
    nucleus: LazyArray | None = None
    cells: LazyArray | None = None
    breaks: frozenset[int] = frozenset()
    excluded: LazyArray | None = None
    confidence: Array | None = None

    @property
    def is_2d(self) -> bool:
        return self.ids.shape[0] == 1

    @property
    def imaged_voxels(self) -> int:
        """The voxels of the valid region, less any recorded padding that is not `excluded`."""
        provenance = self.ids.provenance
        nodata_count = provenance.get("no_data_voxels", 0)
        if self.excluded is not None:
            nodata_count -= provenance.get("excluded_no_data_voxels", 0)
        return prod(self.ids.valid_box.shape) - nodata_count

    @property
    def is_calibrated(self) -> bool:
        """Whether every axis that the objects extend along has a known size."""
        return None not in self.ids.voxel_size[1 if self.is_2d else 0 :]

    @property
    def has_known_shape(self) -> bool:
        """Whether shapes can be measured: pixels may be taken as square, voxels never as cubic."""
        return self.is_2d or self.is_calibrated

    @property
    def unit(self) -> str:
        return "px" if self.is_2d and not self.is_calibrated else "um"

    @property
    def spacing(self) -> Array:
        """The (z, y, x) steps in `unit`. NaN where unknown; 1 along the z of a single image."""
        if self.unit == "px":
            return np.ones(3)
        steps = np.array(self.ids.voxel_size, float) / _NM_PER_UM
        return np.r_[1, steps[1:]] if self.is_2d else steps
