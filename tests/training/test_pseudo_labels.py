from types import SimpleNamespace

import numpy as np
import pytest

from mitoshot import Compute, ImageOptions, LabelOptions, ModelError, Training, open_images, train
from mitoshot.core.arrays import ComputedArray
from mitoshot.core.dataset import Dataset, Volume
from mitoshot.imaging.resampling import resample
from mitoshot.models.example import Example
from mitoshot.models.finetune.conventions import standardize
from mitoshot.models.finetune.training import open_trainer
from mitoshot.models.weights import RESNET18, _download_file
from mitoshot.training.labels import read_training_set
from mitoshot.training.pseudo_labels import PseudoLabeller, apply_teacher
from mitoshot.training.training_set import TrainingSet
from mitoshot.training.unlabelled import choose_slabs
from tests.helpers import disc, get_end_labels, iou

ACCEPTING_TEACHER = SimpleNamespace(predict_all=lambda images: list(map(np.ones_like, images)))


def read_sample(sample, **reading):
    dataset = open_images(sample.image, ImageOptions(**reading))
    return read_training_set(dataset, get_end_labels(sample), LabelOptions(), Compute())


@pytest.mark.parametrize("stack", [True, False])
def test_pseudo_labels_cover_only_unlabelled_slices(sample, sample_model, runner, stack):
    slabs = choose_slabs(read_sample(sample, stack=stack), 1)
    labeller = PseudoLabeller(runner, slabs, ACCEPTING_TEACHER, 10**9, Compute())
    examples = list(labeller.create_examples([sample_model], 1))
    assert len(examples) == 10
    for example, image, truth in zip(
        examples, sample.image[1:-1], sample.mitochondria[1:-1], strict=True
    ):
        assert iou(resample(example.image, image.shape) > image.mean(), image > image.mean()) > 0.7
        assert iou(resample(example.probability, truth.shape) > 0.5, truth) > 0.7


def test_slabs_are_bounded_and_spread_over_a_large_volume():
    volume = Volume("", ComputedArray((2000, 9000, 9000), np.dtype(np.uint8), None))
    slabs = choose_slabs(TrainingSet((), (), None, 0, Dataset((volume,))), 2)
    boxes = np.array([slab.volume.data.box for slab in slabs])
    assert sum(np.prod(slab.volume.shape) for slab in slabs) < 3e8
    assert np.ptp(boxes[:, 0, 0]) > 500


@pytest.mark.parametrize("in_stack", [False, True])
def test_teacher_rejects_whole_profiles_and_keeps_edges(in_stack):
    shape = (60, 160)
    true, false, tip = (
        disc(shape, (30, 30), 15),
        disc(shape, (30, 80), 15),
        disc(shape, (30, 130), 4),
    )
    probability = np.float32(0.9) * (true | false | tip)
    example = Example("", probability, None, np.ones(shape, bool), None, probability=probability)
    teacher = disc(shape, (30, 33), 13) * 0.9 + false * 0.3
    result = apply_teacher(example, teacher, in_stack=in_stack, is_soft=False)
    assert np.allclose(result.probability, true * (1 if in_stack else 0.9))
    assert np.array_equal(~result.label_mask, tip if in_stack else false)


def test_teacher_learns_the_objects(sample):
    training_set = read_sample(sample)
    with open_trainer(training_set.examples, 1, Training(), Compute(device="cpu")) as trainer:
        teacher = trainer.train_teacher(32, 100)
        image = standardize(sample.image[5, :250, :300], training_set.examples[0].stats)
        (probability,) = teacher.predict_all([np.float32(image)])
    assert iou(probability > 0.5, sample.mitochondria[5, :250:2, :300:2]) > 0.6


def test_missing_teacher_weights_are_named_before_training(sample, tmp_path, monkeypatch):
    (tmp_path / f"{RESNET18.name}.safetensors").symlink_to(_download_file(RESNET18))
    monkeypatch.setattr("mitoshot.models.finetune.training.run_steps", None)
    with pytest.raises(ModelError, match=r"dinov2-small\.safetensors"):
        train(sample.image, get_end_labels(sample), training=Training(weights=tmp_path))
