"""Run-length encoding of objects along x, which is far smaller than the source blocks."""

from collections.abc import Sequence
from math import prod

import numpy as np

from mitoshot.analysis.crofton import EMPTY_STENCIL, Stencil, build_stencil
from mitoshot.analysis.grouping import find_group_starts
from mitoshot.analysis.source import MeasureSource
from mitoshot.blocks.stage import fit_block
from mitoshot.core.arrays import Array
from mitoshot.core.box import Box, to_triple

# `start` is the first voxel; `boundary` and `intensity` are the run's terms of the object's sums.
RUN_DTYPE = np.dtype(
    [
        ("id", "i8"),
        ("start", "i4", 3),
        ("length", "i4"),
        ("cell", "i8"),
        ("boundary", "f8"),
        ("intensity", "f8"),
    ]
)
type Block = tuple[int, Box]

_BYTES_PER_VOXEL = 64
_MAX_BLOCK_VOXELS = 2**24
_MIN_BLOCK_DEPTH = 8


def plan_blocks(sources: Sequence[MeasureSource], block_bytes: int) -> list[Block]:
    """Return (source index, box) pairs. Blocks contain whole slices if they fit."""
    voxels = min(block_bytes // _BYTES_PER_VOXEL, _MAX_BLOCK_VOXELS)
    blocks: list[Block] = []
    for source_index, source in enumerate(sources):
        valid_box = source.ids.valid_box
        depth = max(voxels // prod(valid_box.shape[1:]), _MIN_BLOCK_DEPTH)
        blocks += [
            (source_index, box)
            for box in valid_box.split(fit_block(valid_box.shape, voxels, depth=depth))
        ]
    return blocks


def read_cytoplasm(source: MeasureSource, box: Box) -> Array | None:
    """Read the cell ids, with 0 inside nuclei."""
    if source.cells is None:
        return None
    cells = source.cells.read(box)
    return cells if source.nucleus is None else cells * (source.nucleus.read(box) == 0)


def encode_block(sources: Sequence[MeasureSource], block: Block) -> Array:
    """Encode one block as runs sorted by id. Runs are also split at cell boundaries."""
    source, box = sources[block[0]], block[1]
    stencil = (
        build_stencil(tuple(source.spacing), is_2d=source.is_2d)
        if source.has_known_shape
        else EMPTY_STENCIL
    )
    halo = np.abs(stencil.steps).max(axis=0, initial=0)
    padded_box = box.grow(to_triple(halo))
    # No stencil step has a negative z component.
    context = Box((box.start[0], *padded_box.start[1:]), padded_box.stop).clip(source.ids.valid_box)
    ids = source.ids.data.read(context)
    if not ids.any():
        return np.zeros(0, RUN_DTYPE)
    context_runs = find_runs(ids, read_cytoplasm(source, context))
    context_runs["start"] += context.start
    runs = clip_runs(context_runs, np.array(box.start), np.array(box.stop))[0]
    if source.image is not None and len(runs):
        values = source.image.read(box)[ids[box.within(context)] != 0]
        group_starts = np.cumsum(runs["length"]) - runs["length"]
        runs["intensity"] = np.add.reduceat(values, group_starts, dtype=float)
    runs, context_runs = (
        table.take(np.argsort(table["id"], kind="stable")) for table in (runs, context_runs)
    )
    runs["boundary"] = _compute_boundary_areas(runs, context_runs, padded_box, stencil)
    return runs


def find_runs(ids: Array, cells: Array | None = None) -> Array:
    """Return the runs of non-zero ids in raster order."""
    changes = np.ones(ids.shape, bool)
    np.not_equal(ids[..., 1:], ids[..., :-1], out=changes[..., 1:])
    if cells is not None:
        changes[..., 1:] |= cells[..., 1:] != cells[..., :-1]
    group_starts = np.flatnonzero(changes)
    lengths = np.diff(group_starts, append=ids.size)
    values = ids.ravel()[group_starts]
    inside = values != 0
    runs = np.zeros(np.count_nonzero(inside), RUN_DTYPE)
    coordinates = np.unravel_index(group_starts[inside], ids.shape)
    runs["id"], runs["start"], runs["length"] = (
        values[inside],
        np.transpose(coordinates),
        lengths[inside],
    )
    if cells is not None:
        runs["cell"] = cells[coordinates]
    return runs


def restore_ids(ids: Array) -> Array:
    """Undo the conversion to int64 in `RUN_DTYPE`, which makes ids from 2⁶³ negative."""
    return ids.astype(np.uint64) if ids.dtype == np.int64 and (ids < 0).any() else ids


def clip_runs(runs: Array, start: Array, stop: Array) -> tuple[Array, Array]:
    """Clip runs to one box, or to one box per run; also return which runs are non-empty."""
    z, y, x = runs["start"].T
    left, right = np.maximum(x, start[..., 2]), np.minimum(x + runs["length"], stop[..., 2])
    is_kept = (left < right) & (z >= start[..., 0]) & (z < stop[..., 0])
    is_kept &= (y >= start[..., 1]) & (y < stop[..., 1])
    clipped = runs.compress(is_kept)
    clipped["start"][:, 2], clipped["length"] = left[is_kept], (right - left)[is_kept]
    return clipped, is_kept


def _compute_boundary_areas(
    runs: Array, context_runs: Array, context: Box, stencil: Stencil
) -> Array:
    """Sum, for each run, the weights of the stencil steps that cross its object's boundary.

    With all objects concatenated on one axis, the cumulative voxel count is piecewise linear, so
    two interpolations give the overlap of a shifted run with its object.
    """
    depth, height, width = context.shape
    strides = np.array([height * width, width, 1], float)
    ids = context_runs["id"][find_group_starts(context_runs["id"])]

    def compute_endpoints(table: Array) -> Array:
        first = np.searchsorted(ids, table["id"]) * depth * strides[0]
        first += (table["start"] - context.start) @ strides
        return np.c_[first, first + table["length"]].ravel()

    endpoints, knots = compute_endpoints(runs), compute_endpoints(context_runs)
    total = np.cumsum(context_runs["length"], dtype=float)
    counts = np.c_[total - context_runs["length"], total].ravel()
    boundary = runs["length"] * stencil.weights.sum()
    for shift, weight in zip(stencil.steps @ strides, stencil.weights, strict=True):
        cumulative_counts = np.interp(endpoints + shift, knots, counts)
        boundary -= weight * (cumulative_counts[1::2] - cumulative_counts[::2])
    return boundary
