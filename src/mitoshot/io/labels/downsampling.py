"""Downsampled reads of a labelled slice and its image, in bounded memory, for the label checks."""

from collections.abc import Sequence
from typing import NamedTuple

import cc3d
import numpy as np

from mitoshot.core.arrays import Array
from mitoshot.core.box import Box, ceil_div
from mitoshot.core.dataset import Volume
from mitoshot.imaging.resampling import resample
from mitoshot.io.labels.label_slice import BAND_PIXELS
from mitoshot.io.labels.labelled import LabelledSlice

_OVERVIEW_SIDE = 1024


def select_evenly[T](items: Sequence[T], max_count: int) -> list[T]:
    """Return up to `max_count` evenly spaced `items`, including the first and the last."""
    indices = np.linspace(0, len(items) - 1, min(len(items), max_count))
    return [items[round(index)] for index in indices]


def compute_foreground_fraction(labelled: LabelledSlice) -> float:
    histogram = labelled.histogram
    is_foreground = labelled.encoding.decode(histogram.values) != 0
    return float(histogram.counts[is_foreground].sum() / histogram.counts.sum())


def estimate_object_width(labelled: LabelledSlice) -> float:
    """Return the diameter of a disc with the objects' ratio of area to perimeter."""
    ids = labelled.encoding.decode(labelled.histogram.read_sample())
    edge_count = sum(np.count_nonzero(array[1:] != array[:-1]) for array in (ids, ids.T))
    return max(16 / np.pi * np.count_nonzero(ids) / max(edge_count, 1), 1)


class Overview(NamedTuple):
    """Every `stride`-th row and column of a slice's box. Specks do not count as objects."""

    stride: int
    foreground: Array
    label_mask: Array
    object_count: int

    @property
    def area(self) -> int:
        """The number of labelled pixels of the slice."""
        return max(int(self.label_mask.sum()), 1) * self.stride**2


def read_overview(labelled: LabelledSlice) -> Overview:
    box = labelled.box
    stride = min(ceil_div(max(box.shape), _OVERVIEW_SIDE), *box.shape[1:])
    ids, label_mask = read_downsampled_labels(labelled, box, stride)
    objects = cc3d.connected_components(ids, connectivity=8)
    areas = np.bincount(objects[objects > 0], minlength=2)
    is_object = areas > np.median(areas[1:]) / 20
    return Overview(stride, is_object[objects], label_mask, int(is_object.sum()))


def choose_window(labelled: LabelledSlice, side: int) -> Box:
    """Return a box of at most `side` pixels square, around the most central labelled object."""
    box = labelled.box
    if max(box.shape) <= side:
        return box
    overview = read_overview(labelled)
    points = np.argwhere(overview.foreground) * overview.stride
    size = np.minimum(box.shape[1:], side)
    center = np.array(box.shape[1:]) // 2
    if points.size:
        center = points[np.abs(points - center).sum(axis=1).argmin()]
    top, left = np.clip(center - size // 2, 0, box.shape[1:] - size)
    return Box.of((1, *size)).move(box.start).move((0, top, left))


def trim_box(box: Box, factor: int) -> Box:
    """Return `box` with its height and width rounded down to multiples of `factor`."""
    return Box.of((1, *(length // factor * factor for length in box.shape[1:]))).move(box.start)


def read_downsampled_labels(labelled: LabelledSlice, box: Box, factor: int) -> tuple[Array, Array]:
    """Return the ids and the label mask at the centre of each whole block of `factor` pixels."""
    centers = np.s_[factor // 2 :: factor, factor // 2 :: factor]
    bands = [
        [array[centers].copy() for array in labelled.read(band)]
        for band in _split_rows(box, factor)
    ]
    ids, label_mask = map(np.concatenate, zip(*bands, strict=True))
    return ids, label_mask


def read_downsampled_image(volume: Volume, box: Box, factor: int) -> Array:
    """Return the mean of each whole block of `factor` pixels, standardised."""
    image = np.concatenate(
        [
            resample(volume.data.read(band)[0], (band.shape[1] // factor, band.shape[2] // factor))
            for band in _split_rows(box, factor)
        ]
    )
    values = image[np.isfinite(image)]
    if not values.size or not values.std():
        return np.zeros_like(image)
    return np.nan_to_num((image - values.mean()) / values.std(), posinf=0, neginf=0)


def _split_rows(box: Box, factor: int) -> list[Box]:
    box = trim_box(box, factor)
    row_count = max(BAND_PIXELS // box.shape[2] // factor, 1) * factor
    return list(box.split((1, row_count, box.shape[2])))
