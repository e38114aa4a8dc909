"""Detection of slices that count as completely labelled, but are not.

The labels raise the suspicion: a slice has none, far fewer than the others, or all in one part. The
image decides: the rest of the slice must contain look-alikes of the labelled objects.
"""

from collections.abc import Iterator, Sequence
from itertools import product
from math import exp, factorial
from typing import NamedTuple

import numpy as np

from mitoshot.core.arrays import Array
from mitoshot.core.errors import LabelError
from mitoshot.core.messages import format_first_few
from mitoshot.core.progress import log
from mitoshot.io.labels.downsampling import (
    compute_foreground_fraction,
    read_overview,
    select_evenly,
)
from mitoshot.io.labels.labelled import LabelledSlice
from mitoshot.io.labels.lookalikes import Lookalikes, find_lookalikes

_MAX_CHECKED_SLICES, _MAX_REFERENCE_SLICES, _MAX_SUSPECT_SLICES = 20, 3, 5
# A slice is sparse under these fractions of the reference slices' labelled area and object count.
_MAX_AREA_RATIO, _MAX_COUNT_RATIO = 0.3, 0.25
# Separate images differ more than the slices of a stack do.
_MAX_SEPARATE_COUNT_RATIO = 0.1
# The probability of so few objects by chance must be lower. For none, 4 are expected.
_SPARSE_SIGNIFICANCE_LEVEL = 0.02
# The weight of the suspect slices' background, relative to that of the reference slices.
_SUSPECT_WEIGHT = 0.2
# Densities of unlabelled look-alikes, relative to that of the reference slices' objects.
_MIN_EMPTY_LOOKALIKES, _MIN_EXCESS_LOOKALIKES = 0.5, 0.4
# Objects are clustered if randomly placed ones would be as close with a lower probability.
_CLUSTER_SIGNIFICANCE_LEVEL = 0.08
_MAX_CLUSTER_FRACTION = 0.65
# Fewer objects often cluster naturally.
_MIN_CLUSTER_SIZE, _MIN_RECTANGLE_CLUSTER_SIZE = 4, 7
# The classifier finds at least this fraction of the objects in an unlabelled part.
_MIN_RECALL = 1 / 3
_MIN_MISSING_FRACTION = 0.2


def drop_exported_empty_masks(labelled: Sequence[LabelledSlice]) -> list[LabelledSlice]:
    """Drop the empty masks of a stack that has mostly those: it is an exported label volume."""
    empty = [item for item in labelled if _is_unconfirmed_empty(item) and item.volume.shape[0] > 1]
    is_exported = len(empty) > max(len(labelled) / 2, 2)
    return _drop_empty(labelled, empty if is_exported else [], "most masks of the stack are empty")


def drop_unlabelled_slices(labelled: Sequence[LabelledSlice]) -> list[LabelledSlice]:
    """Drop the empty masks whose images contain objects."""
    empty = list(filter(_is_unconfirmed_empty, labelled))
    unlabelled = [
        suspect.labelled
        for suspect in _examine_suspects(labelled, empty)
        if suspect.density >= _MIN_EMPTY_LOOKALIKES
    ]
    if unlabelled and len(empty) > _MAX_SUSPECT_SLICES:
        # Not all were examined, and one wrong negative costs more than many right ones gain.
        unlabelled = empty
    return _drop_empty(labelled, unlabelled, "the images contain objects like the labelled ones")


def check_sparse_slices(labelled: Sequence[LabelledSlice]) -> None:
    """Raise `LabelError` if a slice has far fewer labels than others, but not fewer objects."""
    fractions = list(map(compute_foreground_fraction, labelled))
    limit = _MAX_AREA_RATIO * max(fractions, default=0)
    sparse = [
        item
        for item, fraction in zip(labelled, fractions, strict=True)
        if 0 < fraction < limit and not _is_saved(item)
    ]
    partial = [
        suspect.labelled
        for suspect in _examine_suspects(labelled, sorted(sparse, key=compute_foreground_fraction))
        if suspect.density >= suspect.reference_density + _MIN_EXCESS_LOOKALIKES
    ]
    if partial:
        names = _format_slices(sparse if len(sparse) > _MAX_SUSPECT_SLICES else partial)
        raise LabelError(
            f"Only some of the objects are labelled on {names}, and the others would be learned "
            "as background. Finish or erase those labels, or specify where they are complete with "
            "--region. Give --region all if no object was left out."
        )


