"""Instance separation of a plain mask, in which each connected component is processed alone.

A component is cropped to its bounding box and separated at its own width. Its objects are therefore
independent of its position, of the other components, and of the extent of the mask.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import cc3d
import numpy as np

from mitoshot.blocks.runner import Runner
from mitoshot.core.arrays import Array, ComputedArray, CroppedArray, LazyArray, SlicedArray
from mitoshot.core.box import Box, Triple, to_triple
from mitoshot.core.dataset import VoxelSize
from mitoshot.postprocessing.instances.component_geometry import (
    ComponentGeometry,
    measure_components,
)
from mitoshot.postprocessing.instances.components import label_components
from mitoshot.postprocessing.instances.contacts import MIN_MARKER_HEIGHT, SADDLE_RATIO
from mitoshot.postprocessing.instances.distance_map import (
    DistanceMapInput,
    compute_coarse_distance,
)
from mitoshot.postprocessing.instances.fragments import ID_DTYPE, MergedFragments
from mitoshot.postprocessing.instances.separation import (
    SeparatedObjects,
    SeparationInput,
    separate_objects,
)
from mitoshot.postprocessing.instances.slabs import StackedIds, find_slab_limits

# The width of a component over its shorter mean chord in the plane of the slices.
_WIDTH_PER_CHORD = 1.2
# Smaller components, in one slice and in several, have too few voxels to resolve a constriction.
_MIN_PIXEL_COUNT, _MIN_VOXEL_COUNT = 60, 320
# Components with a larger bounding box are separated without screening.
_MAX_SCREENED_VOXELS = 2**23
# Components that are no larger than a tile, and start in the same one, are read together.
_TILE_SHAPE = (32, 256, 256)
_LEVEL_RATIO = 1.1


class PlainMask(NamedTuple):
    """A mask without a boundary channel. Slice z of `discontinuities` does not continue z - 1."""

    data: LazyArray
    voxel_size: VoxelSize
    discontinuities: frozenset[int] = frozenset()


class _Components(NamedTuple):
    """Components of one slab: their ids, bounding boxes, and voxel sizes in units of width."""

    slab_index: int
    ids: Array
    starts: Array
    stops: Array
    spacings: Array

    def select(self, rows: Array) -> _Components:
        return _Components(
            self.slab_index,
            self.ids[rows],
            self.starts[rows],
            self.stops[rows],
            self.spacings[rows],
        )

    def build_inputs(self, labels: LazyArray) -> Iterator[SeparationInput]:
        columns = (self.ids, self.starts, self.stops, self.spacings)
        for component_id, start, stop, (z, y, x) in zip(
            *map(np.ndarray.tolist, columns), strict=True
        ):
            box = Box(to_triple(start), to_triple(stop))
            read = partial(_read_component, CroppedArray(labels, box), component_id)
            mask = ComputedArray(box.shape, np.dtype(bool), read)
            yield SeparationInput(mask=mask, boundary=None, spacing=(z, y, x), width=1)


@dataclass(frozen=True)
class _SplitComponents:
    """Component ids. The first part of a split component keeps its id; the others get new ids."""

    labels: MergedFragments
    split: _Components
    parts: tuple[SeparatedObjects, ...]
    dtype: np.dtype[Any] = field(default=ID_DTYPE, init=False)

    @property
    def shape(self) -> Triple:
        return self.labels.shape

    @property
    def count(self) -> int:
        return self.labels.count + sum(part.count - 1 for part in self.parts)

    def read(self, box: Box) -> Array:
        ids, starts, stops = self.labels.read(box), self.split.starts, self.split.stops
        last_ids = np.cumsum([self.labels.count, *(part.count - 1 for part in self.parts)])
        for row in np.flatnonzero(((starts < box.stop) & (stops > box.start)).all(axis=1)):
            overlap = Box(to_triple(starts[row]), to_triple(stops[row])).clip(box)
            part_ids = self.parts[row].ids.read(overlap.move(-starts[row]))
            offset = int(last_ids[row]) - 1
            np.add(part_ids, offset, out=ids[overlap.within(box)], where=part_ids > 1)
        return ids


def separate_components(runner: Runner, masks: Sequence[PlainMask]) -> list[SeparatedObjects]:
    """Separate the touching objects of each mask by their shape."""
    limits = [find_slab_limits(mask.data.shape[0], mask.discontinuities) for mask in masks]
    slabs = [
        (CroppedArray.slices(mask.data, *slab), mask.voxel_size)
        for mask, mask_limits in zip(masks, limits, strict=True)
        for slab in mask_limits
    ]
    labels = label_components(runner, [data for data, _ in slabs])
    components = [
        _select_large_components(index, geometry, slabs[index][1])
        for index, geometry in enumerate(measure_components(runner, labels))
    ]
    candidates = _screen_components(runner, labels, components)
    inputs = [item for slab in candidates for item in slab.build_inputs(labels[slab.slab_index])]
    separated = iter(separate_objects(runner, inputs))
    slab_ids = []
    for slab_labels, slab in zip(labels, candidates, strict=True):
        parts = list(islice(separated, len(slab.ids)))
        rows = np.flatnonzero([part.count > 1 for part in parts])
        slab_ids.append(
            _SplitComponents(slab_labels, slab.select(rows), tuple(parts[row] for row in rows))
        )
    remaining = iter(slab_ids)
    stacks = [StackedIds(tuple(islice(remaining, len(mask_limits)))) for mask_limits in limits]
    return [SeparatedObjects(stack, sum(slab.count for slab in stack.slabs)) for stack in stacks]


def _select_large_components(
    slab_index: int, geometry: ComponentGeometry, voxel_size: VoxelSize
) -> _Components:
    z, y, x = voxel_size
    if not (y and x):
        z, y, x = None, 1, 1
    is_flat = geometry.stops[:, 0] - geometry.starts[:, 0] == 1
    # Mean chord lengths: along z in slices, and along y and x in the unit of `voxel_size`.
    chords = geometry.voxel_counts[:, None] / geometry.run_counts * (1, y, x)
    plane_chords = chords[:, 1:].min(axis=1)
    # An unknown z step is the one that makes the chords equal. Slices are no thinner than pixels.
    z_steps = z or np.maximum(plane_chords / chords[:, 0], min(y, x))
    spacings = np.stack(np.broadcast_arrays(z_steps, y, x, plane_chords)[:3], axis=1)
    spacings = spacings / (_WIDTH_PER_CHORD * plane_chords[:, None])
    spacings[is_flat, 0] = 1
    ids = np.arange(1, len(is_flat) + 1)
    components = _Components(slab_index, ids, geometry.starts, geometry.stops, spacings)
    return components.select(
        geometry.voxel_counts >= np.where(is_flat, _MIN_PIXEL_COUNT, _MIN_VOXEL_COUNT)
    )


def _screen_components(
    runner: Runner, labels: Sequence[LazyArray], components: Sequence[_Components]
) -> list[_Components]:
    """Keep the components that may split. This is much cheaper than separating each one."""
    batches = [(slab, rows) for slab in components for rows in _batch_components(slab)]
    items = [slab.select(rows) for slab, rows in batches]
    results = runner.stream("Finding constrictions", partial(_screen_batch, labels), items)
    is_candidate = [np.ones(len(slab.ids), bool) for slab in components]
    for may_split, (slab, rows) in zip(results, batches, strict=True):
        is_candidate[slab.slab_index][rows] = may_split
    return list(map(_Components.select, components, is_candidate))


def _batch_components(components: _Components) -> list[Array]:
    """Return groups of rows whose joint bounding box fits in memory."""
    shapes = components.stops - components.starts
    is_small = (shapes <= _TILE_SHAPE).all(axis=1)
    is_medium = ~is_small & (shapes.prod(axis=1) <= _MAX_SCREENED_VOXELS)
    tiles = np.unique(components.starts[is_small] // _TILE_SHAPE, axis=0, return_inverse=True)[1]
    rows = np.flatnonzero(is_small)[np.argsort(tiles, kind="stable")]
    tile_groups = np.split(rows, np.bincount(tiles).cumsum())[:-1]
    return [*tile_groups, *np.flatnonzero(is_medium)[:, None]]


def _screen_batch(labels: Sequence[LazyArray], batch: _Components) -> list[bool]:
    corner = batch.starts.min(axis=0)
    ids = labels[batch.slab_index].read(Box(to_triple(corner), to_triple(batch.stops.max(axis=0))))
    local = batch._replace(starts=batch.starts - corner, stops=batch.stops - corner)
    return [
        _has_several_markers(
            compute_coarse_distance(DistanceMapInput(item.mask, None, item.spacing))
        )
        for item in local.build_inputs(SlicedArray(ids))
    ]


def _has_several_markers(distance: Array) -> bool:
    """Return whether a low saddle separates two maxima. Borderline cases give True."""
    is_peak = distance >= MIN_MARKER_HEIGHT
    for axis in range(3):
        heights, peaks = np.swapaxes(distance, 0, axis), np.swapaxes(is_peak, 0, axis)
        peaks[1:] &= heights[1:] >= heights[:-1]
        peaks[:-1] &= heights[:-1] > heights[1:]
    peak_heights = distance[is_peak]
    if len(peak_heights) < 2:
        return False
    # Each peak is tested at a level that is at or a little above its highest separating saddle.
    level = np.partition(peak_heights, -2)[-2] * SADDLE_RATIO * _LEVEL_RATIO
    while level >= peak_heights.min() * SADDLE_RATIO:
        regions = cc3d.connected_components(distance > level, connectivity=6)[is_peak]
        marked = regions[peak_heights * SADDLE_RATIO * _LEVEL_RATIO**2 >= level]
        if marked.min() != marked.max():
            return True
        level /= _LEVEL_RATIO
    return False


def _read_component(labels: LazyArray, component_id: int, box: Box) -> Array:
    return labels.read(box) == component_id
