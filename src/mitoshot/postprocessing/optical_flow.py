"""Motion-compensated z smoothing, using optical flow between adjacent slices."""

from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np

from mitoshot.blocks.stage import Stage, fit_block
from mitoshot.core.arrays import Array, LazyArray, read_padded
from mitoshot.core.box import Box
from mitoshot.postprocessing.output_grid import UINT8
from mitoshot.postprocessing.z_smoothing import NeighborWeights

# Maximum displacement between adjacent slices, in output pixels, after the slice's drift.
_MAX_DISPLACEMENT = 8
_SHARPEN_HALO, _SHARPEN_AMOUNT = (0, 3, 3), 1.5
# Sharpening dilates round objects. Subtracting this many uint8 levels restores their edges.
_SHARPEN_BIAS = 12
_BLOCK_VOXELS, _BLOCK_DEPTH = 4_000_000, 50


@dataclass(frozen=True)
class OpticalFlowFusion:
    """The weighted mean of uint8 `probabilities` over neighbouring slices.

    Each neighbour is warped by the optical flow of `guide_images`.
    """

    probabilities: LazyArray
    guide_images: LazyArray
    neighbors: NeighborWeights

    @property
    def stage(self) -> Stage:
        """The fusion stage. Flow depends slightly on the block, so only the shape sets blocks."""
        shape = self.guide_images.shape
        voxels = _BLOCK_VOXELS * min(shape[0] / _BLOCK_DEPTH, 1)
        return Stage(
            shape, UINT8, fit_block(shape, voxels, depth=_BLOCK_DEPTH), self._compute_block
        )

    def _compute_block(self, box: Box) -> Array:
        weights, shifts = self.neighbors.weights, self.neighbors.shifts
        radius, margin = self.neighbors.halo[0], (0, _MAX_DISPLACEMENT, _MAX_DISPLACEMENT)
        context = box.grow(self.neighbors.halo).grow(margin).clip(Box.of(self.guide_images.shape))
        context = context.grow(margin)
        values, guide_images = (
            dict(enumerate(read_padded(array, context, "edge"), context.start[0]))
            for array in (self.probabilities, self.guide_images)
        )
        rows, columns = np.indices(context.shape[1:], np.float32)
        identity_map = np.dstack([columns, rows])

        @lru_cache(2 * radius + 2)
        def get_forward_flow(z: int) -> Array:
            return _estimate_flow(guide_images[z], guide_images[z + 1], shifts[z, radius + 1, ::-1])

        @lru_cache(2 * radius + 2)
        def get_backward_flow(z: int) -> Array:
            return -_sample_bilinear(
                get_forward_flow(z - 1), identity_map - get_forward_flow(z - 1)
            )

        result = np.empty(box.shape, np.uint8)
        sharpen_box = box.grow(_SHARPEN_HALO)
        window = sharpen_box.within(context)[1:]
        for z in range(box.start[0], box.stop[0]):
            slice_weights = weights[z] / np.float32(weights[z].sum())
            total = slice_weights[radius] * values[z][window]
            for sign, get_flow in ((1, get_forward_flow), (-1, get_backward_flow)):
                coordinates = identity_map[window]
                for offset in range(sign, sign * (radius + 1), sign):
                    if not slice_weights[radius + offset]:
                        break
                    coordinates = coordinates + _sample_bilinear(
                        get_flow(z + offset - sign), coordinates
                    )
                    total += slice_weights[radius + offset] * _sample_bilinear(
                        values[z + offset], coordinates
                    )
            result[z - box.start[0]] = _sharpen_edges(total)[box.within(sharpen_box)[1:]]
        return result


def _estimate_flow(first: Array, second: Array, drift: Array) -> Array:
    """Return the (x, y) displacement of each output pixel from `first` to `second`."""
    estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    estimator.setFinestScale(0)
    flow = estimator.calc(first, second, np.full((*first.shape, 2), drift, np.float32))
    return flow.clip(drift - _MAX_DISPLACEMENT, drift + _MAX_DISPLACEMENT, dtype=np.float32)


def _sharpen_edges(mean: Array) -> Array:
    """Apply an unsharp mask: TTA and warping blur edges, which shrinks small objects."""
    kernel_size = 2 * _SHARPEN_HALO[1] + 1
    sharpened = mean + _SHARPEN_AMOUNT * (
        mean - cv2.GaussianBlur(mean, (kernel_size, kernel_size), 1)
    )
    return np.rint((sharpened - _SHARPEN_BIAS) * (255 / (255 - _SHARPEN_BIAS))).clip(0, 255)


def _sample_bilinear(plane: Array, coordinates: Array) -> Array:
    return cv2.remap(plane, coordinates, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
