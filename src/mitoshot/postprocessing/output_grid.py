"""Conversion between a predictor's output grid and full-resolution pixels."""

from dataclasses import dataclass
from functools import partial
from math import ceil

import cv2
import numpy as np

from mitoshot.core.arrays import Array, ComputedArray, CroppedArray, LazyArray, read_padded
from mitoshot.core.box import Box, Triple
from mitoshot.core.geometry import Geometry

# The lowest uint8 probability above 0.5.
FOREGROUND_LEVEL = 128
UINT8 = np.dtype(np.uint8)


@dataclass(frozen=True)
class OutputGrid:
    """The output pixels that cover `valid_box` in a volume of shape `full_shape`."""

    geometry: Geometry
    valid_box: Box
    full_shape: Triple

    @property
    def shape(self) -> Triple:
        depth, rows, columns = self.valid_box.shape
        height, width = self.geometry.output_pixel_size
        return depth, ceil(rows / height), ceil(columns / width)

    def to_raw_box(self, output_box: Box) -> Box:
        """Snap `output_box` to the grid and convert it to pixels relative to `valid_box`."""
        return Box(*map(self.geometry.to_raw, output_box.snap(self.geometry.output_step)))

    def to_output_box(self, raw_box: Box) -> Box:
        return Box(*map(self.geometry.to_output, raw_box.snap(self.geometry.grid)))

    def upsample(self, values: LazyArray) -> LazyArray:
        """Interpolate uint8 `values` to full resolution, with 0 outside `valid_box`."""
        return ComputedArray(self.full_shape, UINT8, partial(self._upsample_block, values))

    def upsample_ids(self, ids: LazyArray, mask: LazyArray, max_id: int) -> LazyArray:
        """Give each pixel of the full-resolution `mask` the nearest non-zero value of `ids`."""
        dtype = np.dtype(np.uint16 if max_id < 2**16 else np.uint32)
        return ComputedArray(
            self.full_shape, dtype, partial(self._upsample_id_block, ids, mask, dtype)
        )

    def compute_area_fraction(self, mask: LazyArray, output_box: Box) -> Array:
        """Return the fraction (0 to 255) of each output pixel that `mask` covers."""
        raw_box = self.to_raw_box(output_box)
        snapped_box = self.to_output_box(raw_box)
        inside = read_padded(CroppedArray(mask, self.valid_box), raw_box, "edge") != 0
        planes = [
            cv2.resize(
                plane.astype(np.float32), snapped_box.shape[:0:-1], interpolation=cv2.INTER_AREA
            )
            for plane in inside
        ]
        return np.ceil(np.stack(planes)[output_box.within(snapped_box)] * 255 - 0.01).astype(
            np.uint8
        )

    def _to_local_box(self, box: Box) -> Box:
        return box.move(-a for a in self.valid_box.start)

    def _upsample_block(self, values: LazyArray, box: Box) -> Array:
        clipped_box = box.clip(self.valid_box)
        result = (np.empty if clipped_box == box else np.zeros)(box.shape, np.uint8)
        if 0 in clipped_box.shape:
            return result
        local_box = self._to_local_box(clipped_box)
        output_box = self.to_output_box(local_box.grow((0, *self.geometry.tile_step)))
        raw_box = self.to_raw_box(output_box)
        target = result[clipped_box.within(box)]
        for z, plane in enumerate(read_padded(values, output_box, "edge")):
            upsampled = cv2.resize(
                plane, raw_box.shape[:0:-1], interpolation=cv2.INTER_LINEAR_EXACT
            )
            target[z] = upsampled[local_box.within(raw_box)[1:]]
        return result

    def _upsample_id_block(
        self, ids: LazyArray, mask: LazyArray, dtype: np.dtype, box: Box
    ) -> Array:
        result = np.zeros(box.shape, dtype)
        inside = mask.read(box) != 0
        if not inside.any():
            return result
        local_box = self._to_local_box(box)
        output_box = self.to_output_box(local_box.grow((0, *self.geometry.tile_step)))
        (rows, second_rows, row_offsets), (columns, second_columns, column_offsets) = (
            _find_two_nearest(
                local_box.start[axis], local_box.stop[axis], size, output_box.start[axis]
            )
            for axis, size in zip((1, 2), self.geometry.output_pixel_size, strict=True)
        )
        for z, plane in enumerate(read_padded(ids, output_box).astype(dtype)):
            nearest = plane.take(columns, axis=1).take(rows, axis=0)
            np.multiply(nearest, inside[z], out=result[z])
            # An edge pixel may lie in an output pixel with id 0: use the three next nearest.
            y, x = np.divmod(np.flatnonzero(inside[z] & (nearest == 0)), box.shape[2])
            row_neighbors, column_neighbors = (
                plane[second_rows[y], columns[x]],
                plane[rows[y], second_columns[x]],
            )
            use_row_neighbor = (row_neighbors > 0) & (
                (row_offsets[y] >= column_offsets[x]) | (column_neighbors == 0)
            )
            fallback_ids = np.where(use_row_neighbor, row_neighbors, column_neighbors)
            result[z, y, x] = np.where(
                fallback_ids > 0, fallback_ids, plane[second_rows[y], second_columns[x]]
            )
        return result


def _find_two_nearest(
    start: int, stop: int, size: float, origin: int
) -> tuple[Array, Array, Array]:
    """Return each pixel's two nearest output pixels, and its distance from the nearest's centre.

    The indices are relative to `origin`.
    """
    position = (np.arange(start, stop) + 0.5) / size
    nearest = np.floor(position).astype(int)
    offset = position - nearest - 0.5
    return nearest - origin, nearest - origin + np.where(offset < 0, -1, 1), np.abs(offset)
