"""Classifying the images of a directory as slices of one stack or as separate images."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from mitoshot.core.arrays import Array
from mitoshot.core.box import Box
from mitoshot.core.dataset import Volume
from mitoshot.imaging.similarity import correlate_images

type Layout = Literal["stack", "separate", "ambiguous"]
# Returns None if either image is blank.
type PairClassifier = Callable[[Volume, Volume], Layout | None]

_MAX_VOTES = 7
_MAX_SAMPLED_PAIRS = 200
_WINDOW_SIDE = 4096


def classify_image_pair(first: Volume, second: Volume) -> Layout | None:
    """Classify a pair of images by their shift-compensated correlation."""
    window = _get_central_window(first, second)
    correlation = correlate_images(*(replace(volume, region=window) for volume in (first, second)))
    if correlation is None:
        return None
    return "stack" if correlation.related else "separate" if correlation.unrelated else "ambiguous"


def classify_mask_pair(first: Volume, second: Volume) -> Layout | None:
    """Classify a pair of masks by their chance-corrected agreement."""
    first_mask, second_mask = (
        volume.data.read(_get_central_window(first, second))[0, ::2, ::2]
        for volume in (first, second)
    )
    if first_mask.min() == first_mask.max() or second_mask.min() == second_mask.max():
        return None
    # Ids may change from slice to slice, and classes may leave no background: compare both ways.
    kappa = max(
        _compute_kappa(first_mask, second_mask), _compute_kappa(first_mask != 0, second_mask != 0)
    )
    return "stack" if kappa > 0.5 else "separate" if kappa < 0.3 else "ambiguous"


def _compute_kappa(first_mask: Array, second_mask: Array) -> float:
    """Return Cohen's kappa: 1 for full agreement, 0 for chance agreement."""
    first_values, first_counts = np.unique_counts(first_mask)
    second_values, second_counts = np.unique_counts(second_mask)
    _, first_indices, second_indices = np.intersect1d(
        first_values, second_values, return_indices=True
    )
    chance = first_counts[first_indices] @ second_counts[second_indices] / first_mask.size**2
    return (
        float((np.mean(first_mask == second_mask) - chance) / (1 - chance)) if chance < 1 else 0.0
    )


def vote_on_layout(
    pairs: Sequence[tuple[int, int]],
    open_image: Callable[[int], Volume],
    classify_pair: PairClassifier,
) -> Layout | None:
    """Return the layout by a vote of sampled index `pairs`; None if every pair is blank."""
    votes: list[Layout] = []
    for index in _sample_by_bisection(len(pairs)):
        first, second = map(open_image, pairs[index])
        vote = classify_pair(first, second) if first.shape == second.shape else "separate"
        if vote is not None:
            votes.append(vote)
        if len(votes) == _MAX_VOTES or votes == ["stack"] * 3:
            break
    if not votes:
        return None
    stack_votes, separate_votes = votes.count("stack"), votes.count("separate")
    if stack_votes * 2 > len(votes) or (
        stack_votes and separate_votes == len(votes) - stack_votes == 1
    ):
        return "stack"
    return "separate" if not stack_votes and separate_votes * 2 > len(votes) else "ambiguous"


def _sample_by_bisection(count: int) -> Iterator[int]:
    """Yield the indices at 1/2 of `count`, then at 1/4 and 3/4, then at the eighths, and so on."""
    seen: set[int] = set()
    for level in range(1, count.bit_length() + 2):
        for numerator in range(1, 2**level, 2):
            index = count * numerator >> level
            if index not in seen and len(seen) < min(count, _MAX_SAMPLED_PAIRS):
                seen.add(index)
                yield index
        if len(seen) == _MAX_SAMPLED_PAIRS:
            return


def _get_central_window(first: Volume, second: Volume) -> Box:
    """Return the centre of the common valid region, to avoid reading large images in full."""
    valid_box = first.valid_box.clip(second.valid_box)
    _, rows, columns = (max(n - _WINDOW_SIDE, 0) // 2 for n in valid_box.shape)
    return valid_box.grow((0, -rows, -columns))
