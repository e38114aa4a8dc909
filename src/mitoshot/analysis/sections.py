"""The grouping of labelled slices into the sections in which objects are compared."""

from collections.abc import Collection, Sequence
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np

from mitoshot.analysis.comparison import ObjectRule, Section
from mitoshot.core.arrays import Array, ComputedArray, LazyArray
from mitoshot.core.box import Box
from mitoshot.core.dataset import Volume
from mitoshot.core.provenance import Provenance
from mitoshot.io.labels.encoding import LabelEncoding
from mitoshot.io.labels.label_slice import LabelSlice, union_boxes
from mitoshot.io.labels.labelled import LabelledSlice
from mitoshot.io.labels.numbering import is_numbered_per_slice

# Objects are followed this far beyond the labelled box, to tell whether they lie mostly outside.
WINDOW_MARGIN = (0, 512, 512)
_MIN_SECTION_DEPTH = 3


class SlicePair(NamedTuple):
    """A labelled slice, and the volume and encoding of the prediction for it."""

    truth: LabelledSlice
    predicted: Volume
    encoding: LabelEncoding

    @property
    def z(self) -> int:
        return self.truth.box.start[0]


def plan_sections(pairs: Sequence[SlicePair], scored_indices: Collection[int]) -> list[Section]:
    """Return 3D sections if most scored slices are in consecutive runs, or else one per slice.

    `pairs` are in slice order. Those that are not in `scored_indices` only connect objects.
    """
    sections = []
    for _, group in groupby(enumerate(pairs), _get_run_key):
        run = [pair for _, pair in group]
        scored_count = sum(pair.truth.slice_index in scored_indices for pair in run)
        depth = run[0].predicted.shape[0]
        if depth > 1 and scored_count >= min(_MIN_SECTION_DEPTH, depth):
            section = _build_section(run, scored_indices)
            if _has_3d_objects(section, run[0]):
                sections.append(section)
    if 2 * sum(len(section.slice_indices) for section in sections) > len(scored_indices):
        return sections
    return [
        _build_section([pair], scored_indices)
        for pair in pairs
        if pair.truth.slice_index in scored_indices
    ]


def _get_run_key(item: tuple[int, SlicePair]) -> tuple[str, int]:
    position, pair = item
    return pair.predicted.name, pair.z - position


def _has_3d_objects(section: Section, pair: SlicePair) -> bool:
    """Return whether each side is binary, or gives an object the same id on every slice."""
    volumes = [Volume("truth", section.truth)] if pair.truth.encoding.has_object_ids else []
    if pair.encoding.has_object_ids and pair.predicted.typed_provenance.kind is None:
        volumes.append(section.predicted)
    return not any(map(is_numbered_per_slice, volumes))


def _build_section(run: Sequence[SlicePair], scored_indices: Collection[int]) -> Section:
    first = run[0]
    volume = first.predicted
    window = (union_boxes(pair.truth.box for pair in run) or first.truth.box).grow(WINDOW_MARGIN)
    window = window.clip(volume.valid_box)
    # An id that leaves the section and returns is two objects in a truth that does not show it.
    is_partial = len(run) < volume.shape[0]
    is_profile = is_partial and len(run) == 1
    # In labels that the plugin saved, separate objects may have the same value.
    has_true_ids = not is_profile and all(
        pair.truth.encoding.has_object_ids and pair.truth.histogram.label_slice.metadata is None
        for pair in run
    )
    predicted_rule = ObjectRule.COMPONENTS if is_partial and not has_true_ids else ObjectRule.IDS
    discontinuities = volume.typed_provenance.discontinuities
    provenance = Provenance(
        discontinuities=discontinuities and tuple(z - first.z for z in discontinuities)
    )
    predicted = _stack_slices(
        [(LabelSlice(volume.name, volume.data, pair.z), pair.encoding) for pair in run], window
    )
    truth = [pair.truth for pair in run]
    return Section(
        predicted=Volume(
            volume.name, predicted, volume.voxel_size, provenance=provenance.to_mapping()
        ),
        predicted_rule=predicted_rule if first.encoding.has_object_ids else ObjectRule.SHAPES,
        truth=_stack_slices(
            [(entry.histogram.label_slice, entry.encoding) for entry in truth], window
        ),
        truth_rule=ObjectRule.IDS if has_true_ids else ObjectRule.COMPONENTS,
        label_mask=ComputedArray(
            window.shape, np.dtype(bool), partial(_read_label_mask, truth, window)
        ),
        slice_indices={
            z: entry.slice_index
            for z, entry in enumerate(truth)
            if entry.slice_index in scored_indices
        },
        window=window,
    )


def _stack_slices(slices: Sequence[tuple[LabelSlice, LabelEncoding]], window: Box) -> LazyArray:
    """Return the decoded `window` of `slices` as a lazy array."""
    dtypes = {
        encoding.decode(np.zeros((1, 1), np.result_type(label_slice.data.dtype, np.uint8))).dtype
        for label_slice, encoding in slices
    }
    dtype = np.result_type(*dtypes)

    def read(box: Box) -> Array:
        planes = [
            encoding.decode(label_slice.read(box.move(window.start)))
            for label_slice, encoding in slices[box.slices[0]]
        ]
        return np.stack(planes).astype(dtype, copy=False)

    return ComputedArray(window.shape, dtype, read)


def _read_label_mask(truth: Sequence[LabelledSlice], window: Box, box: Box) -> Array:
    label_mask = np.zeros(box.shape, bool)
    for plane, entry in zip(label_mask, truth[box.slices[0]], strict=True):
        requested = box.move(window.start).plane(entry.box.start[0])
        labelled = requested.clip(entry.box)
        if 0 not in labelled.shape:
            regions = [region.read(labelled) != 0 for region in entry.region_masks]
            plane[labelled.within(requested)[1:]] = np.all(regions, axis=0)
    return label_mask
