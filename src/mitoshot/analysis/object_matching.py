"""From contingency tables to `ObjectScores`: which objects count, and how they correspond."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mitoshot.analysis.metrics import (
    ObjectCounts,
    Overlaps,
    classify_overlaps,
    match_objects,
    pool_overlaps,
)
from mitoshot.core.arrays import Array
from mitoshot.core.object_scores import ObjectScores

# Published labels contain specks, so a smaller object counts only if it is matched.
_SPECK_PIXELS, _SPECK_VOXELS = 20, 100


class ObjectMatching(NamedTuple):
    """The correspondence of objects in one section. Pool these with `pool_matchings`.

    Attributes
    ----------
    predicted_sizes, true_sizes
        The voxel count of each object that counts.
    predicted_voxels, true_voxels
        The foreground of the labelled region, including objects that do not count.
    split_ids, merged_ids
        The predicted objects that are parts of one true object, and that join several.
    """

    in_3d: bool
    slice_count: int
    counts: ObjectCounts
    predicted_sizes: Array
    true_sizes: Array
    predicted_voxels: int
    true_voxels: int
    speck_count: int
    split_ids: Array
    merged_ids: Array


def match_in_region(
    inside: Overlaps, outside: Overlaps, *, in_3d: bool, slice_count: int
) -> ObjectMatching:
    """Match objects by their voxels `inside` the labelled region.

    An object does not count if it or its match has at least as many voxels `outside` the region,
    or if it is an unmatched speck.
    """
    is_match = classify_overlaps(inside).is_match
    sides = inside.mask, inside.truth
    sizes = [_sum_by_id(ids, ids, inside.pixels) for ids in sides]
    is_inside = [
        size > _sum_by_id(ids, outside_ids, outside.pixels)
        for ids, size, outside_ids in zip(sides, sizes, outside[:2], strict=True)
    ]
    is_counted_match = is_match & is_inside[0] & is_inside[1]
    is_large = [size >= (_SPECK_VOXELS if in_3d else _SPECK_PIXELS) for size in sizes]
    is_unmatched = [~np.isin(ids, ids[is_match]) for ids in sides]
    predicted_ids, true_ids = (
        ids * (np.isin(ids, ids[is_counted_match]) | (unmatched & mostly_inside & large))
        for ids, unmatched, mostly_inside, large in zip(
            sides, is_unmatched, is_inside, is_large, strict=True
        )
    )
    counted = pool_overlaps([Overlaps(predicted_ids, true_ids, inside.pixels)])
    _, is_fragment, is_merged = classify_overlaps(counted)
    is_split = is_fragment & np.isin(counted.truth, _find_repeated(counted.truth[is_fragment]))
    speck_ids = inside.mask[is_unmatched[0] & is_inside[0] & ~is_large[0]]
    predicted_sizes, true_sizes = (
        _sum_by_id(np.unique(ids[ids != 0]), ids, counted.pixels) for ids in counted[:2]
    )
    return ObjectMatching(
        in_3d=in_3d,
        slice_count=slice_count,
        counts=match_objects(counted),
        predicted_sizes=predicted_sizes,
        true_sizes=true_sizes,
        predicted_voxels=int(inside.pixels[inside.mask != 0].sum()),
        true_voxels=int(inside.pixels[inside.truth != 0].sum()),
        speck_count=int(np.count_nonzero(np.unique(speck_ids))),
        split_ids=counted.mask[is_split],
        merged_ids=_find_repeated(counted.mask[is_merged]),
    )


def pool_matchings(matchings: Sequence[ObjectMatching]) -> ObjectScores:
    """Pool the objects of all `matchings`, which are all 2D or all 3D, and compute the ratios."""
    counts = sum((matching.counts for matching in matchings), ObjectCounts())
    predicted_sizes = np.concatenate([matching.predicted_sizes for matching in matchings])
    true_sizes = np.concatenate([matching.true_sizes for matching in matchings])
    predicted_voxels = sum(matching.predicted_voxels for matching in matchings)
    true_voxels = sum(matching.true_voxels for matching in matchings)
    return ObjectScores(
        matched_in="3D" if matchings[0].in_3d else "2D",
        slice_count=sum(matching.slice_count for matching in matchings),
        f1=counts.f1,
        count_ratio=counts.predicted_count / counts.true_count if counts.true_count else None,
        median_size_ratio=float(np.median(predicted_sizes) / np.median(true_sizes))
        if counts.predicted_count and counts.true_count
        else None,
        volume_fraction_ratio=predicted_voxels / true_voxels if true_voxels else None,
        predicted_count=counts.predicted_count,
        true_count=counts.true_count,
        matched_count=counts.matched,
        splits=counts.splits,
        merges=counts.merges,
        speck_count=sum(matching.speck_count for matching in matchings),
    )


def _sum_by_id(requested_ids: Array, ids: Array, pixels: Array) -> Array:
    """Return, for each of `requested_ids`, the sum of `pixels` over the rows with that id."""
    distinct, indices = np.unique(np.concatenate([ids, requested_ids]), return_inverse=True)
    return np.bincount(indices[: len(ids)], pixels, len(distinct))[indices[len(ids) :]]


def _find_repeated(ids: Array) -> Array:
    distinct, counts = np.unique(ids, return_counts=True)
    return distinct[counts > 1]
