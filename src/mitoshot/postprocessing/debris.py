"""Hysteresis thresholding: an object is kept only if it has a confident core.

A core is a square in one slice, about as large as the smallest labelled objects, whose mean
probability reaches `CORE_LEVEL`. Specks and faint objects of any size have none, while a small,
clear object does. The rule depends on the object alone, and not on the block partition.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import cc3d
import cv2
import numpy as np

from mitoshot.blocks.runner import Runner
from mitoshot.blocks.stage import fit_block
from mitoshot.blocks.store import BlockResults
from mitoshot.core.arrays import Array, LazyArray
from mitoshot.core.box import Box, Triple, ceil_div
from mitoshot.postprocessing.instances.fragments import union_roots
from mitoshot.postprocessing.instances.slabs import find_slab_limits
from mitoshot.postprocessing.output_grid import FOREGROUND_LEVEL, UINT8

CORE_LEVEL = 204
_MAX_BLOCK_VOXELS, _BYTES_PER_VOXEL = 2**22, 32
_STEPS = np.concatenate([np.eye(3, dtype=int), -np.eye(3, dtype=int)])
# A voxel of a fragment that has no core in its block. `continues` has a bit for each of `_STEPS`
# that leads to a foreground voxel of another block.
_VOXEL = np.dtype([("position", "i4", 3), ("fragment", "u4"), ("continues", "u1")])


@dataclass(frozen=True)
class DebrisInput:
    """A uint8 probability, a core's area in its pixels, and the z at which objects end."""

    probability: LazyArray
    core_area: float
    discontinuities: frozenset[int] = frozenset()


@dataclass(frozen=True)
class WithoutDebris:
    """`source` with 0 at the voxels in `removed`, which has an entry for each of `boxes`."""

    source: LazyArray
    boxes: Array
    removed: BlockResults
    first_index: int
    dtype: np.dtype[Any] = field(default=UINT8, init=False)

    @property
    def shape(self) -> Triple:
        return self.source.shape

    def read(self, box: Box) -> Array:
        values = self.source.read(box).copy()
        overlaps = ((self.boxes[:, 0] < box.stop) & (self.boxes[:, 1] > box.start)).all(axis=1)
        for index in np.flatnonzero(overlaps).tolist():
            positions = self.removed[self.first_index + index] - box.start
            values[*positions[((positions >= 0) & (positions < box.shape)).all(axis=1)].T] = 0
        return values


def remove_debris(runner: Runner, sources: Sequence[DebrisInput]) -> list[LazyArray]:
    """Return each probability without its 6-connected objects that have no core."""
    blocks = [_plan_blocks(runner, source) for source in sources]
    items = [(index, *block) for index, pairs in enumerate(blocks) for block in pairs]
    candidates = runner.map("Finding debris", partial(_list_coreless_voxels, sources), items)
    removed = BlockResults(candidates.directory / "removed", len(items))
    removed.directory.mkdir(exist_ok=True)
    arrays: list[LazyArray] = []
    first = 0
    for source, pairs in zip(sources, blocks, strict=True):
        indices = range(first, first + len(pairs))
        kept = _find_attached(candidates, indices, source.probability.shape)
        for index in indices:
            voxels = candidates[index]
            is_kept = np.isin(_get_keys(index, voxels), kept)
            removed.save(index, voxels["position"][~is_kept])
        boxes = np.array([box for _, box in pairs])
        arrays.append(WithoutDebris(source.probability, boxes, removed, first))
        first += len(pairs)
    return arrays


def _plan_blocks(runner: Runner, source: DebrisInput) -> list[tuple[Box, Box]]:
    """Return each block with its slab: the slices between two discontinuities."""
    shape = source.probability.shape
    voxel_count = min(runner.block_bytes / _BYTES_PER_VOXEL, _MAX_BLOCK_VOXELS)
    depth = min(max(ceil_div(shape[0], 2 * runner.workers), 8), 16)
    block = fit_block(shape, voxel_count, depth=depth)
    limits = find_slab_limits(shape[0], source.discontinuities)
    slabs = [Box((start, 0, 0), (stop, *shape[1:])) for start, stop in limits]
    return [(slab, box) for slab in slabs for box in slab.split(block)]


def _list_coreless_voxels(sources: Sequence[DebrisInput], item: tuple[int, Box, Box]) -> Array:
    index, slab, box = item
    radius = int(sources[index].core_area ** 0.5 / 2)
    context = box.grow((1, radius + 1, radius + 1)).clip(slab)
    values = sources[index].probability.read(context)
    z_range, *window = box.within(context)
    foreground = values[z_range, *window] >= FOREGROUND_LEVEL
    fragments, count = cc3d.connected_components(foreground, connectivity=6, return_N=True)
    flat = np.flatnonzero(foreground)
    labels = fragments.ravel()[flat]
    means = np.stack([cv2.blur(plane, (2 * radius + 1,) * 2)[*window] for plane in values[z_range]])
    has_core = np.zeros(count + 1, bool)
    has_core[labels[means.ravel()[flat] >= CORE_LEVEL]] = True
    is_coreless = ~has_core[labels]
    voxels = np.zeros(np.count_nonzero(is_coreless), _VOXEL)
    voxels["fragment"] = labels[is_coreless]
    voxels["position"] = np.stack(np.unravel_index(flat[is_coreless], box.shape), 1) + box.start
    for bit, step in enumerate(_STEPS):
        neighbors = voxels["position"] + step
        crossing = np.flatnonzero(_contains(context, neighbors) & ~_contains(box, neighbors))
        continues = values[*(neighbors[crossing] - context.start).T] >= FOREGROUND_LEVEL
        voxels["continues"][crossing[continues]] |= 1 << bit
    return voxels


def _find_attached(candidates: BlockResults, indices: range, shape: Triple) -> Array:
    """Return the keys of the coreless fragments that connect to a core through other blocks."""
    faces = [(voxels := candidates[index])[voxels["continues"] != 0] for index in indices]
    keys, nodes = np.unique(
        np.concatenate(list(map(_get_keys, indices, faces))), return_inverse=True
    )
    voxels = np.concatenate(faces)
    flat = np.ravel_multi_index(voxels["position"].T, shape)
    order = flat.argsort()
    pairs, has_core = [], np.zeros(len(keys), bool)
    for bit, step in enumerate(_STEPS):
        rows = np.flatnonzero(voxels["continues"] & 1 << bit)
        neighbors = np.ravel_multi_index((voxels["position"][rows] + step).T, shape)
        matches = order[flat.searchsorted(neighbors, sorter=order).clip(max=len(flat) - 1)]
        # A foreground neighbour that is not listed belongs to a fragment with a core.
        is_listed = flat[matches] == neighbors
        has_core[nodes[rows[~is_listed]]] = True
        pairs.append(np.c_[nodes[rows[is_listed]], nodes[matches[is_listed]]])
    roots = union_roots(np.arange(len(keys)), np.concatenate(pairs))
    return keys[np.isin(roots, roots[has_core])]


def _get_keys(block_index: int, voxels: Array) -> Array:
    return block_index << 32 | voxels["fragment"].astype(np.int64)


def _contains(box: Box, positions: Array) -> Array:
    return ((positions >= box.start) & (positions < box.stop)).all(axis=1)
