"""Random training crops, with geometric and photometric augmentation."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mitoshot.core.arrays import Array
from mitoshot.imaging.resampling import resample
from mitoshot.models.example import Example
from mitoshot.models.finetune.conventions import standardize
from mitoshot.models.finetune.network import GEOMETRY
from mitoshot.models.scale import to_working_example

_BATCHES_PER_DRAW = 16
_NEAR_OBJECT_FRACTION = 0.4
_MAX_STRETCH = 1.3
# In every n-th crop the neighbour mean is a copy of the slice, as it is for a single image.
_SINGLE_SLICE_PERIOD = 10
_CONTACT_WEIGHT = 8
# The fraction of crops with each artefact.
_DEFOCUSED, _CURTAINED, _SHADED = 0.15, 0.2, 0.2
_DISC = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (5, 5))


class Batch(NamedTuple):
    """Images, (object, boundary, contact) targets and weights, and any features of the teacher."""

    images: Tensor
    targets: Tensor
    weights: Tensor
    features: Tensor | None = None


class CropSource:
    """One example, ready for cropping."""

    def __init__(
        self, example: Example, scale: float, device: torch.device, input_depth: int
    ) -> None:
        working = to_working_example(example, scale)
        shape = working.image.shape
        label_mask = resample(example.label_mask, shape)
        foreground = resample((example.ids > 0) & example.label_mask, shape)
        target = foreground if working.probability is None else working.probability * label_mask
        boundary, contact = _find_boundaries(working.ids)
        # Where labels merely end, as around a scribble, there is no boundary.
        surrounded = cv2.erode(label_mask, _DISC)
        boundary_weight = surrounded * (
            0 if example.pseudo_labelled else 1 + _CONTACT_WEIGHT * contact
        )
        # Targets are stored times their weights, so that interpolating ignores unlabelled pixels.
        targets = [target, boundary * boundary_weight, contact * boundary_weight]
        maps = np.stack([*targets, label_mask, boundary_weight, boundary_weight])
        self.maps = torch.tensor(maps, dtype=torch.float32, device=device)[None]
        planes = (
            working.image,
            working.image if working.neighbor_mean is None else working.neighbor_mean,
        )[:input_depth]
        self.image = torch.tensor(standardize(np.stack(planes), example.stats), device=device)[None]
        self.shape = shape
        self.pseudo_labelled = example.pseudo_labelled
        self.labelled_pixels = np.flatnonzero(label_mask).astype(np.int32)
        self.object_pixels = np.flatnonzero(foreground).astype(np.int32)

    def sample_crops(
        self, count: int, side: int, random: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        """Return `count` rotated, flipped and stretched crops of the image and of the maps."""
        centres = random.choice(self.labelled_pixels, count)
        if self.object_pixels.size:
            near = random.random(count) < _NEAR_OBJECT_FRACTION
            centres[near] = random.choice(self.object_pixels, near.sum())
        rows, columns = np.unravel_index(centres, self.shape)
        position = np.stack([columns, rows], 1) + random.uniform(-side / 3, side / 3, (count, 2))
        size = np.array(self.shape[::-1])
        position = position.clip(
            np.minimum(side / 4, size / 2), np.maximum(size - side / 4, size / 2)
        )
        angle = random.uniform(0, 2 * np.pi, count)
        rotation = np.stack([np.cos(angle), -np.sin(angle), np.sin(angle), np.cos(angle)], 1)
        stretch = _MAX_STRETCH ** random.uniform(-1, 1, (count, 1, 2))
        stretch[:, 0, 0] *= random.choice([-1, 1], count)
        linear = rotation.reshape(count, 2, 2) * stretch * side / size[:, None]
        affine = np.concatenate([linear, (2 * position / size - 1)[..., None]], 2)
        theta = torch.tensor(affine, dtype=torch.float32, device=self.image.device)
        return _warp(self.image, theta, side), _warp(
            self.maps, theta, side // GEOMETRY.output_stride
        )


def generate_batches(
    sources: Sequence[CropSource],
    size: int,
    side: int,
    random: np.random.Generator,
    *,
    artefacts: bool,
    pseudo_label_fraction: float,
) -> Iterator[Batch]:
    """Yield batches of `size` crops, of which `pseudo_label_fraction` are pseudo-labelled."""
    fractions = np.array([source.labelled_pixels.size for source in sources], float)
    pseudo_labelled = np.array([source.pseudo_labelled for source in sources])
    fractions[pseudo_labelled] *= pseudo_label_fraction / max(fractions[pseudo_labelled].sum(), 1)
    fractions[~pseudo_labelled] *= (1 - pseudo_label_fraction) / fractions[~pseudo_labelled].sum()
    total = size * _BATCHES_PER_DRAW
    noise = torch.Generator(sources[0].image.device).manual_seed(int(random.integers(2**31)))
    while True:
        counts = random.multinomial(total, fractions / fractions.sum())
        crops = [
            source.sample_crops(count, side, random)
            for source, count in zip(sources, counts, strict=True)
            if count
        ]
        order = torch.tensor(random.permutation(total))
        images, maps = (torch.cat(part)[order] for part in zip(*crops, strict=True))
        images[::_SINGLE_SLICE_PERIOD, 1:] = images[::_SINGLE_SLICE_PERIOD, :1]
        images = _distort(images, noise, artefacts=artefacts)
        for image, batch_maps in zip(images.split(size), maps.split(size), strict=True):
            weights = batch_maps[:, 3:]
            yield Batch(image, (batch_maps[:, :3] / weights.clamp(min=1e-6)).clamp(0, 1), weights)


def _find_boundaries(ids: Array) -> tuple[Array, Array]:
    """A band along every object's edge, and the part of it where two objects meet."""
    values = ids.astype(np.float32)
    highest = cv2.dilate(values, _DISC)
    lowest_object = cv2.erode(np.where(ids > 0, values, np.float32(np.inf)), _DISC)
    return highest != cv2.erode(values, _DISC), highest > lowest_object


