"""Detection of labels that do not fit their images: flipped, rotated, shifted or wrongly paired.

The outline of any structure follows edges in its image. The fit score is the cross-correlation of
the outlines' orientation with that of the image's edges, in standard deviations over all shifts.
It does not depend on the structure or the contrast, and is about 0 ± 1 for an unrelated image.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

from mitoshot.core.arrays import Array
from mitoshot.core.box import Box
from mitoshot.core.dataset import Dataset, Volume
from mitoshot.core.errors import LabelError
from mitoshot.core.messages import format_first_few
from mitoshot.io.labels.downsampling import (
    choose_window,
    compute_foreground_fraction,
    estimate_object_width,
    read_downsampled_image,
    read_downsampled_labels,
    select_evenly,
    trim_box,
)
from mitoshot.io.labels.labelled import LabelledSlice
from mitoshot.training.training_set import label_objects

_MAX_CHECKED_SLICES = 16
_MAX_SEARCHED_SLICES = 64
# In downsampled pixels.
_OBJECT_WIDTH, _MIN_SIDE, _PREFERRED_SIDE, _MAX_SIDE = 16, 24, 192, 512
_OUTLINE_OFFSETS = (-4, -2, 2, 4, 6)
# Scores above chance, for the best of a few images and for the best of all shifts.
_MIN_SCORE, _MIN_SHIFTED_SCORE = 7, 9
# Labels are misplaced if their score is under this fraction of the best alternative's.
_MAX_SCORE_RATIO = 0.55
# Adjacent slices are similar, so a smaller difference counts if most slices agree on it.
_MAX_ADJACENT_SCORE_RATIO = 0.85
# This many objects score more on their own image, however roughly they are outlined.
_MIN_OBJECT_COUNT, _CHANCE_SCORE = 6, 3.5


class _Orientation(NamedTuple):
    """The operations that turn an image into the orientation of its labels, in order."""

    flip_rows: bool = False
    flip_columns: bool = False
    transpose: bool = False


_ORIENTATIONS = {
    _Orientation(True): "are upside down (flipped vertically)",
    _Orientation(False, True): "are mirrored left to right (flipped horizontally)",
    _Orientation(True, True): "are rotated by 180°",
    _Orientation(False, False, True): "are transposed (rows and columns swapped)",
    _Orientation(True, False, True): "are rotated by 90° clockwise",
    _Orientation(False, True, True): "are rotated by 90° anticlockwise",
    _Orientation(True, True, True): "are transposed and rotated by 180°",
}
_UPRIGHT = _Orientation()


class _Mismatch(NamedTuple):
    """`description` continues "The labels". `z_offset` is set if the evidence needs a majority."""

    description: str
    advice: str
    z_offset: int | None = None


def check_label_fit(labelled: Sequence[LabelledSlice], dataset: Dataset) -> None:
    """Raise `LabelError` if outlines do not follow their image. Scribbles have no outlines."""
    outlined = [
        item
        for item in labelled
        if not item.encoding.scribbled and compute_foreground_fraction(item)
    ]
    checked = select_evenly(outlined, _MAX_CHECKED_SLICES)
    slices, adjacent = dataset.slices, []
    for item in checked:
        mismatch = _find_mismatch(item, slices, [other.slice_index for other in outlined])
        if mismatch and mismatch.z_offset is None:
            raise _build_error([item], mismatch)
        if mismatch:
            adjacent.append((item, mismatch))
    for z_offset, count in Counter(mismatch.z_offset for _, mismatch in adjacent).items():
        if count > len(checked) / 2:
            items, mismatches = zip(
                *(pair for pair in adjacent if pair[1].z_offset == z_offset), strict=True
            )
            raise _build_error(items, mismatches[0])


def _build_error(labelled: Sequence[LabelledSlice], mismatch: _Mismatch) -> LabelError:
    others = format_first_few([item.name for item in labelled[1:]])
    return LabelError(
        f"The labels of slice {labelled[0].name} {mismatch.description}"
        + (f", and likewise those of {others}" if others else "")
        + f". {mismatch.advice} If they are right as they are, give --no-check-fit."
    )


def _find_mismatch(
    labelled: LabelledSlice, slices: Sequence[tuple[Volume, int]], labelled_indices: Sequence[int]
) -> _Mismatch | None:
    width, side = estimate_object_width(labelled), max(labelled.box.shape)
    factor = max(min(width / _OBJECT_WIDTH, side / _PREFERRED_SIDE), 1)
    factor = int(np.ceil(np.clip(side / _MAX_SIDE, factor, 2 * factor)))
    window = trim_box(choose_window(labelled, _MAX_SIDE * factor), factor)
    if min(window.shape[1:]) < _MIN_SIDE * factor:
        return None
    ids, label_mask = read_downsampled_labels(labelled, window, factor)
    outlines = _transform_outlines(ids, label_mask)
    index = labelled.slice_index

    def transform_image(slice_index: int, orientation: _Orientation = _UPRIGHT) -> Array:
        volume, z = slices[slice_index]
        return _transform_edges(_read_oriented(volume, window.plane(z), factor, orientation))

    edges = transform_image(index)
    shift_scores = _correlate(edges, outlines)
    score = shift_scores[0, 0]

    @cache
    def compute_tolerant_score() -> float:
        """The best score of outlines that are drawn well inside or outside the objects."""
        offsets = (_transform_outlines(ids, label_mask, offset) for offset in _OUTLINE_OFFSETS)
        return max(score, *(_score_unshifted(edges, variant) for variant in offsets))

    def is_better(alternative: float, min_score: float = _MIN_SCORE) -> bool:
        limit = _MAX_SCORE_RATIO * alternative
        return alternative >= min_score and score < limit and compute_tolerant_score() < limit

    @cache
    def score_slice(slice_index: int) -> float:
        if slice_index == index:
            return float(score)
        if not 0 <= slice_index < len(slices):
            return -np.inf
        if slices[slice_index][0].shape[1:] != labelled.volume.shape[1:]:
            return -np.inf
        return _score_unshifted(transform_image(slice_index), outlines)

    def climb(slice_index: int) -> int:
        best = max((slice_index, slice_index - 1, slice_index + 1), key=score_slice)
        return best if best == slice_index else climb(best)

    best_index = climb(index)
    if score < _MIN_SHIFTED_SCORE and not is_better(score_slice(best_index)):
        is_square = labelled.volume.shape[1] == labelled.volume.shape[2]
        for orientation, description in _ORIENTATIONS.items():
            if (is_square or not orientation.transpose) and is_better(
                _score_unshifted(transform_image(index, orientation), outlines)
            ):
                return _describe_orientation(orientation, description)
    peak = shift_scores.max()
    if peak > score_slice(best_index) and is_better(peak, _MIN_SHIFTED_SCORE):
        return _describe_shift(shift_scores, factor)
    is_at_chance = score < _CHANCE_SCORE and compute_tolerant_score() < _CHANCE_SCORE + 1
    if is_at_chance or score < _MIN_SCORE:
        max_count = _MAX_SEARCHED_SLICES if is_at_chance else 4
        candidates = _list_candidates(index, len(slices), labelled_indices)[:max_count]
        match = next((other for other in candidates if is_better(score_slice(other))), best_index)
        best_index = max(best_index, climb(match), key=score_slice)
    best_score = score_slice(best_index)
    if is_better(best_score):
        return _describe_pairing(index, best_index, slices)
    if best_score >= _MIN_SHIFTED_SCORE and score < _MAX_ADJACENT_SCORE_RATIO * best_score:
        return _describe_pairing(index, best_index, slices)._replace(z_offset=best_index - index)
    if is_at_chance and _count_objects(ids) >= _MIN_OBJECT_COUNT:
        return _Mismatch(
            "do not follow anything in its image",
            "Check that they were drawn on these images, with the same crop and alignment.",
        )
    return None


def _list_candidates(index: int, slice_count: int, labelled_indices: Iterable[int]) -> list[int]:
    """Order the slices: that of a reversed stack, nearby ones, labelled ones, then the rest."""

    def sort_by_distance(indices: Iterable[int]) -> Iterator[int]:
        return iter(sorted(indices, key=lambda other: abs(other - index)))

    nearest = list(sort_by_distance(range(slice_count)))
    others = list(sort_by_distance(labelled_indices))[:_MAX_CHECKED_SLICES]
    spread = select_evenly(range(slice_count), _MAX_SEARCHED_SLICES // 3)
    ordered = [slice_count - 1 - index, *others[:3], *nearest[:11], *others, *spread, *nearest]
    return [other for other in dict.fromkeys(ordered) if other != index]


def _describe_orientation(orientation: _Orientation, description: str) -> _Mismatch:
    advice = "Save the masks in the orientation of the images."
    if orientation == _Orientation(flip_rows=True):
        advice += " Fiji, MIB and IMOD show MRC files upside down."
    return _Mismatch(description, advice)


def _describe_shift(shift_scores: Array, factor: int) -> _Mismatch:
    shape = np.array(shift_scores.shape)
    peak = np.array(np.unravel_index(shift_scores.argmax(), shift_scores.shape))
    rows, columns = ((peak + shape // 2) % shape - shape // 2) * -factor
    parts = [
        f"{abs(distance)} pixels {directions[int(distance > 0)]}"
        for distance, directions in ((rows, ("up", "down")), (columns, ("left", "right")))
        if distance
    ]
    return _Mismatch(
        f"are shifted by about {' and '.join(parts)} from their objects",
        "Check whether the images were cropped or aligned after they were labelled.",
    )


def _describe_pairing(
    index: int, best_index: int, slices: Sequence[tuple[Volume, int]]
) -> _Mismatch:
    volume, z = slices[best_index]
    distance = abs(best_index - index)
    advice = "Check the masks' names"
    if best_index == len(slices) - 1 - index and distance > 1:
        advice += ", and whether their order is reversed."
    else:
        advice += ", and whether they count from 0 or 1 (--first-slice)." if distance == 1 else "."
    direction = "later" if best_index > index else "earlier"
    return _Mismatch(f"belong to slice {volume.slice_name(z)} ({distance} {direction})", advice)


def _count_objects(ids: Array) -> int:
    areas = np.bincount(label_objects(ids).ravel())[1:]
    return int(np.count_nonzero(areas >= _OBJECT_WIDTH**2 / 8))


def _read_oriented(volume: Volume, window: Box, factor: int, orientation: _Orientation) -> Array:
    """Read what `window` covers in the slice once the whole slice is turned by `orientation`."""
    (z, *start), size = window.start, list(window.shape[1:])
    if orientation.transpose:
        start, size = start[::-1], size[::-1]
    flipped_axes = tuple(axis for axis in (0, 1) if orientation[axis])
    for axis in flipped_axes:
        start[axis] = volume.shape[axis + 1] - start[axis] - size[axis]
    image = read_downsampled_image(volume, Box.of((1, *size)).move((z, *start)), factor)
    image = np.flip(image, flipped_axes)
    return np.ascontiguousarray(image.T if orientation.transpose else image)


def _compute_orientation(image: Array, sigma: float) -> tuple[Array, Array]:
    """Return the squared complex gradient, which ignores an edge's sign, and its magnitude."""
    smoothed = cv2.GaussianBlur(image, (0, 0), sigma)
    dx, dy = cv2.Sobel(smoothed, -1, 1, 0), cv2.Sobel(smoothed, -1, 0, 1)
    return np.dstack([dx * dx - dy * dy, 2 * dx * dy]), dx * dx + dy * dy


