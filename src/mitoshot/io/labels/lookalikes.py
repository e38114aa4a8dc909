"""A quick texture classifier that finds unlabelled areas which look like the labelled objects."""

from collections.abc import Sequence
from typing import NamedTuple

import cc3d
import cv2
import numpy as np
from threadpoolctl import threadpool_limits

from mitoshot.core.arrays import Array
from mitoshot.core.box import Box
from mitoshot.imaging.resampling import resample
from mitoshot.io.labels.downsampling import (
    choose_window,
    estimate_object_width,
    read_downsampled_image,
    read_downsampled_labels,
    trim_box,
)
from mitoshot.io.labels.labelled import LabelledSlice

# In downsampled pixels. Features are pooled over squares of `_POOL_SIDE`.
_OBJECT_WIDTH, _MAX_SIDE, _POOL_SIDE = 24, 640, 4
_FOLD_COUNT, _FOLD_BLOCK_SIDE = 3, 16
_MAX_CLASS_SAMPLES = 3000
_MAX_SELECTIVE_FRACTION = 0.2
_POSITIVE_WEIGHT, _L2_PENALTY, _NEWTON_STEPS = 0.25, 1e-3, 6


class Lookalikes(NamedTuple):
    """Boolean maps of `window`, with one pixel for each block of `stride` pixels of the slice.

    `detected` is true where the classifier's score exceeds that of half of the `foreground`.
    `unlabelled` is the part of it that is not at an object.
    """

    window: Box
    stride: int
    label_mask: Array
    foreground: Array
    detected: Array
    unlabelled: Array

    @property
    def is_selective(self) -> bool:
        """Whether the objects differ from their background; by chance, half of it is detected."""
        background = self.label_mask & ~self.foreground
        return bool(self.unlabelled.sum() < _MAX_SELECTIVE_FRACTION * background.sum())


class _Sample(NamedTuple):
    window: Box
    features: Array
    label_mask: Array
    foreground: Array
    background: Array


def find_lookalikes(
    labelled: Sequence[LabelledSlice], weights: Sequence[float]
) -> list[Lookalikes] | None:
    """Classify the pixels of each slice; return None if the labels are too small to learn from.

    The first slice sets the scale, and `weights` are those of each slice's background. All
    unlabelled pixels are negative examples, so resin or a nucleus is learned as background, while
    objects that were left out cannot be told from labelled ones and score as they do.
    """
    factor = max(estimate_object_width(labelled[0]) / _OBJECT_WIDTH, 1)
    side = max(labelled[0].box.shape)
    factor = int(np.ceil(np.clip(side / _MAX_SIDE, factor, 1.5 * factor) - 0.25))
    stride = factor * _POOL_SIDE
    if any(min(item.box.shape[1:]) < 2 * stride for item in labelled):
        return None
    samples = [_read_sample(item, factor) for item in labelled]
    if not samples[0].foreground.any() or not any(item.background.any() for item in samples):
        return None
    # The matrices are small, and BLAS threads are 100 times slower on a busy machine.
    with threadpool_limits(1, "blas"):
        scores = _score_out_of_fold(samples, weights)
    pairs = list(zip(samples, scores, strict=True))
    threshold = np.median(np.concatenate([score[item.foreground] for item, score in pairs]))
    return [
        Lookalikes(
            item.window,
            stride,
            item.label_mask,
            item.foreground,
            (score >= threshold) & item.label_mask,
            (score >= threshold) & item.background,
        )
        for item, score in pairs
    ]


def _read_sample(labelled: LabelledSlice, factor: int) -> _Sample:
    window = trim_box(choose_window(labelled, _MAX_SIDE * factor), factor * _POOL_SIDE)
    ids, label_mask = read_downsampled_labels(labelled, window, factor)
    fraction, is_labelled = _pool(ids != 0), _pool(label_mask) > 0.5
    background = is_labelled & (cv2.dilate(fraction, np.ones((3, 3), np.uint8)) == 0)
    features = _compute_features(read_downsampled_image(labelled.volume, window, factor))
    # Otherwise a slice without labels is recognised by its brightness or focus.
    features -= np.median(features[is_labelled], axis=0) if is_labelled.any() else 0
    return _Sample(window, features, is_labelled, fraction > 0.5, background)


