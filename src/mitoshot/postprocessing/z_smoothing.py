"""Z smoothing: a Gaussian average of neighbouring slices, scaled by slice correlation."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from mitoshot.core.arrays import Array, LazyArray, read_padded
from mitoshot.core.box import Box, Triple
from mitoshot.imaging.similarity import SliceCorrelation

MAX_Z_RADIUS = 12
_WEIGHT_SUM = 256
# Distances along z are in standard deviations of the Gaussian that averages slices.
_CUTOFF = 2.4
# The network skips a slice if the predicted slices around it are at most this far apart.
_MAX_SKIPPED_DISTANCE = 1.2
# Above this z step, edges within one output pixel of each other are treated as the same edge.
_THICK_SLICE_STEP = 1.0
# Objects narrower than this, in thumbnail pixels, decorrelate faster than the thumbnail.
_REFERENCE_WIDTH = 10
_SQUARE_KERNEL = np.ones((3, 3), np.uint8)


@dataclass(frozen=True)
class ZSampling:
    """Each slice's `position` along z, and its (y, x) `drift` in pixels."""

    position: Array
    drift: Array
    skip_slices: bool

    @classmethod
    def measure(
        cls,
        correlations: Sequence[SliceCorrelation],
        depth: int,
        width: float,
        *,
        skip_slices: bool = True,
    ) -> ZSampling:
        """Estimate the sampling; `correlations[z]` compares slice z with slice z + 1.

        If `correlations` is empty, all slices are treated as unrelated.
        """
        correlations = correlations or [SliceCorrelation()] * (depth - 1)
        return cls(
            np.cumsum([0, *(_estimate_z_step(pair, width) for pair in correlations)]),
            np.cumsum([(0, 0), *((pair.dy, pair.dx) for pair in correlations)], axis=0),
            skip_slices,
        )

    @cached_property
    def is_predicted(self) -> Array:
        """A mask of the slices that the network must predict; the others are interpolated."""
        is_predicted, last_needed = np.ones(len(self.position), bool), 0
        for z in range(1, len(is_predicted) - 1) if self.skip_slices else ():
            is_predicted[z] = (
                self.position[z + 1] - self.position[last_needed] > _MAX_SKIPPED_DISTANCE
            )
            last_needed = z if is_predicted[z] else last_needed
        return is_predicted


def _estimate_z_step(pair: SliceCorrelation, width: float) -> float:
    if not pair.related:
        return 2 * _CUTOFF
    dissimilarity = (1 - pair.correlation) * max(
        _REFERENCE_WIDTH * pair.downsample_factor / width, 1
    )
    # Slices 5 nm apart correlate at about 0.98, which gives σ = 3; at 50 nm, 0.45 gives σ = 0.8.
    return 1 / (0.7 + 0.046 / max(dissimilarity, 0.012))


