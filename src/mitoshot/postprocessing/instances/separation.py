"""Instance separation: one id for each object of a mask, including objects that touch.

A marker-based watershed on the distance map splits the mask at every low saddle. A split is kept
only at a contact between two objects; branches and constrictions of one object are merged again.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice

import cc3d
import numpy as np

from mitoshot.blocks.runner import Runner
from mitoshot.blocks.stage import Stage
from mitoshot.core.arrays import Array, CroppedArray, LazyArray
from mitoshot.core.box import Box
from mitoshot.postprocessing.instances.contacts import MIN_MARKER_HEIGHT, SADDLE_RATIO, is_contact
from mitoshot.postprocessing.instances.distance_map import (
    DistanceMap,
    DistanceMapInput,
    Spacing,
    compute_distance_maps,
)
from mitoshot.postprocessing.instances.fragments import (
    ID_DTYPE,
    build_adjacency_graphs,
    get_fragment_block_shape,
    merge_fragments,
    union_roots,
)
from mitoshot.postprocessing.instances.slabs import StackedIds, find_slab_limits
from mitoshot.postprocessing.instances.watershed import (
    find_marker_saddles,
    label_basins,
    merge_basins,
)

_SADDLE_BATCH_SIZE = 200
_SAMPLE_TILE_SHAPE = (1, 2048, 2048)
_SAMPLE_TILE_COUNT = 16


@dataclass(frozen=True, kw_only=True)
class SeparationInput:
    """A volume to separate into objects. A volume of depth 1 is processed in 2D.

    Attributes
    ----------
    mask
        Non-zero inside objects.
    outline
        The uint8 probability of an object boundary. If None, only the mask's shape is used.
    contact
        The uint8 probability that two objects touch. If given, it decides which splits are kept.
    spacing
        The voxel size along z, y and x, in any one unit.
    width
        The width of a typical object, in that unit.
    breaks
        The z discontinuities: each z at which slice z is not connected to slice z - 1.
    """

    mask: LazyArray
    boundary: LazyArray | None
    contact: LazyArray | None = None
    spacing: Spacing
    width: float
    discontinuities: frozenset[int] = frozenset()


@dataclass(frozen=True)
class SeparatedObjects:
    """uint32 ids from 1 to `count`, and 0 outside the mask."""

    ids: LazyArray
    count: int


def separate_objects(runner: Runner, sources: Sequence[SeparationInput]) -> list[SeparatedObjects]:
    """Separate the objects of each source. The ids are independent of workers and memory."""
    slab_inputs = [_split_into_slabs(source) for source in sources]
    distance_maps = compute_distance_maps(runner, [slab for slabs in slab_inputs for slab in slabs])
    stages = [
        Stage(
            distance_map.shape,
            ID_DTYPE,
            get_fragment_block_shape(distance_map.shape),
            partial(label_basins, distance_map),
        )
        for distance_map in distance_maps
    ]
    fragments = runner.run("Separating objects", stages)

    marker_graphs = []
    items = []
    graphs = build_adjacency_graphs(
        runner,
        "Merging fragments",
        fragments,
        [distance_map.compute_heights for distance_map in distance_maps],
    )
    for slab_index, graph in enumerate(graphs):
        roots = merge_basins(graph, saddle_ratio=SADDLE_RATIO, min_marker_height=MIN_MARKER_HEIGHT)
        saddle_edges = find_marker_saddles(graph, roots)
        batches = [
            saddle_edges[start : start + _SADDLE_BATCH_SIZE]
            for start in range(0, len(saddle_edges), _SADDLE_BATCH_SIZE)
        ]
        items += [(slab_index, graph.positions[batch], graph.saddles[batch]) for batch in batches]
        marker_graphs.append(
            (graph.fragment_counts, roots, graph.pairs[saddle_edges], len(batches))
        )
    contact_batches = iter(
        runner.map("Classifying contacts", partial(_classify_saddles, distance_maps), items)
    )

    merged_slabs = []
    for slab_fragments, (fragment_counts, roots, pairs, batch_count) in zip(
        fragments, marker_graphs, strict=True
    ):
        contact_mask = np.concatenate([np.empty(0, bool), *islice(contact_batches, batch_count)])
        merged_slabs.append(
            merge_fragments(
                slab_fragments, fragment_counts, union_roots(roots, pairs[~contact_mask])
            )
        )
    remaining = iter(merged_slabs)
    stacks = [StackedIds(tuple(islice(remaining, len(slabs)))) for slabs in slab_inputs]
    return [SeparatedObjects(stack, sum(slab.count for slab in stack.slabs)) for stack in stacks]


def estimate_typical_width(mask: LazyArray, spacing: Spacing) -> float:
    """Estimate the area-weighted median width of the 2D profiles in a sample of slices.

    A profile's width is the diameter of its largest inscribed circle. An empty mask gives the size
    of one pixel.
    """
    import edt

    boxes = list(Box.of(mask.shape).split(_SAMPLE_TILE_SHAPE))
    tiles = (
        mask.read(boxes[index])[0] != 0
        for index in np.random.default_rng(0).permutation(len(boxes))
    )
    radii, areas = [], []
    for tile in islice(filter(np.any, tiles), _SAMPLE_TILE_COUNT):
        profiles = cc3d.connected_components(tile, connectivity=4)[tile] - 1
        areas.append(np.bincount(profiles))
        radii.append(np.zeros(len(areas[-1]), np.float32))
        distance = edt.edt(tile, anisotropy=spacing[1:], black_border=True)
        np.maximum.at(radii[-1], profiles, distance[tile])
    if not radii:
        return max(spacing[1:])
    weights = np.concatenate(areas)
    return 2 * float(
        np.quantile(np.concatenate(radii), 0.5, weights=weights, method="inverted_cdf")
    )


def _split_into_slabs(source: SeparationInput) -> list[DistanceMapInput]:
    """Return one input for each range of slices between z discontinuities."""
    z, y, x = (size / source.width for size in source.spacing)
    return [
        DistanceMapInput(
            CroppedArray.slices(source.mask, start, stop),
            source.boundary and CroppedArray.slices(source.boundary, start, stop),
            # The z spacing must not affect the result for a single slice.
            (z if stop - start > 1 else 1, y, x),
            source.contact and CroppedArray.slices(source.contact, start, stop),
        )
        for start, stop in find_slab_limits(source.mask.shape[0], source.discontinuities)
    ]


def _classify_saddles(
    distance_maps: Sequence[DistanceMap], item: tuple[int, Array, Array]
) -> Array:
    slab_index, positions, saddles = item
    return np.array(list(map(partial(is_contact, distance_maps[slab_index]), positions, saddles)))
