import json
import logging
from dataclasses import asdict

import numpy as np
import pytest

from mitoshot.api.evaluate import evaluate
from mitoshot.core.arrays import SlicedArray
from mitoshot.core.dataset import Dataset, Volume
from mitoshot.core.errors import InputError, LabelError
from mitoshot.io.labels import label_slice
from mitoshot.io.labels.options import LabelOptions
from tests.io.labels.drawing import IDS, MASK, OBJECTS, save, tissue

EMPTY = np.zeros_like(MASK)
THREE_OF_FOUR = MASK * (IDS < 4)


def make_prediction(planes, **provenance):
    return Dataset((Volume("mask", SlicedArray(np.stack(planes)), provenance=provenance),))


@pytest.mark.parametrize("band", [2**24, 1000])
def test_scores_pool_over_the_labelled_slices(monkeypatch, band):
    monkeypatch.setattr(label_slice, "BAND_PIXELS", band)
    result = evaluate(np.stack([THREE_OF_FOUR] + [MASK] * 4), {0: MASK, 2: MASK})
    assert json.loads(json.dumps(asdict(result))) == {
        "accuracy": pytest.approx(1 - OBJECTS.mean() / 8),
        "precision": 1,
        "recall": 7 / 8,
        "f1": 14 / 15,
        "iou": 7 / 8,
        "object_f1": 14 / 15,
        "splits": 0,
        "merges": 0,
        "objects_in": "2D",
        "scored": ["0", "2"],
        "unlabelled": ["1", "3", "4"],
        "trained": [],
        "measured_objects": asdict(result.measured_objects),
    }


def test_trained_slices_are_excluded_and_logged(tmp_path, caplog):
    mask = make_prediction(
        [MASK, THREE_OF_FOUR, MASK], trained_slices=[0], slice_names=["a", "b", "c"]
    )
    truth = save(tmp_path, {"a.png": MASK})
    with pytest.raises(LabelError, match="--include-trained"):
        evaluate(mask, truth)
    with caplog.at_level(logging.INFO, "mitoshot"):
        result = evaluate(mask, save(truth, {"b_mask.png": MASK}))
    assert (result.iou, result.scored, result.trained) == (0.75, ("b",), ("a",))
    assert "slice a, which the model was trained on" in caplog.text
    assert "slice c, which the truth does not label" in caplog.text
    assert evaluate(mask, truth, include_trained=True).iou == 7 / 8


def test_an_empty_file_is_scored_but_an_empty_slice_is_not():
    mask = make_prediction([MASK] * 5)
    assert evaluate(mask, {0: MASK, 1: EMPTY}).precision == 0.5
    assert evaluate(mask, np.stack([MASK] + [EMPTY] * 4)).precision == 1


def test_only_labelled_pixels_are_scored():
    assert evaluate(MASK, THREE_OF_FOUR, labelling=LabelOptions(region=":48,:")).iou == 1
    scribbles = EMPTY.copy()
    scribbles[20, 15:25], scribbles[72, 91:101], scribbles[48, :20] = 2, 2, 1
    result = evaluate(THREE_OF_FOUR, scribbles, labelling=LabelOptions(scribbles="2,1"))
    assert (result.accuracy, result.iou, result.object_f1) == (0.75, 0.5, None)
    assert result.measured_objects is None


def test_id_volumes_are_matched_in_3d():
    truth = np.stack([IDS] * 5)
    split_ids = truth.copy()
    split_ids[3:][truth[3:] == 1] = 9
    result = evaluate(split_ids, truth)
    assert (result.objects_in, result.object_f1, result.splits) == ("3D", 8 / 9, 1)
    assert evaluate(make_prediction(truth > 0, kind="ids"), truth).merges == 3
    for mask, labels in (
        (truth > 0, truth),
        (split_ids, truth > 0),
        (split_ids, dict(enumerate(truth))),
    ):
        result = evaluate(mask, labels)
        assert (result.objects_in, result.object_f1) == ("2D", 1)


def test_truth_may_have_more_images_than_mask(tmp_path):
    masks = save(tmp_path / "masks", {"a.png": MASK, "b.png": THREE_OF_FOUR.T})
    truth = save(tmp_path / "truth", {"a.png": MASK, "b.png": MASK.T, "c.png": MASK})
    assert evaluate(masks, truth).iou == 7 / 8


def test_the_truth_may_fill_a_slice_only_if_the_mask_does():
    assert evaluate(~OBJECTS, ~OBJECTS).iou == 1
    with pytest.raises(LabelError, match="swapped"):
        evaluate(OBJECTS, ~OBJECTS)


def test_jpeg_mask_is_thresholded_at_half(tmp_path):
    assert evaluate(save(tmp_path, {"m.jpg": MASK}) / "m.jpg", MASK).iou == 1


@pytest.mark.parametrize(
    "mask", [make_prediction([MASK], kind="probability"), OBJECTS * 0.6 + 0.2, tissue()]
)
def test_probabilities_and_images_are_refused(mask):
    with pytest.raises(InputError, match=r"probabilit|looks like an image"):
        evaluate(mask, MASK)


def test_real_id_volumes_match_themselves(real_data):
    path = real_data / "urocell-instances/fib1-0-0-0.nii.gz"
    result = evaluate(path, path)
    assert (result.objects_in, result.object_f1, result.splits, result.merges) == ("3D", 1, 0, 0)
