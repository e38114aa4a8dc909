"""Regions of interest: --within, --exclude and --cell, for training and inference alike."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from mitoshot.blocks.runner import Runner
from mitoshot.core.arrays import Array, ComputedArray, CroppedArray, LazyArray
from mitoshot.core.box import Box, ceil_div
from mitoshot.core.dataset import Dataset, Volume
from mitoshot.core.errors import InputError
from mitoshot.core.geometry import Geometry
from mitoshot.core.options import Compute
from mitoshot.core.progress import log
from mitoshot.inference.instances import create_area_fraction_stage
from mitoshot.inference.options import parse_cell
from mitoshot.inference.prediction import Region
from mitoshot.inference.stack_statistics import StackStatistics
from mitoshot.inference.stages import predict
from mitoshot.io.checks import format_shape
from mitoshot.models.model import Model, is_model, to_model
from mitoshot.postprocessing.output_grid import OutputGrid

# A model, or a mask for each volume.
type Roi = Model | Sequence[LazyArray]

_COARSE_SIDE = 384
_BAND_PIXELS = 2**22


@dataclass(frozen=True)
class RoiSelection:
    """`point` selects one cell of `within`, as `parse_cell` returns it."""

    within: Roi | None = None
    exclude: Roi | None = None
    point: tuple[int, ...] | None = None

    @classmethod
    def open(cls, dataset: Dataset, within: Any, exclude: Any, cell: str) -> RoiSelection:
        return cls(
            open_roi(within, dataset),
            open_roi(exclude, dataset, option="--exclude"),
            parse_cell(cell),
        )

    @property
    def models(self) -> list[Model]:
        return [roi for roi in (self.exclude, self.within) if isinstance(roi, Model)]

    def check_point(self, dataset: Dataset) -> None:
        if self.point is not None and self.within is None:
            raise InputError("--cell chooses among the cells of --within, which is not given.")
        if not self.point:
            return
        for volume in dataset.volumes:
            if np.greater_equal(self.point, volume.shape[-len(self.point) :]).any():
                shape = format_shape(volume.shape)
                raise InputError(f"The point given by --cell is outside {volume.name} ({shape}).")

    def crop(self, volume_index: int, box: Box, copies: int = 1) -> RoiSelection:
        """Return the selection for a dataset that holds `copies` of one box of one volume."""

        def crop_roi(roi: Roi | None) -> Roi | None:
            if roi is None or isinstance(roi, Model):
                return roi
            return [CroppedArray(roi[volume_index], box)] * copies

        return replace(self, within=crop_roi(self.within), exclude=crop_roi(self.exclude))

    def resolve(
        self,
        runner: Runner,
        statistics: Sequence[StackStatistics],
        compute: Compute,
        *,
        cell_ids: bool = False,
    ) -> list[Region]:
        """Return the region of each volume. With `cell_ids`, each cell has its own id."""
        ids = cell_ids or self.point is not None
        cells = _compute_arrays(runner, self.within, statistics, compute, ids=ids)
        excluded = _compute_arrays(runner, self.exclude, statistics, compute, ids=False)
        if self.point is not None:
            cells = [
                array and _select_cell(array, item.volume, self.point)
                for array, item in zip(cells, statistics, strict=True)
            ]
        return list(map(Region, cells, excluded))


def open_roi(
    source: Any,
    dataset: Dataset,
    *,
    option: str = "--within",
    allow_missing: bool = False,
    first_slice: int | None = None,
) -> Roi | None:
    """With `allow_missing`, masks may lack slices, and reading one of those raises a LabelError."""
    if source is None:
        return None
    if is_model(source):
        return to_model(source)
    from mitoshot.io.labels.reading import align_masks

    return align_masks(
        source, dataset, option=option, allow_missing=allow_missing, first_slice=first_slice
    )


def _compute_arrays(
    runner: Runner,
    roi: Roi | None,
    statistics: Sequence[StackStatistics],
    compute: Compute,
    *,
    ids: bool,
) -> Sequence[LazyArray | None]:
    if roi is None:
        return [None] * len(statistics)
    if not isinstance(roi, Model):
        names = (f"The mask for {item.volume.name}" for item in statistics)
        return read_roi(runner, list(map(Volume, names, roi)), ids=ids)
    predictions = predict(
        runner,
        statistics,
        roi,
        compute,
        objects=ids,
        # A cell is far larger than any shift between slices, and continues across it.
        split_at_discontinuities=False,
        title="Finding cells or nuclei",
    )
    return [prediction.ids if ids else prediction.mask for prediction in predictions]


def _read_one_id(ids: LazyArray, selected: int, box: Box) -> Array:
    values = ids.read(box)
    return values * (values == selected)


def _select_cell(ids: LazyArray, volume: Volume, point: tuple[int, ...]) -> LazyArray:
    """Keep the cell at (z, y, x) or (y, x), or with an empty `point` the most central one."""
    centre = [(start + stop) // 2 for start, stop in zip(*volume.valid_box, strict=True)]
    z, y, x = (*centre[: 3 - len(point)], *point)
    selected = int(ids.read(Box((z, y, x), (z + 1, y + 1, x + 1))).item())
    if point and not selected:
        raise InputError(f"--cell: {volume.name} has no cell at pixel {y},{x} of slice {z}.")
    if not selected:
        outwards = sorted(range(volume.shape[0]), key=lambda other: abs(other - z))
        selected = next(filter(None, (_find_nearest_id(ids, other, y, x) for other in outwards)), 0)
    if not selected:
        log.info(f"--within holds no cell in {volume.name}, so nothing is kept there.")
    return ComputedArray(ids.shape, ids.dtype, partial(_read_one_id, ids, selected))


def _find_nearest_id(ids: LazyArray, z: int, y: int, x: int) -> int:
    best = (np.inf, 0)
    width = ids.shape[2]
    for band in Box.of(ids.shape).plane(z).split((1, ceil_div(_BAND_PIXELS, width), width)):
        plane = ids.read(band)[0]
        rows, columns = np.nonzero(plane)
        if rows.size:
            distances = np.hypot(rows + band.start[1] - y, columns - x)
            nearest = distances.argmin()
            best = min(best, (distances[nearest], int(plane[rows[nearest], columns[nearest]])))
    return best[1]


def read_roi(runner: Runner, volumes: Sequence[Volume], *, ids: bool) -> list[LazyArray]:
    """Decode a user's masks. With `ids`, binary ones are separated at their gaps and necks."""
    from mitoshot.analysis.values import inspect_values
    from mitoshot.io.labels.numbering import is_numbered_per_slice
    from mitoshot.postprocessing.instances.separation import (
        SeparationInput,
        estimate_typical_width,
        separate_objects,
    )

    inspected = inspect_values(runner, volumes)
    arrays = [mask.volume.data for mask in inspected]
    grids = {}
    for index, mask in enumerate(inspected):
        is_renumbered = ids and not mask.binary and is_numbered_per_slice(mask.volume)
        if is_renumbered:
            log.warning(f"{mask.volume.name}: ids change from slice to slice, and are ignored.")
        if is_renumbered or (ids and mask.binary):
            shape = mask.volume.shape
            factor = max(min(shape[1:]) // _COARSE_SIDE, 1)
            grids[index] = OutputGrid(Geometry.at((factor, factor), 1, 0), Box.of(shape), shape)
    stages = [
        create_area_fraction_stage(runner, grid, partial(grid.compute_area_fraction, arrays[index]))
        for index, grid in grids.items()
    ]
    inputs = [
        SeparationInput(
            mask=fraction,
            boundary=ComputedArray(fraction.shape, fraction.dtype, partial(_read_edges, fraction)),
            spacing=(1, 1, 1),
            width=estimate_typical_width(fraction, (1, 1, 1)),
        )
        for fraction in runner.run("Reading cells", stages)
    ]
    for (index, grid), cells in zip(grids.items(), separate_objects(runner, inputs), strict=True):
        log.info(f"Cells separated in a binary mask, by its gaps and necks: {cells.count}.")
        arrays[index] = grid.upsample_ids(cells.ids, arrays[index], cells.count)
    return arrays


def _read_edges(area_fraction: LazyArray, box: Box) -> Array:
    return (area_fraction.read(box) < 255) * np.uint8(255)
