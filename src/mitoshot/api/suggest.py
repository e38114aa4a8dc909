"""`suggest`: the slices, or parts of very large ones, that are most useful to label.

Each candidate is described by the textures of its patches. Greedy facility location then selects
the candidates that most reduce the mean distance from a patch to its nearest labelled patch. With a
model, patches are weighted by its uncertainty.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from mitoshot.blocks.runner import open_runner
from mitoshot.blocks.stage import fit_block
from mitoshot.blocks.workspace import open_workspace
from mitoshot.core.arrays import Array, read_slice
from mitoshot.core.box import Box
from mitoshot.core.dataset import Dataset, Volume
from mitoshot.core.errors import InputError
from mitoshot.core.options import Compute
from mitoshot.core.sampling import sample_evenly
from mitoshot.imaging.resampling import resample, to_working_image
from mitoshot.inference.stack_statistics import StackStatistics, compute_stack_statistics
from mitoshot.inference.stages import predict
from mitoshot.inference.uncertainty import is_uncertain
from mitoshot.io.images import Source, open_images
from mitoshot.io.options import ImageOptions
from mitoshot.models.model import ModelSource, to_model

_MAX_CANDIDATES = 64
_MAX_SLICE_PIXELS, _REGION_PIXELS = 5000**2, 2048**2
_IMAGE_SIDE, _GRID_SIDE = 384, 16
_PROBE_COUNT = 3000


@dataclass(frozen=True)
class Suggestion:
    """`number` counts slices from 0. `region` is a value for --region, on very large slices."""

    number: int
    name: str
    region: str | None
    reason: str


class _Candidate(NamedTuple):
    slice_index: int
    volume: Volume
    box: Box


def suggest(
    images: Source,
    model: ModelSource | None = None,
    *,
    count: int = 2,
    reading: ImageOptions = ImageOptions(),
    compute: Compute = Compute(),
) -> list[Suggestion]:
    """Select the slices that are most useful to label.

    Blank slices, and slices that `model` was trained on, are never selected.

    Parameters
    ----------
    images
        A file, a directory, a (z, y, x) array, a list of separate images, or a `Dataset`.
    model
        A `Model` or its path. With a model, slices are chosen for uncertainty and novelty;
        without one, for diversity.
    count
        The maximum number of suggestions.
    reading
        How `images` is read.
    compute
        Threads, memory limit and device. `scheduler` is not used.

    Returns
    -------
    list of Suggestion
        The best first. Each has the slice's `number` (from 0) and `name`, a `reason`, and a
        `region`: None, or "TOP:BOTTOM,LEFT:RIGHT" on a slice of more than 5000 × 5000 pixels.

    Raises
    ------
    InputError
        If `count` is below 1, or every sampled slice is blank.

    Examples
    --------
    >>> len(mitoshot.suggest(stack, count=3))
    3
    >>> (suggestion,) = mitoshot.suggest(stack, model, count=1)
    >>> suggestion.number in labels
    False
    """
    if count < 1:
        raise InputError(f"--count must be 1 or more, not {count}.")
    loaded_model = None if model is None else to_model(model)
    compute = replace(compute, scheduler=None)
    dataset = open_images(images, reading)
    trained = loaded_model.manifest.trained_on if loaded_model else ()
    candidates = _sample_candidates(
        dataset, {trained_slice.name for trained_slice in trained}, max(_MAX_CANDIDATES, count)
    )
    with (
        open_workspace([]) as workspace,
        open_runner(workspace.scratch_directory, compute) as runner,
    ):
        statistics = compute_stack_statistics(
            runner, [candidate.volume.crop(candidate.box) for candidate in candidates]
        )
        usable = [index for index, entry in enumerate(statistics) if not entry.stats[0].blank]
        if not usable:
            raise InputError("Every sampled slice is blank.")
        candidates = [candidates[index] for index in usable]
        statistics = [statistics[index] for index in usable]
        textures = np.stack(
            list(runner.stream("Comparing slices", _compute_texture_features, statistics))
        )
        patch_weights = np.ones(textures.shape[:2])
        if loaded_model:
            predictions = predict(runner, statistics, loaded_model, compute, clean_up=False)
            uncertainty_masks = [
                is_uncertain(read_slice(prediction.grid_probability, 0))
                for prediction in predictions
            ]
            patch_weights = np.stack(
                [resample(mask, (_GRID_SIDE, _GRID_SIDE)).ravel() for mask in uncertainty_masks]
            )
            # Half the weight is spread evenly: a model can be confidently wrong on novel tissue.
            patch_weights += patch_weights.mean() + 1e-6
    digests = loaded_model.manifest.trained_digests if loaded_model else frozenset()
    labelled = [index for index, entry in enumerate(statistics) if entry.stats[0].digest in digests]
    relative_z = np.array([candidate.slice_index for candidate in candidates]) / len(dataset.slices)
    # Slices near each other in a stack show the same objects, however their textures vary.
    depth = np.broadcast_to(
        relative_z[:, None, None] * 2 * (not dataset.separate), (*patch_weights.shape, 1)
    )
    deviation = textures.std(axis=(0, 1)) + 1e-6
    selected = _select_greedily(
        np.dstack([textures / deviation, depth]), patch_weights, labelled, count
    )
    reason = "like what the model is unsure of" if loaded_model else "adds the most variety"
    return [_to_suggestion(candidates[index], reason) for index in selected]


def _sample_candidates(
    dataset: Dataset, trained_names: set[str], max_count: int
) -> list[_Candidate]:
    """Evenly spaced slices and regions, and the slices that may have been trained on."""
    slices = dataset.slices
    sampled_indices = set(sample_evenly(len(slices), max_count))
    trained_indices = {
        index for index, (volume, z) in enumerate(slices) if volume.slice_name(z) in trained_names
    }
    candidates, rng = [], np.random.default_rng(0)
    for slice_index in sorted(sampled_indices | trained_indices):
        volume, z = slices[slice_index]
        boxes = [volume.valid_box.plane(z)]
        if np.prod(boxes[0].shape) > _MAX_SLICE_PIXELS:
            boxes = list(boxes[0].split(fit_block(boxes[0].shape, _REGION_PIXELS, depth=1)))
        box_indices = rng.permutation(len(boxes))[: max_count // len(sampled_indices)]
        candidates += [_Candidate(slice_index, volume, boxes[index]) for index in box_indices]
    return candidates


def _compute_texture_features(statistics: StackStatistics) -> Array:
    """For each patch: its brightness, and the magnitude and skew of four band-pass filters."""
    stats = statistics.stats[0]
    pixels = statistics.volume.data.read(statistics.volume.valid_box)[0]
    image = (to_working_image(pixels, stats, (_IMAGE_SIDE, _IMAGE_SIDE)) - stats.mean) / stats.std
    levels = [image, *map(partial(cv2.GaussianBlur, image, (0, 0)), (1, 2, 4, 8))]
    bands = -np.diff(levels, axis=0)
    maps = (image, *np.abs(bands), *(bands * np.abs(bands)))
    return np.stack(
        [resample(feature_map, (_GRID_SIDE, _GRID_SIDE)).ravel() for feature_map in maps], axis=1
    )


def _select_greedily(
    patches: Array, patch_weights: Array, labelled: Sequence[int], count: int
) -> list[int]:
    """Select `count` candidates that minimize the weighted distance to a labelled patch."""
    all_patches = patches.reshape(-1, patches.shape[-1]).astype(np.float32)
    weights = patch_weights.ravel().astype(np.float64)
    probes = np.random.default_rng(0).choice(all_patches, _PROBE_COUNT, p=weights / weights.sum())
    distances = np.stack(
        [
            ((features**2).sum(1) - 2 * probes @ features.T).min(1) + (probes**2).sum(1)
            for features in all_patches.reshape(patches.shape)
        ]
    )
    selected = list(labelled)
    for _ in range(min(count, len(patches) - len(selected))):
        costs = np.minimum(distances, distances[selected].min(0, initial=np.inf)).mean(1)
        costs[selected] = np.inf
        selected.append(int(costs.argmin()))
    return selected[len(labelled) :]


def _to_suggestion(candidate: _Candidate, reason: str) -> Suggestion:
    slice_index, volume, box = candidate
    (z, top, left), (_, bottom, right) = box
    region = None if box == volume.valid_box.plane(z) else f"{top}:{bottom},{left}:{right}"
    return Suggestion(slice_index, volume.slice_name(z), region, reason)
