"""The published settings."""

import math
from dataclasses import dataclass
from typing import Literal, get_args

from mitoshot.core.errors import InputError

Classifier = Literal["both", "linear", "trees"]

_INTEGER_RANGES = {
    "patches": (1, 100_000),
    "patch_size": (16, 4096),
    "pixels": (2, 4096**2),
    "blocks": (1, 5),
    "trees": (1, 100_000),
    "depth": (1, 16),
    "bins": (2, 256),
}


@dataclass(frozen=True, kw_only=True)
class PaperSettings:
    """The settings of Dietlmeier et al. 2019.

    Parameters
    ----------
    patches
        The number of patches sampled from the labelled images.
    patch_size
        The side of a patch, in pixels.
    pixels
        The number of pixels sampled from each patch.
    blocks
        How many of VGG-16's five blocks give features.
    classifier
        both selects features by L1 logistic regression, then trains trees on them. linear and
        trees use one of the two alone.
    c
        The C of the L1 logistic regression. Smaller values keep fewer features.
    trees
        The number of boosted trees.
    depth
        The depth of each tree.
    rate
        XGBoost's learning rate.
    subsample
        The fraction of the pixels that each tree sees.
    colsample
        The fraction of the features that each tree sees.
    gamma
        The minimum loss reduction for a split.
    min_child_weight
        The minimum Hessian weight in a leaf.
    bins
        The number of histogram bins for each feature (not in the paper). More is slower.
    """

    patches: int = 20
    patch_size: int = 224
    pixels: int = 3000
    blocks: int = 4
    classifier: Classifier = "both"
    c: float = 1.0
    trees: int = 500
    depth: int = 5
    rate: float = 0.1
    subsample: float = 0.75
    colsample: float = 1.0
    gamma: float = 0.0
    min_child_weight: float = 1.0
    bins: int = 64

    def __post_init__(self) -> None:
        for name, (minimum, maximum) in _INTEGER_RANGES.items():
            value = getattr(self, name)
            is_valid = isinstance(value, int) and minimum <= value <= maximum
            self._check_field(name, is_valid, f"a whole number from {minimum} to {maximum}")
        for name in ("rate", "subsample", "colsample"):
            self._check_field(name, 0 < getattr(self, name) <= 1, "above 0 and at most 1")
        for name in ("gamma", "min_child_weight"):
            self._check_field(name, 0 <= getattr(self, name) < math.inf, "0 or more")
        self._check_field(
            "classifier", self.classifier in get_args(Classifier), "both, linear or trees"
        )
        self._check_field("c", 0 < self.c < math.inf, "above 0")

    def _check_field(self, name: str, is_valid: bool, expected: str) -> None:
        if not is_valid:
            option = name.replace("_", "-")
            raise InputError(f"--paper.{option} must be {expected}, not {getattr(self, name)}.")
