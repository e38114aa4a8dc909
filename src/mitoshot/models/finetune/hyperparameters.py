"""The training schedule of each effort. This module imports no torch."""

from typing import NamedTuple

from mitoshot.models.manifest import InferenceSettings


class SelfTraining(NamedTuple):
    """The settings of self-training, which runs where there is more than one round.

    Attributes
    ----------
    teacher_crops, teacher_steps
        The number of labelled crops that DINOv2 encodes, and the steps of its decoder.
    pixel_count
        The working pixels that get pseudo-labels.
    crop_fraction
        The fraction of each batch that comes from them.
    ensemble_steps
        The steps of each full-width network that makes the first pseudo-labels.
    """

    teacher_crops: int
    teacher_steps: int
    pixel_count: int
    crop_fraction: float
    ensemble_steps: tuple[int, ...] = ()


# The median object's width in working pixels.
WORKING_WIDTH = 20
# The steps of each round, from ImageNet weights and from an earlier model.
ROUNDS = {"low": (400,), "normal": (500, 500, 1100), "high": (4000, 8000)}
WARM_START_ROUNDS = {"low": (100,), "normal": (200,), "high": (2000, 2000)}
WARM_START_LR_SCALE = 0.3
SELF_TRAINING = {
    "normal": SelfTraining(256, 400, 6_000_000, 0.6),
    "high": SelfTraining(640, 1200, 12_000_000, 0.85, (900, 900, 900)),
}
HIGH_EFFORT_INFERENCE = InferenceSettings(
    tta_rotations=4, z_fusion="optical-flow", skip_slices=False
)
