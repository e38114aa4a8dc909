import numpy as np
import pytest

from mitoshot.models.example import Example
from mitoshot.training.scribbles import propagate_scribbles, snap_to_membranes
from tests.helpers import disc, iou

SHAPE = (120, 360)


@pytest.mark.parametrize("radius", [14, 20, 25])
def test_a_thin_or_fat_mask_moves_onto_the_membrane(radius):
    truth = disc(SHAPE, (60, 60), 20)
    image = np.where(truth, 110, 160) - 70 * (truth & ~disc(SHAPE, (60, 60), 17))
    image = image + np.random.default_rng(0).normal(0, 10, SHAPE)
    assert iou(snap_to_membranes(disc(SHAPE, (60, 60), radius), image, 40), truth) > 0.88


def test_tiles_agree_with_the_whole(monkeypatch):
    image = np.random.default_rng(0).normal(0, 10, SHAPE) - 60 * disc(SHAPE, (60, 180), 20)
    mask = disc(SHAPE, (60, 180), 16)
    whole = snap_to_membranes(mask, image, 40)
    monkeypatch.setattr("mitoshot.training.scribbles._TILE", (1, 50, 60))
    assert np.array_equal(snap_to_membranes(mask, image, 40), whole)


def test_only_confirmed_objects_are_propagated():
    right, unmarked, refuted = (disc(SHAPE, (60, x), 20) for x in (40, 130, 220))
    marks = np.zeros(SHAPE, int)
    marks[60, 30:50] = marks[60, 300:320] = marks[55, 215:225] = 1
    marks[65, 205:235] = 2
    scribbles = Example("", np.zeros(SHAPE), (marks == 1).astype(np.int32), marks > 0, None, True)
    filled = propagate_scribbles(scribbles, right | unmarked | refuted, 40)
    assert np.array_equal(filled.ids > 0, right | (marks == 1))
    assert filled.label_mask[right].all()
    assert filled.label_mask[:15].all()
    # Around a scribble that the model missed, the object's own pixels must not become background.
    for unconfirmed in (unmarked, refuted, disc(SHAPE, (60, 310), 18)):
        assert np.array_equal(filled.label_mask[unconfirmed], marks[unconfirmed] > 0)
