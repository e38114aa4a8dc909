"""Merging across blocks: each block labels its fragments, and an adjacency graph links them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from mitoshot.blocks.runner import Runner
from mitoshot.blocks.stage import fit_block
from mitoshot.blocks.store import BlockResults, StoredArray
from mitoshot.core.arrays import Array, read_padded
from mitoshot.core.box import Box, Triple, ceil_div

ID_DTYPE = np.dtype(np.uint32)
# Returns the distance map of a box, given its foreground mask.
type HeightFunction = Callable[[Box, Array], Array]
# A fragment is identified by its block and its label in that block. A record whose second label is
# 0 is not an edge: it holds the maximum height of the block's next fragment.
_EDGE_DTYPE = np.dtype(
    [("blocks", "u4", 2), ("fragments", "u4", 2), ("height", "f4"), ("position", "i4", 3)]
)


class RegionAdjacencyGraph(NamedTuple):
    """The fragments of one volume, indexed from 0, and the pairs that share a face.

    Attributes
    ----------
    fragment_counts
        The number of fragments in each block.
    maxima
        The maximum height of each fragment.
    pairs, saddles, positions
        For each edge: its two fragments, and the height and (z, y, x) position of their saddle.
    """

    fragment_counts: Array
    maxima: Array
    pairs: Array
    saddles: Array
    positions: Array


@dataclass(frozen=True)
class MergedFragments:
    """Object ids from 1 to `count`, looked up in a table for each block as they are read."""

    fragments: StoredArray
    tables: BlockResults
    count: int
    dtype: np.dtype[Any] = field(default=ID_DTYPE, init=False)

    @property
    def shape(self) -> Triple:
        return self.fragments.shape

    def read(self, box: Box) -> Array:
        ids = self.fragments.read(box)
        for block_box in box.snap(self.fragments.block).split(self.fragments.block):
            table = self.tables[
                self.fragments.first + _get_block_index(self.fragments, block_box.start)
            ]
            block_ids = ids[block_box.clip(box).within(box)]
            inside = block_ids != 0
            block_ids[inside] = table[block_ids[inside] - 1]
        return ids


def get_fragment_block_shape(shape: Triple) -> Triple:
    """Return a block shape that depends only on `shape`, so that no setting changes the ids."""
    return fit_block(shape, 2**21, depth=32)


def build_adjacency_graphs(
    runner: Runner,
    title: str,
    fragments: Sequence[StoredArray],
    heights: Sequence[HeightFunction] | None = None,
) -> Iterator[RegionAdjacencyGraph]:
    """Yield the graph of each volume. Labels must be consecutive from 1 in each block."""
    boxes = [list(Box.of(volume.shape).split(volume.block)) for volume in fragments]
    items = [
        (volume_index, box)
        for volume_index, volume_boxes in enumerate(boxes)
        for box in volume_boxes
    ]
    results = iter(runner.map(title, partial(_find_block_edges, fragments, heights), items))
    for volume_boxes in boxes:
        edges = np.concatenate([next(results) for _ in volume_boxes])
        is_maximum = edges["fragments"][:, 1] == 0
        fragment_counts = np.bincount(edges["blocks"][is_maximum, 0], minlength=len(volume_boxes))
        maxima, edges = edges["height"][is_maximum], edges[~is_maximum]
        pairs = (
            (fragment_counts.cumsum() - fragment_counts)[edges["blocks"]] + edges["fragments"] - 1
        )
        yield RegionAdjacencyGraph(
            fragment_counts, maxima, pairs, edges["height"], edges["position"]
        )


def select_highest_per_pair(pairs: Array, heights: Array) -> Array:
    """Return the index of the highest row of each distinct pair, highest first."""
    order = np.argsort(-heights, kind="stable")
    keys = pairs[order, 0].astype(np.int64) << 32 | pairs[order, 1]
    return order[np.sort(np.unique(keys, return_index=True)[1])]


def find_roots(parents: Array) -> Array:
    """Return the root of every node of a forest."""
    while not np.array_equal(grandparents := parents[parents], parents):
        parents = grandparents
    return parents


def union_roots(roots: Array, pairs: Array) -> Array:
    """Return the root of every node after the union of the two sets of each pair."""
    roots = roots.copy()
    while len(pairs):
        pairs = np.sort(roots[pairs], axis=1)
        pairs = pairs[pairs[:, 0] != pairs[:, 1]]
        np.minimum.at(roots, pairs[:, 1], pairs[:, 0])
        roots = find_roots(roots)
    return roots


def label_roots(roots: Array) -> Array:
    """Return a label for every node: the rank of its root among all roots, from 1."""
    return np.cumsum(roots == np.arange(len(roots)), dtype=ID_DTYPE)[roots]


def merge_fragments(
    fragments: StoredArray, fragment_counts: Array, roots: Array
) -> MergedFragments:
    """Assign one object id to all fragments that have the same root."""
    ids = label_roots(roots)
    # The lookup tables are stored on disk, so the pickle size is independent of the object count.
    tables = BlockResults(fragments.results.directory / "ids", len(fragments.results))
    tables.directory.mkdir(exist_ok=True)
    for index, table in enumerate(np.split(ids, fragment_counts.cumsum()[:-1]), fragments.first):
        tables.save(index, table)
    return MergedFragments(fragments, tables, int(ids.max(initial=0)))


def _get_block_index(fragments: StoredArray, voxel: Sequence[int]) -> int:
    position = tuple(
        coordinate // size for coordinate, size in zip(voxel, fragments.block, strict=True)
    )
    return int(
        np.ravel_multi_index(position, tuple(map(ceil_div, fragments.shape, fragments.block)))
    )


def _find_block_edges(
    fragments: Sequence[StoredArray],
    heights: Sequence[HeightFunction] | None,
    item: tuple[int, Box],
) -> Array:
    """Return a block's fragment maxima, and its edges within the block and to following blocks."""
    volume_index, box = item
    volume = fragments[volume_index]
    context = Box(box.start, box.grow((1, 1, 1)).stop)
    ids = read_padded(volume, context)
    inside = ids != 0
    in_block = np.zeros_like(inside)
    in_block[box.within(context)] = inside[box.within(context)]
    voxels = np.flatnonzero(in_block)
    if not voxels.size:
        return np.empty(0, _EDGE_DTYPE)
    height = (heights[volume_index](context, inside) if heights else inside).ravel()
    block_index, ids = _get_block_index(volume, box.start), ids.ravel()
    voxel_ids = ids[voxels]

    maxima = np.zeros(voxel_ids.max(), np.float32)
    np.maximum.at(maxima, voxel_ids - 1, height[voxels].astype(np.float32))
    records = [np.zeros(len(maxima), _EDGE_DTYPE)]
    records[0]["blocks"], records[0]["height"] = block_index, maxima

    for axis, unit_offset in enumerate(np.eye(3, dtype=int)):
        stride = prod(context.shape[axis + 1 :])
        neighbor_ids = ids[voxels + stride]
        # Across a block face, equal labels denote different fragments.
        crosses_block = ~in_block.ravel()[voxels + stride]
        adjacent = np.flatnonzero(
            (neighbor_ids != 0) & (crosses_block | (neighbor_ids != voxel_ids))
        )
        edge_voxels, crosses_block = voxels[adjacent], crosses_block[adjacent]
        pairs = np.stack([voxel_ids[adjacent], neighbor_ids[adjacent]], axis=1)
        saddles = np.minimum(height[edge_voxels], height[edge_voxels + stride]).astype(np.float32)
        for selection in (~crosses_block, crosses_block):
            highest = np.flatnonzero(selection)[
                select_highest_per_pair(pairs[selection], saddles[selection])
            ]
            if len(highest):
                edges = np.empty(len(highest), _EDGE_DTYPE)
                edges["fragments"], edges["height"] = pairs[highest], saddles[highest]
                positions = np.unravel_index(edge_voxels[highest], context.shape)
                edges["position"] = np.stack(positions, axis=1) + box.start
                edges["blocks"] = (
                    block_index,
                    _get_block_index(volume, edges["position"][0] + unit_offset),
                )
                records.append(edges)
    return np.concatenate(records)
