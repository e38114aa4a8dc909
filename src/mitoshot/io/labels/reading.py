"""Reading of training labels, and of masks aligned with a dataset."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from mitoshot.core.arrays import Array, LazyArray
from mitoshot.core.box import Box, Triple
from mitoshot.core.dataset import Dataset
from mitoshot.core.errors import LabelError
from mitoshot.core.progress import log
from mitoshot.core.slice_labels import SliceLabels
from mitoshot.io.labels.coverage import (
    check_clustered_objects,
    check_sparse_slices,
    drop_exported_empty_masks,
    drop_unlabelled_slices,
)
from mitoshot.io.labels.downsampling import compute_foreground_fraction
from mitoshot.io.labels.label_slice import LabelSlice
from mitoshot.io.labels.labelled import LabelledSlice, find_labelled_slices
from mitoshot.io.labels.masks import validate_masks
from mitoshot.io.labels.options import EVERYWHERE, LabelOptions
from mitoshot.io.labels.sources import LabelSource, SliceMapping, pair_source

__all__ = ["LabelSource", "LazyLabels", "align_masks", "open_labels", "read_labels"]

# Labels are cropped if their bounding box covers less than this fraction of the slice.
_MAX_CROP_FRACTION = 0.5
_MIN_RELATIVE_AREA = 0.02


def read_labels(
    source: LabelSource,
    dataset: Dataset,
    options: LabelOptions = LabelOptions(),
    *,
    within: Sequence[LazyArray] | None = None,
    structure: str = "mitochondria",
) -> list[SliceLabels]:
    """Read the labelled slices of `dataset`, in slice order.

    Parameters
    ----------
    source
        A directory, a file, an array, or a dict from slice index or name to a 2D array.
    within
        One mask for each volume, outside which all pixels are unlabelled.
    structure
        What is labelled: mitochondria, nucleus or cell.

    Raises
    ------
    LabelError
        If the labels do not match the images, contain no object, or are ambiguous.
    """
    return open_labels(source, dataset, options, structure).load(within)


def open_labels(
    source: LabelSource, dataset: Dataset, options: LabelOptions, structure: str
) -> LazyLabels:
    """Match `source` to the slices of `dataset`, and find those that are labelled."""
    mapping = pair_source(source, dataset, label=options.label, first_slice=options.first_slice)
    labelled = find_labelled_slices(
        mapping, dataset, options, allow_full_coverage=structure == "cell"
    )
    if mapping.stacked and options.scribbles is None:
        labelled = _drop_nearly_empty_slices(labelled)
    if options.region != EVERYWHERE:
        labelled = drop_exported_empty_masks(labelled)
    return LazyLabels(dataset, mapping, labelled, options, structure)


@dataclass(frozen=True)
class LazyLabels:
    """The labelled `slices` of `dataset`, before their pixels are held in memory."""

    dataset: Dataset
    mapping: SliceMapping
    slices: Sequence[LabelledSlice]
    options: LabelOptions
    structure: str

    def load(self, within: Sequence[LazyArray] | None = None) -> list[SliceLabels]:
        """Check that the labels are complete inside `within`, and read them."""
        labelled, name = self.slices, self.mapping.name
        if within is not None:
            labelled = _restrict_to_roi(labelled, self.dataset, within)
        elif self.options.region is None and any(
            label_slice.metadata and label_slice.metadata.in_cells
            for label_slice in self.mapping.label_slices.values()
        ):
            raise LabelError(
                f"{name} is labelled only inside the cells. Give their model or masks with "
                "--within, or --region all if no object outside them was left out."
            )
        if self.options.region != EVERYWHERE and self.options.scribbles is None:
            labelled = drop_unlabelled_slices(labelled)
            if self.structure == "mitochondria":
                check_sparse_slices(labelled)
                check_clustered_objects(labelled if self.options.region is None else [])
        labels = [_load_slice_labels(labelled_slice) for labelled_slice in labelled]
        if not any(slice_labels.ids.any() for slice_labels in labels):
            detail = "" if within is None else " inside --within"
            raise LabelError(f"{name}: the labels contain no object{detail}.")
        return labels


def align_masks(
    source: LabelSource,
    dataset: Dataset,
    *,
    option: str = "--within",
    allow_missing: bool = False,
    first_slice: int | None = None,
) -> list[LazyArray]:
    """Open masks or ids as one lazy array for each volume of `dataset`, with values unchanged.

    `source` must cover every slice, or be one 2D mask that applies to all slices. With
    `allow_missing`, a missing slice raises `LabelError` only when it is read.
    """
    mapping = pair_source(
        source, dataset, first_slice=first_slice, ignore_unmatched=True, broadcast=not allow_missing
    )
    if any(
        label_slice.metadata and label_slice.metadata.scribbled
        for label_slice in mapping.label_slices.values()
    ):
        raise LabelError(
            f"{mapping.name} contains scribbles, not masks. Give a model trained on them."
        )
    validate_masks(mapping, option)
    dtype = np.result_type(
        np.uint8, *{label_slice.data.dtype for label_slice in mapping.label_slices.values()}
    )
    aligned: list[LazyArray] = []
    slice_offset = 0
    for volume in dataset.volumes:
        depth = volume.shape[0]
        label_slices = tuple(
            mapping.label_slices.get(slice_offset + z)
            or f"{mapping.name} has no mask for slice {volume.slice_name(z)}."
            for z in range(depth)
        )
        missing = [label_slice for label_slice in label_slices if isinstance(label_slice, str)]
        if missing and not allow_missing:
            raise LabelError(f"{missing[0]} Give one for every slice, or a model.")
        first_slice_labels = label_slices[0]
        if (
            isinstance(first_slice_labels, LabelSlice)
            and first_slice_labels.data.shape == volume.shape
        ):
            # Block reads decompress a chunked volume once, not once for each slice.
            aligned.append(first_slice_labels.data)
        else:
            aligned.append(_StackedMasks(volume.shape, dtype, label_slices))
        slice_offset += depth
    return aligned


@dataclass(frozen=True)
class _StackedMasks:
    """A lazy stack of label slices; a missing slice is represented by its error message."""

    shape: Triple
    dtype: np.dtype[Any]
    label_slices: tuple[LabelSlice | str, ...]

    def read(self, box: Box) -> Array:
        data = np.empty(box.shape, self.dtype)
        for target, label_slice in zip(data, self.label_slices[box.slices[0]], strict=True):
            if isinstance(label_slice, str):
                raise LabelError(label_slice)
            target[:] = label_slice.read(box)
        return data


def _drop_nearly_empty_slices(labelled: Sequence[LabelledSlice]) -> list[LabelledSlice]:
    """Drop nearly empty slices: an accidental mark would label the rest as background."""
    fractions = list(map(compute_foreground_fraction, labelled))
    min_fraction = _MIN_RELATIVE_AREA * max(fractions, default=0)
    kept = [
        labelled_slice
        for labelled_slice, fraction in zip(labelled, fractions, strict=True)
        if fraction >= min_fraction
    ]
    if dropped_count := len(labelled) - len(kept):
        log.info("Left out %d of the labelled slices, which are nearly empty.", dropped_count)
    return kept


def _restrict_to_roi(
    labelled: Sequence[LabelledSlice], dataset: Dataset, within: Sequence[LazyArray]
) -> list[LabelledSlice]:
    masks = {id(volume): mask for volume, mask in zip(dataset.volumes, within, strict=True)}
    kept = []
    for labelled_slice in labelled:
        if restricted := labelled_slice.restrict_to(
            LabelSlice("--within", masks[id(labelled_slice.volume)], labelled_slice.box.start[0])
        ):
            kept.append(restricted)
        else:
            log.info(
                "Left out the labels of slice %s: --within is empty there.", labelled_slice.name
            )
    return kept


def _load_slice_labels(labelled_slice: LabelledSlice) -> SliceLabels:
    slice_box = labelled_slice.volume.valid_box.plane(labelled_slice.box.start[0])
    box = (
        labelled_slice.box
        if prod(labelled_slice.box.shape) < _MAX_CROP_FRACTION * prod(slice_box.shape)
        else slice_box
    )
    return SliceLabels(
        labelled_slice.volume,
        labelled_slice.slice_index,
        box,
        *labelled_slice.read(box),
        labelled_slice.encoding.scribbled,
    )