def check_clustered_objects(labelled: Sequence[LabelledSlice]) -> None:
    """Raise `LabelError` if the objects of a slice are labelled in only one part of it."""
    checked = select_evenly([item for item in labelled if not _is_saved(item)], _MAX_CHECKED_SLICES)
    # Correct for multiple comparisons.
    significance = _CLUSTER_SIGNIFICANCE_LEVEL / max(len(checked) / 2, 1) ** 2
    for item in checked:
        _check_clustering(item, significance)


def _is_saved(labelled: LabelledSlice) -> bool:
    """Labels that mitoshot saved are recorded as complete."""
    return labelled.histogram.label_slice.metadata is not None


def _is_unconfirmed_empty(labelled: LabelledSlice) -> bool:
    return not _is_saved(labelled) and not compute_foreground_fraction(labelled)


def _format_slices(labelled: Sequence[LabelledSlice]) -> str:
    """List the slices' names in order, with each run of three or more as a range."""
    names = {item.slice_index: item.name for item in labelled}
    indices = np.array(sorted(names))
    parts = []
    for run in np.split(indices, np.flatnonzero(np.diff(indices) != 1) + 1):
        parts += (
            [f"{names[run[0]]} to {names[run[-1]]}"]
            if len(run) > 2
            else [names[index] for index in run]
        )
    return f"slice{'s' * (len(labelled) > 1)} {format_first_few(parts)}"


def _drop_empty(
    labelled: Sequence[LabelledSlice], dropped: Sequence[LabelledSlice], reason: str
) -> list[LabelledSlice]:
    if dropped:
        log.info(
            f"Left out the empty masks of {_format_slices(dropped)} as unlabelled: {reason}. "
            "To learn empty masks as background, give --region all."
        )
    dropped_indices = {item.slice_index for item in dropped}
    return [item for item in labelled if item.slice_index not in dropped_indices]


class _Suspect(NamedTuple):
    """The densities of unlabelled look-alikes on a slice, and on the most labelled slices."""

    labelled: LabelledSlice
    density: float
    reference_density: float


def _examine_suspects(
    labelled: Sequence[LabelledSlice], candidates: Sequence[LabelledSlice]
) -> list[_Suspect]:
    """Measure a sample of `candidates`, if they have significantly too few objects."""
    outlined = [item for item in labelled if candidates and not item.encoding.scribbled]
    ordered = sorted(outlined, key=compute_foreground_fraction, reverse=True)
    if not ordered or not (limit := _MAX_AREA_RATIO * compute_foreground_fraction(ordered[0])):
        return []
    references = [item for item in ordered if compute_foreground_fraction(item) >= limit]
    references = references[:_MAX_REFERENCE_SLICES]
    overviews = list(map(read_overview, references))
    rate = sum(item.object_count for item in overviews) / sum(item.area for item in overviews)
    suspects = [
        item for item in select_evenly(candidates, _MAX_SUSPECT_SLICES) if _has_too_few(item, rate)
    ]
    if not suspects:
        return []
    weights = [1 / len(references)] * len(references)
    weights += [_SUSPECT_WEIGHT / len(suspects)] * len(suspects)
    maps = find_lookalikes([*references, *suspects], weights)
    if maps is None or not maps[0].is_selective:
        return []
    # Half of the foreground is detected.
    counts = np.array([(item.foreground.sum() / 2, item.unlabelled.sum()) for item in maps])
    objects, lookalikes = counts.T / [max(item.label_mask.sum(), 1) for item in maps]
    densities = lookalikes / objects[: len(references)].mean()
    return [
        _Suspect(item, density, densities[: len(references)].mean())
        for item, density in zip(suspects, densities[len(references) :], strict=True)
    ]


