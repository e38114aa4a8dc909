"""Skeletons from geodesic level sets, vectorised over many objects.

An object is downsampled to bins a third of its width, and the geodesic distance from one end is
computed. Each connected component of each level set is a node at its centroid (a Reeb graph).
Unlike thinning, this handles anisotropic voxels, preserves loops and has no staircase bias.
"""

from collections.abc import Sequence
from functools import partial
from itertools import product

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, dijkstra

from mitoshot.analysis.batches import Batch, batch_objects, batch_tiles
from mitoshot.analysis.grouping import expand_counts, find_group_starts
from mitoshot.analysis.object_statistics import ObjectStatistics
from mitoshot.core.arrays import Array
from mitoshot.core.box import to_triple
from mitoshot.core.mapper import Mapper

_BINS_PER_RADIUS = 1.5
_BINS_PER_LEVEL = 2
# Terminal branches of at most this many nodes are spurs, and are pruned.
_MAX_SPUR_NODES = 2
_BATCH_BINS = 20_000
_MAX_UNTILED_BINS = 50_000
_TILE_BINS, _HALO_BINS = 48, 10
_NEIGHBOR_OFFSETS = np.array([step for step in product((-1, 0, 1), repeat=3) if step > (0, 0, 0)])


def measure_skeletons(mapper: Mapper, statistics: ObjectStatistics) -> tuple[Array, Array]:
    """Return each object's skeleton length and branch count; NaN outside calibrated stacks."""
    objects = statistics.objects
    is_calibrated_stack = np.array(
        [source.is_calibrated and not source.is_2d for source in statistics.sources]
    )
    rows = np.flatnonzero(is_calibrated_stack[objects["source"]])
    spacings = np.array([source.spacing for source in statistics.sources])
    bin_shapes = np.ones((len(objects), 3), int)
    bin_shapes[rows] = _compute_bin_shapes(objects.take(rows), spacings[objects["source"][rows]])
    # An estimate of the bin count, allowing for partly filled bins.
    costs = 2 * objects["voxels"] / bin_shapes.prod(axis=1) + 8
    untiled_rows = rows[costs[rows] <= _MAX_UNTILED_BINS]
    batches = batch_objects(statistics, untiled_rows, costs[untiled_rows], _BATCH_BINS)
    for row in rows[costs[rows] > _MAX_UNTILED_BINS]:
        tile, halo = (
            to_triple(bin_shapes[row] * _TILE_BINS),
            to_triple(bin_shapes[row] * _HALO_BINS),
        )
        batches += batch_tiles(statistics, row, tile, halo)
    jobs = [(batch, bin_shapes[batch.rows], spacings[batch.source]) for batch in batches]
    sums = np.full((2, len(objects)), np.nan)
    sums[:, rows] = 0
    if jobs:
        results = mapper.stream(
            "Computing skeletons", partial(_measure_batch, statistics.runs), jobs
        )
        for result, batch in zip(results, batches, strict=True):
            sums[:, batch.rows] += result
    return sums[0], np.maximum(np.rint(sums[1]), 1)


def _compute_bin_shapes(objects: Array, spacing: Array) -> Array:
    """Return near-cubic bin shapes in voxels. A tube's radius is 2 * volume / surface."""
    radius = 2 * objects["voxels"] * spacing.prod(axis=1) / objects["boundary"]
    min_side = np.maximum(spacing.max(axis=1), 2 * spacing.min(axis=1))
    side = np.maximum(radius / _BINS_PER_RADIUS, min_side)
    # Round to the coarsest axis first, so that the finer axes can match it.
    side = np.rint(side / spacing.max(axis=1)) * spacing.max(axis=1)
    return np.rint(side[:, None] / spacing).astype(int)


def _measure_batch(block_runs: Sequence[Array], job: tuple[Batch, Array, Array]) -> Array:
    """Return the skeleton length and branch count of each object of a batch."""
    batch, bin_shapes, spacing = job
    # One padding bin on each axis prevents neighbour offsets from wrapping around.
    grid_shapes = (batch.stop - batch.start - 1) // bin_shapes + 2
    strides = np.c_[
        grid_shapes[:, 1] * grid_shapes[:, 2], grid_shapes[:, 2], np.ones(len(grid_shapes), int)
    ]
    key_offsets = np.cumsum(grid_shapes.prod(axis=1)) - grid_shapes.prod(axis=1)
    keys, voxel_counts = _count_bin_voxels(block_runs, batch, bin_shapes, strides, key_offsets)
    if not len(keys):
        return np.zeros((2, len(bin_shapes)))
    object_indices = np.searchsorted(key_offsets, keys, "right") - 1
    graph = _build_neighbor_graph(keys, object_indices, strides, bin_shapes * spacing)
    nodes, edges = _build_level_set_graph(graph)
    bin_coordinates = (
        (keys - key_offsets[object_indices])[:, None]
        // strides[object_indices]
        % grid_shapes[object_indices]
    )
    voxels = batch.start[object_indices] + (bin_coordinates + 0.5) * bin_shapes[object_indices]
    moments = np.transpose([np.bincount(nodes, voxel_counts * axis) for axis in voxels.T])
    centroids = moments / np.bincount(nodes, voxel_counts)[:, None]
    lengths, branches = _measure_nodes(centroids * spacing, edges)
    node_objects = np.empty(len(centroids), int)
    node_objects[nodes] = object_indices
    in_tile = np.ones(len(centroids), bool)
    if batch.tile is not None:
        # An off-grid shift ensures that a node on a tile face is counted in exactly one tile.
        shifted = centroids - 0.137 * bin_shapes[0]
        after_start = (shifted >= batch.tile.start) | (batch.start[0] == batch.tile.start)
        before_stop = (shifted < batch.tile.stop) | (batch.stop[0] == batch.tile.stop)
        in_tile = (after_start & before_stop).all(axis=1)
    return np.array(
        [
            np.bincount(node_objects, values * in_tile, len(bin_shapes))
            for values in (lengths, branches)
        ]
    )


