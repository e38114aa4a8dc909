import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mitoshot.core.arrays import SlicedArray
from mitoshot.core.box import Box
from mitoshot.imaging.similarity import SliceCorrelation
from mitoshot.postprocessing.z_smoothing import NeighborWeights, ZSampling


def make_correlation(correlation, dy=0, dx=0):
    return SliceCorrelation(correlation, dy, dx, chance_correlation=0.07, downsample_factor=4)


def measure_sampling(correlations, width=40):
    return ZSampling.measure(correlations, len(correlations) + 1, width)


def smooth_values(values, correlations, block=None):
    neighbors, result = (
        NeighborWeights.for_smoothing(measure_sampling(correlations), (4, 4)),
        np.empty_like(values),
    )
    for box in Box.of(values.shape).split(block or values.shape):
        result[box.slices] = neighbors.compute(SlicedArray(values), box)
    return result


@pytest.mark.parametrize(
    ("correlation", "width", "sigma"),
    [(0.98, 40, 3), (0.98, 400, 3), (0.98, 12, 1.4), (0.45, 40, 0.75), (0.1, 40, 0)],
)
def test_sigma_increases_with_correlation_and_object_width(correlation, width, sigma):
    weights = NeighborWeights.for_smoothing(
        measure_sampling([make_correlation(correlation)] * 40, width), (4, 4)
    ).weights[20]
    offsets = np.arange(len(weights)) - len(weights) // 2
    assert np.sqrt(np.average(offsets**2, weights=weights)) == pytest.approx(sigma, rel=0.15)


def test_smoothing_stops_at_z_discontinuity():
    values = np.zeros((10, 4, 4), np.uint8)
    values[:5] = 255
    correlations = (
        [make_correlation(0.98)] * 4 + [make_correlation(0.05)] + [make_correlation(0.98)] * 4
    )
    assert np.array_equal(smooth_values(values, correlations), values)


def test_skipped_slices_are_interpolated():
    sampling = measure_sampling([make_correlation(0.98)] * 8 + [make_correlation(0.7)] * 2)
    assert np.flatnonzero(sampling.is_predicted).tolist() == [0, 3, 6, 8, 9, 10]
    ramp = np.arange(0, 220, 20, np.uint8)[:, None, None]
    predicted = SlicedArray(ramp * sampling.is_predicted[:, None, None])
    interpolated = NeighborWeights.for_interpolation(sampling, (4, 4)).compute(
        predicted, Box.of(ramp.shape)
    )
    assert np.array_equal(interpolated, ramp)


def test_thick_slices_preserve_edges_and_suppress_single_slice_objects():
    values = np.zeros((5, 30, 30), np.uint8)
    for plane, margin in zip(values, (6, 6, 5, 6, 6), strict=True):
        plane[margin : 20 - margin, margin : 20 - margin] = 255
    expected = values.copy()
    values[2, 22:28, 22:28] = 220
    smoothed = smooth_values(values, [make_correlation(0.45)] * 4)
    assert np.array_equal(smoothed[:, :20], expected[:, :20])
    assert smoothed[:, 20:].max() < 128


def test_smoothing_compensates_for_drift():
    offsets = np.array([0, 3, -2, 4, 0, -3])
    values = np.zeros((6, 30, 30), np.uint8)
    for plane, offset in zip(values, offsets, strict=True):
        plane[12 + offset : 18 + offset, 12 - offset : 18 - offset] = 255
    correlations = [make_correlation(0.98, 4 * step, -4 * step) for step in np.diff(offsets)]
    assert np.array_equal(smooth_values(values, correlations), values)


@given(st.integers(0, 10**6), st.tuples(*[st.integers(3, 12)] * 3))
def test_result_is_independent_of_block_shape(seed, block):
    rng = np.random.default_rng(seed)
    values = rng.integers(0, 256, (12, 20, 20), np.uint8)
    correlations = [make_correlation(rng.uniform(0, 1), *rng.normal(0, 8, 2)) for _ in range(11)]
    assert np.array_equal(
        smooth_values(values, correlations, block), smooth_values(values, correlations)
    )
