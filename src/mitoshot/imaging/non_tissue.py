"""Detection of non-tissue pixels: captions, scale bars, borders, montage gaps and grid bars.

A mark is an area of one intensity level whose edge is artificial. This module finds the candidate
levels from sparse samples, so that an ordinary image is never processed at full resolution.
`flat_regions` and `text` then test the geometry of the pixels at each level.

A `sign` selects the dark (-1) or the bright (1) end of the histogram.
"""

from collections.abc import Iterable
from typing import Literal

import cv2
import numpy as np

from mitoshot.core.arrays import Array
from mitoshot.imaging.flat_regions import (
    MIN_MARK_LENGTH,
    Level,
    find_flat_regions,
    has_straight_region,
)
from mitoshot.imaging.intensity_sample import IntensitySample, select_tail
from mitoshot.imaging.text import find_text, has_strokes

_SAMPLE_COUNT = 20_000
_LINE_STEP, _MAX_RUN_STRIDE, _MAX_RUN_COUNT = 2, 32, 1024
_MAX_CONSTANT_LEVELS = 4
# The width of each tail of the histogram, as a fraction of the intensity range.
_TAIL_FRACTION = 0.08
# Tolerances for noise and compression, as fractions of a level's distance from the tissue. The
# second one separates a mark from adjacent tissue of a similar intensity.
_TOLERANCE_FRACTIONS = (0.15, 0.05)
_NOISE_LAG, _STRUCTURE_LAG = 2, 16
# Maximum areas of a mark's content, as fractions of the largest piece of tissue.
_MAX_SYMBOL_FRACTION, _MAX_TEXT_FRACTION = 0.01, 0.15
_MIN_TISSUE_WIDTH = 7


def find_non_tissue(image: Array) -> Array | None:
    """Return the mask of the marks and non-finite pixels of a (y, x) image; None if it is empty."""
    detector = _Detector(image)
    if min(image.shape) >= MIN_MARK_LENGTH and detector.sample.values.size:
        has_regions = detector.add_constant_regions()
        # Text far outside the tissue's range would distort the tails, so it is removed first.
        detector.add_text()
        if detector.add_noisy_regions():
            has_regions = True
            detector.add_text()
        if has_regions:
            return _add_enclosed_content(image, detector.mask, detector.sample)
    return None if detector.is_empty else detector.mask


