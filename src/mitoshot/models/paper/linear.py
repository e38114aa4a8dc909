"""A logistic regression on hypercolumns."""

from typing import NamedTuple

import numpy as np

from mitoshot.core.arrays import Array
from mitoshot.models.paper.hypercolumns import compute_bilinear_weights, interpolate_rows
from mitoshot.models.paper.vgg import Band


def sigmoid(logits: Array) -> Array:
    """Probabilities from logits, without overflow."""
    return 0.5 + 0.5 * np.tanh(logits / 2)


class LinearModel(NamedTuple):
    coefficients: Array
    intercept: float

    @property
    def selected_features(self) -> Array:
        return np.flatnonzero(self.coefficients)

    def predict_logits(self, band: Band) -> Array:
        """Upsampling is linear too, so each layer is summed first, at its own resolution."""
        height, width = band.shape
        weights = (self.coefficients * band.steps).astype(np.float32)
        result = np.full((band.stop - band.start, width), self.intercept, np.float32)
        for layer, ring_buffer in zip(band.layers, band.ring_buffers, strict=True):
            top, bottom, y_fraction = compute_bilinear_weights(
                np.arange(band.start, band.stop), layer.stride, height
            )
            left, right, x_fraction = compute_bilinear_weights(
                np.arange(width), layer.stride, width
            )
            rows = ring_buffer.take(np.arange(top[0], bottom[-1] + 1), axis=0, mode="wrap")
            sums = np.einsum("yxc,c->xy", rows, weights[layer.features])
            upsampled = interpolate_rows(sums[left], sums[right], x_fraction).T
            result += interpolate_rows(
                upsampled[top - top[0]], upsampled[bottom - top[0]], y_fraction
            )
        return result
