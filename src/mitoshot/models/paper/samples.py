"""The training pixels: patches sampled from the examples, and pixels sampled from the patches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from math import prod
from typing import NamedTuple

import cv2
import numpy as np

from mitoshot.core.arrays import Array
from mitoshot.core.box import Box
from mitoshot.core.errors import LabelError
from mitoshot.core.geometry import GRID
from mitoshot.core.progress import log, track_progress
from mitoshot.models.example import Example
from mitoshot.models.paper.grey import GreyRange
from mitoshot.models.paper.hypercolumns import compute_hypercolumns
from mitoshot.models.paper.layers import compute_receptive_radius, get_feature_blocks
from mitoshot.models.paper.settings import PaperSettings
from mitoshot.models.paper.vgg import Vgg
from mitoshot.models.scale import to_working_example


class Patch(NamedTuple):
    """A box on one example at the working size, and the flat pixel indices sampled from it."""

    example_index: int
    box: Box
    pixels: Array


@dataclass(frozen=True)
class Samples:
    """A row for each sampled pixel, in the order of the patches."""

    features: Array
    targets: Array
    patch_index: Array

    def select_patches(self, patch_indices: Sequence[int]) -> Samples:
        rows = np.isin(self.patch_index, patch_indices)
        return Samples(self.features[rows], self.targets[rows], self.patch_index[rows])


def to_working_examples(
    examples: Sequence[Example], scale: float, grey: GreyRange
) -> list[Example]:
    """The examples at the working size, with images from 0 to 1."""
    working = []
    for example in examples:
        resampled = to_working_example(example, scale)
        image = grey.normalize(
            resampled.image, grey.adapt_stats(example.stats, example.image.dtype)
        )
        working.append(
            Example(resampled.name, image, resampled.ids, resampled.label_mask, resampled.stats)
        )
    return working


def sample_patches(examples: Sequence[Example], settings: PaperSettings, seed: int) -> list[Patch]:
    """Patches from each example in turn, each containing an object where its example has one."""
    rng = np.random.default_rng(seed)
    labelled = [
        index for index in rng.permutation(len(examples)) if examples[index].label_mask.any()
    ]
    if not labelled:
        raise LabelError("No labelled pixel is left at this scale. Give a smaller --scale.")
    labelled.sort(key=lambda index: not examples[index].ids.any())
    if len(labelled) > settings.patches:
        log.info(
            f"Only {settings.patches} of the {len(labelled)} labelled images are used; "
            "--paper.patches takes more."
        )
    samplers = {index: _iter_patches(examples[index], settings, rng) for index in labelled}
    example_order = islice(cycle(labelled), settings.patches)
    return [Patch(int(index), *next(samplers[index])) for index in example_order]


def extract_samples(vgg: Vgg, examples: Sequence[Example], patches: Sequence[Patch]) -> Samples:
    """The hypercolumns of the sampled pixels, with the same context as in inference."""
    targets = np.concatenate(
        [examples[patch.example_index].ids.flat[patch.pixels] > 0 for patch in patches]
    )
    patch_index = np.repeat(np.arange(len(patches)), [patch.pixels.size for patch in patches])
    pixels = np.concatenate([patch.pixels for patch in patches])
    features = np.empty((len(pixels), len(get_feature_blocks(vgg.blocks))), np.float32)
    crops = _plan_crops(examples, patches, compute_receptive_radius(vgg.blocks))
    for index, box, patch_indices in track_progress("Extracting features", crops, len(crops)):
        image = examples[index].image
        crop = image[box.slices[1:]]
        crop = np.pad(crop, [(0, -length % GRID) for length in crop.shape], "symmetric")
        selection = np.flatnonzero(np.isin(patch_index, patch_indices))
        rows, columns = np.divmod(pixels[selection], image.shape[1])
        features[selection] = compute_hypercolumns(
            vgg, crop, rows - box.start[1], columns - box.start[2]
        )
    return Samples(features, targets, patch_index)


def _iter_patches(
    example: Example, settings: PaperSettings, rng: np.random.Generator
) -> Iterator[tuple[Box, Array]]:
    """An infinite sequence of one example's patches, each a box and its sampled pixels."""
    objects = example.label_mask & (example.ids > 0)
    background = example.label_mask & ~objects
    uncovered, sampled = np.ones_like(objects), np.zeros_like(objects)
    target_mask = objects
    while True:
        # Objects that no patch covers yet come first.
        masks = (target_mask & uncovered, target_mask, example.label_mask)
        box = _sample_window(next(mask for mask in masks if mask.any()), settings.patch_size, rng)
        window = box.slices[1:]
        rows, columns = np.nonzero(example.label_mask[window])
        flat = (rows + box.start[1]) * objects.shape[1] + columns + box.start[2]
        pixels = np.sort(rng.choice(flat, min(settings.pixels, flat.size), replace=False))
        # Small images and scribbles would otherwise yield duplicate pixels.
        pixels = pixels[~sampled.flat[pixels]]
        sampled.flat[pixels], uncovered[window] = True, False
        yield box, pixels
        # Background scribbles may lie far from every object, so they get patches of their own.
        target_mask = (
            background if target_mask is objects and not background[window].any() else objects
        )


def _sample_window(target_mask: Array, side: int, rng: np.random.Generator) -> Box:
    """A square clipped to the image, with probability proportional to its `target_mask` count."""
    height, width = (min(side, length) for length in target_mask.shape)
    sums = cv2.integral(target_mask.astype(np.uint8))
    column_sums = sums[height:] - sums[:-height]
    counts = column_sums[:, width:] - column_sums[:, :-width]
    selection = rng.choice(counts.size, p=(counts / counts.sum()).ravel())
    top, left = divmod(int(selection), counts.shape[1])
    return Box((0, top, left), (1, top + height, left + width))


def _plan_crops(
    examples: Sequence[Example], patches: Sequence[Patch], margin: int
) -> list[tuple[int, Box, list[int]]]:
    """The network's inputs as (example index, box, patch indices).

    Each patch gets a crop with `margin`, unless the whole image has fewer pixels than its crops.
    """
    crops: list[tuple[int, Box, list[int]]] = []
    for index, example in enumerate(examples):
        image_box = Box.of((1, *example.image.shape))
        boxes = {
            patch_index: patch.box.grow((0, margin, margin)).snap((1, GRID, GRID)).clip(image_box)
            for patch_index, patch in enumerate(patches)
            if patch.example_index == index and patch.pixels.size
        }
        if sum(prod(box.shape) for box in boxes.values()) >= prod(image_box.shape):
            crops.append((index, image_box, list(boxes)))
        else:
            crops += [(index, box, [patch_index]) for patch_index, box in boxes.items()]
    return crops