@dataclass(frozen=True)
class NeighborWeights:
    """A weight and a (y, x) shift in output pixels for each neighbour of each slice.

    The arrays are (z, 2 * radius + 1), and `shifts` has a last axis of length 2. Weights are
    integers that sum to 256, so the result is exact for any block partition. An `edge_tolerant`
    neighbour affects whether an object is present, but not the position of its edge.
    """

    weights: Array
    shifts: Array
    edge_tolerant: Array

    @classmethod
    def for_smoothing(
        cls, sampling: ZSampling, output_pixel_size: tuple[float, float]
    ) -> NeighborWeights:
        neighbors, distance = _compute_neighbor_distances(sampling)
        index_distance = np.abs(neighbors - neighbors[:, MAX_Z_RADIUS, None])
        edge_tolerant = (distance > _THICK_SLICE_STEP * index_distance) & sampling.is_predicted[
            :, None
        ]
        return cls._from_kernel(
            _evaluate_gaussian(distance), edge_tolerant, sampling, output_pixel_size
        )

    @classmethod
    def for_neighbor_mean(cls, sampling: ZSampling) -> NeighborWeights:
        """Weights for the neighbour mean: the centre slice counts only if it has no neighbour."""
        kernel = _evaluate_gaussian(_compute_neighbor_distances(sampling)[1])
        kernel[:, MAX_Z_RADIUS] = 1e-9
        return cls._from_kernel(kernel, np.zeros(kernel.shape, bool), sampling, (1, 1))

    @classmethod
    def for_interpolation(
        cls, sampling: ZSampling, output_pixel_size: tuple[float, float]
    ) -> NeighborWeights:
        """Weights that interpolate each skipped slice from the two nearest predicted slices."""
        _, distance = _compute_neighbor_distances(sampling)
        kernel = np.zeros(distance.shape)
        for side in (np.s_[:, : MAX_Z_RADIUS + 1], np.s_[:, MAX_Z_RADIUS:]):
            nearest = distance[side] == distance[side].min(axis=1, keepdims=True)
            kernel[side] = nearest / (distance[side] + 1e-9)
        return cls._from_kernel(kernel, np.zeros(distance.shape, bool), sampling, output_pixel_size)

    @classmethod
    def _from_kernel(
        cls,
        kernel: Array,
        edge_tolerant: Array,
        sampling: ZSampling,
        output_pixel_size: tuple[float, float],
    ) -> NeighborWeights:
        weights = np.rint(_WEIGHT_SUM * kernel / kernel.sum(axis=1, keepdims=True)).astype(int)
        weights[np.arange(len(weights)), weights.argmax(axis=1)] += _WEIGHT_SUM - weights.sum(
            axis=1
        )
        drift = (
            sampling.drift[_compute_neighbor_distances(sampling)[0]] - sampling.drift[:, None]
        ) / output_pixel_size
        shifts = np.rint(drift).astype(int) * (weights > 0)[..., None]
        radius = np.abs(np.flatnonzero(weights.any(axis=0)) - MAX_Z_RADIUS).max()
        window = np.s_[:, MAX_Z_RADIUS - radius : MAX_Z_RADIUS + radius + 1]
        return cls(weights[window].astype(np.uint16), shifts[window], edge_tolerant[window])

    @property
    def halo(self) -> Triple:
        rows, columns = np.abs(self.shifts).max(axis=(0, 1)) + 1
        return self.weights.shape[1] // 2, int(rows), int(columns)

    def compute(self, source: LazyArray, box: Box) -> Array:
        """Return the weighted mean of uint8 values over each slice's aligned neighbours."""
        return self.blend(list(read_padded(source, box.grow(self.halo), "edge")), box)

    def blend(self, slices: Sequence[Array], box: Box) -> Array:
        """Like `compute`, but from `slices` that already cover `box` and its halo."""
        halo = self.halo
        context = box.grow(halo)
        result = np.empty(box.shape, np.uint8)
        weighted = np.empty(box.shape[1:], np.uint16)
        for z in range(box.start[0], box.stop[0]):
            plane = box.plane(z)
            total = np.full(box.shape[1:], _WEIGHT_SUM // 2, np.uint16)
            for tap in np.flatnonzero(self.weights[z]).tolist():
                depth, *window = plane.move((tap - halo[0], *self.shifts[z, tap])).within(context)
                neighbor = slices[depth.start]
                values = neighbor[*window]
                if self.edge_tolerant[z, tap]:
                    low, high = (
                        operation(neighbor, _SQUARE_KERNEL)[*window]
                        for operation in (cv2.erode, cv2.dilate)
                    )
                    center = slices[z - context.start[0]][plane.within(context)[1:]]
                    values = np.clip(center, low, high)
                total += np.multiply(values, self.weights[z, tap], weighted)
            result[z - box.start[0]] = total >> 8
        return result


def _evaluate_gaussian(distance: Array) -> Array:
    return np.exp(-(distance**2) / 2) * (distance < _CUTOFF)


def _compute_neighbor_distances(sampling: ZSampling) -> tuple[Array, Array]:
    """Return each slice's neighbour indices and z distances (infinite for skipped slices)."""
    slice_count = len(sampling.position)
    unclipped = np.arange(slice_count)[:, None] + np.arange(-MAX_Z_RADIUS, MAX_Z_RADIUS + 1)
    neighbors = unclipped.clip(0, slice_count - 1)
    distance = np.abs(sampling.position[neighbors] - sampling.position[:, None])
    return neighbors, np.where(
        (neighbors == unclipped) & sampling.is_predicted[neighbors], distance, np.inf
    )