def _has_too_few(labelled: LabelledSlice, objects_per_pixel: float) -> bool:
    """Test the object count against a Poisson distribution."""
    overview = read_overview(labelled)
    count, expected = overview.object_count, objects_per_pixel * overview.area
    max_ratio = _MAX_COUNT_RATIO if labelled.volume.shape[0] > 1 else _MAX_SEPARATE_COUNT_RATIO
    if count > max_ratio * expected:
        return False
    # Above this, the first condition implies the second.
    if expected > 20:
        return True
    probability = exp(-expected) * sum(expected**k / factorial(k) for k in range(count + 1))
    return probability < _SPARSE_SIGNIFICANCE_LEVEL


class _Part(NamedTuple):
    """The pixels where `normal` · (row, column) ≤ `limit` for each of `half_planes`.

    `candidate_count` approximates the number of such parts that objects could cluster in.
    """

    half_planes: Sequence[tuple[tuple[int, int], float]]
    candidate_count: float

    def contains(self, points: Array) -> Array:
        return np.all([points @ normal <= limit for normal, limit in self.half_planes], axis=0)


def _list_enclosing_parts(points: Array, object_count: int) -> Iterator[_Part]:
    """Yield the smallest sides, corners and rectangle that contain the (row, column) `points`."""

    def enclose(*normals: tuple[int, int]) -> list[tuple[tuple[int, int], float]]:
        return [(normal, (points @ normal).max()) for normal in normals]

    for dy, dx in product((-1, 0, 1), repeat=2):
        if dy and dx:
            yield _Part(enclose((dy, dx)), 16)
            yield _Part(enclose((dy, 0), (0, dx)), 4 * object_count)
        elif dy or dx:
            yield _Part(enclose((dy, dx)), 4)
    if object_count >= _MIN_RECTANGLE_CLUSTER_SIZE:
        yield _Part(enclose((-1, 0), (1, 0), (0, -1), (0, 1)), object_count**3)


def _check_clustering(labelled: LabelledSlice, significance: float) -> None:
    overview, origin = read_overview(labelled), labelled.box.start[1:]
    if (object_count := overview.object_count) < _MIN_CLUSTER_SIZE:
        return
    points = np.argwhere(overview.foreground) * overview.stride + origin
    step = max(min(overview.label_mask.shape) // 64, 1)
    positions = np.argwhere(overview.label_mask[::step, ::step]) * step * overview.stride + origin
    fractions = [
        (part, np.count_nonzero(part.contains(positions)) / max(len(positions), 1))
        for part in _list_enclosing_parts(points, object_count)
    ]

    def is_significant(part: _Part, fraction: float, level: float) -> bool:
        """All objects are in a `fraction` of their possible positions with `fraction` ** count."""
        return part.candidate_count * fraction**object_count < level

    clusters = [
        (part, fraction)
        for part, fraction in fractions
        if fraction < _MAX_CLUSTER_FRACTION and is_significant(part, fraction, significance)
    ]
    if not clusters or not (maps := find_lookalikes([labelled], [1])):
        return
    if not maps[0].is_selective:
        # The image cannot tell, so the labels alone must give stronger evidence.
        significance *= 0.25 if object_count > _MIN_CLUSTER_SIZE else 0
    if not any(
        is_significant(part, max(fraction, _estimate_object_fraction(maps[0], part)), significance)
        for part, fraction in clusters
    ):
        return
    bounds = zip(points.min(axis=0), points.max(axis=0) + overview.stride, strict=True)
    rectangle = ",".join(f"{start}:{stop}" for start, stop in bounds)
    raise LabelError(
        f"The {object_count} objects labelled on slice {labelled.name} all lie in one part of it "
        f"(rows and columns {rectangle}), and similar objects in the rest would be learned as "
        f"background. Specify where the labels are complete: --region {rectangle}, --region MASK "
        "or --within CELL; or --region all if no object was left out."
    )


def _estimate_object_fraction(lookalikes: Lookalikes, part: _Part) -> float:
    """Return the fraction of all that looks like an object that is inside `part`."""
    points = (np.argwhere(lookalikes.detected) + 0.5) * lookalikes.stride
    inside_count = np.count_nonzero(part.contains(points + lookalikes.window.start[1:]))
    outside_count = len(points) - inside_count
    if outside_count <= _MIN_MISSING_FRACTION * len(points):
        return 1
    return float(inside_count / (inside_count + outside_count / _MIN_RECALL))
