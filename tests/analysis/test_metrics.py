from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from skimage.measure import label

from mitoshot.analysis.metrics import (
    ObjectCounts,
    PixelCounts,
    count_overlaps,
    count_pixels,
    match_objects,
    match_regions,
    pool_overlaps,
)

id_arrays = arrays(np.uint8, (6, 7), elements=st.integers(0, 3))


def parse_row(text):
    return np.array([int(digit) for digit in text])


def test_pixel_scores():
    counts = count_pixels(parse_row("1171000000"), parse_row("0111110000"))
    assert counts == PixelCounts(tp=3, fp=1, fn=2, tn=4)
    scores = counts.accuracy, counts.precision, counts.recall, counts.f1, counts.iou
    assert scores == pytest.approx((0.7, 0.75, 0.6, 2 / 3, 0.5))


def test_scores_with_zero_denominator():
    no_errors, all_missed = PixelCounts(tn=5), PixelCounts(fn=5)
    assert (no_errors.precision, no_errors.recall, no_errors.iou) == (1, 1, 1)
    assert (all_missed.precision, all_missed.recall, all_missed.iou) == (0, 0, 0)


@given(id_arrays, id_arrays, id_arrays)
def test_counts_of_complementary_label_masks_sum_to_total(mask, truth, selector):
    pooled = count_pixels(mask, truth, selector > 1) + count_pixels(mask, truth, selector <= 1)
    assert pooled == count_pixels(mask, truth)


@pytest.mark.parametrize(
    ("mask", "truth", "expected"),
    [
        ("5500990", "1100220", ObjectCounts(2, 2, 2, 0, 0)),
        ("1122330", "1111110", ObjectCounts(3, 1, 0, 2, 0)),
        ("1111110", "1111220", ObjectCounts(1, 2, 1, 0, 1)),
        ("1122000", "1111000", ObjectCounts(2, 1, 1, 1, 0)),
        ("1110000", "0011100", ObjectCounts(1, 1, 0, 0, 0)),
        ("0000000", "0011100", ObjectCounts(0, 1, 0, 0, 0)),
    ],
)
def test_matches_splits_and_merges(mask, truth, expected):
    assert match_objects(count_overlaps(parse_row(mask), parse_row(truth))) == expected


@given(id_arrays, id_arrays)
def test_pooled_overlaps_count_every_pair(mask, truth):
    table = pool_overlaps(map(count_overlaps, mask.astype(np.uint64) << 60, truth))
    counts = {
        (mask_id >> 60, truth_id): count
        for mask_id, truth_id, count in zip(*(column.tolist() for column in table), strict=True)
    }
    for mask_id, truth_id in product(range(4), repeat=2):
        assert counts.get((mask_id, truth_id), 0) == np.sum((mask == mask_id) & (truth == truth_id))


@given(id_arrays, id_arrays, st.integers(1, 6))
def test_region_scores_are_independent_of_band_height(mask, truth, band_height):
    bands = [
        (mask[y : y + band_height], truth[y : y + band_height]) for y in range(0, 6, band_height)
    ]
    assert match_regions(bands) == match_objects(count_overlaps(label(mask), label(truth)))
