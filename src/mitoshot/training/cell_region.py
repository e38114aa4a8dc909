"""The cells that --within and --cell select on the labelled slices: the same as in inference."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from mitoshot.blocks.runner import Runner
from mitoshot.core.arrays import Array, ComputedArray, LazyArray
from mitoshot.core.box import Box
from mitoshot.core.dataset import Volume
from mitoshot.core.errors import LabelError
from mitoshot.core.options import Compute
from mitoshot.inference.prediction import Region
from mitoshot.inference.roi import Roi, RoiSelection
from mitoshot.inference.stack_statistics import compute_stack_statistics
from mitoshot.io.labels.labelled import LabelledSlice

_MIN_LABEL_FRACTION_IN_CELL = 0.02
_ADVICE = "Give --within a model, a mask for every slice, or masks of only that cell."


@dataclass
class CellRegion:
    """The region of one volume, which is computed only for the slices that are read."""

    runner: Runner
    compute: Compute
    rois: RoiSelection
    drawn_cells: Roi | None
    volume_index: int
    volume: Volume
    _planes: dict[int, Array] = field(default_factory=dict)

    @property
    def array(self) -> LazyArray:
        return ComputedArray(self.volume.shape, np.dtype(bool), self._read)

    def check_selection(self, labelled: LabelledSlice) -> None:
        """Raise `LabelError` if a cell that was selected in 2D is not the labelled one."""
        if self.rois.point is None or self._tracked_cell:
            return
        objects = labelled.read(labelled.box)[0] != 0
        inside = objects & self._read(labelled.box)[0]
        if inside.sum() < _MIN_LABEL_FRACTION_IN_CELL * objects.sum():
            raise LabelError(
                f"The labels of slice {labelled.name} lie outside the cell that --cell selects "
                f"there. {_ADVICE}"
            )

    def _read(self, box: Box) -> Array:
        for z in range(box.start[0], box.stop[0]):
            if z not in self._planes:
                self._planes[z] = self._compute_plane(z)
        return np.stack([self._planes[z][box.slices[1:]] for z in range(box.start[0], box.stop[0])])

    def _compute_plane(self, z: int) -> Array:
        point = self.rois.point
        if self._tracked_cell:
            cell = self._tracked_cell.read(Box.of(self.volume.shape).plane(z))[0]
            if self.drawn_cells is None:
                return cell
            ids = self._read_cells(RoiSelection(within=self.drawn_cells), z, cell_ids=True)
            return (ids == _find_best_overlap(ids, cell)) & (ids != 0)
        if point and len(point) == 3 and point[0] != z:
            return self._match_cell(z, point)
        return self._read_cells(replace(self.rois, point=point and point[-2:]), z) != 0

    @cached_property
    def _tracked_cell(self) -> Region | None:
        """The cell of --cell in 3D; None without --cell, or if the masks lack some slices."""
        if self.rois.point is None:
            return None
        try:
            return self._resolve(self.rois, Box.of(self.volume.shape))
        except LabelError:
            return None

    def _match_cell(self, z: int, point: tuple[int, ...]) -> Array:
        """Find the cell at `point` on slice `z`, with no masks of the slices in between."""
        all_cells = replace(self.rois, point=None)
        ids = self._read_cells(all_cells, z, cell_ids=True)
        if np.count_nonzero(np.unique(ids)) <= 1:
            return ids != 0
        try:
            reference = self._read_cells(all_cells, point[0], cell_ids=True)
        except LabelError:
            reference = np.zeros_like(ids)
        # Cells drift, and ids may be numbered slice by slice, so position and id must agree.
        cell_id = reference[point[1:]]
        if not cell_id or _find_best_overlap(ids, reference == cell_id) != cell_id:
            raise LabelError(
                f"--cell {','.join(map(str, point))} cannot be followed to slice "
                f"{self.volume.slice_name(z)}, which has several cells, because --within has "
                f"masks of only some slices. {_ADVICE}"
            )
        return ids == cell_id

    def _read_cells(self, rois: RoiSelection, z: int, *, cell_ids: bool = False) -> Array:
        whole = Box.of(self.volume.shape)
        cells = self._resolve(rois, whole.plane(z), cell_ids=cell_ids).cells
        assert cells is not None
        return cells.read(whole.plane(0))[0]

    def _resolve(self, rois: RoiSelection, box: Box, *, cell_ids: bool = False) -> Region:
        volume = self.volume if box.shape == self.volume.shape else self.volume.crop(box)
        statistics = compute_stack_statistics(self.runner, [volume])
        cropped = rois.crop(self.volume_index, box)
        return cropped.resolve(self.runner, statistics, self.compute, cell_ids=cell_ids)[0]


def _find_best_overlap(ids: Array, mask: Array) -> int:
    """Return the id that covers most of `mask`, or 0 if there is none in it."""
    values, counts = np.unique(ids[mask & (ids != 0)], return_counts=True)
    return int(values[counts.argmax()]) if values.size else 0
