import cv2
import numpy as np
import pytest

from mitoshot.core.arrays import SlicedArray
from mitoshot.core.dataset import Volume
from mitoshot.imaging.intensity import measure_slice
from mitoshot.imaging.polarity import MIN_RELIABLE_POLARITY, compute_polarity


def measure_polarity(image):
    stats, tile = measure_slice(Volume("image", SlicedArray(image[None])), 0)
    return compute_polarity(tile, stats)


def test_inversion_negates_polarity(sample):
    polarity = measure_polarity(sample.image[0])
    assert polarity < -0.1
    assert measure_polarity(~sample.image[0]) == pytest.approx(-polarity, rel=1e-3)


def test_bright_blobs_do_not_outweigh_dark_lines():
    random = np.random.default_rng(0)
    image = random.normal(110, 5, (512, 512)).astype(np.float32)
    for x0, y0, x1, y1 in random.integers(512, size=(40, 4)).tolist():
        cv2.line(image, (x0, y0), (x1, y1), 60, 2)
    for x, y in random.integers(512, size=(150, 2)).tolist():
        cv2.circle(image, (x, y), 5, 200, -1)
    image = cv2.GaussianBlur(image, (0, 0), 1)
    assert ((image - image.mean()) ** 3).mean() > 0
    assert measure_polarity(image) < -MIN_RELIABLE_POLARITY


@pytest.mark.parametrize("shape", [(1, 300), (5, 5), (7, 7), (129, 700)])
def test_any_shape_has_a_finite_polarity(sample, shape):
    assert np.isfinite(measure_polarity(np.tile(sample.image[0], 2)[: shape[0], : shape[1]]))