def _transform_edges(image: Array) -> Array:
    """Return the spectrum of the edges' orientation, normalised for local contrast and grain."""
    field, energy = _compute_orientation(image, 0.8)
    field /= (energy + cv2.blur(energy, (13, 13)) + 0.1 * energy.mean() + 1e-12)[..., None]
    return _compute_spectrum(field - cv2.blur(field, (19, 19)))


def _transform_outlines(ids: Array, label_mask: Array, offset: int = 0) -> Array:
    """Return the spectrum of the outlines' orientation, moved outwards by `offset` pixels."""
    mask = (ids != 0).astype(np.float32)
    # Touching objects have an outline between them.
    for view, values in ((mask, ids), (mask.T, ids.T)):
        view[1:][(values[1:] != values[:-1]) & (values[:-1] != 0)] = 0
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * abs(offset) + 1,) * 2)
    field, energy = _compute_orientation((cv2.dilate if offset > 0 else cv2.erode)(mask, kernel), 1)
    # An object that is cut by the edge of the region has no outline there.
    interior = cv2.erode(label_mask.astype(np.uint8), np.ones((5, 5), np.uint8))
    return _compute_spectrum(field * (interior / (np.sqrt(energy) + 1e-3))[..., None])


def _compute_spectrum(field: Array) -> Array:
    padding = [(0, cv2.getOptimalDFTSize(length) - length) for length in field.shape[:2]]
    return cv2.dft(np.pad(field, [*padding, (0, 0)]))


def _correlate(edges: Array, outlines: Array) -> Array:
    """Return the score for each cyclic shift of the outlines."""
    correlation = cv2.idft(cv2.mulSpectrums(edges, outlines, 0, conjB=True))[..., 0]
    return correlation / (correlation.std() or np.inf)


def _score_unshifted(edges: Array, outlines: Array) -> float:
    return float(_correlate(edges, outlines)[0, 0])