def _count_bin_voxels(
    block_runs: Sequence[Array], batch: Batch, bin_shapes: Array, strides: Array, key_offsets: Array
) -> tuple[Array, Array]:
    """Return the sorted keys of the non-empty bins, and the voxel count of each."""
    keys: Array = np.zeros(0, np.int64)
    voxel_counts: Array = np.zeros(0)
    for runs, object_indices in batch.read(block_runs):
        z, y, left = (
            runs["start"][:, axis] - batch.start[object_indices, axis] for axis in range(3)
        )
        right, width = left + runs["length"], bin_shapes[object_indices, 2]
        row = (
            key_offsets[object_indices]
            + z // bin_shapes[object_indices, 0] * strides[object_indices, 0]
        )
        row += y // bin_shapes[object_indices, 1] * strides[object_indices, 1]
        first = left // width
        run_indices, offsets = expand_counts((right - 1) // width - first + 1)
        x, width = first[run_indices] + offsets, width[run_indices]
        overlaps = np.minimum(right[run_indices], (x + 1) * width) - np.maximum(
            left[run_indices], x * width
        )
        keys, index = np.unique(np.r_[keys, row[run_indices] + x], return_inverse=True)
        voxel_counts = np.bincount(index, np.r_[voxel_counts, overlaps])
    return keys, voxel_counts


def _build_neighbor_graph(
    keys: Array, object_indices: Array, strides: Array, sides: Array
) -> csr_array:
    """Return the distances between adjacent bins, in units of the level spacing."""
    shifts = strides @ _NEIGHBOR_OFFSETS.T
    distances = np.sqrt(sides**2 @ _NEIGHBOR_OFFSETS.T**2) / (
        _BINS_PER_LEVEL * sides.max(axis=1)[:, None]
    )
    neighbor_keys = keys + shifts.T[:, object_indices]
    neighbor_indices = np.searchsorted(keys[:-1], neighbor_keys)
    touching = (keys[neighbor_indices] == neighbor_keys).T
    pointers = np.r_[0, np.cumsum(touching.sum(axis=1))].astype(np.int32)
    columns = neighbor_indices.T[touching].astype(np.int32)
    return csr_array(
        (distances[object_indices][touching], columns, pointers), (len(keys), len(keys))
    )


def _build_level_set_graph(graph: csr_array) -> tuple[Array, Array]:
    """Return the node of each bin, and the pairs of adjacent nodes."""
    components = connected_components(graph, directed=False)[1]
    # The bin farthest from an arbitrary one is at an end.
    distance = np.zeros(len(components))
    for _ in range(2):
        order = np.lexsort((-distance, components))
        seeds = order[find_group_starts(components[order])]
        distance = dijkstra(graph, directed=False, indices=seeds, min_only=True)
    levels = np.floor(distance + 1e-6)
    first, second = graph.tocoo().coords
    same_level = levels[first] == levels[second]
    level_graph = csr_array(
        (same_level * 1.0, graph.indices.copy(), graph.indptr.copy()), graph.shape
    )
    level_graph.eliminate_zeros()
    count, nodes = connected_components(level_graph, directed=False)
    first_nodes, second_nodes = (
        nodes[first[~same_level]].astype(np.int64),
        nodes[second[~same_level]].astype(np.int64),
    )
    return nodes, np.array(
        np.divmod(
            np.unique(
                np.minimum(first_nodes, second_nodes) * count
                + np.maximum(first_nodes, second_nodes)
            ),
            count,
        )
    )


def _measure_nodes(centroids: Array, edges: Array) -> tuple[Array, Array]:
    """Return each node's contribution to the length and branch count, after spur pruning."""
    count = len(centroids)
    # The two longest spurs pruned from each node. They are restored at end nodes.
    spurs = np.zeros((2, count))
    for _ in range(_MAX_SPUR_NODES):
        degree = np.bincount(edges.ravel(), minlength=count)
        is_pruned = (degree[edges] == 1).any(axis=0)
        tip, base = np.where(degree[edges[0]] == 1, edges, edges[::-1])[:, is_pruned]
        spur_lengths = spurs[0, tip] + np.linalg.norm(centroids[tip] - centroids[base], axis=1)
        base_nodes = np.unique(base)
        spur_nodes, lengths = (
            np.r_[base, base_nodes, base_nodes],
            np.r_[spur_lengths, spurs[:, base_nodes].ravel()],
        )
        order = np.lexsort((-lengths, spur_nodes))
        group_starts = find_group_starts(spur_nodes[order])
        spurs[:, base_nodes] = lengths[order[group_starts]], lengths[order[group_starts + 1]]
        spurs[:, tip] = 0
        edges = edges[:, ~is_pruned]
    degree = np.bincount(edges.ravel(), minlength=count)
    edge_lengths = np.linalg.norm(centroids[edges[0]] - centroids[edges[1]], axis=1)
    lengths = np.bincount(edges.ravel(), np.tile(edge_lengths / 2, 2), count)
    lengths = lengths + spurs[0] * (degree <= 1) + spurs[1] * (degree == 0)
    # A branch has two ends; adjacent junctions count as one.
    junction_edges = edges[:, (degree[edges] > 2).all(axis=0)]
    end_counts = degree * (degree != 2) - np.bincount(junction_edges.ravel(), minlength=count)
    return lengths, end_counts / 2