class _Detector:
    """Accumulates `mask`, and keeps `sample` restricted to the pixels outside it."""

    def __init__(self, image: Array) -> None:
        self.image, self.is_empty = image, True
        self.mask: Array = np.broadcast_to(False, image.shape)
        self._sample_step = step = int(np.sqrt(image.size / _SAMPLE_COUNT)) | 1
        self._pixels = np.ascontiguousarray(image[::step, ::step])
        if image.dtype.kind != "f" or (finite := np.isfinite(image)).all():
            self.sample = IntensitySample.create(self._pixels.ravel())
        else:
            self._add(~finite)
        stride = min(max(min(image.shape) // 96, MIN_MARK_LENGTH // 3), _MAX_RUN_STRIDE)
        self._run_stride = stride
        self._line_grids = [
            lines[::_LINE_STEP, ::stride].copy("K") for lines in _get_line_views(image)
        ]

    def add_constant_regions(self) -> bool:
        """Add the marks of exactly one value; return whether there are any."""
        is_equal = (grid[:, 1:] == grid[:, :-1] for grid in self._line_grids)
        runs = self._read_runs(flags[:, 1:] & flags[:, :-1] for flags in is_equal)
        values, counts = np.unique_counts(runs[(runs == runs[:, :1]).all(axis=1), 0])
        # Compressed resin has many constant levels, which must not displace black and white.
        is_extreme = (values <= self.sample.values[0]) | (values >= self.sample.values[-1])
        is_added = False
        for value in values[np.lexsort((-counts, ~is_extreme))[:_MAX_CONSTANT_LEVELS]]:
            tissue = self.sample.exclude(float(value), float(value))
            level = Level(float(value), 0, tissue, tissue.is_extreme(float(value)))
            is_added |= self._add(
                find_flat_regions(self.image, self.image == value, self.mask, level)
            )
        return is_added

    def add_noisy_regions(self) -> bool:
        """Add the dark and the bright marks that are nearly constant; return whether any."""
        is_added = False
        for sign in (-1, 1):
            value = self._find_tail_value(sign)
            for fraction in _TOLERANCE_FRACTIONS:
                if value is not None and self._add(self._find_noisy_regions(value, sign, fraction)):
                    is_added, value = True, self._find_tail_value(sign)
        return is_added

    def add_text(self) -> None:
        for sign in (-1, 1):
            if self.sample.has_terminal_peak(sign):
                points = self._find_sample_points(self.sample.get_outlier_threshold(sign), sign)
                if has_strokes(self.image, points, self.sample, sign):
                    self._add(find_text(self.image, self.mask, self.sample, sign))

    def _find_noisy_regions(self, value: float, sign: int, fraction: float) -> Array | None:
        tail_width = self._get_tail_width()
        others = self.sample.exclude(value - tail_width, value + tail_width)
        if others.values.size < self.sample.values.size / 20:
            return None
        tolerance = fraction * abs(value - others.get_quantile(0.5))
        threshold = value - sign * tolerance
        # A small mark is black or white. Any other must be visible at a low resolution.
        if not (
            self.sample.has_terminal_peak(sign) or has_straight_region(self.image, threshold, sign)
        ):
            return None
        tissue = self.sample.exclude(*sorted((threshold, sign * np.inf)))
        noise, structure = self._measure_texture(threshold, sign)
        tissue_noise, _ = self._measure_texture(np.nextafter(threshold, -sign * np.inf), -sign)
        # Beside a mark of very different intensity, the tissue itself is nearly constant.
        is_majority = tissue.values.size < self.sample.values.size / 2
        if is_majority and (structure > 1.5 * noise or noise > tissue_noise):
            return None
        # Resin is as noisy as the tissue, and not much brighter than its cytoplasm.
        is_opaque = tissue.is_extreme(value) and (
            noise < 0.3 * tissue_noise or abs(value - tissue.get_quantile(0.5)) > 4 * tissue.iqr
        )
        matches = select_tail(self.image, threshold, sign) & ~self.mask
        level = Level(value, tolerance, tissue, is_opaque)
        return find_flat_regions(self.image, matches, self.mask, level)

    def _find_tail_value(self, sign: int) -> float | None:
        """Return the most extreme mean of the nearly constant runs in a tail of the histogram."""
        if not (tail_width := self._get_tail_width()):
            return None
        threshold = self.sample.get_quantile(0.5 + sign * 0.498) - sign * tail_width
        in_tail = (select_tail(grid, threshold, sign) for grid in self._line_grids)
        pairs = (flags[:, :-1] & flags[:, 1:] for flags in in_tail)
        # Four consecutive samples, since three are common along membranes.
        runs = self._read_runs(flags[:, :-2] & flags[:, 2:] for flags in pairs)
        if not runs.size:
            return None
        means = runs.mean(axis=1, dtype=np.float64)
        is_flat = runs.std(axis=1, dtype=np.float64) < tail_width / 3
        means = means[is_flat & select_tail(means, threshold, sign)]
        return sign * float((sign * means).max()) if means.size else None

    def _get_tail_width(self) -> float:
        return _TAIL_FRACTION * (self.sample.get_quantile(0.998) - self.sample.get_quantile(0.002))

    def _measure_texture(self, threshold: float, sign: int) -> tuple[float, float]:
        """Return the median difference of near pixels beyond `threshold`, and of distant ones."""
        rows, columns = self._find_sample_points(threshold, sign)
        medians = []
        for lag in (_NOISE_LAG, _STRUCTURE_LAG):
            partners = self.image[rows, np.abs(columns - lag)].astype(np.float64)
            differences = np.abs(partners - self.image[rows, columns])
            differences = differences[select_tail(partners, threshold, sign)]
            medians.append(float(np.median(differences)) if differences.size else 0.0)
        return medians[0], medians[1]

    def _find_sample_points(self, threshold: float, sign: int) -> tuple[Array, Array]:
        """Return the rows and columns of the sampled pixels beyond `threshold`, outside `mask`."""
        step = self._sample_step
        flags = select_tail(self._pixels, threshold, sign)
        rows, columns = np.nonzero(flags if self.is_empty else flags & ~self.mask[::step, ::step])
        return rows * step, columns * step

    def _read_runs(self, triples: Iterable[Array]) -> Array:
        """Return the (run, pixel) values that each grid's flagged triples of samples span."""
        stride = self._run_stride
        offsets = np.arange(2 * stride + 1)
        runs = [np.empty((0, offsets.size), self.image.dtype)]
        views = map(_get_line_views, (self.image, self.mask))
        for image, mask, flags in zip(*views, triples, strict=True):
            if not flags.any():
                continue
            # Searching in memory order avoids a transposed copy.
            order: Literal["C", "F"] = "F" if flags.flags.f_contiguous else "C"
            lines, starts = np.unravel_index(np.flatnonzero(flags.ravel(order)), flags.shape, order)
            lines, starts = lines * _LINE_STEP, starts * stride
            if not self.is_empty:
                is_unmasked = ~mask[lines, starts + stride]
                lines, starts = lines[is_unmasked], starts[is_unmasked]
            selection = np.s_[:: lines.size // _MAX_RUN_COUNT + 1, None]
            runs.append(image[lines[selection], starts[selection] + offsets])
        values = np.concatenate(runs)
        return values[np.isfinite(values).all(axis=1)] if values.dtype.kind == "f" else values

    def _add(self, marks: Array | None) -> bool:
        if marks is None:
            return False
        self.mask = marks if self.is_empty else self.mask | marks
        step, self.is_empty = self._sample_step, False
        self.sample = IntensitySample.create(self._pixels[~self.mask[::step, ::step]])
        return True


def _get_line_views(array: Array) -> tuple[Array, ...]:
    """Return views by (line, position): rows, columns, the last row and the last column."""
    return array, array.T, array[-1:], array.T[-1:]


def _add_enclosed_content(image: Array, mask: Array, sample: IntensitySample) -> Array:
    """Add the text, rules and logos of captions: what is too thin or too small to be tissue."""
    kernel = np.ones((_MIN_TISSUE_WIDTH, _MIN_TISSUE_WIDTH), np.uint8)
    tissue = cv2.morphologyEx((~mask).view(np.uint8), cv2.MORPH_OPEN, kernel)
    contours, _ = cv2.findContours(tissue, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    # The oriented area is negative for outer contours and positive for holes.
    areas = [-cv2.contourArea(contour, oriented=True) for contour in contours]
    max_area = max(areas, default=0)
    low, high = sample.get_quantile(0.1), sample.get_quantile(0.9)
    for contour, area in zip(contours, areas, strict=True):
        if not 0 < area < _MAX_TEXT_FRACTION * max_area:
            continue
        left, top, width, height = cv2.boundingRect(contour)
        pixels = image[top : top + height, left : left + width]
        is_paragraph = min(width, height) < min(mask.shape) / 6 and (
            np.mean((pixels >= low) & (pixels <= high)) < 1 / 3
        )
        if is_paragraph or area < _MAX_SYMBOL_FRACTION * max_area:
            cv2.drawContours(tissue, [contour], 0, 0, cv2.FILLED)
    return tissue == 0
