"""Which unlabelled slices and windows self-training uses. Sizes are in working pixels."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from mitoshot.blocks.stage import fit_block
from mitoshot.core.arrays import read_slice
from mitoshot.core.box import Box, ceil_div
from mitoshot.core.dataset import Volume
from mitoshot.core.sampling import sample_midpoints
from mitoshot.inference.prediction import Prediction
from mitoshot.postprocessing.output_grid import FOREGROUND_LEVEL
from mitoshot.training.training_set import TrainingSet

# These bound the reading, time and memory, whatever the size of the dataset.
_PREDICTED_PIXELS = 32_000_000
_MAX_SLAB_AREA, _MAX_RAW_SLAB_AREA = 2048**2, 3072**2
_MAX_SLICES, _MIN_SLAB_DEPTH, _MIN_SLABS = 128, 5, 4
_WINDOW_SIDE = 512
# Empty windows keep this weight, relative to the mean, so that they are seen too.
_EMPTY_WEIGHT = 0.1


class Slab(NamedTuple):
    """A run of slices, and those of them that have no labels."""

    volume: Volume
    unlabelled: tuple[int, ...]


class Window(NamedTuple):
    """A part of one slice of a slab, in the slab's raw pixels."""

    slab_index: int
    box: Box


def choose_slabs(training_set: TrainingSet, scale: float) -> list[Slab]:
    """Return runs of slices from all over the dataset, or all of it if it is small."""
    labelled = {(id(labels.volume), labels.box.start[0]) for labels in training_set.labels}
    volumes = training_set.dataset.volumes if training_set.dataset else ()
    # Above this scale, reading the raw pixels costs more than the network does.
    budget = _PREDICTED_PIXELS * min(scale, 4) ** 2
    max_area = min(_MAX_SLAB_AREA * scale**2, _MAX_RAW_SLAB_AREA)
    candidates = []
    for index in sample_midpoints(len(volumes), _MAX_SLICES):
        volume = volumes[index]
        valid = volume.valid_box
        # A stack needs several slabs of several slices within the budget.
        area = min(max_area, budget / (_MIN_SLABS * min(valid.shape[0], _MIN_SLAB_DEPTH)))
        tile = fit_block((1, *valid.shape[1:]), area, depth=1)
        depth = int(min(budget / prod(tile), _MAX_SLICES))
        if prod(valid.shape) > depth * prod(tile):
            depth = max(depth // _MIN_SLABS, _MIN_SLAB_DEPTH)
        depth = ceil_div(valid.shape[0], ceil_div(valid.shape[0], depth))
        for box in valid.split((depth, *tile[1:])):
            first, stop = box.start[0], box.stop[0]
            unlabelled = [z - first for z in range(first, stop) if (id(volume), z) not in labelled]
            if unlabelled:
                candidates.append((volume, box, tuple(unlabelled)))
    if not candidates:
        return []
    shapes = np.array([box.shape for _, box, _ in candidates], float)
    count = min(budget / shapes.prod(axis=1).mean(), _MAX_SLICES / shapes[:, 0].mean())
    # Jitter within equal parts keeps the choice from locking onto one column of tiles.
    count = min(max(int(count), _MIN_SLABS), len(candidates))
    parts = np.array_split(np.arange(len(candidates)), count)
    random = np.random.default_rng(0)
    chosen = (candidates[random.choice(part)] for part in parts)
    return [Slab(volume.crop(box), unlabelled) for volume, box, unlabelled in chosen]


def choose_windows(
    slabs: Sequence[Slab], predictions: Sequence[Prediction], pixel_count: int
) -> list[Window]:
    """Return windows of about `pixel_count` in all, favouring those with predicted objects."""
    windows, weights, areas = [], [], []
    for index, (slab, prediction) in enumerate(zip(slabs, predictions, strict=True)):
        grid, stride = prediction.grid, prediction.grid.geometry.output_stride
        plane = Box.of(grid.shape).plane(0)
        counts = [ceil_div(length * stride, _WINDOW_SIDE) for length in plane.shape[1:]]
        shape = Box.of((1, *map(ceil_div, plane.shape[1:], counts))).snap(grid.geometry.output_step)
        usable = [z for z in slab.unlabelled if not prediction.statistics.stats[z].blank]
        masks = {z: read_slice(prediction.grid_cleaned, z) >= FOREGROUND_LEVEL for z in usable}
        for box in plane.split(shape.shape):
            raw = grid.to_raw_box(box).move(grid.valid_box.start).clip(grid.valid_box)
            for z, mask in masks.items():
                windows.append(Window(index, raw.plane(z)))
                weights.append(np.count_nonzero(mask[box.slices[1:]]) ** 0.5)
                areas.append(prod(box.shape) * stride**2)
    if sum(areas) <= pixel_count:
        return windows
    cumulative = np.cumsum(np.add(weights, _EMPTY_WEIGHT * np.mean(weights) + 1e-9))
    count = max(round(pixel_count / np.mean(areas)), 1)
    positions = (np.arange(count) + 0.5) / count * cumulative[-1]
    return [windows[index] for index in np.unique(cumulative.searchsorted(positions))]
