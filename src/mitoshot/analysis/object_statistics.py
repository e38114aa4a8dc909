"""A single pass over the ids that computes each object's moments and stores its runs on disk."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from mitoshot.analysis.grouping import find_group_starts
from mitoshot.analysis.runs import Block, encode_block, plan_blocks
from mitoshot.analysis.source import MeasureSource
from mitoshot.core.arrays import Array
from mitoshot.core.mapper import Mapper

# `centre` and `scatter` (second moments about the centre, summed) are in voxels.
MOMENTS_DTYPE = np.dtype(
    [
        ("source", "i8"),
        ("id", "i8"),
        ("voxels", "i8"),
        ("start", "i8", 3),
        ("stop", "i8", 3),
        ("centre", "f8", 3),
        ("scatter", "f8", (3, 3)),
        ("boundary", "f8"),
        ("intensity", "f8"),
    ]
)
CELL_OVERLAP_DTYPE = np.dtype([("source", "i8"), ("id", "i8"), ("cell", "i8"), ("voxels", "i8")])


@dataclass(frozen=True)
class ObjectStatistics:
    """The objects of all sources, sorted by source and id.

    Attributes
    ----------
    runs
        The runs of each of `blocks`.
    object_blocks
        Sorted (row of `objects`, block index) pairs: the blocks that contain each object.
    shares
        The voxel count of each object in each cell, in the same order. Cell 0 is outside all cells.
    slice_pixels
        For each source, the foreground pixel count of each slice.
    """

    sources: Sequence[MeasureSource]
    blocks: list[Block]
    runs: Sequence[Array]
    objects: Array
    object_blocks: Array
    shares: Array
    slice_pixels: list[Array]

    def split_rows_by_source(self, table: Array) -> Iterator[slice]:
        limits = np.searchsorted(table["source"], np.arange(len(self.sources) + 1))
        return (slice(*pair) for pair in pairwise(limits))


def compute_object_statistics(mapper: Mapper, sources: Sequence[MeasureSource]) -> ObjectStatistics:
    blocks = plan_blocks(sources, mapper.block_bytes)
    runs = mapper.map("Reading objects", partial(encode_block, sources), blocks)
    slice_pixels = [np.zeros(source.ids.shape[0], np.int64) for source in sources]
    block_moments, block_overlaps = [], []
    results = mapper.stream(
        "Measuring", partial(_compute_block_moments, runs), list(enumerate(blocks))
    )
    for (moments, overlaps, pixels), (source_index, box) in zip(results, blocks, strict=True):
        block_moments.append(moments)
        block_overlaps.append(overlaps)
        slice_pixels[source_index][box.slices[0]] += pixels
    partial_moments = np.concatenate(block_moments)
    order = np.lexsort((partial_moments["id"], partial_moments["source"]))
    objects, rows = _merge_moments(partial_moments.take(order))
    object_blocks = np.c_[
        rows, np.repeat(np.arange(len(blocks)), list(map(len, block_moments)))[order]
    ]
    cell_overlaps = _merge_cell_overlaps(np.concatenate(block_overlaps))
    return ObjectStatistics(
        sources, blocks, runs, objects, object_blocks, cell_overlaps, slice_pixels
    )


def _compute_block_moments(
    block_runs: Sequence[Array], job: tuple[int, Block]
) -> tuple[Array, Array, Array]:
    index, (source_index, box) = job
    runs = block_runs[index]
    group_starts = find_group_starts(runs["id"])
    sum_by_object = partial(np.add.reduceat, indices=group_starts)
    lengths, starts = runs["length"].astype(np.int64), runs["start"].T.astype(np.int64, order="C")
    moments = np.zeros(len(group_starts), MOMENTS_DTYPE)
    moments["source"], moments["id"], moments["voxels"] = (
        source_index,
        runs["id"][group_starts],
        sum_by_object(lengths),
    )
    moments["boundary"], moments["intensity"] = (
        sum_by_object(runs["boundary"]),
        sum_by_object(runs["intensity"]),
    )
    counts = np.diff(group_starts, append=len(runs))
    offsets = []
    for axis, start in enumerate(starts):
        extent = lengths if axis == 2 else 1
        run_centers = start + (extent - 1) / 2
        moments["start"][:, axis] = np.minimum.reduceat(start, group_starts)
        moments["stop"][:, axis] = np.maximum.reduceat(start + extent, group_starts)
        moments["centre"][:, axis] = sum_by_object(run_centers * lengths) / moments["voxels"]
        offsets.append(run_centers - np.repeat(moments["centre"][:, axis], counts))
        for other_axis in range(axis + 1):
            moment = sum_by_object(offsets[axis] * offsets[other_axis] * lengths)
            moments["scatter"][:, axis, other_axis] = moments["scatter"][:, other_axis, axis] = (
                moment
            )
    moments["scatter"][:, 2, 2] += sum_by_object(lengths * (lengths**2 - 1.0) / 12)

    overlap_starts = find_group_starts(runs["id"], runs["cell"])
    overlaps = np.zeros(len(overlap_starts), CELL_OVERLAP_DTYPE)
    overlaps["source"], overlaps["voxels"] = source_index, np.add.reduceat(lengths, overlap_starts)
    overlaps["id"], overlaps["cell"] = runs["id"][overlap_starts], runs["cell"][overlap_starts]
    pixels = np.bincount(starts[0] - box.start[0], lengths, box.shape[0]).astype(np.int64)
    return moments, _merge_cell_overlaps(overlaps), pixels


def _merge_moments(partial_moments: Array) -> tuple[Array, Array]:
    """Merge sorted per-block moments by object; also return the output row of each input row."""
    group_starts = find_group_starts(partial_moments["source"], partial_moments["id"])
    rows = np.repeat(
        np.arange(len(group_starts)), np.diff(group_starts, append=len(partial_moments))
    )
    merged = partial_moments.take(group_starts)
    for name in ("voxels", "boundary", "intensity"):
        merged[name] = np.add.reduceat(partial_moments[name], group_starts)
    merged["start"] = np.minimum.reduceat(partial_moments["start"], group_starts)
    merged["stop"] = np.maximum.reduceat(partial_moments["stop"], group_starts)
    weights = partial_moments["voxels"][:, None]
    merged["centre"] = (
        np.add.reduceat(partial_moments["centre"] * weights, group_starts)
        / merged["voxels"][:, None]
    )
    offsets = partial_moments["centre"] - merged["centre"][rows]
    shifted_scatter = (
        partial_moments["scatter"] + (weights * offsets)[:, :, None] * offsets[:, None, :]
    )
    merged["scatter"] = np.add.reduceat(shifted_scatter, group_starts)
    return merged, rows


def _merge_cell_overlaps(overlaps: Array) -> Array:
    overlaps = overlaps.take(np.lexsort((overlaps["cell"], overlaps["id"], overlaps["source"])))
    group_starts = find_group_starts(overlaps["source"], overlaps["id"], overlaps["cell"])
    merged = overlaps.take(group_starts)
    merged["voxels"] = np.add.reduceat(overlaps["voxels"], group_starts)
    return merged
