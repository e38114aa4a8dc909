"""Detection of black or white text and symbols that are drawn directly on the tissue."""

import cv2
import numpy as np

from mitoshot.core.arrays import Array
from mitoshot.imaging.contours import read_edge_profiles
from mitoshot.imaging.intensity_sample import IntensitySample, select_tail

_MIN_STROKE_COUNT = 3
_MAX_STROKE_RADIUS = 12
_MIN_GLYPH_HEIGHT = 6
# More components than this are saturated tissue, among which chance alignments are common.
_MAX_GLYPH_COUNT = 1000
_MIN_LINE_GLYPHS = 3
# Covers antialiasing and the ringing of JPEG.
_GLYPH_MARGIN = 2


def has_strokes(
    image: Array, points: tuple[Array, Array], sample: IntensitySample, sign: int
) -> bool:
    """Test whether some of the (rows, columns) `points` lie between two step edges, as in text."""
    if _is_outlier(sample, sign):
        return True
    rows, columns = (indices[:, None] for indices in points)
    offsets = np.arange(-_MAX_STROKE_RADIUS, _MAX_STROKE_RADIUS + 1)
    lines = np.concatenate(
        [
            image[rows, (columns + offsets).clip(0, image.shape[1] - 1)],
            image[(rows + offsets).clip(0, image.shape[0] - 1), columns],
        ]
    )
    is_ink = select_tail(lines, sample.get_outlier_threshold(sign), sign)
    is_ground = select_tail(lines, _get_ground_threshold(sample, sign), -sign)
    line_indices, center = np.arange(len(lines)), _MAX_STROKE_RADIUS
    # The distances to the first pixel outside the stroke, in each direction.
    before, after = is_ink[:, center:0:-1].argmin(axis=1), is_ink[:, center:-1].argmin(axis=1)
    is_stroke = is_ground[line_indices, center - before - 1] & (before + after > 2)
    is_stroke &= is_ground[line_indices, center + after + 1] & (np.minimum(before, after) > 0)
    return int(is_stroke.sum()) >= max(_MIN_STROKE_COUNT, len(lines) / 20)


def find_text(image: Array, marks: Array, sample: IntensitySample, sign: int) -> Array | None:
    """Return the mask of the white (`sign` 1) or black (-1) text outside `marks`; None if empty.

    `sample` holds pixels outside `marks`.
    """
    matches = select_tail(image, sample.get_outlier_threshold(sign), sign) & ~marks
    contours, _ = cv2.findContours(matches.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
    outlines = [contour for contour in contours if len(contour) >= 2 * _MIN_GLYPH_HEIGHT - 2]
    if not 0 < len(outlines) <= _MAX_GLYPH_COUNT:
        return None
    boxes = np.array([cv2.boundingRect(outline) for outline in outlines])
    is_glyph = boxes[:, 2:].min(axis=1) < min(image.shape) / 6
    if not _is_outlier(sample, sign):
        threshold = _get_ground_threshold(sample, sign)
        is_sharp = is_glyph & [_has_step_edge(image, c, marks, threshold, sign) for c in outlines]
        is_glyph &= _find_text_lines(boxes, is_sharp) | (is_sharp & _find_bar_labels(boxes, marks))
    return _draw_glyphs(matches, boxes[is_glyph]) if is_glyph.any() else None


def _is_outlier(sample: IntensitySample, sign: int) -> bool:
    """Return whether the extreme is a constant far outside the tissue's range, and so drawn."""
    peak_count = sample.count_tail(sample.get_extreme(sign), sign)
    tail_count = sample.count_tail(sample.get_outlier_threshold(sign), sign)
    return sample.get_tail_length(sign) > 3 * sample.spread and peak_count > tail_count / 4


def _get_ground_threshold(sample: IntensitySample, sign: int) -> float:
    """Return the value that a step edge from the extreme must pass within two pixels."""
    return 0.4 * sample.get_extreme(sign) + 0.6 * sample.get_quantile(0.5)


def _has_step_edge(image: Array, outline: Array, marks: Array, threshold: float, sign: int) -> bool:
    values = read_edge_profiles(image, [outline], marks, 2)[:, 1]
    return int(select_tail(values, threshold, -sign).sum()) > 0.6 * values.size


def _find_text_lines(boxes: Array, is_sharp: Array) -> Array:
    """Flag the `boxes` in lines of text, in which glyphs on tissue of their shade are not sharp."""
    is_text = np.zeros(len(boxes), bool)
    for oriented in (boxes, boxes[:, [1, 0, 3, 2]]):
        glyphs = oriented[is_sharp][_find_aligned(oriented[is_sharp])]
        # Among many specks of tissue, a few are aligned by chance.
        if len(glyphs) >= max(is_sharp.sum() / 2, 1):
            offsets = np.abs(_compute_centers(oriented)[:, None] - _compute_centers(glyphs))
            is_text |= (offsets <= glyphs[:, 3:] * (4, 0.5)).all(axis=2).any(axis=1)
    return is_text


def _compute_centers(boxes: Array) -> Array:
    return boxes[:, :2] + boxes[:, 2:] / 2


def _find_aligned(boxes: Array) -> Array:
    """Flag the (x, y, width, height) `boxes` in horizontal lines of similar glyphs."""
    left, top, width, height = boxes.T[:, :, None]
    right, bottom = left + width, top + height
    max_height, min_height = np.maximum(height, height.T), np.minimum(height, height.T)
    gap = np.maximum(left - right.T, left.T - right)
    is_adjacent = (gap >= -1) & (gap <= 1.5 * max_height) & (2 * min_height >= max_height)
    is_adjacent &= min_height >= _MIN_GLYPH_HEIGHT
    offset = np.minimum(np.abs(bottom - bottom.T), np.abs(top - top.T))
    is_linked = is_adjacent & (offset <= 1 + max_height // 16)
    is_inner = is_linked.sum(axis=1) >= _MIN_LINE_GLYPHS - 1
    return is_inner | is_linked[:, is_inner].any(axis=1)


def _find_bar_labels(boxes: Array, marks: Array) -> Array:
    """Flag the (x, y, width, height) `boxes` just above or below a scale bar of `marks`."""
    is_label = np.zeros(len(boxes), bool)
    if not marks.any():
        return is_label
    centers = _compute_centers(boxes)
    for contour in cv2.findContours(marks.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[
        0
    ]:
        left, top, width, height = cv2.boundingRect(contour)
        if 3 * height <= width <= marks.shape[1] / 2:
            dx, dy = np.abs(centers - (left + width / 2, top + height / 2)).T
            is_label |= (dx <= 0.6 * width) & (dy <= height / 2 + 1.5 * boxes[:, 3])
    return is_label


def _draw_glyphs(matches: Array, boxes: Array) -> Array:
    """Return the `matches` in and near `boxes`, which include punctuation, with a margin."""
    mask = np.zeros(matches.shape, np.uint8)
    kernel = np.ones((2 * _GLYPH_MARGIN + 1, 2 * _GLYPH_MARGIN + 1), np.uint8)
    for left, top, width, height in boxes.tolist():
        padding = min(width, height) // 2 + 2 * _GLYPH_MARGIN
        window = np.s_[
            max(top - padding, 0) : top + height + padding,
            max(left - padding, 0) : left + width + padding,
        ]
        mask[window] |= cv2.dilate(matches[window].view(np.uint8), kernel) > 0
    return mask.view(bool)