def _pool(image: Array) -> Array:
    return resample(image, (image.shape[0] // _POOL_SIDE, image.shape[1] // _POOL_SIDE))


def _compute_features(image: Array) -> Array:
    """Return intensity, edge, ridge and coherence features at three scales, as (y, x, feature)."""
    channels: list[Array] = []
    tensors, finer = [], image
    for sigma in (0.8, 1.6, 3.2):
        smoothed = cv2.GaussianBlur(image, (0, 0), sigma)
        dx, dy, dxx, dyy, dxy = (
            cv2.Sobel(smoothed, -1, *order) for order in ((1, 0), (0, 1), (2, 0), (0, 2), (1, 1))
        )
        responses = [np.abs(finer - smoothed), cv2.magnitude(dx, dy), np.abs(dxx + dyy)]
        responses.append(cv2.magnitude(dxx - dyy, 2 * dxy))
        if finer is image:
            kernel = np.ones((7, 7), np.uint8)
            responses += [smoothed, np.abs(smoothed)]
            responses += [cv2.erode(smoothed, kernel), cv2.dilate(smoothed, kernel)]
            tensors = [_pool(item) for item in (dx * dx - dy * dy, 2 * dx * dy, dx * dx + dy * dy)]
        channels += map(_pool, responses)
        finer = smoothed
    features = []
    for sigma in (0.5, 1.2, 3):
        real, imaginary, energy, *blurred = (
            cv2.GaussianBlur(channel, (0, 0), sigma) for channel in (*tensors, *channels)
        )
        features += [*blurred, cv2.magnitude(real, imaginary) / (energy + 1e-6)]
    return np.dstack(features)


def _score_out_of_fold(samples: Sequence[_Sample], weights: Sequence[float]) -> list[Array]:
    """Score each object without its own label, or it would always outscore unlabelled ones."""
    fold_maps, object_count = [], 0
    for item in samples:
        objects, count = cc3d.connected_components(item.foreground, return_N=True)
        blocks = (np.indices(objects.shape) // _FOLD_BLOCK_SIDE).sum(axis=0)
        fold_maps.append(np.where(objects, objects.astype(int) + object_count, blocks).ravel())
        object_count += count
    folds = np.concatenate(fold_maps) % _FOLD_COUNT
    features = np.concatenate([item.features.reshape(item.foreground.size, -1) for item in samples])
    positive = np.concatenate([item.foreground.ravel() for item in samples])
    negative = np.concatenate(
        [item.background.ravel() * weight for item, weight in zip(samples, weights, strict=True)]
    )
    scores = np.zeros(len(features), np.float32)
    for fold in range(_FOLD_COUNT):
        class_weights = [np.where(folds != fold, item, 0) for item in (positive, negative)]
        if object_count < _FOLD_COUNT or not all(item.any() for item in class_weights):
            class_weights = [positive, negative]
        coefficients, intercept = _fit_logistic_regression(features, *class_weights)
        scores[folds == fold] = features[folds == fold] @ coefficients + intercept
    boundaries = np.cumsum([item.foreground.size for item in samples])[:-1]
    return [
        cv2.GaussianBlur(score.reshape(item.foreground.shape), (0, 0), 1)
        for item, score in zip(samples, np.split(scores, boundaries), strict=True)
    ]


def _fit_logistic_regression(
    features: Array, positive_weights: Array, negative_weights: Array
) -> tuple[Array, float]:
    """Return coefficients and intercept. XGBoost cannot be loaded in a process that uses torch."""
    rng = np.random.default_rng(0)
    indices = [
        rng.choice(len(features), _MAX_CLASS_SAMPLES, p=weights / weights.sum())
        for weights in (positive_weights, negative_weights)
    ]
    rows = features[np.concatenate(indices)]
    mean, std = rows.mean(axis=0), rows.std(axis=0) + 1e-6
    design = np.column_stack([(rows - mean) / std, np.ones(len(rows), np.float32)])
    target = np.repeat([1, 0], _MAX_CLASS_SAMPLES)
    weights = np.where(target, _POSITIVE_WEIGHT, 1 - _POSITIVE_WEIGHT) / _MAX_CLASS_SAMPLES
    solution = np.zeros(design.shape[1], np.float32)
    for _ in range(_NEWTON_STEPS):
        probability = (1 + np.tanh(design @ solution / 2)) / 2
        scaled = (
            design * np.sqrt(weights * probability * (1 - probability), dtype=np.float32)[:, None]
        )
        hessian = scaled.T @ scaled + _L2_PENALTY * np.eye(len(solution))
        gradient = design.T @ (weights * (probability - target)) + _L2_PENALTY * solution
        solution -= np.linalg.solve(hessian, gradient)
    coefficients = solution[:-1] / std
    return coefficients, float(solution[-1] - mean @ coefficients)
