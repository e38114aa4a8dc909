"""A direct implementation of the paper: the speed baseline, and the oracle for `--method paper`.

Torch runs VGG-16, feature matrices are built whole, images are cut into blocks of 224 pixels,
scikit-learn's liblinear selects the features, and XGBoost grows and evaluates the trees.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from torch.nn import functional
from xgboost import XGBClassifier

from mitoshot.models.weights import VGG16, load_weights

# The positions of each block's convolutions in torchvision's `features`.
BLOCKS = ((0, 2), (5, 7), (10, 12, 14), (17, 19, 21))
MEAN = torch.tensor([0.485, 0.456, 0.406]).view(1, 3, 1, 1)
STD = torch.tensor([0.229, 0.224, 0.225]).view(1, 3, 1, 1)


@dataclass(frozen=True)
class PlainModel:
    """A trained pipeline, with its standardised training `matrix` and `targets`."""

    side: int
    blocks: int
    c: float
    scaler: StandardScaler
    matrix: np.ndarray
    targets: np.ndarray
    coefficients: np.ndarray
    intercept: float
    trees: XGBClassifier

    @property
    def selected_features(self) -> np.ndarray:
        return np.flatnonzero(self.coefficients)


@cache
def _load_vgg_weights() -> dict[str, torch.Tensor]:
    arrays = load_weights(VGG16, None, ("features.",))
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


@torch.inference_mode()
def compute_hypercolumns(image: np.ndarray, blocks: int = 4) -> np.ndarray:
    """The (pixel, feature) matrix of a uint8 image."""
    weights = _load_vgg_weights()
    x = (torch.tensor(image, dtype=torch.float32)[None, None] / 255 - MEAN) / STD
    x = x.contiguous(memory_format=torch.channels_last)
    maps = []
    for index, block in enumerate(BLOCKS[:blocks]):
        x = functional.max_pool2d(x, 2) if index else x
        for position in block:
            kernel, bias = (
                weights[f"features.{position}.weight"],
                weights[f"features.{position}.bias"],
            )
            x = functional.conv2d(x, kernel, bias, padding=1).relu()
            maps.append(functional.interpolate(x, image.shape, mode="bilinear"))
    return torch.cat(maps, 1)[0].permute(1, 2, 0).reshape(image.size, -1).numpy()


def train(
    images: Sequence[np.ndarray],
    masks: Sequence[np.ndarray],
    *,
    seed: int = 0,
    patches: int = 20,
    side: int = 224,
    pixels: int = 3000,
    blocks: int = 4,
    c: float = 1.0,
    trees: int = 500,
    depth: int = 5,
) -> PlainModel:
    """Train on 2D uint8 images. The defaults are the published settings."""
    rng = np.random.default_rng(seed)
    rows, labels = [], []
    for index in range(patches):
        image, mask = images[index % len(images)], masks[index % len(images)] > 0
        window = _sample_object_window(mask, side, rng)
        sampled = rng.choice(side * side, pixels, replace=False)
        rows.append(compute_hypercolumns(image[window], blocks)[sampled])
        labels.append(mask[window].ravel()[sampled])
    scaler = StandardScaler()
    matrix, targets = scaler.fit_transform(np.concatenate(rows)), np.concatenate(labels)
    linear = LogisticRegression(C=c, l1_ratio=1, solver="liblinear", random_state=seed)
    coefficients = linear.fit(matrix, targets).coef_[0]
    booster = XGBClassifier(
        n_estimators=trees,
        max_depth=depth,
        learning_rate=0.1,
        subsample=0.75,
        tree_method="hist",
        random_state=seed,
    ).fit(matrix[:, coefficients != 0], targets)
    intercept = float(linear.intercept_[0])
    return PlainModel(side, blocks, c, scaler, matrix, targets, coefficients, intercept, booster)


def segment(model: PlainModel, image: np.ndarray) -> np.ndarray:
    """The mask of a 2D uint8 image, block by block, before any clean-up."""
    mask = np.zeros(image.shape, bool)
    for top in range(0, image.shape[0], model.side):
        for left in range(0, image.shape[1], model.side):
            window = np.s_[top : top + model.side, left : left + model.side]
            features = model.scaler.transform(
                compute_hypercolumns(image[window], model.blocks), copy=False
            )
            predictions = model.trees.predict(features.take(model.selected_features, axis=1))
            mask[window] = predictions.reshape(mask[window].shape)
    return mask


def _sample_object_window(
    mask: np.ndarray, side: int, rng: np.random.Generator
) -> tuple[slice, slice]:
    if not mask.any():
        raise ValueError("A training mask contains no object.")
    while True:
        top, left = (rng.integers(length - side + 1) for length in mask.shape)
        window = np.s_[top : top + side, left : left + side]
        if mask[window].any():
            return window
