"""Models written by a released version must give the same probabilities in later versions."""

import numpy as np
import pytest
import tifffile

import mitoshot

METHODS = {"lucchi": "finetune", "lucchi-high": "finetune", "lucchi-paper": "paper"}
# int8 inference rounds differently on different CPUs, so the comparison is not exact.
MIN_IOU = 0.97
THRESHOLD = 128


@pytest.fixture(scope="module")
def model_directory(real_data):
    directory = real_data.parent / "released" / "format-1"
    if not directory.is_dir():
        pytest.skip(f"the released models are not at {directory}, beside MITOSHOT_DATA")
    return directory


def compute_iou(actual, expected):
    return np.count_nonzero(actual & expected) / np.count_nonzero(actual | expected)


@pytest.mark.parametrize("name", METHODS)
def test_model_reproduces_stored_probability(model_directory, name):
    expected = tifffile.imread(model_directory / f"{name}-probability.tif")
    actual = mitoshot.segment(
        model_directory / "input.tif",
        model_directory / f"{name}.mitoshot",
        probability=True,
        segmenting=mitoshot.Segmenting(z_context=False),
    ).probability
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert compute_iou(actual >= THRESHOLD, expected >= THRESHOLD) >= MIN_IOU


@pytest.mark.parametrize(("name", "method"), METHODS.items())
def test_info_reads_manifest(model_directory, name, method):
    manifest = mitoshot.info(model_directory / f"{name}.mitoshot")
    assert (manifest["method"], manifest["structure"]) == (method, "mitochondria")
    assert manifest["pixel_size_nm"] == [5, 5]
    assert [entry["name"] for entry in manifest["trained_on"]] == ["0", "99"]


@pytest.mark.parametrize("name", [name for name in METHODS if METHODS[name] == "finetune"])
def test_warm_start_loads_stored_weights(model_directory, name, brief_training):
    images = model_directory / "input.tif"
    expected = tifffile.imread(model_directory / f"{name}-probability.tif") >= THRESHOLD
    model = mitoshot.train(images, {0: expected[0]}, start=model_directory / f"{name}.mitoshot")
    actual = mitoshot.segment(images, model, segmenting=mitoshot.Segmenting(z_context=False)).mask
    # Without the stored weights, these few steps give an IoU near 0; with them, above 0.9.
    assert compute_iou(actual > 0, expected) >= 0.8