def _warp(planes: Tensor, theta: Tensor, side: int) -> Tensor:
    count = len(theta)
    grid = functional.affine_grid(theta, [count, 1, side, side], align_corners=False)
    return functional.grid_sample(planes.expand(count, -1, -1, -1), grid, align_corners=False)


def _distort(images: Tensor, generator: torch.Generator, *, artefacts: bool) -> Tensor:
    """Vary focus, contrast, brightness and noise as they vary along a stack.

    With `artefacts`, some crops are also badly out of focus, curtained or shaded.
    """

    def draw_uniform(low: float, high: float) -> Tensor:
        draw = torch.rand(len(images), 1, 1, 1, generator=generator, device=images.device)
        return low + (high - low) * draw

    def draw_normal(*shape: int) -> Tensor:
        return torch.randn(len(images), 1, *shape, generator=generator, device=images.device)

    def draw_stripes(width: int) -> Tensor:
        return functional.interpolate(draw_normal(1, side // width), (1, side), mode="bilinear")

    side = images.shape[-1]
    padded = functional.pad(images, (1, 1, 1, 1), mode="replicate")
    rows = padded[..., :-2, :] + 2 * padded[..., 1:-1, :] + padded[..., 2:, :]
    blurred = (rows[..., :-2] + 2 * rows[..., 1:-1] + rows[..., 2:]) / 16
    # Negative amounts sharpen, which also undoes the softening of interpolation.
    images = torch.lerp(images, blurred, draw_uniform(-0.8, 0.6))
    if artefacts:
        soft = functional.avg_pool2d(blurred, 3, 1, 1, count_include_pad=False)
        images = torch.lerp(images, soft, draw_uniform(0, 1) * (draw_uniform(0, 1) < _DEFOCUSED))
        curtains = draw_stripes(2) * draw_uniform(0, 0.5) + draw_stripes(6) * draw_uniform(0, 0.5)
        curtains *= draw_uniform(0, 1) < _CURTAINED
        images = images + torch.where(draw_uniform(0, 1) < 0.5, curtains, curtains.mT)
        images += draw_uniform(-1, 1) * (draw_uniform(0, 1) < _SHADED)
    noise = draw_normal(side, side) * draw_uniform(-0.1, 0.2).relu()
    return images * draw_uniform(-0.2, 0.2).exp() + draw_uniform(-0.2, 0.2) + noise
