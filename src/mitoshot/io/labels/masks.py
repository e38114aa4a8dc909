"""Classification of the masks that define regions, such as those of --within and --region."""

from dataclasses import replace
from functools import partial

import numpy as np

from mitoshot.core.arrays import Array, ComputedArray, LazyArray
from mitoshot.core.box import Box
from mitoshot.core.sampling import sample_midpoints
from mitoshot.io.labels.classification import MaskSample, classify_mask
from mitoshot.io.labels.encoding import BINARY, OBJECT_IDS, LabelEncoding
from mitoshot.io.labels.histogram import LabelHistogram, compute_label_histogram
from mitoshot.io.labels.label_slice import LabelSlice
from mitoshot.io.labels.roles import ROLES_BY_OPTION
from mitoshot.io.labels.sources import SliceMapping

_SAMPLE_SLICE_COUNT = 5


def validate_masks(mapping: SliceMapping, option: str) -> None:
    """Classify a few slices, so that an unusable mask is rejected before any long work."""
    label_slices = list(dict.fromkeys(mapping.label_slices.values()))
    histograms = [
        _compute_whole_histogram(label_slices[index], option)
        for index in sample_midpoints(len(label_slices), _SAMPLE_SLICE_COUNT)
    ]
    _classify_histograms(mapping, histograms, option)


def decode_slice(mapping: SliceMapping, option: str, label_slice: LabelSlice) -> LabelSlice:
    """Classify one slice of `mapping`, and return it with 0 as its background."""
    encoding = _classify_histograms(
        mapping, [_compute_whole_histogram(label_slice, option)], option
    )
    return replace(label_slice, data=decode_array(label_slice.data, encoding))


def decode_array(
    data: LazyArray, encoding: LabelEncoding, one_bit_slices: frozenset[int] = frozenset()
) -> LazyArray:
    """Return a lazy view of `data` in which 0 is the background."""
    if encoding in (BINARY, OBJECT_IDS):
        return data
    dtype = encoding.decode(np.zeros(1, data.dtype)).dtype
    return ComputedArray(data.shape, dtype, partial(_read_decoded, data, encoding, one_bit_slices))


def _read_decoded(
    data: LazyArray, encoding: LabelEncoding, one_bit_slices: frozenset[int], box: Box
) -> Array:
    pixels = data.read(box)
    decoded = encoding.decode(pixels)
    for z in one_bit_slices.intersection(range(box.start[0], box.stop[0])):
        decoded[z - box.start[0]] = encoding.for_one_bit().decode(pixels[z - box.start[0]])
    return decoded


def _compute_whole_histogram(label_slice: LabelSlice, option: str) -> LabelHistogram:
    named_slice = replace(label_slice, name=f"{option} {label_slice.name}")
    return compute_label_histogram(named_slice, Box.of(label_slice.data.shape).plane(0))


def _classify_histograms(
    mapping: SliceMapping, histograms: list[LabelHistogram], option: str
) -> LabelEncoding:
    sample = MaskSample(
        f"{option} {mapping.name}",
        histograms,
        materials=mapping.materials,
        has_object_ids=mapping.has_object_ids,
    )
    return classify_mask(sample, ROLES_BY_OPTION[option])
