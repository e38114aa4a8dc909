import numpy as np
import pytest

from mitoshot.core.arrays import SlicedArray
from mitoshot.core.box import Box
from mitoshot.core.dataset import Volume
from mitoshot.imaging import intensity
from mitoshot.imaging.intensity import measure_slice
from mitoshot.imaging.similarity import correlate_thumbnails, make_thumbnail


def compute_stats(image):
    return measure_slice(Volume("image", SlicedArray(image[None])), 0)[0]


def compute_thumbnail(image):
    return make_thumbnail(image, compute_stats(image))


@pytest.mark.parametrize("padding_value", [0, 128, 255])
@pytest.mark.parametrize("width", [1, 7, 120])
def test_statistics_exclude_padding(sample, padding_value, width):
    expected = compute_stats(sample.image[0])
    padded = np.pad(sample.image[0], [(width, 0), (0, width)], constant_values=padding_value)
    stats = compute_stats(padded)
    assert (stats.mean, stats.std) == pytest.approx((expected.mean, expected.std), rel=0.01)
    nodata = stats.read_nodata(Box.of((1, *padded.shape)))
    assert nodata[:width].all()
    assert nodata[:, -width:].all()
    assert nodata[width:, :-width].sum() <= 2


def test_diagonal_padding_is_detected(sample):
    rows, columns = np.indices(sample.image[0].shape)
    wedge = rows + columns / 3 < 90
    image = np.where(wedge, 0, sample.image[0].clip(1)).astype(np.uint8)
    assert np.array_equal(compute_stats(image).read_nodata(Box.of((1, *image.shape))), wedge)


def test_saturated_regions_are_not_padding(sample):
    image = sample.image[0].clip(*np.percentile(sample.image[0], [10, 85]).astype(np.uint8))
    assert not compute_stats(image).nodata_count


def test_constant_and_pure_noise_slices_are_blank(sample):
    noise = np.random.default_rng(0).normal(100, 5, (400, 400))
    assert compute_stats(np.full((400, 400), 7, np.uint8)).blank
    assert compute_stats(np.full((400, 400), np.nan)).blank
    assert compute_stats(noise).blank
    assert not compute_stats(sample.image[0, :, :384] + 10 * noise[:384, :384]).blank


def test_statistics_are_independent_of_tiling(sample, monkeypatch):
    expected = compute_stats(sample.image[0])
    monkeypatch.setattr(intensity, "_TILE_SHAPE", (1, 150, 150))
    assert compute_stats(sample.image[0])[:4] == pytest.approx(expected[:4])


def test_digest_is_invariant_to_dtype_and_scale(sample):
    digest = compute_stats(sample.image[0]).digest
    assert compute_stats(sample.image[0] * 16.0 - 900).digest == digest
    assert compute_stats(sample.image[1]).digest != digest


def test_correlation_recovers_shift(sample):
    first, second = sample.image[3, 20:-20, 20:-20], sample.image[4, 11:-29, 26:-14]
    correlation = correlate_thumbnails(compute_thumbnail(first), compute_thumbnail(second))
    assert correlation.related
    assert (correlation.dy, correlation.dx) == pytest.approx((9, -6), abs=1)
    assert correlate_thumbnails(compute_thumbnail(first), compute_thumbnail(second[::-1])).unrelated
