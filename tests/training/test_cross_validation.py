import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from mitoshot import ImageOptions, InputError, LabelOptions, Model, Training, train
from mitoshot.training import cross_validation as validation
from tests.models.test_paper import generate_discs, write_random_weights
from tests.studies.test_study import SMALL

SEPARATE = ImageOptions(stack=False)


@pytest.fixture
def training(tmp_path):
    weights = write_random_weights(tmp_path)
    return Training(method="paper", weights=weights, paper=SMALL, validate=True)


def make_images(*seeds):
    images, masks = zip(*map(generate_discs, seeds), strict=True)
    return list(images), dict(enumerate(masks))


def test_copies_of_a_slice_are_held_out_together(training, monkeypatch, tmp_path):
    seen, score = {}, validation.score_slice

    def spy(model, labels, compute):
        seen[labels.slice_index] = len(model.manifest.trained_on)
        return score(model, labels, compute)

    monkeypatch.setattr(validation, "score_slice", spy)
    model = train(*make_images(0, 0, 1, 2), training=training, reading=SEPARATE)
    assert seen == {0: 2, 1: 2, 2: 3, 3: 3}
    assert model.manifest.validation.iou > 0.8
    objects = model.manifest.validation.measured_objects
    assert (objects.matched_in, objects.slice_count) == ("2D", 4)
    assert objects.f1 > 0.8
    assert objects.volume_fraction_ratio == pytest.approx(1, abs=0.2)
    model.save(tmp_path / "model.mitoshot")
    assert Model.load(tmp_path / "model.mitoshot").manifest.validation == model.manifest.validation
    with pytest.raises(InputError, match="three or more different"):
        train(*make_images(0, 0, 1), training=training, reading=SEPARATE)


def test_scribbles_give_no_score(training):
    images, masks = make_images(0, 1, 2)
    scribbles = {z: np.where(mask, 1, 2).astype(np.uint8) for z, mask in masks.items()}
    for plane in scribbles.values():
        plane[np.arange(len(plane)) % 8 > 0] = 0
    labelling = LabelOptions(scribbles="1,2")
    with pytest.raises(InputError, match="not scribbles"):
        train(images, scribbles, training=training, labelling=labelling, reading=SEPARATE)


def test_paper_with_scribbles_imports_no_torch(training):
    images, masks = make_images(0)
    scribbles = np.where(masks[0], 1, 2).astype(np.uint8)
    scribbles[np.arange(len(scribbles)) % 8 > 0] = 0
    arguments = pickle.dumps((images[0], {0: scribbles}, replace(training, validate=False)))
    script = """
import pickle, sys, mitoshot
image, labels, training = pickle.load(sys.stdin.buffer)
labelling = mitoshot.LabelOptions(scribbles="1,2")
model = mitoshot.train(image, labels, training=training, labelling=labelling)
assert model.manifest.sizes.width > 8
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], input=arguments, check=True)
