"""The published pipeline: hypercolumns, L1 feature selection, and boosted trees."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mitoshot.blocks.resources import get_thread_count
from mitoshot.core.arrays import Array
from mitoshot.core.errors import InputError, LabelError
from mitoshot.core.options import Compute
from mitoshot.models.example import Example
from mitoshot.models.method import TrainingResult
from mitoshot.models.paper.boosting import train_trees
from mitoshot.models.paper.graphs import Calibration
from mitoshot.models.paper.grey import GreyRange
from mitoshot.models.paper.layers import load_pretrained
from mitoshot.models.paper.linear import LinearModel
from mitoshot.models.paper.samples import (
    Patch,
    Samples,
    extract_samples,
    sample_patches,
    to_working_examples,
)
from mitoshot.models.paper.selection import fit_l1, standardize
from mitoshot.models.paper.serialization import PaperModel
from mitoshot.models.paper.settings import PaperSettings
from mitoshot.models.paper.vgg import Vgg
from mitoshot.models.scale import compute_object_width, compute_working_scale
from mitoshot.models.settings import Training

# Objects wider than the network's receptive field are downsampled to fit well inside it.
_MAX_OBJECT_WIDTH = 92
_DOWNSAMPLED_OBJECT_WIDTH = 32


@dataclass(frozen=True)
class ExtractedFeatures:
    """The training pixels' features, and the inputs that they were computed from."""

    scale: float
    grey: GreyRange
    weights: Mapping[str, Array]
    calibration: Calibration
    patches: Sequence[Patch]
    samples: Samples


def fit(examples: Sequence[Example], training: Training, compute: Compute) -> TrainingResult:
    threads = get_thread_count(compute)
    return fit_extracted(extract_features(examples, training, threads), training, threads)


def extract_features(
    examples: Sequence[Example], training: Training, threads: int
) -> ExtractedFeatures:
    scale, grey = training.scale or _choose_scale(examples), GreyRange.from_examples(examples)
    working = to_working_examples(examples, scale, grey)
    patches = sample_patches(working, training.paper, training.seed)
    weights = load_pretrained(training.paper.blocks, training.weights)
    vgg = Vgg(weights, training.paper.blocks, threads=threads)
    samples = extract_samples(vgg, working, patches)
    calibration = Calibration.from_features(samples.features, training.paper.blocks)
    return ExtractedFeatures(scale, grey, weights, calibration, patches, samples)


def fit_extracted(extracted: ExtractedFeatures, training: Training, threads: int) -> TrainingResult:
    settings = training.paper
    features, targets = extracted.samples.features, extracted.samples.targets
    linear, trees = select_features(features, targets, settings, threads), None
    if settings.classifier != "linear":
        matrix = features.take(linear.selected_features, axis=1)
        trees = train_trees(matrix, targets, settings, seed=training.seed, threads=threads)
    model = PaperModel(
        settings, extracted.grey, extracted.weights, extracted.calibration, linear, trees
    )
    return model.serialize(extracted.scale)


def select_features(
    features: Array, targets: Array, settings: PaperSettings, threads: int
) -> LinearModel:
    """The L1 logistic regression. For trees alone, a placeholder that selects every feature."""
    if targets.all() or not targets.any():
        missing_class = "background" if targets.any() else "object"
        raise LabelError(
            f"The pixels sampled for training contain no {missing_class}. "
            "Label more, or raise --paper.pixels or --paper.patch-size."
        )
    if settings.classifier == "trees":
        return LinearModel(np.ones(features.shape[1]), 0)
    standardized = standardize(features)
    linear = fit_l1(standardized.matrix, targets, c=settings.c, threads=threads)
    if not linear.selected_features.size:
        raise InputError(f"No feature is kept at --paper.c {settings.c}. Raise it, or label more.")
    return standardized.unstandardize(linear)


def _choose_scale(examples: Sequence[Example]) -> float:
    # Scribbles carry no information about object size.
    dense_examples = [
        example for example in examples if not example.scribbled and example.ids.any()
    ]
    if not dense_examples or compute_object_width(dense_examples) <= _MAX_OBJECT_WIDTH:
        return 1.0
    return compute_working_scale(dense_examples, width=_DOWNSAMPLED_OBJECT_WIDTH)
