import numpy as np
import pytest

from mitoshot import Compute, LabelError, LabelOptions, Training, open_images, train
from mitoshot.models.finetune import hyperparameters
from mitoshot.training import training_score
from mitoshot.training.labels import read_training_set
from tests.helpers import get_end_labels
from tests.models.test_paper import generate_discs, write_random_weights
from tests.studies.test_study import SMALL

UNCHECKED = LabelOptions(region="all", check_fit=False)


def test_accepts_a_trained_model_from_crops(sample, sample_model, monkeypatch):
    monkeypatch.setattr(training_score, "_MAX_SIDE", 128)
    training_set = read_training_set(
        open_images(sample.image), get_end_labels(sample), UNCHECKED, Compute()
    )
    for _, counts in training_score.score_training_examples(sample_model, training_set, Compute()):
        assert counts.iou > 0.7
        assert counts.tp + counts.fp + counts.fn + counts.tn < sample.image[0].size


def test_failed_warm_start_saves_no_model(sample, sample_model, tmp_path, monkeypatch):
    monkeypatch.setitem(hyperparameters.WARM_START_ROUNDS, "normal", (1,))
    labels = {3: sample.mitochondria[3, ::-1] > 0}
    with pytest.raises(LabelError, match=r"does not reproduce its own labels .* on 3\)"):
        train(
            sample.image, labels, tmp_path / "m.mitoshot", start=sample_model, labelling=UNCHECKED
        )
    assert not list(tmp_path.iterdir())


def test_paper_model_that_finds_nothing_is_rejected(tmp_path):
    """The same image is labelled once, and given five more times as background."""
    image, mask = generate_discs(0)
    labels = dict.fromkeys(range(6), np.zeros_like(mask)) | {0: mask}
    training = Training(method="paper", weights=write_random_weights(tmp_path), paper=SMALL)
    with pytest.raises(LabelError, match="does not reproduce its own labels"):
        train(np.stack([image] * 6), labels, training=training, labelling=UNCHECKED)
