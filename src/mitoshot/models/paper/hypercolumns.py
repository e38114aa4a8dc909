"""Hypercolumns of selected pixels. VGG's feature maps are upsampled only at those pixels."""

import numpy as np

from mitoshot.core.arrays import Array
from mitoshot.models.paper.vgg import Vgg


def compute_bilinear_weights(
    positions: Array, stride: int, length: int
) -> tuple[Array, Array, Array]:
    """For each position: the two feature map indices to interpolate, and the second's weight.

    `length` is the image's side in pixels.
    """
    last = length // stride - 1
    exact = np.clip((positions + 0.5) / stride - 0.5, 0, last)
    before = exact.astype(np.int64)
    return before, np.minimum(before + 1, last), (exact - before).astype(np.float32)


def compute_hypercolumns(vgg: Vgg, image: Array, rows: Array, columns: Array) -> Array:
    """The (pixel, feature) matrix of the pixels at `rows` and `columns`; `vgg` is float32."""
    matrix = np.empty((len(rows), vgg.layers[-1].features.stop), np.float32)
    for band in vgg.iter_bands(image):
        in_band = np.flatnonzero((band.start <= rows) & (rows < band.stop))
        for layer, ring_buffer in zip(vgg.layers, band.ring_buffers, strict=True):
            top, bottom, y_fraction = compute_bilinear_weights(
                rows[in_band], layer.stride, image.shape[0]
            )
            left, right, x_fraction = compute_bilinear_weights(
                columns[in_band], layer.stride, image.shape[1]
            )
            upper, lower = (
                interpolate_rows(
                    ring_buffer[row % len(ring_buffer), left],
                    ring_buffer[row % len(ring_buffer), right],
                    x_fraction,
                )
                for row in (top, bottom)
            )
            matrix[in_band, layer.features] = interpolate_rows(upper, lower, y_fraction)
        if band.stop > rows.max():
            break
    return matrix


def interpolate_rows(first: Array, second: Array, fraction: Array) -> Array:
    """Interpolate between the rows of two matrices, overwriting the second."""
    second -= first
    second *= fraction[:, None]
    second += first
    return second
