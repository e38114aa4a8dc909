"""Marker-based watershed: label the basins in each block, then merge them around markers."""

import numpy as np

from mitoshot.core.arrays import Array, LazyArray
from mitoshot.core.box import Box
from mitoshot.postprocessing.instances.fragments import (
    ID_DTYPE,
    RegionAdjacencyGraph,
    find_roots,
    label_roots,
    select_highest_per_pair,
)


def label_basins(distance_map: LazyArray, box: Box) -> Array:
    """Label each voxel of a block by the local maximum that steepest ascent reaches."""
    padded = np.pad(distance_map.read(box), 1)
    heights = padded.ravel()
    voxels = np.flatnonzero(heights > 0).astype(np.int32)
    _, rows, columns = padded.shape
    max_heights, parents = np.zeros(len(voxels), heights.dtype), voxels
    # Ties go to the last neighbour, which prevents cycles on a plateau.
    for offset in (-rows * columns, -columns, -1, 0, 1, columns, rows * columns):
        neighbors = voxels + offset
        neighbor_heights = heights[neighbors]
        parents = np.where(neighbor_heights >= max_heights, neighbors, parents)
        np.maximum(max_heights, neighbor_heights, out=max_heights)
    labels = np.zeros(padded.size, ID_DTYPE)
    labels[voxels] = np.arange(len(voxels), dtype=ID_DTYPE)
    labels[voxels] = label_roots(find_roots(labels[parents]))
    return labels.reshape(padded.shape)[1:-1, 1:-1, 1:-1]


def merge_basins(
    graph: RegionAdjacencyGraph, *, saddle_ratio: float, min_marker_height: float
) -> Array:
    """Return the root of each basin: the basin that contains its marker.

    A local maximum is a marker if it is at least `min_marker_height` high and every path to a
    higher maximum falls below `saddle_ratio` times its height. Any other basin is merged with a
    neighbour across its highest saddle.
    """
    roots = np.arange(len(graph.maxima))
    # Memory views index as fast as lists, without a Python object for every element.
    parents, maxima = roots.data, np.ascontiguousarray(graph.maxima).data
    order = np.argsort(-graph.saddles, kind="stable")
    first_nodes, second_nodes = (graph.pairs[order, side].data for side in (0, 1))
    for high, low, saddle in zip(first_nodes, second_nodes, graph.saddles[order].data, strict=True):
        while parents[high] != high:
            parents[high] = parents[parents[high]]
            high = parents[high]
        while parents[low] != low:
            parents[low] = parents[parents[low]]
            low = parents[low]
        if maxima[high] < maxima[low]:
            high, low = low, high
        if saddle >= saddle_ratio * maxima[low] or maxima[low] < min_marker_height:
            parents[low] = high
    return find_roots(roots)


def find_marker_saddles(graph: RegionAdjacencyGraph, roots: Array) -> Array:
    """Return the index of the highest edge between each pair of adjacent marker regions."""
    pairs = np.sort(roots[graph.pairs], axis=1)
    crossing_edges = np.flatnonzero(pairs[:, 0] != pairs[:, 1])
    return crossing_edges[
        select_highest_per_pair(pairs[crossing_edges], graph.saddles[crossing_edges])
    ]
