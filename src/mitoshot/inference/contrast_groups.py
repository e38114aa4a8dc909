"""Groups slices by contrast polarity, from the statistics of the first pass."""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise

import numpy as np

from mitoshot.core.arrays import Array
from mitoshot.core.errors import InputError
from mitoshot.core.messages import format_first_few
from mitoshot.inference.stack_statistics import StackStatistics

# The index of a volume, and a z in it.
type SliceIndex = tuple[int, int]


def group_by_polarity(statistics: Sequence[StackStatistics]) -> list[list[SliceIndex]]:
    """Return the non-blank slices with dark membranes, then those with bright ones, if any."""
    groups: dict[int, list[SliceIndex]] = {-1: [], 1: []}
    for volume_index, item in enumerate(statistics):
        for start, signs in _iter_runs(item):
            for z, sign in enumerate(signs.tolist(), start):
                if not item.stats[z].blank:
                    groups[sign].append((volume_index, z))
    return [group for group in groups.values() if group]


def check_contrast_flips(statistics: Sequence[StackStatistics], polarity: float | None) -> None:
    """Refuse a stack in which a slice is the negative of its neighbour. This needs no model.

    The error names the slices whose sign differs from `polarity`; if it is None, the minority.
    """
    for volume_index, item in enumerate(statistics):
        if not any(pair.inverted for pair in item.correlations):
            continue
        signs = np.concatenate([signs for _, signs in _iter_runs(item)])
        signs[[stats.blank for stats in item.stats]] = 0
        expected = np.sign(polarity or signs.sum() or signs[signs != 0][0])
        slices = [(volume_index, z) for z in np.flatnonzero(signs == -expected).tolist()]
        raise InputError(
            f"The contrast of {format_slices(statistics, slices)} is inverted relative to the "
            "other slices. Invert those in the images, or segment them separately. Give "
            "--no-invert to take all slices as they are."
        )


def format_slices(statistics: Sequence[StackStatistics], slices: Sequence[SliceIndex]) -> str:
    """Name sorted `slices`, as whole volumes or as ranges of z."""
    names = []
    for volume_index, members in groupby(slices, key=lambda index: index[0]):
        item, indices = statistics[volume_index], [z for _, z in members]
        name = item.volume.name
        if len(indices) < sum(not stats.blank for stats in item.stats):
            runs = np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1)
            ranges = [
                " to ".join(map(item.volume.slice_name, sorted({int(run[0]), int(run[-1])})))
                for run in runs
            ]
            name = f"slice{'s' * (len(indices) > 1)} {format_first_few(ranges)} of {name}"
        names.append(name)
    return format_first_few(names)


def _iter_runs(statistics: StackStatistics) -> Iterator[tuple[int, Array]]:
    """Yield the first z of each run of correlated slices, and the sign of each one's polarity.

    Within a run, the sign changes only at a negative correlation, so noise cannot change it.
    """
    pairs = statistics.correlations
    starts = [z for z, pair in enumerate(pairs, 1) if not (pair.related or pair.inverted)]
    for start, stop in pairwise([0, *starts, len(statistics.stats)]):
        signs = np.cumprod([1, *(-1 if pair.inverted else 1 for pair in pairs[start : stop - 1])])
        yield start, signs if signs @ statistics.polarities[start:stop] > 0 else -signs
