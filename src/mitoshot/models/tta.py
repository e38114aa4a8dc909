"""Test-time augmentation."""

import numpy as np

from mitoshot.core.arrays import Array
from mitoshot.imaging.intensity import SliceStats
from mitoshot.models.predictor import Predictor

_PLANE = (-2, -1)


class RotationAveragingPredictor(Predictor):
    """The mean of another predictor over `rotations` evenly spaced quarter turns."""

    def __init__(self, predictor: Predictor, rotations: int) -> None:
        self.channels, self.geometry = predictor.channels, predictor.geometry
        self._predictor = predictor
        self._turn_counts = range(0, 4, 4 // rotations)

    def compute_probabilities(self, image: Array, stats: SliceStats) -> Array:
        total = sum(self._predict_rotated(image, stats, turns) for turns in self._turn_counts)
        return np.divide(total, len(self._turn_counts))

    def _predict_rotated(self, image: Array, stats: SliceStats, turns: int) -> Array:
        rotated = np.ascontiguousarray(np.rot90(image, turns, _PLANE))
        return np.rot90(self._predictor.compute_probabilities(rotated, stats), -turns, _PLANE)
