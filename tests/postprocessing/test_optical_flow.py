import cv2
import numpy as np
import pytest

from mitoshot.core.arrays import SlicedArray
from mitoshot.imaging.similarity import SliceCorrelation
from mitoshot.postprocessing import optical_flow
from mitoshot.postprocessing.z_smoothing import NeighborWeights, ZSampling
from tests.helpers import disc, iou

SHAPE = (96, 120)


def fuse_slices(values, guide_images, correlations):
    neighbors = NeighborWeights.for_smoothing(
        ZSampling.measure(correlations, len(values), 40, skip_slices=False), (4, 4)
    )
    stage = optical_flow.OpticalFlowFusion(
        SlicedArray(values), SlicedArray(guide_images), neighbors
    ).stage
    result = np.empty_like(values)
    for box in stage.boxes:
        result[box.slices] = stage.compute(box)
    return result


def make_correlations(count, correlation=0.98, dx=0):
    return [
        SliceCorrelation(correlation, 0, dx, chance_correlation=0.07, downsample_factor=4)
    ] * count


def make_diverging_stack(depth):
    """Return masks of two discs and guide images; the top half moves right, the bottom left."""
    noise = cv2.GaussianBlur(np.random.default_rng(0).normal(size=SHAPE), (0, 0), 1.5)
    guide_image = (128 + 32 * noise / noise.std()).clip(0, 255)
    mask = 255 * (disc(SHAPE, (22, 45), 7) | disc(SHAPE, (74, 75), 7))
    return (
        np.uint8(
            [
                np.vstack([np.roll(array[:48], 2 * z, 1), np.roll(array[48:], -2 * z, 1)])
                for z in range(depth)
            ]
        )
        for array in (mask, guide_image)
    )


@pytest.mark.parametrize("tiled", [False, True])
def test_fusion_preserves_moving_objects_and_fills_missing_slice(monkeypatch, tiled):
    if tiled:
        monkeypatch.setattr(optical_flow, "_BLOCK_DEPTH", 4)
        monkeypatch.setattr(optical_flow, "_BLOCK_VOXELS", 4 * 50 * 50)
    expected, guide_images = make_diverging_stack(11)
    predicted = expected.copy()
    predicted[5] = 0
    fused = fuse_slices(predicted, guide_images, make_correlations(10)) >= 128
    assert min(map(iou, fused, expected)) > 0.95
    fused_without_motion = (
        fuse_slices(predicted, np.repeat(guide_images[:1], 11, axis=0), make_correlations(10))
        >= 128
    )
    assert iou(fused_without_motion, expected) < 0.85


def test_fusion_compensates_for_drift_above_max_displacement():
    expected, guide_images = (
        np.stack([np.roll(array[0], 12 * z, 1) for z in range(3)])
        for array in make_diverging_stack(1)
    )
    assert (
        iou(fuse_slices(expected, guide_images, make_correlations(2, dx=48)) >= 128, expected)
        > 0.95
    )


def test_smoothing_stops_at_z_discontinuity():
    values = np.zeros((6, 3, 2), np.uint8)
    values[:3] = 255
    correlations = make_correlations(2) + make_correlations(1, 0.05) + make_correlations(2)
    assert np.array_equal(fuse_slices(values, values, correlations), values)
