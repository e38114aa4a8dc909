"""Batches of bounded size: many small objects, or one tile of a large object."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mitoshot.analysis.grouping import expand_counts, find_group_starts
from mitoshot.analysis.object_statistics import ObjectStatistics
from mitoshot.analysis.runs import clip_runs
from mitoshot.core.arrays import Array
from mitoshot.core.box import Box, Triple, to_triple


class Batch(NamedTuple):
    """Objects of one source, sorted by id, with the `start` and `stop` of each one's box.

    `rows` index `ObjectSurvey.objects`, and `blocks` are the blocks that contain their runs. For a
    tile of a large object, `tile` is the box without its halo.
    """

    source: int
    rows: Array
    ids: Array
    start: Array
    stop: Array
    blocks: Array
    tile: Box | None = None

    def read(self, block_runs: Sequence[Array]) -> Iterator[tuple[Array, Array]]:
        """Yield, for each block, the runs inside the boxes and the index of each run's object."""
        for block in self.blocks:
            runs = block_runs[int(block)]
            ids = np.ascontiguousarray(runs["id"])
            group_starts = np.searchsorted(ids, self.ids)
            object_indices, offsets = expand_counts(
                np.searchsorted(ids, self.ids, "right") - group_starts
            )
            runs = runs.take(group_starts[object_indices] + offsets)
            if self.tile is not None:
                runs, is_kept = clip_runs(runs, self.start[0], self.stop[0])
                object_indices = object_indices[is_kept]
            yield runs, object_indices


def batch_objects(
    statistics: ObjectStatistics, rows: Array, costs: Array, budget: float
) -> list[Batch]:
    """Group nearby objects into batches whose `costs` sum to about `budget`."""
    object_rows = np.ascontiguousarray(statistics.object_blocks[:, 0])
    group_starts, group_stops = (
        np.searchsorted(object_rows, rows),
        np.searchsorted(object_rows, rows, "right"),
    )
    order = np.argsort(statistics.object_blocks[group_starts, 1], kind="stable")
    sources = statistics.objects["source"][rows[order]]
    batches = []
    for members in np.split(order, find_group_starts(sources, np.cumsum(costs[order]) // budget))[
        1:
    ]:
        members.sort()
        objects = statistics.objects.take(rows[members])
        member_indices, offsets = expand_counts(group_stops[members] - group_starts[members])
        blocks = np.unique(
            statistics.object_blocks[group_starts[members][member_indices] + offsets, 1]
        )
        ids, start, stop = (objects[name].copy() for name in ("id", "start", "stop"))
        batches.append(Batch(int(objects["source"][0]), rows[members], ids, start, stop, blocks))
    return batches


def batch_tiles(
    statistics: ObjectStatistics, row: int, tile_shape: Triple, halo: Triple
) -> list[Batch]:
    """Split one object into tiles, on a grid that starts at its bounding box."""
    record = statistics.objects[row]
    bounds = Box(to_triple(record["start"]), to_triple(record["stop"]))
    blocks = statistics.object_blocks[statistics.object_blocks[:, 0] == row, 1]
    starts, stops = np.array([statistics.blocks[block][1] for block in blocks]).swapaxes(0, 1)
    batches = []
    for tile in bounds.split(tile_shape):
        start, stop = np.array(tile.grow(halo).clip(bounds))[:, None]
        tile_blocks = blocks[((starts < stop) & (stops > start)).all(axis=1)]
        if len(tile_blocks):
            rows, ids = np.array([row]), np.array([record["id"]])
            batches.append(Batch(int(record["source"]), rows, ids, start, stop, tile_blocks, tile))
    return batches
