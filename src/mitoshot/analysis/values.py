"""Classification and decoding of whole volumes, from a pass over all their values."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from mitoshot.analysis.object_statistics import compute_object_statistics
from mitoshot.analysis.runs import Block, plan_blocks
from mitoshot.analysis.source import MeasureSource
from mitoshot.blocks.runner import Runner
from mitoshot.core.arrays import Array, ComputedArray, LazyArray
from mitoshot.core.box import Box
from mitoshot.core.dataset import Volume
from mitoshot.core.errors import InputError
from mitoshot.core.sampling import sample_midpoints
from mitoshot.io.labels.appearance import MAX_COMPONENTS_PER_ID, MAX_PATCH_SIZE
from mitoshot.io.labels.classification import (
    MAX_CLASS_COUNT,
    WHITE_VALUES,
    MaskSample,
    classify_mask,
)
from mitoshot.io.labels.histogram import compute_label_histogram
from mitoshot.io.labels.label_slice import LabelSlice
from mitoshot.io.labels.masks import decode_array
from mitoshot.io.labels.roles import VALIDATED, MaskRole
from mitoshot.postprocessing.instances.components import label_components

_SAMPLE_SLICE_COUNT = 3
_NOISE_VOXELS = 20


@dataclass(frozen=True)
class InspectedMask:
    """A volume in which 0 is the background. Unless it is `binary`, its values are object ids."""

    volume: Volume
    binary: bool


@dataclass
class _ValueStatistics:
    """A volume's distinct values, and each slice's maximum and distinct value count."""

    values: Array
    slice_maxima: Array
    distinct_counts: Array
    nonzero_fraction: float = 0

    @classmethod
    def create_empty(cls, volume: Volume) -> _ValueStatistics:
        depth = volume.shape[0]
        return cls(np.zeros(0, volume.data.dtype), np.zeros(depth), np.zeros(depth))

    def add(self, box: Box, slices: Sequence[Array], nonzero_fraction: float) -> None:
        self.values = _truncate_distinct(np.concatenate([self.values, *slices]))
        self.nonzero_fraction += nonzero_fraction
        for z, values in enumerate(slices, box.start[0]):
            self.slice_maxima[z] = max(self.slice_maxima[z], values[-1])
            self.distinct_counts[z] = max(self.distinct_counts[z], len(values))


def inspect_values(
    runner: Runner,
    volumes: Sequence[Volume],
    role: MaskRole = VALIDATED,
    label: str | int | None = None,
) -> list[InspectedMask]:
    """Classify and decode each volume, from its provenance or else from its values."""
    for volume in volumes:
        if volume.typed_provenance.kind == "probability":
            raise InputError(f"{volume.name} contains probabilities. Give the mask or the objects.")
    has_known_kind = [label is None and "kind" in volume.provenance for volume in volumes]
    blocks = plan_blocks([MeasureSource(volume) for volume in volumes], runner.block_bytes)
    blocks = [block for block in blocks if not has_known_kind[block[0]]]
    statistics = [_ValueStatistics.create_empty(volume) for volume in volumes]
    results = runner.stream("Reading values", partial(_read_distinct_values, volumes), blocks)
    for block_statistics, (volume_index, box) in zip(results, blocks, strict=True):
        statistics[volume_index].add(box, *block_statistics)
    is_sparse = np.mean([entry.nonzero_fraction for entry in statistics]) < 0.5
    # The value that `label` selects may be absent from some images of a set.
    all_values = (
        None if label is None else np.unique(np.concatenate([entry.values for entry in statistics]))
    )
    inspected = []
    for volume, entry, is_known in zip(volumes, statistics, has_known_kind, strict=True):
        if is_known:
            inspected.append(InspectedMask(volume, binary=volume.typed_provenance.kind == "mask"))
        else:
            # An object may fill one small patch of a set.
            is_patch = is_sparse and len(volumes) > 1 and min(volume.shape[1:]) <= MAX_PATCH_SIZE
            volume_role = replace(role, max_border_fraction=1) if is_patch else role
            if all_values is not None:
                entry.values = all_values
            inspected.append(_decode_volume(runner, volume, entry, volume_role, label))
    if all(mask.binary for mask in inspected):
        return inspected
    # In a set of id images, an image with one non-zero value also contains ids, unless it is white.
    return [
        replace(mask, binary=False)
        if np.count_nonzero(entry.values) == 1 and entry.values[-1] not in WHITE_VALUES
        else mask
        for mask, entry in zip(inspected, statistics, strict=True)
    ]


def _read_distinct_values(volumes: Sequence[Volume], block: Block) -> tuple[list[Array], float]:
    """Return each slice's values, and the block's non-zero voxels as a fraction of the volume."""
    volume = volumes[block[0]]
    voxels, slices = volume.data.read(block[1]), []
    for pixels in map(np.ravel, voxels):
        values = np.unique(np.r_[pixels[:1], pixels[1:][pixels[1:] != pixels[:-1]]])
        if not np.isfinite(values).all():
            raise InputError(f"{volume.name} contains NaN or infinity. Save it as integers.")
        slices.append(_truncate_distinct(values))
    return slices, float(np.count_nonzero(voxels) / np.prod(volume.shape))


def _truncate_distinct(values: Array) -> Array:
    """Return the distinct values, truncated to the lowest and highest `MAX_CLASS_COUNT`."""
    distinct = np.unique(values)
    return np.r_[distinct[:MAX_CLASS_COUNT], distinct[MAX_CLASS_COUNT:][-MAX_CLASS_COUNT:]]


def _decode_volume(
    runner: Runner,
    volume: Volume,
    statistics: _ValueStatistics,
    role: MaskRole,
    label: str | int | None,
) -> InspectedMask:
    if role.is_validated and np.count_nonzero(statistics.values) <= 1:
        return InspectedMask(volume, binary=True)
    sample_slices = sample_midpoints(volume.shape[0], _SAMPLE_SLICE_COUNT)
    most_varied_slices = np.argsort(statistics.distinct_counts)[-_SAMPLE_SLICE_COUNT:]
    histograms = [
        compute_label_histogram(LabelSlice(volume.name, volume.data, z), volume.valid_box.plane(z))
        for z in np.union1d(sample_slices, most_varied_slices).tolist()
    ]
    confirm_classes = partial(_has_many_components, runner, volume)
    sample = MaskSample(volume.name, histograms, statistics.values, confirm_classes=confirm_classes)
    encoding = classify_mask(sample, role, label=label)
    one_bit_slices = frozenset(np.flatnonzero(statistics.slice_maxima == 1).tolist())
    data = decode_array(volume.data, encoding, one_bit_slices)
    return InspectedMask(replace(volume, data=data), binary=not encoding.has_object_ids)


def _has_many_components(runner: Runner, volume: Volume, values: Array) -> bool:
    masks = [
        ComputedArray(volume.shape, np.dtype(bool), partial(_read_equal_mask, volume.data, value))
        for value in values.tolist()
    ]
    components = [
        MeasureSource(Volume(volume.name, ids)) for ids in label_components(runner, masks)
    ]
    sizes = compute_object_statistics(runner, components).objects["voxels"]
    return bool(np.count_nonzero(sizes > _NOISE_VOXELS) > MAX_COMPONENTS_PER_ID * values.size)


def _read_equal_mask(data: LazyArray, value: int, box: Box) -> Array:
    return np.equal(data.read(box), value)
