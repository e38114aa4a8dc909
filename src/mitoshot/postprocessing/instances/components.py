"""Connected components of volumes of any size."""

from collections.abc import Sequence
from functools import partial

import cc3d
import numpy as np

from mitoshot.blocks.runner import Runner
from mitoshot.blocks.stage import Stage
from mitoshot.core.arrays import Array, LazyArray, read_padded
from mitoshot.core.box import Box
from mitoshot.postprocessing.instances.fragments import (
    ID_DTYPE,
    MergedFragments,
    build_adjacency_graphs,
    get_fragment_block_shape,
    merge_fragments,
    union_roots,
)

# The largest prime that float32, the type of a fragment's height, represents exactly.
_VALUE_MODULUS = np.uint64(2**24 - 3)


def label_components(
    runner: Runner, masks: Sequence[LazyArray], *, by_value: bool = False
) -> list[MergedFragments]:
    """Label the 6-connected components of each mask with uint32 ids that start at 1.

    With `by_value`, only voxels with the same integer value are connected.
    """
    stages = [
        Stage(
            mask.shape,
            ID_DTYPE,
            get_fragment_block_shape(mask.shape),
            partial(_label_block, mask, by_value),
        )
        for mask in masks
    ]
    fragments = runner.run("Labelling components", stages)
    heights = [partial(_read_value_hashes, mask) for mask in masks] if by_value else None
    graphs = build_adjacency_graphs(runner, "Merging fragments", fragments, heights)
    components = []
    for volume_fragments, graph in zip(fragments, graphs, strict=True):
        pairs = graph.pairs[np.equal(*graph.maxima[graph.pairs].T)]
        roots = union_roots(np.arange(len(graph.maxima)), pairs)
        components.append(merge_fragments(volume_fragments, graph.fragment_counts, roots))
    return components


def _label_block(mask: LazyArray, by_value: bool, box: Box) -> Array:
    values = mask.read(box)
    # cc3d refuses read-only arrays.
    values = np.require(
        values if by_value else (values != 0).view(np.uint8), requirements=("C", "W")
    )
    return cc3d.connected_components(values, connectivity=6, out_dtype=ID_DTYPE)


def _read_value_hashes(mask: LazyArray, box: Box, inside: Array) -> Array:
    hashes = np.zeros(box.shape, np.float32)
    hashes[inside] = read_padded(mask, box)[inside].astype(np.uint64) % _VALUE_MODULUS
    return hashes
