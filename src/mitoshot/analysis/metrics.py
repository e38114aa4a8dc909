"""Pixel and object scores of a mask against the truth. Counts pool by addition."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mitoshot.analysis.grouping import find_group_starts
from mitoshot.core.arrays import Array
from mitoshot.postprocessing.instances.fragments import union_roots


def _divide_counts(numerator: float, denominator: float, *, perfect: bool) -> float:
    """Divide; if `denominator` is 0, return 1 if `perfect` and 0 otherwise."""
    return numerator / denominator if denominator else float(perfect)


@dataclass(frozen=True)
class PixelCounts:
    """True and false positives and negatives. Pool with `sum(counts, PixelCounts())`."""

    tp: int = 0
    fp: int = 0
    fn: int = 0
    tn: int = 0

    def __add__(self, other: PixelCounts) -> PixelCounts:
        return PixelCounts(
            self.tp + other.tp, self.fp + other.fp, self.fn + other.fn, self.tn + other.tn
        )

    @property
    def accuracy(self) -> float:
        return _divide_counts(
            self.tp + self.tn, self.tp + self.tn + self.fp + self.fn, perfect=True
        )

    @property
    def precision(self) -> float:
        return _divide_counts(self.tp, self.tp + self.fp, perfect=not self.fn)

    @property
    def recall(self) -> float:
        return _divide_counts(self.tp, self.tp + self.fn, perfect=not self.fp)

    @property
    def f1(self) -> float:
        return _divide_counts(2 * self.tp, 2 * self.tp + self.fp + self.fn, perfect=True)

    @property
    def iou(self) -> float:
        return _divide_counts(self.tp, self.tp + self.fp + self.fn, perfect=True)


def count_pixels(mask: Array, truth: Array, label_mask: Array | None = None) -> PixelCounts:
    """Compare the non-zero pixels of two arrays, within `label_mask` (default: everywhere).

    >>> count_pixels(np.array([1, 1, 0, 0]), np.array([1, 0, 0, 0])).iou
    0.5
    """
    predicted, expected, total = mask != 0, truth != 0, mask.size
    if label_mask is not None:
        predicted &= label_mask
        expected &= label_mask
        total = int(np.count_nonzero(label_mask))
    intersection, predicted_count, expected_count = (
        int(np.count_nonzero(array)) for array in (predicted & expected, predicted, expected)
    )
    return PixelCounts(
        intersection,
        predicted_count - intersection,
        expected_count - intersection,
        total - predicted_count - expected_count + intersection,
    )


class Overlaps(NamedTuple):
    """A contingency table: the `pixels` shared by each pair of ids, including background (0)."""

    mask: Array
    truth: Array
    pixels: Array


@dataclass(frozen=True)
class ObjectCounts:
    """Objects in the mask and in the truth, and how they correspond.

    Attributes
    ----------
    matched
        Pairs that overlap with an IoU of 0.5 or more.
    splits
        Where n objects of the mask each lie mostly in one true object, n - 1 splits.
    merges
        Where n true objects each lie mostly in one object of the mask, n - 1 merges.
    """

    predicted_count: int = 0
    true_count: int = 0
    matched: int = 0
    splits: int = 0
    merges: int = 0

    def __add__(self, other: ObjectCounts) -> ObjectCounts:
        return ObjectCounts(
            self.predicted_count + other.predicted_count,
            self.true_count + other.true_count,
            self.matched + other.matched,
            self.splits + other.splits,
            self.merges + other.merges,
        )

    @property
    def f1(self) -> float:
        return _divide_counts(
            2 * self.matched, self.predicted_count + self.true_count, perfect=True
        )


def count_overlaps(mask: Array, truth: Array) -> Overlaps:
    """Compute the contingency table of two id arrays of the same shape."""
    mask_ids, truth_ids = mask.ravel(), truth.ravel()
    # Sorting runs of equal ids is much cheaper than sorting pixels.
    starts = find_group_starts(mask_ids, truth_ids)
    return pool_overlaps(
        [Overlaps(mask_ids[starts], truth_ids[starts], np.diff(starts, append=mask_ids.size))]
    )


def pool_overlaps(tables: Iterable[Overlaps]) -> Overlaps:
    """Sum the tables of several slices or blocks into one row for each pair of ids."""
    mask, truth, pixels = map(np.concatenate, zip(*tables, strict=True))
    order = np.lexsort((truth, mask))
    mask, truth = mask[order], truth[order]
    starts = find_group_starts(mask, truth)
    return Overlaps(mask[starts], truth[starts], np.add.reduceat(pixels[order], starts))


class OverlapClasses(NamedTuple):
    """For each row of a contingency table, how its predicted and true objects are related.

    `is_match`: their IoU is 0.5 or more. `is_fragment`: the predicted object lies mostly in the
    true one. `is_merged`: the true object lies mostly in the predicted one.
    """

    is_match: Array
    is_fragment: Array
    is_merged: Array


def classify_overlaps(overlaps: Overlaps) -> OverlapClasses:
    """Classify the rows of a pooled contingency table."""
    mask, truth, intersections = overlaps
    mask_sizes = _compute_object_sizes(mask, intersections)
    truth_sizes = _compute_object_sizes(truth, intersections)
    is_foreground = (mask != 0) & (truth != 0)
    return OverlapClasses(
        is_foreground & (3 * intersections >= mask_sizes + truth_sizes),
        is_foreground & (2 * intersections > mask_sizes),
        is_foreground & (2 * intersections > truth_sizes),
    )


def match_objects(overlaps: Overlaps) -> ObjectCounts:
    """Count the matches, splits and merges in a pooled contingency table.

    >>> match_objects(count_overlaps(np.array([1, 1, 1, 1]), np.array([1, 1, 1, 2]))).merges
    1
    """
    mask, truth, _ = overlaps
    is_match, is_fragment, is_merged = classify_overlaps(overlaps)
    # An object split exactly in half has an IoU of 0.5 with both halves, but matches once.
    duplicate_count = sum(_count_duplicates(ids[is_match]) for ids in (mask, truth))
    return ObjectCounts(
        predicted_count=int(np.count_nonzero(np.unique(mask))),
        true_count=int(np.count_nonzero(np.unique(truth))),
        matched=int(np.count_nonzero(is_match)) - duplicate_count,
        splits=_count_duplicates(truth[is_fragment]),
        merges=_count_duplicates(mask[is_merged]),
    )


def match_regions(bands: Iterable[tuple[Array, Array]]) -> ObjectCounts:
    """Score the 8-connected regions of equal value in one slice.

    `bands` are consecutive (mask, truth) ranges of whole rows, from the top of the slice.
    """
    mask_labeller, truth_labeller = _BandLabeller(), _BandLabeller()
    table = pool_overlaps(
        count_overlaps(mask_labeller.label(mask), truth_labeller.label(truth))
        for mask, truth in bands
    )
    resolved = Overlaps(
        mask_labeller.resolve(table.mask), truth_labeller.resolve(table.truth), table.pixels
    )
    return match_objects(pool_overlaps([resolved]))


class _BandLabeller:
    """Labels connected regions band by band, and records equivalences between bands."""

    def __init__(self) -> None:
        self._count = 0
        self._previous_row: tuple[Array, Array] | None = None
        self._equivalent_pairs: list[Array] = []

    def label(self, values: Array) -> Array:
        import cc3d

        values = np.require(values, requirements="W")  # cc3d refuses read-only arrays.
        regions, count = cc3d.connected_components(
            values, connectivity=8, return_N=True, out_dtype=np.uint32
        )
        if self._previous_row is not None:
            np.add(regions, self._count, out=regions, where=regions != 0)
            upper_values, upper_regions = self._previous_row
            for upper_columns, lower_columns in (np.s_[:, :], np.s_[1:, :-1], np.s_[:-1, 1:]):
                is_connected = (upper_values[upper_columns] == values[0, lower_columns]) & (
                    upper_regions[upper_columns] != 0
                )
                self._equivalent_pairs.append(
                    np.c_[
                        upper_regions[upper_columns][is_connected],
                        regions[0, lower_columns][is_connected],
                    ]
                )
        self._count += count
        self._previous_row = values[-1].copy(), regions[-1].copy()
        return regions

    def resolve(self, regions: Array) -> Array:
        if not self._equivalent_pairs:
            return regions
        return union_roots(np.arange(self._count + 1), np.concatenate(self._equivalent_pairs))[
            regions
        ]


def _compute_object_sizes(ids: Array, pixels: Array) -> Array:
    """Return, for each table row, the total size of its object."""
    index = np.unique(ids, return_inverse=True)[1]
    return np.bincount(index, pixels)[index]


def _count_duplicates(ids: Array) -> int:
    return ids.size - np.unique(ids).size
