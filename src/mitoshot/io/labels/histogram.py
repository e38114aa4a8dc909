"""The histogram of one label slice, computed in bounded memory."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mitoshot.core.arrays import Array
from mitoshot.core.box import Box
from mitoshot.core.errors import LabelError
from mitoshot.io.labels.label_slice import LabelSlice, find_bounding_box, split_bands, union_boxes

_SAMPLE_SIZE = 2048
_MAX_FRACTIONAL_VALUES = 4096


@dataclass(frozen=True)
class LabelHistogram:
    """The sorted `values` in `box` of `label_slice`, their `counts`, and the non-zero bounds."""

    label_slice: LabelSlice
    box: Box
    values: Array
    counts: Array
    nonzero_box: Box | None

    @property
    def foreground_fraction(self) -> float:
        """The fraction of pixels that are non-zero."""
        return float(self.counts[self.values != 0].sum() / self.counts.sum())

    def read_sample(self) -> Array:
        """Read the whole box or, if it is large, a window that contains non-zero pixels."""
        if max(self.box.shape) <= _SAMPLE_SIZE:
            return self.label_slice.read(self.box)
        nonzero_box = self.nonzero_box or self.box
        row = Box(
            nonzero_box.start, (nonzero_box.stop[0], nonzero_box.start[1] + 1, nonzero_box.stop[2])
        )
        column = int((self.label_slice.read(row) != 0).argmax())
        window = Box.of((1, _SAMPLE_SIZE, _SAMPLE_SIZE)).move(row.start)
        return self.label_slice.read(
            window.move((0, -16, column - _SAMPLE_SIZE // 2)).clip(self.box)
        )


def compute_label_histogram(label_slice: LabelSlice, box: Box) -> LabelHistogram:
    band_values, band_counts, extents = [], [], []
    for band in split_bands(box):
        pixels = label_slice.read(band)
        extents.append(find_bounding_box(pixels, band))
        flat_pixels = pixels.ravel()
        # Sorting runs of equal values is much cheaper than sorting pixels.
        changes = (
            np.flatnonzero(flat_pixels[1:] != flat_pixels[:-1]) + 1
            if extents[-1]
            else np.empty(0, int)
        )
        values, counts = _sum_counts_by_value(
            flat_pixels[np.r_[0, changes]], np.diff(np.r_[0, changes, flat_pixels.size])
        )
        _reject_image(label_slice, values, changes.size / flat_pixels.size)
        band_values.append(values)
        band_counts.append(counts)
    values, counts = _sum_counts_by_value(np.concatenate(band_values), np.concatenate(band_counts))
    return LabelHistogram(label_slice, box, values, counts, union_boxes(extents))


def collect_values(histograms: Sequence[LabelHistogram]) -> Array:
    return np.unique(np.concatenate([histogram.values for histogram in histograms]))


def has_fractions(values: Array) -> bool:
    return values.dtype.kind == "f" and bool((values % 1).any())


def _sum_counts_by_value(values: Array, counts: Array) -> tuple[Array, Array]:
    distinct, index = np.unique(values, return_inverse=True)
    return distinct, np.bincount(index, counts).astype(np.int64)


def _reject_image(label_slice: LabelSlice, values: Array, transition_rate: float) -> None:
    if not np.isfinite(values).all():
        raise LabelError(f"{label_slice.name} contains NaN or infinity. Save labels as integers.")
    if (values.size > 64 and transition_rate > 0.7) or (
        values.size > _MAX_FRACTIONAL_VALUES and has_fractions(values)
    ):
        raise LabelError(
            f"{label_slice.name} looks like an image or a probability map: it has {values.size} "
            "grey levels. Give a mask, with the objects filled on a background of 0."
        )
