"""The labelled slices of a dataset, with their encoding, read lazily."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from mitoshot.core.arrays import Array
from mitoshot.core.box import Box
from mitoshot.core.dataset import Dataset, Volume
from mitoshot.core.errors import LabelError
from mitoshot.core.progress import track_progress
from mitoshot.io.labels.classification import MaskSample, classify_mask
from mitoshot.io.labels.encoding import LabelEncoding
from mitoshot.io.labels.histogram import LabelHistogram, collect_values, compute_label_histogram
from mitoshot.io.labels.label_slice import LabelSlice
from mitoshot.io.labels.masks import decode_slice
from mitoshot.io.labels.metadata import BACKGROUND, OBJECT
from mitoshot.io.labels.options import IDS, LabelOptions
from mitoshot.io.labels.outlines.files import check_nesting
from mitoshot.io.labels.region import open_region
from mitoshot.io.labels.roles import CELL_LABELS, LABELS
from mitoshot.io.labels.sources import SliceMapping
from mitoshot.io.labels.values import format_values


@dataclass(frozen=True)
class LabelledSlice:
    """A slice that is unlabelled outside `box` and where any of `region_masks` is 0."""

    volume: Volume
    slice_index: int
    box: Box
    histogram: LabelHistogram
    encoding: LabelEncoding
    region_masks: tuple[LabelSlice, ...]

    @property
    def name(self) -> str:
        return self.volume.slice_name(self.box.start[0])

    def read(self, box: Box) -> tuple[Array, Array]:
        """Return the object ids and the label mask of `box`; ids are 0 outside the label mask."""
        clipped = box.clip(self.box)
        pixels = self.histogram.label_slice.read(clipped)
        label_mask = pixels != 0 if self.encoding.scribbled else np.ones(pixels.shape, bool)
        for region_mask in self.region_masks:
            label_mask &= region_mask.read(clipped) != 0
        ids = self.encoding.decode(pixels) * label_mask
        if clipped == box:
            return ids, label_mask
        margins = [
            (window.start, size - window.stop)
            for window, size in zip(clipped.within(box), box.shape, strict=True)
        ]
        return np.pad(ids, margins[1:]), np.pad(label_mask, margins[1:])

    def restrict_to(self, region_mask: LabelSlice) -> LabelledSlice | None:
        """Restrict the labels to `region_mask`; return None if the mask is empty in `box`."""
        box = region_mask.find_extent(self.box)
        return (
            replace(self, box=box, region_masks=(*self.region_masks, region_mask)) if box else None
        )


def find_labelled_slices(
    mapping: SliceMapping, dataset: Dataset, options: LabelOptions, *, allow_full_coverage: bool
) -> Sequence[LabelledSlice]:
    """Scan the label slices, detect their encoding, and return those that are labelled."""
    if mapping.has_outlines and options.label != IDS:
        check_nesting(mapping.label_slices, dataset)
    region, slices = open_region(options, dataset), dataset.slices
    region_masks = {}
    if region.masks:
        decode_region = cache(partial(decode_slice, region.masks, "--region"))
        region_masks = {
            slice_index: decode_region(label_slice)
            for slice_index, label_slice in region.masks.label_slices.items()
            if slice_index in mapping.label_slices
        }
    find_extent = cache(LabelSlice.find_extent)
    histograms = {}
    for slice_index, label_slice in track_progress(
        "Reading labels", mapping.label_slices.items(), len(mapping.label_slices)
    ):
        volume, z = slices[slice_index]
        box: Box | None = volume.valid_box.plane(0).clip(region.rectangle)
        if box and slice_index in region_masks:
            box = find_extent(region_masks[slice_index], box)
        if box and 0 not in box.shape:
            histograms[slice_index] = compute_label_histogram(label_slice, box.plane(z))
    if not any(histogram.nonzero_box for histogram in histograms.values()):
        detail = (
            "; every pixel is 0" if options.region is None else f" in --region {options.region}"
        )
        raise LabelError(f"{mapping.name}: the labels contain no object{detail}.")
    _validate_saved_scribbles(mapping, list(histograms.values()))
    sample = MaskSample(
        mapping.name,
        [histogram for histogram in histograms.values() if not histogram.label_slice.metadata],
        materials=mapping.materials,
        has_object_ids=mapping.has_object_ids,
    )
    role = CELL_LABELS if allow_full_coverage else LABELS
    label = None if mapping.has_outlines else options.label
    shared_encoding = classify_mask(sample, role, label=label, scribbles=options.scribbles)
    labelled = []
    for slice_index, histogram in histograms.items():
        encoding = shared_encoding.for_slice(histogram)
        if not _is_labelled(histogram, encoding, mapping):
            continue
        volume, z = slices[slice_index]
        if region.masks and slice_index not in region_masks:
            raise LabelError(
                f"--region {options.region} has nothing for slice {volume.slice_name(z)}, which "
                "is labelled. Give a region for every labelled slice."
            )
        labelled_box = (
            histogram.nonzero_box if encoding.scribbled and histogram.nonzero_box else histogram.box
        )
        slice_masks = (region_masks[slice_index],) if slice_index in region_masks else ()
        labelled.append(
            LabelledSlice(volume, slice_index, labelled_box, histogram, encoding, slice_masks)
        )
    return labelled


def _validate_saved_scribbles(mapping: SliceMapping, histograms: Sequence[LabelHistogram]) -> None:
    scribble_histograms = [
        histogram
        for histogram in histograms
        if (metadata := histogram.label_slice.metadata) and metadata.scribbled
    ]
    if not scribble_histograms:
        return
    values = collect_values(scribble_histograms)
    if values[-1] > BACKGROUND or (
        len(scribble_histograms) == len(histograms) and BACKGROUND not in values
    ):
        raise LabelError(
            f"The scribbles in {mapping.name} contain {format_values(values, {})}. They need "
            f"strokes of {OBJECT} for object and {BACKGROUND} for background, and no others."
        )


def _is_labelled(histogram: LabelHistogram, encoding: LabelEncoding, mapping: SliceMapping) -> bool:
    if encoding.scribbled:
        return histogram.nonzero_box is not None
    # In a volume, a slice that contains only other classes may be unlabelled for this class.
    return not mapping.stacked or bool(
        histogram.nonzero_box and encoding.decode(histogram.values).any()
    )
