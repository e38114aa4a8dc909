"""Detection of object ids that were assigned in each slice separately."""

from typing import NamedTuple

import numpy as np

from mitoshot.core.arrays import Array
from mitoshot.core.dataset import Volume
from mitoshot.core.sampling import sample_evenly

_PAIR_COUNT = 24
_MAX_PAIR_COUNT = 256
_WINDOW_SIZE = 2048
# Objects that move fast, or meet in the plane between two slices, can match by accident.
_MAX_REUSED_FRACTION = 0.02


class _PairStatistics(NamedTuple):
    """Counts of the profiles that two adjacent slices share at an IoU above 0.5.

    `changed_count` of them have different ids. For `reused_count` of those, one of the ids also
    names an unrelated profile. `is_sequential` means that each slice contains the ids 1 to n.
    `id_count` is the number of ids in the first slice.
    """

    match_count: int
    changed_count: int
    reused_count: int
    is_sequential: bool
    id_count: int


def is_numbered_per_slice(volume: Volume) -> bool:
    """Return whether an object's id changes from slice to slice, judging by sampled pairs."""
    depth, rows, columns = volume.valid_box.shape
    if depth < 2:
        return False
    window = volume.valid_box.grow(
        (0, -(max(rows - _WINDOW_SIZE, 0) // 2), -(max(columns - _WINDOW_SIZE, 0) // 2))
    )
    for pair_count in (_PAIR_COUNT, _MAX_PAIR_COUNT):
        pairs = [
            _compare_slices(*(volume.data.read(window.plane(z + step)) for step in (0, 1)))
            for z in sample_evenly(depth - 1, pair_count)
        ]
        match_counts, changed_counts, reused_counts, is_sequential, id_counts = np.transpose(pairs)
        # With few objects, the ids move only at the few slices where one starts or ends.
        if reused_counts.any() or not is_sequential.all() or not np.ptp(id_counts):
            break
    return bool(
        changed_counts.sum() > match_counts.sum() / 2
        or (reused_counts.any() and is_sequential.all())
        or (
            np.count_nonzero(reused_counts) > 1
            and reused_counts.sum() > _MAX_REUSED_FRACTION * match_counts.sum()
        )
    )


def _compare_slices(first: Array, second: Array) -> _PairStatistics:
    first, second = first.ravel(), second.ravel()
    # Sorting runs of equal ids is much cheaper than sorting pixels.
    starts = np.flatnonzero(np.r_[True, (first[1:] != first[:-1]) | (second[1:] != second[:-1])])
    lengths = np.diff(starts, append=first.size)
    ids, indices = np.unique(np.r_[first[starts], second[starts]], return_inverse=True)
    first_indices, second_indices = indices.reshape(2, -1)
    first_areas, second_areas = (
        np.bincount(side, lengths, ids.size) * (ids != 0)
        for side in (first_indices, second_indices)
    )
    keys, key_indices = np.unique(first_indices * ids.size + second_indices, return_inverse=True)
    old, new = np.divmod(keys, ids.size)
    overlaps = np.bincount(key_indices, lengths) * (ids[old] != 0) * (ids[new] != 0)
    is_match = 3 * overlaps > first_areas[old] + second_areas[new]
    is_changed = is_match & (old != new)
    self_overlaps = np.bincount(old, overlaps * (old == new), ids.size)
    is_relocated = self_overlaps < 0.1 * np.minimum(first_areas, second_areas)
    return _PairStatistics(
        int(is_match.sum()),
        int(is_changed.sum()),
        int((is_changed & (is_relocated[old] | is_relocated[new])).sum()),
        all(
            ids[areas > 0].max(initial=0) == np.count_nonzero(areas)
            for areas in (first_areas, second_areas)
        ),
        int(np.count_nonzero(first_areas)),
    )
