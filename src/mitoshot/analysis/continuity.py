"""Detection of z discontinuities in a mask, without its image."""

from functools import partial
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np

from mitoshot.core.arrays import Array, LazyArray
from mitoshot.core.box import Box, ceil_div
from mitoshot.core.dataset import Volume
from mitoshot.core.mapper import Mapper

_WINDOW_SIZE = 2048
_THUMBNAIL_SIZE = 256
_MAX_SLAB_DEPTH = 16
# One or two objects can move independently; a slice displacement needs more evidence.
_MIN_PROFILE_COUNT = 3


class _PairStatistics(NamedTuple):
    shift: float
    improved: bool


def find_discontinuities(mapper: Mapper, stack: Volume) -> frozenset[int]:
    """Return each z at which slice z is displaced far from slice z - 1.

    They are taken from the provenance if it lists them, and otherwise measured.
    """
    recorded = stack.typed_provenance.discontinuities
    if recorded is not None or stack.valid_box.shape[0] == 1:
        return frozenset(recorded or ())
    _, rows, columns = (max(size - _WINDOW_SIZE, 0) // 2 for size in stack.valid_box.shape)
    window = stack.valid_box.grow((0, -rows, -columns))
    _, height, width = window.shape
    depth = int(np.clip(mapper.block_bytes // (16 * height * width), 1, _MAX_SLAB_DEPTH))
    slabs = [
        Box(box.start, (box.stop[0] + 1, *box.stop[1:])).clip(window)
        for box in window.split((depth, height, width))
    ]
    results = mapper.stream("Comparing slices", partial(_compare_slab, stack.data), slabs)
    pairs = np.array([pair for slab in results for pair in slab], float)
    shifts, improved = pairs.T
    # Constant drift, as in a tilted stack or oblique tubes, is not a discontinuity.
    median_shift = np.median(shifts) if len(pairs) > 2 else 0
    is_discontinuity = (improved > 0) & (shifts > 3 * median_shift)
    return frozenset((window.start[0] + 1 + np.flatnonzero(is_discontinuity)).tolist())


def _compare_slab(data: LazyArray, box: Box) -> list[_PairStatistics]:
    return [_compare_slices(first, second) for first, second in pairwise(data.read(box))]


def _compare_slices(first: Array, second: Array) -> _PairStatistics:
    first_mask, second_mask = first != 0, second != 0
    intersection = first_mask & second_mask
    change_count, overlap_count = (
        _count_nonzero(first_mask != second_mask),
        _count_nonzero(intersection),
    )
    dice = 2 * overlap_count / max(change_count + 2 * overlap_count, 1)
    # Skip the shift search for slices that already overlap well.
    shift, shifted_dice = _find_best_shift(first_mask, second_mask) if dice < 0.6 else (0, dice)
    return _PairStatistics(shift, shifted_dice > max(0.5, dice + 0.25))


def _count_nonzero(mask: Array) -> int:
    return int(np.count_nonzero(mask))


def _find_best_shift(first: Array, second: Array) -> tuple[float, float]:
    """Return the length of the shift that maximises overlap, and the Dice score after it."""
    stride = ceil_div(max(first.shape), _THUMBNAIL_SIZE)
    first_mask, second_mask = (
        np.ascontiguousarray(mask[::stride, ::stride], np.uint8) for mask in (first, second)
    )
    if (
        min(cv2.connectedComponents(mask)[0] - 1 for mask in (first_mask, second_mask))
        < _MIN_PROFILE_COUNT
    ):
        return 0, 0
    margins = np.array(first_mask.shape) // 3
    padded = np.pad(second_mask, np.c_[margins, margins])
    overlaps = cv2.matchTemplate(padded, first_mask, cv2.TM_CCORR)
    shift = np.unravel_index(overlaps.argmax(), overlaps.shape) - margins
    return stride * float(np.hypot(*shift)), 2 * float(overlaps.max()) / float(
        first_mask.sum() + second_mask.sum()
    )
