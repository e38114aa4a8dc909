"""Blockwise comparison of predicted and true objects, and the map of their errors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, IntEnum, auto
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from mitoshot.analysis.continuity import find_discontinuities
from mitoshot.analysis.metrics import Overlaps, count_overlaps, pool_overlaps
from mitoshot.analysis.object_matching import ObjectMatching, match_in_region
from mitoshot.analysis.runs import Block, plan_blocks
from mitoshot.analysis.source import MeasureSource
from mitoshot.blocks.runner import Runner
from mitoshot.core.arrays import Array, LazyArray
from mitoshot.core.box import Box
from mitoshot.core.dataset import Volume
from mitoshot.core.mapper import Mapper
from mitoshot.postprocessing.instances.by_component import PlainMask, separate_components
from mitoshot.postprocessing.instances.components import label_components


class ObjectRule(Enum):
    """What an object is: a value, a connected component of one value, or a separated shape."""

    IDS = auto()
    COMPONENTS = auto()
    SHAPES = auto()


class PixelClass(IntEnum):
    BACKGROUND = 0
    UNLABELLED = auto()
    TRUE_POSITIVE = auto()
    FALSE_POSITIVE = auto()
    MISS = auto()
    SPLIT = auto()
    MERGE = auto()


@dataclass(frozen=True, kw_only=True)
class Section:
    """Consecutive slices in which objects are compared: in 3D, or in 2D if there is one slice.

    Attributes
    ----------
    predicted, truth, label_mask
        Arrays of one shape. `label_mask` is true where the truth is complete.
    slice_indices
        For each z that is scored, its index in `Dataset.slices`. Other slices only connect objects.
    window
        The position of the arrays in their volume.
    """

    predicted: Volume
    predicted_rule: ObjectRule
    truth: LazyArray
    truth_rule: ObjectRule
    label_mask: LazyArray
    slice_indices: dict[int, int]
    window: Box


class Comparison(NamedTuple):
    """A section whose arrays contain object ids, and the correspondence of those ids."""

    section: Section
    matching: ObjectMatching

    def classify_pixels(self, box: Box) -> Array:
        """Return the `PixelClass` of each voxel of `box`."""
        ids = self.section.predicted.data.read(box)
        is_true, is_predicted = self.section.truth.read(box) != 0, ids != 0
        classes = np.zeros(box.shape, np.uint8)
        classes[is_predicted], classes[is_true] = PixelClass.FALSE_POSITIVE, PixelClass.MISS
        is_shared = is_predicted & is_true
        classes[is_shared] = np.select(
            [
                np.isin(ids[is_shared], self.matching.merged_ids),
                np.isin(ids[is_shared], self.matching.split_ids),
            ],
            [PixelClass.MERGE, PixelClass.SPLIT],
            PixelClass.TRUE_POSITIVE,
        )
        classes[~self.section.label_mask.read(box)] = PixelClass.UNLABELLED
        return classes


def compare_sections(runner: Runner, sections: Sequence[Section]) -> list[Comparison]:
    """Label the objects of each section and match them. Read the arrays while `runner` is open."""
    sections = _label_objects(runner, sections)
    blocks = _plan_section_blocks(runner, sections)
    results = runner.stream("Matching objects", partial(_count_block_overlaps, sections), blocks)
    block_counts = np.bincount([index for index, _ in blocks]).tolist()
    comparisons = []
    for section, block_count in zip(sections, block_counts, strict=True):
        inside, outside = map(pool_overlaps, zip(*islice(results, block_count), strict=True))
        matching = match_in_region(
            inside,
            outside,
            in_3d=section.window.shape[0] > 1,
            slice_count=len(section.slice_indices),
        )
        comparisons.append(Comparison(section, matching))
    return comparisons


def find_worst_slices(
    mapper: Mapper, comparisons: Sequence[Comparison], count: int
) -> list[tuple[Comparison, int]]:
    """Return (comparison, z) for up to `count` scored slices, by descending erroneous area."""
    sections = [comparison.section for comparison in comparisons]
    blocks = _plan_section_blocks(mapper, sections)
    results = mapper.stream("Finding errors", partial(_count_errors, comparisons), blocks)
    error_counts = [np.zeros(section.window.shape[0], np.int64) for section in sections]
    for counts, (index, box) in zip(results, blocks, strict=True):
        error_counts[index][box.slices[0]] += counts
    candidates = [
        (index, z) for index, section in enumerate(sections) for z in section.slice_indices
    ]
    candidates.sort(key=lambda candidate: -error_counts[candidate[0]][candidate[1]])
    return [(comparisons[index], z) for index, z in candidates[:count]]


def _label_objects(runner: Runner, sections: Sequence[Section]) -> list[Section]:
    volumes = [section.predicted for section in sections]
    volumes += [Volume("truth", section.truth) for section in sections]
    rules = [section.predicted_rule for section in sections]
    rules += [section.truth_rule for section in sections]
    ids = [volume.data for volume in volumes]

    indices = [index for index, rule in enumerate(rules) if rule is ObjectRule.COMPONENTS]
    components = label_components(runner, [ids[index] for index in indices], by_value=True)
    for index, labels in zip(indices, components, strict=True):
        ids[index] = labels

    indices = [index for index, rule in enumerate(rules) if rule is ObjectRule.SHAPES]
    masks = [
        PlainMask(volume.data, volume.voxel_size, find_discontinuities(runner, volume))
        for volume in map(volumes.__getitem__, indices)
    ]
    for index, objects in zip(indices, separate_components(runner, masks), strict=True):
        ids[index] = objects.ids
    return [
        replace(
            section,
            predicted=replace(section.predicted, data=predicted),
            predicted_rule=ObjectRule.IDS,
            truth=truth,
            truth_rule=ObjectRule.IDS,
        )
        for section, predicted, truth in zip(sections, ids, ids[len(sections) :], strict=False)
    ]


def _plan_section_blocks(mapper: Mapper, sections: Sequence[Section]) -> list[Block]:
    sources = [MeasureSource(section.predicted) for section in sections]
    return plan_blocks(sources, mapper.block_bytes)


def _count_block_overlaps(sections: Sequence[Section], block: Block) -> tuple[Overlaps, Overlaps]:
    """Return the contingency tables of the scored slices, inside and outside the label mask."""
    section, box = sections[block[0]], block[1]
    predicted, truth = section.predicted.data.read(box), section.truth.read(box)
    is_scored = np.array([z in section.slice_indices for z in range(box.start[0], box.stop[0])])
    label_mask = section.label_mask.read(box)
    is_foreground = ((predicted != 0) | (truth != 0)) & is_scored[:, None, None]
    inside, outside = is_foreground & label_mask, is_foreground & ~label_mask
    # One background voxel keeps each table from being empty.
    inside_table, outside_table = (
        count_overlaps(np.pad(predicted[selection], (1, 0)), np.pad(truth[selection], (1, 0)))
        for selection in (inside, outside)
    )
    return inside_table, outside_table


def _count_errors(comparisons: Sequence[Comparison], block: Block) -> Array:
    classes = comparisons[block[0]].classify_pixels(block[1])
    return np.count_nonzero(classes > PixelClass.TRUE_POSITIVE, axis=(1, 2))
