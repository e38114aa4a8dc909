"""The bounding box, size and chord lengths of each connected component."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from mitoshot.blocks.runner import Runner
from mitoshot.core.arrays import Array, read_padded
from mitoshot.core.box import Box
from mitoshot.postprocessing.instances.fragments import MergedFragments


class ComponentGeometry(NamedTuple):
    """One row for each component of a volume.

    Attributes
    ----------
    starts, stops
        The (z, y, x) corners of the bounding box.
    run_counts
        The number of runs of voxels along z, y and x. `voxel_counts / run_counts` is the mean
        chord length.
    """

    starts: Array
    stops: Array
    voxel_counts: Array
    run_counts: Array

    @classmethod
    def create_empty(cls, count: int) -> ComponentGeometry:
        starts = np.full((count, 3), np.iinfo(np.int64).max)
        return cls(starts, np.zeros_like(starts), np.zeros(count, np.int64), np.zeros_like(starts))

    def add(self, rows: Array, other: ComponentGeometry) -> None:
        """Merge `other` into the distinct `rows`."""
        self.starts[rows] = np.minimum(self.starts[rows], other.starts)
        self.stops[rows] = np.maximum(self.stops[rows], other.stops)
        self.voxel_counts[rows] += other.voxel_counts
        self.run_counts[rows] += other.run_counts


def measure_components(
    runner: Runner, components: Sequence[MergedFragments]
) -> Iterator[ComponentGeometry]:
    """Yield the geometry of each volume. Row n describes id n + 1."""
    boxes = [list(Box.of(ids.shape).split(ids.fragments.block)) for ids in components]
    items = [(index, box) for index, volume_boxes in enumerate(boxes) for box in volume_boxes]
    results = runner.stream("Measuring components", partial(_measure_block, components), items)
    for ids, volume_boxes in zip(components, boxes, strict=True):
        geometry = ComponentGeometry.create_empty(ids.count)
        for _ in volume_boxes:
            geometry.add(*next(results))
        yield geometry


def _measure_block(
    components: Sequence[MergedFragments], item: tuple[int, Box]
) -> tuple[Array, ComponentGeometry]:
    index, box = item
    ids = read_padded(components[index], Box(box.grow((1, 1, 1)).start, box.stop))
    inside = ids != 0
    block = inside[1:, 1:, 1:]
    # A row's runs are clipped to the block, so that each has a start and a stop.
    edges = np.flatnonzero(np.diff(block, axis=2, prepend=False, append=False))
    lengths = edges[1::2] - edges[::2]
    z, y, x = np.unravel_index(edges[::2], (*box.shape[:2], box.shape[2] + 1))
    labels, run_rows = np.unique(ids[z + 1, y + 1, x + 1], return_inverse=True)
    geometry = ComponentGeometry.create_empty(len(labels))
    for axis, start in enumerate((z, y, x)):
        start = start + box.start[axis]
        np.minimum.at(geometry.starts[:, axis], run_rows, start)
        np.maximum.at(geometry.stops[:, axis], run_rows, start + (lengths if axis == 2 else 1))
    np.add.at(geometry.voxel_counts, run_rows, lengths)
    offsets = np.cumsum(lengths) - lengths
    for axis, previous in enumerate(
        (inside[:-1, 1:, 1:], inside[1:, :-1, 1:], inside[1:, 1:, :-1])
    ):
        start_counts = np.add.reduceat(~previous[block], offsets, dtype=np.int64)
        np.add.at(geometry.run_counts[:, axis], run_rows, start_counts)
    return labels - 1, geometry
