import numpy as np
import pytest

import mitoshot
from mitoshot import ImageOptions, InputError, Segmenting, segment

READING = ImageOptions(voxel_size="25,10,10")


@pytest.fixture(scope="module")
def ids(sample, sample_model):
    return segment(sample.image, sample_model, objects=True, reading=READING).objects


@pytest.mark.parametrize("unit", [None, "um3"])
def test_min_size_removes_exactly_the_smaller_objects(sample, sample_model, ids, unit):
    sizes = np.bincount(ids.ravel())
    limit = int(np.sort(sizes[1:])[len(sizes) // 2])
    min_size = limit if unit is None else f"{(limit - 0.5) * 2.5e-6}{unit}"
    options = {"segmenting": Segmenting(min_size=min_size), "reading": READING}
    result = segment(sample.image, sample_model, objects=True, **options)
    expected = (ids > 0) & (sizes >= limit)[ids]
    assert np.array_equal(result.objects > 0, expected)
    assert np.bincount(result.objects.ravel())[1:].tolist() == [n for n in sizes[1:] if n >= limit]
    assert np.array_equal(segment(sample.image, sample_model, **options).mask, expected * 255)


@pytest.mark.parametrize(
    ("min_size", "message"),
    [(-1, "must be"), ("big", "must be"), ("1um2", "3D"), ("1um3", "unknown")],
)
def test_invalid_min_size_is_refused(sample, sample_model, min_size, message):
    with pytest.raises(InputError, match=message):
        segment(sample.image, sample_model, segmenting=Segmenting(min_size=min_size))


def test_no_object_has_only_a_few_voxels(ids):
    assert np.bincount(ids.ravel())[1:].min() > 50


def test_confidence_is_the_core_probability_and_survives_report(sample, sample_model, tmp_path):
    finished = mitoshot.run(sample.image, None, tmp_path, model=sample_model)
    table = finished.measurements.objects
    result = segment(sample.image, sample_model, objects=True, probability=True)
    means = np.array([result.probability[result.objects == i].mean() / 255 for i in table["id"]])
    assert (table["confidence"] >= means - 0.02).all()
    assert table["confidence"].max() <= 1
    assert np.corrcoef(table["confidence"], means)[0, 1] > 0.7
    mitoshot.report(tmp_path)
    assert np.allclose(mitoshot.open_result(tmp_path).table["confidence"], table["confidence"])
